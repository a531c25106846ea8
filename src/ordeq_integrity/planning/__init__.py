"""Plan: from the user's graph and rules to an order of stages. Knows nothing of data."""

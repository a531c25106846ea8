"""Orders the user's nodes and checks into stages. It loads no data."""

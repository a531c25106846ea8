"""Store: from results and rows to a run in the results folder, and reading those back. Knows nothing of Ordeq."""

"""Judge: from a rule and its findings to a `Result`. Knows nothing of engines or the disk."""

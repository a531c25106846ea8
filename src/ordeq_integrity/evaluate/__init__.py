"""Applies rules to frames. Knows nothing of Ordeq, the results folder, history or the terminal."""

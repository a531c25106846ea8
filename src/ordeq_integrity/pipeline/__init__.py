"""Runs a plan as Ordeq nodes: the one place where planning and the sequence of a check meet."""

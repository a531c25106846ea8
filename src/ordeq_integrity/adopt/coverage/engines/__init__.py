"""Turns each engine's method calls, and SQL, into lineage."""

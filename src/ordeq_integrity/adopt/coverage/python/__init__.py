"""Reads a node's Python without running it."""

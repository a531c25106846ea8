"""Injects checks into Ordeq graphs. The only package that knows Ordeq's runner."""

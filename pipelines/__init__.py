"""The example pipeline: revenue of a small chain of kiosks."""

"""Goes on PYTHONPATH, so it holds `sitecustomize` alone."""

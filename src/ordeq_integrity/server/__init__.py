"""The referential checks HTTP API. It needs the extra `server`, and nothing else in the package imports it."""

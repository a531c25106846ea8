"""The referential checks HTTP API. It needs the extra `server`, so only the command `serve` imports it."""

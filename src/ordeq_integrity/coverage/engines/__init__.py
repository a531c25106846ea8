"""What each engine's methods and SQL do to a frame, as lineage."""

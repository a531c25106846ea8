"""Finding which of a child's rows have a parent: by a join in the engine, or by a test chosen from the keys."""

"""From a join's lineage and the declared checks to its verdict."""

"""The one seam that depends on the engine: finding which child rows have a parent."""

from collections.abc import Sequence

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.lookup.by_join import JoinLookup, Lookup
from ordeq_integrity.evaluate.lookup.polars_lookup import PolarsLookup

__all__ = ["Lookup", "lookup_in"]


def lookup_in(parent: Frame, keys: Sequence[str], child_rows: int | None = None) -> Lookup:
    """A lookup among the rows of `parent`. `child_rows`, where known, helps to choose the method."""
    return PolarsLookup(parent, keys, child_rows) if engines.is_polars(parent) else JoinLookup(parent, keys)

"""Compares whole rows of a child with rows that were stored from it. Two rows are the same if all their values are."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.measure import engines
from ordeq_integrity.measure.engines import ROW, Frame, engine_of, safe_name
from ordeq_integrity.measure.source import Source

_IDENTITY, _HAS_TWIN, _IS_OTHER = "identity", "has_twin", "is_other"


class SameRows:
    """Frames here have the child's columns under their safe names, in its types and on its engine."""

    def __init__(self, child: Source, key: str | None) -> None:
        """`key` is a column that tells most rows apart, by which a large side is narrowed first."""
        self.child = child
        self._columns = [safe_name(position) for position in range(len(child.engine.columns))]
        self._key = child.column(key) if key else self._columns[0]

    def of_child(self, where: Any = None) -> Frame:
        return self.child.open(self.child.engine.columns, where)

    def of_stored(self, stored: Source) -> Frame:
        """Raises if the child's columns or types have changed so that it could not hold these rows."""
        return self.child.engine.comparable(stored.engine)

    def as_stored(self, rows: Frame) -> Any:
        """The inverse of `of_stored`."""
        further = [name for name in rows.columns if name.startswith(engines.INTERNAL) and name != ROW]
        return engine_of(rows.select(*self._columns, *further)).renamed([*self.child.engine.columns, *further])

    def among(self, rows: Frame, other: Frame) -> Frame:
        """The rows that `other` has too."""
        return self._flag_twins(rows, self._narrowed(other, rows)).filter(nw.col(_HAS_TWIN)).select(rows.columns)

    def without(self, rows: Frame, other: Frame) -> Frame:
        """Each row of `other` takes away one that is the same."""
        other = self._narrowed(other, rows)
        flagged = self._flag_twins(rows, other)
        both = [
            flagged.filter(nw.col(_HAS_TWIN)).with_columns(nw.lit(0).alias(_IS_OTHER)),
            _identified(other, self._columns).with_columns(nw.lit(1).alias(_IS_OTHER)),
        ]
        is_other = nw.col(_IS_OTHER)
        # The rows of `other` are numbered last, so those of `rows` count from 1.
        is_spare = is_other.cum_count().over(_IDENTITY, order_by=_IS_OTHER) > is_other.sum().over(_IDENTITY)
        spare = (
            nw.concat(both, how="diagonal").with_columns(is_spare=is_spare).filter(nw.col("is_spare"), is_other == 0)
        )
        spare, kept = engines.pin(spare.select(rows.columns)), flagged.filter(~nw.col(_HAS_TWIN)).select(rows.columns)
        return kept if engines.is_empty(spare) else nw.concat([kept, spare])

    def _narrowed(self, other: Frame, rows: Frame) -> Frame:
        """`other`, which is held in memory from here on, without most of what is not in `rows`."""
        if engines.height(other) > engines.height(rows):
            other = _flag_among(other, rows, [self._key]).filter(nw.col(_HAS_TWIN))
        return engines.pin(other.select(self._columns))

    def _flag_twins(self, rows: Frame, other: Frame) -> Frame:
        return _flag_among(rows, other, self._columns)


def _identified(rows: Frame, columns: Sequence[str]) -> Frame:
    return engine_of(rows).identity(columns, _IDENTITY)


def _flag_among(rows: Frame, other: Frame, columns: Sequence[str]) -> Frame:
    lookup = engine_of(_identified(other, columns).select(_IDENTITY)).as_lookup([_IDENTITY])
    return lookup.flag(_identified(rows, columns), [_IDENTITY], _HAS_TWIN)

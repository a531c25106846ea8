"""Compares a child's rows with rows that were stored from it. Two rows are equal if all their values are equal."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.backlog.encoding import encoding_of
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import INTERNAL, ROW, Frame, safe_name
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import adapter_of

_IDENTITY, _IS_IN_OTHER, _IS_OTHER, _IS_SPARE = "identity", "is_in_other", "is_other", "is_spare"


class SameValues:
    """All frames in this class have the child's types, engine and safe column names."""

    def __init__(self, child: Source, key: str | None, stored: Source | None = None) -> None:
        """Compare rows of `child`. `key` is a nearly unique column, used to filter the larger side first.

        The columns that the child has gained since the rows in `stored` were stored are not compared.
        """
        self._child = child
        self._columns = [safe_name(position) for position in range(len(child.adapter.columns))]
        shared = stored and [child.column(name) for name in child.adapter.columns if name in stored.adapter.columns]
        self._compared = shared or self._columns
        self._key = child.column(key) if key and child.has([key]) else self._columns[0]
        if self._key not in self._compared:
            self._key = self._compared[0]

    def of_child(self, where: Any = None) -> Frame:
        return self._child.open(self._child.adapter.columns, where)

    def of_stored(self, stored: Source) -> Frame:
        """Open stored rows in the child's types. Raise `SchemaMismatchError` if its columns or types have changed."""
        return encoding_of(self._child.adapter).comparable(stored.adapter)

    def as_stored(self, rows: Frame) -> Any:
        """Give the rows their original column names back."""
        further = [name for name in rows.columns if name.startswith(INTERNAL) and name != ROW]
        return adapter_of(rows.select(*self._columns, *further)).renamed([*self._child.adapter.columns, *further])

    def split(self, rows: Frame, other: Frame) -> tuple[Frame, Frame]:
        """Return the rows that pair one-to-one with an equal row in `other`, and the remaining rows."""
        rest = self.without(rows, other)
        return self.without(rows, rest), rest

    def among(self, rows: Frame, other: Frame) -> Frame:
        """Return the rows that `other` has too."""
        flagged = _flag_among(rows, self._narrowed(other, rows), self._compared)
        return flagged.filter(nw.col(_IS_IN_OTHER)).select(rows.columns)

    def without(self, rows: Frame, other: Frame) -> Frame:
        """Remove one row for each equal row in `other`."""
        other = self._narrowed(other, rows)
        flagged = _flag_among(rows, other, self._compared)
        both = [
            flagged.filter(nw.col(_IS_IN_OTHER)).with_columns(nw.lit(0).alias(_IS_OTHER)),
            _with_identity(other, self._compared).with_columns(nw.lit(1).alias(_IS_OTHER)),
        ]
        is_other = nw.col(_IS_OTHER)
        # The rows of `other` are numbered last, so those of `rows` count from 1.
        is_spare = is_other.cum_count().over(_IDENTITY, order_by=_IS_OTHER) > is_other.sum().over(_IDENTITY)
        numbered = nw.concat(both, how="diagonal").with_columns(is_spare.alias(_IS_SPARE))
        spare = tables.pin(numbered.filter(nw.col(_IS_SPARE), is_other == 0).select(rows.columns))
        kept = flagged.filter(~nw.col(_IS_IN_OTHER)).select(rows.columns)
        return kept if tables.is_empty(spare) else nw.concat([kept, spare])

    def _narrowed(self, other: Frame, rows: Frame) -> Frame:
        """Cache `other` in memory. If it is the larger side, first filter it by the key."""
        if tables.height(other) > tables.height(rows):
            other = _flag_among(other, rows, [self._key]).filter(nw.col(_IS_IN_OTHER))
        return tables.pin(other.select(self._columns))


def _with_identity(rows: Frame, columns: Sequence[str]) -> Frame:
    return adapter_of(rows).identity(columns, _IDENTITY)


def _flag_among(rows: Frame, other: Frame, columns: Sequence[str]) -> Frame:
    lookup = adapter_of(_with_identity(other, columns).select(_IDENTITY)).lookup([_IDENTITY])
    return lookup.flag(_with_identity(rows, columns), [_IDENTITY], _IS_IN_OTHER)

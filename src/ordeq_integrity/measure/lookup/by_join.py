"""The interface of a lookup, and the lookups that are joins in the table's own engine."""

from collections.abc import Sequence
from typing import Protocol

import narwhals.stable.v2 as nw

from ordeq_integrity.measure.frame import Frame, wrap

VALID_FROM, VALID_TO = "valid_from", "valid_to"

# DuckDB uses the array for a range up to about this wide.
_WIDEST_RANGE = 1_000_000
_MOST_GAPS_PER_KEY = 8


class Lookup(Protocol):
    """The child's columns must have the types of the parent's keys. A null matches nothing. Flags are never null."""

    def lacking(self, child: Frame, columns: Sequence[str]) -> Frame:
        """Return the rows whose key is not in the parent, in a form that the engine can push into its scan."""

    def flag(self, child: Frame, columns: Sequence[str], name: str) -> Frame:
        """Add column `name`: whether the parent has the row's key."""

    def flag_valid(self, child: Frame, columns: Sequence[str], at: str, name: str, unjoined: Frame) -> Frame:
        """Add column `name`: whether the parent has the row's key with VALID_FROM <= `at` < VALID_TO.

        `unjoined` holds the same keys and times as `child`, without the joins made so far. A query that read `child`
        twice would double in size with each check.
        """


class JoinLookup:
    def __init__(self, parent: Frame, keys: Sequence[str]) -> None:
        self._parent = parent
        self._keys = list(keys)

    def lacking(self, child: Frame, columns: Sequence[str]) -> Frame:
        return child.join(self._parent.select(self._keys), left_on=list(columns), right_on=self._keys, how="anti")

    def flag(self, child: Frame, columns: Sequence[str], name: str) -> Frame:
        # A left join keeps every row, so that one pass over the child can serve all its checks.
        aliases = [f"{name}_{index}" for index in range(len(columns))]
        known = self._parent.select(nw.col(key).alias(alias) for key, alias in zip(self._keys, aliases, strict=True))
        # On Ibis, `unique` is a window function, and a database cannot estimate the size of its result.
        known = known.group_by(aliases).agg(nw.len().alias(name))
        joined = child.join(known, left_on=list(columns), right_on=aliases, how="left")
        return joined.with_columns(~nw.col(name).is_null())

    def flag_valid(self, child: Frame, columns: Sequence[str], at: str, name: str, unjoined: Frame) -> Frame:
        moments = unjoined.select(*columns, at).unique()
        versions = moments.join(self._parent, left_on=list(columns), right_on=self._keys, how="inner")
        started = nw.col(VALID_FROM).is_null() | (nw.col(VALID_FROM) <= nw.col(at))
        not_ended = nw.col(VALID_TO).is_null() | (nw.col(at) < nw.col(VALID_TO))
        return JoinLookup(versions.filter(started & not_ended), [*columns, at]).flag(child, [*columns, at], name)


class GapLookup(JoinLookup):
    """Finds orphans in DuckDB by an inner join with the integers that the parent lacks, for one key of up to 64 bits.

    DuckDB joins a narrow range of integers through an array, without hashing, but only in an inner join.
    """

    def lacking(self, child: Frame, columns: Sequence[str]) -> Frame:
        parent, (key,), (column,) = self._parent.to_native(), self._keys, columns
        ((low, high, count),) = parent.aggregate(f"min({key}), max({key}), count({key})").fetchall()
        if not count or high - low > min(_WIDEST_RANGE, _MOST_GAPS_PER_KEY * count):
            return super().lacking(child, columns)

        def place(name: str) -> str:
            """Return SQL for a key's offset in the range. A null or a key outside the range gets -1."""
            return f"case when {name} between {low} and {high} then ({name}::bigint - ({low}))::int else -1 end"

        places = parent.limit(0).aggregate("count(*)").project(f"unnest(range(-1, {high - low + 1}))::int as gap")
        taken = parent.project(f"{place(key)} as taken").filter("taken >= 0")
        gaps = places.set_alias("places").join(taken.set_alias("parent"), "gap = taken", "anti")
        rows = child.to_native().set_alias("child").join(gaps.set_alias("gaps"), f"{place(column)} = gap")
        return wrap(rows.project("* exclude (gap)"))

"""Decides whether stored rows fit a table whose schema may have changed, without changing a value on either side.

The number of queries does not depend on the number of columns.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.measure.tables import Adapter, fetch

# Casts are tested in Polars. If that needs more distinct rows than this from a remote engine, they count as inexact.
_MAX_FETCHED_ROWS = 1_000_000
_TEXT = (pl.String, pl.Categorical, pl.Enum)


class SchemaMismatchError(Exception):
    """Stored rows do not fit a table, because its columns or their types have changed."""


def require_stored_columns(today: Sequence[str], stored: Sequence[str]) -> None:
    """Raise if a stored column is gone. A column that was only added is null in the stored rows."""
    if gone := set(stored) - set(today):
        new = set(today) - set(stored)
        raise SchemaMismatchError(f"the column {min(gone)} is gone" + (f", and {min(new)} is new" if new else ""))


def changed_type(column: str, stored: Any, today: Any) -> SchemaMismatchError:
    return SchemaMismatchError(f"the column {column} was {stored}, and is now {today}")


class Casts(Struct, frozen=True):
    """Casts that change no value: the new types, by column."""

    types: Mapping[str, pl.DataType]
    # The columns that have only nulls. They are created again, because engines cannot cast between all types.
    empty: frozenset[str]

    def apply(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        return rows.with_columns(
            (pl.lit(None) if name in self.empty else pl.col(name)).cast(dtype).alias(name)
            for name, dtype in self.types.items()
        )


class TypeChanges(Struct, frozen=True, dict=True):
    """Both tables start with the user's columns, under the same safe names. `labels` are the user's names for them."""

    labels: Sequence[str]
    today: Adapter
    stored: Adapter

    @cached_property
    def today_types(self) -> dict[str, pl.DataType]:
        return dict(list(_types(self.today).items())[: len(self.labels)])

    @cached_property
    def stored_types(self) -> dict[str, pl.DataType]:
        return _types(self.stored)

    def for_stored(self) -> Casts:
        """Return the casts that give the stored rows today's types. Raise if one would change a value."""
        casts, unfit = self._stored_in_todays_types
        self._refuse(unfit)
        return casts

    def for_today(self) -> Casts:
        """Return the casts that today's table needs to hold the stored rows. Raise if one would change a value.

        The types of a text file follow from its values, so one day's may be too narrow for another day's rows.
        """
        too_narrow = self._stored_in_todays_types[1]
        wider = {name: _wider(self.today_types[name], self.stored_types[name]) for name in too_narrow}
        casts, unfit = _try_casts(self.today, self.today_types, wider)
        self._refuse(unfit or _try_casts(self.stored, self.stored_types, wider)[1])
        return casts

    @cached_property
    def _stored_in_todays_types(self) -> tuple[Casts, list[str]]:
        return _try_casts(self.stored, self.stored_types, self.today_types)

    def _refuse(self, unfit: Sequence[str]) -> None:
        if unfit:
            name = unfit[0]
            label = self.labels[list(self.today_types).index(name)]
            raise changed_type(label, self.stored_types[name], self.today_types[name])


def _types(table: Adapter) -> dict[str, pl.DataType]:
    if isinstance(table.native, pl.LazyFrame):
        return dict(table.native.collect_schema())
    return dict(fetch(nw.from_native(table.native).head(0)).schema)


def _try_casts(
    table: Adapter, types: Mapping[str, pl.DataType], wanted: Mapping[str, pl.DataType]
) -> tuple[Casts, list[str]]:
    """Return the casts to the wanted types, and the columns in which they would change a value."""
    if not (targets := {name: dtype for name, dtype in wanted.items() if dtype != types[name]}):
        return Casts({}, frozenset()), []
    rows = nw.from_native(table.native)
    counts = fetch(rows.select(nw.col(*targets).count()))
    empty = frozenset(count.name for count in counts if not count.item())
    castable = [name for name, dtype in targets.items() if name not in empty and _is_same_kind(types[name], dtype)]
    exact = set(empty)
    if castable and (values := _in_polars(rows.select(castable))) is not None:
        tests = values.select(_survives(pl.col(name), types[name], targets[name]).all() for name in castable)
        exact |= {test.name for test in tests.collect(engine="in-memory") if test.item()}
    return Casts(targets, empty), [name for name in targets if name not in exact]


def _survives(value: pl.Expr, dtype: pl.DataType, target: pl.DataType) -> pl.Expr:
    return value.cast(target, strict=False).cast(dtype, strict=False).eq_missing(value)


def _in_polars(rows: Any) -> pl.LazyFrame | None:
    if isinstance(query := rows.to_native(), pl.LazyFrame):
        return query
    values = fetch(rows.unique().head(_MAX_FETCHED_ROWS + 1))
    return values.lazy() if values.height <= _MAX_FETCHED_ROWS else None


def _is_same_kind(one: Any, other: Any) -> bool:
    """Return True if a value means the same in both types, provided that both can hold it."""
    if one == other or pl.Null in (one, other):
        return True
    if one.is_numeric() and other.is_numeric():
        # The float 0.1 is not the decimal 0.1, although each is cast to the other.
        return not ((one.is_float() and other.is_decimal()) or (one.is_decimal() and other.is_float()))
    if one == pl.Datetime and other == pl.Datetime:
        return (one.time_zone is None) == (other.time_zone is None)
    if one == pl.List and other == pl.List:
        return _is_same_kind(one.inner, other.inner)
    if one == pl.Struct and other == pl.Struct:
        ours, theirs = one.to_schema(), other.to_schema()
        return list(ours) == list(theirs) and all(map(_is_same_kind, ours.values(), theirs.values()))
    return (one in _TEXT and other in _TEXT) or (one == pl.Duration and other == pl.Duration)


def _wider(today: Any, stored: Any) -> Any:
    """Return the type to try for both sides when today's type cannot hold the stored values."""
    if not _is_same_kind(today, stored):
        return stored
    if scales := [dtype.scale for dtype in (today, stored) if dtype.is_decimal()]:
        return pl.Decimal(38, max(scales))
    if today == pl.Datetime:
        return pl.Datetime(stored.time_unit, today.time_zone)
    return pl.String() if today in _TEXT else stored

"""Finds the same rows again, on any engine: by some columns, by all their values, or by `row_key` and `row_version`.

A frame of values has one column for each requested column, in order. `key_names` gives their names.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.backlog.encoding import encoding_of
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import INTERNAL, ROW, Frame, safe_name
from ordeq_integrity.measure.known_keys import as_text
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.text import grouped, shown

FOUND = "found"
_MAX_DIGITS = 20

_IDENTITY, _IS_IN_OTHER, _IS_OTHER, _IS_SPARE = "identity", "is_in_other", "is_other", "is_spare"

# The version as text, so that files with different types for it can be compared. Blank without `row_version`.
VERSION = "version"


def key_names(count: int) -> list[str]:
    return [f"key_{position}" for position in range(count)]


def fetch_values(source: Source, rows: Frame, columns: Sequence[str], extra: Sequence[str] = ()) -> pl.DataFrame:
    """Fetch these columns of opened rows, then the `extra` columns of the frame under their own names."""
    aliases = zip(columns, key_names(len(columns)), strict=True)
    fetched = tables.fetch(rows.select(*(nw.col(source.column(name)).alias(alias) for name, alias in aliases), *extra))
    return fetched.cast({pl.Categorical: pl.String, pl.Enum: pl.String})


def values_of(source: Source, columns: Sequence[str]) -> pl.DataFrame:
    return fetch_values(source, source.open(columns), columns)


def types_of(source: Source, columns: Sequence[str]) -> list[pl.DataType]:
    return fetch_values(source, source.open(columns).head(0), columns).dtypes


def cast_exactly(values: pl.DataFrame, types: Sequence[pl.DataType]) -> pl.DataFrame:
    """Cast the first columns to these types, and omit the rows in which that would change a value.

    An integer equals its text with any number of leading zeros.
    """
    for name, dtype in zip(values.columns, types, strict=False):
        column = values[name]
        if column.dtype == dtype:
            continue
        # A CSV file's 007 is read as 7 on a day when all of its ids are digits.
        if column.dtype == pl.String and dtype.is_integer():
            number = column.cast(dtype, strict=False)
            values = values.with_columns(number).filter(number.is_not_null() | column.is_null())
            continue
        if column.dtype.is_integer() and dtype == pl.String:
            padded = (values.with_columns(column.cast(dtype).str.zfill(width)) for width in range(1, _MAX_DIGITS + 1))
            values = pl.concat(padded).unique(maintain_order=True)
            continue
        cast, fits = pl.Series(name, [], dtype).extend_constant(None, values.height), column.is_null()
        with suppress(pl.exceptions.PolarsError):
            converted = column.cast(dtype, strict=False)
            cast, fits = converted, converted.cast(column.dtype, strict=False).eq_missing(column)
        values = values.with_columns(cast).filter(fits)
    return values


def flag_found(source: Source, rows: Frame, columns: Sequence[str], wanted: pl.DataFrame, name: str = FOUND) -> Frame:
    """Add the Boolean column `name`, which is true if the row's values are in `wanted`. A null equals a null."""
    keys, types = key_names(len(columns)), types_of(source, columns)
    wanted = cast_exactly(wanted.select(pl.nth(at).alias(key) for at, key in enumerate(keys)), types)
    if wanted.is_empty():
        return rows.with_columns(nw.lit(False).alias(name))
    # UUIDs and categories reach Polars as text, so they are compared as text.
    own = [nw.col(source.column(column)) for column in columns]
    own = [part.cast(nw.String) if dtype == pl.String else part for part, dtype in zip(own, types, strict=True)]
    compared = rows.with_columns(part.alias(key) for part, key in zip(own, keys, strict=True))
    there = adapter_of(rows).take_in(wanted)
    if any(column.has_nulls() or column.dtype.is_nested() for column in wanted):
        compared, there = (adapter_of(each).identity(keys, _IDENTITY) for each in (compared, there))
        keys = [_IDENTITY]
    return adapter_of(there.select(keys)).lookup(keys).flag(compared, keys, name).select(*rows.columns, name)


def rows_with(
    source: Source,
    columns: Sequence[str],
    wanted: pl.DataFrame,
    also: Sequence[str] = (),
    conditions: Mapping[str, Any] | None = None,
) -> Frame:
    """Open the rows whose values are among those `wanted`, with at least these columns and conditions."""
    rows = source.open([*columns, *also], conditions=conditions)
    return flag_found(source, rows, columns, wanted).filter(nw.col(FOUND))


def split_by(source: Source, columns: Sequence[str], wanted: pl.DataFrame) -> tuple[Frame, Frame]:
    """Open the rows whose values are among those `wanted`, and the other rows."""
    rows = flag_found(source, source.open(columns), columns, wanted)
    return rows.filter(nw.col(FOUND)).drop(FOUND), rows.filter(~nw.col(FOUND)).drop(FOUND)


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


class RowVersions:
    """A frame of keys has the columns `names`, in the child's types. A frame of versions also has VERSION."""

    def __init__(self, child: Source, row_key: Sequence[str], row_version: str | None) -> None:
        self._child, self.row_key, self.row_version = child, list(row_key), row_version
        self.names = key_names(len(row_key))
        self.columns = [*row_key, *filter(None, [row_version])]
        for column in self.columns:
            child.position(column)

    @cached_property
    def _types(self) -> list[pl.DataType]:
        return types_of(self._child, self.row_key)

    def fit(self, keys: pl.DataFrame) -> pl.DataFrame:
        """Cast keys to the child's types. Omit keys that do not fit, because the child cannot have them."""
        return cast_exactly(keys, self._types)

    def keys_of(self, source: Source, extra: Sequence[str] = ()) -> pl.DataFrame:
        """Fetch the source's row keys. The `extra` columns keep their names."""
        rows = source.open([*self.row_key, *extra]).rename({source.column(name): name for name in extra})
        return self.fit(fetch_values(source, rows, self.row_key, extra))

    def versions_in(
        self, source: Source, keys: pl.DataFrame, extra: Sequence[str] = (), where: Mapping[str, Any] | None = None
    ) -> pl.DataFrame:
        """Fetch the versions that the source has of these keys, with `extra` columns and one for each condition."""
        columns = self._columns_in(source)
        rows = rows_with(source, self.row_key, keys, [*columns, *extra], where)
        rows = rows.rename({source.column(name): name for name in extra})
        return self.fit(self.with_version(fetch_values(source, rows, columns, [*extra, *(where or ())])))

    def _columns_in(self, source: Source) -> list[str]:
        """Rows that were stored before the table had its `row_version` column have a null version."""
        return self.columns if self.row_version and source.has(self.columns) else self.row_key

    def with_version(self, values: pl.DataFrame) -> pl.DataFrame:
        """Replace the `row_version` column of fetched values by VERSION."""
        column = f"key_{len(self.names)}"
        version = as_text(values[column]) if column in values else pl.lit("")
        return values.with_columns(version.alias(VERSION)).drop(column, strict=False)

    def split(self, source: Source, versions: pl.DataFrame) -> tuple[Frame, Frame]:
        """Return the source's rows that have these versions, and its other rows."""
        if self._columns_in(source) == self.row_key:
            return split_by(source, self.row_key, versions)
        own = fetch_values(source, rows_with(source, self.row_key, versions, self.columns), self.columns)
        numbered = self.fit(self.with_version(own).with_columns(position=pl.int_range(own.height)))
        wanted = numbered.join(versions, on=[*self.names, VERSION], how="semi")["position"]
        return split_by(source, self.columns, own[wanted])

    def refuse_null(self, versions: pl.DataFrame, column: str) -> None:
        """Raise if a version is null. Call this on today's rows that must be compared with another version."""
        if self.row_version and (nulls := versions.filter(pl.col(column) == "")).height:
            raise DeclarationError(
                f"{self.describe(nulls.select(self.names).row(0))} has several versions, but their order is "
                f"unknown: {self.row_version} is null in {self._child.name}. Fill in the value"
            )

    def ranked(self, versions: pl.DataFrame, *columns: str) -> pl.DataFrame:
        """Add `COLUMN_rank` for each of these columns of versions: higher for a newer one, and lowest for a null."""
        texts = [text for text in pl.concat([versions[column] for column in columns]).unique() if text]
        if (values := _sortable(texts)) is None:
            raise DeclarationError(
                f"the values of {self.row_version}, such as {shown(min(texts))} and {shown(max(texts))}, have no clear "
                "order; row_version needs numbers or times"
            )
        rank = {value: number for number, value in enumerate(sorted(set(values)))}
        ranks = {"": -1} | {text: rank[value] for text, value in zip(texts, values, strict=True)}
        return versions.with_columns(
            pl.col(column).replace_strict(ranks, return_dtype=pl.Int64).alias(f"{column}_rank") for column in columns
        )

    def describe(self, key: Sequence[Any]) -> str:
        return f"the row with {grouped(self.row_key)} {grouped(map(shown, key))}"


def _sortable(texts: list[str]) -> list[Any] | None:
    """Parse versions so that they sort correctly, or return None. As text, 10 would sort before 9."""
    readers: list[Callable[[str], Any]] = [_number, _time, _log_position]
    for read in readers:
        with suppress(ArithmeticError, ValueError):
            return list(map(read, texts))
    # Identifiers of a fixed width, such as ULIDs, sort as text. Dates such as 31/12/2026 do not.
    is_fixed_width = len(set(map(len, texts))) < 2 and all(re.fullmatch(r"[0-9A-Za-z]*", text) for text in texts)
    return texts if is_fixed_width else None


def _number(text: str) -> Decimal:
    if (number := Decimal(text)).is_nan():
        raise ValueError(text)
    return number


def _time(text: str) -> tuple[datetime, Decimal]:
    time, fraction = datetime.fromisoformat(text), re.search(r"\.\d+", text)
    # Python drops nanoseconds.
    return time if time.tzinfo else time.replace(tzinfo=UTC), Decimal(fraction[0] if fraction else 0)


def _log_position(text: str) -> tuple[int, int]:
    """Parse a PostgreSQL log position, such as 16/B374D848."""
    high, low = text.split("/")
    return int(high, 16), int(low, 16)

"""Reads a table's `row_key` and `row_version` from any engine, and orders the versions."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import polars as pl

from ordeq_integrity.backlog.same_keys import cast_exactly, fetch_values, key_names, rows_with, split_by, types_of
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.known_keys import as_text
from ordeq_integrity.measure.source import Source
from ordeq_integrity.text import grouped, shown

# The version as text, so that files with different types for it can be compared. Blank without `row_version`.
VERSION = "version"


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

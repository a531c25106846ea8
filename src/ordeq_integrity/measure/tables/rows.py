"""Lists of rows, as ordeq-files loads them: dicts, or lists under a header."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

from ordeq_integrity.errors import UnreadableTableError
from ordeq_integrity.measure.frame import ROW, Frame, safe_name
from ordeq_integrity.measure.tables import Replacements, Traits, is_record
from ordeq_integrity.measure.tables.arrow import as_series
from ordeq_integrity.measure.tables.polars import ConvertedAdapter


class Excerpt(list[Any]):
    """Some rows of a table, with the table's columns and which of those are mixed. The rows may not show either."""

    labels: list[Any]
    mixed: set[int]


class RowsAdapter(ConvertedAdapter):
    traits = Traits("list", is_local=True)

    def __init__(self, native: Any) -> None:
        super().__init__(native)
        # `csv.reader` gives a blank line as a row without cells.
        rows = [row for row in native if row not in ([], ())]
        self.header = rows[0] if rows and not is_record(rows[0]) else None
        self.rows = rows if self.header is None else rows[1:]
        self.is_shapeless = not rows and not isinstance(native, Excerpt)
        # The converted columns that have mixed types, and so became text.
        self._mixed: set[int] = set(getattr(native, "mixed", ()))

    @cached_property
    def labels(self) -> list[Any]:
        """The header's cells, or every key that any dict has."""
        for number, row in enumerate(self.rows, 1):
            if not (is_record(row) if self.header is None else isinstance(row, list | tuple)):
                raise UnreadableTableError(f"row {number:,} is a {type(row).__name__}, unlike the first")
            if self.header and any(cell not in ("", None) for cell in row[len(self.header) :]):
                raise UnreadableTableError(f"row {number:,} has more cells than the header")
        if self.header:
            return list(self.header)
        if isinstance(self.native, Excerpt):
            return self.native.labels
        return list({label: None for row in self.rows for label in row.keys()})  # noqa: SIM118 (a Row is not a dict)

    @cached_property
    def columns(self) -> list[str]:
        return column_names(self.labels)

    def expect(self, name: str) -> None:
        if self.is_shapeless and name not in self.columns:
            self.columns.append(name)
            self.labels.append(name)
            vars(self).pop("_whole", None)

    def height(self) -> int:
        return len(self.rows)

    def copy(self) -> Any:
        # A BigQuery row cannot be edited, nor copied.
        return [row if is_bigquery(row) else deepcopy(row) for row in self.native]

    def open(self, positions: Sequence[int], computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        if self.rows or self.header:
            return super().open(positions, computed, where, numbered=True)
        # An empty list has no columns or types, so expressions cannot be applied to it.
        types = {safe_name(position): pl.String for position in range(len(self.columns) or 1)}
        return self.take_in(pl.DataFrame(schema={**types, **dict.fromkeys(computed, pl.Boolean), ROW: pl.UInt32}))

    def _convert(self, position: int) -> pl.Series:
        if self.header:
            values = [row[position] if position < len(row) else None for row in self.rows]
        else:
            label = self.labels[position] if self.labels else None
            values = [row.get(label) for row in self.rows]
        values = [None if isinstance(value, str) and not value else value for value in values]
        if position not in self._mixed and (typed := _in_one_type(values)) is not None:
            return typed
        self._mixed.add(position)
        return pl.Series([None if each is None or each != each else str(each) for each in values], dtype=pl.String)

    def _take(self, positions: pl.Series, extra: Mapping[str, pl.Series]) -> Any:
        rows, header = [self.rows[position] for position in positions], self.header
        if extra:
            cells = zip(rows, *extra.values(), strict=True)
            if header:
                rows, header = [[*self.padded(row), *more] for row, *more in cells], [*header, *extra]
            else:
                rows = [_like(row, {**row, **dict(zip(extra, more, strict=True))}) for row, *more in cells]
        excerpt = Excerpt(rows := [header, *rows] if header else rows)
        excerpt.labels, excerpt.mixed = [*self.labels, *extra], self._mixed
        return excerpt if self._mixed or RowsAdapter(rows).labels != excerpt.labels else rows

    def repaired(self, kept: Frame, replacements: Replacements) -> Any:
        return list(super().repaired(kept, replacements))

    def _replace(self, native: Any, rows: pl.Series, values: Mapping[int, Any]) -> Any:
        flags = [False, *rows] if self.header else rows
        return [self._edited(row, values) if flag else row for row, flag in zip(native, flags, strict=True)]

    def with_row(self, values: Mapping[int, Any]) -> Any:
        blank = [""] * len(self.header) if self.header else dict.fromkeys(self.labels)
        return [*self.native, self.as_own(self._edited(blank, values))]

    def as_own(self, row: Any) -> Any:
        return _like(self.rows[0], row) if self.rows else row

    def _edited(self, row: Any, values: Mapping[int, Any]) -> Any:
        if not self.header:
            return _like(row, {**row, **{self.labels[position]: value for position, value in values.items()}})
        cells = [values.get(position, cell) for position, cell in enumerate(self.padded(row))]
        return getattr(row, "_make", type(row))(cells)

    def padded(self, row: Any) -> list[Any]:
        return [*row, *[""] * len(self.labels)][: len(self.labels)]


def is_bigquery(row: Any) -> bool:
    return is_record(row) and not isinstance(row, Mapping)


def _like(model: Any, row: Any) -> Any:
    """Make a dict a BigQuery row if `model` is one."""
    if not is_bigquery(model):
        return row
    return type(model)(tuple(row.values()), {label: position for position, label in enumerate(row)})


def column_names(labels: Sequence[Any]) -> list[str]:
    # A byte order mark ends up in the first name, and keeps `csv.reader` from taking off its quotes.
    names = [name[1:].strip('"') if name.startswith("\ufeff") else name for name in map(str, labels)]
    return [name or f"column_{number}" for number, name in enumerate(names, 1)]


def _in_one_type(values: list[Any]) -> pl.Series | None:
    """Return the values as a series, or None if no single type holds them all exactly."""
    kinds = set(map(type, values)) - {type(None)}
    is_zone_mixed = datetime in kinds and len({not getattr(each, "tzinfo", None) for each in values if each}) > 1
    if kinds <= {str}:
        return pl.Series(values, dtype=pl.String)
    if (len(kinds) == 1 or kinds == {int, float}) and not is_zone_mixed:
        with suppress(pa.ArrowException, OverflowError, TypeError):
            # Parquet has no struct without fields.
            if "struct<>" not in str((array := pa.array(values)).type):
                return as_series(array)
    return None

"""PyArrow tables."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import UUID

import polars as pl
import pyarrow as pa

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure.frame import uuid_text
from ordeq_integrity.measure.tables import Traits
from ordeq_integrity.measure.tables.polars import ConvertedAdapter


class ArrowAdapter(ConvertedAdapter):
    traits = Traits("Arrow", is_local=True)

    @cached_property
    def columns(self) -> list[str]:
        return list(self.native.column_names)

    def copy(self) -> Any:
        return self.native

    def _convert(self, position: int) -> pl.Series:
        return as_series(self.native.column(position))

    def _take(self, positions: pl.Series, extra: Mapping[str, pl.Series]) -> Any:
        rows = pa.table([_taken(each, positions.to_arrow()) for each in self.native.columns], schema=self.native.schema)
        for name, values in extra.items():
            rows = rows.append_column(name, values.to_arrow())
        return rows

    def _replace(self, native: Any, rows: pl.Series, values: Mapping[int, Any]) -> Any:
        # Append the values as a row and take them from there, because Arrow's `if_else` does not support all types.
        places = pl.select(pl.when(rows).then(len(rows)).otherwise(pl.int_range(len(rows)))).to_series().to_arrow()
        longer = ArrowAdapter(native).with_row(values)
        for position in values:
            native = native.set_column(position, longer.field(position), _taken(longer.column(position), places))
        return native

    def with_row(self, values: Mapping[int, Any]) -> Any:
        fields, columns = [], []
        for position, (field, column) in enumerate(zip(self.native.schema, self.native.columns, strict=True)):
            cell = in_type(pl.Series([values[position]]), field.type) if position in values else pa.nulls(1, field.type)
            # A column that holds only nulls takes the new value's type.
            own = column.chunks if cell.type == field.type else [pa.nulls(column.null_count, cell.type)]
            columns.append(pa.chunked_array([*own, cell]))
            fields.append(field.with_type(cell.type).with_nullable(field.nullable or position not in values))
        return pa.table(columns, schema=pa.schema(fields, self.native.schema.metadata))


def _taken(column: Any, positions: Any) -> Any:
    # Arrow's `take` does not support view types.
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}.get(column.type)
    return column.take(positions) if plain is None else column.cast(plain).take(positions).cast(column.type)


def as_series(values: Any) -> pl.Series:
    """Convert an Arrow array to Polars. UUIDs, and types that Polars lacks, become text."""
    with ignoring_errors():
        series = pl.DataFrame(pa.table({"values": values})).to_series()
        return uuid_text(series) if values.type == pa.uuid() else series
    return pl.Series([None if each is None else str(each) for each in values.to_pylist()], dtype=pl.String)


def in_type(values: pl.Series, dtype: Any) -> Any:
    """Convert a series back to Arrow. Cast it to `dtype` if that type can hold the values."""
    array = values.rechunk().to_arrow()
    with suppress(pa.ArrowException, ValueError):
        if dtype == pa.uuid() and values.dtype == pl.String:
            uuids = pa.array([None if each is None else UUID(each).bytes for each in values], dtype)
            return uuids if as_series(uuids).equals(values) else array
        if values.dtype.is_numeric() and dtype in (pa.string(), pa.large_string()):
            return array
        return array.cast(dtype)
    return array

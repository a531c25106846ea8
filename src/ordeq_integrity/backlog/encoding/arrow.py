"""Stored rows of PyArrow tables."""

from typing import Any

import polars as pl
import pyarrow as pa

from ordeq_integrity.backlog.encoding.polars import PolarsEncoding
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.arrow import ArrowAdapter, in_type


class ArrowEncoding(PolarsEncoding):
    table: ArrowAdapter

    def storable(self) -> Adapter:
        stored = super().storable()
        for name, own, values in zip(self.table.columns, self.table.native.columns, stored.fetch(), strict=True):
            back = pa.chunked_array([in_type(values, own.type)])
            # NaN is not equal to itself.
            if not (back.equals(own) or repr(back.to_pylist()) == repr(own.to_pylist())):
                raise DeclarationError(f"the column {name} is {own.type}, which cannot be stored exactly; cast it")
        return stored

    def appended(self, stored: Adapter) -> Any:
        fields, columns = [], []
        today, rows = (each.collect() for each in self._aligned(stored))
        for position, (field, ours, theirs) in enumerate(zip(self.table.native.schema, today, rows, strict=True)):
            is_widened = ours.dtype != self.table.converted(position).dtype
            if not is_widened and (typed := in_type(theirs, field.type)).type == field.type:
                column = pa.chunked_array([*self.table.native.column(position).chunks, typed])
            else:
                column = pl.concat([ours, theirs], rechunk=True).to_arrow()
            columns.append(column)
            fields.append(field.with_type(column.type).with_nullable(field.nullable or column.null_count > 0))
        return pa.table(columns, pa.schema(fields, self.table.native.schema.metadata))


ENCODING = ArrowEncoding

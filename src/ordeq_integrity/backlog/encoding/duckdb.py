"""Stored rows of DuckDB relations."""

import re

import polars as pl

from ordeq_integrity.backlog.encoding import Encoding
from ordeq_integrity.backlog.encoding.type_changes import TypeChanges
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import Frame, wrap
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.duckdb import DuckDBAdapter
from ordeq_integrity.measure.tables.polars import PolarsAdapter

# Polars holds these types as text or in a finer unit, so a stored value may not fit them.
_WIDER_IN_POLARS = re.compile(r"\b(?:INTERVAL|BIT|BIGNUM|UUID|JSON|ENUM|TIME|TIMESTAMP_S)\b")


class DuckDBEncoding(Encoding):
    table: DuckDBAdapter

    def storable(self) -> Adapter:
        for name, dtype in zip(self.table.columns, self.table.native.dtypes, strict=True):
            if re.search("UNION|VARIANT", str(dtype)):
                raise DeclarationError(f"the column {name} is {dtype}, which Parquet cannot hold")
        return super().storable()

    def type_changes(self, stored: Adapter) -> TypeChanges:
        # Version 0.2 stored 128-bit integers as their text.
        if wide := [name for name in self.table.wide_integers if name in stored.columns]:
            rows = stored.fetch()
            texts = [rows[name] for name in wide if rows[name].dtype == pl.String]
            numbers = [text.cast(self.table.wide_integers[text.name], strict=False) for text in texts]
            stored = PolarsAdapter(rows.with_columns(n for n in numbers if n.cast(pl.String).equals(rows[n.name])))
        return super().type_changes(stored)

    def comparable(self, stored: Adapter) -> Frame:
        changes = self.type_changes(stored)
        rows = changes.for_stored().apply(changes.stored.stream()).collect()
        typed, types = wrap(self.table.typed(rows)), enumerate(map(str, self.table.native.dtypes))
        self._require_unchanged(rows, typed, {place: dtype for place, dtype in types if _WIDER_IN_POLARS.search(dtype)})
        return typed


ENCODING = DuckDBEncoding

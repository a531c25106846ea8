"""Stored rows of Ibis tables."""

import polars as pl

from ordeq_integrity.backlog.encoding import Encoding
from ordeq_integrity.backlog.encoding.type_changes import TypeChanges
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.databases import is_unbounded
from ordeq_integrity.measure.tables.ibis import IbisAdapter


class IbisEncoding(Encoding):
    table: IbisAdapter

    def type_changes(self, stored: Adapter) -> TypeChanges:
        changes = super().type_changes(stored)
        for name, dtype in zip(changes.today_types, changes.today.native.schema().types, strict=True):
            # A decimal without a precision has no fixed Polars type, so use the stored type.
            if is_unbounded(dtype) and changes.stored_types[name] in (pl.Decimal, pl.String):
                changes.today_types[name] = changes.stored_types[name]
        return changes

    def comparable(self, stored: Adapter) -> Frame:
        changes = self.type_changes(stored)
        rows = changes.for_stored().apply(changes.stored.stream()).collect()
        today = IbisAdapter(changes.today.native)
        typed, types = today.typed(rows), enumerate(today.native.schema().types)
        self._require_unchanged(
            rows, typed, {place: dtype for place, dtype in types if self.table.database.may_change(dtype)}
        )
        return typed


ENCODING = IbisEncoding

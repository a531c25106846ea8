"""Stored rows of Polars frames."""

from typing import Any

import polars as pl

from ordeq_integrity.backlog.encoding import Encoding
from ordeq_integrity.measure.frame import Frame, wrap
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.polars import PolarsAdapter
from ordeq_integrity.records import replace


class PolarsEncoding(Encoding):
    def comparable(self, stored: Adapter) -> Frame:
        changes = self.type_changes(stored)
        return wrap(changes.for_stored().apply(changes.stored.stream()))

    def appended(self, stored: Adapter) -> Any:
        return self.table.hand_back(wrap(pl.concat(self._aligned(stored))), {})

    def _aligned(self, stored: Adapter) -> tuple[pl.LazyFrame, pl.LazyFrame]:
        """Return this table and the stored rows in the same types, under safe names."""
        changes = self.type_changes(stored)
        own = changes.for_today().apply(changes.today.stream())
        widened = replace(changes, today=PolarsAdapter(own))
        return own, widened.for_stored().apply(changes.stored.stream()).select(list(changes.today_types))

    def for_expressions(self, stored: Adapter) -> Any:
        return stored.native


ENCODING = PolarsEncoding

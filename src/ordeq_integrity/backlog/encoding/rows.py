"""Stored rows of Python lists. Each row is also stored as JSON, so that it is restored exactly."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import polars as pl

from ordeq_integrity.backlog.encoding.polars import PolarsEncoding
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError, require_stored_columns
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import INTERNAL, Frame
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.polars import PolarsAdapter
from ordeq_integrity.measure.tables.rows import RowsAdapter, column_names, is_bigquery

_ORIGINAL = f"{INTERNAL}original"
# The types that JSON lacks, and the functions that parse them.
_READERS: Mapping[str, Callable[..., Any]] = {
    **{kind.__name__: kind.fromisoformat for kind in (date, datetime, time)},
    "datetime in a zone": lambda text, zone, fold: datetime.fromisoformat(text).replace(
        tzinfo=ZoneInfo(zone), fold=fold
    ),
    "Decimal": Decimal,
    "UUID": UUID,
    "bytes": bytes.fromhex,
}


class RowsEncoding(PolarsEncoding):
    table: RowsAdapter

    def storable(self) -> Adapter:
        originals = pl.Series(_ORIGINAL, [_encoded(self.table.header, row) for row in self.table.rows], pl.String)
        return PolarsAdapter(self.table.fetch().with_columns(originals))

    def comparable(self, stored: Adapter) -> Frame:
        if self.table.header:
            return super().comparable(stored)
        if not self.table.rows:
            raise SchemaMismatchError("the list is empty")
        # A dict may lack some keys.
        rows, own = stored.stream().collect(), set(self.table.columns)
        used = pl.DataFrame([each for each in rows if each.name in own or each.count()])
        return super().comparable(PolarsAdapter(used))

    def appended(self, stored: Adapter) -> Any:
        if _ORIGINAL not in stored.columns:
            raise SchemaMismatchError("they were stored from another kind of table")
        originals = [_decoded(text) for text in stored.stream().select(_ORIGINAL).collect().to_series()]
        if self.table.is_shapeless and originals and (header := originals[0][0]):
            return RowsEncoding(RowsAdapter([header])).appended(stored)
        if any(bool(header) != bool(self.table.header) for header, _ in originals):
            raise SchemaMismatchError("they were stored from another kind of table")
        rows = [self._under_own_header(header, row) for header, row in originals]
        if rows and self.table.rows:
            self._require_same_kinds(RowsAdapter([self.table.header, *rows] if self.table.header else rows))
            if not self.table.header:
                # A node may expect every key that all of today's dicts have.
                always = set(self.table.labels).intersection(*(row.keys() for row in self.table.rows))
                rows = [
                    row | {key: None for key in self.table.labels if key in always and key not in row} for row in rows
                ]
        return [*self.table.native, *map(self.table.as_own, rows)]

    def _require_same_kinds(self, stored: RowsAdapter) -> None:
        """Raise if a column has changed its kind of type. Otherwise a node would get values of both kinds."""
        ours, theirs = self.table.fetch().to_dict(), stored.fetch().to_dict()
        # A dict may lack some keys, and so may a nested dict. Only a key that every dict has counts as a column.
        shared = [name for name in ours if name in theirs]
        if not self.table.header:
            require_stored_columns([*shared, *_keys_of_all(self.table)], [*shared, *_keys_of_all(stored)])
        if flat := [name for name in shared if not (ours[name].dtype.is_nested() and theirs[name].dtype.is_nested())]:
            today, rows = (PolarsAdapter(pl.DataFrame([side[name] for name in flat])) for side in (ours, theirs))
            PolarsEncoding(today).type_changes(rows).for_today()

    def _under_own_header(self, header: Any, row: Any) -> Any:
        if not header or (names := column_names(header)) == self.table.columns:
            return row
        require_stored_columns(self.table.columns, names)
        cells = dict(zip(names, RowsAdapter([header]).padded(row), strict=True))
        return type(row)(cells.get(name) for name in self.table.columns)


def _keys_of_all(table: RowsAdapter) -> list[str]:
    shared = set(table.labels).intersection(*(row.keys() for row in table.rows))
    return [name for name, label in zip(table.columns, table.labels, strict=True) if label in shared]


def _encoded(header: Any, row: Any) -> str:
    def tagged(value: Any) -> Any:
        if isinstance(value, datetime) and isinstance(value.tzinfo, ZoneInfo):
            return {INTERNAL: ["datetime in a zone", str(value), value.tzinfo.key, value.fold]}
        return {INTERNAL: [type(value).__name__, value.hex() if isinstance(value, bytes) else str(value)]}

    row = dict(row.items()) if is_bigquery(row) else row
    with suppress(KeyError, TypeError, ValueError):
        text = json.dumps([header, row, isinstance(row, tuple)], default=tagged)
        if repr(_decoded(text)[1]) == repr(row):
            return text
    raise DeclarationError("a row holds objects that cannot be stored exactly; use plain dicts, lists and values")


def _decoded(text: str) -> tuple[Any, Any]:
    def untagged(value: dict[str, Any]) -> Any:
        return _READERS[value[INTERNAL][0]](*value[INTERNAL][1:]) if INTERNAL in value else value

    header, row, is_tuple = json.loads(text, object_hook=untagged)
    return header, tuple(row) if is_tuple else row


ENCODING = RowsEncoding

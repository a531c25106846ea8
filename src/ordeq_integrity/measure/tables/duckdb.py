"""DuckDB relations."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import duckdb
import polars as pl
from duckdb import ColumnExpression, ConstantExpression, FunctionExpression

from ordeq_integrity.measure.frame import INTERNAL, ROW, Frame, Uuid, wrap
from ordeq_integrity.measure.lookup.by_join import GapLookup, Lookup
from ordeq_integrity.measure.tables import Adapter, KeyTypes, Traits, without_wide_integers

_NOT_IN_POLARS = re.compile(r"\b(?:INTERVAL|BIT|BIGNUM|U?HUGEINT|UNION|VARIANT|TIME WITH TIME ZONE)\b")
_IS_DUCKDB_1 = not hasattr(duckdb.DuckDBPyRelation, "materialize")
_ANCHOR = f"{INTERNAL}anchor"
_WIDE_INTEGERS = {"HUGEINT": pl.Int128, "UHUGEINT": pl.UInt128}
_PLAIN_TYPES = re.compile(r"U?(?:TINYINT|SMALLINT|INTEGER|BIGINT)|VARCHAR|DATE|UUID")
# Pairs that are equal under some collation. They differ by case, by accent and by Unicode form.
_COLLATED_ALIKE = (("a", "A"), ("e", "\u00e9"), ("\u00e9", "e\u0301"))


class DuckDBAdapter(Adapter):
    traits = Traits("DuckDB")

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        # Joins lose the order of rows.
        return super().hand_back(frame.sort(ROW) if ROW in frame.columns else frame, extra)

    def _numbered(self) -> Any:
        return self.native.project(f"*, row_number() over () as {ROW}")

    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        return native.project(f"*, ({expression}\n) as {name}")

    def _filtered(self, native: Any, where: Any) -> Any:
        return self._with_column(native, where, f"{INTERNAL}where").filter(f"{INTERNAL}where")

    def _renamed(self, native: Any, names: Sequence[str]) -> Any:
        return _project(native, names, {})

    def _for_polars(self) -> Any:
        as_text = {
            place: "varchar" for place, dtype in enumerate(self.native.dtypes) if _NOT_IN_POLARS.search(str(dtype))
        }
        return _project(self.native, self.columns, as_text)

    @cached_property
    def wide_integers(self) -> dict[Any, Any]:
        """The columns that leave DuckDB as text, although Polars has a type for them."""
        types = zip(self.columns, map(str, self.native.dtypes), strict=True)
        return {name: _WIDE_INTEGERS[dtype] for name, dtype in types if dtype in _WIDE_INTEGERS}

    def fetch(self) -> pl.DataFrame:
        rows: pl.DataFrame = self._for_polars().pl()
        rows = rows.with_columns(rows[name].cast(dtype) for name, dtype in self.wide_integers.items())
        return rows

    def stream(self) -> pl.LazyFrame:
        rows: pl.LazyFrame = self._for_polars().pl(lazy=True)
        return rows.cast(self.wide_integers)

    def pin(self, most_rows: int | None = None) -> Frame | None:
        if _IS_DUCKDB_1:
            return None
        if most_rows is None:
            return wrap(self.native.materialize())
        rows = self.native.limit(most_rows + 1).materialize()
        return wrap(rows) if len(rows) <= most_rows else None

    def take_in(self, rows: pl.DataFrame) -> Frame:
        return wrap(self._relation(rows))

    def typed(self, rows: pl.DataFrame) -> Any:
        """Return `rows` as a relation, with its first columns cast to this table's types."""
        return _project(self._relation(rows), rows.columns, dict(enumerate(self.native.dtypes)))

    def _relation(self, rows: pl.DataFrame) -> Any:
        """Send `rows` to this table's connection. A relation does not expose its connection, but can run queries."""
        rows = without_wide_integers(rows)
        moved_rows = rows.to_arrow()  # noqa: F841 (DuckDB finds it among this function's variables)
        try:
            with suppress(duckdb.CatalogException):
                return self.native.limit(0).query(_ANCHOR, "select * from moved_rows")
        finally:
            if _IS_DUCKDB_1:  # There, `query` leaves a temporary view behind.
                self.native.limit(0).query(_ANCHOR, f"drop view {_ANCHOR}")
        # This connection is not allowed to read Python's variables, so the values go into the query.
        lists = (FunctionExpression("unnest", ConstantExpression(each.to_list())).alias(each.name) for each in rows)
        unnested = self.native.limit(0).aggregate("count(*)").select(*lists)
        types = duckdb.connect().from_arrow(rows.clear().to_arrow()).dtypes
        typed = zip(rows.columns, types, strict=True)
        return unnested.select(*(ColumnExpression(name).cast(dtype).alias(name) for name, dtype in typed))

    def can_join(self, other: Adapter) -> bool:
        # A relation refuses to combine with one from another connection.
        with suppress(duckdb.InvalidInputException):
            return super().can_join(other) and self.native.project("1").union(other.native.project("1")) is not None
        return False

    def _type_of(self, name: str) -> str:
        return str(self.native.dtypes[self.columns.index(name)])

    def key_types(self, names: Sequence[str], dtypes: Sequence[Any]) -> KeyTypes:
        types = [Uuid() if self._type_of(name) == "UUID" else dtype for name, dtype in zip(names, dtypes, strict=True)]
        return KeyTypes(types, self._compares_exactly(names))

    def _compares_exactly(self, names: Sequence[str]) -> bool:
        if not all(_PLAIN_TYPES.fullmatch(self._type_of(name)) for name in names):
            return False
        if not (texts := [name for name in names if self._type_of(name) == "VARCHAR"]):
            return True
        # DuckDB does not report a column's collation, so we test how the column compares.
        alike = [f"coalesce(min({name}), '{a}') = '{b}'" for name in texts for a, b in _COLLATED_ALIKE]
        return not self.native.limit(0).aggregate(" or ".join(alike)).fetchall()[0][0]

    def lookup(self, keys: Sequence[str]) -> Lookup:
        is_integer = len(keys) == 1 and self._type_of(keys[0]) in ("SMALLINT", "INTEGER", "BIGINT")
        return GapLookup(wrap(self.native), keys) if is_integer else super().lookup(keys)


def _project(relation: Any, names: Sequence[str], types: Mapping[int, Any]) -> Any:
    """Rename and cast columns by position. One SQL text is faster than one expression for each column."""
    casts = (f"::{types[place]}" if place in types else "" for place in range(len(names)))
    quoted = (name.replace('"', '""') for name in names)
    columns = enumerate(zip(casts, quoted, strict=True), 1)
    return relation.project(", ".join(f'#{number}{cast} as "{name}"' for number, (cast, name) in columns))

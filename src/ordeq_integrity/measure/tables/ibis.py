"""Ibis tables. Checks run in the table's database."""

from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import polars as pl
import sqlglot

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import Frame, Uuid, safe_name, wrap
from ordeq_integrity.measure.lookup.by_join import Lookup
from ordeq_integrity.measure.lookup.by_outer_join import ChecksumLookup, OuterJoinLookup
from ordeq_integrity.measure.tables import Adapter, KeyTypes, Traits
from ordeq_integrity.measure.tables.databases import Database, declared_as, is_unbounded, is_wide, loose
from ordeq_integrity.measure.tables.mysql import MySQL
from ordeq_integrity.measure.tables.postgres import Postgres
from ordeq_integrity.measure.tables.sqlite import SQLite

# Pinned rows are sent back as part of each query on them. Above this many cells, running the query again is faster.
_MOST_CELLS_SENT = 500_000
# Rows are several times larger as SQL text, and MySQL's default limit for a query is 16 MB.
_MOST_BYTES_SENT_TO_MYSQL = 1_000_000
_DATABASES = {"postgres": Postgres, "mysql": MySQL, "sqlite": SQLite}
REFUSED = {
    "mssql": "SQL Server back end, whose SQL cannot have a condition as a column",
    "polars": "Polars back end, which lacks the joins that they need",
}


class IbisAdapter(Adapter):
    traits = Traits("Ibis", most_keys_held=0, most_keys_sampled=1_000)

    @cached_property
    def database(self) -> Database:
        return database_of(self.native.get_backend())

    def open(self, positions: Sequence[int], computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        rows = super().open(positions, computed, where, numbered=False).to_native().op()

        def loosened(node: Any, changes: Any) -> Any:
            node = node.copy(**changes) if changes else node
            if isinstance(node, ops.DatabaseTable | ops.SQLQueryResult | ops.SQLStringView):
                return node.copy(schema=ibis.schema({name: loose(dtype) for name, dtype in node.schema.items()}))
            return node

        table = rows.replace(loosened).to_expr()
        changed = {name: ops.Cast(table[name], dtype).to_expr() for name, dtype in self._plain_types.items()}
        changed |= {
            name: declared_as(table[name], dt.Decimal()) for name in table.columns if is_wide(table[name].type())
        }
        return wrap(table.mutate(**changed) if changed else table)

    @cached_property
    def _plain_types(self) -> dict[str, Any]:
        return {safe_name(position): dtype for position, dtype in self.database.plain_types(self.native).items()}

    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        if isinstance(expression, str):
            parsed = sqlglot.condition(expression, dialect=self.database.backend.dialect)
            return self.database.with_sql_column(native, parsed, name)
        if isinstance(expression, ibis.Value):
            # The expression refers to the table as it was loaded, but a repair may have replaced that table.
            own = expression.op().find(ops.Field, filter=ops.Value)
            if len({field.rel for field in own}) == 1:
                expression = expression.op().replace({each: native[each.name].op() for each in own}).to_expr()
        return native.mutate(**{name: expression})

    def _renamed(self, native: Any, names: Sequence[str]) -> Any:
        # Each query passes through here, whether it is fetched or handed back.
        table = self.database.adapted(native)
        columns = [table[name] for name in table.columns]
        for position, dtype in enumerate(self.native.schema().types[: len(columns)]):
            if is_wide(dtype) and is_unbounded(columns[position].type()):
                columns[position] = declared_as(columns[position], dtype)
        return table.select([column.name(name) for column, name in zip(columns, names, strict=True)])

    def fetch(self) -> pl.DataFrame:
        # Databases truncate long names.
        rows = self.database.fetch(self.renamed([*map(safe_name, range(len(self.columns)))]))
        rows.columns = self.columns
        return rows

    def pin(self, most_rows: int | None = None) -> Frame | None:
        # A query that reads no table holds only rows that we sent, so pinning it saves nothing.
        if self.database.needs_table or not (most_rows or self.native.op().find(ops.DatabaseTable)):
            return None
        room = _MOST_CELLS_SENT // len(self.columns)
        rows = IbisAdapter(self.native.limit(room + 1)).fetch()
        is_too_long = isinstance(self.database, MySQL) and rows.estimated_size() > _MOST_BYTES_SENT_TO_MYSQL
        return None if rows.height > room or is_too_long else self.typed(rows)

    def take_in(self, rows: pl.DataFrame) -> Frame:
        return wrap(self.database.table(rows))

    def typed(self, rows: pl.DataFrame) -> Frame:
        """Return `rows` as a frame in this database, with its first columns cast to this table's types."""
        return wrap(self.database.table(rows, like=self.native))

    def with_row(self, values: Mapping[int, Any]) -> Any:
        no_rows, own = IbisAdapter(self.native.limit(0)).fetch(), self.open([], {}, None, numbered=False).to_native()
        row = pl.DataFrame({name: [values.get(position)] for position, name in enumerate(own.columns)})
        # A column that holds only nulls takes the new value's type.
        for position, value in values.items():
            if isinstance(value, str) != (no_rows.dtypes[position] == pl.String):
                own = own.mutate(**{safe_name(position): ibis.null(dt.string if isinstance(value, str) else dt.int64)})
        return self._renamed(own.union(IbisAdapter(own).typed(row).to_native()), self.columns)

    def can_join(self, other: Adapter) -> bool:
        return isinstance(other, IbisAdapter) and self.database.is_same(other.database)

    def key_types(self, names: Sequence[str], dtypes: Sequence[Any]) -> KeyTypes:
        own, types = [self.native.schema()[name] for name in names], []
        for ibis_type, dtype in zip(own, dtypes, strict=True):
            self.database.refuse_as_key(ibis_type)
            types.append(Uuid() if getattr(ibis_type, "value_type", ibis_type).is_uuid() else dtype)
        # Ibis does not report a column's collation, so any text column may have one.
        return KeyTypes(types, compares_exactly=not any(each.is_string() for each in own))

    def join_problem(self, child: Adapter) -> str | None:
        if isinstance(self.database, MySQL) and self.can_join(child):
            return self.database.encoding_problem(self.native, child.native)
        return None

    def as_compared(self, names: Sequence[str], *, are_times: bool = False) -> Frame:
        if are_times:
            return wrap(self.native.mutate(**{name: self.database.as_time(self.native[name]) for name in names}))
        return wrap(self.database.as_compared(self.native, names))

    def lookup(self, keys: Sequence[str]) -> Lookup:
        if isinstance(self.database, MySQL) and any(self.native.schema()[key].is_string() for key in keys):
            return ChecksumLookup(self.as_compared(keys), keys)
        if isinstance(self.database, SQLite):
            return OuterJoinLookup(wrap(self.native), keys)
        return super().lookup(keys)

    def identity(self, names: Sequence[str], alias: str) -> Frame:
        """Join the values as text, each with its length in front, because most databases have no structs."""
        texts = [self.database.as_text(self.native[name]) for name in names]
        parts = ((text.length().cast(dt.string) + ":" + text).fill_null("-") for text in texts)
        return wrap(self.native.mutate(**{alias: reduce(add, parts)}))


def database_of(backend: Any) -> Database:
    if backend.name in REFUSED:
        raise DeclarationError(f"checks do not run on Ibis's {REFUSED[backend.name]}; load the table with to_polars()")
    return _DATABASES.get(backend.name, Database)(backend)

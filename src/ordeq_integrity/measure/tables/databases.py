"""Moves rows out of and into the database behind an Ibis table."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import polars as pl
import pyarrow as pa
import sqlglot

from ordeq_integrity.errors import DeclarationError, UnreadableTableError
from ordeq_integrity.measure.tables import without_wide_integers
from ordeq_integrity.text import shown

# Two connections with the same settings see the same tables if this query gives the same row on both. It gives no row
# if a connection has tables that only it can see, such as temporary tables or a database in memory.
_IDENTITY_QUERIES = {
    "postgres": """select pg_postmaster_start_time(), current_database(), current_user, current_schemas(false)
        where not exists (select from pg_class where relnamespace = pg_my_temp_schema())
        and txid_current_if_assigned() is null""",
    "duckdb": """select path from duckdb_databases() where database_name = current_database() and path is not null
        and not exists (from information_schema.tables where table_catalog <> current_database())""",
    "sqlite": """select file from pragma_database_list where name = 'main' and file <> ''
        and not exists (select 1 from sqlite_temp_master)""",
    "mysql": "select @@hostname, @@port, database(), current_user() from dual where @@autocommit",
}
_NOT_IN_POLARS = (dt.UUID, dt.JSON, dt.Interval, dt.INET, dt.MACADDR, dt.Unknown)
# The scale that Ibis and Narwhals assume for a decimal that declares none.
_USUAL_SCALE = 9


class Database:
    """The default for any database. Rows are sent to it as an Ibis `memtable`."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend

    @property
    def needs_table(self) -> bool:
        """Whether sending rows creates a temporary table."""
        return bool(self.backend.name != "duckdb")

    def is_same(self, other: "Database") -> bool:
        if self.backend is other.backend or self.backend != other.backend:
            return self.backend is other.backend
        if (query := _IDENTITY_QUERIES.get(self.backend.name)) is None:
            # Connections that Ibis did not open itself have no settings, and so are all equal.
            return bool(self.backend._can_reconnect and other.backend._can_reconnect)
        return bool(place := self._rows(query)) and place == other._rows(query)

    def _rows(self, query: str) -> list[Any]:
        with self.backend._safe_raw_sql(query) as cursor:
            return list(cursor.fetchall())

    def one_row(self) -> Any:
        return ops.SQLQueryResult("select 1 as one", ibis.schema({"one": "int32"}), self.backend).to_expr()

    def with_sql_column(self, table: Any, value: Any, name: str, dtype: Any = None) -> Any:
        """Add a parsed SQL expression as a column. `Table.sql` would make a temporary view to learn its type."""
        kinds = sqlglot.exp
        if any(not each.find_ancestor(kinds.Window, kinds.Select) for each in value.find_all(kinds.AggFunc)):
            # SQLite and MySQL would give one row for the whole table.
            raise DeclarationError("the expression must have a value for each row, and so cannot be an aggregate")
        alias = ibis.util.gen_name("rows")
        query = sqlglot.select("*", value.as_(name, quoted=True)).from_(sqlglot.exp.table_(alias, quoted=True))
        if dtype is None:
            self.backend._run_pre_execute_hooks(table)
            dtype = self._type_of(value, self.backend.compiler.to_sqlglot(table).subquery("t"))
            dtype = dt.boolean if _is_condition(value, table) else dtype
        schema = ibis.schema({**table.schema(), name: dtype})
        return ops.SQLStringView(table.alias(alias).op(), query.sql(self.backend.dialect), schema).to_expr()

    def _type_of(self, value: Any, rows: Any) -> Any:
        return self._first_type(sqlglot.select(value.as_("v")).from_(rows).limit(0).sql(self.backend.dialect))

    def _first_type(self, query: str) -> Any:
        if self.backend.name != "duckdb":
            return self.backend.sql(query).schema().types[0]
        # Ibis 12 would ask in a way that DuckDB 2 has dropped.
        return self.backend.compiler.type_mapper.from_string(str(self.backend.con.sql(query).dtypes[0]))

    def adapted(self, table: Any) -> Any:
        """Replace the operations that the database lacks."""
        return table

    def refuse_as_key(self, dtype: Any) -> None:
        """Raise if the database cannot compare keys of this type exactly."""

    def as_compared(self, table: Any, names: Sequence[str]) -> Any:
        """Rewrite these key columns, so that the database groups them in the same way as a join compares them."""
        return table

    def as_time(self, column: Any) -> Any:
        """Rewrite a column, so that the database sorts it by time."""
        return column

    def as_text(self, column: Any) -> Any:
        """Return text that is equal in two rows if, and only if, the column is."""
        text = column.cast(dt.string)
        # A decimal without a precision keeps its trailing zeros, so 1.0 and 1.00 would differ.
        return text.re_replace(r"\.0*$|(\.\d*[1-9])0+$", r"\1") if is_unbounded(column.type()) else text

    def may_change(self, dtype: Any) -> bool:
        """Return whether the database may refuse or round a value that Polars holds for a column of this type."""
        has_other_unit = dtype.is_time() or (dtype.is_timestamp() and dtype.scale not in (None, 6))
        return bool(portable(dtype) != dtype or has_other_unit)

    def plain_types(self, table: Any) -> dict[int, Any]:
        """Return the type to cast to, by position, for the columns whose own type Ibis mistakes for another."""
        return {}

    def fetch(self, table: Any) -> pl.DataFrame:
        rows, schema = pl.DataFrame(self._run(table)), table.schema()
        numbers = (name for name, dtype in schema.items() if is_unbounded(dtype) or is_wide(dtype))
        return rows.with_columns(_as_number(rows[name]) for name in numbers)

    def _run(self, table: Any) -> Any:
        """Return the rows as an Arrow table, in portable types."""
        table = cast_each(table, portable)
        numbers = self._sent_as_text(table.schema())
        rows = self.backend.to_pyarrow(table.cast(dict.fromkeys(numbers, dt.string)) if numbers else table, limit=None)
        return rows.cast(table.schema().to_pyarrow()) if numbers else rows

    def _sent_as_text(self, schema: Any) -> dict[str, Any]:
        """Return the columns to move as text. Ibis uses pandas, which rounds decimals, and integers with nulls."""
        exact = (name for name, dtype in schema.items() if dtype.is_integer() or dtype.is_decimal())
        return {name: schema[name] for name in exact if self.needs_table}

    def table(self, rows: pl.DataFrame, like: Any = None) -> Any:
        """Return `rows` as a table on this connection. Its first columns get the types of the table `like`."""
        rows = _plain(rows)
        types = _types_of(rows) | _types_like(rows, like)
        moved = ibis.memtable(rows.cast(dict.fromkeys(self._sent_as_text(_types_of(rows)), pl.String)).to_arrow())
        # A table in memory has no connection until it is joined with one that has.
        return moved.cross_join(self.one_row()).select([moved[name].cast(types[name]).name(name) for name in types])


class InlineDatabase(Database):
    """A database to which rows are sent inside the query, because a read-only user cannot create a temporary table."""

    needs_table = False

    def table(self, rows: pl.DataFrame, like: Any = None) -> Any:
        rows = _plain(rows)
        types = {name: signed(dtype) for name, dtype in _types_of(rows).items()} | _types_like(rows, like)
        schema = ibis.schema({f"v{number}": dtype for number, dtype in enumerate(types.values())})
        moved = ops.SQLQueryResult(self._select(rows, schema.types, like), schema, self.backend).to_expr()
        return moved.select([moved[old].name(new) for old, new in zip(schema, types, strict=True)])

    def _select(self, rows: pl.DataFrame, types: Sequence[Any], like: Any) -> str:
        """Return a query for the rows, as v0, v1, ... Values are in hexadecimal, to rule out SQL injection."""
        raise NotImplementedError


class JsonDatabase(InlineDatabase):
    """The base for SQLite and MySQL. They receive rows as JSON, and have no booleans, NaN or nested types."""

    title: str

    def adapted(self, table: Any) -> Any:
        def rewritten(node: Any, changes: Any) -> Any:
            return self._rewritten(node.copy(**changes) if changes else node)

        return table.op().replace(rewritten).to_expr()

    def _rewritten(self, node: Any) -> Any:
        return ops.NotEquals(node.arg, node.arg) if isinstance(node, ops.IsNan) else node

    def may_change(self, dtype: Any) -> bool:
        return True

    def _travels_as(self, dtype: Any) -> Any:
        return dtype if dtype.is_decimal() else portable(dtype)

    def _run(self, table: Any) -> Any:
        self.backend._run_pre_execute_hooks(table)
        rows = self._rows(self.backend.compile(self.adapted(cast_each(table, self._travels_as))))
        types = table.schema().types
        columns = zip(zip(*rows, strict=True) if rows else [()] * len(types), types, strict=True)
        return pa.table([_as_array(cells, portable(dtype), self.title) for cells, dtype in columns], table.columns)

    def _as_texts(self, rows: pl.DataFrame) -> pl.DataFrame:
        if unfit := [dtype for dtype in rows.dtypes if dtype.is_nested() or dtype == pl.Duration]:
            raise DeclarationError(f"{self.title} has no type for {unfit[0]}; make that column text")
        times = pl.selectors.datetime(time_zone="*").dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        plain = rows.with_columns(times, pl.selectors.time().dt.to_string("%T%.6f"))
        return plain.cast({pl.Boolean: pl.Int8, pl.Float32: pl.Float64}).cast({~pl.selectors.binary(): pl.String})

    def _as_json(self, rows: pl.DataFrame) -> str:
        """Return a SQL literal that holds a JSON array for each row."""
        cells = (each.cast(pl.Binary).bin.encode("hex") for each in self._as_texts(rows))
        return f"'{json.dumps(list(zip(*cells, strict=True)), separators=(',', ':'))}'"


def call(function: str, dtype: Any, *arguments: Any) -> Any:
    """Call a function of the database that returns `dtype`."""
    return _function(function, dtype, tuple(each.type() for each in arguments))(*arguments)


@cache
def _function(name: str, dtype: Any, parameters: tuple[Any, ...]) -> Any:
    # Ibis reads the number of parameters from a function's signature.
    outline = (lambda one: None) if len(parameters) == 1 else (lambda one, other: None)
    return ibis.udf.scalar.builtin(outline, name=name, signature=(parameters, dtype))


def is_wide(dtype: Any) -> bool:
    """Test for a decimal of over 38 digits. Narwhals refuses it, so we treat it as a decimal without a precision."""
    return bool(dtype.is_decimal() and (dtype.precision or 0) > 38)


def declared_as(column: Any, dtype: Any) -> Any:
    """Change the type that Ibis assumes. Unlike a cast, this leaves the values alone."""
    return call("coalesce", dtype, column, column)


def loose(dtype: Any) -> Any:
    """Remove NOT NULL and the length of text from a type. Ibis needs identical types for a union."""
    return dt.string if dtype.is_string() else dtype.copy(nullable=True)


def cast_each(table: Any, target: Callable[[Any], Any]) -> Any:
    return table.select([table[name].cast(target(dtype)).name(name) for name, dtype in table.schema().items()])


def _types_of(rows: pl.DataFrame) -> dict[str, Any]:
    return dict(ibis.Schema.from_pyarrow(rows.clear().to_arrow().schema))


def _types_like(rows: pl.DataFrame, like: Any) -> dict[str, Any]:
    types = zip(rows.columns, () if like is None else like.schema().types, strict=False)
    return {name: dt.Decimal() if is_wide(dtype) else loose(dtype) for name, dtype in types}


def _is_condition(value: Any, table: Any) -> bool:
    """Test whether parsed SQL is a condition. Some databases report the type of a condition as an integer."""
    value, kinds = value.unnest(), sqlglot.exp
    if isinstance(value, kinds.Column):
        return table.schema().get(value.name, dt.null).is_boolean()  # type: ignore[no-any-return]
    return isinstance(
        value, kinds.Predicate | kinds.Connector | kinds.Not | kinds.Boolean | kinds.Escape | kinds.RegexpLike
    )


def is_unbounded(dtype: Any) -> bool:
    return bool(dtype.is_decimal() and dtype.precision is None)


def signed(dtype: Any) -> Any:
    if dtype.is_uint64():
        return dt.Decimal(20, 0)
    return dt.int64 if dtype.is_unsigned_integer() else dtype


def portable(dtype: Any) -> Any:
    """Return the type in which to fetch values. That is text for those that Polars cannot hold exactly."""
    if dtype.is_array():
        return dtype.copy(value_type=portable(dtype.value_type))
    return dt.string if is_wide(dtype) or is_unbounded(dtype) or isinstance(dtype, _NOT_IN_POLARS) else dtype


def _as_number(texts: pl.Series) -> pl.Series:
    """Cast text to a decimal that keeps every digit. It stays text if Polars has no decimal that large."""
    scale: Any = texts.str.extract(r"\.(\d*[1-9])").str.len_bytes().max() or 0
    with suppress(pl.exceptions.PolarsError):
        return texts.cast(pl.Decimal(38, max(scale, _USUAL_SCALE)))
    return texts


def _plain(rows: pl.DataFrame) -> pl.DataFrame:
    return without_wide_integers(rows).cast({pl.Categorical: pl.String, pl.Enum: pl.String, pl.Null: pl.String})


def _as_array(cells: Sequence[Any], dtype: Any, database: str) -> Any:
    """Return the cells in the Ibis type that their column declares. Raise if a cell does not fit that type."""
    read, values = _reader(dtype), []
    for cell in cells:
        try:
            values.append(None if cell is None else read(cell))
        except (ArithmeticError, TypeError, ValueError):
            raise UnreadableTableError(
                f"{database} holds {shown(cell)} in a column of type {dtype}; correct it, or cast the column to text"
            ) from None
    # SQLite ignores the scale that a column declares.
    is_too_fine = dtype.is_decimal() and any(each and each.as_tuple().exponent < -dtype.scale for each in values)
    return pa.array(values, None if is_too_fine else dtype.to_pyarrow())


def as_datetime(text: str) -> datetime:
    """Parse an ISO time. A time with a zone is converted to UTC, as in Ibis."""
    value = datetime.fromisoformat(text)
    return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value


def _as_date(text: str) -> date:
    if (value := as_datetime(text)).time() != time.min:
        raise ValueError(text)
    return value.date()


def _as_text(cell: Any) -> str:
    if isinstance(cell, float | Decimal):
        return format(Decimal(str(cell)), "f")
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def _reader(dtype: Any) -> Callable[[Any], Any]:
    if dtype.is_timestamp():
        return as_datetime
    if dtype.is_temporal():
        return _as_date if dtype.is_date() else time.fromisoformat
    if dtype.is_decimal():
        return lambda cell: Decimal(str(cell))
    if dtype.is_string():
        return _as_text
    kinds = {bool: dtype.is_boolean(), int: dtype.is_integer(), float: dtype.is_floating()}
    kind = next((kind for kind, fits in kinds.items() if fits), None)

    def unchanged(cell: Any) -> Any:
        if kind is None:
            return cell.encode() if isinstance(cell, str) else memoryview(cell).tobytes()
        if (value := kind(cell)) != cell:
            raise ValueError(cell)
        return value

    return unchanged

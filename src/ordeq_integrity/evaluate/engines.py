"""The few operations on frames that Narwhals does not have."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError

Frame: TypeAlias = nw.LazyFrame[Any]

INTERNAL = "__integrity_"
ROW = f"{INTERNAL}row"
MOST_KEYS_MOVED = 5_000_000
# A panic in Polars is no `Exception`.
FAULTS = (Exception, pl.exceptions.PanicException)
_NOT_IN_POLARS = re.compile(r"\b(?:INTERVAL|BIT|BIGNUM|UNION|VARIANT|TIME WITH TIME ZONE)\b")


def is_polars(frame: Frame) -> bool:
    return frame.implementation.is_polars()


def wrap(native: Any) -> Frame:
    frame: Frame = nw.from_native(native.lazy() if isinstance(native, pl.DataFrame) else native)
    return frame


def column(name: str) -> nw.Expr:
    """`nw.col`, for any name: Polars would read `*` and `^...$` as patterns."""
    if name == "*" or (name.startswith("^") and name.endswith("$")):
        raise DeclarationError(f"a column named {name!r} cannot be checked; rename it")
    return nw.col(name)


def number_rows(native: Any) -> Frame:
    """The frame with ROW, from 1, on the engines whose rows have an order."""
    if isinstance(native, pl.LazyFrame):
        return wrap(native.with_row_index(ROW, offset=1))
    if nw.dependencies.is_duckdb_relation(native):
        return wrap(native.project(f"*, row_number() over () as {ROW}"))
    return wrap(native)


def in_order(frame: Frame) -> Frame:
    """DuckDB's joins lose the order of rows. Polars lookups keep it, and Spark has none."""
    return frame.sort(ROW) if frame.implementation.is_duckdb() else frame


def mark(frame: Frame, condition: Any, name: str) -> Frame:
    """Add a user's condition as a column: a Narwhals expression, the engine's own, or SQL text."""
    native = frame.to_native()
    if type(condition).__module__.startswith("narwhals"):
        frame = frame.with_columns(condition.alias(name))
    elif is_polars(frame):
        # Without the brackets, a stray word at the end would be taken for an alias.
        expression = pl.sql_expr(f"({condition})") if isinstance(condition, str) else condition
        if not isinstance(expression, pl.Expr):
            raise DeclarationError("this table needs a Polars or Narwhals expression, or SQL text")
        if isinstance(condition, str):
            # Comparing text with a number is only refused once the query runs.
            native.clear().select(expression).collect()
        frame = wrap(native.with_columns(expression.alias(name)))
    elif isinstance(condition, pl.Expr):
        raise DeclarationError(f"a Polars expression cannot filter a {frame.implementation} table; use Narwhals or SQL")
    elif frame.implementation.is_duckdb():
        frame = wrap(native.project(f"*, ({condition}) as {name}"))
    else:
        from pyspark.sql.functions import expr

        frame = wrap(native.withColumn(name, expr(condition) if isinstance(condition, str) else condition))
    if (dtype := frame.select(name).collect_schema()[name]) != nw.Boolean:
        raise DeclarationError(f"the expression must be true or false for each row, but gives {dtype}")
    return frame.with_columns(nw.col(name).fill_null(False))


def count_true(frame: Frame, flags: Mapping[str, nw.Expr], total: str) -> dict[str, int]:
    """For each flag, the number of rows in which it is true, and under `total` the number of all rows."""
    # Spark cannot sum booleans.
    sums = frame.select(nw.len().alias(total), *(flag.cast(nw.Int64).sum().alias(name) for name, flag in flags.items()))
    return {name: int(count or 0) for name, count in fetch(sums).row(0, named=True).items()}


def fetch(frame: Frame) -> pl.DataFrame:
    if is_polars(frame):
        query: pl.LazyFrame = frame.to_native()
        return query.collect()
    if frame.implementation.is_duckdb():
        frame = wrap(for_polars(frame.to_native()))
    rows: pl.DataFrame = frame.collect(backend="polars").to_native()
    return rows


def for_polars(relation: Any) -> Any:
    """A DuckDB relation with the types that Polars cannot import as text."""
    from duckdb import SQLExpression

    return relation.select(
        *(
            SQLExpression(f"#{number}{'::varchar' if _NOT_IN_POLARS.search(str(dtype)) else ''}").alias(name)
            for number, name, dtype in _numbered(relation)
        )
    )


def _numbered(relation: Any) -> Iterator[tuple[int, str, Any]]:
    return zip(count(1), relation.columns, relation.dtypes)


def row_count(frame: Frame) -> int:
    return int(fetch(frame.select(nw.len())).item())


def pin(frame: Frame) -> Frame:
    """Run the query once and keep its rows in the engine, for queries that build on it."""
    if is_polars(frame):
        return wrap(fetch(frame))
    if frame.implementation.is_duckdb():
        from duckdb import SQLExpression

        relation = frame.to_native()
        # Arrow has no UUID or enum, so each column gets its type back.
        typed = (SQLExpression(f"#{number}").cast(dtype).alias(name) for number, name, dtype in _numbered(relation))
        return wrap(_to_duckdb(relation.to_arrow_table(), relation).select(*typed))
    return wrap(frame.to_native().localCheckpoint())


def pin_on_polars(frame: Frame) -> Frame:
    """For rows that are in memory anyway. Other engines keep the query."""
    return pin(frame) if is_polars(frame) else frame


def can_join(left: Frame, right: Frame) -> bool:
    if left.implementation is not right.implementation:
        return False
    if not left.implementation.is_duckdb():
        return True
    import duckdb

    # A relation does not tell its connection, but refuses to combine with one from another.
    with suppress(duckdb.InvalidInputException):
        left.to_native().project("1").union(right.to_native().project("1"))
        return True
    return False


def fetch_to_move(keys: Frame, table: str) -> pl.DataFrame:
    rows = fetch(keys.head(MOST_KEYS_MOVED + 1))
    if rows.height > MOST_KEYS_MOVED:
        raise DeclarationError(
            f"{table} is on another engine or connection than the child, and has more than {MOST_KEYS_MOVED:,} keys, "
            "the most that are moved; load both tables with the same engine"
        )
    return rows


def move(rows: pl.DataFrame, beside: Frame) -> Frame:
    """`rows` on the engine, and the connection or session, of `beside`."""
    if is_polars(beside):
        return wrap(rows)
    table = rows.to_arrow()
    if beside.implementation.is_duckdb():
        return wrap(_to_duckdb(table, beside.to_native()))
    from pyspark.sql.pandas.types import from_arrow_schema

    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    return wrap(beside.to_native().sparkSession.createDataFrame(table, schema))


def _to_duckdb(moved_rows: Any, relation: Any) -> Any:
    # DuckDB finds `moved_rows` among this function's variables, and runs the query on the relation's connection.
    return relation.limit(0).query(f"{INTERNAL}anchor", "select * from moved_rows")

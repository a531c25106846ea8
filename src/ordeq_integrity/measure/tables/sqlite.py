"""SQLite behind an Ibis table. It has only integers, floats, text and bytes, whatever type a column declares."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from decimal import MAX_PREC, Context, Decimal
from typing import Any

import ibis
import ibis.expr.datatypes as dt
import ibis.expr.operations as ops
import polars as pl
import sqlglot

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import safe_name
from ordeq_integrity.measure.lookup.by_join import VALID_TO
from ordeq_integrity.measure.tables.databases import JsonDatabase, as_datetime, call

_LARGEST_EXACT_FLOAT = 2**53
_EXACT = Context(MAX_PREC)
_STEP, _TIME = "ordeq_integrity_step_", "ordeq_integrity_time"
_SAFE_NAME = re.compile(r"c\d+")
_TYPES = {"integer": dt.int64, "real": dt.float64, "blob": dt.binary}


class SQLite(JsonDatabase):
    title = "SQLite"

    def __init__(self, backend: Any) -> None:
        super().__init__(backend)
        # SQLite refuses to define a function again while one of the user's queries is being read.
        with suppress(backend.con.OperationalError):
            backend.con.create_function("ordeq_integrity_cell", 2, _cell, deterministic=True)
            backend.con.create_function(_TIME, 2, _sortable_time, deterministic=True)
            backend.con.create_aggregate("ordeq_integrity_sum", 1, _DecimalSum)

    def _type_of(self, value: Any, rows: Any) -> Any:
        query = (
            sqlglot.select(sqlglot.func("typeof", value))
            .from_(rows)
            .where(sqlglot.exp.paren(value).is_(sqlglot.exp.null()).not_())
        )
        first = self._rows(query.limit(1).sql("sqlite"))
        return _TYPES.get(first[0][0], dt.string) if first else dt.string

    def _select(self, rows: pl.DataFrame, types: Sequence[Any], like: Any) -> str:
        columns = []
        for number, kind in enumerate(map(_kind, types)):
            cell = f"ordeq_integrity_cell('{kind}', json_extract(value, '$[{number}]'))"
            # Without a cast, SQLite would not index the column for a join. Ibis's cast would round a decimal.
            typed = cell if kind == "decimal" else f"cast({cell} as {'text' if kind == 'time' else kind})"
            columns.append(f"{typed} as v{number}")
        # With a limit, it reads the rows once.
        return f"select {', '.join(columns)} from json_each({self._as_json(rows)}) limit {rows.height}"

    def _rewritten(self, node: Any) -> Any:
        if isinstance(node, ops.JoinChain | ops.Union | ops.DropColumns) and safe_name(0) in node.schema:
            # Make it a WITH query, because SQLite's parser allows only about 15 nested queries.
            return ops.AliasedRelation(f"{_STEP}{abs(hash(node))}", node)
        if (
            isinstance(node, ops.AliasedRelation)
            and node.name.startswith(_STEP)
            and isinstance(node.parent, ops.AliasedRelation)
        ):
            return node.parent
        if isinstance(node, ops.TimestampAdd | ops.DateAdd) and VALID_TO in _columns_in(node.left):
            # This computes the end of a version.
            return _time(node.left.to_expr(), f"{node.right.value} {node.right.dtype.unit.plural}").op()
        if isinstance(node, ops.Sum) and node.dtype.is_decimal() and _SAFE_NAME.fullmatch(node.arg.name):
            # The sum of a check's `measure`. SQLite would add the decimals as floats.
            signature = ((node.arg.dtype,), node.dtype)
            return ibis.udf.agg.builtin(lambda one: None, name="ordeq_integrity_sum", signature=signature)(
                node.arg.to_expr()
            ).op()
        return super()._rewritten(node)

    def refuse_as_key(self, dtype: Any) -> None:
        if dtype.is_timestamp():
            raise DeclarationError(
                "SQLite holds a time as text, which has several spellings, so a time cannot be a key there; "
                "cast it to text, or load the table with Polars"
            )

    def as_compared(self, table: Any, names: Sequence[str]) -> Any:
        for name in (name for name in names if table[name].type().is_decimal()):
            if self._run(table.filter(table[name].abs() >= _LARGEST_EXACT_FLOAT).select(one=1).limit(1)).num_rows:
                raise DeclarationError(
                    "SQLite compares decimals as floats, which would round this key; cast it to an integer"
                )
        return table

    def as_time(self, column: Any) -> Any:
        return _time(column) if column.type().is_timestamp() or column.type().is_date() else column

    def as_text(self, column: Any) -> Any:
        if column.type().is_string():
            return column.isnull().ifelse(None, call("hex", dt.string, column))
        # A cast would round a float to 15 digits.
        return column.isnull().ifelse(None, call("quote", dt.string, self.as_time(column)))


def _columns_in(value: Any) -> list[str]:
    return [field.name for field in value.find(ops.Field, filter=ops.Value)]


class _DecimalSum:
    total = Decimal(0)

    def step(self, value: float | None) -> None:
        self.total = _EXACT.add(self.total, Decimal(str(value or 0)))

    def finalize(self) -> str:
        return str(self.total)


def _time(column: Any, later: str | None = None) -> Any:
    """Normalise a time, and add the interval `later`. SQLite's own functions keep only milliseconds."""
    if column.type().is_date():
        return call(_TIME, dt.date, column, ibis.literal(later or "0 days"))
    return call(_TIME, column.type().copy(scale=6), column, ibis.literal(later or "0 microseconds"))


def _sortable_time(text: str | None, later: str) -> str | None:
    """Return the time as text that sorts in time order, also against Ibis's casts, which have three decimals."""
    steps, unit = later.split()
    with suppress(OverflowError):
        if text is not None:
            spelled = (as_datetime(text) + timedelta(**{unit: int(steps)})).isoformat(" ", "microseconds")
            return spelled[:10] if unit == "days" else spelled[:-3] + spelled[-3:].rstrip("0")
    return None


def _number(data: bytes) -> int | float:
    value = Decimal(data.decode())
    return int(value) if value == value.to_integral_value() and -(2**63) <= value < 2**63 else float(value)


_READERS: Mapping[str, Callable[[bytes], Any]] = {
    "integer": int,
    "decimal": _number,
    "real": float,
    "blob": bytes,
    "text": bytes.decode,
    # The format in which Ibis writes a time in a query.
    "time": lambda data: as_datetime(data.decode()).isoformat(" "),
}


def _kind(dtype: Any) -> str:
    kinds = {
        "real": dtype.is_floating(),
        "decimal": dtype.is_decimal(),
        "integer": dtype.is_numeric() or dtype.is_boolean(),
        "blob": dtype.is_binary(),
        "time": dtype.is_timestamp(),
    }
    return next((kind for kind, fits in kinds.items() if fits), "text")


def _cell(kind: str, digits: str | None) -> Any:
    """Decode a cell in Python. SQLite parses some floats inexactly, and hexadecimal only from version 3.41."""
    return None if digits is None else _READERS[kind](bytes.fromhex(digits))

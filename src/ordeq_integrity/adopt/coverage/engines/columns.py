"""Reads column expressions of Polars, pandas, Spark and Ibis: their output names, and the columns that they copy."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import polars as pl

from ordeq_integrity.adopt.coverage.lineage import COMPARISONS, Condition, Ref, aliased_as, given_condition
from ordeq_integrity.adopt.coverage.values import (
    Call,
    Column,
    FrameValue,
    copied,
    flattened,
    is_constant,
    is_name,
    names_in,
)
from ordeq_integrity.records import replace

GENERATORS = {"explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack", "unnest"}
_TESTS = {"eq": "__eq__", "ne": "__ne__", "not_": "__invert__"} | dict.fromkeys(("is_in", "isin"), "is_in")
_TESTS |= dict.fromkeys(("is_null", "isNull", "isna", "isnull"), "is_null")
_TESTS |= dict.fromkeys(("is_not_null", "isNotNull", "notna", "notnull"), "is_not_null")
# After one of these, the output's name is not known.
_NAME_CHANGERS = {"name", "struct", "meta", "pipe", "exclude", "then", "getField", "unnest"}
_LONGEST_CONDITION = 200


def named(names: tuple[str, ...] | None, frame: FrameValue | None = None) -> Column:
    """Return the expression for unchanged columns, such as `col("a")` or `frame["a"]`."""
    if not names or any(name.endswith("*") or name.startswith("^") for name in names):
        return Column()
    refs = tuple(Ref(name, frame.lineage if frame else None) for name in names)
    return Column(names, refs, frame)


def as_column(value: Any) -> Column:
    """Convert an argument to a column expression. A string is read as a column name."""
    if isinstance(value, pl.Expr):
        name, plain = value.meta.output_name(raise_if_undetermined=False), value.meta.undo_aliases()
        if name is None or value.meta.has_multiple_outputs():
            return Column()
        refs = (Ref(plain.meta.output_name()),) if plain.meta.is_column() else ()
        return Column((name,), refs, condition=None if refs else given_condition(value))
    if is_name(value):
        return named((value,))
    return value if isinstance(value, Column) else Column()


def as_condition(value: Any) -> Condition:
    column = as_column(value) if is_column(value) else Column()
    return column.condition or (Condition("column", column.refs) if len(column.refs) == 1 else Condition())


def is_column(value: object) -> bool:
    return isinstance(value, Column | pl.Expr)


def changes_rows(value: object) -> bool:
    """Return True if an expression, or its SQL, can change the number of rows, as `explode` does."""
    if isinstance(value, str):
        return not GENERATORS.isdisjoint(re.findall(r"(\w+)\s*\(", value.lower()))
    return isinstance(value, Column) and value.changes_rows


def attribute(column: Column, name: str) -> Column:
    """Return an attribute of a column, such as `.str`. It is no longer a copy of the column."""
    return Column(None if name in _NAME_CHANGERS else column.names)


def method(column: Column, call: Call) -> Column:
    if call.name in ("alias", "name") and len(call.args) == 1:
        return replace(column, names=names_in(call.args), refs=column.refs if len(column.refs) == 1 else (), frame=None)
    if call.name in _TESTS and not call.options:
        return combined(_TESTS[call.name], column, *call.args)
    closed = call.argument(2, "closed", "inclusive") or "both"
    if call.name in ("is_between", "between") and len(call.args) > 1 and closed in ("both", "left"):
        # Polars reads text here as a column's name.
        low, high = (as_column(each) if call.name == "is_between" and is_name(each) else each for each in call.args[:2])
        below = combined("__le__" if closed == "both" else "__lt__", column, high)
        return combined("__and__", combined("__ge__", column, low), below)
    return replace(attribute(column, call.name), changes_rows=column.changes_rows or call.name in GENERATORS)


def combined(method: str, *values: Any) -> Column:
    """Return the result of an operator or a test. Polars names it after its first column."""
    condition = Condition()
    if method in ("__and__", "__or__", "__invert__"):
        condition = Condition(method, tuple(map(as_condition, values)))
    elif (method in COMPARISONS or method in _TESTS.values()) and is_column(values[0]):
        condition = Condition(method, tuple(map(_operand, values)))
    is_short = len(list(condition.parts())) < _LONGEST_CONDITION
    return Column(as_column(next(filter(is_column, values))).names, condition=condition if is_short else Condition())


def _operand(value: Any) -> Any:
    if is_column(value) and len(refs := as_column(value).refs) == 1:
        return refs[0]
    return copied(value) if is_constant(value) and value is not None else Condition()


def outputs(frame: FrameValue, values: Iterable[Any], by_name: Mapping[Any, Any]) -> tuple[dict[str, Ref | None], bool]:
    """Map each output name to the column that it copies, or to None. Also return True if all names are known."""
    columns = [as_column(value) for value in flattened(values)]
    for name, value in by_name.items():
        # Only Polars reads text here as a column's name.
        column = as_column(value) if is_column(value) or frame.engine == "polars" else Column()
        columns.append(Column(names_in([name]), column.refs if len(column.refs) == 1 else ()))
    found: dict[str, Ref | None] = {}
    for column in columns:
        for position, name in enumerate(column.names or ()):
            ref = qualified(column.refs[position], frame) if column.refs else None
            found[ref.name if ref and name == column.refs[position].name else name] = ref
    return found, all(column.names for column in columns)


def terms_of(condition: Condition, *frames: FrameValue) -> list[Condition]:
    """Split a condition at each `&`, and qualify its columns."""
    if condition.method == "__and__":
        return [term for each in condition.operands for term in terms_of(each, *frames)]
    return [condition.with_columns(lambda ref: qualified(ref, *frames))]


def qualified(ref: Ref, *frames: FrameValue) -> Ref:
    """Resolve the alias in a name such as `o.id`. For Spark and DuckDB, make the name case-insensitive."""
    alias, dot, name = ref.name.partition(".")
    if dot and (owner := aliased_as(alias, *(frame.lineage for frame in frames))):
        ref = Ref(name, owner)
    return replace(ref, any_case=True) if frames[0].engine in ("spark", "duckdb") else ref

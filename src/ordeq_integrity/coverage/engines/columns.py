"""Column expressions of Polars, pandas, Spark and Ibis: which columns they give, and whether as plain copies."""

import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import polars as pl

from ordeq_integrity.coverage.lineage import Ref, aliased_as
from ordeq_integrity.coverage.reading import Call
from ordeq_integrity.coverage.values import Column, Frame, is_constant, is_name, items_of, names_in

GENERATORS = {"explode", "explode_outer", "posexplode", "posexplode_outer", "inline", "inline_outer", "stack", "unnest"}
_RENAMES = {"alias", "name"}
_TESTS = {"is_in": "is_in", "isin": "is_in", "is_not_null": "is_not_null", "isNotNull": "is_not_null"}
_TESTS |= {"notna": "is_not_null", "notnull": "is_not_null"}
# These give columns whose names are not that of the expression.
_NAME_CHANGERS = {"name", "struct", "meta", "pipe", "exclude", "then", "getField", "unnest"}
_COMPARISONS = {operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge}


def named(names: tuple[str, ...] | None, frame: Frame | None = None) -> Column:
    """Plain columns, as `col("a")` or `frame["a"]` gives them."""
    if not names or any(name.endswith("*") or name.startswith("^") for name in names):
        return Column()
    refs = tuple(Ref(name, frame.lineage if frame else None) for name in names)
    return Column(names, refs, frame, spellings=(pl.col(names[0]), nw.col(names[0])) if len(names) == 1 else ())


def as_column(value: Any) -> Column:
    """A value where the engine expects a column, so that text is a column's name."""
    if isinstance(value, pl.Expr):
        name, plain = value.meta.output_name(raise_if_undetermined=False), value.meta.undo_aliases()
        if name is None or value.meta.has_multiple_outputs():
            return Column()
        refs = (Ref(plain.meta.output_name()),) if plain.meta.is_column() else ()
        return Column((name,), refs, spellings=(value,))
    return named((value,)) if is_name(value) else value if isinstance(value, Column) else Column()


def is_column(value: object) -> bool:
    return isinstance(value, Column | pl.Expr)


def changes_rows(value: object) -> bool:
    """Whether an expression, or its SQL, gives any number of rows for each."""
    if isinstance(value, str):
        return not GENERATORS.isdisjoint(re.findall(r"(\w+)\s*\(", value.lower()))
    return isinstance(value, Column) and value.changes_rows


def attribute(column: Column, name: str) -> Column:
    """A namespace such as `.str`, whose methods compute."""
    return Column(None if name in _NAME_CHANGERS else column.names)


def method(column: Column, call: Call) -> Column:
    if call.name in _RENAMES and len(call.args) == 1:
        return Column(
            names_in(call.args), column.refs if len(column.refs) == 1 else (), changes_rows=column.changes_rows
        )
    if call.name == "eq" and len(call.args) == 1:
        return combined(operator.eq, column, call.args[0])
    spellings = ()
    if call.name in _TESTS and is_constant(call.args) and not call.options:
        spellings = _spelled(operator.methodcaller(_TESTS[call.name], *call.args), column.spellings)
    return replace(
        attribute(column, call.name), spellings=spellings, changes_rows=column.changes_rows or call.name in GENERATORS
    )


def combined(operation: Callable[..., Any] | None, left: Any, right: Any) -> Column:
    """The result of an operator, which Polars names after its left side."""
    one, two = (as_column(each) if is_column(each) else Column() for each in (left, right))
    result = Column(one.names if is_column(left) else two.names)
    if operation is operator.eq and len(one.refs) == len(two.refs) == 1:
        return replace(result, equalities=((one.refs[0], two.refs[0]),))
    if operation is operator.and_ and one.equalities and two.equalities:
        return replace(result, equalities=one.equalities + two.equalities)
    if operation is operator.and_:
        return replace(result, spellings=tuple(map(operation, one.spellings, two.spellings)))
    if operation and operation in _COMPARISONS and is_constant(right) and right is not None:
        return replace(result, spellings=_spelled(lambda each: operation(each, right), one.spellings))
    return result


def _spelled(build: Callable[[Any], Any], spellings: tuple[Any, ...]) -> tuple[Any, ...]:
    with suppress(TypeError, ValueError):
        return tuple(map(build, spellings))
    return ()


def flattened(values: Iterable[Any]) -> list[Any]:
    return [each for value in values for each in ([value] if items_of(value) is None else value)]


def outputs(frame: Frame, values: Iterable[Any], named_values: Mapping[Any, Any]) -> tuple[dict[str, Ref | None], bool]:
    """The columns that these expressions give, each with what it copies, and whether that is all of them."""
    columns = [as_column(value) for value in flattened(values)]
    for name, value in named_values.items():
        # Only Polars reads text here as a column's name.
        column = as_column(value) if is_column(value) or frame.engine == "polars" else Column()
        columns.append(Column(names_in([name]), column.refs if len(column.refs) == 1 else ()))
    found: dict[str, Ref | None] = {}
    for column in columns:
        for position, name in enumerate(column.names or ()):
            ref = qualified(column.refs[position], frame) if column.refs else None
            found[ref.name if ref and name == column.refs[position].name else name] = ref
    return found, all(column.names for column in columns)


def qualified(ref: Ref, *frames: Frame) -> Ref:
    """Reads Spark's `o.id` as the column of the frame with the alias `o`, and in any case of letters."""
    alias, dot, name = ref.name.partition(".")
    if dot and (owner := aliased_as(alias, *(frame.lineage for frame in frames))):
        ref = Ref(name, owner)
    return replace(ref, any_case=True) if frames[0].engine in ("spark", "duckdb") else ref

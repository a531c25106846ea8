"""What a check remembers about rows that it found clean, and whether its rule allows that."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.rule import Part, Rule, Sql
from ordeq_integrity.errors import ignoring_errors

if TYPE_CHECKING:
    from ordeq_integrity.files.file_set import FileSet
    from ordeq_integrity.files.stores import Version


# The safe functions, by their names in Polars. Any other function counts as unsafe.
_FUNCTIONS = {
    *("Abs", "Negate", "FillNull", "Coalesce"),
    *(f"Boolean.{name}" for name in ("Not", "IsNull", "IsNotNull", "IsNan", "IsNotNan", "IsBetween")),
    *(f"Boolean.{name}" for name in ("AllHorizontal", "AnyHorizontal")),
    *(f"StringExpr.{name}" for name in ("Uppercase", "Lowercase", "StripChars", "StripCharsStart", "StripCharsEnd")),
    *(f"StringExpr.{name}" for name in ("StripPrefix", "StripSuffix", "StartsWith", "EndsWith", "Contains")),
    *(f"StringExpr.{name}" for name in ("Slice", "Head", "Tail", "ZFill", "LenChars", "ConcatHorizontal")),
    *(f"TemporalExpr.{name}" for name in ("Year", "Month", "Day", "Date")),
    "StructExpr.FieldByName",
}
# Polars turns these into literals as it parses SQL.
_CLOCK = re.compile(r"(?i)\b(now|today|current_\w+|localtime\w*)\b")


class LoadedFiles(Struct, frozen=True, eq=False):
    """The files whose rows, in order, are exactly those of `frame`."""

    frame: pl.LazyFrame
    files: FileSet
    # The IO and its options, as text.
    loaded_by: str


class CleanFile(NamedTuple):
    """A file without orphans, not even known or pending ones."""

    version: Version
    all_rows: int
    # These three count only the rows that `where` selects.
    rows: int
    nulls: int
    measure: int | float | Decimal


class CleanFiles(Struct, frozen=True, eq=False):
    # By path.
    files: Mapping[str, CleanFile]
    # The parent keys against which these files were clean: the stored keys of this id, and then the added ones. Most
    # parents only gain a few keys at the end, and the others need not be written again.
    keys_id: str
    added_keys: list[pl.DataFrame]
    # While this stays the same, so do the parents' keys. None if the parents' files do not show that.
    parents_version: str | None


class CleanFilesCache(Protocol):
    """Stores one check's `CleanFiles`. `signature` describes everything else that they depend on.

    A read returns None if the cache is missing or damaged, or was written with another signature.
    """

    def read(self, signature: str) -> CleanFiles | None: ...

    def read_keys(self, keys_id: str) -> list[pl.DataFrame] | None:
        """Return each parent's keys."""

    def write(self, signature: str, clean: CleanFiles, keys: list[pl.DataFrame] | None) -> None:
        """`keys` is None if they are stored already."""


def keys_not_in(keys: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Return the `keys` that are not in `others`. A column that only one of them has counts as null in the other."""
    # Most parents only grow at the end, which is quick to see.
    if keys.equals(others.head(keys.height)):
        return keys.clear()
    both = pl.concat([keys, others], how="diagonal")
    return both[: keys.height].join(both[keys.height :], on=both.columns, how="anti", nulls_equal=True)


def rule_signature(rule: Rule, declared: Declaration) -> str | None:
    """Return text that changes whenever the rule could judge an unchanged child row differently. None if unsure."""
    definitions = per_row_definitions(rule.keys, rule.where)
    return None if definitions is None else repr((declared.fingerprint, declared.nulls, declared.on, definitions))


def per_row_definitions(key: Sequence[Part], where: Any) -> list[str | None] | None:
    """Define the expressions on one side of a key. Return None if one may depend on more than its row."""
    expressions: list[Any] = [part for part in key if not isinstance(part, str)]
    if where is not None:
        expressions.append(where)
    definitions = list(map(_per_row_definition, expressions))
    return None if None in definitions else definitions


def _per_row_definition(expression: Any) -> str | None:
    """Return the full definition of an expression or SQL text, or None if it may depend on more than its row."""
    if _CLOCK.search(sql := str(expression) if isinstance(expression, str | Sql) else ""):
        return None
    with ignoring_errors():
        text = _in_polars(expression).meta.serialize(format="json")
        if _is_per_row(json.loads(text)):
            return f"{sql} {text}"
    return None


def columns_in(expression: Any) -> list[str]:
    """Return the columns that an expression reads. It must have a `_per_row_definition`."""
    return list(_in_polars(expression).meta.root_names())


def _in_polars(expression: Any) -> Any:
    if isinstance(expression, str | Sql):
        return pl.sql_expr(f"({expression}\n)")
    if isinstance(expression, pl.Expr):
        return expression
    # Narwhals has no public way to translate an expression without applying it.
    namespace = nw.from_native(pl.LazyFrame())._compliant_frame.__narwhals_namespace__()
    return expression._to_compliant_expr(namespace).native


def _is_per_row(node: Any) -> bool:
    match node:
        case {"Column": _} | {"Literal": {"Scalar": _} | {"Dyn": _}}:
            return True
        case {"Literal": {"Series": values}}:
            return pl.read_ipc_stream(bytes(values)).height == 1
        case {"Alias": [inner, _]} | {"Cast": {"expr": inner}}:
            return _is_per_row(inner)
        case {"BinaryExpr": {"left": left, "right": right}}:
            return _is_per_row(left) and _is_per_row(right)
        case {"Ternary": branches}:
            return all(map(_is_per_row, branches.values()))
        # With a column in place of the list, this would look in all rows.
        case {"Function": {"function": {"Boolean": {"IsIn": _}} | {"Sql": {"IsIn": _}}, "input": [inner, values]}}:
            return "Literal" in values and _is_per_row(values) and _is_per_row(inner)
        case {"Function": {"function": function, "input": inputs}}:
            return _name(function) in _FUNCTIONS and all(map(_is_per_row, inputs))
    return False


def _name(function: Any) -> str:
    """Return a serialised function's name. It has one of the forms name, {group: name} or {group: {name: options}}."""
    if isinstance(function, str):
        return function
    ((group, member),) = function.items()
    return f"{group}.{member if isinstance(member, str) else next(iter(member))}"

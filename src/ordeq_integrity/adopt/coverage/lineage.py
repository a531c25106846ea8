"""The steps by which a frame was made from tables, and the conditions of its filters and joins."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import and_
from typing import Any, Literal, TypeAlias

import narwhals as nw
import polars as pl

from ordeq_integrity.adopt.coverage.source import Site
from ordeq_integrity.records import replace

COMPARISONS = {"__eq__": "=", "__ne__": "<>", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}
_SQL = {method: f"{{}} {sign} {{}}" for method, sign in COMPARISONS.items()} | {"column": "{}", "is_in": "{} IN {}"}

Side: TypeAlias = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")
OTHER: dict[str, Side] = {"left": "right", "right": "left"}


_SQL |= {"__and__": "({} AND {})", "__or__": "({} OR {})", "__invert__": "NOT ({})"}
_SQL |= {"is_null": "{} IS NULL", "is_not_null": "{} IS NOT NULL"}


@dataclass(frozen=True)
class Ref:
    """A reference to a column. `owner` is the step that it was taken from, as in `orders.id` or SQL's `o.id`."""

    name: str
    owner: object = None
    any_case: bool = False

    def is_called(self, name: str) -> bool:
        return name == self.name or (self.any_case and name.casefold() == self.name.casefold())

    def within(self, step: object) -> Ref:
        """Drop the owner if it is this step. From there on, the name alone identifies the column."""
        return replace(self, owner=None) if self.owner is step else self


@dataclass(frozen=True, eq=False)
class Condition:
    """A boolean expression: a `method` applied to columns, constants and other conditions.

    The method is "column" for a boolean column, and "unknown" if even the columns are not known.
    """

    method: str = "unknown"
    operands: tuple[Any, ...] = ()
    # The user's own SQL text or Polars expression.
    given: Any = None

    def parts(self) -> Iterator[Any]:
        yield self
        for each in self.operands:
            yield from each.parts() if isinstance(each, Condition) else [each]

    def uses(self, *methods: str) -> bool:
        return any(isinstance(part, Condition) and part.method in methods for part in self.parts())

    @property
    def columns(self) -> list[Ref]:
        return [part for part in self.parts() if isinstance(part, Ref)]

    def compares_columns(self, *methods: str) -> bool:
        return self.method in methods and all(isinstance(each, Ref) for each in self.operands)

    def with_columns(self, change: Callable[[Ref], Any]) -> Condition:
        operands = [change(each) if isinstance(each, Ref) else each for each in self.operands]
        operands = [each.with_columns(change) if isinstance(each, Condition) else each for each in operands]
        return replace(self, operands=tuple(operands))


def given_condition(given: str | pl.Expr) -> Condition:
    with suppress(pl.exceptions.PolarsError):
        return Condition("given", tuple(map(Ref, _as_polars(given).meta.root_names())), given)
    return Condition()


def equals_where(conditions: Sequence[Condition], where: Any) -> bool:
    """Return True if a check's `where` is exactly these conditions, joined by `&`."""
    if isinstance(where, str) and where == as_where(conditions):
        return True
    # An expression that cannot be built or serialised, such as a Python function, counts as different.
    with suppress(AttributeError, TypeError, ValueError, pl.exceptions.PolarsError):
        if isinstance(where, nw.Expr):
            return repr(where) == repr(reduce(and_, [_built(each, nw) for each in conditions]))
        ours = reduce(and_, [_built(each, pl) for each in conditions])
        return bool(ours.meta.serialize() == _as_polars(where).meta.serialize())
    return False


def as_where(conditions: Sequence[Condition]) -> str | None:
    """Return the SQL that selects the same rows as these conditions, if every engine would read it the same way."""
    with suppress(KeyError):
        return " AND ".join(map(_sql, conditions)) or None
    return None


def _as_polars(where: Any) -> Any:
    return pl.sql_expr(where) if isinstance(where, str) else where


def _built(part: Any, library: Any) -> Any:
    if not isinstance(part, Condition):
        return library.col(part.name) if isinstance(part, Ref) else part
    if part.given is not None and library is pl:
        return _as_polars(part.given)
    first, *rest = (_built(each, library) for each in part.operands)
    if part.method == "is_not_null" and library is nw:
        return ~first.is_null()
    return first if part.method == "column" else getattr(first, part.method)(*rest)


def _sql(part: Any) -> str:
    """Return the SQL for one part. Raise `KeyError` if it needs quoting or has no portable SQL."""
    if isinstance(part, Condition) and isinstance(part.given, str) and '"' not in part.given:
        return f"({part.given})" if re.search(r"(?i)\bor\b", part.given) else part.given
    if isinstance(part, Condition):
        return _SQL[part.method].format(*map(_sql, part.operands))
    if isinstance(part, list | tuple):
        return f"({', '.join(map(_sql, part))})"
    text = part.name if isinstance(part, Ref) else repr(part)
    if not re.fullmatch(r"[A-Za-z_]\w*" if isinstance(part, Ref) else r"'[^'\\]*'|-?[\d.]+|True|False", text):
        raise KeyError(text)
    return text


@dataclass(frozen=True, eq=False)
class Loaded:
    """A node's input. `source` is how another node made it. If it `accumulates`, it also has rows of earlier runs."""

    io: object
    source: Lineage | None = None
    accumulates: bool = False


@dataclass(frozen=True, eq=False)
class Opaque:
    """A frame whose keys cannot be traced. `why` completes the sentence "a table ..."."""

    why: str
    source: Lineage | None = None


@dataclass(frozen=True, eq=False)
class Named:
    """The same rows and columns, under an alias or with these columns as their pandas index."""

    source: Lineage
    alias: str | None = None
    index: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Projected:
    """New columns, each mapped to the column that it copies, or to None if computed. `rest` is for all others."""

    source: Lineage
    columns: Mapping[str, Ref | None]
    # SQL's `*, x AS id` is "starred": it keeps the rest, and does not replace an `id` that was there already.
    rest: Literal["kept", "some kept", "starred", "dropped", "unknown"] = "kept"
    dropped: frozenset[str] = frozenset()
    # With SQL's `o.*`, the one table whose columns are kept.
    rest_owner: object = None

    def earlier(self, ref: Ref) -> Ref | Literal["computed", "absent", "unknown"]:
        """Return the column that this one copies from the previous step, or why there is none."""
        ref = ref.within(self)
        for source in (source for name, source in self.columns.items() if ref.is_called(name)):
            if source is None or (ref.owner and source.name != ref.name):
                return "unknown" if source else "computed"
            return Ref(source.name, source.owner or ref.owner, source.any_case or ref.any_case)
        if self.rest == "dropped" or any(map(ref.is_called, self.dropped)):
            return "absent"
        return "unknown" if self.rest == "unknown" else replace(ref, owner=ref.owner or self.rest_owner)


@dataclass(frozen=True, eq=False)
class Filtered:
    """A subset of the rows. `repeats` means that rows may repeat. `distinct_on` leaves one row for each value."""

    source: Lineage
    # Each unknown filter needs its own `Condition`, so that two of them never compare as equal.
    conditions: tuple[Condition, ...] = field(default_factory=lambda: (Condition(),))
    repeats: bool = False
    distinct_on: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Either:
    """Rows that come from any of these, as after an `if` or a concatenation."""

    options: tuple[Lineage, ...]


@dataclass(frozen=True, eq=False)
class Joined:
    """A join on all of its `conditions`. If it cannot be read, `unread` gives the reason.

    If both sides have a column, each gets the suffix of its side. With no `suffixes`, the engine rejects that name.
    """

    site: Site
    left: Named
    right: Named
    how: str = "inner"
    conditions: tuple[Condition, ...] = ()
    suffixes: tuple[str, str] | None = None
    child: Side | Literal["either"] | None = None
    unread: str | None = None
    matches_nulls: bool = False
    # If True, a condition applies only if both sides have its column.
    is_natural: bool = False
    # The filters on its result, which are added as they are read.
    later: list[Condition] = field(default_factory=list)

    def side(self, side: Side) -> Named:
        return self.left if side == "left" else self.right

    def side_with(self, step: object) -> Side | None:
        """Return the side that is this step, or else the side that was made from it, if there is only one."""
        found = [side for side in SIDES if step in (self.side(side), self.side(side).source)]
        found = found or [side for side in SIDES if step in set(steps_of(self.side(side)))]
        return found[0] if len(found) == 1 else None


Lineage: TypeAlias = Loaded | Opaque | Named | Projected | Filtered | Either | Joined


def steps_of(lineage: Lineage, *, across_nodes: bool = False) -> Iterator[Lineage]:
    """Yield this step and all before it."""
    seen, waiting = set(), [lineage]
    while waiting:
        if (step := waiting.pop()) not in seen:
            seen.add(step)
            yield step
            if isinstance(step, Joined | Either):
                waiting += (step.left, step.right) if isinstance(step, Joined) else step.options
            elif step.source and (across_nodes or not isinstance(step, Loaded)):
                waiting.append(step.source)


def filtered(rows: Lineage, conditions: Iterable[Condition]) -> Filtered:
    """Filter rows, and add the conditions to the earlier joins, as they may be part of a join's condition."""
    for condition in (conditions := tuple(conditions)):
        step: Lineage | None = rows
        updated = set()
        while step and not isinstance(step, Either | Opaque):
            condition = condition.with_columns(partial(Ref.within, step=step))
            if isinstance(step, Projected):
                is_copied = all(isinstance(step.earlier(ref), Ref) for ref in condition.columns)
                condition = condition.with_columns(step.earlier) if is_copied else Condition()
            elif isinstance(step, Joined):
                step.later.append(condition)
                updated.add(step)
            step = step.left if isinstance(step, Joined) else step.source
        for step in steps_of(rows, across_nodes=True) if len(condition.columns) != 1 else ():
            if isinstance(step, Joined) and step not in updated:
                step.later.append(Condition())
    return Filtered(rows, conditions)


def aliased_as(alias: str, *frames: Lineage) -> Lineage | None:
    """Return the one step among these frames that has this alias."""
    found = {step for frame in frames for step in steps_of(frame) if isinstance(step, Named) and step.alias == alias}
    return found.pop() if len(found) == 1 else None


def columns_of(step: Lineage) -> list[str]:
    """Return all the columns of a frame, if the code lists them."""
    while isinstance(step, Named | Filtered):
        step = step.source
    return list(step.columns) if isinstance(step, Projected) and step.rest == "dropped" else []


def index_of(step: Lineage | None) -> tuple[str, ...]:
    """Return the columns that a pandas frame's index is known to hold."""
    while isinstance(step, Loaded | Named | Projected | Filtered):
        if isinstance(step, Named) and step.index is not None:
            return step.index
        step = step.source
    return ()

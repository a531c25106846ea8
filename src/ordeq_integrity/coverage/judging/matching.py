"""Tells whether one foreign key guards a join between two routes, and if it nearly does, what is amiss."""

from collections.abc import Iterator
from dataclasses import dataclass

from ordeq_integrity.coverage.conditions import Condition, fingerprint
from ordeq_integrity.coverage.judging.origins import Origin, Route
from ordeq_integrity.coverage.pipeline import Pipeline
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.text import grouped


@dataclass(frozen=True)
class Match:
    """A foreign key between a join's two tables. It guards the join if it has no `flaw`."""

    key: ForeignKey
    child: Origin
    parent: Origin
    flaw: str | None


class Matcher:
    def __init__(self, pipeline: Pipeline) -> None:
        self._by_tables: dict[tuple[int, int], list[ForeignKey]] = {}
        for key in pipeline.foreign_keys:
            for parent in key.parents:
                tables = id(pipeline.table(key.child)), id(pipeline.table(parent))
                self._by_tables.setdefault(tables, []).append(key)

    def matches(self, child: Route, parent: Route, *, parent_may_repeat: bool) -> Iterator[Match]:
        for one in child.origins:
            for two in parent.origins:
                for key in self._by_tables.get((one.table, two.table), ()):
                    yield Match(key, one, two, next(_flaws(key, one, two, parent_may_repeat), None))


def _flaws(key: ForeignKey, child: Origin, parent: Origin, parent_may_repeat: bool) -> Iterator[str]:
    if not all(isinstance(name, str) for name in (*key.keys, *key.parent_keys)):
        yield "is on an expression"
    elif set(zip(key.keys, key.parent_keys, strict=True)) != set(zip(child.columns, parent.columns, strict=True)):
        yield f"is on {grouped(map(str, key.keys))} = {grouped(map(str, key.parent_keys))}"
    if len(key.parents) > 1:
        yield "also accepts keys of other parents"
    if key.valid_between and not (parent.is_unique or parent_may_repeat):
        yield "allows several versions of a parent, which this join would multiply"
    if key.where is not None and not any(_spells(key.where, applied) for applied in child.filters):
        yield "checks only the rows of its where, and the join is not seen to take only those"
    if key.parent_where is not None and not (parent.filters or parent.is_unique or parent_may_repeat):
        yield "counts only the parents of its parent_where, and the join takes them all"
    if parent.is_partial or not all(_spells(key.parent_where, applied) for applied in parent.filters):
        yield "looks in the whole parent, but rows of it are left out before the join"
    if parent.is_repeated and not parent_may_repeat:
        yield "looks in the parent before a concatenation or an unguarded join can repeat its rows"


def _spells(where: object, applied: object) -> bool:
    return where is not None and isinstance(applied, Condition) and fingerprint(where) in applied.fingerprints


def leniencies(key: ForeignKey) -> list[str]:
    """What a check lets through that can still change a join's result."""
    allowed = {
        "orphans": key.on_orphans == "warn",
        "some orphans": key.on_orphans == "fail" and bool(key.max_orphan_count or key.max_orphan_percent or key.grace),
        "null keys": key.nulls != "fail",
        "duplicate parents": key.duplicate_parents != "fail",
    }
    return [what for what, is_allowed in allowed.items() if is_allowed]

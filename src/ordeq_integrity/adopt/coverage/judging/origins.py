"""Traces a join's key back to the tables that hold it unchanged."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, Literal

from ordeq_integrity.adopt.coverage.findings import Verdict
from ordeq_integrity.adopt.coverage.judging import DeepCache
from ordeq_integrity.adopt.coverage.judging.sides import Refs, SideFinder
from ordeq_integrity.adopt.coverage.lineage import (
    OTHER,
    Condition,
    Either,
    Filtered,
    Joined,
    Lineage,
    Loaded,
    Opaque,
    Projected,
    Ref,
    Side,
)
from ordeq_integrity.adopt.coverage.pipeline import Pipeline
from ordeq_integrity.records import replace

_MOST_ROUTES = 32
# A condition, the rows that it was applied to, and the key's columns in those rows.
AppliedFilter = tuple[Condition, Lineage, Refs]


@dataclass(frozen=True)
class KeyOrigin:
    """A table whose columns hold every value of a key, and what happened to its rows on the way to the join."""

    # The `id()` of the table, because views are slow to hash.
    table: int
    columns: tuple[str, ...]
    # Whether any check names these columns.
    is_checked: bool = False
    # The filters that every row has passed. `is_partial` is True if other rows may be missing too.
    filters: tuple[AppliedFilter, ...] = ()
    is_partial: bool = False
    is_repeated: bool = False
    is_unique: bool = False
    nulls: Literal["dropped", "kept", "added"] = "kept"
    # True if its rows passed through an uncovered join, which a key could cover.
    needs_key: bool = False
    # What the checks of earlier joins allow.
    allows: tuple[Any, ...] = ()

    @property
    def place(self) -> tuple[int, tuple[str, ...]]:
        return self.table, self.columns

    @property
    def conditions(self) -> list[Condition]:
        return [condition for condition, _, _ in self.filters]


@dataclass(frozen=True)
class Route:
    """One path through the code by which a key reaches a join. Its origins are listed earliest first.

    If no table holds the key, `why` gives the reason, and the only origin is the step at which tracing stopped.
    """

    origins: tuple[KeyOrigin, ...]
    why: str = ""
    is_unread: bool = False

    @property
    def places(self) -> tuple[Hashable, ...]:
        return tuple(origin.place for origin in self.origins)


class Tracer:
    """Finds the routes of a key. After an `if` or a concatenation there are several, and each needs a check."""

    def __init__(self, pipeline: Pipeline, verdict_of: Callable[[Joined], Verdict], results: DeepCache) -> None:
        self._pipeline, self._verdict_of = pipeline, verdict_of
        self.sides = SideFinder(pipeline, results)
        self._routes = results.cached(self._trace)

    def routes(self, step: Lineage, key: Refs) -> list[Route]:
        return self._routes(step, tuple(ref.within(step) for ref in key))

    def holds(self, origin: KeyOrigin, columns: Iterable[Ref], rows: Lineage, key: Refs) -> bool:
        """Return True if these columns come unchanged from the origin's table, in the same rows as the key."""
        wanted = origin.table, (*origin.columns, *(ref.name for ref in columns))
        return all(wanted in route.places for route in self.routes(rows, (*key, *columns)))

    def verified(self, origin: KeyOrigin, *more: AppliedFilter) -> KeyOrigin:
        """Add filters, then keep those that a check's `where` could express. Any other makes the origin partial."""
        filters = (*origin.filters, *more)
        readable = [each for each in filters if each[0].columns and not each[0].uses("unknown")]
        known = tuple((test, rows, key) for test, rows, key in readable if self.holds(origin, test.columns, rows, key))
        return replace(origin, filters=known, is_partial=origin.is_partial or len(known) < len(filters))

    def _trace(self, step: Lineage, key: Refs) -> list[Route]:
        match step:
            case Loaded():
                return self._loaded(step, key)
            case Opaque():
                return _untraced(step, key, f"a table {step.why}")
            case Either():
                return _merged([route for option in step.options for route in self.routes(option, key)])
            case Joined():
                return self._joined(step, key)
            case Projected():
                return self._projected(step, key)
        routes = self.routes(step.source, key)
        return _changed(routes, partial(self._filtered, step, key)) if isinstance(step, Filtered) else routes

    def _filtered(self, step: Filtered, key: Refs, origin: KeyOrigin) -> KeyOrigin:
        names, conditions = {ref.name for ref in key}, list(step.conditions)
        if names <= step.distinct_on:
            return replace(origin, is_repeated=False, is_unique=True) if names == step.distinct_on else origin
        not_null = [each for each in conditions if each.method == "is_not_null"]
        on_key = [each for each in not_null if any(self._tests_column(each, ref, step.source) for ref in key)]
        # With no operand, as from `dropna()`, it tests every column.
        if any(not each.operands for each in not_null) or names == {each.columns[0].name for each in on_key}:
            origin = replace(origin, nulls="dropped")
            conditions = [each for each in conditions if each not in on_key]
        origin = replace(origin, is_repeated=True, is_unique=False) if step.repeats else origin
        if origin.is_unique and conditions:
            # It is not known which of a key's rows was kept, and so which was tested.
            return replace(origin, is_partial=True)
        return replace(origin, filters=(*origin.filters, *((each, step.source, key) for each in conditions)))

    def _tests_column(self, test: Condition, column: Ref, rows: Lineage) -> bool:
        """Return True if the test is on this column, and not on another table's column of the same name."""
        owners = {ref.owner for ref in (*test.columns, column) if ref.owner}
        if [ref.name for ref in test.columns] != [column.name] or len(owners) > 1:
            return False
        tested, wanted = self.routes(rows, (test.columns[0],)), self.routes(rows, (column,))
        return [route.places for route in tested] == [route.places for route in wanted]

    def _loaded(self, step: Loaded, key: Refs) -> list[Route]:
        if any(ref.owner for ref in key):
            return _untraced(step, key, "its key is taken from another frame")
        names = [self._pipeline.declared_as(step.io, ref) for ref in key]
        columns = tuple([name or ref.name for name, ref in zip(names, key, strict=True)])
        own, routes = KeyOrigin(id(self._pipeline.table(step.io)), columns, all(names)), []
        for route in self.routes(step.source, key) if step.source and not step.accumulates else [Route(())]:
            # List an intermediate table only if it has a check, or if no earlier table has the same rows.
            origins = () if route.why else route.origins
            if all(each.filters or each.is_partial or each.is_repeated for each in origins):
                origins = (*origins[:1], *[origin for origin in origins[1:] if origin.is_checked], own)
            elif own.is_checked:
                origins = (*origins, own)
            routes.append(Route(origins))
        return _merged(routes)

    def _projected(self, step: Projected, key: Refs) -> list[Route]:
        earlier = []
        for ref in key:
            if (found := step.earlier(ref)) == "computed":
                return _untraced(step, key, f"{ref.name} is computed in this node", is_unread=False)
            may_clash = step.rest == "starred" and step.columns.get(ref.name)
            clashes = may_clash and self.sides.has(step.source, replace(ref, owner=step.rest_owner))
            if isinstance(found, str) or clashes:
                return _untraced(step, key, f"the code does not show where {ref.name} comes from")
            earlier.append(found)
        return self.routes(step.source, tuple(earlier))

    def _joined(self, join: Joined, key: Refs) -> list[Route]:
        sources = "a table comes from a join that is unread" if join.unread else self.sides.sources(join, key)
        if isinstance(sources, str):
            return _untraced(join, key, sources, is_unread=not sources.endswith("different tables"))
        found = [
            _changed(self.routes(join.side(side), names), partial(_after_join, join, self._verdict_of(join), side))
            for side, names in sources.items()
        ]
        if len(found) == 1 or join.how == "full":
            return _merged([route for routes in found for route in routes])
        return _merged([_in_both(one, two) for one, two in product(*found)])


def _untraced(step: Lineage, key: Refs, why: str, *, is_unread: bool = True) -> list[Route]:
    return [Route((KeyOrigin(id(step), tuple(ref.name for ref in key)),), why, is_unread)]


def _changed(routes: list[Route], change: Callable[[KeyOrigin], KeyOrigin]) -> list[Route]:
    return [replace(route, origins=tuple(map(change, route.origins))) for route in routes]


def _after_join(join: Joined, verdict: Verdict, side: Side, origin: KeyOrigin) -> KeyOrigin:
    """Update an origin for rows that pass through one side of a join."""
    origin = replace(origin, allows=tuple(dict.fromkeys([*origin.allows, *verdict.allows])))
    if join.how in (OTHER[side], "full") and (verdict.fails or verdict.child != OTHER[side]):
        origin = replace(origin, nulls="added")
    if side in verdict.kept or side == verdict.child:
        return replace(origin, needs_key=origin.needs_key or side not in verdict.kept)
    origin = origin if join.how in ("semi", "anti") else replace(origin, is_repeated=True, is_unique=False)
    return origin if join.how in (side, "full") else replace(origin, is_partial=True)


def _in_both(one: Route, two: Route) -> Route:
    """Combine two routes of an inner join's key, which is in both tables. List each table only once."""
    if one.why or two.why:
        return one if two.why else two
    return Route((*one.origins, *(each for each in two.origins if each.place not in one.places)))


def _merged(routes: list[Route]) -> list[Route]:
    """Merge the routes that pass through the same tables. Keep only the facts that are true for all of them."""
    by_path: dict[Hashable, Route] = {}
    for route in routes:
        if earlier := by_path.get(route.places):
            route = replace(route, origins=tuple(map(_common, earlier.origins, route.origins)))
        by_path[route.places] = route
    if len(by_path) > _MOST_ROUTES:
        return [Route((), f"its key can take more than {_MOST_ROUTES} paths through the code", is_unread=True)]
    return list(by_path.values())


def _common(one: KeyOrigin, two: KeyOrigin) -> KeyOrigin:
    return replace(
        one,
        filters=tuple(each for each in one.filters if each in two.filters),
        is_partial=one.is_partial or two.is_partial or one.filters != two.filters,
        is_repeated=one.is_repeated or two.is_repeated,
        is_unique=one.is_unique and two.is_unique,
        nulls=max(one.nulls, two.nulls, key=["dropped", "kept", "added"].index),
        needs_key=one.needs_key or two.needs_key,
        allows=tuple(dict.fromkeys([*one.allows, *two.allows])),
    )

"""Follows a join's key back to the tables that hold it unchanged."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import product

from ordeq_integrity.coverage.judging.headers import Headers
from ordeq_integrity.coverage.judging.sides import Sides, renamed, within
from ordeq_integrity.coverage.lineage import (
    SIDES,
    Distinct,
    Either,
    Filtered,
    Joined,
    Lineage,
    Loaded,
    Opaque,
    Projected,
    Ref,
    Repeated,
    Side,
)
from ordeq_integrity.coverage.pipeline import Pipeline

_MOST_ROUTES = 32


@dataclass(frozen=True)
class Origin:
    """A table whose columns hold every value of a key, and what has since become of its rows."""

    # The table's `id`: views hash slowly.
    table: int
    columns: tuple[str, ...]
    # Whether any check names these columns.
    is_checked: bool
    # The conditions that every row has passed. One that no check could spell is the step that applied it.
    filters: frozenset[Hashable] = frozenset()
    # Whether yet more rows may be missing.
    is_partial: bool = False
    is_repeated: bool = False
    is_unique: bool = False

    @property
    def is_whole(self) -> bool:
        return not (self.filters or self.is_partial or self.is_repeated)


@dataclass(frozen=True)
class Route:
    """One way in which a key can come about, with its origins from the furthest upstream. With none, `why` says why."""

    origins: tuple[Origin, ...] = ()
    why: str = ""
    is_unread: bool = False

    def changed(self, change: Callable[[Origin], Origin]) -> "Route":
        return replace(self, origins=tuple(map(change, self.origins)))


class Tracer:
    """Gives the routes of a key: several after an `if` or a concatenation, all of which must then be guarded."""

    def __init__(self, pipeline: Pipeline, keeps_rows: Callable[[Joined, Side], bool]) -> None:
        self._pipeline, self._keeps_rows = pipeline, keeps_rows
        self._headers = Headers(pipeline)
        self.sides = Sides(pipeline, self._headers)
        self._compares_filters = any(
            key.where is not None or key.parent_where is not None for key in pipeline.foreign_keys
        )
        self._routes: dict[tuple[Lineage, tuple[Ref, ...]], list[Route]] = {}

    def routes(self, step: Lineage, key: tuple[Ref, ...]) -> list[Route]:
        key = tuple([within(step, ref) for ref in key])
        if (step, key) not in self._routes:
            self._routes[step, key] = self._trace(step, key)
        return self._routes[step, key]

    def _trace(self, step: Lineage, key: tuple[Ref, ...]) -> list[Route]:
        if isinstance(step, Loaded):
            return self._loaded(step, key)
        if isinstance(step, Opaque):
            return [Route(why=f"a table {step.why}", is_unread=True)]
        if isinstance(step, Either):
            return _merged([route for option in step.options for route in self.routes(option, key)])
        if isinstance(step, Joined):
            return self._joined(step, key)
        if isinstance(step, Projected):
            return self._projected(step, key)
        routes = self.routes(step.source, key)
        if isinstance(step, Filtered) and not (step.null_in and set(step.null_in) <= {ref.name for ref in key}):
            return [route.changed(lambda origin: self._filtered(step, key, origin)) for route in routes]
        if isinstance(step, Repeated):
            return [
                route.changed(lambda origin: replace(origin, is_repeated=True, is_unique=False)) for route in routes
            ]
        if isinstance(step, Distinct):
            return [route.changed(lambda origin: _deduplicated(step, key, origin)) for route in routes]
        return routes

    def _loaded(self, step: Loaded, key: tuple[Ref, ...]) -> list[Route]:
        if any(ref.owner for ref in key):
            return [Route(why="its key is taken from another frame", is_unread=True)]
        table = self._pipeline.table(step.io)
        names = [self._headers.declared_as(table, ref.name, ref.any_case) for ref in key]
        own = Origin(id(table), tuple([name or ref.name for name, ref in zip(names, key, strict=True)]), all(names))
        routes = []
        for route in self.routes(step.made_from, key) if step.made_from else [Route()]:
            # A table in between matters only to its own checks, or where nothing upstream could be the parent.
            origins = route.origins
            if not any(origin.is_whole for origin in origins):
                origins = (*origins[:1], *[origin for origin in origins[1:] if origin.is_checked], own)
            elif own.is_checked:
                origins = (*origins, own)
            routes.append(Route(origins))
        return _merged(routes)

    def _projected(self, step: Projected, key: tuple[Ref, ...]) -> list[Route]:
        earlier = []
        for ref in key:
            found = renamed(step, ref)
            if found == "computed":
                return [Route(why=f"{ref.name} is computed in this node")]
            if not isinstance(found, Ref) or (step.may_clash and self._clashes(step, ref)):
                return [Route(why=f"where {ref.name} comes from cannot be told", is_unread=True)]
            earlier.append(found)
        return self.routes(step.source, tuple(earlier))

    def _clashes(self, step: Projected, ref: Ref) -> bool:
        source = step.columns.get(ref.name)
        return bool(source) and self.sides.has(step.source, replace(ref, owner=step.rest_owner)) is True

    def _filtered(self, step: Filtered, key: tuple[Ref, ...], origin: Origin) -> Origin:
        applied: Hashable = step
        if step.condition and self._compares_filters and not origin.is_unique:
            # The condition is about this table only if its columns are, unchanged and from the same rows as the key.
            tested = step.condition.columns
            routes = self.routes(step.source, (*key, *map(Ref, tested)))
            wanted = (origin.table, (*origin.columns, *tested))
            if all(wanted in [(each.table, each.columns) for each in route.origins] for route in routes):
                applied = step.condition
        return replace(origin, filters=origin.filters | {applied})

    def _joined(self, join: Joined, key: tuple[Ref, ...]) -> list[Route]:
        sources = self.sides.sources(join, key)
        if isinstance(sources, str):
            return [Route(why=sources, is_unread=not sources.endswith("different tables"))]
        found = []
        for side in [side for side in SIDES if side in sources]:
            routes = self.routes(join.side(side), sources[side])
            if not self._keeps_rows(join, side):
                loses, repeats = join.how not in (side, "full"), join.how not in ("semi", "anti")
                routes = [route.changed(lambda origin: _rejoined(origin, loses, repeats)) for route in routes]  # noqa: B023
            found.append(routes)
        if len(found) == 1 or join.how == "full":
            return _merged([route for routes in found for route in routes])
        # The key of an inner join is in both of its tables.
        return _merged([replace(one, origins=one.origins + two.origins) for one, two in product(*found)])


def _deduplicated(step: Distinct, key: tuple[Ref, ...], origin: Origin) -> Origin:
    names, kept = {ref.name for ref in key}, {ref.name for ref in step.columns}
    if names == kept:
        return replace(origin, is_repeated=False, is_unique=True)
    return origin if names < kept else replace(origin, filters=origin.filters | {step})


def _rejoined(origin: Origin, loses: bool, repeats: bool) -> Origin:
    origin = replace(origin, is_repeated=True, is_unique=False) if repeats else origin
    return replace(origin, is_partial=True) if loses else origin


def _merged(routes: list[Route]) -> list[Route]:
    """Routes through the same tables become one, which claims only what holds for both."""
    by_path: dict[Hashable, Route] = {}
    for route in routes:
        path = tuple([(origin.table, origin.columns) for origin in route.origins]) or route.why
        if earlier := by_path.get(path):
            route = replace(route, origins=tuple(map(_common, earlier.origins, route.origins)))
        by_path[path] = route
    if len(by_path) > _MOST_ROUTES:
        return [Route(why=f"its key can come about in more than {_MOST_ROUTES} ways", is_unread=True)]
    return list(by_path.values())


def _common(one: Origin, two: Origin) -> Origin:
    return replace(
        one,
        filters=one.filters & two.filters,
        is_partial=one.is_partial or two.is_partial or one.filters != two.filters,
        is_repeated=one.is_repeated or two.is_repeated,
        is_unique=one.is_unique and two.is_unique,
    )

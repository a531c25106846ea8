"""The results of `coverage`: each join's verdict, and the keys that would guard it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ordeq_integrity.adopt.coverage.lineage import Side
from ordeq_integrity.adopt.coverage.source import Site
from ordeq_integrity.declare.foreign_key import Declared, ForeignKey


@dataclass(frozen=True)
class JoinedKey:
    """The `ForeignKey` that would guard a join. It is on the earliest IOs or views for which it is valid."""

    child: Declared
    on: tuple[str, ...]
    parent: Declared
    parent_on: tuple[str, ...]
    options: Mapping[str, Any]
    # If this is false, the child is simply the join's left table.
    direction_is_known: bool
    # The kind of join, with the child on the left.
    how: str
    # True if the child is filtered before the join, and `where` cannot express that filter.
    child_is_filtered: bool
    # The same key on a table that is made after that filter.
    after_filter: "JoinedKey | None" = None
    # The key in the other direction, if that could be the right one.
    reverse: "JoinedKey | None" = None


@dataclass(frozen=True)
class Verdict:
    """A join's status, with the checks that guard it or the reason why none does."""

    status: Literal["covered", "uncovered", "unread", "unchecked", "keyless", "unused"]
    # Such as `orders.product_id = products.id`.
    description: str = ""
    reason: str = ""
    checks: tuple[ForeignKey, ...] = ()
    # Bad data that can still change the result, with the check that allows it. That may be an earlier join's check.
    allows: tuple[tuple[str, ForeignKey], ...] = ()
    # The keys that the join relies on, and those of them that no check declares.
    keys: tuple[JoinedKey, ...] = field(default=(), compare=False)
    missing: tuple[JoinedKey, ...] = field(default=(), compare=False)
    # The side whose rows each find exactly one match, if `keys` are checked.
    child: Side | None = None
    # The sides whose rows each appear exactly once in the result, given the declared checks.
    kept: frozenset[Side] = frozenset()

    @property
    def fails(self) -> bool:
        return self.status in ("uncovered", "unread")


class FoundJoin(NamedTuple):
    """A join in a node, or in a function that no node calls."""

    function: str
    site: Site
    verdict: Verdict


def distinct_keys(keys: Iterable[JoinedKey]) -> list[JoinedKey]:
    """Return each key once. Drop a key of unknown direction if another join shows that it is reversed."""
    found: dict[Hashable, JoinedKey] = {}
    for key in sorted(keys, key=lambda each: not each.direction_is_known):
        pairs = frozenset(zip(key.on, key.parent_on, strict=True))
        options = repr([key.options, key.how in ("left", "semi") and key.how])
        reverse = id(key.parent), id(key.child), frozenset(pair[::-1] for pair in pairs), options
        if key.direction_is_known or reverse not in found:
            found.setdefault((id(key.child), id(key.parent), pairs, options), key)
    return list(found.values())

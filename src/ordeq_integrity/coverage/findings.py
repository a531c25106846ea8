"""What is known of a join once it has been read."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

from ordeq_integrity.coverage.source import Site
from ordeq_integrity.declare.foreign_key import Declared, ForeignKey

Status = Literal["covered", "uncovered", "unread", "unchecked", "keyless", "unused"]


@dataclass(frozen=True)
class JoinedKey:
    """A key that a join relies on: `ForeignKey(child, parent, on=on, parent_on=parent_on)` would guard it.

    Both tables are the user's own IOs or views, as far upstream as the key's columns come unchanged. Where neither the
    code nor the names tell which is the child, `direction_is_known` is false and `child` is the join's left table.
    """

    child: Declared
    on: tuple[str, ...]
    parent: Declared
    parent_on: tuple[str, ...]
    direction_is_known: bool


@dataclass(frozen=True)
class Verdict:
    """Whether a join is guarded, and by what or why not."""

    status: Status
    # Such as `orders.product_id = products.id`.
    description: str = ""
    reason: str = ""
    checks: tuple[ForeignKey, ...] = ()
    # The keys that it relies on, and those of them that no check declares.
    keys: tuple[JoinedKey, ...] = ()
    missing: tuple[JoinedKey, ...] = ()

    @property
    def fails(self) -> bool:
        return self.status in ("uncovered", "unread")


@dataclass(frozen=True)
class Finding:
    """A join in a node, or in a function that no node calls."""

    function: str
    site: Site
    verdict: Verdict


def distinct_keys(keys: Iterable[JoinedKey]) -> list[JoinedKey]:
    """Each key once, however its joins order the tables and columns, and with a known direction if any has one."""
    found: dict[Hashable, JoinedKey] = {}
    for key in keys:
        pairs = zip(key.on, key.parent_on, strict=True)
        same = frozenset(frozenset([(id(key.child), one), (id(key.parent), two)]) for one, two in pairs)
        earlier = found.setdefault(same, key)
        if key.direction_is_known and not earlier.direction_is_known:
            found[same] = key
        elif key.direction_is_known and key.child is not earlier.child:
            found[same, "reversed"] = key
    return list(found.values())

"""How a frame was made from tables, as far as that bears on its keys. Steps are equal only to themselves."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ordeq_integrity.coverage.conditions import Condition
from ordeq_integrity.coverage.source import Site

Side: TypeAlias = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")


@dataclass(frozen=True)
class Ref:
    """A column by name. `owner` is the frame that the code took it from, as in `orders.id` or SQL's `o.id`."""

    name: str
    owner: Lineage | None = None
    any_case: bool = False


@dataclass(frozen=True, eq=False)
class Loaded:
    """A node's input, with how another node made it, if one did."""

    io: object
    made_from: Lineage | None = None


@dataclass(frozen=True, eq=False)
class Opaque:
    """A frame that cannot be followed. `why` completes "the table ..."."""

    why: str


@dataclass(frozen=True, eq=False)
class Aliased:
    source: Lineage
    alias: str | None = None


@dataclass(frozen=True, eq=False)
class Indexed:
    """A pandas frame whose index is these columns."""

    source: Lineage
    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Projected:
    """New columns, each a copy of another or else (`None`) computed, and what became of the rest."""

    source: Lineage
    columns: Mapping[str, Ref | None]
    rest: Literal["kept", "dropped", "unknown"] = "kept"
    dropped: frozenset[str] = frozenset()
    # With SQL's `o.*`, the one table whose columns are kept.
    rest_owner: Lineage | None = None
    # With SQL's `*, x AS id`, an `id` that was there already is not replaced.
    may_clash: bool = False


@dataclass(frozen=True, eq=False)
class Filtered:
    source: Lineage
    condition: Condition | None = None
    # Set if it only drops rows that are null in one of these columns.
    null_in: tuple[str, ...] | None = None


@dataclass(frozen=True, eq=False)
class Repeated:
    """Rows that may occur more often than they did, as after `explode`."""

    source: Lineage


@dataclass(frozen=True, eq=False)
class Distinct:
    """One row for each value of these columns."""

    source: Lineage
    columns: tuple[Ref, ...]


@dataclass(frozen=True, eq=False)
class Either:
    """Rows that come from any of these, as after an `if` or a concatenation."""

    options: tuple[Lineage, ...]


@dataclass(frozen=True, eq=False)
class Joined:
    """A join on pairs of equal columns, in either order, or one that is `unread` for the reason given.

    Where both sides have a column, each gets its side's suffix. With no `suffixes`, the engine refuses that name.
    """

    site: Site
    left: Aliased
    right: Aliased
    how: str = "inner"
    pairs: tuple[tuple[Ref, Ref], ...] = ()
    suffixes: tuple[str, str] | None = None
    child: Side | Literal["either"] | None = None
    unread: str | None = None

    def side(self, side: Side) -> Aliased:
        return self.left if side == "left" else self.right


Lineage: TypeAlias = Loaded | Opaque | Aliased | Indexed | Projected | Filtered | Repeated | Distinct | Either | Joined


def unread_join(site: Site, why: str) -> Joined:
    unknown = Aliased(Opaque("comes from a join that is unread"))
    return Joined(site, unknown, unknown, unread=why)


def other(side: Side) -> Side:
    return "right" if side == "left" else "left"


def steps_of(lineage: Lineage) -> Iterator[Lineage]:
    """This step and all before it, back to the node's inputs."""
    seen, waiting = set(), [lineage]
    while waiting:
        step = waiting.pop()
        if step in seen:
            continue
        seen.add(step)
        yield step
        if isinstance(step, Joined):
            waiting += [step.left, step.right]
        elif isinstance(step, Either):
            waiting += step.options
        elif not isinstance(step, Loaded | Opaque):
            waiting.append(step.source)


def aliased_as(alias: str, *frames: Lineage) -> Lineage | None:
    """The one step among these frames that has this alias."""
    found = {step for frame in frames for step in steps_of(frame) if isinstance(step, Aliased) and step.alias == alias}
    return found.pop() if len(found) == 1 else None


def index_of(lineage: Lineage | None) -> tuple[str, ...]:
    """The columns that a pandas frame's index is known to hold."""
    while isinstance(lineage, Loaded | Aliased | Projected | Filtered | Distinct):
        lineage = lineage.made_from if isinstance(lineage, Loaded) else lineage.source
    return lineage.columns if isinstance(lineage, Indexed) else ()

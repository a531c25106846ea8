"""Splits a join's condition into its key and its filters, and finds the side from which each column comes."""

from dataclasses import dataclass, field
from itertools import permutations
from typing import Any, NamedTuple

from ordeq_integrity.adopt.coverage.judging import DeepCache
from ordeq_integrity.adopt.coverage.lineage import (
    OTHER,
    SIDES,
    Condition,
    Either,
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

Refs = tuple[Ref, ...]


class Validity(NamedTuple):
    """A test that the child's time lies between two columns of the parent."""

    at: Ref
    bounds: list[Ref]
    # The options of a key that tests the same.
    options: dict[str, Any]
    # The bounds for which the test drops nulls. A check treats a null bound as open-ended.
    not_null: list[Ref]


@dataclass
class Predicate:
    pairs: list[dict[Side, Ref]] = field(default_factory=list)
    # The other tests of the join's condition: on one side, and between the two.
    filters: dict[Side, list[Condition]] = field(default_factory=lambda: {"left": [], "right": []})
    comparisons: list[Condition] = field(default_factory=list)
    # The tests between the two sides in filters after the join.
    later: list[Condition] = field(default_factory=list)
    sides: dict[Ref, Side] = field(default_factory=dict)
    unread: str | None = None

    def key(self, side: Side) -> tuple[Ref, ...]:
        return tuple(pair[side] for pair in self.pairs)

    def add(self, term: Condition, sides: dict[Ref, Side | None]) -> None:
        pair = {side: ref for ref, side in sides.items() if side}
        self.sides |= {ref: side for ref, side in sides.items() if side}
        if term.uses("unknown") or None in sides.values() or not pair:
            self.unread = "the code does not show the table of each column in its condition, or in a filter after it"
        elif len(pair) == 1:
            self.filters[next(iter(pair))].append(term)
        elif not term.compares_columns("__eq__"):
            self.comparisons.append(term)
        elif pair not in self.pairs:
            self.pairs.append(pair)

    def validity(self, child: Side) -> Validity | None:
        """Find `since <= at` and `at < until` among the tests between the two sides."""
        found = {}
        for term in self.comparisons or self.later:
            options = term.operands if term.method == "__or__" else [term]
            for test in (each for each in options if each.compares_columns("__lt__", "__le__", "__gt__", "__ge__")):
                at, bound = sorted(test.operands, key=lambda ref: self.sides[ref] != child)
                is_open = any(each.method == "is_null" and each.columns == [bound] for each in options)
                if self.sides[at] != self.sides[bound] and (is_open or len(options) == 1):
                    is_start = (test.operands[0] == bound) == (test.method in ("__lt__", "__le__"))
                    found[is_start] = at, bound, test.method in ("__le__", "__ge__"), [] if is_open else [bound]
        if len(found) < 2 or len(self.comparisons) > 2:
            return None
        (at, since, has_start, one), (same, until, has_end, two) = found[True], found[False]
        key = {"at": at.name, "valid_between": (since.name, until.name), "closed": "both" if has_end else "left"}
        return Validity(at, [since, until], key, one + two) if at == same and has_start else None


class SideFinder:
    def __init__(self, pipeline: Pipeline, results: DeepCache) -> None:
        self._pipeline = pipeline
        self._has = results.cached(self._look_for)
        self._predicates: dict[Joined, Predicate] = {}

    def predicate(self, join: Joined) -> Predicate:
        """Classify the terms of a join's condition, and of later filters, by the sides that their columns are from."""
        if join not in self._predicates:
            # It is stored before it is complete, because the later filters ask for the pairs that it has by then.
            self._predicates[join] = Predicate()
            try:
                self._classify(join, self._predicates[join])
            except Exception:
                del self._predicates[join]
                raise
        return self._predicates[join]

    def _classify(self, join: Joined, predicate: Predicate) -> None:
        for term in join.conditions:
            is_used = self.has(join.left, term.columns[0]) if join.is_natural and join.conditions[1:] else True
            if is_used is not False:
                predicate.add(term if is_used else Condition(), self._sides_in(join, term))
        for term in join.later:
            self._add_later(join, predicate, term)

    def _sides_in(self, join: Joined, term: Condition) -> dict[Ref, Side | None]:
        sides = {ref: self._side_of(join, ref) for ref in term.columns}
        # In `o.product_id = id`, `id` is from the other table, unless that table is known not to have it.
        for bare, partner in permutations(sides, 2) if term.compares_columns("__eq__") else ():
            side = sides[partner] if not bare.owner and (partner.owner or not sides[bare]) else None
            if side and self.has(join.side(OTHER[side]), bare) is not False:
                sides[bare] = OTHER[side]
        return sides

    def _add_later(self, join: Joined, predicate: Predicate, term: Condition) -> None:
        """Add a later filter that compares the two sides. It is a cross join's condition, or may pick a version."""
        places = {ref: self._place(join, ref) for ref in term.columns if len(term.columns) > 1}
        if any(not side and (ref.owner or self.has(join, ref) is False) for ref, (side, _) in places.items()):
            # It uses a table that is joined later.
            return
        # Each column gets an owner, as both sides may have one of that name.
        owned = {ref: replace(own, owner=own.owner or (at and join.side(at))) for ref, (at, own) in places.items()}
        sides = {owned[ref]: side for ref, (side, _) in places.items()}
        is_unknown, is_across = term.uses("unknown") or None in sides.values(), len(set(sides.values())) > 1
        if join.how == "cross" and (is_unknown or is_across):
            predicate.add(term.with_columns(owned.get), sides)
        elif is_across and not is_unknown:
            predicate.later.append(term.with_columns(owned.get))
            predicate.sides |= {ref: side for ref, side in sides.items() if side}

    def sources(self, join: Joined, key: Refs) -> dict[Side, Refs] | str:
        """Return the sides that hold all of these result columns, with their names there. If none does, return why."""
        if join.how in ("semi", "anti"):
            return {"left": key}
        places = [self._places(join, ref) for ref in key]
        if lost := [ref.name for ref, found in zip(key, places, strict=True) if not found]:
            return f"the code does not show which table of an earlier join has {lost[0]}"
        sides = [side for side in SIDES if all(side in found for found in places)]
        if not sides or (join.how == "full" and len(sides) < max(map(len, places))):
            return "its key's columns come from different tables"
        return {side: tuple([found[side] for found in places]) for side in sides}

    def has(self, step: Lineage, ref: Ref) -> bool | None:
        """Return whether a frame has this column, or None if that is not known."""
        return self._has(step, ref.within(step))

    def _look_for(self, step: Lineage, ref: Ref) -> bool | None:
        if isinstance(step, Loaded):
            if self._pipeline.declared_as(step.io, ref):
                return True
            return self.has(step.source, ref) if step.source else self._pipeline.has_column(step.io, ref)
        if isinstance(step, Opaque | Either):
            answers = {self.has(option, ref) for option in getattr(step, "options", ())}
            return answers.pop() if len(answers) == 1 else None
        if isinstance(step, Projected):
            if any(map(ref.is_called, step.columns)):
                return True
            earlier = "unknown" if step.rest == "some kept" else step.earlier(ref)
            return self.has(step.source, earlier) if isinstance(earlier, Ref) else {"absent": False}.get(earlier)
        return self._look_in_join(step, ref) if isinstance(step, Joined) else self.has(step.source, ref)

    def _look_in_join(self, join: Joined, ref: Ref) -> bool | None:
        if ref.owner:
            return self.has(join.side(side), ref) if (side := self._side_of(join, ref)) else None
        left = self.has(join.left, ref)
        if join.how in ("semi", "anti"):
            return left
        if self._may_be_dropped(join, ref) or (not left and _unsuffixed(join, ref)):
            return None
        if left and all(join.suffixes or [""]) and self.has(join.right, ref):
            # pandas renames both columns, unless they are the key.
            return any(all(each.name == ref.name for each in pair.values()) for pair in self.predicate(join).pairs)
        right = left or self.has(join.right, ref)
        return right if right or left is False else None

    def _may_be_dropped(self, join: Joined, ref: Ref) -> bool:
        """Return True if Polars drops this key. With different names, it keeps the left (in a right join, right)."""
        if not join.suffixes or join.suffixes[0] or ref.owner or join.how == "cross":
            return False
        dropped: Side = "left" if join.how == "right" else "right"
        pairs = self.predicate(join).pairs
        is_dropped = any(pair[OTHER[dropped]].name != pair[dropped].name == ref.name for pair in pairs)
        return is_dropped and (join.how == "right" or not self.has(join.left, ref))

    def _side_of(self, join: Joined, ref: Ref) -> Side | None:
        """Return the side that a column is from. If both have the name, the side with no suffix keeps it."""
        if ref.owner:
            return join.side_with(ref.owner)
        # If no side keeps a shared name, the engine rejects it, so a column found on one side is not on the other.
        first = next((side for side, suffix in zip(SIDES, join.suffixes or (), strict=False) if not suffix), None)
        one = first or "left"
        if has_one := self.has(join.side(one), ref):
            return one
        has_two = self.has(join.side(OTHER[one]), ref)
        if has_two is False:
            return one if has_one is None else None
        return OTHER[one] if has_one is False or (has_two and first is None) else None

    def _places(self, join: Joined, ref: Ref) -> dict[Side, Ref]:
        """Return the sides that hold a column of a join's result. An inner join's key is in both."""
        pairs = self.predicate(join).pairs if join.how != "cross" else []
        for pair in pairs if ref.owner is None else ():
            if all(ref.is_called(each.name) for each in pair.values()):
                return {side: each for side, each in pair.items() if join.how in (side, "inner", "full")}
        side, ref = self._place(join, ref)
        for pair in pairs if side and join.how == "inner" else ():
            if side and pair[side].name == ref.name and (ref.owner is pair[side].owner or not ref.owner):
                return pair
        return {side: ref} if side else {}

    def _place(self, join: Joined, ref: Ref) -> tuple[Side | None, Ref]:
        if join.how == "right" and self._may_be_dropped(join, ref):
            return None, ref
        if (unsuffixed := _unsuffixed(join, ref)) and not (self.has(join.left, ref) or self.has(join.right, ref)):
            side, plain = unsuffixed
            return (side, plain) if self.has(join.left, plain) and self.has(join.right, plain) else (None, ref)
        return self._side_of(join, ref), ref


def _unsuffixed(join: Joined, ref: Ref) -> tuple[Side, Ref] | None:
    """Return the side and the original name of a column such as `id_right`."""
    for side, suffix in zip(SIDES, join.suffixes or (), strict=False):
        if suffix and ref.name.endswith(suffix) and not ref.owner:
            return side, replace(ref, name=ref.name.removesuffix(suffix))
    return None

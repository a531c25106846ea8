"""Tells which side of a join a column comes from."""

from dataclasses import replace
from typing import Literal

from ordeq_integrity.coverage.judging.headers import Headers
from ordeq_integrity.coverage.lineage import (
    SIDES,
    Either,
    Joined,
    Lineage,
    Loaded,
    Opaque,
    Projected,
    Ref,
    Side,
    other,
    steps_of,
)
from ordeq_integrity.coverage.pipeline import Pipeline

Key = tuple[Ref, ...]


def within(step: Lineage, ref: Ref) -> Ref:
    """Once a column has been followed to the frame that it was taken from, its name is enough."""
    return replace(ref, owner=None) if ref.owner is step else ref


def renamed(step: Projected, ref: Ref) -> Ref | Literal["computed", "absent", "unknown"]:
    """What a column was before this step."""
    for name, source in step.columns.items():
        if _is_same(name, ref):
            if source is None:
                return "computed"
            is_ambiguous = ref.owner and source.name != ref.name
            return (
                "unknown"
                if is_ambiguous
                else Ref(source.name, source.owner or ref.owner, source.any_case or ref.any_case)
            )
    if step.rest == "dropped" or any(_is_same(name, ref) for name in step.dropped):
        return "absent"
    return "unknown" if step.rest == "unknown" else replace(ref, owner=ref.owner or step.rest_owner)


def _is_same(name: str, ref: Ref) -> bool:
    return name == ref.name or (ref.any_case and name.casefold() == ref.name.casefold())


class Sides:
    def __init__(self, pipeline: Pipeline, headers: Headers) -> None:
        self._pipeline, self._headers = pipeline, headers
        self._has: dict[tuple[Lineage, Ref], bool | None] = {}
        self._keys: dict[Joined, dict[Side, Key] | None] = {}

    def keys(self, join: Joined) -> dict[Side, Key] | None:
        """The join's key on each side, in matching order."""
        if join not in self._keys:
            placed = [{self._side_of(join, ref): ref for ref in pair} for pair in dict.fromkeys(join.pairs)]
            is_clear = all(pair.keys() == set(SIDES) for pair in placed)
            self._keys[join] = {side: tuple([pair[side] for pair in placed]) for side in SIDES} if is_clear else None
        return self._keys[join]

    def sources(self, join: Joined, key: Key) -> dict[Side, Key] | str:
        """The sides that hold all of these columns of a join's result, with their names there; or why none does."""
        if join.how in ("semi", "anti"):
            return {"left": key}
        places = [self._places(join, ref) for ref in key]
        if lost := [ref.name for ref, found in zip(key, places, strict=True) if not found]:
            return f"which table of an earlier join has {lost[0]} cannot be told"
        sides = [side for side in SIDES if all(side in found for found in places)]
        if join.how == "full" and len(sides) < max(map(len, places)):
            sides = []
        return {
            side: tuple([found[side] for found in places]) for side in sides
        } or "its key's columns come from different tables"

    def has(self, step: Lineage, ref: Ref) -> bool | None:
        """Whether a frame has this column, if that can be told."""
        ref = within(step, ref)
        if (step, ref) not in self._has:
            self._has[step, ref] = self._look_for(step, ref)
        return self._has[step, ref]

    def _look_for(self, step: Lineage, ref: Ref) -> bool | None:
        if isinstance(step, Loaded):
            table = self._pipeline.table(step.io)
            if self._headers.declared_as(table, ref.name, ref.any_case):
                return True
            return self.has(step.made_from, ref) if step.made_from else self._headers.has(table, ref.name, ref.any_case)
        if isinstance(step, Opaque):
            return None
        if isinstance(step, Either):
            answers = set([self.has(option, ref) for option in step.options])  # noqa: C403
            return answers.pop() if len(answers) == 1 else None
        if isinstance(step, Projected):
            if any(_is_same(name, ref) for name in step.columns):
                return True
            earlier = renamed(step, ref)
            return (
                self.has(step.source, earlier) if isinstance(earlier, Ref) else False if earlier == "absent" else None
            )
        return self._look_in_join(step, ref) if isinstance(step, Joined) else self.has(step.source, ref)

    def _look_in_join(self, join: Joined, ref: Ref) -> bool | None:
        if ref.owner:
            return self.has(join.side(side), ref) if (side := self._side_of(join, ref)) else None
        left = self.has(join.left, ref)
        if join.how in ("semi", "anti"):
            return left
        if self._may_be_dropped(join, ref) or (not left and _unsuffixed(join, ref)):
            return None
        right = left or self.has(join.right, ref)
        return right if right or left is False else None

    def _may_be_dropped(self, join: Joined, ref: Ref) -> bool:
        """Of two keys with different names, Polars drops the right one, or in a right join the left."""
        if not join.suffixes or join.suffixes[0] or ref.owner or not (keys := self.keys(join)):
            return False
        kept, dropped = (keys["right"], keys["left"]) if join.how == "right" else (keys["left"], keys["right"])
        is_dropped = any(one.name != two.name == ref.name for one, two in zip(kept, dropped, strict=True))
        return is_dropped and (join.how == "right" or not self.has(join.left, ref))

    def _side_of(self, join: Joined, ref: Ref) -> Side | None:
        """For a column of a join's condition, or one that names its frame."""
        if ref.owner is None:
            return self._side_by_name(join, ref, first=None)
        found = [side for side in SIDES if ref.owner in (join.side(side), join.side(side).source)]
        found = found or [side for side in SIDES if ref.owner in steps_of(join.side(side))]
        return found[0] if len(found) == 1 else None

    def _side_by_name(self, join: Joined, ref: Ref, first: Side | None) -> Side | None:
        """The `first` side keeps a name that both have. With none, the engine would refuse such a name."""
        one = first or "left"
        if has_one := self.has(join.side(one), ref):
            return one
        has_two = self.has(join.side(other(one)), ref)
        if has_two is False:
            return one if has_one is None else None
        return other(one) if has_one is False or (has_two and first is None) else None

    def _places(self, join: Joined, ref: Ref) -> dict[Side, Ref]:
        keys = self.keys(join) or dict.fromkeys(SIDES, ())
        pairs = [dict(zip(SIDES, pair, strict=True)) for pair in zip(keys["left"], keys["right"], strict=True)]
        for pair in pairs if ref.owner is None else ():
            if all(_is_same(each.name, ref) for each in pair.values()):
                return {side: each for side, each in pair.items() if join.how in (side, "inner", "full")}
        side, ref = self._place(join, ref)
        if side is None:
            return {}
        for pair in pairs if join.how == "inner" else ():
            if pair[side].name == ref.name and (ref.owner is pair[side].owner or not ref.owner):
                return pair
        return {side: ref}

    def _place(self, join: Joined, ref: Ref) -> tuple[Side | None, Ref]:
        if ref.owner:
            return self._side_of(join, ref), ref
        if join.how == "right" and self._may_be_dropped(join, ref):
            return None, ref
        if (unsuffixed := _unsuffixed(join, ref)) and not any([self.has(join.side(side), ref) for side in SIDES]):  # noqa: C419
            side, plain = unsuffixed
            is_clash = self.has(join.left, plain) and self.has(join.right, plain)
            return (side, plain) if is_clash else (None, ref)
        bare = [side for side, suffix in zip(SIDES, join.suffixes or (), strict=False) if not suffix]
        return self._side_by_name(join, ref, bare[0] if bare else None), ref


def _unsuffixed(join: Joined, ref: Ref) -> tuple[Side, Ref] | None:
    """The side and name that a column such as `id_right` would have had."""
    for side, suffix in zip(SIDES, join.suffixes or (), strict=False):
        if suffix and ref.name.endswith(suffix):
            return side, replace(ref, name=ref.name.removesuffix(suffix))
    return None

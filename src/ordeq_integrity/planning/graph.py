"""The user's nodes in Ordeq's order, and which of them read and write what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

from ordeq import View

from ordeq_integrity.planning.ordeq_private import AnyIO, AnyNode, is_in_memory, resource_of
from ordeq_integrity.planning.same_data import SameData, wrapped_by


@dataclass(frozen=True, eq=False)
class Step:
    """A user's node, after `io=`."""

    node: AnyNode
    # For a check node, the IOs or resources that it checks.
    guards: tuple[Any, ...] = ()
    # True for a view that runs only because a check needs it.
    is_extra: bool = False

    @property
    def name(self) -> str:
        return self.node.name or self.node.func.__name__


class Graph:
    def __init__(self, steps: Sequence[Step], save: str = "all") -> None:
        self.steps = steps
        self._save = save
        # Through an IO itself, or through one that wraps it.
        self.readers: dict[AnyIO, list[Step]] = {}
        self.writers: dict[AnyIO, Step] = {}
        for step in steps:
            for read in _with_wrapped(step.node.inputs):
                self.readers.setdefault(read, []).append(step)
            self.writers |= dict.fromkeys(_with_wrapped(step.node.outputs), step)
        self.same = SameData([*self.readers, *self.writers])
        by_resource = {resource_of(io): step for step in steps for io in step.node.outputs}
        # The same edges as Ordeq's.
        self.upstream = {
            step: {by_resource[resource] for io in step.node.inputs if (resource := resource_of(io)) in by_resource}
            for step in steps
        }

    @cached_property
    def unsaved(self) -> set[AnyIO]:
        """The outputs that `save=` leaves unsaved. A check on an output does not stop it being a sink."""
        own = [step for step in self.steps if not step.guards and not step.is_extra]
        feeding = {earlier for step in own for earlier in self.upstream[step]}
        steps = {"all": (), "sinks": feeding, "none": self.steps}[self._save]
        return {io for step in steps if not isinstance(step.node, View) for io in step.node.outputs}

    @property
    def saves(self) -> bool:
        """False for a dry run."""
        return self._save != "none"

    def is_published(self, output: AnyIO) -> bool:
        return not is_in_memory(output) and output not in self.unsaved

    def is_input(self, io: AnyIO) -> bool:
        """Whether a node takes this very IO."""
        return any(io in step.node.inputs for step in self.readers.get(io, ()))

    def readers_of(self, target: object) -> set[Step]:
        """The nodes that read any of the data of `target`, which is an IO or a resource."""
        return {step for io in self.same.overlapping(target) for step in self.readers.get(io, ())}

    def writers_into(self, target: object) -> set[Step]:
        return {self.writers[io] for io in self.same.overlapping(target) if io in self.writers}

    def made_from(self, steps: Iterable[Step]) -> set[Step]:
        """These steps, and all that come after them."""
        found = set(steps)
        for step in TopologicalSorter(self.upstream).static_order():
            found |= set() if found.isdisjoint(self.upstream[step]) else {step}
        return found

    def lineage(self, steps: Iterable[Step]) -> set[Step]:
        """These steps, and all that must run before them."""
        found = set(steps)
        waiting = list(found)
        while waiting:
            unseen = self.upstream[waiting.pop()] - found
            found |= unseen
            waiting += unseen
        return found


def _with_wrapped(ios: Iterable[AnyIO]) -> list[AnyIO]:
    return [each for io in ios for each in (io, *wrapped_by(io))]

"""The user's nodes, and which of them read and write what."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any

from ordeq_integrity.pipeline.ordeq_private import AnyIO, AnyNode, resource_of
from ordeq_integrity.pipeline.same_data import SameData, wrapped_by


@dataclass(frozen=True, eq=False)
class Step:
    """A user's node, after `io=`."""

    node: AnyNode
    # For a check node, the IOs or resources that it checks.
    guards: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        return self.node.name or self.node.func.__name__


class Graph:
    def __init__(self, steps: Sequence[Step]) -> None:
        self.readers: dict[AnyIO, list[Step]] = {}
        self.writers: dict[AnyIO, Step] = {}
        for step in steps:
            for read in _with_wrapped(step.node.inputs):
                self.readers.setdefault(read, []).append(step)
            self.writers |= dict.fromkeys(_with_wrapped(step.node.outputs), step)
        self._same = SameData([*self.readers, *self.writers])
        by_resource = {resource_of(io): step for step in steps for io in step.node.outputs}
        # The same edges as Ordeq's.
        self.parents = {
            step: {by_resource[resource] for io in step.node.inputs if (resource := resource_of(io)) in by_resource}
            for step in steps
        }
        self.steps = list(TopologicalSorter(self.parents).static_order())

    def read_as(self, target: object) -> list[AnyIO]:
        """The IOs through which nodes read the data of `target`."""
        return [io for io in self._same.as_in(target) if io in self.readers]

    def written_as(self, target: object) -> list[AnyIO]:
        return [io for io in self._same.as_in(target) if io in self.writers]

    def touches(self, target: object) -> bool:
        return bool(self._same.as_in(target))

    def readers_of(self, target: object) -> set[Step]:
        return {step for io in self.read_as(target) for step in self.readers[io]}

    def lineage(self, steps: Iterable[Step]) -> set[Step]:
        """These steps, and all that must run before them."""
        found, waiting = set(steps), list(steps)
        while waiting:
            unseen = self.parents[waiting.pop()] - found
            found |= unseen
            waiting += unseen
        return found


def _with_wrapped(ios: Iterable[AnyIO]) -> list[AnyIO]:
    return [each for io in ios for each in (io, *wrapped_by(io))]

"""Picks one order for a run's stages, out of all the orders that their waits allow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from graphlib import TopologicalSorter
from operator import or_

from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.tables import PlannedCheck
from ordeq_integrity.planning.waits import Waits


@dataclass(frozen=True, eq=False)
class Stage:
    """A node, or checks that are evaluated together. With both, the checks come between its return and its save."""

    step: Step | None
    checks: tuple[PlannedCheck, ...] = ()
    # The node's outputs that are saved only after the checks. A parent that the checks must load is saved before.
    held: tuple[AnyIO, ...] = ()
    # Inputs that are loaded again after the checks, because a node may write the table or may have edited its frame.
    reloaded: tuple[AnyIO, ...] = ()

    def __str__(self) -> str:
        checks = f"the check {' and '.join(dict.fromkeys(check.name for check in self.checks))}"
        if not self.step:
            return checks
        return f"{self.step.name} (with {checks})" if self.checks else self.step.name


def in_order(graph: Graph, waits: Waits[Stage]) -> Iterator[Stage]:
    """Yield checks as early as possible, then the nodes that checks wait for, and otherwise follow Ordeq's order.

    Sets of stages are bit sets, as in `Waits`. Among nodes, a lower bit comes earlier in Ordeq's order.
    """
    stages, sharing = waits.items, _sharing_data(graph, waits)

    def bits(among: Iterable[Stage]) -> int:
        return sum(waits.bit[stage] for stage in among)

    def lowest(among: int) -> Stage:
        return stages[(among & -among).bit_length() - 1]

    only_checks = [stage for stage in stages if stage.step is None]
    of_inputs = [stage for stage in stages if stage.step is None or stage.step.guards]
    urgent = [_with_all_before(each, waits) for each in (of_inputs, [stage for stage in stages if stage.checks])]
    check_bits, left = bits(only_checks), bits(stages)
    ready = bits(stage for stage in stages if not waits.before[stage])
    while left:
        if ready & check_bits:
            # Checks that wait only for each other, such as a quarantine and its cascade, are evaluated together.
            taken = [
                stage
                for stage in only_checks
                if waits.bit[stage] & left and not waits.before[stage] & left & ~check_bits
            ]
            yield Stage(None, tuple(check for stage in taken for check in stage.checks))
        else:
            taken = [lowest(ready & urgent[0] or ready & urgent[1] or ready)]
            # Nodes that may hold the same object keep Ordeq's order, as one of them may edit it in place.
            while earlier := ready & sharing.get(taken[0].step, 0) & (waits.bit[taken[0]] - 1):
                taken = [stages[earlier.bit_length() - 1]]
            yield taken[0]
        left &= ~bits(taken)
        freed = {later for stage in taken for later in waits.followers[stage] if not waits.before[later] & left}
        ready = (ready | bits(freed)) & left


def _with_all_before(stages: list[Stage], waits: Waits[Stage]) -> int:
    return reduce(or_, (waits.bit[stage] | waits.before[stage] for stage in stages), 0)


def _sharing_data(graph: Graph, waits: Waits[Stage]) -> dict[Step | None, int]:
    """For each of the user's nodes, return the nodes that may hold the same object: their lineages share an IO."""
    steps = list(TopologicalSorter(graph.upstream).static_order())
    # For each node: itself and all nodes downstream of it.
    following = {stage.step: bit for stage, bit in waits.bit.items() if stage.step}
    for step in reversed(steps):
        for earlier in graph.upstream[step]:
            following[earlier] |= following[step]
    uses = [(step, io) for step in graph.steps for io in step.reads]
    uses += [(step, other) for io, step in graph.writers.items() for other in graph.same.overlapping(io)]
    holders: dict[AnyIO, int] = {}
    for step, io in uses:
        holders[io] = holders.get(io, 0) | following[step]
    sharing = dict.fromkeys(graph.steps, 0)
    for step, io in uses:
        sharing[step] |= holders[io]
    for step in steps:
        for earlier in graph.upstream[step]:
            sharing[step] |= sharing[earlier]
    return {step: nodes for step, nodes in sharing.items() if not step.is_for_checks}

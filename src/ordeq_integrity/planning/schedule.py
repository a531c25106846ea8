"""Orders nodes and checks into stages, so that the guard's promises hold. It strays from Ordeq's order no further."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.needs import Needs
from ordeq_integrity.planning.ordeq_private import AnyIO
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck, is_loaded_again
from ordeq_integrity.planning.waits import Waits


@dataclass(frozen=True, eq=False)
class Stage:
    """A node, or checks that are evaluated together. With both, the checks come between its return and its save."""

    step: Step | None
    checks: tuple[PlannedCheck, ...] = ()
    # The node's outputs that wait for the checks: all but parents that are judged by what their IO then holds.
    held: tuple[AnyIO, ...] = ()

    def __str__(self) -> str:
        checks = f"the check {' and '.join(dict.fromkeys(check.name for check in self.checks))}"
        return (
            f"{self.step.name} (with {checks})"
            if self.step and self.checks
            else self.step.name
            if self.step
            else checks
        )


def schedule(graph: Graph, checks: Sequence[PlannedCheck]) -> list[Stage]:
    needs = Needs(graph, checks)
    stage_of = _stages(graph, checks, needs)
    required: dict[Stage, set[Stage]] = {stage: set() for stage in stage_of.values()}
    for later, earlier in _required_waits(graph, checks, needs):
        required[stage_of[later]] |= {stage_of[earlier]} - {stage_of[later]}
    try:
        waits = Waits(required)
    except CycleError as error:
        circle = ", which waits for ".join(map(str, reversed(error.args[1])))
        raise DeclarationError(
            f"no order of the nodes lets every table be checked before it is read or saved: {circle}. "
            "Declare one of these keys on an earlier or a later table, or make its tables in one node"
        ) from None
    for later, earlier in _preferred_waits(graph, checks):
        waits.prefer(stage_of[later], after=stage_of[earlier])
    return list(_in_order(graph, list(required), waits))


def _stages(graph: Graph, checks: Sequence[PlannedCheck], needs: Needs) -> dict[Step | PlannedCheck, Stage]:
    """Checks share a stage with the node that makes their child, and with those whose repairs and theirs interlock."""
    on_step: dict[Step, list[PlannedCheck]] = {step: [] for step in graph.steps}
    stages = []
    for together in dict.fromkeys(needs.interlocked(check) for check in checks):
        if producer := next((check.child.producer for check in together if needs.comes_before_save(check)), None):
            on_step[producer] += together
        else:
            stages.append(Stage(None, together))
    stages += [Stage(step, tuple(its_checks), _held(step, its_checks, graph)) for step, its_checks in on_step.items()]
    stage_of: dict[Step | PlannedCheck, Stage] = {check: stage for stage in stages for check in stage.checks}
    return stage_of | {stage.step: stage for stage in stages if stage.step}


def _held(step: Step, checks: Sequence[PlannedCheck], graph: Graph) -> tuple[AnyIO, ...]:
    parents = {parent for check in checks for parent in check.parents} - {check.child for check in checks}
    saved_first = {parent.io for parent in parents if is_loaded_again(parent, graph)}
    return tuple(io for io in step.node.outputs if checks and io not in saved_first)


Wait = tuple[Step | PlannedCheck, Step | PlannedCheck]


def _required_waits(graph: Graph, checks: Sequence[PlannedCheck], needs: Needs) -> Iterator[Wait]:
    for step, upstream in graph.upstream.items():
        yield from ((step, earlier) for earlier in upstream)
    for check in checks:
        yield from ((check, table.producer) for table in check.tables if table.producer)
        yield from ((check, repair) for repair in needs.repairs_before[check])
        if check.child.producer and needs.comes_before_save(check):
            yield check.child.producer, check
        exempt = needs.steps[check] if check.repairs else needs.of_table(check.child)
        yield from ((step, check) for step in check.child.readers - exempt)
        yield from ((step, check) for step in (graph.readers_of(check.orphans) if check.orphans else ()))


def _preferred_waits(graph: Graph, checks: Sequence[PlannedCheck]) -> Iterator[Wait]:
    """Waits that hold unless they close a circle, the most important first."""
    place = {step: number for number, step in enumerate(graph.steps)}

    def ordered(steps: Iterable[Step]) -> list[Step]:
        return sorted(steps, key=place.__getitem__, reverse=True)

    def loading(table: CheckedTable) -> list[Step]:
        """A table is loaded no sooner than under Ordeq: after what writes into it, and what its readers wait for."""
        last_read = max(map(place.__getitem__, table.readers), default=len(place))
        earlier = set() if table.producer else graph.lineage(table.readers) - table.readers
        return ordered(step for step in table.writers if place[step] < last_read) + ordered(earlier)

    for check in checks:
        yield from ((check, step) for step in loading(check.child))
    for check in checks:
        sources = _sources_behind(check.child, graph)
        yield from ((step, check) for table in check.tables for step in ordered(table.readers | sources))
    children: dict[CheckedTable, set[Step]] = {}
    pairs = [(check, parent) for check in checks for parent in check.parents]
    for check, parent in pairs:
        children.setdefault(parent, set()).update(check.child.readers)
    for check, parent in pairs:
        # The first of a parent's checks loads it, so none need wait for a node that reads another's child.
        yield from ((check, step) for step in loading(parent) if step in parent.writers or step not in children[parent])
    for node in (step for step in graph.steps if step.guards):
        for target in node.guards:
            yield from (
                (node, writer) for writer in ordered(graph.writers_into(target)) if target in writer.node.outputs
            )
            yield from ((step, node) for step in ordered(graph.readers_of(target)) if target not in step.guards)


def _sources_behind(table: CheckedTable, graph: Graph) -> set[Step]:
    """A view that exists only to be checked stands for its inputs, so these are the readers of those."""
    extra = [step for step in graph.lineage(filter(None, [table.producer])) if step.is_extra]
    return {
        reader for step in extra for io in step.node.inputs for reader in graph.readers_of(io) if not reader.is_extra
    }


def _in_order(graph: Graph, stages: list[Stage], waits: Waits[Stage]) -> Iterator[Stage]:
    """Checks as early as they can be, then the nodes that checks wait for, and otherwise Ordeq's order."""
    roots, done = _roots(graph), 0
    while stages:
        ready = [stage for stage in stages if not waits.before(stage) & ~done]
        if wave := _wave(stages, waits, done):
            taken = wave
            yield Stage(None, tuple(check for stage in wave for check in stage.checks))
        else:
            taken = [_next_node(ready, stages, waits, roots)]
            yield taken[0]
        done |= waits.bits(taken)
        stages = [stage for stage in stages if stage not in taken]


def _wave(stages: Sequence[Stage], waits: Waits[Stage], done: int) -> list[Stage]:
    """The checks that wait for nothing but each other: a quarantine and what follows from it are measured as one."""
    checks = [stage for stage in stages if stage.step is None]
    allowed = done | waits.bits(checks)
    return [stage for stage in checks if not waits.before(stage) & ~allowed]


def _next_node(ready: list[Stage], stages: list[Stage], waits: Waits[Stage], roots: dict[Step, int]) -> Stage:
    wanted = ready[0]
    of_inputs = [stage for stage in stages if stage.step is None or stage.step.guards]
    for checking in (of_inputs, [stage for stage in stages if stage.checks]):
        needed = waits.bits(checking)
        for stage in checking:
            needed |= waits.before(stage)
        if found := [stage for stage in ready if waits.bits([stage]) & needed]:
            wanted = found[0]
            break
    # Nodes that may hold the same object keep Ordeq's order, as one may edit it in place.
    for stage in reversed(ready[: ready.index(wanted)]):
        step = wanted.step
        if stage.step and step and roots[stage.step] & roots[step] and not (step.is_extra or step.guards):
            wanted = stage
    return wanted


def _roots(graph: Graph) -> dict[Step, int]:
    """For each step, as bits: the IOs that it or its lineage touch, with all that share their data."""
    bit = {io: 1 << number for number, io in enumerate({**graph.readers, **graph.writers})}
    roots = dict.fromkeys(graph.steps, 0)
    for io in bit:
        shared = sum(bit[other] for other in graph.same.overlapping(io)) if io in graph.writers else bit[io]
        for step in (*graph.readers.get(io, ()), *filter(None, [graph.writers.get(io)])):
            roots[step] |= shared
    for step in TopologicalSorter(graph.upstream).static_order():
        for earlier in graph.upstream[step]:
            roots[step] |= roots[earlier]
    return roots

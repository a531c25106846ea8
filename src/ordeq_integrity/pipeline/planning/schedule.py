"""Puts nodes and checks in an order that keeps the guard's promises, and is otherwise Ordeq's own."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from operator import or_
from typing import Generic, TypeVar

from msgspec import Struct

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.graph import Graph, Step
from ordeq_integrity.pipeline.planning.tables import CheckedTable, Needs, PlannedCheck, is_loaded_again
from ordeq_integrity.records import replace

T = TypeVar("T", bound=Hashable)


class Waits(Generic[T]):
    """A set of items is stored as a bit set: an integer with one bit for each item."""

    def __init__(self, required: Mapping[T, Iterable[T]]) -> None:
        """Raise `CycleError` if the required waits form a cycle."""
        self.items = list(required)
        self.bit = {item: 1 << number for number, item in enumerate(required)}
        # Everything that an item waits for, directly or not.
        self.before = dict.fromkeys(required, 0)
        # The items that wait for it directly.
        self.followers: dict[T, list[T]] = {item: [] for item in required}
        for item in TopologicalSorter(required).static_order():
            for earlier in required[item]:
                self.before[item] |= self.before[earlier] | self.bit[earlier]
                self.followers[earlier].append(item)

    def prefer_all(self, item: T, after: int) -> None:
        """Call `prefer` for each item in a bit set. Start with the last, which often waits for the others already."""
        while after := after & ~self.before[item]:
            last = self.items[after.bit_length() - 1]
            self.prefer(item, last)
            after ^= self.bit[last]

    def prefer(self, item: T, after: T) -> None:
        """Make `item` wait for `after`, unless that would form a cycle."""
        if item is after or self.before[item] & self.bit[after] or self.before[after] & self.bit[item]:
            return
        self.followers[after].append(item)
        added, changed = self.before[after] | self.bit[after], [item]
        for each in changed:
            if not self.before[each] & self.bit[after]:
                self.before[each] |= added
                changed += self.followers[each]


class Stage(Struct, frozen=True, eq=False):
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


def schedule(graph: Graph, checks: Sequence[PlannedCheck]) -> list[Stage]:
    needs = Needs(graph, checks)
    stage_of = _stages(graph, checks, needs)
    required: dict[Stage, set[Stage]] = {stage: set() for stage in stage_of.values()}
    for later, earlier in _required_waits(graph, checks, needs):
        required[stage_of[later]] |= {stage_of[earlier]} - {stage_of[later]}
    try:
        waits = Waits(required)
    except CycleError as error:
        cycle = ", which waits for ".join(map(str, reversed(error.args[1])))
        raise DeclarationError(
            f"no order of the nodes lets every table be checked before it is read or saved: {cycle}. "
            "Declare one of these keys on an earlier or a later table, or make its tables in one node"
        ) from None
    # These waits are kept unless they would form a cycle, so the most important come first.
    # The stages of the nodes are the first items, so a node's bit is that of its position in the graph.
    for load, writers in _writes_before_loads(graph, checks):
        waits.prefer_all(stage_of[load], after=writers)
    for later, earlier in _preferred_waits(graph, checks):
        waits.prefer(stage_of[later], after=stage_of[earlier])
    for writer, users in _uses_before_writes(graph):
        waits.prefer_all(stage_of[writer], after=users)
    stages = list(_with_reloads(graph, in_order(graph, waits)))
    _refuse_early_overwrites(graph, stages)
    return stages


def _stages(graph: Graph, checks: Sequence[PlannedCheck], needs: Needs) -> dict[Step | PlannedCheck, Stage]:
    """Group each check with the node that makes its child, and with checks whose repairs depend on each other."""
    on_step: dict[Step, list[PlannedCheck]] = {step: [] for step in graph.steps}
    stages = []
    for together in dict.fromkeys(needs.evaluated_with(check) for check in checks):
        if producer := next((check.child.producer for check in together if needs.comes_before_save(check)), None):
            on_step[producer] += together
        else:
            stages.append(Stage(None, together))
    stages += [Stage(step, tuple(its_checks), _held(step, its_checks, graph)) for step, its_checks in on_step.items()]
    stage_of: dict[Step | PlannedCheck, Stage] = {stage.step: stage for stage in stages if stage.step}
    return stage_of | {check: stage for stage in stages for check in stage.checks}


def _held(step: Step, checks: Sequence[PlannedCheck], graph: Graph) -> tuple[AnyIO, ...]:
    """Return the node's outputs that are saved only after its checks have passed."""
    children = {check.child for check in checks}
    parents = {parent for check in checks for parent in check.parents} - children
    saved_first = {parent.io for parent in parents if is_loaded_again(parent, graph)}
    saved_first.update(io for parent in parents if not parent.producer for io in graph.same.overlapping(parent.io))
    saved_first -= {child.io for child in children}
    # A restricted parent may drop keys only if the new child, which no longer uses them, is saved with it.
    restricted = (parent.io for check in checks if check.key.on_delete == "restrict" for parent in check.parents)
    saved_first -= {io for io in restricted if StoredTable(io).mode == "overwrite"}
    return tuple(io for io in step.node.outputs if checks and io not in saved_first)


Wait = tuple[Step | PlannedCheck, Step | PlannedCheck]


def _required_waits(graph: Graph, checks: Sequence[PlannedCheck], needs: Needs) -> Iterator[Wait]:
    for step, upstream in graph.upstream.items():
        yield from ((step, earlier) for earlier in upstream)
    for check in checks:
        yield from ((check, step) for table in check.tables for step in table.made_by)
        yield from ((check, repair) for repair in needs.repairs_before[check])
        if check.child.producer and needs.comes_before_save(check):
            yield check.child.producer, check
        exempt = needs.steps[check] if check.repairs else needs.of_table(check.child)
        yield from ((step, check) for step in check.child.readers - exempt)
        yield from ((step, check) for step in (graph.readers_of(check.orphans) if check.orphans else ()))


def _preferred_waits(graph: Graph, checks: Sequence[PlannedCheck]) -> Iterator[Wait]:
    """Put each check before the readers of its tables, and after the nodes that those readers need."""
    for check in checks:
        yield from ((check, step) for step in _before_load(check.child, graph))
    for check in checks:
        sources = _sources_behind(check.child, graph)
        yield from ((step, check) for table in check.tables for step in _last_first(table.readers | sources, graph))
    child_readers: dict[CheckedTable, set[Step]] = {}
    pairs = [(check, parent) for check in checks for parent in check.parents]
    for check, parent in pairs:
        child_readers.setdefault(parent, set()).update(check.child.readers)
    for check, parent in pairs:
        # The first of a parent's checks loads it, so no check has to wait for a reader of another check's child.
        earlier = _before_load(parent, graph)
        yield from ((check, step) for step in earlier if step in parent.writers or step not in child_readers[parent])
    for node in (step for step in graph.steps if step.guards):
        for target in node.guards:
            writers, readers = (_last_first(find(target), graph) for find in (graph.writers_into, graph.readers_of))
            yield from ((node, writer) for writer in writers if target in writer.node.outputs)
            yield from ((step, node) for step in readers if target not in step.guards)


def _writes_before_loads(graph: Graph, checks: Sequence[PlannedCheck]) -> Iterator[tuple[Step | PlannedCheck, int]]:
    """Make each load wait for the nodes that may write its table and that plain Ordeq would run first."""
    for step in graph.steps:
        for io in (io for io in step.reads if io not in graph.writers):
            position = (graph.first_load(io) or 0) if step.is_for_checks else graph.position[step]
            yield step, graph.possible_writers_before(io, position)
    for check in checks:
        # Plain Ordeq never loads a parent that no node reads. It is needed when the child is first used.
        uses = [check.child.producer] if check.child.producer else check.child.readers
        needed = min(map(graph.position.__getitem__, uses), default=0)
        for table in (table for table in check.tables if not table.producer):
            first = graph.first_load(table.io)
            yield check, graph.possible_writers_before(table.io, needed if first is None else first)


def _uses_before_writes(graph: Graph) -> Iterator[tuple[Step, int]]:
    """Make each writer wait for the nodes that use its table and that plain Ordeq would run first."""
    readers_by_writers: dict[int, int] = defaultdict(int)
    for io in (io for io in graph.readers if io not in graph.writers):
        readers_by_writers[graph.possible_writers(io)] |= graph.bits(graph.readers[io])
    for writers, readers in readers_by_writers.items():
        while writers:
            position = writers.bit_length() - 1
            writers ^= 1 << position
            yield graph.steps[position], readers & ((1 << position) - 1)
    for io, writer in graph.writers.items():
        yield writer, graph.bits(graph.writers_before(io, graph.position[writer]))


def _before_load(table: CheckedTable, graph: Graph) -> list[Step]:
    """Return the nodes that write into the table before its last reader, then the nodes that its readers need."""
    last_read = max(map(graph.position.__getitem__, table.readers), default=len(graph.steps))
    writers = {step for step in table.writers if graph.position[step] < last_read}
    needed = set() if table.producer else graph.lineage(table.readers) - table.readers
    return _last_first(writers, graph) + _last_first(needed, graph)


def _last_first(steps: set[Step], graph: Graph) -> list[Step]:
    return sorted(steps, key=graph.position.__getitem__, reverse=True)


def _sources_behind(table: CheckedTable, graph: Graph) -> set[Step]:
    """If the table is a view that runs only for its check, return the nodes that read the view's inputs."""
    extra = [step for step in graph.lineage(filter(None, [table.producer])) if step.is_extra]
    return {
        reader for step in extra for io in step.node.inputs for reader in graph.readers_of(io) if not reader.is_extra
    }


def _with_reloads(graph: Graph, stages: Iterator[Stage]) -> Iterator[Stage]:
    finished = 0
    for stage in stages:
        tables = dict.fromkeys(table for check in stage.checks for table in check.tables if not table.producer)
        yield replace(stage, reloaded=tuple(io for table in tables for io in _to_reload(table, finished, graph)))
        finished |= graph.bits([stage.step] if stage.step else [])


def _to_reload(table: CheckedTable, finished: int, graph: Graph) -> Iterator[AnyIO]:
    """Yield the IOs for which the frame that is checked now may differ from what plain Ordeq would load."""
    may_be_edited = finished & graph.bits(graph.readers.get(table.io, ()))
    for io in (table.io, *table.copies):
        if io in graph.readers and not finished & graph.bits(graph.readers[io]):
            # A possible writer cannot always go first, as it may have to wait for this check.
            writers = graph.possible_writers_before(io, graph.first_load(io) or 0)
            if may_be_edited or writers & ~finished:
                yield io


def _refuse_early_overwrites(graph: Graph, stages: Sequence[Stage]) -> None:
    """Raise if a node would load a table after a write, where plain Ordeq loads it before that write."""
    finished: set[Step] = set()
    cached = set(graph.writers)
    for stage in stages:
        if step := stage.step:
            for io in (io for io in step.reads if io not in cached and not step.is_for_checks):
                first = graph.first_load(io) or 0
                for writer in graph.writers_into(io) & finished:
                    if graph.position[writer] > first and graph.may_write(writer, io):
                        raise _early_overwrite(graph.steps[first].name, writer.name)
            finished.add(step)
            cached.update(step.reads)
        cached.update(io for check in stage.checks for table in check.tables for io in (table.io, *table.copies))
        cached.difference_update(stage.reloaded)


def _early_overwrite(reader: str, writer: str) -> DeclarationError:
    return DeclarationError(
        f"{reader} reads a table that {writer} writes through another IO. Plain Ordeq runs {reader} first, but a check "
        f"needs {writer} first, which could change the result. If {reader} should get the new rows, add an output of "
        f"{writer} to its inputs. Otherwise, declare the key on another table"
    )

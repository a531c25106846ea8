"""Works out what a run consists of: its nodes, the checks that apply to them, and the order of both."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import ModuleType
from typing import Any

from msgspec import Struct
from ordeq import Input, Node, Output, View

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.foreign_key import Declared, ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO, AnyNode
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.graph import Graph, Step, nodes_in, resolve, swaps_for, with_views
from ordeq_integrity.pipeline.planning.same_data import SameData, point_alike
from ordeq_integrity.pipeline.planning.schedule import Stage, schedule
from ordeq_integrity.pipeline.planning.tables import PlannedCheck, TableFinder, unprotected
from ordeq_integrity.pipeline.planning.user_modules import Variables, declarations_of, find_checks
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result

_NOT_REACHED = "not evaluated: the run stopped before its tables were ready"
_NOT_USED = "not evaluated: no node in this run uses its child"


class Restriction(Struct, frozen=True, eq=False):
    key: ForeignKey
    declared: Declaration
    # The key's tables, with the swaps of `io=` applied.
    child: AnyIO
    parents: Sequence[AnyIO]
    # The output through which the run saves a parent, and that parent's index in `parents`.
    output: AnyIO
    place: int


def _restrictions_of(
    key: ForeignKey, declared: Declaration, tables: Sequence[AnyIO], graph: Graph
) -> Iterator[Restriction]:
    """Yield a restriction for each parent that the run saves. `tables` are the child, then the parents."""
    child, *parents = tables
    for place, parent in enumerate(parents):
        for output in (io for io in graph.same.overlapping(parent) if io in graph.writers and graph.is_published(io)):
            step = graph.writers[output]
            if output not in step.node.outputs or not point_alike(output, parent):
                raise DeclarationError(
                    f"{declared.name}: {step.name} may write into {declared.parents[place]} through another IO, so "
                    "on_delete='restrict' cannot tell which keys it drops. Use the same IO in both"
                )
            if StoredTable(output).mode == "merge":
                raise DeclarationError(
                    f"{declared.name}: {declared.parents[place]} is merged into, so on_delete='restrict' cannot tell "
                    "before the save which keys it drops. Leave the option out; the child's next check finds them"
                )
            yield Restriction(key, declared, child, parents, output, place)


class Selection(Struct, frozen=True):
    # The graph that plain Ordeq would pass to run hooks.
    ordeq_graph: Any
    graph: Graph
    stages: Sequence[Stage]
    # The result of every declared key before evaluation, in order.
    unevaluated: list[Result]
    variables: Variables
    # The runnables' nodes, as the user wrote them.
    as_written: Sequence[AnyNode]
    restrictions: Sequence[Restriction]
    # The IOs that `io=` has put in the place of others.
    swapped: Collection[AnyIO]

    @property
    def checks(self) -> list[PlannedCheck]:
        return [check for stage in self.stages for check in stage.checks]

    @property
    def check_nodes(self) -> list[Step]:
        return [step for step in self.graph.steps if step.guards]


def select(
    runnables: Sequence[Any],
    checks: Any,
    stored_keys: Callable[[], Mapping[ForeignKey, str]],
    *,
    save: str = "all",
    io: Mapping[Any, Any] | None = None,
    node_filter: Callable[[AnyNode], bool] | None = None,
    context: Any = None,
) -> Selection:
    """Plan a run. With no runnables, every check applies. `stored_keys` returns more keys, with their catalog."""
    if save not in ("all", "sinks", "none"):
        raise DeclarationError(f"save must be 'all', 'sinks' or 'none', not {save!r}")
    ordeq_graph = resolve(runnables, io=io, node_filter=node_filter, context=context)
    # Stored checks come last, because they apply only to the catalogs that have been imported.
    collected, stored = find_checks(runnables, checks), stored_keys()
    keys, check_nodes = [*collected.foreign_keys, *stored], list(collected.check_nodes.values())
    declared = [table for key in keys for table in (key.child, *key.parents)]
    steps = _Steps(
        ordeq_graph.topological_ordering, runnables, [*declared, *(key.orphans for key in keys), *check_nodes], io
    )

    own = Graph([step for step in steps.all if not step.guards or not isinstance(step.node, View)])
    active = [
        key
        for key in keys
        if not runnables or any(map(own.same.overlapping, steps.triggers(key.child, collected.modules)))
    ]
    in_use = [table for key in active for table in (key.child, *key.parents)]
    steps.add((table for table in in_use if isinstance(table, View)), is_extra=True)
    in_use += [key.orphans for key in active if key.orphans]
    steps.add_check_nodes(check_nodes, [steps.io_of(table) for table in in_use] if runnables else None)

    graph = Graph(steps.all, save)
    as_written = nodes_in(runnables)
    variables = Variables([*keys, *declared, *graph.readers, *graph.writers, *as_written], collected.modules)
    declarations = declarations_of(keys, stored, variables)
    repaired = [table for key in active if key.repairs for table in (key.child, *key.parents)]
    tables = TableFinder(graph, {steps.ios_for(table)[0] for table in repaired})
    planned = [check for key in active for check in _planned(key, declarations[key], steps, tables)]
    _refuse_shared_outputs(planned, graph)
    unevaluated = [
        Result.of(declaration, hints=[_NOT_REACHED if key in active else _NOT_USED])
        for key, declaration in declarations.items()
    ]
    restrictions = [
        each
        for key in keys
        if key.on_delete == "restrict"
        for each in _restrictions_of(
            key, declarations[key], [steps.ios_for(io)[0] for io in (key.child, *key.parents)], graph
        )
    ]
    stages = schedule(graph, planned)
    return Selection(
        ordeq_graph, graph, stages, unevaluated, variables, as_written, restrictions, set(steps.swaps.values())
    )


def _planned(key: ForeignKey, declaration: Declaration, steps: "_Steps", tables: TableFinder) -> Iterator[PlannedCheck]:
    """Yield the check on its declared tables, then one for each other way in which a node loads one of them."""
    named = zip((key.child, *key.parents), (declaration.child, *declaration.parents), strict=True)
    found = [tables.find(steps.ios_for(table), name) for table, name in named]
    orphans = key.orphans and steps.io_of(key.orphans)
    yield PlannedCheck(key, declaration, found[0], found[1:], orphans, declared_child=steps.ios_for(key.child)[0])
    for table in dict.fromkeys(found):
        for variant in tables.variants[table]:
            if key.repairs and not (table.producer and table is found[0]):
                raise unprotected(declaration, variant.readers, table)
            child, *parents = (variant if each is table else each for each in found)
            renamed = replace(declaration, child=child.name, parents=[parent.name for parent in parents])
            yield PlannedCheck(key, renamed, child, parents, orphans, variant)


def _refuse_equal_ios(ios: Sequence[AnyIO]) -> None:
    """Raise if IOs cannot be told apart as dict keys. Before Ordeq 1.4.2, they are compared by their fields."""
    first: dict[AnyIO, AnyIO] = {}
    for io in ios:
        if not (_is_hashable(io) and first.setdefault(io, io) is io):
            raise DeclarationError(
                f"this version of Ordeq cannot tell two {type(io).__name__} objects apart, so a check could miss one "
                "of them. Upgrade to Ordeq 1.4.2, or use one hashable IO object for each table"
            )


def _is_hashable(io: AnyIO) -> bool:
    with suppress(TypeError):
        hash(io)
        return True
    return False


class _Steps:
    """Ordeq's nodes, and those that checks add to them, with the swaps of `io=` applied."""

    def __init__(
        self,
        ordered: Sequence[AnyNode],
        runnables: Sequence[Any],
        declared: Sequence[Any],
        io: Mapping[Any, Any] | None,
    ) -> None:
        self._as_written = with_views(
            [*(nodes_in(runnables) if io else ()), *(n for n in declared if isinstance(n, Node))]
        )
        ios: list[Any] = [
            *declared,
            *(each for node in self._as_written for each in (*node.inputs, *node.outputs, *node.checks)),
        ]
        ios = [each for each in ios if isinstance(each, Input | Output)]
        in_graph: list[Any] = [each for node in ordered for each in (*node.inputs, *node.outputs)]
        _refuse_equal_ios([*ios, *in_graph])
        self.swaps = swaps_for(ios, io)
        self._known = {_identity(node): Step(node, self._guards(node)) for node in ordered}

    @property
    def all(self) -> list[Step]:
        return list(self._known.values())

    def io_of(self, table: Declared) -> AnyIO:
        return table.outputs[0] if isinstance(table, View) else self.swaps.get(table, table)

    def ios_for(self, table: Declared) -> list[AnyIO]:
        """Return the IO to check, then the nodes' copies of it, which `io=` may have swapped for other IOs."""
        if isinstance(table, View) or not self.swaps:
            return [self.io_of(table)]
        copies = self._before_swaps.as_in(table)
        if table not in self.swaps and copies and all(copy in self.swaps for copy in copies):
            return [self.swaps[copy] for copy in copies]
        return [self.io_of(each) for each in (table, *copies)]

    @cached_property
    def _before_swaps(self) -> SameData:
        running = [node for node in self._as_written if _identity(self._swapped(node)) in self._known]
        return SameData(
            [*(io for node in running for io in node.inputs), *(io for node in running for io in node.outputs)]
        )

    def triggers(self, child: Declared, modules: Sequence[ModuleType]) -> Iterator[AnyIO]:
        """Yield the IOs whose use makes a check apply. For a view that no node takes, these are its inputs."""
        yield from self.ios_for(child)
        if not isinstance(child, View):
            return
        homes = [*modules, *filter(None, [sys.modules.get(child.func.__module__)])]
        nodes = [each for module in homes for each in vars(module).values() if isinstance(each, Node)]
        if not any(child.outputs[0] in node.inputs and not node.checks for node in nodes):
            yield from (io for view in with_views([child]) for table in view.inputs for io in self.ios_for(table))

    def add(self, nodes: Iterable[AnyNode], *, is_extra: bool) -> None:
        for node in map(self._swapped, nodes):
            if _identity(node) not in self._known:
                self.add(node.views, is_extra=True)
                self._known[_identity(node)] = Step(node, self._guards(node), is_extra and not node.checks)

    def add_check_nodes(self, nodes: list[AnyNode], in_use: list[AnyIO] | None) -> None:
        """Add the check nodes whose table is in use, and then those that check their outputs."""
        while nodes:
            graph = Graph(self.all)
            used = SameData([*graph.readers, *graph.writers, *(in_use or ())])
            applies = [in_use is None or any(map(used.overlapping, self._guards(node))) for node in nodes]
            if not any(applies):
                return
            self.add((node for node, applied in zip(nodes, applies, strict=True) if applied), is_extra=False)
            nodes = [node for node, applied in zip(nodes, applies, strict=True) if not applied]

    def _swapped(self, node: AnyNode) -> AnyNode:
        if not self.swaps:
            return node
        inputs, outputs = ([self.swaps.get(io, io) for io in ios] for ios in (node.inputs, node.outputs))
        return replace(node, inputs=tuple(inputs), outputs=tuple(outputs))  # type: ignore[arg-type]

    def _guards(self, node: AnyNode) -> tuple[Any, ...]:
        return tuple(self.io_of(each) if isinstance(each, Input | Output | View) else each for each in node.checks)


def _identity(node: AnyNode) -> tuple[Any, ...]:
    """Return a value that all copies of a node share. Ordeq copies a node when it names it."""
    return node.func, node.inputs, node.outputs


def _refuse_shared_outputs(checks: Sequence[PlannedCheck], graph: Graph) -> None:
    saving = [check for check in checks if check.orphans and not check.variant]
    outputs = Counter(check.orphans for check in saving)
    taken = {*(table.io for check in checks for table in check.tables), *graph.writers}
    same = SameData([*taken, *filter(None, outputs)] if saving else [])
    for check in saving:
        if check.orphans in taken or outputs[check.orphans] > 1 or len(same.overlapping(check.orphans)) > 1:
            raise DeclarationError(f"{check.name}: orphans= would overwrite a table or another output; give it its own")

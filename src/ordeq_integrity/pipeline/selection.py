"""Works out what a run consists of: its nodes, the checks that apply to them, and the outputs to save."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from types import ModuleType
from typing import Any

from ordeq import Input, Node, Output, View

from ordeq_integrity.declare.describe import blank_result, default_name
from ordeq_integrity.declare.foreign_key import Declared, ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline import ordeq_private
from ordeq_integrity.pipeline.catalogs import stored_foreign_keys
from ordeq_integrity.pipeline.collect import collect
from ordeq_integrity.pipeline.graph import Graph, Step
from ordeq_integrity.pipeline.naming import Variables
from ordeq_integrity.pipeline.ordeq_private import AnyIO, AnyNode
from ordeq_integrity.pipeline.same_data import SameData
from ordeq_integrity.pipeline.tables import Check, Tables, refuse_unreachable_readers
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.result import Result


@dataclass(frozen=True)
class Selection:
    graph: Graph
    checks: list[Check]
    # One for every declaration, in order, as it stands before evaluation.
    blanks: list[Result]
    unsaved: set[AnyIO]


def select(
    runnables: Sequence[Any],
    checks: Any,
    folder: ResultsFolder,
    *,
    save: str = "all",
    io: Mapping[Any, Any] | None = None,
    node_filter: Callable[[AnyNode], bool] | None = None,
    context: Any = None,
) -> Selection:
    """With no runnables, every check applies."""
    if save not in ("all", "sinks", "none"):
        raise DeclarationError(f"save must be 'all', 'sinks' or 'none', not {save!r}")
    collected, stored = collect(runnables, checks), stored_foreign_keys(folder)
    keys = [*collected.foreign_keys, *stored]
    if not keys and not collected.check_nodes:
        raise DeclarationError(
            "no checks found: declare a ForeignKey in a checks.py beside the pipeline's modules, or pass checks="
        )
    steps = _Steps(ordeq_private.substitutes(io))
    steps.add(ordeq_private.select_nodes(runnables, context, node_filter))
    own = Graph([step for step in steps.all if not step.guards or not isinstance(step.node, View)])
    active = [
        key
        for key in keys
        if not runnables or any(own.touches(io) for io in steps.triggers(key.child, collected.modules))
    ]
    declared = [table for key in active for table in (key.child, *key.parents)]
    steps.add(table for table in declared if isinstance(table, View))
    in_use = [*map(steps.io_of, declared), *(steps.io_of(key.orphans) for key in active if key.orphans)]
    steps.add_checks(list(collected.check_nodes.values()), in_use if runnables else None)

    graph = Graph(steps.all)
    named = [table for key in keys for table in (key.child, *key.parents)]
    variables = Variables([*keys, *named, *graph.readers, *graph.writers], collected.modules)
    for each in [*graph.readers, *graph.writers]:
        if not each.is_fq and (variable := variables.of(each)):
            ordeq_private.set_name(each, *variable)
    blanks = _blanks(keys, stored, variables)
    tables = Tables(graph)
    applied = []
    for key in active:
        child, *parents = (tables.find(steps.ways_to(t), variables.table_name(t)) for t in (key.child, *key.parents))
        applied.append(Check(key, blanks[key], child, parents, key.orphans and steps.io_of(key.orphans)))
        if runnables:
            refuse_unreachable_readers(applied[-1])
    _refuse_shared_outputs(applied, graph)
    return Selection(graph, applied, list(blanks.values()), _unsaved(own, graph, save))


class _Steps:
    def __init__(self, swaps: dict[AnyIO, AnyIO]) -> None:
        self._swaps = swaps
        self._known: dict[tuple[Any, ...], Step] = {}

    @property
    def all(self) -> list[Step]:
        return list(self._known.values())

    def io_of(self, table: Declared) -> AnyIO:
        return table.outputs[0] if isinstance(table, View) else self._swaps.get(table, table)

    def ways_to(self, table: Declared) -> list[AnyIO]:
        """The IO to check, then the nodes' copies of it if `io=` has parted them from it."""
        if isinstance(table, View) or not self._swaps:
            return [self.io_of(table)]
        copies = self._before_swaps.as_in(table)
        if table not in self._swaps and copies and all(copy in self._swaps for copy in copies):
            return [self._swaps[copy] for copy in copies]
        return [self.io_of(each) for each in (table, *copies)]

    @cached_property
    def _before_swaps(self) -> SameData:
        return SameData(io for _, inputs, outputs in self._known for io in (*inputs, *outputs))

    def triggers(self, child: Declared, modules: Sequence[ModuleType]) -> Iterator[AnyIO]:
        """A view that no node takes exists only to be checked, so it stands for its inputs."""
        yield from self.ways_to(child)
        if not isinstance(child, View):
            return
        homes = [*modules, *filter(None, [sys.modules.get(child.func.__module__)])]
        nodes = [each for module in homes for each in vars(module).values() if isinstance(each, Node)]
        if not any(child.outputs[0] in node.inputs and not node.checks for node in nodes):
            yield from self._sources_of(child)

    def _sources_of(self, view: AnyNode) -> Iterator[AnyIO]:
        for table in view.inputs:
            yield from self.ways_to(table)
        for inner in view.views:
            yield from self._sources_of(inner)

    def add(self, nodes: Iterable[AnyNode]) -> None:
        for node in nodes:
            # Ordeq copies a node to name it, so the same node may come in two objects.
            if (identity := (node.func, node.inputs, node.outputs)) not in self._known:
                self._known[identity] = Step(ordeq_private.substituted(node, self._swaps), self._guards(node))
                self.add(node.views)

    def add_checks(self, nodes: list[AnyNode], in_use: list[AnyIO] | None) -> None:
        """Add the check nodes whose table is in use, and then those that check what these put out."""
        while nodes:
            used = SameData([*Graph(self.all).readers, *self._outputs(), *(in_use or ())])
            applies = [in_use is None or any(map(used.as_in, self._guards(node))) for node in nodes]
            if not any(applies):
                return
            self.add(node for node, applied in zip(nodes, applies, strict=True) if applied)
            nodes = [node for node, applied in zip(nodes, applies, strict=True) if not applied]

    def _outputs(self) -> list[AnyIO]:
        return [io for step in self.all for io in step.node.outputs]

    def _guards(self, node: AnyNode) -> tuple[Any, ...]:
        return tuple(self.io_of(each) if isinstance(each, Input | Output | View) else each for each in node.checks)


def _blanks(
    keys: Sequence[ForeignKey], stored: dict[ForeignKey, str], variables: Variables
) -> dict[ForeignKey, Result]:
    blanks: dict[ForeignKey, Result] = {}
    taken: dict[str, Result] = {}
    for key in keys:
        child, parents = variables.table_name(key.child), [variables.table_name(parent) for parent in key.parents]
        variable, home = variables.of(key), variables.of(key.child)
        name = key.name or (variable.name if variable else default_name(key, child, parents))
        catalog = stored.get(key) or (home.module if home else None)
        blanks[key] = replace(blank_result(name, key, child, parents), catalog=catalog, stored=key in stored)
        # Some file systems ignore case.
        if (first := taken.setdefault(name.casefold(), blanks[key])) is not blanks[key]:
            raise DeclarationError(
                f"two checks are named {name}: {first.relationship} and {blanks[key].relationship}; give one a name="
            )
    return blanks


def _refuse_shared_outputs(checks: Sequence[Check], graph: Graph) -> None:
    saving = [check for check in checks if check.orphans]
    taken = SameData([*(table.io for check in checks for table in check.tables), *graph.writers]) if saving else None
    for number, check in enumerate(saving):
        earlier = SameData(other.orphans for other in saving[:number] if other.orphans)
        if earlier.as_in(check.orphans) or (taken and taken.as_in(check.orphans)):
            raise DeclarationError(f"{check.name}: orphans= would overwrite a table or another output; give it its own")


def _unsaved(own: Graph, graph: Graph, save: str) -> set[AnyIO]:
    """A check on an output does not stop it being a sink."""
    feeding = {parent for step in own.steps if not step.guards for parent in own.parents[step]}
    steps = {"all": (), "sinks": feeding, "none": graph.steps}[save]
    return {io for step in steps for io in step.node.outputs}

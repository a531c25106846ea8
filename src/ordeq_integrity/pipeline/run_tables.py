"""Describes a run's tables and outputs to the backlog and the run index."""

import inspect
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple

from ordeq import View

from ordeq_integrity.backlog.ledger import Cause, OutputRecord
from ordeq_integrity.backlog.matching import TableUse
from ordeq_integrity.declare.foreign_key import module_name
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.partition import Partition, masked, series_of
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.identity.table_id import NodeId, TableId, short_hash
from ordeq_integrity.pipeline.planning.graph import Step
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.pipeline.planning.user_modules import Variable
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import RunOutput
from ordeq_integrity.store.legacy.ledger import output_names_of_version_1

# Stands for the output of a table whose rows reach none.
_NO_OUTPUT = OutputRecord(table=TableId(node=NodeId("none")), mode="unknown")


class _Destination(NamedTuple):
    """Where rows leave the run: an IO that a node saves, or a node that saves no IO and so must write by itself."""

    step: Step
    io: AnyIO | None


class GraphTables:
    """Implements `RunTables` for a planned run. It computes on first use, as a run with no backlog needs little."""

    def __init__(self, selection: Selection, partition: Partition | None, safe_to_rerun: Sequence[object]) -> None:
        self._selection, self._graph, self._partition = selection, selection.graph, partition
        self._safe_to_rerun = safe_to_rerun
        self._checks = {check.name: check for check in selection.checks if not check.variant}

    @cached_property
    def checked(self) -> Sequence[TableUse]:
        return list(self._children.values())

    @cached_property
    def unchecked(self) -> Sequence[TableUse]:
        graph = self._graph
        checked = {io for table in self._children for io in graph.same.overlapping(table.io)}
        return [
            self._use(
                io, self._selection.variables.table_name(io), graph.writers.get(io), graph.readers.get(io, []), []
            )
            for io in dict.fromkeys([*graph.writers, *graph.readers])
            if io not in checked
        ]

    def child_of(self, check: str) -> TableUse:
        return self._children[self._checks[check].child]

    def checked_parents_of(self, check: str) -> Sequence[TableUse]:
        return [self._children[parent] for parent in self._checks[check].parents if parent in self._children]

    def keys_on(self, table: TableUse) -> Sequence[Cause]:
        checks = (check for check in self._checks.values() if self._children[check.child] is table)
        return [
            Cause(check=check.name, module=check.declared.module, on=tuple(check.declared.on))
            for check in sorted(checks, key=lambda check: not check.key.can_owe_rows)
        ]

    @property
    def run_outputs(self) -> list[RunOutput]:
        return list(self._outputs.values())

    @cached_property
    def saved_ios(self) -> dict[AnyIO, RunOutput]:
        return {io: output for (_, io), output in self._outputs.items() if io is not None}

    @cached_property
    def _children(self) -> dict[CheckedTable, TableUse]:
        by_child: dict[CheckedTable, list[PlannedCheck]] = {}
        for check in self._checks.values():
            by_child.setdefault(check.child, []).append(check)
        return {
            child: self._use(child.io, child.name, child.producer, child.readers, checks)
            for child, checks in by_child.items()
        }

    def _use(
        self, io: AnyIO, name: str, producer: Step | None, readers: Iterable[Step], checks: Sequence[PlannedCheck]
    ) -> TableUse:
        readers = sorted(readers, key=self._graph.position.__getitem__)
        is_saved = producer is not None and self._graph.is_published(io)
        reached = [_Destination(producer, io)] if producer and is_saved else self._first_destinations(readers)
        downstream = self._graph.made_from([*readers, *filter(None, [producer])]) if checks else set()
        variables = map(self._variable, [*(check.key.child for check in checks), io])
        table = replace(
            StoredTable(io).identify(self._partition),
            variable=next(filter(None, variables), None),
            node=self._node_of_table(io, producer, readers),
        )
        return TableUse(
            name=name,
            table=table,
            series=series_of(self._partition),
            checks=tuple(sorted(self._masked(f"{check.declared.module}:{check.name}") for check in checks)),
            outputs={self._names[each]: self._record(each) for each in reached} or {name: _NO_OUTPUT},
            older_names=output_names_of_version_1(map(self._node_name, downstream), is_saved=is_saved)
            if checks
            else frozenset(),
            partition_columns={
                self._names[each]: StoredTable(each.io).shared_parts(self._partition)
                for each in self._destinations
                if each.io is not None and each.step in downstream
            },
        )

    def _node_of_table(self, io: AnyIO, producer: Step | None, readers: Sequence[Step]) -> NodeId | None:
        """Return the node that makes the table, or else the first that takes it, with the table's place there."""
        if producer and io in producer.node.outputs:
            return self._node_id(producer, producer.node.outputs.index(io))
        for step in (step for step in readers if io in step.node.inputs and not step.is_for_checks):
            node = self._node_id(step, step.node.inputs.index(io))
            return replace(node, name=f"input of {node.name}")
        return NodeId(f"table {self._selection.variables.table_name(io)}")

    @cached_property
    def _destinations(self) -> list[_Destination]:
        found = []
        feeding = {earlier for step in self._graph.steps if not step.guards for earlier in self._graph.upstream[step]}
        for step in (step for step in self._graph.steps if not (isinstance(step.node, View) or step.guards)):
            if saved := [io for io in step.node.outputs if self._graph.is_published(io)]:
                found += [_Destination(step, io) for io in saved]
            elif step not in feeding:
                found.append(_Destination(step, None))
        return found

    def _first_destinations(self, readers: Sequence[Step]) -> list[_Destination]:
        """Return the first saved outputs downstream of these nodes. Later nodes read the rows from those outputs."""
        steps, waiting = set(readers), list(readers)
        while waiting:
            unsaved = (io for io in waiting.pop().node.outputs if not self._graph.is_published(io))
            further = {step for io in unsaved for step in self._graph.readers.get(io, ())} - steps
            steps |= further
            waiting += further
        return [each for each in self._destinations if each.step in steps]

    @cached_property
    def _outputs(self) -> dict[_Destination, RunOutput]:
        outputs = {each: self._output(each) for each in self._destinations}
        resources = Counter(output.table.resource for output in outputs.values())
        nodes = Counter[NodeId | None]()
        for destination, output in outputs.items():
            table = output.table
            # A resource that several outputs share, such as their database, names none of them.
            if resources[table.resource] > 1:
                table = replace(table, resource=None)
            # Nodes that look alike, such as two lambdas in one function, are told apart by their order.
            nodes[table.node] += 1
            if table.node and nodes[table.node] > 1:
                table = replace(table, node=replace(table.node, name=f"{table.node.name}#{nodes[table.node]}"))
            outputs[destination] = replace(output, table=table)
        return outputs

    def _output(self, destination: _Destination) -> RunOutput:
        step, io = destination
        if io is None:
            is_swapped = any(each in self._selection.swapped for each in step.node.outputs)
            return RunOutput(
                table=TableId(node=self._node_id(step, None), is_swapped=is_swapped), sources=self._sources[step]
            )
        stored, name = StoredTable(io), self._selection.variables.table_name(io)
        table = replace(
            stored.identify(self._partition),
            variable=self._variable(io),
            node=self._node_id(step, step.node.outputs.index(io)),
            is_swapped=io in self._selection.swapped,
        )
        is_safe = any(each is io or each == name for each in self._safe_to_rerun)
        return RunOutput(table=table, mode=stored.mode, is_safe_to_rerun=is_safe, sources=self._sources[step])

    @cached_property
    def _sources(self) -> dict[Step, tuple[str, ...]]:
        """The stored tables that each node reads, directly or through results that are not saved."""
        graph, sources = self._graph, dict[Step, tuple[str, ...]]()
        stored = {io: StoredTable(io).sources() for io in graph.readers} if self._partition else {}
        for step in graph.steps:
            found = set[str]()
            for io in step.reads:
                is_unsaved = io in graph.writers and not graph.is_published(io)
                found.update(sources.get(graph.writers[io], ()) if is_unsaved else stored.get(io, ()))
            sources[step] = tuple(sorted(found))
        return sources

    def _record(self, destination: _Destination) -> OutputRecord:
        # A rerun runs every node, so it would repeat an append wherever that is in the graph.
        appending = [
            self._selection.variables.table_name(each.io)
            for each, output in self._outputs.items()
            if output.mode == "append" and (each == destination or not output.is_safe_to_rerun)
        ]
        output = self._outputs[destination]
        return OutputRecord(table=output.table, mode=output.mode, appending=tuple(appending))

    @cached_property
    def _names(self) -> dict[_Destination, str]:
        """The name of each destination in messages. It is the same in every partition."""
        names, uses = {}, Counter[str]()
        for each in self._destinations:
            name = each.step.name if each.io is None else self._masked(self._selection.variables.table_name(each.io))
            uses[name] += 1
            names[each] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        return names

    def _node_id(self, step: Step, position: int | None) -> NodeId:
        function = step.node.func
        if variable := self._node_variables.get(function):
            return NodeId(variable, position)
        # Nodes that one function builds differ only in the values that it was given.
        built_with = short_hash(self._masked(" ".join(_texts_in(function))))
        return NodeId(f"{function.__module__}:{function.__qualname__}", position, built_with)

    def _variable(self, value: object) -> str | None:
        variable = self._selection.variables.of(value)
        return variable and _reference(variable)

    def _masked(self, text: str) -> str:
        return masked(text, self._partition)

    @cached_property
    def _node_variables(self) -> dict[Any, str]:
        """The variable that holds each node. It is keyed by function, because Ordeq copies nodes."""
        variables = self._selection.variables
        return {node.func: _reference(found) for node in self._selection.as_written if (found := variables.of(node))}

    def _node_name(self, step: Step) -> str:
        return self._node_variables.get(step.node.func) or _reference(Variable(step.node.func.__module__, step.name))


def _reference(variable: Variable) -> str:
    """Return `module:name`. For a script, it is the same whether the script is run or imported."""
    module = sys.modules.get(variable.module)
    return f"{module_name(vars(module)) if module else variable.module}:{variable.name}"


def _texts_in(function: Any) -> Iterator[str]:
    function = inspect.unwrap(function)
    values = list(getattr(function, "__defaults__", None) or ())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):
            values.append(cell.cell_contents)
    return (str(value) for value in values if isinstance(value, str | PurePath))

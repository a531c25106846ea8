"""Describes a run's tables and outputs to the backlog, with the labels by which later runs recognise them."""

import inspect
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import PurePath
from typing import Any

from ordeq import View

from ordeq_integrity.backlog.identity import LOCATION, TableUse, check_labels, node_label
from ordeq_integrity.backlog.ledger import Cause, OutputRecord
from ordeq_integrity.declare.foreign_key import module_name
from ordeq_integrity.planning.addresses import digest
from ordeq_integrity.planning.graph import Step
from ordeq_integrity.planning.locations import stable_location
from ordeq_integrity.planning.naming import Variable
from ordeq_integrity.planning.ordeq_private import AnyIO
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.planning.write_modes import accumulates, appends, overwritten_partition_columns

# Where rows leave the run: an IO that a node saves, or a node that saves no IO and so must write by itself.
_Destination = tuple[Step, AnyIO | None]


class GraphTables:
    """Implements `RunTables` for a planned run. It computes on first use, as a run with no backlog needs little."""

    def __init__(self, selection: Selection, partition: str | None, safe_to_rerun: Sequence[object]) -> None:
        self._selection, self._graph, self._partition = selection, selection.graph, partition
        self._safe_to_rerun = safe_to_rerun
        self._checks = {check.name: check for check in selection.checks if not check.variant}

    @cached_property
    def checked(self) -> Sequence[TableUse]:
        return list(self._children.values())

    @cached_property
    def unchecked(self) -> Sequence[TableUse]:
        checked = {io for table in self._children for io in self._graph.same.overlapping(table.io)}
        return [
            self._use(io, self._selection.variables.table_name(io), self._graph.writers.get(io), set(readers), [])
            for io, readers in (dict.fromkeys(self._graph.writers, ()) | self._graph.readers).items()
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

    def output_names(self) -> list[str]:
        """Return names for the run's outputs. A rerun gets the same names."""
        return sorted({self._variable(io) or self._labels(step, io)[0] for step, io in self._destinations})

    @cached_property
    def output_ids(self) -> dict[AnyIO, list[str]]:
        """Hashes of each saved output's variable and location. Two outputs that share one are the same table."""
        found = {}
        for step, io in self._destinations:
            if io is not None:
                labels = [*filter(None, [self._variable(io), stable_location(io, self._masked)])]
                found[io] = list(map(digest, labels or self._labels(step, io)[:1]))
        return found

    def ids_of(self, wanted: Callable[[AnyIO], bool]) -> list[str]:
        return [each for io, ids in self.output_ids.items() if wanted(io) for each in ids]

    def is_safe_to_rerun(self, io: AnyIO) -> bool:
        return any(each is io or each == self._selection.variables.table_name(io) for each in self._safe_to_rerun)

    def shared_partition_columns(self, io: AnyIO) -> list[str]:
        """Return the columns by which a save overwrites parts of an output, unless only this partition writes there."""
        columns = overwritten_partition_columns(io)
        location = (columns and stable_location(io)) or ""
        return columns if self._masked(location, or_its_day=False) == location else []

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
        self, io: AnyIO, name: str, producer: Step | None, readers: set[Step], checks: Sequence[PlannedCheck]
    ) -> TableUse:
        variables = [self._variable(each) for each in (io, *(check.key.child for check in checks))]
        labels = {*filter(None, variables), *self._locations(io)}
        by_check = [check_labels(check.name, check.declared.module, name) for check in checks]
        aliases = {form for each in by_check for label in each[1:] for form in (label, self._masked(label))}
        # A table that is built in a function has no variable, so it must also be found if its check is moved.
        stored_aliases = [] if any(variables) else [each[1] for each in by_check] if labels else aliases
        labels.update(map(self._masked, [*(each[0] for each in by_check), *stored_aliases]))
        is_saved = producer is not None and self._graph.is_published(io)
        reached = [(producer, io)] if producer and is_saved else self._first_destinations(readers)
        downstream = self._graph.made_from([*readers, *filter(None, [producer])])
        nodes = ["", *map(self._node_name, downstream)] * bool(checks)
        return TableUse(
            name=name,
            labels=frozenset(labels),
            aliases=frozenset(aliases | {each[0] for each in by_check}),
            outputs=dict(self._outputs[each] for each in reached)
            or {name: OutputRecord(labels=("none",), accumulates=False)},
            nodes=frozenset(node_label(node, makes_table=made) for node in nodes for made in {False, is_saved}),
            partition_columns={
                output_name: self.shared_partition_columns(output)
                for (step, output), (output_name, _) in self._outputs.items()
                if output is not None and step in downstream
            },
        )

    @cached_property
    def _destinations(self) -> list[_Destination]:
        found: list[_Destination] = []
        feeding = {earlier for step in self._graph.steps if not step.guards for earlier in self._graph.upstream[step]}
        for step in (step for step in self._graph.steps if not (isinstance(step.node, View) or step.guards)):
            saved: list[AnyIO | None] = [io for io in step.node.outputs if self._graph.is_published(io)]
            found += [(step, io) for io in saved or [None] * (step not in feeding)]
        return found

    def _first_destinations(self, readers: Iterable[Step]) -> list[_Destination]:
        """Return the first saved outputs downstream of these nodes. Later nodes read the rows from those outputs."""
        steps, waiting = set(readers), list(readers)
        while waiting:
            unsaved = (io for io in waiting.pop().node.outputs if not self._graph.is_published(io))
            further = {step for io in unsaved for step in self._graph.readers.get(io, ())} - steps
            steps |= further
            waiting += further
        return [(step, io) for step, io in self._destinations if step in steps]

    @cached_property
    def _outputs(self) -> dict[_Destination, tuple[str, OutputRecord]]:
        labels = {each: self._labels(*each) for each in self._destinations}
        uses = Counter(label for its_labels in labels.values() for label in set(its_labels))
        outputs, names = {}, Counter[str]()
        for (step, io), its_labels in labels.items():
            name = step.name if io is None else self._masked(self._selection.variables.table_name(io))
            names[name] += 1
            name += f" ({names[name]})" if names[name] > 1 else ""
            # A label that two outputs share identifies neither.
            own = tuple(label for label in dict.fromkeys(its_labels) if uses[label] == 1) or (
                f"{its_labels[0]} {name}",
            )
            outputs[step, io] = name, OutputRecord(labels=own, accumulates=io is not None and accumulates(io))
        # A rerun runs every node, so it would repeat an append wherever that is in the graph.
        everywhere = set(self._graph.steps)
        accumulating = [
            (name, everywhere if appends(io) and not self.is_safe_to_rerun(io) else self._graph.lineage([step]))
            for (step, io), (name, each) in outputs.items()
            if io is not None and each.accumulates
        ]
        return {
            (step, io): (
                name,
                replace(each, accumulating_later=tuple(later for later, steps in accumulating if step in steps)),
            )
            for (step, io), (name, each) in outputs.items()
        }

    def _labels(self, step: Step, io: AnyIO | None) -> list[str]:
        position = "" if io is None else f" {step.node.outputs.index(io)}"
        node = self._node_variables.get(step.node.func)
        labels = [*filter(None, [self._variable(io), node and f"node {node}{position}"]), *self._locations(io)]
        if labels:
            return labels
        # Nodes that one function builds differ only in the values that it was given.
        function = f"function {step.node.func.__module__}:{step.node.func.__qualname__}{position}"
        values = self._masked(" ".join(_texts_in(step.node.func)))
        return [f"{function} {digest(values)}", function]

    def _variable(self, value: object) -> str | None:
        variable = self._selection.variables.of(value)
        return variable and _reference(variable)

    def _locations(self, io: AnyIO | None) -> list[str]:
        location = io is not None and stable_location(io, self._masked)
        return [LOCATION + self._masked(location), LOCATION + location] if location else []

    def _masked(self, text: str, *, or_its_day: bool = True) -> str:
        """Replace the partition's name by a star, so that daily files are one table. 2026-12-03 may be 2026/12/3."""
        if not self._partition:
            return text
        patterns = [rf"(?<![^\W_]){re.escape(self._partition)}(?![^\W_])"]
        numbers = [f"0*{int(number)}" for number in re.findall(r"\d+", self._partition)]
        # The partition's name may have a time of day, while the file's name has only the date.
        counts = sorted({len(numbers), min(len(numbers), 3) if or_its_day else 0} - {0, 1}, reverse=True)
        patterns += [r"(?<!\d)" + r"\D{0,9}".join(numbers[:count]) + r"(?!\d)" for count in counts]
        return re.sub("|".join(patterns), "*", text)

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

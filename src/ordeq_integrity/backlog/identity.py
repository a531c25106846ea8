"""Recognises a run's tables and outputs in the ledger.

Any name can change: variables are renamed, checks are moved, and paths contain the day. So each table and output has
several labels, and any one of them identifies it. Every commit stores the current labels.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, Protocol

from ordeq_integrity.backlog.ledger import Cause, Entry, Ledger, OutputRecord, TableLedger

# The prefix of a label that is a location.
LOCATION = "at "


@dataclass(frozen=True, eq=False)
class TableUse:
    """A table as one run uses it."""

    name: str
    labels: frozenset[str]
    # More labels to find it by. They are not stored, because other tables may have them too.
    aliases: frozenset[str]
    # The first outputs that its rows reach, by the name that messages use.
    outputs: Mapping[str, OutputRecord]
    # Every node that its rows reach, as `node_label` gives them.
    nodes: frozenset[str]
    # For each output that its rows reach and that is overwritten part by part: the columns that define the parts.
    partition_columns: Mapping[str, Sequence[str]] = field(default_factory=dict)


class RunTables(Protocol):
    """What the backlog must know about a run's graph."""

    @property
    def checked(self) -> Sequence[TableUse]:
        """The children of its checks."""

    @property
    def unchecked(self) -> Sequence[TableUse]:
        """Every other table that it reads or makes."""

    def child_of(self, check: str) -> TableUse: ...

    def checked_parents_of(self, check: str) -> Sequence[TableUse]:
        """Return the check's parents that are themselves the child of a check."""

    def keys_on(self, table: TableUse) -> Sequence[Cause]:
        """Return the checks on the table. Those that can owe rows come first."""


class FoundTable(NamedTuple):
    table: TableLedger
    # The run's outputs, by their names in `table`. Empty for a dry run.
    outputs: frozenset[str]
    other_tables: list[TableLedger]
    # True if the ledger knows the table, an output or a check by another name, or an output in another mode.
    is_outdated: bool = False


def check_labels(name: str, module: str | None, table: str) -> tuple[str, str, str]:
    """Return the labels that a check gives its child: the exact one, one that survives a move, and one for a rename."""
    return f"check {module}:{name}", f"check {name} on {table}", f"check in {module} on {table}"


def node_label(node: str, *, makes_table: bool) -> str:
    """Return an output's name in a ledger of version 1. A saved table's rows are owed to the run that makes it."""
    return f"{'the run of' if makes_table else 'the node'} {node}"


def best_match(stored: TableLedger, tables: RunTables) -> TableUse | None:
    """Return the run's table that shares the most labels with the stored one. Labels of checks count for less."""

    def score(use: TableUse) -> tuple[int, int, int]:
        shared = use.labels.intersection(stored.labels)
        own = [label for label in shared if not label.startswith("check ")]
        return len(own), len(shared), len(use.aliases.intersection(stored.labels))

    best = max([*tables.checked, *tables.unchecked], key=score, default=None)
    return best if best and any(score(best)) else None


def find_table(ledger: Ledger, use: TableUse, tables: RunTables, *, saves: bool) -> FoundTable:
    """Return the table's part of the ledger, with the current names of the table, its outputs and its checks."""
    table, others, is_outdated = TableLedger(labels=tuple(sorted(use.labels))), [], False
    for stored in ledger.tables:
        if best_match(stored, tables) is not use:
            others.append(stored)
            continue
        is_outdated |= _has_new_label(use.labels, stored.labels)
        table = replace(
            table,
            outputs=table.outputs | stored.outputs,
            entries=table.entries + stored.entries,
            slices=table.slices + stored.slices,
            known=table.known + stored.known,
            archives=table.archives + stored.archives,
        )
    if not saves:
        return FoundTable(table, frozenset(), others)
    outputs, written = _with_outputs(table.outputs, use)
    keys = tables.keys_on(use)

    def up_to_date(entry: Entry) -> Entry:
        if not use.nodes.isdisjoint(entry.outputs):
            entry = replace(entry, outputs=tuple(sorted({*entry.outputs, *written} - use.nodes)))
        if written.isdisjoint(entry.outputs):
            return entry
        causes = tuple(_renamed(cause, keys) for cause in entry.causes)
        return entry if causes == entry.causes else replace(entry, causes=causes)

    entries = list(map(up_to_date, table.entries))
    is_outdated |= entries != table.entries
    is_outdated |= any(_has_changed(outputs[name], table.outputs[name]) for name in written & table.outputs.keys())
    return FoundTable(replace(table, outputs=outputs, entries=entries), written, others, is_outdated)


def _has_changed(output: OutputRecord, stored: OutputRecord) -> bool:
    return _has_new_label(output.labels, stored.labels) or replace(output, labels=stored.labels) != stored


def _has_new_label(labels: Iterable[str], stored: Sequence[str]) -> bool:
    """Return True if a label is not stored yet. One known location is enough, because the other changes daily."""
    new, locations = set(labels) - set(stored), {label for label in labels if label.startswith(LOCATION)}
    return bool(new - locations or (locations and locations <= new))


def _with_outputs(stored: Mapping[str, OutputRecord], use: TableUse) -> tuple[dict[str, OutputRecord], frozenset[str]]:
    """Merge the run's outputs into the stored ones. Return the result, and the names of the run's outputs in it."""
    outputs, written = dict(stored), set()
    for name, output in use.outputs.items():
        same = [each for each in stored if not set(stored[each].labels).isdisjoint(output.labels)]
        numbered = (f"{name} ({number})" if number > 1 else name for number in count(1))
        for each in same or [next(each for each in numbered if each not in outputs)]:
            outputs[each] = output
            written.add(each)
    return outputs, frozenset(written)


def _renamed(cause: Cause, keys: Sequence[Cause]) -> Cause:
    """Return the cause with its check's current name. Find the check by its name, or else by its key's columns."""
    candidates = [key for key in keys if key.check == cause.check] or [key for key in keys if cause.on in ((), key.on)]
    if not candidates:
        return cause
    key = candidates[0]
    on = cause.on and key.on
    is_same = (key.check, key.module, on) == (cause.check, cause.module, cause.on)
    return cause if is_same else replace(cause, check=key.check, module=key.module, on=on)

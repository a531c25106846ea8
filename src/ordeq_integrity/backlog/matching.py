"""Finds a run's tables and outputs in the ledger. An output that has moved is refused until the user confirms it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Protocol

from msgspec import Struct

from ordeq_integrity.backlog import ledger_file
from ordeq_integrity.backlog.ledger import Cause, Entry, Ledger, OutputRecord, TableLedger
from ordeq_integrity.errors import DeclarationError, RefusedError
from ordeq_integrity.identity.partition import series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import OUT_SETTING, ResultsFolder
from ordeq_integrity.store.partitions import move_outputs
from ordeq_integrity.text import command_line


class TableUse(Struct, frozen=True, eq=False):
    """A table as one run uses it."""

    name: str
    table: TableId
    series: str
    # The checks on it, as `module:name`.
    checks: tuple[str, ...]
    # The first outputs that its rows reach, by the name that messages use.
    outputs: Mapping[str, OutputRecord]
    # Names that an older ledger may have for those outputs.
    older_names: frozenset[str]
    # For each output that its rows reach and that is overwritten part by part: the columns of the parts, if known.
    partition_columns: Mapping[str, Sequence[str] | None] = {}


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


def use_of(stored: TableLedger, tables: RunTables) -> TableUse | None:
    """Return the run's table that the stored one is.

    An input's path may change in any way from day to day. So if no table is in the same place, it is the one in the
    same variable, or else the one that has its check.
    """
    facts: list[Callable[[TableUse], bool]] = [
        lambda use: use.table.is_same(stored.table),
        lambda use: use.table.may_be(stored.table),
        lambda use: not set(use.checks).isdisjoint(stored.checks),
        lambda use: bool(use.checks),
    ]
    found = [use for use in (*tables.checked, *tables.unchecked) if any(fact(use) for fact in facts[:-1])]
    for fact in facts:
        found = [use for use in found if fact(use)] or found
    if len(found) > 1 and found[0].checks:
        names = " or to ".join(use.name for use in found)
        raise DeclarationError(
            f"the backlog of {', '.join(stored.checks)} may belong to {names}. Keep those checks on one table, under "
            "the same names, for one run"
        )
    return found[0] if found else None


def in_other_series(ledger: Ledger, use: TableUse, tables: RunTables) -> list[TableLedger]:
    return [each for each in ledger.tables if each.series != use.series and use_of(each, tables) is use]


def find_table(ledger: Ledger, use: TableUse, tables: RunTables, *, saves: bool) -> FoundTable:
    """Return the table's part of the ledger, with the current names of the table, its outputs and its checks."""
    table, others, is_outdated = TableLedger(table=use.table, checks=use.checks, series=use.series), [], False
    for stored in ledger.tables:
        if stored.series != use.series or use_of(stored, tables) is not use:
            others.append(stored)
            continue
        is_outdated |= _is_renamed(use.table, stored.table) or use.checks != stored.checks
        table = replace(
            table if saves else stored,
            outputs=table.outputs | stored.outputs,
            entries=table.entries + stored.entries,
            slices=table.slices + stored.slices,
            known=table.known + stored.known,
            archives=table.archives + stored.archives,
        )
    if not saves:
        return FoundTable(table, frozenset(), others)
    outputs, written = _with_outputs(table, use)
    keys = tables.keys_on(use)

    def up_to_date(entry: Entry) -> Entry:
        if not use.older_names.isdisjoint(entry.outputs):
            entry = replace(entry, outputs=tuple(sorted({*entry.outputs, *written} - use.older_names)))
        if written.isdisjoint(entry.outputs):
            return entry
        causes = tuple(_renamed(cause, keys) for cause in entry.causes)
        return entry if causes == entry.causes else replace(entry, causes=causes)

    entries = list(map(up_to_date, table.entries))
    is_outdated |= entries != table.entries
    is_outdated |= any(_has_changed(outputs[name], table.outputs[name]) for name in written & table.outputs.keys())
    return FoundTable(replace(table, outputs=outputs, entries=entries), written, others, is_outdated)


def _moved_outputs(table: TableLedger, outputs: Sequence[TableId]) -> Iterator[tuple[str, TableId]]:
    """Yield the name of each output with rows whose variable or node now saves elsewhere, with its new identity."""
    stored = {name: output.table for name, output in table.outputs_with_rows.items()}
    new = [output for output in outputs if not any(map(output.is_same, stored.values()))]
    for name, old in stored.items():
        if not any(output.is_same(old) for output in outputs):
            # A node may have several outputs, so the variable is asked first.
            successors = sorted(new, key=lambda output: not output.may_be(old))
            if successor := next((output for output in successors if output.has_taken_over(old)), None):
                yield name, successor


def _has_changed(output: OutputRecord, stored: OutputRecord) -> bool:
    return _is_renamed(output.table, stored.table) or replace(output, table=stored.table) != stored


def _is_renamed(table: TableId, stored: TableId) -> bool:
    """The location is left out, because it may change daily. The stored one still identifies the table."""
    return replace(table, location=stored.location, partition=stored.partition) != stored


def _with_outputs(table: TableLedger, use: TableUse) -> tuple[dict[str, OutputRecord], frozenset[str]]:
    """Merge the run's outputs into the stored ones. Return the result, and the names of the run's outputs in it."""
    needed = {*table.outputs_with_rows, *(name for sample in table.slices for name in sample.outputs)}
    stored = {name: output for name, output in table.outputs.items() if name in needed}
    outputs, written = dict(stored), set()
    for name, output in use.outputs.items():
        same = [each for each in stored if output.table.is_same(stored[each].table)]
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


def refuse_moved_outputs(stored: TableLedger, use: TableUse, run: Run, folder: ResultsFolder) -> None:
    outputs = [each.table for each in use.outputs.values()]
    # Another job may have saved the table that this run reads.
    if any(use.table.is_same(each.table) for each in stored.outputs.values()) and not any(
        map(use.table.is_same, outputs)
    ):
        return
    for name, new in _moved_outputs(stored, outputs):
        old = stored.outputs[name].table
        confirm = command_line("backlog", "--confirm-move", run.id, *folder.as_option)
        advice = (
            f"Give a test its own {OUT_SETTING}, and another tenant its own series (2026-12-03/nl). If the path "
            'changes by itself, give it a resource (sales @ "sales") and confirm once'
        )
        if old.is_swapped and not new.is_swapped:
            check = next(each for each in stored.entries if name in each.outputs).causes[0].check
            drop = command_line("backlog", "--drop", "--output", name, *folder.as_option, check=check)
            advice = f"If they are the rows of a test, which swapped that output, drop them: {drop}"
        raise RefusedError(
            f"{name} has owed or moved rows of {use.name} at {old.place}, but this run saves it at {new.place}. "
            f"If it has moved, run: {confirm}\n{advice}"
        )


def confirm_moves(folder: ResultsFolder, run: Run) -> list[tuple[TableId, TableId]]:
    """Record that outputs are now where this run would have saved them. Return each old and new identity."""
    series, outputs = series_of(run.partition), [each.table for each in run.outputs]
    moves: list[tuple[TableId, TableId]] = []

    def moved_table(table: TableLedger) -> TableLedger:
        records = dict(table.outputs)
        for name, new in _moved_outputs(table, outputs):
            moves.append((records[name].table, new))
            records[name] = replace(records[name], table=new)
        return replace(table, outputs=records)

    def moved_ledger(ledger: Ledger) -> Ledger:
        moves.clear()
        return ledger.with_tables(moved_table(each) if each.series == series else each for each in ledger.tables)

    ledger_file.update_ledger(folder, moved_ledger)
    move_outputs(folder, series, moves)
    return list(dict.fromkeys(moves))

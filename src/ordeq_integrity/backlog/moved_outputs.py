"""Refuses a run that would carry rows to a new place, until the user has confirmed that the output has moved."""

from dataclasses import replace

from ordeq_integrity.backlog import ledger_file
from ordeq_integrity.backlog.ledger import Ledger, TableLedger
from ordeq_integrity.backlog.matching import TableUse, moved_outputs
from ordeq_integrity.errors import RefusedError
from ordeq_integrity.identity.partition import series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import OUT_SETTING, ResultsFolder
from ordeq_integrity.store.partitions import move_outputs
from ordeq_integrity.text import command_line


def refuse_moved_outputs(stored: TableLedger, use: TableUse, run: Run, folder: ResultsFolder) -> None:
    outputs = [each.table for each in use.outputs.values()]
    # Another job may have saved the table that this run reads.
    if any(use.table.is_same(each.table) for each in stored.outputs.values()) and not any(
        map(use.table.is_same, outputs)
    ):
        return
    for name, new in moved_outputs(stored, outputs):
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
        for name, new in moved_outputs(table, outputs):
            moves.append((records[name].table, new))
            records[name] = replace(records[name], table=new)
        return replace(table, outputs=records)

    def moved_ledger(ledger: Ledger) -> Ledger:
        moves.clear()
        return ledger.with_tables(moved_table(each) if each.series == series else each for each in ledger.tables)

    ledger_file.update_ledger(folder, moved_ledger)
    move_outputs(folder, series, moves)
    return list(dict.fromkeys(moves))

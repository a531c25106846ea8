"""One run's transaction on the backlog. The user's outputs are outside it, so it writes the ledger twice.

`prepare` runs before the nodes. It records the rows that the run sets aside, replays and replaces. `commit` runs after
the run has succeeded. If the process dies at any point, the ledger contains only what is certain.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import partial

from ordeq_integrity.backlog import ledger_file
from ordeq_integrity.backlog.draft import Draft, RowStore
from ordeq_integrity.backlog.ledger import Entry, Ledger, TableLedger, Writer
from ordeq_integrity.backlog.matching import (
    FoundTable,
    RunTables,
    TableUse,
    find_table,
    in_other_series,
    refuse_moved_outputs,
    use_of,
)
from ordeq_integrity.errors import DeclarationError, ignoring_errors
from ordeq_integrity.identity.partition import Partition, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.measure.source import Check
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.store.files import Lease, LeaseTakenError
from ordeq_integrity.store.folder import BACKLOG, digest
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import command_line, counted, shown


class ConflictError(Exception):
    """Another run has changed entries that this run has read, so they must be read again."""


class BacklogTransaction:
    def __init__(self, recorder: Recorder, tables: RunTables, ledger: Ledger | None) -> None:
        folder, run = recorder.folder, recorder.run
        self._recorder, self._folder, self._run, self._tables = recorder, folder, run, tables
        self._saves = run.kind == "pipeline"
        self._store = RowStore(folder, run.id, before_writing=self._create_ledger)
        # The ledger as it was last read or written. None if there is no ledger yet.
        self._ledger = ledger
        self._exits = ExitStack()
        self._leases: dict[str, Lease] = {}
        self._prepared: list[TableUse] = []
        self._has_changes_to_commit = False
        # The new files that are in the ledger, or may be. `close` deletes the other new files.
        self._listed: set[str] = set()

    def begin(self) -> None:
        """Raise if the run would ignore rows in the ledger."""
        self._restore_archives()
        for stored in self._ledger.tables if self._ledger and self._saves else ():
            if stored.series == series_of(self._run.partition) and (use := use_of(stored, self._tables)):
                refuse_moved_outputs(stored, use, self._run, self._folder)
                self._refuse_removed_checks(use)

    def _refuse_removed_checks(self, use: TableUse) -> None:
        found, checks = self._find(use), {key.check for key in self._tables.keys_on(use)}
        for entry in (entry for entry in found.table.entries if not found.outputs.isdisjoint(entry.outputs)):
            rows, removed = counted(entry.rows, "row"), [each for each in entry.causes if each.check not in checks]
            if removed and entry.is_open:
                command = command_line("backlog", "--drop", check=removed[0].check)
                raise DeclarationError(
                    f"{removed[0].check} owes {rows} of {use.name} to the totals, and this run has no such check. "
                    f"Restore the check, or drop the rows: {command}"
                )
            if not checks and entry.involves(self._run.partition):
                raise DeclarationError(
                    f"{rows} of {use.name} moved from partition {shown(entry.partition)} to {shown(entry.target)}. "
                    f"To run either partition again, {use.name} needs a foreign key. Restore {entry.causes[0].check}"
                )

    def children_in(self, checks: Sequence[Check]) -> list[list[Check]]:
        """Group the checks by their child. Leave out a child that the backlog has no records for, and will get none."""
        by_child = grouped_by((check for check in checks if check.has_backlog), lambda check: check.child)
        return list(filter(self._concerns, by_child))

    def _concerns(self, checks: Sequence[Check]) -> bool:
        if any(check.rule.uses_backlog for check in checks):
            return True
        return bool(self._ledger and self._ledger.tables and self._find(self._use(checks)).table.files)

    def open(self, children: Sequence[Sequence[Check]]) -> list[Draft]:
        """Lock the partition, read the ledger again, and return a draft for each child's checks."""

        for checks in children if self._saves and self._run.partition else ():
            if any(check.rule.can_owe_rows for check in checks) or self._find(self._use(checks)).table.entries:
                self._lock(self._use(checks))
        order = self._recorder.partition_order
        later = {self._use(checks): order.later(_tables_of(self._use(checks))) for checks in children}
        # This partition may have newer versions of the rows that were replayed into later ones.
        has_row_key = [self._use(checks) for checks in children if checks[0].rule.row_key and self._saves]
        self._refresh({name for use in has_row_key for name in later[use]})
        drafts = []
        for checks in children:
            found = self._find(use := self._use(checks))
            drafts.append(
                Draft(
                    use,
                    found.table,
                    checks,
                    self._writer(found),
                    order,
                    self._store,
                    later=set(later[use]),
                    other_series=in_other_series(self._ledger or Ledger(), use, self._tables),
                    is_first_stage=use not in self._prepared,
                )
            )
        return drafts

    def moved_parents(self, check: Check) -> list[Entry]:
        """Return the entries of the check's parents that were replayed into other partitions than this one."""
        uses = self._tables.checked_parents_of(check.declared.name)
        entries = (entry for use in uses for entry in self._find(use).table.entries)
        return [each for each in entries if each.is_replayed and each.target != self._run.partition]

    def has_changed(self) -> bool:
        with ignoring_errors():
            return ledger_file.read_ledger(self._folder) != self._ledger
        return True

    def prepare(self, drafts: Sequence[Draft]) -> None:
        """Write the drafts. Raises `ConflictError`, and changes nothing, if they are out of date."""
        if not self._saves:
            self.save_counts(drafts)
            return
        if changed := [each for each in drafts if self._is_changed(each)]:
            # Do this first. After the write, a retry could no longer tell that later partitions are behind.
            if outdated := [
                table for each in changed if each.outdates_later_partitions for table in _tables_of(each.use)
            ]:
                self._recorder.outdate_later_partitions(outdated)
            listed = self._listed
            # If the write raises, it may still have been made. So keep the new files, unless it was a conflict.
            self._listed = listed.union(*(draft.after.files for draft in changed))
            try:
                self._update([(draft.use, partial(_merged, draft)) for draft in changed])
            except ConflictError:
                self._listed = listed
                raise
        if delivering := [table for draft in drafts if _delivers_rows(draft) for table in _tables_of(draft.use)]:
            self._recorder.change_outputs(delivering, has_late_rows=True)
        self._prepared += [draft.use for draft in drafts]
        self._has_changes_to_commit |= any(draft.after.commit(draft.run) != draft.after for draft in drafts)

    def _is_changed(self, draft: Draft) -> bool:
        return draft.after != draft.before or _has_new_counts(draft) or self._find(draft.use).is_outdated

    def save_counts(self, drafts: Sequence[Draft]) -> None:
        """Write only the counts and the known orphans. This is for a run that delivers nothing."""
        if changed := [draft for draft in drafts if draft.known != draft.before.known or _has_new_counts(draft)]:
            self._listed |= {each.file for draft in changed for each in draft.known}
            self._update([(draft.use, partial(_with_counts, draft)) for draft in changed])

    def recall(self, entries: Sequence[Entry]) -> None:
        """Recall all tables' rows that moved between the same partitions, because they may refer to each other."""
        routes = {(entry.partition, entry.target) for entry in entries}

        def recalled(found: FoundTable) -> TableLedger:
            run = self._writer(found)
            return found.table.with_entries(
                each.recall(run)
                if each.is_replayed and (each.partition, each.target) in routes and run.shares_outputs(each)
                else each
                for each in found.table.entries
            )

        if self._saves:
            self._update([(use, recalled) for use in self._tables.checked])

    def recall_received(self) -> None:
        """Recall the rows that were replayed into this partition."""
        entries = (entry for use in self._tables.checked for entry in self._find(use).table.entries)
        self.recall([each for each in entries if each.is_replayed and each.target == self._run.partition])

    def commit(self) -> None:
        """Record that the run has succeeded."""
        if not self._has_changes_to_commit:
            self._confirm_leases()
            return
        uses = dict.fromkeys(self._prepared)
        self._update([(use, lambda found: found.table.commit(self._writer(found))) for use in uses])
        # The outputs and the ledger are already correct, so a failed clean-up must not fail the run.
        with ignoring_errors():
            self._tidy()

    def close(self) -> None:
        with self._exits:
            self._store.delete_all_but(self._listed)

    def _tidy(self) -> None:
        folder, run_id = self._folder, self._run.id
        if self._ledger and ledger_file.has_entries_to_archive(self._ledger):
            self._write(lambda ledger: ledger_file.archive_closed_entries(folder, ledger, run_id))
        if self._ledger and ledger_file.is_time_to_sweep(self._ledger):
            ledger_file.delete_abandoned_files(folder, self._write(lambda ledger: replace(ledger, swept_by=run_id)))

    def _use(self, checks: Sequence[Check]) -> TableUse:
        return self._tables.child_of(checks[0].declared.name)

    def _find(self, use: TableUse) -> FoundTable:
        return find_table(self._ledger or Ledger(), use, self._tables, saves=self._saves)

    def _writer(self, found: FoundTable) -> Writer:
        merging = found.table.merging(found.outputs)
        merges = len(merging) == len(found.outputs)
        appends = not merging and bool(found.table.appending(found.outputs))
        return Writer(self._run.id, self._run.partition, found.outputs, merges, appends)

    def _lock(self, use: TableUse) -> None:
        """Lock the partition against other writers of these outputs. Otherwise it is unknown which run saved last."""
        identity = repr([self._run.partition, use.name, sorted(use.outputs)])
        if (name := f"{BACKLOG}/leases/{digest(identity)}") in self._leases:
            return
        try:
            self._leases[name] = self._exits.enter_context(self._folder.files.lease(name))
        except LeaseTakenError:
            message = f"another run of partition {shown(self._run.partition)} is under way; try again later"
            raise DeclarationError(message) from None

    def _confirm_leases(self) -> None:
        for lease in self._leases.values():
            lease.confirm()

    def _refresh(self, other_partitions: Collection[Partition] = ()) -> None:
        """Read the ledger again, and restore the archives of this run's partition and of these others."""
        self._ledger = ledger_file.read_ledger(self._folder)
        self._restore_archives(other_partitions)

    def _restore_archives(self, other_partitions: Collection[Partition] = ()) -> None:
        folder, partitions = self._folder, {self._run.partition, *other_partitions}
        if self._ledger and ledger_file.archives_needed(self._ledger, partitions):
            self._write(lambda ledger: ledger_file.restore_archives(folder, ledger, partitions))

    def _create_ledger(self) -> None:
        """Create the ledger before the first row file, because row files without a ledger mean that it was lost."""
        if self._ledger is None:
            self._write(lambda ledger: replace(ledger, swept_by=ledger.swept_by or self._run.id))

    def _update(self, changes: Sequence[tuple[TableUse, Callable[[FoundTable], TableLedger]]]) -> None:
        def change_tables(ledger: Ledger) -> Ledger:
            for use, change in changes:
                found = find_table(ledger, use, self._tables, saves=self._saves)
                ledger = ledger.with_tables([*found.other_tables, change(found)])
            return ledger

        self._write(change_tables)

    def _write(self, change: Callable[[Ledger], Ledger]) -> Ledger:
        self._confirm_leases()
        self._ledger = ledger_file.update_ledger(self._folder, change)
        return self._ledger


def _tables_of(use: TableUse) -> list[TableId]:
    return [output.table for output in use.outputs.values()]


def _delivers_rows(draft: Draft) -> bool:
    """Return True if the outputs get rows that an earlier run of this partition did not give them."""
    run = draft.run

    def owed_in(table: TableLedger) -> list[Entry]:
        return [
            each for each in table.entries if each.is_open and each.involves(run.partition) and run.shares_outputs(each)
        ]

    before, after = owed_in(draft.before), owed_in(draft.after.commit(run))
    return (
        any(entry.state == "claimed" for entry in owed_in(draft.after))
        or any(draft.with_counts(entry).readiness.ready_rows for entry in before)
        or sum(entry.rows for entry in after) < sum(entry.rows for entry in before)
    )


def _has_new_counts(draft: Draft) -> bool:
    return any(draft.with_counts(entry) is not entry for entry in draft.before.entries)


def _with_counts(draft: Draft, found: FoundTable) -> TableLedger:
    table = found.table
    removed = set(draft.before.known) - set(draft.known)
    added = [each for each in draft.known if each not in draft.before.known and each not in table.known]
    known = [each for each in table.known if each not in removed] + added
    return replace(table, entries=list(map(draft.with_counts, table.entries)), known=known)


def _merged(draft: Draft, found: FoundTable) -> TableLedger:
    """Apply a draft to the current table. Raise `ConflictError` if another run has changed an entry that it uses."""
    table, partition = found.table, draft.run.partition
    now, before, after = {e.file: e for e in table.entries}, {e.file: e for e in draft.before.entries}, draft.entries
    changed = {file for file in before.keys() | after.keys() if before.get(file) != after.get(file)}
    if any(
        file in now and (file not in before or now[file].run_id == draft.run.run_id != before[file].run_id)
        for file in changed
    ):
        # This is a retry of a write that succeeded, but whose response was lost.
        return table
    own = {entry.file for entry in (*now.values(), *before.values()) if entry.involves(partition)}
    if found.outputs != draft.run.outputs or any(now.get(file) != before.get(file) for file in changed | own):
        raise ConflictError
    entries = [entry for file, entry in now.items() if file not in changed]
    entries += [entry for file, entry in after.items() if file in changed]
    slices = [each for each in table.slices if each.partition != partition]
    slices += [each for each in draft.slices if each.partition == partition]
    return _with_counts(draft, found._replace(table=replace(table, slices=slices).with_entries(entries)))

"""Evaluates one stage's checks together with the backlog. This module calls the steps for each table, in order."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from decimal import Decimal
from functools import partial

import polars as pl

from ordeq_integrity.backlog import known_rows, moves, new_entries, readiness, replacing, replay, reruns
from ordeq_integrity.backlog.draft import Draft
from ordeq_integrity.backlog.ledger import Entry, TableLedger
from ordeq_integrity.backlog.readiness import count_ready_rows
from ordeq_integrity.backlog.summary import added_up, owed_by_partition
from ordeq_integrity.backlog.transaction import BacklogTransaction, ConflictError
from ordeq_integrity.errors import DeclarationError, Faults, ignoring_errors, on_error
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import Measured, measure
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import OwedItem
from ordeq_integrity.result.verdict import Debt
from ordeq_integrity.store.key_writer import OwedKeys
from ordeq_integrity.text import cause_of


class BacklogStage:
    """Measures the checks when it is created. Any step raises `ConflictError` if another run changed what it read."""

    def __init__(self, checks: Sequence[Check], transaction: BacklogTransaction) -> None:
        self._checks, self._transaction = checks, transaction
        self._holds: dict[Source, list[replay.Hold]] = {}
        self._drafts: list[Draft] = []
        self._faults = Faults[Check]()
        # For each draft, the child's versions of its orphans and of the owed rows.
        self._loaded_versions: dict[Draft, pl.DataFrame | None] = {}
        self._entries_if_stopped: dict[Draft, list[Entry]] = {}
        self.measured = self._measure_and_replay()
        # A claimed row must stay if rows that refer to it could not be claimed. Hold it back, and start again.
        while holds := self._holds_needed():
            for draft, hold in holds:
                self._holds.setdefault(draft.loaded, []).append(hold)
            self.measured = self._measure_and_replay()

    @property
    def children(self) -> Mapping[Source, Source]:
        """For each loaded table that has gained or lost rows, the table that the nodes get instead."""
        return {draft.loaded: draft.child for draft in self._drafts if draft.child is not draft.loaded}

    def add_owed_rows(self) -> Faults[Check]:
        """Add the rows that the run owes to the drafts. Call this only if no check stops the run."""
        self._for_each_draft(self._add_owed_rows)
        return self._faults

    def prepare(self) -> Faults[Check]:
        """Write the drafts to the ledger, just before the nodes run."""
        with self._failing(self._checks_with_drafts):
            self._transaction.prepare(self._drafts)
        return self._faults

    def record_stop(self) -> None:
        """Record a run that stops: update the counts, and mark the rows that its rerun will replace."""
        marked = [draft for draft in self._drafts if draft in self._entries_if_stopped]
        for draft in marked:
            draft.entries, draft.slices = (
                {entry.file: entry for entry in self._entries_if_stopped[draft]},
                draft.before.slices,
            )
        with ignoring_errors():
            self._transaction.prepare(marked)
        with ignoring_errors():
            self._transaction.save_counts([draft for draft in self._drafts if draft not in marked])

    def debt_after(self, check: Check) -> Debt | None:
        """Return what the check will owe after this run has succeeded."""
        if (draft := self._draft_of(check)) is None:
            return None
        table = _without_this_run(draft) if draft.is_dry_run else draft.after.commit(draft.run)
        own = draft.select(lambda entry: entry.target == draft.run.partition and check in draft.checks_for(entry))
        replayed = [entry for entry in own if entry.is_replayed and not draft.is_dry_run]
        replaced = [entry for entry in own if (entry.state, entry.run_id) == ("replacing", draft.run.run_id)]
        is_first = check is next((each for each in draft.checks if each.rule.can_owe_rows), None)
        return replace(
            _debt(table, check, draft),
            replayed=sum(entry.rows for entry in replayed),
            replaced=sum(entry.rows for entry in replaced) + (draft.outdated_orphans if is_first else 0),
            removed=sum(rows for entry, rows in draft.removed if check in draft.checks_for(entry)),
        )

    def debt_before(self, check: Check) -> Debt | None:
        """Return what the check owes if this run delivers nothing."""
        return _debt(_without_this_run(draft), check, draft) if (draft := self._draft_of(check)) else None

    def owed_keys(self, *, goes_on: bool) -> dict[Check, dict[str | None, OwedKeys]]:
        """List the keys that each check's owed rows wait for. An error here does not change the verdict."""
        listed = {}
        for draft in self._drafts:
            table = draft.after.commit(draft.run) if goes_on and not draft.is_dry_run else _without_this_run(draft)
            for check in (check for check in draft.checks if table.entries or draft.before.entries):
                if found := self.measured.findings.get(check):
                    with ignoring_errors():
                        listed[check] = readiness.owed_keys(draft, table, found.match)
        return listed

    def _measure_and_replay(self) -> Measured:
        """Measure and replay until no more rows are ready. Replayed rows may be the parents of other owed rows."""
        self._open_drafts()
        self._for_each_draft(self._apply_earlier_runs)
        self.measured = self._measure()
        if not self._has_errors():
            self._for_each_draft(self._replace_outdated_rows)
        while not self._has_errors() and any(self._for_each_draft(self._replay)):
            grown = [draft.loaded for draft in self._drafts if draft.child is not draft.loaded]
            for draft in self._drafts:
                if any(parent in grown for check in draft.checks for parent in check.parents):
                    draft.readiness.clear()
            self.measured = self._measure()
        self._for_each_draft(self._remember_known_orphans)
        return self._with_faults(self.measured)

    def _open_drafts(self) -> None:
        self._drafts, self._faults = [], Faults()
        if children := self._transaction.children_in(self._checks):
            with self._failing([check for checks in children for check in checks]):
                self._drafts = self._transaction.open(children)

    def _apply_earlier_runs(self, draft: Draft) -> None:
        new_entries.upgrade_entries(draft)
        if not draft.is_first_stage:
            return
        reruns.refuse_other_data(draft)
        for entry in draft.select(lambda entry: draft.run.partition and entry.partition == draft.run.partition):
            draft.put(entry if entry.is_replayed else entry.reopen())
        if draft.versions:
            replacing.review_replacements(draft, draft.versions)
        moves.apply_moves(draft)

    def _replace_outdated_rows(self, draft: Draft) -> None:
        # Count the ready rows first, so that a run that stops can still report them.
        self._count_ready_rows(draft)
        readiness.add_up_measures(draft)
        if draft.is_dry_run:
            return
        if versions := draft.versions:
            replacing.refuse_rows_of_other_series(draft, versions)
            orphans = [rows for each in self._findings(draft).values() for _, rows, _ in new_entries.owed_rows(each)]
            keys = list(map(versions.keys_of, orphans))
            earlier = dict(draft.entries)
            self._loaded_versions[draft] = replacing.replace_older_versions(draft, versions, keys)
            self._remember_replaced(draft, earlier)
        elif draft.is_first_stage:
            replacing.replace_equal_rows(draft)

    def _remember_replaced(self, draft: Draft, earlier: Mapping[str, Entry]) -> None:
        """Remember the stored entries with only the changes since `earlier`. They are written if the run stops."""
        new = [entry for file, entry in draft.entries.items() if earlier.get(file) != entry]
        changed = (earlier.keys() - draft.entries.keys()) | {entry.file for entry in new if entry.file in earlier}
        if draft.run.partition and changed and changed <= {entry.file for entry in draft.before.entries}:
            self._entries_if_stopped[draft] = [
                *(entry for entry in draft.before.entries if entry.file not in changed),
                *new,
            ]

    def _replay(self, draft: Draft) -> bool:
        self._count_ready_rows(draft)
        return replay.replay(draft, self._matches(draft), self._holds.get(draft.loaded, []))

    def _count_ready_rows(self, draft: Draft) -> None:
        # Rows whose parent has moved away count as ready: a rerun of their partition brings the two together.
        excused = {
            (entry.file, check.declared.name)
            for check in draft.checks
            for entry, _ in replay.separated_from_parents(draft, check, self._transaction.moved_parents(check))
        }
        count_ready_rows(draft, self._matches(draft), excused)

    def _holds_needed(self) -> list[tuple[Draft, replay.Hold]]:
        if not self._has_errors():
            with self._failing(self._checks_with_drafts):
                return list(replay.holds_needed(self._drafts))
            self.measured = self._with_faults(self.measured)
        return []

    def _remember_known_orphans(self, draft: Draft) -> None:
        for found in self._findings(draft).values():
            known_rows.remember_orphans(draft, found)

    def _add_owed_rows(self, draft: Draft) -> None:
        if draft.is_dry_run:
            return
        new_entries.add_entries(draft, self._findings(draft), self._loaded_versions.get(draft))
        for check in draft.checks:
            replay.recall_parents(draft, check, self._transaction.moved_parents(check))
        reruns.record_sample(draft)
        readiness.add_up_measures(draft)

    def _measure(self) -> Measured:
        now: dict[Check, Check] = {}

        def with_backlog(draft: Draft) -> None:
            now.update({check: known_rows.with_known_rows_of_other_partitions(draft, check) for check in draft.checks})

        self._for_each_draft(with_backlog)
        children = self.children
        now = {
            check: replace(
                now.get(check, check),
                child=children.get(check.child, check.child),
                parents=[children.get(parent, parent) for parent in check.parents],
            )
            for check in self._checks
            if check not in self._faults
        }
        found = measure(list(now.values()))
        findings = {check: found.findings[current] for check, current in now.items() if current in found.findings}
        faults = Faults({check: found.faults[current] for check, current in now.items() if current in found.faults})
        return self._with_faults(Measured(findings, faults))

    def _with_faults(self, measured: Measured) -> Measured:
        findings = {check: found for check, found in measured.findings.items() if check not in self._faults}
        return Measured(findings, Faults(measured.faults | self._faults))

    def _has_errors(self) -> bool:
        return bool(self._faults or self.measured.faults)

    def _findings(self, draft: Draft) -> dict[str, Findings]:
        findings = self.measured.findings
        return {check.declared.name: findings[check] for check in draft.checks if check in findings}

    @property
    def _checks_with_drafts(self) -> list[Check]:
        return [check for draft in self._drafts for check in draft.checks]

    def _draft_of(self, check: Check) -> Draft | None:
        return next((draft for draft in self._drafts if check in draft.checks), None)

    def _matches(self, draft: Draft) -> dict[str, Match]:
        return {name: found.match for name, found in self._findings(draft).items()}

    def _for_each_draft(self, step: Callable[[Draft], object]) -> list[object]:
        """Run a step for each draft. If it fails, that table's checks get the error, and skip all further steps."""
        values = []
        for draft in (draft for draft in self._drafts if draft.checks[0] not in self._faults):
            with self._failing(draft.checks):
                values.append(step(draft))
        return values

    def _failing(self, checks: Sequence[Check]) -> AbstractContextManager[None]:
        return on_error(partial(self._fail, checks))

    def _fail(self, checks: Sequence[Check], fault: Exception) -> None:
        if isinstance(fault, ConflictError):
            raise fault
        if isinstance(fault, moves.RecallError):
            with ignoring_errors():
                self._transaction.recall(fault.entries)
        if not isinstance(fault, DeclarationError):
            # Another run deletes a file as soon as the ledger no longer lists it.
            if self._transaction.has_changed():
                raise ConflictError
            cause, fault = fault, DeclarationError(f"its backlog cannot be used: {cause_of(fault)}")
            fault.__cause__ = cause
        self._faults.add(fault, *checks)


def _without_this_run(draft: Draft) -> TableLedger:
    return draft.before.with_entries(map(draft.with_counts, draft.before.entries))


def _debt(table: TableLedger, check: Check, draft: Draft) -> Debt:
    own = owed_by_partition(table, check.rule.measure, check=check.declared.name)
    # In a rerun, ignore rows that only wait for another rerun. Otherwise each rerun would fail because of the others.
    is_rerun = any(entry.involves(draft.run.partition) for entry in draft.before.entries) and not draft.is_dry_run
    counted = [owed for owed in own if not (is_rerun and _waits_only_for_a_rerun(owed.item))]
    return Debt(
        [owed.item for owed in own],
        measure=added_up(owed.measure for owed in own) if check.rule.measure else None,
        against_limit=added_up(owed.measure if check.rule.measure else Decimal(owed.item["rows"]) for owed in counted),
        since=min((owed.since for owed in counted), default=None),
    )


def _waits_only_for_a_rerun(owed: OwedItem) -> bool:
    return bool(owed["rerun"]) and owed["ready_rows"] == owed["rows"]

"""One evaluation's dealings with the backlog. They change a draft of the ledger, which counts once it is committed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.backlog import moving
from ordeq_integrity.backlog.account import Account
from ordeq_integrity.backlog.ledger import Batch, Entry, Ledger
from ordeq_integrity.backlog.shelf import Shelf, by_layout
from ordeq_integrity.judge.verdict import Debt
from ordeq_integrity.measure import engines, owed_rows
from ordeq_integrity.measure.engines.base import FILE, OtherColumnsError
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.match import REASON
from ordeq_integrity.measure.source import Check
from ordeq_integrity.result import KNOWN, PENDING


@dataclass(frozen=True)
class Settlement:
    """What changes in the ledger if the run ends well."""

    account: Account
    # Batches with no partition that this run had rows of, by file, with what is left of each.
    remainders: Mapping[str, Batch]
    # The moves into this partition that the run's nodes received, and those that they did not.
    delivered: frozenset[str]
    withheld: frozenset[str]

    def apply(self, ledger: Ledger) -> Ledger:
        account, own = self.account, self.account.within(ledger)
        changes: dict[str, dict[str, object]] = {}
        gone, back = (
            set(self.remainders),
            [rest for file, rest in self.remainders.items() if file in own.files and rest.rows],
        )
        changes |= {
            batch.file: {"is_settled": True} for batch in own.batches if batch.run_id == account.delivery.run_id
        }
        for batch in filter(account.supersedes, account.attempts(ledger)):
            changes[batch.file] = {"nodes": (nodes := account.left_out(batch))}
            gone |= set() if nodes else {batch.file}
        for move in (move for move in account.moves_in(ledger) if not account.left_out(move)):
            if move.file in self.delivered and move.state == "claimed":
                changes[move.file] = {"state": "delivered"}
            elif move.file in self.withheld:
                gone.add(move.file)
                entry = {field.name: getattr(move, field.name) for field in fields(Entry)}
                back.append(
                    Batch(**entry, partition=move.origin, run_id=move.file, is_set_aside=True, is_pending=False)
                )
        return ledger.changed(changes).where(lambda entry: entry.file not in gone).plus(back)


class Visit:
    """For one child."""

    def __init__(self, account: Account, ledger: Ledger, shelf: Shelf) -> None:
        self.account, self._shelf = account, shelf
        self.before = self.draft = account.within(ledger)
        self.loaded = account.checks[0].child
        self.child = (
            self.loaded if self.loaded.has_moves else moving.with_moves(account, self.loaded, self.before, shelf)
        )
        # By file: rows with a parent, and pending ones that have waited too long for theirs.
        self.ready: dict[str, int] = {}
        self._overdue: Counter[str] = Counter()

    def try_keys(self, findings: Mapping[str, Findings], batches: Sequence[Batch] | None = None) -> None:
        """Try the backlog's keys against the parents. `findings` are by the name of their check."""
        batches = self.draft.batches if batches is None else batches
        for check in self.account.checks:
            match = findings[check.blank.name].match
            for alike in by_layout(batch for batch in batches if self.account.check_of(batch) is check):
                stored = self._shelf.get(self.child, alike, labelled=True)
                # Rows that were stored before the key's columns were added or renamed cannot be tried.
                named = [part for part in (*check.rule.keys, check.rule.at) if isinstance(part, str)]
                if not replace(stored, from_table=self.child.from_table).has(named):
                    continue
                waiting, aged = Counter[str](), Counter[str]()
                for path, reason, rows in owed_rows.count_waiting(match, stored):
                    waiting[_stem(path)] += rows
                    aged[_stem(path)] += rows * (reason != PENDING and check.rule.grace is not None)
                for batch in alike:
                    self.ready[batch.file] = batch.rows - waiting[_stem(batch.file)]
                    self._overdue[batch.file] = aged[_stem(batch.file)] * batch.is_pending
        self.draft = self.with_ready_rows(self.draft)

    def with_ready_rows(self, ledger: Ledger) -> Ledger:
        stale = (batch for batch in ledger.batches if self.ready.get(batch.file, batch.ready_rows) != batch.ready_rows)
        return ledger.changed({batch.file: {"ready_rows": self.ready[batch.file]} for batch in stale})

    def replay(self, findings: Mapping[str, Findings]) -> bool:
        """Add the rows that are ready to the child. Tells whether there were any."""
        if not (self.account.delivery.saves and any(check.rule.replay for check in self.account.checks)):
            return False
        matches, moved = {name: found.match for name, found in findings.items()}, []
        for batches in self.account.may_replay(self.draft).values():
            if not any(batch.ready_rows for batch in batches):
                continue
            # Rows that the child could no longer hold stay, and their partition is named to run again.
            with suppress(OtherColumnsError):
                self.child.engine.appended(self._shelf.get(self.child, batches[:1]).engine)
                moves, left = moving.replay(self.account, self.child, matches, batches, self._shelf)
                self.draft = self.draft.where(lambda entry, taken=batches: entry not in taken).plus(left, moves)  # type: ignore[misc]
                moved += moves
        for moves in by_layout(moved):
            self.child = moving.with_rows(self.child, self._shelf.get(self.child, moves))
        return bool(moved)

    def settlement(self, findings: Mapping[str, Findings]) -> Settlement:
        remainders = {file: rest for check in self.account.checks for file, rest in self._remainders(check).items()}
        self.try_keys(findings, [batch for batch in remainders.values() if batch.rows])
        moves = self.account.moves_in(self.draft)
        return Settlement(
            self.account,
            {file: replace(rest, ready_rows=self.ready.get(rest.file, 0)) for file, rest in remainders.items()},
            delivered=frozenset(move.file for move in moves if move.state != "recalled"),
            withheld=frozenset(move.file for move in moves if move.state == "recalled"),
        )

    def _remainders(self, check: Check) -> dict[str, Batch]:
        """Rows of runs with no partition are known again by their values alone."""
        account, remainders = self.account, {}
        earlier = [b for b in self.draft.batches if b.partition is None and b.run_id != account.delivery.run_id]
        for alike in by_layout(b for b in earlier if account.check_of(b) is check and not account.left_out(b)):
            rows = moving.same_rows(account, self.child.original or self.child)
            with suppress(OtherColumnsError):
                stored = rows.of_stored(self._shelf.get(self.child, alike, labelled=True))
                again = engines.pin(rows.among(rows.of_child(check.rule.where), stored))
                touched = set(map(_stem, engines.fetch(rows.among(stored, again).select(FILE).unique()).to_series()))
                for batch in (batch for batch in alike if _stem(batch.file) in touched):
                    rest = rows.without(rows.of_stored(self._shelf.get(self.child, [batch])), again)
                    remainders[batch.file] = replace(batch, **self._shelf.put(rows.as_stored(rest)))
        return remainders

    def debt(self, check: Check, findings: Findings, settlement: Settlement, *, goes_on: bool) -> Debt:
        """What the check owes once this run has ended well, or as things stand if the run delivers nothing."""
        account, after = self.account, settlement.apply(self.draft)

        def is_its_own(entry: Entry) -> bool:
            return account.check_of(entry) is check

        overdue = Counter[str | None]()
        for batch in after.where(is_its_own).batches:
            overdue[batch.partition] += self._overdue[batch.file]
        if not (goes_on and account.delivery.saves):
            return Debt(_by_partition(self.with_ready_rows(self.before).where(is_its_own), overdue), 0)
        owed = _by_partition(after.where(is_its_own), overdue)
        if rows := sum(owed_by_reason(findings).values()):
            partition = account.delivery.partition
            if (here := next((each for each in owed if each["partition"] == partition), None)) is None:
                here = {"partition": partition, "rows": 0, "ready_rows": 0, "overdue_rows": 0, "ended_well": True}
                owed.append(here)
            here["rows"] += rows
        replayed = sum(move.rows for move in self.draft.where(is_its_own).moves if move.file in settlement.delivered)
        return Debt(owed, replayed)

    def shelve(self, findings: Findings) -> list[Batch]:
        """Store the rows that this run takes from the totals."""
        match, delivery, batches = findings.match, self.account.delivery, []
        owed = owed_by_reason(findings) if delivery.saves else {}
        for is_pending in (False, True):
            if reasons := [reason for reason in owed if (reason == PENDING) == is_pending]:
                rows = match.child.hand_back(findings.explained.filter(nw.col(REASON).is_in(reasons)), {})
                batch = Batch(
                    **self._shelf.put(rows, expected=sum(owed[reason] for reason in reasons)),
                    **self.account.entry_for(match.check),
                    partition=delivery.partition,
                    run_id=delivery.run_id,
                    is_set_aside=match.rule.on_orphans == "quarantine",
                    is_pending=is_pending,
                )
                batches.append(batch)
        return batches


def owed_by_reason(findings: Findings) -> dict[str, int]:
    repairs = findings.match.rule.repairs
    return {why: rows for why, rows in findings.reasons.items() if why == PENDING or (repairs and why != KNOWN)}


def _by_partition(ledger: Ledger, overdue: Counter[str | None]) -> list[dict[str, Any]]:
    listed = ("partition", "rows", "ready_rows", "ended_well")
    return [
        {name: getattr(owed, name) for name in listed} | {"overdue_rows": overdue[owed.partition]}
        for owed in ledger.owed()
    ]


def _stem(path: str) -> str:
    """A batch's name, from its file or from a part within that."""
    return path.replace("\\", "/").rpartition("backlog/")[2].partition(".parquet")[0]

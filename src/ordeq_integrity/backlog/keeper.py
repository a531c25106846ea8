"""Keeps one run's place in the backlog, from its first check to its end.

A run commits twice. Before its nodes go on, it enters the rows that it takes, claims those that it replays, and
unsettles what earlier runs of its partition left. When it has ended well, it settles. Wherever it dies, the ledger
claims no more than is sure.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from hashlib import sha256

from ordeq_integrity.backlog.account import Account, Delivery
from ordeq_integrity.backlog.ledger import Batch, Ledger, Move, read_ledger, update_ledger
from ordeq_integrity.backlog.moving import RecallError
from ordeq_integrity.backlog.shelf import Shelf
from ordeq_integrity.backlog.visit import Settlement, Visit
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.source import Check
from ordeq_integrity.store.files import Lease, TakenError
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder
from ordeq_integrity.text import shown


class OvertakenError(Exception):
    """Another run changed what this one had read, so it must read it again."""


class Keeper:
    def __init__(self, folder: ResultsFolder, delivery: Delivery) -> None:
        self._folder, self._delivery = folder, delivery
        self._shelf = Shelf(folder, delivery.run_id)
        self._exits = ExitStack()
        self._leases: dict[str, Lease] = {}
        self._settlements: list[Settlement] = []
        # The files that are in the ledger or may yet be.
        self._kept: set[str] = set()

    def read(self) -> Ledger:
        return read_ledger(self._folder, self._delivery.partition)

    def _update(self, change: Callable[[Ledger], Ledger]) -> None:
        self._confirm_leases()
        update_ledger(self._folder, change, self._delivery.partition)

    def _confirm_leases(self) -> None:
        for lease in self._leases.values():
            lease.confirm()

    def visit(self, checks: Sequence[Check], ledger: Ledger) -> Visit | None:
        """`checks` are on one child. None if the backlog has nothing to do with it."""
        account = Account(self._delivery, checks)
        if not (account.within(ledger).files or any(c.rule.repairs or c.rule.grace is not None for c in checks)):
            return None
        # Until the lease was had, another run of this partition may have ended.
        if self._delivery.saves and self._delivery.partition and self._lease(account) and self.read() != ledger:
            raise OvertakenError
        try:
            return Visit(account, ledger, self._shelf)
        except RecallError as error:
            if self._delivery.saves:
                recalled = {move.file: {"state": "recalled"} for move in error.moves}
                self._update(lambda ledger: ledger.changed(recalled))
            raise

    def _lease(self, account: Account) -> bool:
        """Of two runs that write the same outputs at once, there is no telling whose are left. True if it is new."""
        blank, partition = account.checks[0].blank, self._delivery.partition
        outputs = repr([partition, blank.module, blank.child, sorted(account.route.nodes)])
        if (name := f"{BACKLOG}/leases/{sha256(outputs.encode()).hexdigest()[:24]}") in self._leases:
            return False
        try:
            self._leases[name] = self._exits.enter_context(self._folder.files.lease(name))
        except TakenError:
            raise DeclarationError(
                f"another run of partition {shown(partition)} is under way; try again later"
            ) from None
        return True

    def note_ready_rows(self, visits: Sequence[Visit]) -> None:
        """All that a run which goes no further leaves in the ledger."""
        if any(visit.with_ready_rows(visit.before) != visit.before for visit in visits):
            self._update(lambda ledger: reduce(lambda each, visit: visit.with_ready_rows(each), visits, ledger))

    def commit(self, visits: Mapping[Visit, Settlement], taken: Mapping[Visit, Sequence[Batch]]) -> None:
        """Raises `OvertakenError`, and changes nothing, if the run has not got the rows that it should have."""
        if not self._delivery.saves:
            self.note_ready_rows(list(visits))
            return
        if busy := [visit for visit in visits if visit.before.files or taken[visit]]:
            files = {
                entry.file
                for visit in busy
                for entry in (*taken[visit], *visits[visit].remainders.values())
                if entry.rows
            }
            files |= {file for visit in busy for file in visit.draft.files}
            # Until the store has answered, the change may or may not have been made.
            kept, self._kept = self._kept, self._kept | files
            try:
                self._update(lambda ledger: reduce(lambda each, v: _with_visit(each, v, taken[v]), busy, ledger))
            except OvertakenError:
                self._kept = kept
                raise
            self._settlements += [visits[visit] for visit in busy]

    def settle(self) -> None:
        """The run has ended well."""
        if not self._settlements:
            self._confirm_leases()
        else:
            self._update(lambda ledger: reduce(lambda each, s: s.apply(each), self._settlements, ledger))

    def close(self, *, has_settled: bool) -> None:
        unused = set() if has_settled else {b.file for each in self._settlements for b in each.remainders.values()}
        with self._exits:
            self._shelf.discard(but=self._kept - unused)


def _with_visit(ledger: Ledger, visit: Visit, taken: Sequence[Batch]) -> Ledger:
    account, before, draft = visit.account, visit.before.files, visit.draft.files
    if any(entry.file in ledger.files for entry in (*taken, *visit.draft.where(lambda e: e.file not in before).moves)):
        # The store made this very change, though its answer was lost.
        return ledger
    new = visit.draft.where(lambda entry: entry.file not in before)
    watched = {account.delivery.partition, *(move.origin for move in new.moves)} - {None}
    if _essence(account.within(ledger), watched) != _essence(visit.before, watched):
        raise OvertakenError
    ledger = ledger.where(lambda entry: entry.file not in before - draft).plus([*new.batches, *taken], new.moves)
    unsure = {
        batch.file: {"is_settled": False} if account.supersedes(batch) else {"is_shared": True}
        for batch in account.attempts(ledger)
    }
    return visit.with_ready_rows(ledger.changed(unsure))


def _essence(ledger: Ledger, partitions: set[str | None]) -> tuple[list[Batch], list[Move]]:
    batches = [replace(batch, ready_rows=0) for batch in ledger.batches if batch.partition in partitions]
    moves = [move for move in ledger.moves if not partitions.isdisjoint([move.origin, move.target])]
    return batches, [move if move.state == "recalled" else replace(move, state="claimed") for move in moves]

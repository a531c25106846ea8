"""Measures checks together with their backlog: the rows that have moved, and those that are ready to."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ordeq_integrity.backlog.keeper import Keeper, OvertakenError
from ordeq_integrity.backlog.visit import Settlement, Visit
from ordeq_integrity.errors import DeclarationError, attempt
from ordeq_integrity.judge.verdict import Debt
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import Measured, grouped_by, measure
from ordeq_integrity.text import cause_of


class Round:
    """One try, on the ledger as it stood when this was made. Raises `OvertakenError` if that no longer holds."""

    def __init__(self, checks: Sequence[Check], keeper: Keeper) -> None:
        self._keeper, self._ledger = keeper, attempt(keeper.read)
        self._visits: list[Visit] = []
        self._settlements: dict[Visit, Settlement] = {}
        self._faults: dict[Check, Exception] = {}
        for on_child in grouped_by((check for check in checks if check.has_backlog), lambda check: check.child):
            visit = (
                self._ledger if isinstance(self._ledger, Exception) else attempt(keeper.visit, on_child, self._ledger)
            )
            if isinstance(visit, Exception):
                self._fail(on_child, visit)
            elif visit:
                self._visits.append(visit)
        self.measured = self._measure(checks)

    @property
    def children(self) -> Mapping[Source, Source]:
        """The tables to which rows have moved, or from which."""
        return {visit.loaded: visit.child for visit in self._visits if visit.child is not visit.loaded}

    def _measure(self, checks: Sequence[Check]) -> Measured:
        """Rows that are replayed may be the parents of others, so this goes on until none are."""
        while True:
            now = {
                check: replace(check, child=self._now(check.child), parents=list(map(self._now, check.parents)))
                for check in checks
                if check not in self._faults
            }
            found = measure(list(now.values()))
            measured = {check: self._faults.get(check) or found[now[check]] for check in checks}
            if any(isinstance(each, Exception) for each in measured.values()):
                return measured
            if not [visit for visit in self._visits if self._replays(visit, measured)]:
                return measured | self._faults

    def _now(self, source: Source) -> Source:
        return self.children.get(source, source)

    def _replays(self, visit: Visit, measured: Measured) -> bool:
        def try_and_replay() -> bool:
            visit.try_keys(findings := _findings_of(visit, measured))
            if visit.replay(findings):
                return True
            self._settlements[visit] = visit.settlement(findings)
            return False

        if isinstance(replayed := attempt(try_and_replay), Exception):
            self._fail(visit.account.checks, replayed)
        return replayed is True

    def _fail(self, checks: Sequence[Check], fault: Exception) -> None:
        if isinstance(fault, OvertakenError):
            raise fault
        if not isinstance(fault, DeclarationError):
            # A file goes as soon as the ledger lets go of it.
            if not isinstance(self._ledger, Exception) and attempt(self._keeper.read) != self._ledger:
                raise OvertakenError
            cause, fault = fault, DeclarationError(f"its backlog cannot be used: {cause_of(fault)}")
            fault.__cause__ = cause
        self._faults |= dict.fromkeys(checks, fault)

    def debt(self, check: Check, *, goes_on: bool) -> Debt | None:
        visit = next((visit for visit in self._settlements if check in visit.account.checks), None)
        found = self.measured[check]
        if visit is None or isinstance(found, Exception):
            return None
        return visit.debt(check, found, self._settlements[visit], goes_on=goes_on)

    def commit(self) -> None:
        """Enter this run's rows, as its nodes are about to go on."""
        taken = {
            visit: [batch for found in _findings_of(visit, self.measured).values() for batch in visit.shelve(found)]
            for visit in self._visits
        }
        self._keeper.commit(self._settlements, taken)

    def give_up(self) -> None:
        self._keeper.note_ready_rows(self._visits)


def _findings_of(visit: Visit, measured: Measured) -> dict[str, Findings]:
    return {check.blank.name: found for check in visit.account.checks if isinstance(found := measured[check], Findings)}

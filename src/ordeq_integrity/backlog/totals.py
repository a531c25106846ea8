"""The one account of the totals. `status`, its JSON, the report and the alerts are all views of it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ordeq_integrity.backlog.ledger import Entry, Ledger
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.backlog.problems import Advisor, Problem
from ordeq_integrity.backlog.summary import Owed, added_up, counted_once
from ordeq_integrity.errors import DeclarationError, ignoring_errors
from ordeq_integrity.identity.partition import Partition, days_between, missing_days, series_of, time_of
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import CountedRows, StoredOrphans
from ordeq_integrity.store.folder import OutputDir, ResultsFolder
from ordeq_integrity.store.partition_record import Failure, LossKind, PartitionRecord, undelivered_rows
from ordeq_integrity.store.run_files import read_run
from ordeq_integrity.store.run_index import RunIndex, read_index
from ordeq_integrity.text import in_one_format, shown

PartitionState = Literal["complete", "incomplete", "stopped", "crashed", "unfinished", "not run"]
# The sum of each `measure` column, or None if it is not known. If two tables have that column, it is `table.column`.
Measure = dict[str, Decimal | None]


@dataclass(frozen=True, kw_only=True)
class LostRows:
    """Rows that are not owed, but that a join may have lost."""

    kind: LossKind
    check: str
    rows: int
    measure: Measure
    # Partitions that checked the same version of the child have found the same rows.
    child_version: str | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class PartitionStatus:
    # None stands for all runs that named no partition, or for the rows of `stored_table`.
    partition: Partition | None
    state: PartitionState
    # The rows that the totals lack. None if that is not known.
    rows: int | None
    measure: Measure = field(default_factory=dict)
    # Why it is not complete, and what to do.
    problems: list[Problem] = field(default_factory=list)
    # True if `backlog --ready` lists it.
    is_ready: bool = False
    # The run that left the partition stopped, crashed or unfinished, or that makes it run again.
    failure: Failure | None = None
    # Set if this is no partition, but the orphans in a stored table. They may belong to any partition.
    stored_table: str | None = None

    # The rest does not change the state.
    lost: list[LostRows] = field(default_factory=list)
    # Rows that are in the totals, but under an unknown member.
    unknown_member_rows: int = 0
    # The days that have no run, since the previous day of its series that has one.
    days_not_run_before: list[Partition] = field(default_factory=list)
    no_row_was_checked: bool = False

    @property
    def name(self) -> str:
        if self.stored_table:
            return f"stored rows of {self.stored_table}"
        return self.partition or "runs with no partition"

    @property
    def has_no_totals(self) -> bool:
        return self.failure is not None and not self.failure.follows_good_run


class Account(Struct, frozen=True):
    # Oldest first. Empty if no pipeline has run.
    statuses: list[PartitionStatus]
    # The partitions to run again, in the right order.
    reruns: list[str]
    owed: list[Owed]


def status(
    output_dir: OutputDir = None, *, partition: str | None = None, month: str | None = None
) -> list[PartitionStatus]:
    """Return each partition's state, oldest first. `partition` is a pattern for the names to include.

    `month`, such as "2026-12", selects the partitions with a date in that month, and adds the days that have not run.

    >>> [each.partition for each in status(month="2026-12") if each.state != "complete"]
    ['2026-12-03']
    """
    return matching(status_of(ResultsFolder(output_dir), option="output_dir="), partition, month)


def status_of(folder: ResultsFolder, *, option: str = "--out") -> list[PartitionStatus]:
    """Return each partition's state. `option` is how the user can name another folder."""
    if not (statuses := read_account(folder).statuses):
        raise DeclarationError(f"no pipeline has run in {folder.location}; name the results folder with {option}")
    return statuses


def read_account(folder: ResultsFolder) -> Account:
    index, ledger = read_index(folder), read_ledger(folder) or Ledger()
    records = {each.name: _with_unfinished_rows(each, folder) for each in index.partitions.in_order(folder.files)}
    owed = _owed_entries(ledger)
    for name, entries in owed.items():
        # A partition from version 0.2 may be known only from its owed rows, if its runs have expired.
        records.setdefault(name, PartitionRecord(name=name, first_run=entries[0].order))
    advisor, measures = Advisor(folder, index, ledger, list(records.values())), _Measures(index)
    # A check of the stored rows has counted the rows that it let through in each partition again.
    recounted = {each.check for each in index.stored_orphans if not each.stops}
    statuses = [
        _status(record, owed.get(record.name, []), recounted, advisor, measures)
        for record in sorted(records.values(), key=lambda each: (time_of(each.name), each.first_run))
    ]
    downstream = _downstream_series(list(records.values()))
    statuses = [
        replace(each, no_row_was_checked=False) if series_of(each.partition) in downstream else each
        for each in statuses
    ]
    statuses += [_stored_status(each, advisor, measures) for each in index.stored_orphans]
    return Account(_with_days_not_run(list(map(measures.labelled, statuses))), advisor.reruns, advisor.owed)


def matching(
    statuses: Iterable[PartitionStatus], pattern: str | None, month: str | None = None
) -> list[PartitionStatus]:
    """Select partitions. Orphans in a stored table are added to any selection, as they may belong to it."""

    def is_selected(name: str | None) -> bool:
        return pattern in (None, name) or fnmatchcase(name or "", pattern or "")

    def with_selected_days(status: PartitionStatus) -> PartitionStatus:
        days = list(filter(is_selected, status.days_not_run_before))
        return status if days == status.days_not_run_before else replace(status, days_not_run_before=days)

    every = list(statuses)
    partitions = [each for each in every if not each.stored_table]
    found = [
        with_selected_days(each)
        for each in (partitions if month is None else _in_month(partitions, month))
        if is_selected(each.partition)
    ]
    return found + [each for each in every if each.stored_table and (found or not pattern)]


def _in_month(statuses: Sequence[PartitionStatus], month: str) -> list[PartitionStatus]:
    if not re.fullmatch(r"(19|20)[0-9]{2}-(0[1-9]|1[0-2])", month):
        raise DeclarationError(f"give the month as in 2026-12, not as {shown(month)}")
    found = [
        replace(each, days_not_run_before=[]) for each in statuses if each.partition and each.partition.month == month
    ]
    found += map(not_run, missing_days(month, [each.partition for each in found if each.partition]))
    return sorted(found, key=lambda each: time_of(each.partition))


def not_run(day: Partition) -> PartitionStatus:
    problem = Problem(cause="no run has started, or all were refused", next_step="Run it, if it has data.")
    return PartitionStatus(partition=day, state="not run", rows=None, problems=[problem])


def _downstream_series(records: Sequence[PartitionRecord]) -> set[str]:
    """Return the series that never had a key, and that read what another series saves. They have no rows to check."""
    with_keys = {series_of(each.name) for each in records if each.has_keys}
    newest = {series_of(each.name): each for each in records if each.checked_tables == []}

    def reads_another_series(reader: PartitionRecord) -> bool:
        sources = {source for output in reader.outputs for source in output.sources}
        others = (each for each in reversed(records) if series_of(each.name) != series_of(reader.name))
        return any(table.is_read_at(source) for each in others for table in each.tables for source in sources)

    return {series for series, record in newest.items() if series not in with_keys and reads_another_series(record)}


def _owed_entries(ledger: Ledger) -> dict[Partition | None, list[Entry]]:
    owed = defaultdict[Partition | None, list[Entry]](list)
    for table in ledger.tables:
        own = defaultdict[Partition | None, list[Entry]](list)
        for entry in (entry for entry in table.entries if entry.is_open):
            own[entry.owed_by].append(entry)
        for name, entries in own.items():
            owed[name] += counted_once(entries)
    return owed


def _with_unfinished_rows(record: PartitionRecord, folder: ResultsFolder) -> PartitionRecord:
    """A run that was killed has recorded its counts only in its own file."""

    def counted(failure: Failure) -> Failure:
        with ignoring_errors():
            if failure.ending == "unfinished" and (run := read_run(folder, failure.run_id)):
                return replace(failure, loaded=undelivered_rows(run) or failure.loaded)
        return failure

    return replace(record, failures=list(map(counted, record.failures))) if record.failures else record


def _status(
    record: PartitionRecord, entries: Sequence[Entry], recounted: set[str], advisor: Advisor, measures: "_Measures"
) -> PartitionStatus:
    lacking = [
        CountedRows(check=entry.causes[0].qualified_name, rows=entry.rows, sums=entry.amounts)
        for entry in entries
        if not entry.is_in_totals
    ]
    failure = next((each for each in reversed(record.failures) if each.is_own_run), None)
    failure = failure or next(reversed(record.failures), None)
    rows: int | None = sum(each.rows for each in lacking)
    measure = measures.added_up(lacking, record.name)
    if failure and not failure.follows_good_run:
        # No run has succeeded, so all the rows that it loaded are missing. One child may be made from another.
        loaded = next((each.loaded for each in reversed(record.failures) if each.loaded), [])
        rows, measure = max((each.rows for each in loaded), default=None), measures.largest(loaded, record.name)
    problems = advisor.problems_of(record, failure, lacks_rows=bool(lacking))
    state: PartitionState = "incomplete" if lacking or problems else "complete"
    if failure and failure.ending in ("stopped", "crashed", "unfinished"):
        state = failure.ending
    return PartitionStatus(
        partition=record.name,
        state=state,
        rows=rows,
        measure=measure,
        problems=problems,
        is_ready=advisor.is_ready(record.name),
        failure=failure,
        lost=[
            _lost(each.kind, each, measures.added_up([each], record.name), each.child_version)
            for each in record.losses
            if not (each.kind == "let through" and each.check in recounted)
        ],
        unknown_member_rows=sum(entry.rows for entry in entries if entry.is_in_totals),
        no_row_was_checked=record.checked_tables == [],
    )


def _stored_status(orphans: StoredOrphans, advisor: Advisor, measures: "_Measures") -> PartitionStatus:
    measure = measures.added_up([orphans], None)
    status = PartitionStatus(partition=None, stored_table=measures.table_of(orphans, None), state="complete", rows=0)
    if not orphans.stops:
        return replace(status, lost=[_lost("let through", orphans, measure)])
    problem = advisor.problem_of_stored_rows(orphans)
    return replace(status, state="incomplete", rows=orphans.rows, measure=measure, problems=[problem])


def _lost(kind: LossKind, counted: CountedRows, measure: Measure, child_version: str | None = None) -> LostRows:
    check = counted.check.partition(":")[2]
    return LostRows(kind=kind, check=check, rows=counted.rows, measure=measure, child_version=child_version)


def _with_days_not_run(statuses: list[PartitionStatus]) -> list[PartitionStatus]:
    by_series = defaultdict[str, list[Partition]](list)
    for name in (each.partition for each in statuses if each.partition and each.partition.day):
        by_series[name.series].append(name)
    gaps: dict[Partition | None, list[Partition]] = {
        later: days
        for names in by_series.values()
        for earlier, later in pairwise(names)
        if (days := days_between(earlier, later))
    }
    return [
        replace(each, days_not_run_before=gaps[each.partition]) if each.partition in gaps else each for each in statuses
    ]


class _Measures:
    """Keeps each table's sums apart. They are named `table.column` until `labelled` has seen all of them."""

    def __init__(self, index: RunIndex) -> None:
        self._index = index
        self._columns: dict[str, str] = {}
        self._tables = defaultdict[str, set[str]](set)
        # For each sum's name, a zero with as many decimals as its most precise value has.
        self._zeros: dict[str, Decimal | None] = {}

    def table_of(self, counted: CountedRows, partition: Partition | None) -> str:
        known = self._index.check_named(counted.check, partition)
        return known.child if known else counted.check.partition(":")[2]

    def added_up(self, parts: Iterable[CountedRows], partition: Partition | None) -> Measure:
        return {name: added_up(sums) for name, sums in self._by_name(parts, partition).items()}

    def largest(self, parts: Iterable[CountedRows], partition: Partition | None) -> Measure:
        by_name = self._by_name(parts, partition)
        return {
            name: max(sums, key=lambda total: -1 if total is None else abs(total)) for name, sums in by_name.items()
        }

    def labelled(self, status: PartitionStatus) -> PartitionStatus:
        if not (status.measure or status.lost):
            return status
        lost = [replace(each, measure=self._labelled(each.measure)) for each in status.lost]
        return replace(status, measure=self._labelled(status.measure), lost=lost)

    def _by_name(self, parts: Iterable[CountedRows], partition: Partition | None) -> dict[str, list[Decimal | None]]:
        found = defaultdict[str, list[Decimal | None]](list)
        for part in parts:
            table = self.table_of(part, partition)
            for column, total in part.sums.items():
                name = f"{table}.{column}" if table else column
                found[name].append(total)
                self._columns[name] = column
                self._tables[column].update(filter(None, [table]))
                self._zeros[name] = in_one_format([Decimal(0), self._zeros.get(name), total])[0]
        return found

    def _labelled(self, measure: Measure) -> Measure:
        labelled = {}
        for name, total in measure.items():
            column = self._columns[name]
            labelled[name if len(self._tables[column]) > 1 else column] = in_one_format([total, self._zeros[name]])[0]
        return labelled

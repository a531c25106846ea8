"""Reports whether the totals in a results folder are complete, and lists the keys that the parents lack."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any, Literal

from ordeq_integrity.backlog.ledger import Entry, Ledger
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.backlog.summary import added_up, counted_once
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import Partition, missing_days
from ordeq_integrity.result.fields import Key
from ordeq_integrity.store.folder import OutputDir, ResultsFolder
from ordeq_integrity.store.key_table import KeyRows, KeyTable, PartitionKeys, find_keys
from ordeq_integrity.store.partitions import Failure, PartitionRecord, list_partitions
from ordeq_integrity.text import shown

PartitionState = Literal["complete", "incomplete", "stopped", "crashed", "unfinished", "not run"]


@dataclass(frozen=True, kw_only=True)
class PartitionStatus:
    # None stands for all runs that named no partition.
    partition: Partition | None
    state: PartitionState
    # The rows that the totals lack, and their sum for each `measure` column. None where that is not known.
    rows: int | None
    measure: dict[str, Decimal | None] = field(default_factory=dict)
    # Rows that are in the totals, but under an unknown member.
    unknown_member_rows: int = 0
    # The run that left the partition stopped, crashed, unfinished or overwritten.
    failure: Failure | None = None
    # The later partitions that have taken its rows for replay, but have not succeeded yet.
    waits_for: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MissingKey:
    key: Key
    rows: int
    measure: Decimal | None
    since: datetime
    # Rises with each key that is added to the list.
    listed_at: int = field(default=0, repr=False, compare=False)


@dataclass(frozen=True)
class MissingKeys(Sequence[MissingKey]):
    """A list of keys, largest first."""

    columns: list[str]
    keys: list[MissingKey]
    # False if more keys are missing than were recorded.
    is_whole: bool

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.keys[index]


def status(
    output_dir: OutputDir = None, *, partition: str | None = None, month: str | None = None
) -> list[PartitionStatus]:
    """Return each partition's state, oldest first. `partition` is a pattern for the names to include.

    `month`, such as "2026-12", selects the partitions with a date in that month, and adds the days that have not run.

    >>> [each.partition for each in status(month="2026-12") if each.state != "complete"]
    ['2026-12-03']
    """
    return matching(status_of(ResultsFolder(output_dir), option="output_dir="), partition, month)


def missing(name: str, output_dir: OutputDir = None) -> MissingKeys:
    """List the keys that a check's parent still lacks: those of owed rows, of stopped partitions and of the latest run.

    >>> [(each.key, each.rows) for each in missing("orders_product")]
    [({'product_id': 'P9'}, 2)]
    """
    return missing_in(ResultsFolder(output_dir), name)


def status_of(folder: ResultsFolder, *, option: str = "--out") -> list[PartitionStatus]:
    """Return each partition's state. `option` is how the user can name another folder."""
    partitions = {each.name: each for each in list_partitions(folder)}
    owed: dict[Partition | None, list[Entry]] = {}
    targets: dict[str | None, set[str]] = {}
    for table in (read_ledger(folder) or Ledger()).tables:
        own: dict[Partition | None, list[Entry]] = {}
        for entry in (entry for entry in table.entries if entry.is_open):
            own.setdefault(entry.owed_by, []).append(entry)
            if entry.state == "claimed" and entry.target:
                targets.setdefault(entry.partition, set()).add(entry.target)
        for name, entries in own.items():
            owed.setdefault(name, []).extend(counted_once(entries))
            # A partition from version 0.2 may be known only from its owed rows, if its runs have expired.
            partitions.setdefault(name, PartitionRecord(name=name, first_run=entries[0].order))
    if not partitions:
        raise DeclarationError(f"no pipeline has run in {folder.location}; name the results folder with {option}")
    ordered = sorted(partitions.values(), key=lambda each: each.first_run)
    return [_status(each, owed.get(each.name, []), sorted(targets.get(each.name, ()))) for each in ordered]


def matching(
    statuses: Iterable[PartitionStatus], pattern: str | None, month: str | None = None
) -> list[PartitionStatus]:
    found = [
        each
        for each in statuses
        if pattern in (None, each.partition) or fnmatchcase(each.partition or "", pattern or "")
    ]
    if month is None:
        return found
    if not re.fullmatch(r"(19|20)[0-9]{2}-(0[1-9]|1[0-2])", month):
        raise DeclarationError(f"give the month as in 2026-12, not as {shown(month)}")
    found = [each for each in found if each.partition and each.partition.month == month]
    absent = missing_days(month, [each.partition for each in found if each.partition])
    found += [PartitionStatus(partition=name, state="not run", rows=None) for name in absent]
    return sorted(found, key=lambda each: each.partition.sortable_time if each.partition else "")


def _status(partition: PartitionRecord, entries: Sequence[Entry], waits_for: list[str]) -> PartitionStatus:
    lacking = [entry for entry in entries if not entry.is_in_totals]
    columns = dict.fromkeys(column for entry in lacking for column in entry.amounts)
    rows: int | None = sum(entry.rows for entry in lacking)
    measure = {
        column: added_up(each.amounts[column] for each in lacking if column in each.amounts) for column in columns
    }
    own_failures = [each for each in partition.failures if not each.is_from_earlier_partition]
    failure = (own_failures or partition.failures)[-1] if partition.failures else None
    if failure and not failure.follows_good_run:
        # No run has succeeded, so all the rows that it loaded are missing.
        counted = next((each for each in reversed(partition.failures) if each.rows is not None), failure)
        rows, measure = counted.rows, dict(counted.measure)
    state: PartitionState = "incomplete" if lacking or failure or waits_for else "complete"
    if failure and failure.ending != "overwritten" and failure.ending != "outdated":
        state = failure.ending
    return PartitionStatus(
        partition=partition.name,
        state=state,
        rows=rows,
        measure=measure,
        unknown_member_rows=sum(entry.rows for entry in entries if entry.is_in_totals),
        failure=failure,
        waits_for=waits_for,
    )


def missing_in(folder: ResultsFolder, name: str) -> MissingKeys:
    """List a check's missing keys. `name` is the check's name, or `module:name`."""
    ledger = read_ledger(folder) or Ledger()
    check = _table_of(folder, ledger, name)
    entries = (entry for table in ledger.tables for entry in table.entries if entry.is_open)
    owing = {entry.owed_by for entry in entries if any(cause.check == check.name for cause in entry.causes)}
    failed = {each.name for each in list_partitions(folder) if each.failures}
    current = {"backlog": owing, "stopped": failed}
    groups = [each for each in check.missing if each.partition in current.get(each.origin, [each.partition])]
    keys = [
        MissingKey(
            dict(zip(check.on, json.loads(counts[0].key), strict=True)),
            sum(each.rows for each in counts),
            added_up(each.amount for each in counts),
            min(each.since for each in counts),
            min(each.listed_at for each in counts),
        )
        for counts in _by_key(groups)
    ]
    keys.sort(key=lambda each: (-abs(each.measure or Decimal(0)), -each.rows, repr(each.key)))
    return MissingKeys(check.on, keys, all(group.is_whole for group in groups))


def _by_key(groups: Iterable[PartitionKeys]) -> Iterator[list[KeyRows]]:
    """Return each key's counts, one for each partition.

    A partition that owes rows, and whose rerun was stopped, lists the same rows twice. The larger count is used.
    """
    # Compare keys as text, because a CSV file's 7 can be a number on one day and text on another.
    found: dict[tuple[str, ...], dict[str | None, KeyRows]] = {}
    for group in sorted(groups, key=lambda group: group.origin == "latest"):
        for each in group.key_rows():
            by_partition = found.setdefault(tuple(map(str, json.loads(each.key))), {})
            # `check --checks` without a partition may see the same rows that a partition loaded.
            is_unnamed = group.origin == "latest" and group.partition is None
            name = next(iter(by_partition), None) if is_unnamed else group.partition
            by_partition[name] = max(each, by_partition.get(name, each), key=lambda key: key.rows)
    return (list(by_partition.values()) for by_partition in found.values())


def _table_of(folder: ResultsFolder, ledger: Ledger, name: str) -> KeyTable:
    found = [table for table in find_keys(folder, name) if table.on]
    if len(found) > 1:
        names = ", ".join(sorted(each.qualified_name for each in found))
        raise DeclarationError(f"several checks are named {shown(name)}; give one of {names}")
    if found:
        return found[0]
    from ordeq_integrity.backlog.unlisted_keys import keys_without_a_list

    return keys_without_a_list(folder, ledger, name)

"""Summarises what each check owes for each partition, and what will deliver it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal, localcontext

from msgspec import Struct

from ordeq_integrity.backlog.ledger import Cause, Entry, TableLedger
from ordeq_integrity.identity.partition import Partition, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result.fields import OwedItem
from ordeq_integrity.store.partition_record import PartitionRecord, newest_saves
from ordeq_integrity.text import MOST_LISTED, qualified_name


class Owed(Struct, frozen=True, kw_only=True):
    """What one check owes for one partition."""

    name: str
    module: str | None
    partition: Partition | None
    measure: Decimal | None
    since: datetime
    # The rows whose key is null, so that no parent can arrive.
    null_key_rows: int
    # As `Result.backlog` has it.
    item: OwedItem

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.module, self.name)


def owed_by_partition(table: TableLedger, measure: str | None = None, *, check: str | None = None) -> list[Owed]:
    """List what the table owes, oldest partition first. A row that breaks two keys is listed under both."""
    groups: dict[tuple[str, str | None, str | None], list[tuple[Cause, Entry]]] = {}
    for entry in sorted((entry for entry in table.entries if entry.is_open), key=lambda entry: entry.position):
        for cause in (cause for cause in entry.causes if check in (None, cause.check)):
            groups.setdefault((cause.check, cause.module, entry.owed_by), []).append((cause, entry))
    return [_owed(table, group, measure) for group in groups.values()]


def partitions_to_rerun(records: Iterable[PartitionRecord], owed: Sequence[Owed], only: str | None) -> list[str]:
    """List the partitions whose rerun is safe and would help, in the order in which to run them."""
    partitions = sorted((each for each in records if each.name), key=lambda each: each.position)
    failed = (each.name for each in partitions if only in (None, each.name) and each.needs_rerun)
    items = [each.item for each in owed]
    repeating = {each.name for each in partitions if each.has_appended or each.would_repeat_rows}
    helpful = (each["rerun"] for each in items if not (each["appending_outputs"] and each["rerun"] in repeating))
    names = {name for name in (*failed, *helpful) if name}
    if only is None:
        names |= _to_replay_merged_rows(owed, partitions)
        names |= _overwritten_by(names, partitions)
    names -= {each.name for each in partitions if each.would_repeat_rows}
    # A partition cannot run while another one still has rows that were recalled to it.
    waiting = {each["partition"] for each in items if each["rerun"] not in (None, each["partition"])}
    position = {str(each.name): number for number, each in enumerate(partitions)}
    # A job that is stale runs after those whose outputs it reads. So do the other partitions of its series.
    depth = Counter[str]()
    for each in partitions:
        own = min((len(failure.upstream) for failure in each.failures), default=0)
        depth[series_of(each.name)] = max(depth[series_of(each.name)], own)

    def order(name: str) -> tuple[bool, int, int, str]:
        return name in waiting, depth[Partition(name).series], position.get(name, -1), name

    return sorted(names, key=order)


def _to_replay_merged_rows(owed: Sequence[Owed], partitions: Sequence[PartitionRecord]) -> set[str]:
    """Return the newest partition of each series in which rows are ready to be merged. They need not wait for more."""
    ready = {
        series_of(each.partition)
        for each in owed
        if each.item["will_replay"]
        and each.item["accumulating_outputs"] == each.item["outputs"]
        and not each.item["appending_outputs"]
    }
    newest = {
        series_of(each.name): each.name for each in partitions if any(output.mode == "merge" for output in each.outputs)
    }
    return {name for series in ready if (name := newest.get(series))}


def _overwritten_by(names: set[str], partitions: Sequence[PartitionRecord]) -> set[str]:
    """Return the later partitions that these reruns will overwrite, and that must follow them."""
    found = set[str]()
    merged: dict[str, set[TableId]] = {}
    for each in partitions:
        if each.name is None or each.would_repeat_rows:
            continue
        tables = merged.setdefault(each.name.series, set())
        if each.name in names or any(table.may_overwrite(saved) for table in tables for saved in each.tables):
            found.add(each.name)
            tables.update(each.merged)
    newest = newest_saves(partitions)
    for rerun, output in [(each, output) for each in partitions if each.name in found for output in each.outputs]:
        last, its_output = newest.get((series_of(rerun.name), output.table.location), (rerun, output))
        if last.name and output.replaces(its_output):
            found.add(last.name)
    return found


def counted_once(entries: Sequence[Entry]) -> list[Entry]:
    """Return the open entries that make up one partition's total, without counting a row twice.

    Each unfinished run, and each job with its own outputs, has a copy of mostly the same rows. The largest counts.
    """
    if len(entries) == 1:
        return list(entries)

    def copy_of(entry: Entry) -> tuple[tuple[str, ...], str]:
        is_unfinished = entry.state == "owed" and not entry.is_confirmed and entry.partition is not None
        return entry.outputs, entry.run_id if is_unfinished else ""

    rows = Counter[tuple[tuple[str, ...], str]]()
    owed = [entry for entry in entries if entry.state == "owed"]
    for entry in owed:
        rows[copy_of(entry)] += entry.rows
    largest = max(rows, key=rows.__getitem__, default=None)
    return [entry for entry in entries if entry.state != "owed" or copy_of(entry) == largest]


def added_up(amounts: Iterable[Decimal | None]) -> Decimal | None:
    """Return the exact sum, or None if any amount is unknown."""
    listed = list(amounts)
    with localcontext(prec=100):
        return None if None in listed else sum((each for each in listed if each is not None), Decimal(0))


def _owed(table: TableLedger, group: Sequence[tuple[Cause, Entry]], measure: str | None) -> Owed:
    (cause, first), entries = group[0], [entry for _, entry in group]
    counted = counted_once(entries)
    unfinished = [entry for entry in entries if entry.state != "owed" or not entry.is_confirmed]
    ready = [entry for entry in entries if entry.state == "owed" and entry.readiness.ready_rows]
    not_replayed = [entry for entry in ready if entry.readiness.obstacle or not entry.readiness.has_replay]
    overdue = [entry.readiness for its_cause, entry in group if its_cause.is_pending and entry in counted]
    outputs = _outputs(not_replayed or entries)
    appending = table.appending(outputs)
    rerun = first.partition if not_replayed and not appending else None
    total = added_up(entry.amounts.get(measure) for entry in counted) if measure else None
    since = min(entry.since for entry in entries)
    item = OwedItem(
        partition=first.owed_by,
        rows=sum(entry.rows for entry in counted),
        measure=None if total is None else str(total),
        since=since.isoformat(),
        ready_rows=sum(_ready_rows(entry) for entry in counted),
        overdue_rows=sum(each.overdue_rows for each in overdue),
        overdue_keys=[list(key) for each in overdue for key in each.overdue_keys][:MOST_LISTED],
        ended_well=not unfinished,
        rerun=_awaited(unfinished) if unfinished else rerun,
        will_replay=bool(ready) and not (not_replayed or unfinished),
        obstacle=next((entry.readiness.obstacle for entry in not_replayed if entry.readiness.obstacle), None),
        follows_parent=all(its_cause.follows_parent for its_cause, _ in group),
        outputs=outputs,
        accumulating_outputs=sorted({*appending, *table.merging(outputs)}),
        appending_outputs=appending,
    )
    nulls = sum(entry.rows for its_cause, entry in group if its_cause.has_null_key and entry in counted)
    return Owed(
        name=cause.check,
        module=cause.module,
        partition=first.owed_by,
        measure=total,
        since=since,
        null_key_rows=nulls,
        item=item,
    )


def _ready_rows(entry: Entry) -> int:
    return {"owed": entry.readiness.ready_rows, "replacing": 0}.get(entry.state, entry.rows)


def _awaited(unfinished: Sequence[Entry]) -> str | None:
    """Return the partition that must run next. A partition with recalled rows cannot run until their target has."""
    return next((entry.target for entry in unfinished if entry.target), unfinished[0].partition)


def _outputs(entries: Iterable[Entry]) -> list[str]:
    return sorted({name for entry in entries for name in entry.outputs})

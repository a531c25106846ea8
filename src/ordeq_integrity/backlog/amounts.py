"""Sums the `measure` of owed rows, and lists the keys that they wait for."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

import polars as pl

from ordeq_integrity.backlog.draft import Draft
from ordeq_integrity.backlog.encoding import FILE, SchemaMismatchError
from ordeq_integrity.backlog.ledger import Entry, TableLedger
from ordeq_integrity.backlog.readiness import bind_to_stored
from ordeq_integrity.backlog.row_store import by_layout, entry_files
from ordeq_integrity.backlog.same_keys import fetch_values
from ordeq_integrity.backlog.summary import counted_once
from ordeq_integrity.measure.key_counts import ROWS
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.missing_keys import AMOUNT, KEY, MOST_ROWS_LISTED, missing_keys
from ordeq_integrity.measure.sums import NotSummableError, exact_numbers
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.result import as_decimal
from ordeq_integrity.store.key_writer import OwedKeys

_NO_KEYS = pl.DataFrame(schema={KEY: pl.String, ROWS: pl.Int64, AMOUNT: pl.Null})


def add_up_measures(draft: Draft) -> None:
    """Sum each check's `measure` for the open entries that do not have that sum yet."""
    for column in dict.fromkeys(filter(None, (check.rule.measure for check in draft.checks))):
        entries = draft.select(lambda entry: entry.is_open)
        for group in by_layout(entry for entry in entries if column not in draft.with_counts(entry).amounts):
            stored, cells = draft.read(group, with_paths=True), {}
            if stored.has([column]):
                values = fetch_values(stored, stored.open([column, FILE]), [column, FILE])
                values = values.with_columns(entry_files(values.to_series(1)))
                cells = {file: rows.to_series() for (file,), rows in values.group_by(values.columns[1])}
            for entry in group:
                amount = sum_of(cells[entry.file]) if entry.file in cells else None
                draft.amounts[entry.file] = draft.with_counts(entry).amounts | {column: amount}


def sum_of(cells: pl.Series) -> Decimal | None:
    with suppress(NotSummableError, pl.exceptions.PolarsError):
        return as_decimal(exact_numbers(cells).sum())
    return None


def owed_keys(draft: Draft, table: TableLedger, match: Match) -> dict[str | None, OwedKeys]:
    """List the missing keys of each partition that owes the check's rows in `table`, or did before this run."""
    name = match.check.declared.name

    def is_own(entry: Entry) -> bool:
        return entry.is_open and any(each.check == name and not each.follows_parent for each in entry.causes)

    by_partition = grouped_by(filter(is_own, table.entries), lambda entry: entry.owed_by)
    waiting = [entry for entries in by_partition for entry in counted_once(entries) if entry.state == "owed"]
    found = _keys_by_partition(draft, match, waiting)
    is_whole = sum(entry.rows for entry in waiting) <= MOST_ROWS_LISTED
    everywhere = sorted(
        filter(is_own, (*draft.before.entries, *table.entries)), key=lambda each: each.since, reverse=True
    )
    return {entry.owed_by: OwedKeys(found.get(entry.owed_by, _NO_KEYS), entry.since, is_whole) for entry in everywhere}


def _keys_by_partition(draft: Draft, match: Match, entries: Sequence[Entry]) -> Mapping[str | None, pl.DataFrame]:
    frames = []
    for group in by_layout(entries):
        with suppress(SchemaMismatchError):
            stored, (bound,) = bind_to_stored(draft.child, draft.read(group, with_paths=True), [match])
            orphans = bound.orphans(stored.open([*bound.rule.child_parts, FILE]))
            keys = missing_keys(bound, orphans, by=[file := stored.column(FILE)])
            partitions = {entry.file: entry.partition for entry in group}
            names = entry_files(keys[file]).cast(pl.String).replace_strict(partitions, return_dtype=pl.String)
            frames.append(keys.drop(file).with_columns(partition=names))
    if not frames:
        return {}
    has_no_sum = pl.col(AMOUNT).is_null().any()
    totals = pl.concat(frames, how="vertical_relaxed").group_by("partition", KEY)
    summed = totals.agg(pl.sum(ROWS), pl.when(~has_no_sum).then(pl.sum(AMOUNT)).alias(AMOUNT)).sort(KEY)
    return {name: rows for (name,), rows in summed.partition_by("partition", as_dict=True, include_key=False).items()}

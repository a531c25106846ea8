"""Checks stored rows against today's parents, sums their `measure`, and lists the keys that they wait for."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.backlog.draft import Draft, by_layout, entry_files
from ordeq_integrity.backlog.encoding import FILE, encoding_of
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.backlog.ledger import Entry, Readiness, TableLedger
from ordeq_integrity.backlog.same_rows import fetch_values
from ordeq_integrity.backlog.summary import counted_once
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.key_counts import ROWS
from ordeq_integrity.measure.key_sides import Parent, bind_parent, child_key
from ordeq_integrity.measure.known_keys import as_text
from ordeq_integrity.measure.match import REASON, Match, flag_all
from ordeq_integrity.measure.missing_keys import (
    AMOUNT,
    KEY,
    MOST_ROWS_LISTED,
    NotSummableError,
    exact_numbers,
    missing_keys,
)
from ordeq_integrity.measure.scanning import executor_for
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import PENDING
from ordeq_integrity.store.key_writer import OwedKeys
from ordeq_integrity.text import MOST_LISTED, as_decimal

_ROWS = "rows"

_NO_KEYS = pl.DataFrame(schema={KEY: pl.String, ROWS: pl.Int64, AMOUNT: pl.Null})


def count_ready_rows(draft: Draft, matches: Mapping[str, Match], excused: Collection[tuple[str, str]]) -> None:
    """Count the ready and the overdue rows of each owed entry that has not been counted yet.

    `matches` is by check name. `excused` has (entry file, check name) pairs for which the check counts as passed.
    """
    entries = [
        entry
        for entry in draft.entries.values()
        if entry.state == "owed" and entry.file not in draft.readiness and draft.checks_for(entry)
    ]

    def checks_to_try(entry: Entry) -> tuple[str, ...]:
        names = (cause.check for cause in entry.awaited if draft.check_for(cause))
        return tuple(name for name in names if (entry.file, name) not in excused)

    for group in grouped_by(entries, lambda entry: (entry.layout, entry.causes, checks_to_try(entry))):
        stored, tried = draft.read(group, with_paths=True), [matches[name] for name in checks_to_try(group[0])]
        # A later snapshot has the row itself, unless the row was deleted.
        may_replay = group[0].is_set_aside and not draft.snapshot
        has_replay = may_replay and any(check.rule.replay for check in draft.checks_for(group[0]))
        try:
            stored, bound = bind_to_stored(draft.child, stored, tried)
        except SchemaMismatchError as error:
            # Their parents cannot be looked up, so only a rerun can deliver them.
            for entry in group:
                draft.readiness[entry.file] = Readiness(
                    ready_rows=entry.rows, has_replay=has_replay, obstacle=str(error)
                )
            continue
        ready = count_by_file(stored, flag_all(stored, bound, [FILE]), _has_parents(bound), group)
        pending = {cause.check for cause in group[0].causes if cause.is_pending}
        overdue = [
            _overdue(match) for match in bound if match.check.declared.name in pending and match.rule.grace is not None
        ]
        for entry in group:
            rows, keys = max((each.get(entry.file, (0, ())) for each in overdue), default=(0, ()))
            found = Readiness(ready_rows=ready[entry.file], overdue_rows=rows, overdue_keys=keys, has_replay=has_replay)
            draft.readiness[entry.file] = replace(found, obstacle=_obstacle_elsewhere(draft, entry))


def _obstacle_elsewhere(draft: Draft, entry: Entry) -> str | None:
    """Return the obstacle for an entry whose outputs this run does not write. Usually that is the stored obstacle."""
    if draft.run.shares_outputs(entry):
        return None
    # The rows were already ready before this new partition, so probably no job writes those outputs any more.
    if entry.readiness.ready_rows and draft.is_newest and not (draft.is_dry_run or entry.readiness.obstacle):
        return f"they are owed to {', '.join(entry.outputs)}, which this run does not write"
    return entry.readiness.obstacle


def count_by_file(stored: Source, rows: Frame, is_ready: nw.Expr, entries: Sequence[Entry]) -> Counter[str]:
    """Count the rows that meet a condition in each entry's file. Raise if a file has lost rows."""
    file = stored.column(FILE)
    flagged = rows.with_columns(is_ready.alias("is_ready")).group_by(file, "is_ready").agg(nw.len().alias(_ROWS))
    counts = tables.fetch(flagged)
    read, ready = Counter[str](), Counter[str]()
    for name, flag, count in zip(entry_files(counts[file]), counts["is_ready"], counts[_ROWS], strict=True):
        read[name] += count
        ready[name] += count if flag else 0
    for entry in (entry for entry in entries if read[entry.file] != entry.rows):
        raise DeclarationError(
            f"{entry.file} has {read[entry.file]:,} of its {entry.rows:,} rows; restore it from a backup"
        )
    return ready


def bind_to_stored(
    child: Source, stored: Source, matches: Sequence[Match], *, with_where: bool = False
) -> tuple[Source, list[Match]]:
    """Apply today's matches to stored rows. Raises `SchemaMismatchError` if those lack a column that a match needs."""
    rules = [
        replace(each.rule, where=each.rule.where if with_where else None, measure=_measure_in(stored, each))
        for each in matches
    ]
    parts = [part for rule in rules for part in rule.child_parts]
    if stored.adapter.columns and (new := [part for part in parts if isinstance(part, str) and not stored.has([part])]):
        raise SchemaMismatchError(f"they lack the column {new[0]}")
    if any(rule.where is not None for rule in rules) or not all(isinstance(part, str) for part in parts):
        stored = for_expressions(child, stored)
    bound = []
    for match, rule in zip(matches, rules, strict=True):
        key = child_key(rule, stored)
        parents = [_reuse(today, bind_parent(rule, key, today.source, {})) for today in match.parents]
        check = replace(match.check, rule=rule, child=stored)
        bound.append(Match(check, match.number, executor_for(stored), key, parents, parents))
    return stored, bound


def _measure_in(stored: Source, match: Match) -> str | None:
    return match.rule.measure if match.rule.measure and stored.has([match.rule.measure]) else None


def for_expressions(child: Source, stored: Source) -> Source:
    """Move stored rows to the child's engine, which may be the only one that understands an expression."""
    return replace(stored, native=encoding_of(child.adapter).for_expressions(stored.adapter))


def _reuse(today: Parent, bound: Parent) -> Parent:
    """Reuse today's parent rows. They are already loaded, and exclude the rows that were set aside."""
    same_types = (bound.from_child, bound.from_parent, bound.time) == (today.from_child, today.from_parent, today.time)
    return today if same_types else bound.with_rows(today.rows)


def _has_parents(matches: Sequence[Match]) -> nw.Expr:
    return ~nw.any_horizontal(nw.lit(False), *(match.orphan_flag for match in matches), ignore_nulls=True)


def _overdue(match: Match) -> dict[str, tuple[int, tuple[tuple[str, ...], ...]]]:
    """For each file, count the orphans that are past their grace period, and list a few of their keys."""
    stored, columns = match.child, match.key.columns
    file, rows = stored.column(FILE), stored.open([*match.rule.child_parts, FILE])
    aged = match.explain(match.orphans(rows)).filter(nw.col(REASON) != PENDING)
    keys = [] if match.key.list_column else list(columns)
    counts = tables.fetch(aged.group_by(file, *keys).agg(nw.len().alias(_ROWS)))
    counts = counts.sort(_ROWS, *keys, descending=[True, *(False for _ in keys)])
    counts = counts.with_columns(entry_files(counts[file]), *(as_text(counts[key]) for key in keys))
    return {
        str(name): (int(group[_ROWS].sum()), tuple(group.select(pl.col(keys)).head(MOST_LISTED).rows()))
        for (name,), group in counts.group_by(file, maintain_order=True)
    }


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

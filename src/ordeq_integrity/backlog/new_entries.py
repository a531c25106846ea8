"""Stores the rows that this run owes. Each row is stored once, even if it fails several checks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.backlog.draft import Draft, SplitEntry
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.backlog.ledger import Cause, Entry
from ordeq_integrity.backlog.replacing import keep_newest_versions
from ordeq_integrity.backlog.same_rows import VERSION, RowVersions, split_by, values_of
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.match import REASON
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import KNOWN, NULL_KEY, PENDING, SET_ASIDE
from ordeq_integrity.result.run import time_of_run
from ordeq_integrity.text import grouped

_RANK = f"{VERSION}_rank"


def owed_rows(findings: Findings) -> Iterator[tuple[Cause, Source, int]]:
    """Yield each cause for which a check owes rows, with the rows and their count."""
    match, declared = findings.match, findings.match.check.declared
    owed = [reason for reason in findings.reasons if reason == PENDING or (match.rule.repairs and reason != KNOWN)]
    for reasons in grouped_by(owed, lambda reason: reason if reason in (PENDING, SET_ASIDE, NULL_KEY) else None):
        rows = match.child.hand_back(findings.explained.filter(nw.col(REASON).is_in(reasons)), {})
        cause = Cause(
            check=declared.name,
            module=declared.module,
            on=tuple(declared.on),
            is_pending=reasons == [PENDING],
            follows_parent=reasons == [SET_ASIDE],
            has_unknown_key=match.rule.on_orphans == "unknown",
            has_null_key=reasons == [NULL_KEY],
        )
        source = Source(match.child.name, rows, from_table=match.child.from_table)
        yield cause, source, sum(findings.reasons[reason] for reason in reasons)


def add_entries(draft: Draft, findings: Mapping[str, Findings], loaded: pl.DataFrame | None) -> None:
    """Add entries for the rows that the checks owe. `loaded` is the result of `replace_older_versions`."""
    entries = [
        draft.put(
            Entry(
                **vars(draft.store.write(rows.native, expected=count)),
                partition=draft.run.partition,
                order=draft.order.own.first_run,
                since=time_of_run(draft.run.run_id),
                run_id=draft.run.run_id,
                causes=(cause,),
                outputs=tuple(sorted(draft.run.outputs)),
                is_set_aside=found.match.rule.on_orphans == "quarantine",
            )
        )
        for found in findings.values()
        for cause, rows, count in owed_rows(found)
    ]
    if (versions := draft.versions) and loaded is not None:
        entries = [kept for entry in entries if (kept := _newest_in_batch(draft, versions, entry, loaded))]
    entries = _merge_overlaps(draft, entries)
    newly_owed = _keep_since(draft, entries)
    if _may_be_corrected_already(draft):
        for entry in newly_owed:
            draft.put(replace(entry, is_late=True))
            draft.outdates_later_partitions = True
    if versions and entries and len(draft.entries) > len(entries):
        keep_newest_versions(draft, versions)


def _may_be_corrected_already(draft: Draft) -> bool:
    """Return True if a later partition may have newer versions of today's orphans. Only its rerun can tell."""
    if not (draft.later and draft.versions) or draft.snapshot or draft.run.appends:
        return False
    return bool(draft.versions.row_version) or draft.run.merges


def upgrade_entries(draft: Draft) -> None:
    """Upgrade entries of version 1, which lack the key's columns and store a row once for each failed check."""
    old = draft.select(lambda entry: not all(cause.on for cause in entry.causes) and draft.checks_for(entry))
    upgraded = []
    for entry in old:
        causes = tuple(replace(cause, on=tuple(draft.checks_for(entry)[0].declared.on)) for cause in entry.causes)
        upgraded.append(draft.put(replace(entry, causes=causes)))
    owed = (entry for entry in upgraded if entry.state == "owed")
    for of_one_run in grouped_by(owed, lambda entry: (entry.partition, entry.run_id)):
        _merge_overlaps(draft, of_one_run)


def _newest_in_batch(draft: Draft, versions: RowVersions, entry: Entry, loaded: pl.DataFrame) -> Entry | None:
    """Keep only the orphans that are the newest version of their row in the batch."""
    source, child = draft.read([entry]), draft.child.name
    keys = versions.keys_of(source)
    if any(column.has_nulls() for column in keys):
        raise DeclarationError(
            f"an orphan in {child} has a null in its row_key, {grouped(versions.row_key)}, so later runs could not "
            "recognise the row. Fill in the value, or choose other columns for row_key"
        )
    repeated = loaded.filter(loaded.select(versions.names).is_duplicated()).join(keys, on=versions.names, how="semi")
    if repeated.is_empty():
        return entry
    if not versions.row_version:
        raise DeclarationError(
            f"{versions.describe(repeated.select(versions.names).row(0))} is an orphan, and is in {child} more than "
            'once. Set row_version="COLUMN" to a column that shows which is the newest, or use a unique row_key'
        )
    versions.refuse_null(repeated, VERSION)
    ranked = versions.ranked(repeated, VERSION)
    is_newest = pl.col(_RANK) == pl.col(_RANK).max().over(versions.names)
    rest = versions.split(source, ranked.filter(~is_newest))[1]
    tied = ranked.filter(is_newest).filter(pl.struct(versions.names).is_duplicated())
    if (tied := tied.join(versions.versions_in(source, tied), on=[*versions.names, VERSION], how="semi")).height:
        _refuse_different_rows(draft, versions, tied)
        rest = rest.unique([source.column(name) for name in versions.row_key])
    kept = draft.store.write(source.hand_back(rest, {}))
    draft.outdated_orphans += entry.rows - kept.rows
    del draft.entries[entry.file]
    return draft.put(entry.with_file(kept)) if kept.rows else None


def _refuse_different_rows(draft: Draft, versions: RowVersions, tied: pl.DataFrame) -> None:
    """Raise if different rows have the same key and version, because the newest is unknown. Exact copies are fine."""
    child = draft.child.original or draft.child
    rows = tables.adapter_of(child.hand_back(versions.split(child, tied)[0], {})).fetch().unique()
    keys = pl.DataFrame([rows[child.label(name)] for name in versions.row_key])
    if (different := keys.filter(keys.is_duplicated())).height:
        raise DeclarationError(
            f"{versions.describe(different.row(0))} is an orphan, and {child.name} has different rows for it with the "
            f"same {versions.row_version}. Use a row_version that orders them, such as a log position"
        )


def _keep_since(draft: Draft, entries: Sequence[Entry]) -> Sequence[Entry]:
    """Keep the original `since` for rows that were already owed, and return the entries of the other rows.

    A row that a rerun sets aside again also stays confirmed: the outputs lack it, however that run ends.
    """
    has_max_wait = any(check.rule.max_wait for check in draft.checks)
    earlier = draft.select(lambda entry: draft.is_superseded(entry) or (has_max_wait and entry.state == "replacing"))
    confirmed = {entry.file for entry in draft.before.entries if entry.is_confirmed and entry.state == "owed"}
    for old in sorted(earlier, key=lambda entry: entry.since):
        is_confirmed = old.file in confirmed and old.state == "owed" and draft.run.outputs == set(old.outputs)
        parts, rest = [_split_by(draft, entry, old) for entry in entries], cast(Entry | None, old)
        for again in filter(None, (each.taken for each in parts)):
            draft.put(replace(again, since=old.since, is_confirmed=is_confirmed, is_late=old.is_late))
            if is_confirmed and rest:
                copy, rest = _split_by(draft, rest, again)
                draft.entries.pop(copy.file if copy else "", None)
        entries = [each.rest for each in parts if each.rest]
    return entries


def _merge_overlaps(draft: Draft, entries: Sequence[Entry]) -> list[Entry]:
    """Move rows that are in several of one run's entries into a single entry, which has all their causes."""
    merged: list[Entry] = []
    for entry in entries:
        rest: Entry | None = entry
        before, merged = merged, []
        for earlier in before:
            common, only_earlier = _split_by(draft, earlier, rest) if rest else (None, earlier)
            if common and rest:
                copy, rest = _split_by(draft, rest, common)
                assert copy
                del draft.entries[copy.file]
                is_set_aside = earlier.is_set_aside or entry.is_set_aside
                common = draft.put(replace(common, causes=(*earlier.causes, *entry.causes), is_set_aside=is_set_aside))
            merged += filter(None, [common, only_earlier])
        merged += filter(None, [rest])
    return merged


def _split_by(draft: Draft, entry: Entry, other: Entry) -> SplitEntry:
    """Split off the entry's rows that the other entry has too."""
    if draft.have_no_row_in_common(entry, other):
        return SplitEntry(None, entry)
    source, theirs = draft.read([entry]), draft.read([other])
    if draft.versions and source.has(columns := draft.versions.row_key) and theirs.has(columns):
        return draft.split_opened(entry, source, split_by(source, columns, values_of(theirs, columns)))
    same = draft.same_values(source)
    try:
        return draft.split_opened(entry, source, same.split(same.of_child(), same.of_stored(theirs)))
    except SchemaMismatchError:
        return SplitEntry(None, entry)

"""Replaces owed rows by their newer versions. Rows are compared by `row_key`, or else by all their values."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from ordeq_integrity.backlog.draft import Draft, by_layout, entry_files
from ordeq_integrity.backlog.encoding import FILE
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.backlog.ledger import Entry
from ordeq_integrity.backlog.readiness import for_expressions
from ordeq_integrity.backlog.same_rows import VERSION, RowVersions, fetch_values, rows_with
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import INTERNAL
from ordeq_integrity.measure.known_keys import as_text
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.text import command_line, shown

_TODAYS_VERSION, _ORDER = "todays_version", "order"


def replace_older_versions(
    draft: Draft, versions: RowVersions, orphan_keys: Sequence[pl.DataFrame]
) -> pl.DataFrame | None:
    """Mark the owed rows of which the child has newer versions. This makes one pass over the child's `row_key`.

    Return the child's versions of today's orphans and of the owed rows, or None if there are neither.
    """
    owed = draft.select(lambda entry: _can_replace(draft, entry))
    if not (owed or orphan_keys):
        return None
    owed_keys = stored_keys(draft, versions, owed if draft.is_first_stage else [])
    wanted = pl.concat(each.select(versions.names) for each in (owed_keys, *orphan_keys))
    if wanted.is_empty():
        return None
    # The rows that have moved to other partitions count too. They are still this partition's versions.
    own = loaded = versions.versions_in(draft.loaded.original or draft.loaded, wanted, where=draft.conditions)
    if draft.child is not draft.loaded:
        loaded = versions.versions_in(draft.child, wanted, where=draft.conditions)
        if versions.row_version:
            loaded = pl.concat([loaded, own.join(loaded, on=[*versions.names, VERSION], how="anti")])
    if draft.snapshot and owed_keys.height and not tables.is_empty(draft.loaded.open([])):
        own = pl.concat([own, _deletes(draft, versions, owed, owed_keys, own)], how="diagonal")
    affected = set(owed_keys.join(own, on=versions.names, how="semi")[FILE].unique())
    for entry in _outdated(draft, versions, [entry for entry in owed if entry.file in affected], own):
        # The later partition into which it was replayed has the old version, or is saving it at this moment.
        draft.outdates_later_partitions |= entry.is_replayed and entry.target in draft.later and not draft.run.appends
        is_needed_by_rerun = draft.run.merges or not draft.snapshot
        is_kept = entry.is_set_aside and entry.partition is not None and is_needed_by_rerun
        draft.put(entry.start_replacing(draft.run, is_kept=is_kept))
    if owed_keys.select(versions.names).n_unique() < owed_keys.height:
        keep_newest_versions(draft, versions)
    return loaded


def _can_replace(draft: Draft, entry: Entry) -> bool:
    if entry.involves(draft.run.partition) or entry.run_id == draft.run.run_id:
        return False
    if draft.snapshot and not draft.is_earlier(entry):
        return False
    if entry.state == "delivered":
        # A later partition replayed these rows without seeing this run's versions. An append cannot take them back.
        return entry.target in draft.later and not draft.run.appends
    return entry.state in ("owed", "claimed", "replacing")


def _deletes(
    draft: Draft, versions: RowVersions, owed: Sequence[Entry], keys: pl.DataFrame, loaded: pl.DataFrame
) -> pl.DataFrame:
    """Return the owed rows that a snapshot lacks. Like the deletes of a change feed, they replace the owed rows."""
    return stored_versions(draft, versions, owed, keys).drop(FILE).join(loaded, on=versions.names, how="anti")


def refuse_rows_of_other_series(draft: Draft, versions: RowVersions) -> None:
    """Raise if the child has the `row_key` of a row that another series owes to a table into which both merge."""
    merged = {name: each.table for name, each in draft.use.outputs.items() if each.mode == "merge"}
    for other in draft.other_series:
        for name, table in merged.items():
            shared = {each for each, output in other.outputs.items() if table.is_stored_with(output.table)}
            owed = [entry for entry in other.entries if entry.is_open and not shared.isdisjoint(entry.outputs)]
            if (keys := stored_keys(draft, versions, owed)).is_empty():
                continue
            if (both := keys.join(versions.versions_in(draft.loaded, keys), on=versions.names, how="semi")).height:
                entry = next(entry for entry in owed if entry.file == both[FILE][0])
                raise _one_row_or_two(draft, versions, entry, both.select(versions.names).head(1), name)


def _one_row_or_two(draft: Draft, versions: RowVersions, entry: Entry, key: pl.DataFrame, output: str) -> Exception:
    stored, cause = draft.read([entry]), entry.causes[0]
    options = ["--partition", entry.owed_by] if entry.owed_by else []
    if stored.has(cause.on):
        foreign_key = fetch_values(stored, rows_with(stored, versions.row_key, key, cause.on), cause.on)
        options += [word for part in foreign_key for word in ("--key", as_text(part)[0])]
    drop = command_line("backlog", "--drop", *options, *draft.store.folder.as_option, check=cause.check)
    return DeclarationError(
        f"{versions.describe(key.row(0))} is owed by partition {shown(entry.owed_by)}, and this other series merges a "
        f"row with that row_key into {output} too. If they are two rows, add the column that tells them apart to "
        f"row_key and to the merge. If they are one, this drops all rows that wait for its parent: {drop}"
    )


def review_replacements(draft: Draft, versions: RowVersions) -> None:
    """On a rerun, compare again the rows that this partition replaced or received, because its source may differ."""
    partition = draft.run.partition
    entries = draft.select(lambda entry: partition and entry.target == partition and entry.state != "recalled")
    # Within one partition, one entry may have replaced another.
    entries = [entry for entry in entries if entry.partition != partition and _has_columns(draft, versions, [entry])]
    if not entries:
        return
    own = versions.versions_in(draft.loaded, stored_keys(draft, versions, entries), where=draft.conditions)
    entries = [draft.put(each.undo_replacing()) if not each.is_replayed else each for each in entries]
    for entry in _outdated(draft, versions, entries, own):
        draft.put(entry.start_replacing(draft.run, is_kept=entry.is_kept_if_replaced))


def keep_newest_versions(draft: Draft, versions: RowVersions) -> None:
    """Replace older versions of a row that the backlog has several times. Partitions can run in any order."""
    if draft.snapshot:
        return
    entries = draft.select(lambda entry: entry.state in ("owed", "claimed") and not draft.is_superseded(entry))
    keys = stored_keys(draft, versions, entries).select(versions.names)
    if (repeated := keys.filter(keys.is_duplicated())).is_empty():
        return
    orders = {entry.file: entry.position for entry in entries}
    stored = versions.ranked(stored_versions(draft, versions, entries, repeated), VERSION)
    stored = stored.with_columns(pl.col(FILE).cast(pl.String).replace_strict(orders).alias(_ORDER))
    age = [f"{VERSION}_rank", _ORDER]
    newest = stored.sort(age).unique(versions.names, keep="last")
    older = stored.join(newest, on=versions.names, suffix="_newest")
    older = older.filter(pl.any_horizontal(pl.col(name) != pl.col(f"{name}_newest") for name in age))
    by_file = {entry.file: entry for entry in entries}
    for (file,), rows in older.group_by(FILE):
        entry = by_file[file]
        if entry.state == "owed" and draft.run.covers(entry) and (outdated := _split_off(draft, versions, entry, rows)):
            draft.put(outdated.replace_by(by_file[rows[f"{FILE}_newest"][0]]))
            draft.outdated_orphans += outdated.rows if entry.run_id == draft.run.run_id else 0


def replace_equal_rows(draft: Draft) -> None:
    """Replace owed rows that have no `row_key` and no partition, if the child has rows with exactly their values."""
    child = draft.child.original or draft.child
    same = draft.same_values(child)
    entries = draft.select(lambda entry: entry.partition is None and entry.run_id != draft.run.run_id)
    for group in grouped_by(entries, lambda entry: (entry.layout, entry.causes)):
        where = next((check.rule.where for check in draft.checks_for(group[0])), None)
        with suppress(SchemaMismatchError):
            stored = same.of_stored(draft.read(group, with_paths=True))
            again = tables.pin(same.among(same.of_child(where), stored))
            affected = set(entry_files(tables.fetch(same.among(stored, again).select(FILE).unique()).to_series()))
            for entry in (entry for entry in group if entry.file in affected):
                parts = same.split(same.of_stored(draft.read([entry])), again)
                if replaced := draft.split(entry, map(same.as_stored, parts)).taken:
                    draft.put(replaced.start_replacing(draft.run, is_kept=False))


def stored_keys(draft: Draft, versions: RowVersions, entries: Sequence[Entry]) -> pl.DataFrame:
    """Fetch the entries' keys, with their FILE."""
    frames = [versions.keys_of(stored, [FILE]) for stored in _readable(draft, versions, entries)]
    nothing = versions.fit(pl.DataFrame(schema=dict.fromkeys([*versions.names, FILE], pl.String)))
    return _with_entry_files(pl.concat(frames or [nothing]))


def stored_versions(draft: Draft, versions: RowVersions, entries: Sequence[Entry], keys: pl.DataFrame) -> pl.DataFrame:
    """Fetch the entries' versions of these keys, with their FILE."""
    stored = _readable(draft, versions, entries)
    return _with_entry_files(pl.concat(versions.versions_in(each, keys, [FILE]) for each in stored))


def _outdated(draft: Draft, versions: RowVersions, entries: Sequence[Entry], own: pl.DataFrame) -> Iterator[Entry]:
    """Split off the entries' rows of which `own` has newer versions, and yield the entries of those."""
    for group in grouped_by(entries, lambda entry: (entry.layout, entry.causes)):
        if not versions.row_version:
            group = [entry for entry in group if entry.involves(draft.run.partition) or draft.is_earlier(entry)]
        if not (group and own.height):
            continue
        todays = own.rename({VERSION: _TODAYS_VERSION})
        pairs = stored_versions(draft, versions, group, own).join(todays, on=versions.names)
        pairs = _without_ignored_rows(draft, versions, group, pairs)
        versions.refuse_null(pairs.filter(pl.col(VERSION) != ""), _TODAYS_VERSION)
        pairs = versions.ranked(pairs, VERSION, _TODAYS_VERSION)
        # Of two equal versions, the one in the later partition counts.
        later = [entry.file for entry in group if not (draft.is_earlier(entry) or entry.involves(draft.run.partition))]
        todays_rank, rank = pl.col(f"{_TODAYS_VERSION}_rank"), pl.col(f"{VERSION}_rank")
        older = pairs.filter((todays_rank > rank) | (todays_rank == rank) & ~pl.col(FILE).cast(pl.String).is_in(later))
        by_file = {entry.file: entry for entry in group}
        for (file,), rows in older.group_by(FILE):
            if outdated := _split_off(draft, versions, by_file[file], rows):
                yield outdated


def _split_off(draft: Draft, versions: RowVersions, entry: Entry, rows: pl.DataFrame) -> Entry | None:
    source = draft.read([entry])
    return draft.split_opened(entry, source, versions.split(source, rows)).taken


def _without_ignored_rows(
    draft: Draft, versions: RowVersions, group: Sequence[Entry], pairs: pl.DataFrame
) -> pl.DataFrame:
    """Remove the pairs in which `where` selects neither today's row nor the owed row.

    Those rows belong to a part of the table that this run ignores, such as another day. If `where` selects the owed
    row, then a row that it excludes, such as a delete, does replace it.
    """
    check = next((check for check in draft.checks_for(group[0]) if check.rule.where is not None), None)
    if check is None or (is_selected := pairs[draft.selected_column(check)].fill_null(False)).all():
        return pairs
    left_out = pairs.filter(~is_selected)
    try:
        stored = for_expressions(draft.child, draft.read(group, with_paths=True))
    except SchemaMismatchError:
        return pairs.filter(is_selected)
    owed = versions.versions_in(stored, left_out, [FILE], {(flag := f"{INTERNAL}selected"): check.rule.where})
    selected = _with_entry_files(owed.filter(flag))
    return pl.concat([pairs.filter(is_selected), left_out.join(selected, on=[*versions.names, VERSION], how="semi")])


def _readable(draft: Draft, versions: RowVersions, entries: Sequence[Entry]) -> list[Source]:
    """Read the entries that have the `row_key` columns. Rows stored without them cannot be compared or replayed."""
    groups = (group for group in by_layout(entries) if _has_columns(draft, versions, group))
    return [draft.read(group, with_paths=True) for group in groups]


def _has_columns(draft: Draft, versions: RowVersions, group: Sequence[Entry]) -> bool:
    stored = draft.read(group[:1])
    return bool(stored.adapter.columns) and stored.has(versions.row_key)


def _with_entry_files(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(entry_files(rows[FILE]))

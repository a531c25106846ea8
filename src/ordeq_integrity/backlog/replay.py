"""Moves owed rows whose parents have arrived into the newest partition, together with the owed rows that refer to them.

A node joins today's lines to today's orders. If an order moved to another partition without one of its lines, no
partition would have both.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.backlog.draft import Draft, by_layout
from ordeq_integrity.backlog.encoding import FILE, encoding_of
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.backlog.ledger import Entry
from ordeq_integrity.backlog.moves import RecallError, append_rows, recall_advice
from ordeq_integrity.backlog.readiness import bind_to_stored, count_by_file
from ordeq_integrity.backlog.same_rows import fetch_values, flag_found, rows_with, values_of
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.match import Match, flag_all
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.text import grouped


class Hold(Struct, frozen=True):
    """Rows that must not be replayed yet, because owed rows of another table refer to them."""

    columns: Sequence[str]
    keys: pl.DataFrame
    referring_table: str


class _Conditions(Struct, frozen=True):
    """Stored rows, with the conditions that a row must meet to be replayed."""

    source: Source
    rows: Frame
    # Each key is the message for a ready row that does not meet the condition.
    by_obstacle: Mapping[str, nw.Expr]

    def first(self, count: int) -> nw.Expr:
        return nw.all_horizontal(*list(self.by_obstacle.values())[:count], ignore_nulls=False).fill_null(False)

    @property
    def all(self) -> nw.Expr:
        return self.first(len(self.by_obstacle))


def replay(draft: Draft, matches: Mapping[str, Match], holds: Sequence[Hold]) -> bool:
    """Append the rows that can be replayed to the child. Return whether there were any."""
    ready = []
    for entry in draft.select(lambda entry: entry.state == "owed" and entry.is_confirmed):
        found = draft.readiness.get(entry.file)
        is_ready = found and found.ready_rows and found.has_replay and not found.obstacle
        if not is_ready or draft.is_superseded(entry) or not _may_receive(draft, entry):
            continue
        if obstacle := _obstacle_in_ledger(draft, entry):
            _note_obstacle(draft, [entry], obstacle)
        else:
            ready.append(entry)
    claimed = [
        entry
        for group in grouped_by(ready, lambda entry: (entry.layout, entry.causes))
        for entry in _claim_rows(draft, group, matches, holds)
    ]
    for group in by_layout(claimed):
        append_rows(draft, group)
    return bool(claimed)


def _may_receive(draft: Draft, entry: Entry) -> bool:
    """Return False if the rows must wait for a later partition, or for those that may have newer versions of them."""
    if draft.is_dry_run:
        return True
    outputs = [output.table for output in draft.use.outputs.values()]
    return draft.is_earlier(entry) and not (entry.is_late and draft.order.last_to_rerun(outputs) > entry.position)


def _obstacle_in_ledger(draft: Draft, entry: Entry) -> str | None:
    if entry.partition is None:
        return "their run named no partition"
    if unknown := [output for output, columns in draft.use.partition_columns.items() if columns is None]:
        return f"a save overwrites parts of {unknown[0]}, and its partition_by does not name their columns"
    if draft.versions and not draft.read([entry]).has(draft.versions.row_key):
        return f"they lack the row_key {grouped(draft.versions.row_key)}"
    if draft.is_dry_run:
        return None
    if unwritten := sorted(set(entry.outputs) - draft.run.outputs):
        return f"they are also owed to {', '.join(unwritten)}, which this run does not write"
    if others := sorted(draft.outputs_that_ran(entry.partition).difference(entry.outputs)):
        return f"{', '.join(others)} loaded that partition in a separate run, and may have them already"
    return None


def _note_obstacle(draft: Draft, entries: Sequence[Entry], obstacle: str) -> None:
    for entry in entries:
        draft.readiness[entry.file] = replace(draft.readiness[entry.file], obstacle=obstacle)


def _claim_rows(
    draft: Draft, group: Sequence[Entry], matches: Mapping[str, Match], holds: Sequence[Hold]
) -> list[Entry]:
    """Claim the rows of these entries that meet all conditions, if this run may take any."""
    stored = draft.read(group)
    try:
        # Test only the schema here. The values are tested below, for the rows that are ready.
        _require_fit(draft, stored.hand_back(stored.open([]).head(0), {}))
        conditions = _conditions(draft, group, matches, holds, with_paths=True)
    except SchemaMismatchError as error:
        _note_obstacle(draft, group, str(error))
        return []
    # Find the first condition that blocks ready rows. The loop runs backwards, so the first is recorded last.
    obstacles = list(conditions.by_obstacle)
    passing = count_by_file(conditions.source, conditions.rows, conditions.all, group)
    held_back = [entry for entry in group if passing[entry.file] < draft.readiness[entry.file].ready_rows]
    for count in range(len(obstacles), 0, -1) if held_back else ():
        met = count_by_file(conditions.source, conditions.rows, conditions.first(count), group)
        stopped_here = [entry for entry in held_back if met[entry.file] < draft.readiness[entry.file].ready_rows]
        _note_obstacle(draft, stopped_here, obstacles[count - 1])
    whole = [entry for entry in group if passing[entry.file] == entry.rows]
    all_fit = bool(whole) and _fits(draft, draft.read(whole).native)
    claimed = []
    for entry in (entry for entry in group if passing[entry.file]):
        is_whole = passing[entry.file] == entry.rows
        taken = entry if is_whole and all_fit else _split_off(draft, entry, matches, holds)
        if taken and _may_replay(draft):
            claimed.append(draft.put(taken.claim(draft.run)))
    return claimed


def _may_replay(draft: Draft) -> bool:
    return draft.is_newest and not draft.is_dry_run


def _split_off(draft: Draft, entry: Entry, matches: Mapping[str, Match], holds: Sequence[Hold]) -> Entry | None:
    conditions = _conditions(draft, [entry], matches, holds, with_paths=False)
    source, taken = conditions.source, conditions.rows.filter(conditions.all)
    try:
        _require_fit(draft, encoding_of(source.hand_back(taken, {})).storable().native)
    except SchemaMismatchError as error:
        _note_obstacle(draft, [entry], str(error))
        return None
    rest = conditions.rows.filter(~conditions.all)
    return draft.split_opened(entry, source, [taken, rest]).taken if _may_replay(draft) else None


def _fits(draft: Draft, rows: Any) -> bool:
    with suppress(SchemaMismatchError):
        _require_fit(draft, rows)
        return True
    return False


def _require_fit(draft: Draft, rows: Any) -> None:
    """Raise `SchemaMismatchError` unless these rows can be appended to the child without changing a value."""
    encoding_of(draft.child.adapter).appended(tables.adapter_of(rows))


def _conditions(
    draft: Draft, group: Sequence[Entry], matches: Mapping[str, Match], holds: Sequence[Hold], *, with_paths: bool
) -> _Conditions:
    causes = [cause.check for cause in group[0].awaited]
    # A replayed row goes through all of the child's checks, and must not be set aside again or stop the run.
    tried = {name: match for name, match in matches.items() if name in causes or _lets_no_orphan_through(match)}
    stored = draft.read(group, with_paths=with_paths)
    source, bound = bind_to_stored(draft.child, stored, list(tried.values()), with_where=True)
    partitioned = {
        output: own
        for output, columns in draft.use.partition_columns.items()
        if (own := [column for column in columns or () if draft.loaded.has([column])])
    }
    parts = [FILE] if with_paths else []
    parts += [column for columns in (*partitioned.values(), *(hold.columns for hold in holds)) for column in columns]
    rows, by_obstacle = flag_all(source, bound, parts), {}
    for name, match in zip(tried, bound, strict=True):
        if name in causes and match.rule.where is not None:
            by_obstacle[f"the where of {name} does not select them today"] = nw.col(match.selected_flag)
    for name, match in zip(tried, bound, strict=True):
        parents = " or ".join(match.check.declared.parents)
        by_obstacle[f"they would break {name}, as today's {parents} lacks their key"] = ~nw.col(match.orphan_flag)
    for number, (output, columns) in enumerate(partitioned.items()):
        # A save replaces each part that it has rows for, so an old day would be left with only the replayed rows.
        today = draft.loaded.open(columns).unique([draft.loaded.column(column) for column in columns])
        rows = flag_found(source, rows, columns, fetch_values(draft.loaded, today, columns), flag := f"is_own_{number}")
        by_obstacle[f"they would overwrite the rows in {output} that have the same {grouped(columns)}"] = nw.col(flag)
    for number, hold in enumerate(holds):
        rows = flag_found(source, rows, hold.columns, hold.keys, flag := f"is_held_{number}")
        obstacle = f"owed rows of {hold.referring_table} refer to them, and cannot be replayed with them yet"
        by_obstacle[obstacle] = ~nw.col(flag) & by_obstacle.get(obstacle, nw.lit(True))
    return _Conditions(source, rows, by_obstacle)


def _lets_no_orphan_through(match: Match) -> bool:
    return match.rule.on_orphans == "quarantine" or (match.rule.count_limit == 0 and match.rule.known is None)


def holds_needed(drafts: Sequence[Draft]) -> Iterator[tuple[Draft, Hold]]:
    """Yield a hold for claimed rows if rows that refer to them are still in the backlog."""
    for parent in drafts:
        claimed = [
            each for each in parent.entries.values() if (each.state, each.run_id) == ("claimed", parent.run.run_id)
        ]
        for draft in drafts if claimed else ():
            for check in (check for check in draft.checks if parent.loaded in check.parents):
                left = [entry for entry in _owed_for(draft, check) if not draft.is_superseded(entry)]
                for keys in _referred_keys(draft, check, left, claimed):
                    yield parent, Hold(list(map(str, check.rule.parent_keys)), keys, draft.loaded.name)


def separated_from_parents(
    draft: Draft, check: Check, moved_parents: Sequence[Entry]
) -> Iterator[tuple[Entry, list[Entry]]]:
    """Yield each of the check's owed entries whose parent rows were replayed elsewhere, with the parents' entries."""
    by_partition: dict[str | None, list[Entry]] = {}
    for parent in moved_parents:
        by_partition.setdefault(parent.partition, []).append(parent)
    for entry in _owed_for(draft, check):
        parents = by_partition.get(entry.partition, [])
        if referred := [each for each in parents if any(True for _ in _referred_keys(draft, check, [entry], [each]))]:
            yield entry, referred


def recall_parents(draft: Draft, check: Check, moved_parents: Sequence[Entry]) -> None:
    """Raise if this run has set rows aside only because their parents have moved to another partition."""
    own = [entry for entry in moved_parents if entry.partition == draft.run.partition]
    if draft.run.appends:
        return
    for entry, parents in separated_from_parents(draft, check, own):
        if entry.run_id == draft.run.run_id and len(entry.causes) == 1:
            message = f"rows of {draft.loaded.name} refer to rows that were replayed without them."
            raise RecallError(f"{message} {recall_advice(parents)}", parents)


def _owed_for(draft: Draft, check: Check) -> list[Entry]:
    return draft.select(lambda entry: entry.state == "owed" and check in draft.checks_for(entry))


def _referred_keys(
    draft: Draft, check: Check, children: Sequence[Entry], parents: Sequence[Entry]
) -> Iterator[pl.DataFrame]:
    """Yield the keys of stored parent rows to which stored child rows refer. Computed keys are not followed."""
    on, parent_on = (
        [each for each in keys if isinstance(each, str)] for keys in (check.rule.keys, check.rule.parent_keys)
    )
    if not len(on) == len(parent_on) == len(check.rule.keys):
        return
    for stored in (each for each in map(draft.read, by_layout(children)) if each.has(on)):
        keys = values_of(stored, on)
        for name in (name for name, dtype in keys.schema.items() if isinstance(dtype, pl.List | pl.Array)):
            keys = keys.explode(name)
        for group in by_layout(parents):
            parent = draft.store.read(check.parents[0], group)
            if parent.has(parent_on):
                found = fetch_values(parent, rows_with(parent, parent_on, keys.drop_nulls()), parent_on)
                yield from [found] if found.height else []

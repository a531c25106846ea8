"""Keeps owed rows together with the owed rows that they refer to, such as an order's lines with their order.

A node joins today's lines to today's orders. If an order moved to another partition without one of its lines, no
partition would have both.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from ordeq_integrity.backlog.draft import Draft
from ordeq_integrity.backlog.ledger import Entry
from ordeq_integrity.backlog.moves import RecallError, recall_advice
from ordeq_integrity.backlog.replay import Hold
from ordeq_integrity.backlog.row_store import by_layout
from ordeq_integrity.backlog.same_keys import fetch_values, rows_with, values_of
from ordeq_integrity.measure.source import Check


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


def separated(draft: Draft, check: Check, moved_parents: Sequence[Entry]) -> Iterator[tuple[Entry, list[Entry]]]:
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
    for entry, parents in separated(draft, check, own):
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

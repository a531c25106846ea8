"""Applies the moves between partitions, so that every run of a partition gains and loses the same rows."""

from collections.abc import Sequence

import polars as pl

from ordeq_integrity.backlog.draft import Draft, by_layout
from ordeq_integrity.backlog.encoding import FILE, encoding_of
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.backlog.ledger import Entry
from ordeq_integrity.backlog.replacing import stored_keys, stored_versions
from ordeq_integrity.backlog.same_rows import VERSION
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.records import replace
from ordeq_integrity.text import counted, shown


class RecallError(DeclarationError):
    """Replayed rows must go back to their own partition before this run can go on."""

    def __init__(self, message: str, entries: Sequence[Entry]) -> None:
        super().__init__(message)
        self.entries = entries


def apply_moves(draft: Draft) -> None:
    """Add the rows that were replayed into this partition, and leave out its own rows that have gone to others."""
    partition = draft.run.partition
    moved = draft.select(lambda entry: entry.involves(partition) and entry.state != "owed")
    _share_with_outputs(draft, moved)
    own = [entry for entry in moved if entry.partition == partition]
    if recalled := [entry for entry in own if entry.state == "recalled"]:
        raise DeclarationError(f"{_rows(recalled)} of this partition were replayed. {recall_advice(recalled)}")
    received = [entry for entry in moved if entry.target == partition and entry.is_replayed]
    for group in by_layout(received):
        try:
            append_rows(draft, group)
        except SchemaMismatchError as error:
            message = f"rows that were replayed into this partition no longer fit {draft.child.name}: {error}"
            raise RecallError(f"{message}. They go back to the backlog; run this partition again", group) from None
    replayed = [entry for entry in own if entry.is_replayed]
    for group in by_layout(replayed):
        _omit_replayed(draft, group)
    if draft.versions and draft.versions.row_version:
        _omit(draft, _outdated_by(draft, replayed))
    _omit_replaced(
        draft, [each for each in own if each.state in ("replacing", "replaced") and each.is_kept_if_replaced]
    )


def append_rows(draft: Draft, group: Sequence[Entry]) -> None:
    draft.child = replace(draft.child, native=encoding_of(draft.child.adapter).appended(draft.read(group).adapter))


def recall_advice(entries: Sequence[Entry]) -> str:
    targets = ", ".join(sorted({entry.target or "" for entry in entries}))
    return (
        f"The replayed rows are still in {targets}, so they would count twice. Run {targets} again to remove them, "
        "and then run this partition"
    )


def _share_with_outputs(draft: Draft, moved: Sequence[Entry]) -> None:
    """Extend each move to all of the run's outputs, because all nodes get the same child."""
    for entry in moved:
        if others := draft.outputs_that_ran(entry.partition).difference(entry.outputs):
            raise DeclarationError(
                f"{_rows([entry])} moved from {entry.partition} to {entry.target} for {', '.join(entry.outputs)}, but "
                f"not for {', '.join(sorted(others))}, which runs separately. Run this partition once for each of them"
            )
        draft.put(replace(entry, outputs=tuple(sorted(draft.run.outputs.union(entry.outputs)))))


def _omit_replayed(draft: Draft, group: Sequence[Entry]) -> None:
    """Omit the rows that equal the replayed rows. Raise if the child no longer has all of them."""
    stored = draft.read(group)
    same = draft.same_values(draft.child, stored)
    kept = whole = same.of_child()
    try:
        kept = same.without(whole, same.of_stored(stored))
    except SchemaMismatchError as error:
        change = f"its columns have changed ({error})"
    else:
        change = "its rows have changed"
    if tables.height(whole) - tables.height(kept) != sum(entry.rows for entry in group):
        message = f"{_rows(group)} of {draft.child.name} were replayed, and {change} since"
        raise RecallError(f"{message}. {recall_advice(group)}", group)
    _keep(draft, kept)


def _omit_replaced(draft: Draft, entries: Sequence[Entry]) -> None:
    """Omit the rows of which a later partition has newer versions, unless each partition is a whole snapshot."""
    if not entries or (draft.snapshot and not draft.run.merges):
        return
    if not draft.versions:
        raise DeclarationError(
            f"rows of this partition were replaced by newer versions, and without row_key they cannot be found in "
            f"{draft.child.name}; restore row_key"
        )
    outdated = _outdated_by(draft, entries)
    if outdated.height and draft.snapshot is None and not (draft.run.merges or draft.is_dry_run):
        entry = next(entry for entry in entries if entry.file == outdated[FILE][0])
        raise DeclarationError(
            f"{draft.versions.describe(outdated.select(draft.versions.names).row(0))} was replaced by partition "
            f"{shown(entry.target)}. If each partition holds all of {draft.child.name}, this rerun needs the row: "
            "set snapshot=True on the key. If each holds only new and changed rows, set snapshot=False"
        )
    _omit(draft, outdated)


def _outdated_by(draft: Draft, entries: Sequence[Entry]) -> pl.DataFrame:
    """Return the child's copies of the entries' rows, with their FILE. For a merge, older versions count too."""
    versions = draft.versions
    assert versions
    if (keys := stored_keys(draft, versions, entries)).is_empty():
        return keys
    stored = stored_versions(draft, versions, entries, keys).rename({VERSION: "stored"})
    pairs = versions.ranked(versions.versions_in(draft.child, keys).join(stored, on=versions.names), VERSION, "stored")
    rank, stored_rank = pl.col(f"{VERSION}_rank"), pl.col("stored_rank")
    return pairs.filter(rank <= stored_rank if draft.run.merges else rank == stored_rank)


def _omit(draft: Draft, outdated: pl.DataFrame) -> None:
    if draft.versions and outdated.height:
        _keep(draft, draft.versions.split(draft.child, outdated)[1])


def _keep(draft: Draft, rows: Frame) -> None:
    draft.child = replace(draft.child, native=draft.child.hand_back(rows, {}), has_lost_rows=True)


def _rows(entries: Sequence[Entry]) -> str:
    return counted(sum(entry.rows for entry in entries), "row")

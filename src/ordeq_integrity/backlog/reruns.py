"""Stops a rerun that would make owed rows vanish, because it has loaded other data or only a part of it."""

from collections.abc import Sequence
from typing import NoReturn

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.backlog.draft import Draft, by_layout
from ordeq_integrity.backlog.ledger import Entry, PartitionSample
from ordeq_integrity.backlog.same_rows import FOUND, cast_exactly, fetch_values, flag_found, key_names, types_of
from ordeq_integrity.backlog.summary import counted_once
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import INTERNAL, ROW, Frame
from ordeq_integrity.measure.source import Source
from ordeq_integrity.records import replace
from ordeq_integrity.text import command_line, counted, shown

_SAMPLE_SIZE = 1_000


def refuse_other_data(draft: Draft) -> None:
    """Raise if this partition has entries, and has none of its earlier rows, or is shorter and lacks an owed row."""
    partition = draft.run.partition
    if draft.is_dry_run or not (entries := draft.select(lambda entry: entry.involves(partition))):
        return
    owed = counted_once([entry for entry in entries if entry.state == "owed"])
    draft.removed = [(entry, rows) for entry in owed if (rows := _count_lacking(draft, entry))]
    lacking = sum(rows for _, rows in draft.removed)
    samples = [each for each in draft.slices if each.partition == partition and draft.run.shares_outputs(each)]
    if samples and not any(each.file for each in samples):
        return
    if not (rows := tables.height(_selected_rows(draft, []))):
        _refuse(draft, "no rows at all")
    if lacking == sum(entry.rows for entry in owed):
        _require_an_earlier_row(draft, samples, [entry for entry in entries if entry.partition == partition])
    # Older versions stored no sample, or no number of rows.
    earlier = [each.rows for each in samples if each.rows is not None]
    may_be_shorter = not samples or len(earlier) < len(samples) or rows < max(earlier)
    if lacking and may_be_shorter and not draft.snapshot:
        shorter = f"only {rows:,} of its {max(earlier):,} rows, and " if earlier else ""
        remedy = " If each partition holds the whole table, and rows get deleted from it, set snapshot=True."
        _refuse(draft, f"{shorter}lacks {counted(lacking, 'owed row')}", remedy)


def _require_an_earlier_row(draft: Draft, samples: Sequence[PartitionSample], own: Sequence[Entry]) -> None:
    frames = [draft.store.read_frame(each.file) for each in samples if each.file]
    # A ledger of version 1 has no samples, so use the partition's entries instead.
    for sample in frames or [_first_rows(draft, draft.read(group)) for group in by_layout(own)]:
        if not (columns := _comparable_columns(draft, sample.columns)):
            _refuse(draft, "none of the columns that it had before")
        rows = _selected_rows(draft, columns)
        if not _is_found(draft.loaded, columns, _values(sample, columns), rows).any():
            _refuse(draft, "none of the rows that it had before")


def _count_lacking(draft: Draft, entry: Entry) -> int:
    stored = draft.read([entry])
    if not (columns := _comparable_columns(draft, _identifying_columns(draft, stored))):
        return entry.rows
    child = draft.loaded.original or draft.loaded
    return int(
        (~_is_found(child, columns, fetch_values(stored, stored.open(columns), columns), child.open(columns))).sum()
    )


def _refuse(draft: Draft, finding: str, remedy: str = "") -> NoReturn:
    partition = draft.run.partition or ""
    name = draft.select(lambda entry: entry.involves(partition))[0].causes[0].check
    command = command_line("backlog", "--drop", "--partition", partition, *draft.store.folder.as_option, check=name)
    if not (remedy or draft.versions):
        remedy = ' If only their values have changed, set row_key="ID_COLUMN" on the key.'
    has = "" if finding.startswith("lacks") else "has "
    raise DeclarationError(
        f"partition {shown(partition)} has rows in the backlog, but {draft.loaded.name} now {has}{finding}. Either the "
        f"partition's name or the input is wrong.{remedy} If its data really was replaced, run this first: {command}"
    )


def record_sample(draft: Draft) -> None:
    """Store the number and a sample of the rows that this run loaded, if its partition has entries."""
    partition, outputs = draft.run.partition, draft.run.outputs
    if partition is None or not any(entry.involves(partition) for entry in draft.entries.values()):
        return
    own = PartitionSample(
        partition=partition, order=draft.order.own.first_run, outputs=tuple(sorted(outputs)), file=None
    )
    if draft.select(lambda entry: entry.involves(partition)) and (rows := tables.height(_selected_rows(draft, []))):
        own = replace(own, file=draft.store.write_frame(_sample(draft, rows)), rows=rows)
    others = [
        replace(each, outputs=tuple(sorted(set(each.outputs) - outputs))) if each.partition == partition else each
        for each in draft.slices
    ]
    draft.slices = [*(each for each in others if each.outputs), own]


def _sample(draft: Draft, height: int) -> pl.DataFrame:
    """Return rows that are spread evenly over the child."""
    child = draft.loaded.original or draft.loaded
    rows = _selected_rows(draft, _identifying_columns(draft, child))
    if ROW in rows.columns and height > _SAMPLE_SIZE:
        spread = rows.filter((nw.col(ROW) - 1) % (height // _SAMPLE_SIZE + 1) == 0)
        # `where` may select none of those.
        rows = rows if tables.is_empty(spread) else spread
    return _first_rows(draft, child, rows)


def _first_rows(draft: Draft, source: Source, rows: Frame | None = None) -> pl.DataFrame:
    columns = _identifying_columns(draft, source)
    values = fetch_values(source, (source.open(columns) if rows is None else rows).head(_SAMPLE_SIZE), columns)
    return pl.DataFrame([series.alias(name) for series, name in zip(values, columns, strict=True)])


def _identifying_columns(draft: Draft, source: Source) -> list[str]:
    """Return the `row_key`, or else every column of a simple type."""
    if draft.versions and source.has(draft.versions.row_key):
        return draft.versions.row_key
    columns = [name for name in source.adapter.columns if not name.startswith(INTERNAL)]
    simple = [name for name, dtype in zip(columns, types_of(source, columns), strict=True) if not dtype.is_nested()]
    return simple or columns


def _comparable_columns(draft: Draft, stored: Sequence[str]) -> list[str]:
    if draft.versions and set(draft.versions.row_key) <= set(stored):
        return draft.versions.row_key
    present = set(draft.loaded.adapter.columns)
    return [name for name in stored if name in present]


def _selected_rows(draft: Draft, columns: Sequence[str]) -> Frame:
    """Open the loaded rows that at least one check's `where` selects."""
    child = draft.loaded.original or draft.loaded
    if any(check.rule.where is None for check in draft.checks):
        return child.open(columns)
    is_selected = nw.any_horizontal(*draft.conditions, ignore_nulls=True)
    return child.open(columns, conditions=draft.conditions).filter(is_selected)


def _is_found(source: Source, columns: Sequence[str], wanted: pl.DataFrame, rows: Frame) -> pl.Series:
    """For each wanted row, return whether the opened rows have its values in these columns."""
    matching = flag_found(source, rows, columns, wanted).filter(nw.col(FOUND))
    found = fetch_values(source, matching.unique([source.column(name) for name in columns]), columns)
    numbered = cast_exactly(wanted.with_columns(position=pl.int_range(wanted.height)), found.dtypes)
    positions = numbered.join(found, on=found.columns, how="semi", nulls_equal=True)["position"]
    return pl.int_range(wanted.height, eager=True).is_in(positions.implode())


def _values(sample: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame([sample[name].alias(key) for name, key in zip(columns, key_names(len(columns)), strict=True)])

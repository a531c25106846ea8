"""Drops owed rows, for `backlog --drop`."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from io import BytesIO

import polars as pl
from msgspec import Struct

from ordeq_integrity.backlog import ledger_file
from ordeq_integrity.backlog.ledger import Entry, Ledger, PartitionSample, TableLedger
from ordeq_integrity.backlog.readiness import sum_of
from ordeq_integrity.backlog.summary import added_up, counted_once
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.measure.known_keys import as_text
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import DamagedFileError, ResultsFolder
from ordeq_integrity.store.key_table import forget_owed_key
from ordeq_integrity.store.partition_record import Loss
from ordeq_integrity.store.partitions import add_losses
from ordeq_integrity.text import counted, grouped, qualified_name


class Drop(Struct, frozen=True, kw_only=True):
    """Which rows to drop. An option that is omitted selects all rows."""

    check: str
    module: str | None
    partition: Partition | None
    # The parts of one foreign key, as text.
    key: Sequence[str] = ()
    # Drop the rows only for this output.
    output: str | None = None

    def is_cause_of(self, entry: Entry) -> bool:
        return any((cause.check, cause.module) == (self.check, self.module) for cause in entry.causes)


def drop_rows(folder: ResultsFolder, drop: Drop) -> int:
    """Drop the rows, and return how many fewer rows the check now owes."""
    losses: list[tuple[Partition | None, Loss]] = []

    def change(ledger: Ledger) -> Ledger:
        ledger = ledger_file.restore_archives(folder, ledger, [drop.partition])
        tables = [_without_rows(folder, table, drop) for table in ledger.tables]
        losses[:] = [loss for pair in zip(ledger.tables, tables, strict=True) for loss in _losses(*pair, drop)]
        return ledger.with_tables(tables)

    ledger_file.update_ledger(folder, change)
    if losses:
        add_losses(folder, losses)
        if drop.key:
            forget_owed_key(folder, drop.check, drop.module, drop.partition, drop.key)
    return sum(loss.rows for _, loss in losses)


def _losses(before: TableLedger, after: TableLedger, drop: Drop) -> Iterator[tuple[Partition | None, Loss]]:
    """Yield what each partition no longer owes."""
    left = _owed_entries(after, drop)
    for partition, entries in _owed_entries(before, drop).items():
        kept = left.get(partition, [])
        if rows := sum(each.rows for each in entries) - sum(each.rows for each in kept):
            sums = {}
            for column in entries[0].amounts:
                whole, rest = (added_up(each.amounts.get(column) for each in part) for part in (entries, kept))
                sums[column] = None if whole is None or rest is None else whole - rest
            check = qualified_name(drop.module, drop.check)
            yield partition, Loss(check=check, rows=rows, sums=sums, kind="dropped", lost_at=datetime.now(UTC))


def _owed_entries(table: TableLedger, drop: Drop) -> dict[Partition | None, list[Entry]]:
    own = (entry for entry in table.entries if entry.is_open and drop.is_cause_of(entry))
    return {entries[0].owed_by: counted_once(entries) for entries in grouped_by(own, lambda entry: entry.owed_by)}


def _without_rows(folder: ResultsFolder, table: TableLedger, drop: Drop) -> TableLedger:
    def change(entry: Entry) -> list[Entry | None]:
        if not (drop.is_cause_of(entry) and entry.is_open and drop.partition in (None, entry.owed_by)):
            return [entry]
        if len(entry.awaited) < len(entry.causes) and not drop.is_cause_of(replace(entry, causes=entry.awaited)):
            # The check only gave them an unknown key. Another check still owes the rows themselves.
            return [replace(entry, causes=entry.awaited) if not (drop.key or drop.output) else entry]
        taken, rest = _split_by_key(folder, entry, drop) if drop.key else (entry, None)
        return [taken and (taken.without_outputs([drop.output]) if drop.output else taken.drop()), rest]

    if not any(map(drop.is_cause_of, table.entries)):
        return table
    if drop.partition and drop.partition.series == table.series and not (drop.key or drop.output):
        table = _without_samples(table, drop.partition)
    return table.with_entries(each for entry in table.entries for each in change(entry))


def _without_samples(table: TableLedger, partition: Partition) -> TableLedger:
    """Remove the partition's samples, so that its next run may load different data."""
    slices = [replace(each, file=None) if each.partition == partition else each for each in table.slices]
    outputs = {name for entry in table.entries if entry.involves(partition) for name in entry.outputs}
    return replace(
        table, slices=[*slices, PartitionSample(partition=partition, order="", outputs=tuple(outputs), file=None)]
    )


def _split_by_key(folder: ResultsFolder, entry: Entry, drop: Drop) -> tuple[Entry | None, Entry | None]:
    on = next(cause.on for cause in entry.causes if cause.check == drop.check)
    if not on:
        raise DeclarationError(
            f"the key's columns of {drop.check} are not recorded yet; run the pipeline once, then use --key"
        )
    if len(on) != len(drop.key):
        raise DeclarationError(f"the key is {grouped(on)}, so give --key {counted(len(on), 'time')}")
    contents = read_parts(folder, entry)
    rows = pl.concat(map(pl.read_parquet, contents))
    has_key = pl.select(pl.all_horizontal(_equals(rows, *part) for part in zip(on, drop.key, strict=True))).to_series()
    if has_key.all() or not has_key.any():
        return (entry, None) if has_key.any() else (None, entry)

    def write(wanted: pl.Series) -> Entry:
        content, file = BytesIO(), ledger_file.new_file_name(Run.new(kind="command").id, "parquet")
        if b"org.apache.spark" in contents[0]:
            _write_as_spark_did(contents, wanted, content)
        else:
            rows.filter(wanted).write_parquet(content)
        folder.files.write(file, content.getvalue())
        amounts = {name: sum_of(rows[name].filter(wanted)) if name in rows else None for name in entry.amounts}
        return replace(entry, file=file, rows=int(wanted.sum()), amounts=amounts)

    rest = write(~has_key)
    # The next run counts again which of these are ready or overdue.
    ready_rows = min(entry.readiness.ready_rows, rest.rows)
    rest = replace(rest, readiness=replace(entry.readiness, ready_rows=ready_rows, overdue_rows=0, overdue_keys=()))
    return write(has_key) if entry.drop() or drop.output else None, rest


def read_parts(folder: ResultsFolder, entry: Entry) -> list[bytes]:
    """Read an entry's file without its engine. Spark writes it as a folder of parts."""
    parts = [f"{entry.file}/{name}" for name in folder.files.names_in(entry.file) if name.endswith(".parquet")]
    contents = [folder.files.read(file) for file in parts or [entry.file]]
    if None in contents:
        raise DamagedFileError(f"{folder.files.locate(entry.file)} is missing; restore it from a backup")
    return list(filter(None, contents))


def _equals(rows: pl.DataFrame, column: str, text: str) -> pl.Series:
    # `Table` ignores the case of a header.
    names = [name for name in rows.columns if name.strip().casefold() == column.strip().casefold()]
    if not names:
        raise DeclarationError(f"the owed rows have no column {column}; --key does not work for a computed key")
    values = rows[column if column in names else names[0]]
    if isinstance(values.dtype, pl.List):
        return values.cast(pl.List(pl.String)).list.contains(text).fill_null(False).alias(column)
    return (as_text(values) == text).alias(column)


def _write_as_spark_did(parts: Sequence[bytes], wanted: pl.Series, target: BytesIO) -> None:
    """Write the rows with Arrow, which keeps Spark's schema metadata. Polars would lose it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.concat_tables(pq.read_table(BytesIO(part), coerce_int96_timestamp_unit="us") for part in parts)
    pq.write_table(table.filter(wanted.to_arrow()), target)

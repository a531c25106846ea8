"""Finds the missing keys of a check that has no stored list, from its owed rows."""

from collections.abc import Iterator

import polars as pl

from ordeq_integrity.backlog.dropping import read_parts
from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.missing_keys import encode_keys
from ordeq_integrity.result import Result
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.key_table import KeyOrigin, KeyTable, PartitionKeys, microseconds
from ordeq_integrity.store.run_files import runs_in
from ordeq_integrity.text import shown


def keys_without_a_list(folder: ResultsFolder, ledger: Ledger, name: str) -> KeyTable:
    """Return the keys of the check's owed rows and of its latest result's sample."""
    results = (each for run in runs_in(folder) for each in run.results if each.status != "skipped")
    latest = next((each for each in results if name in (each.name, each.qualified_name)), None)
    if latest is None:
        raise DeclarationError(f"no run in {folder.location} has a check named {shown(name)}")
    sampled = zip(latest.orphan_sample, latest.orphan_sample_rows, strict=True)
    counts = {tuple(key.values()): rows for key, rows in sampled if None not in key.values()}
    is_whole = latest.orphan_key_count == len(latest.orphan_sample)
    groups = [_group(latest, latest.partition, "latest", counts, is_whole=is_whole), *_owed(folder, ledger, latest)]
    return KeyTable(name=latest.name, module=latest.module, on=latest.on, missing=groups)


def _owed(folder: ResultsFolder, ledger: Ledger, check: Result) -> Iterator[PartitionKeys]:
    for entry in (entry for table in ledger.tables for entry in table.entries if entry.state == "owed"):
        if entry.readiness.ready_rows < entry.rows and any(cause.check == check.name for cause in entry.causes):
            rows = pl.concat(map(pl.read_parquet, read_parts(folder, entry)))
            keys = pl.DataFrame([rows[name] for name in check.on] if set(check.on) <= set(rows.columns) else [])
            counts = keys.drop_nulls().group_by(pl.all()).len("__rows").rows() if keys.width else []
            yield _group(
                check, entry.partition, "backlog", {row[:-1]: row[-1] for row in counts}, is_whole=bool(keys.width)
            )


def _group(
    check: Result, partition: str | None, origin: KeyOrigin, counts: dict[tuple[object, ...], int], *, is_whole: bool
) -> PartitionKeys:
    return PartitionKeys(
        partition=partition,
        origin=origin,
        keys=encode_keys(list(counts)),
        rows=list(counts.values()),
        amounts=[None] * len(counts),
        since=[microseconds(check.checked_at)] * len(counts),
        listed_at=[0] * len(counts),
        is_whole=is_whole,
    )

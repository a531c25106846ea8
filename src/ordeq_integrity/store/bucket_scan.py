"""Keeps credentials out of the errors of Polars' scans, wherever they are collected, a user's node included."""

from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

from ordeq_integrity.store.bucket_client import explained


def shielded(scan: pl.LazyFrame, url: str) -> pl.LazyFrame:
    """The same rows, still streamed, and only the columns that are asked for."""
    # No `StoreError`, which is final: another run may just have replayed the file's rows, and deleted it.
    with explained(url, "scanned", OSError):
        schema = scan.collect_schema()

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        rows = scan if limit is None else scan.head(limit)
        rows = rows if predicate is None else rows.filter(predicate)
        rows = rows if columns is None else rows.select(pl.nth(schema.names().index(name)) for name in columns)
        with explained(url, "scanned", OSError):
            yield from rows.collect_batches()

    return register_io_source(batches, schema=schema)

"""Counts orphans by key, in bounded memory however many different keys there are."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import INTERNAL, Frame

ROWS = f"{INTERNAL}rows"
MOST_KEYS_KEPT = 10_000
MOST_KEYS_GROUPED = 2_000_000


@dataclass(frozen=True)
class KeyCounts:
    distinct: int
    # Up to MOST_KEYS_KEPT keys with their ROWS, commonest first.
    commonest: pl.DataFrame


def count_keys(references: Frame, columns: Sequence[str], streamed_rows: int = 0) -> KeyCounts:
    """`streamed_rows` is the size of a frame that is not in memory."""
    keys = references.select(*columns)
    if not engines.is_polars(keys):
        counts = keys.group_by(*columns).agg(nw.len().alias(ROWS))
        ranked = counts.sort(ROWS, *columns, descending=_order(columns)).head(MOST_KEYS_KEPT)
        commonest = engines.fetch(ranked)
        return KeyCounts(
            commonest.height if commonest.height < MOST_KEYS_KEPT else engines.row_count(counts), commonest
        )
    native: pl.LazyFrame = keys.to_native()
    if streamed_rows > MOST_KEYS_GROUPED:
        hashed = pl.struct(columns).hash()
        estimate = native.select(hashed.approx_n_unique()).collect().item()
        if estimate > MOST_KEYS_GROUPED:
            return _count_in_parts(native, columns, hashed % (estimate // MOST_KEYS_GROUPED + 1))
    return _count(native, columns)


def _order(columns: Sequence[str]) -> list[bool]:
    return [True, *(False for _ in columns)]


def _commonest(counts: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    if counts.height > MOST_KEYS_KEPT * 2:
        counts = counts.top_k(MOST_KEYS_KEPT, by=[ROWS, *columns], reverse=[not down for down in _order(columns)])
    # Two sorts by one column each are quicker than one by both.
    return counts.sort(columns).sort(ROWS, descending=True, maintain_order=True).head(MOST_KEYS_KEPT)


def _count(keys: pl.LazyFrame, columns: Sequence[str]) -> KeyCounts:
    counts = keys.group_by(columns).len(ROWS).collect()
    return KeyCounts(counts.height, _commonest(counts, columns))


def _count_in_parts(keys: pl.LazyFrame, columns: Sequence[str], part: pl.Expr) -> KeyCounts:
    """Equal keys land in the same part on disk, so each part is counted alone."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory(prefix="ordeq-integrity-") as folder:
        keys.sink_ipc(pl.PartitionBy(folder, key=part.alias("part"), include_key=False), maintain_order=False)
        parts = [_count(pl.scan_ipc(sorted(path.iterdir()), glob=False), columns) for path in Path(folder).iterdir()]
    commonest = _commonest(pl.concat(part.commonest for part in parts), columns)
    return KeyCounts(sum(part.distinct for part in parts), commonest)

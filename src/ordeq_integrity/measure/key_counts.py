"""Counts rows by key, in bounded memory for any number of distinct keys."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import INTERNAL, Frame, collect, wrap
from ordeq_integrity.measure.polars_unstable import write_partitions

ROWS = f"{INTERNAL}rows"
MOST_KEYS_KEPT = 10_000
MOST_KEYS_GROUPED = 2_000_000
_FEWEST_SORTED = 200_000


class KeyCounts(Struct, frozen=True):
    distinct: int
    # Up to MOST_KEYS_KEPT keys with their ROWS, commonest first.
    commonest: pl.DataFrame


NO_KEYS = KeyCounts(0, pl.DataFrame(schema={ROWS: pl.UInt32}))


def count_keys(references: Frame, columns: Sequence[str], rows: int, *, is_held: bool = False) -> KeyCounts:
    """Count the rows of each key. `rows` is an estimate of the number of rows in `references`."""
    keys = references.select(*columns)
    if not isinstance(native := keys.to_native(), pl.LazyFrame):
        counts = keys.group_by(*columns).agg(nw.len().alias(ROWS))
        ranked = counts.sort(ROWS, *columns, descending=_order(columns)).head(MOST_KEYS_KEPT)
        commonest = tables.fetch(ranked)
        return KeyCounts(commonest.height if commonest.height < MOST_KEYS_KEPT else tables.height(counts), commonest)
    if is_held and rows > _FEWEST_SORTED and len(columns) == 1 and (sorted_ := _count_by_sorting(native.collect())):
        return sorted_
    parts = [_count(part, columns, rows) for part in ([native] if is_held else _in_parts(native, columns, rows))]
    if len(parts) == 1:
        return parts[0]
    return KeyCounts(sum(part.distinct for part in parts), _commonest(pl.concat(p.commonest for p in parts), columns))


def repeated_keys(keys: Frame, columns: Sequence[str]) -> Frame:
    """Return the keys that are in more than one row."""

    def repeated(frame: Frame) -> Frame:
        return tables.pin(frame.group_by(*columns).agg(nw.len().alias(ROWS)).filter(nw.col(ROWS) > 1).drop(ROWS))

    if not isinstance(native := keys.select(*columns).to_native(), pl.LazyFrame):
        return repeated(keys)
    return nw.concat([repeated(wrap(part)) for part in _in_parts(native, columns, tables.height(keys))])


def _order(columns: Sequence[str]) -> list[bool]:
    return [True, *(False for _ in columns)]


def _commonest(counts: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    if counts.height > MOST_KEYS_KEPT * 2:
        # Most keys are ruled out by their count alone.
        counts = counts.filter(counts[ROWS] >= counts[ROWS].top_k(MOST_KEYS_KEPT).min())
        counts = counts.top_k(MOST_KEYS_KEPT, by=[ROWS, *columns], reverse=[not down for down in _order(columns)])
    # Two sorts by one column each are quicker than one by both.
    return counts.sort(columns).sort(ROWS, descending=True, maintain_order=True).head(MOST_KEYS_KEPT)


def _count(keys: pl.LazyFrame, columns: Sequence[str], rows: int) -> KeyCounts:
    counts = collect(keys.group_by(columns).len(ROWS), rows)
    return KeyCounts(counts.height, _commonest(counts, columns))


def _count_by_sorting(keys: pl.DataFrame) -> KeyCounts | None:
    """Count integers by sorting, which is faster than grouping if there are many. 8-byte text sorts as an integer."""
    values = keys.to_series()
    if is_text := values.dtype == pl.String:
        if values.has_nulls() or not (values.str.len_bytes() == 8).all():
            return None
        values = values.cast(pl.Binary).bin.reinterpret(dtype=pl.UInt64, endianness="big")
    elif not values.dtype.is_integer():
        return None
    runs = values.sort().rle().struct.unnest()
    commonest = _commonest(pl.DataFrame({values.name: runs["value"], ROWS: runs["len"]}), keys.columns)
    if is_text:
        texts = [number.to_bytes(8).decode() for number in commonest[values.name]]
        commonest = commonest.with_columns(pl.Series(values.name, texts, pl.String))
    return KeyCounts(runs.height, commonest)


def _in_parts(keys: pl.LazyFrame, columns: Sequence[str], rows: int) -> Iterator[pl.LazyFrame]:
    """Yield parts that are small enough to group in memory. They are stored on disk, with equal keys in one part."""
    hashed = pl.struct(columns).hash()
    if (
        rows <= MOST_KEYS_GROUPED
        or (many := keys.select(hashed.approx_n_unique()).collect().item()) <= MOST_KEYS_GROUPED
    ):
        yield keys
        return
    from tempfile import TemporaryDirectory

    part = (hashed % (many // MOST_KEYS_GROUPED + 1)).alias("part")
    with TemporaryDirectory(prefix="ordeq-integrity-") as folder:
        write_partitions(keys, folder, part)
        for path in Path(folder).iterdir():
            yield pl.scan_ipc(sorted(path.iterdir()), glob=False)

"""Finds a key's version at a time by binary search, so that cost grows with the logarithm of its versions."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from ordeq_integrity.evaluate.lookup.hash_index import ABSENT, HashIndex, over_batches
from ordeq_integrity.evaluate.lookup.membership import Membership

_EARLIEST, _LATEST = -(2**63), 2**63 - 1


def version_membership(keys: pl.DataFrame, starts: pl.Series, ends: pl.Series) -> Membership:
    """Its `contains` takes the key's columns, then the time."""
    if keys.is_empty():
        return Membership(lambda columns: columns[0].is_null() & columns[0].is_not_null())
    index = HashIndex(keys)
    versions = (
        pl.DataFrame({"key": index.rows_of(keys.get_columns()), "start": _ticks(starts), "end": _ticks(ends)})
        .with_columns(pl.col("start").fill_null(_EARLIEST), pl.col("end").fill_null(_LATEST))
        .sort("key", "start")
        # With the latest end so far, the last version to start answers for any that overlap it.
        .with_columns(pl.col("end").cum_max().over("key"))
    )
    start, end = versions["start"].to_numpy(), versions["end"].to_numpy()
    counts = np.bincount(versions["key"].to_numpy(), minlength=keys.height)
    lasts = (np.cumsum(counts) - 1).astype(np.int32)
    firsts = (lasts - counts + 1).astype(np.int32)
    steps = [1 << bit for bit in reversed(range(int(counts.max() - 1).bit_length()))]

    def is_valid(batch: Sequence[pl.Series]) -> NDArray[np.bool_]:
        rows, at = index.rows_of(batch[:-1]), _ticks(batch[-1]).fill_null(0).to_numpy()
        known = rows != ABSENT
        version, last = firsts.take(rows), lasts.take(rows)
        for step in steps:
            later = np.minimum(version + step, last)
            version = np.where(start.take(later, mode="clip") <= at, later, version)
        valid = (start.take(version, mode="clip") <= at) & (at < end.take(version, mode="clip"))
        found: NDArray[np.bool_] = known & valid & batch[-1].is_not_null().to_numpy()
        return found

    return Membership(lambda columns: over_batches(columns, is_valid))


def _ticks(times: pl.Series) -> pl.Series:
    return times.to_physical().cast(pl.Int64)

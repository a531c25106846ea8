"""An exact index over many keys, built and probed a whole array at a time.

Each level is a table of slots that hold row numbers. Keys that lose their slot to another key go to the next, smaller
level. An empty slot rules a key out; only comparing the keys themselves rules one in.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np
import polars as pl
from numpy.typing import NDArray

ABSENT = -1
_SLOTS_PER_KEY = 3
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class _Level:
    multiplier: np.uint64
    shift: np.uint64
    rows: NDArray[np.int32]

    def slots(self, hashes: NDArray[np.uint64]) -> NDArray[np.int64]:
        slots = hashes * self.multiplier
        slots >>= self.shift
        return slots.view(np.int64)


class HashIndex:
    def __init__(self, keys: pl.DataFrame) -> None:
        self._keys = [column.rechunk() for column in keys]
        self._levels: list[_Level] = []
        self.is_unique = True
        hashes, rows = _hashes(self._keys), np.arange(keys.height, dtype=np.int32)
        while len(rows):
            bits = max(10, (len(rows) * _SLOTS_PER_KEY).bit_length())
            multiplier = np.uint64(pow(_GOLDEN_RATIO, len(self._levels) + 1, 2**64))
            level = _Level(multiplier, np.uint64(64 - bits), np.full(1 << bits, ABSENT, np.int32))
            slots = level.slots(hashes)
            level.rows[slots] = rows
            winners = level.rows.take(slots)
            lost = np.flatnonzero(winners != rows)
            repeats = self._equal(winners[lost], [column.gather(rows[lost]) for column in self._keys])
            self.is_unique &= not repeats.any()
            hashes, rows = hashes[lost[~repeats]], rows[lost[~repeats]]
            self._levels.append(level)

    def contains(self, columns: Sequence[pl.Expr]) -> pl.Expr:
        return over_batches(columns, lambda batch: self.rows_of(batch) != ABSENT)

    def rows_of(self, batch: Sequence[pl.Series]) -> NDArray[np.int32]:
        """For each key, one row of the parent that has it (always the same one), or ABSENT."""
        hashes = _hashes(batch)
        found = np.full(len(hashes), ABSENT, np.int32)
        open_rows = None
        for level in self._levels:
            rows = level.rows.take(level.slots(hashes))
            unsure = np.flatnonzero(~self._equal(np.maximum(rows, 0), batch))
            unsure = unsure[rows[unsure] != ABSENT]
            rows[unsure] = ABSENT
            if open_rows is None:
                found, open_rows = rows, unsure
            else:
                found[open_rows] = rows
                open_rows = open_rows[unsure]
            if not len(unsure):
                break
            hashes, batch = hashes[unsure], [column.gather(unsure) for column in batch]
        return found

    def _equal(self, rows: NDArray[np.int32], batch: Sequence[pl.Series]) -> NDArray[np.bool_]:
        indices = pl.Series(rows.view(np.uint32))
        same = (keys.gather(indices).eq_missing(column) for keys, column in zip(self._keys, batch, strict=True))
        return reduce(and_, same).to_numpy()


def over_batches(columns: Sequence[pl.Expr], test: Callable[[Sequence[pl.Series]], NDArray[np.bool_]]) -> pl.Expr:
    """An expression that streams. Polars runs batches on all its threads, and NumPy releases the GIL."""
    return pl.map_batches(list(columns), lambda batch: pl.Series(test(batch)), pl.Boolean, is_elementwise=True)


def _hashes(columns: Sequence[pl.Series]) -> NDArray[np.uint64]:
    hashes: NDArray[np.uint64] = columns[0].hash().to_numpy()
    for column in columns[1:]:
        hashes = hashes * np.uint64(_GOLDEN_RATIO) + column.hash().to_numpy()
    return hashes

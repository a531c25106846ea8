"""One pass over a child for all its checks: what is asked of it, and what it gives."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.measure.lookup.by_join import Frame

ALL_ROWS = "all_rows"
# Orphans of a lazy child are held up to this many cells. More are computed again each time they are needed.
MOST_CELLS_HELD = 10_000_000

# Hands each batch of flagged rows to a function, until that returns True.
Batches = Callable[[Callable[[pl.DataFrame], bool]], object]


@dataclass(frozen=True)
class Sifted:
    # For each flag, and for ALL_ROWS.
    counts: Mapping[str, int]
    # The wanted rows, whole, unless there are too many to hold.
    held: Frame | None


@dataclass(frozen=True)
class Sieve:
    # Adds the flags to a frame that has at least `columns`.
    flag: Callable[[Frame], Frame]
    columns: Sequence[str]
    # Rows with any flag in `wanted` are held. The others are only counted.
    wanted: Sequence[str]
    counted: Sequence[str]
    # Whether Polars would give the same flags as the child's own engine.
    is_portable: bool
    # Whether the child's file is known to have no malformed row.
    is_well_formed: bool

    @property
    def flags(self) -> list[str]:
        return [*self.wanted, *self.counted]

    def through(self, keys: Batches | None, rows: Batches, no_rows: pl.DataFrame) -> Sifted:
        """Reads only the keys until the first wanted row shows, and then starts again with whole rows."""
        counts: Counter[str] = Counter()
        held, room = [no_rows], MOST_CELLS_HELD // no_rows.width

        def count(batch: pl.DataFrame) -> bool:
            counts.update({ALL_ROWS: batch.height} | {flag: int(batch[flag].sum()) for flag in self.flags})
            return found() > 0

        def found() -> int:
            return sum(counts[flag] for flag in self.wanted)

        def count_and_hold(batch: pl.DataFrame) -> bool:
            if count(batch) and found() <= room:
                held.append(compact(batch.filter(reduce(or_, (batch[flag] for flag in self.wanted)))))
            return False

        if keys:
            keys(count)
        if not keys or found():
            counts.clear()
            rows(count_and_hold)
        return Sifted(counts, nw.from_native(pl.concat(held, rechunk=True).lazy()) if found() <= room else None)


def compact(rows: pl.DataFrame) -> pl.DataFrame:
    """Filtered text still points into the whole batch's buffers, which would keep every batch in memory."""
    if rows.is_empty() or pl.Object in rows.dtypes:
        return rows
    return pl.DataFrame.deserialize(rows.serialize())

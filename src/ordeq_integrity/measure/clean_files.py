"""What a check remembers about rows that it found clean, so that a later run need not read them again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple, Protocol

import polars as pl

if TYPE_CHECKING:
    from ordeq_integrity.files.parquet_files import ParquetFiles


@dataclass(frozen=True, eq=False)
class ChildFiles:
    """The files whose rows, in order, are exactly those of `frame`."""

    frame: pl.LazyFrame
    files: ParquetFiles
    # The IO and its options, as text.
    loaded_by: str
    # The time just before the files were listed.
    listed_ns: int


class CleanFile(NamedTuple):
    """A file without orphans, not even known or pending ones."""

    fingerprint: tuple[int, ...]
    all_rows: int
    # These three count only the rows that `where` selects.
    rows: int
    nulls: int
    measure: int | float | Decimal


@dataclass(frozen=True)
class CleanRows:
    # By path. Empty if the rows are all those that an output has stored.
    files: Mapping[str, CleanFile]
    # For each parent, the keys against which these rows were clean.
    parent_keys: list[pl.DataFrame]


class CleanFilesCache(Protocol):
    """Stores one check's `CleanRows`. `signature` describes everything else that they depend on."""

    def read(self, signature: str) -> CleanRows | None:
        """Return None if the cache is missing or damaged, or was written with another signature."""

    def write(self, signature: str, clean: CleanRows) -> None: ...


def without(keys: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Return the `keys` that are not in `others`. A column that only one of them has counts as null in the other."""
    # Most parents only grow at the end, which is quick to see.
    if keys.equals(others.head(keys.height)):
        return keys.clear()
    both = pl.concat([keys, others], how="diagonal")
    return both[: keys.height].join(both[keys.height :], on=both.columns, how="anti", nulls_equal=True)

"""The bounded samples that diagnosis works on."""

from functools import cached_property

import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.key_counts import ROWS, KeyCounts
from ordeq_integrity.evaluate.parent_keys import ParentRows
from ordeq_integrity.text import counted

MOST_KEYS_DIAGNOSED = 1_000
MOST_PARENT_KEYS_READ = 200_000


class Evidence:
    def __init__(self, absent: KeyCounts, rows: ParentRows) -> None:
        self.rows = rows
        self.table = rows.source.name
        self.absent = absent
        self.sample = absent.commonest.head(MOST_KEYS_DIAGNOSED)
        self.keys = self.sample.drop(ROWS)

    @cached_property
    def parent(self) -> pl.DataFrame:
        """The parent's keys under the child's names: all if they are in memory anyway, else the first ones."""
        frame = self.rows.frame.select(*self.rows.written)
        keys = engines.fetch(frame if engines.is_polars(frame) else frame.head(MOST_PARENT_KEYS_READ))
        return keys.rename(dict(zip(self.rows.written, self.keys.columns, strict=True)))

    @property
    def has_whole_parent(self) -> bool:
        return engines.is_polars(self.rows.frame) or self.parent.height < MOST_PARENT_KEYS_READ

    def rows_in_words(self, rows: int) -> str:
        return ("at least " if self.absent.distinct > self.sample.height else "") + counted(rows, "row")


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)

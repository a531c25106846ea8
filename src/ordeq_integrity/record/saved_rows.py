"""Reads a check's saved orphans back, without loading more than is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.key_counts import ROWS, count_keys
from ordeq_integrity.files import is_table_file
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.record.rows_csv import escaped, read_rows, unescaped
from ordeq_integrity.result import Key, Result


@dataclass(frozen=True)
class SavedRows:
    path: Path
    frame: pl.LazyFrame
    keys: list[str]
    count: int
    # Only our own CSV escapes formulas.
    is_escaped: bool

    @classmethod
    def of(cls, result: Result, folder: ResultsFolder) -> Self | None:
        """None if no rows were saved where they can be read."""
        sample = result.orphan_sample or result.pending_sample
        if result.orphans_path is None or not sample:
            return None
        keys, count = list(sample[0]), result.orphan_count + result.pending_count
        # The folder may have been moved since, as when it is downloaded from a CI run.
        own = folder.rows_file("orphans", result.name)
        if own.parts[-2:] == result.orphans_path.parts[-2:] and own.is_file():
            return cls(own, read_rows(own), keys, count, is_escaped=True)
        if not (result.orphans_path.is_file() and is_table_file(result.orphans_path)):
            return None
        from ordeq_integrity.files.table import Table

        return cls(result.orphans_path, Table(path=result.orphans_path).load(), keys, count, is_escaped=False)

    def with_key(self, values: Sequence[str]) -> Self:
        """The rows whose key starts with these parts, or whose list holds this element."""
        if len(values) > len(self.keys):
            raise DeclarationError(f"the key has {len(self.keys)} part(s): {', '.join(self.keys)}")
        frame = self.frame
        for name, value in zip(self.keys, values, strict=False):
            if frame.collect_schema()[name].is_nested():
                frame = frame.filter(pl.col(name).cast(pl.List(pl.String)).list.contains(value))
                continue
            text, wanted = pl.col(name).cast(pl.String), escaped(pl.lit(value)) if self.is_escaped else pl.lit(value)
            element = rf'^\[(?:.*,)?"?{pl.escape_regex(value)}"?(?:,.*)?\]$'
            frame = frame.filter((text.fill_null("") == wanted) | text.str.contains(element))
        return replace(self, frame=frame)

    def first(self, limit: int, offset: int = 0) -> pl.DataFrame:
        return self._as_written(self.frame.slice(offset, limit).collect())

    def by_key(self, limit: int) -> list[tuple[Key, int]]:
        counts = count_keys(engines.wrap(self.frame), self.keys, self.count).commonest.head(limit)
        return list(zip(self._as_written(counts.drop(ROWS)).to_dicts(), counts[ROWS], strict=True))

    def by_reason(self) -> dict[str, int]:
        reasons = self.frame.select(pl.last().alias("reason")).group_by("reason").len().sort("reason")
        return dict(reasons.collect().rows())

    def _as_written(self, rows: pl.DataFrame) -> pl.DataFrame:
        return rows.with_columns(unescaped(pl.nth(index)) for index in range(rows.width)) if self.is_escaped else rows

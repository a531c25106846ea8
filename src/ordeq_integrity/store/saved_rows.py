"""Reads a check's saved rows lazily."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from ordeq_integrity.errors import DeclarationError, on_error
from ordeq_integrity.files import is_table_file
from ordeq_integrity.measure.frame import safe_name, wrap
from ordeq_integrity.measure.key_counts import ROWS, count_keys
from ordeq_integrity.result import Key, Location, Result
from ordeq_integrity.store.files import StoreError
from ordeq_integrity.store.folder import KINDS_OF_ROWS, ResultsFolder, in_run
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1
from ordeq_integrity.store.rows_csv import escaped, read_rows, unescaped


@dataclass(frozen=True)
class SavedRows:
    path: Location
    frame: pl.LazyFrame
    # The key's columns. Empty if the key is an expression.
    keys: list[str]
    count: int
    # Only our own CSV escapes formulas.
    is_escaped: bool

    @classmethod
    def of(cls, result: Result, folder: ResultsFolder) -> Self | None:
        """Return a check's orphans, or None if none were saved or they cannot be read."""
        if result.orphans_path is None or not result.reasons:
            return None
        return cls.at(result.orphans_path, result, folder)

    @classmethod
    def at(cls, saved_to: Location, result: Result, folder: ResultsFolder) -> Self | None:
        """Return the rows in one of a result's files, or None if it is missing or cannot be read."""
        with on_error(_raise_if_the_store_failed):
            return cls._read(saved_to, result, folder)
        return None

    @classmethod
    def _read(cls, saved_to: Location, result: Result, folder: ResultsFolder) -> Self | None:
        # Use the path within the results folder. The folder may have moved, for example as a download from CI.
        own = "/".join(str(saved_to).replace("\\", "/").split("/")[-2:])
        names = [in_run(result.run_id or "", own), *([own] if result.run_id == RUN_OF_0_1 else [])]
        if name := next(filter(folder.files.exists, names), None):
            place = folder.files.locate(name)
            frame = read_rows(place if isinstance(place, Path) else folder.files.read(name) or b"")
        elif isinstance(saved_to, Path) and own.partition("/")[0] not in KINDS_OF_ROWS and is_table_file(saved_to):
            from ordeq_integrity.files.table import Table

            place, frame = saved_to, Table(path=saved_to).load()
        else:
            return None
        columns = frame.head(1).collect().columns
        # A spreadsheet that saved the file again may have changed its separator.
        if (not columns[-1].endswith(("_reason", "_row")) and name) or len(columns) < 2:
            return None
        keys = result.on if set(result.on) <= set(columns) else []
        return cls(place, frame, keys, sum(result.reasons.values()), is_escaped=bool(name))

    def with_key(self, values: Sequence[str]) -> Self:
        """Select the rows whose key starts with these parts, or whose list contains this element."""
        if len(values) > len(self.keys):
            raise DeclarationError(f"the key has {len(self.keys)} part(s): {', '.join(self.keys)}")
        frame = self.frame
        for name, value in zip(self.keys, values, strict=False):
            if frame.collect_schema()[name].is_nested():
                frame = frame.filter(self._column(name).cast(pl.List(pl.String)).list.contains(value))
                continue
            text, wanted = (
                self._column(name).cast(pl.String),
                escaped(pl.lit(value)) if self.is_escaped else pl.lit(value),
            )
            element = rf'^\[(?:.*,)?"?{pl.escape_regex(value)}"?(?:,.*)?\]$'
            frame = frame.filter((text.fill_null("") == wanted) | text.str.contains(element))
        return replace(self, frame=frame)

    def first(self, limit: int, offset: int = 0) -> pl.DataFrame:
        return self._unescape(self.frame.slice(offset, limit).collect())

    def by_key(self, limit: int) -> list[tuple[Key, int]]:
        if not self.keys:
            return []
        names = [safe_name(number) for number in range(len(self.keys))]
        keys = self.frame.select(self._column(key).alias(name) for key, name in zip(self.keys, names, strict=True))
        counts = count_keys(wrap(keys), names, self.count).commonest.head(limit)
        rows = self._unescape(counts.drop(ROWS)).rows()
        return [(dict(zip(self.keys, row, strict=True)), count) for row, count in zip(rows, counts[ROWS], strict=True)]

    def _column(self, name: str) -> pl.Expr:
        """Select a column by position, because Polars would read some names as patterns."""
        return pl.nth(self.frame.collect_schema().names().index(name))

    def by_reason(self) -> dict[str, int]:
        reasons = self.frame.select(pl.last().alias("reason")).group_by("reason").len().sort("reason")
        return dict(reasons.collect().rows())

    def _unescape(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.is_escaped:
            return rows
        return pl.DataFrame(
            [
                column.to_frame("text").select(unescaped(pl.col("text"))).to_series().alias(column.name)
                for column in rows
            ]
        )


def _raise_if_the_store_failed(error: Exception) -> None:
    if isinstance(error, StoreError):
        raise error

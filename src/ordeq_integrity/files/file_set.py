"""A table as a set of files, each with a version. The cache and the test for files that change both use this."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from ordeq_integrity.files.shapes import KnownFile
from ordeq_integrity.files.stores import Store, Version

# Two writes within one tick of the file system's clock give the same times. Some clocks tick every two seconds.
_SECOND_NS = 1_000_000_000
_FINE_TICK_NS, _COARSE_TICK_NS = _SECOND_NS // 10, 3 * _SECOND_NS
# Each query uses a thread, and Polars limits its threads.
_QUERIES_AT_ONCE = 64


class FileSet:
    # What identifies the table in place of the IO's path, if that changes with each commit.
    identity: str | None = None

    def __init__(self, store: Store, versions: Mapping[str, Version], listed_ns: int | None = None) -> None:
        self.store = store
        # By path, in the order of the table's rows.
        self.versions = versions
        # A time before the versions were read.
        self._listed_ns = time.time_ns() if listed_ns is None else listed_ns
        # The files whose shape the load has found, or need not find because an earlier run did.
        self.known: dict[str, KnownFile] = {}
        # The number of rows, for the files in which they have been counted.
        self.counted: dict[str, int] = {}

    def load_options(self) -> Mapping[str, Any]:
        """Return the options with which the IO loads these files, and opens none that is known."""
        return {}

    def is_loaded_as(self, frame: pl.LazyFrame) -> bool:
        """Return whether the frame, which the IO has just loaded, has exactly the rows of these files."""
        return False

    def scan(self, paths: Sequence[str]) -> pl.LazyFrame:
        """Scan one or more of the files as they are in the loaded frame."""
        raise NotImplementedError

    def scan_to_count(self, path: str) -> pl.LazyFrame:
        return self.scan([path])

    def rows_in(self, paths: Sequence[str]) -> list[int]:
        uncounted = [path for path in paths if path not in self.counted]
        for start in range(0, len(uncounted), _QUERIES_AT_ONCE):
            batch = uncounted[start : start + _QUERIES_AT_ONCE]
            counts = pl.collect_all(self.scan_to_count(path).select(pl.len()) for path in batch)
            self.counted.update(zip(batch, (count.item() for count in counts), strict=True))
        return [self.counted[path] for path in paths]

    def has_even_lines(self) -> bool:
        """Return True if the files are CSV in which no row has too many cells. That is much quicker than parsing."""
        return False

    def has_rows_on_lines(self) -> bool:
        """Return True if the files are local CSV, with one row on each line. Only then does `rows_at` work."""
        return False

    def rows_at(self, places: pl.Series) -> pl.DataFrame:
        """Return the table's rows at these places, which count from 0 and ascend. No other line is parsed."""
        wanted, start = {}, 0
        for path, rows in zip(self.versions, self.rows_in(list(self.versions)), strict=True):
            first, end = places.search_sorted(pl.Series([start, start + rows], dtype=places.dtype), "left")
            if first < end:
                wanted[path] = places[first:end] - start
            start += rows
        return self.scan_rows(wanted).collect()

    def scan_rows(self, places: Mapping[str, pl.Series]) -> pl.LazyFrame:
        """Like `scan`, but for only some rows of each file."""
        raise NotImplementedError

    def confirms_order(self) -> bool:
        """Return whether the loaded frame is known to have the files in the order of `versions`."""
        return True

    def changed(self, paths: Sequence[str] | None = None) -> dict[str, Version]:
        """Return the new version of each file that was written after it was listed. Reading a deleted one fails."""
        now = self.store.anew().versions_of(self.versions if paths is None else paths)
        return {path: version for path, version in now.items() if version and version != self.versions[path]}

    def settled(self, paths: Sequence[str]) -> set[str]:
        """Return the files that are still unchanged, and whose version another write would be certain to change."""
        changed = self.changed(paths)
        return {path for path in paths if path not in changed and self._is_old_enough(self.versions[path])}

    def _is_old_enough(self, version: Version) -> bool:
        tick = _FINE_TICK_NS if version.changed_ns % _SECOND_NS else _COARSE_TICK_NS
        return max(version.modified_ns, version.changed_ns) < self._listed_ns - tick

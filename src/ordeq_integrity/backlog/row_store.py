"""Writes and reads the backlog's row files, through the table's own engine, so that values keep their types."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256
from io import BytesIO
from typing import Any

import polars as pl

from ordeq_integrity.backlog.encoding import FILE, encoding_of
from ordeq_integrity.backlog.ledger import Entry, RowFile
from ordeq_integrity.backlog.ledger_file import new_file_name
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder

_MAX_CACHED_ROWS = 100_000


class RowStore:
    def __init__(self, folder: ResultsFolder, run_id: str, before_writing: Callable[[], None]) -> None:
        self.folder, self._files, self._run_id, self._before_writing = folder, folder.files, run_id, before_writing
        self._written: list[str] = []
        self._cache: dict[str, pl.DataFrame] = {}

    def write(self, rows: Any, expected: int | None = None) -> RowFile:
        """Write a table of any engine, and read it back to count its rows."""
        stored, file = encoding_of(encoding_of(rows).storable()), self._new_file()
        stored.write_parquet(self._files, file)
        written = encoding_of(stored.read_parquet(self._files, [file]))
        if expected not in (None, count := written.table.height()):
            raise DeclarationError(f"{count:,} of {expected:,} rows could be read back from {self._files.locate(file)}")
        return RowFile(file=file, rows=count, layout=sha256(written.layout().encode()).hexdigest()[:12])

    def read(self, child: Source, entries: Sequence[RowFile], *, with_paths: bool = False) -> Source:
        """Read entries that have the same layout. With `with_paths`, the column FILE holds each row's path."""
        files = [entry.file for entry in entries]
        if sum(entry.rows for entry in entries) <= _MAX_CACHED_ROWS and self._cache_files(child, files):
            rows = pl.concat([self._cache[file] for file in files], rechunk=True).lazy()
            rows = rows if with_paths else rows.drop(FILE)
        else:
            rows = encoding_of(child.adapter).read_parquet(self._files, files, with_paths=with_paths)
        return Source(f"the backlog of {child.name}", rows, from_table=child.from_table)

    def _cache_files(self, child: Source, files: Sequence[str]) -> bool:
        """Cache the files, as a run reads each several times. Return False if the engine is remote, like Spark."""
        if unread := [file for file in files if file not in self._cache]:
            scan = encoding_of(child.adapter).read_parquet(self._files, unread, with_paths=True)
            if not isinstance(scan, pl.LazyFrame):
                return False
            rows = scan.collect()
            by_file = rows.with_columns(entry_files(rows[FILE]).cast(pl.String)).partition_by(FILE, as_dict=True)
            self._cache |= {file: by_file.get((file,), rows.clear()) for file in unread}
        return True

    def write_frame(self, frame: pl.DataFrame) -> str:
        """Write a small internal table, such as a sample, and return its file name."""
        frame.write_parquet(content := BytesIO())
        self._files.write(file := self._new_file(), content.getvalue())
        return file

    def read_frame(self, file: str) -> pl.DataFrame:
        if (content := self._files.read(file)) is None:
            raise FileNotFoundError(f"{self._files.locate(file)} is missing")
        return pl.read_parquet(content)

    def delete_all_but(self, kept: set[str]) -> None:
        """Delete the other files that this store has written."""
        for file in set(self._written) - kept:
            self._files.delete(file)

    def _new_file(self) -> str:
        self._before_writing()
        self._written.append(new_file_name(self._run_id, "parquet"))
        return self._written[-1]


def by_layout(entries: Iterable[Entry]) -> list[list[Entry]]:
    return grouped_by(entries, lambda entry: entry.layout)


def entry_files(paths: pl.Series) -> pl.Series:
    """Convert the paths in the column FILE to `Entry.file`. Spark writes an entry as a folder of parts."""
    distinct = paths.unique()
    files = f"{BACKLOG}/" + distinct.str.extract(rf"(?s).*{BACKLOG}[/\\]([^/\\]+\.parquet)")
    return paths.replace_strict(distinct, files, return_dtype=pl.Categorical)

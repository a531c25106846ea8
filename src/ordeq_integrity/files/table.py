"""The `Table` input, which reads files as people save them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl
from ordeq import Input

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.names import bucket_url
from ordeq_integrity.files.stores import locate

if TYPE_CHECKING:
    from ordeq_integrity.files.lake import LakeFiles
    from ordeq_integrity.files.table_files import TableFiles

_TAB_SPELLINGS = ("\\t", "tab")


@dataclass(frozen=True, kw_only=True)
class Table(Input[pl.LazyFrame]):
    """An input that reads delimited text, Parquet, JSON, Excel, SQLite, DuckDB, Delta or Iceberg, as written.

    Loading checks the file's structure, so any selection of columns from the frame is safe.

    Args:
        path: A file, gzipped or not; a folder or pattern of parts; or `feed.zip/stops.txt` or `shop.db/orders`.
            Or a Delta or Iceberg table's folder, or an Iceberg `*.metadata.json` file. Or the URL of any of
            these in S3, Azure or Google's store.
        null: Values that mean null, besides the empty text.
        header: Without one, the columns are "1", "2", ...
        separator: One character. By default, whichever of comma, semicolon, tab and pipe fits.
        quotes: Whether quotes enclose cells. By default they do, and a file that leaves doubt is refused.
        encoding: By default UTF-8, UTF-16, UTF-32 or Windows-1252, as the bytes show.
        skip_lines: The number of lines above the header. By default, the header is searched for.
        sheet: The workbook's sheet. By default, the only one that fits.
        columns: Names to expect. They help to find the header, and set the case and padding of its cells.
    """

    path: Path | str
    null: Sequence[str] = ()
    header: bool = True
    separator: str | None = None
    quotes: bool | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    sheet: str | None = None
    columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        # Ordeq's own errors quote the path, so a URL with credentials must not get that far.
        bucket_url(str(self.path), "a table")
        for field in ("null", "columns"):
            value = getattr(self, field)
            object.__setattr__(self, field, (value,) if isinstance(value, str) else tuple(value))
        if self.separator in _TAB_SPELLINGS:
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            cause = f"the separator must be one character, and no quote or line end, not {self.separator!r}"
            raise DeclarationError(f"{self.path}: {cause}")
        if self.skip_lines is not None and self.skip_lines < 0:
            raise DeclarationError(f"{self.path}: the number of lines to skip cannot be {self.skip_lines}")

    def files(self) -> "TableFiles | LakeFiles":
        """List the files that a load would read now."""
        # Every run imports this class, and most never need the readers.
        from ordeq_integrity.files.lake import open_lake_table
        from ordeq_integrity.files.table_files import TableFiles, naming

        store, path = locate(self.path)
        with naming(self.path, store):
            return open_lake_table(self, store, path) or TableFiles(self, store, path)

    def load(self, *, files: "TableFiles | LakeFiles | None" = None) -> pl.LazyFrame:
        """A check passes `files`, which may know some files from an earlier run."""
        from ordeq_integrity.files.table_files import naming

        files = files or self.files()
        with naming(self.path, files.store):
            return files.load()

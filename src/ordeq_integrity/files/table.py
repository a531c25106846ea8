"""The `Table` input: picks the reader for a path, and names the file in its errors."""

import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import polars as pl
from ordeq import Input

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import lake, paths
from ordeq_integrity.files.content import Content, UnreadableError, as_utf8, head, is_sqlite, members, unpacked
from ordeq_integrity.files.delimited import read_delimited
from ordeq_integrity.files.layout import renamed
from ordeq_integrity.files.parts import read_parts, with_nulls
from ordeq_integrity.files.records import read_json, read_sqlite

_PARQUET_MAGIC = b"PAR1\x15"  # With the first byte of the data, as a header may well start with "PAR1".
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TAB_SPELLINGS = ("\\t", "tab")
# RuntimeError is what a zip with a password raises, and JSON that is nested too deep.
_FAILURES = (OSError, EOFError, ValueError, RuntimeError, zlib.error, BadZipFile, sqlite3.Error)


@dataclass(frozen=True, kw_only=True)
class Table(Input[pl.LazyFrame]):
    """An input that reads delimited text, Parquet, JSON, Excel, SQLite, Delta or Iceberg. Text stays as written.

    Loading checks the file's structure, so any selection of columns from the frame is safe.

    Args:
        path: A file, gzipped or not; a folder or pattern of parts; or `feed.zip/stops.txt` or `shop.db/orders`.
            Or a Delta or Iceberg table's folder, or an Iceberg `*.metadata.json` file.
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

    @property
    def absolute_path(self) -> Path:
        return Path(self.path).expanduser().absolute()

    def load(self) -> pl.LazyFrame:
        with _naming(self.path):
            path = self.absolute_path
            if lake.is_lake_table(path):
                return self.with_names_and_nulls(lake.scan_lake_table(path))
            if files := paths.parts_of(path):
                is_parquet = _is_parquet(files[0])
                frame = read_parts(files, self._read_part, self.columns, self.null, is_parquet=is_parquet)
            else:
                paths.refuse_managed_tables([path])
                is_parquet = path.is_file() and _is_parquet(path)
                frame = renamed(self._read(path), self.columns)
            # Parquet parts share their scans, so they get their nulls last. Other files have them by now.
            return with_nulls(frame, self.null) if is_parquet else frame.cast({pl.Null: pl.String})

    def with_names_and_nulls(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Apply the options `columns` and `null` to a frame whose columns have their types already."""
        return with_nulls(renamed(frame, self.columns), self.null)

    def parquet_parts(self) -> list[Path]:
        """Return the plain Parquet files that `load` reads, in order. There are none for any other kind of table."""
        files = paths.parts_of(self.absolute_path) or [self.absolute_path]
        return files if files[0].is_file() and _is_parquet(files[0]) else []

    def scan_parquet_parts(self, files: Sequence[str], schema: pl.Schema) -> pl.LazyFrame:
        """Scan some of `parquet_parts`, with the columns and types of the whole table."""
        if self.absolute_path.is_file():
            return self.with_names_and_nulls(self._read(self.absolute_path))
        *names, file_column = schema
        frame = read_parts(list(map(Path, files)), self._read_part, self.columns, self.null, is_parquet=True)
        frame = renamed(frame.rename({frame.collect_schema().names()[-1]: file_column}), names)
        return with_nulls(pl.concat([pl.LazyFrame(schema=schema), frame], how="diagonal_relaxed"), self.null)

    def _read_part(self, file: Path) -> pl.LazyFrame:
        with _naming(file):
            frame = self._read(file)
            frame.collect_schema()  # A damaged Parquet file fails here, under its own name.
            return frame

    def _read(self, path: Path) -> pl.LazyFrame:
        container = next(place for place in (path, *path.parents) if place.exists())
        if not paths.is_container(container):
            return self._parse(unpacked(path), path)
        member = _member(container, path)
        if is_sqlite(container):
            return with_nulls(read_sqlite(container, member), self.null)
        return self._parse(unpacked(container, member), container / member)

    def _parse(self, content: Content, path: Path) -> pl.LazyFrame:
        start, suffix = head(content, 5), paths.suffix_of(path)
        if start == _PARQUET_MAGIC or suffix in paths.PARQUET_SUFFIXES:
            frame = pl.scan_parquet(content, glob=False)
            return frame if isinstance(content, Path) else with_nulls(frame, self.null)
        if start.startswith(_WORKBOOK_MAGIC):
            from ordeq_integrity.files.excel import read_excel

            return with_nulls(read_excel(content, self), self.null)
        text = as_utf8(content, self.encoding, str(path))
        if suffix in paths.JSON_SUFFIXES:
            return with_nulls(read_json(text, suffix == ".json", self.skip_lines or 0, self.columns), self.null)
        return read_delimited(text, self)


def _is_parquet(file: Path) -> bool:
    return head(file, 5) == _PARQUET_MAGIC or file.suffix in paths.PARQUET_SUFFIXES


def _member(container: Path, path: Path) -> str:
    """Return the member that the path names, or else the container's only table."""
    names = members(container, views=True)
    tables = [table.relative_to(container).as_posix() for table in paths.tables_in(container)]
    if path == container and len(tables) == 1:
        return tables[0]
    name = path.relative_to(container).as_posix()
    if name in names:
        return name
    cause = f"name one table, as {container.name}/NAME" if path == container else f"there is no {name!r}"
    raise UnreadableError(f"{cause}; the tables are {', '.join(map(repr, tables[:50])) or 'none'}")


@contextmanager
def _naming(path: Path | str) -> Iterator[None]:
    try:
        yield
    except UnreadableError as error:
        raise DeclarationError(f"{path}{f', {error.where}' if error.where else ''}: {error}") from None
    except (*_FAILURES, pl.exceptions.PolarsError) as error:
        raise DeclarationError(f"{path}: cannot be read: {getattr(error, 'strerror', '') or error}") from error

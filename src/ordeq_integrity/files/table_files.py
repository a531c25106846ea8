"""The files of a `Table`: picks the reader for each, and opens only those whose shape is not known."""

from __future__ import annotations

import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from zipfile import BadZipFile

import msgspec
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import containers, paths
from ordeq_integrity.files.content import GIB, Content, UnreadableError, as_utf8, head, stream, unpacked
from ordeq_integrity.files.delimited import prepare_delimited
from ordeq_integrity.files.even_lines import pick_lines
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.files.layout import renamed
from ordeq_integrity.files.names import JSON_SUFFIXES, PARQUET_SUFFIXES, TEXT_SUFFIXES, WILDCARD, suffix_of
from ordeq_integrity.files.parts import Parts
from ordeq_integrity.files.records import read_json, read_sqlite
from ordeq_integrity.files.shapes import KnownFile, Shape, with_empty_text, with_nulls
from ordeq_integrity.files.stores import Store
from ordeq_integrity.files.streaming import a_few_at_once, concatenated, one_after_another

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table

_PARQUET_MAGIC = b"PAR1\x15"  # With the first byte of the data, as a header may well start with "PAR1".
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# RuntimeError is what a zip with a password raises, and JSON that is nested too deep.
_FAILURES = (OSError, EOFError, ValueError, RuntimeError, zlib.error, BadZipFile, sqlite3.Error)
# Files that were converted or downloaded stay in memory up to this size. Each query reads the others again.
_MOST_BYTES_HELD = GIB
# Such a file is read at once, and not opened for each test of its content.
_SMALL_FILE = 4 << 20
# What Polars makes of an INT96 time that is beyond the range of nanoseconds.
_LAST_NANOSECOND = 2**63 - 1


class _Opened(NamedTuple):
    shape: Shape
    # The file's rows, unless Polars can scan the file itself.
    frame: pl.LazyFrame | None = None
    bytes_held: int = 0
    # None if they were not counted.
    rows: int | None = None


class TableFiles(FileSet):
    def __init__(self, table: Table, store: Store, path: str) -> None:
        listed_ns = time.time_ns()
        root, rest = paths.split_at_existing(store, path)
        self._table, self._member = table, ""
        # Only a folder or a pattern gets the columns of its folders and files.
        self._is_one_file = not store.is_folder(root)
        if self._is_one_file and (version := store.version_of(root)):
            paths.refuse_managed_tables(store, root, [root])
            versions, self._member = {root: version}, rest
        elif rest and not WILDCARD.search(rest):
            raise FileNotFoundError(2, "No such file or directory")
        else:
            versions = paths.parts_of(store, root, rest)
        super().__init__(store, versions, listed_ns)
        self._held: dict[str, pl.LazyFrame] = {}
        self._has_database = False

    def load_options(self) -> Mapping[str, Any]:
        return {"files": self}

    def is_loaded_as(self, frame: pl.LazyFrame) -> bool:
        # A database can change while its file does not, through its write-ahead log.
        return not self._has_database

    def load(self) -> pl.LazyFrame:
        new, bytes_held = [path for path in self.versions if path not in self.known], 0
        for path, opened in zip(new, a_few_at_once(self._open_named, new), strict=True):
            self.known[path] = KnownFile(self.versions[path], opened.shape)
            if opened.rows is not None:
                self.counted[path] = opened.rows
            if opened.frame is not None and bytes_held < _MOST_BYTES_HELD:
                self._held[path], bytes_held = opened.frame, bytes_held + opened.bytes_held
        self._find_empty_text([path for path in new if self.known[path].shape.is_parquet])
        return self.scan(list(self.versions))

    def scan(self, paths: Sequence[str]) -> pl.LazyFrame:
        if not self._is_one_file:
            return self._parts.scan(paths)
        shape = self.known[paths[0]].shape
        frame = self._scan_alike(shape, paths, None, {})
        if shape.is_parquet:
            frame = with_nulls(frame, self._table.null, shape.may_be_empty)
        return renamed(frame, self._table.columns).cast({pl.Null: pl.String})

    def has_rows_on_lines(self) -> bool:
        formats = (self.known[path].shape.csv for path in self.versions)
        return not self.store.is_remote and all(
            csv and not (csv.has_blank_rows or csv.has_line_breaks) for csv in formats
        )

    def scan_rows(self, places: Mapping[str, pl.Series]) -> pl.LazyFrame:
        def rows_of(path: str) -> pl.LazyFrame:
            csv = self.known[path].shape.csv
            assert csv
            # The format fits the file's first row, so that comes along, and is dropped after parsing.
            first = pl.int_range(csv.lines_above_rows + 1, eager=True)
            lines = first.append(places[path].cast(first.dtype) + csv.lines_above_rows)
            return csv.scan(pick_lines(Path(path), lines)).collect()[1:].lazy()

        # A copy that holds these rows in place of the files gives them the table's other columns and its nulls.
        picked = copy(self)
        picked._held = dict(zip(places, a_few_at_once(rows_of, list(places)), strict=True))
        vars(picked).pop("_parts", None)
        return picked.scan(list(places))

    def scan_to_count(self, path: str) -> pl.LazyFrame:
        return self._scan_alike(self.known[path].shape, [path], None, {})

    @cached_property
    def _parts(self) -> Parts:
        shapes = {path: self.known[path].shape for path in self.versions}
        return Parts(shapes, self._scan_alike, self._table.columns, self._table.null)

    def _scan_alike(
        self, shape: Shape, files: Sequence[str], file_column: str | None, hive: Mapping[str, pl.DataType]
    ) -> pl.LazyFrame:
        if shape.is_parquet:
            options = {"hive_partitioning": bool(hive), "hive_schema": hive or None, "include_file_paths": file_column}
            return self.store.guarded(self._scan_parquet(files, schema=shape.schema, **options))
        is_held = all(file in self._held for file in files)
        if shape.csv and not (self.store.is_remote or is_held):
            return shape.csv.scan(list(files), file_column)

        def rows_of(file: str) -> pl.LazyFrame:
            rows = self._held[file] if file in self._held else self._read_again(shape, file)
            return rows.with_columns(pl.lit(file).alias(file_column)) if file_column else rows

        if is_held:
            return concatenated(map(rows_of, files))
        schema = pl.Schema({**shape.schema, **({file_column: pl.String()} if file_column else {})})
        return one_after_another(partial(a_few_at_once, rows_of, files), schema)

    def _scan_parquet(self, files: Sequence[str], **options: Any) -> pl.LazyFrame:
        options = {"glob": False, "hive_partitioning": False, **self.store.scan_options, **options}
        return pl.scan_parquet(list(files), **options)

    def _read_again(self, shape: Shape, file: str) -> pl.LazyFrame:
        frame = shape.csv.scan(self.store.content(file)) if shape.csv else self._open_named(file).frame
        assert frame is not None
        return frame

    def _find_empty_text(self, files: Sequence[str]) -> None:
        """Ask all Parquet files of one shape at once. It does no harm to mark a file that has no empty text."""
        by_shape: dict[Shape, list[str]] = {}
        for file in files if not self._table.null else ():
            by_shape.setdefault(self.known[file].shape, []).append(file)
        for shape, alike in by_shape.items():
            columns = with_empty_text(self._scan_parquet(alike, schema=shape.schema))
            marked = msgspec.structs.replace(shape, may_be_empty=columns)
            self.known |= {file: KnownFile(self.versions[file], marked) for file in alike}

    def _open_named(self, file: str) -> _Opened:
        with naming(self._table.path if self._is_one_file else file, self.store):
            return self._open(file)

    def _open(self, file: str) -> _Opened:
        suffix = suffix_of(file)
        # In a bucket, a request for the first bytes is needed only where the name does not tell.
        is_named = self.store.is_remote and suffix in (*TEXT_SUFFIXES, *PARQUET_SUFFIXES)
        start = b"" if is_named else self.store.head(file, containers.MAGIC_BYTES)
        if kind := containers.kind_of(file, start):
            return self._open_member(file, kind)
        if self._member:
            raise NotADirectoryError(20, "Not a directory")
        if start.startswith(_PARQUET_MAGIC) or (file.endswith(PARQUET_SUFFIXES) and (start or is_named)):
            return self._open_parquet(file)
        content = self.store.content(file)
        # A pipe's content is not what its path gives when it is read again.
        can_read_again = self.store.is_remote or isinstance(content, Path)
        if isinstance(content, Path) and self.versions[file].size <= _SMALL_FILE:
            content = content.read_bytes()
        return self._parse(content, file, is_as_stored=can_read_again)

    def _open_parquet(self, file: str) -> _Opened:
        scan = self._scan_parquet([file])
        schema = scan.collect_schema()
        times = [pl.nth(place) for place, dtype in enumerate(schema.dtypes()) if dtype == pl.Datetime("ns")]
        is_cut_off = [time.to_physical() == _LAST_NANOSECOND for time in times]
        if not (times and scan.select(pl.any_horizontal(is_cut_off).any()).collect().item()):
            return _Opened(Shape.of(schema, is_parquet=True))
        from pyarrow import parquet

        with stream(self.store.content(file)) as opened:
            exact = pl.DataFrame(parquet.read_table(opened, coerce_int96_timestamp_unit="us"))
        return self._in_memory(exact.lazy(), int(exact.estimated_size()))

    def _open_member(self, file: str, kind: containers.Kind) -> _Opened:
        with containers.on_disk(self.store.content(file)) as container:
            names, tables = containers.members(container, kind, views=True), paths.tables_in_container(container, kind)
            member = tables[0] if not self._member and len(tables) == 1 else self._member
            if member not in names:
                cause = f"there is no {member!r}" if member else f"name one table, as {file.rpartition('/')[2]}/NAME"
                raise UnreadableError(f"{cause}; the tables are {', '.join(map(repr, tables[:50])) or 'none'}")
            if kind == "zip":
                return self._parse(containers.from_zip(container, member), f"{file}/{member}", is_as_stored=False)
            self._has_database = True
            rows = read_sqlite(container, member) if kind == "sqlite" else containers.from_duckdb(container, member)
            return self._in_memory(rows.lazy(), 0)

    def _parse(self, stored: Content, name: str, *, is_as_stored: bool) -> _Opened:
        table, content, suffix = self._table, unpacked(stored), suffix_of(name)
        start, size = head(content, 5), len(content) if isinstance(content, bytes) else content.stat().st_size
        if start == _PARQUET_MAGIC or suffix in PARQUET_SUFFIXES:
            return self._in_memory(pl.scan_parquet(content, glob=False), size)
        if start.startswith(_WORKBOOK_MAGIC):
            from ordeq_integrity.files.excel import read_excel

            return self._in_memory(read_excel(content, table), size)
        if suffix in JSON_SUFFIXES:
            text, may_be_array = as_utf8(content, table.encoding, name), suffix in (".json", ".geojson")
            return self._in_memory(read_json(text, may_be_array, table.skip_lines or 0, table.columns), size)
        text, csv, rows = prepare_delimited(content, table, name)
        can_scan = is_as_stored and text is stored
        shape = Shape.of(pl.Schema(dict.fromkeys(csv.names, pl.String())), csv=csv if can_scan else None)
        if can_scan and not self.store.is_remote:
            return _Opened(shape, rows=rows)
        return _Opened(shape, csv.scan(text), size, rows)

    def _in_memory(self, frame: pl.LazyFrame, size: int) -> _Opened:
        frame = with_nulls(frame, self._table.null)
        return _Opened(Shape.of(frame.collect_schema()), frame, size)


@contextmanager
def naming(path: object, store: Store) -> Iterator[None]:
    """Turn an error into one that names the file."""
    try:
        yield
    except UnreadableError as error:
        raise DeclarationError(f"{path}{f', {error.where}' if error.where else ''}: {error}") from None
    except (*_FAILURES, pl.exceptions.PolarsError) as error:
        if not store.is_remote:
            raise DeclarationError(f"{path}: cannot be read: {getattr(error, 'strerror', '') or error}") from error
        # The store's own errors name their URL already.
        is_own = str(error).startswith(str(path).partition(":")[0] + "://")
        cause = getattr(error, "strerror", "") or store.cause_of(error)
        raise DeclarationError(str(error) if is_own else f"{path}: cannot be read: {cause}") from None

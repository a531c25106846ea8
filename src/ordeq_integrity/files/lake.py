"""Delta and Iceberg tables as sets of files. Each is opened at one snapshot, and no catalog is contacted."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NoReturn

import polars as pl

from ordeq_integrity.errors import ignoring_errors, on_error
from ordeq_integrity.files.content import UnreadableError
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.files.layout import renamed
from ordeq_integrity.files.paths import DELTA_LOG, VERSION_HINT
from ordeq_integrity.files.shapes import KnownFile, Shape, with_empty_text, with_nulls
from ordeq_integrity.files.stores import Store, Version
from ordeq_integrity.text import needs_extra

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table

METADATA_SUFFIXES = (".metadata.json", ".metadata.json.gz")


def is_lake_table(store: Store, path: str) -> bool:
    return _is_delta(store, path) or _is_iceberg(store, path)


def _is_delta(store: Store, path: str) -> bool:
    # The path itself comes first, so that the error of a store names what the user gave.
    return store.is_folder(path) and store.is_folder(f"{path}/{DELTA_LOG}")


def _is_iceberg(store: Store, path: str) -> bool:
    return bool(store.version_of(path if path.endswith(METADATA_SUFFIXES) else f"{path}/metadata/{VERSION_HINT}"))


def open_lake_table(table: Table, store: Store, path: str) -> LakeFiles | None:
    if _is_delta(store, path):
        with _library_errors(store):
            from ordeq_integrity.files.delta import DeltaFiles

            return DeltaFiles(table, store, path)
    if _is_iceberg(store, path):
        with _library_errors(store):
            from ordeq_integrity.files.iceberg import IcebergFiles

            return IcebergFiles(table, store, path)
    return None


class LakeFiles(FileSet):
    """A file's version is its entry in the log. Later commits add other files, so a snapshot never changes."""

    def __init__(self, table: Table, store: Store, versions: Mapping[str, Version], *, is_divisible: bool) -> None:
        super().__init__(store, versions)
        self._table, self._is_divisible = table, is_divisible
        self._may_be_empty: set[str] = set()

    def scan_snapshot(self) -> pl.LazyFrame:
        raise NotImplementedError

    def scan_files(self, paths: Sequence[str]) -> pl.LazyFrame:
        raise NotImplementedError

    def load_options(self) -> Mapping[str, Any]:
        return {"files": self}

    def is_loaded_as(self, frame: pl.LazyFrame) -> bool:
        return self._is_divisible and bool(self.versions)

    def changed(self, paths: Sequence[str] | None = None) -> dict[str, Version]:
        return {}

    def load(self) -> pl.LazyFrame:
        with _library_errors(self.store):
            snapshot = self.scan_snapshot()
            schema = snapshot.collect_schema()
            # A column may have been renamed, or added with a default.
            columns = Shape.of(schema).columns
            kept = {path: file for path, file in self.known.items() if file.shape.columns == columns}
            self.known = kept if self._is_divisible else {}
            if new := [path for path in self.versions if path not in self.known]:
                shape = Shape.of(schema, may_be_empty=self._with_empty_text(new, snapshot))
                self.known |= {path: KnownFile(self.versions[path], shape) for path in new}
            self._may_be_empty = {name for file in self.known.values() for name in file.shape.may_be_empty}
            return self._finished(snapshot)

    def _with_empty_text(self, new: Sequence[str], snapshot: pl.LazyFrame) -> tuple[str, ...]:
        if self.known:
            with ignoring_errors():
                return with_empty_text(self.scan_files(new))
        return with_empty_text(snapshot)

    def scan(self, paths: Sequence[str]) -> pl.LazyFrame:
        return self._finished(self.scan_files(paths))

    def _finished(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        return renamed(with_nulls(self.store.guarded(frame), self._table.null, self._may_be_empty), self._table.columns)


def _library_errors(store: Store) -> AbstractContextManager[None]:
    def explain(error: Exception) -> NoReturn:
        if isinstance(error, UnreadableError):
            raise error
        if isinstance(error, ModuleNotFoundError):
            raise UnreadableError(needs_extra("a Delta or Iceberg table", "lake")) from error
        # delta-rs may append a stack trace.
        raise UnreadableError(f"cannot be read: {re.split(r' +0: ', store.cause_of(error))[0]}") from None

    return on_error(explain)

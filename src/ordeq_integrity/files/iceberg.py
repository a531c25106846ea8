"""The files of an Iceberg table, as its manifests list them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO, InputFile
from pyiceberg.io.pyarrow import ArrowScan
from pyiceberg.manifest import DataFile, DataFileContent
from pyiceberg.table import FileScanTask, StaticTable
from pyiceberg.table.metadata import TableMetadataUtil

from ordeq_integrity.files.content import UnreadableError, stream, unpacked
from ordeq_integrity.files.lake import METADATA_SUFFIXES, LakeFiles
from ordeq_integrity.files.names import is_url
from ordeq_integrity.files.paths import VERSION_HINT
from ordeq_integrity.files.stores import Store, Version
from ordeq_integrity.files.streaming import a_few_at_once, one_after_another
from ordeq_integrity.text import without_secrets

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table


class IcebergFiles(LakeFiles):
    def __init__(self, table: Table, store: Store, path: str) -> None:
        metadata_file = path if path.endswith(METADATA_SUFFIXES) else _current_metadata(store, f"{path}/metadata")
        with stream(unpacked(store.content(metadata_file))) as file:
            metadata = TableMetadataUtil.parse_raw(file.read().decode())
        self._io = _OwnStoreOnly(store)
        self._iceberg = StaticTable(("static",), metadata, metadata_file, self._io, NoopCatalog("static"))
        self._io.path_of(metadata.location)
        try:
            # Polars would follow these paths to any store.
            self._files = {self._io.path_of(file.file_path): file for file in self._listed_files()}
        except FileNotFoundError:
            raise UnreadableError(
                f"a manifest is missing in {without_secrets(metadata.location)}, where the metadata places the table. "
                "Its paths are absolute, so a table that was moved must be moved back, or have them rewritten"
            ) from None
        if any(file.content == DataFileContent.EQUALITY_DELETES for file in self._files.values()):
            raise UnreadableError("the table has equality deletes, which Table cannot read; compact it, or use Spark")
        versions = {path: _version(file) for path, file in self._files.items()}
        has_deletes = any(file.content != DataFileContent.DATA for file in self._files.values())
        super().__init__(table, store, versions, is_divisible=not has_deletes)
        self.counted = {path: file.record_count for path, file in self._files.items()}
        self._schema = pl.Schema()
        # A column that is dropped and added again has the same name, but another id and none of its values.
        self.identity = repr((metadata.table_uuid, metadata.schema().fields, metadata.name_mapping()))

    def _listed_files(self) -> Iterator[DataFile]:
        snapshot = self._iceberg.current_snapshot()
        manifests = snapshot.manifests(self._io) if snapshot else []
        for entries in a_few_at_once(lambda manifest: manifest.fetch_manifest_entry(self._io), manifests):
            yield from (entry.data_file for entry in entries)

    def scan_snapshot(self) -> pl.LazyFrame:
        frame = pl.scan_iceberg(self._iceberg, storage_options=self.store.storage_options)
        self._schema = frame.collect_schema()
        return frame

    def scan_files(self, paths: Sequence[str]) -> pl.LazyFrame:
        """PyIceberg reads these, because a file's columns are matched by their ids."""
        scan = ArrowScan(self._iceberg.metadata, self._io, self._iceberg.schema(), AlwaysTrue())

        def rows_of(path: str) -> pl.LazyFrame:
            return pl.DataFrame(scan.to_table([FileScanTask(self._files[path])])).lazy().cast(self._schema)

        return one_after_another(lambda: a_few_at_once(rows_of, paths), self._schema)

    def confirms_order(self) -> bool:
        return False


def _version(file: DataFile) -> Version:
    return Version(file.file_size_in_bytes, repr((file.record_count, file.partition)))


def _current_metadata(store: Store, folder: str) -> str:
    with stream(store.content(f"{folder}/{VERSION_HINT}")) as file:
        hint = file.read().decode("utf-8-sig").strip()
    names = sorted(name for name in store.names_in(folder) if name.endswith(METADATA_SUFFIXES))
    found = [name for name in names if name == hint or name.startswith(f"{hint}.")]
    # A writer updates the hint after its commit, and may die in between. So later versions count too.
    version = int(hint) if hint.isdecimal() else None
    while version is not None and (later := [name for name in names if name.startswith(f"v{version}.")]):
        version, found = version + 1, later
    if not found:
        raise UnreadableError(f"its {VERSION_HINT} names the version {hint!r}, which has no metadata file")
    return f"{folder}/{found[0]}"


class _OwnStoreOnly(FileIO):
    """Lets PyIceberg read from the store that the user named, and from no other."""

    def __init__(self, store: Store) -> None:
        super().__init__({})
        self._store = store

    def path_of(self, location: str) -> str:
        path = re.sub(r"^s3[an]:", "s3:", re.sub(r"^file:(//)?(/(?=\w:))?", "", location))
        if not (path.startswith(f"{self._store.root}/") if self._store.is_remote else not is_url(path)):
            raise UnreadableError(
                f"the table has files at {without_secrets(location)}, which is not the store that its path names; "
                "give Table its URL there"
            )
        return path

    def new_input(self, location: str) -> InputFile:
        return _StoredFile(location, self._store, self.path_of(location))

    def new_output(self, location: str) -> Any:
        raise NotImplementedError

    def delete(self, location: Any) -> None:
        raise NotImplementedError


class _StoredFile(InputFile):
    def __init__(self, location: str, store: Store, path: str) -> None:
        super().__init__(location)
        self._store, self._path = store, path

    def __len__(self) -> int:
        version = self._store.version_of(self._path)
        return version.size if version else 0

    def exists(self) -> bool:
        return self._store.version_of(self._path) is not None

    def open(self, seekable: bool = True) -> Any:
        return stream(self._store.content(self._path))

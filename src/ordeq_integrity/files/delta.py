"""The files of a Delta table, as its log lists them.

`scan_delta` is not used. It loses deletion vectors if the path has a space, and cuts off INT96 times in the year 2262.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable

from ordeq_integrity.files.content import UnreadableError
from ordeq_integrity.files.lake import LakeFiles
from ordeq_integrity.files.names import is_url
from ordeq_integrity.files.parts import partition_of
from ordeq_integrity.files.shapes import RESERVED, parsed
from ordeq_integrity.files.stores import Store, Version
from ordeq_integrity.files.streaming import concatenated

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table

# Column mapping is refused only if it is switched on.
_KNOWN_FEATURES = {"deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}
# What Polars before 2.2 makes of an INT96 time that is beyond the range of nanoseconds.
_LAST_MICROSECOND = (2**63 - 1) // 1000
_PATH, _ROW = f"{RESERVED}path", f"{RESERVED}row"


class DeltaFiles(LakeFiles):
    def __init__(self, table: Table, store: Store, root: str) -> None:
        self._delta = delta = DeltaTable(root, storage_options=store.storage_options)
        self._features = set(delta.protocol().reader_features or ())
        self._refuse_unknown_features()
        self._stored, self._keys = pl.Schema(delta.schema()), delta.metadata().partition_columns
        actions = pl.DataFrame(delta.get_add_actions())
        self._names = [unquote(name) for name in actions["path"]] if actions.height else []
        if any(is_url(name) or name.startswith("/") for name in self._names):
            raise UnreadableError("its log names files outside its folder, as in a shallow clone; read the original")
        self._paths = [f"{root}/{name}" for name in self._names]
        # Partition values are in the log. Folders may be named anything.
        self._values = actions["partition"].struct.unnest() if self._keys and self._names else pl.DataFrame()
        self._deleted = dict(self._deleted_rows()) if "deletionVectors" in self._features and self._names else {}
        super().__init__(table, store, dict(self._versions(actions)), is_divisible=True)

    def _refuse_unknown_features(self) -> None:
        unknown = self._features - _KNOWN_FEATURES
        if self._delta.metadata().configuration.get("delta.columnMapping.mode", "none").lower() != "none":
            unknown.add("columnMapping")
        if unknown:
            raise UnreadableError(
                f"the table uses Delta's {' and '.join(sorted(unknown))}, which Table cannot read; load it with Spark"
            )

    def _deleted_rows(self) -> Iterator[tuple[str, pl.Series]]:
        """Yield each file with a deletion vector, and the places of its deleted rows."""
        by_file_name: dict[str, list[int]] = {}
        for place, name in enumerate(self._names):
            by_file_name.setdefault(name.rpartition("/")[2], []).append(place)
        vectors = pl.DataFrame(self._delta.deletion_vectors())
        for url, is_kept in zip(map(unquote, vectors["filepath"]), vectors["selection_vector"], strict=True):
            # The URL spells the table's folder in its own way.
            places = [each for each in by_file_name.get(url.rpartition("/")[2], ()) if url.endswith(self._names[each])]
            if len(places) != 1:
                raise UnreadableError(f"the deletion vector of {url} belongs to no single file in the log")
            yield self._paths[places[0]], (~is_kept).arg_true()

    def _versions(self, actions: pl.DataFrame) -> Iterator[tuple[str, Version]]:
        if not self._paths:
            return
        entries = actions.select("size_bytes", "modification_time", *self._values.rename(lambda key: f" {key}"))
        for path, (size, *entry) in zip(self._paths, entries.rows(), strict=True):
            if path in self._deleted:
                entry += [len(self._deleted[path]), zlib.crc32(self._deleted[path].to_frame().write_csv().encode())]
            yield path, Version(size, repr(entry))

    def scan_snapshot(self) -> pl.LazyFrame:
        if not self._paths:
            return pl.LazyFrame(schema=self._stored)
        frame = self.scan_files(self._paths)
        if tuple(map(int, pl.__version__.split(".")[:2])) < (2, 2):
            self._refuse_cut_off_times([path for path in self._paths if path not in self.known])
        return frame

    def _refuse_cut_off_times(self, paths: Sequence[str]) -> None:
        for name in (name for name, dtype in self._stored.items() if dtype == pl.Datetime and paths):
            times = self.scan_files(paths).select(pl.selectors.by_name(name).to_physical())
            if times.filter(pl.first() == _LAST_MICROSECOND).head(1).collect().height:
                raise UnreadableError(f"{name!r} has INT96 times outside the years 1677 to 2262; upgrade to Polars 2.2")

    def scan_files(self, paths: Sequence[str]) -> pl.LazyFrame:
        # Files without a deletion vector share a scan.
        groups = groupby(paths, lambda path: path if path in self._deleted else None)
        frame = concatenated(self._scan(list(alike), self._deleted.get(path or "")) for path, alike in groups)
        values = (
            pl.col(_PATH).replace_strict(self._paths, self._values[key].cast(self._stored[key])).alias(key)
            for key in self._keys
            if not self._has_values_in_folders
        )
        return frame.with_columns(values).select(pl.selectors.by_name(*self._stored))

    @cached_property
    def _has_values_in_folders(self) -> bool:
        """Whether the folders' names give the log's partition values. Polars can then skip whole partitions."""
        folders = list(map(partition_of, self._paths))
        return all(list(each) == self._keys for each in folders) and all(
            self._stored[key] in (pl.String, pl.Date, pl.Int32, pl.Int64)
            and parsed([each[key] for each in folders], self._stored[key]).equals(self._values[key])
            for key in self._keys
        )

    def _scan(self, paths: list[str], deleted: pl.Series | None) -> pl.LazyFrame:
        hive = {key: self._stored[key] for key in self._keys if self._has_values_in_folders}
        frame = pl.scan_parquet(
            paths,
            glob=False,
            hive_partitioning=bool(hive),
            hive_schema=hive or None,
            schema={name: dtype for name, dtype in self._stored.items() if name not in self._keys},
            missing_columns="insert",
            extra_columns="ignore",
            cast_options=pl.ScanCastOptions._default_iceberg(),  # As in `scan_delta`.
            include_file_paths=_PATH,
            **self.store.scan_options,
        )
        if deleted is None:
            return frame
        return frame.with_row_index(_ROW).filter(~pl.col(_ROW).is_in(deleted.implode())).drop(_ROW)

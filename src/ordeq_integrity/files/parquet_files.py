"""Which local Parquet files an IO reads, whether they have changed, and how to scan only some of them."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import polars as pl
from polars.io._expand_paths import _expand_paths

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.files import lake
from ordeq_integrity.files.table import Table

# The options of `scan_parquet` that treat each file by itself, unlike `n_rows` or `row_index_name`.
_PER_FILE_OPTIONS = {
    *("glob", "hidden_file_prefix", "hive_partitioning", "hive_schema", "try_parse_hive_dates", "include_file_paths"),
    *("schema", "missing_columns", "extra_columns", "cast_options", "parallel", "use_statistics", "low_memory"),
    *("cache", "rechunk"),
}
_PATH = "__integrity_path"

_Scan: TypeAlias = Callable[[Sequence[str], pl.Schema], pl.LazyFrame | None]


class Fingerprint(NamedTuple):
    size: int
    inode: int
    modified_ns: int
    changed_ns: int


@dataclass(frozen=True)
class ParquetFiles:
    # By path, in the order of the table's rows. None for a file that does not exist.
    fingerprints: Mapping[str, Fingerprint | None]
    _scan: _Scan

    def scan(self, paths: Sequence[str], schema: pl.Schema) -> pl.LazyFrame | None:
        """Scan one or more of the files as the IO does, given the schema of the IO's whole frame.

        Return None if the table's rows are not simply those of its files, as with deletion vectors.
        """
        with ignoring_errors():
            frame = self._scan(paths, schema)
            if frame is not None and frame.collect_schema() == schema:
                return frame
        return None

    def changed(self) -> list[str]:
        """Return the files that have been written or replaced since they were listed. Reading a deleted one fails."""
        return [path for path, before in self.fingerprints.items() if fingerprint(path) not in (before, None)]


def fingerprint(path: str) -> Fingerprint | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return Fingerprint(status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


def parquet_files(io: object, load_options: Mapping[str, Any]) -> ParquetFiles | None:
    """List the files that the IO would read now. Return None if they are not known, or cannot be listed.

    A frame keeps the files that it had when its schema was first resolved. So the list is surely that of a frame only
    if it is the same before the load and after `collect_schema`.
    """
    # Not subclasses, which may load in another way. ordeq-polars is slow to import, so only its users do that.
    with ignoring_errors():
        if type(io) is getattr(sys.modules.get("ordeq_polars"), "PolarsLazyParquet", None):
            return _of_lazy_parquet(vars(io)["path"], load_options)
        if type(io) is Table:
            return _of_table(io)
    return None


def _listed(paths: Sequence[str], scan: _Scan) -> ParquetFiles:
    return ParquetFiles({path: fingerprint(path) for path in paths}, scan)


def _of_lazy_parquet(source: Any, options: Mapping[str, Any]) -> ParquetFiles | None:
    sources = [os.fspath(each) for each in (source if isinstance(source, list | tuple) else [source])]
    if any("://" in each for each in sources):
        return None
    # Polars' own listing, as no other is sure to have the same files in the same order.
    listing = {name: options[name] for name in ("glob", "hidden_file_prefix") if name in options}
    paths = _expand_paths(sources, **listing).collect().to_series().to_list()
    # Polars reads `name=value` folders by default only if it is given one folder.
    is_folder = not isinstance(source, list | tuple) and Path(source).expanduser().is_dir()
    is_hive = is_folder if options.get("hive_partitioning") is None else options["hive_partitioning"]

    def scan(some: Sequence[str], schema: pl.Schema) -> pl.LazyFrame | None:
        if options.keys() - _PER_FILE_OPTIONS or (is_hive and is_folder and "=" in sources[0]):
            return None
        folders = Path(paths[0]).parent.parts if is_hive else ()
        hive = {key: schema[key] for key in (folder.partition("=")[0] for folder in folders if "=" in folder)}
        # Unless a schema is given, the first file of the whole table decides the columns.
        stored = options.get("schema") or pl.scan_parquet(paths[0], glob=False).collect_schema()
        fixed = {"glob": False, "schema": stored, "hive_partitioning": bool(hive), "hive_schema": hive or None}
        return pl.scan_parquet(list(some), **{**options, **fixed})

    # A file that is listed twice is read twice.
    return _listed(paths, scan) if len(set(paths)) == len(paths) else None


def _of_table(table: Table) -> ParquetFiles | None:
    if lake.is_delta(table.absolute_path):
        delta = lake.open_delta(table.absolute_path)
        return _listed(delta.file_uris(), partial(_scan_delta_files, table, delta))
    files = table.parquet_parts()
    return _listed(list(map(str, files)), table.scan_parquet_parts) if files else None


def _scan_delta_files(table: Table, delta: Any, paths: Sequence[str], schema: pl.Schema) -> pl.LazyFrame | None:
    if "deletionVectors" in (delta.protocol().reader_features or ()):
        return None
    stored, keys = pl.Schema(delta.schema()), delta.metadata().partition_columns
    frame = pl.scan_parquet(
        list(paths),
        glob=False,
        schema={name: dtype for name, dtype in stored.items() if name not in keys},
        missing_columns="insert",
        extra_columns="ignore",
        cast_options=pl.ScanCastOptions._default_iceberg(),  # As in `scan_delta`.
        include_file_paths=_PATH,
    )
    if keys:
        # Partition values are in the log, which lists files in the same order. Folders may be named anything.
        values = pl.DataFrame(delta.get_add_actions())["partition"].struct.unnest()
        frame = frame.with_columns(
            pl.col(_PATH).replace_strict(delta.file_uris(), values[key].cast(stored[key])).alias(key) for key in keys
        )
    return table.with_names_and_nulls(frame.select(pl.selectors.by_name(*stored)))

"""The files that Ordeq's lazy IOs on Parquet and CSV read."""

import inspect
import os
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
from polars.io._expand_paths import _expand_paths

from ordeq_integrity.files.even_lines import count_even_lines, pick_lines
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.files.names import TEXT_SUFFIXES, is_url, suffix_of
from ordeq_integrity.files.shapes import KnownFile, Shape
from ordeq_integrity.files.stores import Store
from ordeq_integrity.files.streaming import a_few_at_once

_STORE_OPTIONS = ("storage_options", "credential_provider")
_LISTING_OPTIONS = ("glob", "hidden_file_prefix", *_STORE_OPTIONS)
# The options that treat each file by itself, unlike `n_rows` or `row_index_name`.
_PER_FILE_OPTIONS = {
    *_LISTING_OPTIONS,
    *("schema", "missing_columns", "extra_columns", "include_file_paths", "low_memory", "cache", "rechunk"),
    *("hive_partitioning", "hive_schema", "try_parse_hive_dates", "cast_options", "parallel", "use_statistics"),
    *("has_header", "separator", "comment_prefix", "quote_char", "eol_char", "encoding", "decimal_comma"),
    *("skip_rows", "skip_lines", "skip_rows_after_header", "truncate_ragged_lines", "ignore_errors", "raise_if_empty"),
    *("null_values", "empty_string_is_null", "schema_overrides", "try_parse_dates"),
    *("infer_schema", "infer_schema_length", "infer_schema_files"),
}
# With one of these, the rows of a CSV file are not simply its lines below the header.
_OPTIONS_ON_LINES = {
    "has_header",
    "comment_prefix",
    "quote_char",
    "eol_char",
    "skip_rows",
    "skip_lines",
    "skip_rows_after_header",
}


class _LazyFiles(FileSet):
    """Polars lists the files itself, and takes the columns from the first ones."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        self._source, self._options, listed_ns = source, options, time.time_ns()
        self._paths = self._list()
        store = _store_of(self._paths, options)
        versions = {path: version for path, version in store.versions_of(self._paths).items() if version}
        if list(versions) != self._paths:
            raise ValueError("a file is missing, or is listed twice")
        super().__init__(store, versions, listed_ns)
        # The columns of the loaded frame, and those of them that are stored in the files.
        self._schema, self._stored = pl.Schema(), pl.Schema()

    def _list(self) -> list[str]:
        sources = self._source if isinstance(self._source, list | tuple) else [self._source]
        options = {name: self._options[name] for name in _LISTING_OPTIONS if name in self._options}
        # Polars' own listing, as no other is sure to have the same files in the same order.
        return _expand_paths(list(map(os.fspath, sources)), **options).collect().to_series().to_list()

    @property
    def _deciding_files(self) -> int:
        """From how many of the first files Polars takes the columns."""
        return 1

    def load_options(self) -> Mapping[str, Any]:
        deciding = self._paths[: self._deciding_files]
        is_known = len(deciding) == self._deciding_files and set(deciding) == self.known.keys()
        if is_known and self._is_per_file and not self._options.get("schema"):
            return self._with_schema(self.known[deciding[0]].shape.schema)
        self.known = {}
        return self._options

    def _with_schema(self, schema: pl.Schema, **more: Any) -> dict[str, Any]:
        kept = {name: value for name, value in self._options.items() if name != "schema_overrides"}
        return {**kept, "schema": schema, **more}

    @property
    def _is_per_file(self) -> bool:
        return self._options.keys() <= _PER_FILE_OPTIONS

    def is_loaded_as(self, frame: pl.LazyFrame) -> bool:
        """A frame keeps the files that it had when its schema was first resolved. So list them before and after."""
        # Ask a clone. If the scan itself is asked, a later row index on it stops all filters from being pushed down.
        self._schema = frame.clone().collect_schema()
        if not self._is_per_file or self._list() != self._paths:
            return False
        if self.known:
            self._stored = self.known[self._paths[0]].shape.schema
        else:
            self._stored = self._stored_columns()
            deciding, shape = self._paths[: self._deciding_files], Shape.of(self._stored)
            self.known = {path: KnownFile(self.versions[path], shape) for path in deciding}
        return self.scan(self._paths[:1]).collect_schema() == self._schema

    def _stored_columns(self) -> pl.Schema:
        raise NotImplementedError


class LazyCsvFiles(_LazyFiles):
    @property
    def _deciding_files(self) -> int:
        default = inspect.signature(pl.scan_csv).parameters["infer_schema_files"].default
        return int(self._options.get("infer_schema_files", default))

    def _stored_columns(self) -> pl.Schema:
        added = self._options.get("include_file_paths")
        return pl.Schema({name: dtype for name, dtype in self._schema.items() if name != added})

    def scan(self, paths: Sequence[str]) -> pl.LazyFrame:
        return pl.scan_csv(list(paths), **self._with_schema(self._stored, glob=False))

    def has_rows_on_lines(self) -> bool:
        # Polars takes the format of dates from the first lines it gets, and skips a blank line above a lone column.
        is_parsed_alike = len(self._stored) > 1 and not any(dtype.is_temporal() for dtype in self._stored.values())
        if not is_parsed_alike or "include_file_paths" in self._options:
            return False
        # The query that numbers the rows has listed the files again.
        return self.has_even_lines() and self._list() == self._paths

    def scan_rows(self, places: Mapping[str, pl.Series]) -> pl.LazyFrame:
        def with_header(path: str) -> bytes:
            return pick_lines(Path(path), pl.Series([0], dtype=places[path].dtype).append(places[path] + 1))

        return pl.scan_csv(list(a_few_at_once(with_header, list(places))), **self._with_schema(self._stored))

    def has_even_lines(self) -> bool:
        return self._has_even_lines

    @cached_property
    def _has_even_lines(self) -> bool:
        separator = self._options.get("separator", ",")
        if self.store.is_remote or not self._options.keys().isdisjoint(_OPTIONS_ON_LINES):
            return False

        def count(path: str) -> int | None:
            # Polars would unpack a compressed file, whose bytes say nothing about its rows.
            is_text = suffix_of(path) in TEXT_SUFFIXES and not path.endswith(".gz")
            return count_even_lines(Path(path), separator, len(self._stored), may_be_blank=True) if is_text else None

        for path, lines in zip(self._paths, a_few_at_once(count, self._paths), strict=True):
            if not lines:
                return False
            self.counted[path] = lines - 1
        return True


class LazyParquetFiles(_LazyFiles):
    @property
    def _is_folder(self) -> bool:
        if isinstance(self._source, list | tuple):
            return False
        source = os.fspath(self._source)
        if is_url(source):
            return self._paths[0].startswith(f"{source.rstrip('/')}/")
        return Path(source).expanduser().is_dir()

    @property
    def _is_hive(self) -> bool:
        """Polars reads `name=value` folders by default only if it is given one folder."""
        given = self._options.get("hive_partitioning")
        return self._is_folder if given is None else bool(given)

    @property
    def _is_per_file(self) -> bool:
        return super()._is_per_file and not (self._is_hive and self._is_folder and "=" in os.fspath(self._source))

    def _stored_columns(self) -> pl.Schema:
        options = {name: self._options[name] for name in _STORE_OPTIONS if name in self._options}
        return pl.Schema(
            self._options.get("schema") or pl.scan_parquet(self._paths[0], glob=False, **options).collect_schema()
        )

    def scan(self, paths: Sequence[str]) -> pl.LazyFrame:
        folders = Path(self._paths[0]).parent.parts if self._is_hive else ()
        hive = {key: self._schema[key] for key in (folder.partition("=")[0] for folder in folders if "=" in folder)}
        fixed = {"glob": False, "hive_partitioning": bool(hive), "hive_schema": hive or None}
        return pl.scan_parquet(list(paths), **self._with_schema(self._stored, **fixed))


def _store_of(paths: Sequence[str], options: Mapping[str, Any]) -> Store:
    if not is_url(paths[0]):
        return Store()
    from ordeq_integrity.files.bucket_client import BucketStore, connect

    # With a provider, only Polars knows the credentials. Without retries, wrong ones cost little time.
    if options.get("credential_provider") not in (None, "auto"):
        raise ValueError("the credentials are not known")
    client = connect(paths[0], timeout_seconds=30, retries=1, options=options.get("storage_options") or {})
    store = BucketStore(paths[0], client)
    if not all(path.startswith(f"{store.root}/") for path in paths):
        raise ValueError("the files are in several buckets")
    return store

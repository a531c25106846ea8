"""Combines many files into one table.

Columns are matched by name. Each `name=value` folder adds a column, and a last column names each row's file.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple
from urllib.parse import unquote

import polars as pl

from ordeq_integrity.files.content import UnreadableError
from ordeq_integrity.files.layout import column_names, count_expected
from ordeq_integrity.files.records import LARGEST_EXACT_FLOAT
from ordeq_integrity.files.shapes import Shape, parsed, with_nulls
from ordeq_integrity.files.streaming import concatenated

_HIVE_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")

# Scans files of one shape. It adds the column with each row's file and, for Parquet, the columns of the folders.
Scanner = Callable[[Shape, Sequence[str], str, Mapping[str, pl.DataType]], pl.LazyFrame]


class _Group(NamedTuple):
    """Neighbouring files with the same group share one scan, in which Polars can skip whole partitions."""

    shape: Shape
    partition_keys: tuple[str, ...]


class Parts:
    """The table's columns come from the shapes of all files, so a scan of some files has the same ones."""

    def __init__(
        self, shapes: Mapping[str, Shape], scanner: Scanner, expected: Sequence[str], null_markers: Sequence[str]
    ) -> None:
        self._scanner, self._expected, self._null_markers = scanner, expected, null_markers
        self._partitions = {file: partition_of(file) for file in shapes}
        self._groups = {file: _Group(shape, tuple(self._partitions[file])) for file, shape in shapes.items()}
        self._files_in: dict[_Group, list[str]] = {}
        for file, group in self._groups.items():
            self._files_in.setdefault(group, []).append(file)
        keys = dict.fromkeys(key for group in self._files_in for key in group.partition_keys)
        self._key_types = {key: _partition_type([each.get(key) for each in self._partitions.values()]) for key in keys}
        self._file_column = "_file"
        while self._file_column in keys or any(self._file_column in group.shape.schema for group in self._files_in):
            self._file_column += "_"
        self._columns = self._name_columns()
        names = dict.fromkeys(name for columns in self._columns.values() for name in columns)
        self._schema = {name: self._common_type(name) for name in names}

    def scan(self, files: Sequence[str]) -> pl.LazyFrame:
        frames = [self._scan_group(group, list(alike)) for group, alike in groupby(files, self._groups.__getitem__)]
        table = concatenated(frames)
        if not any(group.shape.is_parquet for group in self._files_in):
            return table.cast({pl.Null: pl.String})
        # Parquet parts get their nulls last, so that they can share their scans. Other files have them by now.
        may_be_empty = {key for partition in self._partitions.values() for key, value in partition.items() if not value}
        for group, columns in self._columns.items():
            stored = zip(group.shape.schema, columns, strict=False)
            may_be_empty.update(name for old, name in stored if old in group.shape.may_be_empty)
        return with_nulls(table, self._null_markers, may_be_empty)

    def _added_by_folders(self, group: _Group) -> dict[str, pl.DataType]:
        return {key: self._key_types[key] for key in group.partition_keys if key not in group.shape.schema}

    def _name_columns(self) -> dict[_Group, dict[str, pl.DataType]]:
        """Return each group's columns, in the spelling of the expected names and of the first file."""
        first_file, first = next(iter(self._groups.items()))
        spellings = [*self._expected, *column_names(first.shape.schema.names(), self._expected)]
        named = {}
        for group, (file, *_) in self._files_in.items():
            if not count_expected(group.shape.schema.names(), spellings):
                raise UnreadableError(f"{file} shares no column with {first_file}")
            columns = {**group.shape.schema, **self._added_by_folders(group)}
            named[group] = dict(zip(column_names(list(columns), spellings), columns.values(), strict=True))
        return named

    def _as_stored(self, group: _Group, files: Sequence[str]) -> pl.LazyFrame:
        """Scan the files with the group's own columns in their order, and then the column of the file."""
        stored, added = group.shape.schema, self._added_by_folders(group)
        if group.shape.is_parquet:
            hive = {key: stored.get(key, self._key_types[key]) for key in group.partition_keys} if added else {}
            return self._scanner(group.shape, files, self._file_column, hive)
        file = pl.col(self._file_column)
        values = (
            file.replace_strict(files, self._values_of(key, files), return_dtype=dtype).alias(key)
            for key, dtype in added.items()
        )
        frame = self._scanner(group.shape, files, self._file_column, {})
        return frame.select(pl.nth(range(len(stored))), *values, file) if added else frame

    def _values_of(self, key: str, files: Sequence[str]) -> pl.Series:
        texts = (self._partitions[file][key] for file in files)
        return parsed([None if text in self._null_markers else text for text in texts], self._key_types[key])

    def _scan_group(self, group: _Group, files: Sequence[str]) -> pl.LazyFrame:
        places = {name: place for place, name in enumerate(self._columns[group])}

        def column(name: str, dtype: pl.DataType) -> pl.Expr:
            if name not in places:
                return pl.lit(None, dtype)
            return pl.nth(places[name]) if self._columns[group][name] == dtype else pl.nth(places[name]).cast(dtype)

        columns = (column(name, dtype).alias(name) for name, dtype in self._schema.items())
        return self._as_stored(group, files).select(*columns, self._file_column)

    def _common_type(self, name: str) -> pl.DataType:
        """Refuse a column that is expected but that a part lacks, or whose values would change in a common type."""
        examples = {}
        for group, columns in self._columns.items():
            if name in self._expected and name not in columns:
                raise UnreadableError(f"{self._files_in[group][0]} has no column {name!r}, though other parts do")
            if columns.get(name, pl.Null) != pl.Null:
                examples[columns[name]] = self._files_in[group][0]
        if len(examples) <= 1:
            return next(iter(examples), pl.Null())
        for dtype in _common_types(list(examples)):
            if all(self._fits(group, name, dtype) for group, columns in self._columns.items() if name in columns):
                return dtype
        both = " and ".join(f"{dtype} in {file}" for dtype, file in examples.items())
        raise UnreadableError(f"column {name!r} is {both}; save the parts with one type")

    def _fits(self, group: _Group, name: str, common: pl.DataType) -> bool:
        """Return whether the group's values stay the same in the common type. Only two cases depend on the values."""
        dtype, value = self._columns[group][name], pl.nth(list(self._columns[group]).index(name))
        if common.is_float() and dtype.is_numeric() and not dtype.is_float():
            changes = ~value.is_between(-LARGEST_EXACT_FLOAT, LARGEST_EXACT_FLOAT)
        elif dtype != common and "ns" in (_unit_of(dtype), _unit_of(common)):
            changes = value.cast(common, strict=False).cast(dtype, strict=False).ne_missing(value)
        else:
            return True
        return not self._as_stored(group, self._files_in[group]).select(changes.any()).collect().item()


def _unit_of(dtype: pl.DataType) -> str | None:
    return getattr(dtype, "time_unit", None)


def _common_types(types: Sequence[pl.DataType]) -> Iterator[pl.DataType]:
    """Yield the types that may hold the values of all these types."""
    has_floats = all(dtype.is_numeric() for dtype in types) and any(dtype.is_float() for dtype in types)
    if not has_floats and len({pl.String if dtype.is_integer() else dtype.base_type() for dtype in types}) > 1:
        return
    if any(dtype.is_signed_integer() for dtype in types):
        # Polars 1 would round these to floats.
        types = [pl.Int128() if dtype == pl.UInt64 else dtype for dtype in types]
    frames = [pl.LazyFrame(schema={"value": dtype}) for dtype in types]
    common = pl.concat(frames, how="vertical_relaxed").collect_schema()["value"]
    if _unit_of(common) is None:
        yield common
        return
    # Polars would choose the coarsest unit. The finest may lack the range: nanoseconds end in the year 2262.
    for unit in ("ns", "us", "ms"):
        yield from dict.fromkeys(dtype for dtype in types if _unit_of(dtype) == unit)


def partition_of(file: str) -> dict[str, str | None]:
    pairs = (folder.split("=") for folder in file.split("/")[:-1] if folder.count("=") == 1)
    return {key: None if value in _HIVE_NULLS else unquote(value) for key, value in pairs}


def _partition_type(values: list[str | None]) -> pl.DataType:
    """Choose integer or date only if that keeps every value as written. Polars would read `store=007` as 7."""
    fitting = (dtype for dtype in (pl.Int64(), pl.Date()) if parsed(values, dtype).cast(pl.String).to_list() == values)
    return next(fitting, pl.String())

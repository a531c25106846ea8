"""Reads many files as one table, and turns empty text and the user's markers into nulls.

Columns are matched by name. Each `name=value` folder adds a column, and a last column names each row's file.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from polars.datatypes import DataTypeClass

from ordeq_integrity.files.content import UnreadableError
from ordeq_integrity.files.layout import count_expected, renamed
from ordeq_integrity.files.records import LARGEST_EXACT_FLOAT

_HIVE_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")


def read_parts(
    files: Sequence[Path],
    read: Callable[[Path], pl.LazyFrame],
    expected: Sequence[str],
    null_markers: Sequence[str],
    *,
    is_parquet: bool,
) -> pl.LazyFrame:
    partitions = {file: _partition(file) for file in files}
    keys = dict.fromkeys(key for partition in partitions.values() for key in partition)
    types = {key: _partition_type([partition.get(key) for partition in partitions.values()]) for key in keys}
    parts = {file: read(file) for file in files}
    schemas = {file: part.collect_schema() for file, part in parts.items()}
    file_column = "_file"
    while any(file_column in schema for schema in (types, *schemas.values())):
        file_column += "_"
    # Neighbouring Parquet files that are alike share one scan, in which Polars can skip whole partitions.
    alike = groupby(files, lambda file: (*schemas[file].items(), *partitions[file]) if is_parquet else file)
    frames = {}
    spellings = [*expected, *renamed(parts[files[0]], expected).collect_schema()]
    for _, (file, *others) in alike:
        added = {key: value for key, value in partitions[file].items() if key not in schemas[file]}
        if is_parquet:
            hive = {key: schemas[file].get(key, types[key]) for key in partitions[file]} if added else None
            frame = pl.scan_parquet(
                [file, *others],
                glob=False,
                hive_partitioning=bool(hive),
                hive_schema=hive,
                include_file_paths=file_column,
            )
        else:
            added = {key: None if value in null_markers else value for key, value in added.items()}
            values = (pl.lit(parsed([value], types[key])).first().alias(key) for key, value in added.items())
            frame = parts[file].with_columns(*values, pl.lit(str(file)).alias(file_column))
        frames[file] = renamed(frame, spellings)
        if not count_expected(schemas[file].names(), spellings):
            raise UnreadableError(f"{file} shares no column with {files[0]}")
    _require_one_table(frames, expected)
    table = pl.concat(_with_wide_integers(list(frames.values())), how="diagonal_relaxed")
    return table.select(pl.exclude(file_column), file_column)


def _with_wide_integers(frames: Sequence[pl.LazyFrame]) -> Iterator[pl.LazyFrame]:
    """Widen a column that is UInt64 in one part and signed in another, which Polars 1 would round to floats."""
    schemas = [frame.collect_schema() for frame in frames]
    signed = {name for schema in schemas for name, dtype in schema.items() if dtype.is_signed_integer()}
    for frame, schema in zip(frames, schemas, strict=True):
        places = [place for place, name in enumerate(schema) if name in signed and schema[name] == pl.UInt64]
        yield frame.with_columns(pl.nth(places).cast(pl.Int128)) if places else frame


def _partition(file: Path) -> dict[str, str | None]:
    pairs = (folder.split("=") for folder in file.parent.parts if folder.count("=") == 1)
    return {key: None if value in _HIVE_NULLS else unquote(value) for key, value in pairs}


def _partition_type(values: list[str | None]) -> pl.DataType:
    """Choose integer or date only if that keeps every value as written. Polars would read `store=007` as 7."""
    fitting = (dtype for dtype in (pl.Int64(), pl.Date()) if parsed(values, dtype).cast(pl.String).to_list() == values)
    return next(fitting, pl.String())


def _require_one_table(frames: dict[Path, pl.LazyFrame], expected: Sequence[str]) -> None:
    """Refuse parts that lack a column that is expected, or whose values would change in a common type."""
    schemas = {file: frame.collect_schema() for file, frame in frames.items()}
    for name in dict.fromkeys(name for schema in schemas.values() for name in schema):
        if name in expected and (lacking := next((file for file in frames if name not in schemas[file]), None)):
            raise UnreadableError(f"{lacking} has no column {name!r}, though other parts do")
        types = {file: schema[name] for file, schema in schemas.items() if schema.get(name, pl.Null) != pl.Null}
        columns = (frames[file].select(pl.nth(schemas[file].names().index(name))) for file in types)
        examples = {dtype: file for file, dtype in types.items()}
        if len(examples) > 1 and not _have_common_type(list(examples), columns):
            both = " and ".join(f"{dtype} in {file}" for dtype, file in examples.items())
            raise UnreadableError(f"column {name!r} is {both}; save the parts with one type")


def _have_common_type(types: Sequence[pl.DataType], columns: Iterable[pl.LazyFrame]) -> bool:
    if all(dtype.is_numeric() for dtype in types) and any(dtype.is_float() for dtype in types):
        too_large = ~pl.first().is_between(-LARGEST_EXACT_FLOAT, LARGEST_EXACT_FLOAT)
        exact = (column for column in columns if not column.collect_schema().dtypes()[0].is_float())
        return not any(column.select(too_large.any()).collect().item() for column in exact)
    return len({pl.String if dtype.is_integer() else dtype.base_type() for dtype in types}) == 1


def with_nulls(frame: pl.LazyFrame, markers: Sequence[str]) -> pl.LazyFrame:
    """Columns that need no change are left alone, as Polars cannot push a filter on a changed one into the scan."""
    changes = []
    for place, dtype in enumerate(frame.collect_schema().dtypes()):
        column, is_list = pl.nth(place), isinstance(dtype, pl.List)
        value = pl.element() if is_list else column
        inner = dtype.inner if isinstance(dtype, pl.List) else dtype
        if dtype == pl.String and not markers and not _has_empty_text(frame.select(column)):
            continue
        if inner in (pl.String, pl.Categorical, pl.Enum):
            is_marker = value.cast(pl.String).is_in(["", *markers])
        elif (inner.is_numeric() or inner == pl.Date) and len(typed := parsed(markers, inner).drop_nulls()):
            is_marker = value.is_in(typed.implode())
        else:
            continue
        blanked = pl.when(~is_marker).then(value)
        changes.append(column.list.eval(blanked) if is_list else blanked)
    return frame.with_columns(changes)


def parsed(texts: Sequence[str | None], dtype: pl.DataType | DataTypeClass) -> pl.Series:
    """Parse texts as values of a type. A text that does not parse gives null."""
    series = pl.Series(texts, dtype=pl.String)
    return series.str.to_date("%Y-%m-%d", strict=False) if dtype == pl.Date else series.cast(dtype, strict=False)


def _has_empty_text(column: pl.LazyFrame) -> bool:
    # Row-group statistics answer this at little cost.
    return not column.filter(pl.first() == "").head(1).collect().is_empty()

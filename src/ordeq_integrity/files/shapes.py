"""What must be known about a file to scan it without opening it first. A later run takes that from its cache."""

from collections.abc import Collection, Sequence
from functools import lru_cache, reduce
from operator import or_
from typing import Any, NamedTuple

import msgspec
import polars as pl
from polars.datatypes import DataTypeClass

from ordeq_integrity.files.stores import Version

BLANKS = "".join(map(chr, range(33)))  # The space and all below it.
# Unicode reserves these characters for a program's internal use, so no file has them.
RESERVED = "\ufdd0\ufdd1"


class CsvFormat(msgspec.Struct, frozen=True, kw_only=True):
    """Standard CSV in UTF-8. Looking for quotes and nulls takes time, so Polars does that only where it must."""

    separator: str
    names: tuple[str, ...]
    lines_above_rows: int
    nulls: tuple[str, ...]
    # Polars refuses a first row that is longer than the schema, even if its further cells are empty.
    spare_cells: int
    has_quotes: bool
    has_doubled_quotes: bool
    has_blank_rows: bool
    # In quoted cells.
    has_line_breaks: bool

    def scan(self, source: Any, file_column: str | None = None) -> pl.LazyFrame:
        spare = [f"{RESERVED}{number}" for number in range(self.spare_cells)]
        # A row of null markers is not blank, so with blank rows those are replaced afterwards.
        nulls = () if self.has_blank_rows else self.nulls
        frame = pl.scan_csv(
            source,
            has_header=False,
            separator=self.separator,
            quote_char='"' if self.has_quotes else None,
            null_values=["", *nulls] if nulls or self.has_doubled_quotes else None,
            skip_lines=self.lines_above_rows,
            schema=dict.fromkeys([*self.names, *spare], pl.String),
            missing_columns="insert",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
            include_file_paths=file_column,
        )
        frame = frame.drop(spare) if spare else frame
        if not self.has_blank_rows:
            return frame
        frame = frame.filter(pl.any_horizontal(pl.nth(range(len(self.names))).str.strip_chars(BLANKS) != ""))
        return with_nulls(frame, self.nulls, ()) if self.nulls else frame


class Shape(msgspec.Struct, frozen=True, kw_only=True):
    """A file that is neither Parquet nor standard CSV has only its columns here, and is converted at each read."""

    # An Arrow stream with no rows.
    columns: bytes
    is_parquet: bool = False
    csv: CsvFormat | None = None
    # The columns in which empty text must still be turned into nulls.
    may_be_empty: tuple[str, ...] = ()

    @classmethod
    def of(cls, schema: pl.Schema, **more: Any) -> "Shape":
        return cls(columns=_encoded(tuple(schema.items())), **more)

    @property
    def schema(self) -> pl.Schema:
        return _decoded(self.columns)


class KnownFile(NamedTuple):
    version: Version
    shape: Shape


@lru_cache
def _encoded(columns: tuple[tuple[str, pl.DataType], ...]) -> bytes:
    return pl.DataFrame(schema=dict(columns)).write_ipc_stream(None).getvalue()


@lru_cache
def _decoded(columns: bytes) -> pl.Schema:
    return pl.read_ipc_stream(columns).schema


def with_nulls(
    frame: pl.LazyFrame, markers: Sequence[str], may_be_empty: Collection[str] | None = None
) -> pl.LazyFrame:
    """Turn empty text and the markers into nulls. `may_be_empty` is the result of `with_empty_text`, if it is known.

    Columns that need no change are left alone, as Polars cannot push a filter on a changed one into the scan.
    """
    if may_be_empty is None:
        may_be_empty = () if markers else with_empty_text(frame)
    changes = []
    for place, (name, dtype) in enumerate(frame.collect_schema().items()):
        column, is_list = pl.nth(place), isinstance(dtype, pl.List)
        value = pl.element() if is_list else column
        inner = dtype.inner if isinstance(dtype, pl.List) else dtype
        if dtype == pl.String and not markers and name not in may_be_empty:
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


def with_empty_text(frame: pl.LazyFrame) -> tuple[str, ...]:
    """Return the text columns that have empty text. Row-group statistics answer this at little cost."""
    texts = [(place, name) for place, (name, dtype) in enumerate(frame.collect_schema().items()) if dtype == pl.String]
    is_empty = [pl.nth(place) == "" for place, _ in texts]
    # Most tables have none, and one query shows that.
    if not texts or frame.filter(reduce(or_, is_empty)).select(pl.nth(texts[0][0])).head(1).collect().is_empty():
        return ()
    return tuple(
        name for place, name in texts if frame.select(pl.nth(place)).filter(pl.first() == "").head(1).collect().height
    )


def parsed(texts: Sequence[str | None], dtype: pl.DataType | DataTypeClass) -> pl.Series:
    """Parse texts as values of a type. A text that does not parse gives null."""
    series = pl.Series(texts, dtype=pl.String)
    return series.str.to_date("%Y-%m-%d", strict=False) if dtype == pl.Date else series.cast(dtype, strict=False)

"""The frames that checks work on, on any engine: the names of their columns, and the types of their keys.

Two keys are cast to a common type. A value that it cannot hold exactly becomes null, and so matches nothing.
"""

from __future__ import annotations

from collections.abc import Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

Frame: TypeAlias = nw.LazyFrame[Any]

INTERNAL = "__integrity_"
ROW = f"{INTERNAL}row"
# Orphans are cached up to this many cells. If there are more, their query runs each time that they are needed.
MOST_CELLS_HELD = 10_000_000
_FEW_ROWS = 50_000

_GROUPS = ((0, 8), (8, 4), (12, 4), (16, 4), (20, 12))

_UNITS = ("s", "ms", "us", "ns")
DECIMAL_DIGITS = 38
# Up to this scale, a float's fraction times a power of ten is still an exact float.
_EXACT_FLOAT_SCALE = 15


def safe_name(position: int) -> str:
    """Return the working name of a user's column. Engines treat dots, stars and case in real names specially."""
    return f"c{position}"


def wrap(native: Any) -> Frame:
    frame: Frame = nw.from_native(native.lazy() if isinstance(native, pl.DataFrame) else native)
    return frame


def numbered_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{index}" for index in range(count)]


def is_text(dtype: Any) -> bool:
    return isinstance(dtype, nw.String | nw.Categorical | nw.Enum)


def literal(value: Any, dtype: Any) -> nw.Expr:
    fits = isinstance(value, str) == is_text(dtype) and dtype not in (nw.Unknown, nw.Categorical)
    return nw.lit(value).cast(dtype) if fits else nw.lit(value)


def collect(query: pl.LazyFrame, rows: int) -> pl.DataFrame:
    """Run a query that reads about `rows` rows. For few rows, the streaming engine takes too long to start."""
    found = query.collect(engine="in-memory" if rows <= _FEW_ROWS else "auto")
    # A few rows from a large table come in hundreds of chunks, which slow down every later query.
    return found.rechunk() if found.height <= _FEW_ROWS < rows else found


class Uuid(nw.Categorical):
    """The UUID type of a database, which Narwhals lacks. Like a category, it can be cast to text."""


class UuidBytes(nw.Binary):
    """The type of a binary key on an engine that can turn it into a UUID's text."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, nw.Binary) or other is nw.Binary

    def __hash__(self) -> int:
        return hash(nw.Binary())

    def __repr__(self) -> str:
        return "Binary"


def uuid_text(values: pl.Series) -> pl.Series:
    return values.to_frame("bytes").select(_as_uuid(pl.first())).to_series()


def _as_uuid(values: pl.Expr) -> pl.Expr:
    """Convert 16 bytes to a UUID's text. Values of another length become null."""
    digits = values.bin.encode("hex")
    text = pl.concat_str((digits.str.slice(*group) for group in _GROUPS), separator="-")
    return pl.when(values.bin.size() == 16).then(text)


def with_uuids_as_text(keys: pl.DataFrame) -> pl.DataFrame:
    """Convert the columns of 16-byte values to text, for messages."""
    binary = (each for each in keys if each.dtype == pl.Binary and (each.bin.size() == 16).all())
    return keys.with_columns(uuid_text(each).alias(each.name) for each in binary)


class Conversion(Struct, frozen=True):
    source: Any
    target: Any
    # One of the two columns holds only nulls. Nothing can match, so the types do not matter.
    blank: bool = False

    @property
    def is_identity(self) -> bool:
        return self.source == self.target and not self.blank

    def __call__(self, key: nw.Expr) -> nw.Expr:
        if self.blank:
            return nw.when(key.is_null() & ~key.is_null()).then(nw.lit(0)).cast(self.target)
        if self.is_identity:
            return key
        if self.source.is_float() and not self.target.is_float():
            return _from_float(key.cast(nw.Float64), self.target)
        if self.source.is_integer() and self.target.is_integer():
            return _narrow_integer(key, self.source, self.target)
        if self.target.is_decimal():
            return _to_decimal(key, self.source, self.target)
        if self.target.is_temporal() and self.source.time_unit != self.target.time_unit:
            # DuckDB 1.5 can cast nanoseconds only to microseconds.
            is_nanoseconds = isinstance(self.source, nw.Datetime) and self.source.time_unit == "ns"
            coarse = (key.cast(nw.Datetime("us", self.source.time_zone)) if is_nanoseconds else key).cast(self.target)
            return nw.when(coarse.cast(self.source) == key).then(coarse)
        return key.cast(self.target)


def with_converted(rows: nw.LazyFrame[Any], parts: Iterable[tuple[Conversion, str, str]]) -> nw.LazyFrame[Any]:
    """For each (conversion, column, alias), add the converted column under that alias."""
    for convert, column, alias in parts:
        if isinstance(convert.source, UuidBytes) and is_text(convert.target):
            # Narwhals cannot convert bytes to hexadecimal.
            rows = nw.from_native(rows.to_native().with_columns(_as_uuid(pl.col(column)).alias(alias)))
        else:
            rows = rows.with_columns(convert(nw.col(column)).alias(alias))
    return rows


def is_null(key: nw.Expr, dtype: Any) -> nw.Expr:
    return key.is_null() | key.is_nan().fill_null(False) if dtype.is_float() else key.is_null()


def is_whole(dtype: Any) -> bool:
    return bool(dtype.is_integer() or (dtype.is_decimal() and dtype.scale == 0))


def common_type(child: Any, parent: Any) -> Any | None:
    """Return a type in which both compare exactly, or None. Prefer the child's type, because the child is larger."""
    pair = (child, parent)
    has_text = (is_text(dtype) or is_whole(dtype) or isinstance(dtype, nw.Date | UuidBytes) for dtype in pair)
    if all(has_text) and any(map(is_text, pair)):
        return nw.String()
    if all(dtype.is_numeric() for dtype in pair):
        return _common_number(child, parent)
    if isinstance(child, nw.Datetime) and isinstance(parent, nw.Datetime):
        comparable = (child.time_zone is None) == (parent.time_zone is None)
        return nw.Datetime(_coarser_unit(child, parent), child.time_zone) if comparable else None
    if isinstance(child, nw.Duration) and isinstance(parent, nw.Duration):
        return nw.Duration(_coarser_unit(child, parent))
    return child if child == parent and not isinstance(child, nw.Unknown | nw.Object) else None


def _common_number(child: Any, parent: Any) -> Any:
    if child == parent:
        return child
    if scales := [dtype.scale for dtype in (child, parent) if dtype.is_decimal()]:
        return nw.Decimal(DECIMAL_DIGITS, max(scales))
    if child.is_float() and parent.is_float():
        return nw.Float64()
    return child if child.is_integer() else parent


def _coarser_unit(child: Any, parent: Any) -> Any:
    return min(child.time_unit, parent.time_unit, key=_UNITS.index)


def integer_range(dtype: Any) -> tuple[int, int]:
    bits = int(str(dtype).rpartition("Int")[2])
    return (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if dtype.is_signed_integer() else (0, 2**bits - 1)


def _narrow_integer(key: nw.Expr, source: Any, target: Any) -> nw.Expr:
    (source_low, source_high), (low, high) = integer_range(source), integer_range(target)
    if source_low < low:
        key = nw.when(key >= nw.lit(low, source)).then(key)
    if source_high > high:
        key = nw.when(key <= nw.lit(high, source)).then(key)
    return key.cast(target)


def _from_float(key: nw.Expr, target: Any) -> nw.Expr:
    low, high = integer_range(target if target.is_integer() else nw.Int64())
    # Both bounds are powers of two, so they are exact as floats.
    key = nw.when((key >= float(low)) & (key < float(high + 1))).then(key)
    if target.is_integer():
        return nw.when(key.floor() == key).then(key).cast(target)
    scale = min(target.scale, _EXACT_FLOAT_SCALE)
    # Avoid `%`, because PostgreSQL rounds a float to 15 digits for it.
    bits = (key.abs() - key.abs().floor()) * 2.0**scale
    key = nw.when(bits.floor() == bits).then(key)
    whole = key.floor()
    fraction = (key - whole).cast(nw.Decimal(_EXACT_FLOAT_SCALE + 1, scale))
    exact = whole.cast(nw.Int64).cast(nw.Decimal(19 + scale, scale)) + fraction
    return _to_decimal(exact, nw.Decimal(19 + scale, scale), target)


def _to_decimal(key: nw.Expr, source: Any, target: Any) -> nw.Expr:
    room = target.precision - target.scale
    digits = source.precision - source.scale if source.is_decimal() else len(str(integer_range(source)[1]))
    if digits > room:
        bound = Decimal(10**room) if source.is_decimal() else 10**room
        key = nw.when(key < nw.lit(bound, source)).then(key)
        if not source.is_unsigned_integer():
            key = nw.when(key > nw.lit(-bound, source)).then(key)
    return key.cast(target)

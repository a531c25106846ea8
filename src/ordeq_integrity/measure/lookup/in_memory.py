"""The lookup for a Polars child, whose parent's keys are in memory. It uses only streaming expressions."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.measure.lookup.slot_table import KeyTest, have_distinct_hashes, not_in_set, not_in_slots
from ordeq_integrity.records import cached_property

# Up to these many keys, Polars' own set stays in the processor's cache, and a slot table gains nothing.
_FEW_INTEGERS = 300_000
_FEW_KEYS = 20_000
# `is_in` tests integers with a bitmap when they are about this dense.
_DENSE_SPAN_PER_KEY = 32
_INTEGER_OF_WIDTH = {1: pl.UInt8, 2: pl.UInt16, 4: pl.UInt32, 8: pl.UInt64}

_VERSION, _LAST = "version", "last_version"
_EARLIEST, _LATEST = -(2**63), 2**63 - 1

_SAMPLE_SIZE = 10_000


class Membership(Struct, frozen=True):
    # True for a key that is null or not in the parent. It never gives null.
    lacks: KeyTest
    known_unique: bool = False
    # The lowest and the highest key, if the keys are integers without gaps.
    gapless: tuple[int, int] | None = None

    def after(self, encode: Callable[[pl.Expr], pl.Expr]) -> "Membership":
        """Return the same test for a column that must first be encoded in the same way as the parent's keys."""
        return Membership(lambda columns: self.lacks([encode(columns[0])]), self.known_unique)


def _choose_membership(keys: pl.DataFrame, *, many_lookups: bool) -> Membership:
    """`keys` must hold no nulls. A slot table is built only for `many_lookups`, because building it takes time."""
    if keys.is_empty():
        return Membership(lambda columns: columns[0].is_null() | columns[0].is_not_null(), known_unique=True)
    if all(_is_integer(dtype) for dtype in keys.dtypes):
        if keys.width == 1:
            integers = _integers(keys.to_series().to_physical(), many_lookups)
            return integers if keys.dtypes[0].is_integer() else integers.after(pl.Expr.to_physical)
        if packed := _packed(keys, many_lookups):
            return packed
    if keys.dtypes == [pl.String] and (text := _short_text(keys, many_lookups)):
        return text
    if keys.height > _FEW_KEYS and many_lookups and not any(dtype.is_nested() for dtype in keys.dtypes):
        return Membership(*not_in_slots(keys))
    return Membership(not_in_set(keys), have_distinct_hashes(keys))


def _is_integer(dtype: pl.DataType) -> bool:
    return (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)) or dtype.is_temporal()


def _bounds(keys: pl.Series) -> tuple[int, int]:
    return cast(int, keys.min()), cast(int, keys.max())


def _are_many_and_sparse(count: int, span: int) -> bool:
    return count > _FEW_INTEGERS and span > _DENSE_SPAN_PER_KEY * count


def _integers(keys: pl.Series, many_lookups: bool) -> Membership:
    is_ascending = (keys.head(-1) < keys.tail(-1)).all()
    low, high = (keys[0], keys[-1]) if is_ascending else _bounds(keys)
    span = high - low + 1
    if many_lookups and _are_many_and_sparse(keys.len(), span):
        return Membership(*not_in_slots(keys.to_frame()))
    distinct = keys.len() if is_ascending else _count_distinct(keys, low, span)
    if distinct == span:
        first, last = pl.lit(low, keys.dtype), pl.lit(high, keys.dtype)
        # In this form, a Parquet file's statistics can answer the test without reading any row.
        lacks: KeyTest = lambda key: (key[0] < first) | (key[0] > last) | key[0].is_null()  # noqa: E731
        return Membership(lacks, distinct == keys.len(), (low, high))
    return Membership(not_in_set(keys.to_frame()), distinct == keys.len())


def _count_distinct(keys: pl.Series, low: int, span: int) -> int:
    if _FEW_KEYS < span < min(4 * keys.len(), 2**31):
        places = keys.cast(pl.UInt32, wrap_numerical=True) - pl.Series([low % 2**32], dtype=pl.UInt32)
        return int(pl.Series([0], dtype=pl.UInt8).new_from_index(0, span).scatter(places, 1).sum())
    return keys.n_unique()


def _short_text(keys: pl.DataFrame, many_lookups: bool) -> Membership | None:
    """Compare text as integers, if every key has the same 1, 2, 4 or 8 bytes. Other lengths become null."""
    if (integer := _INTEGER_OF_WIDTH.get(len(keys.item(0, 0).encode()))) is None:
        return None

    def encode(text: pl.Expr) -> pl.Expr:
        return text.cast(pl.Binary).bin.reinterpret(dtype=integer, endianness="big")

    numbers = keys.select(encode(pl.first())).to_series()
    return None if numbers.has_nulls() else _integers(numbers, many_lookups).after(encode)


def _packed(keys: pl.DataFrame, many_lookups: bool) -> Membership | None:
    """Pack several integer columns into one integer, as its digits, if the parent's ranges are small enough."""
    bounds = [_bounds(column.to_physical()) for column in keys]
    # Counting from 0 saves a subtraction.
    bounds = [(0 if 0 <= low <= high // 4 else low, high) for low, high in bounds]
    bases = [high - low + 1 for low, high in bounds]
    if math.prod(bases) >= 2**63:
        return None

    def digits(columns: Sequence[pl.Expr]) -> list[pl.Expr]:
        """Return unsigned offsets, so that a value below its range wraps around to a value above it."""
        unsigned = [
            column.to_physical().cast(pl.Int64, wrap_numerical=True).reinterpret(signed=False) for column in columns
        ]
        lows = [low for low, _ in bounds]
        return [
            part - pl.lit(low % 2**64, pl.UInt64) if low else part for part, low in zip(unsigned, lows, strict=True)
        ]

    def pack(columns: Sequence[pl.Expr]) -> pl.Expr:
        number, *rest = digits(columns)
        for digit, base in zip(rest, bases[1:], strict=True):
            number = number * pl.lit(base, pl.UInt64) + digit
        return number

    packed = _integers(keys.select(pack([pl.col(name) for name in keys.columns])).to_series(), many_lookups)

    def lacks(columns: Sequence[pl.Expr]) -> pl.Expr:
        # A part outside its range would pack into another key's number.
        outside = [digit >= pl.lit(base, pl.UInt64) for digit, base in zip(digits(columns), bases, strict=True)]
        return pl.any_horizontal(*outside, packed.lacks([pack(columns)]))

    return Membership(lacks, packed.known_unique)


class Versions:
    def __init__(self, parent: pl.DataFrame, keys: Sequence[str]) -> None:
        start, end = pl.col(VALID_FROM), pl.col(VALID_TO)
        versions = parent.with_columns(_ticks(start).fill_null(_EARLIEST), _ticks(end).fill_null(_LATEST))
        versions = versions.filter(start < end).sort(*keys, VALID_FROM)
        same_key = pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift()) for key in keys)
        self.overlap: bool = versions.select((same_key & (start < end.shift())).any()).item()
        if self.overlap:
            # Give each version the latest end so far. It then also covers the earlier versions that overlap it.
            versions = versions.with_columns(end.cum_max().over(keys))
        self._keys = list(keys)
        self._starts, self._ends = versions[VALID_FROM].rechunk(), versions[VALID_TO].rechunk()
        last = pl.col(_VERSION).shift(-1, fill_value=versions.height) - 1
        firsts = versions.select(keys).with_row_index(_VERSION).filter(~same_key)
        self._ranges = firsts.with_columns(last.alias(_LAST))
        most = cast(int, (self._ranges[_LAST] - self._ranges[_VERSION]).max() or 0)
        self._steps = [1 << bit for bit in reversed(range(most.bit_length()))]

    def flag(self, child: pl.LazyFrame, columns: Sequence[str], at: str, name: str) -> pl.LazyFrame:
        time, version = _ticks(pl.col(at)), pl.col(_VERSION)
        starts, ends = pl.lit(self._starts), pl.lit(self._ends)
        rows = child.join(
            self._ranges.lazy(), left_on=columns, right_on=self._keys, how="left", maintain_order="left", coalesce=True
        )
        for step in self._steps:
            later = (version + step).clip(upper_bound=pl.col(_LAST))
            rows = rows.with_columns((version + (later - version) * (starts.gather(later) <= time)).alias(_VERSION))
        valid = (starts.gather(version) <= time) & (time < ends.gather(version))
        return rows.with_columns(valid.fill_null(False).alias(name)).drop(_VERSION, _LAST)


def _ticks(times: pl.Expr) -> pl.Expr:
    return times.to_physical().cast(pl.Int64)


class MemoryLookup:
    def __init__(self, rows: pl.DataFrame, keys: Sequence[str], *, many_lookups: bool, may_join: bool = False) -> None:
        """`rows` holds the keys, without nulls, and any bounds. Without `may_join`, `lacking` is always a filter."""
        self.rows = rows.rechunk()
        self._keys = pl.DataFrame([self.rows[key] for key in keys])
        self._many_lookups, self._may_join = many_lookups, may_join

    @cached_property
    def _membership(self) -> Membership:
        return _choose_membership(self._keys, many_lookups=self._many_lookups)

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self.rows, self._keys.columns)

    def prepare(self) -> None:
        """Build now what the first lookup would."""
        _ = self._versions if VALID_FROM in self.rows else self._membership

    @property
    def known_unique(self) -> bool:
        """True only if no key repeats or, for a parent with versions, if no versions overlap."""
        if VALID_FROM in self.rows:
            return not self._versions.overlap
        # Building the membership test only for this answer would be too slow.
        return self._membership.known_unique if "_membership" in vars(self) else have_distinct_hashes(self._keys)

    @property
    def gapless(self) -> tuple[int, int] | None:
        return self._membership.gapless

    def united(self, others: Sequence["MemoryLookup"]) -> "MemoryLookup":
        """Return one lookup for the keys of this one and of `others`, which must have the same types."""
        rows = pl.concat([each.rows for each in (self, *others)])
        return MemoryLookup(rows, self._keys.columns, many_lookups=self._many_lookups)

    def _lacks(self, child: pl.LazyFrame, columns: Sequence[str]) -> pl.Expr:
        parts = [pl.col(column) for column in columns]
        if self._keys.dtypes == [pl.String] and (dtype := child.collect_schema()[columns[0]]) != pl.String:
            # The child is categorical. Polars then looks up each category once, and not each row's text.
            keys = self._keys.to_series()
            keys = keys.cast(dtype, strict=False).drop_nulls() if isinstance(dtype, pl.Enum) else keys
            return ~parts[0].is_in(keys.implode(), nulls_equal=True)
        return self._membership.lacks(parts)

    def lacking(self, child: Frame, columns: Sequence[str]) -> Frame:
        query: pl.LazyFrame = child.to_native()
        if self._may_join and self._is_faster_to_join(query.select(columns)):
            keys = self._keys.lazy()
            joined = query.join(keys, left_on=columns, right_on=self._keys.columns, how="anti", maintain_order="left")
            return nw.from_native(joined)
        return nw.from_native(query.filter(self._lacks(query, columns)))

    def _is_faster_to_join(self, child: pl.LazyFrame) -> bool:
        """Polars' anti-join beats a slot table if nearby rows share their keys, as in a sorted or skewed child."""
        if self._keys.width > 1 or self._keys.height <= _FEW_INTEGERS or not self._keys.dtypes[0].is_integer():
            return False
        low, high = _bounds(self._keys.to_series())
        if not _are_many_and_sparse(self._keys.height, high - low + 1):
            return False
        return child.head(_SAMPLE_SIZE).collect().n_unique() < _SAMPLE_SIZE / 2

    def flag(self, child: Frame, columns: Sequence[str], name: str) -> Frame:
        query: pl.LazyFrame = child.to_native()
        return nw.from_native(query.with_columns((~self._lacks(query, columns)).alias(name)))

    def flag_valid(self, child: Frame, columns: Sequence[str], at: str, name: str, unjoined: Frame) -> Frame:
        return nw.from_native(self._versions.flag(child.to_native(), columns, at, name))

    def flag_lists(self, child: Frame, column: str, lacking: str, null: str) -> Frame:
        """Add column `lacking`: whether a list has an element without a parent. Add `null`: whether it has a null."""
        query: pl.LazyFrame = child.to_native()
        dtype = query.collect_schema()[column]
        assert isinstance(dtype, pl.List | pl.Array)
        lists, element = pl.col(column).cast(pl.List(dtype.inner)), pl.element()
        lists = lists.list.eval(element.fill_nan(None)) if dtype.inner.is_float() else lists
        # A slot table cannot be probed from inside a list.
        is_lacking = _choose_membership(self._keys, many_lookups=False).lacks([element]) & element.is_not_null()
        return nw.from_native(
            query.with_columns(
                lists.list.eval(is_lacking).list.any().fill_null(False).alias(lacking),
                lists.list.agg(element.has_nulls()).fill_null(True).alias(null),
            )
        )

"""Chooses the fastest exact test for "is this key in the parent?" from the parent's own keys."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import polars as pl

# Below these many parent keys, Polars' own hash set is as fast as an index of ours, and needs no NumPy.
SMALL_INTEGER_PARENT = 300_000
SMALL_PARENT = 10_000
# `is_in` tests integers with a bitmap when they are about this dense.
DENSE_SPAN_PER_KEY = 64


@dataclass(frozen=True)
class Membership:
    # From the child's key columns to true, or to false or null.
    contains: Callable[[Sequence[pl.Expr]], pl.Expr]
    known_unique: bool = False


def choose_membership(keys: pl.DataFrame, child_rows: int | None) -> Membership:
    """`keys` holds no nulls."""
    if keys.is_empty():
        return Membership(lambda columns: columns[0].is_null() & columns[0].is_not_null(), known_unique=True)
    # An index pays for itself only over many lookups.
    many_lookups = child_rows is None or child_rows >= keys.height
    if all(_is_integer(dtype) for dtype in keys.dtypes):
        if keys.width == 1:
            single = _integers(keys.to_series().to_physical(), many_lookups)
            return Membership(lambda columns: single.contains([columns[0].to_physical()]), single.known_unique)
        if packed := _packed(keys, many_lookups):
            return packed
    if keys.height > SMALL_PARENT and many_lookups and not any(dtype.is_nested() for dtype in keys.dtypes):
        from ordeq_integrity.evaluate.lookup.hash_index import HashIndex

        index = HashIndex(keys)
        return Membership(index.contains, index.is_unique)
    return _hash_set(keys)


def _is_integer(dtype: pl.DataType) -> bool:
    return (dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128)) or dtype.is_temporal()


def _hash_set(keys: pl.DataFrame) -> Membership:
    # Keys with different hashes are different keys.
    unique = keys.hash_rows().n_unique() == keys.height
    if keys.width == 1 and not keys.dtypes[0].is_nested():
        values = keys.to_series().implode()
        return Membership(lambda columns: columns[0].is_in(values), unique)
    rows = keys.to_struct().implode()
    return Membership(lambda columns: pl.struct(map(pl.Expr.alias, columns, keys.columns)).is_in(rows), unique)


def _bounds(keys: pl.Series) -> tuple[int, int]:
    return cast(int, keys.min()), cast(int, keys.max())


def _integers(keys: pl.Series, many_lookups: bool) -> Membership:
    low, high = _bounds(keys)
    if keys.len() > SMALL_INTEGER_PARENT and high - low > DENSE_SPAN_PER_KEY * keys.len() and many_lookups:
        from ordeq_integrity.evaluate.lookup.hash_index import HashIndex

        index = HashIndex(keys.to_frame())
        return Membership(index.contains, index.is_unique)
    distinct = keys.n_unique()
    if distinct == high - low + 1:
        first, last = pl.lit(low, keys.dtype), pl.lit(high, keys.dtype)
        return Membership(lambda columns: columns[0].is_between(first, last), distinct == keys.len())
    values = keys.implode()
    return Membership(lambda columns: columns[0].is_in(values), distinct == keys.len())


def _packed(keys: pl.DataFrame, many_lookups: bool) -> Membership | None:
    """Several integers as the digits of one, where the parent's ranges leave room for that."""
    parts = [column.to_physical() for column in keys]
    bounds = [_bounds(part) for part in parts]
    if math.prod(high - low + 1 for low, high in bounds) >= 2**63 or any(high >= 2**63 for _, high in bounds):
        return None

    def pack(columns: Sequence[pl.Expr]) -> pl.Expr:
        number = pl.lit(0, pl.Int64)
        for column, (low, high) in zip(columns, bounds, strict=True):
            number = number * (high - low + 1) + (column.to_physical().cast(pl.Int64, wrap_numerical=True) - low)
        return number

    packed = _integers(keys.select(pack([pl.col(name) for name in keys.columns])).to_series(), many_lookups)

    def contains(columns: Sequence[pl.Expr]) -> pl.Expr:
        # A part outside its range would pack into another key's number.
        in_range = [
            column.to_physical().is_between(pl.lit(low, part.dtype), pl.lit(high, part.dtype))
            for column, part, (low, high) in zip(columns, parts, bounds, strict=True)
        ]
        return pl.all_horizontal(*in_range, packed.contains([pack(columns)]))

    return Membership(contains, packed.known_unique)

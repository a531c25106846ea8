"""Lookups on Polars: streaming expressions, chosen from the parent's keys."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.lookup.by_join import VALID_FROM, Lookup
from ordeq_integrity.evaluate.lookup.membership import Membership, choose_membership
from ordeq_integrity.evaluate.lookup.slot_table import have_distinct_hashes
from ordeq_integrity.evaluate.lookup.versions import Versions


class PolarsLookup:
    def __init__(self, parent: Frame, keys: Sequence[str], child_rows: int | None) -> None:
        self._parent = engines.fetch(parent).rechunk()
        self._keys = pl.DataFrame([self._parent[key] for key in keys])
        self._many_lookups = child_rows is None or child_rows >= self._keys.height

    @cached_property
    def _membership(self) -> Membership:
        return choose_membership(self._keys, many_lookups=self._many_lookups)

    @cached_property
    def for_elements(self) -> Membership:
        """A slot table cannot be probed from inside a list."""
        self._membership = choose_membership(self._keys, many_lookups=False)
        return self._membership

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self._parent, self._keys.columns)

    @property
    def known_unique(self) -> bool:
        if VALID_FROM in self._parent:
            return not self._versions.overlap
        # Not worth building a test that no row needed.
        return self._membership.known_unique if "_membership" in vars(self) else have_distinct_hashes(self._keys)

    def flag(self, child: Frame, columns: Sequence[str], name: str) -> Frame:
        found = self._membership.contains([pl.col(column) for column in columns])
        return engines.wrap(child.to_native().with_columns(found.fill_null(False).alias(name)))

    def flag_categories(self, child: Frame, column: str, name: str) -> Frame:
        """`flag` for a categorical column and text keys. Polars looks up each category once, not each row's text."""
        found = pl.col(column).is_in(self._keys.to_series().implode())
        return engines.wrap(child.to_native().with_columns(found.fill_null(False).alias(name)))

    def flag_valid(self, child: Frame, columns: Sequence[str], at: str, name: str, among: Frame) -> Frame:
        return engines.wrap(self._versions.flag(child.to_native(), columns, at, name))


def flag_elements(child: Frame, column: str, lookups: Sequence[Lookup], missing: str, null: str) -> Frame:
    """Flag the lists with an element that no parent has, and those that are null or hold a null."""
    native: pl.LazyFrame = child.to_native()
    dtype = native.collect_schema()[column]
    assert isinstance(dtype, pl.List | pl.Array)
    lists, element = pl.col(column).cast(pl.List(dtype.inner)), pl.element()
    lists = lists.list.eval(element.fill_nan(None)) if dtype.inner.is_float() else lists
    found = [lookup.for_elements.contains([element]) for lookup in lookups if isinstance(lookup, PolarsLookup)]
    is_missing = ~pl.any_horizontal(found).fill_null(False) & element.is_not_null()
    return engines.wrap(
        native.with_columns(
            lists.list.eval(is_missing).list.any().fill_null(False).alias(missing),
            lists.list.contains(None, nulls_equal=True).fill_null(True).alias(null),
        )
    )

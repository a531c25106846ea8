"""Lookups on Polars: one streaming expression, chosen from the parent's keys."""

from collections.abc import Sequence
from functools import cached_property

import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.lookup.by_join import VALID_FROM, VALID_TO, Lookup
from ordeq_integrity.evaluate.lookup.membership import Membership, choose_membership


class PolarsLookup:
    def __init__(self, parent: Frame, keys: Sequence[str], child_rows: int | None) -> None:
        self._parent = engines.fetch(parent)
        self._keys = self._parent.select(keys)
        self._child_rows = child_rows

    @cached_property
    def membership(self) -> Membership:
        return choose_membership(self._keys, self._child_rows)

    @property
    def known_unique(self) -> bool:
        return self.membership.known_unique

    def flag(self, child: Frame, columns: Sequence[str], name: str) -> Frame:
        return _with_flag(child, self.membership.contains([pl.col(column) for column in columns]), name)

    def flag_valid(self, child: Frame, columns: Sequence[str], at: str, name: str, among: Frame) -> Frame:
        return _with_flag(child, self._versions.contains([pl.col(column) for column in [*columns, at]]), name)

    @cached_property
    def _versions(self) -> Membership:
        from ordeq_integrity.evaluate.lookup.versions import version_membership

        return version_membership(self._keys, self._parent[VALID_FROM], self._parent[VALID_TO])


def _with_flag(child: Frame, found: pl.Expr, name: str) -> Frame:
    return engines.wrap(child.to_native().with_columns(found.fill_null(False).alias(name)))


def flag_elements(child: Frame, column: str, lookups: Sequence[Lookup], missing: str, null: str) -> Frame:
    """Flag the lists with an element that no parent has, and those that are null or hold a null."""
    native: pl.LazyFrame = child.to_native()
    dtype = native.collect_schema()[column]
    assert isinstance(dtype, pl.List | pl.Array)
    lists = pl.col(column).cast(pl.List(dtype.inner))
    element = pl.element().fill_nan(None) if dtype.inner.is_float() else pl.element()
    found = [lookup.membership.contains([element]) for lookup in lookups if isinstance(lookup, PolarsLookup)]
    is_missing = ~pl.any_horizontal(found).fill_null(False) & element.is_not_null()
    return engines.wrap(
        native.with_columns(
            lists.list.eval(is_missing).list.any().fill_null(False).alias(missing),
            lists.list.eval(element.is_null()).list.any().fill_null(True).alias(null),
        )
    )

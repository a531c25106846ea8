"""Stored rows of pandas data frames."""

from contextlib import suppress
from typing import Any
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa

from ordeq_integrity.backlog.encoding.polars import PolarsEncoding
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.measure.tables.arrow import in_type
from ordeq_integrity.measure.tables.pandas import PandasAdapter, from_polars, is_arrow_uuid


class PandasEncoding(PolarsEncoding):
    table: PandasAdapter

    def storable(self) -> Adapter:
        stored = super().storable()
        back, own = self._restored(stored.fetch()), self.table.flat(self.table.native)
        if changed := [label for label in own.columns if not _are_equal(back[label], own[label])]:
            raise DeclarationError(
                f"the column {changed[0]} holds Python objects that Parquet cannot; give it one type"
            )
        return stored

    def appended(self, stored: Adapter) -> Any:
        own, columns = self.table.flat(self.table.native), {}
        today, rows = (each.collect() for each in self._aligned(stored))
        for position, ((label, column), ours, theirs) in enumerate(zip(own.items(), today, rows, strict=True)):
            may_keep_type = column.dtype == object or ours.dtype == self.table.converted(position).dtype
            if may_keep_type and (typed := self._in_type(theirs, column)).dtype == column.dtype:
                columns[label] = pd.concat([column, typed], ignore_index=True)
            else:
                # Concatenate in Polars, because pandas may round values when it combines two types.
                columns[label] = from_polars(pl.concat([ours, theirs]).to_frame()).iloc[:, 0]
        return self.table.indexed(pd.DataFrame(columns))

    def _restored(self, rows: pl.DataFrame) -> Any:
        """Convert stored rows to this table's own types, where those can hold the values."""
        own = self.table.flat(self.table.native)
        return pd.DataFrame(
            {label: self._in_type(values, own[label]) for label, values in zip(own.columns, rows, strict=True)}
        )

    def _in_type(self, values: pl.Series, own: Any) -> Any:
        if is_arrow_uuid(own.dtype):
            return pd.Series(pd.arrays.ArrowExtensionArray(in_type(values, pa.uuid())))
        if own.dtype == object:
            are_uuids = any(isinstance(each, UUID) for each in own.dropna().head(1))
            return pd.Series(in_type(values, pa.uuid()).to_pylist() if are_uuids else values.to_list(), dtype=object)
        is_arrow = isinstance(own.dtype, pd.ArrowDtype)
        converted = (
            values.to_pandas(use_pyarrow_extension_array=True)
            if is_arrow
            else from_polars(values.to_frame()).iloc[:, 0]
        )
        if isinstance(own.dtype, pd.CategoricalDtype) and not converted.dropna().isin(own.cat.categories).all():
            return converted
        with suppress(TypeError, ValueError):
            if _are_equal(typed := converted.astype(own.dtype), converted):
                return typed
        return converted


def _are_equal(one: Any, other: Any) -> bool:
    return bool(one.equals(other.reset_index(drop=True)) or _values(one) == _values(other))


def _values(column: Any) -> list[Any]:
    """Return Python objects that compare by value, with None for every kind of null."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in column.tolist()]
    return [None if is_null else value for value, is_null in zip(values, column.isna(), strict=True)]


ENCODING = PandasEncoding

"""pandas data frames."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa

from ordeq_integrity.measure.tables import Traits
from ordeq_integrity.measure.tables.arrow import as_series
from ordeq_integrity.measure.tables.polars import ConvertedAdapter


class PandasAdapter(ConvertedAdapter):
    traits = Traits("pandas", is_local=True, joins_nulls=True)

    @cached_property
    def _levels(self) -> list[Any]:
        """The index's named levels, which count as columns after the others."""
        return [name for name in self.native.index.names if name is not None and name not in self.native.columns]

    @cached_property
    def columns(self) -> list[str]:
        return [str(label) for label in [*self.native.columns, *self._levels]]

    def copy(self) -> Any:
        return self.native.copy()

    def _convert(self, position: int) -> pl.Series:
        """Convert a column. UUIDs become text, and so do mixed Python objects, for which Arrow has no type."""
        level = position - self.native.shape[1]
        values = self.native.iloc[:, position] if level < 0 else self.native.index.get_level_values(self._levels[level])
        if is_arrow_uuid(values.dtype):
            return as_series(pa.array(values))
        with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
            converted = pl.Series(pl.from_pandas(values))
            is_doubtful = values.dtype == object and (converted.dtype.is_temporal() or converted.dtype == pl.Binary)
            objects = list(values.dropna()) if is_doubtful else []
            # In a mixed column, the conversion truncates datetimes to dates, and drops or adds time zones.
            kinds = {(isinstance(each, datetime), getattr(each, "tzinfo", None) is None) for each in objects}
            if len(kinds) < 2 and not any(isinstance(each, UUID) for each in objects[:1]):
                return converted
        texts = [None if null else str(value) for value, null in zip(values, values.isna(), strict=True)]
        return pl.Series(texts, dtype=pl.String)

    def _take(self, positions: pl.Series, extra: Mapping[str, pl.Series]) -> Any:
        return self.native.iloc[positions.to_numpy()].assign(**{name: each.to_numpy() for name, each in extra.items()})

    def _replace(self, native: Any, rows: pl.Series, values: Mapping[int, Any]) -> Any:
        frame, by_label = self._editable(native, values)
        for label, value in by_label.items():
            frame[label] = frame[label].mask(rows.to_numpy(), value)
        return self.indexed(frame)

    def with_row(self, values: Mapping[int, Any]) -> Any:
        frame, by_label = self._editable(self.native, values)
        frame = frame.reset_index(drop=True)
        # NumPy's integers and booleans have no null: pandas would turn them into floats and objects.
        plain = [label for label, dtype in frame.dtypes.items() if dtype.kind in "iub"]
        types = frame.dtypes[[label for label in plain if label in by_label]].to_dict()
        frame[plain] = frame[plain].convert_dtypes()
        frame = frame.reindex(range(len(frame) + 1))
        for label, value in by_label.items():
            frame.loc[len(frame) - 1, label] = value
        return self.indexed(frame.astype({label: dtype for label, dtype in types.items() if not frame[label].hasnans}))

    def flat(self, native: Any) -> Any:
        """Return `native` with the index's named levels as the last columns."""
        return native.reset_index(self._levels)[[*native.columns, *self._levels]] if self._levels else native

    def _editable(self, native: Any, values: Mapping[int, Any]) -> tuple[Any, dict[Any, Any]]:
        """Return a copy that can hold the values, with its index as columns. Also return the values by label."""
        labels = [*native.columns, *self._levels]
        by_label = {labels[position]: value for position, value in values.items()}
        frame = self.flat(native).copy(deep=False)
        for label, value in by_label.items():
            if isinstance(frame[label].dtype, pd.CategoricalDtype) and value not in frame[label].cat.categories:
                frame[label] = frame[label].cat.add_categories([value])
            elif isinstance(value, str) and frame[label].dtype.kind == "f":
                frame[label] = frame[label].astype(object)
        return frame, by_label

    def indexed(self, frame: Any) -> Any:
        """Turn the columns that `flat` added back into the index."""
        return frame.set_index(self._levels) if self._levels else frame


def from_polars(rows: pl.DataFrame) -> Any:
    # NumPy's integers have no null, and as floats the large ones would be rounded.
    nullable = {
        c.name: c.to_pandas(use_pyarrow_extension_array=True) for c in rows if c.dtype.is_integer() and c.has_nulls()
    }
    return rows.to_pandas().assign(**nullable)


def is_arrow_uuid(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == pa.uuid()

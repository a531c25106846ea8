"""pandas frames are evaluated as Polars ones, and handed back as rows of the original."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import polars as pl


def to_polars(frame: Any, columns: Iterable[str] | None = None) -> pl.DataFrame:
    labels = {str(label): label for label in frame.columns}
    wanted = labels if columns is None else [name for name in labels if name in set(columns)]
    return pl.DataFrame([_convert(frame[labels[name]]).alias(name) for name in wanted])


def _convert(series: Any) -> pl.Series:
    """Arrow has no type for a column of mixed Python objects, so that becomes text."""
    with suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        converted = pl.Series(pl.from_pandas(series))
        # It would cut a datetime among dates down to its day, and drop or add a zone.
        times = series.dropna() if series.dtype == object and converted.dtype.is_temporal() else ()
        if len({(isinstance(time, datetime), getattr(time, "tzinfo", None) is None) for time in times}) < 2:
            return converted
    return pl.Series([None if null else str(value) for value, null in zip(series, series.isna(), strict=True)])


def take(frame: Any, rows: pl.Series, extra: Mapping[str, pl.Series]) -> Any:
    """The rows with these numbers, which count from 1, and some extra columns."""
    return frame.iloc[rows.to_numpy() - 1].assign(**{name: values.to_numpy() for name, values in extra.items()})


def replace_values(frame: Any, where: pl.Series, values: Mapping[str, Any]) -> Any:
    values = _by_label(frame, values)
    frame = _admitting(frame, values)
    for name, value in values.items():
        frame[name] = frame[name].mask(where.to_numpy(), value)
    return frame


def append_row(frame: Any, values: Mapping[str, Any]) -> Any:
    values = _by_label(frame, values)
    frame = _admitting(frame, values).reset_index(drop=True)
    # NumPy's integers and booleans have no null: pandas would turn them into floats and objects.
    plain = [name for name, dtype in frame.dtypes.items() if dtype.kind in "iub"]
    types = frame.dtypes[[name for name in plain if name in values]].to_dict()
    frame[plain] = frame[plain].convert_dtypes()
    frame = frame.reindex(range(len(frame) + 1))
    for name, value in values.items():
        frame.loc[len(frame) - 1, name] = value
    return frame.astype({name: dtype for name, dtype in types.items() if not frame[name].hasnans})


def _by_label(frame: Any, values: Mapping[str, Any]) -> dict[Any, Any]:
    """A column's label need not be text."""
    return {label: values[str(label)] for label in frame.columns if str(label) in values}


def _admitting(frame: Any, values: Mapping[str, Any]) -> Any:
    """A copy whose columns can hold the values."""
    frame = frame.copy(deep=False)
    for name, value in values.items():
        if frame[name].dtype == "category" and value not in frame[name].cat.categories:
            frame[name] = frame[name].cat.add_categories([value])
        elif isinstance(value, str) and frame[name].dtype.kind == "f":
            frame[name] = frame[name].astype(object)
    return frame

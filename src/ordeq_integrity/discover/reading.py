"""The one place where discovery reads data: any engine's frame in, Polars out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from ordeq import Input

from ordeq_integrity.measure.engines import fetch, find_engine
from ordeq_integrity.measure.source import Source
from ordeq_integrity.text import cause_of

_FIRST_ROWS = 100_000


class NotLoadedError(Exception):
    """Why an IO gives no table."""


@dataclass(frozen=True, eq=False)
class Data:
    """A loaded table."""

    # As the IO gave it, for `check`.
    frame: Any
    first_rows: pl.DataFrame

    def values(self, column: str) -> pl.Series:
        """The different values in a whole column."""
        place = self.first_rows.columns.index(column)
        if self.first_rows.height < _FIRST_ROWS:
            return self.first_rows.to_series(place).alias("value").unique()
        rows = self._source.open([column]).select(nw.col(self._source.column(column)).alias("value"))
        return fetch(rows.unique()).to_series()

    @cached_property
    def _source(self) -> Source:
        return Source("the table", self.frame)


def load(io: Input[Any]) -> Data:
    """Load an IO and read its first rows."""
    try:
        frame = io.load()
        if find_engine(frame) is None:
            raise TypeError(f"it is a {type(frame).__name__}, not a table")
        return Data(frame, Source("the table", frame).head(_FIRST_ROWS))
    except Exception as error:
        # Some readers give nothing but the path.
        kind = "not found: " if isinstance(error.__cause__, FileNotFoundError) else ""
        raise NotLoadedError(kind + cause_of(error)) from error

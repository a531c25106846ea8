"""The one place where discovery reads data: any engine's frame in, Polars out."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from ordeq import Input, IOException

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
        return _as_polars(nw.from_native(self.frame).lazy().select(nw.nth(place).alias("value")).unique()).to_series()


def load(io: Input[Any]) -> Data:
    """Load an IO and read its first rows."""
    try:
        frame = io.load()
        table = nw.from_native(frame, pass_through=True)
        if not isinstance(table, nw.DataFrame | nw.LazyFrame):
            raise TypeError(f"it is a {type(frame).__name__}, not a table")
        return Data(frame, _as_polars(table.lazy().head(_FIRST_ROWS)))
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, IOException) and cause.__cause__:
            cause = cause.__cause__
        # Some readers give nothing but the path.
        kind = "not found: " if isinstance(cause, FileNotFoundError) else ""
        raise NotLoadedError(kind + cause_of(cause)) from error


def _as_polars(query: nw.LazyFrame[Any]) -> pl.DataFrame:
    if query.implementation.is_pandas():
        # Arrow refuses a column of mixed objects, such as numbers among text.
        rows = query.to_native()
        return pl.from_pandas(rows.astype({name: "string" for name in rows.columns if rows[name].dtype == object}))
    return pl.DataFrame(query.collect(backend="polars").to_native())

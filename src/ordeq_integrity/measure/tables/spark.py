"""Spark. Only counts and bounded samples reach the driver, apart from rows that are saved as CSV."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from operator import call
from typing import Any

import polars as pl
from pyspark import inheritable_thread_target
from pyspark.errors import PySparkException
from pyspark.sql import functions
from pyspark.sql.pandas.types import from_arrow_schema

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import Frame, safe_name, wrap
from ordeq_integrity.measure.tables import Adapter, KeyTypes, Traits, without_wide_integers

_MOST_ROWS_STREAMED = 1_000_000
_MOST_JOBS_AT_ONCE = 8
_PLAIN_TYPES = ("tinyint", "smallint", "int", "bigint", "string", "date")


class SparkAdapter(Adapter):
    traits = Traits("Spark", most_keys_held=200_000)

    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        return native.withColumn(name, functions.expr(expression) if isinstance(expression, str) else expression)

    def _renamed(self, native: Any, names: Sequence[str]) -> Any:
        return native.toDF(*names)

    @cached_property
    def _types(self) -> dict[str, str]:
        return dict(self.native.dtypes)

    def fetch(self) -> pl.DataFrame:
        rows = self.native.toDF(*map(safe_name, range(len(self.columns))))
        as_text = [name for name, dtype in rows.dtypes if "interval" in dtype or "variant" in dtype]
        rows = rows.withColumns({name: rows[name].cast("string") for name in as_text}) if as_text else rows
        fetched = pl.DataFrame(rows.toArrow())
        fetched.columns = self.columns
        return fetched

    def stream(self) -> pl.LazyFrame:
        rows = SparkAdapter(self.native.limit(_MOST_ROWS_STREAMED + 1)).fetch()
        if rows.height > _MOST_ROWS_STREAMED:
            raise DeclarationError(
                f"more than {_MOST_ROWS_STREAMED:,} rows would have to pass through the driver; "
                "give orphans= a Spark output, so that Spark writes them"
            )
        return rows.lazy()

    def pin(self, most_rows: int | None = None) -> Frame | None:
        # Some hosted clusters allow neither this nor caching. There, the query runs each time that it is needed.
        with suppress(PySparkException, NotImplementedError, AttributeError):
            return wrap(self.native.localCheckpoint(eager=False)) if most_rows is None else None
        return None

    def run_all(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Submit the jobs from threads. A single job leaves cores idle during planning and at the end of a stage."""
        # Each thread gets its own copy of this thread's job group and tags.
        inheriting = [inheritable_thread_target(self.native.sparkSession)(task) for task in tasks]
        with ThreadPoolExecutor(_MOST_JOBS_AT_ONCE) as pool:
            return list(pool.map(call, inheriting))

    def take_in(self, rows: pl.DataFrame) -> Frame:
        return wrap(in_session(rows, self.native.sparkSession))

    def key_types(self, names: Sequence[str], dtypes: Sequence[Any]) -> KeyTypes:
        return KeyTypes(list(dtypes), all(self._types[name] in _PLAIN_TYPES for name in names))

    def identity(self, names: Sequence[str], alias: str) -> Frame:
        # Spark cannot compare maps.
        parts = [functions.col(name).cast("string") if "map<" in self._types[name] else name for name in names]
        return wrap(self.native.withColumn(alias, functions.struct(*parts)))


def in_session(rows: pl.DataFrame, session: Any) -> Any:
    # Spark has no unsigned integers.
    signed = rows.cast({pl.UInt8: pl.Int16, pl.UInt16: pl.Int32, pl.UInt32: pl.Int64, pl.UInt64: pl.Decimal(20, 0)})
    table = without_wide_integers(signed).to_arrow()
    return session.createDataFrame(table, from_arrow_schema(table.schema, prefer_timestamp_ntz=True))

"""DuckDB relations."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import duckdb
import narwhals.stable.v2 as nw
import polars as pl
from duckdb import ColumnExpression, ConstantExpression, FunctionExpression, SQLExpression

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.engines.base import INTERNAL, ROW, Engine, Frame, wrap
from ordeq_integrity.measure.engines.polars import PolarsEngine
from ordeq_integrity.measure.engines.sieve import Sieve, Sifted

_NOT_IN_POLARS = re.compile(r"\b(?:INTERVAL|BIT|BIGNUM|U?HUGEINT|UNION|VARIANT|TIME WITH TIME ZONE)\b")
_CELLS_IN_A_BATCH = 4_000_000
_PLAIN_TYPES = re.compile(r"U?(?:TINYINT|SMALLINT|INTEGER|BIGINT)|VARCHAR|DATE|UUID")
# Pairs that some collation takes for equal: by case, by accent, and by Unicode form.
_COLLATED_ALIKE = (("a", "A"), ("e", "\u00e9"), ("\u00e9", "e\u0301"))


class DuckDBEngine(Engine):
    name = "DuckDB"
    most_keys_held = 5_000_000

    @classmethod
    def from_any(cls, rows: Engine, output: object, annotation: str) -> Any:
        # A relation is saved on its own connection, which must be the output's.
        if (connection := getattr(output, "connection", None)) is None:
            return super().from_any(rows, output, annotation)
        if cls(connection.sql("select 1")).can_join(rows):
            return rows.native
        return connection.from_arrow(rows.stream().collect().to_arrow())

    @staticmethod
    def _from_polars(rows: pl.DataFrame) -> Any:
        return duckdb.from_arrow(rows.to_arrow())

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        rows = frame.to_native()
        if isinstance(rows, pl.LazyFrame):
            # On the way through Polars some types became text, so each column gets its own back.
            rows = rows.select(*(f"c{position}" for position in range(len(self.columns))), *extra)
            return self._renamed(self._typed(rows.collect()), [*self.columns, *extra.values()])
        # Joins lose the order of rows.
        return super().hand_back(frame.sort(ROW) if ROW in frame.columns else frame, extra)

    def _numbered(self) -> Any:
        return self.native.project(f"*, row_number() over () as {ROW}")

    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        return native.project(f"*, ({expression}\n) as {name}")

    def _filtered(self, native: Any, where: Any) -> Any:
        return self._with_column(native, where, f"{INTERNAL}where").filter(f"{INTERNAL}where")

    def _renamed(self, native: Any, names: Sequence[str]) -> Any:
        return native.select(*(SQLExpression(f"#{number}").alias(name) for number, name in enumerate(names, 1)))

    def _for_polars(self) -> Any:
        casts = ["::varchar" if _NOT_IN_POLARS.search(str(dtype)) else "" for dtype in self.native.dtypes]
        columns = [SQLExpression(f"#{number}{cast}") for number, cast in enumerate(casts, 1)]
        return self.native.select(*(column.alias(name) for column, name in zip(columns, self.columns, strict=True)))

    def fetch(self) -> pl.DataFrame:
        rows: pl.DataFrame = self._for_polars().pl()
        return rows

    def stream(self) -> pl.LazyFrame:
        rows: pl.LazyFrame = self._for_polars().pl(lazy=True)
        return rows

    def pin(self) -> Frame:
        return wrap(self.native.materialize())

    def take_in(self, rows: pl.DataFrame) -> Frame:
        return wrap(self._relation(rows))

    def storable(self) -> Engine:
        if unfit := [name for name in self.columns if re.search("UNION|VARIANT", self._type_of(name))]:
            raise DeclarationError(f"the column {unfit[0]} is {self._type_of(unfit[0])}, which Parquet cannot hold")
        return super().storable()

    def comparable(self, stored: Engine) -> Frame:
        # In the types that Polars gives this table, from which DuckDB's own can be had back.
        as_stored = PolarsEngine(type(self)(self.native.limit(0)).fetch())
        return wrap(self._typed(as_stored.comparable(stored).to_native().collect()))

    def _typed(self, rows: pl.DataFrame) -> Any:
        """`rows`, whose first columns are this table's, in this table's types."""
        columns = [SQLExpression(f"#{number}") for number in range(1, rows.width + 1)]
        typed = [column.cast(dtype) for column, dtype in zip(columns, self.native.dtypes, strict=False)]
        named = zip([*typed, *columns[len(typed) :]], rows.columns, strict=True)
        return self._relation(rows).select(*(column.alias(name) for column, name in named))

    def _relation(self, rows: pl.DataFrame) -> Any:
        """A relation does not tell its connection, but runs queries on it."""
        moved_rows = rows.to_arrow()  # noqa: F841 (DuckDB finds it among this function's variables)
        with suppress(duckdb.CatalogException):
            return self.native.limit(0).query(f"{INTERNAL}anchor", "select * from moved_rows")
        # The connection may not look at Python's variables, so the values go into the query.
        lists = (FunctionExpression("unnest", ConstantExpression(each.to_list())).alias(each.name) for each in rows)
        unnested = self.native.limit(0).aggregate("count(*)").select(*lists)
        types = duckdb.connect().from_arrow(rows.clear().to_arrow()).dtypes
        typed = zip(rows.columns, types, strict=True)
        return unnested.select(*(ColumnExpression(name).cast(dtype).alias(name) for name, dtype in typed))

    def can_join(self, other: Engine) -> bool:
        # A relation refuses to combine with one from another connection.
        with suppress(duckdb.InvalidInputException):
            return super().can_join(other) and self.native.project("1").union(other.native.project("1")) is not None
        return False

    def _type_of(self, name: str) -> str:
        return str(self.native.dtypes[self.columns.index(name)])

    def key_type(self, name: str, dtype: Any) -> Any:
        # Narwhals has no name for a UUID, which compares as its text.
        return nw.Categorical() if self._type_of(name) == "UUID" else dtype

    def compares_exactly(self, names: Sequence[str]) -> bool:
        if not all(_PLAIN_TYPES.fullmatch(self._type_of(name)) for name in names):
            return False
        if not (texts := [name for name in names if self._type_of(name) == "VARCHAR"]):
            return True
        # A column's collation shows only in how it compares.
        alike = [f"coalesce(min({name}), '{a}') = '{b}'" for name in texts for a, b in _COLLATED_ALIKE]
        return not self.native.limit(0).aggregate(" or ".join(alike)).fetchall()[0][0]

    def sift(self, sieve: Sieve) -> Sifted:
        """DuckDB hands columns over faster than it joins them, so where it can be, the lookup is done in Polars."""
        if not sieve.is_portable:
            return super().sift(sieve)

        def flagged(rows: pl.DataFrame) -> pl.DataFrame:
            flags: pl.DataFrame = sieve.flag(wrap(rows)).to_native().collect()
            return flags

        def batches(relation: Any, take: Callable[[pl.DataFrame], bool]) -> None:
            with relation.to_arrow_reader() as reader:
                any(take(flagged(rows)) for rows in _in_large_batches(reader))

        rows = self._for_polars()
        return sieve.through(
            partial(batches, rows.select(*sieve.columns)), partial(batches, rows), flagged(rows.limit(0).pl())
        )


def _in_large_batches(reader: Any) -> Iterator[pl.DataFrame]:
    """DuckDB gives a row group at a time, whatever size is asked for, and each batch builds the lookup anew."""
    waiting, cells = [], 0
    for batch in reader:
        waiting.append(pl.DataFrame(batch))
        if (cells := cells + batch.num_rows * batch.num_columns) >= _CELLS_IN_A_BATCH:
            yield pl.concat(waiting)
            waiting, cells = [], 0
    if waiting:
        yield pl.concat(waiting)


ENGINE = DuckDBEngine

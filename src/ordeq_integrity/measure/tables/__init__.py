"""Finds the adapter for a table. An adapter provides the operations that Narwhals lacks for that kind of table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple, TypeAlias

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.rule import Sql
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.frame import INTERNAL, Frame, literal, safe_name, wrap
from ordeq_integrity.measure.lookup.by_join import JoinLookup, Lookup

# Maps a flag column to the new values for the flagged rows, by column position.
Replacements: TypeAlias = Mapping[str, Mapping[int, Any]]


class Traits(Struct, frozen=True):
    name: str
    # True if its checks run in Polars, false if they run in its own engine.
    is_local: bool = False
    # A parent's keys are read into memory if there are at most this many.
    most_keys_held: int = 5_000_000
    # Hints read up to this many rows of a parent whose keys are not in memory.
    most_keys_sampled: int = 200_000
    # Whether its own join matches a null key with a null key.
    joins_nulls: bool = False


class KeyTypes(NamedTuple):
    types: list[Any]
    # Whether the engine compares these columns exactly as Polars would. With a collation it does not.
    compares_exactly: bool


class Adapter(ABC):
    """Wraps a user's table, or a query that was built on one."""

    traits: ClassVar[Traits]
    in_memory = False

    def __init__(self, native: Any) -> None:
        self.native = native

    # Converting between the user's table and a working frame.

    @cached_property
    def columns(self) -> list[str]:
        return list(self.native.columns)

    def expect(self, name: str) -> None:  # noqa: B027
        """Announce a column that a check reads. An empty list has no header, so it accepts any column."""

    def copy(self) -> Any:
        """Return the table as an object that can be edited in place without changing this one."""
        return self.native

    def open(self, positions: Sequence[int], computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        """Return the rows that `where` selects, with safe column names and the computed columns.

        Columns that are not at `positions` may be left out. With `numbered`, ordered rows get the column ROW. That can
        stop the engine from pushing a filter into its scan.
        """
        native = self._numbered() if numbered else self.native
        for name, expression in computed.items():
            native = self._with_column(native, expression, name)
        if where is not None:
            native = self._filtered(native, where)
        added = type(self)(native).columns[len(self.columns) :]
        return wrap(self.renamed([*map(safe_name, range(len(self.columns))), *added], native))

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        """Return opened rows as the user's kind of table. `extra` maps additional columns to their new names."""
        frame = frame.select(*map(safe_name, range(len(self.columns))), *extra)
        return self.renamed([*self.columns, *extra.values()], frame.to_native())

    def repaired(self, kept: Frame, replacements: Replacements) -> Any:
        """Return the `kept` rows as the user's kind of table, with the replacements applied."""
        schema = kept.collect_schema()
        for flag, values in replacements.items():
            named = {safe_name(position): value for position, value in values.items()}
            kept = kept.with_columns(
                nw.when(nw.col(flag)).then(literal(value, schema[name])).otherwise(nw.col(name)).alias(name)
                for name, value in named.items()
            )
        return self.hand_back(kept, {})

    def with_row(self, values: Mapping[int, Any]) -> Any:
        """Return the table with one more row, which has these values and is null in all other columns."""
        frame = self.open([], {}, None, numbered=False)
        schema, named = frame.collect_schema(), {safe_name(position): value for position, value in values.items()}
        row = self.take_in(pl.DataFrame({"one": [1]})).select(
            "one", *(literal(value, schema[name]).alias(name) for name, value in named.items())
        )
        return self.hand_back(nw.concat([frame, row], how="diagonal"), {})

    def renamed(self, names: Sequence[str], rows: Any = None) -> Any:
        """Rename the columns by position: of this table, or of `rows`, a native table that was made from it."""
        return self._renamed(self.native if rows is None else rows, names)

    # Running queries and moving rows.

    @abstractmethod
    def fetch(self) -> pl.DataFrame:
        """Return the rows. Types that Polars lacks become text."""

    def stream(self) -> pl.LazyFrame:
        """Like `fetch`, but in bounded memory where the engine allows."""
        return self.fetch().lazy()

    def height(self) -> int:
        return int(type(self)(wrap(self.native).select(nw.len()).to_native()).fetch().item())

    def pin(self, most_rows: int | None = None) -> Frame | None:
        """Cache the query's rows in the engine, so that later queries do not run it again.

        Return None if the engine cannot. With `most_rows`, also return None unless it can confirm that the rows fit.
        """
        return None

    def run_all(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Call functions that each run queries on this table's engine, at the same time where that is quicker."""
        return [task() for task in tasks]

    @abstractmethod
    def take_in(self, rows: pl.DataFrame) -> Frame:
        """Return `rows` as a frame on this table's connection or session."""

    def can_join(self, other: "Adapter") -> bool:
        return type(self) is type(other)

    # Comparing keys.

    @abstractmethod
    def key_types(self, names: Sequence[str], dtypes: Sequence[Any]) -> KeyTypes:
        """Describe how these columns compare, given the types that Narwhals reports for them."""

    def join_problem(self, child: "Adapter") -> str | None:
        """Say why the user's own join would miss keys that a check matches. Each table is one column of text."""
        return None

    def as_compared(self, names: Sequence[str], *, are_times: bool = False) -> Frame:
        """Rewrite these key or time columns, so that the engine groups and sorts them as a check compares them."""
        return wrap(self.native)

    def identity(self, names: Sequence[str], alias: str) -> Frame:
        """Add a column that is equal in two rows only if all these columns are. A null equals a null."""
        return wrap(self.native).with_columns(nw.struct(*names).alias(alias))

    def lookup(self, keys: Sequence[str]) -> Lookup:
        """Return a lookup in this table's rows, for use on another table of the same engine."""
        return JoinLookup(wrap(self.native), keys)

    # The steps of `open` that differ between engines.

    def _numbered(self) -> Any:
        return self.native

    def _with_column(self, native: Any, expression: Any, name: str) -> Any:
        if isinstance(expression, pl.Expr):
            raise DeclarationError(
                f"a Polars expression does not work on a {self.traits.name} table; use Narwhals or SQL"
            )
        if type(expression).__module__.startswith("narwhals"):
            return wrap(native).with_columns(expression.alias(name)).to_native()
        return self._with_own_column(native, str(expression) if isinstance(expression, Sql) else expression, name)

    @abstractmethod
    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        """Add a column from SQL text, or from the engine's own kind of expression."""

    def _filtered(self, native: Any, where: Any) -> Any:
        name = f"{INTERNAL}where"
        return wrap(self._with_column(native, where, name)).filter(nw.col(name)).to_native()

    @abstractmethod
    def _renamed(self, native: Any, names: Sequence[str]) -> Any: ...


def is_record(row: Any) -> bool:
    """Return whether the row has named values: a dict, or BigQuery's `Row`, which is not a `Mapping`."""
    return isinstance(row, Mapping) or (
        type(row).__name__ == "Row" and type(row).__module__.startswith("google.cloud.")
    )


def without_wide_integers(rows: pl.DataFrame) -> pl.DataFrame:
    """Cast 128-bit integers to decimals or, above 38 digits, to text. Only Polars and DuckDB have that type."""
    wide = [values for values in rows if values.dtype in (pl.Int128, pl.UInt128)]
    fit = (all(abs(end or 0) < 10**38 for end in (values.min(), values.max())) for values in wide)  # type: ignore[arg-type, operator]
    return rows.with_columns(
        values.cast(pl.Decimal(38, 0) if fits else pl.String) for values, fits in zip(wide, fit, strict=True)
    )


# By the name of the adapter's class. Its module, and so its library, is imported only when such a table appears.
_KINDS: Mapping[str, Callable[[Any], object]] = {
    "polars.PolarsAdapter": lambda table: isinstance(table, pl.DataFrame | pl.LazyFrame),
    "pandas.PandasAdapter": nw.dependencies.is_pandas_dataframe,
    "duckdb.DuckDBAdapter": nw.dependencies.is_duckdb_relation,
    "spark.SparkAdapter": lambda table: type(table).__module__.startswith("pyspark.sql.") and hasattr(table, "toDF"),
    "arrow.ArrowAdapter": nw.dependencies.is_pyarrow_table,
    "ibis.IbisAdapter": nw.dependencies.is_ibis_table,
    "rows.RowsAdapter": lambda table: is_list_of_rows(table),
}


def is_list_of_rows(table: Any) -> bool:
    """Tell a list of rows from a list of tables. Rows start with a dict or a header. An empty list counts as rows."""
    if not isinstance(table, list | tuple):
        return False
    first: Any = next((row for row in table if not isinstance(row, list | tuple) or row), {})
    if isinstance(first, list | tuple):
        return not any(isinstance(cell, Mapping | list | tuple) for cell in first)
    return is_record(first)


def find_adapter(table: Any) -> Adapter | None:
    kinds = (kind for kind, is_one in _KINDS.items() if is_one(table))
    return next((_adapter_class(kind)(table) for kind in kinds), None)


@cache
def _adapter_class(kind: str) -> Callable[[Any], Adapter]:
    adapter_class: Callable[[Any], Adapter] = resolve_name(f"{__name__}.{kind.replace('.', ':')}")
    return adapter_class


def adapter_of(table: Any) -> Adapter:
    """Return the adapter of a frame, or of a user's table that is known to have one."""
    adapter = find_adapter(table.to_native() if isinstance(table, nw.LazyFrame) else table)
    assert adapter is not None
    return adapter


def fetch(frame: Frame) -> pl.DataFrame:
    return adapter_of(frame).fetch()


def pin(frame: Frame) -> Frame:
    """Cache the query's rows in its engine if possible, so that later queries do not run it again."""
    pinned = adapter_of(frame).pin()
    return frame if pinned is None else pinned


def as_compared(frame: Frame, names: Sequence[str]) -> Frame:
    return adapter_of(frame).as_compared(names)


def height(frame: Frame) -> int:
    return adapter_of(frame).height()


def is_empty(frame: Frame) -> bool:
    return fetch(frame.head(1)).is_empty()


def count_true(frame: Frame, conditions: Mapping[str, nw.Expr]) -> dict[str, int]:
    """Count the rows that meet each condition, in one query."""
    # Spark cannot sum booleans, and PostgreSQL can cast them only to 32 bits.
    sums = (each.cast(nw.Int32).cast(nw.Int64).sum().alias(name) for name, each in conditions.items())
    counts = fetch(frame.select(*sums)).row(0, named=True)
    return {name: int(count or 0) for name, count in counts.items()}


def move_to(frame: Frame, other: Frame) -> Frame:
    """Move `frame` to the engine and connection of `other`, so that the two can be joined."""
    adapter = adapter_of(other)
    return frame if adapter.can_join(adapter_of(frame)) else adapter.take_in(fetch(frame))

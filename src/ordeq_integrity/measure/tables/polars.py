"""Polars, eager and lazy, and the base of the tables in memory that are converted to Polars for a check."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.declare.rule import Sql
from ordeq_integrity.errors import DeclarationError, on_error
from ordeq_integrity.measure.frame import ROW, Frame, UuidBytes, collect, safe_name, wrap
from ordeq_integrity.measure.lookup.by_join import Lookup
from ordeq_integrity.measure.lookup.in_memory import MemoryLookup
from ordeq_integrity.measure.polars_unstable import pinned_schema
from ordeq_integrity.measure.tables import Adapter, KeyTypes, Replacements, Traits


class PolarsAdapter(Adapter):
    traits = Traits("Polars", is_local=True)

    def __init__(self, native: Any) -> None:
        super().__init__(native)
        self.in_memory = isinstance(native, pl.DataFrame)
        self._valid_sql: set[str] = set()
        # Many keys open a table in the same way, and Polars resolves each new query. Each frame is kept with its
        # expressions, so that their ids stay unique.
        self._opened: dict[Hashable, tuple[Frame, object]] = {}

    @cached_property
    def columns(self) -> list[str]:
        return list(self.native.columns if self.in_memory else pinned_schema(self.native))

    @cached_property
    def _with_row_index(self) -> pl.LazyFrame:
        """Cached, because a scan lists its files again each time that it gets a row index."""
        return self.stream().with_row_index(ROW, offset=1)

    def copy(self) -> Any:
        return self.native.clone()

    def open(self, positions: Sequence[int], computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        request = (numbered, _identity(where), *((name, _identity(each)) for name, each in computed.items()))
        if request not in self._opened:
            self._opened[request] = self._open(computed, where, numbered=numbered), (dict(computed), where)
        return self._opened[request][0]

    def _open(self, computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        query = self._with_row_index if numbered or self.in_memory else self.native.clone()
        for name, expression in computed.items():
            query = self._with_column(query, expression, name)
        if where is not None:
            query = self._filtered(query, where)
        return wrap(query.rename({name: safe_name(position) for position, name in enumerate(self.columns)}))

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        names = {safe_name(position): name for position, name in enumerate(self.columns)} | dict(extra)
        rows = frame.to_native().select(*names).rename(names)
        # Rows with extra columns are findings, which are computed already.
        return collect(rows, 0 if extra else self.height()) if self.in_memory else rows

    def with_row(self, values: Mapping[int, Any]) -> Any:
        row = pl.DataFrame({safe_name(position): [value] for position, value in values.items()})
        table: pl.LazyFrame = self.open([], {}, None, numbered=True).to_native()
        # A column that holds only nulls takes the new value's type.
        filled = [name for name in row.columns if _has_values(table, name)]
        row = row.cast({name: table.collect_schema()[name] for name in filled})
        return self.hand_back(wrap(pl.concat([table.cast(row.schema), row.lazy()], how="diagonal")), {})

    def _with_column(self, native: Any, expression: Any, name: str) -> Any:
        if isinstance(expression, pl.Expr):
            return native.with_columns(expression.alias(name))
        return super()._with_column(native, expression, name)

    def _with_own_column(self, native: Any, expression: Any, name: str) -> Any:
        return self._sql(native, f'select *, {{}} as "{name}" from self', expression)

    def _filtered(self, native: Any, where: Any) -> Any:
        # Polars pushes a filter into the scan, and then skips other partitions. It does not do that for a column.
        if isinstance(where, pl.Expr):
            return native.filter(where)
        if type(where).__module__.startswith("narwhals"):
            return wrap(native).filter(where).to_native()
        return self._sql(native, "select * from self where {}", where)

    def _sql(self, query: pl.LazyFrame, statement: str, expression: Any) -> pl.LazyFrame:
        """Apply SQL as a whole statement. Unlike an expression, it knows the types, so '2026-12-31' can be a date."""
        if not isinstance(expression, str | Sql):
            raise DeclarationError("this table needs a Polars or Narwhals expression, or SQL text")
        # Without the brackets, a stray word at the end would be read as an alias.
        text = f"({expression}\n)"
        if text not in self._valid_sql:
            _validate_sql(query.clear(), text, statement.format(text))
            self._valid_sql.add(text)
        return query.sql(statement.format(text))

    def _renamed(self, native: Any, names: Sequence[str]) -> Any:
        return native.rename(dict(zip(native.collect_schema(), names, strict=True)))

    def fetch(self) -> pl.DataFrame:
        rows: pl.DataFrame = self.native if self.in_memory else self.native.collect()
        return rows

    def stream(self) -> pl.LazyFrame:
        query: pl.LazyFrame = self.native.lazy()
        return query

    def pin(self, most_rows: int | None = None) -> Frame | None:
        return wrap(self.fetch()) if most_rows is None else None

    def take_in(self, rows: pl.DataFrame) -> Frame:
        return wrap(rows)

    def key_types(self, names: Sequence[str], dtypes: Sequence[Any]) -> KeyTypes:
        return KeyTypes([UuidBytes() if dtype == nw.Binary else dtype for dtype in dtypes], compares_exactly=True)

    def lookup(self, keys: Sequence[str]) -> Lookup:
        # Unlike a join, this keeps the order of rows.
        return MemoryLookup(self.stream().unique().collect(), keys, many_lookups=False)

    def height(self) -> int:
        return len(self.native) if self.in_memory else int(self.native.select(pl.len()).collect().item())


def _identity(expression: object) -> Hashable:
    return expression if isinstance(expression, str) else id(expression)


def _has_values(rows: pl.LazyFrame, name: str) -> bool:
    return not rows.select(name).drop_nulls().head(1).collect().is_empty()


def _validate_sql(no_rows: pl.LazyFrame, expression: str, statement: str) -> None:
    # If k is text, a statement reads `k = 1` as `k = '1'`, and silently skips "01". An expression raises instead.
    parsed, has_one_value = pl.sql_expr(expression), False
    with on_error(_raise_if_text_is_compared_with_a_number):
        has_one_value = not collect(no_rows.select(parsed), 0).is_empty()
    # Polars 1 would repeat an aggregate on every row.
    if has_one_value and parsed.meta.root_names():
        raise DeclarationError("the expression must have a value for each row, and so cannot be an aggregate")
    collect(no_rows.sql(statement), 0)


def _raise_if_text_is_compared_with_a_number(error: Exception) -> None:
    if "string with numeric" in str(error):
        raise error


class ConvertedAdapter(PolarsAdapter):
    def __init__(self, native: Any) -> None:
        super().__init__(native)
        self.in_memory = True
        # Each column is converted on first use.
        self.converted = cache(self._convert)

    @abstractmethod
    def _convert(self, position: int) -> pl.Series: ...

    @abstractmethod
    def _take(self, positions: pl.Series, extra: Mapping[str, pl.Series]) -> Any:
        """Return the rows at these zero-based positions, with the `extra` columns added."""

    @abstractmethod
    def _replace(self, native: Any, rows: pl.Series, values: Mapping[int, Any]) -> Any:
        """Return `native` with these values, by column position, in the rows where `rows` is true."""

    @cached_property
    def _whole(self) -> PolarsAdapter:
        columns = [self.converted(position).alias(name) for position, name in enumerate(self.columns)]
        return PolarsAdapter(pl.DataFrame(columns))

    def open(self, positions: Sequence[int], computed: Mapping[str, Any], where: Any, *, numbered: bool) -> Frame:
        if computed or where is not None:
            return self._whole.open(positions, computed, where, numbered=True)
        rows = pl.DataFrame({safe_name(position): self.converted(position) for position in positions or [0]})
        return self.take_in(rows.with_row_index(ROW, offset=1))

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        found: pl.DataFrame = frame.to_native().select(*{ROW, *extra}).collect()
        return self._take(found[ROW] - 1, {name: found[column] for column, name in extra.items()})

    def repaired(self, kept: Frame, replacements: Replacements) -> Any:
        found: pl.DataFrame = kept.to_native().select(ROW, *replacements).collect()
        rows = self._take(found[ROW] - 1, {})
        for flag, values in replacements.items():
            rows = self._replace(rows, found[flag], values)
        return rows

    def fetch(self) -> pl.DataFrame:
        return self._whole.fetch()

    def stream(self) -> pl.LazyFrame:
        return self._whole.stream()

"""One table, as evaluation reads it and hands it back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import Any, cast

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, pandas_frames
from ordeq_integrity.evaluate.engines import ROW, Frame
from ordeq_integrity.text import shown

_MOST_COLUMNS_LISTED = 30
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}


@dataclass(eq=False)
class Source:
    """A user's frame, for the length of one evaluation."""

    name: str
    native: Any
    # Read by `Table`: its rows are known to be well formed, and its header may be in another case.
    from_table: bool = False
    # The same table before a quarantine took rows from it.
    before: Source | None = None
    # The keys of the unknown members that were added to it. Those rows are not data, so no rule judges them.
    members: list[dict[str, Any]] = field(default_factory=list)
    # The columns that the checks use; None for all.
    used: set[str] | None = field(default_factory=set)
    parent_columns: set[str] = field(default_factory=set)

    @property
    def is_pandas(self) -> bool:
        return nw.dependencies.is_pandas_dataframe(self.native)

    @property
    def in_memory(self) -> bool:
        return isinstance(self.native, pl.DataFrame) or self.is_pandas

    @cached_property
    def columns(self) -> list[str]:
        if self.is_pandas:
            names = [str(label) for label in self.native.columns]
            if len(set(names)) < len(names):
                raise DeclarationError(f"{self.name} has two columns of the same name")
            return names
        if isinstance(self.native, pl.DataFrame | pl.LazyFrame):
            return self.native.collect_schema().names()
        frame = nw.from_native(self.native, pass_through=True)
        if not isinstance(frame, nw.LazyFrame) or not (
            frame.implementation.is_duckdb() or frame.implementation.is_spark_like()
        ):
            kind = type(self.native).__name__
            raise DeclarationError(f"{self.name} is a {kind}, not a Polars, pandas, DuckDB or Spark frame")
        return frame.columns

    @cached_property
    def rows_in_memory(self) -> pl.DataFrame:
        return pandas_frames.to_polars(self.native, self.used) if self.is_pandas else cast(pl.DataFrame, self.native)

    @cached_property
    def frame(self) -> Frame:
        return engines.number_rows(self.rows_in_memory.lazy() if self.in_memory else self.native)

    @cached_property
    def schema(self) -> Mapping[str, Any]:
        return self.frame.collect_schema()

    @cached_property
    def parent_frame(self) -> Frame:
        """The columns that checks need of a parent, read once for all of them."""
        columns = self.frame.select(*self.parent_columns)
        return columns if self.in_memory else self.pin(columns)

    @cached_property
    def hides_malformed_rows(self) -> bool:
        """Polars reports a CSV row with too many cells only when it parses every column."""
        lazy = isinstance(self.native, pl.LazyFrame)
        return lazy and not self.from_table and "csv scan" in self.native.explain(optimized=False).lower()

    @property
    def optimizations(self) -> pl.QueryOptFlags:
        """For the first Polars query over this table, which must see every malformed row."""
        return pl.QueryOptFlags(projection_pushdown=not self.hides_malformed_rows)

    def pin(self, query: Frame) -> Frame:
        """Read some of a Polars table into memory. Other engines keep their rows."""
        return (
            engines.wrap(query.to_native().collect(optimizations=self.optimizations))
            if engines.is_polars(query)
            else query
        )

    def head(self, rows: int) -> pl.DataFrame:
        if self.is_pandas:
            return pandas_frames.to_polars(self.native.head(rows))
        return engines.fetch(engines.wrap(self.native).head(rows))

    def has(self, names: Iterable[str]) -> bool:
        """Whether this is a frame with these columns."""
        try:
            return all(self._find(name) for name in names)
        except DeclarationError:
            return False

    def use(self, names: Iterable[str], *, as_parent: bool, filtered: bool) -> tuple[str, ...]:
        """Note that a check needs these columns, and give them in this table's spelling."""
        if any("\r" in name.rstrip() for name in self.columns) and self.head(1).is_empty():
            raise DeclarationError(
                f"{self.name} loaded as a header with no rows, as its line ends are CR; read it with Table"
            )
        found = tuple(self._find(name) for name in names)
        self.used = None if filtered or self.used is None else self.used | set(found)
        if as_parent:
            self.parent_columns.update(found)
        return found

    def rows(self, frame: Frame, extra: Mapping[str, str] | None = None) -> Any:
        """Rows of `self.frame` as the kind of frame that the user gave. `extra` maps further columns to new names."""
        present = set(frame.columns)
        added = {old: self._free_name(new) for old, new in (extra or {}).items() if old in present}
        if self.is_pandas:
            found = engines.fetch(frame.select(*{ROW, *added}))
            return pandas_frames.take(self.native, found[ROW], {new: found[old] for old, new in added.items()})
        frame = engines.in_order(frame)
        if added:
            frame = frame.with_columns(nw.col(old).alias(new) for old, new in added.items())
        frame = frame.drop(*(present - set(self.columns)))
        return engines.fetch(frame) if self.in_memory else frame.to_native()

    def _free_name(self, name: str) -> str:
        return self._free_name(f"_{name}") if name in self.columns else name

    def _find(self, name: str) -> str:
        if name in self.columns:
            return name
        alike = [column for column in self.columns if column.strip().casefold() == name.strip().casefold()]
        if self.from_table and len(alike) == 1:
            return alike[0]
        listed = ", ".join(map(shown, self.columns[:_MOST_COLUMNS_LISTED])) or "none"
        more = ", ..." if len(self.columns) > _MOST_COLUMNS_LISTED else ""
        advice = self._advice(name, alike or get_close_matches(name, self.columns, n=1, cutoff=0.75))
        raise DeclarationError(f"{self.name} has no column {shown(name)}; its columns are {listed}{more}{advice}")

    def _advice(self, name: str, alike: list[str]) -> str:
        for separator, called in _SEPARATORS.items():
            if len(self.columns) == 1 and name in (cell.strip('" \r') for cell in self.columns[0].split(separator)):
                return f". It loaded as one column: the file is separated by {called}, so load it with that separator"
        if alike:
            return f". Did you mean {shown(alike[0])}?"
        try:
            cells = self.head(5).select(pl.col(pl.String)).rows()
        except Exception:
            # A title row is shorter than the rows below it, so the reader may refuse those.
            cells = [(name,)] if len(self.columns) == 1 else []
        if any(name in str(cell) for row in cells for cell in row):
            return ". The first row seems to be a title, not the header: skip the rows above the header"
        return ""

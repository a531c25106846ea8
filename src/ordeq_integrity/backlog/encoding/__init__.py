"""Stores rows of any kind of table in Parquet files, and reads them back with exactly the same values."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.backlog.encoding.type_changes import (
    TypeChanges,
    changed_type,
    require_stored_columns,
)
from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure.frame import INTERNAL, Frame, safe_name, wrap
from ordeq_integrity.measure.tables import Adapter, adapter_of, fetch
from ordeq_integrity.measure.tables.polars import PolarsAdapter
from ordeq_integrity.store.files import Files

# The column with the path of each stored row's file.
FILE = f"{INTERNAL}file"


class Encoding(ABC):
    """Stores rows as Polars frames, unless the engine writes them itself. INTERNAL columns are not the user's."""

    def __init__(self, table: Adapter) -> None:
        self.table = table

    def storable(self) -> Adapter:
        """Return the table in the form in which it is stored. Raise if it could not be read back exactly."""
        return PolarsAdapter(self.table.stream())

    def write_parquet(self, files: Files, name: str) -> None:
        with files.writing(name) as file:
            self.table.stream().sink_parquet(file)

    def read_parquet(self, files: Files, names: Sequence[str], *, with_paths: bool = False) -> Any:
        places: list[Any] = [files.locate(name) for name in names]
        label = FILE if with_paths else None
        options = {"glob": False, "hive_partitioning": False, "include_file_paths": label, **files.polars_options()}
        return files.hide_credentials(pl.scan_parquet(places, **options))

    def layout(self) -> str:
        return str(self.table.stream().collect_schema())

    @abstractmethod
    def comparable(self, stored: Adapter) -> Frame:
        """Return stored rows under this table's safe names and in its types, followed by their INTERNAL columns.

        Raises `SchemaMismatchError` if a column is gone, or if one of those types cannot hold a stored value exactly.
        """

    def appended(self, stored: Adapter) -> Any:
        """Return the table with stored rows after its own. A column gets a wider type if those rows need one.

        Raises `SchemaMismatchError` if a column is gone, or if a value on either side would change.
        """
        widened, names = self._widened(stored), [safe_name(position) for position in range(len(self.table.columns))]
        today = widened.table.open([], {}, None, numbered=False)
        both = nw.concat([_only(rows, names) for rows in (today, widened.comparable(stored))])
        return self.table.renamed(self.table.columns, both.to_native())

    def for_expressions(self, stored: Adapter) -> Any:
        """Return stored rows as a table on which this table's expressions work."""
        rows = self._widened(stored).comparable(stored)
        return self.table.renamed([*self.table.columns, *rows.columns[len(self.table.columns) :]], rows.to_native())

    def _widened(self, stored: Adapter) -> "Encoding":
        """Return this table in types that can also hold the stored rows."""
        changes = self.type_changes(stored)
        if not (casts := changes.for_today()).types:
            return self
        no_rows = pl.DataFrame(schema=casts.types)
        types = wrap(no_rows).collect_schema()
        rows = wrap(changes.today.native).with_columns(
            nw.col(name).cast(dtype) for name, dtype in types.items() if name not in casts.empty
        )
        if casts.empty:
            rows = nw.concat([rows.drop(casts.empty), self.table.take_in(no_rows.select(casts.empty))], how="diagonal")
        return type(self)(
            adapter_of(self.table.renamed(self.table.columns, _only(rows, list(changes.today_types)).to_native()))
        )

    def type_changes(self, stored: Adapter) -> TypeChanges:
        """Pair this table with the stored rows, both with safe column names. Raise if a column is gone."""
        further = [name for name in stored.columns if name.startswith(INTERNAL) and name not in self.table.columns]
        require_stored_columns(self.table.columns, [name for name in stored.columns if name not in further])
        names = {name: safe_name(position) for position, name in enumerate(self.table.columns)}
        today = _only(self.table.open(range(len(names)), {}, None, numbered=False), list(names.values()))
        rows = wrap(stored.renamed([names.get(name, name) for name in stored.columns]))
        added = [names[name] for name in self.table.columns if name not in stored.columns]
        rows = rows.with_columns(nw.lit(None, nw.String()).alias(name) for name in added) if added else rows
        return TypeChanges(self.table.columns, adapter_of(today), adapter_of(rows.select(*names.values(), *further)))

    def _require_unchanged(self, sent: pl.DataFrame, arrived: Frame, types: Mapping[int, Any]) -> None:
        """Raise if the cast to this engine's own types changed a value. `types` has those types, by column position."""

        def are_unchanged(positions: Sequence[int]) -> bool:
            names = list(map(safe_name, positions))
            with ignoring_errors():
                back = fetch(arrived.select(names))
                return all(sent[name].sort().equals(back[name].sort()) for name in names)
            return False

        if types and not are_unchanged(suspects := list(types)):
            while len(suspects) > 1:
                half = len(suspects) // 2
                suspects = suspects[half:] if are_unchanged(suspects[:half]) else suspects[:half]
            raise changed_type(self.table.columns[suspects[0]], sent.dtypes[suspects[0]], types[suspects[0]])


def _only(rows: Frame, names: Sequence[str]) -> Frame:
    # On DuckDB, the time to select grows with the square of the number of columns.
    return rows if rows.columns == names else rows.select(names)


def encoding_of(table: Any) -> Encoding:
    """Return the encoding of a table or of its adapter. Each adapter's module has a module of the same name here."""
    adapter = table if isinstance(table, Adapter) else adapter_of(table)
    kind = type(adapter).__module__.rpartition(".")[2]
    encoding: Encoding = import_module(f"{__name__}.{kind}").ENCODING(adapter)
    return encoding

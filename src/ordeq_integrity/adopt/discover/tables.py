"""Finds and loads the tables to search, and writes how a checks module refers to each."""

import keyword
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from ordeq import Input, View

from ordeq_integrity.declare.foreign_key import Declared
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.names import table_name
from ordeq_integrity.files.paths import tables_in
from ordeq_integrity.files.table import Table
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import fetch, find_adapter
from ordeq_integrity.pipeline.planning.user_modules import Catalog, Variables, import_named
from ordeq_integrity.text import cause_of

_FIRST_ROWS = 100_000
# Years are excluded, because they are common column names.
_NUMBER_OR_DATE = re.compile(r"(?!(19|20)\d\d$)-?\d[\d.:/ -]*(\(column \d+\))?")


@dataclass(frozen=True, eq=False)
class LoadedTable:
    # The frame as the IO returned it, in any engine.
    frame: Any
    first_rows: pl.DataFrame

    def values(self, column: str) -> pl.Series:
        """Read the distinct values of a whole column."""
        place = self.first_rows.columns.index(column)
        if self.first_rows.height < _FIRST_ROWS:
            return self.first_rows.to_series(place).alias("value").unique()
        source = Source("the table", self.frame)
        rows = source.open([column]).select(nw.col(source.column(column)).alias("value"))
        return fetch(rows.unique()).to_series()


@dataclass(frozen=True, eq=False)
class Candidate:
    """A table that may be a key's child or parent."""

    name: str
    io: Declared
    # Its other names: its file, its database table or its path in a catalog. A dot separates the schema.
    aliases: tuple[str, ...]
    # The module that holds it. None for a file, which the checks module has to define.
    module: str | None = None

    @property
    def expression(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name

    @property
    def file(self) -> Table | None:
        """Return the `Table` that the checks module must define, or None for an IO from the user's catalog."""
        return self.io if isinstance(self.io, Table) and not self.module else None

    @property
    def definition(self) -> str | None:
        if not self.file:
            return None
        null = f", null={literal(list(self.file.null))}" if self.file.null else ""
        header = "" if self.file.header else ", header=False"
        return f"{self.name} = Table(path={literal(str(self.file.path))}{null}{header})"

    @cached_property
    def data(self) -> LoadedTable | str:
        """Load the table on first use. Return the reason instead if it cannot be loaded."""
        if isinstance(self.io, View) or not isinstance(self.io, Input):
            return "only a run of the pipeline makes it"
        try:
            frame = self.io.load()
            if find_adapter(frame) is None:
                return f"it is a {type(frame).__name__}, not a table"
            return LoadedTable(frame, Source("the table", frame).head(_FIRST_ROWS))
        except Exception as error:
            # Some readers' errors contain only the path.
            return ("not found: " if isinstance(error.__cause__, FileNotFoundError) else "") + cause_of(error)

    def seems_to_lack_header(self) -> bool:
        """Return True if a file's column is named with a number or a date, or with one of its own values."""
        if not (self.file and self.file.header and isinstance(self.data, LoadedTable)):
            return False
        for place, column in enumerate(self.data.first_rows, 1):
            is_value = column.dtype == pl.String and column.name in column.alias("value")
            # A column without a name, such as pandas' index, is named by its place.
            is_index = column.name == str(place) and is_value
            if (is_value or _NUMBER_OR_DATE.fullmatch(column.name)) and not is_index:
                return True
        return False


def tables_at(place: str, null: Sequence[str], header: bool) -> list[Candidate]:
    """Return the tables in a folder, a zip file or a database file."""
    taken = {"ForeignKey", "Table"}
    tables = [
        Candidate(identifier(table_name(path), taken), Table(path=path, null=null, header=header), (table_name(path),))
        for path in tables_in(place)
    ]
    if not tables:
        raise DeclarationError(f"{place} holds no CSV, Parquet, JSON, Excel, SQLite or DuckDB table")
    return tables


def tables_in_catalog(module: str) -> list[Candidate]:
    """Return the inputs of a module or package."""
    tables: dict[Input[Any], Candidate] = {}
    for path, io in Catalog(import_named(module)).tables.items():
        home, _, name = f"{module}.{path}".rpartition(".")
        tables.setdefault(io, Candidate(name, io, (path, *_stored_names(io)), home))
    if not tables:
        raise DeclarationError(f"{module} holds no Ordeq input, and no join that can be read")
    return list(tables.values())


def tables_in_variables(ios: Sequence[Declared]) -> dict[Declared, Candidate]:
    """Return the IOs and views that a variable holds. A checks module cannot refer to the others."""
    variables = Variables(ios, also_in=())
    return {io: Candidate(found.name, io, (found.name,), found.module) for io in ios if (found := variables.of(io))}


def _stored_names(io: Input[Any]) -> list[str]:
    return [name] if (name := StoredTable(io).name) else []


def identifier(text: str, taken: set[str]) -> str:
    """Return a Python name based on `text` that is not in `taken`, and add it to `taken`."""
    letters = (char if f"a{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", text).lower())
    name = re.sub("_+", "_", "".join(letters)).strip("_")
    name = name if name.isidentifier() else f"table_{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name


def literal(value: object) -> str:
    """Return the `repr`, with the double quotes that formatters prefer."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(literal, value))}]"
    return f'"{repr(value)[1:-1]}"' if isinstance(value, str) and '"' not in value else repr(value)

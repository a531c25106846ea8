"""The tables to find keys among, and how a checks module would refer to each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, Self

from ordeq import Input, View

from ordeq_integrity.declare.foreign_key import Declared
from ordeq_integrity.discover.python_text import identifier, literal
from ordeq_integrity.discover.reading import Data, NotLoadedError, load
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import table_name, tables_in
from ordeq_integrity.files.table import Table
from ordeq_integrity.pipeline.catalogs import Catalog
from ordeq_integrity.planning.collect import import_named
from ordeq_integrity.planning.naming import Variables


@dataclass(frozen=True, eq=False)
class Candidate:
    """A table that may be a key's child or parent."""

    name: str
    io: Declared
    # What else it is called: by its file, its database or its place in a catalog. Dots set off a schema.
    aliases: tuple[str, ...]
    # The module that holds it. None for a file, which the checks module has to define.
    module: str | None = None

    @property
    def expression(self) -> str:
        return f"{self.module}.{self.name}" if self.module else self.name

    @property
    def definition(self) -> str | None:
        if self.module or not isinstance(self.io, Table):
            return None
        null = f", null={literal(list(self.io.null))}" if self.io.null else ""
        return f"{self.name} = Table(path={literal(Path(self.io.path).as_posix())}{null})"

    @cached_property
    def data(self) -> Data | NotLoadedError:
        """The table, or why it cannot be had. It is loaded once, and only if it is needed."""
        if isinstance(self.io, View) or not isinstance(self.io, Input):
            return NotLoadedError("only a run of the pipeline makes it")
        try:
            return load(self.io)
        except NotLoadedError as error:
            return error

    def with_null(self, markers: Sequence[str]) -> Self:
        """The same file, with more texts that mean null. A catalog's IO is the user's to set up, and stays as it is."""
        if self.module or not isinstance(self.io, Table):
            return self
        return replace(self, io=Table(path=self.io.path, null=list(dict.fromkeys([*self.io.null, *markers]))))


def tables_at(place: Path, null: Sequence[str]) -> list[Candidate]:
    """The tables of a folder, a zip file or a SQLite database."""
    taken = {"ForeignKey", "Table"}
    tables = [
        Candidate(identifier(table_name(path), taken), Table(path=path, null=null), (table_name(path),))
        for path in tables_in(place)
    ]
    if not tables:
        raise DeclarationError(f"{place} holds no CSV, Parquet, JSON, Excel or SQLite table")
    return tables


def tables_in_catalog(module: str) -> list[Candidate]:
    """The inputs of a module or package."""
    tables: dict[Input[Any], Candidate] = {}
    for path, io in Catalog(import_named(module)).tables.items():
        home, _, name = f"{module}.{path}".rpartition(".")
        tables.setdefault(io, Candidate(name, io, (path, *_stored_names(io)), home))
    if not tables:
        raise DeclarationError(f"{module} holds no Ordeq input, and no join that can be read")
    return list(tables.values())


def tables_in_variables(ios: Sequence[Declared]) -> dict[Declared, Candidate]:
    """Those of a pipeline's IOs and views that a variable holds, so that a checks module can name them."""
    variables = Variables(ios, also_in=())
    return {io: Candidate(found.name, io, (found.name,), found.module) for io in ios if (found := variables.of(io))}


def _stored_names(io: Input[Any]) -> list[str]:
    table, path = getattr(io, "table", None), getattr(io, "path", None)
    return [table] if isinstance(table, str) else [table_name(str(path))] if isinstance(path, str | PurePath) else []

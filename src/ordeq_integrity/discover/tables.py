"""The tables to search, and how a checks module would refer to each."""

import keyword
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ordeq import Input

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import is_table_file, table_name
from ordeq_integrity.files.table import Table
from ordeq_integrity.pipeline.catalogs import Catalog
from ordeq_integrity.planning.collect import import_named


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    io: Input[Any]
    # Python: what stands for the table, and the lines that this needs.
    expression: str
    imported: str | None = None
    definition: str | None = None


def tables_in_folder(folder: Path, null: Sequence[str]) -> list[Candidate]:
    tables = []
    taken = {"ForeignKey", "Table"}
    for path in sorted(path for path in folder.iterdir() if path.is_file() and is_table_file(path)):
        name = identifier(table_name(path), taken)
        definition = f"{name} = Table(path={path.as_posix()!r}{f', null={list(null)!r}' if null else ''})"
        tables.append(Candidate(name, Table(path=path, null=null), name, definition=definition))
    if not tables:
        raise DeclarationError(f"{folder} holds no CSV, Parquet, JSON Lines or Excel file")
    return tables


def tables_in_catalog(module: str) -> list[Candidate]:
    if not all(part.isidentifier() for part in module.split(".")):
        raise DeclarationError(f"{module} is neither a folder nor the name of a module")
    tables: dict[Input[Any], Candidate] = {}
    for path, io in Catalog(import_named(module)).tables.items():
        home, _, name = f"{module}.{path}".rpartition(".")
        tables.setdefault(io, Candidate(name, io, f"{home}.{name}", imported=home))
    if not tables:
        raise DeclarationError(f"{module} holds no Ordeq input")
    return list(tables.values())


def identifier(text: str, taken: set[str]) -> str:
    """A Python name made from `text` that is not yet in `taken`, to which it is added."""
    letters = (char if f"a{char}".isidentifier() else "_" for char in unicodedata.normalize("NFKC", text).lower())
    name = re.sub("_+", "_", "".join(letters)).strip("_")
    name = name if name.isidentifier() else f"table_{name}"
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name

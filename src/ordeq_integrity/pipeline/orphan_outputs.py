"""The outputs that `check_NAME` saves its orphans to: the user's own, or the CSV file in the results folder."""

import inspect
import re
import typing
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ordeq import Output

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.pipeline.orphan_tables import converter_for
from ordeq_integrity.result import Location, as_json
from ordeq_integrity.store.folder import ResultsFolder, rows_file
from ordeq_integrity.store.rows_csv import write_rows
from ordeq_integrity.text import without_secrets


@dataclass(frozen=True)
class OrphansCSV(Output[Any]):
    """`orphans/NAME.csv`, the latest run's copy."""

    folder: ResultsFolder
    name: str
    # Returns whether the run has already stored these rows in the file.
    holds: Callable[[Any], bool]

    def save(self, orphans: Any) -> None:
        if not self.holds(orphans):
            with self.folder.files.writing(rows_file("orphans", self.name)) as file:
                write_rows(orphans, file)

    def __repr__(self) -> str:
        return "OrphansCSV()"


@dataclass(frozen=True)
class OwnOutput:
    """The output that the user gave as `orphans=`."""

    io: Output[Any]
    # Converts the child's kind of table to the kind that `io` saves.
    convert: Callable[[Any], Any]

    @property
    def location(self) -> Location | None:
        if (path := StoredTable(self.io).path) is None:
            return None
        if "://" in path or ":/" in path[2:]:
            return without_secrets(path.partition("?")[0])
        # Spark's paths are on the cluster's file system.
        return None if "spark" in type(self.io).__module__ else Path(path).absolute()

    def ready(self, orphans: Any) -> Any:
        if isinstance(self.location, Path):
            self.location.parent.mkdir(parents=True, exist_ok=True)
        return self.convert(orphans)

    def save(self, orphans: Any) -> None:
        self.io.save(self.ready(orphans))


def own_output(name: str, io: Any) -> OwnOutput:
    """Choose a conversion for the output. Raise `DeclarationError` if it cannot save rows."""
    if (StoredTable(io).path or "").startswith("~"):
        # Some libraries expand this and some do not.
        io = copy(io)
        vars(io)["path"] = type(io.path)(Path(io.path).expanduser())
    if why := _why_it_cannot_save(io):
        raise DeclarationError(f"{name}: orphans= names a {type(io).__name__}, {why}")
    annotation = _what_it_saves(io)
    if convert := converter_for(annotation):
        return OwnOutput(io, lambda rows: convert(adapter_of(rows), io))
    if annotation in ("", "typing.Any", "<class 'object'>") or annotation.startswith("~"):
        return OwnOutput(io, lambda rows: rows)
    outer, _, inner = annotation.lower().partition("[")
    if "dict" in outer or ("dict" in inner and any(kind in outer for kind in ("list", "iterable", "sequence"))):
        return OwnOutput(io, lambda rows: as_json(adapter_of(rows).stream().collect().to_dicts()))
    if all(any(kind in part for kind in ("list", "iterable", "sequence", "tuple")) for part in (outer, inner)):
        return OwnOutput(io, _header_and_rows)
    raise DeclarationError(
        f"{name}: orphans= names a {type(io).__name__}, which saves {annotation.removeprefix('<class ').strip('>')}, "
        "not a table; give it an output for frames, for lists of rows or for JSON"
    )


def _why_it_cannot_save(io: Any) -> str | None:
    kinds = {kind.__name__ for kind in type(io).__mro__}
    if inspect.unwrap(type(io).save).__name__ == "_raise_not_implemented":
        return "which cannot save; give it an output that can"
    # A view stores a query. Only PostgreSQL and MySQL get the orphans as part of one.
    if "DuckDBView" in kinds:
        query = "select path from duckdb_databases() where database_name = current_database()"
        outlives_rows = io.connection.sql(query).fetchall() != [(None,)]
    else:
        outlives_rows = "IbisView" in kinds and not re.match(r"postgres|mysql|duckdb://(:memory:)?$", str(io.resource))
    return "but a stored view cannot hold rows that are in memory; give it a table" if outlives_rows else None


def _what_it_saves(io: Any) -> str:
    save = inspect.unwrap(type(io).save)
    _, parameter, *_ = inspect.signature(save).parameters.values()
    annotation = parameter.annotation
    with suppress(NameError, TypeError):
        annotation = typing.get_type_hints(save).get(parameter.name, annotation)
    if annotation is inspect.Parameter.empty:
        annotation = next((kind for base in getattr(io, "__orig_bases__", ()) for kind in typing.get_args(base)), "")
    return str(annotation)


def _header_and_rows(rows: Any) -> list[list[Any]]:
    frame = adapter_of(rows).stream().collect()
    return [frame.columns, *map(list, frame.iter_rows())]

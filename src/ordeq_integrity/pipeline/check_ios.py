"""How a check loads its tables without changing what nodes see, and the outputs to which it saves its orphans."""

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import Struct
from ordeq import Input, Output

from ordeq_integrity.errors import DeclarationError, ignoring_errors, reading_table
from ordeq_integrity.identity.ordeq_private import AnyIO, is_in_memory, load_options_of, loading_with, own_fields
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.clean_files import LoadedFiles
from ordeq_integrity.measure.polars_unstable import pinned_schema
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import Adapter, adapter_of, find_adapter, without_wide_integers
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import Location, as_json
from ordeq_integrity.store.caches import StoredShapes
from ordeq_integrity.store.folder import ResultsFolder, rows_file
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.store.saved_rows import write_rows
from ordeq_integrity.text import without_secrets

_MOST_FILES_DATED = 2_000
_SMALL_FILE = 1 << 20

# Takes the orphans and the output, and returns the table to save.
Converter = Callable[[Adapter, Any], Any]


def load_source(name: str, io: AnyIO) -> Source:
    """Return the IO's cached table. If it has none, load the table but do not cache it."""
    if not isinstance(io, Input) or (is_in_memory(io) and not io.is_persisted):
        raise DeclarationError(f"{name} cannot be loaded, and no node in this run produces it")
    with reading_table(name):
        return Source(name, _load_with_hooks_once(io), from_table=type(io).__module__ == "ordeq_integrity.files.table")


def is_lazy(table: Any) -> bool:
    """Return whether the table is a query, which reads its source again each time it is used."""
    adapter = find_adapter(table)
    return adapter is not None and not adapter.in_memory


def load_with_files(name: str, io: AnyIO, recorder: Recorder, *, is_child: bool) -> Source:
    """Call `load_source`, and add the table's files if the run remembers files and they are known for certain.

    What the load finds out about each file is stored, so that a later run need not open it.
    """
    # A small parent's keys are quicker to compare than its version.
    if not recorder.remembers_files or (not is_child and _is_one_small_file(io)):
        return load_source(name, io)
    # A cached frame may come from other files than those that the IO has now.
    if not isinstance(io, Input) or io.is_persisted or not StoredTable(io).can_list_files:
        return load_source(name, io)
    # A hook may fetch or refresh the files, so it must run before they are listed.
    with reading_table(name):
        for hook in io.input_hooks:
            hook.before_input_load(io)
        source = _list_and_load(name, io.with_input_hooks() if io.input_hooks else io, recorder.folder)
        for hook in io.input_hooks:
            hook.after_input_load(io, source.native)
    return source


def _is_one_small_file(io: AnyIO) -> bool:
    with suppress(OSError):
        path = StoredTable(io).local_path
        return path is not None and path.is_file() and path.stat().st_size < _SMALL_FILE
    return False


def _list_and_load(name: str, io: Input[Any], folder: ResultsFolder) -> Source:
    if (files := StoredTable(io).files()) is None:
        return load_source(name, io)
    fields = own_fields(io) | ({"path": files.identity} if files.identity else {})
    loaded_by = repr((pl.__version__, type(io), fields, load_options_of(io)))
    # If an option prints as its memory address, a change to it could not be detected.
    if " at 0x" in loaded_by:
        return load_source(name, io)
    cache = StoredShapes(folder, name, loaded_by)
    stored = cache.read()
    files.known = {path: file for path, file in stored.items() if file.version == files.versions.get(path)}
    with loading_with(io, files.load_options()):
        source = load_source(name, io)
    with ignoring_errors():
        if files.is_loaded_as(source.native):
            new = [path for path, file in files.known.items() if stored.get(path) != file]
            unsettled = set(new) - files.settled(new)
            if (known := {path: file for path, file in files.known.items() if path not in unsettled}) != stored:
                cache.write(known)
            return replace(source, files=LoadedFiles(source.native, files, loaded_by))
    return source


def pin_files(source: Source) -> bool:
    """Make a lazy Polars frame keep the files that it has now. Return False if it cannot be read."""
    with ignoring_errors():
        pinned_schema(source.native)
        return True
    return False


def _load_with_hooks_once(io: Input[Any]) -> Any:
    """Load the IO, and skip its hooks if the table is cached. Ordeq would call them for a cached load too."""
    return (io.with_input_hooks() if io.is_persisted and io.input_hooks else io).load()


@dataclass(frozen=True)
class WithoutHooks(Input[Any]):
    """Replaces an input with hooks, for a load at which plain Ordeq would not call them."""

    io: Input[Any]

    def load(self) -> Any:
        value = _load_with_hooks_once(self.io)
        if not self.io.is_persisted:
            self.io.persist(value)
        return value


def origin_of(name: str, io: AnyIO, *, is_current: bool = True, listed: LoadedFiles | None = None) -> dict[str, Any]:
    """Return a table's location and modification time. Connection strings are left out, as they may hold passwords."""
    table, changed = StoredTable(io), None
    if (path := table.path) is None:
        return {"table": name, "location": table.name and f"{type(io).__name__} {table.name}", "modified_at": None}
    if "://" in path:
        return {"table": name, "location": without_secrets(path.partition("?")[0]), "modified_at": None}
    place = Path(path).expanduser().absolute()
    with suppress(OSError, ValueError):
        if listed and (
            known := [each.modified_ns / 1e9 for each in listed.files.versions.values() if each.modified_ns]
        ):
            newest = max(place.stat().st_mtime, *known)
        else:
            newest = max(each.stat().st_mtime for each in (place, *islice(place.rglob("*"), _MOST_FILES_DATED)))
        changed = datetime.fromtimestamp(newest, UTC).isoformat() if is_current else None
    return {"table": name, "location": str(place), "modified_at": changed}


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


class OwnOutput(Struct, frozen=True):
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
    if convert := _converter_for(annotation):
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


def _converter_for(annotation: str) -> Converter | None:
    """Return the converter to the kind of table that a type annotation names, if it names one."""
    return next((convert for words, convert in _CONVERTERS.items() if re.search(words, annotation)), None)


def _fetched(rows: Adapter) -> pl.DataFrame:
    return without_wide_integers(rows.stream().collect())


def _to_pandas(rows: Adapter, output: Any) -> Any:
    from ordeq_integrity.measure.tables.pandas import PandasAdapter, from_polars

    return rows.native if isinstance(rows, PandasAdapter) else from_polars(_fetched(rows))


def _to_arrow(rows: Adapter, output: Any) -> Any:
    from ordeq_integrity.measure.tables.arrow import ArrowAdapter

    return rows.native if isinstance(rows, ArrowAdapter) else _fetched(rows).to_arrow()


def _to_spark(rows: Adapter, output: Any) -> Any:
    from pyspark.sql import SparkSession

    from ordeq_integrity.measure.tables.spark import SparkAdapter, in_session

    return (
        rows.native
        if isinstance(rows, SparkAdapter)
        else in_session(_fetched(rows), SparkSession.builder.getOrCreate())
    )


def _to_duckdb(rows: Adapter, output: Any) -> Any:
    import duckdb

    from ordeq_integrity.measure.tables.duckdb import DuckDBAdapter

    # A relation is saved on its own connection, which must be the output's.
    connection = getattr(output, "connection", None)
    is_there = isinstance(rows, DuckDBAdapter) and (
        connection is None or DuckDBAdapter(connection.sql("select 1")).can_join(rows)
    )
    return rows.native if is_there else (connection or duckdb).from_arrow(_fetched(rows).to_arrow())


def _to_ibis(rows: Adapter, output: Any) -> Any:
    import ibis

    from ordeq_integrity.measure.tables.ibis import REFUSED, IbisAdapter, database_of

    # ordeq-ibis saves on the output's own connection, which need not see the child's tables.
    if (backend := getattr(output, "_backend", None)) is None:
        return rows.native if isinstance(rows, IbisAdapter) else ibis.memtable(_fetched(rows).to_arrow())
    if backend.name in REFUSED:
        table = ibis.memtable(_fetched(rows).to_arrow())
        return backend.create_table(ibis.util.gen_name("orphans"), table) if backend.name == "polars" else table
    there = IbisAdapter(database_of(backend).one_row())
    return rows.native if there.can_join(rows) else there.take_in(rows.stream().collect()).to_native()


_CONVERTERS: Mapping[str, Converter] = {
    "LazyFrame": lambda rows, output: rows.stream(),
    r"\b(polars|pl)\.": lambda rows, output: rows.stream().collect(),
    r"\b(pandas|pd)\.": _to_pandas,
    "DuckDBPyRelation": _to_duckdb,
    "pyspark": _to_spark,
    r"\b(pyarrow|pa)\.(lib\.)?Table": _to_arrow,
    r"\b(ibis|ir)\.": _to_ibis,
}

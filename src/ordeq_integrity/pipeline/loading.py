"""Loads tables for a check, without changing what nodes and hooks see."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

from ordeq import Input

from ordeq_integrity.errors import DeclarationError, ignoring_errors, reading_table
from ordeq_integrity.files.parquet_files import parquet_files
from ordeq_integrity.identity.ordeq_private import AnyIO, is_in_memory, load_options_of, own_fields
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.clean_files import ChildFiles
from ordeq_integrity.measure.polars_unstable import pinned_schema
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import find_adapter
from ordeq_integrity.text import without_secrets

_MOST_FILES_DATED = 2_000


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


def load_with_files(name: str, io: AnyIO) -> Source:
    """Call `load_source`, and add the list of the table's Parquet files if that is known for certain."""
    listed_ns, options = time.time_ns(), load_options_of(io)
    # A cached frame may come from other files than those that the IO has now.
    before = None if getattr(io, "is_persisted", True) else parquet_files(io, options)
    source = load_source(name, io)
    if before is None or not pin_files(source):
        return source
    after, loaded_by = parquet_files(io, options), repr((type(io), own_fields(io), options))
    # If an option prints as its memory address, a change to it could not be detected.
    if not after or list(after.fingerprints.items()) != list(before.fingerprints.items()) or " at 0x" in loaded_by:
        return source
    return replace(source, files=ChildFiles(source.native, after, loaded_by, listed_ns))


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


def origin_of(name: str, io: AnyIO, *, is_current: bool = True, listed: ChildFiles | None = None) -> dict[str, Any]:
    """Return a table's location and modification time. Connection strings are left out, as they may hold passwords."""
    table, changed = StoredTable(io), None
    if (path := table.path) is None:
        return {"table": name, "location": table.name and f"{type(io).__name__} {table.name}", "modified_at": None}
    if "://" in path:
        return {"table": name, "location": without_secrets(path.partition("?")[0]), "modified_at": None}
    place = Path(path).expanduser().absolute()
    with suppress(OSError, ValueError):
        if listed and (known := [each.modified_ns / 1e9 for each in listed.files.fingerprints.values() if each]):
            newest = max(place.stat().st_mtime, *known)
        else:
            newest = max(each.stat().st_mtime for each in (place, *islice(place.rglob("*"), _MOST_FILES_DATED)))
        changed = datetime.fromtimestamp(newest, UTC).isoformat() if is_current else None
    return {"table": name, "location": str(place), "modified_at": changed}

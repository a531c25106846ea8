"""Files that hold tables by name: zip, SQLite and DuckDB."""

import re
import sqlite3
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from ordeq_integrity.files.content import GIB, Content, UnreadableError, require_at_most
from ordeq_integrity.text import cause_of, needs_extra

Kind = Literal["zip", "sqlite", "duckdb"]
MAGIC_BYTES = 16
# DuckDB's types that Polars refuses. They are read as text.
_NOT_IN_POLARS = re.compile(r"\b(INTERVAL|UNION)\b")


def kind_of(path: str, start: bytes) -> Kind | None:
    """Tell the kind of container from a file's name and its first `MAGIC_BYTES`."""
    if start == b"SQLite format 3\0":
        return "sqlite"
    if start[8:12] == b"DUCK" and b"\0" in start[12:]:
        return "duckdb"
    return "zip" if path.lower().endswith(".zip") else None


@contextmanager
def on_disk(content: Content) -> Iterator[Path]:
    if isinstance(content, Path):
        yield content
        return
    with TemporaryDirectory(prefix="ordeq-integrity-") as folder:
        (copy := Path(folder, "copy")).write_bytes(content)
        yield copy


def members(file: Path, kind: Kind, *, views: bool = False) -> list[str]:
    """List a zip's files, or a database's tables."""
    try:
        if kind == "sqlite":
            with sqlite_database(file) as database:
                query = "SELECT name FROM sqlite_master WHERE type IN ('table', ?) AND name NOT GLOB 'sqlite_*'"
                return sorted(name for (name,) in database.execute(query, ["view" if views else None]))
        if kind == "duckdb":
            with _duckdb_database(file) as database:
                return sorted(_duckdb_tables(database, views=views))
        with zipfile.ZipFile(file) as archive:
            return sorted(name for name in archive.namelist() if not name.endswith("/"))
    except (zipfile.BadZipFile, sqlite3.Error) as error:
        raise UnreadableError(f"cannot be read: {error}") from error


def from_zip(file: Path, member: str) -> bytes:
    with zipfile.ZipFile(file) as archive:
        require_at_most(archive.getinfo(member).file_size, 4 * GIB, "a member of a zip")
        return archive.read(member)


def sqlite_database(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True))


def from_duckdb(file: Path, member: str) -> Any:
    """Return a table as a Polars frame."""
    with _duckdb_database(file) as database:
        schema, table = (part.replace('"', '""') for part in _duckdb_tables(database, views=True)[member])
        rows = database.sql(f'FROM "{schema}"."{table}"')
        columns = (
            f"#{number}::VARCHAR" if _NOT_IN_POLARS.search(str(dtype)) else f"#{number}"
            for number, dtype in enumerate(rows.types, 1)
        )
        frame = rows.select(", ".join(columns)).pl()
        frame.columns = rows.columns
        return frame


def _duckdb_tables(database: Any, *, views: bool) -> dict[str, tuple[str, str]]:
    query = """SELECT table_schema, table_name FROM information_schema.tables
        WHERE table_catalog = 'stored' AND (table_type != 'VIEW' OR ?)"""
    found = database.execute(query, [views]).fetchall()
    return {table if schema == "main" else f"{schema}.{table}": (schema, table) for schema, table in found}


@contextmanager
def _duckdb_database(file: Path) -> Iterator[Any]:
    try:
        import duckdb
    except ModuleNotFoundError as error:
        raise UnreadableError(needs_extra("a DuckDB file", "duckdb")) from error
    quoted = str(file).replace("'", "''")
    try:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            # Otherwise a view could read other files, or make requests.
            database.execute(f"ATTACH '{quoted}' AS stored (READ_ONLY); USE stored; SET enable_external_access = false")
            yield database
    except duckdb.Error as error:
        raise UnreadableError(f"cannot be read: {cause_of(error)}") from error

"""`history.db`, the SQLite database of results, and the files of results that are not in it yet.

Runs add their results as separate files, so that a run needs no lock. Every reader and writer sees those merged in.
"""

import json
import logging
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct, structs

from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import Status
from ordeq_integrity.result.run import run_id_at
from ordeq_integrity.store.files import NEW_RESULTS, concurrently
from ordeq_integrity.store.folder import HISTORY, DamagedFileError, ResultsFolder, decode, encode, timestamp
from ordeq_integrity.store.legacy.state_files import MIGRATIONS, MOVED_TABLES

_APPLICATION_ID = 0x4F524449
# In a bucket, a reader that finds more files of new results than this uploads the history with them merged in.
_MOST_UNMERGED_FILES = 50

VERSION = 4
_SCHEMA = (
    """CREATE TABLE checks (
        id INTEGER PRIMARY KEY,
        name TEXT NOT NULL,
        module TEXT,
        catalog TEXT,
        created_at TEXT NOT NULL,
        result_count INTEGER NOT NULL DEFAULT 0,
        latest_result INTEGER,
        UNIQUE (name, module)
    )""",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        check_id INTEGER NOT NULL REFERENCES checks,
        checked_at TEXT NOT NULL,
        status TEXT NOT NULL,
        result TEXT NOT NULL
    )""",
    "CREATE INDEX results_of_check ON results (check_id, id)",
    "CREATE TABLE merged_files (name TEXT PRIMARY KEY)",
)

# Only this many entries of `Result.backlog` are kept. Otherwise every run would copy the whole list into the history.
_MOST_BACKLOG_ENTRIES = 20
# Stored checks are numbered from 1, and checks in code from here, so that their numbers never collide.
_FIRST_NUMBER_IN_CODE = 0x800001
_FILES_AT_ONCE = 64

logger = logging.getLogger("ordeq_integrity")

# Files that this process has warned about. They are left in place, and skipped.
_damaged: set[tuple[object, str]] = set()


class HistoryError(OSError):
    """The history cannot be read or written."""


class _CachedHistory(Struct):
    """The history in memory, migrated and with new results merged in."""

    # The file's location and revision.
    source: object = None
    database: sqlite3.Connection | None = None
    new_files: set[str] = msgspec.field(default_factory=set)
    lock: threading.RLock = msgspec.field(default_factory=threading.RLock)


# Holds the history that was read last, so that many reads need only one download.
_cache = _CachedHistory()


@contextmanager
def reading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open the history for reading. This works without write permission, and does not migrate an old file."""
    with _history_errors(folder, "read"):
        waiting = waiting_files(folder)
        if len(waiting) > (_MOST_UNMERGED_FILES if folder.files.is_remote else 0):
            with suppress(HistoryError):
                merge_new_results(folder)
                waiting = waiting_files(folder)
        if not waiting and not folder.files.is_remote:
            with folder.files.database(HISTORY, write=False) as database:
                database.row_factory = sqlite3.Row
                database.execute("BEGIN")
                if _version(database) == VERSION:
                    yield database
                    return
        with _cache.lock:
            yield _load_into_memory(folder, waiting)


def _load_into_memory(folder: ResultsFolder, waiting: list[str]) -> sqlite3.Connection:
    while True:
        source = (folder.location, folder.files.revision(HISTORY))
        if _cache.database is None or _cache.source != source or not _cache.new_files.issubset(waiting):
            if _cache.database:
                _cache.database.close()
            _cache.database = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            _cache.database.row_factory, _cache.source = sqlite3.Row, None
            with folder.files.database(HISTORY, write=False) as stored:
                stored.backup(_cache.database)
            _migrate(_cache.database)
        # If the merge fails, this makes the next reader load the history again.
        _cache.source = None
        if _merge_files(folder, _cache.database, waiting):
            _cache.source, _cache.new_files = source, set(waiting)
            return _cache.database
        # Another reader has just merged some of these files into the stored history, and deleted them.
        waiting = waiting_files(folder)


@contextmanager
def writing(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open a transaction, and merge the new results first."""
    with _transaction(folder) as database:
        if 0 < _version(database) < VERSION:
            raise ValueError("it is older than the rest of the folder; move it away")
        _migrate(database)
        waiting = waiting_files(folder)
        _merge_files(folder, database, waiting)
        merged = _forget_deleted(database, waiting)
        yield database
    with _history_errors(folder, "written"):
        _delete_merged_files(folder, merged)


def merge_new_results(folder: ResultsFolder) -> None:
    if waiting_files(folder):
        with writing(folder):
            pass


@contextmanager
def upgrading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open a transaction in which the caller saves the data of the moved tables. The commit drops those tables."""
    with _transaction(folder) as database:
        _migrate(database)
        yield database
        for table in MOVED_TABLES:
            database.execute(f"DROP TABLE IF EXISTS {table}")


@contextmanager
def _transaction(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open a transaction. It takes the write lock first, so that simultaneous writers wait for each other."""
    with _history_errors(folder, "written"), folder.files.database(HISTORY, write=True) as database:
        database.row_factory = sqlite3.Row
        # Pruned results may hold sensitive keys, so they are overwritten.
        database.execute("PRAGMA secure_delete = ON")
        database.execute("BEGIN IMMEDIATE")
        yield database
        database.execute("COMMIT")


@contextmanager
def _history_errors(folder: ResultsFolder, action: str) -> Iterator[None]:
    try:
        yield
    except HistoryError:
        raise
    except (sqlite3.Error, OSError, ValueError) as error:
        raise HistoryError(f"the history {folder.files.locate(HISTORY)} could not be {action}: {error}") from error


def _version(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise ValueError(f"it has version {version}, from a newer ordeq-integrity; upgrade to use it")
    is_ours = database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
    if not (is_ours and version >= min(MIGRATIONS)) and (
        version or database.execute("SELECT 1 FROM sqlite_master").fetchone()
    ):
        raise ValueError("it is another program's database")
    return version


def _migrate(database: sqlite3.Connection) -> None:
    if (version := _version(database)) == VERSION:
        return
    steps = [MIGRATIONS[number] for number in range(version, VERSION)] if version else [_SCHEMA]
    for statement in (statement for step in steps for statement in step):
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")


class _NewResult(Struct, frozen=True, kw_only=True):
    name: str
    module: str
    catalog: str | None
    # None for a check in code, which gets its number from the database.
    number: int | None
    checked_at: datetime
    status: Status
    result: dict[str, Any]


class _Batch(Struct, frozen=True):
    entries: list[_NewResult]


def add_new_results(folder: ResultsFolder, results: Sequence[Result]) -> None:
    entries = [
        _NewResult(
            name=result.name,
            module=result.module or "",
            catalog=result.catalog,
            number=int(result.name.removeprefix("r_"), 16) if result.stored else None,
            checked_at=result.checked_at,
            status=result.status,
            result=replace(result, backlog=result.backlog[:_MOST_BACKLOG_ENTRIES]).to_dict(),
        )
        for result in results
    ]
    folder.files.write(f"{NEW_RESULTS}/{run_id_at(datetime.now(UTC))}.json", encode(_Batch(entries)))


def waiting_files(folder: ResultsFolder) -> list[str]:
    """Return the names of the files, oldest first."""
    names = folder.files.names_in(NEW_RESULTS)
    return [name for name in names if name.endswith(".json") and (folder.location, name) not in _damaged]


def _merge_files(folder: ResultsFolder, database: sqlite3.Connection, names: Sequence[str]) -> bool:
    """Add the results of those files that the database does not have yet. Return False if a file has disappeared."""
    merged = {row[0] for row in database.execute("SELECT name FROM merged_files")}
    unmerged, is_complete = [name for name in names if name not in merged], True
    for start in range(0, len(unmerged), _FILES_AT_ONCE):
        some = unmerged[start : start + _FILES_AT_ONCE]
        contents = concurrently(folder.files, lambda name: folder.files.read(f"{NEW_RESULTS}/{name}"), some)
        for name, content in zip(some, contents, strict=True):
            if content is None:
                is_complete = False
            else:
                _merge_file(folder, database, name, content)
    return is_complete


def _merge_file(folder: ResultsFolder, database: sqlite3.Connection, name: str, content: bytes) -> None:
    try:
        batch = decode(_Batch, content, folder.files.locate(f"{NEW_RESULTS}/{name}"), advice="restore or delete it")
    except DamagedFileError as error:
        logger.warning("Some results are left out of the history: %s", error)
        _damaged.add((folder.location, name))
        return
    for entry in batch.entries:
        check_id = _check_id(database, entry)
        added = database.execute(
            "INSERT INTO results (check_id, checked_at, status, result) VALUES (?, ?, ?, ?)",
            [check_id, timestamp(entry.checked_at), entry.status, json.dumps(entry.result)],
        )
        database.execute(
            """UPDATE checks SET result_count = result_count + 1, latest_result = ?, catalog = ?, module = ?
            WHERE id = ?""",
            [added.lastrowid, entry.catalog, entry.module, check_id],
        )
    database.execute("INSERT INTO merged_files VALUES (?)", [name])


def _check_id(database: sqlite3.Connection, entry: _NewResult) -> int:
    """Find or add the check. A check from version 0.1 has no module, and goes to the first module that asks."""
    query = "SELECT id FROM checks WHERE name = :name AND coalesce(module, :module) = :module ORDER BY module IS NULL"
    insert = """INSERT INTO checks (id, name, created_at)
        SELECT coalesce(:number, max(coalesce(max(id), 0) + 1, :first)), :name, :now FROM checks RETURNING id"""
    values = structs.asdict(entry) | {"first": _FIRST_NUMBER_IN_CODE, "now": timestamp(entry.checked_at)}
    return int((database.execute(query, values).fetchone() or database.execute(insert, values).fetchone())[0])


def _forget_deleted(database: sqlite3.Connection, names: Sequence[str]) -> list[str]:
    """Remove deleted files from the list of merged files, and return the rest. `names` are the files that exist."""
    database.execute("DELETE FROM merged_files WHERE name NOT IN (SELECT value FROM json_each(?))", [json.dumps(names)])
    return [row[0] for row in database.execute("SELECT name FROM merged_files")]


def _delete_merged_files(folder: ResultsFolder, names: Sequence[str]) -> None:
    folder.files.delete_files([f"{NEW_RESULTS}/{name}" for name in names])

"""`history.db`, the SQLite database of results: its schema, its migrations and its transactions.

Runs add their results as separate files (see `new_results`). Every reader and writer sees those merged in.
"""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ordeq_integrity.store import new_results
from ordeq_integrity.store.folder import HISTORY, ResultsFolder
from ordeq_integrity.store.legacy.history import MIGRATIONS, MOVED_TABLES, has_moved_tables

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


class HistoryError(OSError):
    """The history cannot be read or written."""


@dataclass
class _CachedHistory:
    """The history in memory, migrated and with new results merged in."""

    # The file's location and revision.
    source: object = None
    database: sqlite3.Connection | None = None
    new_files: set[str] = field(default_factory=set)
    lock: threading.RLock = field(default_factory=threading.RLock)


# Holds the history that was read last, so that many reads need only one download.
_cache = _CachedHistory()


@contextmanager
def reading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open the history for reading. This works without write permission, and does not migrate an old file."""
    with _history_errors(folder, "read"):
        waiting = new_results.waiting(folder)
        if len(waiting) > (_MOST_UNMERGED_FILES if folder.files.is_remote else 0):
            with suppress(HistoryError):
                merge_new_results(folder)
                waiting = new_results.waiting(folder)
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
        if new_results.merge(folder, _cache.database, waiting):
            _cache.source, _cache.new_files = source, set(waiting)
            return _cache.database
        # Another reader has just merged some of these files into the stored history, and deleted them.
        waiting = new_results.waiting(folder)


@contextmanager
def writing(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open a transaction, and merge the new results first."""
    with _transaction(folder) as database:
        if has_moved_tables(database):
            raise ValueError("it is older than the rest of the folder; move it away")
        waiting = new_results.waiting(folder)
        new_results.merge(folder, database, waiting)
        merged = new_results.forget_deleted(database, waiting)
        yield database
    with _history_errors(folder, "written"):
        new_results.delete(folder, merged)


def merge_new_results(folder: ResultsFolder) -> None:
    if new_results.waiting(folder):
        with writing(folder):
            pass


@contextmanager
def upgrading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Open a transaction in which the caller saves the data of the moved tables. The commit drops those tables."""
    with _transaction(folder) as database:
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
        _migrate(database)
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

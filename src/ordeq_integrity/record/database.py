"""`history.db`: its schema, its migrations, and opening it safely."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from ordeq_integrity.record.folder import ResultsFolder

_APPLICATION_ID = 0x4F524449
_LOCK_WAIT_SECONDS = 30

# Step n takes a database from version n to n + 1. A released step never changes.
MIGRATIONS = (
    (
        """CREATE TABLE checks (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL UNIQUE,
            catalog TEXT,
            created_at TEXT NOT NULL,
            result_count INTEGER NOT NULL DEFAULT 0,
            latest_result INTEGER,
            keys_fingerprint TEXT,
            keys_capped INTEGER NOT NULL DEFAULT 0
        )""",
        """CREATE TABLE results (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            check_id INTEGER NOT NULL REFERENCES checks ON DELETE CASCADE,
            checked_at TEXT NOT NULL,
            status TEXT NOT NULL,
            result TEXT NOT NULL
        )""",
        "CREATE INDEX results_of_check ON results (check_id, id)",
        """CREATE TABLE orphan_keys (
            check_id INTEGER NOT NULL REFERENCES checks ON DELETE CASCADE,
            key TEXT NOT NULL,
            first_seen TEXT NOT NULL,
            last_seen TEXT NOT NULL,
            resolved_at TEXT,
            PRIMARY KEY (check_id, key)
        ) WITHOUT ROWID""",
    ),
    (
        """CREATE TABLE stored_checks (
            check_id INTEGER PRIMARY KEY REFERENCES checks ON DELETE CASCADE,
            definition TEXT NOT NULL,
            is_active INTEGER NOT NULL,
            last_started_at TEXT
        )""",
        """CREATE TABLE api_keys (
            id TEXT PRIMARY KEY,
            hash TEXT NOT NULL UNIQUE,
            name TEXT NOT NULL,
            scope TEXT NOT NULL,
            created_at TEXT NOT NULL,
            revoked_at TEXT
        )""",
    ),
)


class HistoryError(OSError):
    """The history cannot be read or written."""


def timestamp(time: datetime | None = None) -> str:
    """Times of one width and zone, which therefore sort as text."""
    return (time or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


@contextmanager
def writing(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """One transaction. It takes the lock first, so that simultaneous runs queue."""
    with _explaining(folder, "written"):
        folder.create()
        with closing(_connect(folder, "rwc")) as database:
            database.execute("PRAGMA foreign_keys = ON")
            # Pruned keys may be sensitive, so they are overwritten.
            database.execute("PRAGMA secure_delete = ON")
            database.execute("BEGIN IMMEDIATE")
            _migrate(database, _version(database))
            yield database
            database.execute("COMMIT")


@contextmanager
def reading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Never creates or migrates the file: a missing or older history is brought up to date in memory."""
    # Not read-only: the first reader after a killed run rolls back its journal.
    mode = "rw" if folder.history.exists() else "memory"
    with _explaining(folder, "read"), closing(_connect(folder, mode)) as database:
        database.execute("BEGIN")
        if (version := _version(database)) == len(MIGRATIONS):
            yield database
            return
        with closing(_connect(folder, "memory")) as copy:
            database.backup(copy)
            _migrate(copy, version)
            yield copy


@contextmanager
def _explaining(folder: ResultsFolder, action: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, ValueError) as error:
        raise HistoryError(f"the history {folder.history} could not be {action}: {error}") from error


def _connect(folder: ResultsFolder, mode: str) -> sqlite3.Connection:
    address = f"{folder.history.as_uri()}?mode={mode}"
    database = sqlite3.connect(address, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, uri=True)
    database.row_factory = sqlite3.Row
    return database


def _version(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise ValueError(f"it has version {version}, from a newer ordeq-integrity; upgrade to use it")
    is_ours = database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
    if not is_ours and (version or database.execute("SELECT 1 FROM sqlite_master").fetchone()):
        raise ValueError("it is another program's database")
    return version


def _migrate(database: sqlite3.Connection, version: int) -> None:
    for number, step in enumerate(MIGRATIONS[version:], start=version + 1):
        for statement in step:
            database.execute(statement)
        database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {number}")

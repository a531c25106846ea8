"""`history.db`: its schema, its migrations, and opening it safely."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime

from ordeq_integrity.store.folder import HISTORY, ResultsFolder

_APPLICATION_ID = 0x4F524449

VERSION = 3
_CHECKS = """(
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL,
    catalog TEXT,
    created_at TEXT NOT NULL,
    result_count INTEGER NOT NULL DEFAULT 0,
    latest_result INTEGER,
    key_columns TEXT,
    keys_capped INTEGER NOT NULL DEFAULT 0,
    module TEXT,
    UNIQUE (name, module)
)"""
_SCHEMA = (
    f"CREATE TABLE checks {_CHECKS}",
    """CREATE TABLE results (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        check_id INTEGER NOT NULL REFERENCES checks,
        checked_at TEXT NOT NULL,
        status TEXT NOT NULL,
        result TEXT NOT NULL
    )""",
    "CREATE INDEX results_of_check ON results (check_id, id)",
    """CREATE TABLE orphan_keys (
        check_id INTEGER NOT NULL REFERENCES checks,
        key TEXT NOT NULL,
        first_seen TEXT NOT NULL,
        last_seen TEXT NOT NULL,
        resolved_at TEXT,
        gone_at TEXT,
        PRIMARY KEY (check_id, key)
    ) WITHOUT ROWID""",
    """CREATE TABLE stored_checks (
        check_id INTEGER PRIMARY KEY REFERENCES checks,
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
)
# Each takes a database of that version to the next. A released step never changes.
_MIGRATIONS = {
    2: (
        f"CREATE TABLE new_checks {_CHECKS}",
        # The id of a deleted check is never given out again.
        "INSERT INTO sqlite_sequence SELECT 'new_checks', seq FROM sqlite_sequence WHERE name = 'checks'",
        """INSERT INTO new_checks SELECT checks.id, name, catalog, created_at, result_count, latest_result,
            CASE WHEN keys_fingerprint = json_extract(result, '$.fingerprint')
                THEN json_array(json_extract(result, '$.on'), json_extract(result, '$.parent_on')) END,
            keys_capped, NULL
        FROM checks LEFT JOIN results ON results.id = latest_result""",
        "DROP TABLE checks",
        "ALTER TABLE new_checks RENAME TO checks",
        "ALTER TABLE orphan_keys ADD COLUMN gone_at TEXT",
    ),
}


class HistoryError(OSError):
    """The history cannot be read or written."""


def timestamp(time: datetime | None = None) -> str:
    """Times of one width and zone, which therefore sort as text."""
    return (time or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="microseconds")


@contextmanager
def writing(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """One transaction. It takes the lock first, so that simultaneous runs queue."""
    with _opened(folder, write=True) as database:
        folder.hide_from_git()
        # Pruned keys may be sensitive, so they are overwritten.
        database.execute("PRAGMA secure_delete = ON")
        database.execute("BEGIN IMMEDIATE")
        _migrate(database)
        yield database
        database.execute("COMMIT")


@contextmanager
def reading(folder: ResultsFolder) -> Iterator[sqlite3.Connection]:
    """Never creates or migrates the file: a missing or older history is brought up to date in memory."""
    with _opened(folder, write=False) as database:
        database.execute("BEGIN")
        if _version(database) == VERSION:
            yield database
            return
        with closing(sqlite3.connect(":memory:", isolation_level=None)) as copy:
            copy.row_factory = sqlite3.Row
            database.backup(copy)
            _migrate(copy)
            yield copy


@contextmanager
def _opened(folder: ResultsFolder, *, write: bool) -> Iterator[sqlite3.Connection]:
    try:
        with folder.files.database(HISTORY, write=write) as database:
            database.row_factory = sqlite3.Row
            yield database
    except (sqlite3.Error, OSError, ValueError) as error:
        action = "written" if write else "read"
        raise HistoryError(f"the history {folder.files.locate(HISTORY)} could not be {action}: {error}") from error


def _version(database: sqlite3.Connection) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise ValueError(f"it has version {version}, from a newer ordeq-integrity; upgrade to use it")
    is_ours = database.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
    if not (is_ours and version >= min(_MIGRATIONS)) and (
        version or database.execute("SELECT 1 FROM sqlite_master").fetchone()
    ):
        raise ValueError("it is another program's database")
    return version


def _migrate(database: sqlite3.Connection) -> None:
    if (version := _version(database)) == VERSION:
        return
    steps = [_MIGRATIONS[number] for number in range(version, VERSION)] if version else [_SCHEMA]
    for statement in (statement for step in steps for statement in step):
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {VERSION}")

"""Results that are not in `history.db` yet. A run adds them as new files, so it needs no database and no lock."""

import json
import logging
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from ordeq_integrity.result import Result, Status
from ordeq_integrity.runs import run_id_at
from ordeq_integrity.store.files import NEW_RESULTS, concurrently
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.state import DamagedFileError, decode, encode, timestamp

# Only this many entries of `Result.backlog` are kept. Otherwise every run would copy the whole list into the history.
_MOST_BACKLOG_ENTRIES = 20
# Stored checks are numbered from 1, and checks in code from here, so that their numbers never collide.
_FIRST_NUMBER_IN_CODE = 0x800001
_FILES_AT_ONCE = 64

logger = logging.getLogger("ordeq_integrity")

# Files that this process has warned about. They are left in place, and skipped.
_damaged: set[tuple[object, str]] = set()


@dataclass(frozen=True, kw_only=True)
class _NewResult:
    name: str
    module: str
    catalog: str | None
    # None for a check in code, which gets its number from the database.
    number: int | None
    checked_at: datetime
    status: Status
    result: dict[str, Any]


@dataclass(frozen=True)
class _Batch:
    entries: list[_NewResult]


def add(folder: ResultsFolder, results: Sequence[Result]) -> None:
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


def waiting(folder: ResultsFolder) -> list[str]:
    """Return the names of the files, oldest first."""
    names = folder.files.names_in(NEW_RESULTS)
    return [name for name in names if name.endswith(".json") and (folder.location, name) not in _damaged]


def merge(folder: ResultsFolder, database: sqlite3.Connection, names: Sequence[str]) -> bool:
    """Add the results of those files that the database does not have yet. Return False if a file has disappeared."""
    merged = {row[0] for row in database.execute("SELECT name FROM merged_files")}
    unmerged, is_complete = [name for name in names if name not in merged], True
    for start in range(0, len(unmerged), _FILES_AT_ONCE):
        some = unmerged[start : start + _FILES_AT_ONCE]
        contents = concurrently(lambda name: folder.files.read(f"{NEW_RESULTS}/{name}"), some)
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
    values = vars(entry) | {"first": _FIRST_NUMBER_IN_CODE, "now": timestamp(entry.checked_at)}
    return int((database.execute(query, values).fetchone() or database.execute(insert, values).fetchone())[0])


def forget_deleted(database: sqlite3.Connection, names: Sequence[str]) -> list[str]:
    """Remove deleted files from the list of merged files, and return the rest. `names` are the files that exist."""
    database.execute("DELETE FROM merged_files WHERE name NOT IN (SELECT value FROM json_each(?))", [json.dumps(names)])
    return [row[0] for row in database.execute("SELECT name FROM merged_files")]


def delete(folder: ResultsFolder, names: Sequence[str]) -> None:
    folder.files.delete_files([f"{NEW_RESULTS}/{name}" for name in names])

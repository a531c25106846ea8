"""Converts what is now in the state files: tables of `history.db` 2 and 3, and version 1 of the keys and the alerts."""

import json
import sqlite3
from collections import defaultdict
from contextlib import suppress
from functools import partial
from typing import Any

from ordeq_integrity.store import folder as names
from ordeq_integrity.store.files import STATE, Files
from ordeq_integrity.store.folder import KEYS, Document

_CHECKS_OF_VERSION_3 = """(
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
_MERGED_FILES = "CREATE TABLE merged_files (name TEXT PRIMARY KEY)"
# Each step migrates a database from that version to the next. Never change a released step.
MIGRATIONS = {
    2: (
        f"CREATE TABLE new_checks {_CHECKS_OF_VERSION_3}",
        # The id of a deleted check is never used again.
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
    3: (_MERGED_FILES,),
}
# Tables of versions 2 and 3 whose data is now in state files. They are dropped after those files are written.
MOVED_TABLES = ("orphan_keys", "stored_checks", "api_keys")

_MISSING_KEYS = f"{STATE}/missing-keys"
NO_HISTORY = b'{"version": 1, "checks": []}'


def has_moved_tables(database: sqlite3.Connection) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", MOVED_TABLES[:1]).fetchone())


def state_files(database: sqlite3.Connection, only: str | None = None) -> dict[str, bytes]:
    """Return the content of each state file, by name. With `only`, the other checks' orphan keys are left out."""
    documents: dict[str, dict[str, Any]] = defaultdict(lambda: {"checks": []})
    if keys := database.execute("SELECT * FROM api_keys ORDER BY created_at").fetchall():
        documents[names.API_KEYS] = {"keys": {key["id"]: dict(key) for key in keys}}
    stored = database.execute(
        """SELECT id AS number, catalog, definition, created_at, is_active, last_started_at
        FROM stored_checks JOIN checks ON id = check_id ORDER BY id"""
    )
    for (last_number,) in database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'checks'").fetchall():
        documents[names.STORED_CHECKS] = {
            "last_number": last_number,
            "checks": [
                dict(row) | {"definition": json.loads(row["definition"]), "is_active": bool(row["is_active"])}
                for row in stored
            ],
        }
    for check in database.execute("SELECT * FROM checks").fetchall():
        if only in (None, file := names.check_file(names.KEYS, check["name"])):
            documents[file]["checks"].append(_keys_of(database, check))
    return {name: json.dumps({"version": 1} | document).encode() for name, document in documents.items()}


def _keys_of(database: sqlite3.Connection, check: sqlite3.Row) -> dict[str, Any]:
    times = "first_seen, last_seen, resolved_at, gone_at"
    query = f"SELECT {times}, json_group_array(key) AS keys FROM orphan_keys WHERE check_id = ? GROUP BY {times}"
    return {
        "name": check["name"],
        "module": check["module"],
        "columns": json.loads(check["key_columns"] or "null"),
        "is_capped": bool(check["keys_capped"]),
        "groups": [dict(row) | {"keys": json.loads(row["keys"])} for row in database.execute(query, [check["id"]])],
    }


def _second_file(name: str) -> str:
    return f"{_MISSING_KEYS}/{name.rpartition('/')[2]}"


def upgraded_keys(files: Files, name: str, history: Document) -> Document:
    tables = {each["module"]: _with_history(each) for each in history["checks"]}
    for missing in json.loads(files.read(_second_file(name)) or '{"checks": []}')["checks"]:
        table = tables.setdefault(missing["module"], {"name": missing["name"], "module": missing["module"]})
        table["on"] = missing["on"]
        table["missing"] = [each | {"listed_at": [0] * len(each["keys"])} for each in missing["partitions"]]
    return {"checks": list(tables.values())}


def merge_files_of_keys(files: Files) -> None:
    """Write each check's missing keys into its other file, and then delete them. A damaged file stays as it is."""
    for name in (f"{KEYS}/{name}" for name in files.names_in(_MISSING_KEYS) if name.endswith(".json")):
        with suppress(ValueError, LookupError, TypeError):
            files.update(name, partial(_merged, files, name))
            files.delete_files([_second_file(name)])


def has_second_file(files: Files, name: str) -> bool:
    return name.startswith(KEYS) and files.exists(_second_file(name))


def _merged(files: Files, name: str, content: bytes | None) -> bytes:
    document = json.loads(content or NO_HISTORY)
    return json.dumps(
        document if document["version"] > 1 else upgraded_keys(files, name, document) | {"version": 2}
    ).encode()


def _with_history(check: Document) -> Document:
    history = {name: check[name] for name in ("columns", "is_capped", "groups")}
    return {"name": check["name"], "module": check["module"], "history": history}


def upgraded_alerts(alerts: Document) -> Document:
    """Version 1 kept a hash of each reported key. The keys of that time have the lowest `listed_at`."""
    reported = alerts.get("reported", {})
    owing = {"owing": list(reported.get("unlisted_keys", {}))}
    pipelines = {name: problems | owing for name, problems in reported.get("pipelines", {}).items()}
    keys_until = dict.fromkeys(reported.get("keys", {}), 0)
    return alerts | {"reported": reported | {"keys_until": keys_until, "pipelines": pipelines}}

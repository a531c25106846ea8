"""Adds a run to the history, and tells its orphan keys apart: new, still open and resolved."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ordeq_integrity.evaluate.key_counts import MOST_KEYS_KEPT
from ordeq_integrity.evaluate.task import Outcome
from ordeq_integrity.record.database import timestamp, writing
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.result import Key, Result, as_json

_SAMPLE_SIZE = 10


def add_run(folder: ResultsFolder, outcomes: Sequence[Outcome]) -> list[Result]:
    """The same results, compared with each check's last. Skipped checks are not recorded."""
    with writing(folder) as database:
        return [each.result if each.result.status == "skipped" else _add(database, each) for each in outcomes]


def _add(database: sqlite3.Connection, outcome: Outcome) -> Result:
    result = outcome.result
    now = timestamp(result.checked_at)
    find = "SELECT * FROM checks WHERE name = ?"
    if (check := database.execute(find, [result.name]).fetchone()) is None:
        if result.stored:
            # It was deleted while it ran.
            return result
        database.execute("INSERT INTO checks (name, created_at) VALUES (?, ?)", [result.name, now])
        check = database.execute(find, [result.name]).fetchone()
    if outcome.keys is not None:
        result = _follow_keys(database, check, result, _encoded(outcome.keys.rows()))
    added = database.execute(
        "INSERT INTO results (check_id, checked_at, status, result) VALUES (?, ?, ?, ?)",
        [check["id"], now, result.status, json.dumps(result.to_dict())],
    )
    database.execute(
        "UPDATE checks SET result_count = result_count + 1, latest_result = ?, catalog = ? WHERE id = ?",
        [added.lastrowid, result.catalog, check["id"]],
    )
    return result


def _follow_keys(database: sqlite3.Connection, check: sqlite3.Row, result: Result, keys: list[str]) -> Result:
    values = {"check": check["id"], "now": timestamp(result.checked_at), "most": MOST_KEYS_KEPT}
    comparable = check["keys_fingerprint"] == result.fingerprint
    capped = result.orphan_key_count > len(keys)
    if not comparable:
        database.execute("DELETE FROM orphan_keys WHERE check_id = :check", values)
    still_open = "check_id = :check AND resolved_at IS NULL"
    before = {row[0] for row in database.execute(f"SELECT key FROM orphan_keys WHERE {still_open}", values)}
    new, gone = [key for key in keys if key not in before], sorted(before.difference(keys))
    # Past the cap, a key that is not listed may merely be rare.
    closing = "DELETE FROM orphan_keys" if capped else "UPDATE orphan_keys SET resolved_at = :now"
    database.execute(
        f"{closing} WHERE check_id = :check AND key IN (SELECT value FROM json_each(:keys))",
        values | {"keys": json.dumps(gone)},
    )
    database.execute(
        """INSERT INTO orphan_keys SELECT :check, value, :now, :now, NULL FROM json_each(:keys) WHERE true
        ON CONFLICT (check_id, key) DO UPDATE SET last_seen = :now, resolved_at = NULL""",
        values | {"keys": json.dumps(sorted(keys))},
    )
    if gone:
        database.execute(
            """DELETE FROM orphan_keys WHERE check_id = :check AND key IN (SELECT key FROM orphan_keys
            WHERE check_id = :check AND resolved_at IS NOT NULL ORDER BY resolved_at DESC LIMIT -1 OFFSET :most)""",
            values,
        )
    database.execute(
        "UPDATE checks SET keys_fingerprint = ?, keys_capped = ? WHERE id = ?",
        [result.fingerprint, capped, check["id"]],
    )
    result = replace(result, keys_capped=capped)
    if comparable:
        result = replace(result, open_keys=len(keys) - len(new))
    if comparable and not check["keys_capped"]:
        result = replace(result, new_keys=len(new), new_sample=_sample(result, new))
    if comparable and not capped:
        result = replace(result, resolved_keys=len(gone), resolved_sample=_sample(result, gone))
    return result


def _encoded(keys: list[tuple[Any, ...]]) -> list[str]:
    """Each key as a JSON list. One call for all is ten times quicker; JSON's own text holds no raw line break."""
    marked = json.dumps([{"": key} for key in keys], default=as_json, separators=(",", ":\n"))
    return [key.replace("\n", "") for key in marked[len('[{"":\n') : -len("}]")].split('},{"":\n') if key]


def _sample(result: Result, keys: list[str]) -> list[Key]:
    return [dict(zip(result.on, json.loads(key), strict=True)) for key in keys[:_SAMPLE_SIZE]]

"""Adds results to the history, and tells their orphan keys apart: new, still open, resolved and gone."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from ordeq_integrity.measure.key_counts import MOST_KEYS_KEPT, ROWS
from ordeq_integrity.result import Key, Result, as_json
from ordeq_integrity.store.database import HistoryError, reading, timestamp, writing
from ordeq_integrity.store.folder import ResultsFolder

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings

_SAMPLE_SIZE = 10
_OPEN = "check_id = :check AND resolved_at IS NULL AND gone_at IS NULL"


def unresolved_keys(folder: ResultsFolder, blanks: Sequence[Result]) -> list[list[str]]:
    """For each check, the earlier orphan keys whose parent has not been seen yet, each as a JSON list."""
    query = "SELECT key FROM orphan_keys WHERE check_id = ? AND resolved_at IS NULL"
    with suppress(HistoryError), reading(folder) as database:
        checks = [_find(database, blank) for blank in blanks]
        return [
            [row[0] for row in database.execute(query, [check["id"]])] if check and _is_comparable(check, blank) else []
            for check, blank in zip(checks, blanks, strict=True)
        ]
    return [[] for _ in blanks]


def add_results(folder: ResultsFolder, judged: Sequence[tuple[Result, Findings | None]]) -> list[Result]:
    """The same results, compared with each check's last."""
    with writing(folder) as database:
        return [_add(database, result, findings) for result, findings in judged]


def _find(database: sqlite3.Connection, result: Result) -> sqlite3.Row | None:
    """A check that was recorded without its module belongs to the first of that name to come."""
    query = "SELECT * FROM checks WHERE name = :name AND coalesce(module, :module) = :module ORDER BY module IS NULL"
    row: sqlite3.Row | None = database.execute(query, {"name": result.name, "module": result.module or ""}).fetchone()
    return row


def _is_comparable(check: sqlite3.Row, result: Result) -> bool:
    """Keys are followed for as long as they are those of the same columns."""
    return bool(json.loads(check["key_columns"] or "[]") == [result.on, result.parent_on])


def _add(database: sqlite3.Connection, result: Result, findings: Findings | None) -> Result:
    now = timestamp(result.checked_at)
    if (check := _find(database, result)) is None:
        if result.stored:
            # It was deleted while it ran.
            return result
        insert = "INSERT INTO checks (name, created_at) VALUES (?, ?) RETURNING *"
        check = database.execute(insert, [result.name, now]).fetchone()
    if findings:
        result = _follow_keys(database, check, result, findings)
    added = database.execute(
        "INSERT INTO results (check_id, checked_at, status, result) VALUES (?, ?, ?, ?)",
        [check["id"], now, result.status, json.dumps(result.to_dict())],
    )
    database.execute(
        "UPDATE checks SET result_count = result_count + 1, latest_result = ?, catalog = ?, module = ? WHERE id = ?",
        [added.lastrowid, result.catalog, result.module or "", check["id"]],
    )
    return result


def _follow_keys(database: sqlite3.Connection, check: sqlite3.Row, result: Result, findings: Findings) -> Result:
    values = {"check": check["id"], "now": timestamp(result.checked_at), "most": MOST_KEYS_KEPT}
    keys = _encoded(findings.followed_keys.commonest.drop(ROWS).rows() if findings.followed_keys.distinct else [])
    comparable, capped = _is_comparable(check, result), findings.followed_keys.distinct > len(keys)
    if not comparable:
        database.execute("DELETE FROM orphan_keys WHERE check_id = :check", values)
    before = {row[0] for row in database.execute(f"SELECT key FROM orphan_keys WHERE {_OPEN}", values)}
    new, resolved = [key for key in keys if key not in before], sorted(findings.arrived.difference(keys))
    gone = sorted(before.difference(keys, resolved))
    changes = {
        "UPDATE orphan_keys SET resolved_at = :now, gone_at = NULL": resolved,
        # Past the cap, a key that is not listed may merely be rare.
        "DELETE FROM orphan_keys" if capped else "UPDATE orphan_keys SET gone_at = :now": gone,
    }
    for change, changed in changes.items():
        statement = f"{change} WHERE check_id = :check AND key IN (SELECT value FROM json_each(:keys))"
        database.execute(statement, values | {"keys": json.dumps(changed)})
    database.execute(
        """INSERT INTO orphan_keys SELECT :check, value, :now, :now, NULL, NULL FROM json_each(:keys) WHERE true
        ON CONFLICT (check_id, key) DO UPDATE SET last_seen = :now, resolved_at = NULL, gone_at = NULL""",
        values | {"keys": json.dumps(sorted(keys))},
    )
    if resolved or gone:
        database.execute(
            f"""DELETE FROM orphan_keys WHERE check_id = :check AND key IN (SELECT key FROM orphan_keys
            WHERE check_id = :check AND NOT ({_OPEN})
            ORDER BY coalesce(resolved_at, gone_at) DESC LIMIT -1 OFFSET :most)""",
            values,
        )
    update = "UPDATE checks SET key_columns = ?, keys_capped = ? WHERE id = ?"
    database.execute(update, [json.dumps([result.on, result.parent_on]), capped, check["id"]])
    result = replace(result, keys_capped=capped)
    if not comparable:
        return result
    result = replace(
        result, open_keys=len(keys) - len(new), resolved_keys=len(resolved), resolved_sample=_sample(result, resolved)
    )
    if not check["keys_capped"]:
        result = replace(
            result,
            new_keys=len(new),
            new_sample=_sample(result, new),
            orphan_sample_is_new=[
                key not in before for key in _encoded([tuple(key.values()) for key in result.orphan_sample])
            ],
        )
    return result if capped else replace(result, gone_keys=len(gone), gone_sample=_sample(result, gone))


def _encoded(keys: list[tuple[Any, ...]]) -> list[str]:
    """Each key as a JSON list. One call for all is ten times quicker; JSON's own text holds no raw line break."""
    marked = json.dumps([{"": key} for key in keys], default=as_json, separators=(",", ":\n"))
    return [key.replace("\n", "") for key in marked[len('[{"":\n') : -len("}]")].split('},{"":\n') if key]


def _sample(result: Result, keys: list[str]) -> list[Key]:
    return [dict(zip(result.on, json.loads(key), strict=True)) for key in keys[:_SAMPLE_SIZE]]

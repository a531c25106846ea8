"""Reads stored results."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ordeq_integrity.result import Result
from ordeq_integrity.store.database import reading, timestamp, writing
from ordeq_integrity.store.folder import HISTORY, OutputDir, ResultsFolder

_NAMED = ":name IN (name, coalesce(module, '') || ':' || name)"


@dataclass(frozen=True)
class Summary:
    """By each check's latest result. `warn` counts as passing, and `error` as failing."""

    checks: int
    passing: int
    failing: int
    last_run: datetime | None


@dataclass(frozen=True)
class OrphanKey:
    key: tuple[Any, ...]
    first_seen: datetime
    last_seen: datetime
    # When its parent arrived, and when it left the child without that.
    resolved_at: datetime | None
    gone_at: datetime | None


class History:
    """The results recorded in a results folder. A history that cannot be read raises `OSError`.

    Where two modules declare checks of one name, `module:name` tells them apart.

    >>> [result.status for result in History("integrity-results").results("orders_product", limit=2)]
    ['fail', 'pass']
    """

    def __init__(self, output_dir: OutputDir = None) -> None:
        self._folder = ResultsFolder(output_dir)

    def summary(self) -> Summary:
        latest = self.latest()
        passing = sum(result.status in ("pass", "warn") for result in latest)
        last_run = max((result.checked_at for result in latest), default=None)
        return Summary(len(latest), passing, len(latest) - passing, last_run)

    def latest(self) -> list[Result]:
        """Each check's latest result, by name. Stored checks that are switched off are left out."""
        with reading(self._folder) as database:
            query = """SELECT result FROM checks JOIN results ON results.id = latest_result
                WHERE checks.id NOT IN (SELECT check_id FROM stored_checks WHERE NOT is_active) ORDER BY name"""
            return [_result(row) for row in database.execute(query)]

    def results(self, name: str | None = None, *, limit: int = 100, offset: int = 0) -> list[Result]:
        """A page of one check's results, or of every check's, newest first."""
        if limit < 0 or offset < 0:
            raise ValueError("limit and offset must be 0 or more")
        with reading(self._folder) as database:
            return [_result(row) for row in page_of_results(database, name, limit, offset)]

    def count(self, name: str | None = None) -> int:
        with reading(self._folder) as database:
            query = f"SELECT total(result_count) FROM checks WHERE :name IS NULL OR {_NAMED}"
            return int(database.execute(query, {"name": name}).fetchone()[0])

    def keys(self, name: str) -> list[OrphanKey]:
        """A check's orphan keys: the open ones, newest first, then the resolved and the gone."""
        with reading(self._folder) as database:
            query = f"""SELECT key, first_seen, last_seen, resolved_at, gone_at FROM orphan_keys
                JOIN checks ON id = check_id WHERE {_NAMED}
                ORDER BY coalesce(resolved_at, gone_at) IS NOT NULL, first_seen DESC, key"""
            return [
                OrphanKey(tuple(json.loads(key)), *(time and datetime.fromisoformat(time) for time in times))
                for key, *times in database.execute(query, {"name": name})
            ]

    def prune(self, older_than: timedelta) -> int:
        """Delete older results, and the keys last seen before then. Returns how many results went."""
        if older_than < timedelta(0):
            raise ValueError("older_than must be 0 or more")
        if not self._folder.files.exists(HISTORY):
            return 0
        cutoff = [timestamp(datetime.now(UTC) - older_than)]
        with writing(self._folder) as database:
            deleted = database.execute("DELETE FROM results WHERE checked_at < ?", cutoff).rowcount
            database.execute("DELETE FROM orphan_keys WHERE last_seen < ?", cutoff)
            database.execute(
                """UPDATE checks SET (result_count, latest_result) =
                (SELECT count(*), max(id) FROM results WHERE check_id = checks.id)"""
            )
            database.execute("UPDATE checks SET key_columns = NULL WHERE result_count = 0")
            return deleted


def page_of_results(
    database: sqlite3.Connection, name: str | None, limit: int, offset: int, columns: str = "result"
) -> list[sqlite3.Row]:
    of_check = "" if name is None else f"WHERE check_id IN (SELECT id FROM checks WHERE {_NAMED})"
    # The offset is skipped within the index, without reading the results.
    page = f"SELECT id FROM results {of_check} ORDER BY id DESC LIMIT :limit OFFSET :offset"
    query = f"SELECT {columns} FROM results WHERE id IN ({page}) ORDER BY id DESC"
    return database.execute(query, {"name": name, "limit": limit, "offset": offset}).fetchall()


def _result(row: sqlite3.Row) -> Result:
    return Result.from_dict(json.loads(row["result"]))

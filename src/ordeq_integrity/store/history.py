"""`History`, the public interface to the stored results."""

import json
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ordeq_integrity.result import Result
from ordeq_integrity.store.database import reading, waiting_files, writing
from ordeq_integrity.store.folder import HISTORY, OutputDir, ResultsFolder, decode, timestamp
from ordeq_integrity.store.key_table import find_keys, prune_keys
from ordeq_integrity.store.legacy.runs import upgraded_result
from ordeq_integrity.store.run_index import upgrade
from ordeq_integrity.store.stored_checks import read_checks

_NAMED = ":name IN (name, coalesce(module, '') || ':' || name)"


@dataclass(frozen=True)
class HistorySummary:
    """Counts of the checks by their latest result. `warn` counts as passing, and `error` as failing."""

    checks: int
    passing: int
    failing: int
    last_run: datetime | None


@dataclass(frozen=True)
class OrphanKey:
    key: tuple[Any, ...]
    first_seen: datetime
    last_seen: datetime
    # When its parent arrived, and when it left the child while it still had no parent.
    resolved_at: datetime | None
    gone_at: datetime | None


class History:
    """The results recorded in a results folder. A history that cannot be read raises `OSError`.

    If two modules have checks with the same name, write `module:name`.

    >>> [result.status for result in History("integrity-results").results("orders_product", limit=2)]
    ['fail', 'pass']
    """

    def __init__(self, output_dir: OutputDir = None) -> None:
        self._folder = ResultsFolder(output_dir)

    def summary(self) -> HistorySummary:
        latest = self.latest()
        passing = sum(result.status in ("pass", "warn") for result in latest)
        last_run = max((result.checked_at for result in latest), default=None)
        return HistorySummary(len(latest), passing, len(latest) - passing, last_run)

    def latest(self) -> list[Result]:
        """Return each check's latest result, sorted by name. Inactive stored checks are left out."""
        with reading(self._folder) as database:
            query = "SELECT result FROM checks JOIN results ON results.id = latest_result ORDER BY name"
            latest = [self._result(row) for row in database.execute(query)]
        if not any(result.stored for result in latest):
            return latest
        active = {check.id for check in read_checks(self._folder) if check.is_active}
        return [result for result in latest if not result.stored or result.name in active]

    def results(self, name: str | None = None, *, limit: int = 100, offset: int = 0) -> list[Result]:
        """Return a page of the results of one check, or of all checks, newest first."""
        if limit < 0 or offset < 0:
            raise ValueError("limit and offset must be 0 or more")
        with reading(self._folder) as database:
            return [self._result(row) for row in page_of_results(database, name, limit, offset)]

    def count(self, name: str | None = None) -> int:
        with reading(self._folder) as database:
            query = f"SELECT total(result_count) FROM checks WHERE :name IS NULL OR {_NAMED}"
            return int(database.execute(query, {"name": name}).fetchone()[0])

    def keys(self, name: str) -> list[OrphanKey]:
        """Return a check's orphan keys: first the open ones, then the resolved and gone ones, each newest first."""
        records = [table.history for table in find_keys(self._folder, name) if table.history]
        keys = [(group, key) for record in records for group in record.groups for key in group.keys]
        keys.sort(key=lambda each: (each[0].closed_at is not None, -each[0].first_seen.timestamp(), each[1]))
        return [OrphanKey(tuple(json.loads(key)), *group.times) for group, key in keys]

    def prune(self, older_than: timedelta) -> int:
        """Delete older results, and the keys last seen before then. Return the number of deleted results."""
        if older_than < timedelta(0):
            raise ValueError("older_than must be 0 or more")
        if not (self._folder.files.exists(HISTORY) or waiting_files(self._folder)):
            return 0
        upgrade(self._folder)
        cutoff = datetime.now(UTC) - older_than
        with writing(self._folder) as database:
            deleted = database.execute("DELETE FROM results WHERE checked_at < ?", [timestamp(cutoff)]).rowcount
            database.execute(
                """UPDATE checks SET (result_count, latest_result) =
                (SELECT count(*), max(id) FROM results WHERE check_id = checks.id)"""
            )
            emptied = {tuple(row) for row in database.execute("SELECT name, module FROM checks WHERE result_count = 0")}
        prune_keys(self._folder, cutoff, emptied)
        return deleted

    def _result(self, row: sqlite3.Row) -> Result:
        place, advice = f"a result in {HISTORY}", "restore the file, or prune that result"
        return decode(Result, row["result"], place, version=None, advice=advice, upgrade=upgraded_result)


def page_of_results(
    database: sqlite3.Connection, name: str | None, limit: int, offset: int, columns: str = "result"
) -> list[sqlite3.Row]:
    of_check = "" if name is None else f"WHERE check_id IN (SELECT id FROM checks WHERE {_NAMED})"
    # The offset is skipped within the index, without reading the results.
    page = f"SELECT id FROM results {of_check} ORDER BY id DESC LIMIT :limit OFFSET :offset"
    query = f"SELECT {columns} FROM results WHERE id IN ({page}) ORDER BY id DESC"
    return database.execute(query, {"name": name, "limit": limit, "offset": offset}).fetchall()

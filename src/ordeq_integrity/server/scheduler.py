"""Executes each active stored check when it is due. What is due is read from the database, so restarts lose nothing."""

import logging
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Event, Thread

from ordeq_integrity.server.execution import execute
from ordeq_integrity.server.store import Store
from ordeq_integrity.store.database import reading, timestamp, writing
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.stored_checks import StoredCheck

logger = logging.getLogger("ordeq_integrity")

_INTERVALS = {"hourly": timedelta(hours=1), "daily": timedelta(days=1), "weekly": timedelta(weeks=1)}
_POLL_SECONDS = 2
# A claimed check that has no result by then is taken to have died with its server.
_CLAIM_LASTS = timedelta(minutes=30)


@contextmanager
def scheduling(folder: ResultsFolder, stores: Mapping[str, Store]) -> Iterator[None]:
    stop = Event()

    def work() -> None:
        while not stop.is_set():
            try:
                if check := _claim(folder, stores):
                    execute(check, stores[check.catalog])
                    continue
            except Exception as error:
                logger.error("A scheduled check could not be run: %s", error)
            stop.wait(_POLL_SECONDS)

    worker = Thread(target=work, name="scheduler", daemon=True)
    worker.start()
    try:
        yield
    finally:
        stop.set()
        worker.join()


def _claim(folder: ResultsFolder, stores: Mapping[str, Store]) -> StoredCheck | None:
    with reading(folder) as database:
        if _first_due(database, stores) is None:
            return None
    # Again under the lock, as another server may share the folder.
    with writing(folder) as database:
        if (row := _first_due(database, stores)) is None:
            return None
        database.execute("UPDATE stored_checks SET last_started_at = ? WHERE check_id = ?", [timestamp(), row["id"]])
        return StoredCheck.from_row(row)


def _first_due(database: sqlite3.Connection, stores: Mapping[str, Store]) -> sqlite3.Row | None:
    now = datetime.now(UTC)
    rows: list[sqlite3.Row] = database.execute(
        """SELECT checks.id, name, catalog, definition, coalesce(checked_at, created_at) AS since
        FROM stored_checks JOIN checks ON checks.id = stored_checks.check_id
        LEFT JOIN results ON results.id = latest_result
        WHERE is_active AND coalesce(last_started_at, '') <= max(since, ?) ORDER BY since""",
        [timestamp(now - _CLAIM_LASTS)],
    ).fetchall()
    for row in rows:
        interval = _INTERVALS[StoredCheck.from_row(row).definition.capture_interval]
        if row["catalog"] in stores and row["since"] <= timestamp(now - interval):
            return row
    return None

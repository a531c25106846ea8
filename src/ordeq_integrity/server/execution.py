"""Runs a stored check on freshly loaded tables: on request, or when it is due."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from threading import Event, Thread

from ordeq_integrity.declare.declaration import declaration_of
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.evaluate import evaluate_alone
from ordeq_integrity.measure.source import Check
from ordeq_integrity.pipeline.check_ios import load_source
from ordeq_integrity.pipeline.planning.user_modules import Catalog
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.server.asset import Asset
from ordeq_integrity.server.errors import invalid
from ordeq_integrity.store.database import reading
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.store.stored_checks import Definition, StoredCheck, StoredChecks, read_checks, update_checks
from ordeq_integrity.text import cause_of

logger = logging.getLogger("ordeq_integrity")

_INTERVALS = {"hourly": timedelta(hours=1), "daily": timedelta(days=1), "weekly": timedelta(weeks=1)}
_POLL_SECONDS = 2
# If a claimed check has no result after this time, its server is assumed to have died.
_CLAIM_LASTS = timedelta(minutes=30)


def execute(check: StoredCheck, asset: Asset) -> Result:
    paths = (check.definition.child_table_path, check.definition.parent_table_path)
    rule, names = Rule(name=check.id, **check.definition.rule_options()), [path.rpartition(".")[2] for path in paths]
    declared = replace(
        declaration_of(rule, names[0], names[1:], refers_to_itself=False), catalog=check.catalog, stored=True
    )

    def load() -> Check:
        child, parent = (load_source(name, asset.catalog.find(path)) for name, path in zip(names, paths, strict=True))
        return Check(rule, child, [parent], declared)

    return evaluate_alone(load, Recorder(asset.folder, Run.new(kind="server", results=[Result.of(declared)])))


def refuse_unknown_names(definition: Definition, catalog: Catalog) -> None:
    for role in ("child", "parent"):
        field = f"{role}_table_path"
        try:
            source = load_source(getattr(definition, field), catalog.find(getattr(definition, field)))
            field = f"{role}_column_name" if source.adapter.columns else field
            source.position(getattr(definition, f"{role}_column_name"))
        except Exception as error:
            raise invalid(field, cause_of(error)) from error


@contextmanager
def scheduling(folder: ResultsFolder, assets: Mapping[str, Asset]) -> Iterator[None]:
    stop = Event()

    def work() -> None:
        while not stop.is_set():
            try:
                if check := _claim(folder, assets):
                    execute(check, assets[check.catalog])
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


def _claim(folder: ResultsFolder, assets: Mapping[str, Asset]) -> StoredCheck | None:
    if (due := _first_due(folder, assets)) is None:
        return None
    claimed = replace(due, last_started_at=datetime.now(UTC))

    def claim(stored: StoredChecks) -> StoredChecks:
        # Another server that shares the folder may have claimed it first.
        return stored.with_check(claimed) if due in stored.checks else stored

    return claimed if claimed in update_checks(folder, claim).checks else None


def _first_due(folder: ResultsFolder, assets: Mapping[str, Asset]) -> StoredCheck | None:
    checks = [check for check in read_checks(folder) if check.is_active and check.catalog in assets]
    if not checks:
        return None
    with reading(folder) as database:
        query = "SELECT checks.id, checked_at FROM checks JOIN results ON results.id = latest_result"
        checked_at = {number: datetime.fromisoformat(time) for number, time in database.execute(query)}
    now, due = datetime.now(UTC), []
    for check in checks:
        since = checked_at.get(check.number, check.created_at)
        is_running = check.last_started_at is not None and check.last_started_at > max(since, now - _CLAIM_LASTS)
        if not is_running and since <= now - _INTERVALS[check.definition.capture_interval]:
            due.append((since, check))
    return min(due, key=lambda each: each[0])[1] if due else None

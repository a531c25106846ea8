"""Reads and changes the checks of one asset, which is the API's word for a catalog."""

import json
import re
import sqlite3
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import structs

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline.planning.user_modules import Catalog
from ordeq_integrity.records import replace
from ordeq_integrity.server.errors import ApiError, invalid
from ordeq_integrity.store.database import reading, writing
from ordeq_integrity.store.folder import KEYS, KINDS_OF_ROWS, ResultsFolder, check_file, in_run, timestamp
from ordeq_integrity.store.history import page_of_results
from ordeq_integrity.store.run_files import run_ids
from ordeq_integrity.store.stored_checks import (
    Definition,
    StoredCheck,
    StoredChecks,
    public_id,
    read_checks,
    update_checks,
)
from ordeq_integrity.text import qualified_name

# A check declared in code belongs to the catalog that holds its child, or to a package above that.
_RECORDED_CHECKS = """SELECT checks.id, name, module, created_at, result_count, checked_at, status, latest_result
    FROM checks JOIN results ON results.id = latest_result WHERE instr(catalog || '.', :asset || '.') = 1"""
# SQLite builds the JSON, because decoding and encoding a page of results in Python is several times slower.
_RESULT = """json_object(
    'id', id, 'referential_check_id', check_id, 'status', iif(status = 'warn', 'pass', status),
    'created_at', checked_at, 'checked_at', checked_at, 'error_message', result -> 'error',
    'query_duration_ms', CAST(round(result ->> 'query_duration_ms') AS INTEGER), {copied})""".format(
    copied=", ".join(
        f"'{name}', result -> '{name}'"
        for name in (
            *("orphan_count", "orphan_percent", "total_child_rows", "orphan_sample"),
            *("parents_below_min", "parents_above_max", "cardinality_sample"),
        )
    )
)


class _AssetCheck(NamedTuple):
    """A stored check or a check in code, with its data from the history."""

    number: int
    name: str
    module: str | None
    created_at: str
    result_count: int = 0
    checked_at: str | None = None
    status: str | None = None
    latest_result: int | None = None
    # None for a check that is declared in code.
    stored: StoredCheck | None = None

    @property
    def is_active(self) -> bool:
        return self.stored is None or self.stored.is_active


class Asset:
    def __init__(self, folder: ResultsFolder, catalog: Catalog) -> None:
        self.folder = folder
        self.catalog = catalog

    def summary(self) -> dict[str, Any]:
        with reading(self.folder) as database:
            checks = self._checks(database)
        statuses = [check.status for check in checks if check.is_active]
        return {
            "total_checks": len(checks),
            "active_checks": len(statuses),
            "passing_checks": statuses.count("pass") + statuses.count("warn"),
            "failing_checks": statuses.count("fail") + statuses.count("error"),
            "last_check_at": max((check.checked_at for check in checks if check.checked_at), default=None),
        }

    def checks(self, is_active: bool | None, limit: int, offset: int) -> tuple[list[str], int]:
        """Return a page of checks as JSON, oldest first, and the total number."""
        with reading(self.folder) as database:
            checks = [check for check in self._checks(database) if is_active in (None, check.is_active)]
            checks.sort(key=lambda check: (check.created_at, check.number))
            return self._as_json(database, checks[offset : offset + limit]), len(checks)

    def check(self, check_id: str) -> dict[str, Any]:
        with reading(self.folder) as database:
            return dict(json.loads(self._as_json(database, [self._find(database, check_id)])[0]))

    def results(self, check_id: str, limit: int, offset: int) -> tuple[list[str], int]:
        with reading(self.folder) as database:
            check = self._find(database, check_id)
            page = page_of_results(database, qualified_name(check.module, check.name), limit, offset, columns=_RESULT)
            return [row[0] for row in page], check.result_count

    def result_at(self, check_id: str, checked_at: datetime) -> dict[str, Any]:
        query = f"SELECT {_RESULT} FROM results WHERE check_id = ? AND checked_at = ? ORDER BY id DESC LIMIT 1"
        with reading(self.folder) as database:
            row = database.execute(query, [self._find(database, check_id).number, timestamp(checked_at)]).fetchone()
        if row is None:
            raise OSError(f"the result of {check_id} was not recorded")
        return dict(json.loads(row[0]))

    def runnable(self, check_id: str) -> StoredCheck:
        if not (check := self._find_stored(check_id)).is_active:
            raise invalid("is_active", f"Check {check_id} is inactive; activate it to execute it.")
        return check

    def create(self, definition: Definition) -> dict[str, Any]:
        new = StoredCheck(number=0, catalog=self.catalog.name, definition=definition, created_at=datetime.now(UTC))
        self._validate(new)

        def add(stored: StoredChecks) -> StoredChecks:
            # The check is already there if an earlier write succeeded but its response was lost.
            is_added = any(replace(each, number=0) == new for each in stored.checks)
            return stored if is_added else stored.with_check(replace(new, number=stored.last_number + 1))

        checks = update_checks(self.folder, add).checks
        return self.check(next(each.id for each in checks if replace(each, number=0) == new))

    def update(self, check_id: str, changes: dict[str, Any]) -> dict[str, Any]:
        number = self._find_stored(check_id).number
        options = {name: value for name, value in changes.items() if name != "is_active"}

        def change(stored: StoredChecks) -> StoredChecks:
            if (check := next((each for each in stored.checks if each.number == number), None)) is None:
                return stored
            is_active = changes.get("is_active", check.is_active)
            check = replace(check, definition=replace(check.definition, **options), is_active=is_active)
            # A check whose table no longer exists can still be deactivated.
            if is_active or options:
                self._validate(check)
            return stored.with_check(check)

        update_checks(self.folder, change)
        return self.check(check_id)

    def delete(self, check_id: str) -> None:
        number = self._find_stored(check_id).number
        update_checks(
            self.folder,
            lambda stored: replace(stored, checks=[each for each in stored.checks if each.number != number]),
        )
        with writing(self.folder) as database:
            database.execute("DELETE FROM results WHERE check_id = ?", [number])
            database.execute("DELETE FROM checks WHERE id = ?", [number])
        rows = [f"{kind}/{check_id}.csv" for kind in KINDS_OF_ROWS]
        rows_in_runs = [in_run(run_id, name) for run_id in run_ids(self.folder) for name in rows]
        self.folder.files.delete_files([check_file(KEYS, check_id), *rows, *rows_in_runs])

    def _validate(self, check: StoredCheck) -> None:
        try:
            self.catalog.declare(check)
        except DeclarationError as error:
            message = str(error).removeprefix(f"{check.id}: ")
            raise invalid(
                "min_child_count" if "min_child_count" in message else "parent_column_name", message
            ) from None

    def _checks(self, database: sqlite3.Connection, number: int | None = None) -> list[_AssetCheck]:
        """Return all checks of this asset, or only the one with this number."""
        query = _RECORDED_CHECKS if number is None else f"{_RECORDED_CHECKS} AND checks.id = :number"
        rows = database.execute(query, {"asset": self.catalog.name, "number": number})
        recorded = {row[0]: _AssetCheck(*row) for row in rows}
        # Only a stored check has its own id as its name.
        checks = [check for check in recorded.values() if check.name != public_id(check.number)]
        for stored in read_checks(self.folder):
            if stored.catalog == self.catalog.name and number in (None, stored.number):
                check = recorded.get(stored.number) or _AssetCheck(stored.number, stored.id, None, "")
                checks.append(check._replace(created_at=timestamp(stored.created_at), stored=stored))
        return checks

    def _find(self, database: sqlite3.Connection, check_id: str) -> _AssetCheck:
        number = int(check_id[2:], 16) if re.fullmatch("r_[0-9a-f]{6,12}", check_id) else 0
        if public_id(number) != check_id or not (found := self._checks(database, number)):
            raise ApiError(404, "CHECK_NOT_FOUND", f"{self.catalog.name} has no such check.", check_id=check_id)
        return found[0]

    def _find_stored(self, check_id: str) -> StoredCheck:
        with reading(self.folder) as database:
            check = self._find(database, check_id)
        if check.stored is None:
            raise invalid("check_id", f"{check.name} is declared in code, so it is read-only here.")
        return check.stored

    def _as_json(self, database: sqlite3.Connection, checks: list[_AssetCheck]) -> list[str]:
        ids = json.dumps([check.latest_result for check in checks if check.stored is None])
        latest = dict(
            database.execute("SELECT id, result FROM results WHERE id IN (SELECT value FROM json_each(?))", [ids])
        )
        return [_check_as_json(check, latest.get(check.latest_result), self.catalog.name) for check in checks]


# The arguments are compared by value, so a changed check is never served from the cache.
@lru_cache(maxsize=1000)
def _check_as_json(check: _AssetCheck, latest_result: str | None, asset_id: str) -> str:
    definition = (
        structs.asdict(check.stored.definition)
        if check.stored
        else _definition_from_result(json.loads(latest_result or "{}"))
    )
    state = {
        "id": public_id(check.number),
        "internal_id": check.number,
        "asset_id": asset_id,
        "source": "stored" if check.stored else "code",
        "is_active": check.is_active,
        "created_at": check.created_at,
        "last_checked_at": check.checked_at,
    }
    return json.dumps(definition | state)


def _definition_from_result(result: dict[str, Any]) -> dict[str, Any]:
    """Describe a check that is declared in code, from its latest result."""
    definition = Definition(
        child_table_path=result["child"],
        child_column_name=",".join(result["on"]),
        parent_table_path=",".join(result["parents"]),
        parent_column_name=",".join(result["parent_on"]),
        **{name: result[name] for name in ("name", "description", *Definition.OPTIONS) if name in result},
    )
    return structs.asdict(definition) | {"capture_interval": "pipeline"}

"""One asset's checks and results in the history database, in the API's terms."""

import json
import re
import sqlite3
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline.catalogs import Catalog
from ordeq_integrity.server.errors import ApiError, invalid
from ordeq_integrity.store.database import reading, timestamp, writing
from ordeq_integrity.store.folder import KINDS_OF_ROWS, STORED_CHECKS_MARKER, ResultsFolder, in_run
from ordeq_integrity.store.history import page_of_results
from ordeq_integrity.store.run_files import run_ids
from ordeq_integrity.store.stored_checks import Definition, StoredCheck

# A check declared in code belongs to the catalog that holds its child, or to a package above that.
_CHECKS = """
    FROM checks LEFT JOIN stored_checks ON stored_checks.check_id = checks.id
    LEFT JOIN results ON results.id = latest_result
    WHERE CASE WHEN definition IS NULL
        THEN result IS NOT NULL AND instr(catalog || '.', :asset || '.') = 1 ELSE catalog = :asset END
"""
_ACTIVE = "coalesce(is_active, 1)"
_CHECK_COLUMNS = f"""checks.id, name, module, catalog, created_at, result_count, definition, checked_at,
    {_ACTIVE} AS is_active, iif(definition IS NULL, result, NULL) AS result"""
# Built by SQLite: decoding and encoding a page of results in Python takes several times as long.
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


def public_id(internal_id: int) -> str:
    """Eight characters, which is all that the compatible client's list shows."""
    return f"r_{internal_id:06x}"


class Store:
    def __init__(self, folder: ResultsFolder, catalog: Catalog) -> None:
        self.folder = folder
        self.catalog = catalog
        self._asset = {"asset": catalog.name}

    def summary(self) -> dict[str, Any]:
        query = f"""SELECT count(*) AS total_checks, count(*) FILTER (WHERE {_ACTIVE}) AS active_checks,
            count(*) FILTER (WHERE {_ACTIVE} AND status IN ('pass', 'warn')) AS passing_checks,
            count(*) FILTER (WHERE {_ACTIVE} AND status IN ('fail', 'error')) AS failing_checks,
            max(checked_at) AS last_check_at {_CHECKS}"""
        with reading(self.folder) as database:
            return dict(database.execute(query, self._asset).fetchone())

    def checks(self, is_active: bool | None, limit: int, offset: int) -> tuple[list[str], int]:
        """A page of checks as JSON, and how many there are."""
        values = self._asset | {"active": is_active, "limit": limit, "offset": offset}
        wanted = f"{_CHECKS} AND (:active IS NULL OR {_ACTIVE} = :active)"
        with reading(self.folder) as database:
            page = f"SELECT {_CHECK_COLUMNS} {wanted} ORDER BY checks.id LIMIT :limit OFFSET :offset"
            items = [_served(row, self.catalog.name) for row in database.execute(page, values)]
            return items, database.execute(f"SELECT count(*) {wanted}", values).fetchone()[0]

    def check(self, check_id: str) -> dict[str, Any]:
        with reading(self.folder) as database:
            return self._check(database, check_id)

    def results(self, check_id: str, limit: int, offset: int) -> tuple[list[str], int]:
        with reading(self.folder) as database:
            check = self._find(database, check_id)
            page = page_of_results(database, f"{check['module'] or ''}:{check['name']}", limit, offset, columns=_RESULT)
            return [row[0] for row in page], check["result_count"]

    def result_at(self, check_id: str, checked_at: datetime) -> dict[str, Any]:
        query = f"SELECT {_RESULT} FROM results WHERE check_id = ? AND checked_at = ? ORDER BY id DESC LIMIT 1"
        with reading(self.folder) as database:
            row = database.execute(query, [self._find(database, check_id)["id"], timestamp(checked_at)]).fetchone()
            return dict(json.loads(row[0]))

    def runnable(self, check_id: str) -> StoredCheck:
        with reading(self.folder) as database:
            row = self._find_stored(database, check_id)
        if not row["is_active"]:
            raise invalid("is_active", f"Check {check_id} is inactive; activate it to execute it.")
        return StoredCheck.from_row(row)

    def create(self, definition: Definition) -> dict[str, Any]:
        with writing(self.folder) as database:
            insert = "INSERT INTO checks (name, module, catalog, created_at) VALUES ('', '', ?, ?)"
            internal_id = database.execute(insert, [self.catalog.name, timestamp()]).lastrowid or 0
            self._refuse_mistakes(StoredCheck(public_id(internal_id), self.catalog.name, definition))
            database.execute("UPDATE checks SET name = ? WHERE id = ?", [public_id(internal_id), internal_id])
            database.execute("INSERT INTO stored_checks VALUES (?, ?, 1, NULL)", [internal_id, definition.to_json()])
            self.folder.files.write(STORED_CHECKS_MARKER, b"")
            return self._check(database, public_id(internal_id))

    def update(self, check_id: str, changes: dict[str, Any]) -> dict[str, Any]:
        with writing(self.folder) as database:
            row = self._find_stored(database, check_id)
            is_active, check = changes.pop("is_active", row["is_active"]), StoredCheck.from_row(row)
            check = replace(check, definition=replace(check.definition, **changes))
            # A check whose table has gone can still be switched off.
            if is_active or changes:
                self._refuse_mistakes(check)
            update = "UPDATE stored_checks SET definition = ?, is_active = ? WHERE check_id = ?"
            database.execute(update, [check.definition.to_json(), is_active, row["id"]])
            return self._check(database, check_id)

    def delete(self, check_id: str) -> None:
        with writing(self.folder) as database:
            internal_id = self._find_stored(database, check_id)["id"]
            for table in ("results", "orphan_keys", "stored_checks"):
                database.execute(f"DELETE FROM {table} WHERE check_id = ?", [internal_id])
            database.execute("DELETE FROM checks WHERE id = ?", [internal_id])
        for name in (f"{kind}/{check_id}.csv" for kind in KINDS_OF_ROWS):
            for file in (name, *(in_run(run_id, name) for run_id in run_ids(self.folder))):
                self.folder.files.delete(file)
        # In a transaction of its own: the marker may only go once the deletion is certain.
        with writing(self.folder) as database:
            if not database.execute("SELECT 1 FROM stored_checks").fetchone():
                self.folder.files.delete(STORED_CHECKS_MARKER)

    def _refuse_mistakes(self, check: StoredCheck) -> None:
        try:
            self.catalog.declare(check)
        except DeclarationError as error:
            message = str(error).removeprefix(f"{check.id}: ")
            raise invalid(
                "min_child_count" if "min_child_count" in message else "parent_column_name", message
            ) from None

    def _find(self, database: sqlite3.Connection, check_id: str) -> sqlite3.Row:
        internal_id = int(check_id[2:], 16) if re.fullmatch("r_[0-9a-f]{6,12}", check_id) else 0
        query = f"SELECT {_CHECK_COLUMNS} {_CHECKS} AND checks.id = :id"
        row: sqlite3.Row | None = database.execute(query, self._asset | {"id": internal_id}).fetchone()
        if row is None or public_id(row["id"]) != check_id:
            raise ApiError(404, "CHECK_NOT_FOUND", f"{self.catalog.name} has no such check.", check_id=check_id)
        return row

    def _find_stored(self, database: sqlite3.Connection, check_id: str) -> sqlite3.Row:
        if (row := self._find(database, check_id))["definition"] is None:
            raise invalid("check_id", f"{row['name']} is declared in code, so it is read-only here.")
        return row

    def _check(self, database: sqlite3.Connection, check_id: str) -> dict[str, Any]:
        return dict(json.loads(_served(self._find(database, check_id), self.catalog.name)))


# Rows are equal by value, so a check that has changed is never served from here.
@lru_cache(maxsize=1000)
def _served(row: sqlite3.Row, asset_id: str) -> str:
    definition = (
        vars(StoredCheck.from_row(row).definition) if row["definition"] else _declared(json.loads(row["result"]))
    )
    state = {
        "id": public_id(row["id"]),
        "internal_id": row["id"],
        "asset_id": asset_id,
        "source": "stored" if row["definition"] else "code",
        "is_active": bool(row["is_active"]),
        "created_at": row["created_at"],
        "last_checked_at": row["checked_at"],
    }
    return json.dumps(definition | state)


def _declared(result: dict[str, Any]) -> dict[str, Any]:
    """A check declared in code, as its latest result describes it."""
    definition = Definition(
        child_table_path=result["child"],
        child_column_name=",".join(result["on"]),
        parent_table_path=",".join(result["parents"]),
        parent_column_name=",".join(result["parent_on"]),
        **{name: result[name] for name in ("name", "description", *Definition.OPTIONS) if name in result},
    )
    return vars(definition) | {"capture_interval": "pipeline"}

"""Checks that live in the history database, not in code."""

import json
import sqlite3
from dataclasses import asdict, dataclass
from typing import Any, Literal

from ordeq_integrity.declare.rule import DuplicateParents, Nulls
from ordeq_integrity.store.database import reading
from ordeq_integrity.store.folder import ResultsFolder

Interval = Literal["hourly", "daily", "weekly"]


@dataclass(frozen=True, kw_only=True)
class Definition:
    # Options that go to the rule as they are.
    OPTIONS = (
        *("max_orphan_count", "max_orphan_percent", "min_child_count", "max_child_count"),
        *("nulls", "duplicate_parents"),
    )

    child_table_path: str
    child_column_name: str
    parent_table_path: str
    parent_column_name: str
    name: str | None = None
    description: str | None = None
    capture_interval: Interval = "daily"
    max_orphan_count: int | None = None
    max_orphan_percent: float | None = None
    min_child_count: int | None = None
    max_child_count: int | None = None
    # The defaults are the HTTP API's own.
    nulls: Nulls = "allow"
    duplicate_parents: DuplicateParents = "warn"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    def rule_options(self) -> dict[str, Any]:
        return {
            "on": self.child_column_name,
            "parent_on": self.parent_column_name,
            "description": ": ".join(filter(None, (self.name, self.description))) or None,
            **{option: getattr(self, option) for option in self.OPTIONS},
        }


@dataclass(frozen=True)
class StoredCheck:
    # Also its name in results: unlike the name that users give it, this is unique and never changes.
    id: str
    catalog: str
    definition: Definition

    @classmethod
    def from_row(cls, row: sqlite3.Row) -> "StoredCheck":
        return cls(row["name"], row["catalog"], Definition(**json.loads(row["definition"])))


def active_checks(folder: ResultsFolder) -> list[StoredCheck]:
    with reading(folder) as database:
        query = "SELECT name, catalog, definition FROM stored_checks JOIN checks ON id = check_id WHERE is_active"
        return [StoredCheck.from_row(row) for row in database.execute(query)]

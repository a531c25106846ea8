"""Checks that were created through the HTTP API. They are stored in the results folder, not in code."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from ordeq_integrity.declare.rule import DuplicateParents, Nulls
from ordeq_integrity.records import replace
from ordeq_integrity.store.folder import STORED_CHECKS, STORED_CHECKS_MARKER, DamagedFileError, ResultsFolder, StateFile
from ordeq_integrity.store.legacy.upgrade import read_state
from ordeq_integrity.store.run_index import update_index, upgrade

Interval = Literal["hourly", "daily", "weekly"]


class Definition(Struct, frozen=True, kw_only=True):
    # These options are passed to the rule unchanged.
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
    # A stored check may lack these two fields. The defaults are what applied to it.
    nulls: Nulls = "allow"
    duplicate_parents: DuplicateParents = "warn"

    def rule_options(self) -> dict[str, Any]:
        return {
            "on": self.child_column_name,
            "parent_on": self.parent_column_name,
            "description": ": ".join(filter(None, (self.name, self.description))) or None,
            **{option: getattr(self, option) for option in self.OPTIONS},
        }


class StoredCheck(Struct, frozen=True, kw_only=True):
    number: int
    catalog: str
    definition: Definition
    created_at: datetime
    is_active: bool = True
    # When a server last claimed it for a scheduled execution.
    last_started_at: datetime | None = None

    @property
    def id(self) -> str:
        """The id is also the check's name in results, because it is unique and never changes."""
        return public_id(self.number)


class StoredChecks(Struct, frozen=True):
    checks: list[StoredCheck] = []
    # The number of a deleted check is never used again.
    last_number: int = 0

    def with_check(self, check: StoredCheck) -> "StoredChecks":
        checks = {each.number: each for each in (*self.checks, check)}
        return StoredChecks(list(checks.values()), max(self.last_number, check.number))


def public_id(number: int) -> str:
    """Return an id of eight characters. AnomalyArmor's client shows no more in its list."""
    return f"r_{number:06x}"


def _file(folder: ResultsFolder) -> StateFile[StoredChecks]:
    return StateFile(folder, STORED_CHECKS, StoredChecks, StoredChecks)


def read_checks(folder: ResultsFolder) -> list[StoredCheck]:
    return read_state(_file(folder)).checks


def update_checks(folder: ResultsFolder, change: Callable[[StoredChecks], StoredChecks]) -> StoredChecks:
    upgrade(folder)
    # The order matters if this is killed: the marker needs the file, and a stored check needs the marker and the flag.
    if not folder.files.exists(STORED_CHECKS_MARKER):
        _file(folder).update(lambda stored: stored)
        folder.files.write(STORED_CHECKS_MARKER, b"")
    update_index(folder, lambda index: replace(index, may_have_stored_checks=True))
    return _file(folder).update(change)


def active_checks(folder: ResultsFolder) -> list[StoredCheck]:
    """Return the active checks of a folder that `may_have_stored_checks`. A missing file is an error there."""
    file = StateFile[StoredChecks | None](folder, STORED_CHECKS, StoredChecks, lambda: None)
    if (stored := read_state(file)) is None:
        raise DamagedFileError(f"{folder.files.locate(STORED_CHECKS)} is missing")
    return [check for check in stored.checks if check.is_active]

"""Validates the options and settings that the backlog needs."""

from collections.abc import Sequence
from typing import Any

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.store.folder import DEFAULT_FOLDER, OUT_SETTING, ResultsFolder


def row_options(checks: Sequence[PlannedCheck]) -> dict[CheckedTable, dict[str, Any]]:
    """Return each child's `row_key`, `row_version` and `snapshot`. Any one of its keys may give them."""
    options: dict[CheckedTable, dict[str, Any]] = {}
    declared = [check for check in checks if not check.variant]
    for check in declared:
        key = check.key
        given = {
            "row_key": tuple(sorted(key.row_keys)) or None,
            "row_version": key.row_version,
            "snapshot": key.snapshot,
        }
        for option, value in ((option, value) for option, value in given.items() if value is not None):
            if options.setdefault(check.child, {}).setdefault(option, value) != value:
                raise DeclarationError(
                    f"{check.name}: another key on {check.child.name} gives a different {option}; give it only once"
                )
    for check in (check for check in declared if "row_key" not in options.get(check.child, ())):
        if check.key.replay or check.key.row_version:
            raise DeclarationError(
                f"{check.name}: {'replay=True' if check.key.replay else 'row_version'} needs row_key, so that a "
                f'corrected or resent row is recognised. Add row_key="COLUMN" with the column that identifies a row of '
                f"{check.child.name}, such as its id"
            )
    return options


def refuse_unsafe_backlog(checks: Sequence[PlannedCheck], folder: ResultsFolder, partition: str | None) -> None:
    for check in checks:
        if check.key.replay and not partition:
            raise DeclarationError(
                f"{check.name}: replay=True moves rows between partitions, so the run must name its own: give "
                "partition=, --partition or ORDEQ_INTEGRITY_PARTITION"
            )
        if check.key.can_owe_rows and lacks_lasting_folder(folder, partition):
            raise DeclarationError(
                f"{check.name} can owe rows to later runs, so it needs a results folder that lasts, and "
                f"{folder.location} does not exist. Name one with {OUT_SETTING}, --out or output_dir=; or, if this "
                f"folder lasts from run to run: mkdir {DEFAULT_FOLDER}"
            )


def lacks_lasting_folder(folder: ResultsFolder, partition: str | None) -> bool:
    """Return whether the backlog could be lost. A scheduler may start each run in a new temporary folder."""
    return bool(partition) and folder.is_default and not folder.exists()

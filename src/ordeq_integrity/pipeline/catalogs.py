"""Finds the tables in a catalog module, and turns stored checks into foreign keys on them."""

import sys
from types import ModuleType
from typing import Any

from ordeq import Input

from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.planning.resolve import modules_in
from ordeq_integrity.store.database import HistoryError
from ordeq_integrity.store.folder import STORED_CHECKS_MARKER, ResultsFolder
from ordeq_integrity.store.state import DamagedFileError
from ordeq_integrity.store.stored_checks import StoredCheck, active_checks, may_have_checks


class Catalog:
    """The inputs in a module or package, by their dotted name within it."""

    def __init__(self, module: ModuleType) -> None:
        self.name = module.__name__
        self.tables: dict[str, Input[Any]] = {
            f"{each.__name__}.{name}".removeprefix(f"{self.name}."): value
            for each in modules_in([module])
            for name, value in vars(each).items()
            if isinstance(value, Input)
        }

    def find(self, path: str) -> Input[Any]:
        """Return the table with this name. The name comes from an API client, so it is never opened or imported."""
        name = path if path in self.tables else path.removeprefix(f"{self.name}.")
        if name in self.tables:
            return self.tables[name]
        alike = {table for known, table in self.tables.items() if known.rpartition(".")[2] == name}
        if len(alike) != 1:
            raise DeclarationError(
                f"{self.name} has no table {path!r}; its tables are {', '.join(self.tables) or 'none'}"
            )
        return alike.pop()

    def declare(self, check: StoredCheck) -> ForeignKey:
        child, parent = self.find(check.definition.child_table_path), self.find(check.definition.parent_table_path)
        return ForeignKey(child, parent, name=check.id, **check.definition.rule_options())


def stored_foreign_keys(folder: ResultsFolder) -> dict[ForeignKey, str]:
    """Return the active stored checks of the catalogs that this program has imported, with each catalog's name."""
    if not may_have_checks(folder):
        return {}
    try:
        checks = [check for check in active_checks(folder) if check.catalog in sys.modules]
    except (HistoryError, DamagedFileError) as error:
        raise DeclarationError(
            f"stored checks cannot be applied, as {error}. "
            f"To run without them, delete {folder.files.locate(STORED_CHECKS_MARKER)}"
        ) from error
    catalogs = {name: Catalog(sys.modules[name]) for name in {check.catalog for check in checks}}
    declared = {}
    for check in checks:
        try:
            declared[catalogs[check.catalog].declare(check)] = check.catalog
        except DeclarationError as error:
            raise DeclarationError(f"stored check {check.id}: {error}. Deactivate or delete the check") from None
    return declared

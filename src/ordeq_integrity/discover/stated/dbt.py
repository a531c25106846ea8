"""The keys of a dbt project: its relationship tests and foreign key constraints."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ordeq_integrity.discover.keys import LeftOut
from ordeq_integrity.discover.stated.dbt_files import PropertiesFile, properties_files
from ordeq_integrity.discover.stated.model import StatedKey, StatedTable, nulls_option
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import grouped

_KEY_KINDS = ("relationships", "relationships_where", "foreign_key")
_NOT_NULL_KINDS = ("not_null", "primary_key")
_PARENT_COLUMNS = ("field", "to_columns", "pk_column_name", "pk_column_names")
_STRICTEST = (("severity", "error"), ("error_if", "!=0"))
_TEXT = r"""\s*(?:\w+\s*=\s*)?['"]([^'"]+)['"]\s*"""
_REF = re.compile(rf"""\bref\((?:{_TEXT},)?(?!\s*v(?:ersion)?\s*=){_TEXT}(?:,\s*v(?:ersion)?\s*=[^,)]+)?\)""")
_SOURCE = re.compile(rf"\bsource\({_TEXT},{_TEXT}\)")
_PLAIN_NAME = re.compile(r"(?:\w+\.)*?(?:(\w+)\.)?(\w+)")
# A constraint's older form: `analytics.customers (id)`.
_TABLE_AND_COLUMNS = re.compile(r"(.+)\(([\w\s,\"]+)\)\s*")


class _NoEquivalentError(Exception):
    """Why a test cannot be written as a `ForeignKey` of the same meaning."""


@dataclass(frozen=True)
class _Test:
    """A test or a constraint, with its arguments and its settings together."""

    table: StatedTable
    kind: str
    columns: tuple[str, ...]
    settings: dict[str, Any]


def keys_in(source: Path) -> Iterator[StatedKey | LeftOut]:
    tables: dict[StatedTable, StatedTable] = {}
    tests: list[_Test] = []
    path = source
    try:
        for file in properties_files(source):
            path = file.path
            for table, properties in _tables(file):
                tables[table] = table
                tests += _tests(table, properties, file)
    except (AttributeError, KeyError, TypeError) as error:
        raise DeclarationError(f"{path} does not have the form of dbt's YAML files: {error}") from error
    not_null = [test for test in tests if test.kind in _NOT_NULL_KINDS]
    for test in tests:
        if test.kind in _KEY_KINDS:
            try:
                key = _key(test, not_null)
                yield replace(key, parent=tables.get(key.parent, key.parent))
            except _NoEquivalentError as error:
                yield LeftOut(f"the key on {test.table}.{grouped(test.columns)}", str(error))


def _tables(file: PropertiesFile) -> Iterator[tuple[StatedTable, dict[str, Any]]]:
    for kind in ("models", "seeds", "snapshots"):
        for model in file.content.get(kind) or []:
            yield StatedTable(str(model["name"]), alias=str((model.get("config") or {}).get("alias", ""))), model
    for source in file.content.get("sources") or []:
        for table in source.get("tables") or []:
            yield StatedTable(str(table["name"]), str(source["name"]), str(table.get("identifier", ""))), table


def _tests(table: StatedTable, properties: dict[str, Any], file: PropertiesFile) -> Iterator[_Test]:
    for owner in [properties, *(properties.get("versions") or [])]:
        columns = [column for column in owner.get("columns") or [] if "name" in column]
        for column, holder in [(None, owner), *((column["name"], column) for column in columns)]:
            for test in [*(holder.get("tests") or []), *(holder.get("data_tests") or [])]:
                kind, given = _kind_and_arguments(test)
                settings = file.test_settings | given | (given.get("arguments") or {}) | (given.get("config") or {})
                named = column or _first(settings, "column_name", "column_names", "fk_column_name", "fk_column_names")
                yield _Test(table, kind.rpartition(".")[2], _names(named), settings)
            for constraint in holder.get("constraints") or []:
                yield _Test(table, constraint["type"], _names(column or constraint.get("columns")), constraint)


def _kind_and_arguments(test: Any) -> tuple[str, dict[str, Any]]:
    if isinstance(test, str):
        return test, {}
    if "test_name" in test:
        return test["test_name"], test
    # Arguments that were not indented stand beside the test's name.
    kind = next((name for name in test if name.rpartition(".")[2] in _KEY_KINDS), next(iter(test), ""))
    return kind, test[kind] if isinstance(test[kind], dict) else test


def _key(test: _Test, not_null: list[_Test]) -> StatedKey:
    settings = test.settings
    if settings.get("enabled", True) is not True:
        raise _NoEquivalentError(f"its test has enabled: {settings['enabled']}")
    target, parent_on = _first(settings, "to", "pk_table_name"), _first(settings, *_PARENT_COLUMNS)
    if not target and (older := _TABLE_AND_COLUMNS.fullmatch(str(settings.get("expression")))):
        target, parent_on = older[1], [name.strip(' "') for name in older[2].split(",")]
    parent = _parent(str(target or settings.get("expression")))
    filters = {
        "where": _condition(settings, "where", "from_condition"),
        "parent_where": _condition(settings, "to_condition"),
    }
    required = {
        name.lower()
        for each in not_null
        if each.table == test.table and _forbids_null(each, test)
        for name in each.columns
    }
    options = {"nulls": nulls_option([name.lower() in required for name in test.columns])} | _severity(settings)
    options |= {option: condition for option, condition in filters.items() if condition}
    return StatedKey(test.table, parent, test.columns, _names(parent_on), options)


def _forbids_null(not_null: _Test, key: _Test) -> bool:
    """Whether a `not_null` test covers every row of the key's test, and is no more lenient."""
    settings = not_null.settings
    return (
        settings.get("enabled", True) is True
        and settings.get("where") in (None, key.settings.get("where"))
        and all(settings.get(name) in (strictest, None, key.settings.get(name)) for name, strictest in _STRICTEST)
    )


def _parent(target: str) -> StatedTable:
    if found := _REF.search(target):
        return StatedTable(found[2])
    if found := _SOURCE.search(target) or _PLAIN_NAME.fullmatch(target.replace('"', "").strip()):
        return StatedTable(found[2], found[1] or "")
    raise _NoEquivalentError(f"its parent is {target}, which is no ref(), source() or table name")


def _severity(settings: dict[str, Any]) -> dict[str, Any]:
    severity, error_if = str(settings.get("severity", "error")), str(settings.get("error_if", "!=0"))
    if severity.lower() == "warn":
        return {"on_orphans": "warn"}
    if severity.lower() != "error":
        raise _NoEquivalentError(f"its severity is {severity}, and Jinja is not run")
    limit = re.fullmatch(r"(>|>=|!=(?=0$)|<>(?=0$))(\d+)", error_if.replace(" ", ""))
    if not limit or "fail_calc" in settings:
        raise _NoEquivalentError(f"its error_if, {error_if}, is no plain limit on the number of orphans")
    most = int(limit[2]) - (limit[1] == ">=")
    return {"max_orphan_count": most} if most > 0 else {}


def _condition(settings: dict[str, Any], *names: str) -> str:
    parts = [str(settings[name]).strip() for name in names if settings.get(name)]
    return parts[0] if len(parts) == 1 else " and ".join(f"({part})" for part in parts)


def _first(settings: dict[str, Any], *names: str) -> Any:
    return next((settings[name] for name in names if settings.get(name)), None)


def _names(columns: Any) -> tuple[str, ...]:
    return tuple(str(name).strip('"`') for name in (columns if isinstance(columns, list) else [columns]) if name)

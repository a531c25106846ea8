"""The keys of a dbt project: its relationship tests and foreign key constraints."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ordeq_integrity.adopt.discover.keys import LeftOut
from ordeq_integrity.adopt.discover.stated.model import (
    YAML_SUFFIXES,
    StatedKey,
    StatedTable,
    UnusableKeyError,
    listed_names,
    nulls_option,
    read_document,
)
from ordeq_integrity.records import replace
from ordeq_integrity.text import grouped

Properties = dict[str, Any]

_PROJECT_FILE = "dbt_project.yml"
_DEFAULT_FOLDERS = {"model-paths": "models", "seed-paths": "seeds", "snapshot-paths": "snapshots"}
_CHILD_COLUMNS = ("column_name", "column_names", "fk_column_name", "fk_column_names")
_ENABLED_IN_SQL = re.compile(rb"\{\{-?\s*config\([^}]*?\benabled\s*=\s*(true|false)\s*[,)]", re.IGNORECASE)

_KEY_KINDS = ("relationships", "relationships_where", "foreign_key")
_MAY_BE_KEY = re.compile(r"relationship|foreign_?key|referential|(\b|_)fk(\b|_)")
_PARENT_COLUMNS = ("field", "to_columns", "pk_column_name", "pk_column_names")
_CONDITIONS = {"where": ("where", "from_condition"), "parent_where": ("to_condition",)}
_STRICTEST = (("severity", "error"), ("error_if", "!=0"))
_TEXT = r"""\s*(?:\w+\s*=\s*)?['"]([^'"]+)['"]\s*"""
_REF = re.compile(rf"""\bref\((?:{_TEXT},)?(?!\s*v(?:ersion)?\s*=){_TEXT}(?:,\s*v(?:ersion)?\s*=([^,)]+))?\)""")
_SOURCE = re.compile(rf"\bsource\({_TEXT},{_TEXT}\)")
_PLAIN_NAME = re.compile(r"(?:\w+\.)*?(?:(\w+)\.)?(\w+)")
# A constraint's older form: `analytics.customers (id)`.
_TABLE_AND_COLUMNS = re.compile(r"(.+)\(([\w\s,\"]+)\)\s*")


@dataclass(frozen=True)
class DbtTest:
    """A test or a constraint, with its arguments and its settings together."""

    kind: str
    columns: tuple[str, ...]
    settings: Properties


@dataclass(frozen=True)
class Model:
    """A model or one version of it, a seed, a snapshot or a source's table."""

    table: StatedTable
    enabled: object
    tests: list[DbtTest]


@dataclass(frozen=True)
class DbtProject:
    root: Path
    # The content of `dbt_project.yml`. Empty for files that are in no project.
    settings: Properties

    @classmethod
    def around(cls, source: Path) -> Self:
        root = next((each for each in [source, *source.resolve().parents] if (each / _PROJECT_FILE).is_file()), None)
        return cls(root.resolve(), read_document(root / _PROJECT_FILE)) if root else cls(source, {})

    def yaml_files(self, source: Path) -> list[Path]:
        """Return the YAML files of the whole project or of one folder, or else just the file that is named."""
        source = source.parent if source.name == _PROJECT_FILE else source
        places = [source / each for each in self._folders] if (source / _PROJECT_FILE).is_file() else [source]
        found = {path for place in places for path in place.rglob("*") if path.suffix.lower() in YAML_SUFFIXES}
        return sorted(found) if source.is_dir() else [source]

    def models_in(self, path: Path, document: Properties) -> Iterator[Model]:
        defaults = self._config("data_tests" if "data_tests" in self.settings else "tests", path)
        for section in ("models", "seeds", "snapshots"):
            for table, model in (version for each in document.get(section) or [] for version in _versions(each)):
                file = self._files.get(model.get("defined_in") or table.name, path)
                config = self._config(section, file, file.stem) | (model.get("config") or {})
                in_sql = _ENABLED_IN_SQL.search(file.read_bytes()) if file.suffix == ".sql" else None
                enabled = in_sql[1].lower() == b"true" if in_sql else config.get("enabled", True)
                yield Model(table, enabled, list(_tests(model, defaults)))
        for source in document.get("sources") or []:
            for each in source.get("tables") or []:
                config = self._config("sources", path, source["name"], each["name"])
                config |= (source.get("config") or {}) | (each.get("config") or {})
                table = StatedTable(str(each["name"]), str(source["name"]), listed_names(each.get("identifier")))
                yield Model(table, config.get("enabled", True), list(_tests(each, defaults)))

    @cached_property
    def _folders(self) -> list[str]:
        return [folder for key, default in _DEFAULT_FOLDERS.items() for folder in self.settings.get(key) or [default]]

    @cached_property
    def _files(self) -> dict[str, Path]:
        paths = (path for folder in self._folders for path in (self.root / folder).rglob("*"))
        return {path.stem: path for path in paths if path.suffix in (".sql", ".py", ".csv")}

    def _config(self, section: str, file: Path, *names: str) -> Properties:
        """Merge a section's settings in order: the project, each folder down to the file, then the `names`."""
        folder = file.resolve().parent
        home = next((self.root / each for each in self._folders if folder.is_relative_to(self.root / each)), folder)
        levels = [self.settings.get(section) or {}]
        for name in (self.settings.get("name"), *folder.relative_to(home).parts, *names):
            levels.append(levels[-1].get(name) or {})
        config = {str(name).removeprefix("+"): value for level in levels for name, value in level.items()}
        return {name: config[name] for name in ("enabled", "severity", "error_if", "where") if name in config}


def _versions(model: Properties) -> Iterator[tuple[StatedTable, Properties]]:
    """Yield each version's table and properties. Only the latest version also goes by the model's own name."""
    name, versions = str(model["name"]), {str(each["v"]): each for each in model.get("versions") or []}
    if not versions:
        yield StatedTable(name, aliases=listed_names((model.get("config") or {}).get("alias"))), model
    is_numbered = all(number.replace(".", "", 1).isdecimal() for number in versions)
    latest = str(model.get("latest_version", max(versions, key=float if is_numbered else str, default="")))
    for number, version in versions.items():
        own = [column for column in version.get("columns") or [] if "name" in column]
        choice: Properties = next((column for column in version.get("columns") or [] if "name" not in column), {})
        include, exclude = choice.get("include", "all"), [*choice.get("exclude", []), *(each["name"] for each in own)]
        shared = [each for each in model.get("columns") or [] if include in ("all", "*") or each["name"] in include]
        columns = [*own, *(each for each in shared if each["name"] not in exclude)]
        config = (model.get("config") or {}) | (version.get("config") or {})
        table = StatedTable(f"{name}_v{number}", aliases=listed_names([config.get("alias"), number == latest and name]))
        yield table, model | version | {"columns": columns, "config": config}


def _tests(model: Properties, defaults: Properties) -> Iterator[DbtTest]:
    for column, holder in [(None, model), *((each["name"], each) for each in model.get("columns") or [])]:
        for test in [*(holder.get("tests") or []), *(holder.get("data_tests") or [])]:
            given = {test: None} if isinstance(test, str) else test
            # If the YAML does not indent the arguments, they are at the same level as the test's name.
            kind = given.get("test_name") or next((name for name in given if name not in ("name", "config")), "")
            given = given.get(kind) or given
            settings = defaults | given | (given.get("arguments") or {}) | (given.get("config") or {})
            columns = listed_names(column or _first_of(settings, *_CHILD_COLUMNS))
            yield DbtTest(kind.rpartition(".")[2], columns, settings)
        for constraint in holder.get("constraints") or []:
            yield DbtTest(constraint["type"], listed_names(column or constraint.get("columns")), constraint)


def _first_of(settings: Properties, *names: str) -> Any:
    return next((settings[name] for name in names if settings.get(name)), None)


def keys_of(models: list[Model]) -> Iterator[StatedKey | LeftOut]:
    by_name = {StatedTable(alias): model for model in models if not model.table.schema for alias in model.table.aliases}
    by_name |= {model.table: model for model in models}
    for model in models:
        # A custom test may also check a key, so list it as left out instead of ignoring it.
        for test in (each for each in model.tests if "to" in each.settings or _MAY_BE_KEY.search(each.kind)):
            try:
                key = _key(test, model)
                parent = by_name.get(key.parent, Model(key.parent, True, []))
                if disabled := next((each for each in (model, parent) if each.enabled is not True), None):
                    raise UnusableKeyError(f"{disabled.table} has enabled: {disabled.enabled}")
                yield replace(key, parent=parent.table)
            except UnusableKeyError as error:
                yield LeftOut(f"the key on {model.table}.{grouped(test.columns)}", str(error))


def _key(test: DbtTest, model: Model) -> StatedKey:
    settings = test.settings
    if test.kind not in _KEY_KINDS:
        raise UnusableKeyError(f"the test {test.kind} is not understood")
    if settings.get("enabled", True) is not True:
        raise UnusableKeyError(f"its test has enabled: {settings['enabled']}")
    target, parent_on = _first_of(settings, "to", "pk_table_name"), _first_of(settings, *_PARENT_COLUMNS)
    if not target and (older := _TABLE_AND_COLUMNS.fullmatch(str(settings.get("expression")))):
        target, parent_on = older[1], [name.strip(' "') for name in older[2].split(",")]
    parent = _parent(str(target or settings.get("expression")))
    required = {name.lower() for each in model.tests if _forbids_null(each, test) for name in each.columns}
    options = {"nulls": nulls_option([name.lower() in required for name in test.columns])} | _severity(settings)
    for option, names in _CONDITIONS.items():
        if parts := [str(settings[name]).strip() for name in names if settings.get(name)]:
            options[option] = parts[0] if len(parts) == 1 else " and ".join(f"({part})" for part in parts)
    return StatedKey(model.table, parent, test.columns, listed_names(parent_on), options)


def _forbids_null(test: DbtTest, key: DbtTest) -> bool:
    """Return True for a `not_null` test that covers every row of the key's test, and is no more lenient."""
    settings = test.settings
    return (
        test.kind in ("not_null", "primary_key")
        and settings.get("enabled", True) is True
        and settings.get("where") in (None, key.settings.get("where"))
        and all(settings.get(name) in (strictest, None, key.settings.get(name)) for name, strictest in _STRICTEST)
    )


def _parent(target: str) -> StatedTable:
    if found := _REF.search(target):
        version = (found[3] or "").strip(" '\"")
        return StatedTable(f"{found[2]}_v{version}", aliases=(found[2],)) if version else StatedTable(found[2])
    if found := _SOURCE.search(target) or _PLAIN_NAME.fullmatch(target.replace('"', "").strip()):
        return StatedTable(found[2], found[1] or "")
    raise UnusableKeyError(f"its parent is {target}, which is not a ref(), a source() or a table name")


def _severity(settings: dict[str, Any]) -> dict[str, Any]:
    severity, error_if = str(settings.get("severity", "error")), str(settings.get("error_if", "!=0"))
    if severity.lower() == "warn":
        return {"on_orphans": "warn"}
    if severity.lower() != "error":
        raise UnusableKeyError(f"its severity is {severity}, and Jinja is not run")
    limit = re.fullmatch(r"(>|>=|!=(?=0$)|<>(?=0$))(\d+)", error_if.replace(" ", ""))
    if not limit or "fail_calc" in settings:
        raise UnusableKeyError(f"its error_if, {error_if}, is not a plain limit on the number of orphans")
    most = int(limit[2]) - (limit[1] == ">=")
    return {"max_orphan_count": most} if most > 0 else {}

"""Searches the user's modules for a run's checks, a catalog's tables, and the variables that name them."""

import ast
import glob
import linecache
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

from msgspec import Struct
from ordeq import Input, Node, View

from ordeq_integrity.declare.declaration import Declaration, declaration_of
from ordeq_integrity.declare.foreign_key import ForeignKey, is_notebook, mark_as_used, refuse_discarded_keys
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyNode
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.graph import keys_named, modules_in, nodes_named
from ordeq_integrity.pipeline.planning.same_data import point_alike
from ordeq_integrity.records import replace
from ordeq_integrity.store.database import HistoryError
from ordeq_integrity.store.folder import STORED_CHECKS_MARKER, DamagedFileError, ResultsFolder
from ordeq_integrity.store.run_index import may_have_stored_checks
from ordeq_integrity.store.stored_checks import StoredCheck, active_checks

CHECKS = "checks"
_DEEPEST_NESTING = 4
# The variables in which IPython keeps earlier results.
_EARLIER_RESULTS = re.compile(r"_\d*|_oh|Out")

# Large packages that hold none of the user's variables. Searching them would take most of a small run's time.
_LIBRARIES = {
    *("duckdb", "ibis", "narwhals", "numpy", "pandas", "polars", "pyarrow", "pyiceberg", "pyspark"),
    *("botocore", "cryptography", "psycopg", "py4j", "requests", "sqlalchemy", "sqlglot", "urllib3"),
    *("chardet", "click", "fastapi", "jinja2", "ordeq_integrity", "pydantic", "rich", "typer", "xlsxwriter"),
    *sys.stdlib_module_names,
}


class FoundChecks(Struct):
    foreign_keys: dict[ForeignKey, None] = {}
    # Keyed by `id`, because hashing a node is slow.
    check_nodes: dict[int, AnyNode] = {}
    modules: list[ModuleType] = []

    def take(self, value: object, depth: int = 0) -> bool:
        """Add the checks in `value`. Return whether it had any."""
        if isinstance(value, ForeignKey):
            self.foreign_keys[value] = None
        elif isinstance(value, Node) and value.checks:
            self.check_nodes[id(value)] = value
        elif isinstance(value, list | tuple | set | frozenset | dict) and depth < _DEEPEST_NESTING:
            items = value.values() if isinstance(value, dict) else value
            return sum(self.take(item, depth + 1) for item in items) > 0
        elif isinstance(value, type | SimpleNamespace):
            return sum(self.take(item) for item in vars(value).values() if isinstance(item, ForeignKey)) > 0
        else:
            return False
        return True

    def take_module(self, module: ModuleType) -> bool:
        self.modules.append(module)
        return sum(self.take(value) for value in _own_variables(vars(module)).values()) > 0

    def search_for_keys(self, module: ModuleType) -> bool:
        refuse_discarded_keys(vars(module))
        return self.take_module(module)


def _own_variables(variables: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out Python's own globals, and a notebook's earlier results. In a file, `_` is the user's variable."""
    own = {name: value for name, value in list(variables.items()) if not name.startswith("__")}
    if is_notebook(variables):
        return {name: value for name, value in own.items() if not _EARLIER_RESULTS.fullmatch(name)}
    return own


def find_checks(runnables: Sequence[Any], checks: Any) -> FoundChecks:
    collected = FoundChecks()
    modules, nodes = modules_in(runnables), nodes_named(runnables)
    if checks is None:
        homes = [module for node in nodes if (module := sys.modules.get(node.module or node.func.__module__))]
        own = list(dict.fromkeys([*modules, *homes]))
        beside = modules_in(sorted({name for module in own for name in _beside(module)}))
        for module in [*own, *beside]:
            collected.search_for_keys(module)
    else:
        # `checks=` replaces only the foreign keys. The pipeline's own check nodes still run, even under a filter.
        for module in modules:
            collected.take_module(module)
        collected.foreign_keys.clear()
        _take_given(collected, checks)
    collected.take([*nodes, *keys_named(runnables)])
    mark_as_used(list(collected.foreign_keys))
    return collected


def _take_given(collected: FoundChecks, given: Any) -> None:
    if isinstance(given, str):
        _take_given(collected, resolve_name(given) if ":" in given else import_named(given))
    elif isinstance(given, ModuleType):
        if not sum(collected.search_for_keys(module) for module in modules_in([given])):
            raise DeclarationError(f"no checks found in the module {given.__name__}")
    elif isinstance(given, list | tuple | set | frozenset | Mapping):
        for each in given.values() if isinstance(given, Mapping) else given:
            _take_given(collected, each)
    elif not collected.take(given):
        raise DeclarationError(f"checks= takes ForeignKeys, nodes with checks=, modules or module names, not {given}")


def import_named(name: str) -> ModuleType:
    """Import a module that the user named. Errors inside the module are raised unchanged."""
    name = name.lstrip("./") or repr(name)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        dotted = name.removesuffix(".py").strip("/").replace("/", ".")
        dotted = dotted.removeprefix("src.")
        advice = "" if dotted == name else f"; name it as in an import: {dotted}"
        if any(Path("src").glob(f"{glob.escape(dotted.partition('.')[0])}*")):
            advice += ". It is in src/, so install the project, or set PYTHONPATH=src"
        raise DeclarationError(f"there is no module named {name}{advice}") from None


def _beside(module: ModuleType) -> Iterator[str]:
    """Yield the `checks` module of each package above this module, and the one beside the top package."""
    spec = getattr(module, "__spec__", None)
    parts = (spec.name if spec else module.__name__).split(".")
    for depth in range(1, len(parts)):
        package = sys.modules.get(".".join(parts[:depth]))
        if hasattr(package, "__path__") and find_spec(name := ".".join([*parts[:depth], CHECKS])):
            yield name
    top = module if len(parts) == 1 else sys.modules.get(parts[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
    for folder in [Path(place).resolve().parent for place in places if place]:
        if (folder / f"{CHECKS}.py").exists() or any((folder / CHECKS).glob("*.py")):
            yield _top_level_checks(folder)


def _top_level_checks(folder: Path) -> str:
    module = import_named(CHECKS)
    places = getattr(module, "__path__", None) or [module.__file__ or ""]
    if folder not in [Path(place).resolve().parent for place in places]:
        raise DeclarationError(f"the checks in {folder} are hidden by another module named checks, {places[0]}")
    return CHECKS


class Variable(NamedTuple):
    module: str
    name: str


class Variables:
    def __init__(self, objects: Iterable[object], also_in: Sequence[ModuleType]) -> None:
        wanted = {id(each) for each in objects}
        self._found: dict[int, Variable] = {}
        # `sys.modules` lists modules in the order in which their imports finished. So the module that created an
        # object comes before the modules that import it.
        loaded = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in _LIBRARIES]
        for module in sorted([*loaded, *also_in], key=lambda module: module is sys.modules.get("__main__")):
            # Not `vars`, which would load a lazily imported module.
            names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            if wanted.isdisjoint(map(id, list(names.values()))):
                continue
            held = {name: value for name, value in _own_variables(names).items() if id(value) in wanted}
            in_loops = _assigned_in_loops("".join(linecache.getlines(names.get("__file__") or "", names)))
            for name in (name for name in held if name not in in_loops):
                self._found.setdefault(id(held[name]), Variable(names.get("__name__", ""), name))

    def of(self, value: object) -> Variable | None:
        return self._found.get(id(value))

    def table_name(self, table: Any) -> str:
        if variable := self.of(table):
            return variable.name
        if isinstance(table, View):
            return table.name or table.func.__name__
        return StoredTable(table).name or type(table).__name__


@lru_cache
def _assigned_in_loops(source: str) -> set[str]:
    """Return the variables that a loop assigns. Each holds only the loop's last object, so it is not a name for it."""
    if not re.search(r"(?m)^\s*(for|while)\b", source):
        return set()
    statements = [each for each in ast.parse(source).body if not isinstance(each, ast.FunctionDef | ast.ClassDef)]
    loops = [part for each in statements for part in ast.walk(each) if isinstance(part, ast.For | ast.While)]
    names = (part for loop in loops for part in ast.walk(loop) if isinstance(part, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}


def declarations_of(
    keys: Sequence[ForeignKey], stored: Mapping[ForeignKey, str], variables: Variables
) -> dict[ForeignKey, Declaration]:
    """Return each key's declaration, with the user's names for the key and its tables."""
    declarations: dict[ForeignKey, Declaration] = {}
    taken: dict[str, Declaration] = {}
    for key in keys:
        child, *parents = map(variables.table_name, (key.child, *key.parents))
        to_itself = any(_is_same_table(parent, key.child) for parent in key.parents)
        declared = declaration_of(key, child, parents, refers_to_itself=to_itself)
        variable, home = variables.of(key), variables.of(key.child)
        declarations[key] = declared = replace(
            declared,
            name=key.name or (variable.name if variable else declared.name),
            module=None if key in stored else key.module,
            catalog=stored.get(key) or (home.module if home else None),
            stored=key in stored,
        )
        # Some file systems ignore case.
        if (first := taken.setdefault(declared.name.casefold(), declared)) is not declared:
            raise DeclarationError(
                f"two checks are named {declared.name}: {first.relationship} and {declared.relationship}; "
                "give one a name="
            )
    return declarations


def _is_same_table(one: Any, other: Any) -> bool:
    return one is other or (not isinstance(one, View) and not isinstance(other, View) and point_alike(one, other))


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
    if not may_have_stored_checks(folder):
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

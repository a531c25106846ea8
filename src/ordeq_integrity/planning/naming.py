"""Finds the variables that hold tables and declarations, so that messages use the user's own names."""

import ast
import linecache
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from ordeq import View

from ordeq_integrity.declare.declaration import Declaration, declaration_of
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.planning.same_data import point_alike

# Large packages that hold none of the user's variables. Searching them would take most of a small run's time.
_LIBRARIES = {
    *("duckdb", "ibis", "narwhals", "numpy", "pandas", "polars", "pyarrow", "pyiceberg", "pyspark"),
    *("botocore", "cryptography", "psycopg", "py4j", "requests", "sqlalchemy", "sqlglot", "urllib3"),
    *("chardet", "fastapi", "jinja2", "ordeq_integrity", "pydantic", "rich", "typer", "xlsxwriter"),
    *sys.stdlib_module_names,
}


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
            held = {name: value for name, value in list(names.items()) if id(value) in wanted and name.strip("_")}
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
            module=None if key in stored else key.declared_in,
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

"""Finds the variables that hold tables and declarations, so that messages use the user's own names."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from types import ModuleType
from typing import NamedTuple

from ordeq import View

from ordeq_integrity.files import table_name

_LIBRARIES = {"duckdb", "narwhals", "numpy", "pandas", "polars", "pyarrow", "pyspark", *sys.stdlib_module_names}


class Variable(NamedTuple):
    module: str
    name: str


class Variables:
    def __init__(self, objects: Iterable[object], also_in: Sequence[ModuleType]) -> None:
        wanted = {id(each) for each in objects}
        self._found: dict[int, Variable] = {}
        # A module is listed once it has finished importing, so the one that made an object comes before its users.
        loaded = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in _LIBRARIES]
        for module in sorted([*loaded, *also_in], key=lambda module: module is sys.modules.get("__main__")):
            # Not `vars`, which would load a lazily imported module.
            names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
            for name, value in list(names.items()):
                if id(value) in wanted and name.strip("_"):
                    self._found.setdefault(id(value), Variable(names.get("__name__", ""), name))

    def of(self, value: object) -> Variable | None:
        return self._found.get(id(value))

    def table_name(self, table: object) -> str:
        if variable := self.of(table):
            return variable.name
        if isinstance(table, View):
            return table.name or table.func.__name__
        if isinstance(path := getattr(table, "path", None), str | PurePath):
            return table_name(str(path).partition("?")[0]) or type(table).__name__
        return name if isinstance(name := getattr(table, "table", None), str) else type(table).__name__

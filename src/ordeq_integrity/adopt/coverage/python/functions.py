"""Decides which functions belong to the user, and finds their source code."""

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from inspect import getattr_static
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

from ordeq import Input, Node, Output

from ordeq_integrity.adopt.coverage.source import definition_of, is_library
from ordeq_integrity.adopt.coverage.values import (
    Function,
    Reading,
    Symbolic,
)

_ENGINES = {
    "polars": "polars",
    "pandas": "pandas",
    "pyspark": "spark",
    "ibis": "ibis",
    "duckdb": "duckdb",
    "_duckdb": "duckdb",
    "narwhals": "polars",
}

_DEEPEST_NESTING = 4


def package_of(value: object) -> str:
    return str(getattr(value, "__module__", None)).partition(".")[0]


def engine_of(value: object) -> str | None:
    return _ENGINES.get(package_of(value))


def public_name(function: Any, as_written: str) -> str:
    """Return a library's own name for its function, whatever it was imported as."""
    names = [name for name, each in vars(sys.modules.get(package_of(function), builtins)).items() if each is function]
    return as_written if as_written in names else [*names, str(getattr(function, "__name__", as_written))][0]


def is_users(reading: Reading, function: object) -> TypeGuard[FunctionType]:
    if not isinstance(function, FunctionType):
        return False
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return package in reading.packages or not is_library(function.__code__.co_filename)


def unwrapped(reading: Reading, value: Any) -> Any:
    """Return the function inside a node or a library's decorator. Keep the user's own decorators, to be read."""
    if isinstance(value, Node):
        return unwrapped(reading, value.func)
    if isinstance(value, Symbolic | ModuleType | type) or is_users(reading, value):
        return value
    return unwrapped(reading, value.__wrapped__) if getattr_static(value, "__wrapped__", None) else value


def readable(function: FunctionType) -> Function | None:
    if (definition := definition_of(function.__code__)) is None:
        return None
    code, enclosing = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            enclosing[name] = cell.cell_contents
    positional = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    variables = ChainMap({}, enclosing, function.__globals__, vars(builtins))
    return Function(definition, code.co_filename, variables, defaults | (function.__kwdefaults__ or {}))


def record(reading: Reading, value: Any, *, escapes: bool = False) -> bool:
    """Record the user's functions in a value, so that each one is read. Return True if there are any.

    `escapes` means that they may be called from code that cannot be read.
    """
    found = list(_functions_in(reading, value, escapes, 0))
    for function in found:
        if escapes or function.definition not in reading.referenced:
            reading.referenced[function.definition] = function, escapes
    return bool(found)


def _functions_in(reading: Reading, value: Any, escapes: bool, depth: int) -> Iterator[Function]:
    if isinstance(value, Function):
        yield value
    elif isinstance(value, Symbolic | str | int | float | Input | Output | None) or depth > _DEEPEST_NESTING:
        return
    elif isinstance(value := unwrapped(reading, value), FunctionType):
        if is_users(reading, value) and (function := readable(value)):
            yield function
    else:
        for each in _held_by(value, escapes):
            yield from _functions_in(reading, each, escapes, depth + 1)


def _held_by(value: Any, escapes: bool) -> list[Any]:
    if isinstance(value, dict | list | tuple | set | frozenset):
        return list(value.values() if isinstance(value, dict) else value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__]
    if not escapes:
        return []
    if isinstance(value, ModuleType):
        is_own = not is_library(getattr(value, "__file__", None) or "<frozen")
        return [each for each in vars(value).values() if isinstance(each, FunctionType)] if is_own else []
    classes = (value if isinstance(value, type) else type(value)).__mro__
    members = [each.fget if isinstance(each, property) else each for kind in classes for each in vars(kind).values()]
    return [each for each in members if isinstance(each, FunctionType | staticmethod | classmethod)]

"""Decides which real functions are read, and makes them readable."""

import builtins
import sys
from collections import ChainMap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from inspect import getattr_static, getsourcelines
from types import FunctionType, MethodType, ModuleType
from typing import Any

from ordeq import Input, Node, Output

from ordeq_integrity.coverage.reading import Reading
from ordeq_integrity.coverage.source import definition_of, is_library
from ordeq_integrity.coverage.values import Function, Partial, StandIn

ENGINES = {"polars": "polars", "pandas": "pandas", "pyspark": "spark", "ibis": "ibis", "duckdb": "duckdb"}
ENGINES |= {"_duckdb": "duckdb", "narwhals": "polars"}
_DEEPEST_NESTING = 4


def package_of(value: object) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return str(name).partition(".")[0]


def public_name(function: Any, as_written: str) -> str:
    """A library's own name for its function, whatever it was imported as."""
    exported = vars(sys.modules.get(package_of(function), builtins))
    if exported.get(as_written) is function:
        return as_written
    own = str(getattr(function, "__name__", as_written))
    return next((name for name, value in exported.items() if value is function), own)


def is_users(reading: Reading, function: FunctionType) -> bool:
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    return package in reading.packages or not is_library(function.__code__.co_filename)


def mentions_join(function: FunctionType) -> bool:
    """Whether a library's function may join the frames that it is given. An engine's own are known by name."""
    with suppress(OSError):
        text = "".join(getsourcelines(function)[0])
        return package_of(function) not in ENGINES and (".join(" in text or ".merge(" in text)
    return False


def unwrapped(reading: Reading, value: Any) -> Any:
    """The function inside a node and inside libraries' decorators. The user's own decorators are read."""
    while not isinstance(value, StandIn | ModuleType):
        if isinstance(value, Node):
            value = value.func
        elif not isinstance(value, type) and getattr_static(value, "__wrapped__", None):
            if isinstance(value, FunctionType) and is_users(reading, value):
                break
            value = value.__wrapped__
        else:
            break
    return value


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


def mention(reading: Reading, value: Any, *, escapes: bool = False) -> bool:
    """Note the user's functions in a value, so that none goes unread, and tell whether there are any.

    One that `escapes` may be called from code that is not read.
    """
    found = list(_functions_in(reading, value, escapes, 0))
    for function in found:
        if escapes or function.definition not in reading.mentioned:
            reading.mentioned[function.definition] = function, escapes
    return bool(found)


def _functions_in(reading: Reading, value: Any, escapes: bool, depth: int) -> Iterator[Function]:
    if isinstance(value, Function):
        yield value
    elif isinstance(value, StandIn | str | int | float | Input | Output | None) or depth > _DEEPEST_NESTING:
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
    if isinstance(value, partial | Partial):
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

"""Evaluates a call. It reads the user's functions, knows the engines' functions, and treats the rest as unknown."""

from functools import partial, reduce
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import polars as pl

from ordeq_integrity.adopt.coverage import values
from ordeq_integrity.adopt.coverage.engines import columns, frames, sql_text
from ordeq_integrity.adopt.coverage.lineage import Opaque
from ordeq_integrity.adopt.coverage.python import builtin_calls, functions
from ordeq_integrity.adopt.coverage.values import (
    UNKNOWN,
    Call,
    Column,
    FrameValue,
    Function,
    Groups,
    Reading,
    Symbolic,
    as_frame,
    flattened,
)
from ordeq_integrity.records import replace

_EDIT_IN_PLACE = {"pop", "extend", "insert_column", "replace_column", "drop_in_place", "update"}
_LOGS = {"print", "debug", "info", "warning", "error"}
_SAME_FRAME = {"broadcast", "from_pandas", "from_native", "to_native", "DataFrame", "LazyFrame", "memtable"}
_AGGREGATES = {"sum", "mean", "min", "max", "count", "first", "last", "median", "n_unique"}


def attribute(reading: Reading, value: Any, name: str) -> Any:
    if isinstance(value, FrameValue):
        return columns.named((name,), value)
    if columns.is_column(value):
        return columns.attribute(columns.as_column(value), name)
    if isinstance(value, Symbolic):
        return value if isinstance(value, Groups) else UNKNOWN
    try:
        found = getattr(value, name)
    except Exception:
        return UNKNOWN
    return columns.named((name,)) if value is pl.col else reading.copy_of(found)


def call_method(reading: Reading, receiver: Any, call: Call) -> Any:
    """Evaluate `receiver.name(...)`."""
    if isinstance(receiver, list | dict | set | tuple):
        functions.record(reading, [receiver, *call.values], escapes=not isinstance(call.argument(0), str | None))
    if isinstance(receiver, str | Path | list | dict | set | tuple):
        return builtin_calls.builtin_method(reading, receiver, call)
    if isinstance(receiver, ModuleType | type) or _is_users_method(reading, receiver, call):
        return call_function(reading, attribute(reading, receiver, call.name), call)
    if frames.is_join(receiver, call):
        join, engine = frames.read_join(receiver, call)
        return FrameValue(reading.add(join), engine)
    if result := _sql(reading, receiver, call):
        return result
    reading.unresolved.add(call.name)
    if isinstance(receiver, FrameValue):
        return _frame_method(reading, receiver, call)
    functions.record(reading, call.values, escapes=True)
    return _other_method(reading, receiver, call)


def call_function(reading: Reading, callee: Any, call: Call) -> Any:
    callee = functions.unwrapped(reading, callee)
    if isinstance(callee, partial):
        args = [*values.copied(callee.args), *call.args]
        arguments = replace(call, args=args, options={**callee.keywords, **call.options})
        return call_function(reading, callee.func, arguments)
    if isinstance(callee, Column) and callee.frame and callee.names:
        return call_method(reading, callee.frame, replace(call, name=callee.names[0]))
    if isinstance(callee, MethodType):
        return call_function(reading, callee.__func__, replace(call, args=[callee.__self__, *call.args]))
    # Read a library's function only if it gets two frames and contains a join. Engines' functions are known by name.
    if isinstance(callee, FunctionType) and (
        functions.is_users(reading, callee)
        or (call.frames > 1 and {"join", "merge"} & {*callee.__code__.co_names} and not functions.engine_of(callee))
    ):
        if (function := functions.readable(callee)) is None and not callee.__name__.startswith("__"):
            reading.add_unread(call.site, f"the source of {callee.__name__}() is not available, and it may hold joins")
            return UNKNOWN
        callee = function or UNKNOWN
    if isinstance(callee, Function):
        return reading.follow(reading, callee, call)
    if _is_users_method(reading, callee, replace(call, name="__call__")):
        return call_function(reading, callee.__call__, call)
    return _library_function(reading, callee, call)


def _is_users_method(reading: Reading, receiver: Any, call: Call) -> bool:
    method = functions.unwrapped(reading, getattr(type(receiver), call.name, None))
    is_own = call.name in getattr(receiver, "__dict__", ()) or functions.is_users(reading, method)
    return is_own and not isinstance(receiver, Symbolic | type)


def _sql(reading: Reading, receiver: Any, call: Call) -> FrameValue | None:
    if call.name in sql_text.REGISTERS:
        sql_text.register(reading, receiver, call)
        return None
    text = call.argument(0, "query", "sql", "sqlQuery")
    if call.name == "query" and isinstance(receiver, FrameValue) and len(call.args) == 2:
        return sql_text.read_query(reading, call.args[1], receiver, call)
    if call.name in sql_text.RUNS_SQL and text is not None:
        return sql_text.read_query(reading, text, receiver, call)
    text = None if call.name in _LOGS else next(filter(sql_text.has_join, call.values), None)
    return text and sql_text.read_query(reading, text, receiver, call)


def _frame_method(reading: Reading, frame: FrameValue, call: Call) -> Any:
    if call.args and (call.name == "pipe" or (call.name == "transform" and frame.engine != "pandas")):
        return call_function(reading, call.args[0], replace(call, args=[frame, *call.args[1:]]))
    functions.record(reading, call.values, escapes=True)
    result = frames.frame_method(frame, call)
    if call.name == "insert":
        reading.edit(frame, frames.assigned(frame, call.argument(1, "column"), UNKNOWN))
    elif call.is_in_place or call.name in _EDIT_IN_PLACE:
        reading.edit(frame, as_frame(result).lineage)
    return result


def _other_method(reading: Reading, receiver: Any, call: Call) -> Any:
    if isinstance(receiver, Groups):
        return frames.groups_method(receiver, call)
    if isinstance(receiver, Column) and receiver.frame and call.is_in_place:
        reading.edit(receiver.frame, frames.assigned(receiver.frame, receiver.names, UNKNOWN))
    if columns.is_column(receiver) or (call.name == "alias" and isinstance(receiver, Symbolic)):
        return columns.method(columns.as_column(receiver), call)
    if isinstance(receiver, Symbolic) and call.name not in _LOGS:
        _assume_edited(reading, call)
    return UNKNOWN


def _assume_edited(reading: Reading, call: Call) -> None:
    """Assume that code which cannot be read changes the pandas frames, lists and dicts that are passed to it."""
    for value in flattened(call.values):
        if isinstance(value, FrameValue) and value.engine == "pandas":
            reading.edit(value, Opaque(f"is passed to {call.name}(), which may change it in place"))
    for value in call.values:
        builtin_calls.mark_incomplete(value)


def _library_function(reading: Reading, callee: Any, call: Call) -> Any:
    if callee is partial and callable(call.argument(0)):
        return partial(call.args[0], *call.args[1:], **call.options)
    if callee is reduce and len(call.args) > 1 and (items := values.items_of(call.args[1])):
        step = partial(call_function, reading, call.args[0])
        return reduce(lambda *pair: step(replace(call, args=pair, options={})), [*call.args[2:], *items])
    if callee is getattr and len(call.args) == 2 and values.is_name(call.args[1]):
        return attribute(reading, *call.args)
    if (result := builtin_calls.builtin_function(callee, call)) is not UNKNOWN:
        return result
    if functions.record(reading, [callee, *call.values], escapes=True) or isinstance(callee, Symbolic):
        _assume_edited(reading, call)
    may_join = call.frames > 1 or (call.frames and not frames.KEY_OPTIONS.isdisjoint(call.options))
    if callee is eval or callee is exec or (callee is UNKNOWN and may_join):
        return reading.add_unread(call.site, "the code that it calls is only known at run time, and may join")
    if isinstance(callee, type) and issubclass(callee, BaseException):
        return UNKNOWN
    call = replace(call, name=functions.public_name(callee, call.name))
    if functions.package_of(callee) == "sqlalchemy" and call.name == "text":
        return call.argument(0)
    engine = functions.engine_of(callee)
    return _sql(reading, None, call) or (_engine_function(reading, engine, call) if engine else UNKNOWN)


def _engine_function(reading: Reading, engine: str, call: Call) -> Any:
    first = call.argument(0, "left", "items", "objs")
    if call.name in frames.JOIN_METHODS:
        args = call.args[1:] or [call.argument(None, "right")]
        return call_method(reading, as_frame(first), replace(call, args=args))
    if call.name in ("col", "column"):
        return columns.named(values.names_in(flattened(call.args)))
    if call.name in columns.GENERATORS or (call.name == "expr" and columns.changes_rows(first)):
        return Column(changes_rows=True)
    if call.name == "concat" and engine != "spark":
        how = str(call.options.get("how", "vertical"))
        if how.startswith("align"):
            return reading.add_unread(call.site, "concat() aligns on whichever columns the tables share")
        is_vertical = how.startswith(("vertical", "diagonal")) and call.argument(1, "axis") in (None, 0, "index")
        return frames.stacked(first) if is_vertical else UNKNOWN
    if call.name in _SAME_FRAME and isinstance(first, FrameValue) and len(call.values) == 1:
        return FrameValue(first.lineage, engine)
    return Column(values.names_in(call.args) or None) if call.name in _AGGREGATES else UNKNOWN

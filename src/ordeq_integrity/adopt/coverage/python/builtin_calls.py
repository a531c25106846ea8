"""Evaluates calls on strings, lists, dicts and paths. Nodes use these to build their keys and queries."""

from contextlib import suppress
from inspect import cleandoc
from pathlib import Path
from textwrap import dedent
from typing import Any

from ordeq_integrity.adopt.coverage.values import (
    INCOMPLETE,
    PLACEHOLDER,
    UNKNOWN,
    Call,
    Reading,
    is_constant,
    items_of,
)

_LONGEST_LOOP = 200
_READERS = {"items", "keys", "values", "get", "copy", "index", "count"}
_EDITORS = {"append", "extend", "update", "pop", "insert", "setdefault", "add"}
_PATH_METHODS = {"read_text", "with_name", "with_suffix", "joinpath", "resolve"}


def builtin_function(function: Any, call: Call) -> Any:
    if function is str or function is repr:
        return str(call.args[0]) if function is str and call.args and is_constant(call.args) else PLACEHOLDER
    known = [
        ((list, tuple, zip, enumerate, reversed, len, dict), all(items_of(each) is not None for each in call.args)),
        ((range, sorted, Path), is_constant(call.values)),
        ((dedent, cleandoc), all(isinstance(each, str) for each in call.values)),
    ]
    is_known = any(function is each for functions, are_known in known if are_known for each in functions)
    return _really_call(function, call) if is_known and call.is_complete else UNKNOWN


def builtin_method(reading: Reading, receiver: Any, call: Call) -> Any:
    method = getattr(receiver, call.name, None)
    if isinstance(receiver, Path):
        return _really_call(method, call) if call.name in _PATH_METHODS and is_constant(call.values) else UNKNOWN
    if isinstance(receiver, str):
        if call.name == "join":
            return PLACEHOLDER if (parts := items_of(call.argument(0))) is None else receiver.join(map(str, parts))
        # These methods leave a placeholder intact, so they also work on a string that is partly unknown.
        is_safe = call.name == "format" or (call.name.endswith("strip") and not call.args)
        is_known = is_safe or is_constant([receiver, *call.values])
        return _really_call(method, call, PLACEHOLDER) if is_known else PLACEHOLDER
    is_known = items_of(receiver) is not None and call.is_complete
    if call.name in ("get", "pop", "setdefault", "insert"):
        is_known = is_known and is_constant(call.argument(0))
    elif call.name in ("extend", "update"):
        is_known = is_known and all(items_of(each) is not None for each in call.args)
    if is_known and (call.name in _READERS or (call.name in _EDITORS and not reading.conditional)):
        return _really_call(method, call)
    if call.name not in _READERS:
        mark_incomplete(receiver)
    return UNKNOWN


def mark_incomplete(container: Any) -> None:
    """Mark a list, set or dict whose contents are no longer fully known."""
    if isinstance(container, list):
        container.append(INCOMPLETE)
    elif isinstance(container, dict | set):
        container.update({INCOMPLETE: INCOMPLETE})


def _really_call(function: Any, call: Call, otherwise: Any = UNKNOWN) -> Any:
    """Call a function that has no effect outside its arguments. Ignore an error, as the node would fail too."""
    with suppress(Exception):
        result = function(*call.args, **call.options)
        is_lazy = hasattr(result, "__next__") or isinstance(result, range) or call.name in ("items", "keys", "values")
        if not isinstance(result, range) or len(result) <= _LONGEST_LOOP:
            return list(result) if is_lazy else result
    return otherwise

"""Works out calls on text, lists, dicts and paths, from which nodes build their keys and their SQL."""

from collections.abc import Callable
from contextlib import suppress
from inspect import cleandoc
from pathlib import Path
from textwrap import dedent
from typing import Any

from ordeq_integrity.coverage.reading import Call, Reading
from ordeq_integrity.coverage.values import HOLE, SPOILED, UNKNOWN, is_constant, items_of

_LONGEST_LOOP = 200
_ON_SEQUENCES: tuple[Callable[..., Any], ...] = (list, tuple, zip, enumerate, reversed, len, dict)
_ON_CONSTANTS: tuple[Callable[..., Any], ...] = (range, sorted, Path)
_ON_TEXT: tuple[Callable[..., Any], ...] = (dedent, cleandoc)
_READERS = {"items", "keys", "values", "get", "copy", "index", "count"}
_EDITORS = {"append", "extend", "update", "pop", "insert", "setdefault", "add"}
_PATH_METHODS = {"read_text", "with_name", "with_suffix", "joinpath", "resolve"}


def builtin_function(function: Any, call: Call) -> Any:
    if function is str or function is repr:
        return str(call.args[0]) if function is str and call.args and is_constant(call.args) else HOLE
    is_known = (
        (_among(function, _ON_SEQUENCES) and all(items_of(each) is not None for each in call.args))
        or (_among(function, _ON_CONSTANTS) and is_constant(call.values))
        or (_among(function, _ON_TEXT) and all(isinstance(each, str) for each in call.values))
    )
    return attempt(function, call) if is_known and call.is_complete else UNKNOWN


def text_method(text: str, call: Call) -> Any:
    if call.name == "join":
        parts = items_of(call.argument(0))
        return HOLE if parts is None else text.join(map(str, parts))
    keeps_holes = call.name == "format" or (call.name.endswith("strip") and not call.args)
    if keeps_holes or is_constant([text, *call.values]):
        return result if (result := attempt(getattr(text, call.name, None), call)) is not UNKNOWN else HOLE
    return HOLE


def path_method(path: Path, call: Call) -> Any:
    is_known = call.name in _PATH_METHODS and is_constant(call.values)
    return attempt(getattr(path, call.name), call) if is_known else UNKNOWN


def container_method(reading: Reading, container: Any, call: Call) -> Any:
    is_known = items_of(container) is not None and call.is_complete
    if call.name in ("get", "pop", "setdefault", "insert"):
        is_known = is_known and is_constant(call.argument(0))
    if call.name in _READERS:
        return attempt(getattr(container, call.name, None), call) if is_known else UNKNOWN
    if call.name in ("extend", "update"):
        is_known = is_known and all(items_of(each) is not None for each in call.args)
    if call.name in _EDITORS and is_known and not reading.doubt:
        return attempt(getattr(container, call.name, None), call)
    spoil(container)
    return UNKNOWN


def spoil(container: Any) -> None:
    if isinstance(container, dict):
        container[SPOILED] = SPOILED
    elif isinstance(container, list):
        container.append(SPOILED)
    elif isinstance(container, set):
        container.add(SPOILED)


def attempt(function: Any, call: Call) -> Any:
    """Really call a function that has no effects. Where it fails, so would the node."""
    with suppress(Exception):
        result = function(*call.args, **call.options)
        if isinstance(result, range) and len(result) > _LONGEST_LOOP:
            return UNKNOWN
        is_lazy = hasattr(result, "__next__") or isinstance(result, range) or call.name in ("items", "keys", "values")
        return list(result) if is_lazy else result
    return UNKNOWN


def _among(function: Any, functions: tuple[Callable[..., Any], ...]) -> bool:
    return any(function is each for each in functions)

"""Compares a join's lineage with the declared checks. This file has the cache that its modules share."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")
_Call = tuple[Any, ...]
# Far enough below Python's recursion limit, as each of these calls takes several frames.
_MOST_NESTED_CALLS = 40


class _TooDeepError(Exception):
    """Its arguments are a function and that function's arguments."""


class DeepCache:
    """Caches functions that call each other to any depth, because a key may pass through thousands of steps.

    A call that is nested too deeply is computed by itself. The outer call then starts again, and finds it cached.
    """

    def __init__(self) -> None:
        self._results: dict[_Call, Any] = {}
        self._depth = 0

    def cached(self, function: Callable[..., T]) -> Callable[..., T]:
        return partial(self._result_of, function)

    def _result_of(self, *call: Any) -> Any:
        if call in self._results:
            return self._results[call]
        if self._depth >= _MOST_NESTED_CALLS:
            raise _TooDeepError(*call)
        if self._depth:
            return self._compute(call)
        waiting = [call]
        while waiting:
            try:
                self._compute(waiting[-1])
                waiting.pop()
            except _TooDeepError as error:
                waiting.append(error.args)
        return self._results[call]

    def _compute(self, call: _Call) -> Any:
        function, *arguments = call
        self._depth += 1
        try:
            self._results[call] = function(*arguments)
        finally:
            self._depth -= 1
        return self._results[call]

"""The package's exceptions, and helpers that catch the errors of engines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypeVar

from ordeq_integrity.text import cause_of

if TYPE_CHECKING:
    from ordeq_integrity.result import Result

Owner = TypeVar("Owner")


class CheckError(Exception):
    """Base class of the two public errors. `results` has every check's result, or is empty if no check has run."""

    def __init__(self, message: str, results: Sequence[Result] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class IntegrityError(CheckError):
    """The data broke a rule.

    >>> try:
    ...     run(pipeline)
    ... except IntegrityError as error:
    ...     failed = [result for result in error.results if result.status == "fail"]
    """


class DeclarationError(CheckError):
    """A rule cannot be applied: it has a mistake, or its tables cannot be read, compared or saved.

    >>> ForeignKey(orders, products, on="product_id", max_orphans=1)
    Traceback (most recent call last):
    DeclarationError: there is no option max_orphans; did you mean max_orphan_count?
    """


class RefusedError(DeclarationError):
    """The run must not start. It has done nothing, so it does not make its partition incomplete."""


class StoreError(DeclarationError, OSError):
    """An object store is down, or refuses a request."""


class UnreadableTableError(Exception):
    """A table's data could not be read. The cause is in the data, and not in the rule."""


@contextmanager
def on_error(handle: Callable[[Exception], object]) -> Iterator[None]:
    """Call `handle` if the block raises, and go on after it. Unlike `except`, this knows the habits of the engines."""
    try:
        yield
    except Exception as error:
        if _is_interrupt(error):
            raise KeyboardInterrupt from error
        handle(error)
    except BaseException as error:
        # Polars' `PanicException` does not inherit from `Exception`.
        if type(error).__name__ != "PanicException":
            raise
        handle(RuntimeError(cause_of(error)))


def ignoring_errors() -> AbstractContextManager[None]:
    """For work that the verdict does not depend on, such as a hint or a cache. Ctrl-C is never ignored."""
    return on_error(lambda error: None)


class Faults(dict[Owner, Exception]):
    """The first error of each check or table. An error in one of them does not stop the others."""

    def of(self, *owners: Owner) -> AbstractContextManager[None]:
        return on_error(lambda error: self.add(error, *owners))

    def add(self, error: Exception, *owners: Owner) -> None:
        for owner in owners:
            self.setdefault(owner, error)


def _is_interrupt(error: BaseException | None) -> bool:
    """Return True if Ctrl-C caused the error. Some engines wrap it in an error of their own."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, KeyboardInterrupt) or type(error).__name__ == "InterruptException":
            return True
        if str(error) == "Query interrupted":
            return True
        seen.add(id(error))
        error = error.__cause__ or error.__context__
    return False


@contextmanager
def reading_table(name: str) -> Iterator[None]:
    """Turn an engine's error into an `UnreadableTableError` that names the table."""
    try:
        yield
    except (DeclarationError, UnreadableTableError):
        raise
    except Exception as error:
        cause = cause_of(error)
        if "more fields than defined" in cause:
            cause = "a row has more cells than the header, or a title row was taken for the header"
        raise UnreadableTableError(f"{name} could not be read: {cause}") from error

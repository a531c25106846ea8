"""The result of one check, and its text: a full message, one line, or a card for a notebook."""

from dataclasses import dataclass, replace
from typing import Self

from ordeq_integrity.errors import DeclarationError, IntegrityError
from ordeq_integrity.result.fields import (
    KNOWN,
    NO_SUCH_KEY,
    NOT_VALID,
    NULL_KEY,
    PENDING,
    SET_ASIDE,
    Key,
    Location,
    OwedItem,
    ResultFields,
    Status,
    as_decimal,
    as_json,
)
from ordeq_integrity.result.message import describe
from ordeq_integrity.result.summary import card, summary
from ordeq_integrity.text import cause_of, printable

__all__ = [
    "KNOWN",
    "NOT_VALID",
    "NO_SUCH_KEY",
    "NULL_KEY",
    "PENDING",
    "SET_ASIDE",
    "Key",
    "Location",
    "OwedItem",
    "Result",
    "Status",
    "as_decimal",
    "as_json",
    "with_error",
]


@dataclass(frozen=True, kw_only=True)
class Result(ResultFields):
    """What one check found.

    >>> result = check(orders, products, on="product_id")
    >>> result.status, result.orphan_count, result.orphan_sample
    ('fail', 1, [{'product_id': 'P9'}])
    """

    def raise_for_status(self) -> Self:
        """Raise `IntegrityError` for a failure, or `DeclarationError` for an error. Otherwise return the result."""
        if not self.stops:
            return self
        raise (IntegrityError if self.status == "fail" else DeclarationError)(describe(self), [self])

    def __repr__(self) -> str:
        return printable(f"<Result {self.status} {self.name}: {summary(self)}>")

    def _repr_html_(self) -> str:
        return card(self)


def with_error(result: Result, error: BaseException, doing: str = "") -> Result:
    """Add an error to a result, with `doing` before its message. A `fail` status and an earlier error are kept."""
    message = str(error) if isinstance(error, DeclarationError) else cause_of(error)
    return replace(result, status="fail" if result.status == "fail" else "error", error=result.error or doing + message)

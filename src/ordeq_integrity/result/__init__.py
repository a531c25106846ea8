"""The result of one check, and its text: a full message, one line, or a card for a notebook."""

from dataclasses import dataclass
from html import escape
from typing import Self
from unicodedata import category

from ordeq_integrity.errors import DeclarationError, IntegrityError
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import Child, ResultFields
from ordeq_integrity.result.message import describe, details, orphan_amount
from ordeq_integrity.text import cause_of, counted, printable

# Worst first. Each status has a sign as well as a colour.
SIGNS = {"fail": "✕", "error": "?", "warn": "!", "pass": "✓", "skipped": "·"}
# Readable on a light page and on a dark one.
_COLOURS = {"fail": "#d9480f", "error": "#ae4ec9", "warn": "#a87b00", "pass": "#1c7ed6", "skipped": "#7b848d"}


@dataclass(frozen=True, kw_only=True)
class Result(ResultFields[Child]):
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


def summary(result: ResultFields) -> str:
    """List every cause of the status, in a few words each."""
    if result.status == "skipped":
        return "not checked in this run"
    if result.status == "error" or not result.on:
        return result.error or "raised no error"
    rows = f"{counted(result.orphan_count, 'orphan')} in {counted(result.total_child_rows, 'row')}"
    rows += orphan_amount(result) if result.orphan_count else ""
    duplicates = result.duplicate_parent_keys if result.duplicate_parents != "allow" else 0
    parts = [
        _if_any(duplicates, "duplicate parent key"),
        _if_any(result.parents_below_min, "parent", " with too few children"),
        _if_any(result.parents_above_max, "parent", " with too many children"),
        f"no row checked: {result.no_rows_because}" if result.no_rows_because else rows,
        _if_any(result.where_null_count, "row", " for which where is null"),
        _if_any(result.pending_count, "row", " pending"),
        _if_any(result.known_count, "row", " with known keys"),
        _if_any(result.replayed_count, "row", " replayed"),
        _if_any(result.backlog_count, "row", " owed"),
        _if_any(result.overdue_count, "row", " overdue"),
    ]
    return "; ".join(filter(None, parts))


def _if_any(count: int | None, noun: str, suffix: str = "") -> str | None:
    return counted(count, noun) + suffix if count else None


def card(result: ResultFields) -> str:
    """Return the HTML that a notebook shows for a result."""
    colour = _COLOURS[result.status]
    lines = "".join(
        f'<div style="white-space:pre-wrap">{escape(printable_prose(line))}</div>' for line in details(result)
    )
    # The classes keep MathJax from reading users' dollar signs as formulas.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="border:1px solid #8886;border-left:5px solid {colour};'
        'border-radius:6px;padding:.5em 1em;max-width:50em;line-height:1.5;overflow-wrap:anywhere">'
        f'<b style="color:{colour}">{SIGNS[result.status]} {result.status.upper()}</b> '
        f'<b>{escape(printable(result.name))}</b> <span style="opacity:.7">{escape(printable(result.relationship))}'
        f"</span>{lines}</div>"
    )


def printable_prose(prose: str) -> str:
    """Escape text as `printable` does, but keep line breaks, tabs, special spaces and zero-width joiners."""
    return "".join(
        char if char in "\n\t\u200c\u200d" or category(char) == "Zs" else printable(char)
        for char in prose.replace("\r\n", "\n")
    )

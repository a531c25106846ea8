"""Finds a name among others that may be spelt in another case."""

import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from ordeq_integrity.discover.reading import Data
from ordeq_integrity.discover.tables import Candidate
from ordeq_integrity.text import shown

T = TypeVar("T")

# From strict to loose. By the last, `InvoiceLine` is `invoice_line`.
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.casefold, lambda name: re.sub(r"[\s_-]", "", name.casefold()))


class NoPlaceError(Exception):
    """Why a key does not fit the tables."""


def closest(name: str, named: Iterable[tuple[str, T]]) -> list[T]:
    """The things called `name`, by the strictest spelling that finds any."""
    pairs = list(named)
    for spelt in _SPELLINGS:
        wanted = spelt(name)
        if found := [thing for other, thing in pairs if spelt(other) == wanted]:
            return list(dict.fromkeys(found))
    return []


def column_in(table: Candidate, name: str) -> str:
    """A column in the table's own spelling, or as given if the table cannot be loaded."""
    if not isinstance(table.data, Data):
        return name
    found = closest(name, ((column, column) for column in table.data.first_rows.columns))
    if len(found) != 1:
        raise NoPlaceError(f"{table.name} has {'several columns like' if found else 'no column'} {shown(name)}")
    return found[0]

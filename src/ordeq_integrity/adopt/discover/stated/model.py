"""Keys with the names that a source uses, the files that state them, and how those names match the user's."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

from ordeq_integrity.adopt.discover.keys import relationship
from ordeq_integrity.adopt.discover.tables import Candidate, LoadedTable
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import shown

YAML_SUFFIXES = (".yml", ".yaml")
_MOST_REPEATED_VALUES = 500_000

T = TypeVar("T")

# From strict to loose. The last one matches `InvoiceLine` with `invoice_line`.
_SPELLINGS: tuple[Callable[[str], str], ...] = (str, str.casefold, lambda name: re.sub(r"[\s_-]", "", name.casefold()))


class UnusableKeyError(Exception):
    """A key from a source cannot be used. The message says why."""


@dataclass(frozen=True)
class StatedTable:
    name: str
    schema: str = ""
    # Other names to try, in order.
    aliases: tuple[str, ...] = field(default=(), compare=False)
    files: tuple[str, ...] = field(default=(), compare=False)
    # All its columns in their order, if the source gives that.
    columns: tuple[str, ...] = field(default=(), compare=False)
    # For each of the key's columns, the texts that mean null.
    null: frozenset[frozenset[str]] = field(default=frozenset(), compare=False)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name


@dataclass(frozen=True)
class StatedKey:
    child: StatedTable
    parent: StatedTable
    on: tuple[str, ...]
    parent_on: tuple[str, ...]
    # Further arguments of `ForeignKey`.
    options: Mapping[str, Any]

    def __str__(self) -> str:
        return relationship(str(self.child), self.on, str(self.parent), self.parent_on)


def listed_names(given: object) -> tuple[str, ...]:
    """Return the names in a property that holds one name, a list or nothing. Remove SQL quotes."""
    return tuple(str(name).strip('"`') for name in (given if isinstance(given, list) else [given]) if name)


def nulls_option(required: list[bool], *, match_full: bool = False) -> str:
    """Return the `nulls` that means the same as a source's NOT NULL, given for each column of the key."""
    if all(required) or (match_full and any(required)):
        return "fail"
    return "full" if match_full and len(required) > 1 else "allow"


def read_document(path: Path) -> dict[str, Any]:
    """Return a file's top-level mapping, or an empty one if it holds anything else."""
    text, is_yaml = path.read_bytes(), path.suffix.lower() in YAML_SUFFIXES
    try:
        if is_yaml and _expanded_size(text) > len(text) + _MOST_REPEATED_VALUES:
            raise DeclarationError(f"{path} is too large: its aliases repeat over {_MOST_REPEATED_VALUES:,} values")
        content = yaml.safe_load(text) if is_yaml else json.loads(text)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise DeclarationError(f"{path} is not {'valid YAML' if is_yaml else 'JSON'}: {cause}") from error
    return content if isinstance(content, dict) else {}


@contextmanager
def expecting(kind: str, path: Path) -> Iterator[None]:
    """Turn an error caused by a document's wrong structure into a message that names the file."""
    try:
        yield
    except (AttributeError, KeyError, TypeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "a part of it has the wrong form"
        raise DeclarationError(f"{path} was not understood as {kind}: {cause}") from error


def _expanded_size(text: bytes) -> int:
    """Count the values that YAML would have with its aliases written out. A long text counts as several."""

    @cache
    def size(node: yaml.Node | tuple[yaml.Node, yaml.Node] | None) -> int:
        content = node.value if isinstance(node, yaml.Node) else node or ""
        return 1 + len(content) // 100 if isinstance(content, str) else 1 + sum(map(size, content))

    return size(yaml.compose(text, yaml.SafeLoader))


def closest(name: str, named: Iterable[tuple[str, T]]) -> list[T]:
    """Return the items called `name`, using the strictest comparison that finds any."""
    pairs = list(named)
    for normalise in _SPELLINGS:
        wanted = normalise(name)
        if found := [thing for other, thing in pairs if normalise(other) == wanted]:
            return list(dict.fromkeys(found))
    return []


def column_in(table: Candidate, name: str) -> str:
    """Return the table's own spelling of a column. If the table cannot be loaded, return the name as given."""
    if not isinstance(table.data, LoadedTable):
        return name
    found = closest(name, ((column, column) for column in table.data.first_rows.columns))
    if len(found) != 1:
        raise UnusableKeyError(f"{table.name} has {'several columns like' if found else 'no column'} {shown(name)}")
    return found[0]

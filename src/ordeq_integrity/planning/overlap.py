"""Finds the locations that may share rows with a given one, without comparing it to all the others."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import chain

from ordeq_integrity.identity.databases import SPARK, UNKNOWN
from ordeq_integrity.identity.locations import TableLocation

_WILDCARD = re.compile(r"[*?]|\[.+?\]")
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")


class LocationIndex:
    def __init__(self, locations: Iterable[TableLocation]) -> None:
        # By store, then by which kinds of name a location has, then by those names.
        self._stores: dict[str, dict[object, dict[object, list[TableLocation]]]] = {}
        for location in locations:
            kind, names = _names_of(location)
            self._stores.setdefault(_store_of(location), {}).setdefault(kind, {}).setdefault(names, []).append(location)
        self._paths = _PathTree()
        for store in filter(None, self._stores):
            self._paths.add(store)

    def overlapping(self, location: TableLocation) -> Iterator[TableLocation]:
        """Yield the locations of the same table, of a part of it, or of a folder or pattern that includes it."""
        own_store, (own_kind, own_names) = _store_of(location), _names_of(location)
        for store in self._stores_near(own_store):
            if _wildcard_enters_a_file(store, own_store):
                continue
            for kind, by_names in self._stores[store].items():
                by_name_only = store == own_store and kind == own_kind and not location.holds_one_table
                candidates = by_names.get(own_names, []) if by_name_only else chain(*by_names.values())
                yield from (other for other in candidates if _names_overlap(location, other))

    def in_same_store(self, location: TableLocation) -> Iterator[TableLocation]:
        """Yield the locations in the same file or folder, or in one inside or around it, whichever table they name."""
        for store in self._stores_near(_store_of(location)):
            for by_names in self._stores[store].values():
                yield from chain(*by_names.values())

    def _stores_near(self, store: str) -> Iterable[str]:
        return self._stores.keys() & {UNKNOWN} if store == UNKNOWN else self._paths.near(store.split("/"))


class _PathTree:
    """Paths and patterns, with one level of the tree for each name between slashes."""

    def __init__(self) -> None:
        self._path: str | None = None
        # By the text before the name's first wildcard, and then by the name.
        self._children: dict[str, dict[str, _PathTree]] = {}

    def add(self, path: str) -> None:
        tree = self
        for name in path.split("/"):
            tree = tree._children.setdefault(_fixed_parts(name)[0], {}).setdefault(name, _PathTree())
        tree._path = path

    def near(self, names: list[str]) -> Iterator[str]:
        """Yield the paths that match these names. Only the length of the shorter is compared, as it may be a folder."""
        if self._path is not None:
            yield self._path
        wanted, *rest = names or ["**"]
        for prefix in self._prefixes_for(wanted):
            for name, child in self._children.get(prefix, {}).items():
                if "**" in (name, wanted):
                    yield from child.near([])
                elif name == wanted or _patterns_overlap(name, wanted):
                    yield from child.near(rest)

    def _prefixes_for(self, name: str) -> list[str]:
        """Return the prefixes that could match. Up to their first wildcards, one name must start with the other."""
        prefix, *after_wildcard = _fixed_parts(name)
        found = [prefix[:length] for length in range(len(prefix) + 1)]
        if after_wildcard:
            start, end = (bisect_right(self._sorted_prefixes, each) for each in (prefix, f"{prefix}\U0010ffff"))
            found += self._sorted_prefixes[start:end]
        return found

    @cached_property
    def _sorted_prefixes(self) -> list[str]:
        return sorted(self._children)


def _store_of(location: TableLocation) -> str:
    """Treat Spark's catalog as unknown, because an IO that names only a table may mean a table in it."""
    return UNKNOWN if location.store == SPARK else location.store


def _names_of(location: TableLocation) -> tuple[object, object]:
    kind = bool(location.table), tuple(field for field, _ in location.selectors)
    return kind, (location.table[-1:], location.selectors)


def _patterns_overlap(one: str, other: str) -> bool:
    ours, theirs = _fixed_parts(one), _fixed_parts(other)
    if len(ours) == 1 or len(theirs) == 1:
        return fnmatchcase(one, other) if len(ours) == 1 else fnmatchcase(other, one)
    starts_agree = ours[0].startswith(theirs[0]) or theirs[0].startswith(ours[0])
    return starts_agree and (ours[-1].endswith(theirs[-1]) or theirs[-1].endswith(ours[-1]))


@lru_cache(maxsize=65_536)
def _fixed_parts(name: str) -> list[str]:
    return _WILDCARD.split(name)


def _wildcard_enters_a_file(one: str, other: str) -> bool:
    """Return whether a match needs a file to be a folder, as for `data/*/orders.csv` and `data/products.csv`."""
    short, long = sorted((one.split("/"), other.split("/")), key=len)
    if "**" in (*short, *long):
        return _is_file(one) and _is_file(other) and not _patterns_overlap(short[-1], long[-1])
    return len(short) < len(long) and bool(_WILDCARD.search(long[len(short) - 1])) and _is_file("/".join(short))


def _is_file(path: str) -> bool:
    return bool(_FILE_SUFFIX.search(path)) and not os.path.isdir(path)  # noqa: PTH112


def _names_overlap(one: TableLocation, other: TableLocation) -> bool:
    """Compare the table names of locations whose stores overlap. If only one has a name, they may still match."""
    outer, inner = sorted((one, other), key=lambda location: (location.store.count("/"), bool(location.table)))
    if outer.holds_one_table:
        return True
    if any(dict(inner.selectors).get(field, value) != value for field, value in outer.selectors):
        return False
    below = inner.store.split("/")[outer.store.count("/") + 1 :]
    if outer.table and not below:
        return all(ours == theirs for ours, theirs in zip(outer.table[::-1], inner.table[::-1], strict=False))
    # `Lake(root="data", name="orders")` includes `data/orders.csv`, but not `data/products.csv`.
    wanted = outer.table[-1:] or [value for _, value in outer.selectors]
    found = "/".join([*below, *inner.table])
    return (
        not (wanted and found) or bool(_WILDCARD.search(found)) or any(_plain(each) in _plain(found) for each in wanted)
    )


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()

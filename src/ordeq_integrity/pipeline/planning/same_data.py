"""Finds different IO objects that hold the same data. Ordeq itself treats them as unrelated.

There are three degrees of certainty. IOs surely hold the same table (`as_in`), they may share rows (`overlapping`), or
they are not known to be independent (`Graph.possible_writers`). The last only decides order and reloads.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import is_dataclass
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import PurePath
from typing import Any, TypeGuard, cast

from ordeq import Input, Output

from ordeq_integrity.files.names import WILDCARD
from ordeq_integrity.identity import ordeq_private
from ordeq_integrity.identity.locations import SPARK, UNKNOWN, TableLocation, normal_address
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w*$")


class SameData:
    """An index of IOs by where their tables are stored."""

    def __init__(self, ios: Iterable[AnyIO]) -> None:
        self._locations: dict[AnyIO, list[TableLocation]] = {}
        self._by_location: dict[TableLocation, list[AnyIO]] = {}
        self._by_resource: dict[Hashable, list[AnyIO]] = {}
        self._by_identity: dict[Hashable, list[AnyIO]] = {}
        # The IOs that may save to any file. Spark keeps its tables in files.
        self.without_address: list[AnyIO] = []
        for io in dict.fromkeys(ios):
            locations = self._locations_of(io)
            for location in (*locations, *StoredTable(io).queried_locations):
                self._by_location.setdefault(location, []).append(io)
            for resource in {io, ordeq_private.resource_of(io)}:
                self._by_resource.setdefault(resource, []).append(io)
            if ordeq_private.own_fields(io) or not ordeq_private.is_in_memory(io):
                self._by_identity.setdefault(_identity(io, locations), []).append(io)
            if is_stored(io) and all(location.store in (UNKNOWN, SPARK) for location in locations):
                self.without_address.append(io)
        self._index = LocationIndex(self._by_location)

    def as_in(self, target: object) -> list[AnyIO]:
        """Return the indexed IOs that hold the same table as `target`, which is an IO or a resource."""
        if not isinstance(target, Input | Output):
            at_path = self._by_location.get(TableLocation(normal_address(target)), []) if _is_path(target) else []
            return list(dict.fromkeys([*self._by_resource.get(target, ()), *at_path]))
        resources = dict.fromkeys([target, ordeq_private.resource_of(target)])
        sharing = [io for resource in resources for io in self._by_resource.get(resource, ())]
        locations = self._locations_of(target)
        alike = self._by_identity.get(_identity(target, locations), ())
        found = [io for io in sharing if not self._are_other_tables_in_one_file(io, target)]
        return list(dict.fromkeys([*found, *(io for io in alike if _are_same(io, target, locations))]))

    def overlapping(self, target: object) -> list[AnyIO]:
        """Return the indexed IOs that may hold rows of `target`: also its partitions, its folder and queries on it."""
        locations = self._locations_of(target) if isinstance(target, Input | Output) else []
        found = (
            io for ours in locations for theirs in self._index.overlapping(ours) for io in self._by_location[theirs]
        )
        return list(dict.fromkeys([*self.as_in(target), *found]))

    def in_same_store(self, io: AnyIO) -> list[AnyIO]:
        """Return the indexed IOs in the same file or folder, or in one inside or around it, whatever their table."""
        near = (theirs for ours in self._locations_of(io) for theirs in self._index.in_same_store(ours))
        return [*self.as_in(io), *(other for each in near for other in self._by_location[each])]

    def is_files(self, io: AnyIO) -> bool:
        """Return whether the IO's paths say exactly which files it reads and writes."""
        locations = self._locations_of(io)
        return bool(locations) and all(location.is_files for location in locations)

    def _locations_of(self, io: AnyIO) -> list[TableLocation]:
        if io not in self._locations:
            self._locations[io] = StoredTable(io).locations
        return self._locations[io]

    def _are_other_tables_in_one_file(self, one: AnyIO, other: AnyIO) -> bool:
        """Return whether the IOs are different tables in one file. Users often give those the same resource."""
        ours, theirs = self._locations_of(one), self._locations_of(other)
        both_have_paths = all(StoredTable(io).path for io in (one, other))
        return both_have_paths and ours != theirs and [each.store for each in ours] == [each.store for each in theirs]


def load_alike(one: AnyIO, other: AnyIO) -> bool:
    """Return whether the two IOs give the same frame, so that one load can serve both."""
    options = [_comparable(ordeq_private.load_options_of(io)) for io in (one, other)]
    return one is other or (_class_and_fields(one) == _class_and_fields(other) and options[0] == options[1])


def point_alike(one: AnyIO, other: AnyIO) -> bool:
    """Return whether two IOs surely hold the same table. A shared resource alone does not prove that."""
    locations = StoredTable(one).locations
    return _identity(one, locations) == _identity(other, StoredTable(other).locations) and _are_same(
        one, other, locations
    )


def is_stored(io: AnyIO) -> bool:
    """Return False for an IO in memory, and for a wrapper, whose inner IOs are counted instead."""
    return not ordeq_private.is_in_memory(io) and not StoredTable(io).wrapped


def _is_path(value: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(value, str | os.PathLike)


def _identity(io: AnyIO, locations: list[TableLocation]) -> Hashable:
    """Return a value that IOs on the same table share. Without an address, class and fields must be equal."""
    is_located = bool(locations) and all(location.has_address for location in locations)
    return frozenset(map(str, locations)), None if is_located else _class_and_fields(io)


def _are_same(one: AnyIO, other: AnyIO, locations: list[TableLocation]) -> bool:
    """Return whether two IOs with the same `_identity` really hold the same table."""
    if one is other:
        return True
    if locations:
        # An option that we do not know may still choose another table.
        ours, theirs = StoredTable(one).other_fields, StoredTable(other).other_fields
        pairs = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys()]
        return not any(isinstance(a, str) and isinstance(b, str) and a != b for a, b in pairs)
    fields = ordeq_private.own_fields(one).values()
    if ordeq_private.is_in_memory(one) and not fields:
        return False
    names_something = is_dataclass(one) and any(map(_is_path, fields))
    return names_something or ordeq_private.is_copy(one) or ordeq_private.is_copy(other)


def _class_and_fields(io: AnyIO) -> Hashable:
    fields = ordeq_private.own_fields(io)
    # A URL is not normalised, because the parts that this removes may change what it loads.
    if _is_path(path := fields.get("path")) and not re.match(r"(?!file:)\w+://", str(path)):
        fields["path"] = normal_address(path)
    # A list or dict in a field may be the IO's own storage, so an equal one is not the same one.
    return type(io), frozenset((name, _comparable(value, (tuple,))) for name, value in fields.items())


def _comparable(value: Any, containers: tuple[type, ...] = (tuple, list, dict)) -> Hashable:
    """Compare simple values and these containers by their contents, and the rest, such as connections, by identity."""
    if not isinstance(value, containers):
        return value if isinstance(value, str | int | float | PurePath | None) else (id, id(value))
    if isinstance(value, dict):
        return frozenset((name, _comparable(each)) for name, each in value.items())
    return tuple(_comparable(each, containers) for each in cast("Iterable[Any]", value))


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
    return WILDCARD.split(name)


def _wildcard_enters_a_file(one: str, other: str) -> bool:
    """Return whether a match needs a file to be a folder, as for `data/*/orders.csv` and `data/products.csv`."""
    short, long = sorted((one.split("/"), other.split("/")), key=len)
    if "**" in (*short, *long):
        return _is_file(one) and _is_file(other) and not _patterns_overlap(short[-1], long[-1])
    return len(short) < len(long) and bool(WILDCARD.search(long[len(short) - 1])) and _is_file("/".join(short))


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
        not (wanted and found) or bool(WILDCARD.search(found)) or any(_plain(each) in _plain(found) for each in wanted)
    )


def _plain(text: str) -> str:
    return re.sub(r"[\W_]", "", text).casefold()

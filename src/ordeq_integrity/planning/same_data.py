"""Tells when different IO objects stand for the same data, which Ordeq does not."""

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import is_dataclass
from fnmatch import fnmatch
from pathlib import PurePath

from ordeq import Input, Output

from ordeq_integrity.planning import ordeq_private
from ordeq_integrity.planning.ordeq_private import AnyIO

# Fields and load options that pick one table from a file that holds several.
_PARTS = ("sheet", "sheet_name", "sheet_id", "table", "table_name", "query", "key")
# Any other text field in which two IOs differ names another table, as in `Sqlite(path, name)`.
_HOW_NOT_WHAT = {"path", "format", "encoding", "separator", "delimiter", "compression", "mode", "engine"}


class SameData:
    """An index of IOs by the places they point to."""

    def __init__(self, ios: Iterable[AnyIO]) -> None:
        self._by_place: dict[Hashable, dict[AnyIO, None]] = {}
        self._by_path: dict[str, list[AnyIO]] = {}
        self._by_folder_above: dict[str, list[AnyIO]] = {}
        for io in dict.fromkeys(ios):
            for place in _places(io):
                self._by_place.setdefault(place, {})[io] = None
            if ordeq_private.own_fields(io) or not ordeq_private.is_in_memory(io):
                self._by_place.setdefault(_made_with(io), {})[io] = None
            if path := _fixed_path(io):
                self._by_path.setdefault(path, []).append(io)
                for folder in _folders_above(path):
                    self._by_folder_above.setdefault(folder, []).append(io)

    def overlapping(self, target: object) -> list[AnyIO]:
        """The indexed IOs with any of the data of `target`: the same table, a partition of it, or its folder."""
        same = self.as_in(target)
        if not isinstance(target, Input | Output) or not (path := _fixed_path(target)):
            return same
        inside = [*self._by_folder_above.get(path, ()), *self._by_path.get(path, ())]
        around = [io for folder in (path, *_folders_above(path)) for io in self._by_path.get(folder, ())]
        nested = [io for io in inside if _holds(target, io)] + [io for io in around if _holds(io, target)]
        return list(dict.fromkeys([*same, *nested]))

    def as_in(self, target: object) -> list[AnyIO]:
        """The indexed IOs with the data of `target`, which is an IO or a resource."""
        if not isinstance(target, Input | Output):
            places = [target, *([(_path(target), ())] if isinstance(target, str | PurePath) else [])]
            return [io for place in places for io in self._by_place.get(place, ())]
        found = {io: None for place in _places(target) for io in self._by_place.get(place, ())}
        found |= {io: None for io in self._by_place.get(_made_with(target), ()) if _are_twins(io, target)}
        return [io for io in found if not _name_different_tables(io, target)]


def load_alike(one: AnyIO, other: AnyIO) -> bool:
    """Whether the two give the same frame, so that one load can serve both."""
    options = [_by_value(ordeq_private.load_options_of(io)) for io in (one, other)]
    return one is other or (_made_with(one) == _made_with(other) and options[0] == options[1])


def point_alike(one: AnyIO, other: AnyIO) -> bool:
    """Whether two IOs that share a place surely hold the same table. A shared resource alone does not say so."""
    paths = [ordeq_private.own_fields(io).get("path") for io in (one, other)]
    if all(isinstance(path, str | os.PathLike) for path in paths):
        return len({_path(str(path)) for path in paths}) == 1 and _part(one) == _part(other)
    return one is other or (_made_with(one) == _made_with(other) and _are_twins(one, other))


def wrapped_by(io: AnyIO) -> Iterator[AnyIO]:
    """The IOs that `io` loads or saves through."""
    if not ordeq_private.is_in_memory(io):
        yield from _ios_in(ordeq_private.own_fields(io))


def _ios_in(value: object) -> Iterator[AnyIO]:
    if isinstance(value, Input | Output):
        yield from (value, *wrapped_by(value))
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _ios_in(each)


def _path_of(io: AnyIO) -> str | None:
    path = ordeq_private.own_fields(io).get("path")
    return _path(path).replace(os.sep, "/").rstrip("/") if isinstance(path, str | os.PathLike) else None


def _fixed_path(io: AnyIO) -> str | None:
    """The IO's path, or for a pattern the folder in which it looks."""
    path = _path_of(io)
    return path and re.sub(r"/[^/]*[*?].*", "", path)


def _folders_above(path: str) -> list[str]:
    return [path[: found.start()] for found in re.finditer("/", path) if found.start()]


def _holds(outer: AnyIO, inner: AnyIO) -> bool:
    """Whether `outer` is a folder or pattern that takes in what `inner` points to."""
    around, path = _path_of(outer) or "", _path_of(inner) or ""
    if "*" not in around and "?" not in around:
        return path.startswith(f"{around}/")
    # What is written as a folder holds files that the pattern may match.
    parts = zip(path.split("/"), around.split("/"), strict=False)
    return fnmatch(path, around.replace("**/", "*")) or all(fnmatch(part, pattern) for part, pattern in parts)


def _places(io: AnyIO) -> list[Hashable]:
    places: list[Hashable] = [io, ordeq_private.resource_of(io)]
    settings = ordeq_private.own_fields(io) | ordeq_private.load_options_of(io)
    if isinstance(path := settings.get("path"), str | os.PathLike):
        places.append((_path(path), _part(io)))
    return places


def _part(io: AnyIO) -> tuple[str, ...]:
    settings = ordeq_private.own_fields(io) | ordeq_private.load_options_of(io)
    return tuple(str(settings[name]) for name in _PARTS if settings.get(name) is not None)


def _path(path: str | os.PathLike[str]) -> str:
    return str(path) if "://" in str(path) else os.path.realpath(os.path.expanduser(path))  # noqa: PTH111


def _made_with(io: AnyIO) -> Hashable:
    fields = ordeq_private.own_fields(io)
    if isinstance(fields.get("path"), str | os.PathLike):
        fields["path"] = _path(fields["path"])
    return type(io), _plain(fields)


def _plain(settings: dict[str, object]) -> Hashable:
    """Simple values by value, and the rest, such as connections, by identity."""
    return frozenset(
        (name, value if isinstance(value, str | int | float | PurePath | None) else id(value))
        for name, value in settings.items()
    )


def _by_value(option: object) -> object:
    """Options such as `schema_overrides` are equal if their contents are."""
    if isinstance(option, dict):
        return {name: _by_value(value) for name, value in option.items()}
    return [_by_value(each) for each in option] if isinstance(option, list | tuple) else _plain({"": option})


def _name_different_tables(one: AnyIO, other: AnyIO) -> bool:
    ours, theirs = ordeq_private.own_fields(one), ordeq_private.own_fields(other)
    pairs = [(ours[name], theirs[name]) for name in ours.keys() & theirs.keys() - _HOW_NOT_WHAT]
    same_file = "path" in ours and "path" in theirs
    return same_file and any(isinstance(a, str) and isinstance(b, str) and a != b for a, b in pairs)


def _are_twins(one: AnyIO, other: AnyIO) -> bool:
    """For two IOs made with the same fields: a copy and its original, or two that name the same thing."""
    fields = ordeq_private.own_fields(one).values()
    if _part(one) != _part(other) or (ordeq_private.is_in_memory(one) and not fields):
        return False
    names_something = is_dataclass(one) and any(isinstance(value, str | PurePath) for value in fields)
    return names_something or ordeq_private.is_copy(one) or ordeq_private.is_copy(other)

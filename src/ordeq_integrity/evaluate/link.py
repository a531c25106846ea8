"""Ties one check's child to one of its parents: settles the types, and reads the parent's keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, times
from ordeq_integrity.evaluate.engines import INTERNAL, Frame
from ordeq_integrity.evaluate.key_types import Conversion, common_type, is_null, is_text, is_whole
from ordeq_integrity.evaluate.lookup import Lookup
from ordeq_integrity.evaluate.lookup.polars_lookup import PolarsLookup
from ordeq_integrity.evaluate.parent_keys import ParentKeys, ParentRows, names, read_parent
from ordeq_integrity.evaluate.source import Source

_AT = f"{INTERNAL}at_common"


@dataclass(frozen=True)
class ChildKey:
    """The child's side of a key. For a list column, `types` holds the type of its elements."""

    source: Source
    columns: tuple[str, ...]
    types: list[Any]
    list_column: str | None
    time: times.TimeColumn | None
    # The name under which `time` is added to the child's rows.
    at: str

    @property
    def at_type(self) -> Any | None:
        return self.time.dtype if self.time else None

    def is_blank(self, index: int) -> bool:
        name = self.columns[index]
        values = self.source.frame.select(name)
        values = values.explode(name) if name == self.list_column else values
        return engines.fetch(values.filter(~is_null(nw.col(name), self.types[index])).head(1)).is_empty()


@dataclass(frozen=True)
class Link:
    child: ChildKey
    conversions: list[Conversion]
    time: Any | None
    parent: ParentKeys
    notes: list[str]
    # Further parents whose keys are looked up together with this one's.
    others: Sequence[ParentKeys] = ()

    @cached_property
    def lookup(self) -> Lookup:
        return self.parent.lookup_with(self.others) if self.others else self.parent.lookup

    def with_keys(self, frame: Frame) -> tuple[Frame, list[str]]:
        """`frame` with the child's keys converted, and the names of those columns."""
        aliases = names("reference", len(self.conversions))
        parts = zip(self.conversions, self.child.columns, aliases, strict=True)
        return frame.with_columns(convert(engines.column(key)).alias(alias) for convert, key, alias in parts), aliases

    def flag(self, frame: Frame, name: str, among: Frame, *, at_the_time: bool) -> Frame:
        lookup = self.lookup
        is_categorical = len(self.child.types) == 1 and isinstance(self.child.types[0], nw.Categorical | nw.Enum)
        if is_categorical and isinstance(lookup, PolarsLookup) and self.time is None and not self.conversions[0].blank:
            return lookup.flag_categories(frame, self.child.columns[0], name)
        frame, keys = self.with_keys(frame)
        if self.time is None or not at_the_time:
            return lookup.flag(frame, keys, name).drop(*keys)
        at = nw.lit(None, self.time) if self.child.at_type is None else nw.col(self.child.at).cast(self.time)
        frame, among = (each.with_columns(at.alias(_AT)) for each in (frame, self.with_keys(among)[0]))
        return lookup.flag_valid(frame, keys, _AT, name, among).drop(*keys, _AT)


def merged(links: Sequence[Link]) -> list[Link]:
    """One link for all of a key's parents, where the child meets them all in the same types."""
    first, *rest = links
    alike = rest and all(link.conversions == first.conversions and link.time is None for link in links)
    return [replace(first, others=[link.parent for link in rest])] if alike else list(links)


@dataclass
class Linker:
    """Makes links, sharing a parent's keys and lookups between the checks that can."""

    _rows: dict[tuple[Any, ...], ParentRows] = field(default_factory=dict)
    _keys: dict[tuple[Any, ...], ParentKeys] = field(default_factory=dict)

    def link(self, rule: Rule, child: ChildKey, parent: Source, columns: Sequence[str]) -> Link:
        frame = child.source.frame
        # DuckDB relations may be on different connections, so their keys are shared only within one child.
        engine = child.source if frame.implementation.is_duckdb() else frame.implementation
        reading = (parent, tuple(columns), len(rule.keys), id(rule.parent_where), engine)
        if reading not in self._rows:
            self._rows[reading] = read_parent(parent, columns, rule, frame, None)
        return self._settle(rule, child, self._rows[reading])

    @classmethod
    def relink(cls, rule: Rule, link: Link, columns: Sequence[str], kept: Frame) -> Link:
        """The same link to what a quarantine leaves of the parent. Those keys are shared with no other check."""
        child = link.child
        rows = read_parent(link.parent.rows.source, columns, rule, child.source.frame, kept)
        return cls()._settle(rule, child, replace(rows, frame=engines.pin(rows.frame)))

    def _settle(self, rule: Rule, child: ChildKey, rows: ParentRows) -> Link:
        pairs = [_conversions(child, rows, index) for index in range(len(child.columns))]
        time = None
        if rule.valid_between:
            described = f"{child.source.name}.{rule.at} and {rows.source.name}.({', '.join(rule.valid_between)})"
            time = times.common_time(child.at_type, rows.bound_types, described)
        to_parent = tuple(pair[1] for pair in pairs)
        if (shared := (rows, to_parent, time)) not in self._keys:
            self._keys[shared] = ParentKeys(rows, to_parent, time, child.source)
        notes = [note for index in range(len(pairs)) if (note := _mismatch(child, rows, index))]
        return Link(child, [pair[0] for pair in pairs], time, self._keys[shared], notes)


def _conversions(child: ChildKey, rows: ParentRows, index: int) -> tuple[Conversion, Conversion]:
    ours, theirs = child.types[index], rows.types[index]
    if (common := common_type(ours, theirs)) is not None:
        return Conversion(ours, common), Conversion(theirs, common)
    if rows.is_empty or child.is_blank(index):
        return Conversion(ours, nw.Int64(), blank=True), Conversion(theirs, nw.Int64(), blank=True)
    raise DeclarationError(f"{_both_types(child, rows, index)}, and the two have no exact comparison; cast one of them")


def _mismatch(child: ChildKey, rows: ParentRows, index: int) -> str | None:
    ours, theirs = child.types[index], rows.types[index]
    if ours.is_float() and theirs.is_float() and ours != theirs:
        consequence = "fractions such as 0.1 differ between them"
    elif (is_text(ours) and is_whole(theirs)) or (is_whole(ours) and is_text(theirs)):
        consequence = "they were compared as plain decimal text, but a join on them needs a cast"
    else:
        return None
    if rows.is_empty or child.is_blank(index):
        return None
    return f"type mismatch: {_both_types(child, rows, index)}; {consequence}"


def _both_types(child: ChildKey, rows: ParentRows, index: int) -> str:
    return (
        f"{child.source.name}.{child.columns[index]} is {child.types[index]} "
        f"but {rows.source.name}.{rows.columns[index]} is {rows.types[index]}"
    )

"""The two sides of a key: the rows of the child and of a parent that count, with their keys cast to one type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError, reading_table
from ordeq_integrity.measure import tables, times
from ordeq_integrity.measure.frame import (
    Conversion,
    Frame,
    Uuid,
    collect,
    common_type,
    is_null,
    is_text,
    is_whole,
    numbered_names,
    with_converted,
    wrap,
)
from ordeq_integrity.measure.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.measure.lookup.in_memory import MemoryLookup
from ordeq_integrity.measure.polars_unstable import collect_every_column
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.records import cached_property, replace

MOST_KEYS_MOVED = 5_000_000
# A parent on another engine with at most this many keys is fetched, even if the child has fewer.
_FEW_KEYS = 100_000


class ChildKey(Struct, frozen=True, eq=False):
    source: Source
    # The rows that `where` selects.
    rows: Frame
    columns: Sequence[str]
    labels: Sequence[str]
    # For a list column, the type of its elements.
    types: Sequence[Any]
    list_column: str | None
    time: times.TimeColumn | None
    compares_exactly: bool

    @property
    def at_type(self) -> Any | None:
        return self.time.dtype if self.time else None

    @property
    def columns_read(self) -> list[str]:
        return list(dict.fromkeys([*self.columns, *([self.time.name] if self.time else [])]))

    def null_parts(self) -> list[nw.Expr]:
        return [is_null(nw.col(name), dtype) for name, dtype in zip(self.columns, self.types, strict=True)]

    def references(self, frame: Frame) -> Frame:
        """Return one row for each key that a row refers to. A list gives one row for each distinct element."""
        if (name := self.list_column) is None:
            return frame
        if isinstance(dtype := frame.collect_schema()[name], nw.Array):
            frame = frame.with_columns(nw.col(name).cast(nw.List(dtype.inner)))
        frame = frame.filter((nw.col(name).list.len() > 0).fill_null(True))
        return frame.with_columns(nw.col(name).list.unique()).explode(name)

    def is_blank(self, index: int) -> bool:
        """Return whether this part of the key is null in every row. Its type then does not matter."""
        values = self.references(self.rows.select(self.columns)).select(self.columns[index])
        return tables.is_empty(values.filter(~self.null_parts()[index]))


def child_key(rule: Rule, source: Source) -> ChildKey:
    rows = source.open_as_declared(rule.child_parts, rule.where, "where")
    rows = rows.filter(source.is_data(rows)) if source.members else rows
    columns, labels = [source.column(part) for part in rule.keys], [source.label(part) for part in rule.keys]
    schema, adapter = rows.collect_schema(), tables.adapter_of(rows)
    lists = {
        name: label for name, label in zip(columns, labels, strict=True) if isinstance(schema[name], nw.List | nw.Array)
    }
    if len(lists) > 1:
        raise DeclarationError(f"a key can have one list column, but {source.name} has {' and '.join(lists.values())}")
    if lists and rule.known is not None:
        raise DeclarationError("known= cannot tell which element of a list to accept; give a limit instead")
    types, exact = adapter.key_types(columns, [getattr(schema[name], "inner", schema[name]) for name in columns])
    time = times.time_column(rows, source.column(rule.at), f"{source.name}.{rule.at}") if rule.at else None
    if rule.grace is not None and time and time.dtype is not None and time.dtype.is_integer():
        raise DeclarationError(f"grace needs a date or time, but {source.name}.{rule.at} is {time.dtype}")
    return ChildKey(source, rows, columns, labels, types, next(iter(lists), None), time, exact)


class Parent(Struct, frozen=True, eq=False, dict=True):
    source: Source
    # The rows that count as parents, and the same with their numbers. Numbering makes Polars list a folder again, so
    # the keys never come from those: they could be in a file that the nodes do not get.
    rows: Frame
    numbered_rows: Frame
    # The key columns, and the user's names for them.
    columns: Sequence[str]
    labels: Sequence[str]
    bounds: Sequence[times.TimeColumn]
    # The casts to the shared types.
    from_child: Sequence[Conversion]
    from_parent: Sequence[Conversion]
    time: Any | None
    # Whether Polars would match the two sides' keys exactly as their own engines do.
    compares_exactly: bool
    # Known only for a child in memory.
    child_rows: int | None
    # Whether to cache the keys in the engine, because `rows` is a slow query.
    pinned: bool = False

    @property
    def written(self) -> list[str]:
        """The columns of `keys` that hold the parent's own values."""
        return numbered_names("written", len(self.columns))

    @property
    def converted(self) -> list[str]:
        """The columns of `keys` that hold the values in the shared types."""
        return numbered_names("key", len(self.columns))

    def with_rows(self, rows: Frame, *, pinned: bool = False) -> Parent:
        return replace(self, rows=rows, numbered_rows=rows, pinned=pinned)

    @cached_property
    def keys_in_engine(self) -> Frame:
        rows = self.rows
        for bound, alias in zip(self.bounds, (VALID_FROM, VALID_TO), strict=False):
            rows = bound.add(rows, alias).with_columns(times.as_bound(nw.col(alias), bound, self.time).alias(alias))
        if self.bounds and self.bounds[1].lifetime:
            # A lifetime cannot be counted from an open start.
            rows = rows.filter(~nw.col(VALID_FROM).is_null())
        rows = with_converted(rows, zip(self.from_parent, self.columns, self.converted, strict=True))
        for column, convert in zip(self.columns, self.from_parent, strict=True):
            # `drop_nulls` is much quicker to plan than a filter, but does not see NaN.
            rows = (
                rows.filter(~is_null(nw.col(column), convert.source))
                if convert.source.is_float()
                else rows.drop_nulls(column)
            )
        keys = rows.select(
            *(nw.col(column).alias(written) for column, written in zip(self.columns, self.written, strict=True)),
            *self.converted,
            *(VALID_FROM, VALID_TO)[: len(self.bounds)],
        )
        return tables.as_compared(tables.pin(keys) if self.pinned else keys, [*self.written, *self.converted])

    @cached_property
    def _held(self) -> Any:
        """The keys as a Polars frame, or None if there are too many or Polars would compare them differently."""
        adapter, most = self.source.adapter, self.source.adapter.traits.most_keys_held
        if not (most and (self.compares_exactly or adapter.traits.is_local)):
            return None
        with reading_table(self.source.name):
            if adapter.in_memory:
                return collect(self.keys_in_engine.to_native(), adapter.height())
            held = self._fetch(self.keys_in_engine.head(most + 1))
        return held if held.height <= most else None

    def _fetch(self, keys: Frame) -> pl.DataFrame:
        """Fetch keys in a way that notices a malformed row in the parent's file."""
        return collect_every_column(keys.to_native()) if self.source.may_be_malformed else tables.fetch(keys)

    @property
    def is_held(self) -> bool:
        """Whether the keys are held in memory. The first call reads them."""
        return self._held is not None

    @cached_property
    def keys(self) -> Frame:
        """The `written` and `converted` keys and any bounds, without null keys. They are in memory if they are held."""
        return wrap(self._held) if self.is_held else self.keys_in_engine

    def written_keys(self, most: int) -> pl.DataFrame:
        """Return all keys if they are in memory already, or else the first `most`."""
        keys = self._held if self.is_held else tables.fetch(self.keys.select(self.written).head(most))
        return pl.DataFrame([keys[name] for name in self.written])

    @cached_property
    def held_lookup(self) -> MemoryLookup:
        return self._in_memory(self._held)

    def prepare_lookup(self) -> None:
        if self.is_held:
            self.held_lookup.prepare()

    def _in_memory(self, keys: Any) -> MemoryLookup:
        keys = pl.DataFrame([column for column in keys if column.name not in self.written])
        keys = keys.drop_nulls(self.converted) if self._loses_keys else keys
        many_lookups = (self.child_rows or keys.height) >= keys.height
        # Only a child in memory may be joined. For any other, a filter can be pushed into the scan and a join cannot.
        return MemoryLookup(keys, self.converted, many_lookups=many_lookups, may_join=self.child_rows is not None)

    @property
    def _loses_keys(self) -> bool:
        return not all(conversion.is_identity for conversion in self.from_parent)

    @property
    def known_unique(self) -> bool:
        return self.is_held and not self._loses_keys and self.held_lookup.known_unique

    def lookup_in_memory(self, child: Frame, columns: Sequence[str]) -> MemoryLookup:
        """Return a lookup that has at least the keys to which these converted columns of `child` refer."""
        return self.held_lookup if self.is_held else self._in_memory(self._fetch_for(child, columns))

    def _fetch_for(self, child: Frame, columns: Sequence[str]) -> Any:
        """Fetch at least the keys that the child refers to. If the child has fewer keys, send those to the parent."""
        keys = self.keys_in_engine
        with reading_table(self.source.name):
            if (count := tables.height(keys.head(MOST_KEYS_MOVED + 1))) <= _FEW_KEYS:
                return tables.fetch(keys)
        referred = child.select(nw.col(old).alias(new) for old, new in zip(columns, self.converted, strict=True))
        wanted = tables.fetch(referred.drop_nulls().unique().head(count))
        if wanted.height < count:
            # A UUID is text in Polars, so it is sent as text.
            casts = zip(self.converted, self.from_parent, strict=True)
            uuids = [name for name, cast in casts if isinstance(cast.target, Uuid)]
            keys = keys.with_columns(nw.col(*uuids).cast(nw.String)) if uuids else keys
            keys = keys.join(adapter_of(keys).take_in(wanted), on=self.converted, how="semi")
        elif count > MOST_KEYS_MOVED and not adapter_of(child).can_join(adapter_of(keys)):
            raise DeclarationError(
                f"{self.source.name} is on another engine or connection than the child, and both have more than "
                f"{MOST_KEYS_MOVED:,} keys, which is too many to copy; load both tables with the same engine"
            )
        with reading_table(self.source.name):
            return self._fetch(keys)


def bind_parent(rule: Rule, child: ChildKey, source: Source, shared: dict[Any, Parent]) -> Parent:
    """Choose the types in which the two sides compare. Checks that choose the same share one `Parent`."""
    with reading_table(source.name):
        rows = source.open_as_declared(rule.parent_parts, rule.parent_where, "parent_where", numbered=False)
        numbered = rows if source.adapter.in_memory else source.open(rule.parent_parts, rule.parent_where)
        columns, schema = [source.column(part) for part in rule.parent_keys], rows.collect_schema()
        labels, adapter = [source.label(part) for part in rule.parent_keys], adapter_of(rows)
        bounds = [times.time_column(rows, source.column(n), f"{source.name}.{n}") for n in rule.bound_columns]
        types, exact = adapter.key_types(columns, [schema[column] for column in columns])
        pairs = [
            _conversions(child, index, dtype, rows, column, f"{source.name}.{label}")
            for index, (column, label, dtype) in enumerate(zip(columns, labels, types, strict=True))
        ]
        exact = exact and child.compares_exactly
    time = None
    if rule.valid_between:
        described = f"{child.source.name}.{rule.at} and {source.name}.({', '.join(rule.bound_columns)})"
        time = times.common_time(child.at_type, [bound.dtype for bound in bounds], described)
        bounds = times.start_and_end(rule, bounds, described)
    from_child, from_parent = zip(*pairs, strict=True)
    child_rows = child.source.adapter.height() if child.source.adapter.in_memory else None
    parent = Parent(source, rows, numbered, columns, labels, bounds, from_child, from_parent, time, exact, child_rows)
    sameness = (source, *columns, id(rule.parent_where), rule.valid_between, rule.closed, *pairs, time, exact)
    return shared.setdefault(sameness, parent)


def _conversions(
    child: ChildKey, index: int, theirs: Any, rows: Frame, column: str, described: str
) -> tuple[Conversion, Conversion]:
    ours = child.types[index]
    if isinstance(ours, Uuid) and isinstance(theirs, Uuid) and adapter_of(rows).can_join(adapter_of(child.rows)):
        # The engine joins UUIDs much faster than their text.
        return Conversion(ours, ours), Conversion(theirs, theirs)
    if ours == theirs == nw.String and not (child.compares_exactly or child.list_column):
        keys = adapter_of(child.rows.select(child.columns[index]))
        if problem := adapter_of(rows.select(column)).join_problem(keys):
            raise DeclarationError(f"{child.source.name}.{child.labels[index]} and {described} {problem}")
    if (common := common_type(ours, theirs)) is not None:
        return Conversion(ours, common), Conversion(theirs, common)
    if tables.is_empty(rows.select(column).filter(~is_null(nw.col(column), theirs))) or child.is_blank(index):
        return Conversion(ours, nw.Int64(), blank=True), Conversion(theirs, nw.Int64(), blank=True)
    raise DeclarationError(
        f"{child.source.name}.{child.labels[index]} is {ours} but {described} is {theirs}, "
        "and the two have no exact comparison; cast one of them"
    )


def type_mismatches(child: ChildKey, parent: Parent) -> list[str]:
    """Return hints about key types that a check can compare, but on which the user's own join would go wrong."""
    notes = []
    for index, (ours, conversion) in enumerate(zip(child.types, parent.from_parent, strict=True)):
        theirs = conversion.source
        other = theirs if is_text(ours) else ours
        if ours.is_float() and theirs.is_float() and ours != theirs:
            consequence = "fractions such as 0.1 differ between them"
        elif (is_text(ours) or is_text(theirs)) and (is_whole(other) or other in (nw.Date, nw.Binary)):
            form = {nw.Date(): "ISO", nw.Binary(): "UUID"}.get(other, "plain decimal")
            consequence = f"they were compared as {form} text, but a join on them needs a cast"
        else:
            continue
        if not (tables.is_empty(parent.keys) or child.is_blank(index)):
            notes.append(
                f"type mismatch: {child.source.name}.{child.labels[index]} is {ours} but "
                f"{parent.source.name}.{parent.labels[index]} is {theirs}; {consequence}"
            )
    return notes

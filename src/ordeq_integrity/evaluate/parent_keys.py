"""A parent's keys, in the types and on the engine in which a child's keys meet them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, times
from ordeq_integrity.evaluate.engines import INTERNAL, Frame
from ordeq_integrity.evaluate.key_types import Conversion, type_of
from ordeq_integrity.evaluate.lookup import Lookup, lookup_in
from ordeq_integrity.evaluate.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import UnreadableError
from ordeq_integrity.text import cause_of

_COUNTS = f"{INTERNAL}counts"


@contextmanager
def reading(source: Source) -> Iterator[None]:
    """Name the table in whatever an engine raises about it."""
    try:
        yield
    except (DeclarationError, UnreadableError):
        raise
    except engines.FAULTS as error:
        raise UnreadableError(source.name, error) from error


def marked(frame: Frame, condition: Any, name: str, option: str, table: str) -> Frame:
    try:
        return engines.mark(frame, condition, name)
    except Exception as error:
        raise DeclarationError(f"{option} cannot be applied to {table}: {cause_of(error)}") from error


def names(kind: str, count: int) -> list[str]:
    return [f"{INTERNAL}{kind}_{index}" for index in range(count)]


@dataclass(frozen=True, eq=False)
class ParentRows:
    """The rows of a parent that count: its keys as written, none null, and the bounds of its versions."""

    source: Source
    columns: tuple[str, ...]
    frame: Frame
    types: list[Any]
    bound_types: list[Any | None]

    @property
    def written(self) -> list[str]:
        return names("written", len(self.columns))

    @cached_property
    def is_empty(self) -> bool:
        return engines.fetch(self.frame.head(1)).is_empty()


def counting_rows(source: Source, rule: Rule, frame: Frame) -> Frame:
    """The rows of `frame`, which are rows of `source`, that `parent_where` selects."""
    if rule.parent_where is None:
        return frame
    return marked(frame, rule.parent_where, _COUNTS, "parent_where", source.name).filter(nw.col(_COUNTS))


def read_parent(source: Source, columns: Sequence[str], rule: Rule, child: Frame, kept: Frame | None) -> ParentRows:
    """`columns` are the keys, then any bounds. `kept` is what a quarantine leaves of the parent."""
    keys, bounds = tuple(columns[: len(rule.keys)]), columns[len(rule.keys) :]
    with reading(source):
        if kept is None and rule.parent_where is None:
            frame = source.parent_frame
        else:
            frame = counting_rows(source, rule, source.frame if kept is None else kept).select(*set(columns))
            frame = source.pin(frame)
        if not engines.can_join(frame, child):
            frame = engines.wrap(engines.fetch_to_move(frame.select(*set(columns)), source.name))
        schema = frame.collect_schema()
        types = [type_of(frame, key, schema[key]) for key in keys]
        bound_types = []
        for bound, alias in zip(bounds, (VALID_FROM, VALID_TO), strict=False):
            time = times.time_column(frame, source.name, bound)
            frame = time.add(frame, alias)
            bound_types.append(time.dtype)
        written = names("written", len(keys))
        frame = frame.select(
            *(engines.column(key).alias(alias) for key, alias in zip(keys, written, strict=True)),
            *(VALID_FROM, VALID_TO)[: len(bounds)],
        )
        frame = frame.drop_nulls(written)
        for alias in (alias for alias, dtype in zip(written, types, strict=True) if dtype.is_float()):
            frame = frame.filter(~nw.col(alias).is_nan())
        return ParentRows(source, keys, engines.pin_on_polars(frame), types, bound_types)


class ParentKeys:
    """Parent rows with their keys converted, on the child's engine."""

    def __init__(self, rows: ParentRows, conversions: Sequence[Conversion], time: Any | None, child: Source) -> None:
        self.rows = rows
        self.conversions = conversions
        self.converted = names("key", len(conversions))
        self._loses_keys = not all(conversion.is_identity for conversion in conversions)
        self._child_rows = len(child.native) if child.in_memory else None
        self._child = child.frame
        # On the engine where the parent was read.
        self.frame = rows.frame.with_columns(
            *(
                convert(nw.col(written)).alias(alias)
                for convert, written, alias in zip(conversions, rows.written, self.converted, strict=True)
            ),
            *(
                times.as_bound(nw.col(bound), dtype, time).alias(bound)
                for bound, dtype in zip((VALID_FROM, VALID_TO), rows.bound_types, strict=False)
            ),
        )

    def beside_child(self, frame: Frame) -> Frame:
        return frame if engines.can_join(frame, self._child) else engines.move(engines.fetch(frame), self._child)

    @cached_property
    def lookup(self) -> Lookup:
        return self.lookup_with([])

    def lookup_with(self, others: Sequence[ParentKeys]) -> Lookup:
        """One lookup among these keys and those of other parents, which must have the same types."""
        keys = [parent.frame.drop(*parent.rows.written) for parent in (self, *others)]
        frames = [
            self.beside_child(frame.drop_nulls(self.converted) if parent._loses_keys else frame)
            for frame, parent in zip(keys, (self, *others), strict=True)
        ]
        return lookup_in(nw.concat(frames) if others else frames[0], self.converted, self._child_rows)

    @property
    def known_unique(self) -> bool:
        return not self._loses_keys and self.lookup.known_unique

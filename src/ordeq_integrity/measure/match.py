"""Decides which rows of a child are orphans, and why. The same code runs on every engine."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial, reduce
from operator import and_, or_
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.rule import Part, Rule
from ordeq_integrity.measure import tables, times
from ordeq_integrity.measure.frame import INTERNAL, Frame, is_text, numbered_names, with_converted
from ordeq_integrity.measure.key_sides import ChildKey, Parent
from ordeq_integrity.measure.lookup.by_join import Lookup
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.tables import adapter_of, as_compared
from ordeq_integrity.records import replace
from ordeq_integrity.result.fields import NO_SUCH_KEY, NOT_VALID, NULL_KEY, PENDING, SET_ASIDE

REASON = "reason"
_AT, _IDENTITY = "at", "identity"

# Takes references (rows with one key each), and the same references without any joins: see `Lookup.flag_valid`.
# Returns a condition, and the references with the columns that the condition needs.
_ReferenceTest = Callable[[Frame, Frame], tuple[Frame, nw.Expr]]


class Scan(Struct, frozen=True):
    rows: int
    # None if every null key is an orphan. Null keys are then counted among the orphans.
    nulls: int | None
    orphan_count: int
    # The orphans' whole rows. They are cached (`is_held`) or, if there are too many, a query.
    orphans: Frame
    is_held: bool
    # The orphans' key columns, if they are in memory already.
    keys: pl.DataFrame | None = None
    # If clean files were skipped: how many of `rows` were read, and the sum of `measure` over all of them.
    rows_scanned: int | None = None
    total_measure: int | float | Decimal | None = None
    # The rows that are left out because `where` gives null for them.
    where_nulls: int = 0


class Executor(Struct, frozen=True):
    """How a check runs: in Polars, or in the child's own engine."""

    is_local: bool
    # Returns a lookup in the parent's keys for these columns of the rows, which are in the parent's types.
    lookup: Callable[[Parent, Frame, Sequence[str]], Lookup]
    # Counts the rows and finds the orphans, for checks that have the same child and the same `where`.
    scan: Callable[[Sequence[Match]], list[Scan]]


class Match(Struct, frozen=True, eq=False):
    """A check, bound to the columns and types of its tables."""

    check: Check
    # Several matches add their flags to one frame, so each has a number.
    number: int
    executor: Executor
    key: ChildKey
    # The parents after quarantine, and before it.
    parents: Sequence[Parent]
    original_parents: Sequence[Parent]

    @property
    def rule(self) -> Rule:
        return self.check.rule

    @property
    def child(self) -> Source:
        return self.check.child

    @property
    def nulls(self) -> str:
        return self.check.declared.nulls

    @property
    def orphan_flag(self) -> str:
        return f"orphan_{self.number}"

    @property
    def null_flag(self) -> str:
        return f"null_{self.number}"

    @property
    def selected_flag(self) -> str:
        return f"{INTERNAL}selected_{self.number}"

    def orphans(self, rows: Frame) -> Frame:
        """Return the orphans among `rows`. A plain key makes this a filter, which an engine can push into its scan."""
        if self.key.list_column or self.rule.valid_between:
            return self.flag(rows).filter(nw.col(self.orphan_flag))
        rows = self.needing_parent(rows)
        for parent in self.parents:
            rows, columns = self.in_types_of(parent, rows)
            rows = self.executor.lookup(parent, rows, columns).lacking(rows, columns)
        return rows

    def needing_parent(self, rows: Frame) -> Frame:
        """Leave out the rows whose null key needs no parent. Do not use this for list keys."""
        return rows if self.nulls == "fail" else rows.filter(~self._is_exempt())

    @property
    def is_plain(self) -> bool:
        """Whether an orphan whose key has no null can only have the reason NO_SUCH_KEY."""
        has_other_reasons = self.rule.valid_between or self.lost_parents or self.rule.grace is not None
        return not (has_other_reasons or self.key.list_column or any(dtype.is_float() for dtype in self.key.types))

    def flag(self, rows: Frame, unjoined: Frame | None = None) -> Frame:
        """Add `orphan_flag` and `null_flag`. `unjoined` is `rows` without the flags of other matches."""
        if self._can_search_lists:
            lookup = self.parents[0].held_lookup
            rows = lookup.flag_lists(rows, self.key.columns[0], self.orphan_flag, self.null_flag)
            with_nulls = nw.col(self.orphan_flag) | nw.col(self.null_flag)
            return rows.with_columns(with_nulls) if self.nulls == "fail" else rows
        unjoined = rows if unjoined is None else unjoined
        rows, null = self._any_reference(rows, unjoined, self._has_null_part, self.null_flag)
        rows, orphan = self._any_reference(rows, unjoined, self._is_orphan, self.orphan_flag)
        return rows.with_columns(null.alias(self.null_flag), orphan.alias(self.orphan_flag))

    def with_null_keys(self, rows: Frame) -> Frame:
        if self.key.list_column:
            return self.flag(rows).filter(nw.col(self.null_flag))
        return rows.filter(reduce(or_, self.key.null_parts()))

    def needs_parent(self, rows: Frame) -> tuple[Frame, nw.Expr]:
        """Return the rows, and a condition that is true if a row's key needs a parent."""
        test: _ReferenceTest = lambda references, _: (references, ~self._is_exempt())  # noqa: E731
        return self._any_reference(rows, rows, test, f"needs_{self.number}")

    def explain(self, orphans: Frame) -> Frame:
        """Add REASON to orphans."""
        tests: dict[str, _ReferenceTest] = {}
        if self.nulls != "allow":
            tests[NULL_KEY] = lambda references, _: (
                references,
                reduce(or_, self.key.null_parts()) & ~self._is_exempt(),
            )
        if self.rule.valid_between or self.lost_parents:
            tests[NO_SUCH_KEY] = partial(self._is_missing, parents=self.original_parents, at_the_time=False)
        if self.rule.valid_between and self.lost_parents:
            tests[NOT_VALID] = partial(self._is_missing, parents=self.original_parents, at_the_time=True)
        if self.lost_parents:
            reason = nw.lit(SET_ASIDE)
        else:
            reason = nw.lit(NOT_VALID if self.rule.valid_between else NO_SUCH_KEY)
        unjoined = orphans = (
            orphans.drop(*numbered_names("reason", len(tests)), strict=False) if self.key.list_column else orphans
        )
        for number, (text, test) in enumerate(reversed(tests.items())):
            orphans, condition = self._any_reference(orphans, unjoined, test, flag := f"reason_{number}")
            orphans = orphans.with_columns(condition.alias(flag))
            reason = nw.when(nw.col(flag)).then(nw.lit(text)).otherwise(reason)
        orphans = orphans.with_columns(reason.alias(REASON))
        if self.rule.grace is None or self.key.time is None:
            return orphans
        young = times.is_young(nw.col(_AT), self.key.at_type, self.rule.grace)
        may_arrive = young & nw.col(REASON).is_in([NO_SUCH_KEY, NOT_VALID])
        reason = nw.when(may_arrive).then(nw.lit(PENDING)).otherwise(nw.col(REASON))
        return self.key.time.add(orphans, _AT).with_columns(reason.alias(REASON))

    @property
    def lost_parents(self) -> bool:
        return any(now is not then for now, then in zip(self.parents, self.original_parents, strict=True))

    def in_types_of(self, parent: Parent, rows: Frame, *, always_copy: bool = False) -> tuple[Frame, list[str]]:
        """Cast the key to the types that it shares with `parent`. Return the rows and the names of those columns.

        Without `always_copy`, the key's own columns are used if a lookup can take them as they are.
        """
        conversions = parent.from_child
        is_lone_text = len(conversions) == 1 and is_text(conversions[0].source) and not parent.time
        # A lookup in memory is faster on a categorical column than on its text.
        as_categories = is_lone_text and not conversions[0].blank and self.executor.is_local and parent.is_held
        is_unchanged = self.key.compares_exactly and all(conversion.is_identity for conversion in conversions)
        if not always_copy and (as_categories or is_unchanged):
            return rows, list(self.key.columns)
        aliases = numbered_names("reference", len(conversions))
        converted = with_converted(rows, zip(conversions, self.key.columns, aliases, strict=True))
        return as_compared(converted, aliases), aliases

    def missing_elements(self, orphans: Frame) -> Frame:
        """For a list key, return one row for each element that has no parent."""
        elements = self.key.references(orphans)
        elements, is_orphan = self._is_orphan(elements, elements)
        return elements.filter(is_orphan)

    def _is_orphan(self, references: Frame, unjoined: Frame) -> tuple[Frame, nw.Expr]:
        return self._is_missing(references, unjoined, self.parents, at_the_time=True)

    def _has_null_part(self, references: Frame, unjoined: Frame) -> tuple[Frame, nw.Expr]:
        return references, reduce(or_, self.key.null_parts())

    def _is_missing(
        self, references: Frame, unjoined: Frame, parents: Sequence[Parent], *, at_the_time: bool
    ) -> tuple[Frame, nw.Expr]:
        flags = numbered_names(f"found_{self.number}", len(parents))
        references = references.drop(*flags, strict=False)
        for parent, flag in zip(parents, flags, strict=True):
            (references, columns), (plain, _) = self.in_types_of(parent, references), self.in_types_of(parent, unjoined)
            lookup = self.executor.lookup(parent, plain, columns)
            if parent.time is None or not at_the_time:
                references = lookup.flag(references, columns, flag)
            else:
                references = lookup.flag_valid(
                    self._timed(references, parent), columns, _AT, flag, self._timed(plain, parent)
                )
        return references, ~reduce(or_, map(nw.col, flags)) & ~self._is_exempt()

    def _timed(self, rows: Frame, parent: Parent) -> Frame:
        assert self.key.time
        assert parent.time
        return self.key.time.add(rows, _AT).with_columns(nw.col(_AT).cast(parent.time))

    def _is_exempt(self) -> nw.Expr:
        """Return a condition that is true for the keys that need no parent."""
        if self.nulls == "fail":
            # Always false. Narwhals does not accept a plain literal as a filter.
            return nw.col(self.key.columns[0]).is_null() & nw.lit(False)
        return reduce(or_ if self.nulls == "allow" else and_, self.key.null_parts())

    def _any_reference(self, rows: Frame, unjoined: Frame, test: _ReferenceTest, name: str) -> tuple[Frame, nw.Expr]:
        """Apply `test` to each row, or to any element of its list key. This may add a column called `name`."""
        if self.key.list_column is None:
            return test(rows, unjoined)
        # Spark's rows have no number, so a row is identified by its values.
        columns = self.key.columns_read
        unpacked = self.key.references(adapter_of(unjoined.select(columns)).identity(columns, _IDENTITY))
        references, condition = test(unpacked, unpacked)
        met = adapter_of(references.filter(condition).select(_IDENTITY)).lookup([_IDENTITY])
        return met.flag(adapter_of(rows).identity(columns, _IDENTITY), [_IDENTITY], name).drop(_IDENTITY), nw.col(name)

    @property
    def _can_search_lists(self) -> bool:
        """Whether the key is one list column that Polars can search without exploding it."""
        parent, *others = self.parents
        if others or list(self.key.columns) != [self.key.list_column] or not self.executor.is_local:
            return False
        return parent.is_held and parent.from_child[0].is_identity and parent.time is None


def selected_rows(matches: Sequence[Match], *, numbered: bool = True) -> Frame:
    """Open the rows that `where` selects, for matches that have the same child and the same `where`."""
    if numbered and len(matches) == 1:
        return matches[0].key.rows
    child, parts = matches[0].child, [part for match in matches for part in match.rule.child_parts]
    rows = child.open(parts, matches[0].rule.where, numbered=numbered)
    return rows.filter(child.is_data(rows)) if child.members else rows


def scan_child(matches: Sequence[Match]) -> list[Scan]:
    """Scan for matches that have the same child and the same `where`."""
    first = matches[0]
    scans = first.executor.scan(matches)
    if first.rule.where is None:
        return scans
    count = tables.height(with_null_where(first, numbered=False))
    return [replace(scan, where_nulls=count) for scan in scans]


def with_null_where(match: Match, *, numbered: bool) -> Frame:
    """Open the rows for which `where` is neither true nor false."""
    child, where = match.child, match.rule.where
    # Polars can skip files only for a filter on the table's own columns.
    if isinstance(where, str):
        rows = child.open([], f"({where}\n) is null", numbered=numbered)
    elif isinstance(where, pl.Expr | nw.Expr):
        rows = child.open([], where.is_null(), numbered=numbered)
    else:
        rows = child.open([], conditions={match.selected_flag: where}, numbered=numbered)
        rows = rows.filter(nw.col(match.selected_flag).is_null())
    return rows.filter(child.is_data(rows)) if child.members else rows


def flag_all(
    child: Source, matches: Sequence[Match], parts: Sequence[Part] = (), more: Mapping[str, Any] | None = None
) -> Frame:
    """Return all the child's rows, with each match's `orphan_flag` and `selected_flag`, and `parts` and `more`."""
    conditions = {match.selected_flag: match.rule.where for match in matches if match.rule.where is not None}
    parts = [*parts, *(part for match in matches for part in match.rule.child_parts)]
    whole = rows = child.open(parts, conditions=conditions | dict(more or {}))
    for match in matches:
        flag = match.selected_flag
        selected = (nw.col(flag).fill_null(False) if flag in conditions else nw.lit(True)) & child.is_data(whole)
        rows = match.flag(rows, whole).with_columns(selected.alias(flag), nw.col(match.orphan_flag) & selected)
    return rows

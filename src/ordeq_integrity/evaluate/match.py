"""The rule itself: which rows of a child are orphans, and why."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial, reduce
from operator import and_, or_

import narwhals.stable.v2 as nw

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, times
from ordeq_integrity.evaluate.engines import INTERNAL, Frame
from ordeq_integrity.evaluate.key_types import has_key, is_null, type_of
from ordeq_integrity.evaluate.link import ChildKey, Link, Linker, merged
from ordeq_integrity.evaluate.lookup import lookup_in
from ordeq_integrity.evaluate.lookup.polars_lookup import flag_elements
from ordeq_integrity.evaluate.parent_keys import marked, reading
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import Task
from ordeq_integrity.result import NO_SUCH_KEY, NOT_VALID, NULL_KEY, PENDING, SET_ASIDE

REASON = f"{INTERNAL}reason"
_IDENTITY = f"{INTERNAL}identity"

# Given references (rows with one key each), gives them back with whatever columns its condition needs.
# The second frame holds the same references without any joins: see `Lookup.flag_valid`.
Test = Callable[[Frame, Frame], tuple[Frame, nw.Expr]]


class Match:
    """One task, bound to its tables. Several matches add their columns to one frame, so each has its own prefix."""

    def __init__(self, task: Task, number: int) -> None:
        self.task = task
        self.rule = rule = task.rule
        self.child = task.child
        self._prefix = f"{INTERNAL}{number}_"
        self.orphan = f"{self._prefix}orphan"
        self.null = f"{self._prefix}null"
        self.selected = None if rule.where is None and not self.child.members else f"{self._prefix}selected"
        with reading(self.child):
            self._columns = self.child.use(rule.child_columns, as_parent=False, filtered=self.selected is not None)
        self.parent_columns = {parent: self._use_parent(parent) for parent in task.parents}
        self.links: list[Link] = []
        self._original_links: list[Link] = []

    def _use_parent(self, parent: Source) -> tuple[str, ...]:
        if parent.before is not None:
            self._use_parent(parent.before)
        with reading(parent):
            return parent.use(self.rule.parent_columns, as_parent=True, filtered=self.rule.parent_where is not None)

    def bind(self, linker: Linker) -> None:
        """Read the parents. Called once every check has said which columns it uses."""
        with reading(self.child):
            self._with_selected(self.child.frame)
            for parent, columns in self.parent_columns.items():
                self.links.append(linker.link(self.rule, self.key, parent, columns))
                before = parent.before and linker.link(self.rule, self.key, parent.before, columns)
                self._original_links.append(before or self.links[-1])

    @cached_property
    def key(self) -> ChildKey:
        child, columns = self.child, self._columns[: len(self.rule.keys)]
        lists = [name for name in columns if isinstance(child.schema[name], nw.List | nw.Array)]
        if len(lists) > 1:
            raise DeclarationError(f"a key can have one list column, but {child.name} has {' and '.join(lists)}")
        types = [child.schema[name].inner if name in lists else child.schema[name] for name in columns]
        types = [type_of(child.frame, name, dtype) for name, dtype in zip(columns, types, strict=True)]
        time = times.time_column(child.frame, child.name, self._columns[-1]) if self.rule.at else None
        if self.rule.grace is not None and time and time.dtype is not None and time.dtype.is_integer():
            raise DeclarationError(f"grace needs a date or time, but {child.name}.{time.name} is {time.dtype}")
        return ChildKey(child, columns, types, lists[0] if lists else None, time, f"{self._prefix}at")

    def flag(self, frame: Frame) -> Frame:
        """Add the columns `selected`, `null` and `orphan` to rows of the child."""
        frame = self._timed(self._with_selected(frame))
        if self._is_plain_list:
            lookups = [link.lookup for link in merged(self.links)]
            frame = flag_elements(frame, self.key.columns[0], lookups, self.orphan, self.null)
            null, orphan = nw.col(self.null), nw.col(self.orphan)
            orphan = orphan | null if self.rule.nulls == "fail" else orphan
        else:
            frame, null = self._meets(frame, self._plain, lambda rows, _: (rows, self._null_parts(or_)), self.null)
            frame, orphan = self._meets(frame, self._plain, self.unresolved, self.orphan)
        if self.selected:
            null, orphan = null & nw.col(self.selected), orphan & nw.col(self.selected)
        return frame.with_columns(null.alias(self.null), orphan.alias(self.orphan))

    def unresolved(self, references: Frame, among: Frame) -> tuple[Frame, nw.Expr]:
        return self._missing_from(references, among, merged(self.links), at_the_time=True)

    def explain(self, orphans: Frame) -> Frame:
        """Add REASON to flagged rows."""
        tests: dict[str, Test] = {}
        if self.rule.nulls != "allow":
            tests[NULL_KEY] = lambda references, _: (references, self._null_parts(or_) & ~self._exempt())
        cascaded = self._lost_parents
        if self.rule.valid_between or cascaded:
            tests[NO_SUCH_KEY] = partial(self._missing_from, links=self._original_links, at_the_time=False)
        if self.rule.valid_between and cascaded:
            tests[NOT_VALID] = partial(self._missing_from, links=self._original_links, at_the_time=True)
        reason = nw.lit(SET_ASIDE if cascaded else NOT_VALID if self.rule.valid_between else NO_SUCH_KEY)
        plain = orphans
        for number, (text, test) in enumerate(reversed(tests.items())):
            orphans, condition = self._meets(orphans, plain, test, flag := f"{self._prefix}reason_{number}")
            orphans = orphans.with_columns(condition.alias(flag))
            reason = nw.when(nw.col(flag)).then(nw.lit(text)).otherwise(reason)
        orphans = orphans.with_columns(reason.alias(REASON))
        if self.rule.grace is None:
            return orphans
        young = times.is_young(nw.col(self.key.at), self.key.at_type, self.rule.grace)
        may_arrive = young & nw.col(REASON).is_in([NO_SUCH_KEY, NOT_VALID])
        return orphans.with_columns(nw.when(may_arrive).then(nw.lit(PENDING)).otherwise(nw.col(REASON)).alias(REASON))

    @property
    def has_one_reason(self) -> bool:
        return self.rule.nulls == "allow" and not self.rule.at and not self._lost_parents

    @property
    def _lost_parents(self) -> bool:
        return any(now.parent is not then.parent for now, then in zip(self.links, self._original_links, strict=True))

    def references(self, frame: Frame) -> Frame:
        """One row for each key that a row refers to: a list gives one for each different element."""
        if (name := self.key.list_column) is None:
            return frame
        if isinstance(dtype := self.child.schema[name], nw.Array):
            frame = frame.with_columns(nw.col(name).cast(nw.List(dtype.inner)))
        frame = frame.filter((nw.col(name).list.len() > 0).fill_null(True))
        return frame.with_columns(nw.col(name).list.unique()).explode(name)

    def _with_selected(self, frame: Frame) -> Frame:
        if not self.selected:
            return frame
        where = nw.lit(True) if self.rule.where is None else self.rule.where
        frame = marked(frame, where, self.selected, "where", self.child.name)
        for member in self.child.members:
            frame = frame.with_columns(nw.col(self.selected) & ~has_key(member))
        return frame

    def _timed(self, frame: Frame) -> Frame:
        return self.key.time.add(frame, self.key.at) if self.key.time else frame

    @cached_property
    def _plain(self) -> Frame:
        return self._timed(self.child.frame)

    def _meets(self, frame: Frame, plain: Frame, test: Test, name: str) -> tuple[Frame, nw.Expr]:
        """Whether any of a row's references meets the test. `name` is free to be used for a column."""
        if self.key.list_column is None:
            return test(frame, plain)
        # Spark's rows have no number, so a row is known by its values.
        columns = [*self.key.columns, *([self.key.at] if self.key.time else [])]
        identity = nw.struct(*columns).alias(_IDENTITY)
        unpacked = self.references(plain.select(*columns, identity))
        references, condition = test(unpacked, unpacked)
        met = lookup_in(references.filter(condition).select(_IDENTITY).unique(), [_IDENTITY])
        return met.flag(frame.with_columns(identity), [_IDENTITY], name).drop(_IDENTITY), nw.col(name)

    @property
    def _is_plain_list(self) -> bool:
        """Polars can look inside lists without unpacking them, where the list is the whole key."""
        plain = all(link.conversions[0].is_identity and link.time is None for link in self.links)
        return self.key.columns == (self.key.list_column,) and plain and engines.is_polars(self.child.frame)

    def _missing_from(
        self, references: Frame, among: Frame, links: Sequence[Link], *, at_the_time: bool
    ) -> tuple[Frame, nw.Expr]:
        flags = [f"{self._prefix}found_{number}" for number in range(len(links))]
        references = references.drop(*flags, strict=False)
        for link, flag in zip(links, flags, strict=True):
            references = link.flag(references, flag, among, at_the_time=at_the_time)
        return references, ~reduce(or_, map(nw.col, flags)) & ~self._exempt()

    def _exempt(self) -> nw.Expr:
        """The keys that need no parent."""
        if self.rule.nulls == "fail":
            return nw.lit(False)
        return self._null_parts(or_ if self.rule.nulls == "allow" else and_)

    def _null_parts(self, combine: Callable[[nw.Expr, nw.Expr], nw.Expr]) -> nw.Expr:
        parts = zip(self.key.columns, self.key.types, strict=True)
        return reduce(combine, (is_null(engines.column(name), dtype) for name, dtype in parts))

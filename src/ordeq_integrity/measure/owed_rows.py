"""Tries rows that earlier runs stored against a check's parents of today, by the check's own rule."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.measure import engines
from ordeq_integrity.measure.child_key import child_key
from ordeq_integrity.measure.engines.base import FILE
from ordeq_integrity.measure.match import REASON, Match, flag_all
from ordeq_integrity.measure.parent import Parent, meet
from ordeq_integrity.measure.source import Source


def count_waiting(match: Match, stored: Source) -> Sequence[tuple[str, str, int]]:
    """How many rows still have no parent, by their FILE and their reason. Only the keys are read."""
    match = _on(match, stored)
    file, rows = match.child.column(FILE), match.child.open([*match.rule.child_parts, FILE])
    counts = match.explain(match.orphans(rows)).group_by(file, REASON).agg(nw.len())
    return engines.fetch(counts).rows()


def split(match: Match, stored: Source, where: Any = None) -> tuple[Any, Any]:
    """The rows that have a parent now or that `where` does not select, and those that wait for one."""
    match = _on(match, stored, where)
    rows, is_orphan = flag_all(match.child, [match]), nw.col(match.orphan_flag)
    ready, waiting = (match.child.hand_back(rows.filter(each), {}) for each in (~is_orphan, is_orphan))
    return engines.engine_of(ready).storable().native, waiting


def _on(match: Match, stored: Source, where: Any = None) -> Match:
    rule = replace(match.rule, where=where, measure=None)
    if where is not None or not all(isinstance(part, str) for part in rule.keys):
        # An expression may be one that only the child's own engine understands.
        stored = replace(stored, native=match.child.engine.for_expressions(stored.engine))
    stored = replace(stored, from_table=match.child.from_table)
    key = child_key(rule, stored)
    parents = [_reused(today, meet(rule, key, today.source, {})) for today in match.parents]
    return Match(replace(match.check, rule=rule, child=stored), match.number, key, parents, parents)


def _reused(today: Parent, met: Parent) -> Parent:
    """Today's parent has been read already, and lacks the rows that were set aside."""
    same_types = (met.from_child, met.from_parent, met.time) == (today.from_child, today.from_parent, today.time)
    return today if same_types else met.with_rows(today.rows)

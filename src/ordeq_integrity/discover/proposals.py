"""Pairs columns by their names and values, then confirms each pair with the check itself."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.discover.columns import Column, columns_of, words_of
from ordeq_integrity.discover.tables import Candidate
from ordeq_integrity.measure.evaluator import evaluate
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.task import Task
from ordeq_integrity.pipeline.loading import load_source
from ordeq_integrity.result import Result
from ordeq_integrity.text import cause_of, counted, percent, printable

logger = logging.getLogger("ordeq_integrity")

# The share of a child's rows that must match, with and without support from the names.
_COVERAGE_IF_NAMED = 0.5
_COVERAGE_IF_UNNAMED = 0.85
# Integers match by chance unless there are many, and the parent uses little of its range.
_SPARSE = 0.01
_MANY = 20
_PLURALS = (("s", ""), ("es", ""), ("ies", "y"), ("es", "is"), ("people", "person"), ("children", "child"))
_NAME_EVIDENCE = {3: "the name points to the parent table", 2: "the names agree", 0: "the values alone suggest it"}


@dataclass(frozen=True)
class Proposal:
    child: Candidate
    parent: Candidate
    result: Result
    evidence: list[str]


@dataclass(frozen=True)
class _Pair:
    child: Column
    parent: Column
    names: int
    coverage: float

    @property
    def rank(self) -> tuple[float, ...]:
        return self.names, self.coverage, _names_its_table(self.parent), self.parent.is_first_unique


def find_keys(tables: Sequence[Candidate], show: Callable[[str], None]) -> list[Proposal]:
    columns: list[Column] = []
    for table in tables:
        show(f"Reading {table.name}")
        try:
            source = load_source(table.name, table.io)
            source.used = None
            columns += columns_of(table, source) if source.columns else []
        except Exception as error:
            logger.warning("Left out: %s", printable(cause_of(error)))
    best: dict[Column, _Pair] = {}
    for parent in (column for column in columns if column.is_unique and not _is_aggregate(column.table)):
        show(f"Looking for references to {parent.table.name}.{parent.name}")
        for pair in _pairs(parent, columns):
            if pair.child not in best or pair.rank > best[pair.child].rank:
                best[pair.child] = pair
    show("Checking the candidates")
    return _confirmed([best[column] for column in columns if column in best and not _is_reversed(best[column], best)])


def _is_aggregate(table: Candidate) -> bool:
    """`revenue_by_store` is unique on its store, but is made from the tables that would refer to it."""
    return not {"by", "per"}.isdisjoint(words_of(table.name)[1:-1])


def _pairs(parent: Column, columns: Sequence[Column]) -> list[_Pair]:
    names = {child: _name_support(child, parent) for child in columns if child is not parent}
    children = [child for child, support in names.items() if support or _values_could_tell(child, parent)]
    if not children:
        return []
    held = parent.among(pl.Series(list({value for child in children for value in child.values})))
    pairs = [
        _Pair(
            child, parent, names[child], round(sum(share for value, share in child.values.items() if value in held), 6)
        )
        for child in children
    ]
    return [pair for pair in pairs if pair.coverage >= _coverage_needed(pair)]


def _coverage_needed(pair: _Pair) -> float:
    return _COVERAGE_IF_NAMED if pair.names else _COVERAGE_IF_UNNAMED


def _name_support(child: Column, parent: Column) -> int:
    if not (parent.is_first_unique or parent.is_named_as_key):
        return 0
    # `years_in_school` and `parent_age` count something, where `school` and `parent_id` refer to it.
    if child.is_integer and not child.is_named_as_key and len(child.words) > 1:
        return 0
    agree = bool(parent.stem) and child.words[-len(parent.words) :] == parent.words
    is_own_key = not parent.stem or _names_its_table(parent) or parent.is_first_unique
    if is_own_key and _abbreviates(child, parent.table) and (child.is_named_as_key or not child.is_unique):
        # `order_id` in `orders` is that table's own key, not a reference to its `id`.
        return 0 if child.table is parent.table and child.is_unique else 3
    if agree and (parent.is_named_as_key or not parent.is_integer):
        return 2
    points_up = child.table is parent.table and child.words[:1] in (("parent",), ("manager",))
    return 2 if points_up and parent.is_first_unique else 0


def _abbreviates(column: Column, table: Candidate) -> bool:
    """Whether the column's name ends in the table's, or in a short form of it: `ship_cust_id` and `raw_customers`."""
    *first, last = words_of(table.name) or ("",)
    stems = {column.stem.removeprefix("".join(column.words[:skipped])) for skipped in range(len(column.words))} - {""}
    endings = {"".join(first[skipped:]) + form for skipped in range(len(first) + 1) for form in _singulars(last)}
    return any(_singulars(stem) & endings or (len(stem) >= 4 and last.startswith(stem)) for stem in stems)


def _singulars(word: str) -> set[str]:
    """What the word may be the plural of, and the word itself."""
    return {word, *(word.removesuffix(many) + one for many, one in _PLURALS if word.endswith(many))}


def _names_its_table(column: Column) -> bool:
    return _abbreviates(column, column.table)


def _values_could_tell(child: Column, parent: Column) -> bool:
    if not parent.is_first_unique or child.is_integer != parent.is_integer or child.distinct < 2:
        return False
    # Two tables that both number their own rows look alike without being related.
    if child.is_first_unique and (child.is_integer or not child.stem):
        return False
    return not parent.is_integer or (parent.density < _SPARSE and child.distinct >= _MANY)


def _is_reversed(pair: _Pair, best: dict[Column, _Pair]) -> bool:
    """Of two unique columns that could each be the other's parent, keep the better direction."""
    if pair.child.is_first_unique and _names_its_table(pair.child) and not _names_its_table(pair.parent):
        return True
    back = best.get(pair.parent)
    if back is None or back.parent is not pair.child:
        return False
    return (back.rank, back.child.table.name, back.child.name) > (pair.rank, pair.child.table.name, pair.child.name)


def _confirmed(pairs: Sequence[_Pair]) -> list[Proposal]:
    # Fresh sources, which read only the columns that these checks use.
    used = {column.source for pair in pairs for column in (pair.child, pair.parent)}
    fresh = {source: Source(source.name, source.native, source.from_table) for source in used}
    tasks = [
        Task(
            f"{pair.child.table.name}_{pair.child.name}",
            Rule(on=pair.child.name, parent_on=pair.parent.name),
            fresh[pair.child.source],
            [fresh[pair.parent.source]],
        )
        for pair in pairs
    ]
    proposals = []
    for pair, outcome in zip(pairs, evaluate(tasks).outcomes.values(), strict=True):
        result = outcome.result
        if result.error:
            logger.warning("Left out %s: %s", printable(result.relationship), printable(result.error))
            continue
        keyed = result.total_child_rows - result.null_count
        coverage = 1 - result.orphan_count / keyed
        repeats = result.duplicate_parent_keys
        if coverage >= _coverage_needed(pair) and repeats <= 1 + pair.parent.distinct / 10:
            orphans = counted(result.orphan_count, "orphan")
            evidence = [
                f"{percent(coverage * 100)} of {counted(keyed, 'row')} match, with {orphans}",
                f"the parent has {counted(repeats, 'duplicate key')}" if repeats else "the parent key is unique",
                _NAME_EVIDENCE[pair.names],
            ]
            proposals.append(Proposal(pair.child.table, pair.parent.table, result, evidence))
    return proposals

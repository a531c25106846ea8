"""Measures many checks together, so that each table is read once, and follows quarantines from table to table."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from time import perf_counter
from typing import Any, TypeVar

import msgspec
import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import Faults, ignoring_errors, reading_table
from ordeq_integrity.measure import remembered_files, repair, tables
from ordeq_integrity.measure.findings import Findings, findings_of, joint_share
from ordeq_integrity.measure.frame import INTERNAL, Frame, numbered_names, with_converted
from ordeq_integrity.measure.key_sides import MOST_KEYS_MOVED, Parent
from ordeq_integrity.measure.match import Match, Scan, flag_all, scan_child
from ordeq_integrity.measure.polars_unstable import is_cheap_to_repeat
from ordeq_integrity.measure.scanning import bind
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.records import replace

# Each check adds columns to the frame of a pass, and Polars' planning time is quadratic in their number.
_MOST_CHECKS_IN_A_PASS = 32

Grouped = TypeVar("Grouped")

# A table that refers to itself loses one generation in each round. After this many, we walk the hierarchy in memory.
_ROUNDS_BEFORE_SHORTCUT = 2
_LOST = "lost"


class Measured(Struct, frozen=True):
    """Each check has either findings, or the error that prevented them."""

    findings: dict[Check, Findings] = {}
    faults: Faults[Check] = msgspec.field(default_factory=Faults)


def measure(checks: Sequence[Check]) -> Measured:
    measured, started = Measured(), perf_counter()
    matches = _bind_all(checks, measured.faults)
    share_of_binding = (perf_counter() - started) / max(len(checks), 1)
    for on_child in grouped_by(matches, lambda match: match.child):
        started = perf_counter()
        found = _measure_child(on_child, measured.faults)
        seconds = share_of_binding + (perf_counter() - started) / len(on_child)
        measured.findings.update({check: replace(each, seconds=seconds) for check, each in found.items()})
    return measured


def _bind_all(checks: Sequence[Check], faults: Faults[Check]) -> list[Match]:
    matches: list[Match] = []
    shared: dict[Any, Parent] = {}
    reads: dict[Parent, Future[None]] = {}
    # A query on one file uses only one core, so parents are read side by side, while the next checks are bound.
    with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
        for number, check in enumerate(checks):
            with faults.of(check):
                matches.append(match := bind(check, number, shared))
                for parent in match.parents if match.executor.is_local and len(checks) > 1 else ():
                    if parent not in reads and _is_in_binary_files(parent.source):
                        # The check meets any error again, and reports it.
                        reads[parent] = pool.submit(parent.prepare_lookup)
    for match in (match for match in matches if match.rule.on_orphans == "unknown"):
        with faults.of(match.check):
            repair.refuse_unfit_unknown_key(match, matches)
    matches = [match for match in matches if match.check not in faults]
    if quarantines := [match.check for match in matches if match.rule.on_orphans == "quarantine"]:
        with faults.of(*quarantines):
            matches = cascade(matches)
    return [match for match in matches if match.check not in faults]


def _is_in_binary_files(table: Source) -> bool:
    """Other lazy frames may share a database connection, which serves one query at a time."""
    return isinstance(table.native, pl.LazyFrame) and is_cheap_to_repeat(table.native)


def _measure_child(matches: Sequence[Match], faults: Faults[Check]) -> dict[Check, Findings]:
    child = matches[0].child
    scans: dict[Match, Scan] = {}
    found: dict[Check, Findings] = {}
    for alike in grouped_by(matches, lambda match: where if isinstance(where := match.rule.where, str) else id(where)):
        for start in range(0, len(alike), _MOST_CHECKS_IN_A_PASS):
            scans |= _scan(alike[start : start + _MOST_CHECKS_IN_A_PASS], faults)
    for match, scan in scans.items():
        with faults.of(match.check), reading_table(child.name):
            found[match.check] = findings_of(match, scan, scans)
    taking = {check: each for check, each in found.items() if each.share and not check.rule.has_limit}
    if len(taking) > 1 or (taking and child.rows_taken):
        with faults.of(*taking), reading_table(child.name):
            share = joint_share(list(taking.values()))
            found |= {check: replace(each, joint_share=share) for check, each in taking.items()}
    return {check: each for check, each in found.items() if check not in faults}


def _scan(matches: Sequence[Match], faults: Faults[Check]) -> dict[Match, Scan]:
    first = matches[0]
    with faults.of(first.check) if len(matches) == 1 else ignoring_errors(), reading_table(first.child.name):
        scanned = remembered_files.scan(matches) if first.child.files else scan_child(matches)
        return dict(zip(matches, scanned, strict=True))
    # Retry each check alone. The error may belong to only one of them, such as a parent that cannot be read.
    scans: dict[Match, Scan] = {}
    for match in matches if len(matches) > 1 else ():
        scans |= _scan([match], faults)
    return scans


def repaired(measured: Iterable[Findings]) -> Mapping[Source, Source]:
    """Return the repaired table for each table that a repair changes."""
    repairs = [findings for findings in measured if findings.match.rule.repairs]
    tables: dict[Source, Source] = {}
    for on_child in grouped_by(repairs, lambda findings: findings.match.child):
        child = on_child[0].match.child
        with reading_table(child.name):
            tables[child] = repair.repaired_child(
                child, {each.match: each.explained for each in on_child if each.reasons}
            )
        if share := next((each.joint_share or each.share for each in on_child if _takes_without_limit(each)), None):
            tables[child] = replace(tables[child], rows_taken=share.taken)
    for findings in (each for each in repairs if each.match.rule.on_orphans == "unknown"):
        parents = [tables.get(each, each) for each in findings.match.check.parents]
        with reading_table(parents[0].name):
            with_member = repair.with_unknown_member(findings.match, parents, is_used=bool(findings.reasons))
        tables[findings.match.check.parents[0]] = with_member
    return tables


def _takes_without_limit(findings: Findings) -> bool:
    return findings.match.rule.on_orphans == "quarantine" and not findings.match.rule.has_limit and bool(findings.share)


def grouped_by(items: Iterable[Grouped], key: Callable[[Grouped], Hashable]) -> list[list[Grouped]]:
    groups: dict[Hashable, list[Grouped]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def cascade(matches: Sequence[Match]) -> list[Match]:
    """Return the matches without the parent rows that quarantines remove. Repeat until no more rows are removed."""
    matches = list(matches)
    parents = {parent.source for match in matches for parent in match.parents}
    waiting = _parents_first([match for match in _quarantines(matches) if match.child in parents])
    quarantined, lost, rounds = set(waiting), Counter[Source](), Counter[Source]()
    while waiting:
        table = waiting.pop(0)
        own = [match for match in _quarantines(matches) if match.child is table]
        dependents = [match for match in matches if any(parent.source is table for parent in match.parents)]
        with reading_table(table.name):
            rows = _flag_lost(table, own, dependents)
            if (now_lost := tables.height(rows.filter(nw.col(_LOST)))) == lost[table]:
                continue
            lost[table], rounds[table] = now_lost, rounds[table] + 1
            for match in own if rounds[table] > _ROUNDS_BEFORE_SHORTCUT else ():
                rows = _with_descendants(match, rows)
            matches = [_left_with(match, table, rows) if match in dependents else match for match in matches]
        waiting += dict.fromkeys(each.child for each in dependents if each.child in quarantined - set(waiting))
    return matches


def _quarantines(matches: Sequence[Match]) -> list[Match]:
    return [match for match in matches if match.rule.on_orphans == "quarantine"]


def _parents_first(quarantines: Sequence[Match]) -> list[Source]:
    graph: dict[Source, list[Source]] = {}
    for match in quarantines:
        graph.setdefault(match.child, []).extend(each for each in match.check.parents if each is not match.child)
    try:
        return [table for table in TopologicalSorter(graph).static_order() if table in graph]
    except CycleError:
        return list(graph)


def _counts_flag(match: Match) -> str:
    return f"{INTERNAL}counts_{match.number}"


def _flag_lost(table: Source, quarantines: Sequence[Match], dependents: Sequence[Match]) -> Frame:
    """Return the table with the flag _LOST, and with the columns that its children's checks need."""
    parts = [part for match in dependents for part in match.rule.parent_parts]
    conditions = {
        _counts_flag(each): each.rule.parent_where for each in dependents if each.rule.parent_where is not None
    }
    rows = flag_all(table, quarantines, parts, conditions)
    rows = rows.with_columns(nw.any_horizontal(*(m.orphan_flag for m in quarantines), ignore_nulls=True).alias(_LOST))
    return tables.pin(rows) if table.adapter.in_memory else rows


def _counts(match: Match) -> nw.Expr:
    return nw.lit(True) if match.rule.parent_where is None else nw.col(_counts_flag(match)).fill_null(False)


def _left_with(match: Match, table: Source, rows: Frame) -> Match:
    kept = rows.filter(~nw.col(_LOST) & _counts(match))
    return replace(
        match, parents=[each.with_rows(kept, pinned=True) if each.source is table else each for each in match.parents]
    )


def _with_descendants(match: Match, rows: Frame) -> Frame:
    """Mark every descendant of a lost row as lost, by walking the hierarchy in memory.

    This is only a shortcut. Where it does not apply, more rounds give the same result.
    """
    parent, *others = match.parents
    if others or parent.source is not match.child or parent.time or match.key.list_column or not parent.is_held:
        return rows
    rows, above = match.in_types_of(parent, rows, always_copy=True)
    own = numbered_names("own", len(above))
    edges = with_converted(rows, zip(parent.from_parent, parent.columns, own, strict=True)).select(
        *own,
        *above,
        _LOST,
        follows=nw.col(match.selected_flag),
        counts=_counts(match),
    )
    fetched = tables.fetch(edges.head(MOST_KEYS_MOVED + 1))
    if fetched.height > MOST_KEYS_MOVED:
        return rows
    dead = adapter_of(rows).take_in(_dead_keys(fetched.filter("counts").drop_nulls(own), own, above))
    rows = adapter_of(dead).lookup(own).flag(rows, above, flag := f"descends_{match.number}")
    return rows.with_columns(nw.col(_LOST) | (nw.col(flag) & nw.col(match.selected_flag)))


def _dead_keys(edges: pl.DataFrame, own: list[str], above: list[str]) -> pl.DataFrame:
    """Return the keys that lose all their rows. The time depends on the number of lost rows, not on their depth."""
    keys = edges.group_by(own).agg(alive=(~pl.col(_LOST)).sum()).with_row_index("key")
    numbered = edges.filter(~pl.col(_LOST), "follows").join(keys.select(*own, child="key"), on=own)
    numbered = numbered.join(keys.select(*own, "key"), left_on=above, right_on=own).sort("key")
    children = numbered["child"].to_list()
    starts = numbered["key"].search_sorted(pl.int_range(keys.height + 1, dtype=pl.UInt32, eager=True)).to_list()
    alive = keys["alive"].to_list()
    dying = (keys["alive"] == 0).arg_true().to_list()
    for key in dying:
        for child in children[starts[key] : starts[key + 1]]:
            alive[child] -= 1
            if not alive[child]:
                dying.append(child)
    return keys[dying].select(own)

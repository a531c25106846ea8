"""Measures many checks together, so that each table is read once. An error in one check does not stop the others."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any, TypeVar

from ordeq_integrity.errors import Faults, ignoring_errors, reading_table
from ordeq_integrity.measure import repair
from ordeq_integrity.measure.cascade import cascade
from ordeq_integrity.measure.execute import bind, remembered_files
from ordeq_integrity.measure.findings import Findings, findings_of, joint_share
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.parent import Parent
from ordeq_integrity.measure.scan import Scan
from ordeq_integrity.measure.source import Check, Source

# Each check adds columns to the frame of a pass, and Polars' planning time is quadratic in their number.
_MOST_CHECKS_IN_A_PASS = 32

Grouped = TypeVar("Grouped")


@dataclass(frozen=True)
class Measured:
    """Each check has either findings, or the error that prevented them."""

    findings: dict[Check, Findings] = field(default_factory=dict)
    faults: Faults[Check] = field(default_factory=Faults)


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
    for number, check in enumerate(checks):
        with faults.of(check):
            matches.append(bind(check, number, shared))
    for match in (match for match in matches if match.rule.on_orphans == "unknown"):
        with faults.of(match.check):
            repair.refuse_unfit_unknown_key(match, matches)
    matches = [match for match in matches if match.check not in faults]
    if quarantines := [match.check for match in matches if match.rule.on_orphans == "quarantine"]:
        with faults.of(*quarantines):
            matches = cascade(matches)
    return [match for match in matches if match.check not in faults]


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
        scanned = remembered_files.scan(matches) if first.child.files else first.executor.scan(matches)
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

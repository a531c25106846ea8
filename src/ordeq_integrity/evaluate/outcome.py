"""Turns one check's share of a scan into its result."""

from dataclasses import replace

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.evaluate import engines, parent_findings, repair, verdict
from ordeq_integrity.evaluate.engines import ROW, Frame
from ordeq_integrity.evaluate.key_counts import ROWS, KeyCounts, count_keys
from ordeq_integrity.evaluate.match import REASON, Match
from ordeq_integrity.evaluate.parent_findings import SAMPLE_SIZE
from ordeq_integrity.evaluate.scan import Scan, Tally
from ordeq_integrity.evaluate.task import Outcome
from ordeq_integrity.result import NO_SUCH_KEY, PENDING, Result


def outcome_of(match: Match, scan: Scan) -> Outcome:
    rule, tally = match.rule, scan.tallies[match]
    orphans = match.explain(tally.orphans)
    if tally.held and tally.flagged and not match.has_one_reason:
        orphans = engines.pin(orphans)
    duplicates = parent_findings.duplicates(match)
    findings = {"duplicates": duplicates.rows}
    result = replace(
        match.task.blank_result(),
        total_child_rows=tally.rows,
        null_count=tally.nulls,
        duplicate_parent_keys=duplicates.counts["keys"],
        duplicate_sample=duplicates.sample[:SAMPLE_SIZE],
        takes_every_row=_takes_every_row(match, scan),
        hints=[note for link in match.links for note in link.notes],
        orphans=match.child.rows(orphans, {ROW: "_row", REASON: "_reason"}),
    )
    keys = pl.DataFrame()
    if tally.flagged:
        result, keys = _with_orphans(result, match, tally, orphans)
    if rule.bounds_children:
        children = repair.kept_rows(scan)
        children = children.filter(~nw.col(match.orphan)) if tally.flagged else children
        children = children.filter(nw.col(match.selected)) if match.selected else children
        counts = parent_findings.cardinality(match, children)
        findings["cardinality"] = counts.rows
        result = replace(
            result,
            parents_below_min=None if rule.min_child_count is None else counts.counts["below"],
            parents_above_max=None if rule.max_child_count is None else counts.counts["above"],
            cardinality_sample=counts.sample[:SAMPLE_SIZE],
        )
    return Outcome(replace(result, status=verdict.status_of(rule, result)), keys, findings)


def _with_orphans(result: Result, match: Match, tally: Tally, flagged: Frame) -> tuple[Result, pl.DataFrame]:
    from ordeq_integrity.evaluate.diagnose import diagnose

    reasons = {NO_SUCH_KEY: tally.flagged}
    if not match.has_one_reason:
        reasons = dict(engines.fetch(flagged.group_by(REASON).agg(nw.len().alias(ROWS))).sort(REASON).rows())
    pending = reasons.get(PENDING, 0)
    orphan_count = tally.flagged - pending
    keys = _count_keys(match, tally, flagged.filter(nw.col(REASON) != PENDING) if pending else flagged)
    absent = keys
    if set(reasons) - {NO_SUCH_KEY, PENDING}:
        absent = _count_keys(match, tally, flagged.filter(nw.col(REASON) == NO_SUCH_KEY))
    diagnosis = diagnose(match, absent, nothing_matches=tally.flagged >= tally.rows - tally.nulls)
    sample = keys.commonest.head(SAMPLE_SIZE)
    if pending:
        waiting = _count_keys(match, tally, flagged.filter(nw.col(REASON) == PENDING)).commonest
        result = replace(result, pending_sample=waiting.head(SAMPLE_SIZE).drop(ROWS).to_dicts())
    result = replace(
        result,
        reasons=reasons,
        pending_count=pending,
        orphan_count=orphan_count,
        orphan_key_count=keys.distinct,
        orphan_percent=orphan_count * 100 / tally.rows,
        orphan_sample=sample.drop(ROWS).to_dicts(),
        orphan_sample_rows=sample[ROWS].to_list(),
        orphan_sample_hints=[diagnosis.by_key.get(repr(key)) for key in sample.drop(ROWS).rows()],
        hints=[*result.hints, *diagnosis.hints],
    )
    return result, keys.commonest.drop(ROWS)


def _count_keys(match: Match, tally: Tally, orphans: Frame) -> KeyCounts:
    key = match.key
    if key.list_column:
        elements = match.references(orphans)
        references, unresolved = match.unresolved(elements, elements)
        orphans = references.filter(unresolved)
    if floats := [name for name, dtype in zip(key.columns, key.types, strict=True) if dtype.is_float()]:
        orphans = orphans.with_columns(nw.col(*floats).fill_nan(None))
    return count_keys(orphans, key.columns, streamed_rows=0 if tally.held else tally.flagged)


def _takes_every_row(match: Match, scan: Scan) -> bool:
    """Alone, or together with the child's other quarantines."""
    rule, tally = match.rule, scan.tallies[match]
    if not rule.repairs or not tally.flagged:
        return False
    # A limit that holds for every row is the user's word that every row may go.
    if rule.has_limit and not verdict.exceeds_limit(rule, tally.rows, tally.rows):
        return False
    if tally.flagged == tally.rows:
        return True
    taken = sum(other.flagged for each, other in scan.tallies.items() if each.rule.on_orphans == "quarantine")
    return rule.on_orphans == "quarantine" and taken >= scan.rows and not engines.row_count(repair.kept_rows(scan))

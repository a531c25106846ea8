"""What measuring one check found: counts and rows, with no verdict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.arrivals import arrived
from ordeq_integrity.measure.frame import ROW, Frame, wrap
from ordeq_integrity.measure.key_counts import NO_KEYS, ROWS, KeyCounts, count_keys
from ordeq_integrity.measure.known_keys import mark_known
from ordeq_integrity.measure.match import REASON, Match, flag_all
from ordeq_integrity.measure.parent import type_mismatches
from ordeq_integrity.measure.parent_findings import ParentFindings, cardinality, duplicates
from ordeq_integrity.measure.repair import kept_children
from ordeq_integrity.measure.scan import Scan
from ordeq_integrity.measure.sums import sums
from ordeq_integrity.measure.uuids import with_uuids_as_text
from ordeq_integrity.result import KNOWN, NO_SUCH_KEY, NULL_KEY, PENDING, SET_ASIDE


@dataclass(frozen=True)
class Share:
    """How many rows are repaired or pending (`taken`), out of those that need a parent."""

    taken: int
    needing_parent: int


@dataclass(frozen=True, kw_only=True)
class Findings:
    rows: int
    rows_scanned: int
    nulls: int
    # Whether the child has any rows before `where` is applied.
    table_has_rows: bool
    reasons: Mapping[str, int]
    keys: KeyCounts
    pending_keys: KeyCounts
    # The keys that the history tracks: `keys` and the known ones.
    followed_keys: KeyCounts
    # The orphan keys of earlier runs that have a parent now.
    arrived: frozenset[str]
    # Counted only for a repair with no limit, whose verdict depends on it.
    parent_rows: int | None
    duplicates: ParentFindings
    cardinality: ParentFindings | None
    hints: Sequence[str]
    # By the `repr` of a key's tuple, because some keys are not hashable.
    key_hints: Mapping[str, str]
    # As the child's kind of table, with `_row` and `_reason`.
    orphans: Any = field(repr=False)
    # With `known=`: every orphan key, in the form of that file.
    acceptable: Any
    # The sum of `measure` over the orphans, and over all rows. Both are None if there is no sum.
    sums: tuple[Any, Any]
    # The share of this check alone, and together with the child's other checks that have no limit.
    share: Share | None = None
    joint_share: Share | None = None
    seconds: float = 0.0
    # For repairs: the match, and its orphans with their REASON.
    match: Match = field(repr=False)
    explained: Frame = field(repr=False)


def findings_of(match: Match, scan: Scan, scans: Mapping[Match, Scan]) -> Findings:
    """Turn a check's scan into findings. `scans` has the scans of all checks on the same child."""
    orphans, reasons = _explained(match, scan)
    keys = pending_keys = NO_KEYS
    hints = [note for parent in match.parents for note in type_mismatches(match.key, parent)]
    key_hints: dict[str, str] = {}
    known, acceptable = match.check.known, None
    nulls = reasons.get(NULL_KEY, 0) if scan.nulls is None else scan.nulls
    needing_parent = scan.rows - nulls + reasons.get(NULL_KEY, 0)
    if known is not None:
        orphans, acceptable = mark_known(match, orphans, known)
        reasons = _count_reasons(orphans)
    if scan.orphan_count:
        keys = _count_keys(match, scan, orphans, reasons, set(reasons) - {PENDING, KNOWN})
        pending_keys = _count_keys(match, scan, orphans, reasons, {PENDING})
    if NO_SUCH_KEY in reasons:
        from ordeq_integrity.measure.diagnose import diagnose

        only_absent = not set(reasons) - {NO_SUCH_KEY, PENDING, KNOWN}
        absent = keys if only_absent else _count_keys(match, scan, orphans, reasons, {NO_SUCH_KEY})
        causes, key_hints = diagnose(match, absent, nothing_matches=scan.orphan_count >= needing_parent)
        hints += causes
    totals, measure_hints = sums(match, orphans, scan.total_measure)
    is_filtered_out = not scan.rows and match.rule.where is not None
    return Findings(
        rows=scan.rows,
        rows_scanned=scan.rows if scan.rows_scanned is None else scan.rows_scanned,
        nulls=nulls,
        table_has_rows=not tables.is_empty(match.child.open([])) if is_filtered_out else bool(scan.rows),
        reasons=reasons,
        keys=keys,
        pending_keys=pending_keys,
        followed_keys=_count_keys(match, scan, orphans, reasons, set(reasons) - {PENDING})
        if KNOWN in reasons
        else keys,
        arrived=_arrived(match),
        parent_rows=_parent_rows(match) if match.rule.repairs and not match.rule.has_limit else None,
        duplicates=duplicates(match),
        cardinality=cardinality(match, kept_children(match, scans)) if match.rule.bounds_children else None,
        hints=hints + measure_hints,
        key_hints=key_hints,
        orphans=match.child.hand_back(orphans, {ROW: "_row", REASON: "_reason"}),
        share=_share(match, reasons, needing_parent),
        acceptable=acceptable,
        sums=totals,
        match=match,
        explained=orphans,
    )


def _explained(match: Match, scan: Scan) -> tuple[Frame, dict[str, int]]:
    """Return the orphans with the column REASON, and the number of rows for each reason."""
    if not scan.orphan_count:
        return scan.orphans.with_columns(nw.lit(NO_SUCH_KEY).alias(REASON)), {}
    if match.is_plain and scan.keys is not None:
        null_keys = scan.orphan_count - scan.keys.select(match.key.columns).drop_nulls().height
        counts = {NO_SUCH_KEY: scan.orphan_count - null_keys, NULL_KEY: null_keys}
        reason = nw.lit(NO_SUCH_KEY).alias(REASON)
        orphans = match.explain(scan.orphans) if null_keys else scan.orphans.with_columns(reason)
        return orphans, {reason: rows for reason, rows in counts.items() if rows}
    orphans = match.explain(scan.orphans)
    orphans = tables.pin(orphans) if scan.is_held else orphans
    return orphans, _count_reasons(orphans)


def _count_reasons(orphans: Frame) -> dict[str, int]:
    return dict(tables.fetch(orphans.group_by(REASON).agg(nw.len().alias(ROWS))).sort(REASON).rows())


def _parent_rows(match: Match) -> int:
    return sum(tables.height(parent.rows) for parent in match.original_parents)


def _arrived(match: Match) -> frozenset[str]:
    # This is only for the history, so an error must not change the verdict.
    if match.check.earlier_keys:
        with ignoring_errors():
            return arrived(match, match.check.earlier_keys)
    return frozenset()


def _count_keys(match: Match, scan: Scan, orphans: Frame, reasons: Mapping[str, int], wanted: set[str]) -> KeyCounts:
    key = match.key
    if wanted.isdisjoint(reasons):
        return NO_KEYS
    if scan.keys is not None and match.is_plain and set(reasons) - wanted == {NULL_KEY}:
        orphans = wrap(scan.keys.drop_nulls(key.columns))
    elif set(reasons) - wanted:
        orphans = orphans.filter(nw.col(REASON).is_in(sorted(wanted)))
    elif scan.keys is not None and match.is_plain:
        orphans = wrap(scan.keys)
    if key.list_column:
        orphans = match.missing_elements(orphans)
    if floats := [name for name, dtype in zip(key.columns, key.types, strict=True) if dtype.is_float()]:
        orphans = orphans.with_columns(nw.col(*floats).fill_nan(None))
    counts = count_keys(orphans, key.columns, scan.orphan_count, is_held=scan.is_held)
    commonest = with_uuids_as_text(counts.commonest)
    return KeyCounts(counts.distinct, commonest.rename(dict(zip(key.columns, key.labels, strict=True))))


def _share(match: Match, reasons: Mapping[str, int], needing_parent: int) -> Share | None:
    known = reasons.get(KNOWN, 0)
    # A row whose parent was set aside says nothing about that parent: its own check has judged it.
    repaired = sum(reasons.values()) - known - reasons.get(SET_ASIDE, 0)
    if not (taken := repaired if match.rule.repairs else reasons.get(PENDING, 0)):
        return None
    if match.key.list_column:
        rows, needs_parent = match.needs_parent(match.key.rows)
        needing_parent = tables.height(rows.filter(needs_parent))
    return Share(taken, needing_parent - known)


def joint_share(taking: Sequence[Findings]) -> Share:
    """Return the share of several checks on one child. A row that two of them take counts once."""
    matches = [findings.match for findings in taking]
    rows, taken, needing = flag_all(matches[0].child, matches), [], []
    for match in matches:
        rows, needs_parent = match.needs_parent(rows)
        needing.append(needs_parent & nw.col(match.selected_flag))
        if not match.rule.repairs:
            rows = match.explain(rows).with_columns(nw.col(match.orphan_flag) & (nw.col(REASON) == PENDING))
        elif match.lost_parents:
            rows = match.explain(rows).with_columns(nw.col(match.orphan_flag) & (nw.col(REASON) != SET_ASIDE))
        taken.append(nw.col(match.orphan_flag))
    either = {"taken": taken, "needing": needing}
    counts = tables.count_true(
        rows, {name: nw.any_horizontal(*flags, ignore_nulls=True) for name, flags in either.items()}
    )
    known = sum(findings.reasons.get(KNOWN, 0) for findings in taking)
    earlier = matches[0].child.rows_taken
    return Share(max(counts["taken"] - known, 0) + earlier, max(counts["needing"] - known, 1) + earlier)

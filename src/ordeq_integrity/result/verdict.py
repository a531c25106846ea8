"""Turns findings into a result, and decides its status."""

from __future__ import annotations

from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import KNOWN, PENDING, SAMPLE_SIZE, Key, OwedItem, Status
from ordeq_integrity.text import counted

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings
    from ordeq_integrity.measure.key_counts import KeyCounts

# Without a limit, this many rows may always be repaired or pending, unless the parent is empty.
FEW_ROWS = 10


class Debt(Struct, frozen=True):
    """A check's backlog."""

    partitions: list[OwedItem]
    measure: Decimal | None
    # The amount to compare with `max_owed` (None if unknown), and the time from which `max_wait` is counted.
    against_limit: Decimal | None
    since: datetime | None
    replayed: int = 0
    replaced: int = 0
    removed: int = 0


def judge(found: Findings) -> Result:
    check, rule = found.match.check, found.match.rule
    pending, known = found.reasons.get(PENDING, 0), found.reasons.get(KNOWN, 0)
    orphans = sum(found.reasons.values()) - pending - known
    sample, sample_rows = _sample(found.keys)
    counts = found.cardinality.counts if found.cardinality else {}
    facts: dict[str, Any] = {
        "checked_at": datetime.now(UTC),
        "query_duration_ms": round(found.seconds * 1000, 3),
        "total_child_rows": found.rows,
        "rows_scanned": found.rows_scanned,
        "null_count": found.nulls,
        "where_null_count": found.where_nulls,
        "reasons": dict(found.reasons),
        "orphan_count": orphans,
        "orphan_key_count": found.keys.distinct,
        "orphan_percent": orphans * 100 / found.rows if orphans else 0.0,
        "orphan_sample": sample,
        "orphan_sample_rows": sample_rows,
        "orphan_sample_hints": [found.key_hints.get(repr(tuple(key.values()))) for key in sample],
        "known_count": known,
        "orphan_measure": found.sums[0],
        "known_measure": found.known_sum,
        "total_measure": found.sums[1],
        "pending_count": pending,
        "pending_sample": _sample(found.pending_keys)[0],
        "parent_row_count": found.parent_rows,
        "duplicate_parent_keys": found.duplicates.counts["keys"],
        "duplicate_keys_in_use": found.duplicates.counts.get("in_use"),
        "duplicate_sample": list(found.duplicates.sample[:SAMPLE_SIZE]),
        "parents_below_min": None if rule.min_child_count is None else counts["below"],
        "parents_above_max": None if rule.max_child_count is None else counts["above"],
        "cardinality_sample": list(found.cardinality.sample[:SAMPLE_SIZE]) if found.cardinality else [],
        "no_rows_because": None if found.rows else _why_no_rows(found),
        "takes_every_row": _has_empty_parent(found),
        "takes_most_rows": _takes_most_rows(rule, found),
        "hints": [*found.hints, *found.duplicates.hints],
        "orphans": found.orphans,
    }
    if check.is_of_stored_rows and rule.repairs and orphans:
        facts["hints"].insert(0, f"these are the stored rows of {check.declared.child}, which cannot be repaired")
    result = replace(check.unevaluated(), **facts)
    return replace(result, status=_status(rule, result))


def with_debt(rule: Rule, result: Result, debt: Debt | None) -> Result:
    """Add the backlog to a result. Owed rows can make its status worse, but never better."""
    if debt is None or result.status == "error":
        return result
    owed = debt.against_limit
    result = replace(
        _owing(result, debt),
        overdue_count=sum(each["overdue_rows"] for each in debt.partitions),
        exceeds_max_wait=bool(rule.max_wait and debt.since and result.checked_at - debt.since > rule.max_wait),
        # A sum that is not known may be above the limit.
        exceeds_max_owed=rule.max_owed is not None and (owed is None or abs(owed) > Decimal(str(rule.max_owed))),
    )
    return result if result.stops else replace(result, status=_status(rule, result))


def stopped(result: Result, debt: Debt | None) -> Result:
    """Update a result for a run that stops, and so adds no owed rows and replays none. Its status stays the same."""
    note = f"its counts include {counted(result.replayed_count, 'row')} of other partitions, which were to be replayed"
    hints = [*result.hints, note] if result.replayed_count else result.hints
    return replace(_owing(result, debt) if debt else result, was_stopped=True, hints=hints)


def _owing(result: Result, debt: Debt) -> Result:
    return replace(
        result,
        backlog=debt.partitions,
        backlog_count=sum(each["rows"] for each in debt.partitions),
        backlog_measure=debt.measure,
        replayed_count=debt.replayed,
        replaced_count=debt.replaced,
        removed_count=debt.removed,
    )


def exceeds_limit(rule: Rule, orphans: int, rows: int) -> bool:
    if rule.count_limit is not None and orphans > rule.count_limit:
        return True
    # Convert the limit from its decimal text, so that 0.3% of 1,000 rows is exactly 3.
    return rule.max_orphan_percent is not None and orphans * 100 > Fraction(str(rule.max_orphan_percent)) * rows


def _sample(keys: KeyCounts) -> tuple[list[Key], list[int]]:
    rows, labels = keys.commonest.head(SAMPLE_SIZE).rows(), keys.commonest.columns[:-1]
    return [dict(zip(labels, row, strict=False)) for row in rows], [row[-1] for row in rows]


def _has_empty_parent(found: Findings) -> bool:
    """Return True if a repair with no limit would take rows because its parents were loaded without any."""
    has_lost_rows = any(parent.has_lost_rows for parent in found.match.check.parents)
    return found.share is not None and found.parent_rows == 0 and not has_lost_rows


def _takes_most_rows(rule: Rule, found: Findings) -> bool:
    shares = [share for share in (found.share, found.joint_share) if share and not rule.has_limit]
    return any(share.taken > max(share.needing_parent / 2, FEW_ROWS) for share in shares)


def _status(rule: Rule, result: Result) -> Status:
    duplicates = rule.duplicate_parents if result.duplicate_parent_keys else "allow"
    if (
        exceeds_limit(rule, result.orphan_count, result.total_child_rows)
        or (result.checked_stored_rows and rule.repairs and result.orphan_count)
        or result.takes_every_row
        or result.takes_most_rows
        or result.overdue_count
        or result.exceeds_max_wait
        or result.exceeds_max_owed
        or result.parents_below_min
        or result.parents_above_max
        or duplicates == "fail"
    ):
        return "fail"
    let_through = result.backlog_count or result.pending_count or (result.orphan_count and rule.on_orphans != "fail")
    not_looked_at = result.no_rows_because or result.where_null_count
    return "warn" if let_through or not_looked_at or duplicates == "warn" else "pass"


def _why_no_rows(found: Findings) -> str:
    return "where left none" if found.table_has_rows else "the table is empty"

"""From what was found to a status."""

from fractions import Fraction

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.result import Result, Status


def exceeds_limit(rule: Rule, orphans: int, rows: int) -> bool:
    if rule.count_limit is not None and orphans > rule.count_limit:
        return True
    # Through its decimal text, so that 0.3% of 1,000 rows is exactly 3.
    return rule.max_orphan_percent is not None and orphans * 100 > Fraction(str(rule.max_orphan_percent)) * rows


def status_of(rule: Rule, found: Result) -> Status:
    duplicates = rule.duplicate_parents if found.duplicate_parent_keys else "allow"
    if (
        exceeds_limit(rule, found.orphan_count, found.total_child_rows)
        or found.takes_every_row
        or found.parents_below_min
        or found.parents_above_max
        or duplicates == "fail"
    ):
        return "fail"
    if found.pending_count or duplicates == "warn" or (found.orphan_count and rule.on_orphans != "fail"):
        return "warn"
    return "pass"

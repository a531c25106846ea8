"""What to do about a check's findings."""

from collections.abc import Iterator

from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import NULL_KEY, SET_ASIDE
from ordeq_integrity.result.run import Run


def remedies(result: Result, run: Run, *, has_keys_listed: bool = False) -> Iterator[str]:
    """Yield each remedy as a clause. With `has_keys_listed`, the caller advises on the missing keys itself."""
    parents = " or ".join(result.parents)
    null_keys, set_aside = result.reasons.get(NULL_KEY, 0), result.reasons.get(SET_ASIDE, 0)
    if result.error:
        yield "fix the error"
    if not has_keys_listed and (result.orphan_count > null_keys + set_aside or result.pending_count):
        yield f"add the missing keys to {parents}, or correct them in {result.child}"
    for cause in _root_causes(result, run) if set_aside else ():
        waited_for = f"rows of {cause.child} that {cause.name} set aside"
        yield f"add the missing keys to {' or '.join(cause.parents)}, because {result.child} waits for {waited_for}"
    if result.exceeds_max_wait or result.exceeds_max_owed or result.overdue_count:
        yield f"add the keys of the owed rows to {parents}, or drop those rows"
    if null_keys:
        yield f"fill in the null keys in {result.child}"
    if result.duplicate_parent_keys and result.duplicate_parents != "allow":
        yield f"keep only one row for each key in {parents}"
    if result.parents_below_min or result.parents_above_max:
        yield f"look for missing or repeated rows in {result.child}"
    if result.no_rows_because:
        yield f"confirm that {result.child} is meant to have no rows to check"


def _root_causes(result: Result, run: Run) -> list[Result]:
    """Follow a chain of quarantines up from this check's parents, and return the checks where keys are missing."""
    quarantines = [each for each in run.results if each.on_orphans == "quarantine" and each.reasons]
    tables = set(result.parents)
    # Each pass follows the chain one table further.
    for _ in quarantines:
        followed = (each for each in quarantines if each.child in tables and SET_ASIDE in each.reasons)
        tables = tables.union(*(each.parents for each in followed))
    return [each for each in quarantines if each.child in tables and set(each.reasons) != {SET_ASIDE}]

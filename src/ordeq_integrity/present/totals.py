"""Formats the state of the totals as text, and the missing keys as CSV."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from io import BytesIO

from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.text import amount, counted
from ordeq_integrity.totals import MissingKeys, PartitionStatus


def total_measure(partitions: Sequence[PartitionStatus]) -> dict[str, Decimal | None]:
    columns = dict.fromkeys(column for each in partitions for column in each.measure)
    return {name: added_up(each.measure[name] for each in partitions if name in each.measure) for name in columns}


def describe_measure(measure: Mapping[str, Decimal | None]) -> str:
    return ", ".join(f"{column} {'unknown' if total is None else amount(total)}" for column, total in measure.items())


def describe_totals(partitions: Sequence[PartitionStatus]) -> str:
    """Say whether these partitions are complete and, if not, how much is missing."""
    lacking = [each for each in partitions if each.state != "complete"]
    if not lacking:
        return f"The totals are complete: {counted(len(partitions), 'partition')}."
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in lacking).items())
    rows, measure = sum(each.rows or 0 for each in lacking), describe_measure(total_measure(lacking))
    at_least = "at least " if any(each.rows is None or each.failure or each.waits_for for each in lacking) else ""
    missing = f" Missing: {at_least}{counted(rows, 'row')}{f', {measure}' if measure else ''}." if rows else ""
    return f"The totals are not complete: {states}, of {counted(len(partitions), 'partition')}.{missing}"


def describe_failure(partition: PartitionStatus) -> str | None:
    if (failure := partition.failure) is None:
        return None
    names = ", ".join(failure.ended_by)
    causes = {
        "stopped": f"stopped by {names}",
        "crashed": f"crashed in {names}",
        "unfinished": "still running, or killed",
        "overwritten": f"followed by a merge of the older {names}",
        "outdated": f"not yet compared with the late rows of {names}",
    }
    elsewhere = ", and since saved only in another place" if failure.is_saved_elsewhere else ""
    return causes[failure.ending] + elsewhere


def missing_keys_csv(keys: MissingKeys) -> str:
    """Return CSV with the key's columns, then `_rows`, `_measure` and `_since`. Formulas are escaped."""
    import polars as pl

    from ordeq_integrity.store.rows_csv import write_rows

    columns = {name: [str(each.key[name]) for each in keys] for name in keys.columns}
    added = {
        "_rows": [str(each.rows) for each in keys],
        "_measure": [None if each.measure is None else f"{each.measure:f}" for each in keys],
        "_since": [each.since.isoformat(timespec="seconds") for each in keys],
    }
    named = columns | {f"_{name}" if name in columns else name: values for name, values in added.items()}
    write_rows(pl.DataFrame(named, schema=dict.fromkeys(named, pl.String)), content := BytesIO())
    return content.getvalue().decode()

"""Stores the orphans of checks with `known=`, so that `_rows` counts distinct rows over all partitions."""

from collections.abc import Iterable

import polars as pl

from ordeq_integrity.backlog.draft import Draft
from ordeq_integrity.backlog.ledger import KnownRows
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.known_keys import as_other_rows, orphan_rows
from ordeq_integrity.measure.source import Check
from ordeq_integrity.records import replace


def with_known_rows_of_other_partitions(draft: Draft, check: Check) -> Check:
    """Return the check with the orphans that other partitions had, in any series."""
    if check.known is None:
        return check
    stored = [(each, _read(draft, [each])) for each in _of_other_partitions(draft, check)]
    for table in draft.other_series:
        for each in (each for each in table.known if list(each.on) == check.declared.on):
            rows = _read(draft, [each])
            # Two shops may each have a row 2, unless both series read the very same table.
            is_shared = table.table.location is not None and draft.use.table.is_same(table.table)
            stored.append((each, rows if is_shared else as_other_rows(rows, table.series)))
    own = [each for each in draft.known if (list(each.on), each.partition) == (check.declared.on, draft.run.partition)]
    found: dict[str, list[pl.DataFrame]] = {
        "other_rows": [],
        "later_rows": [],
        "own_rows": [_read(draft, own)] if own and stored else [],
    }
    for each, rows in stored:
        found["later_rows" if own and each.order > draft.order.own.first_run else "other_rows"].append(rows)
    known = replace(check.known, **{name: pl.concat(frames) for name, frames in found.items() if frames})
    return replace(check, known=known)


def remember_orphans(draft: Draft, findings: Findings) -> None:
    """Store this partition's orphans that no other partition has. A stopped run does too, as it may be accepted."""
    check = findings.match.check
    if check.known is None:
        return
    rows = orphan_rows(findings.match, findings.explained, check.known)
    # Ignore the record without a partition: the next such run replaces it, and its rows would be forgotten.
    if named := [each for each in _of_other_partitions(draft, check) if each.partition is not None]:
        rows = rows.join(_read(draft, named), on=rows.columns, how="anti")
    on, partition = tuple(check.declared.on), draft.run.partition
    own = [each for each in draft.known if (each.on, each.partition) == (on, partition)]
    if own and _read(draft, own).sort(rows.columns).equals(rows.sort(rows.columns)):
        return
    draft.known = [each for each in draft.known if each not in own]
    if rows.height:
        draft.known.append(
            KnownRows(partition=partition, order=draft.order.own.first_run, on=on, file=draft.store.write_frame(rows))
        )


def _of_other_partitions(draft: Draft, check: Check) -> list[KnownRows]:
    return [
        each for each in draft.known if list(each.on) == check.declared.on and each.partition != draft.run.partition
    ]


def _read(draft: Draft, records: Iterable[KnownRows]) -> pl.DataFrame:
    return pl.concat(draft.store.read_frame(each.file) for each in records)

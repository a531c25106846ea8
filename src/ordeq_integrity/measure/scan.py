"""Reads a child for its checks: counts its rows, and narrows it to the orphans without reading more than that takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import narwhals.stable.v2 as nw

from ordeq_integrity.measure import engines
from ordeq_integrity.measure.engines import Frame, engine_of
from ordeq_integrity.measure.engines.sieve import ALL_ROWS, Sieve
from ordeq_integrity.measure.match import Match

# Each check adds columns to the frame of a pass, and planning it grows with the square of those.
MOST_CHECKS_IN_A_PASS = 32


@dataclass(frozen=True)
class Scan:
    rows: int
    # None where every null key is an orphan, and so is counted among those.
    nulls: int | None
    orphan_count: int
    # The orphans, whole: rows that are held, or if there are too many a query.
    orphans: Frame
    is_held: bool


def scan(matches: Sequence[Match]) -> list[Scan]:
    """`matches` have the same child and the same `where`."""
    child = matches[0].child
    parts = [part for match in matches for part in match.rule.child_parts]
    rows = matches[0].key.rows
    if len(matches) > 1:
        rows = child.open(parts, matches[0].rule.where)
        rows = rows.filter(child.is_data(rows)) if child.members else rows
    return _key_by_key(rows, matches) if child.engine.rereads_cheaply else _in_one_pass(rows, matches)


def _key_by_key(rows: Frame, matches: Sequence[Match]) -> list[Scan]:
    engine, is_filtered = matches[0].child.engine, matches[0].rule.where is not None or matches[0].child.members
    queries = [match.orphans(rows) for match in matches]
    held: Sequence[Frame | None]
    if engine.in_memory:
        held = [engines.pin(query) for query in queries]
    else:
        held = engine_of(rows).gather(queries, [match.key.columns_read for match in matches])
    total = engines.height(rows) if is_filtered else engine.height()
    scans = []
    for match, query, found in zip(matches, queries, held, strict=True):
        nulls = None if match.nulls == "fail" else engines.height(match.with_null_keys(rows))
        orphans = query if found is None else found
        scans.append(Scan(total, nulls, engines.height(orphans), orphans, is_held=found is not None))
    return scans


def _in_one_pass(rows: Frame, matches: Sequence[Match]) -> list[Scan]:
    def flag(unjoined: Frame) -> Frame:
        return reduce(lambda flagged, match: match.flag(flagged, unjoined), matches, unjoined)

    sieve = Sieve(
        flag,
        columns=list(dict.fromkeys(column for match in matches for column in match.key.columns_read)),
        wanted=[match.orphan_flag for match in matches],
        counted=[match.null_flag for match in matches if match.nulls != "fail"],
        is_portable=all(not m.rule.at and all(p.compares_exactly and p.is_held for p in m.parents) for m in matches),
        is_well_formed=matches[0].child.from_table,
    )
    sifted = engine_of(rows).sift(sieve)
    scans = []
    for match in matches:
        count, nulls = (
            sifted.counts[match.orphan_flag],
            sifted.counts[match.null_flag] if match.nulls != "fail" else None,
        )
        if sifted.held is None:
            orphans = match.orphans(rows) if count else rows.head(0)
        else:
            orphans = sifted.held.filter(nw.col(match.orphan_flag)).select(rows.columns)
        scans.append(Scan(sifted.counts[ALL_ROWS], nulls, count, orphans, is_held=sifted.held is not None))
    return scans

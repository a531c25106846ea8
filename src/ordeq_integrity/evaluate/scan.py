"""Scans a child once for all its keys, and reads whole rows only where there are orphans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.source import Source

# Orphans of a lazy child are held in memory up to this many cells. More are streamed each time they are needed.
MOST_CELLS_HELD = 10_000_000


@dataclass(frozen=True)
class Tally:
    rows: int
    nulls: int
    flagged: int
    # The flagged rows, whole.
    orphans: Frame
    held: bool


@dataclass(frozen=True)
class Scan:
    # The child with every match's flags.
    frame: Frame
    rows: int
    tallies: dict[Match, Tally]


def scan(child: Source, matches: Sequence[Match]) -> Scan:
    frame = child.frame
    for match in matches:
        frame = match.flag(frame)
    if child.in_memory and any(match.rule.repairs or match.rule.bounds_children for match in matches):
        frame = engines.pin(frame)
    flags = [match.orphan for match in matches]
    others = [name for match in matches for name in (match.null, match.selected) if name]
    if child.in_memory:
        # Whole rows are at hand, so taking them is the only pass that looks keys up.
        taken = engines.pin(_any_of(frame, flags))
        counts = _count(child, frame, others) | _count(child, taken, flags, total="orphans")
        held: Frame | None = taken
    else:
        counts = _count(child, frame, [*flags, *others])
        held = _hold(child, frame, {flag: counts[flag] for flag in flags if counts[flag]})
    tallies = {}
    for match in matches:
        flagged = counts[match.orphan]
        rows = frame if held is None else held
        orphans = rows.filter(nw.col(match.orphan)) if flagged else rows.head(0)
        tallies[match] = Tally(counts[match.selected or "rows"], counts[match.null], flagged, orphans, held is not None)
    return Scan(frame, counts["rows"], tallies)


def _any_of(frame: Frame, flags: Sequence[str]) -> Frame:
    return frame.filter(reduce(or_, map(nw.col, flags)))


def _count(child: Source, frame: Frame, flags: Sequence[str], total: str = "rows") -> dict[str, int]:
    query = frame.select(nw.len().alias(total), *(engines.count_true(frame, nw.col(flag)) for flag in flags))
    return {name: int(count or 0) for name, count in child.fetch(query).row(0, named=True).items()}


def _hold(child: Source, frame: Frame, flagged: dict[str, int]) -> Frame | None:
    if not flagged:
        return engines.wrap(frame.to_native().clear()) if engines.is_polars(frame) else frame.head(0)
    # DuckDB's rows are held through Arrow, which may not keep a type that Narwhals does not know.
    is_exotic = frame.implementation.is_duckdb() and nw.Unknown in child.schema.values()
    if is_exotic or sum(flagged.values()) * len(child.columns) > MOST_CELLS_HELD:
        return None
    return engines.pin(_any_of(frame, list(flagged)))

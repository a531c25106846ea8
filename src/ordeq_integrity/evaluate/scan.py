"""Scans a child once for all its keys, and reads whole rows only where there are orphans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.source import Source

# Orphans of a lazy child are held in memory up to this many cells. More are streamed each time they are needed.
MOST_CELLS_HELD = 10_000_000
_MOST_KEYS_NOTED = 100_000
_ROWS = "rows"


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
    described, frame = _flagged(child.frame, matches)
    flags = [match.orphan for match in matches]
    others = [name for match in matches for name in (match.null, match.selected) if name]
    held: Frame | None
    if child.in_memory:
        # Whole rows are at hand, so taking them is the only pass that looks keys up.
        if any(match.rule.repairs or match.rule.bounds_children for match in matches):
            described = frame = engines.pin(frame)
        held = engines.pin(_any_of(frame, flags))
        counts = _first_row(engines.fetch(_counting(described, others)))
        taken = engines.fetch(held)
        counts |= {flag: int(taken[flag].sum()) for flag in flags}
    elif engines.is_polars(frame):
        counts, held = _stream(child, frame, matches, [*flags, *others])
    else:
        counts = _first_row(child.fetch(_counting(frame, [*flags, *others])))
        held = _hold(child, frame, {flag: counts[flag] for flag in flags if counts[flag]})
    tallies = {}
    for match in matches:
        flagged = counts[match.orphan]
        rows = frame if held is None else held
        if held is None or len(matches) > 1:
            rows = rows.filter(nw.col(match.orphan)) if flagged else rows.head(0)
        tallies[match] = Tally(counts[match.selected or _ROWS], counts[match.null], flagged, rows, held is not None)
    return Scan(frame, counts[_ROWS], tallies)


def _flagged(frame: Frame, matches: Sequence[Match]) -> tuple[Frame, Frame]:
    """The rows with the flags that need no parent, and with all flags."""
    for match in matches:
        frame = match.describe(frame)
    described = frame
    for match in matches:
        frame = match.flag(frame)
    return described, frame


def _any_of(frame: Frame, flags: Sequence[str]) -> Frame:
    return frame.filter(reduce(or_, map(nw.col, flags)))


def _counting(frame: Frame, flags: Sequence[str]) -> Frame:
    return frame.select(nw.len().alias(_ROWS), *(engines.count_true(frame, nw.col(flag)) for flag in flags))


def _first_row(counts: pl.DataFrame) -> dict[str, int]:
    return {name: int(count or 0) for name, count in counts.row(0, named=True).items()}


def _hold(child: Source, frame: Frame, flagged: dict[str, int]) -> Frame | None:
    if not flagged:
        return engines.wrap(frame.to_native().clear()) if engines.is_polars(frame) else frame.head(0)
    # DuckDB's rows are held through Arrow, which may not keep a type that Narwhals does not know.
    is_exotic = frame.implementation.is_duckdb() and nw.Unknown in child.schema.values()
    if is_exotic or sum(flagged.values()) * len(child.columns) > MOST_CELLS_HELD:
        return None
    return engines.pin(_any_of(frame, list(flagged)))


def _stream(
    child: Source, frame: Frame, matches: Sequence[Match], flags: Sequence[str]
) -> tuple[dict[str, int], Frame | None]:
    """The first pass also notes the orphans' keys. A reader can then skip other rows before it decodes them."""
    notes = {(match, name): f"{match.orphan}_{name}" for match in matches for name in match.key.columns}
    query = frame.to_native().select(
        pl.len().alias(_ROWS),
        *(pl.col(flag).sum() for flag in flags),
        *(
            pl.col(name).filter(pl.col(match.orphan)).head(_MOST_KEYS_NOTED).implode().alias(note)
            for (match, name), note in notes.items()
        ),
    )
    found = child.fetch(engines.wrap(query))
    counts = _first_row(found.drop(notes.values()))
    failing = [match for match in matches if counts[match.orphan]]
    if failing and all(counts[match.orphan] <= _MOST_KEYS_NOTED and not match.key.list_column for match in failing):
        suspect = pl.any_horizontal(
            pl.all_horizontal(
                pl.col(name).is_in(found[notes[match, name]], nulls_equal=True) for name in match.key.columns
            )
            for match in failing
        )
        _, frame = _flagged(engines.wrap(child.frame.to_native().filter(suspect)), matches)
    return counts, _hold(child, frame, {match.orphan: counts[match.orphan] for match in failing})

"""Scans a child once for all its keys, and reads whole rows only where there are orphans."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import ROW, Frame
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.source import Source

# Orphans of a lazy child are held in memory up to this many cells. More are streamed each time they are needed.
MOST_CELLS_HELD = 10_000_000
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


@dataclass(frozen=True)
class _Pass:
    frame: Frame
    # For each flag, and for _ROWS.
    counts: dict[str, int]
    # Every flagged row, unless there are too many to hold.
    held: Frame | None


def scan(child: Source, matches: Sequence[Match]) -> Scan:
    frame = child.frame
    for match in matches:
        frame = match.flag(frame)
    orphans = [match.orphan for match in matches]
    flags = [*orphans, *(name for match in matches for name in (match.null, match.selected) if name)]
    method = _in_memory if child.in_memory else _streamed if engines.is_polars(frame) else _in_engine
    found = method(child, frame, orphans, flags)
    counts, tallies = found.counts, {}
    for match in matches:
        flagged, rows = counts[match.orphan], frame if found.held is None else found.held
        if found.held is None or len(matches) > 1:
            rows = rows.filter(nw.col(match.orphan)) if flagged else rows.head(0)
        total = counts[match.selected or _ROWS]
        tallies[match] = Tally(total, counts[match.null], flagged, rows, held=found.held is not None)
    return Scan(found.frame, counts[_ROWS], tallies)


def _count(rows: pl.DataFrame, flags: Sequence[str]) -> dict[str, int]:
    return {_ROWS: rows.height} | {flag: int(rows[flag].sum()) for flag in flags}


def _any(rows: pl.DataFrame, flags: Sequence[str]) -> pl.Series:
    return reduce(or_, (rows[flag] for flag in flags))


def _in_memory(child: Source, frame: Frame, orphans: Sequence[str], flags: Sequence[str]) -> _Pass:
    """Only the flags are computed, and kept, so that nothing later looks a key up again."""
    added = frame.to_native().drop(ROW, *child.rows_in_memory.columns, strict=False).collect()
    added = pl.DataFrame([column.rechunk() if column.dtype == pl.Boolean else column for column in added])
    places = _any(added, orphans).arg_true()
    held = child.rows_in_memory[places].hstack([*added[places], (places + 1).alias(ROW)])
    rows = engines.number_rows(child.rows_in_memory.hstack(added).lazy())
    return _Pass(rows, _count(added, flags), engines.wrap(held))


def _streamed(child: Source, frame: Frame, orphans: Sequence[str], flags: Sequence[str]) -> _Pass:
    """Reads only the keys until the first orphan shows, and then starts again with whole rows."""
    query: pl.LazyFrame = frame.to_native()
    counts: Counter[str] = Counter()
    held = [query.clear().collect()]
    room = MOST_CELLS_HELD // len(child.columns)

    def count(batch: pl.DataFrame) -> bool:
        counts.update(_count(batch, flags))
        return any(counts[flag] for flag in orphans)

    def count_and_hold(batch: pl.DataFrame) -> None:
        if count(batch) and sum(counts[flag] for flag in orphans) <= room:
            held.append(_compact(batch.filter(_any(batch, orphans))))

    if not child.hides_malformed_rows:
        query.select(flags).sink_batches(count)
    if child.hides_malformed_rows or any(counts[flag] for flag in orphans):
        counts.clear()
        query.sink_batches(count_and_hold, optimizations=child.optimizations)
    fits = sum(counts[flag] for flag in orphans) <= room
    return _Pass(frame, counts, engines.wrap(pl.concat(held, rechunk=True)) if fits else None)


def _compact(rows: pl.DataFrame) -> pl.DataFrame:
    """Filtered text still points into the whole batch's buffers, which would keep every batch in memory."""
    if rows.is_empty() or pl.Object in rows.dtypes:
        return rows
    return pl.DataFrame.deserialize(rows.serialize())


def _in_engine(child: Source, frame: Frame, orphans: Sequence[str], flags: Sequence[str]) -> _Pass:
    """Only counts leave the engine."""
    counts = engines.count_true(frame, {flag: nw.col(flag) for flag in flags}, total=_ROWS)
    if not (flagged := sum(counts[flag] for flag in orphans)):
        return _Pass(frame, counts, frame.head(0))
    # DuckDB's rows are held through Arrow, which may not keep a type that Narwhals does not know.
    is_exotic = frame.implementation.is_duckdb() and nw.Unknown in child.schema.values()
    if is_exotic or flagged * len(child.columns) > MOST_CELLS_HELD:
        return _Pass(frame, counts, None)
    return _Pass(frame, counts, engines.pin(frame.filter(reduce(or_, map(nw.col, orphans)))))

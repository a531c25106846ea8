"""A check's orphans over its recent runs, measured against its limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from ordeq_integrity.result import Result
from ordeq_integrity.text import counted, percent

RUNS_SHOWN = 30


@dataclass(frozen=True)
class Trend:
    # Oldest first. Heights are shares of the chart's.
    bars: list[tuple[Result, float]]
    limit_height: float | None
    limit: str
    highest: str


def trend_of(latest: Result, newest_first: Sequence[Result]) -> Trend | None:
    """Only runs of the same declaration are compared."""
    runs = list(takewhile(lambda run: run.fingerprint == latest.fingerprint, newest_first))[::-1]
    if not runs:
        return None
    in_percent = latest.max_orphan_count is None and latest.max_orphan_percent is not None
    limit = latest.max_orphan_percent if in_percent else latest.max_orphan_count
    values = [run.orphan_percent if in_percent else run.orphan_count for run in runs]
    top = max(*values, limit or 0) or 1

    def in_words(value: float) -> str:
        return percent(value) if in_percent else counted(int(value), "row")

    return Trend(
        bars=[(run, value / top) for run, value in zip(runs, values, strict=True)],
        limit_height=None if limit is None else limit / top,
        limit="no limit" if limit is None else f"limit {in_words(limit)}",
        highest=in_words(max(values)),
    )

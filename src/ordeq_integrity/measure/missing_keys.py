"""Lists the keys that a parent lacks, each with its rows and their `measure`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame
from ordeq_integrity.measure.key_counts import ROWS
from ordeq_integrity.measure.match import REASON, Match
from ordeq_integrity.measure.sums import NotSummableError, exact_numbers
from ordeq_integrity.measure.uuids import with_uuids_as_text
from ordeq_integrity.result import NO_SUCH_KEY, NOT_VALID, NULL_KEY, PENDING, as_json

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings

# The columns of a frame of missing keys, after any others that it is grouped by. A key is a JSON list.
KEY, AMOUNT = "key", "amount"
# Further rows are left out of the list, which is then marked as incomplete.
MOST_ROWS_LISTED = 200_000
_KEY_ENCODER = json.JSONEncoder(default=as_json, separators=(",", ":"))
_LACKED = [NO_SUCH_KEY, NOT_VALID, PENDING]


def missing_today(findings: "Findings") -> tuple[pl.DataFrame, bool]:
    """Return the keys of a check's orphans, and whether that is all of them."""
    match, counted = findings.match, findings.keys
    rows = sum(findings.reasons.get(reason, 0) for reason in _LACKED)
    has_same_rows = set(findings.reasons) <= {NO_SUCH_KEY, NOT_VALID, NULL_KEY}
    is_whole = counted.distinct == counted.commonest.height
    # Reuse the counts in the findings, unless they lack keys that fit in the list, or the measure is needed.
    if not rows or (has_same_rows and (rows > MOST_ROWS_LISTED or (is_whole and not match.rule.measure))):
        commonest = counted.commonest.head(counted.commonest.height if rows else 0).drop_nulls()
        keys = _as_json(commonest.drop(ROWS))
        return pl.select(keys, commonest[ROWS], pl.repeat(None, commonest.height).alias(AMOUNT)), is_whole or not rows
    return missing_keys(match, findings.explained.filter(nw.col(REASON).is_in(_LACKED))), rows <= MOST_ROWS_LISTED


def missing_keys(match: Match, orphans: Frame, by: Sequence[str] = ()) -> pl.DataFrame:
    """Count orphans and add up their measure, by these columns and their key. Null keys are left out."""
    columns, orphans = list(match.key.columns), orphans.head(MOST_ROWS_LISTED)
    if match.key.list_column:
        orphans = match.missing_elements(orphans)
    cells = [nw.col(name).alias(AMOUNT) for name in _measure_column(match)]
    selected = orphans.select(*by, *columns, *cells)
    counts = tables.fetch(selected.group_by(selected.columns).agg(nw.len().alias(ROWS)))
    counts = counts.with_columns(pl.col(pl.Float32, pl.Float64).fill_nan(None)).drop_nulls(columns)
    amounts: Any = None
    with suppress(NotSummableError):
        amounts = exact_numbers(counts[AMOUNT]) * counts[ROWS] if cells else None
    totals = counts.with_columns(pl.lit(amounts).alias(AMOUNT)).group_by(*by, *columns)
    found = totals.agg(pl.sum(ROWS), pl.lit(None).alias(AMOUNT) if amounts is None else pl.sum(AMOUNT))
    return found.select(*by, _as_json(with_uuids_as_text(found.select(columns))), ROWS, AMOUNT)


def _as_json(keys: pl.DataFrame) -> pl.Series:
    """Like `encode_keys`, for keys without nulls. Polars encodes integers much faster than Python does."""
    if keys.width and all(dtype.is_integer() for dtype in keys.dtypes):
        return keys.select(pl.format("[{}]", pl.concat_str(pl.all(), separator=",")).alias(KEY)).to_series()
    return pl.Series(KEY, encode_keys(keys.rows()), pl.String)


def encode_keys(keys: Sequence[tuple[Any, ...]]) -> list[str]:
    """Return each key as a JSON list."""
    return list(map(_KEY_ENCODER.encode, keys))


def _measure_column(match: Match) -> list[str]:
    return [match.child.column(match.rule.measure)] if match.rule.measure and not match.child.measure_fault else []

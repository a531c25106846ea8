"""Adds up a check's `measure` column, and lists the keys that a parent lacks with their rows and sums."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import on_error
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import DECIMAL_DIGITS, Frame, with_uuids_as_text
from ordeq_integrity.measure.key_counts import ROWS
from ordeq_integrity.measure.match import REASON, Match
from ordeq_integrity.result.fields import KNOWN, NO_SUCH_KEY, NOT_VALID, NULL_KEY, PENDING, as_json
from ordeq_integrity.text import cause_of, shown

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings


# The columns of a frame of missing keys, after any others that it is grouped by. A key is a JSON list.
KEY, AMOUNT = "key", "amount"
# Further rows are left out of the list, which is then marked as incomplete.
MOST_ROWS_LISTED = 200_000
_KEY_ENCODER = json.JSONEncoder(default=as_json, separators=(",", ":"))
_PLAIN_TEXT = r'^[ -~&&[^"\\]]*$'
_LACKED = [NO_SUCH_KEY, NOT_VALID, PENDING]

# The possible thousands separators for each decimal mark.
_GROUP_MARKS = {".": "[,'\u2019\\p{Zs}]", ",": "[.'\u2019\\p{Zs}]"}
_CURRENCY_SIGN = r"\s*\p{Sc}\s*"
_FULL_WIDTH_DIGITS = [chr(0xFF10 + digit) for digit in range(10)]
# Below this, a 64-bit sum cannot overflow, even allowing for the rounding of the estimate.
_SAFE_INTEGER_SUM = 2**62
_NO_AMOUNT = ["", "NaN", "nan"]


def missing_today(findings: "Findings") -> tuple[pl.DataFrame, bool]:
    """Return the keys of a check's orphans, and whether that is all of them."""
    match, counted = findings.match, findings.keys
    rows = sum(findings.reasons.get(reason, 0) for reason in _LACKED)
    has_same_rows = set(findings.reasons) <= {NO_SUCH_KEY, NOT_VALID, NULL_KEY}
    is_whole = counted.distinct == counted.commonest.height
    # Reuse the counts in the findings, unless they lack keys that fit in the list, or the measure is needed.
    if not rows or (has_same_rows and (rows > MOST_ROWS_LISTED or (is_whole and not match.rule.measure))):
        commonest = counted.commonest.head(counted.commonest.height if rows else 0).drop_nulls()
        keys = keys_as_json(commonest.drop(ROWS))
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
    return found.select(*by, keys_as_json(with_uuids_as_text(found.select(columns))), ROWS, AMOUNT)


def keys_as_json(keys: pl.DataFrame) -> pl.Series:
    """Like `encode_keys`. Polars is much faster than Python for integers, and for text that needs no escapes."""
    parts = []
    for place, column in enumerate(keys):
        if column.dtype.is_integer() and not column.has_nulls():
            parts.append(pl.nth(place))
        elif column.dtype == pl.String and column.str.contains(_PLAIN_TEXT).all(ignore_nulls=False):
            parts.append(pl.format('"{}"', pl.nth(place)))
    if parts and len(parts) == keys.width:
        return keys.select(pl.format("[{}]", pl.concat_str(parts, separator=",")).alias(KEY)).to_series()
    return pl.Series(KEY, encode_keys(keys.rows()), pl.String)


def encode_keys(keys: Sequence[tuple[Any, ...]]) -> list[str]:
    """Return each key as a JSON list."""
    return list(map(_KEY_ENCODER.encode, keys))


def _measure_column(match: Match) -> list[str]:
    return [match.child.column(match.rule.measure)] if match.rule.measure and not match.child.measure_fault else []


class NotSummableError(ValueError):
    """A column has no exact sum. The message names the cell or the type, and follows the column's name."""


def sums(match: Match, orphans: Frame, known_total: Any = None) -> tuple[tuple[Any, Any], list[str]]:
    """Return the sums over the orphans and over all rows, and a hint if they had to be left out."""
    assert match.rule.measure
    name, label = match.child.column(match.rule.measure), match.child.label(match.rule.measure)
    if match.child.measure_fault:
        return (None, None), [f"there is no sum of {label}: {match.child.measure_fault}"]
    at_stake = orphans.filter(~nw.col(REASON).is_in([PENDING, KNOWN]))
    errors: list[Exception] = []
    with on_error(errors.append):
        totals = _totals(at_stake, match.key.rows if known_total is None else at_stake, name)
        part, whole = totals[0], totals[1] if known_total is None else type(totals[1])(known_total or 0)
        is_totals_row = part and abs(2 * part - whole) <= abs(part) / 10**9 and tables.height(at_stake) == 1
        hint = f"the orphan's {label} equals that of all other rows; if it is a row of totals, remove it"
        return (part, whole), [hint] if is_totals_row and tables.height(match.key.rows.head(3)) == 3 else []
    (error,) = errors
    cause = str(error)
    if not isinstance(error, NotSummableError):
        cause = "could not be added up: " + re.sub(rf"\b{name}\b", lambda _: label, cause_of(error))
    return (None, None), [f"there is no sum of {label}, because {match.child.name}.{label} {cause}"]


def sum_of_known(match: Match, orphans: Frame) -> Any:
    """Return the sum over the accepted orphans. Call this only if `sums` could add up the column."""
    assert match.rule.measure
    return _totals(orphans.filter(nw.col(REASON) == KNOWN), orphans, match.child.column(match.rule.measure))[0]


def exact_numbers(column: pl.Series) -> pl.Series:
    """Convert a `measure` column to numbers whose `sum()` is right, or raise `NotSummableError`.

    Text and integers become decimals of 38 digits. Floats stay floats, with NaN as null.
    """
    if column.dtype.is_float():
        return column.cast(pl.Float64).fill_nan(None)
    if column.dtype.is_numeric() or column.dtype == pl.Null:
        return column.cast(pl.Decimal(DECIMAL_DIGITS, getattr(column.dtype, "scale", 0)))
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        raise NotSummableError(f"is {column.dtype}, not a number")
    cells = column.cast(pl.String)
    text = _without_currency_sign(_with_plain_characters(cells.str.strip_chars().replace(_NO_AMOUNT, None)))
    mark = _decimal_mark(text, cells)
    text = text.str.replace_all(_GROUP_MARKS[mark], "").str.replace(mark, ".", literal=True)
    decimals = text.str.extract(r"\.(\d*)").str.len_chars().cast(pl.Int64).fill_null(0)
    scales = (decimals - text.str.extract("[eE](.*)").cast(pl.Int64).fill_null(0)).clip(lower_bound=0)
    scale = max(scales.unique(), default=0)
    _refuse_any(cells, scales > DECIMAL_DIGITS, "which has too many digits to add up exactly")
    numbers = text.cast(pl.Decimal(DECIMAL_DIGITS, scale), strict=False)
    _refuse_any(cells, numbers.is_null() & text.is_not_null(), "which has too many digits to add up exactly")
    return numbers


def _totals(part: Frame, whole: Frame, name: str) -> list[Any]:
    dtype, amount, frames = whole.collect_schema()[name], nw.col(name), (part, whole)
    if dtype.is_decimal():
        return [Decimal(_value(rows, amount.sum())) for rows in frames]
    if dtype.is_float():
        totals = [float(_value(rows, amount.cast(nw.Float64).sum())) for rows in frames]
        # Handle NaN only if it appears, because SQLite and MySQL have no test for it.
        if any(map(math.isnan, totals)):
            return [float(_value(rows, amount.cast(nw.Float64).fill_nan(None).sum())) for rows in frames]
        return totals
    if not dtype.is_integer():
        return _totals_in_polars(part, whole, name)
    if _value(whole, amount.cast(nw.Float64).abs().sum()) < _SAFE_INTEGER_SUM:
        return [int(_value(rows, amount.cast(nw.Int64).sum().cast(nw.Int64))) for rows in frames]
    return [int(total) for total in _totals_in_polars(part, whole, name)]


def _value(rows: Frame, aggregate: nw.Expr) -> Any:
    return tables.fetch(rows.select(aggregate)).item() or 0


def _totals_in_polars(part: Frame, whole: Frame, name: str) -> list[Any]:
    """Fetch each distinct cell with its count, and sum them here. The whole column decides the number format."""
    counts = (rows.filter(~nw.col(name).is_null()).group_by(name).agg(nw.len().alias(ROWS)) for rows in (part, whole))
    of_part, of_whole = (tables.fetch(each).sort(name) for each in counts)
    both = pl.concat([of_part, of_whole], how="vertical_relaxed")
    amounts = exact_numbers(both[name]) * both[ROWS]
    return [amounts.head(of_part.height).sum(), amounts.slice(of_part.height).sum()]


def _with_plain_characters(text: pl.Series) -> pl.Series:
    """Use ASCII digits and a leading minus, also for the accountants' `(5)` and `5-`."""
    text = text.str.replace_many(list("\u2212\uff0d\uff0c\uff0e") + _FULL_WIDTH_DIGITS, list("--,.0123456789"))
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", "-${1}${2}")


def _without_currency_sign(text: pl.Series) -> pl.Series:
    signs = text.str.extract(r"(\p{Sc})")
    if not signs.count():
        return text
    _refuse_any(text, signs != (first := signs.drop_nulls()[0]), f"while other cells are in {first}")
    bare = text.str.replace(rf"^([+-]?){_CURRENCY_SIGN}|{_CURRENCY_SIGN}$", "${1}")
    return bare.set(bare == "", first)


def _decimal_mark(text: pl.Series, cells: pl.Series) -> str:
    """Return the one mark, point or comma, with which every cell is a number."""
    point, comma = (text.str.contains(_number_pattern(mark)) for mark in ".,")
    _refuse_any(cells, ~point & ~comma, "which is not a number; correct it, or load it as null (--null)")
    if point.all() and comma.all():
        advice = "load the column as numbers, or save it with two decimals"
        _refuse_any(cells, text.str.contains("[.,]"), f"whose mark could separate thousands or decimals; {advice}")
    mark, fits = (".", point) if point.sum() >= comma.sum() else (",", comma)
    _refuse_any(cells, ~fits, f"while other cells have {shown(mark)} as their decimal mark")
    return mark


def _number_pattern(mark: str) -> str:
    plain = f"(?:[0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)(?:[eE][+-]?[0-9]{{1,3}})?"
    grouped = f"[1-9][0-9]{{0,2}}(?:{_GROUP_MARKS[mark]}[0-9]{{3}})+(?:[{mark}][0-9]*)?"
    return f"^[+-]?(?:{plain}|{grouped})$"


def _refuse_any(cells: pl.Series, is_refused: pl.Series, why: str) -> None:
    if is_refused.any():
        raise NotSummableError(f"holds {shown(cells.filter(is_refused)[0])}, {why}")

"""Time columns: `at`, the bounds of `valid_between`, and the age of an orphan."""

from datetime import UTC, datetime, timedelta
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame, is_null, wrap
from ordeq_integrity.records import replace
from ordeq_integrity.text import shown

# Clocks differ, so a time slightly in the future gets grace. A time further ahead would get it for too long.
_MOST_CLOCK_SKEW = timedelta(days=1)
_REST_OF_DAY = timedelta(days=1, microseconds=-1)
_ZONE = r"[T ].*(?:Z|[+-]\d\d(?::?\d\d)?)$"


class TimeColumn(Struct, frozen=True):
    name: str
    # None for a column that holds only nulls, whose type does not matter.
    dtype: Any | None
    parsed: pl.Expr | None = None
    # True for an inclusive end of a version.
    is_included: bool = False
    # If set, the version ends this long after the column's time.
    lifetime: timedelta | None = None

    def add(self, frame: Frame, alias: str) -> Frame:
        if self.parsed is not None:
            return wrap(frame.to_native().with_columns(self.parsed.alias(alias)))
        time = nw.lit(None, nw.Int64) if self.dtype is None else nw.col(self.name)
        return tables.adapter_of(frame.with_columns(time.alias(alias))).as_compared([alias], are_times=True)


def time_column(frame: Frame, name: str, described: str) -> TimeColumn:
    values = frame.select(name)
    dtype = values.collect_schema()[name]
    if isinstance(dtype, nw.Date | nw.Datetime) or dtype.is_integer():
        return TimeColumn(name, dtype)
    first = tables.fetch(values.filter(~is_null(nw.col(name), dtype)).head(1)).to_series()
    if first.is_empty():
        return TimeColumn(name, None)
    if dtype != nw.String or not isinstance(query := values.to_native(), pl.LazyFrame):
        raise DeclarationError(f"{described} is {dtype}, but must be a date, a time or an integer")
    zoned = bool(first.str.contains(_ZONE).item())
    parsed = _from_iso(pl.col(name), zoned=zoned)
    unread = query.filter(pl.col(name).is_not_null() & parsed.is_null()).head(1).collect()
    if unread.height:
        raise DeclarationError(
            f"{described} holds {shown(unread.item())}; times in text must be in ISO form, such as 2026-01-31 or "
            "2026-01-31T12:00:00, and either all or none with a zone"
        )
    return TimeColumn(name, nw.Datetime("us", "UTC" if zoned else None), parsed)


def _from_iso(text: pl.Expr, *, zoned: bool) -> pl.Expr:
    text = text.str.replace(" ", "T", literal=True)
    zone = "%#z" if zoned else ""
    forms = [f"%Y-%m-%dT%H:%M:%S%.f{zone}", f"%Y-%m-%dT%H:%M{zone}", *([] if zoned else ["%Y-%m-%d"])]
    # The year pattern alone would also accept the 01 of 01-02-03.
    text = pl.when(text.str.slice(4, 1) == "-").then(text)
    return pl.coalesce(text.str.to_datetime(form, time_unit="us", strict=False) for form in forms)


def common_time(at: Any | None, bounds: list[Any | None], described: str) -> Any:
    """Return the type in which `at` and the bounds compare. Rounding `at` down to their unit changes no result."""
    present = [dtype for dtype in (at, *bounds) if dtype is not None]
    if all(dtype.is_integer() for dtype in present):
        return nw.Int64()
    if all(dtype == nw.Date for dtype in present):
        return nw.Date()
    zones = [getattr(dtype, "time_zone", None) for dtype in present]
    if any(dtype.is_integer() for dtype in present) or len({zone is None for zone in zones}) > 1:
        raise DeclarationError(f"{described} cannot be compared: they are {', '.join(map(str, present))}")
    # Nanoseconds end in the year 2262, and an open end is often written as 9999-12-31.
    in_nanoseconds = all(getattr(dtype, "time_unit", None) == "ns" for dtype in present)
    return nw.Datetime("ns" if in_nanoseconds else "us", zones[0])


def start_and_end(rule: Rule, columns: list[TimeColumn], described: str) -> list[TimeColumn]:
    """Return the bounds of a version, given the parent's columns that `valid_between` names.

    An as-of version is not cut short by the next one here. The next one lasts longer, so the same times are valid.
    """
    start, end = columns[0], replace(columns[-1], is_included=rule.closed == "both", lifetime=rule.version_lifetime)
    if end.is_included and not end.lifetime and end.parsed is not None:
        is_date = pl.col(end.name).str.len_bytes() == len("2026-01-31")
        end = replace(end, parsed=pl.when(is_date).then(end.parsed + _REST_OF_DAY).otherwise(end.parsed))
    if end.lifetime and start.dtype is not None and start.dtype.is_integer():
        raise DeclarationError(f"{described} are integers, but a timedelta in valid_between needs dates or times")
    return [start, TimeColumn(start.name, None) if rule.is_as_of and not end.lifetime else end]


def as_bound(bound: nw.Expr, column: TimeColumn, common: Any) -> nw.Expr:
    """Cast a bound to the common type. A more precise bound is rounded up, which changes no result."""
    if (dtype := column.dtype) is None:
        return nw.lit(None, common)
    if column.lifetime:
        days = column.lifetime.days + bool(column.lifetime.seconds and not column.is_included)
        offset = f"{days}d" if common == nw.Date else f"{int(column.lifetime.total_seconds())}s"
        # A lifetime counts from the start of a date, so the date does not stand for its whole day.
        start = replace(column, lifetime=None, dtype=common if dtype == nw.Date else dtype)
        return as_bound(bound, start, common).dt.offset_by(offset)
    rounded = bound.cast(common)
    if column.is_included:
        # Lookups exclude the end, so they get the next time after it. The largest integer becomes an open end.
        if common.is_integer():
            return nw.when(rounded < 2**63 - 1).then(rounded) + 1
        return rounded.dt.offset_by("1d" if dtype == nw.Date else f"1{common.time_unit}")
    if getattr(dtype, "time_unit", None) == "ns" and common.time_unit != "ns":
        return nw.when(rounded.cast(dtype) < bound).then(rounded.dt.offset_by("1us")).otherwise(rounded)
    return rounded


def is_young(at: nw.Expr, dtype: Any | None, grace: timedelta) -> nw.Expr:
    """Return a condition that is true if `at` is within the grace period. Times without a zone count as UTC."""
    if dtype is None:
        return nw.lit(False)
    zone = getattr(dtype, "time_zone", None)
    now = datetime.now(UTC) if zone else datetime.now(UTC).replace(tzinfo=None)
    common = nw.Datetime("us", zone)
    oldest = now - min(grace, now.replace(tzinfo=None) - datetime(1000, 1, 1))
    newest = now + min(grace, _MOST_CLOCK_SKEW)
    at = at.cast(common)
    return ((at > nw.lit(oldest).cast(common)) & (at <= nw.lit(newest).cast(common))).fill_null(False)

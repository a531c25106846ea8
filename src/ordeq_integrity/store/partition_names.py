"""Reads the date in a partition's name, to tell which partitions ran out of order, and which days are missing."""

import calendar
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

_DATE_AND_TIME = re.compile(
    r"(?<!\d)(?:19|20)\d\d\D{0,7}(?:0[1-9]|1[0-2])"  # The year and the month, and perhaps the day and a time.
    r"(?:\D{0,5}[0-3]\d(?:\D{0,6}[0-2]\d(?:[:.]?\d+)*(?P<zone>Z|[+-]\d\d:?\d\d)?)?)?(?!\d)"
)
_DIGITS_IN_DAY = 8


def date_in(name: str | None) -> str:
    """Return the digits of the name's date and time as they are written. Return "" if it has no date."""
    found = _DATE_AND_TIME.search(name or "")
    return re.sub(r"\D", "", found[0].removesuffix(found["zone"] or "")) if found else ""


def sortable_time(name: str | None) -> str:
    """Return `date_in`, but in UTC if the name has a time zone. Local times repeat when the clocks go back."""
    if (found := _DATE_AND_TIME.search(name or "")) and found["zone"]:
        with suppress(ValueError):
            return datetime.fromisoformat(found[0]).astimezone(UTC).strftime("%Y%m%d%H%M%S%f")
    return date_in(name)


def is_before(one: str | None, other: str | None) -> bool:
    """Return True if both names have a date, and the first is earlier. The first run of a backfill can come late."""
    ours, theirs = sortable_time(one), sortable_time(other)
    return bool(ours) and ours < theirs[: len(ours)]


def in_load_order(names: Sequence[str | None]) -> list[str | None]:
    """Sort the names that have a date among themselves. Give `names` in the order of their first runs."""
    dated = iter(sorted(filter(date_in, names), key=sortable_time))
    return [next(dated) if date_in(name) else name for name in names]


def is_same_series(one: str | None, other: str | None) -> bool:
    """Return False for names that differ in more than their date, such as `2026-12-03/nl` and `2026-12-04/be`."""
    rests = [_DATE_AND_TIME.subn("", name or "", count=1) for name in (one, other)]
    return rests[0] == rests[1] or not all(dates for _, dates in rests)


def missing_days(month: str, names: Iterable[str]) -> list[str]:
    """Return a name for each day of the month, such as 2026-12, that one of the series in `names` lacks."""
    year, number = map(int, month.split("-"))
    days = [f"{month}-{day:02}" for day in range(1, calendar.monthrange(year, number)[1] + 1)]
    daily = [name for name in names if len(date_in(name)) >= _DIGITS_IN_DAY]
    present = {(_DATE_AND_TIME.sub("", name, count=1), date_in(name)[:_DIGITS_IN_DAY]) for name in daily}
    series = {_DATE_AND_TIME.sub("", name, count=1): name for name in daily} or {"": month}
    return [
        _DATE_AND_TIME.sub(day, example, count=1)
        for day in days
        for rest, example in series.items()
        if (rest, date_in(day)) not in present
    ]

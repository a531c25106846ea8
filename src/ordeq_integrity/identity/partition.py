"""A partition's name, parsed into a time and a series."""

import calendar
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cached_property, lru_cache
from typing import Literal

from msgspec import Struct

# What stands for the time in the name of a series, such as `*/nl`.
_ANY_TIME = "*"


def _separator(labels: str) -> str:
    """Return a pattern for the text before one number of a time: punctuation, or a label as in `/month=`."""
    return rf"(?:[\W_]{{1,2}}|[\W_]{{0,2}}(?:{labels})[=_-]?)"


# The year in 03-12-2026 does not start a time.
_YEAR = r"(?<!\d)(?<!\d\d[-./]\d\d[-./])(?P<year>(?:19|20)\d\d)"
# The tenants `t1` and `h2`, and the shop `1075`, are not times of day.
_BEFORE_HOUR = _separator(r"hour|hr|日|(?<=\d)T|(?:hh?|T)(?==|\d\d)")
_AFTER_HOUR = rf"(?:[:.]\d+|[-_h]\d\d(?![:\d])|{_separator('minute|min')}(?<=[=n])\d+)*"
_CLOCK = rf"(?:(?:[01]\d|2[0-3])(?:[0-5]\d(?:[0-5]\d+)?)?|\d){_AFTER_HOUR}"
_ZONE = r"(?P<zone>Z|[+-]\d\d:?\d\d)?"
_TIMES = [
    re.compile(pattern + r"(?!\d)", re.IGNORECASE)
    for pattern in (
        rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?:(?P<clock>\d+{_AFTER_HOUR}|{_BEFORE_HOUR}{_CLOCK}){_ZONE})?",
        rf"{_YEAR}{_separator('month|mm?|年')}(?P<month>0?[1-9]|1[0-2])"
        rf"(?:{_separator('day|dd?|月')}(?P<day>[0-2]?\d|3[01])(?:(?P<clock>{_BEFORE_HOUR}{_CLOCK}){_ZONE})?)?",
        rf"{_YEAR}[\W_]?(?:W|week[=_-]?)(?P<week>\d\d?)",
        rf"{_YEAR}[\W_]?(?:Q|quarter[=_-]?)(?P<quarter>[1-4])",
    )
]

# The orders in which a path may spell a time. Each has the year, so that `shop3` is not taken for the third day.
_YEAR_FIRST = ("year", "month", "day", "hour", "minute", "second")
_SPELLINGS = (
    *(_YEAR_FIRST[:length] for length in range(len(_YEAR_FIRST), 0, -1)),
    ("day", "month", "year"),
    ("month", "day", "year"),
    ("short year", "month", "day"),
    ("year of week", "week"),
    ("year", "quarter"),
)


class _Time(Struct, frozen=True, dict=True):
    # Where it is in the name.
    span: tuple[int, int]
    period: Literal["day", "week", "month", "quarter"]
    first_day: date
    # The digits of the time of day, two for each of the hour, the minute and the second.
    clock: str = ""
    zone: str = ""

    @property
    def digits(self) -> str:
        """The digits as they are written, with leading zeros: 202612 for a month."""
        return f"{self.first_day:%Y%m}" if self.period == "month" else f"{self.first_day:%Y%m%d}{self.clock}"

    @cached_property
    def sortable(self) -> str:
        """Digits of a fixed width, in UTC if there is a zone. Local times repeat when the clocks go back."""
        digits = f"{self.first_day:%Y%m%d}{self.clock}".ljust(24, "0")
        if self.zone:
            with suppress(ValueError):
                local = datetime.strptime(digits[:14] + self.zone.upper(), "%Y%m%d%H%M%S%z")
                return f"{local.astimezone(UTC):%Y%m%d%H%M%S}{digits[14:]}"
        return digits

    @cached_property
    def numbers(self) -> dict[str, int]:
        day, clock = self.first_day, self.clock.ljust(6, "0")
        return {
            "year": day.year,
            "short year": day.year % 100,
            "quarter": (day.month + 2) // 3,
            "month": day.month,
            "year of week": day.isocalendar().year,
            "week": day.isocalendar().week,
            "day": day.day,
            "hour": int(clock[0:2]),
            "minute": int(clock[2:4]),
            "second": int(clock[4:6]),
        }


class Partition(str):
    """The name of the data that one run loads. It is stored, compared and printed as that text.

    >>> Partition("2026-12-3/nl").series
    '*/nl'
    """

    @cached_property
    def _time(self) -> _Time | None:
        return _parse(str(self))

    @cached_property
    def series(self) -> str:
        """The name with a star in place of its time. All names without a time are in the series ""."""
        if self._time is None:
            return ""
        start, end = self._time.span
        return self[:start] + _ANY_TIME + self[end:]

    @property
    def is_only_a_time(self) -> bool:
        return self.series == _ANY_TIME

    @property
    def sortable_time(self) -> str:
        return self._time.sortable if self._time else ""

    @property
    def month(self) -> str | None:
        """Text such as 2026-12. A week or a quarter is in no month."""
        return f"{self._time.first_day:%Y-%m}" if self._time and self._time.period in ("day", "month") else None

    @property
    def day(self) -> date | None:
        return self._time.first_day if self._time and self._time.period == "day" else None

    def covers(self, other: "Partition") -> bool:
        """Return True if this partition is for the other's time: the same time, or its whole day or month."""
        ours, theirs = self._time, other._time
        if not (ours and theirs):
            return self == other
        if ours.period == "month":
            return self.month == other.month
        if ours.period == "day" and not ours.clock:
            return self.day == other.day
        return (ours.period, ours.sortable) == (theirs.period, theirs.sortable)

    def is_spelled_by(self, values: Sequence[str]) -> bool:
        """Return True if the values hold the name, or its time. The year, month, day and hour may be apart."""
        if self in values:
            return True
        spelled = _parse("-".join(values))
        if not (self._time and spelled):
            return False
        return spelled.digits.ljust(len(self._time.digits), "0").startswith(self._time.digits)

    def masked(self, text: str) -> str:
        """Put a star wherever the text has the name, or its numbers: 2026-12-03 may be 2026/12/3."""
        # Each name needs a pattern of its own, which is slow to compile.
        if self not in text and not re.search(r"\d", text):
            return text
        patterns = [rf"(?<![^\W_]){re.escape(self)}(?![^\W_])"]
        numbers = [f"0*{int(number)}" for number in re.findall(r"\d+", self)]
        # The name may have a time of day, while the text has only the date.
        counts = sorted({len(numbers), min(len(numbers), 3)}, reverse=True)
        patterns += [r"(?<!\d)" + r"\D{0,9}".join(numbers[:count]) + r"(?!\d)" for count in counts if count > 1]
        return re.sub("|".join(patterns), _ANY_TIME, text)

    def is_named_in(self, location: str) -> bool:
        """Return True if the location has the name or the whole time, so that no other partition saves there."""
        if re.search(rf"(?<![^\W_]){re.escape(self)}(?![^\W_])", location):
            return True
        if not (time := self._time) or time.period not in ("day", "month"):
            return False
        # The year has four digits, and the other numbers have two.
        fields = _YEAR_FIRST[: len(time.digits) // 2 - 1]
        return _spelling(time, fields).search(location) is not None

    def is_same_place(self, location: str, other: "Partition", other_location: str) -> bool:
        """Return True if the two locations differ only where the partitions' names or times differ."""
        pattern, position = "", 0
        for (start, end), theirs in sorted(self._differences(location, other).items()):
            if start >= position:
                choices = "|".join([re.escape(location[start:end]), *theirs])
                pattern += f"{re.escape(location[position:start])}(?:{choices})"
                position = end
        return re.fullmatch(pattern + re.escape(location[position:]), other_location) is not None

    def _differences(self, location: str, other: "Partition") -> dict[tuple[int, int], list[str]]:
        """Find this name and time in the location. Return patterns for what the other partition has in each span."""
        found: dict[tuple[int, int], list[str]] = {}
        if self.series == other.series:
            # The names of database tables are in lower case.
            for name in re.finditer(rf"(?i)(?<!\d){re.escape(self)}(?!\d)", location):
                found[name.span()] = [f"(?i:{re.escape(other)})"]
        if self._time and other._time:
            names = list(found)
            for span, field in _numbers_in(location, self._time):
                if not any(start <= span[0] < end for start, end in names):
                    found.setdefault(span, []).append(f"0?{other._time.numbers[field]}")
        return found


def partition_from_text(kind: type, text: object) -> Partition:
    """Let msgspec read a stored name."""
    if kind is not Partition or not isinstance(text, str):
        raise TypeError("Expected `str`")
    return Partition(text)


def series_of(partition: Partition | None) -> str:
    """Runs that name no partition are in the series of the names without a time."""
    return partition.series if partition else ""


def masked(text: str, partition: Partition | None) -> str:
    return partition.masked(text) if partition else text


def time_of(partition: Partition | None) -> str:
    """Return text that sorts partitions by their times. Those without a time come first."""
    return partition.sortable_time if partition else ""


def position_of(partition: Partition | None, first_run: str) -> str:
    """Return text that sorts the partitions of one series: by their times, or else by their first runs."""
    return time_of(partition) + first_run


def missing_days(month: str, partitions: Iterable[Partition]) -> list[Partition]:
    """Return a partition for each day of the month, such as 2026-12, that one of their daily series lacks."""
    year, number = map(int, month.split("-"))
    days = [date(year, number, 1) + timedelta(count) for count in range(calendar.monthrange(year, number)[1])]
    present = {(each.series, each.day) for each in partitions if each.day}
    every_series = sorted({series for series, _ in present}) or [_ANY_TIME]
    return [_on_day(series, day) for day in days for series in every_series if (series, day) not in present]


def days_between(earlier: Partition, later: Partition) -> list[Partition]:
    """Return a partition for each day between these two of one daily series."""
    if not (earlier.day and later.day):
        return []
    return [_on_day(later.series, earlier.day + timedelta(count)) for count in range(1, (later.day - earlier.day).days)]


def _on_day(series: str, day: date) -> Partition:
    return Partition(series.replace(_ANY_TIME, day.isoformat(), 1))


@lru_cache(maxsize=100_000)
def _parse(name: str) -> _Time | None:
    """Return the first valid time in the name."""
    candidates = [found for pattern in _TIMES for found in pattern.finditer(name)]
    for found in sorted(candidates, key=lambda found: found.start()):
        # Digits such as 20010499 are no date.
        with suppress(ValueError):
            return _time_from(found)
    return None


def _time_from(found: re.Match[str]) -> _Time:
    parts, year = found.groupdict(), int(found["year"])
    if parts.get("week"):
        return _Time(found.span(), "week", date.fromisocalendar(year, int(parts["week"]), 1))
    if parts.get("quarter"):
        return _Time(found.span(), "quarter", date(year, int(parts["quarter"]) * 3 - 2, 1))
    if not parts["day"]:
        return _Time(found.span(), "month", date(year, int(parts["month"]), 1))
    numbers = re.findall(r"\d+", parts["clock"] or "")
    # After the hour, the minute and the second comes a fraction, which takes no leading zero.
    clock = "".join([*(number.zfill(2) for number in numbers[:3]), *numbers[3:]])
    day = date(year, int(parts["month"]), int(parts["day"]))
    return _Time(found.span(), "day", day, clock, parts["zone"] or "")


def _spelling(time: _Time, fields: Sequence[str]) -> re.Pattern[str]:
    """Return a pattern with a group for each of these numbers of the time. Any text without digits may part them."""
    numbers = (time.numbers[field] for field in fields)
    # Only a number that stands apart can do without its leading zero.
    groups = (rf"({number:02}|(?<!\d){number}(?!\d))" for number in numbers)
    return re.compile(r"(?<!\d)" + r"\D*".join(groups) + r"(?!\d)")


@lru_cache(maxsize=1_000)
def _numbers_in(location: str, time: _Time) -> list[tuple[tuple[int, int], str]]:
    """Return the span of each number in the location that is a part of the time, and which part it is."""
    numbers = []
    for fields in _SPELLINGS:
        for found in _spelling(time, fields).finditer(location):
            numbers += [(found.span(group), field) for group, field in enumerate(fields, start=1)]
    return list(dict.fromkeys(numbers))

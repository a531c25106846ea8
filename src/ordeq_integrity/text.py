"""Formats values, counts and errors as text that is safe to print."""

import json
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from math import isclose

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_LONGEST_SHOWN = 200
_SECRETS = re.compile(r"(?i)(?<=://)([^/\s:@]*:)\S*(?=@)|\b((?:password|pwd|secret|token|sig|signature)=)[^\s&;]+")
# An engine's error may name our temporary columns, in a list of columns or alone.
_LISTED_INTERNAL_COLUMN = re.compile(r"""(?<=\[)["']__integrity_\w*["'], |, ["'`]?__integrity_\w*["'`]?""")
_INTERNAL_COLUMN = re.compile(r"""["'`]?__integrity_\w*["'`]?""")
# A message lists at most this many keys, partitions or checks.
MOST_LISTED = 5
# The highest --limit of `inspect`.
MOST_INSPECTED = 10_000


def printable(text: str) -> str:
    """Escape control and invisible characters, so that the reader sees them and a terminal ignores them."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shown(value: object) -> str:
    """Format one value for a message. Text is quoted, so that its spaces are visible."""
    if value is None:
        return "null"
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, str) else str(value)
    return printable(text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}...")


def shown_key(key: Mapping[str, object]) -> str:
    return grouped(shown(value) for value in key.values())


def grouped(parts: Iterable[str]) -> str:
    """Return `a` for one part, and `(a, b)` for several."""
    listed = list(parts)
    return listed[0] if len(listed) == 1 else f"({', '.join(listed)})"


def counted(count: int, noun: str) -> str:
    """Return text such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def as_decimal(total: float | Decimal | None) -> Decimal | None:
    """Convert a sum to a decimal, or None if it is not finite. A fraction has at least two decimals."""
    if total is None or not Decimal(total).is_finite():
        return None
    if isinstance(total, float):
        return Decimal(f"{total:z.{_decimals_of(total)}f}")
    return Decimal(f"{total:.2f}") if Decimal(total).as_tuple().exponent == -1 else Decimal(total)


def _decimals_of(total: float) -> int:
    """Return the precision of the floats behind a sum: 4.99999999999999 has two decimals, and 0.125 has three.

    A float has about 15 digits, and adding spoils the last few. Computed values, such as a third, get two decimals.
    """
    trusted = range(2, min(8, 12 - len(f"{abs(total):.0f}")) + 1)
    return next((count for count in trusted if isclose(round(total, count), total, rel_tol=1e-14, abs_tol=1e-11)), 2)


def in_one_format(totals: Iterable[Decimal | None]) -> list[Decimal | None]:
    """Give all sums as many decimals as the most precise one has, so that 50 does not stand beside 7.30."""
    listed = list(map(as_decimal, totals))
    decimals = max((-int(total.as_tuple().exponent) for total in listed if total is not None), default=0)
    return [None if total is None else Decimal(f"{total:.{max(decimals, 0)}f}") for total in listed]


def amount(total: float | Decimal | None) -> str:
    """Format a sum of `measure`."""
    exact = as_decimal(total)
    return "unknown" if exact is None else f"{exact:,f}"


def percent(value: float) -> str:
    """Format a percentage with three significant digits, or more if it would be rounded to 0% or 100%."""
    for digits in range(3, 13):
        text = f"{value:.{digits}g}"
        if text != "100" or value == 100:
            break
    return f"{float(text):.12f}".rstrip("0").rstrip(".") + "%"


def duration(text: str) -> timedelta:
    """Parse text such as `30m` or `2d`."""
    if not (found := re.fullmatch(r"(\d{1,5}(?:\.\d+)?) ?([smhdw])", text)):
        raise ValueError("give a number and one of s, m, h, d or w, such as 30m")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})


def cause_of(error: BaseException) -> str:
    """Return a library's error message, without passwords and without any query, plan or stack trace after it."""
    if type(error).__name__ == "IOException" and error.__cause__:
        return cause_of(error.__cause__)
    message = without_secrets(re.split(r"\n\n|\nLINE \d+:", str(error).strip())[0].replace("\n", " "))
    message = _INTERNAL_COLUMN.sub("(computed)", _LISTED_INTERNAL_COLUMN.sub("", message))
    return message[:500] or type(error).__name__


def without_secrets(text: str) -> str:
    """Hide the passwords in connection strings and URLs."""
    # An object store's answer may quote the request, with its credentials.
    text = re.sub(r"(?s)(?:<\?xml.*?)?<Error>(?:\s*<Code>(\w+))?.*", r"\1", text)
    return _SECRETS.sub(lambda found: f"{found[1] or found[2]}***", text)


def some(items: Sequence[str], total: int) -> str:
    """List the first few of `total` items, and say how many more there are."""
    listed = items[:MOST_LISTED]
    return ", ".join(listed) + (f" and {total - len(listed):,} more" if total > len(listed) else "")


def needs_extra(feature: str, extra: str) -> str:
    return f"{feature} needs the extra `{extra}`: pip install 'ordeq-integrity[{extra}]'"


def command_line(command: str, *options: str, check: str | None = None) -> str:
    """Return an `ordeq-integrity` command that the reader can paste into a shell."""
    if check is not None:
        options = (*options, "--", check) if check.startswith("-") else (check, *options)
    return shlex.join(["ordeq-integrity", command, *options])


def qualified_name(module: str | None, check: str) -> str:
    """Return `module:name`. Two modules can each declare a check with the same name, and those are different checks."""
    return f"{module or ''}:{check}"

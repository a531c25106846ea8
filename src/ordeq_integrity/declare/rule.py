"""The options that `ForeignKey` and `check` share, and their validation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from datetime import timedelta
from decimal import Decimal
from difflib import get_close_matches
from numbers import Integral, Real
from os import PathLike
from typing import Any, Literal, Protocol, Self, get_args

from ordeq_integrity.errors import DeclarationError

Nulls = Literal["allow", "full", "fail"]
OnOrphans = Literal["fail", "warn", "quarantine", "unknown"]
DuplicateParents = Literal["warn", "fail", "allow"]
Closed = Literal["left", "both"]

_COUNTS = ("max_orphan_count", "min_child_count", "max_child_count")
# Spark adds seconds as 32-bit integers.
_LONGEST_LIFETIME = timedelta(days=20_000)
_CHOICES = {"nulls": Nulls, "on_orphans": OnOrphans, "duplicate_parents": DuplicateParents, "closed": Closed}
_KINDS = (
    ("description", str | None, "text"),
    ("owner", str | None, "text"),
    ("measure", str | None, "the name of a numeric column"),
    ("known", str | PathLike | None, "the path of a CSV file"),
    ("row_version", str | None, "the name of a column"),
    ("replay", bool, "True or False"),
    ("snapshot", bool | None, "True or False"),
)


class Expression(Protocol):
    """A Narwhals expression, or an engine's own."""

    def alias(self, name: str, /) -> Any: ...


@dataclass(frozen=True)
class Sql:
    """A SQL expression in a key. A plain string there means a column name."""

    text: str

    def __str__(self) -> str:
        return self.text


# One part of a key: a column name or an expression.
Part = str | Expression | Sql


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """A foreign key without its tables. `docs/reference.md` describes every option."""

    on: Part | Sequence[Part]
    parent_on: Part | Sequence[Part] | None = None
    name: str | None = None
    description: str | None = None
    owner: str | None = None
    nulls: Nulls | None = None
    max_orphan_count: int | None = None
    max_orphan_percent: float | None = None
    on_orphans: OnOrphans = "fail"
    unknown_key: Any = None
    min_child_count: int | None = None
    max_child_count: int | None = None
    duplicate_parents: DuplicateParents = "fail"
    where: str | Expression | None = None
    parent_where: str | Expression | None = None
    at: str | None = None
    valid_between: Sequence[str | timedelta | None] | None = None
    closed: Closed = "left"
    grace: timedelta | None = None
    measure: str | None = None
    known: str | PathLike[str] | None = None
    replay: bool = False
    row_key: str | Sequence[str] | None = None
    row_version: str | None = None
    snapshot: bool | None = None
    max_wait: timedelta | None = None
    max_owed: float | Decimal | None = None

    def __new__(cls, *tables: Any, **options: Any) -> Self:
        known = [option.name for option in fields(cls) if option.init]
        if unknown := [name for name in options if name not in known]:
            raise DeclarationError(no_such_option(unknown[0], [name for name in known if name != "module"]))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for option in ("on", "parent_on", "valid_between", "unknown_key", "row_key"):
            if isinstance(value := getattr(self, option), list):
                object.__setattr__(self, option, tuple(value))
        if mistake := next(self._mistakes(), None):
            raise DeclarationError(f"{self.name or f'the foreign key on {self.on!r}'}: {mistake}")

    @property
    def keys(self) -> tuple[Part, ...]:
        return _as_tuple(self.on)

    @property
    def parent_keys(self) -> tuple[Part, ...]:
        return self.keys if self.parent_on is None else _as_tuple(self.parent_on)

    @property
    def row_keys(self) -> tuple[str, ...]:
        return () if self.row_key is None else _as_tuple(self.row_key)

    @property
    def child_parts(self) -> tuple[Part, ...]:
        """The columns and expressions that the rule reads from the child, except for `where`."""
        return (*self.keys, *filter(None, [self.at, self.measure]))

    @property
    def parent_parts(self) -> tuple[Part, ...]:
        """The parent's key, followed by the columns of `valid_between`."""
        return (*self.parent_keys, *self.bound_columns)

    @property
    def bound_columns(self) -> tuple[str, ...]:
        return tuple(bound for bound in self.valid_between or () if isinstance(bound, str))

    @property
    def is_as_of(self) -> bool:
        """Whether a version has no end column, and so ends when the next one starts."""
        return len(self.bound_columns) == 1

    @property
    def version_lifetime(self) -> timedelta | None:
        return next((bound for bound in self.valid_between or () if isinstance(bound, timedelta)), None)

    @property
    def compares_a_key_with_itself(self) -> bool:
        return labels(self.keys) == labels(self.parent_keys)

    def null_policy(self, *, refers_to_itself: bool) -> Nulls:
        """Return `nulls` or its default. A table that refers to itself allows null keys, as its top rows have them."""
        return self.nulls or ("allow" if refers_to_itself else "fail")

    @property
    def unknown_values(self) -> tuple[Any, ...]:
        return _as_tuple(self.unknown_key)

    @property
    def repairs(self) -> bool:
        """Whether the child's orphans are removed or changed before nodes receive it."""
        return self.on_orphans in ("quarantine", "unknown")

    @property
    def can_owe_rows(self) -> bool:
        return self.repairs or self.grace is not None

    @property
    def uses_backlog(self) -> bool:
        """Whether it can owe rows, counts known orphans over all partitions, or can replace owed rows."""
        return self.can_owe_rows or bool(self.known or self.row_key)

    @property
    def has_limit(self) -> bool:
        return self.max_orphan_count is not None or self.max_orphan_percent is not None

    @property
    def count_limit(self) -> int | None:
        return 0 if self.on_orphans == "fail" and not self.has_limit else self.max_orphan_count

    @property
    def bounds_children(self) -> bool:
        return self.min_child_count is not None or self.max_child_count is not None

    def _mistakes(self) -> Iterator[str]:
        if self.name is not None and not (isinstance(self.name, str) and self.name.strip()):
            yield "name must be some text"
        for option, kind, called in _KINDS:
            if not isinstance(getattr(self, option), kind):
                yield f"{option} must be {called}"
        if self.replay and self.on_orphans != "quarantine":
            yield "replay=True brings back rows that were set aside, so it needs on_orphans='quarantine'"
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (*get_args(choices), getattr(Rule, option)):
                yield f"{option} must be one of {', '.join(map(repr, get_args(choices)))}, not {value!r}"
        yield from self._column_mistakes()
        yield from self._limit_mistakes()
        yield from self._time_mistakes()
        yield from self._backlog_mistakes()
        yield from self._unknown_key_mistakes()

    def _column_mistakes(self) -> Iterator[str]:
        for option, columns in (("on", self.keys), ("parent_on", self.parent_keys)):
            if not _are_parts(columns):
                yield f"{option} must be a column name or an expression, or a list of different ones"
        if len(self.keys) != len(self.parent_keys):
            yield f"on has {len(self.keys)} column(s), but parent_on has {len(self.parent_keys)}"
        if self.row_key is not None and not (_are_parts(self.row_keys) and all(type(c) is str for c in self.row_keys)):
            yield "row_key must be a column name, or a list of different ones"
        if self.row_version in self.row_keys:
            yield "row_version changes with each version of a row, so it cannot be a part of row_key"
        for option in ("where", "parent_where"):
            value = getattr(self, option)
            if not (_is_expression(value) or isinstance(value, str | None)):
                yield f"{option} must be an expression or SQL text, not {type(value).__name__}"

    def _limit_mistakes(self) -> Iterator[str]:
        for option in _COUNTS:
            value = getattr(self, option)
            if value is not None and (isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0):
                yield f"{option} must be a whole number, 0 or more, not {value!r}"
        share: Any = self.max_orphan_percent
        if share is not None and (
            isinstance(share, bool) or not isinstance(share, Real | Decimal) or not 0 <= float(share) <= 100
        ):
            yield f"max_orphan_percent must be a number from 0 to 100, not {share!r}"
        if self.max_child_count is not None and (self.min_child_count or 0) > self.max_child_count:
            yield f"min_child_count ({self.min_child_count}) is above max_child_count ({self.max_child_count})"

    def _time_mistakes(self) -> Iterator[str]:
        between = self.valid_between
        if between is not None and not _are_bounds(between):
            yield "valid_between must be the parent's (from, to) columns, or (from, None), or (from, a timedelta)"
        lifetime = self.version_lifetime
        if lifetime is not None and (lifetime.microseconds or not timedelta(0) < lifetime <= _LONGEST_LIFETIME):
            yield f"valid_between's timedelta must be whole seconds, above 0 and at most {_LONGEST_LIFETIME.days} days"
        if self.closed != "left" and self.is_as_of and lifetime is None:
            yield "closed= does nothing if valid_between has no end"
        if self.grace is not None and not (isinstance(self.grace, timedelta) and self.grace >= timedelta(0)):
            yield f"grace must be a timedelta, 0 or more, not {self.grace!r}"
        uses_time = between is not None or self.grace is not None
        if uses_time and not isinstance(self.at, str):
            yield "valid_between and grace need at=, the child's time column"
        if self.closed != "left" and between is None:
            yield "closed= does nothing without valid_between"
        if self.at is not None and not uses_time:
            yield "at= does nothing without valid_between or grace"

    def _backlog_mistakes(self) -> Iterator[str]:
        if self.max_wait is not None and not (isinstance(self.max_wait, timedelta) and self.max_wait > timedelta(0)):
            yield f"max_wait must be a timedelta above 0, not {self.max_wait!r}"
        most: Any = self.max_owed
        if most is not None and (
            isinstance(most, bool) or not isinstance(most, Real | Decimal) or not float(most) >= 0
        ):
            yield f"max_owed must be a number, 0 or more, not {most!r}"
        if (self.max_wait, self.max_owed) != (None, None) and not self.can_owe_rows:
            yield "max_wait and max_owed limit the backlog, so they need on_orphans='quarantine' or 'unknown', or grace"

    def _unknown_key_mistakes(self) -> Iterator[str]:
        if (self.on_orphans == "unknown") != (self.unknown_key is not None):
            yield "on_orphans='unknown' and unknown_key go together: give both or neither"
        if self.unknown_key is not None:
            values = self.unknown_values
            if len(values) != len(self.keys) or any(value is None or value != value for value in values):
                yield f"unknown_key needs {len(self.keys)} value(s), one for each key column, and none null"
            if not all(isinstance(part, str) for part in (*self.keys, *self.parent_keys)):
                yield "on_orphans='unknown' rewrites columns, so its key cannot be an expression; use 'quarantine'"


def no_such_option(name: str, known: Sequence[str]) -> str:
    near = get_close_matches(name, [each for each in known if each[:3] == name[:3]] or known, n=1)
    return f"there is no option {name}; " + (f"did you mean {near[0]}?" if near else f"there are: {', '.join(known)}")


def labels(parts: Sequence[Any]) -> list[str]:
    """Return the names that results and messages use for the parts of a key."""
    # An Ibis column prints as its whole table.
    return [part.get_name() if hasattr(type(part), "get_name") else str(part) for part in parts]


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _is_expression(value: Any) -> bool:
    if type(value).__module__.startswith("ibis."):
        return not hasattr(type(value), "schema")
    # A series has `alias` too, but also a length.
    return hasattr(type(value), "alias") and not hasattr(type(value), "__len__")


def _are_bounds(bounds: Any) -> bool:
    if not (isinstance(bounds, tuple) and len(bounds) == 2):
        return False
    columns = bounds[:1] if isinstance(bounds[1], timedelta | None) else bounds
    return _are_parts(columns) and all(isinstance(column, str) for column in columns)


def _are_parts(parts: tuple[Any, ...]) -> bool:
    fit = all(_is_expression(part) or (isinstance(part, str | Sql) and str(part)) for part in parts)
    return fit and 0 < len(set(labels(parts))) == len(parts)

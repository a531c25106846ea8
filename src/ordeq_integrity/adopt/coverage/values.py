"""The symbolic values that variables hold while a node's code is read, and the state of that reading."""

from __future__ import annotations

from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ordeq_integrity.adopt.coverage.lineage import Condition, Either, Joined, Lineage, Named, Opaque, Projected, Ref
from ordeq_integrity.adopt.coverage.source import FunctionAst, Site
from ordeq_integrity.records import replace

# Replaces the part of a string that is only known at run time. It is a valid SQL name.
PLACEHOLDER = "__unknown__"

MOST_VISITS = 2_000


class Symbolic:
    """A value that only exists at run time."""

    def __str__(self) -> str:
        return PLACEHOLDER

    def __call__(self) -> None:
        """Do nothing. This exists because `functools.partial` needs a callable."""


UNKNOWN = Symbolic()
# Added to a list or dict whose contents are not fully known.
INCOMPLETE = Symbolic()


@dataclass(eq=False)
class FrameValue(Symbolic):
    """A data frame. It is mutable, as in pandas, so that every variable that holds it sees an in-place change."""

    lineage: Lineage
    engine: str | None = None
    # Frames that may be this same object, after an `if`.
    aliases: list[FrameValue] = field(default_factory=list)
    # Every input is read as a frame, but an IO that is not an engine's own may load `None`.
    may_be_none: bool = False

    def then(self, lineage: Lineage) -> FrameValue:
        return FrameValue(lineage, self.engine)


@dataclass(frozen=True, eq=False)
class Groups(Symbolic):
    """The result of `group_by`."""

    frame: FrameValue
    keys: Mapping[str, Ref | None]
    keys_become_index: bool


@dataclass(frozen=True, eq=False)
class Column(Symbolic):
    """A column expression, or any attribute of a frame."""

    # The names of its output columns, if they are known.
    names: tuple[str, ...] | None = None
    # The column that each output copies unchanged. Empty if they are computed.
    refs: tuple[Ref, ...] = ()
    # The frame that it was taken from by name.
    frame: FrameValue | None = None
    condition: Condition | None = None
    # True if it can change the number of rows, as Spark's `explode` does.
    changes_rows: bool = False


@dataclass(frozen=True, eq=False)
class Function(Symbolic):
    """A function with source, and the variables that it can see."""

    definition: FunctionAst
    file: str
    variables: ChainMap[str, Any]
    defaults: Mapping[str, Any]


def is_name(value: object) -> bool:
    return isinstance(value, str) and PLACEHOLDER not in value


def is_constant(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_constant, value))
    return is_name(value) or isinstance(value, int | float | None)


def items_of(value: object) -> list[Any] | None:
    """Return the items that a loop over the value would get, or None if they are not known."""
    if isinstance(value, list | tuple | dict | set | frozenset) and not any(each is INCOMPLETE for each in value):
        return list(value)
    return None


def flattened(values: Iterable[Any]) -> list[Any]:
    return [each for value in values for each in ([value] if items_of(value) is None else value)]


def names_in(value: Any) -> tuple[str, ...] | None:
    """Return the names in a string or a list of strings, or None if any is not known."""
    items = [value] if isinstance(value, str) else items_of(value)
    return tuple(items) if items is not None and all(map(is_name, items)) else None


def as_frame(value: object) -> FrameValue:
    if isinstance(value, Column) and value.frame and value.refs:
        # A pandas Series is merged as a frame of one column.
        return value.frame.then(Projected(value.frame.lineage, {value.refs[0].name: value.refs[0]}, "dropped"))
    return value if isinstance(value, FrameValue) else FrameValue(Opaque("does not come from the node's inputs"))


def copied(value: Any) -> Any:
    """Return a deep copy that can be changed without affecting the user's value."""
    if isinstance(value, FrameValue):
        return replace(value, aliases=[])
    if isinstance(value, dict):
        return {key: copied(each) for key, each in value.items()}
    return type(value)(map(copied, value)) if type(value) in (list, tuple, set) else value


def either(one: Any, other: Any) -> Any:
    """Return the value of a variable that may hold either of these, as after an `if`."""
    if one is other or (is_constant(one) and is_constant(other) and one == other):
        return one
    if isinstance(one, FrameValue) and isinstance(other, FrameValue):
        engine = one.engine if one.engine == other.engine else None
        aliases = list(dict.fromkeys([one, other, *one.aliases, *other.aliases]))
        frame = FrameValue(Either((one.lineage, other.lineage)), engine, aliases, one.may_be_none or other.may_be_none)
        for alias in frame.aliases:
            alias.aliases.append(frame)
        return frame
    if isinstance(one, tuple) and isinstance(other, tuple) and len(one) == len(other):
        return tuple(map(either, one, other))
    return PLACEHOLDER if isinstance(one, str) and isinstance(other, str) else UNKNOWN


@dataclass(frozen=True)
class Call:
    """A call in the user's code, with its arguments evaluated."""

    site: Site
    name: str
    args: Sequence[Any]
    options: Mapping[str, Any]
    # The caller's local variables, which SQL can use as tables.
    variables: Mapping[str, Any]

    def argument(self, position: int | None, *names: str) -> Any:
        if position is not None and position < len(self.args):
            return self.args[position]
        return next((self.options[name] for name in names if name in self.options), None)

    @property
    def values(self) -> list[Any]:
        return [*self.args, *self.options.values()]

    @property
    def frames(self) -> int:
        return sum(isinstance(each, FrameValue) for each in flattened(self.values))

    @property
    def is_in_place(self) -> bool:
        return self.options.get("inplace", self.options.get("in_place", False)) is not False

    @property
    def is_complete(self) -> bool:
        """Return False if the call has a `*` or `**` of an unknown value."""
        return not any(each is INCOMPLETE for each in self.values)


@dataclass
class Reading:
    """The joins found so far in a node, and the state that its functions share."""

    # Reads a function's body. It is passed in to avoid a circular import.
    follow: Callable[[Reading, Function, Call], Any]
    # The pipeline's top-level packages. Their code is the user's, even if it is in site-packages.
    packages: frozenset[str]
    # The pipeline's tables by their names in a database, in lower case.
    stored: Mapping[str, Lineage]
    joins: list[Joined] = field(default_factory=list)
    # Frames that the node has given a name in SQL.
    registered: dict[str, Lineage] = field(default_factory=dict)
    # The functions that the code refers to, and whether each may be called from code that cannot be read.
    referenced: dict[FunctionAst, tuple[Function, bool]] = field(default_factory=dict)
    entered: set[FunctionAst] = field(default_factory=set)
    # The names of methods called on objects that are not known.
    unresolved: set[str] = field(default_factory=set)
    # The node's own copies of global lists and dicts, by `id`, and the globals that it assigns.
    copies: dict[int, tuple[Any, Any]] = field(default_factory=dict)
    reassigned: set[str] = field(default_factory=set)
    stack: list[FunctionAst] = field(default_factory=list)
    # Above zero in code that may or may not run.
    conditional: int = 0
    # How often each expression has been read.
    visits: Counter[object] = field(default_factory=Counter)
    # The final lineage of each input that the node changes in place.
    edited: dict[object, Lineage] = field(default_factory=dict)

    @contextmanager
    def conditionally(self) -> Iterator[None]:
        self.conditional += 1
        yield
        self.conditional -= 1

    def copy_of(self, value: Any) -> Any:
        """Return a global's value. Copy a list or dict, so that the node's changes do not reach the real one."""
        if value is None or (isinstance(value, list | dict | set) and not value):
            # It may be filled in when the pipeline starts.
            return UNKNOWN
        if not isinstance(value, list | dict | set | tuple):
            return value
        if id(value) not in self.copies:
            # The original is kept so that its `id` is not used again.
            self.copies[id(value)] = value, copied(value)
        return self.copies[id(value)][1]

    def add(self, join: Joined) -> Joined:
        self.joins.append(join)
        return join

    def add_unread(self, site: Site, why: str) -> FrameValue:
        unknown = Named(Opaque("comes from a join that is unread"))
        return FrameValue(self.add(Joined(site, unknown, unknown, unread=why)))

    def edit(self, frame: FrameValue, lineage: Lineage) -> None:
        """Change a frame in place."""
        for alias in frame.aliases:
            alias.lineage = Either((alias.lineage, lineage))
        frame.lineage = Either((frame.lineage, lineage)) if self.conditional else lineage

    def name_table(self, name: str, lineage: Lineage) -> None:
        earlier = self.registered.get(name.lower())
        self.registered[name.lower()] = Either((earlier, lineage)) if earlier and self.conditional else lineage

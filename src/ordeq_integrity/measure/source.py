"""A user's table as it was loaded, and a rule together with its tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.rule import Part, Rule, labels
from ordeq_integrity.errors import DeclarationError, ignoring_errors
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.clean_files import CleanFilesCache, LoadedFiles, per_row_definitions
from ordeq_integrity.measure.frame import INTERNAL, Frame, literal, safe_name
from ordeq_integrity.measure.polars_unstable import may_read_csv, pinned_schema
from ordeq_integrity.measure.tables import Adapter
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import Location
from ordeq_integrity.text import cause_of, shown

if TYPE_CHECKING:
    from ordeq_integrity.measure.known_keys import KnownKeys

_MOST_COLUMNS_LISTED = 30
_SEPARATORS = {";": "semicolons", "\t": "tabs", "|": "bars", ",": "commas"}


class Source(Struct, frozen=True, eq=False, dict=True):
    name: str
    native: Any
    # True if `Table` read it. Its rows are then well formed, and its column names match in any letter case.
    from_table: bool = False
    # The same table before any repair.
    original: Source | None = None
    # The unknown members that were added, as values by column position. These rows are not data, and are not checked.
    members: Sequence[Mapping[int, Any]] = ()
    # How many rows quarantines with no limit have taken from it so far.
    rows_taken: int = 0
    # True if the backlog has taken rows from it, which other partitions now have.
    has_lost_rows: bool = False
    # Why the `measure` column of its file cannot be trusted. None if it can.
    measure_fault: str | None = None
    # For a table that was just loaded from known files.
    files: LoadedFiles | None = None

    @cached_property
    def adapter(self) -> Adapter:
        if (adapter := tables.find_adapter(self.native)) is None:
            kind = f"{type(self.native).__module__}.{type(self.native).__qualname__}".removeprefix("builtins.")
            raise DeclarationError(
                f"{self.name} is a {kind}, which cannot be checked. Make a table of it in a view, such as "
                f"node(lambda rows: pl.DataFrame(list(rows)), inputs={self.name}), for the key and your nodes to read"
            )
        if len(set(adapter.columns)) < len(adapter.columns):
            raise DeclarationError(f"{self.name} has two columns of the same name")
        return adapter

    @cached_property
    def may_be_malformed(self) -> bool:
        """Whether this may be a lazy scan of a CSV file that has not been checked for rows with too many cells."""
        if self.from_table or not (isinstance(self.native, pl.LazyFrame) and may_read_csv(self.native)):
            return False
        return not (self.own_files and self.own_files.files.has_even_lines())

    @property
    def own_files(self) -> LoadedFiles | None:
        """The files whose rows are exactly this table's. A repair or the backlog may have replaced the loaded frame."""
        return self.files if self.files and self.files.frame is self.native and not self.members else None

    def column(self, part: Part) -> str:
        """Return the name that a column or expression has in the frames from `open`."""
        return safe_name(self.position(part)) if isinstance(part, str) else f"{INTERNAL}{id(part)}"

    def label(self, part: Part) -> str:
        """Return the name of a column or expression for messages, as this table spells it."""
        return self.adapter.columns[self.position(part)] if isinstance(part, str) else labels([part])[0]

    def open(
        self,
        parts: Iterable[Part],
        where: Any = None,
        conditions: Mapping[str, Any] | None = None,
        *,
        numbered: bool = True,
    ) -> Frame:
        """Return the rows that `where` selects, with at least these parts, and a column for each condition."""
        listed = list(parts)
        positions = [self.position(part) for part in listed if isinstance(part, str)]
        positions += [position for member in self.members for position in member]
        computed = {self.column(part): part for part in listed if not isinstance(part, str)}
        return self.adapter.open(positions, {**computed, **(conditions or {})}, where, numbered=numbered)

    def open_as_declared(self, parts: Sequence[Part], where: Any, option: str, *, numbered: bool = True) -> Frame:
        """Like `open`, but an error names the option that cannot be applied to this table."""
        if computed := [part for part in parts if not isinstance(part, str)]:
            with self._applying("the key's expression"):
                self.open(computed, numbered=False).collect_schema()
        if where is not None:
            with self._applying(option):
                rows = self.open([], conditions={INTERNAL: where}, numbered=False)
                if (dtype := rows.collect_schema()[INTERNAL]) != nw.Boolean:
                    raise DeclarationError(f"the expression must be true or false for each row, but gives {dtype}")
        return self.open(parts, where, numbered=numbered)

    def is_data(self, frame: Frame) -> nw.Expr:
        """Return a condition that is false for the unknown members that a repair added."""
        members = (has_values(frame, member) for member in self.members)
        return ~nw.any_horizontal(nw.lit(False), *members, ignore_nulls=True)

    def hand_back(self, frame: Frame, extra: Mapping[str, str]) -> Any:
        """Return opened rows as the user's kind of table. `extra` maps additional columns to their new names."""
        present = frame.columns
        return self.adapter.hand_back(
            frame, {old: self._free_name(new) for old, new in extra.items() if old in present}
        )

    def head(self, rows: int) -> pl.DataFrame:
        return tables.adapter_of(self.adapter.hand_back(self.open([]).head(rows), {})).fetch()

    def has(self, parts: Iterable[Part]) -> bool:
        """Return whether this is a table that has these columns."""
        with ignoring_errors():
            self.open(parts).collect_schema()
            return True
        return False

    def position(self, name: str) -> int:
        self.adapter.expect(name)
        columns = self.adapter.columns
        if "\r" in "".join(columns) and any("\r" in each.rstrip() for each in columns) and self.head(1).is_empty():
            raise DeclarationError(
                f"{self.name} loaded as a header with no rows, as its line ends are CR; read it with Table"
            )
        if name in columns:
            return columns.index(name)
        alike = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
        if self.from_table and len(alike) == 1:
            return columns.index(alike[0])
        listed = ", ".join(map(shown, columns[:_MOST_COLUMNS_LISTED])) or "none"
        more = ", ..." if len(columns) > _MOST_COLUMNS_LISTED else ""
        advice = self._advice(name, alike or get_close_matches(name, columns, n=1, cutoff=0.75))
        raise DeclarationError(f"{self.name} has no column {shown(name)}; its columns are {listed}{more}{advice}")

    @contextmanager
    def _applying(self, option: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise DeclarationError(f"{option} cannot be applied to {self.name}: {cause_of(error)}") from error

    def _free_name(self, name: str) -> str:
        # Some engines ignore case.
        return self._free_name(f"_{name}") if name in map(str.lower, self.adapter.columns) else name

    def _advice(self, name: str, alike: list[str]) -> str:
        columns = self.adapter.columns
        for separator, called in _SEPARATORS.items():
            if len(columns) == 1 and name in (cell.strip('" \r') for cell in columns[0].split(separator)):
                return f". It loaded as one column: the file is separated by {called}, so load it with that separator"
        with ignoring_errors():
            for column in self.head(1).select(pl.col(pl.List(pl.String))):
                if f'"{name}":' in (column[0][0] or "") and column[0][0].startswith("{"):
                    return f". The rows are nested in the JSON list {shown(column.name)}; save that list by itself"
        if alike:
            return f". Did you mean {shown(alike[0])}?"
        # A title row is shorter than the rows below it, so the reader may refuse those.
        is_title = len(columns) == 1
        with ignoring_errors():
            is_title = name in str(self.head(5).select(pl.col(pl.String)).rows())
        if is_title:
            return ". The first row seems to be a title, not the header: skip the rows above the header"
        return ""


def has_values(frame: Frame, values: Mapping[int, Any]) -> nw.Expr:
    """Return a condition that is true if a row has these values, by column position."""
    schema, named = frame.collect_schema(), {safe_name(position): value for position, value in values.items()}
    same = (nw.col(name) == literal(value, schema[name]) for name, value in named.items())
    return nw.all_horizontal(*same, ignore_nulls=False).fill_null(False)


class Check(Struct, frozen=True, eq=False):
    """A rule with its tables."""

    rule: Rule
    child: Source
    parents: Sequence[Source]
    declared: Declaration
    # Where its tables are, as `Result.origins` has that.
    origins: Sequence[dict[str, Any]] = ()
    # False if `orphans=` names another place for them than the results folder. That place, if it is a file.
    saves_orphans: bool = True
    orphans_path: Location | None = None
    # True if the child is the rows that an output has stored, and not only this run's batch.
    is_of_stored_rows: bool = False
    # Orphan keys of earlier runs to look for in the parents, each as a JSON list.
    earlier_keys: Sequence[str] = ()
    known: KnownKeys | None = None
    # False for an extra check of the same key, on the table as one particular node loads it.
    has_backlog: bool = True
    # The name of a check that requires a parent for every row of this check's first parent.
    parents_own_check: str | None = None
    # Stores the child's clean files between runs.
    memory: CleanFilesCache | None = None

    def parents_version(self) -> str | None:
        """Return a hash of the parents' files and of how their keys are read. None if the keys may depend on more."""
        files = [listed for parent in self.parents if (listed := parent.own_files)]
        if len(files) < len(self.parents):
            return None
        if (definitions := per_row_definitions(self.rule.parent_keys, self.rule.parent_where)) is None:
            return None
        facts = [(each.loaded_by, pinned_schema(each.frame), each.files.versions) for each in files]
        return sha256(ascii((definitions, facts)).encode()).hexdigest()

    def unevaluated(self) -> Result:
        return Result.of(
            self.declared,
            origins=list(self.origins),
            orphans_path=self.orphans_path,
            checked_stored_rows=self.is_of_stored_rows,
        )

"""`ForeignKey`: a rule together with the Ordeq IOs or views that it applies to. It is an Ordeq check node."""

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, field, fields
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias, TypeVar, cast, get_args

from ordeq import IO, Input, Output, View

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import name_of
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.records import replace

if TYPE_CHECKING:
    from ordeq_integrity.result import Result

Declared: TypeAlias = Input[Any] | Output[Any] | View[..., Any]
OnDelete = Literal["check", "restrict", "ignore"]
Child = TypeVar("Child")

# A module's global that lists the keys which its top level has made, and which nothing has used yet.
_UNUSED_KEYS = "__unused_foreign_keys__"


class _CheckNode(View[..., Any]):
    """`func` is made on demand. If it were stored, the key would refer to itself, and could not be pickled or freed."""

    @property
    def func(self) -> Callable[..., Any]:
        from ordeq_integrity.pipeline.single_key import function_of

        return function_of(cast(ForeignKey, self))


@dataclass(frozen=True, eq=False, repr=False)
class ForeignKey(Rule, _CheckNode):
    """Every key in `child` must exist in `parent`, or in any of a list of parents.

    Declare it at the top level of a `checks` module beside the pipeline. `ordeq_integrity.run` finds it there, and
    stops before any node reads a child that has orphans: rows whose key is not in the parent.

    >>> orders_product = ForeignKey(catalog.orders, catalog.products, on="product_id")

    Other column names, and a key that may be null:

    >>> ForeignKey(orders, customers, on="customer_id", parent_on="id", nulls="allow")

    Go on without the orphans, and deliver them when their parent arrives:

    >>> ForeignKey(orders, products, on="product_id", on_orphans="quarantine", replay=True, row_key="order_id")

    In a unit test:

    >>> orders_product.check(orders_frame, products_frame).status
    'pass'

    Args:
        child: The IO or view whose rows refer to the parent.
        parent: The IO or view that holds the keys, or a list of them.
        on: The child's key: a column, an expression, or a list of those.
        parent_on: The parent's key, if it differs from `on`.
        name: The check's name. By default, that of its variable.
        description: Why the rule exists. Messages and the report show it.
        owner: The tag of those who get its alerts.
        nulls: "fail": a null key is an orphan. "full": only a partly null key is. "allow": neither is. The default is
            "fail", or "allow" for a table that refers to itself.
        max_orphan_count: The most orphan rows that still pass.
        max_orphan_percent: The same limit as a percentage of the rows, from 0 to 100.
        on_orphans: "fail" stops the run. "warn" lets the orphans through. "quarantine" sets them aside. "unknown"
            gives them `unknown_key`.
        unknown_key: The key of the parent's unknown member, such as -1.
        min_child_count: The fewest children that each parent must have.
        max_child_count: The most children that a parent may have.
        duplicate_parents: "fail", "warn" or "allow", for a parent key that is repeated and so multiplies rows.
        where: Check only these rows of the child. An expression or SQL text.
        parent_where: Count only these rows of the parent.
        at: The child's time column, for `valid_between` and `grace`.
        valid_between: The parent's (from, to) columns. The parent's row must be valid at the child's time. Give None
            for `to` if a version lasts until the next, or a timedelta if it lasts that long.
        closed: "left" excludes the end of `valid_between`. "both" includes it, and all of its day if it is a date.
        grace: An orphan that is younger than this is pending, and does not fail yet.
        measure: A numeric column, such as an amount. Messages give its sum for the orphans.
        known: The path of a CSV file of accepted keys, as `ordeq-integrity accept` writes it.
        replay: Add quarantined rows to a later partition when their parent has arrived. Needs `row_key`.
        row_key: The columns that identify a child row from run to run.
        row_version: The column that orders the versions of a row.
        snapshot: True if each partition holds the whole table. False if it holds new and changed rows.
        max_wait: Fail if a row has been owed to the totals for longer than this.
        max_owed: Fail if more is owed than this, in `measure` or else in rows.
        orphans: An Ordeq output that receives the orphans, instead of a CSV file in the results folder.
        on_delete: What to do if the parent loses keys that stored rows use. "check" checks those rows. "restrict" also
            refuses to save the parent. "ignore" checks only each new batch.
        module: The module that declares it, which is found by itself. Two modules may use the same name.

    Repairs:
        Source files never change. A child that a node makes is saved repaired, and a parent is saved without the added
        unknown member. Pending rows are repaired too, and so are null keys, unless `nulls` allows them. A row that
        breaks two keys is in both files of orphans, with the same `_row`.

        `unknown_key` is a tuple for a composite key. With several parents, its row is added to the first. It does not
        work with a list key, a computed key, or a column that is also another check's key, unless both have a `where`.

    Rows and their versions:
        Give `row_key`, `row_version` and `snapshot` on any one of the child's keys. When a run succeeds, each of its
        rows replaces an older owed row with the same `row_key`. So does a row that `where` excludes, such as a delete.
        A row is newer if its version is higher, or else equal and in a later partition. Without `row_version`, the
        partition alone decides. A version is a number or a time. As text, it can also be an ISO time, a PostgreSQL log
        position, or a fixed-length string of letters and digits.

        A rerun that does not merge must know whether it needs the rows that a later partition has replaced. It gets
        them with `snapshot=True`, and omits them with `False`. With `True`, no row is replayed, because a row that a
        later snapshot lacks was deleted.

    Times:
        A time is a date, a datetime or an integer, or on Polars and pandas ISO 8601 text. A child row with a null time
        matches no version. A parent's versions are duplicates only if they overlap or, with no end column, start
        together. A timedelta in `valid_between` is whole seconds, at most 20,000 days, and needs a start on each
        version. A row gets no grace if its time or key is null, if its time is further in the future than `grace` or a
        day, or if its parent was set aside.

    Lists and several parents:
        A key can have one list column. An empty list needs no parent, and a null list or element is a null key. A row
        is one orphan, however many of its elements are missing. A list key does not work with `known`. Duplicates and
        children are counted for each parent table. Orphans and rows that were set aside are not counted as children.

    The `orphans` output:
        It receives the type that its `save` is annotated with: a frame of any engine, rows with a header, or dicts.
        It keeps its old content if the check ends in an error. It can be a view only in DuckDB in memory, PostgreSQL
        or MySQL.
    """

    child: Declared
    parent: Declared | Sequence[Declared]
    _: KW_ONLY
    orphans: Output[Any] | None = None
    on_delete: OnDelete = "check"
    module: str | None = field(default=None, repr=False)

    # The other fields of an Ordeq node follow from the tables.
    func: Callable[..., Any] = field(init=False, repr=False)
    inputs: tuple[Input[Any], ...] = field(init=False, repr=False)
    outputs: tuple[IO[Any], ...] = field(init=False, repr=False)
    checks: tuple[Any, ...] = field(init=False, repr=False)
    views: tuple[View[..., Any], ...] = field(init=False, repr=False)
    attributes: dict[str, Any] = field(init=False, repr=False)

    # Ordeq compares nodes by their fields, but expressions cannot be compared.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __post_init__(self) -> None:
        if isinstance(self.parent, list):
            vars(self)["parent"] = tuple(self.parent)
        super().__post_init__()
        caller, tables = sys._getframe(2), (self.child, *self.parents)
        ios = [io_of(table) for table in tables]
        vars(self).update(
            module=self.module or _declaring_module(caller),
            inputs=tuple(dict.fromkeys(io for io in ios if isinstance(io, Input))),
            outputs=(IO(),),
            checks=(ios[0],),
            views=tuple(table for table in tables if isinstance(table, View)),
            attributes={},
        )
        _note_if_at_top_level(self, caller)

    def check(self, child: Child, parent: Any) -> "Result[Child]":
        """Apply the key to frames in place of its tables, as in a unit test. It writes nothing, and does not raise.

        >>> orders_product.check(orders, products).orphan_sample
        [{'product_id': 'P9'}]
        """
        from ordeq_integrity.pipeline.single_key import check_frames

        return check_frames(self, child, parent)

    def __call__(self, child: Any, parent: Any) -> "Result":
        """Like any check node that is called with frames, raise if they are wrong."""
        return self.check(child, parent).raise_for_status()

    def __repr__(self) -> str:
        parents = ", ".join(map(_short_name, self.parents))
        words = [_short_name(self.child), f"[{parents}]" if isinstance(self.parent, tuple) else parents]
        for option in fields(self):
            if option.repr and option.kw_only:
                value = getattr(self, option.name)
                if option.default is MISSING or str(value) != str(option.default):
                    words.append(f"{option.name}={_short_name(value) if option.name == 'orphans' else repr(value)}")
        return f"ForeignKey({', '.join(words)})"

    def __str__(self) -> str:
        return f"foreign key {self.name}" if self.name else repr(self)

    def _patch_io(self, io: Mapping[Any, Any]) -> Self:
        """Ordeq calls this for `io=`. Its own method would not make readers of the new table wait for the check."""
        mark_as_used([self])
        parents = tuple(io.get(each, each) for each in self.parents)
        return replace(
            self,
            child=io.get(self.child, self.child),
            parent=parents if isinstance(self.parent, tuple) else parents[0],
            orphans=io.get(self.orphans, self.orphans),
        )

    @property
    def parents(self) -> tuple[Declared, ...]:
        return self.parent if isinstance(self.parent, tuple) else (cast(Declared, self.parent),)

    def _mistakes(self) -> Iterator[str]:
        yield from super()._mistakes()
        if not self.parents:
            yield "the list of parents is empty"
        for role, table in [("child", self.child), *(("parent", parent) for parent in self.parents)]:
            if isinstance(table, ForeignKey) or not isinstance(table, Input | Output | View):
                yield f"the {role} must be an Ordeq IO or view, not {type(table).__name__}; for frames, use check()"
        if self.orphans is not None and not isinstance(self.orphans, Output):
            yield f"orphans must be an Ordeq output, not {type(self.orphans).__name__}"
        if self.on_delete not in get_args(OnDelete):
            yield f"on_delete must be one of {', '.join(map(repr, get_args(OnDelete)))}, not {self.on_delete!r}"
        if self.on_delete == "restrict" and any(isinstance(table, View) for table in (self.child, *self.parents)):
            yield "on_delete='restrict' compares stored tables, so neither the child nor a parent can be a view"
        if any(parent is self.child for parent in self.parents) and self.compares_a_key_with_itself:
            yield "a column that refers to itself always passes; name the column it refers to with parent_on"


def io_of(table: Declared) -> Input[Any] | Output[Any]:
    return table.outputs[0] if isinstance(table, View) else table


def _short_name(table: Declared) -> str:
    """An IO's own repr is long, and may hold a password."""
    if isinstance(table, View):
        return table.name or table.func.__name__
    return StoredTable(table).name or name_of(table)[1] or type(table).__name__


class _MadeKey(NamedTuple):
    key: "weakref.ref[ForeignKey]"
    code: CodeType
    line: int


def _note_if_at_top_level(key: ForeignKey, caller: FrameType) -> None:
    # A module's own helper function or comprehension counts as its top level. A script's `main()` does not.
    is_script = caller.f_globals.get("__name__") == "__main__"
    while not is_script and caller.f_back and caller.f_back.f_globals is caller.f_globals:
        caller = caller.f_back
    if caller.f_code.co_name == "<module>":
        # Those from other code are from before the module was reloaded.
        earlier = [each for each in caller.f_globals.get(_UNUSED_KEYS, ()) if each.code is caller.f_code]
        caller.f_globals[_UNUSED_KEYS] = [*earlier, _MadeKey(weakref.ref(key), caller.f_code, caller.f_lineno)]


def mark_as_used(keys: Sequence[ForeignKey]) -> None:
    """A key that was used may be discarded, as in `run(sell, checks=ForeignKey(...))`."""
    used = set(keys)
    for variables in _globals_of_callers():
        if _UNUSED_KEYS in variables:
            variables[_UNUSED_KEYS] = [each for each in variables[_UNUSED_KEYS] if each.key() not in used]


def _globals_of_callers() -> Iterator[dict[str, Any]]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "<module>":
            yield frame.f_globals
        frame = frame.f_back


def is_notebook(variables: Mapping[str, Any]) -> bool:
    return "get_ipython" in variables or "__file__" not in variables


def refuse_discarded_keys(variables: Mapping[str, Any]) -> None:
    """Raise if the module with these globals has made a key that nothing holds. A notebook redefines keys freely."""
    if is_notebook(variables):
        return
    for made in variables.get(_UNUSED_KEYS, ()):
        if made.key() is None:
            raise DeclarationError(
                f"{made.code.co_filename}, line {made.line}: no variable holds this ForeignKey, so it would never be "
                "checked. Give it a variable of its own, or delete it"
            )


def _declaring_module(caller: FrameType) -> str:
    """Return the module that is being imported, or else the caller's. So a helper function does not count."""
    frame: FrameType | None = caller
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    is_import = frame is not None and frame.f_back is not None and "importlib" in frame.f_back.f_code.co_filename
    return module_name((frame if frame and is_import else caller).f_globals)


def module_name(variables: dict[str, Any]) -> str:
    """Return the name of the module with these globals. It is the same whether the module was imported or run."""
    name, spec = variables.get("__name__", ""), variables.get("__spec__")
    if name not in ("__main__", "__mp_main__"):
        return str(name)
    return str(spec.name) if spec else Path(variables.get("__file__") or name).stem

"""What a run watches besides the foreign keys themselves. `Guard` calls each safeguard at the same moments."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl
from ordeq import Input

from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.evaluate import Outcome, evaluate
from ordeq_integrity.files import lake
from ordeq_integrity.files.stores import locate
from ordeq_integrity.files.table import Table
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.check_ios import load_source
from ordeq_integrity.pipeline.planning.graph import Step
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.store.recorder import Recorder

MOST_KEYS_REMEMBERED = 5_000_000
_PARENT_LIMITS: dict[str, Any] = {"min_child_count": None, "max_child_count": None, "duplicate_parents": "allow"}
# The options for rows that cannot be repaired. A repair's limits allow rows to be removed, not to stay as orphans.
_NO_ORPHANS: dict[str, Any] = {
    "on_orphans": "fail",
    "replay": False,
    **dict.fromkeys(("unknown_key", "max_orphan_count", "max_orphan_percent", "max_wait", "max_owed")),
}


class Safeguard:
    """A method returns the results that it has recorded, and the run stops if one of them says so.

    For a problem that belongs to no check, it raises `DeclarationError`.
    """

    def __init__(self, selection: Selection, recorder: Recorder, sources: Mapping[CheckedTable, Source]) -> None:
        self.selection, self.graph, self.recorder = selection, selection.graph, recorder
        # Each table after its latest check. The guard keeps this up to date.
        self.sources = sources

    def before_run(self) -> None:
        """Raise to refuse the run."""

    def before_checks(
        self, stage: Stage, checks: Mapping[PlannedCheck, Check], loaded: Mapping[CheckedTable, Source]
    ) -> None:
        pass

    def after_checks(
        self, stage: Stage, checks: Mapping[PlannedCheck, Check], loaded: Mapping[CheckedTable, Source]
    ) -> None:
        pass

    def before_node(self, step: Step) -> list[Result]:
        return []

    def after_node(self, step: Step, values: Sequence[Any]) -> None:
        pass

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        """Called when a node has returned. If its stage has checks, called again with `is_checked` once they pass."""
        return []

    def after_save(self, stage: Stage) -> list[Result]:
        return []


def reader_of(*ios: AnyIO) -> Input[Any] | None:
    """Return an input on the table that these IOs share. We can read a local Delta or Iceberg table ourselves."""
    inputs: list[Input[Any]] = [io for io in ios if isinstance(io, Input)]
    paths = [StoredTable(io).local_path for io in ios]
    inputs += [Table(path=path) for path in paths if path and lake.is_lake_table(*locate(path))]
    return next(iter(inputs), None)


def load_stored(name: str, io: AnyIO) -> Source:
    """Load the table as it is stored now. The IO's cache and hooks are not touched, as a copy does the load."""
    if reader := reader_of(io):
        io = reader = reader.with_input_hooks()
        reader.unpersist()
    return load_source(name, io)


def is_absent(io: AnyIO) -> bool:
    """Return True if the IO names one local file or folder, and that does not exist."""
    path = StoredTable(io).local_path
    return path is not None and not path.exists()


def check_stored_rows(check: Check, *, is_strict: bool) -> Outcome:
    """Look only for orphans, with no backlog. If the check is strict, only `known` can allow an orphan."""
    declared = replace(check.declared, **_PARENT_LIMITS)
    check = replace(check, rule=replace(check.rule, **_PARENT_LIMITS), declared=declared, is_of_stored_rows=True)
    return evaluate_unrecorded(_strict(check) if is_strict else check)


def for_another_frame(check: Check) -> Check:
    """Adapt a check to a second frame of one of its tables, which cannot be repaired and may have only some rows."""
    check = replace(check, rule=replace(check.rule, min_child_count=None), has_backlog=False)
    return _strict(check) if check.rule.repairs else check


def _strict(check: Check) -> Check:
    declared = replace(check.declared, max_orphan_count=0, max_orphan_percent=None)
    return replace(check, rule=replace(check.rule, **_NO_ORPHANS), declared=declared)


def evaluate_unrecorded(check: Check) -> Outcome:
    """Evaluate one check without the results folder or the backlog."""
    return evaluate([check]).outcomes[0]


def keys_of(rule: Rule, parents: Sequence[Source]) -> pl.DataFrame | None:
    """Return the parents' selected keys, with their validity periods if any. Return None if there are too many.

    Columns are named by position and type. So a key whose type changes counts as lost, and a cast cannot hide a loss.
    """
    frames, room = [], MOST_KEYS_REMEMBERED
    for parent in parents:
        columns = list(dict.fromkeys(map(parent.column, rule.parent_parts)))
        rows = parent.open(rule.parent_parts, rule.parent_where, numbered=False).select(columns)
        keys = tables.fetch(rows.head(room + 1)).cast({pl.Categorical: pl.String, pl.Enum: pl.String})
        if (room := room - keys.height) < 0:
            return None
        frames.append(keys.rename({name: f"{place} {keys[name].dtype}" for place, name in enumerate(columns)}))
    return pl.concat(frames, how="diagonal")

"""Checks the rows that a child has already stored, when its parent loses keys, and for `on_delete="restrict"`.

The node returns only its batch, so the ordinary check sees only new rows.
"""

from collections.abc import Callable, Mapping
from typing import Any

import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import DeclarationError, Faults, ignoring_errors, on_error
from ordeq_integrity.evaluate import Outcome
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.clean_files import keys_not_in, rule_signature
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.planning.graph import Graph
from ordeq_integrity.pipeline.planning.same_data import point_alike
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Restriction, Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck, is_loaded_again
from ordeq_integrity.pipeline.safeguards import (
    MOST_KEYS_REMEMBERED,
    Safeguard,
    check_stored_rows,
    is_absent,
    keys_of,
    load_stored,
    reader_of,
)
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result, with_error
from ordeq_integrity.result.fields import SET_ASIDE
from ordeq_integrity.store.caches import ParentKeys
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import counted


def keeps_rows(table: CheckedTable, graph: Graph) -> bool:
    """Return whether the run saves the table, and may keep the rows that it held before."""
    return table.producer is not None and graph.is_published(table.io) and StoredTable(table.io).mode != "overwrite"


def earlier_rows(table: CheckedTable, graph: Graph) -> list[Source]:
    """Return the stored rows that the coming save is known to keep. A table's first run finds none."""
    if not keeps_rows(table, graph) or StoredTable(table.io).mode not in ("append", "merge") or is_absent(table.io):
        return []
    with ignoring_errors():
        stored = load_stored(table.name, table.io)
        stored.head(1)
        return [stored]
    return []


class StoredChildren(Safeguard):
    def __init__(self, selection: Selection, recorder: Recorder, sources: Mapping[CheckedTable, Source]) -> None:
        super().__init__(selection, recorder, sources)
        # The checked tables that are being saved, and that keep their earlier rows.
        self._children: dict[str, StoredChild] = {}

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        if not is_checked:
            return []
        self._children = {
            check.name: StoredChild(check, self.sources, self.graph, self.recorder)
            for check in stage.checks
            if keeps_rows(check.child, self.graph) and not check.variant
        }
        return self._for_each_child(lambda child: child.before_save(stage))

    def after_save(self, stage: Stage) -> list[Result]:
        results = self._for_each_child(lambda child: child.after_save(stage))
        self._children = {}
        return results

    def _for_each_child(self, action: Callable[["StoredChild"], None]) -> list[Result]:
        """Return the results that the action has changed."""
        before, faults = {name: self.recorder.result_of(name) for name in self._children}, Faults[str]()
        for name, child in self._children.items():
            with faults.of(name):
                action(child)
        for name, fault in faults.items():
            self.recorder.record_error(name, fault, "its stored rows could not be checked: ")
        return [result for name, earlier in before.items() if (result := self.recorder.result_of(name)) != earlier]


class _FullCheck(Struct, frozen=True):
    """Why the stored rows must be checked, with the parents' keys to remember if they pass."""

    reason: str
    keys: pl.DataFrame | None = None
    lost: pl.DataFrame | None = None


class StoredChild:
    """Checks the stored rows of one child in one run. The recorder keeps the worst result of each check."""

    def __init__(
        self, check: PlannedCheck, sources: Mapping[CheckedTable, Source], graph: Graph, recorder: Recorder
    ) -> None:
        self._check, self._sources, self._graph, self._recorder = check, dict(sources), graph, recorder
        self._batch = recorder.result_of(check.name)
        self._mode = StoredTable(check.child.io).mode
        self._rule = rule_signature(check.key, check.declared)
        # Rows that were accepted as known are orphans again when their key leaves the file.
        known = check.declared.known_path
        accepted = known.read_bytes() if known and known.is_file() else None
        signature = repr((self._rule, accepted, StoredTable(check.child.io).location()))
        self._memory = ParentKeys(recorder.folder, f"stored rows of {check.declared.qualified_name}", signature)
        self._full_check: _FullCheck | None = None

    def before_save(self, stage: Stage) -> None:
        """Look for lost parent keys. New keys are remembered before the save, in case the run is killed after it."""
        if self._check.key.on_delete == "ignore":
            # Rows are now stored without regard to the remembered keys.
            self._memory.forget()
            return
        parents = self._parents(unsaved=stage.held)
        self._full_check = full_check = self._compare(parents)
        # An append cannot fix stored rows, and a retry would append again. So the check must fail before the save.
        if full_check and self._mode == "append" and not is_absent(self._check.child.io):
            self._check_whole(full_check, parents, is_saved=self._check.child.io not in stage.held)

    def after_save(self, stage: Stage) -> None:
        # A merge may have deleted keys of the table itself, or of a parent that was saved with it.
        modes = {StoredTable(table.io).mode for table in self._check.parents if table.io in stage.held}
        may_have_deleted = not modes <= {"append", "overwrite"}
        if self._check.key.on_delete == "ignore":
            return
        if not (self._full_check or may_have_deleted or self._batch.known_count):
            return
        parents = self._parents(unsaved=())
        if may_have_deleted:
            self._full_check = self._compare(parents)
        # The limit of a known key holds for the whole table.
        if self._batch.known_count and not self._full_check:
            self._memory.forget()
            self._full_check = _FullCheck("the batch adds rows with known keys", self._keys(parents))
        if self._full_check:
            self._check_whole(self._full_check, parents, is_saved=True)

    def _parents(self, unsaved: tuple[object, ...]) -> list[Source]:
        """Return the parents as they will be stored. For an appended or merged one, a node returns only a batch."""
        parents = []
        for table in self._check.parents:
            source = self._sources[table]
            if table.io in unsaved:
                parents += [source, *earlier_rows(table, self._graph)]
            elif self._must_load(table):
                # An unknown member is never saved.
                parents += [load_stored(table.name, table.io), *([source] if source.members else [])]
            else:
                parents.append(source)
        return parents

    def _must_load(self, table: CheckedTable) -> bool:
        is_loaded = table is not self._check.child and is_loaded_again(table, self._graph)
        return keeps_rows(table, self._graph) and not is_loaded and reader_of(table.io) is not None

    def _keys(self, parents: list[Source]) -> pl.DataFrame | None:
        return keys_of(self._check.key, parents) if self._recorder.keeps_history and self._rule else None

    def _compare(self, parents: list[Source]) -> _FullCheck | None:
        names = " and ".join(self._check.declared.parents)
        if (keys := self._keys(parents)) is None:
            # This run may store rows with keys that the remembered set lacks, so that set is no longer valid.
            self._memory.forget()
            if self._rule is None:
                return _FullCheck("the rule has an expression whose result for the same row may change")
            why = f"there are over {MOST_KEYS_REMEMBERED:,}" if self._recorder.keeps_history else "the history is off"
            return _FullCheck(f"the keys of {names} are not remembered, since {why}")
        if (lost := self._memory.compare(keys)) is None:
            return _FullCheck(f"the earlier keys of {names} are not known", keys)
        if lost.height:
            return _FullCheck(f"{names} lost {counted(lost.height, 'key')}", keys, lost)
        if self._recorder.has_stored_orphans(self._check.declared):
            return _FullCheck("the last check of them found orphans", keys)
        return None

    def _check_whole(self, full_check: _FullCheck, parents: list[Source], *, is_saved: bool) -> None:
        check, child = self._check, self._check.child
        if (reader := reader_of(check.declared_child or child.io, child.io)) is None:
            self._report_unreadable(full_check)
            return
        result, findings = self._evaluate_stored(reader, parents)
        self._recorder.record_stored_rows(result, unsaved=None if is_saved else self._batch)
        # The next run must check pending rows and warnings again.
        is_clean = result.status == "pass" or (result.status == "warn" and not result.reasons)
        if is_clean:
            self._settle(full_check)
        # Before the first save, there may be no table to load.
        elif is_saved or result.status == "fail" or (result.status == "error" and full_check.lost is not None):
            hints = [*self._explain(full_check, result, is_saved=is_saved), *result.hints]
            self._recorder.store([Outcome(replace(result, hints=hints), findings)])

    def _evaluate_stored(self, reader: AnyIO, parents: list[Source]) -> Outcome:
        check, errors = self._check, list[Exception]()
        with on_error(errors.append):
            whole = Check(
                check.key, load_stored(check.child.name, reader), parents, check.declared, self._batch.origins
            )
            return check_stored_rows(whole, is_strict=check.key.repairs)
        return Outcome(with_error(self._batch, errors[0]))

    def _settle(self, full_check: _FullCheck) -> None:
        self._full_check = None
        if full_check.keys is not None:
            self._memory.confirm(full_check.keys, full_check.lost)
        else:
            self._add_hint(f"all the stored rows of {self._check.child.name} were checked too, as {full_check.reason}")

    def _explain(self, full_check: _FullCheck, result: Result, *, is_saved: bool) -> list[str]:
        child = self._check.child.name
        saved = "this run's rows are saved" if is_saved else "this run's rows were not saved"
        hints = [f"this is a check of all the stored rows of {child}, as {full_check.reason}; {saved}"]
        if result.status == "fail":
            hints.append(
                "stored rows cannot be set aside. Bring the keys back, change the rows, or accept them with known=. "
                "If the parent is meant to hold only each batch's keys, set on_delete='ignore'"
            )
        if self._mode == "unknown" and result.status == "error":
            hints.append(f"if each save replaces {child}, give its IO the field mode='overwrite'")
        return hints

    def _report_unreadable(self, full_check: _FullCheck) -> None:
        """Report that the stored rows cannot be checked. An output with no mode may keep no rows, so it only warns."""
        problem = (
            f"{full_check.reason}, and the stored rows of {self._check.child.name} cannot be checked, as its IO has no "
            "load. Declare the key on an IO that loads that table, or set on_delete='ignore'"
        )
        self._full_check = None
        has_mode, has_lost_keys = self._mode in ("append", "merge"), full_check.lost is not None
        if has_mode and has_lost_keys:
            self._recorder.record(with_error(self._batch, DeclarationError(problem)))
        elif has_mode or has_lost_keys:
            self._batch = replace(self._batch, status="warn")
            self._add_hint(problem)
        if full_check.keys is not None and not has_lost_keys:
            self._memory.confirm(full_check.keys, None)

    def _add_hint(self, hint: str) -> None:
        self._batch = replace(self._batch, hints=[*self._batch.hints, hint])
        self._recorder.record(self._batch)


class Restrictions(Safeguard):
    def __init__(self, selection: Selection, recorder: Recorder, sources: Mapping[CheckedTable, Source]) -> None:
        super().__init__(selection, recorder, sources)
        self._saving: Mapping[AnyIO, Any] = {}

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        self._saving, passed = saving, []
        for restriction in (each for each in self.selection.restrictions if each.output in saving):
            declared = restriction.declared
            if failure := _check_restriction(restriction, saving, is_saved=False):
                return self.recorder.store([failure])
            if not any(check.name == declared.name for check in self.selection.checks):
                hint = f"{declared.parents[restriction.place]} drops no key that stored rows refer to"
                passed.append(Result.of(declared, "pass", hints=[hint]))
                self.recorder.record(passed[-1])
        return passed

    def after_save(self, stage: Stage) -> list[Result]:
        """A save may change keys: "007" in a CSV file loads as 7."""
        saved, self._saving = self._saving, {}
        for restriction in (each for each in self.selection.restrictions if each.output in saved):
            if failure := _check_restriction(restriction, saved, is_saved=True):
                return self.recorder.store([failure])
        return []


def _check_restriction(restriction: Restriction, saving: Mapping[AnyIO, Any], *, is_saved: bool) -> Outcome | None:
    """Return the result that stops the run, if there is one."""
    name, parent = restriction.declared.parents[restriction.place], restriction.parents[restriction.place]
    if StoredTable(restriction.output).mode == "append" or is_absent(parent) or (is_saved and not reader_of(parent)):
        return None
    errors: list[Exception] = []
    with on_error(errors.append):
        returned = Source(name, saving[restriction.output])
        if is_saved:
            verb = "was saved, but as it is loaded again it lacks"
            return _look_for_dropped_keys(restriction, returned, load_stored(name, parent), {}, verb)
        stored = None
        with ignoring_errors():
            stored = load_stored(name, parent)
        return _look_for_dropped_keys(restriction, stored, returned, saving, "was not saved, as it would drop")
    doing = f"{name} {'was saved, but' if is_saved else 'was not saved, as'} it may drop keys in use: "
    return Outcome(with_error(Result.of(restriction.declared), errors[0], doing))


def _look_for_dropped_keys(
    restriction: Restriction, old: Source | None, new: Source, saving: Mapping[AnyIO, Any], verb: str
) -> Outcome | None:
    """Find the child's rows that have a parent in `old`, if that is known, but not in `new`."""
    declared, place = restriction.declared, restriction.place
    # A pending row needs its key as much as an older one.
    at = restriction.key.at if restriction.key.valid_between else None
    rule = replace(restriction.key, grace=None, at=at, max_wait=None, max_owed=None)

    def after_save(name: str, io: AnyIO) -> Source:
        replaced = (output for output in saving if point_alike(output, io) and StoredTable(output).mode == "overwrite")
        return Source(name, saving[output]) if (output := next(replaced, None)) else load_stored(name, io)

    old = old if old and old.has(rule.parent_parts) else None
    if old and (old_keys := keys_of(rule, [old])) is not None:
        new_keys = keys_of(rule, [new])
        if new_keys is not None and keys_not_in(old_keys, new_keys).is_empty():
            return None
    if is_absent(restriction.child) and not any(point_alike(output, restriction.child) for output in saving):
        return None
    child = after_save(declared.child, restriction.child)
    named = enumerate(zip(declared.parents, restriction.parents, strict=True))
    parents = [new if number == place else after_save(name, io) for number, (name, io) in named]
    result, findings = check_stored_rows(Check(rule, child, parents, declared), is_strict=True)
    if not result.stops:
        return None
    rows = result.orphan_count
    if findings and old:
        # Rows that were orphans already do not stop the save. With `original`, new orphans get the reason SET_ASIDE.
        parents[place] = replace(new, original=old)
        compared, _ = check_stored_rows(Check(rule, child, parents, declared), is_strict=True)
        if compared.status != "error" and not (rows := compared.reasons.get(SET_ASIDE, 0)):
            return None
    hint = (
        f"{new.name} {verb} the keys of {counted(rows, 'stored row')} (on_delete='restrict'). "
        "Keep those keys, change those rows first, or accept them with known="
    )
    return Outcome(replace(result, hints=[hint, *result.hints]) if findings else result, findings)

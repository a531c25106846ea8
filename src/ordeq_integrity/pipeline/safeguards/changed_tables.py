"""Detects tables that change after their check: by the run's own nodes, or in the files of a lazy frame."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import polars as pl
from msgspec import Struct
from ordeq import Input

from ordeq_integrity.errors import DeclarationError, Faults, ignoring_errors
from ordeq_integrity.evaluate import Outcome
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.files.stores import Store, Version
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.check_ios import is_lazy, load_source, pin_files
from ordeq_integrity.pipeline.planning.graph import Graph, Step
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.pipeline.safeguards import Safeguard, evaluate_unrecorded, for_another_frame, load_stored
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import some


class ChangedTables(Safeguard):
    """A node can get unchecked rows in two ways: an IO is loaded again, or a lazy frame reads a changed table."""

    def __init__(self, selection: Selection, recorder: Recorder, sources: Mapping[CheckedTable, Source]) -> None:
        super().__init__(selection, recorder, sources)
        self._files = FileWatch(self.graph)
        # Each evaluated check, with the frames that it must pass on.
        self._checks: dict[PlannedCheck, Check] = {}
        # Each checked input before any repair, and those that nodes receive in a repaired form.
        self._loaded: dict[CheckedTable, Source] = {}
        self._repaired: set[CheckedTable] = set()
        # The IOs that are loaded again after their check, and that no node has received since.
        self._reloaded: dict[AnyIO, CheckedTable] = {}
        # For each IO that holds a lazy frame, the checked tables that the frame reads.
        self._queried: dict[AnyIO, set[CheckedTable]] = defaultdict(set)
        # For each check, the lazy tables that a node has written since it was last evaluated.
        self._written: dict[PlannedCheck, set[CheckedTable]] = defaultdict(set)

    def before_checks(
        self, stage: Stage, checks: Mapping[PlannedCheck, Check], loaded: Mapping[CheckedTable, Source]
    ) -> None:
        for planned in checks:
            self._files.add(planned, loaded)

    def after_checks(
        self, stage: Stage, checks: Mapping[PlannedCheck, Check], loaded: Mapping[CheckedTable, Source]
    ) -> None:
        before, after = loaded, self.sources
        self._repaired.update(table for table in before if after[table] is not before[table])
        for table in (table for table in before if not table.producer):
            self._loaded.setdefault(table, before[table])
            for io in (table.io, *table.copies):
                if io in stage.reloaded:
                    self._reloaded[io] = table
                if is_lazy(before[table].native):
                    self._queried[io].add(table)
        for planned, check in checks.items():
            self._checks[planned] = _with_frames(planned, check, after) if planned.repairs else check
            if planned.repairs and is_lazy(check.child.native):
                # A lazily repaired child may look up its keys in the parents again.
                for io in (planned.child.io, *planned.child.copies):
                    self._queried[io].update(planned.parents)

    def after_node(self, step: Step, values: Sequence[Any]) -> None:
        """Note that the node's lazy outputs may read the same tables as its lazy inputs."""
        if tables := self._queried_by(step):
            for io, value in zip(step.node.outputs, values, strict=False):
                if is_lazy(value):
                    self._queried[io] |= tables

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        return self._check_files(stage.step, f"the outputs of {stage.step.name} were not saved") if stage.step else []

    def after_save(self, stage: Stage) -> list[Result]:
        if (step := stage.step) is None:
            return []
        with_changed_files = self._files.allow_writes_of(step)
        for table, source in self._loaded.items():
            is_named = step in table.writers and self.graph.may_write(step, table.io)
            if (is_named or table.io in with_changed_files) and is_lazy(source.native):
                for planned in (planned for planned in self._checks if table in planned.tables):
                    self._written[planned].add(table)
        return self._check_files(step, f"what {step.name} has written may hold unchecked rows")

    def _check_files(self, step: Step, consequence: str) -> list[Result]:
        return [
            self.recorder.record_error(name, DeclarationError(f"{files} changed after the check, so {consequence}"))
            for name, files in self._files.changes_for(step)
        ]

    def before_node(self, step: Step) -> list[Result]:
        """Repeat the checks whose tables may have changed before this node."""
        results, faults = self._check_files(step, f"{step.name} was not run"), Faults[str]()
        reloaded = {self._reloaded.pop(io): io for io in step.reads if io in self._reloaded}
        queried = self._queried_by(step)
        for planned in self._checks if reloaded else list(self._written):
            is_due = reloaded.keys() & planned.tables or queried & self._written.get(planned, set())
            if is_due:
                with faults.of(planned.name):
                    results += self._recheck(planned, step, reloaded)
        return results + [self.recorder.record_error(name, fault) for name, fault in faults.items()]

    def _recheck(self, planned: PlannedCheck, step: Step, reloaded: Mapping[CheckedTable, AnyIO]) -> list[Result]:
        check, written = self._checks[planned], self._written.pop(planned, set())
        checked = dict(zip((planned.child, *planned.parents), (check.child, *check.parents), strict=False))
        checked |= {table: self._loaded[table] for table in self._repaired & self._loaded.keys()}
        frames = {table: _load(table, reloaded[table]) for table in planned.tables if table in reloaded}
        # A lazy frame cannot be compared with its earlier rows, so it is always checked again.
        frames = {table: now for table, now in frames.items() if not _is_unchanged(checked[table], now)}
        changed = [
            table
            for table in planned.tables
            if table in written or (table in frames and not is_lazy(frames[table].native))
        ]
        if changed and planned.key.can_owe_rows:
            raise DeclarationError(
                f"{changed[0].name} was changed by this run after its check, and the backlog cannot follow such a "
                f"change, so {step.name} was not run. Make the change in an earlier run, or in a node whose output is "
                "the IO that the key names"
            )
        if not (changed or frames):
            return []
        unrepaired = {table: now for table, now in frames.items() if table not in self._repaired}
        check = self._checks[planned] = _with_frames(planned, check, unrepaired)
        result, findings = evaluate_unrecorded(for_another_frame(check))
        if result.stops or (result.orphan_count and not planned.key.can_owe_rows):
            names = " and ".join(table.name for table in changed or frames)
            hint = f"this is a second check, just before {step.name}, as an earlier node may have changed {names}"
            return self.recorder.store([Outcome(replace(result, hints=[hint, *result.hints]), findings)])
        return []

    def _queried_by(self, step: Step) -> set[CheckedTable]:
        return {table for io in step.reads for table in self._queried.get(io, ())}


def _load(table: CheckedTable, io: AnyIO) -> Source:
    """Return the frame that Ordeq has just loaded for the node, or else load it: a wrapper does not cache it."""
    return (load_source if getattr(io, "is_persisted", False) else load_stored)(table.name, io)


def _is_unchanged(old: Source, new: Source) -> bool:
    if is_lazy(old.native) or is_lazy(new.native):
        return False
    with ignoring_errors():
        return old.adapter.fetch().equals(new.adapter.fetch())
    return False


def _with_frames(planned: PlannedCheck, check: Check, frames: Mapping[CheckedTable, Source]) -> Check:
    parents = [frames.get(table, old) for table, old in zip(planned.parents, check.parents, strict=False)]
    # A table that refers to itself has its stored rows as an extra parent.
    parents += check.parents[len(parents) :]
    return replace(check, child=frames.get(planned.child, check.child), parents=parents)


class _WatchedFiles(Struct):
    files: FileSet
    # Lists the files again, for an engine that also reads files that were added later.
    list_files: Callable[[], list[str]] = list
    # For each node that uses the files' rows, the name of a check that has read them.
    users: dict[Step, str] = {}
    # The versions that the run's own nodes have written.
    written: dict[str, Version] = {}

    def changed(self) -> dict[str, Version]:
        added = _local_files([path for path in self.list_files() if path not in self.files.versions]).versions
        return {path: now for path, now in {**self.files.changed(), **added}.items() if now != self.written.get(path)}

    def describe(self, changed: Mapping[str, Version]) -> str:
        earlier = {**self.files.versions, **self.written}
        is_only_metadata = all(
            path in earlier and now._replace(changed_ns=earlier[path].changed_ns) == earlier[path]
            for path, now in changed.items()
        )
        files = some(list(changed), len(changed))
        return f"{files}, or only its links or permissions as in a backup," if is_only_metadata else files


def _local_files(paths: Sequence[str]) -> FileSet:
    return FileSet(Store(), {path: version for path, version in Store().versions_of(paths).items() if version})


class FileWatch:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._watched: dict[AnyIO, _WatchedFiles] = {}

    def add(self, check: PlannedCheck, sources: Mapping[CheckedTable, Source]) -> None:
        """Take the versions of a check's files. Call this before the check reads them."""
        graph = self._graph
        for table in (table for table in check.tables if is_lazy(sources[table].native)):
            if isinstance(sources[table].native, pl.LazyFrame):
                pin_files(sources[table])
            # A node's lazy frame is a query on the inputs upstream of it.
            upstream = graph.lineage([table.producer]) if table.producer else ()
            ios = [io for step in upstream for io in step.node.inputs] if upstream else [table.io]
            if (listed := sources[table].files) and not upstream:
                self._watched.setdefault(table.io, _WatchedFiles(listed.files))
            self._watched |= {io: self._files_of(io) for io in ios if io not in self._watched}
            if watched := [self._watched[io] for io in ios if self._watched[io].files.versions]:
                # A repaired child is made from its parents too.
                tables = [table, check.child] if check.repairs else [table]
                users = graph.made_from(step for each in tables for step in (*each.readers, each.producer) if step)
                for each in watched:
                    each.users = dict.fromkeys(users, check.name) | each.users

    def _files_of(self, io: AnyIO) -> _WatchedFiles:
        if files := StoredTable(io).files():
            return _WatchedFiles(files)
        is_loaded = isinstance(io, Input) and io.is_persisted and io not in self._graph.writers
        if not is_loaded or not is_lazy(frame := load_source("", io).native):
            return _WatchedFiles(_local_files([]))
        list_files = StoredTable(io).local_data_files
        # Polars keeps the list of files that it first found.
        return _WatchedFiles(_local_files(list_files()), list if isinstance(frame, pl.LazyFrame) else list_files)

    def changes_for(self, step: Step) -> Iterator[tuple[str, str]]:
        """Yield the name of each check whose files have changed before this node, with a list of those files."""
        for io, watched in self._watched.items():
            # Writers are included, because their own write would hide an earlier change.
            is_concerned = step in watched.users or (watched.users and self._graph.may_write(step, io))
            if is_concerned and (changed := watched.changed()):
                yield watched.users.get(step) or next(iter(watched.users.values())), watched.describe(changed)

    def allow_writes_of(self, step: Step) -> list[AnyIO]:
        """Take the new versions of the files that this node may just have saved. Return the IOs that changed."""
        written = []
        for io, watched in self._watched.items():
            if watched.users and self._graph.may_write(step, io) and (changed := watched.changed()):
                watched.written |= changed
                written.append(io)
        return written

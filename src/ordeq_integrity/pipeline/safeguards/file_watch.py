"""Detects local files that change after their check. A lazy frame reads its files again each time it is used."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl
from ordeq import Input

from ordeq_integrity.files.parquet_files import Fingerprint, fingerprint, parquet_files
from ordeq_integrity.identity.ordeq_private import AnyIO, load_options_of
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Source
from ordeq_integrity.pipeline.loading import is_lazy, load_source, pin_files
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.text import some


@dataclass
class _WatchedFiles:
    fingerprints: dict[str, Fingerprint | None]
    # Lists the files again, for an engine that also reads files that were added later.
    list_files: Callable[[], list[str]] = list
    # For each node that uses the files' rows, the name of a check that has read them.
    users: dict[Step, str] = field(default_factory=dict)

    def changed(self) -> dict[str, Fingerprint | None]:
        """Return the new fingerprints of the files that differ. Deleted files are left out: reading them fails."""
        now = {path: fingerprint(path) for path in (*self.fingerprints, *self.list_files())}
        return {path: new for path, new in now.items() if new not in (self.fingerprints.get(path), None)}


class FileWatch:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._watched: dict[AnyIO, _WatchedFiles] = {}

    def add(self, check: PlannedCheck, sources: Mapping[CheckedTable, Source]) -> None:
        """Take the fingerprints of a check's files. Call this before the check reads them."""
        graph = self._graph
        for table in (table for table in check.tables if is_lazy(sources[table].native)):
            if isinstance(sources[table].native, pl.LazyFrame):
                pin_files(sources[table])
            # A node's lazy frame is a query on the inputs upstream of it.
            upstream = graph.lineage([table.producer]) if table.producer else ()
            ios = [io for step in upstream for io in step.node.inputs] if upstream else [table.io]
            if (listed := sources[table].files) and not upstream:
                self._watched.setdefault(table.io, _WatchedFiles(dict(listed.files.fingerprints)))
            self._watched |= {io: self._files_of(io) for io in ios if io not in self._watched}
            if watched := [self._watched[io] for io in ios if self._watched[io].fingerprints]:
                # A repaired child is made from its parents too.
                tables = [table, check.child] if check.repairs else [table]
                users = graph.made_from(step for each in tables for step in (*each.readers, each.producer) if step)
                for each in watched:
                    each.users = dict.fromkeys(users, check.name) | each.users

    def _files_of(self, io: AnyIO) -> _WatchedFiles:
        if files := parquet_files(io, load_options_of(io)):
            return _WatchedFiles(dict(files.fingerprints))
        is_loaded = isinstance(io, Input) and io.is_persisted and io not in self._graph.writers
        if not is_loaded or not is_lazy(frame := load_source("", io).native):
            return _WatchedFiles({})
        list_files = StoredTable(io).local_data_files
        fingerprints = {path: fingerprint(path) for path in list_files()}
        # Polars keeps the list of files that it first found.
        return _WatchedFiles(fingerprints, list if isinstance(frame, pl.LazyFrame) else list_files)

    def changes_for(self, step: Step) -> Iterator[tuple[str, str]]:
        """Yield the name of each check whose files have changed before this node, with a list of those files."""
        for io, watched in self._watched.items():
            # Writers are included, because their own write would hide an earlier change.
            is_concerned = step in watched.users or (watched.users and self._graph.may_write(step, io))
            if is_concerned and (changed := list(watched.changed())):
                yield watched.users.get(step) or next(iter(watched.users.values())), some(changed, len(changed))

    def allow_writes_of(self, step: Step) -> list[AnyIO]:
        """Take new fingerprints of the files that this node may just have saved. Return the IOs that changed."""
        written = []
        for io, watched in self._watched.items():
            if watched.users and self._graph.may_write(step, io) and (changed := watched.changed()):
                watched.fingerprints |= changed
                written.append(io)
        return written

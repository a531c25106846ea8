"""Stops a save in which a replayed row would overwrite the part of an output that holds the row's original day.

Replay tests the partition columns that the child has. Those that a node computes are known only at the save.
"""

from collections.abc import Mapping
from typing import Any

from ordeq_integrity.backlog.same_rows import fetch_values
from ordeq_integrity.backlog.transaction import BacklogTransaction
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Source
from ordeq_integrity.pipeline.planning.graph import Step
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable
from ordeq_integrity.pipeline.safeguards import Safeguard
from ordeq_integrity.result import Result
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import grouped, shown


class ReplayedParts(Safeguard):
    def __init__(
        self,
        selection: Selection,
        recorder: Recorder,
        sources: Mapping[CheckedTable, Source],
        backlog: BacklogTransaction,
    ) -> None:
        super().__init__(selection, recorder, sources)
        self._backlog = backlog

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        """Raise `DeclarationError` for an unsafe save. The replayed rows go back first, so a retry is without them."""
        partition = self.recorder.run.partition
        children = [self.sources[child] for child in self._with_replayed_rows(stage.step)] if stage.step else []
        for io in filter(self.graph.is_published, saving) if children else ():
            columns = StoredTable(io).shared_parts(partition) or []
            if all(child.has(columns) for child in children):
                continue
            saved = Source(self.selection.variables.table_name(io), saving[io])
            parts = saved.open(columns).unique([saved.column(name) for name in columns])
            for part in fetch_values(saved, parts, columns).iter_rows():
                if not (partition and partition.is_spelled_by(list(map(str, part)))):
                    self._backlog.recall_received()
                    raise DeclarationError(
                        f"{saved.name} was not saved: replayed rows could overwrite its part where {grouped(columns)} "
                        f"is {grouped(map(shown, part))}. They go back to the backlog. Run this partition again, and "
                        "then follow `backlog --ready`. To prevent this, remove replay=True, or partition the output "
                        "by the run's own partition"
                    )
        return []

    def _with_replayed_rows(self, step: Step) -> set[CheckedTable]:
        """Return the children that have replayed rows, and from which the node's outputs are made."""
        replayed = {result.name for result in self.recorder.run.results if result.replayed_count}
        children = {check.child for check in self.selection.checks if check.name in replayed}
        return {
            child for child in children if step in self.graph.made_from(filter(None, [*child.readers, child.producer]))
        }

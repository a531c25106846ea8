"""The checks around each node and its save: for dropped parent keys, stored rows, and tables that have changed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ordeq_integrity.errors import DeclarationError, attempt
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.measure.source import Source
from ordeq_integrity.pipeline.file_watch import FileWatch
from ordeq_integrity.pipeline.rechecks import Rechecks
from ordeq_integrity.pipeline.restrict import check_restriction
from ordeq_integrity.pipeline.stored_children import StoredChild, keeps_rows
from ordeq_integrity.planning.graph import Step
from ordeq_integrity.planning.order import Stage
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.planning.tables import CheckedTable
from ordeq_integrity.result import with_error
from ordeq_integrity.store.recorder import Recorder


class NodeChecks:
    """Records what it finds in the run's results. The caller stops the run if a result requires that."""

    def __init__(self, selection: Selection, recorder: Recorder) -> None:
        self._selection, self._graph, self._recorder = selection, selection.graph, recorder
        self.files = FileWatch(self._graph)
        self.rechecks = Rechecks(self._graph, recorder)
        # The stage whose outputs Ordeq is saving, and the checked tables among them that keep earlier rows.
        self._saving: Stage | None = None
        self._children: dict[str, StoredChild] = {}

    def before_node(self, step: Step) -> None:
        self._check_files(step, f"{step.name} was not run")
        for name, fault in self.rechecks.before_node(step):
            self._record_error(name, fault)

    def before_gate(self, stage: Stage, sources: Mapping[CheckedTable, Source]) -> None:
        """Call this once the stage's checks have passed."""
        self._saving = stage
        self._children = {
            check.name: StoredChild(check, sources, self._graph, self._recorder)
            for check in stage.checks
            if keeps_rows(check.child, self._graph) and check.key.on_delete != "ignore" and not check.variant
        }
        self._for_each_child(lambda child: child.before_save(stage))

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any]) -> None:
        for restriction in (each for each in self._selection.restrictions if each.output in saving):
            declared = restriction.declared
            if failure := check_restriction(restriction, saving):
                self._recorder.store([failure])
                return
            if not any(check.name == declared.name for check in self._selection.checks):
                hint = f"{declared.parents[restriction.place]} drops no key that stored rows refer to"
                self._recorder.record(replace(declared, status="pass", hints=[hint]))
        if stage.step:
            self._check_files(stage.step, f"the outputs of {stage.step.name} were not saved")
        if saving or not stage.held:
            self._saving = stage

    def after_save(self) -> None:
        stage, self._saving = self._saving, None
        if stage and stage.step:
            self.rechecks.after_save(stage.step, self.files.allow_writes_of(stage.step))
            self._check_files(stage.step, f"what {stage.step.name} has written may hold unchecked rows")
        if stage:
            self._for_each_child(lambda child: child.after_save(stage))
            self._children = {}

    def _check_files(self, step: Step, consequence: str) -> None:
        for name, files in self.files.changes_for(step):
            self._record_error(name, DeclarationError(f"{files} changed after the check, so {consequence}"))

    def _for_each_child(self, action: Callable[[StoredChild], None]) -> None:
        for name, child in self._children.items():
            if fault := attempt(action, child):
                self._record_error(name, fault, "its stored rows could not be checked: ")

    def _record_error(self, name: str, fault: Exception, doing: str = "") -> None:
        result = next(result for result in self._recorder.run.results if result.name == name)
        self._recorder.record(with_error(result, fault, doing))

"""What a run watches besides the foreign keys themselves. `Guard` calls each safeguard at the same moments."""

from collections.abc import Mapping, Sequence
from typing import Any

from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.planning.graph import Step
from ordeq_integrity.planning.order import Stage
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.result import Result
from ordeq_integrity.store.recorder import Recorder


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

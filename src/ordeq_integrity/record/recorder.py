"""Puts one run's evidence on disk. A failed write is reported, and never hides a failed check."""

import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from ordeq_integrity.evaluate.engines import FAULTS
from ordeq_integrity.evaluate.task import Outcome
from ordeq_integrity.record.database import HistoryError
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.record.history_writer import add_run
from ordeq_integrity.record.rows_csv import write_rows
from ordeq_integrity.result import Result
from ordeq_integrity.text import cause_of

HISTORY_SETTING = "ORDEQ_INTEGRITY_HISTORY"

logger = logging.getLogger("ordeq_integrity")


class Recorder:
    # The last to have begun in this process.
    _newest: "Recorder | None" = None

    def __init__(self, folder: ResultsFolder, *, history: bool = True) -> None:
        self.folder = folder
        self._history = history and os.environ.get(HISTORY_SETTING, "").lower() not in ("off", "0", "false", "no")

    def begin(self, names: Iterable[str]) -> None:
        Recorder._newest = self
        with suppress(OSError):
            self.folder.latest.unlink()
        for name in names:
            self.folder.forget(name)

    def save_orphans(self, outcome: Outcome) -> Outcome:
        result = outcome.result
        if result.orphans is None:
            return outcome
        path = self.folder.rows_file("orphans", result.name)
        try:
            self.folder.create()
            write_rows(result.orphans, path)
        except FAULTS as error:
            return unsaved(outcome, path, error)
        return replace(outcome, result=replace(result, orphans_path=path))

    def save_findings(self, outcome: Outcome) -> Outcome:
        paths = []
        for kind, frames in outcome.findings.items():
            for parent, rows in enumerate(frames):
                paths.append(self.folder.rows_file(kind, outcome.result.name, parent))
                try:
                    self.folder.create()
                    write_rows(rows, paths[-1])
                except FAULTS as error:
                    return unsaved(outcome, paths[-1], error)
        return replace(outcome, result=replace(outcome.result, other_paths=paths))

    def finish(self, outcomes: Sequence[Outcome]) -> list[Result]:
        results = self._add_to_history(outcomes)
        try:
            self.folder.write_latest(results)
        except OSError as error:
            return [
                result if result.status == "skipped" else unsaved(Outcome(result), self.folder.latest, error).result
                for result in results
            ]
        return results

    def keep_as_latest(self, results: Sequence[Result] | None) -> None:
        """A node may have started a run of its own since these were written, but this run ends last."""
        if results is not None and Recorder._newest is not self:
            with suppress(OSError):
                self.folder.write_latest(results)

    def _add_to_history(self, outcomes: Sequence[Outcome]) -> list[Result]:
        if self._history:
            try:
                return add_run(self.folder, outcomes)
            except HistoryError as error:
                logger.warning("This run was not recorded: %s", error)
        return [outcome.result for outcome in outcomes]

    def record(self, outcome: Outcome) -> Result:
        """A whole run of one check."""
        self.begin([outcome.result.name])
        return self.finish([self.save_findings(self.save_orphans(outcome))])[0]


def unsaved(outcome: Outcome, place: object, error: BaseException) -> Outcome:
    result = outcome.result
    problem = result.error or f"{place} could not be written: {cause_of(error)}"
    return replace(
        outcome, result=replace(result, status="fail" if result.status == "fail" else "error", error=problem)
    )

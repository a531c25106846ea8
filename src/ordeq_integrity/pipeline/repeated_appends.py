"""Stops a retry or a rerun from appending its partition's rows a second time."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ordeq_integrity.errors import DeclarationError, attempt
from ordeq_integrity.measure.source import Source
from ordeq_integrity.pipeline.run_tables import GraphTables
from ordeq_integrity.pipeline.stored_rows import load_stored, reader_of
from ordeq_integrity.planning.graph import Step
from ordeq_integrity.planning.ordeq_private import AnyIO
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.planning.write_modes import accumulates, appends, has_no_mode
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import shown

_HOW_TO_RERUN = (
    "delete the partition's rows from that output, including any that were replayed. Then run it with "
    "--safe-to-rerun or safe_to_rerun=True"
)


class RepeatedAppends:
    """Each method raises `DeclarationError` if the run must not go on."""

    def __init__(self, selection: Selection, tables: GraphTables, recorder: Recorder) -> None:
        self._graph, self._table_name = selection.graph, selection.variables.table_name
        self._tables, self._recorder = tables, recorder
        # For each output with no mode that a rerun is saving: its stored name, and its row count if the save appends.
        self._watched: dict[AnyIO, tuple[str, int]] = {}

    def before_run(self) -> None:
        for step in self._graph.steps if self._recorder.run.appending_outputs else ():
            self._refuse_repeats(self._keeping_rows(step, step.node.outputs))

    def before_save(self, step: Step, saving: Mapping[AnyIO, Any]) -> None:
        if not (names := self._keeping_rows(step, saving)):
            return
        self._recorder.begin_saving(names.values())
        # Look again, because another run of the partition may have begun its save since this run started.
        self._refuse_repeats(names)
        for io, name in names.items():
            is_watched = has_no_mode(io) and self._is_repeat(name) and reader_of(io)
            if is_watched and (new := _row_count(Source(name, saving[io]))) and (stored := _stored_row_count(io)):
                self._watched[io] = name, stored + new

    def after_save(self) -> None:
        watched, self._watched = self._watched, {}
        for io, (name, rows_if_appended) in watched.items():
            if _stored_row_count(io) == rows_if_appended:
                run = self._recorder.run
                self._recorder.run = replace(run, appending_outputs=[*run.appending_outputs, name])
                raise DeclarationError(
                    f"{self._table_name(io)} has grown by all the rows of partition {shown(run.partition)}, which was "
                    'saved before, so they may now count twice. Give its IO a field `mode`: "append", "merge" or '
                    f'"overwrite". If it appends, {_HOW_TO_RERUN}'
                )

    def _keeping_rows(self, step: Step, outputs: Iterable[AnyIO]) -> dict[AnyIO, str]:
        """Return the outputs that may keep the rows of an earlier run, with their stored names."""
        saved = () if step.guards else filter(self._graph.is_published, outputs)
        return {io: self._tables.output_name(step, io) for io in saved if accumulates(io) or has_no_mode(io)}

    def _is_repeat(self, name: str) -> bool:
        return self._recorder.was_saved_before(name) and not self._recorder.run.safe_to_rerun

    def _refuse_repeats(self, names: Mapping[AnyIO, str]) -> None:
        for io in (io for io, name in names.items() if appends(io) and self._is_repeat(name)):
            raise DeclarationError(
                f"partition {shown(self._recorder.run.partition)} may already have been appended to "
                f"{self._table_name(io)}, so its rows could count twice. If this run has other rows, give it another "
                f"partition name. Otherwise, {_HOW_TO_RERUN}"
            )


def _row_count(source: Source) -> int | None:
    """Return None for anything that is not a table."""
    count = attempt(lambda: source.adapter.height())
    return count if isinstance(count, int) else None


def _stored_row_count(io: AnyIO) -> int | None:
    stored = attempt(load_stored, "the output", io)
    return _row_count(stored) if isinstance(stored, Source) else None

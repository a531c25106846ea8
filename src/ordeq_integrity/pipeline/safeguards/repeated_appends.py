"""Stops a retry or a rerun from appending its partition's rows a second time."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from ordeq_integrity.errors import DeclarationError, RefusedError, ignoring_errors
from ordeq_integrity.files.names import is_table_file
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Source
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable
from ordeq_integrity.pipeline.run_tables import GraphTables
from ordeq_integrity.pipeline.safeguards import Safeguard, load_stored, reader_of
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import RunOutput
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import shown


class RepeatedAppends(Safeguard):
    def __init__(
        self, selection: Selection, recorder: Recorder, sources: Mapping[CheckedTable, Source], tables: GraphTables
    ) -> None:
        super().__init__(selection, recorder, sources)
        self._table_name, self._outputs = selection.variables.table_name, tables.saved_ios
        # For each output with no mode that a rerun is saving, the row count that it will have if the save appends.
        self._rows_if_appended: dict[AnyIO, int] = {}

    def before_run(self) -> None:
        self._refuse_repeats(self._outputs, RefusedError)

    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        outputs = [io for io in saving if io in self._outputs]
        keeps_rows = any(self._outputs[io].mode in ("append", "merge", "unknown") for io in outputs)
        self.recorder.begin_saving([self._outputs[io].table for io in outputs], write_now=keeps_rows)
        # Look again, because another run of the partition may have begun its save since this run started.
        self._refuse_repeats(outputs, DeclarationError)
        for io in (io for io in outputs if self._outputs[io].mode == "unknown" and self._earlier_saves(io)):
            if (stored := _stored_row_count(io)) and (new := _row_count(Source("the output", saving[io]))):
                self._rows_if_appended[io] = stored + new
        return []

    def after_save(self, stage: Stage) -> list[Result]:
        expected, self._rows_if_appended = self._rows_if_appended, {}
        if grown := [io for io, rows in expected.items() if _stored_row_count(io) == rows]:
            run = self.recorder.run
            self.recorder.change_outputs([self._outputs[io].table for io in grown], mode="append")
            raise DeclarationError(
                f"{self._names(grown)} has grown by all the rows of partition {shown(run.partition)}, which was saved "
                "before, so they may now count twice. If the output does not append, give its IO the field "
                f'mode="merge" or mode="overwrite". Otherwise, {self._advice(grown)}'
            )
        return []

    def _earlier_saves(self, io: AnyIO) -> list[RunOutput]:
        """Return the other runs' saves of this partition to the output, unless it is safe to rerun."""
        output, partition = self._outputs[io], self.recorder.partition
        if partition is None or output.is_safe_to_rerun:
            return []
        others = (each for each in partition.outputs if each.saved_by not in (None, self.recorder.run.id))
        return [each for each in others if output.table.may_be(each.table)]

    def _would_append_again(self, io: AnyIO) -> bool:
        """An output with no mode counts once a rerun has seen it append."""
        mode = self._outputs[io].mode
        earlier = self._earlier_saves(io) if mode in ("append", "unknown") else []
        return any("append" in (mode, each.mode) for each in earlier)

    def _refuse_repeats(self, outputs: Iterable[AnyIO], error: type[DeclarationError]) -> None:
        if repeated := list(filter(self._would_append_again, outputs)):
            raise error(
                f"partition {shown(self.recorder.run.partition)} may already have been appended to "
                f"{self._names(repeated)}, so its rows could count twice. If this run has other rows, give it another "
                f"partition name, such as one with the time of day. Otherwise, {self._advice(repeated)}"
            )

    def _names(self, outputs: Iterable[AnyIO]) -> str:
        return " and ".join(map(self._table_name, outputs))

    def _advice(self, outputs: Iterable[AnyIO]) -> str:
        names = list(map(self._table_name, outputs))
        options = shlex.join(word for name in names for word in ("--safe-to-rerun", name))
        return (
            f"delete the rows that this partition's runs wrote there, and run with {options} or safe_to_rerun={names}"
        )


def _row_count(source: Source) -> int | None:
    """Return None for anything that is not a table."""
    with ignoring_errors():
        return source.adapter.height()
    return None


def _stored_row_count(io: AnyIO) -> int | None:
    """Count the rows as the IO loads them, or else as they are in its file. Return None if neither can be read."""
    with ignoring_errors():
        if reader_of(io):
            return _row_count(load_stored("the output", io))
        if (path := StoredTable(io).local_path) and is_table_file(path):
            from ordeq_integrity.files.table import Table

            return _row_count(Source("the output", Table(path=path).load()))
    return None

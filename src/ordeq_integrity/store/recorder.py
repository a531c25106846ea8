"""Saves one run's results and rows in the results folder. A failed write is reported, and hides no failed check."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.errors import DeclarationError, StoreError, ignoring_errors, on_error
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result, with_error
from ordeq_integrity.result.run import CountedRows, Ending, Run, StoredOrphans
from ordeq_integrity.store import database, run_files
from ordeq_integrity.store.caches import StoredCleanFiles
from ordeq_integrity.store.database import HistoryError, merge_new_results
from ordeq_integrity.store.files import concurrently
from ordeq_integrity.store.folder import (
    ACCEPTABLE,
    KINDS_OF_ROWS,
    LATEST_RESULTS,
    RUNS,
    DamagedFileError,
    ResultsFolder,
    in_run,
    rows_file,
)
from ordeq_integrity.store.key_table import KeyOrigin
from ordeq_integrity.store.key_writer import KeyWriter, OwedKeys
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1
from ordeq_integrity.store.partition_record import PartitionRecord
from ordeq_integrity.store.partitions import PartitionOrder
from ordeq_integrity.store.run_index import RunIndex, update_index, upgrade
from ordeq_integrity.store.saved_rows import header_of, write_rows
from ordeq_integrity.store.stored_checks import read_checks
from ordeq_integrity.text import cause_of

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings
    from ordeq_integrity.measure.source import Check


_HISTORY_SETTING = "ORDEQ_INTEGRITY_HISTORY"
_CACHE_SETTING = "ORDEQ_INTEGRITY_CACHE"
PARTITION_SETTING = "ORDEQ_INTEGRITY_PARTITION"

logger = logging.getLogger("ordeq_integrity")

_STATUSES_BY_SEVERITY = ("skipped", "pass", "warn", "error", "fail")


def partition_from(given: object) -> Partition | None:
    """Return the run's partition. A scheduler may pass a date, or an empty string for no partition."""
    name = (str(given) if given is not None else "") or os.environ.get(PARTITION_SETTING)
    return Partition(name) if name else None


def _is_off(setting: str) -> bool:
    return os.environ.get(setting, "").lower() in ("off", "0", "false", "no")


class Recorder:
    """Creating a recorder begins the run. `run` is always the run's record so far."""

    def __init__(self, folder: ResultsFolder, run: Run, *, history: bool = True) -> None:
        self.folder = folder
        self._keep = run_files.time_to_keep()
        self.keeps_history = run.kind == "server" or (history and not _is_off(_HISTORY_SETTING))
        # The cache of clean files holds keys, as the history does. It needs a file's ctime, which Windows lacks.
        self.remembers_files = self.keeps_history and not _is_off(_CACHE_SETTING) and os.name != "nt"
        self._background = ThreadPoolExecutor(max_workers=1)
        # A run of the server must not replace the pipeline's run as the latest.
        self._becomes_latest = run.kind != "server"
        self.run = run
        self.run = replace(
            run, results=[*map(self._with_run_id, run.results)], check_nodes=[*map(self._with_run_id, run.check_nodes)]
        )
        # The run's partition as it was last recorded. None if the run names none.
        self.partition: PartitionRecord | None = None
        self._order: PartitionOrder | None = None
        self._index = RunIndex()
        self._writes_latest_results = False
        self._expired: list[str] = []
        # If the folder cannot be written, the checks still run, and the first result reports the error.
        self._write_error: Exception | None = None
        with on_error(self._keep_write_error):
            self._begin()
        # But stop for a damaged index or an unusable bucket, as a failure could then not be recorded anywhere.
        if isinstance(self._write_error, StoreError | DamagedFileError):
            raise self._write_error
        self._keys = KeyWriter(
            folder,
            set(self._index.checks_with_missing_keys),
            keeps_history=self.keeps_history,
            lists_missing=self._becomes_latest,
        )

    @property
    def partition_order(self) -> PartitionOrder:
        """Raises an error if this is a pipeline's run with a partition, and its order was not recorded."""
        if self.run.kind != "pipeline" or self.run.partition is None:
            # Such a run is ordered by its own time.
            own = PartitionRecord(name=self.run.partition, first_run=self.run.id)
            return PartitionOrder(own, self._index.partitions, self.folder.files)
        if self._order is None:
            raise DeclarationError(
                f"the order of the partitions could not be recorded in {self.folder.location}: "
                f"{cause_of(self._write_error or OSError())}"
            )
        return self._order

    def _keep_write_error(self, error: Exception) -> None:
        self._write_error = self._write_error or error

    def _with_run_id(self, result: Result) -> Result:
        return replace(result, run_id=self.run.id, partition=self.run.partition)

    def _begin(self) -> None:
        self.folder.hide_from_git()
        self._index = self._add_to_index()
        if own := self.partition:
            self._order = PartitionOrder(own, self._index.partitions, self.folder.files)
        run_files.write_run(self.folder, self.run)
        if self._becomes_latest:
            self._delete_latest_copies()

    def _add_to_index(self) -> RunIndex:
        files = self.folder.files
        index = update_index(self.folder, lambda index: index.with_run(files, self.run))
        if self.run.kind == "pipeline" and self.run.partition is not None:
            self.partition = index.partitions.find(files, self.run.partition)
        return index

    def begin_saving(self, tables: Collection[TableId], *, write_now: bool) -> None:
        """Note these outputs before they are saved. With `write_now`, a retry knows them even if this run is killed."""
        self.change_outputs(tables, saved_by=self.run.id)
        if write_now and self.run.kind == "pipeline" and self.partition_order.own.name:
            self._add_to_index()

    def outdate_later_partitions(self, tables: Collection[TableId]) -> None:
        """Record that the later partitions of these outputs must run again."""
        self.change_outputs(tables, outdates_later_partitions=True)
        self._add_to_index()

    def change_outputs(self, tables: Collection[TableId], **changes: Any) -> None:
        outputs = [replace(each, **changes) if each.table in tables else each for each in self.run.outputs]
        self.run = replace(self.run, outputs=outputs)

    def _delete_latest_copies(self) -> None:
        """Delete the copies of the previous run's files, so that nobody mistakes them for this run's."""
        present = self.folder.files.read(LATEST_RESULTS) or b""
        # A power cut may leave our own file empty, or full of NULs.
        self._writes_latest_results = not present.strip(b"\0") or run_files.is_our_results_file(present)
        if not self._writes_latest_results:
            logger.warning(
                "%s was not written by ordeq-integrity, so it is not replaced", self.folder.files.locate(LATEST_RESULTS)
            )
        copies = [
            rows_file(kind, result.name, parent)
            for result in self.run.results
            for kind in KINDS_OF_ROWS
            for parent in range(max(len(result.parents), 1))
        ]
        self.folder.files.delete_files([*copies, LATEST_RESULTS] if self._writes_latest_results else copies)

    def with_earlier_runs(self, checks: Sequence[Check]) -> list[Check]:
        """Add what earlier runs know to each check: missing keys and the clean files."""
        earlier_keys = concurrently(
            self.folder.files, self._keys.keys_to_look_for, [check.declared for check in checks]
        )
        return [
            replace(
                check,
                earlier_keys=keys,
                memory=self._clean_files_of(check) if self.remembers_files and check.child.files else None,
            )
            for check, keys in zip(checks, earlier_keys, strict=True)
        ]

    def _clean_files_of(self, check: Check) -> StoredCleanFiles:
        # The same check may be evaluated on several IOs that load one table.
        name = check.declared.qualified_name
        name = name if check.has_backlog else f"{name} as loaded again"
        return StoredCleanFiles(self.folder, name, check.parents_version(), self._background)

    def store(
        self,
        judged: Sequence[tuple[Result, Findings | None]],
        owed_keys: Mapping[str, Mapping[str | None, OwedKeys]] | None = None,
    ) -> list[Result]:
        """Save the rows, then the results. Return the result that the run now has for each check.

        A check may be evaluated several times, if several nodes load its tables. The run keeps the worst result.
        """
        current = {result.name: result for result in self.run.results}
        worst: dict[str, tuple[Result, Findings | None]] = {}
        for result, findings in judged:
            if _severity(result) > _severity(current[result.name]):
                current[result.name], worst[result.name] = result, (result, findings)
        stops_pipeline = self.run.kind == "pipeline" and any(result.stops for result, _ in judged)
        saved = [
            (self._save_rows(self._with_run_id(result), findings), findings) for result, findings in worst.values()
        ]
        deleted = self._deleted_checks([result for result, _ in saved])

        def with_keys(outcome: tuple[Result, Findings | None]) -> Result:
            result, findings = outcome
            if findings is None or result.name in deleted:
                return result
            owed = (owed_keys or {}).get(result.name, {})
            return self._keys.update(result, findings, owed, _origin_of_keys(result, stops_pipeline))

        results = concurrently(self.folder.files, with_keys, saved)
        self._add_to_history([result for result in results if result.name not in deleted])
        self.record(*results)
        current = {result.name: result for result in self.run.results}
        return [current[result.name] for result, _ in judged]

    def _save_rows(self, result: Result, findings: Findings | None) -> Result:
        if findings is None:
            return result
        files = {rows_file("duplicates", result.name, place): rows for place, rows in findings.duplicates.rows.items()}
        if findings.cardinality:
            files |= {
                rows_file("cardinality", result.name, place): rows for place, rows in findings.cardinality.rows.items()
            }
        places = [self.folder.files.locate(in_run(self.run.id, name)) for name in files]
        orphans_path = result.orphans_path
        if findings.match.check.saves_orphans:
            files = {(name := rows_file("orphans", result.name)): findings.orphans} | files
            orphans_path = self.folder.files.locate(in_run(self.run.id, name))
        if findings.acceptable is not None:
            files[rows_file(ACCEPTABLE, result.name)] = findings.acceptable
        for name, rows in files.items():
            errors = [self._write_error] if self._write_error else []
            if not errors:
                with on_error(errors.append):
                    self._write_rows(name, rows, is_empty=rows is findings.orphans and not findings.reasons)
            if errors:
                place = self.folder.files.locate(in_run(self.run.id, name))
                return with_error(result, errors[0], f"{place} could not be written: ")
        return replace(result, orphans_path=orphans_path, other_paths=places)

    def _write_rows(self, name: str, rows: Any, *, is_empty: bool) -> None:
        if is_empty:
            self.folder.files.write(in_run(self.run.id, name), header_of(rows))
        else:
            with self.folder.files.writing(in_run(self.run.id, name)) as file:
                write_rows(rows, file)
        if self._becomes_latest and name.startswith(KINDS_OF_ROWS):
            self.folder.files.copy(in_run(self.run.id, name), name)

    def _deleted_checks(self, results: Sequence[Result]) -> set[str]:
        """A stored check may have been deleted while it ran."""
        if stored := {result.name for result in results if result.stored}:
            with suppress(OSError):
                return stored - {check.id for check in read_checks(self.folder)}
        return set()

    def _add_to_history(self, results: Sequence[Result]) -> None:
        if self.keeps_history and results:
            try:
                upgrade(self.folder)
                database.add_new_results(self.folder, results)
            except OSError as error:
                logger.warning("This run was not recorded in the history: %s", error)

    def record(self, *results: Result) -> None:
        """Replace the run's results of the same names, and save the run's record."""
        # A check node may have the same name as a foreign key. Only a foreign key has `on`.
        new = {(result.name, bool(result.on)): self._with_run_id(result) for result in results}
        self.run = replace(
            self.run,
            results=[new.get((each.name, True), each) for each in self.run.results],
            check_nodes=[new.get((each.name, False), each) for each in self.run.check_nodes],
        )
        if self._write_error is None:
            with on_error(self._keep_write_error):
                run_files.write_run(self.folder, self.run)

    def has_stored_orphans(self, check: Declaration) -> bool:
        """Return True if the last check of the child's stored rows, by any run or command, found orphans."""
        return any(
            check.qualified_name == each.check or check.relationship == each.relationship
            for each in self._index.stored_orphans
        )

    def record_stored_rows(self, result: Result, *, unsaved: Result | None = None) -> None:
        """Record a check of all the stored rows of a child. `unsaved` is the result of a batch that is not in them."""
        if result.status == "error":
            return
        found = StoredOrphans.of(
            result,
            result.orphan_count,
            result.orphan_measure,
            relationship=result.relationship,
            run_id=self.run.id,
            stops=result.stops,
            unsaved=unsaved and CountedRows.of(unsaved, unsaved.total_child_rows, unsaved.total_measure),
        )
        others = (each for each in self.run.stored_orphans if each.check != found.check)
        self.run = replace(self.run, stored_orphans=[*others, found])

    def result_of(self, name: str) -> Result:
        return next(result for result in self.run.results if result.name == name)

    def record_error(self, name: str, error: BaseException, doing: str = "") -> Result:
        self.record(with_error(self.result_of(name), error, doing))
        return self.result_of(name)

    def end(self, ending: Ending | None = None, ended_by: Sequence[str] = (), error: str | None = None) -> Run:
        """End the run. Without an `ending`, it is stopped if any result stops it, and otherwise passed."""
        stopping = [result.name for result in self.run.checks if result.stops]
        self.run = replace(
            self.run,
            ended_at=datetime.now(UTC),
            ending=ending or ("stopped" if stopping else "passed"),
            ended_by=list(ended_by) or stopping,
            error=error,
        )
        faults: list[Exception] = []
        for step in (self._write_ending, self._update_index, self._clean_up):
            with on_error(faults.append):
                step()
        self._background.shutdown()
        if faults and self.run.ending == "passed":
            logger.warning("This run's ending was not recorded in %s: %s", self.folder.location, cause_of(faults[0]))
        return self.run

    def _write_ending(self) -> None:
        run_files.write_run(self.folder, self.run)
        if self._writes_latest_results:
            run_files.write_latest_results(self.folder, self.run)

    def _update_index(self) -> None:
        oldest = None
        with ignoring_errors():
            oldest = self._find_expired_runs()

        def change(index: RunIndex) -> RunIndex:
            index = index.with_run(self.folder.files, self.run)
            return replace(index, oldest_run=oldest) if oldest else index

        later = [
            partition.name or ""
            for partition in update_index(self.folder, change).partitions.recent
            if any(each.ending == "overwritten" and each.run_id == self.run.id for each in partition.failures)
        ]
        self.run = replace(self.run, overwritten_partitions=later)

    def _find_expired_runs(self) -> str | None:
        """Return the oldest run that is kept. A bucket is listed only when a run is due to expire."""
        cutoff = run_files.oldest_id_to_keep(self._keep)
        if self.folder.files.is_remote and self._index.oldest_run >= cutoff:
            return None
        others = [each for each in run_files.run_ids(self.folder) if each not in (self.run.id, RUN_OF_0_1)]
        self._expired = [each for each in others if each < cutoff]
        return min([self.run.id, *others[len(self._expired) :]])

    def _clean_up(self) -> None:
        files = self.folder.files
        # In a bucket, merging would download and upload the whole history, so it is left to the readers.
        if self.keeps_history and not files.is_remote:
            try:
                merge_new_results(self.folder)
            except HistoryError as error:
                logger.warning("This run's results will be added to the history later: %s", error)
        for run_id in self._expired:
            files.delete(f"{RUNS}/{run_id}")
        for place in ("", *KINDS_OF_ROWS):
            files.delete_partial_files(place)


def _origin_of_keys(result: Result, stops_pipeline: bool) -> KeyOrigin:
    if result.checked_stored_rows:
        return "stored"
    return "stopped" if stops_pipeline else "latest"


def _severity(result: Result) -> tuple[int, int]:
    return _STATUSES_BY_SEVERITY.index(result.status), result.orphan_count

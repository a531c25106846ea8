"""Upgrades a results folder from an older version, and reads a folder that has not been upgraded yet.

The first writer upgrades in three steps. Each can be repeated after a kill, and no data is removed before it is copied:

1. The orphan keys, stored checks and API keys in `history.db` are written to state files. Then one transaction drops
   their tables and raises the database's version.
2. The files that version 0.1 left at the top of the folder are copied into a run of their own.
3. The run index is built from `runs/` and the history. From then on, the folder counts as upgraded.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

from ordeq_integrity.errors import StoreError, ignoring_errors
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.store import folder as names
from ordeq_integrity.store.database import HistoryError, reading, upgrading
from ordeq_integrity.store.files import concurrently
from ordeq_integrity.store.folder import DamagedFileError, ResultsFolder, StateFile, T, in_run
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1
from ordeq_integrity.store.legacy.state_files import (
    NO_HISTORY,
    has_moved_tables,
    has_second_file,
    merge_files_of_keys,
    state_files,
)
from ordeq_integrity.store.partition_record import PartitionRecord, later_in_series, partitions_after
from ordeq_integrity.store.run_files import RECORD, is_our_results_file, last_to_end, read_run, runs_in
from ordeq_integrity.store.run_index import RUN_INDEX, PartitionTable, RunIndex, index_file

logger = logging.getLogger("ordeq_integrity")


def read_state(file: StateFile[T]) -> T:
    """Read a state file whose data was once in `history.db`. Before the upgrade, the data is read from there."""
    folder = file.folder
    if not folder.is_upgraded:
        with suppress(DamagedFileError):
            folder.is_upgraded = (index := index_file(folder).read()) is not None and index.is_upgraded
    if not folder.is_upgraded:
        with reading(folder) as database:
            if has_moved_tables(database):
                return file.decode(state_files(database, only=file.name).get(file.name))
        if has_second_file(folder.files, file.name):
            return file.decode(folder.files.read(file.name) or NO_HISTORY)
    return file.read()


def index_before_upgrade(folder: ResultsFolder, index: RunIndex | None) -> RunIndex:
    if index is None:
        return _rebuild_index(folder)
    # The index of version 0.3 does not name the checks' tables, but its latest run does.
    with ignoring_errors():
        if not index.checks and index.latest_run and (run := read_run(folder, index.latest_run)):
            return replace(index, checks=index.with_results(run).checks)
    return index


def upgrade_folder(folder: ResultsFolder, index: RunIndex | None) -> RunIndex:
    """Take the three steps, and return the index for the caller to write."""
    is_upgraded = False
    with _ignoring_damaged_history():
        move_state_out_of_history(folder)
        is_upgraded = True
    if index is None:
        _copy_files_of_0_1(folder)
    index = index_before_upgrade(folder, index)
    merge_files_of_keys(folder.files)
    # Version 0.3 kept the parents' keys without a checksum. The next check of the stored rows writes them again.
    unchecked = (name for name in folder.files.names_in(names.PARENT_KEYS) if name.endswith(".parquet"))
    folder.files.delete_files([f"{names.PARENT_KEYS}/{name}" for name in unchecked])
    has_checks = folder.files.exists(names.STORED_CHECKS_MARKER)
    return replace(index, is_upgraded=is_upgraded, may_have_stored_checks=has_checks)


@contextmanager
def _ignoring_damaged_history() -> Iterator[None]:
    """Only warn about a damaged history. If the store is down, raise the error, as the history may be fine."""
    try:
        yield
    except HistoryError as error:
        if isinstance(error.__cause__, StoreError):
            raise StoreError(str(error)) from None
        logger.warning("Continuing without the history: %s", error)


def move_state_out_of_history(folder: ResultsFolder) -> None:
    with reading(folder) as database:
        if not has_moved_tables(database):
            return
    with upgrading(folder) as database:
        # Another run may have done it while this one waited for the lock.
        files = state_files(database) if has_moved_tables(database) else {}
        # Unlike `write`, `update` makes sure that the content has reached the disk.
        concurrently(folder.files, lambda name: folder.files.update(name, lambda _: files[name]), list(files))


def _copy_files_of_0_1(folder: ResultsFolder) -> None:
    """Copy the files of version 0.1 into a run of their own, before the first newer run replaces them."""
    files = folder.files
    if any(run.id != RUN_OF_0_1 and run.kind != "server" for run in runs_in(folder)):
        return
    rows = [f"{kind}/{name}" for kind in names.KINDS_OF_ROWS for name in files.names_in(kind) if name.endswith(".csv")]
    for name in rows:
        # If the index exists, a simultaneous run has made these copies, and may have replaced the originals.
        if not files.exists(kept := in_run(RUN_OF_0_1, name)) and not files.exists(RUN_INDEX):
            files.copy(name, kept)
    if (content := files.read(names.LATEST_RESULTS)) and is_our_results_file(content) and not files.exists(RUN_INDEX):
        files.write(in_run(RUN_OF_0_1, RECORD), content)


def _rebuild_index(folder: ResultsFolder) -> RunIndex:
    files = folder.files
    # Look for the index again, because a simultaneous run may just have written both files.
    if files.exists(names.RUN_INDEX_MARKER) and not files.exists(RUN_INDEX):
        raise DamagedFileError(
            f"{files.locate(RUN_INDEX)} is missing; restore it from a backup. To rebuild it instead, delete "
            f"{files.locate(names.RUN_INDEX_MARKER)}; `status` then misses the failures of runs that have been deleted"
        )
    kept = [run for run in runs_in(folder) if run.kind != "server"]
    runs: dict[str, Run] = {}
    with _ignoring_damaged_history():
        runs = _runs_in_history(folder)
    runs |= {run.id: run for run in kept}
    latest = last_to_end(kept)
    index = RunIndex(latest_run=latest.id if latest else None)
    partitions: dict[str | None, PartitionRecord] = {}
    for _, run in sorted(runs.items()):
        index = index.with_results(run)
        if run.kind == "pipeline" and run.ending != "refused":
            changed = partitions_after(
                run,
                partitions.get(run.partition),
                lambda own: later_in_series(own, partitions.values()),
                partitions.values,
            )
            partitions.update((each.name, each) for each in changed)
    return replace(index, partitions=PartitionTable().with_partitions(files, *partitions.values()))


def _runs_in_history(folder: ResultsFolder) -> dict[str, Run]:
    """Reconstruct pipeline runs from their results, which the history keeps after a run's folder is deleted.

    A pipeline's results have a module, or belong to a stored check and have a partition.
    """
    query = """SELECT result ->> 'run_id' AS run_id, result ->> 'partition', name, module, status, checked_at
        FROM results JOIN checks ON checks.id = check_id WHERE json_valid(result) AND run_id IS NOT NULL
        AND (module != '' OR result ->> 'stored' AND result ->> 'partition' IS NOT NULL) ORDER BY results.id"""
    runs: dict[str, Run] = {}
    with reading(folder) as database:
        for run_id, partition, name, module, status, time in database.execute(query):
            if run_id not in runs:
                runs[run_id] = Run(
                    id=run_id,
                    kind="pipeline",
                    partition=partition and Partition(partition),
                    started_at=datetime.fromisoformat(time),
                )
            runs[run_id].results.append(Result(name=name, module=module, status=status))
    for run_id, run in runs.items():
        stopping = list(dict.fromkeys(result.name for result in run.results if result.stops))
        runs[run_id] = replace(run, ending="stopped" if stopping else "passed", ended_by=stopping)
    return runs

"""The records of runs, and `state/runs.json`, which has what a run must know about earlier ones."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, Self

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import Partition, masked, series_of
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import RUN_ID, Run, StoredOrphans, run_id_at
from ordeq_integrity.store.files import STATE, Files
from ordeq_integrity.store.folder import (
    LATEST_RESULTS,
    RUNS,
    STORED_CHECKS_MARKER,
    DamagedFileError,
    ResultsFolder,
    StateFile,
    decode,
    encode,
    in_run,
)
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1, upgraded_index, upgraded_run
from ordeq_integrity.store.partition_changes import partitions_after
from ordeq_integrity.store.partition_table import PartitionTable
from ordeq_integrity.text import duration, shown

_KEEP_SETTING = "ORDEQ_INTEGRITY_KEEP"
RECORD = "run.json"
_RECORD_VERSION = 2
_ADVICE = "run the checks again, or choose another run with --run or --partition"

logger = logging.getLogger("ordeq_integrity")

RUN_INDEX = f"{STATE}/runs.json"


@dataclass(frozen=True)
class _LatestResults:
    results: list[dict[str, Any]]


def write_run(folder: ResultsFolder, run: Run) -> None:
    folder.files.write(in_run(run.id, RECORD), encode(run, version=_RECORD_VERSION))


def is_our_results_file(content: bytes) -> bool:
    """Return False for a `results.json` that the user put in the folder."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        document = json.loads(content)
        has_our_results = all({"name", "status", "orphans_path"} <= each.keys() for each in document["results"])
        return has_our_results and document.keys() == {"version", "results"}
    return False


def write_latest_results(folder: ResultsFolder, run: Run) -> None:
    folder.files.write(LATEST_RESULTS, encode(_LatestResults([each.to_dict() for each in run.results])) + b"\n")


def find_run(folder: ResultsFolder, run_id: str | None = None, partition: str | None = None) -> Run:
    """Return the run with this id, or the latest run of this partition, or else the latest run."""
    if run_id is not None:
        ids = [each for each in run_ids(folder) if each.startswith(run_id) or each.endswith(run_id)]
        found = read_run(folder, ids[0]) if len(ids) == 1 else None
        missing = f"no run {shown(run_id)}"
    elif partition is not None:
        found = next((run for run in runs_in(folder) if run.partition == partition), None)
        missing = f"no run of partition {shown(partition)}"
    else:
        found, missing = _latest_run(folder) or next(runs_in(folder), None), "no results"
    if found is None:
        raise DeclarationError(f"{missing} in {folder.location}; run a check first, or name the folder with --out")
    return found


def _latest_run(folder: ResultsFolder) -> Run | None:
    if index := index_file(folder).read():
        return read_run(folder, index.latest_run) if index.latest_run else None
    # The folder has not been upgraded yet.
    return last_to_end(runs_in(folder)) or _read_as_run(folder, LATEST_RESULTS)


def last_to_end(runs: Iterable[Run]) -> Run | None:
    """Return the run that began or ended last. The server's runs do not count."""
    runs = (run for run in runs if run.kind != "server")
    return max(runs, key=lambda run: run.ended_at or run.started_at, default=None)


def run_ids(folder: ResultsFolder) -> list[str]:
    return [name for name in folder.files.names_in(RUNS) if RUN_ID.fullmatch(name)]


def runs_in(folder: ResultsFolder) -> Iterator[Run]:
    """Yield the runs, newest first. A damaged run is skipped with a warning, so that the others stay readable."""
    for run_id in reversed(run_ids(folder)):
        try:
            if run := read_run(folder, run_id):
                yield run
        except DamagedFileError as error:
            logger.warning("A run is left out: %s", error)


def read_run(folder: ResultsFolder, run_id: str) -> Run | None:
    name = in_run(run_id, RECORD)
    return _read_as_run(folder, name) if run_id == RUN_OF_0_1 else _decode_run(folder, name, folder.files.read(name))


def _read_as_run(folder: ResultsFolder, name: str) -> Run | None:
    """Read a `results.json`, for a folder that has no other record of its run."""
    content = folder.files.read(name) or b""
    return _decode_run(folder, name, content) if is_our_results_file(content) else None


def _decode_run(folder: ResultsFolder, name: str, content: bytes | None) -> Run | None:
    if content is None:
        return None
    place = folder.files.locate(name)
    return decode(Run, content, place, version=_RECORD_VERSION, advice=_ADVICE, upgrade=upgraded_run)


def time_to_keep() -> timedelta:
    setting = os.environ.get(_KEEP_SETTING, "").strip() or "30d"
    try:
        return duration(f"{setting}d" if setting.isdecimal() else setting)
    except ValueError as error:
        raise DeclarationError(f"{_KEEP_SETTING} is {shown(setting)}: {error}") from None


def oldest_id_to_keep(keep: timedelta) -> str:
    # The limit keeps the year at four digits, so that ids still sort by time.
    return run_id_at(datetime.now(UTC) - min(keep, timedelta(days=300_000)))


@dataclass(frozen=True, kw_only=True)
class KnownCheck:
    """What `status` must know about a check, after its runs have expired."""

    child: str
    parents: str
    has_periods: bool

    @classmethod
    def of(cls, result: Result, partition: Partition | None) -> Self:
        child, parents = (masked(name, partition) for name in (result.child, " or ".join(result.parents)))
        return cls(child=child, parents=parents, has_periods=result.has_periods)


@dataclass(frozen=True, kw_only=True)
class RunIndex:
    # The run that began or ended last. The server's runs do not count.
    latest_run: str | None = None
    # No run in `runs/` is older, so a bucket need not be listed until this run expires.
    oldest_run: str = ""
    # False while `history.db` is still from version 0.1 or 0.2, because its migration failed.
    is_upgraded: bool = True
    # Saves most runs the request for the stored checks.
    may_have_stored_checks: bool = False
    # The other checks need not read their files of missing keys.
    checks_with_missing_keys: list[str] = field(default_factory=list)
    # By `module:name`, with a star in place of a partition's name.
    checks: dict[str, KnownCheck] = field(default_factory=dict)
    # The checks that have found orphans, for each series. Two shops may run one check on different tables.
    checks_in_series: dict[str, KnownCheck] = field(default_factory=dict)
    # The last finding of each check whose stored table has orphans.
    stored_orphans: list[StoredOrphans] = field(default_factory=list)
    partitions: PartitionTable = field(default_factory=PartitionTable)

    def check_named(self, name: str, partition: Partition | None) -> KnownCheck | None:
        return self.checks.get(name) or self.checks.get(masked(name, partition))

    def check_in_series(self, name: str, partition: Partition | None) -> KnownCheck | None:
        return self.checks_in_series.get(_name_in_series(name, partition)) or self.check_named(name, partition)

    def with_run(self, files: Files, run: Run) -> Self:
        """Record a run as it is now. Recording it twice changes nothing."""
        if run.kind == "server":
            return self
        index, table = replace(self.with_results(run), latest_run=run.id), self.partitions
        if run.kind != "pipeline":
            return index
        own = table.find(files, run.partition)
        changed = partitions_after(run, own, partial(table.later_than, files), partial(table.in_order, files))
        return replace(index, partitions=table.with_partitions(files, *changed))

    def with_results(self, run: Run) -> Self:
        """Record the run's checks, and which of them have missing keys or stored orphans."""
        counts = dict.fromkeys(self.checks_with_missing_keys, 1)
        counts |= {
            each.qualified_name: each.missing_key_count for each in run.results if each.missing_key_count is not None
        }
        with_keys = [name for name, count in counts.items() if count]
        checks = {
            masked(each.qualified_name, run.partition): KnownCheck.of(each, run.partition) for each in run.results
        }
        in_series = {
            _name_in_series(each.qualified_name, run.partition): KnownCheck.of(each, run.partition)
            for each in run.results
            if each.reasons
        }
        return replace(
            self,
            checks_with_missing_keys=with_keys,
            checks=self.checks | checks,
            checks_in_series=self.checks_in_series | in_series,
            stored_orphans=self._stored_orphans_after(run),
        )

    def _stored_orphans_after(self, run: Run) -> list[StoredOrphans]:
        # A check that was renamed has found the same rows. Two checks of one run have not, as `where` may differ.
        names = {each.qualified_name for each in run.results}
        checked = {each.relationship for each in run.stored_orphans}
        kept = [
            each
            for each in self.stored_orphans
            if each.check in names or each.relationship not in checked or each.run_id > run.id
        ]
        found = sorted([*kept, *run.stored_orphans], key=lambda each: each.run_id)
        latest = {each.check: each for each in found}
        return [each for each in latest.values() if each.rows]


def _name_in_series(check: str, partition: Partition | None) -> str:
    return f"{masked(check, partition)} {series_of(partition)}"


def index_file(folder: ResultsFolder) -> StateFile[RunIndex | None]:
    advice = "restore it from a backup, or delete it to have it rebuilt from the runs and the history"
    return StateFile(
        folder, RUN_INDEX, RunIndex, lambda: None, advice, version=2, upgrade=partial(upgraded_index, folder.files)
    )


def may_have_stored_checks(folder: ResultsFolder) -> bool:
    """Return whether a check was ever stored. The run index, which a run reads anyway, usually saves a request."""
    index = index_file(folder).read()
    return (index is None or index.may_have_stored_checks) and folder.files.exists(STORED_CHECKS_MARKER)

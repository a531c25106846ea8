"""Writes, finds and reads the record of each run, and says which runs have expired."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from msgspec import Struct

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result.run import RUN_ID, Run, run_id_at
from ordeq_integrity.store.folder import (
    LATEST_RESULTS,
    RUNS,
    DamagedFileError,
    ResultsFolder,
    decode,
    encode,
    in_run,
)
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1, upgraded_run
from ordeq_integrity.store.run_index import index_file
from ordeq_integrity.text import duration, shown

_KEEP_SETTING = "ORDEQ_INTEGRITY_KEEP"
RECORD = "run.json"
_RECORD_VERSION = 2
_ADVICE = "run the checks again, or choose another run with --run or --partition"

logger = logging.getLogger("ordeq_integrity")


class _LatestResults(Struct, frozen=True):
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

"""`state/runs.json`: what each run must know about the runs before it. Its size does not grow with their number."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

from ordeq_integrity.runs import Run
from ordeq_integrity.store.failures import partitions_after
from ordeq_integrity.store.files import STATE, Files
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.legacy.runs import upgraded_index
from ordeq_integrity.store.partition_table import PartitionTable
from ordeq_integrity.store.state import StateFile

RUN_INDEX = f"{STATE}/runs.json"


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
    partitions: PartitionTable = field(default_factory=PartitionTable)

    def with_run(self, files: Files, run: Run) -> Self:
        """Record a run as it is now. Recording it twice changes nothing."""
        if run.kind == "server":
            return self
        index, table = replace(self.with_results(run), latest_run=run.id), self.partitions
        if run.kind != "pipeline":
            return index
        changed = partitions_after(run, table.find(files, run.partition), partial(table.later_than, files))
        return replace(index, partitions=table.with_partitions(files, *changed))

    def with_results(self, run: Run) -> Self:
        """Record which of the run's checks have missing keys."""
        counts = dict.fromkeys(self.checks_with_missing_keys, 1)
        counts |= {
            each.qualified_name: each.missing_key_count for each in run.results if each.missing_key_count is not None
        }
        with_keys = [name for name, count in counts.items() if count]
        return replace(self, checks_with_missing_keys=with_keys)


def index_file(folder: ResultsFolder) -> StateFile[RunIndex | None]:
    advice = "restore it from a backup, or delete it to have it rebuilt from the runs and the history"
    return StateFile(
        folder, RUN_INDEX, RunIndex, lambda: None, advice, version=2, upgrade=partial(upgraded_index, folder.files)
    )

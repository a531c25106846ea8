"""Reads the current totals and missing keys for the report. They do not depend on which run it is about."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.backlog.summary import Owed, owed_by_partition, partitions_to_rerun
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result import Result
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.legacy.upgrade import read_index
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.totals import MissingKeys, PartitionStatus, missing_in, status_of

# The chart shows this many partitions. The table also lists every earlier one that is not complete.
RECENT_PARTITIONS = 31


@dataclass(frozen=True)
class PartitionRow:
    status: PartitionStatus
    owed: list[Owed]
    # Whether `backlog --ready` lists it.
    is_ready: bool
    would_repeat_rows: bool

    @property
    def has_no_totals(self) -> bool:
        return self.status.failure is not None and not self.status.failure.follows_good_run


@dataclass(frozen=True)
class KeysToAdd:
    check: str
    # `module:name`, for use in a command.
    qualified_name: str
    parent: str
    owner: str | None
    measure: str | None
    keys: MissingKeys


@dataclass(frozen=True)
class Overview:
    # By partition, oldest first. Empty if no pipeline has run.
    rows: dict[str | None, PartitionRow]
    # The partitions to run again, in the right order.
    reruns: list[str]
    keys_to_add: list[KeysToAdd]
    # Set if the results folder could not be read.
    error: str | None = None


def read_overview(folder: ResultsFolder, run: Run, others: Sequence[Result]) -> Overview:
    """Read the overview. `others` are the latest results of the checks that the run does not have."""
    try:
        return _read(folder, run, {each.qualified_name: each for each in (*others, *run.results)})
    except DeclarationError as error:
        # The run itself can still be shown.
        return Overview({}, [], [], str(error))


def _read(folder: ResultsFolder, run: Run, results: Mapping[str, Result]) -> Overview:
    owed = [each for table in (read_ledger(folder) or Ledger()).tables for each in owed_by_partition(table)]
    partitions = list_partitions(folder)
    unsafe = {each.name for each in partitions if each.would_repeat_rows}
    reruns = [name for name in partitions_to_rerun(folder, owed, None) if name not in unsafe]
    ready = set(reruns)
    rows: dict[str | None, PartitionRow] = {
        each.partition: PartitionRow(each, [], each.partition in ready, each.partition in unsafe)
        for each in (status_of(folder) if partitions or owed else [])
    }
    for each in (each for each in owed if each.partition in rows):
        rows[each.partition].owed.append(each)
    # Read only the checks that can have missing keys. Skip other runs of `check CHILD PARENT`, which have no module.
    names = [
        *(each.qualified_name for each in run.results if each.reasons),
        *(f"{each.module or ''}:{each.name}" for each in owed),
        *(name for name in read_index(folder).checks_with_missing_keys if not name.startswith(":")),
    ]
    lists = (_keys_to_add(folder, name, results.get(name)) for name in dict.fromkeys(names))
    return Overview(rows, reruns, [each for each in lists if each.keys or not each.keys.is_whole])


def _keys_to_add(folder: ResultsFolder, name: str, result: Result | None) -> KeysToAdd:
    try:
        keys = missing_in(folder, name)
    except OSError:
        raise
    except DeclarationError:
        # The check has no list of missing keys (version 0.2 wrote none), and all of its runs have expired.
        keys = MissingKeys([], [], is_whole=False)
    check = name.partition(":")[2]
    if result is None:
        return KeysToAdd(check, name, "the parent", None, None, keys)
    return KeysToAdd(check, name, " or ".join(result.parents), result.owner, result.measure, keys)


def bar_heights(statuses: Sequence[PartitionStatus], measure: str | None) -> list[Decimal | None]:
    """Return how much each partition is missing, as a percentage of the largest amount. None means unknown."""
    sizes = [_size(each, measure) for each in statuses]
    largest = max(filter(None, sizes), default=1)
    return [size and round(size * 100 / largest, 1) for size in sizes]


def _size(status: PartitionStatus, measure: str | None) -> Decimal | None:
    size = status.measure.get(measure) if measure and status.rows else status.rows
    return None if size is None else abs(Decimal(size))


def listed_rows(rows: Iterable[PartitionRow]) -> list[PartitionRow]:
    """Return the recent partitions, and the earlier ones that are not complete."""
    every = list(rows)
    earlier = (each for each in every[:-RECENT_PARTITIONS] if each.status.state != "complete")
    return [*earlier, *every[-RECENT_PARTITIONS:]]

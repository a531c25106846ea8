"""The report's headline and advice, with the current totals and missing keys on which they rest.

Only `partition_actions` advises a rerun. It uses the current state of the results folder, because a stored result may
be out of date.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.backlog.summary import Owed, owed_by_partition, partitions_to_rerun
from ordeq_integrity.backlog.totals import MissingKeys, PartitionStatus, missing_in, status_of
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result import Result
from ordeq_integrity.result.backlog import next_step
from ordeq_integrity.result.fields import NULL_KEY, SET_ASIDE
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.legacy.upgrade import read_index
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.text import command_line, counted

# The chart shows this many partitions. The table also lists every earlier one that is not complete.
RECENT_PARTITIONS = 31

# If the checks' names are longer than this, the headline only counts the checks.
_LONGEST_NAMES = 40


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


@dataclass(frozen=True)
class Headline:
    status: str
    title: str
    consequence: str


@dataclass(frozen=True)
class Action:
    advice: str
    command: str | None = None


def headline(run: Run) -> Headline:
    statuses = {result.status for result in run.checks}
    names = ", ".join(run.ended_by)
    if run.ending == "stopped" and len(names) > _LONGEST_NAMES:
        names = counted(len(run.ended_by), "check")
    if run.ending == "crashed":
        return Headline("error", f"The run crashed in {names}", "Only the earlier nodes saved their outputs.")
    if run.ending == "refused":
        return Headline("error", "The run was refused", "No node ran. Fix the error above.")
    if run.ending == "unfinished":
        return Headline("error", "The run is unfinished", "It is still running, or was killed. Do not use its outputs.")
    status = next((each for each in ("fail", "error", "warn", "pass") if each in statuses), "skipped")
    if run.kind != "pipeline":
        title = f"{names} did not pass" if run.ending == "stopped" else "No check failed"
        return Headline(status, title, "This run only checked tables. It saved no pipeline output.")
    if run.ending == "stopped":
        unsaved = "Outputs that depend on a failed check were not updated."
        title = f"The run was stopped by {names}"
        return Headline("error", title, "Fix the error above.") if run.error else Headline(status, title, unsaved)
    but = {"warn": ", with warnings", "skipped": ", but nothing was checked"}.get(status, "")
    return Headline(status, f"The run succeeded{but}", "The pipeline ran to its end.")


def command(folder: ResultsFolder, verb: str, *options: str, check: str | None = None) -> str:
    return command_line(verb, *options, *folder.as_option, check=check)


def partition_actions(row: PartitionRow, folder: ResultsFolder) -> list[Action]:
    """Say what to do about a partition that failed or is owed rows."""
    name, failure = row.status.partition, row.status.failure
    if row.would_repeat_rows:
        advice = (
            "A rerun is not safe: a run may already have appended its rows. Delete the rows that it wrote, and use "
            "--safe-to-rerun. Or correct its outputs yourself, and then clear this failure:"
        )
        return [Action(advice, command(folder, "status", "--clear", "--partition", name or ""))]
    if failure:
        first = {
            "unfinished": "Make sure that it is no longer running",
            "overwritten": "Older versions may have replaced its rows. Run any earlier partitions first",
            "outdated": "It may have newer versions of late rows. Run any earlier partitions first",
        }.get(failure.ending, "Fix the cause")
        return [Action(f"{first}, then run {name} again." if row.is_ready else f"{first}.")]
    if waits_for := row.status.waits_for:
        return [Action(f"Its late rows were replayed into {', '.join(waits_for)}, which must succeed first.")]
    steps = (next_step(each.name, each.item, folder.as_option) for each in row.owed)
    return [Action(f"{step[0].upper()}{step[1:]}") for step in dict.fromkeys(steps) if step]


def resolution_of(result: Result, run: Run, overview: Overview) -> str | None:
    """If the problem in this result has been solved since the run, return a sentence that says so."""
    row = overview.rows.get(run.partition)
    if run.kind != "pipeline" or row is None:
        return None
    if result.stops:
        is_cleared = run.ending == "stopped" and row.status.failure is None
        return "This failure has since been cleared, by a later run or by `status --clear`." if is_cleared else None
    was_owed = any(each["partition"] == run.partition for each in result.backlog)
    if was_owed and not any((each.name, each.module) == (result.name, result.module) for each in row.owed):
        return "These rows are no longer owed: they have since been delivered, replaced or dropped."
    return None


def actions(result: Result, run: Run, folder: ResultsFolder) -> Iterator[Action]:
    """Say what to do about one check's result."""
    if remedies := list(_remedies(result, run)):
        advice = "; ".join(remedies) + "."
        inspect = command(folder, "inspect", "--run", run.id, check=result.name) if result.reasons else None
        yield Action(advice[0].upper() + advice[1:] + (" To see the rows:" if inspect else ""), inspect)
    if result.known_path and result.orphan_count and result.stops:
        accept = command(folder, "accept", "--run", run.id, check=result.name)
        yield Action("Or accept this run's orphans as known:", accept)


def _root_causes(result: Result, run: Run) -> list[Result]:
    """Follow a chain of quarantines up from this check's parents, and return the checks where keys are missing."""
    quarantines = [each for each in run.results if each.on_orphans == "quarantine" and each.reasons]
    tables = set(result.parents)
    # Each pass follows the chain one table further.
    for _ in quarantines:
        followed = (each for each in quarantines if each.child in tables and SET_ASIDE in each.reasons)
        tables = tables.union(*(each.parents for each in followed))
    return [each for each in quarantines if each.child in tables and set(each.reasons) != {SET_ASIDE}]


def _remedies(result: Result, run: Run) -> Iterator[str]:
    parents = " or ".join(result.parents)
    null_keys, set_aside = result.reasons.get(NULL_KEY, 0), result.reasons.get(SET_ASIDE, 0)
    if result.error:
        yield "fix the error"
    if result.orphan_count > null_keys + set_aside or result.pending_count:
        yield f"add the missing keys to {parents}, or correct them in {result.child}"
    for cause in _root_causes(result, run) if set_aside else ():
        waited_for = f"rows of {cause.child} that {cause.name} set aside"
        yield f"add the missing keys to {' or '.join(cause.parents)}, because {result.child} waits for {waited_for}"
    if result.exceeds_max_wait or result.exceeds_max_owed or result.overdue_count:
        yield f"add the keys of the owed rows to {parents}, or drop those rows"
    if null_keys:
        yield f"fill in the null keys in {result.child}"
    if result.duplicate_parent_keys and result.duplicate_parents != "allow":
        yield f"keep only one row for each key in {parents}"
    if result.parents_below_min or result.parents_above_max:
        yield f"look for missing or repeated rows in {result.child}"
    if result.no_rows_because:
        yield f"confirm that {result.child} is meant to have no rows to check"

"""The report's headline and its advice on each check, with the current totals and missing keys."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal

from ordeq_integrity.backlog.missing import MissingKeyLists, MissingKeys
from ordeq_integrity.backlog.summary import Owed
from ordeq_integrity.backlog.totals import PartitionStatus, not_run, read_account
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import time_of
from ordeq_integrity.result import Result
from ordeq_integrity.result.remedies import remedies
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.text import MOST_INSPECTED, as_sentence, command_line, counted

# The chart shows this many partitions. The table also lists every earlier one that is not complete.
RECENT_PARTITIONS = 31

# If the checks' names are longer than this, the headline only counts the checks.
_LONGEST_NAMES = 40


@dataclass(frozen=True)
class KeysToAdd:
    check: str
    # `module:name`, for use in a command.
    qualified_name: str
    child: str
    parent: str
    has_periods: bool
    owner: str | None
    measure: str | None
    keys: MissingKeys


@dataclass(frozen=True)
class Overview:
    # Oldest first. Empty if no pipeline has run.
    statuses: list[PartitionStatus]
    # The partitions to run again, in the right order.
    reruns: list[str]
    owed: list[Owed]
    keys_to_add: list[KeysToAdd]
    # Set if the results folder could not be read.
    error: str | None = None


def read_overview(folder: ResultsFolder, run: Run, others: Sequence[Result]) -> Overview:
    """Read the overview. `others` are the latest results of the checks that the run does not have."""
    try:
        return _read(folder, run, {each.qualified_name: each for each in (*others, *run.results)})
    except DeclarationError as error:
        # The run itself can still be shown.
        return Overview([], [], [], [], str(error))


def _read(folder: ResultsFolder, run: Run, results: Mapping[str, Result]) -> Overview:
    account, missing = read_account(folder), MissingKeyLists(folder)
    # Read only the checks that can have missing keys. Skip other runs of `check CHILD PARENT`, which have no module.
    names = [
        *(each.qualified_name for each in run.results if each.reasons),
        *(each.qualified_name for each in account.owed),
        *(name for name in missing.checks if not name.startswith(":")),
    ]
    lists = (_keys_to_add(missing, name, results.get(name)) for name in dict.fromkeys(names))
    return Overview(
        account.statuses, account.reruns, account.owed, [each for each in lists if each.keys or not each.keys.is_whole]
    )


def _keys_to_add(missing: MissingKeyLists, name: str, result: Result | None) -> KeysToAdd:
    try:
        keys = missing.of(name)
    except OSError:
        raise
    except DeclarationError:
        # The check has no list of missing keys (version 0.2 wrote none), and all of its runs have expired.
        keys = MissingKeys([], [], is_whole=False)
    check = name.partition(":")[2]
    if result is None:
        return KeysToAdd(check, name, "the child", "the parent", False, None, None, keys)
    return KeysToAdd(
        check, name, result.child, " or ".join(result.parents), result.has_periods, result.owner, result.measure, keys
    )


def bar_heights(statuses: Sequence[PartitionStatus], measure: str | None) -> list[Decimal | None]:
    """Return how much each partition is missing, as a percentage of the largest amount. None means unknown."""
    sizes = [_size(each, measure) for each in statuses]
    largest = max(filter(None, sizes), default=1)
    return [size and round(size * 100 / largest, 1) for size in sizes]


def _size(status: PartitionStatus, measure: str | None) -> Decimal | None:
    size = status.measure.get(measure) if measure and status.rows else status.rows
    return None if size is None else abs(Decimal(size))


def with_days_not_run(statuses: Iterable[PartitionStatus]) -> list[PartitionStatus]:
    """Give the days without a run their places among the partitions, and leave out the stored tables."""
    partitions = [each for each in statuses if not each.stored_table]
    partitions += [not_run(day) for each in partitions for day in each.days_not_run_before]
    return sorted(partitions, key=lambda each: time_of(each.partition))


def listed_rows(statuses: Sequence[PartitionStatus]) -> list[PartitionStatus]:
    """Return the recent partitions, the earlier ones that may lack rows, and the stored tables that have orphans."""
    every = with_days_not_run(statuses)
    earlier = (each for each in every[:-RECENT_PARTITIONS] if each.state not in ("complete", "not run") or each.lost)
    return [*earlier, *every[-RECENT_PARTITIONS:], *(each for each in statuses if each.stored_table)]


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


def resolution_of(result: Result, run: Run, overview: Overview) -> str | None:
    """If the problem in this result has been solved since the run, return a sentence that says so."""
    status = next((each for each in overview.statuses if each.partition == run.partition), None)
    if run.kind != "pipeline" or status is None:
        return None
    if result.stops:
        is_cleared = run.ending == "stopped" and status.failure is None
        return "This failure has since been cleared, by a later run or by `status --clear`." if is_cleared else None
    was_owed = any(each["partition"] == run.partition for each in result.backlog)
    is_owed = any(
        (each.qualified_name, each.partition) == (result.qualified_name, run.partition) for each in overview.owed
    )
    if was_owed and not is_owed:
        return "These rows are no longer owed: they have since been delivered, replaced or dropped."
    return None


def actions(result: Result, run: Run, folder: ResultsFolder) -> Iterator[Action]:
    """Say what to do about one check's result."""
    if advice := "; ".join(remedies(result, run)):
        rows = min(sum(result.reasons.values()), MOST_INSPECTED)
        inspect = command(folder, "inspect", "--run", run.id, "--limit", str(rows), check=result.name) if rows else None
        yield Action(as_sentence(advice) + (" To see the rows:" if inspect else ""), inspect)
    if result.known_path and result.orphan_count and result.stops:
        accept = command(folder, "accept", "--run", run.id, check=result.name)
        yield Action("Or accept this run's orphans as known:", accept)

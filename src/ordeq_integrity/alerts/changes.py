"""Describes what a run changed since the last alert. Error texts are left out, because they may quote data."""

from dataclasses import dataclass, field
from decimal import Decimal

from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.present.message import describe_overwritten
from ordeq_integrity.present.totals import describe_measure, describe_totals
from ordeq_integrity.result import Result, as_decimal
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.text import MOST_LISTED, counted, shown_key, some
from ordeq_integrity.totals import PartitionStatus, missing_in, status_of


@dataclass(frozen=True)
class AlertLine:
    owner: str | None
    text: str


@dataclass
class ReportedProblems:
    """What has been reported about one pipeline since it was last without problems."""

    # The qualified names of failing checks, and the descriptions of crashes and refusals.
    failing: list[str] = field(default_factory=list)
    owners: list[str | None] = field(default_factory=list)
    refused_partitions: list[str] = field(default_factory=list)
    # False if the only problem was orphans that a check tolerates.
    affected_totals: bool = False


@dataclass
class Reported:
    pipelines: dict[str, ReportedProblems] = field(default_factory=dict)
    # For each check: the highest `listed_at` of the reported keys, and the number of orphan keys that are not listed.
    keys_until: dict[str, int] = field(default_factory=dict)
    unlisted_keys: dict[str, int] = field(default_factory=dict)


def describe_changes(reported: Reported, run: Run, pipeline: str, folder: ResultsFolder | None) -> list[AlertLine]:
    """Return the lines of this run's alert, or none if nothing changed. This also updates `reported`."""
    evaluated = [each for each in run.checks if each.status != "skipped"]
    problems = reported.pipelines.pop(pipeline, None)
    if problems is None and evaluated:
        # A program that failed before it got to its pipeline was reported without a name.
        problems = reported.pipelines.pop("", None)
    problems = problems or ReportedProblems()
    lines = _new_failures(problems, run)
    lines += [line for each in evaluated if each.on and (line := _new_keys(reported, each, folder))]
    if run.overwritten_partitions:
        lines.append(AlertLine(None, describe_overwritten(run)))
    if not (lines or problems.owners):
        return []
    if run.ending == "refused" and run.partition not in (None, *problems.refused_partitions):
        problems.refused_partitions.append(str(run.partition))
    statuses = _read_statuses(folder)
    is_well = run.ending == "passed" and statuses is not None and all(each.state == "complete" for each in statuses)
    recovery = []
    if is_well and (problems.affected_totals or not any(each.missing_key_count for each in evaluated)):
        # `status` does not list a partition whose runs were all refused.
        unrun = sorted({*problems.refused_partitions} - {each.partition for each in statuses or ()}, key=str)
        text = f"It runs again, but these were refused and have not run since: {some(unrun, len(unrun))}."
        recovery = [AlertLine(owner, text if unrun else "All is well again.") for owner in problems.owners]
        problems, statuses = ReportedProblems(), None if unrun else statuses
    problems.affected_totals |= not is_well
    problems.owners = list(dict.fromkeys([*problems.owners, *(line.owner for line in lines)]))
    if problems.owners:
        reported.pipelines[pipeline] = problems
    lines = recovery + lines
    if statuses and run.ending != "refused":
        lines += [AlertLine(owner, describe_totals(statuses)) for owner in dict.fromkeys(line.owner for line in lines)]
    return lines


def _read_statuses(folder: ResultsFolder | None) -> list[PartitionStatus] | None:
    """Return the status of each partition, or None if that cannot be read."""
    if folder:
        with ignoring_errors():
            return status_of(folder) if list_partitions(folder) else []
    return None


def _new_failures(problems: ReportedProblems, run: Run) -> list[AlertLine]:
    failures = {
        each.qualified_name: AlertLine(each.owner, _describe_failure(each)) for each in run.checks if each.stops
    }
    if run.ending in ("crashed", "refused") or (run.ending == "stopped" and not failures):
        how = {"crashed": "crashed in ", "stopped": "was stopped by "}.get(run.ending, "was refused")
        text = f"The run {how}{', '.join(run.ended_by)}. Its log says why."
        failures[text] = AlertLine(None, text)
    new = [line for name, line in failures.items() if name not in problems.failing]
    passing = {each.qualified_name for each in run.checks if each.status in ("pass", "warn")}
    problems.failing = [] if run.ending == "passed" else sorted({*problems.failing} - passing | {*failures})
    return new


def _describe_failure(result: Result) -> str:
    if result.exceeds_max_wait or result.exceeds_max_owed:
        return f"{result.name} failed: the owed rows exceed {'max_wait' if result.exceeds_max_wait else 'max_owed'}."
    if result.status == "fail" and result.orphan_count:
        return f"{result.name} failed. Orphans: {_size(result, result.orphan_count, result.orphan_measure)}."
    return f"{result.name} {'failed' if result.status == 'fail' else 'had an error'}. The run's log says why."


def _new_keys(reported: Reported, result: Result, folder: ResultsFolder | None) -> AlertLine | None:
    name = result.qualified_name
    if result.missing_key_count == 0:
        reported.keys_until.pop(name, None)
        was_reported = reported.unlisted_keys.pop(name, None) is not None
        if not result.backlog_count:
            return None
        # Rows with a null key, for example, are owed although the parent lacks no key.
        reported.unlisted_keys[name] = 0
        size = _size(result, result.backlog_count, result.backlog_measure)
        return None if was_reported else AlertLine(result.owner, f"{result.name} has set aside {size}.")
    found = None
    if folder and result.missing_key_count:
        with ignoring_errors():
            found = missing_in(folder, name)
    start, new = f"{result.name}: {' or '.join(result.parents)} lacks", []
    if found is not None:
        until = reported.keys_until.get(name, -1)
        new = [each for each in found if each.listed_at > until]
        reported.keys_until[name] = max([until, *(each.listed_at for each in new)])
    is_whole = found is not None and found.is_whole
    unlisted_before = reported.unlisted_keys.get(name, 0)
    if result.status != "error":
        reported.unlisted_keys[name] = 0 if is_whole else result.orphan_key_count
    if new:
        size = _size(result, sum(each.rows for each in new), added_up(each.measure for each in new))
        keys = [f"{shown_key(each.key)} ({_size(result, each.rows, each.measure)})" for each in new[:MOST_LISTED]]
        return AlertLine(result.owner, f"{start} {counted(len(new), 'new key')}, for {size}: {some(keys, len(new))}.")
    if (count := reported.unlisted_keys.get(name, 0)) > unlisted_before:
        size, keys = _size(result, result.orphan_count, result.orphan_measure), [*map(shown_key, result.orphan_sample)]
        return AlertLine(result.owner, f"{start} {counted(count, 'key')}, for {size}: {some(keys, count)}.")
    return None


def _size(result: Result, rows: int, total: float | Decimal | None) -> str:
    measure = f", {describe_measure({result.measure: as_decimal(total)})}" if result.measure else ""
    return counted(rows, "row") + measure

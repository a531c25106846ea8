"""The report's headline, and its advice on what to do next.

Only `partition_actions` advises a rerun. It uses the current state of the results folder, because a stored result may
be out of date.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from ordeq_integrity.present.report.overview import Overview, PartitionRow
from ordeq_integrity.result import NULL_KEY, SET_ASIDE, Result
from ordeq_integrity.result.backlog import next_step
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.text import command_line, counted

# If the checks' names are longer than this, the headline only counts the checks.
_LONGEST_NAMES = 40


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


def resolution(result: Result, run: Run, overview: Overview) -> str | None:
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

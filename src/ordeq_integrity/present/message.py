"""A run and its results as plain text."""

from collections import Counter
from collections.abc import Sequence

from ordeq_integrity.result import Result
from ordeq_integrity.result.message import describe
from ordeq_integrity.runs import Run
from ordeq_integrity.text import counted, printable, shown, some

_STATUSES = {"fail": "failed", "error": "had an error", "warn": "warned", "pass": "passed", "skipped": "skipped"}


def describe_all(results: Sequence[Result], *, only_checked: bool = False) -> list[str]:
    """Describe each result that was checked, in order, and then all the skipped ones in one line."""
    lines = [describe(result, only_checked=only_checked) for result in results if result.status != "skipped"]
    if skipped := [printable(result.name) for result in results if result.status == "skipped"]:
        names = some(skipped, len(skipped))
        lines.append(f"SKIPPED {counted(len(skipped), 'check')} that this run did not need or reach: {names}")
    return lines


def describe_stop(results: Sequence[Result]) -> str:
    """Describe every check that stopped the run."""
    stopping = [describe(result) for result in results if result.status in ("fail", "error")]
    return "\n\n".join([*stopping, tally(results)])


def describe_run(run: Run) -> str:
    partition = f" of partition {shown(run.partition)}" if run.partition else ""
    started = f"{run.started_at.astimezone():%Y-%m-%d %H:%M:%S}"
    return printable(
        f"Run {run.id}{partition}, started {started}, {describe_ending(run)}. {tally(run.checks).capitalize()}."
    )


def describe_ending(run: Run) -> str:
    """Return the words that complete the sentence "The run ..."."""
    names, cause = ", ".join(run.ended_by), f" ({run.error})" if run.error else ""
    return {
        "passed": "succeeded",
        "stopped": f"was stopped by {names}{cause}",
        "crashed": f"crashed in {names}{cause}",
        "refused": f"was refused before any node ran{cause}",
        "unfinished": "is unfinished: it is still running, or was killed",
    }[run.ending]


def describe_overwritten(run: Run) -> str:
    later = some(run.overwritten_partitions, len(run.overwritten_partitions))
    return printable(f"This run may have merged old versions over the rows of {later}. Follow `backlog --ready`.")


def tally(results: Sequence[Result]) -> str:
    """Return text such as `6 checks: 1 failed, 5 passed`."""
    counts: Counter[str] = Counter(result.status for result in results)
    parts = [f"{counts[status]} {word}" for status, word in _STATUSES.items() if counts[status]]
    return f"{counted(len(results), 'check')}: {', '.join(parts)}" if parts else "no checks"

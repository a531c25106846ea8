"""A run, its results and the state of the totals as text: plain, as CSV, or as JUnit XML."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from io import BytesIO
from xml.etree.ElementTree import Element, SubElement, tostring

from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.backlog.totals import MissingKeys, PartitionStatus
from ordeq_integrity.result import Result, summary
from ordeq_integrity.result.message import describe
from ordeq_integrity.result.run import Run
from ordeq_integrity.text import amount, counted, printable, shown, some

_STATUSES = {"fail": "failed", "error": "had an error", "warn": "warned", "pass": "passed", "skipped": "skipped"}

_ELEMENTS = {"fail": "failure", "error": "error", "skipped": "skipped"}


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


def total_measure(partitions: Sequence[PartitionStatus]) -> dict[str, Decimal | None]:
    columns = dict.fromkeys(column for each in partitions for column in each.measure)
    return {name: added_up(each.measure[name] for each in partitions if name in each.measure) for name in columns}


def describe_measure(measure: Mapping[str, Decimal | None]) -> str:
    return ", ".join(f"{column} {'unknown' if total is None else amount(total)}" for column, total in measure.items())


def describe_totals(partitions: Sequence[PartitionStatus]) -> str:
    """Say whether these partitions are complete and, if not, how much is missing."""
    lacking = [each for each in partitions if each.state != "complete"]
    if not lacking:
        return f"The totals are complete: {counted(len(partitions), 'partition')}."
    states = ", ".join(f"{count:,} {state}" for state, count in Counter(each.state for each in lacking).items())
    rows, measure = sum(each.rows or 0 for each in lacking), describe_measure(total_measure(lacking))
    at_least = "at least " if any(each.rows is None or each.failure or each.waits_for for each in lacking) else ""
    missing = f" Missing: {at_least}{counted(rows, 'row')}{f', {measure}' if measure else ''}." if rows else ""
    return f"The totals are not complete: {states}, of {counted(len(partitions), 'partition')}.{missing}"


def describe_failure(partition: PartitionStatus) -> str | None:
    if (failure := partition.failure) is None:
        return None
    names = ", ".join(failure.ended_by)
    causes = {
        "stopped": f"stopped by {names}",
        "crashed": f"crashed in {names}",
        "unfinished": "still running, or killed",
        "overwritten": f"followed by a merge of the older {names}",
        "outdated": f"not yet compared with the late rows of {names}",
    }
    elsewhere = ", and since saved only in another place" if failure.is_saved_elsewhere else ""
    return causes[failure.ending] + elsewhere


def missing_keys_csv(keys: MissingKeys) -> str:
    """Return CSV with the key's columns, then `_rows`, `_measure` and `_since`. Formulas are escaped."""
    import polars as pl

    from ordeq_integrity.store.saved_rows import write_rows

    columns = {name: [str(each.key[name]) for each in keys] for name in keys.columns}
    added = {
        "_rows": [str(each.rows) for each in keys],
        "_measure": [None if each.measure is None else f"{each.measure:f}" for each in keys],
        "_since": [each.since.isoformat(timespec="seconds") for each in keys],
    }
    named = columns | {f"_{name}" if name in columns else name: values for name, values in added.items()}
    write_rows(pl.DataFrame(named, schema=dict.fromkeys(named, pl.String)), content := BytesIO())
    return content.getvalue().decode()


def junit_xml(results: Sequence[Result], errors: Sequence[str], runs: Sequence[Run] = ()) -> bytes:
    """Return a test case for each result, and one for each of `errors`, which belong to no check.

    If there are no such errors, a run that crashed gets a test case, even if the program caught the exception.
    """
    errors = errors or [describe_run(run) for run in runs if run.ending not in ("passed", "stopped")]
    results = [
        *results,
        *(Result(name="the run", child="ordeq-integrity", status="error", error=error) for error in errors),
    ]
    counts = Counter(result.status for result in results)
    totals = {
        "tests": len(results),
        "failures": counts["fail"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", {name: str(count) for name, count in totals.items()}, name="ordeq-integrity")
    for result in results:
        seconds = f"{result.query_duration_ms / 1000:.3f}"
        group = printable(result.child) or "check nodes"
        case = SubElement(suite, "testcase", classname=group, name=printable(result.name), time=seconds)
        if result.status in _ELEMENTS:
            message = printable(summary(result))
            SubElement(case, _ELEMENTS[result.status], message=message).text = describe(result)
        else:
            SubElement(case, "system-out").text = describe(result)
    if runs:
        SubElement(suite, "system-out").text = "\n".join(map(describe_run, runs))
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document

"""A run, its results and the missing keys as text: plain, as CSV, or as JUnit XML."""

from collections import Counter
from collections.abc import Sequence
from io import BytesIO
from typing import TYPE_CHECKING

from ordeq_integrity.result import Result, summary
from ordeq_integrity.result.message import describe
from ordeq_integrity.result.run import Run
from ordeq_integrity.text import counted, printable, shown, some

if TYPE_CHECKING:
    from ordeq_integrity.backlog.missing import MissingKeys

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
    advice = "To list the partitions to rerun: ordeq-integrity backlog --ready"
    return printable(f"This run may have saved older rows over those of {later}. {advice}")


def tally(results: Sequence[Result]) -> str:
    """Return text such as `6 checks: 1 failed, 5 passed`."""
    counts: Counter[str] = Counter(result.status for result in results)
    parts = [f"{counts[status]} {word}" for status, word in _STATUSES.items() if counts[status]]
    return f"{counted(len(results), 'check')}: {', '.join(parts)}" if parts else "no checks"


def missing_keys_csv(keys: "MissingKeys") -> str:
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
    from xml.etree.ElementTree import Element, SubElement, tostring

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

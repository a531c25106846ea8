"""Describes what a run changed since the last alert, and keeps each alert until all its recipients have received it."""

import json
import logging
import os
import re
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.backlog.totals import PartitionStatus, missing_in, status_of
from ordeq_integrity.errors import ignoring_errors, on_error
from ordeq_integrity.present.message import describe_measure, describe_overwritten, describe_totals
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import as_decimal
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.files import STATE
from ordeq_integrity.store.folder import ResultsFolder, StateFile
from ordeq_integrity.store.legacy.state_files import upgraded_alerts
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.text import MOST_LISTED, cause_of, counted, needs_extra, printable, shown_key, some

logger = logging.getLogger("ordeq_integrity")

_MOST_UNSENT = 100
# The sender has its own, shorter timeout for the services. This one also allows for a slow start on a busy machine.
_SENDER_SECONDS = 15
_CLAIM_LASTS = timedelta(minutes=1)
# Characters that can start a mention, a link or markup. Punctuation in a number or name, or before a space, is safe.
_MARKUP = re.compile(
    r"[@#$&~|*`<>\[\]\u3002\uff03\uff0e\uff20\uff61]|\.(?!\s|$|\d+\b(?!\.\w))|(?<!\d)[:/](?!\s)|[:/](?![\d\s])|\b_|_\b"
)
_SPELLED = {"@": "at", "<": "lt", ">": "gt", "*": "star", "`": "backtick"}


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


def _describe_changes(reported: Reported, run: Run, pipeline: str, folder: ResultsFolder | None) -> list[AlertLine]:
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


@dataclass
class Alert:
    run_id: str
    title: str
    kind: str
    lines: list[AlertLine]
    # Hashes of the URLs that have received it.
    sent_to: list[str] = field(default_factory=list)
    # The run that is sending it, so that a simultaneous run does not send it too. A killed run's claim expires.
    claimed_by: str | None = None
    claimed_at: datetime | None = None


@dataclass
class Outbox:
    reported: Reported = field(default_factory=Reported)
    unsent: list[Alert] = field(default_factory=list)


def _queue_and_send(run: Run, pipeline: str, folder: ResultsFolder | None) -> None:
    def queue(outbox: Outbox) -> Outbox:
        now = datetime.now(UTC)
        if lines := _describe_changes(outbox.reported, run, pipeline, folder):
            outbox.unsent.append(_message(run, pipeline, lines, is_over=pipeline not in outbox.reported.pipelines))
        for message in outbox.unsent:
            if message.claimed_at is None or now - message.claimed_at > _CLAIM_LASTS:
                message.claimed_by, message.claimed_at = run.id, now
        return outbox

    name, advice = f"{STATE}/alerts.json", "delete it to start again"
    file = StateFile(folder, name, Outbox, Outbox, advice, version=2, upgrade=upgraded_alerts) if folder else None
    try:
        outbox = file.update(queue) if file else queue(Outbox())
    except OSError as error:
        logger.warning("Alerts may be repeated, and a failed send will not be retried: %s", cause_of(error))
        file, outbox = None, queue(Outbox())
    _send_claimed([message for message in outbox.unsent if message.claimed_by == run.id], run, file)


def _send_claimed(claimed: list[Alert], run: Run, file: StateFile[Outbox] | None) -> None:
    sent_to, finished = _send(claimed)
    if left := len(claimed) - len(finished):
        logger.warning(
            "%s did not reach everyone.%s", counted(left, "alert"), " The next run tries again." if file else ""
        )
    given_up = [message.run_id for message in claimed if message.run_id not in finished][:-_MOST_UNSENT]
    if given_up:
        logger.warning(
            "Only %s unsent alerts are kept, so the alert of run %s is dropped.", _MOST_UNSENT, ", ".join(given_up)
        )

    def release(outbox: Outbox) -> Outbox:
        outbox.unsent = [message for message in outbox.unsent if message.run_id not in (*finished, *given_up)]
        for message in (message for message in outbox.unsent if message.claimed_by == run.id):
            message.sent_to = sent_to.get(message.run_id, message.sent_to)
            message.claimed_by = message.claimed_at = None
        return outbox

    if file and claimed:
        file.update(release)


def _message(run: Run, pipeline: str, lines: list[AlertLine], *, is_over: bool) -> Alert:
    title = f"ordeq-integrity: {pipeline or 'a pipeline'}{f', partition {run.partition}' if run.partition else ''}"
    kind = "warning" if run.ending == "passed" else "failure"
    if is_over:
        kind = "success"
    return Alert(run.id, _escape(title), kind, [AlertLine(line.owner, _escape(line.text)) for line in lines])


def _send(messages: list[Alert]) -> tuple[dict[str, list[str]], list[str]]:
    """Return who has received each alert, and the alerts that everyone has. This also validates the setting."""
    if not find_spec("apprise"):
        logger.warning(needs_extra("ORDEQ_INTEGRITY_NOTIFY", "notify"))
        return {}, []
    try:
        report = _run_sender(json.dumps([asdict(message) for message in messages], default=str))
    except (OSError, subprocess.SubprocessError, ValueError, IndexError) as error:
        logger.warning(
            "Apprise could not be run (%s). Test your URLs with `apprise -vv -b test URL`.", type(error).__name__
        )
        return {}, []
    for problem in report["problems"]:
        logger.warning("ORDEQ_INTEGRITY_NOTIFY: %s", printable(problem))
    return report["sent_to"], report["finished"]


def _run_sender(messages_json: str) -> Any:
    done = subprocess.run(
        [sys.executable, "-P", Path(__file__).with_name("send_alerts.py")],
        input=messages_json.encode(),
        # A URL that lists a set of targets must get the same hash in every run.
        env=os.environ | {"PYTHONHASHSEED": "0"},
        capture_output=True,
        timeout=_SENDER_SECONDS,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


def _escape(text: str) -> str:
    """Put markup characters in parentheses. Backslashes would not help, as clients find links in plain text too."""
    return _MARKUP.sub(lambda found: f"({_SPELLED.get(found[0], found[0])})", printable(text))


def alert(run: Run, pipeline: str, folder: ResultsFolder | None) -> None:
    """Send what this run changed, and what earlier runs could not send. `folder` is None if it must not be used."""
    with on_error(_warn):
        _queue_and_send(run, pipeline, folder)


def _warn(error: Exception) -> None:
    logging.getLogger("ordeq_integrity").warning("Alerts may not have been sent: %s", cause_of(error))

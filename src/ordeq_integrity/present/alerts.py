"""Queues and sends alerts, and keeps each one until all its recipients have received it."""

import json
import logging
import os
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ordeq_integrity.errors import on_error
from ordeq_integrity.present.alert_text import AlertLine, Reported, describe_changes, escape_name, subject_of
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.files import STATE
from ordeq_integrity.store.folder import ResultsFolder, StateFile
from ordeq_integrity.store.legacy.state_files import upgraded_alerts
from ordeq_integrity.text import cause_of, counted, needs_extra, printable

logger = logging.getLogger("ordeq_integrity")

_MOST_UNSENT = 100
# The sender has its own, shorter timeout for the services. This one also allows for a slow start on a busy machine.
_SENDER_SECONDS = 15
_CLAIM_LASTS = timedelta(minutes=1)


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
        if lines := describe_changes(outbox.reported, run, pipeline, folder):
            is_over = subject_of(run, pipeline) not in outbox.reported.pipelines
            outbox.unsent.append(_message(run, pipeline, lines, is_over=is_over))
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
    return Alert(run.id, escape_name(title), kind, lines)


def _send(messages: list[Alert]) -> tuple[dict[str, list[str]], list[str]]:
    """Return who has received each alert, and the alerts that everyone has."""
    if not find_spec("apprise"):
        logger.warning(needs_extra("ORDEQ_INTEGRITY_NOTIFY", "notify"))
        return {}, []
    if not messages:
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


def alert(run: Run, pipeline: str, folder: ResultsFolder | None) -> None:
    """Send what this run changed, and what earlier runs could not send. `folder` is None if it must not be used."""
    with on_error(_warn):
        _queue_and_send(run, pipeline, folder)


def _warn(error: Exception) -> None:
    logging.getLogger("ordeq_integrity").warning("Alerts may not have been sent: %s", cause_of(error))

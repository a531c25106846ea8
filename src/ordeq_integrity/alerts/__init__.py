"""Alerts. `changes` decides what to report, `outbox` stores it until it is sent, and `sender` calls Apprise."""

import logging
import os

from ordeq_integrity.errors import on_error
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.text import cause_of


def alert(run: Run, pipeline: str, folder: ResultsFolder | None) -> None:
    """Send what this run changed, and what earlier runs could not send. `folder` is None if it must not be used."""
    if os.environ.get("ORDEQ_INTEGRITY_NOTIFY", "").strip():
        from ordeq_integrity.alerts.outbox import queue_and_send

        with on_error(_warn):
            queue_and_send(run, pipeline, folder)


def _warn(error: Exception) -> None:
    logging.getLogger("ordeq_integrity").warning("Alerts may not have been sent: %s", cause_of(error))

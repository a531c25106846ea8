"""A script that sends messages through Apprise. It reads them as JSON, and prints who received them.

It runs in its own process, because Apprise and its dependencies log URLs, and cannot be stopped while they wait.
"""

import json
import logging
import os
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import scrypt
from threading import Thread
from typing import Any

import apprise

_SECONDS_TO_SEND = 4


@dataclass
class Recipient:
    service: Any
    tags: set[str] = field(default_factory=set)
    # The messages that it has not received yet, each with the lines that are meant for it.
    waiting: list[tuple[dict[str, Any], str]] = field(default_factory=list)


def load(setting: str) -> tuple[dict[str, Recipient], bool]:
    """Return the recipients by the hashes of their URLs, and whether the setting is free of mistakes."""
    # Apprise skips an invalid line of a file, and reports that only in its log.
    with apprise.LogCapture(level=logging.WARNING, fmt="%(levelname)s") as log:  # type: ignore[no-untyped-call]
        loader = apprise.Apprise()
        is_loaded = loader.add(setting if "://" in setting else apprise.AppriseConfig(setting, recursion=1))
        services: list[Any] = list(loader.find())
        is_loaded = is_loaded and not {"WARNING", "ERROR"} & {*log.getvalue().splitlines()}
    recipients: dict[str, Recipient] = {}
    for service in services:
        # The hash is stored, and the URL may contain a password, so use a slow hash.
        digest = scrypt(service.url().encode(), salt=b"ordeq-integrity", n=2**14, r=8, p=1, dklen=8).hex()
        recipients.setdefault(digest, Recipient(service)).tags |= {str(tag).lower() for tag in service.tags}
    return recipients, is_loaded and bool(services)


def recipients_of(owner: str | None, recipients: dict[str, Recipient], problems: list[str]) -> set[str]:
    def tagged(tag: str) -> set[str]:
        return {digest for digest, each in recipients.items() if tag in each.tags}

    owners, always = tagged((owner or "").strip().lower()), tagged("always")
    untagged = {digest for digest, each in recipients.items() if not each.tags}
    if owner and not owners and len(untagged) < len(recipients):
        problems.append(f"no URL has the tag {owner}, so its alerts go where those without an owner go.")
    return (owners or untagged) | always or set(recipients)


def deliver(digest: str, recipient: Recipient) -> None:
    """Send the oldest first, and stop at a failure, so that "all is well" never arrives before the problem."""
    service = recipient.service
    # Some services refuse a long message, and Apprise would otherwise pause for seconds between two.
    service.overflow_mode, service.request_rate_per_sec = apprise.OverflowMode.SPLIT, 0
    with suppress(Exception):
        while recipient.waiting:
            message, body = recipient.waiting[0]
            if not apprise.Apprise(service).notify(body, message["title"], message["kind"], body_format="text"):
                return
            message["sent_to"].append(digest)
            recipient.waiting.pop(0)


def send(messages: list[dict[str, Any]], setting: str) -> dict[str, Any]:
    recipients, is_loaded = load(setting)
    mistake = (
        "it has a URL that Apprise does not accept" if "://" in setting else "its file is missing or has a mistake"
    )
    problems = [] if is_loaded else [f"{mistake}. Give Apprise URLs, or the path of an Apprise configuration file."]
    for message in messages:
        for digest, recipient in recipients.items():
            lines = [
                each["text"]
                for each in message["lines"]
                if digest in recipients_of(each["owner"], recipients, problems)
            ]
            if lines and digest not in message["sent_to"]:
                # A line that is repeated for several owners is shown once, in its last position.
                recipient.waiting.append((message, "\n".join(reversed(dict.fromkeys(reversed(lines))))))
    threads = [Thread(target=deliver, args=each) for each in recipients.items()]
    for thread in threads:
        thread.start()
    deadline = time.monotonic() + _SECONDS_TO_SEND
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    unfinished = {message["run_id"] for each in recipients.values() for message, _ in list(each.waiting)}
    for number, each in enumerate(recipients.values(), 1):
        if each.waiting:
            problems.append(f"URL {number} ({each.service.service_name}) failed, or did not answer in time.")
    return {
        "sent_to": {message["run_id"]: message["sent_to"] for message in messages},
        # Keep the messages while a URL is invalid, so that it gets them when it is corrected.
        "finished": [message["run_id"] for message in messages if is_loaded and message["run_id"] not in unfinished],
        "problems": list(dict.fromkeys(problems)),
    }


if __name__ == "__main__":
    print(json.dumps(send(json.load(sys.stdin), os.environ["ORDEQ_INTEGRITY_NOTIFY"].strip())), flush=True)
    # Do not wait for threads whose service has not answered.
    os._exit(0)

"""A script that sends messages through Apprise. It reads them as JSON, and prints who received them.

It runs in its own process, because Apprise and its dependencies log URLs, and cannot be stopped while they wait.
"""

import json
import logging
import os
import re
import sys
import time
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from hashlib import scrypt
from threading import Thread
from typing import Any

import apprise

_SECONDS_TO_SEND = 4
# These show text as it is. Any other service may act on a mention, a link or markup in it.
_PLAIN_SERVICES = re.compile(r"(json|xml|form|mailto|ntfy|r?syslog)s?://")
# Where Apprise's services keep their addresses.
_LISTS_OF_ADDRESSES = ("targets", "topics", "channels")


@dataclass
class Recipient:
    service: Any
    # The place of its URL in the setting.
    number: int
    tags: set[str] = field(default_factory=set)
    # The messages that it has not received yet, each with the lines that are meant for it.
    waiting: list[tuple[dict[str, Any], str]] = field(default_factory=list)

    def text_of(self, line: dict[str, Any]) -> str:
        is_plain = _PLAIN_SERVICES.match(self.service.url()) and self.service.notify_format != "markdown"
        return str(line["text"] if is_plain else line["escaped"] or line["text"])


def load(setting: str) -> tuple[dict[str, Recipient], bool]:
    """Return the recipients by the hashes of their URLs, and whether the setting is free of mistakes."""
    # Apprise skips an invalid line of a file, and reports that only in its log.
    with apprise.LogCapture(level=logging.WARNING, fmt="%(levelname)s") as log:  # type: ignore[no-untyped-call]
        loader = apprise.Apprise()
        is_loaded = loader.add(setting if "://" in setting else apprise.AppriseConfig(setting, recursion=1))
        services: list[Any] = list(loader.find())
        is_loaded = is_loaded and not {"WARNING", "ERROR"} & {*log.getvalue().splitlines()}
    recipients: dict[str, Recipient] = {}
    for number, service in enumerate(services, 1):
        for single in one_for_each_address(service):
            # The hash is stored, and the URL may contain a password, so use a slow hash.
            digest = scrypt(single.url().encode(), salt=b"ordeq-integrity", n=2**14, r=8, p=1, dklen=8).hex()
            recipients.setdefault(digest, Recipient(single, number)).tags |= {str(tag).lower() for tag in service.tags}
    return recipients, is_loaded and bool(services)


def one_for_each_address(service: Any) -> list[Any]:
    """Split a URL with several addresses. Apprise reports one result for all, so a dead one would hold up the rest."""
    for name in _LISTS_OF_ADDRESSES:
        addresses = vars(service).get(name)
        if isinstance(addresses, list) and len(addresses) == len(service) > 1:
            singles = [copy(service) for _ in addresses]
            for single, address in zip(singles, addresses, strict=True):
                setattr(single, name, [address])
            return singles
    return [service]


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
    # Some services refuse a long message.
    service.overflow_mode = apprise.OverflowMode.SPLIT
    # Apprise would otherwise pause for seconds between two messages. A service that sets its own pace keeps it.
    with suppress(AttributeError):
        service.request_rate_per_sec = 0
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
                recipient.text_of(each)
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
    problems += [
        f"URL {each.number} ({each.service.service_name}) failed, or did not answer in time."
        for each in recipients.values()
        if each.waiting
    ]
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

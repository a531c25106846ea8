import json
import os
import re
import socket
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import pytest
from aiosmtpd.controller import Controller

from ordeq_integrity.present import alerts


class Endpoints(ThreadingHTTPServer):
    """Keeps what is posted to each path. Paths with a word of `down` answer 500, and those with `slow` hang."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received, self.down, self.closing = [], set(), Event()

    def url(self, name="all", scheme="json"):
        return f"{scheme}://127.0.0.1:{self.server_port}/{name}"

    def take(self):
        """Return the bodies that have arrived since the last call, by the last part of their path."""
        received, self.received, bodies = self.received, [], {}
        for path, payload in received:
            text = payload.get("text") or f"{payload['title']}\n{payload['message']}"
            text = re.sub(r"(?<=\nRun )\d{8}T.*", "ID", text)
            bodies.setdefault(payload.get("topic") or path.rpartition("/")[2], []).append(text)
        return bodies


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "slow" in self.path:
            self.server.closing.wait()
            return
        is_down = any(word in self.path + payload.get("topic", "") for word in self.server.down)
        if not is_down:
            self.server.received.append((self.path, payload))
        self.send_response(500 if is_down else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def in_process(monkeypatch):
    """Call the sender directly, because starting its process takes most of a test's time."""
    from ordeq_integrity.present.send_alerts import send

    monkeypatch.setattr(
        alerts, "_run_sender", lambda text: send(json.loads(text), os.environ["ORDEQ_INTEGRITY_NOTIFY"])
    )


@pytest.fixture
def notify(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return lambda *setting: monkeypatch.setenv("ORDEQ_INTEGRITY_NOTIFY", " ".join(setting))


@pytest.fixture
def server(notify, tmp_path):
    (tmp_path / "integrity-results").mkdir()
    with Endpoints() as endpoints:
        Thread(target=endpoints.serve_forever, args=[0.01]).start()
        notify(endpoints.url())
        yield endpoints
        endpoints.closing.set()
        endpoints.shutdown()


class Mailboxes:
    """A mail server that refuses each address with the word `dead`."""

    def __init__(self):
        self.received = {}

    async def handle_RCPT(self, server, session, envelope, address, options):  # noqa: N802
        if "dead" in address:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        for address in envelope.rcpt_tos:
            self.received.setdefault(address, []).append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def mail(tmp_path):
    (tmp_path / "integrity-results").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    boxes = Mailboxes()
    boxes.url = f"mailto://127.0.0.1:{port}?from=pipeline@shop.test&to="
    controller = Controller(boxes, hostname="127.0.0.1", port=port, server_hostname="localhost")
    controller.start()
    yield boxes
    controller.stop()

"""An `ordeq-integrity` for shell scripts. It has this process fork the command, which saves the imports."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from socketserver import StreamRequestHandler, UnixStreamServer
from tempfile import TemporaryDirectory
from threading import Thread

from support.forked import run_python

# `serve` runs until the script kills it, so it gets a new interpreter.
_PROGRAM = """#!/usr/bin/env -S python -IS
import json, os, socket, sys
if sys.argv[1:2] == ["serve"]:
    os.execv({installed!r}, sys.argv)
with socket.socket(socket.AF_UNIX) as server:
    server.connect({address!r})
    server.sendall(json.dumps([sys.argv[1:], os.getcwd(), dict(os.environ)]).encode() + b"\\n")
    status, stdout, stderr = json.load(server.makefile())
sys.stdout.write(stdout)
sys.stderr.write(stderr)
sys.exit(status)
"""


class _Handler(StreamRequestHandler):
    def handle(self):
        arguments, folder, environment = json.loads(self.rfile.readline())
        done = run_python(["-m", "ordeq_integrity", *arguments], folder, environment)
        self.wfile.write(json.dumps([done.returncode, done.stdout, done.stderr]).encode())


@contextmanager
def forking_command():
    """Yield a folder that holds the program, to put first on the PATH."""
    with TemporaryDirectory() as folder, UnixStreamServer(address := f"{folder}/socket", _Handler) as server:
        program, installed = Path(folder, "ordeq-integrity"), str(Path(sys.executable).with_name("ordeq-integrity"))
        program.write_text(_PROGRAM.format(installed=installed, address=address))
        program.chmod(0o755)
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield folder
        finally:
            server.shutdown()

"""A real PostgreSQL on loopback, which lives as long as a `with` block."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

PASSWORD = "dummy-pw-4711"
# `reader` may select, and nothing else: not even make a temporary table.
_ROLES = f"""
    create role reader login password '{PASSWORD}';
    revoke all on database postgres from public;
    revoke create on schema public from public;
    grant connect on database postgres to reader;
    alter default privileges grant select on tables to reader;
"""


def find_programs():
    """The folder of the server's programs, which Debian keeps off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@dataclass(frozen=True)
class Postgres:
    port: int

    def url(self, user="reader", password=PASSWORD, database="postgres"):
        return f"postgres://{user}:{password}@127.0.0.1:{self.port}/{database}"

    def connect(self, user="reader", **options):
        import ibis

        return ibis.connect(self.url(user, **options))

    @cached_property
    def owner(self):
        return self.connect("owner")

    def execute(self, statement):
        self.owner.con.execute(statement)

    def store(self, name, table):
        """Make a table of an Arrow one."""
        self.owner.create_table(name, schema=table.schema)
        with self.owner.con.cursor().copy(f"copy {name} from stdin") as copy:
            for row in table.to_pylist():
                copy.write_row(list(row.values()))
        # Without statistics, the planner takes a few rows for thousands.
        self.execute(f"analyze {name}")


@contextmanager
def running():
    with TemporaryDirectory(prefix="postgres-") as folder, socket.socket() as probe:
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(folder, user)

        def call(program, *arguments):
            command = [find_programs() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        (secret := Path(folder, "password")).write_text(PASSWORD)
        secret.chmod(0o644)
        call("initdb", "-U", "owner", "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "--no-locale", "-N")
        probe.bind(("127.0.0.1", 0))
        server = Postgres(probe.getsockname()[1])
        probe.close()
        call("pg_ctl", "start", "-w", "-l", "log", "-o", f"-F -h 127.0.0.1 -p {server.port} -k ''")
        try:
            server.execute(_ROLES)
            yield server
        finally:
            call("pg_ctl", "stop", "-m", "immediate")

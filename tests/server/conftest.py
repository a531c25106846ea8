import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib import import_module
from threading import Thread

import httpx
import pytest
import uvicorn

from ordeq_integrity.pipeline.planning.user_modules import Catalog
from ordeq_integrity.server.app import create_app
from ordeq_integrity.store.folder import ResultsFolder

KEY = "aa_test_admin"
STORE = {
    "orders.csv": "order_id,customer_id\n1,1\n2,99999\n3,1\n4,\n",
    "customers.csv": "customer_id\n1\n",
    "items.csv": "order_id\n1\n1\n1\n2\n",
    "store/__init__.py": "",
    "store/tables.py": """
        import time
        from pathlib import Path
        from ordeq import Input
        from ordeq_polars import PolarsEagerCSV, PolarsLazyCSV

        orders, customers = PolarsEagerCSV(path="orders.csv"), PolarsEagerCSV(path="customers.csv")
        items = PolarsLazyCSV(path="items.csv")

        class Slow(Input):
            def load(self):
                frame = orders.load()
                if Path("hold").exists():
                    Path("hold").rename("holding")
                    while Path("holding").exists():
                        time.sleep(0.01)
                return frame

        slow = Slow()
    """,
    "job.py": """
        from ordeq import node, run
        from store import tables
        run(node(lambda orders: print("ran"), inputs=tables.orders))
    """,
}


class Api(httpx.Client):
    """A client of one server on loopback."""

    def __init__(self, url, greeting=""):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {KEY}"}, trust_env=False, timeout=30)
        self.url, self.greeting, self.key = url, greeting, KEY

    def on(self, method, path="", **options):
        return self.request(method, f"/sdk/referential/store.tables{path}", **options)

    def create(self, **fields):
        body = {"child_table_path": "orders", "parent_table_path": "store.tables.customers"}
        return self.on(
            "POST", json=body | {"child_column_name": "customer_id", "parent_column_name": "customer_id"} | fields
        )

    def new_check(self, **fields):
        return f"/{self.create(**fields).json()['data']['id']}"


@pytest.fixture
def serving(project):
    """Starts the server in a thread of this process."""
    project.write(STORE)

    @contextmanager
    def serving():
        app = create_app([Catalog(import_module("store.tables"))], ResultsFolder(), KEY)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1"
            (thread := Thread(target=server.run, args=[[listener]])).start()
            try:
                with Api(url) as client:
                    yield client
            finally:
                server.should_exit = True
                thread.join()

    return serving


@pytest.fixture
def serve_command(project):
    """Starts `ordeq-integrity serve` in its own process."""
    project.write(STORE)

    @contextmanager
    def serve_command(key=KEY):
        command = [sys.executable, "-m", "ordeq_integrity", "serve", "store.tables", "--port", "0"]
        environment = os.environ | {"ORDEQ_INTEGRITY_API_KEY": key}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as server:
            try:
                greeting = ""
                for line in server.stdout:
                    greeting += line
                    if "Serving" in line:
                        break
                url = greeting.split()[-1]
                assert url.startswith("http://127.0.0.1:")
                with Api(url, greeting) as client:
                    yield client
            finally:
                server.terminate()

    return serve_command


@pytest.fixture
def api(serving):
    with serving() as client:
        yield client

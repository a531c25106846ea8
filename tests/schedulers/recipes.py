"""The code in docs/schedulers.md takes a month from its first day to its close, on the real schedulers.

Each scheduler needs its own environment, so this file is run by `make test-schedulers`, and not by `make test`.
"""

import re
import subprocess
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from threading import Thread

import polars as pl
import pytest

from alerts.conftest import Endpoints
from ordeq_integrity import status

PAGE = Path(__file__).parents[2] / "docs/schedulers.md"
SHORTER_WAITS = {
    "timedelta(minutes=5)": "timedelta(seconds=0)",
    "timedelta(hours=1)": "timedelta(seconds=1)",
    "timedelta(days=7)": "timedelta(seconds=3)",
    "delay=300": "delay=0",
}
DAYS = [f"2026-02-{number:02}" for number in range(1, 29)]
FIRST_DAY, LATE_PRODUCT_DAY, UNKNOWN_STORE_DAY, *QUIET_DAYS, LAST_DAY = DAYS


class Airflow:
    def __init__(self, folder, monkeypatch, server):
        settings = {
            "AIRFLOW_HOME": folder / "airflow",
            "AIRFLOW__CORE__DAGS_FOLDER": folder / "code",
            "AIRFLOW__CORE__LOAD_EXAMPLES": False,
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": server.url("unused", "http"),
            "AIRFLOW__METRICS__STATSD_ON": False,
            "AIRFLOW__METRICS__OTEL_ON": False,
            "AIRFLOW__TRACES__OTEL_ON": False,
            "AIRFLOW__SENTRY__SENTRY_ON": False,
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        (folder / "code/shop_dagster.py").unlink()
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True)
        self.code = import_module("shop_airflow")

    def load(self, day):
        """Return whether the day's run succeeded, and how many tries it took."""
        run = self.code.daily.test(logical_date=datetime.fromisoformat(day).replace(tzinfo=UTC))
        return run.state == "success", run.get_task_instance("load").try_number

    def close(self):
        run = self.code.monthly.test(logical_date=datetime(2026, 2, 1, tzinfo=UTC))
        states = [run.get_task_instance(name).state for name in ("wait_for_days", "close")]
        assert states in (["success", "success"], ["failed", "upstream_failed"])
        # A sensor that timed out is not retried, but one that crashed would be.
        assert run.get_task_instance("wait_for_days").try_number == 1
        return run.state == "success"

    def assert_checks(self, *_, **__):
        """Airflow has no asset checks."""


class Dagster:
    def __init__(self, folder, monkeypatch, server):
        (folder / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        monkeypatch.setenv("DAGSTER_HOME", str(folder))
        self.dagster = import_module("dagster")
        self.instance = self.dagster.DagsterInstance.get()
        assert not self.instance.telemetry_enabled
        self.code = import_module("shop_dagster")
        self.dagster.Definitions.validate_loadable(self.code.defs)

    def execute(self, name, partition):
        job = self.code.defs.resolve_job_def(name)
        return job.execute_in_process(partition_key=partition, instance=self.instance, raise_on_error=False)

    def load(self, day):
        self.day, self.run = day, self.execute("load_day", day)
        assert len(self.run.get_asset_materialization_events()) == int(self.run.success)
        return self.run.success, 1 + self.run.retry_attempts_for_node("daily_revenue")

    def close(self):
        context = self.dagster.build_sensor_context(instance=self.instance, definitions=self.code.defs)
        requests = self.code.month_is_complete.evaluate_tick(context).run_requests
        # The job is started even if the sensor asks for nothing, as a person might start it.
        succeeded = self.execute("close_month", FIRST_DAY).success
        assert [each.partition_key for each in requests] == ([FIRST_DAY] if succeeded else [])
        return succeeded

    def assert_checks(self, *missing, **expected):
        checks = self.run.get_asset_check_evaluations()
        statuses = {each.check_name: "pass" if each.passed else each.severity.value for each in checks}
        assert statuses == expected | {"third_key": "pass"}
        for each in checks:
            assert each.partition == each.metadata["partition"].value == self.day
        assert [key for each in checks for key in each.metadata["missing keys"].value] == list(missing)
        descriptions = {each.check_name: each.description for each in checks}
        assert descriptions["orders_product"] == "orders.product_id -> products.product_id"
        assert descriptions["orders_store"] == "Every order is from a known store."


@pytest.fixture
def server(monkeypatch):
    with Endpoints() as endpoints:
        Thread(target=endpoints.serve_forever).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("ORDEQ_INTEGRITY_NOTIFY", endpoints.url())
        yield endpoints
        endpoints.shutdown()


@pytest.fixture(params=[Airflow, Dagster])
def scheduler(request, tmp_path, monkeypatch, server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHOP_DATA", str(tmp_path))
    monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", str(tmp_path / "integrity"))
    for name in ("code", "orders", "days", "months"):
        Path(name).mkdir()
    page = PAGE.read_text()
    for wait, shorter in SHORTER_WAITS.items():
        assert page.count(wait) == 1
        page = page.replace(wait, shorter)
    # A reader adds a key, and changes nothing else.
    third_key = (
        'ForeignKey(orders, stores, on="store_id", name="third_key", max_orphan_count=0, where="cents != \'7\'")'
    )
    page = page.replace("KEYS = [", f"KEYS = [{third_key},")
    for code, name in re.findall(r"(?ms)^```python\n(# (\S+)\n.*?)^```", page):
        Path("code", name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path / "code")
    return request.param(tmp_path, monkeypatch, server)


def append(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def fail_once_after_saving(monkeypatch, day):
    """Fail at the worst moment for a retry: the backlog and the output are both written."""
    write_csv, errors = pl.DataFrame.write_csv, [OSError("the disk went away")]

    def write_then_fail(frame, file=None, **options):
        written = write_csv(frame, file, **options)
        if str(file).endswith(f"days/{day}.csv") and errors:
            raise errors.pop()
        return written

    monkeypatch.setattr(pl.DataFrame, "write_csv", write_then_fail)


def unfinished_days():
    return {each.partition: (each.state, each.rows) for each in status() if each.state != "complete"}


def cents_of(day):
    return pl.read_csv(f"days/{day}.csv")["cents"].sum()


def test_a_month(scheduler, server, monkeypatch):
    def alerts():
        return server.take().get("all", [])

    append("products.csv", "product_id,category\nP1,drinks\nP2,snacks\n")
    append("stores.csv", "store_id\nS1\n")
    for day in DAYS:
        append(f"orders/{day}.csv", f"order_id,product_id,store_id,cents\n{day}a,P1,S1,100\n{day}b,P2,S1,20\n")
    append(f"orders/{LATE_PRODUCT_DAY}.csv", "late,P9,S1,400\n")
    append(f"orders/{UNKNOWN_STORE_DAY}.csv", "unknown,P1,S9,7\n")

    # A clean day sends no alert.
    assert scheduler.load(FIRST_DAY) == (True, 1)
    scheduler.assert_checks(orders_product="pass", orders_store="pass")
    assert (unfinished_days(), alerts()) == ({}, [])
    # To save time, these days run without the scheduler and without the process that sends alerts.
    shop = import_module("shop")
    with monkeypatch.context() as patch:
        patch.delenv("ORDEQ_INTEGRITY_NOTIFY")
        for day in QUIET_DAYS:
            shop.load(day)

    # A product is late, and the first try crashes. The retry counts nothing twice, in the output or in the backlog.
    fail_once_after_saving(monkeypatch, LATE_PRODUCT_DAY)
    assert scheduler.load(LATE_PRODUCT_DAY) == (True, 2)
    scheduler.assert_checks({"product_id": "P9"}, orders_product="WARN", orders_store="pass")
    assert cents_of(LATE_PRODUCT_DAY) == 120
    assert unfinished_days() == {LATE_PRODUCT_DAY: ("incomplete", 1)}
    assert status(partition=LATE_PRODUCT_DAY)[0].measure == {"cents": 400}
    sent = "\n".join(alerts())
    assert LATE_PRODUCT_DAY in sent
    assert "crashed" in sent
    assert "P9" in sent

    # A failed check is not retried, and publishes nothing.
    assert scheduler.load(UNKNOWN_STORE_DAY) == (False, 1)
    scheduler.assert_checks({"store_id": "S9"}, orders_product="WARN", orders_store="ERROR")
    assert unfinished_days()[UNKNOWN_STORE_DAY] == ("stopped", 3)
    assert not Path(f"days/{UNKNOWN_STORE_DAY}.csv").exists()
    (alert,) = alerts()
    assert "orders_store" in alert
    append("stores.csv", "S9\n")
    assert scheduler.load(UNKNOWN_STORE_DAY) == (True, 1)

    # A day that never ran keeps the month open, and so does the late product alone.
    assert shop.open_days("2026-02") == [LATE_PRODUCT_DAY, LAST_DAY]
    assert scheduler.load(LAST_DAY) == (True, 1)
    assert shop.open_days("2026-02") == [LATE_PRODUCT_DAY]
    assert not scheduler.close()
    assert not Path("months/2026-02.csv").exists()

    # The product arrives, and its day is run again.
    append("products.csv", "P9,toys\n")
    assert scheduler.load(LATE_PRODUCT_DAY) == (True, 1)
    scheduler.assert_checks(orders_product="pass", orders_store="pass")
    assert (cents_of(LATE_PRODUCT_DAY), unfinished_days()) == (520, {})
    assert "All is well" in alerts()[-1]
    assert scheduler.close()
    assert pl.read_csv("months/2026-02.csv").rows() == [("drinks", 28 * 100 + 7), ("snacks", 28 * 20), ("toys", 400)]

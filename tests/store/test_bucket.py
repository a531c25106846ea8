"""A results folder in object storage. The store is moto's S3, and for some tests Azurite too."""

import json
import os
import socket
import subprocess
import sys
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from ordeq import node
from ordeq import run as plain_run
from ordeq_polars import PolarsEagerCSV
from werkzeug import Response

from ordeq_integrity import DeclarationError, ForeignKey, History, IntegrityError, plan, run
from ordeq_integrity.files import bucket_client
from ordeq_integrity.result.run import run_id_at
from ordeq_integrity.store import bucket
from ordeq_integrity.store.files import LeaseTakenError
from support.effort import cases
from support.projects import ROOT, SHOP
from support.warehouse import delivered, load_day, owed_ids, write

pytestmark = pytest.mark.usefixtures("server")
on_azure_too = pytest.mark.parametrize("server", ["s3", "azure"], indirect=True)


@pytest.fixture
def short_leases(monkeypatch):
    monkeypatch.setattr(bucket, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(bucket, "DEAD_AFTER_SECONDS", 1)


def refusal(request):
    """As S3 does, it quotes the request's key and token."""
    quoted = f"<CanonicalRequest>{dict(request.headers)}</CanonicalRequest>"
    return Response(f"<Error><Code>SignatureDoesNotMatch</Code>{quoted}</Error>", 403)


def write_day(day, products=(0, 1)):
    """Three orders, of which the last is for the product 2."""
    orders = range(day * 10, day * 10 + 3)
    write(f"orders_{day}", order=orders, product=[0, 1, 2], store=[0, 0, 0])
    write(f"items_{day}", item=orders, order=orders)
    write("products", product=products)
    write("stores", store=[0])


def start(code, folder="."):
    path = os.pathsep.join([str(ROOT / "tests"), str(ROOT / "src")])
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": folder}
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, **options)


def small_pipeline(ran, **options):
    Path("orders.csv").write_text("k\n1\n9\n")
    Path("products.csv").write_text("k\n1\n")
    orders, products = PolarsEagerCSV(path="orders.csv"), PolarsEagerCSV(path="products.csv")
    return node(lambda rows: ran.append(rows), inputs=orders), [ForeignKey(orders, products, on="k", **options)]


@on_azure_too
def test_machines_that_share_only_the_bucket_lose_nothing(tmp_path, monkeypatch):
    # There are as many rounds of simultaneous runs as machines.
    machines = cases(2, 3)
    jobs, folders, end = [], [tmp_path / str(number) for number in range(machines)], 9000 + machines**2
    for machine, folder in enumerate(folders):
        folder.mkdir()
        monkeypatch.chdir(folder)
        for day in (days := list(range(9000 + machine, end, machines))):
            write_day(day)
        code = f"""if True:
            from support.warehouse import load_day, write
            for day in {days}:
                print(flush=True), input()
                load_day(str(day), history=True)
                write("products", product=[0, 1, 2] if day >= {days[-2]} else [0, 1])"""
        jobs.append(start(code, folder))
    for _ in range(machines):
        assert [job.stdout.readline() for job in jobs] == ["\n"] * machines
        for job in jobs:
            print(file=job.stdin, flush=True)
    assert [job.communicate() and job.returncode for job in jobs] == [0] * machines
    # Only the newest partition gets late rows, and of simultaneous runs it may not have seen them all.
    for day, folder in enumerate(folders, end):
        monkeypatch.chdir(folder)
        write_day(day, products=(0, 1, 2))
        load_day(str(day), history=True)
    for table in ("orders", "items"):
        in_outputs = Counter()
        for folder in folders:
            monkeypatch.chdir(folder)
            in_outputs += delivered(table)
            assert sorted(path.name for path in Path().iterdir()) == ["data", "out"]
        assert in_outputs == {day * 10 + order: 1 for day in range(9000, end + machines) for order in range(3)}
        assert owed_ids(table) == set()
    assert History().count("product") == machines**2 + machines


@on_azure_too
def test_simultaneous_updates_all_count(files):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: files.update("tally", lambda before: (before or b"") + os.urandom(8)), range(18)))
    assert len(files.read("tally")) == 18 * 8


@on_azure_too
def test_a_write_whose_answer_is_lost_counts_once(server, files):
    def lose_one_answer(request):
        if request.method == "PUT":
            server.meddle = None
            return server.answer(request) and Response(status=503)
        return None

    server.meddle = lose_one_answer
    files.update("tally", lambda before: (before or b"") + b"x")
    assert files.read("tally") == b"x"


def test_a_store_that_ignores_conditions_is_refused(server):
    server.meddle = lambda request: request.environ.pop("HTTP_IF_NONE_MATCH", None) and None
    write_day(1)
    with pytest.raises(DeclarationError, match="ignores conditional writes"):
        load_day("1")
    assert not delivered("orders")


def test_a_partition_is_taken_while_its_run_lives_and_free_once_that_is_killed(short_leases):
    write_day(1)
    code = """if True:
        from ordeq_integrity.store import bucket
        from support.warehouse import load_day
        bucket.HEARTBEAT_SECONDS = 0.05
        load_day("1", before_save=lambda: (print(flush=True), input()))"""
    with start(code) as holder:
        assert holder.stdout.readline() == "\n"
        with pytest.raises(DeclarationError, match="under way"):
            load_day("1")
        holder.kill()
    load_day("1")
    assert delivered("orders") == {10: 1, 11: 1}
    assert owed_ids("orders") == {12}


@on_azure_too
def test_a_released_lease_is_free_at_once(server, files):
    with files.lease("lease"):
        server.requests.clear()
    with files.lease("lease"):
        assert [method for method, _, _ in server.requests] == ["PUT", "GET", "PUT"]


@on_azure_too
def test_a_silent_holder_learns_that_it_lost_and_leaves_the_new_one_alone(files, monkeypatch):
    monkeypatch.setattr(bucket, "HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr(bucket, "DEAD_AFTER_SECONDS", 0.1)
    silent = (holding := files.lease("lease")).__enter__()
    with files.lease("lease") as new:
        with pytest.raises(OSError, match="another took its place"):
            silent.confirm()
        holding.__exit__(None, None, None)
        new.confirm()


def test_a_lease_outlives_heartbeats_whose_answers_are_lost(server, files, short_leases):
    with files.lease("lease") as lease:
        server.meddle = lambda request: request.method == "PUT" and server.answer(request) and refusal(request)
        with pytest.raises(OSError, match="refused"):
            lease.rewrite()
        server.meddle = None
        lease.confirm()
        with pytest.raises(LeaseTakenError), files.lease("lease"):
            pass


@on_azure_too
def test_the_commands(project, files):
    checks = SHOP["shop/checks.py"].replace('"product_id"', '"product_id", on_orphans="quarantine"')
    project.write(SHOP | {"shop/checks.py": checks})
    assert project.cli("run", "-m", "shop", "--partition", "monday").returncode == 0
    assert project.json("backlog") == [{"name": "orders_product", "partition": "monday", "rows": 1, "ready_rows": 0}]
    assert project.json("report") == {"report": files.locate("report.html")}
    assert b"P9" in files.read("report.html")
    check = ("check", "orders.csv", "products.csv", "--on", "product_id", "--name", "fk", "--known", "known.csv")
    assert f"rows saved to {files.locate('runs')}/" in project.cli(*check).stdout
    assert project.json("accept", "fk")["keys"] == 1
    assert "orders_product" in project.cli("history").stdout
    assert project.json("keys", "create")["id"].encode() in files.read("state/api-keys.json")
    assert not [*Path().glob("s3*"), *Path().glob("integrity-results")]


def test_plan():
    reader, checks = small_pipeline(ran := [], on_orphans="quarantine")
    plain_run(*plan(reader, checks=checks))
    assert ran[0]["k"].to_list() == [1]
    assert History().latest()[0].orphan_count == 1


@pytest.mark.parametrize("name", ["a/b %41 #1?+&=", "../..", "Zürich 订单 [x]{y}^`'~", "é" * 300])
@on_azure_too
def test_any_name_makes_a_key(name, files):
    reader, checks = small_pipeline([], name=name)
    for _ in range(2):
        with pytest.raises(IntegrityError) as stopped:
            run(reader, checks=checks, history=False)
    (latest,) = files.names_in("orphans")
    saved = files.read(stopped.value.results[0].orphans_path.removeprefix(files.locate("") + "/"))
    assert pl.read_csv(saved)["k"].to_list() == [9]
    assert files.read(f"orphans/{latest}") == saved


@pytest.mark.parametrize("folder", ["", "/", "/my Zürich/env=a+b/100%25 [x]/"])
@on_azure_too
def test_any_folder_holds_a_backlog(folder):
    url = os.environ["ORDEQ_INTEGRITY_OUT"].removesuffix("/prod") + folder
    for day, products in [(1, [0, 1]), (2, [0, 1, 2])]:
        write_day(day, products)
        load_day(str(day), output_dir=url)
    assert delivered("orders")[12] == 1


def test_a_large_file_is_sent_in_parts_and_appears_whole_or_not_at_all(server, files):
    rows = pl.select(n=pl.int_range(2_000_000)).lazy()
    with pytest.raises(ZeroDivisionError), files.writing("rows.csv") as file:
        rows.sink_csv(file), 1 / 0
    assert not files.exists("rows.csv")
    with files.writing("rows.csv") as file:
        rows.sink_csv(file)
    assert pl.read_csv(files.read("rows.csv")).equals(rows.collect())
    assert "POST" in [method for method, _, _ in server.requests]


@on_azure_too
def test_a_file_is_deleted_without_a_listing_and_a_folder_whole(server, files):
    for name in ("a.parquet", "b.parquet/part-0", "b.parquet/part-1", "b.parquet2"):
        files.write(f"backlog/{name}", b"rows")
    files.delete("backlog/a.parquet")
    assert "LIST" not in [method for method, _, _ in server.requests]
    files.delete("backlog/b.parquet")
    assert files.names_in("backlog") == ["b.parquet2"]


def test_requests_do_not_grow_with_earlier_runs(server, files):
    def requests_of(day):
        write_day(day, [0, 1, 2])
        server.requests.clear()
        load_day(str(day), history=True)
        return list(server.requests)

    _, second = requests_of(1), requests_of(2)
    for minutes in range(cases(50, 1001)):
        run_id = run_id_at(datetime.now(UTC) - timedelta(minutes=minutes))
        s3_backends[DEFAULT_ACCOUNT_ID]["aws"].put_object(files.locate("").split("/")[2], f"prod/runs/{run_id}/x", b"")
    later = requests_of(3)
    assert len(later) == len(second) < 45
    assert not [path for _, path, _ in later if "history.db" in path]


@on_azure_too
def test_old_runs_expire(files, monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    reader, checks = small_pipeline([], on_orphans="warn")
    results = [run(reader, checks=checks)[0] for _ in range(2)]
    assert files.names_in("runs") == [results[1].run_id]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("down", "did not answer"),
        ("refusing", "refused .403 SignatureDoesNotMatch"),
        ("read-only", "could not be written: the store refused"),
        ("no bucket", "no such bucket"),
        ("no store", "answered 404"),
    ],
)
def test_a_store_that_cannot_be_used_stops_the_run_before_any_node(server, monkeypatch, fault, message):
    monkeypatch.setattr(bucket_client, "RETRY_SECONDS", 0.1)
    server.meddle = {
        "refusing": refusal,
        "read-only": lambda request: request.method not in ("GET", "HEAD") and refusal(request),
        "no store": lambda request: Response("Not found", 404),
    }.get(fault)
    if fault == "no bucket":
        monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", "s3://missing/prod")
    reader, checks = small_pipeline(ran := [], on_orphans="warn")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        if fault == "down":
            monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(DeclarationError, match=message) as raised:
            run(node(lambda: ran.append("first")), reader, checks=checks)
        if fault != "read-only":
            with pytest.raises(OSError, match=message):
                History().latest()
    assert ran == []
    assert "dummy-credential" not in "".join(traceback.format_exception(raised.value))


def test_a_missing_bucket_is_not_an_empty_backlog(project):
    done = project.cli("backlog", "--out", "s3://missing/prod")
    assert done.returncode == 2
    assert "no such bucket" in done.stderr


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_refusal_of_the_backlogs_rows_stops_the_run_and_shows_no_credential(server, files, method, caplog, capfd):
    write_day(1)
    server.meddle = lambda request: request.method == method and request.path.endswith(".parquet") and refusal(request)
    with pytest.raises(DeclarationError, match="the store refused") as raised:
        load_day("1", history=True)
    assert not delivered("orders")
    shown = [*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()]
    assert "dummy-credential" not in json.dumps(shown)
    assert b"dummy-credential" not in files.read("results.json") + files.read("state/runs.json")
    assert "dummy-credential" not in json.dumps([result.to_dict() for result in History().results()])


@pytest.mark.parametrize(
    "url",
    [
        *("ftp://lake/x", "s3a://lake/x", Path("s3://lake/x"), "s3://", "s3://id:hunter2@lake/x"),
        *("s3://lake/x?sig=hunter2", "abfss://lake/x", "abfss://lake:hunter2@dummy.dfs.core.windows.net/x"),
    ],
)
def test_a_url_that_cannot_be_used_is_never_a_local_folder(url):
    with pytest.raises(DeclarationError, match="the results folder") as raised:
        History(url)
    assert "hunter2" not in str(raised.value)


def test_a_url_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(DeclarationError, match="extra `cloud`"):
        History()

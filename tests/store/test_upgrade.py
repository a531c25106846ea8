"""Folders that versions 0.1 and 0.2 wrote open whole, on a disk and in a bucket, wherever their upgrade is killed."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import pytest
from werkzeug import Response

from ordeq_integrity import DeclarationError, History, run
from ordeq_integrity.pipeline.planning.user_modules import Catalog
from ordeq_integrity.result.fields import as_json
from ordeq_integrity.server.asset import Asset
from ordeq_integrity.store import bucket
from ordeq_integrity.store.api_keys import list_keys
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.partitions import list_partitions
from ordeq_integrity.store.run_files import find_run
from ordeq_integrity.store.run_index import upgrade
from ordeq_integrity.store.saved_rows import SavedRows
from ordeq_integrity.store.stored_checks import read_checks
from support.effort import cases

OF_0_1 = Path(__file__).with_name("released")
# Version 0.2 ran `mon` well, was stopped on `tue`, crashed on `wed` and ran `thu` well. The first two have expired.
OF_0_2 = Path(__file__).with_name("released_0_2") / "folder"
# What version 0.2 itself answered about that folder.
ANSWERS = json.loads(OF_0_2.with_name("answers.json").read_text())
KIOSK = """
    from ordeq import node
    from ordeq_polars import PolarsEagerCSV
    from ordeq_integrity import ForeignKey
    orders, products = PolarsEagerCSV(path="orders.csv"), PolarsEagerCSV(path="products.csv")
    fk = ForeignKey(orders, products, on="k", on_orphans="warn")
    read = node(lambda rows: None, inputs=orders)
"""
everywhere = pytest.mark.parametrize("server", ["disk", "s3", "azure"], indirect=True)


@pytest.fixture(autouse=True)
def kiosk(project, monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "36500d")
    project.write({"kiosk.py": KIOSK, "orders.csv": "k\n1\n9\n5\n", "products.csv": "k\n1\n8\n"})


def put(released):
    files = ResultsFolder().files
    for path in filter(Path.is_file, released.rglob("*")):
        files.write(path.relative_to(released).as_posix().replace("gitignore", ".gitignore"), path.read_bytes())


def answers():
    folder = ResultsFolder()
    asset = Asset(folder, Catalog(__import__("kiosk")))
    return {
        "results": [result.to_dict() for result in History().results()],
        "orphan_keys": [as_json(vars(key)) for key in History().keys("fk")],
        "api_keys": list_keys(folder),
        "checks": [json.loads(check) for check in asset.checks(None, 50, 0)[0]],
        "summary": asset.summary(),
        "results_of_r_000001": [json.loads(result) for result in asset.results("r_000001", 50, 0)[0]],
        "partitions": {each.name: [failure.ending for failure in each.failures] for each in list_partitions(folder)},
        "latest_rows": SavedRows.of(find_run(folder).results[0], folder).first(10)["k"].to_list(),
    }


def assert_answers_of_0_2():
    now = answers()
    # Results may have gained fields since.
    now["results"] = [
        {name: new[name] for name in old} for new, old in zip(now["results"], ANSWERS["results"], strict=True)
    ]
    assert list(now.pop("partitions").items()) == [("mon", []), ("tue", ["stopped"]), ("wed", ["crashed"]), ("thu", [])]
    assert now == ANSWERS | {"latest_rows": ["9", "6"]}


@everywhere
def test_a_folder_of_0_2(files):
    put(OF_0_2)
    assert_answers_of_0_2()
    assert files.read("history.db") == (OF_0_2 / "history.db").read_bytes()
    upgrade(ResultsFolder())
    assert_answers_of_0_2()

    declared, stored = run("kiosk", partition="tue")
    assert (declared.new_keys, declared.open_keys, declared.resolved_sample) == (1, 1, [{"k": 8}])
    assert (stored.name, stored.open_keys, History().count("fk")) == ("r_000002", 1, 5)
    assert answers()["partitions"] == {"mon": [], "tue": [], "wed": ["crashed"], "thu": []}
    # The check with the number 4 was deleted.
    asset = Asset(ResultsFolder(), Catalog(__import__("kiosk")))
    assert asset.create(read_checks(asset.folder)[0].definition)["id"] == "r_000005"


@everywhere
def test_a_folder_of_0_1(files, monkeypatch):
    put(OF_0_1)
    before = answers()
    assert before["latest_rows"] == ["8", "9"]
    assert [key["key"] for key in before["orphan_keys"] if not key["resolved_at"]] == [[9], [8]]
    assert [key["name"] for key in before["api_keys"]] == ["scheduler"]
    assert files.read("history.db") == (OF_0_1 / "history.db").read_bytes()
    upgrade(ResultsFolder())
    assert answers() == before

    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    declared, stored = run("kiosk")
    assert (declared.new_keys, declared.open_keys, declared.resolved_keys) == (1, 1, 1)
    assert (stored.name, stored.max_orphan_count, stored.status) == ("r_000002", 5, "pass")
    assert History().count("fk") == 3
    run("kiosk")
    kept = find_run(folder := ResultsFolder(), "000001").results[0]
    assert SavedRows.of(kept, folder).first(10)["k"].to_list() == ["8", "9"]
    assert files.is_remote or b"/backlog\n/state\n" in files.read(".gitignore")


KILLER = """
    import os, shutil, signal, sqlite3, sys
    from itertools import count
    from ordeq_integrity.store.folder import ResultsFolder
    from ordeq_integrity.store.run_index import upgrade

    def step(*_):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def connect(path, connect=sqlite3.connect, **options):
        database = connect(path, **options)
        if path != ":memory:":
            # A tiny cache makes SQLite write to the file before it commits.
            database.execute("PRAGMA cache_size = 1")
            database.set_trace_callback(lambda sql: sql.startswith(("CREATE", "DROP", "COMMIT")) and step())
        return database

    sqlite3.connect = connect
    for fatal in count():
        shutil.copytree("integrity-results", f"killed/{fatal}")
        if os.fork() == 0:
            steps = count()
            sys.addaudithook(lambda event, _: event == "os.rename" and step())
            upgrade(ResultsFolder(f"killed/{fatal}"))
            os._exit(0)
        if os.wait()[1] != signal.SIGKILL:
            break
"""


@pytest.mark.parametrize("released", [OF_0_1, OF_0_2], ids=["0.1", "0.2"])
def test_a_kill_at_any_step_on_a_disk_loses_nothing(released, project, monkeypatch):
    put(released)
    before = answers()
    assert project.write({"killer.py": KILLER}).python("killer.py").stderr == ""
    killed = list(Path("killed").iterdir())
    assert len(killed) > 10
    for folder in killed:
        monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", str(folder))
        assert answers() == before
        upgrade(ResultsFolder())
        assert answers() == before


@pytest.mark.parametrize("released", [OF_0_1, OF_0_2], ids=["0.1", "0.2"])
def test_a_bucket_that_is_cut_off_at_any_write_loses_nothing(released, server, monkeypatch):
    monkeypatch.setattr(bucket, "DEAD_AFTER_SECONDS", 0)
    url = os.environ["ORDEQ_INTEGRITY_OUT"]
    put(released)
    before = answers()
    for allowed in cases(count(1, 2), count()):
        monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", f"{url}/{allowed}")
        put(released)
        writes = iter([None] * allowed)
        server.meddle = lambda request, writes=writes: request.method == "PUT" and next(writes, Response(status=403))
        try:
            upgrade(ResultsFolder())
            break
        except OSError:
            server.meddle = None
        assert answers() == before
        upgrade(ResultsFolder())
        assert answers() == before
    assert allowed > 7


def test_an_old_history_that_is_damaged_is_upgraded_once_it_is_restored():
    put(OF_0_2)
    Path("integrity-results/history.db").write_bytes(b"damaged" * 1000)
    with pytest.raises(DeclarationError, match="stored checks cannot be applied"):
        run("kiosk")
    shutil.copyfile(OF_0_2 / "history.db", "integrity-results/history.db")
    declared, stored = run("kiosk")
    assert (declared.open_keys, stored.name, len(list_keys(ResultsFolder()))) == (1, "r_000002", 2)


def test_nuls_in_the_pointer_of_0_2_hide_no_run():
    put(OF_0_2)
    Path("integrity-results/runs/latest").write_bytes(b"\0" * 29)
    assert find_run(ResultsFolder()).partition == "thu"
    assert find_run(ResultsFolder(), partition="wed").ending == "crashed"
    assert run("kiosk")[0].run_id == find_run(ResultsFolder()).id

"""Each run keeps its own folder, and the latest is the one that commands show."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, History, IntegrityError, run
from support.effort import cases
from support.pipelines import Shop, latest_run

KIOSK = """
    from ordeq import node
    from ordeq_polars import PolarsEagerCSV
    from ordeq_integrity import ForeignKey
    orders, products = PolarsEagerCSV(path="orders.csv"), PolarsEagerCSV(path="products.csv")
    fk = ForeignKey(orders, products, on="k", on_orphans="quarantine")
    read = node(lambda rows: None, inputs=orders)
"""


def test_simultaneous_backfills_keep_their_own_rows(project):
    project.write({f"orders_{day}.csv": f"k\n{day}\n" for day in range(6)} | {"products.csv": "k\n99\n"})
    command = [sys.executable, "-m", "ordeq_integrity", "check", "--on", "k", "--name", "fk", "--json"]
    runs = [
        subprocess.Popen([*command, f"orders_{day}.csv", "products.csv", f"--partition={day}"], stdout=subprocess.PIPE)
        for day in range(cases(3, 6))
    ]
    for day, result in enumerate([json.loads(each.communicate()[0]) for each in runs]):
        assert pl.read_csv(result["orphans_path"])["k"].to_list() == [day]
    assert project.json("inspect", "fk", "--partition", "1")["rows"][0]["k"] == "1"
    assert project.json("inspect", "--run", result["run_id"])[0]["partition"] == str(len(runs) - 1)


def test_the_environment_names_the_folder_and_the_partition(monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", "prod")
    monkeypatch.setenv("ORDEQ_INTEGRITY_PARTITION", "a/../b")
    (result,) = Shop(on_orphans="quarantine").run()
    assert result.partition == "a/../b"
    assert result.orphans_path.is_relative_to(Path("prod").absolute())


def test_checks_of_one_name_in_two_modules_are_apart(project):
    project.write({"one.py": KIOSK, "two.py": KIOSK.replace("orders.csv", "other.csv"), "other.csv": "k\n1\n"})
    Shop()
    Path("integrity-results").mkdir()
    run("one", partition="d1")
    (other,) = run("two", partition="d1")
    assert (other.backlog_count, other.gone_keys) == (0, None)
    assert run("one", partition="d2")[0].open_keys == 1
    assert [History().count(name) for name in ("fk", "one:fk", "two:fk")] == [3, 2, 1]


def test_a_refused_run_is_the_latest(project):
    shop = Shop(keys=[1])
    shop.run()
    with pytest.raises(DeclarationError):
        shop.run(checks=[])
    assert "was refused before any node ran" in project.cli("inspect").stdout
    assert project.cli("inspect", "fk").returncode == 2


def test_a_run_without_history_is_shown_with_its_own_rows(project):
    Shop(keys=[1, 8], on_orphans="warn").run()
    with pytest.raises(IntegrityError):
        Shop().run(history=False)
    shown = project.json("inspect", "fk")
    assert (shown["result"]["status"], shown["rows"][0]["k"]) == ("fail", "9")


def test_a_killed_run_is_unfinished(project):
    Shop()
    project.write(
        {
            "job.py": KIOSK.replace("None", "os.kill(os.getpid(), 9)")
            + "    import os, ordeq_integrity\n    ordeq_integrity.run(read, checks=fk)"
        }
    )
    assert project.python("job.py").returncode == -9
    assert latest_run().ending == "unfinished"
    assert latest_run().results[0].status == "warn"


def test_a_later_run_deletes_the_partial_file_of_a_killed_run(project):
    program = """
        import os, signal, polars
        from ordeq_integrity.cli import main
        sink = polars.LazyFrame.sink_csv
        polars.LazyFrame.sink_csv = lambda *args, **more: [sink(*args, **more), os.kill(os.getpid(), signal.SIGTERM)]
        main()
    """
    Shop()
    assert (
        project.write({"job.py": program})
        .python("job.py", "check", "orders.csv", "products.csv", "--on", "k")
        .returncode
        == -15
    )
    (partial,) = Path("integrity-results").rglob("*.partial")
    os.utime(partial, (0, 0))
    Shop([1]).run()
    assert not partial.exists()


def test_old_runs_go_and_the_backlog_stays(monkeypatch, project):
    (first,) = Shop(on_orphans="quarantine").run(partition="d1", output_dir="integrity-results")
    (partial := Path("integrity-results/.abandoned.partial")).touch()
    os.utime(partial, (0, 0))
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    History().prune(timedelta(0))
    (second,) = Shop(keys=[1], on_orphans="quarantine").run(partition="d2")
    assert [path.exists() for path in (first.orphans_path, partial, second.orphans_path)] == [False, False, True]
    assert second.backlog_count == 1
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "soon")
    with pytest.raises(DeclarationError, match="ORDEQ_INTEGRITY_KEEP"):
        Shop().run()


def test_a_field_from_a_later_version_is_ignored():
    Shop(keys=[1]).run()
    with closing(sqlite3.connect("integrity-results/history.db")) as database, database:
        database.execute("UPDATE results SET result = json_set(result, '$.novelty', 1)")
    assert History().results()[0].status == "pass"


def test_a_folder_whose_name_would_not_pass_as_a_uri():
    Shop(keys=[1]).run(output_dir=f"/{Path('a?b#c').absolute()}")
    assert History("a?b#c").count() == 1

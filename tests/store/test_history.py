"""history.db: what it remembers, and that trouble with it changes no verdict."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest

from ordeq_integrity import DeclarationError, ForeignKey, History, IntegrityError
from ordeq_integrity.store import key_writer
from support.backlog import command
from support.effort import cases
from support.pipelines import Shop, csv

DATABASE = Path("integrity-results/history.db")
CHECK = [sys.executable, "-m", "ordeq_integrity", "check", "orders.csv", "products.csv", "--on", "k", "--name", "fk"]


def result_of(keys, **options):
    try:
        return Shop(keys, **options).run()[0]
    except (IntegrityError, DeclarationError) as error:
        return error.results[0]


def test_failures_errors_and_passes_are_recorded_newest_first():
    for keys in ([9], [True], [1]):
        result_of(keys)
    history = History()
    assert [result.status for result in history.results("fk")] == ["pass", "error", "fail"]
    assert [result.status for result in history.results(limit=1, offset=1)] == ["error"]
    summary = history.summary()
    assert (summary.checks, summary.passing, summary.failing, summary.last_run) == (
        1,
        1,
        0,
        history.latest()[0].checked_at,
    )


def test_keys_are_new_open_gone_and_resolved_once_their_parent_arrives():
    first = result_of([7, 8])
    result_of([True])
    with pytest.raises(IntegrityError) as caught:
        Shop([8, 9]).run()
    assert "1 new (9), 1 still open, 0 resolved, 1 gone (7)" in command("inspect", "fk").stdout
    now, keys = caught.value.results[0].checked_at, {key.key: key for key in History().keys("fk")}
    assert (keys[8,].first_seen, keys[8,].last_seen) == (first.checked_at, now)
    assert (keys[7,].resolved_at, keys[7,].gone_at) == (None, now)
    shop = Shop([1])
    csv("products", k=[1, 7, 8])
    (result,) = shop.run()
    assert result.resolved_sample == [{"k": 7}, {"k": 8}]
    assert result.gone_sample == [{"k": 9}]
    assert result_of([7]).new_keys == 1


@pytest.mark.parametrize("options", [{"max_orphan_percent": 5}, {"max_orphan_percent": 5.0}, {"where": "k > 0"}])
def test_a_changed_limit_or_filter_starts_no_new_history(options):
    result_of([7, 8])
    assert result_of([8], **options).open_keys == 1


def test_keys_of_other_columns_are_not_compared():
    result_of([7])
    shop = Shop([7])
    with pytest.raises(IntegrityError) as caught:
        shop.run(checks=ForeignKey(shop.orders, csv("other", id=[1]), on="k", parent_on="id", name="fk"))
    assert caught.value.results[0].open_keys is None


def test_past_the_cap_no_key_is_called_new_or_resolved_by_guess():
    result_of([20_000])
    capped = result_of(range(3, 20_001))
    assert (capped.keys_capped, capped.gone_keys, len(History().keys("fk"))) == (True, None, 10_000)
    assert result_of([20_000]).new_keys is None


def test_only_the_latest_closed_keys_are_kept(monkeypatch):
    monkeypatch.setattr(key_writer, "MOST_KEYS_KEPT", 2)
    for key in (5, 6, 7, 8):
        result_of([key])
    assert [key.key for key in History().keys("fk")] == [(8,), (7,), (6,)]


def test_pruning_removes_the_keys_from_the_files():
    result_of(["sensitive"])
    assert History().prune(timedelta(days=1)) == 0
    assert History().prune(timedelta(0)) == 1
    assert History().count() == 0
    for path in filter(Path.is_file, [DATABASE, *DATABASE.with_name("state").rglob("*")]):
        assert b"sensitive" not in path.read_bytes()


def test_it_can_be_turned_off(monkeypatch):
    Shop([1]).run(history=False)
    monkeypatch.setenv("ORDEQ_INTEGRITY_HISTORY", "off")
    Shop([1]).run()
    assert (History().results(), DATABASE.exists()) == ([], False)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [("PRAGMA user_version = 99", "newer"), ("PRAGMA application_id = 1", "another program"), (None, "malformed")],
)
def test_an_unusable_database_is_reported_and_left_alone(caplog, statement, cause):
    result_of([1])
    if statement:
        with closing(sqlite3.connect(DATABASE)) as database:
            database.execute(statement)
    else:
        DATABASE.write_bytes(DATABASE.read_bytes()[:5000])
    before = DATABASE.read_bytes()
    assert [result_of(keys).status for keys in ([1], [9])] == ["pass", "fail"]
    assert (cause in caplog.text, DATABASE.read_bytes()) == (True, before)
    with pytest.raises(OSError, match=cause):
        History().results()
    DATABASE.unlink()
    assert [result.status for result in History().results()] == ["fail", "pass"]


def test_simultaneous_first_runs_lose_nothing():
    Shop()
    runs = [subprocess.Popen(CHECK, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in range(cases(3, 6))]
    assert [(run.communicate()[1], run.returncode) for run in runs] == [(b"", 1)] * len(runs)
    assert [result.open_keys for result in History().results()] == [1] * (len(runs) - 1) + [None]


@pytest.mark.parametrize("statement", ["INSERT INTO results", "COMMIT"])
def test_a_run_killed_while_it_merges_loses_nothing(project, statement):
    result_of([7])
    Shop(range(3, 9000))
    killer = f"""
        import os, sqlite3, sys
        from ordeq_integrity.cli import main
        connect = sqlite3.connect
        def dying(*arguments, **options):
            database = connect(*arguments, **options)
            # A tiny cache makes SQLite write to the file before it commits.
            database.execute("PRAGMA cache_size = 1")
            database.set_trace_callback(lambda sql: sql.startswith({statement!r}) and os.kill(os.getpid(), 9))
            return database
        sqlite3.connect = dying
        main()
    """
    assert project.write({"killer.py": killer}).python("killer.py", *CHECK[3:]).returncode == -9
    assert [result.orphan_count for result in History().results()] == [8997, 1]
    assert len([key for key in History().keys(":fk") if not key.gone_at]) == 8997


def test_a_read_only_folder(project):
    result_of([9])
    # Root ignores permissions, unless it gives up that right.
    as_user = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
    paths = [DATABASE, DATABASE.parent, DATABASE.parent / "orphans"]
    for path in paths:
        path.chmod(0o555)
    try:
        checked = subprocess.run([*as_user, *CHECK], capture_output=True, text=True, check=False)
        listed = subprocess.run([*as_user, *CHECK[:3], "history"], capture_output=True, text=True, check=False)
    finally:
        for path in paths:
            with suppress(OSError):
                path.chmod(0o755)
    assert (checked.returncode, "This run was not recorded" in checked.stderr) == (1, True)
    assert "could not be written" in checked.stdout
    assert "1 of 1 result" in listed.stdout

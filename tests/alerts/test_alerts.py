"""Alerts, sent by real runs to a server on this machine."""

import html
import importlib
import json
import logging
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from ordeq import IO, Input, node

from ordeq_integrity import DeclarationError, ForeignKey, History, IntegrityError, missing, run, status
from ordeq_integrity.store.folder import ResultsFolder
from support.backlog import CrashError, Shop, crash
from support.projects import SHOP

DAY_1 = [(1, "A", 10), (2, "B", 5)]
STRICT = {"on_orphans": "fail", "max_orphan_percent": None, "replay": False, "measure": "amount"}
STATE = Path("integrity-results/state/alerts.json")
in_process = pytest.mark.usefixtures("in_process")


def load(keys, owners=(None,), partition=None):
    """Run a pipeline that tolerates orphans, with one check for each owner."""
    child = Input(pl.DataFrame({"k": keys}))
    checks = [
        ForeignKey(
            child, Input(pl.DataFrame({"k": ["A"]})), on="k", name=f"of_{owner}", owner=owner, max_orphan_count=99
        )
        for owner in owners
    ]
    return run(node(lambda rows: rows, inputs=child, outputs=IO()), checks=checks, partition=partition)


@in_process
def test_a_quarantine_reports_each_key_once_and_then_that_all_is_well(server):
    shop = Shop(measure="amount")
    shop.run("d1", DAY_1)
    (text,) = server.take()["all"]
    assert text.startswith("ordeq-integrity: sell, partition d1\norders_product: ")
    assert '1 new key, for 1 row, amount 5: "B" (1 row, amount 5).\nThe totals are not complete' in text
    shop.run("d2", [(3, "B", 7)])
    assert server.take() == {}
    shop.run("d3", [(4, "B", 1), (5, "Cx", 100)])
    assert '1 new key, for 1 row, amount 100: "Cx"' in server.take()["all"][0]
    assert "Cx" not in STATE.read_text()
    shop.products(["A", "B", "Cx"])
    shop.run("d4", [])
    shop.run("d5", [(6, "A", 1)])
    assert server.take()["all"] == [
        "ordeq-integrity: sell, partition d4\nAll is well again.\nThe totals are complete: 4 partitions.\nRun ID"
    ]


@in_process
def test_a_late_merge_is_reported_once_and_then_that_all_is_well(server):
    shop = Shop("merge")
    for day in ("d1", "d2", "d3", "d1", "d2", "d3"):
        shop.run(day, [(1, "A", 1)])
    problem, recovery = server.take()["all"]
    assert "saved older rows over those of d2, d3" in problem
    assert "partition d3\nAll is well again." in recovery


@pytest.mark.parametrize("history", [True, False])
@in_process
def test_all_is_not_well_until_the_stopped_partition_has_run(server, history):
    shop = Shop(**STRICT)
    for _ in range(2):
        with pytest.raises(IntegrityError):
            shop.run("d1", DAY_1, history=history)
    shop.products("AB")
    shop.run("d2", [(3, "A", 1)], history=history)
    (text,) = server.take()["all"]
    assert "orders_product failed. Orphans: 1 row, amount 5." in text
    assert '"B"' in text
    shop.run("d1", history=history)
    assert "All is well again" in server.take()["all"][0]


@in_process
def test_owed_rows_without_a_key_are_reported(server):
    shop = Shop(nulls="fail")
    shop.run("d1", [(1, "A", 10), (2, None, 5)])
    shop.run("d2", [(3, "A", 10)])
    (text,) = server.take()["all"]
    assert "orders_product has set aside 1 row.\nThe totals are not complete" in text


@in_process
def test_tolerated_orphans_are_reported_once(server):
    load(["A", "B"])
    load(["A", "B"])
    assert len(server.take()["all"]) == 1
    load(["A"])
    assert "All is well again" in server.take()["all"][0]


@in_process
def test_crashes_and_refusals_are_reported_without_their_error_texts(server):
    shop = Shop()
    with pytest.raises(ValueError, match="a cell"):
        shop.run("d1", DAY_1[:1], before_save=lambda: int("a cell"))
    with pytest.raises(CrashError):
        shop.run("d1", before_save=crash)
    with pytest.raises(DeclarationError):
        shop.run("d2", [], no_such_option=1)
    shop.run("d1")
    crashed, refused, recovered = server.take()["all"]
    assert "The run crashed in sell." in crashed
    assert "a cell" not in crashed
    assert "The run was refused: there is no option no_such_option" in refused
    assert "\nIt runs again, but these were refused and have not run since: d2.\n" in recovered


@in_process
def test_a_refusal_for_want_of_a_folder_is_reported_and_creates_none(server):
    STATE.parents[1].rmdir()
    with pytest.raises(DeclarationError, match="folder that lasts"):
        Shop().run("d1", DAY_1)
    assert "refused" in server.take()["all"][0]
    assert not STATE.parents[1].exists()


@in_process
def test_damaged_state_does_not_silence_alerts(server, caplog):
    STATE.parent.mkdir()
    STATE.write_text("{")
    load(["B"])
    assert "alerts.json is damaged" in caplog.text
    STATE.with_name("runs.json").write_text("{")
    with pytest.raises(DeclarationError, match="damaged"):
        load(["B"])
    assert ["refused" in text for text in server.take()["all"]] == [False, True]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (["shop", "", "always"], [{"Shop"}, {"typo", "None"}, {"Shop", "typo", "None"}]),
        (["shop", "other"], [{"Shop", "typo", "None"}, {"typo", "None"}]),
    ],
)
@in_process
def test_each_recipient_gets_one_message_with_its_own_checks(server, notify, caplog, tags, expected):
    Path("notify.conf").write_text("".join(f"{tag}={server.url(f'to{tag}')}\n" for tag in tags))
    notify("notify.conf")
    load(["B"], owners=["Shop", "typo", None])
    received = server.take()
    assert [[set(re.findall(r"of_(\w+)", text)) for text in received[f"to{tag}"]] for tag in tags] == [
        [each] for each in expected
    ]
    assert "no URL has the tag typo" in caplog.text


def test_the_next_run_sends_what_failed_and_no_url_is_shown(server, notify, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    notify(server.url(), server.url("hunter2"))
    server.down.add("hunter2")
    load(["Bx"])
    assert list(server.take()) == ["all"]
    assert "URL 2 (JSON) failed" in caplog.text
    stored = [path.read_bytes().decode("latin-1") for path in Path().rglob("*") if path.is_file()]
    assert not [text for text in (caplog.text, *capfd.readouterr(), *stored) if "hunter2" in text]
    server.down.clear()
    load(["A"])
    assert {name: ["Bx" in text for text in texts] for name, texts in server.take().items()} == {
        "all": [False],
        "hunter2": [True, False],
    }
    assert "Bx" not in STATE.read_text()


def test_an_endpoint_that_never_answers_holds_up_no_other(server, notify, caplog):
    notify(server.url("slow?rto=3600"), server.url())
    load(["B"])
    assert list(server.take()) == ["all"]
    assert "URL 1 (JSON) failed, or did not answer in time" in caplog.text


@pytest.mark.parametrize("setting", ["{good} nosuch://hunter2", "hunter2/token", "notify.conf"])
def test_a_mistaken_setting_is_explained_and_loses_nothing(server, notify, caplog, setting, request):
    Path("notify.conf").write_text(f"{server.url()}\nnosuch://hunter2\n")
    notify(setting.format(good=server.url()))
    load(["B"])
    assert "Give Apprise URLs, or the path" in caplog.text
    assert "hunter2" not in caplog.text
    notify(server.url(), server.url("corrected"))
    request.getfixturevalue("in_process")
    load(["B"])
    assert {name: len(texts) for name, texts in server.take().items()} == {"all": 1, "corrected": 1}


@in_process
def test_the_outbox_in_a_bucket_sends_each_alert_once(server, monkeypatch, tmp_path):
    pytest.importorskip("moto", reason="the tests on the oldest versions have no bucket")
    from werkzeug import Response

    from support.buckets import S3

    with S3().listening() as bucket:
        bucket.use_new_bucket(monkeypatch, tmp_path)
        server.down.add("all")
        load(["Bx"], partition="d1")
        assert (server.take(), b"Bx" in ResultsFolder().files.read("state/alerts.json")) == ({}, True)
        server.down.clear()
        load(["Bx"], partition="d2")
        load(["A"], partition="d3")
        reported, recovered = server.take()["all"]
        assert ('"Bx"' in reported, "All is well again" in recovered) == (True, True)
        assert b"Bx" not in ResultsFolder().files.read("state/alerts.json")

        bucket.meddle = lambda request: Response(status=403)
        with pytest.raises(DeclarationError, match="the store refused"):
            load(["A"], partition="d4")
        (refused,) = server.take()["all"]
        assert "The run was refused" in refused
    assert not STATE.exists()


def test_the_missing_extra_is_named(server, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "apprise", None)
    load(["A"])
    assert "needs the extra `notify`" in caplog.text


def test_simultaneous_runs_send_each_alert_once(server):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: load(["B"], owners=[name], partition=name), "xyz"))
    assert sorted(re.findall(r"of_(\w)", "".join(server.take()["all"]))) == ["x", "y", "z"]


@in_process
def test_keys_and_names_stay_text(server, notify):
    notify(server.url(), server.url("mattermost", "mmost"))
    keys = [
        "<!channel> <@U1> <at>x</at>",
        "@all #general ~town &#64;",
        "[a](http://b.example) 10.0.0.1",
        "/go\n*a*",
        "P-1.5",
    ]
    load(keys, partition="@here www.example.com")
    received = server.take()
    assert set(received) == {"all", "mattermost"}
    (chat,), (plain,) = received["mattermost"], received["all"]
    assert "partition (at)here www.example.com" in chat
    assert not re.search(r"[@<>*]|[#~&/]\w|\]\(|://|\w\.[a-z]|0\.0\.", chat.partition("lacks")[2])
    assert '"P-1.5"' in chat
    assert all(json.dumps(key) in plain for key in keys)


@in_process
def test_our_words_and_the_users_names_stay_readable_in_a_chat(server, notify):
    notify(server.url("mattermost", "mmost"))
    shop = Shop("merge")
    for day in ("2026-11-02/nl", "2026-11-03/nl", "2026-11-02/nl"):
        shop.run(day[:10], [(1, "A", 1)], name=day)
    (text,) = server.take()["mattermost"]
    assert "partition 2026-11-02/nl" in text
    assert "those of 2026-11-03/nl. To list the partitions to rerun: ordeq-integrity backlog --ready\n" in text


def test_ntfy_gets_every_alert_although_another_topic_is_dead(server, notify, caplog):
    notify(server.url("dead/live?mode=private", "ntfy"))
    server.down.add("dead")
    for key in "XYZ":
        load([key])
    assert [re.search(r'"(.)"', text)[1] for text in server.take()["live"]] == ["X", "Y", "Z"]
    assert "URL 1 (ntfy) failed" in caplog.text
    server.down.clear()
    load(["Z"])
    assert {topic: len(texts) for topic, texts in server.take().items()} == {"dead": 3}


def test_mail_reaches_the_live_address_once_and_keys_stay_text(mail, notify):
    notify(mail.url + "dead@shop.test,live@shop.test")
    keys = ["ann@shop.example", "<b>x</b>", "Z"]
    for key in keys:
        load([key], partition="2026-11-02/nl")
    messages = mail.received["live@shop.test"]
    assert {each["Subject"].partition(", ")[2] for each in messages} == {"partition 2026-11-02/nl"}
    # Apprise 1 sends HTML too.
    bodies = [each.get_body(["html", "plain"]) for each in messages]
    assert [re.search(r'"(.*?)"', html.unescape(each.get_content()))[1] for each in bodies] == keys
    assert bodies[1].get_content_subtype() == "plain" or "<b>" not in bodies[1].get_content()


def test_a_run_with_nothing_to_send_does_not_start_apprise(server, monkeypatch):
    started = []
    monkeypatch.setattr(subprocess, "run", lambda *arguments, **options: started.append(arguments))
    load(["A"])
    assert started == []


@in_process
def test_each_shop_is_told_about_its_own_recovery(server):
    shop = Shop()

    def run_day(name, rows):
        shop.run(name, rows)
        return [text.split("\n")[1] for text in server.take().get("all", [])]

    assert "lacks 1 new key" in run_day("2026-12-01_nl", DAY_1)[0]
    assert run_day("2026-12-01_be", [(7, "B", 1), (8, "A", 1)]) == ["orders_product has set aside 1 row."]
    assert run_day("2026-12-01_lu", [(9, "A", 1)]) == []
    shop.products("AB")
    assert run_day("2026-12-02_nl", [(3, "A", 1)]) == ["All is well again in the partitions *_nl."]
    assert run_day("2026-12-02_lu", [(10, "A", 1)]) == []
    assert run_day("2026-12-02_be", [(11, "A", 1)]) == ["All is well again in the partitions *_be."]


@in_process
def test_a_week_without_a_rate_is_no_missing_currency(server):
    payments = Input(pl.DataFrame({"currency": ["GBP"], "day": [date(2026, 12, 9)]}))
    rates = Input(pl.DataFrame({"currency": ["GBP"], "from": [date(2026, 12, 1)], "to": [date(2026, 12, 7)]}))
    key = ForeignKey(payments, rates, on="currency", at="day", valid_between=("from", "to"), on_orphans="quarantine")
    run(node(lambda rows: rows, inputs=payments, outputs=IO()), checks=key)
    assert 'has no row that is valid at the right time for 1 new key, for 1 row: "GBP"' in server.take()["all"][0]
    assert status()[0].problems[0].next_step.startswith("Add the missing periods")


@pytest.mark.parametrize("options", [{}, STRICT | {"on_orphans": "warn"}], ids=["owed", "let through"])
@in_process
def test_a_renamed_check_reports_only_new_keys(server, options):
    shop = Shop(**options)
    shop.run("d1", DAY_1, history=True)
    server.take()
    shop.check_name = "renamed"
    shop.run("d2", [(3, "B", 1), (4, "A", 1)], history=True)
    assert server.take() == {}
    shop.run("d3", [(5, "B", 1), (6, "C", 1)], history=True)
    assert "1 new key" in server.take()["all"][0]


def test_the_command_reports_a_program_that_cannot_start(server, project):
    project.write(SHOP | {"products.csv": "product_id\nP1\nP9\n", "shop/__init__.py": "import nothing_of_this_name"})
    assert project.cli("run", "-m", "shop").returncode == 2
    assert project.write({"shop/__init__.py": ""}).cli("run", "-m", "shop").returncode == 0
    refused, recovered = server.take()["all"]
    assert "refused: ModuleNotFoundError. Its log says more.\nRun ID" in refused
    assert "shop.nodes\nAll is well again" in recovered


def test_without_the_setting_nothing_is_imported_or_stored(project):
    done = project.write(SHOP).python("-X", "importtime", "-m", "ordeq_integrity", "run", "-m", "shop")
    assert done.returncode == 1
    assert not re.search(r"apprise|alerts\.", done.stderr)
    assert not STATE.exists()


@in_process
def test_keys_that_version_0_3_stored_and_reported_stay_known(server, project):
    """Its run records are left out, as if they had expired."""
    fixture = Path(__file__).with_name("released_0_3")
    shutil.copytree(fixture / "folder", "integrity-results", dirs_exist_ok=True)
    project.write({"kiosk.py": (fixture / "kiosk.py").read_text()})
    kiosk = importlib.import_module("kiosk")

    def listed():
        return [(each.key["k"], each.rows) for each in missing("fk").keys]

    assert listed() == [("X", 2), ("Y", 1)]
    result = kiosk.load("wed", "AX")
    assert (result.new_keys, result.open_keys, listed(), server.take()) == (0, 2, [("X", 3), ("Y", 1)], {})
    assert {str(each.first_seen.date()) for each in History().keys("fk")} == {"2027-01-02"}
    assert not list(Path("integrity-results/state").glob("missing-keys/*.json"))
    kiosk.load("thu", "AYZ")
    assert '1 new key, for 1 row: "Z"' in server.take()["all"][0]


@in_process
def test_a_refusal_stays_readable_in_a_chat_apart_from_what_it_quotes(server, notify):
    notify(server.url("mattermost", "mmost"))
    shop = Shop("append")
    shop.run("d1", DAY_1[:1], name="2026-11-02/nl")
    with pytest.raises(DeclarationError, match="appended") as refusal:
        shop.run("d1", name="2026-11-02/nl")
    assert f"The run was refused: {refusal.value}" in server.take()["mattermost"][0]
    with pytest.raises(DeclarationError):
        run(node(lambda: None), allow_unchecked=True, **{'"www.example.com"': 1})
    assert '"www(.)example(.)com"' in server.take()["mattermost"][0]

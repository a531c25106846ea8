"""A damaged or foreign file gives one line, is left alone, and hides nothing else."""

import json
from pathlib import Path

import pytest

from ordeq_integrity import DeclarationError, History, missing
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.run_files import find_run
from support.pipelines import Shop, latest_run

FOLDER = Path("integrity-results")


def two_runs():
    """Return the second one's record."""
    results = [Shop(on_orphans="warn").run(partition=day)[0] for day in ("mon", "tue")]
    return FOLDER / "runs" / results[1].run_id / "run.json"


def test_any_field_of_a_run_with_the_wrong_type_is_named():
    record = two_runs()
    sound = record.read_text()
    wrong = [(None, "orphan_count"), ("1", "orphan_count"), (True, "null_count"), ("good", "status"), (5, "checked_at")]
    wrong += [({"no such key": None}, "reasons"), ([None], "orphan_sample_rows"), ("k", "on"), ([1], "backlog")]
    for value, field in wrong:
        document = json.loads(sound)
        document["results"][0][field] = value
        record.write_text(json.dumps(document))
        with pytest.raises(DeclarationError, match=rf"^\S+run.json is damaged \(.* at `\$.{field}\b.*$"):
            latest_run()


@pytest.mark.parametrize(
    "content",
    ["", "\0" * 50, "null", "[" * 100_000, '{"version": "1"}', '{"version": 1}', '{"version": 2}'],
    ids=range(7),
)
def test_a_damaged_run_hides_no_other(content):
    two_runs().write_text(content)
    with pytest.raises(DeclarationError, match=r"^\S+run.json is (damaged|from a newer) .*$"):
        latest_run()
    assert find_run(ResultsFolder(), partition="mon").results[0].orphan_count == 1
    assert History().count() == 2


def test_the_command_gives_one_line_and_status_2(project):
    record = two_runs()
    record.write_text(record.read_text().replace('"orphan_count": 1', '"orphan_count": null'))
    done = project.cli("inspect")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_a_damaged_file_of_new_results_hides_no_other(caplog):
    two_runs()
    (damaged := FOLDER / "state/new-results/0.json").write_text("{")
    Shop([1]).run()
    assert (History().count(), caplog.text.count("0.json is damaged"), damaged.read_text()) == (3, 1, "{")


def test_a_damaged_file_of_keys_changes_no_verdict(caplog):
    two_runs()
    (damaged,) = (FOLDER / "state/orphan-keys").glob("*.json")
    damaged.write_text("{")
    (result,) = Shop(on_orphans="warn").run()
    assert (result.status, result.new_keys, History().count(), damaged.read_text()) == ("warn", None, 3, "{")
    assert "are not compared" in caplog.text
    with pytest.raises(OSError, match="is damaged"):
        History().keys("fk")


@pytest.mark.parametrize(
    "damage", [('"rows": [1]', '"rows": []'), ('"rows": [1]', '"rows": ["1"]'), ("[null]", '["x"]')]
)
def test_a_damaged_file_of_missing_keys_changes_no_verdict(damage, caplog):
    two_runs()
    (damaged,) = (FOLDER / "state/orphan-keys").glob("*.json")
    damaged.write_text(damaged.read_text().replace(*damage))
    assert Shop(on_orphans="warn").run()[0].status == "warn"
    assert "were not recorded" in caplog.text
    with pytest.raises(OSError, match="is damaged"):
        missing("fk")


@pytest.mark.parametrize("content", ['{"accuracy": 0.9}', '{"version": 1, "results": [{"name": "a"}]}', "[1]", "text"])
@pytest.mark.parametrize("was_used", [False, True])
def test_a_results_file_of_the_users_own_is_neither_read_nor_replaced(content, was_used):
    Shop([1]).run() if was_used else FOLDER.mkdir()
    (own := FOLDER / "results.json").write_text(content)
    if not was_used:
        with pytest.raises(DeclarationError, match="no results in"):
            latest_run()
    (result,) = Shop([1]).run()
    assert (own.read_text(), latest_run().id) == (content, result.run_id)
    assert len(list((FOLDER / "runs").iterdir())) == 1 + was_used


def test_a_file_that_windows_holds_open_is_tried_again_and_then_named(monkeypatch):
    refusals, replace, files = [PermissionError(13, "Access is denied")] * 2, Path.replace, ResultsFolder().files

    def replace_as_on_windows(path, target):
        if refusals:
            raise refusals.pop()
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", replace_as_on_windows)
    monkeypatch.setattr("ordeq_integrity.store.files._RETRY_PAUSES", (0, 0))
    files.write("report.html", b"first")
    refusals += [PermissionError(13, "Access is denied")] * 3
    with pytest.raises(OSError, match=r"report\.html is open in another program"):
        files.write("report.html", b"second")
    assert [path.read_bytes() for path in FOLDER.iterdir()] == [b"first"]

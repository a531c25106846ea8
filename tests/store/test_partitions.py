"""The order of partitions, and the failures that stay with them until the same work is done well."""

import random
from pathlib import Path

import pytest

from ordeq_integrity import DeclarationError, IntegrityError, missing, status
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run, RunOutput
from ordeq_integrity.store import run_index
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.partitions import clear_failures, list_partitions
from ordeq_integrity.store.recorder import Recorder
from support.effort import cases
from support.pipelines import Shop


def tables(letters):
    return [TableId(location=letter) for letter in letters]


def record(partition, ending="passed", outputs="", checks="", kind="pipeline", mode="overwrite"):
    """Each letter of `outputs` and `checks` is one of them."""
    results = [Result(name=name, status="pass") for name in checks]
    planned = [RunOutput(table=table, mode=mode) for table in tables(outputs)]
    run = Run.new(kind=kind, partition=partition and Partition(partition), outputs=planned, results=results)
    recorder = Recorder(ResultsFolder(), run)
    if ending == "passed":
        recorder.begin_saving(tables(outputs), write_now=False)
    if ending != "unfinished":
        recorder.end(ending)
    return recorder


def delete_index():
    for name in ("state/runs.json", "has-run-index"):
        Path("integrity-results", name).unlink()


def endings():
    return {each.name: [failure.ending for failure in each.failures] for each in list_partitions(ResultsFolder())}


def test_partitions_are_ordered_by_their_first_runs():
    first = record("tue", outputs="a")
    record("mon", "crashed", outputs="a")
    record("wed", "refused", outputs="a")
    record("thu", kind="command")
    record("fri", outputs="b")
    record(None, outputs="a")
    again = record("tue").partition_order
    assert (again.own.first_run, again.later(tables("a"))) == (first.run.id, ["mon"])
    assert record("mon").partition_order.later(tables("a")) == []
    assert list(endings()) == ["tue", "mon", "fri", None]


@pytest.mark.parametrize("partition", ["mon", None])
@pytest.mark.parametrize("ending", ["stopped", "crashed", "unfinished"])
def test_a_failure_stays_until_good_runs_have_covered_its_outputs(partition, ending, monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    for _ in range(3):
        record(partition, ending, outputs="ab")
    record(partition, "refused", outputs="ab")
    record("tue", outputs="ab")
    for outputs in ("x", "a", "a"):
        record(partition, outputs=outputs)
        assert endings()[partition] == [ending]
    record(partition, outputs="bc")
    assert not endings().get(partition)


def test_a_good_run_that_began_earlier_clears_nothing():
    slow = record("mon", "unfinished", outputs="a")
    record("mon", "crashed", outputs="a")
    slow.end("passed")
    assert endings() == {"mon": ["crashed"]}


def test_a_failure_without_outputs_is_cleared_by_a_run_that_shares_a_check():
    record("mon", "crashed", checks="fg")
    record("mon", checks="x")
    assert endings() == {"mon": ["crashed"]}
    record("mon", checks="gx")
    assert endings() == {"mon": []}


def test_a_stopped_pipeline_is_listed_without_history_and_can_be_cleared_by_hand():
    with pytest.raises(IntegrityError) as stopped:
        Shop().run(partition="mon", history=False)
    (failure,) = clear_failures(ResultsFolder(), "mon")
    assert (failure.run_id, failure.ending, failure.ended_by) == (stopped.value.results[0].run_id, "stopped", ["fk"])
    assert endings() == {"mon": []}
    assert clear_failures(ResultsFolder(), "never") == []


def test_partitions_in_pages_behave_like_recent_ones(monkeypatch):
    monkeypatch.setattr(run_index, "_MOST_RECENT", 3)
    monkeypatch.setattr(run_index, "_PAGE_SIZE", 4)
    chance, expected = random.Random(1), {}
    for _ in range(cases(60, 150)):
        name, ending = str(chance.randrange(30)), chance.choice(["passed", "crashed", "refused"])
        order = record(name, ending, outputs="a").partition_order
        assert order.later(tables("a")) == (
            list(expected)[list(expected).index(name) + 1 :] if name in expected else []
        )
        if ending != "refused":
            expected[name] = [ending] if ending == "crashed" else []
    assert list(endings().items()) == list(expected.items())


@pytest.mark.parametrize("content", [b"\0" * 20, b"[]", b'{"version": 1, "partitions": {"recent": [{"name": 5}]}}'])
def test_a_damaged_index_stops_a_run_with_one_line_and_can_be_rebuilt(content):
    record("mon", "crashed")
    Path("integrity-results/state/runs.json").write_bytes(content)
    with pytest.raises(DeclarationError, match=r"^\S+runs.json is damaged .*rebuilt.*$"):
        record("tue")
    delete_index()
    assert endings() == {"mon": ["crashed"]}


def test_a_lost_index_is_not_rebuilt_silently(monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "0")
    record("mon", "crashed")
    record("tue")
    Path("integrity-results/state/runs.json").unlink()
    for action in (status, lambda: record("wed")):
        with pytest.raises(DeclarationError, match=r"^\S+runs.json is missing; .* delete \S+has-run-index; .*$"):
            action()
    Path("integrity-results/has-run-index").unlink()
    assert endings() == {"tue": []}
    record("wed")
    assert Path("integrity-results/has-run-index").exists()


def test_a_rebuilt_index_knows_which_partitions_were_overwritten():
    for partition, ending in [("mon", "stopped"), ("tue", "passed"), ("mon", "passed")]:
        record(partition, ending, outputs="a", mode="merge")
    assert endings() == {"mon": [], "tue": ["overwritten"]}
    delete_index()
    assert endings() == {"mon": [], "tue": ["overwritten"]}


def test_a_rebuilt_index_knows_which_checks_have_missing_keys():
    Shop(on_orphans="warn").run()
    delete_index()
    Shop([1], on_orphans="warn").run()
    assert list(missing("fk")) == []


def test_the_order_is_never_guessed():
    Path("integrity-results").write_text("a file")
    with pytest.raises(DeclarationError, match="order of the partitions"):
        _ = record("mon").partition_order


def test_a_folder_knows_whether_it_was_named_and_whether_it_exists(monkeypatch):
    assert (ResultsFolder().is_default, ResultsFolder().exists()) == (True, False)
    assert (ResultsFolder(".").is_default, ResultsFolder(".").exists()) == (False, True)
    monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", "prod")
    assert (ResultsFolder().is_default, ResultsFolder("prod", is_default=True).is_default) == (False, True)

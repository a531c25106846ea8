"""Known orphans: old ones are accepted, and new ones still fail."""

from pathlib import Path

import polars as pl
import pytest
from ordeq import IO, Input
from ordeq_polars import PolarsEagerCSV

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, check, run
from support.backlog import command
from support.pipelines import Shop, passing_on, saved_orphans

FILE = Path("known.csv")


def result_of(child, parent, partition=None, **options):
    child = Input(child)
    try:
        return run(
            passing_on(child, IO()),
            checks=ForeignKey(child, Input(parent), **{"on": "k", "name": "fk", "known": FILE} | options),
            partition=partition,
        )[0]
    except IntegrityError as error:
        return error.results[0]


def test_accepting_turns_a_failure_into_a_pass_and_a_new_key_fails_again(engine, project):
    old, parent = ["b", "=x", None, "b", "ok"], engine(k=["ok"])
    assert result_of(engine(k=old), parent).status == "fail"
    assert project.json("accept", "fk")["rows"] == 4
    assert FILE.read_text() == "k,_rows\n,1\n'=x,1\nb,2\n"
    passed = result_of(engine(k=old), parent)
    assert (passed.status, passed.known_count, passed.orphan_count) == ("pass", 4, 0)
    assert (passed.open_keys, passed.gone_keys) == (3, 0)
    assert set(saved_orphans("fk")["_reason"]) == {"known"}
    assert result_of(engine(k=[*old, "new"]), parent).orphan_sample == [{"k": "new"}]
    assert result_of(engine(k=[*old, "b"]), parent).orphan_sample_rows == [3]


def test_accepting_again_drops_healed_keys_and_keeps_a_blank_limit(project):
    FILE.write_text("k;_rows;note\n7;1;healed\n8;;any number\n")
    assert result_of(pl.DataFrame({"k": [7, 8, 8, 10, 9]}), pl.DataFrame({"k": [7]})).known_count == 2
    project.cli("accept", "fk")
    assert FILE.read_text() == "k,_rows,note\n8,,any number\n9,1,\n10,1,\n"


def test_known_rows_are_repaired_but_owe_nothing():
    FILE.write_text("k,_rows\n9,1\n")
    shop = Shop(known=FILE, on_orphans="quarantine")
    (result,) = shop.run()
    assert (result.status, result.backlog_count) == ("pass", 0)
    assert shop.ran[0]["k"].to_list() == [1]


@pytest.mark.parametrize(("content", "said"), [("k\n9\n", 'no column "_rows"'), ("k,_rows\n9,many\n", '"many"')])
def test_a_mistaken_file_is_an_error(content, said):
    FILE.write_text(content)
    with pytest.raises(DeclarationError, match=said):
        check(pl.DataFrame({"k": [9]}), pl.DataFrame({"k": [1]}), on="k", known=FILE)


def test_accept_needs_the_option(project):
    Shop(on_orphans="warn").run()
    done = project.cli("accept", "fk")
    assert done.returncode == 2
    assert 'give it known="' in done.stderr


@pytest.mark.parametrize("row_key", [None, "id"])
def test_rows_counts_different_rows_over_all_partitions(engine, row_key):
    def day(name, ids):
        child = engine(id=[0, *ids], k=["ok", *["X"] * len(ids)])
        return result_of(child, engine(k=["ok"]), name, row_key=row_key).status

    assert day("d0", [1]) == "fail"
    command("accept", "fk")
    assert [day("d1", [2]), day("d1", []), day("d2", [1]), day("d0", [1])] == ["fail", "pass", "pass", "pass"]
    assert (day("d3", [3]), day("d0", [1])) == ("fail", "pass")
    command("accept", "fk", "--partition", "d3")
    assert FILE.read_text() == "k,_rows\nX,2\n"
    assert [day("d3", [3]), day("d4", [1, 3]), day("d5", [4])] == ["pass", "pass", "fail"]


def test_accepting_from_one_partition_keeps_the_other_keys():
    FILE.write_text("note,k,_rows\n'=old shop,7,3\n,8,5\n")
    result_of(pl.DataFrame({"k": [1, 8, 9]}), pl.DataFrame({"k": [1]}), "d2")
    command("accept", "fk")
    assert FILE.read_text() == "k,_rows,note\n7,3,'=old shop\n8,5,\n9,1,\n"


@pytest.mark.parametrize(("file_of_lu", "expected"), [("lu.csv", "fail"), ("nl.csv", "pass")])
def test_rows_of_two_series_count_apart_unless_they_are_in_the_same_table(file_of_lu, expected):
    def day(name, file):
        Path(file).write_text("id,k\n1,X\n2,ok\n")
        child = PolarsEagerCSV(path=file)
        key = ForeignKey(child, Input(pl.DataFrame({"k": ["ok"]})), on="k", name="fk", known=FILE, row_key="id")
        try:
            return run(passing_on(child, IO()), checks=key, partition=name)[0].status
        except IntegrityError:
            return "fail"

    FILE.write_text("k,_rows\nX,1\n")
    assert [day("2026-12-01/nl", "nl.csv"), day("2026-12-01/lu", file_of_lu)] == ["pass", expected]

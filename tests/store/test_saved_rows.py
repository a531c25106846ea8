"""The orphan files and results.json."""

import csv
import json
import re
import subprocess
from datetime import timedelta
from pathlib import Path

import duckdb
import polars as pl
import pytest
from ordeq import IO, Input

from ordeq_integrity import ForeignKey, IntegrityError, run
from support.pipelines import Shop, passing_on, saved_orphans


def saved(child, parent=None, **options):
    child, parent = Input(child), Input(pl.DataFrame({"k": [1]}) if parent is None else parent)
    run(
        passing_on(child, IO()),
        checks=ForeignKey(child, parent, **{"on": "k", "name": "fk", "on_orphans": "warn"} | options),
    )
    return read("orphans/fk.csv")


def read(name):
    with Path("integrity-results", name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_every_orphan_is_saved_in_the_childs_order(engine):
    rows = saved(engine(k=list(range(202, 0, -1))), engine(k=[1]))[1:]
    keys = [int(row[0]) for row in rows]
    assert (keys if engine.has_order else sorted(keys, reverse=True)) == list(range(202, 1, -1))


def test_after_a_pass_the_file_has_only_its_header():
    with pytest.raises(IntegrityError):
        Shop().run()
    Shop(keys=[1]).run()
    assert read("orphans/fk.csv") == [["k", "_row", "_reason"]]


def test_nested_and_unusual_values():
    child = pl.DataFrame({"k": [9], "tags": [["a", None]], "s": [{"b": b"\x01"}], "b": [b"\xff"], "d": [timedelta(1)]})
    assert saved(child)[1][1:5] == ['["a",null]', '{"b":"01"}', "ff", "P1D"]


def test_duckdb_types_that_polars_lacks():
    child = duckdb.connect().sql("select 9 k, interval 1 month i, map{1: 2} m, '12:00:00+01'::timetz t")
    assert saved(child)[1][1:4] == ["1 month", '[{"key":1,"value":2}]', "12:00:00+01"]


def test_formulas_are_escaped_reversibly_and_numbers_are_not():
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "''-5", "-5\n=1"]
    plain = ["-5", "+1.5e3", "'quoted", "a=b", 'say "hi", ok']
    header, *rows = saved(pl.DataFrame({"k": 9, "=name": formulas + plain}))
    assert (header[1], [row[1] for row in rows]) == ("'=name", [f"'{text}" for text in formulas] + plain)
    assert [re.sub(r"^'(?='*([\t\r]|\s*[=+\-@]))", "", row[1]) for row in rows] == formulas + plain


def test_a_childs_own_row_column_is_kept():
    assert saved(pl.DataFrame({"k": [9], "_row": ["x"]})) == [
        ["k", "_row", "__row", "_reason"],
        ["9", "x", "1", "no such key"],
    ]


def test_rows_behind_other_findings_get_their_own_files_until_they_are_fixed():
    child = pl.DataFrame({"k": [1]})
    with pytest.raises(IntegrityError):
        saved(child, pl.DataFrame({"k": [1, 2, 1], "name": list("abc")}), min_child_count=1)
    assert read("duplicates/fk.csv") == [["k", "name", "_row"], ["1", "a", "1"], ["1", "c", "3"]]
    assert read("cardinality/fk.csv") == [["k", "_child_count", "_reason"], ["2", "0", "too few children"]]
    saved(child, min_child_count=1)
    assert [path.parent.name for path in Path("integrity-results").glob("*/*.csv")] == ["orphans"]


@pytest.mark.parametrize("name", ["../../outside", "a/b:c*", "é" * 300])
def test_any_name_stays_inside_the_folder(name):
    (result,) = Shop(name=name, on_orphans="warn").run()
    assert list(Path("integrity-results/runs", result.run_id, "orphans").absolute().iterdir()) == [result.orphans_path]


def test_results_json_holds_the_latest_run():
    results = Shop(max_orphan_count=1).run()
    document = json.loads(Path("integrity-results/results.json").read_text())
    assert document == {"version": 1, "results": [results[0].to_dict()]}
    assert (results[0].status, saved_orphans("fk").height) == ("pass", 1)


@pytest.mark.parametrize("folder", ["results", "."])
def test_the_folder_hides_its_own_files_from_git_and_no_others(folder):
    subprocess.run(["git", "init", "-q"], check=True)
    Shop(keys=[1]).run(output_dir=folder)
    untracked = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], text=True)
    assert untracked.split() == ["orders.csv", "products.csv", "total.csv"]


def test_infinite_dates_and_huge_integers_from_duckdb():
    child = duckdb.connect().sql(f"select 9 k, 'infinity'::date d, '-infinity'::timestamp t, {2**127 - 1}::hugeint h")
    assert saved(child)[1][1:4] == ["infinity", "'-infinity", str(2**127 - 1)]


@pytest.mark.spark
def test_intervals_from_spark(spark):
    assert "1" in saved(spark.sql("select 9 k, interval 1 month a, make_interval(0, 1) b"))[1][2]


def test_times_keep_their_form():
    child = pl.select(
        k=9, d=pl.date(2026, 1, 2), t=pl.datetime(2026, 1, 2, 3), z=pl.datetime(2026, 1, 2, time_zone="UTC")
    )
    assert saved(child)[1][1:4] == child.write_csv().split()[1].split(",")[1:]


def test_duplicates_of_the_second_parent_are_saved_as_the_seconds():
    child, first, second = (Input(pl.DataFrame({"k": keys})) for keys in ([1], [1], [2, 2]))
    with pytest.raises(IntegrityError):
        run(passing_on(child, IO()), checks=ForeignKey(child, [first, second], on="k", name="fk"))
    assert [path.name for path in Path("integrity-results/duplicates").iterdir()] == ["fk~2.csv"]

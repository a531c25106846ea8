"""Series share nothing, and a run does not carry rows to a new place by itself."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest
from ordeq import IO, Input, Output, node
from ordeq_polars import PolarsEagerParquet

from ordeq_integrity import DeclarationError, ForeignKey, run, status
from ordeq_integrity.result.message import describe
from support.backlog import REPLAY, CrashError, Sales, Shop, answer, command, crash, orders, owed

DAY_1 = [(1, "A", 10), (2, "B", 500)]


def load(name, rows, products, output, *, meanwhile=list, io=None, **options):
    def sell(rows):
        meanwhile()
        return rows

    source = Input(rows if isinstance(rows, pl.DataFrame) else orders(*rows))
    key = ForeignKey(
        source, Input(pl.DataFrame({"product": list(products)})), on="product", name="fk", **REPLAY | options
    )
    return run(node(sell, inputs=source, outputs=output), checks=key, partition=name, io=io and {output: io})[0]


def total(path):
    return pl.read_parquet(path)["amount"].sum()


def follow(error, after):
    return command(*shlex.split(re.search(f"{after} ordeq-integrity (.*)", str(error.value))[1]))


@pytest.mark.parametrize("mode", ["append", "merge"])
@pytest.mark.parametrize("order_of_lu", [2, 3])
def test_each_shop_gets_its_own_late_rows(mode, order_of_lu):
    nl, lu = Sales("nl.parquet", mode), Sales("lu.parquet", mode)
    load("2026-12-01/nl", DAY_1, "A", nl)
    result = load("2026-12-02/lu", [(order_of_lu, "A", 7)], "AB", lu, max_owed=0)
    assert (result.status, total(lu.path), owed()) == ("pass", 7, {"2026-12-01/nl": 1})
    load("2026-12-03/lu", [], "AB", lu)
    load("2026-12-02/nl", [], "AB", nl)
    assert (total(nl.path), total(lu.path), command("status").status) == (510, 7, 0)


def test_a_late_merge_makes_only_its_own_series_incomplete():
    shop = Shop("merge")
    for number, name in enumerate(
        ["2026-12-01_nl", "2026-12-01_lu", "2026-12-02_nl", "2026-12-02_lu", "2026-12-01_nl"]
    ):
        shop.run(name, [(number % 4, "A", 1)])
    assert answer("backlog", "--ready") == ["2026-12-02_nl"]


@pytest.mark.parametrize("are_two_rows", [False, True])
def test_a_row_key_that_two_series_merge_into_one_table_stops_the_run(are_two_rows):
    sales, of_lu = Sales("sales.parquet", "merge"), orders((2, "A", 7)).with_columns(shop=pl.lit("lu"))
    load("2026-12-01/nl", orders(*DAY_1).with_columns(shop=pl.lit("nl")), "A", sales)
    with pytest.raises(DeclarationError, match=r'id 2 is owed by partition "2026-12-01/nl".*tells them apart') as error:
        load("2026-12-01/lu", of_lu, "A", sales)
    if not are_two_rows:
        assert follow(error, "for its parent:").status == 0
    load("2026-12-01/lu", of_lu, "A", sales, row_key=["shop", "id"] if are_two_rows else "id")
    assert (total(sales.path), len(owed())) == (17, are_two_rows)


@pytest.mark.parametrize(
    "names", [("2026-12-9", "2026-12-10"), ("2026-W05", "2026-W06"), ("batch-200104", "batch-200099")]
)
def test_rows_are_replayed_however_the_time_is_written(names):
    shop = Shop()
    shop.run(names[0], DAY_1)
    shop.products("AB")
    assert shop.run(names[1], []).replayed_count == 1
    assert {each.state for each in (*status(month="2026-05"), *status(month="2001-04"))} == {"not run"}


def test_a_fixed_folder_may_have_the_date_of_a_day():
    Path("2026-12-01").mkdir()
    for day, rows, products in [("2026-12-01", DAY_1, "A"), ("2026-12-02", [], "AB"), ("2026-12-01", DAY_1, "AB")]:
        load(day, rows, products, PolarsEagerParquet(path=f"2026-12-01/out_{day}.parquet"))
    assert (total("2026-12-01/out_*"), owed()) == (510, {})


@dataclass(frozen=True)
class ByNumbers(Output):
    root: str
    name: str
    year: int
    month: int
    day: int

    def save(self, rows):
        rows.write_parquet(f"sales_{self.year}_{self.month}_{self.day}.parquet")


def test_an_output_may_have_a_field_for_each_number_of_the_date():
    load("2026-12-31", DAY_1, "A", ByNumbers("lake", "sales", 2026, 12, 31))
    assert load("2027-01-01", [], "AB", ByNumbers("lake", "sales", 2027, 1, 1)).replayed_count == 1


@dataclass(frozen=True)
class ByTime(Output):
    root: str
    name: str
    period: str

    def save(self, rows):
        rows.write_parquet(f"sales_{self.period}.parquet")


@pytest.mark.parametrize("length", [len("2026-12"), len("2026-12-31")])
def test_an_output_may_have_a_field_with_the_day_or_the_month(length):
    load("shop7/2026-12-31", DAY_1, "A", ByTime("lake", "sales", "2026-12-31"[:length]))
    assert load("shop7/2027-01-01", [], "AB", ByTime("lake", "sales", "2027-01-01"[:length])).replayed_count == 1


def test_rows_that_a_test_owes_can_be_dropped():
    real = Sales("sales.parquet", "append")
    load("2026-01-01", DAY_1, "A", real, io=Sales("test.parquet", "append"))
    with pytest.raises(DeclarationError, match="rows of a test") as error:
        load("2026-12-02", [(3, "A", 1)], "AB", real)
    assert follow(error, "drop them:").status == 0
    load("2026-12-02", [(3, "A", 1)], "AB", real)
    assert (total(real.path), owed()) == (1, {})


def test_a_log_beside_a_merge_does_not_bring_back_an_old_version():
    def day(name, rows, products):
        source = Input(orders(*rows).with_columns(version=int(name[-1])))
        parent = Input(pl.DataFrame({"product": list(products)}))
        outputs = [Sales("sales.parquet", "merge"), Sales("log.parquet", "append")]
        key = ForeignKey(source, parent, on="product", name="fk", row_version="version", **REPLAY)
        sell = node(lambda rows: (rows, rows), inputs=source, outputs=outputs)
        run(sell, checks=key, partition=name, safe_to_rerun=outputs[1:])

    day("2026-12-01", DAY_1, "A")
    day("2026-12-03", [(3, "A", 1)], "AB")
    day("2026-12-02", [(2, "B", 600)], "AB")
    day("2026-12-03", [(3, "A", 1)], "AB")
    assert (total("sales.parquet"), command("status").status) == (611, 0)


def test_a_resource_names_an_output_whose_path_changes_by_itself():
    def day(name, rows, products, stamp):
        return load(name, rows, products, PolarsEagerParquet(path=f"sales_{stamp}.parquet") @ "sales")

    day("d1", DAY_1, "A", "a8f3")
    assert day("d2", [], "AB", "77c0").replayed_count == 1


class Sink(Output):
    def save(self, rows):
        Path("received").write_text(str(rows["id"].to_list()))


@pytest.mark.parametrize("real", [Sales("sales.parquet", "append"), Sink()], ids=["file", "no location"])
@pytest.mark.parametrize("swapped", [Sales("test.parquet", "append"), Sink(), IO()], ids=["file", "sink", "memory"])
def test_a_test_with_swapped_outputs_gets_no_real_rows_and_leaves_no_trace(real, swapped):
    load("2026-12-01", DAY_1, "A", real)
    with pytest.raises(DeclarationError, match="Give a test its own ORDEQ_INTEGRITY_OUT"):
        load("2030-01-01", [(3, "A", 1)], "AB", real, io=swapped, meanwhile=crash)
    assert [(each.partition, each.rows) for each in status()] == [("2026-12-01", 1)]
    assert load("2026-12-02", [], "AB", real).replayed_count == 1


@pytest.mark.parametrize("has_moved_rows", [False, True])
def test_one_command_confirms_that_an_output_has_moved(has_moved_rows):
    old, new = Sales("old.parquet", "append"), Sales("new.parquet", "append")
    load("d1", DAY_1, "A", old)
    load("d2", [], "AB" if has_moved_rows else "A", old)
    with pytest.raises(CrashError):
        load("d3", [(3, "A", 1)], "A", old, meanwhile=crash)
    Path(old.path).rename(new.path)
    with pytest.raises(DeclarationError, match=r"at \S+old.parquet, but this run saves it at \S+new.parquet") as error:
        load("d3", [(3, "A", 1)], "AB", new)
    assert "Now run d3 again" in follow(error, "If it has moved, run:").stdout
    assert follow(error, "If it has moved, run:").status == 2
    load("d3", [(3, "A", 1)], "AB", new)
    assert (total(new.path), command("status").status) == (511, 0)
    with pytest.raises(DeclarationError, match="may already have been appended"):
        load("d1", DAY_1, "AB", new)


def test_an_output_with_no_rows_in_the_backlog_moves_freely_but_its_failure_stays():
    with pytest.raises(CrashError):
        load("d1", DAY_1, "AB", Sales("old.parquet", "overwrite"), meanwhile=crash)
    load("d1", DAY_1, "AB", Sales("new.parquet", "overwrite"))
    assert "crashed in sell, and since saved only in another place" in command("status").stdout
    assert answer("backlog", "--ready") == []


def test_the_advice_for_a_line_whose_order_was_appended_works():
    def day(name, lines, products, **options):
        rows = Input(orders(*lines).with_columns(order=pl.lit(name)))
        keys = [
            ForeignKey(rows, Input(pl.DataFrame({"product": list(products)})), on="product", name="product", **REPLAY),
            ForeignKey(rows, Input(pl.DataFrame({"order": [name]})), on="order", name="order"),
        ]
        sales = Sales("sales.parquet", "append")
        return run(node(lambda rows: rows, inputs=rows, outputs=sales), checks=keys, partition=name, **options)[0]

    day("d1", DAY_1, "A")
    said = describe(day("d2", [(3, "A", 1)], "AB"))
    assert "Delete the rows that this partition wrote there, and run it again with --safe-to-rerun sales" in said
    pl.read_parquet("sales.parquet").filter(id=3).write_parquet("sales.parquet")
    day("d1", DAY_1, "AB", safe_to_rerun="sales")
    assert (total("sales.parquet"), command("status").status) == (511, 0)

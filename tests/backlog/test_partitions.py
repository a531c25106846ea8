"""A partition's name is not trusted: a rerun must load the same slice, and only the newest partition gets late rows."""

import os
import shlex
import sys
from pathlib import Path

import polars as pl
import pytest
from ordeq import Input, node
from ordeq_polars import PolarsEagerParquet, PolarsLazyParquet

from ordeq_integrity import DeclarationError, ForeignKey, run
from ordeq_integrity.result.message import describe
from support.backlog import REPLAY, Shop, command, orders, owed
from support.engines import load, to_polars

DAY_1 = [(1, "A", 10), (2, "B", 5)]
BY_VALUE = {"row_key": None, "replay": False}


@pytest.mark.parametrize("options", [{}, BY_VALUE])
@pytest.mark.parametrize(("rows", "said"), [([(3, "A", 1)], "none of the rows"), ([], "no rows at all")])
def test_another_slice_under_the_name_of_an_owing_partition_stops(options, rows, said):
    shop = Shop(**options)
    shop.run("mon", DAY_1)
    with pytest.raises(DeclarationError, match=f"{said}.*Either the partition's name or the input is wrong"):
        shop.run("tue", rows, name="mon")
    assert (shop.total(), owed()) == (10, {"mon": 1})


@pytest.mark.parametrize("options", [{}, BY_VALUE])
@pytest.mark.parametrize("kept", [1, 60, 99])
def test_a_rerun_that_was_cut_short_does_not_erase_owed_rows(options, kept):
    shop, rows = Shop(**options), [*((number, "A", 1) for number in range(99)), (99, "B", 500)]
    shop.run("mon", rows)
    with pytest.raises(DeclarationError, match=f"has only {kept} of its 100 rows, and lacks 1 owed row"):
        shop.run("mon", rows[:kept])
    assert (shop.total(), owed()) == (99, {"mon": 1})
    assert shop.run("mon", rows[100 - kept :]).backlog_count == 1


@pytest.mark.parametrize(("options", "rows"), [({"snapshot": True}, DAY_1[:1]), ({}, [DAY_1[0], (3, "A", 1)])])
def test_owed_rows_that_leave_the_source_are_counted(options, rows):
    shop = Shop(**options)
    shop.run("mon", DAY_1)
    result = shop.run("mon", rows)
    assert (result.removed_count, owed()) == (1, {})
    assert "1 owed row no longer in orders_mon" in describe(result)


@pytest.mark.parametrize("day", ["mon", "tue"])
def test_a_partition_that_gave_or_received_rows_is_guarded_too_until_the_user_says_so(day):
    shop = Shop()
    shop.run("mon", DAY_1)
    shop.products("AB")
    shop.run("tue", [(3, "A", 1)])
    with pytest.raises(DeclarationError, match="none of the rows") as raised:
        shop.run(day, [(4, "A", 100)])
    assert command(*shlex.split(str(raised.value).partition("first: ordeq-integrity")[2].splitlines()[0])).status == 0
    if day == "mon":
        with pytest.raises(DeclarationError, match="Run tue again"):
            shop.run("mon")
        shop.run("tue")
    shop.run(day)
    assert (shop.total(), owed()) == ({"mon": 101, "tue": 115}[day], {})


def test_an_empty_day_that_received_rows_can_be_retried():
    shop = Shop()
    shop.run("mon", DAY_1)
    shop.products("AB")
    assert [shop.run("tue", rows).replayed_count for rows in ([], [], [(3, "A", 1)])] == [1, 1, 1]


def test_a_window_that_moves_on_is_the_same_slice():
    def window(start):
        return load(pl.select(k=pl.int_range(start, start + 9000)), pl.select(k=pl.int_range(1, 20_000)), "all")[0]

    assert window(0).backlog_count == 1
    assert window(3000).backlog_count == 0


def test_slices_are_compared_on_every_engine(engine):
    load(engine(k=[1, 9], note=["a", None]), engine(k=[1]), "d1")
    with pytest.raises(DeclarationError, match="none of the rows"):
        load(engine(k=[1, 9], note=["b", "c"]), engine(k=[1]), "d1")
    assert load(engine(k=[1, 9], note=["b", None], new=[1, 2]), engine(k=[1, 9]), "d1")[0].status == "pass"


def test_a_backfill_does_not_receive_a_later_row():
    shop = Shop()
    shop.run("oct", [(7, "A", 100)])
    shop.run("nov", DAY_1)
    shop.products("AB")
    backfill = shop.run("oct")
    assert (backfill.replayed_count, shop.total()) == (0, 110)
    assert "waits for the next new partition" in describe(backfill)
    assert command("backlog", "--ready").stdout == ""
    assert shop.run("dec", []).replayed_count == 1


@pytest.mark.parametrize("corrected", [False, True])
def test_a_row_that_where_would_filter_out_stays_owed(corrected):
    Path("orders").mkdir()
    everything, products = PolarsLazyParquet(path="orders/*.parquet"), PolarsEagerParquet(path="products.parquet")

    def day(name, rows, parents):
        orders(*rows).with_columns(day=pl.lit(name)).write_parquet(f"orders/{name}.parquet")
        Shop().products(parents)
        key = ForeignKey(everything, products, on="product", name="fk", where=pl.col("day") == name, **REPLAY)
        sales = PolarsEagerParquet(path=f"sales_{name}.parquet")
        today = node(lambda rows: rows.filter(day=name).drop("day").collect(), inputs=everything, outputs=sales)
        return run(today, checks=key, partition=name)[0]

    day("d1", DAY_1, "A")
    first = [(1, "A", 10), (2, "B", 5 + corrected)]
    orders(*first).with_columns(day=pl.lit("d1")).write_parquet("orders/d1.parquet")
    assert "1 row of d1 now has a parent, but cannot be replayed (the where" in describe(day("d2", [(3, "A", 1)], "AB"))
    assert command("backlog", "--ready").stdout == "d1\n"
    assert day("d1", first, "AB").status == "pass"
    assert Shop().total() == 16 + corrected


@pytest.mark.parametrize("launch", [False, True])
def test_the_default_folder_is_not_created_for_a_backlog(launch, project):
    Path("integrity-results").rmdir()
    shop = Shop()
    orders(*DAY_1).write_parquet("orders_d1.parquet")
    if launch:
        project.write({"job.py": "from support.backlog import Shop\nShop().run('d1')"})
        done = project.cli("run", "job.py", env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
        assert (done.returncode, "mkdir integrity-results" in done.stderr) == (2, True)
    else:
        with pytest.raises(DeclarationError, match="mkdir integrity-results"):
            shop.run("d1")
    assert not Path("integrity-results").exists()
    assert shop.run("d1", output_dir="named").backlog_count == 1


def test_a_first_backfill_of_an_earlier_date_is_not_the_newest():
    shop = Shop()
    shop.run("2026-11-02", [(1, "A", 10), (2, "B", 500)])
    assert shop.run("2026-11-01", [(2, "A", 5)]).backlog_count == 1
    shop.products("AB")
    assert shop.run("2026-10-15", [(3, "A", 1)]).replayed_count == 0
    assert shop.run("2026-11-03T02:00:00+00:00", []).replayed_count == 1


def test_each_slice_of_a_day_gets_its_own_late_rows():
    shop = Shop()
    shop.run("2026-12-03_be", DAY_1)
    shop.products("AB")
    assert [shop.run(f"2026-12-04_{country}", []).replayed_count for country in ("nl", "be")] == [0, 1]


def load_partitioned(day, child, parent, column):
    """Save each day's rows to one folder, in which a save replaces only the subfolders that it has rows for."""
    source = Input(child)
    key = ForeignKey(source, Input(parent), on="product", name="fk", **REPLAY)
    sales = PolarsEagerParquet(path="sales").with_save_options(partition_by=column)
    stamped = node(lambda rows: to_polars(rows).with_columns(loaded=pl.lit(day)), inputs=source, outputs=sales)
    return run(stamped, checks=key, partition=day)[0]


def test_replay_does_not_overwrite_an_earlier_part_of_a_partitioned_output(engine):
    def day(name, ids, products, parents):
        child = engine(id=ids, product=products, day=[name] * len(ids))
        return load_partitioned(name, child, engine(product=parents), "day")

    day("d1", [1, 2], ["A", "B"], ["A"])
    assert "would overwrite the rows in sales that have the same day" in describe(day("d2", [3], ["A"], ["A", "B"]))
    assert command("backlog", "--ready").stdout == "d1\n"
    day("d1", [1, 2], ["A", "B"], ["A", "B"])
    assert (sorted(pl.read_parquet("sales")["id"]), owed()) == ([1, 2, 3], {})


@pytest.mark.parametrize("column", ["loaded", ["loaded", "op"]])
def test_rows_are_replayed_into_an_output_that_is_partitioned_by_the_day_of_loading(column):
    load_partitioned("d1", orders(*DAY_1), pl.DataFrame({"product": ["A"]}), column)
    load_partitioned("d2", orders((3, "A", 1)), pl.DataFrame({"product": ["A", "B"]}), column)
    assert (pl.read_parquet("sales")["amount"].sum(), owed()) == (16, {})


def load_by_date(day, rows, products, computed, path="sales"):
    """As `load_partitioned`, with partition columns that the node computes. A row's version is its day of the month."""
    source = Input(orders(*rows))
    key = ForeignKey(source, Input(pl.DataFrame({"product": list(products)})), on="product", name="fk", **REPLAY)
    sales = PolarsEagerParquet(path=path).with_save_options(partition_by=list(computed))
    run(node(lambda rows: rows.with_columns(**computed), inputs=source, outputs=sales), checks=key, partition=day)


@pytest.mark.parametrize("own_rows", [[(3, "A", 1, 2)], []], ids=["with its own rows", "with none"])
@pytest.mark.parametrize(
    "computed",
    [{"date": pl.date(2026, 1, "version")}, {"year": pl.lit(2026), "month": pl.lit(1), "day": pl.col("version")}],
    ids=["date", "numbers"],
)
def test_replay_does_not_overwrite_a_day_that_a_node_computes(computed, own_rows):
    load_by_date("2026-01-01", DAY_1, "A", computed)
    with pytest.raises(DeclarationError, match="sales was not saved: replayed rows could overwrite its part where"):
        load_by_date("2026-01-02", own_rows, "AB", computed)
    assert pl.read_parquet("sales")["id"].to_list() == [1]
    for day, rows in [("2026-01-02", own_rows), ("2026-01-01", DAY_1)]:
        assert command("backlog", "--ready").stdout.split()[0] == day
        load_by_date(day, rows, "AB", computed)
    assert (pl.read_parquet("sales")["amount"].sum(), command("status").status) == (15 + len(own_rows), 0)


def test_rows_are_replayed_into_parts_that_belong_to_the_partition():
    for number, rows, products in [(1, DAY_1, "A"), (2, [(3, "A", 1)], "AB")]:
        today = {"year": pl.lit(2026), "month": pl.lit(1), "day": pl.lit(number), "kind": pl.col("product")}
        load_by_date(f"2026-01-0{number}", rows, products, today)
    assert (pl.read_parquet("sales")["amount"].sum(), owed()) == (16, {})


def test_rows_are_replayed_into_a_folder_of_the_day_whatever_its_parts_are():
    for day, rows, products in [("2026-01-01", DAY_1, "A"), ("2026-01-02", [(3, "A", 1)], "AB")]:
        load_by_date(day, rows, products, {"kind": pl.col("product")}, path=f"sales/{day}")
    assert (pl.read_parquet("sales/**/*.parquet")["amount"].sum(), owed()) == (16, {})


@pytest.mark.parametrize(
    ("path", "computed"),
    [("sales/2026-01-01", {"hour": pl.col("version")}), ("sales", {"day": pl.date(2026, 1, 1), "hour": "version"})],
)
def test_replay_does_not_overwrite_an_earlier_hour_of_the_same_day(path, computed):
    load_by_date("2026-01-01T01", DAY_1, "A", computed, path)
    with pytest.raises(DeclarationError, match="could overwrite its part"):
        load_by_date("2026-01-01T02", [(3, "A", 1, 2)], "AB", computed, path)

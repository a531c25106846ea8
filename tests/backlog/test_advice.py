"""What the product advises is safe, and it empties the backlog."""

from contextlib import suppress
from datetime import UTC, datetime

import polars as pl
import pytest
from ordeq import Input, node
from ordeq_pandas import PandasCSV
from ordeq_polars import PolarsEagerCSV, PolarsEagerParquet

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from ordeq_integrity.result.message import describe
from support.backlog import REPLAY, CrashError, Sales, Shop, answer, command, crash, orders, owed
from support.engines import load
from support.pipelines import passing_on

DAY_1 = [(1, "A", 10), (2, "B", 5)]


def ready():
    return answer("backlog", "--ready")


def test_no_plain_rerun_is_advised_where_an_output_appends():
    shop = Shop("append", replay=False)
    shop.run("d1", DAY_1)
    shop.products("AB")
    assert "A plain rerun is not safe" in describe(shop.run("d2", [(3, "A", 1)]))
    assert ready() == []
    shop.options["replay"] = True
    shop.run("d3", [])
    assert (shop.total(), owed()) == (16, {})


@pytest.mark.parametrize(("replay", "listed"), [(False, ["d1", "d2"]), (True, ["d2"])])
def test_following_the_advice_completes_a_merged_table_without_a_new_day(replay, listed):
    shop = Shop("merge", replay=replay)
    shop.run("d1", DAY_1)
    shop.run("d2", [(1, "A", 100)])
    shop.products("AB")
    shop.run("d2", save="none")
    assert ready() == listed
    for day in listed:
        shop.run(day)
    assert (shop.total(), ready(), command("status").status) == (105, [], 0)


def test_a_mode_in_the_save_options_counts_too():
    def day(name, rows, products):
        Shop().products(products)
        orders(*rows).write_parquet("orders.parquet")
        source, parent = PolarsEagerParquet(path="orders.parquet"), PolarsEagerParquet(path="products.parquet")
        sales = PandasCSV(path="sales.csv").with_save_options(mode="a")
        key = ForeignKey(source, parent, on="product", on_orphans="quarantine")
        run(node(lambda rows: rows.to_pandas(), inputs=source, outputs=sales), checks=key, partition=name)

    day("d1", DAY_1, "A")
    day("d2", [(3, "A", 1)], "AB")
    assert (owed(), ready()) == ({"d1": 1}, [])


def test_partitions_that_were_stopped_or_crashed_are_ready_until_they_have_run_well():
    shop = Shop(on_orphans="fail", max_orphan_percent=None, replay=False)
    with pytest.raises(IntegrityError):
        shop.run("d1", DAY_1)
    with pytest.raises(CrashError):
        shop.run("d2", [(3, "A", 1)], before_save=crash)
    shop.products("AB")
    shop.run("d3", [(4, "A", 1)])
    assert ready() == ["d1", "d2"]
    for day in ready():
        shop.run(day)
    assert (shop.total(), ready()) == (17, [])


@pytest.mark.parametrize("order", [["d2", "d3"], ["d3", "d2", "d3"]], ids=["as advised", "out of order"])
def test_days_that_a_late_rerun_has_merged_over_are_incomplete_until_they_have_run_again(order):
    shop = Shop("merge", on_orphans="fail", max_orphan_percent=None, replay=False)
    with pytest.raises(IntegrityError):
        shop.run("d1", DAY_1)
    shop.run("d2", [(1, "A", 50)])
    shop.run("d3", [(1, "A", 99)])
    shop.products("AB")
    shop.run("d1")
    assert ready() == ["d2", "d3"]
    assert "the older d1 was saved over its rows" in command("status").stdout
    for day in order:
        assert {each["partition"]: each["state"] for each in answer("status")}[day] == "incomplete"
        shop.run(day)
    assert (shop.total(), ready(), command("status").status) == (104, [], 0)


def test_a_backfill_is_not_advised_again_because_a_later_date_ran_after_it():
    shop = Shop("merge")
    with pytest.raises(CrashError):
        shop.run("2026-12-05", [(1, "A", 50)], before_save=crash)
    shop.run("2026-12-01", [(1, "A", 10)])
    while days := ready():
        shop.run(days[0])
    assert (shop.total(), command("status").status) == (50, 0)


def test_a_day_that_was_appended_is_not_advised_because_a_retry_of_it_failed():
    shop = Shop("append")
    shop.run("d1", DAY_1)
    with pytest.raises(DeclarationError, match="no rows at all"):
        shop.run("d1", [], safe_to_rerun="sales_all")
    assert ready() == []


@pytest.mark.parametrize(
    ("today", "said"),
    [
        ({"version": pl.col("version").cast(pl.Datetime("ms"))}, "version"),
        ({"version": True}, "version"),
    ],
)
def test_rows_stay_if_a_column_has_changed_and_the_column_is_named(today, said):
    shop = Shop()
    shop.run("d1", DAY_1)
    shop.products("AB")
    result = shop.run("d2", orders((3, "A", 1)).with_columns(**today))
    assert (result.replayed_count, ready()) == (0, ["d1"])
    assert said in result.backlog[0]["obstacle"]
    assert result.backlog[0]["obstacle"] in describe(result)


def orders_and_lines(day, customers, products, *, lines_come_later=False, resent=()):
    """Day d1 has an order that waits for its customer, with two lines. One of those also waits for its product."""
    rows = {"d1": ([1, 2], [1, 9]), "d2": ([3], [1]), "d3": ([4], [1]), "d4": ([5], [1])}[day]
    lines = {"line": [10 * each for each in rows[0]], "order": rows[0], "product": [1] * len(rows[0])}
    extra = pl.DataFrame({"line": [21], "order": [2], "product": [9]}).head(day == "d1")
    frames = {
        f"orders_{day}": pl.DataFrame({"order": [*rows[0], *resent], "customer": rows[1] + [1] * len(resent)}),
        f"lines_{day}": pl.concat([pl.DataFrame(lines), extra]),
        "customers": pl.DataFrame({"customer": customers}),
        "products": pl.DataFrame({"product": products}),
    }
    for name, frame in frames.items():
        frame.write_csv(f"{name}.csv")
    heads, raw, customers, products = (PolarsEagerCSV(path=f"{name}.csv") for name in frames)
    cleaned = PolarsEagerCSV(path=f"cleaned_{day}.csv") if lines_come_later else raw
    nodes = [node(lambda rows: rows, inputs=raw, outputs=cleaned)] if lines_come_later else []
    joined = PolarsEagerCSV(path=f"joined_{day}.csv")
    nodes.append(node(lambda lines, heads: lines.join(heads, on="order"), inputs=[cleaned, heads], outputs=joined))
    keys = [
        ForeignKey(heads, customers, on="customer", name="customer", **REPLAY | {"row_key": "order"}),
        ForeignKey(cleaned, heads, on="order", name="order", **REPLAY | {"row_key": "line"}),
        ForeignKey(cleaned, products, on="product", name="product", **REPLAY | {"row_key": "line"}),
    ]
    run(*nodes, checks=keys, partition=day)


@pytest.mark.parametrize("lines_come_later", [False, True])
def test_a_line_whose_product_comes_after_its_orders_customer_is_delivered(lines_come_later):
    for day, customers, products in (("d1", [1], [1]), ("d2", [1, 9], [1]), ("d3", [1, 9], [1, 9])):
        orders_and_lines(day, customers, products, lines_come_later=lines_come_later)
    # If both are checked together, the order waits for its line, and no rerun is needed.
    assert bool(ready()) == lines_come_later
    for _ in range(3):
        for day in ready():
            with suppress(DeclarationError):
                orders_and_lines(day, [1, 9], [1, 9], lines_come_later=lines_come_later)
    assert sorted(pl.read_csv("joined_*.csv")["line"]) == [10, 20, 21, 30, 40]
    assert (owed(), ready()) == ({}, [])


@pytest.mark.parametrize(("resent", "lines_left"), [([2], 1), ([], 2)], ids=["resent", "dropped"])
def test_lines_that_have_lost_their_order_keep_their_partition_incomplete(resent, lines_left):
    orders_and_lines("d1", [1], [1])
    if not resent:
        command("backlog", "customer", "--drop")
    orders_and_lines("d2", [1], [1], resent=resent)
    orders_and_lines("d3", [1, 9], [1, 9])
    assert [each["rows"] for each in answer("status")] == [lines_left, 0, 0]
    if resent:
        orders_and_lines("d4", [1, 9], [1, 9], resent=resent)
        assert (21 in pl.read_csv("joined_d4.csv")["line"], owed()) == (True, {})


def test_one_key_can_be_dropped(engine):
    def day(name, ids, keys, parents):
        child = engine(
            id=ids,
            k=keys,
            shop=["x"] * len(ids),
            at=[datetime(2026, 1, 1, tzinfo=None if engine.name == "dicts" else UTC)] * len(ids),
        )
        parent = engine(k=parents, shop=["x"] * len(parents))
        return load(child, parent, name, on=["k", "shop"], replay=True, row_key="id")

    day("d1", [1, 2, 3, 4], [1, 8, 9, 8], [1])
    assert "give --key 2 times" in command("backlog", "fk", "--drop", "--key", "8").stderr
    assert "owes no row" in command("backlog", "fk", "--drop", "--key", "7", "--key", "x").stderr
    assert answer("backlog", "fk", "--drop", "--key", "8", "--key", "x") == {"dropped": 2}
    assert sorted(engine.column(day("d2", [5], [1], [1, 8, 9])[1], "id")) == [3, 5]


@pytest.mark.parametrize(("mode", "listed"), [("append", []), ("merge", ["d1"])])
def test_a_crash_after_an_append_is_not_advised(mode, listed):
    shop = Shop(mode)
    with pytest.raises(CrashError):
        shop.run("d1", DAY_1, before_save=crash)
    assert ready() == ["d1"]
    for when in ("after_save", "before_save"):
        with pytest.raises(CrashError):
            shop.run("d1", safe_to_rerun="sales_all", **{when: crash})
        assert ready() == listed


def test_a_rerun_that_crashes_does_not_keep_rows_from_being_replayed():
    shop = Shop("append")
    shop.run("d1", DAY_1)
    with pytest.raises(CrashError):
        shop.run("d1", before_save=crash, safe_to_rerun="sales_all")
    shop.products("AB")
    shop.run("d2", [])
    assert (shop.total(), owed(), ready()) == (15, {}, [])


def test_no_rerun_is_advised_if_a_later_node_appends():
    def day(name, rows, products):
        source, clean = Input(orders(*rows)), PolarsEagerParquet(path=f"clean_{name}.parquet")
        key = ForeignKey(source, Input(pl.DataFrame({"product": products})), on="product", on_orphans="quarantine")
        run(passing_on(source, clean), passing_on(clean, Sales("sales.parquet", "append")), checks=key, partition=name)

    day("d1", DAY_1, ["A"])
    day("d2", [(3, "A", 1)], ["A", "B"])
    assert (owed(), ready()) == ({"d1": 1}, [])


def test_a_row_does_not_wait_for_a_key_that_has_an_unknown_member():
    def keys(source, products):
        options = {"on_orphans": "unknown", "unknown_key": 0, "max_orphan_percent": 100}
        amounts = ForeignKey(source, Input(pl.DataFrame({"amount": [10]})), on="amount", name="amounts", **options)
        return [ForeignKey(source, products, on="product", name="products", **REPLAY), amounts]

    shop = Shop()
    shop.run("d1", DAY_1, checks=keys)
    assert answer("backlog", "amounts", "--drop") == {"dropped": 1}
    shop.run("d1", checks=keys)
    shop.products("AB")
    assert shop.run("d2", [], checks=keys).replayed_count == 1

"""Local files that are replaced while a run is under way."""

import os

import polars as pl
import pytest
from ordeq import NodeHook, node
from ordeq_duckdb import DuckDBCSV, DuckDBParquet
from ordeq_polars import PolarsEagerCSV, PolarsEagerParquet, PolarsLazyCSV, PolarsLazyParquet

from ordeq_integrity import DeclarationError, ForeignKey, Table, run
from support.pipelines import csv, latest_run, passing_on, written


def write(table, *keys, file="a"):
    pl.DataFrame({"k": keys}).write_parquet(f"{table}/{file}.parquet", mkdir=True)


@pytest.fixture(params=[PolarsLazyParquet, Table])
def key(request):
    write("orders", 1, 2)
    write("products", 1, 2)
    return ForeignKey(request.param(path="orders"), request.param(path="products"), on="k", name="fk")


def selling(key, meanwhile=lambda: None, output=None):
    def sell(orders, products):
        meanwhile()
        return orders.join(products, on="k", how="left").select("k").collect()

    return node(sell, inputs=[key.child, key.parent], outputs=output or csv("sales"))


@pytest.mark.parametrize("table", ["orders", "products"])
def test_nothing_is_saved_from_a_replaced_file(key, table):
    with pytest.raises(DeclarationError, match=rf"{table}/a.parquet changed after the check, so the outputs of sell"):
        run(selling(key, lambda: write(table, 1, 9)), checks=key)
    assert (written("sales"), latest_run().ending) == ([], "stopped")


def test_a_node_does_not_run_on_a_replaced_file(key):
    class Replacing(NodeHook):
        def before_node_run(self, node):
            write("orders", 1, 9)

    ran = []
    with pytest.raises(DeclarationError, match="copy was not run"):
        run(passing_on(key.child, csv("copy"), ran), checks=key, hooks=[Replacing()])
    assert ran == []


def test_a_file_that_is_replaced_during_a_save_stops_the_run_after_it(key):
    class Slow(PolarsLazyParquet):
        def save(self, rows):
            write("orders", 1, 9)
            rows.sink_parquet(self.path)

    with pytest.raises(DeclarationError, match="what copy has written may hold unchecked rows"):
        run(passing_on(key.child, Slow(path="copy.parquet")), checks=key)


def test_the_inputs_behind_a_checked_lazy_output_are_watched(key):
    class Orphans(PolarsEagerParquet):
        def save(self, rows):
            write("orders", 1, 9)

    sales = PolarsLazyParquet(path="sales.parquet")
    on_sales = ForeignKey(sales, key.parent, on="k", orphans=Orphans(path="orphans.parquet"))
    with pytest.raises(DeclarationError, match="were not saved"):
        run(passing_on(key.child, sales), checks=on_sales)


def test_a_file_that_arrives_after_the_check_is_left_for_the_next_run(key):
    run(selling(key, lambda: write("orders", 9, file="b")), checks=key)
    assert sorted(pl.read_csv("sales.csv")["k"]) == [1, 2]


def test_the_runs_own_write_does_not_stop_it(key):
    output = PolarsEagerParquet(path="orders/a.parquet")
    (result,) = run(selling(key, output=output), passing_on(output, csv("total")), checks=key)
    assert (result.status, written("total")) == ("pass", ["total"])


@pytest.mark.parametrize("kind", [PolarsLazyCSV, DuckDBCSV, Table, PolarsEagerCSV])
def test_a_replaced_csv_file_stops_the_run_unless_its_rows_are_in_memory(kind):
    orders = csv("orders", kind, k=[1])
    replacing = node(lambda rows: csv("orders", k=[1, 9]), inputs=orders)
    key = ForeignKey(orders, csv("products", k=[1]), on="k")
    if kind is PolarsEagerCSV:
        assert run(replacing, checks=key)[0].status == "pass"
    else:
        with pytest.raises(DeclarationError, match=r"orders.csv changed after the check"):
            run(replacing, checks=key)


def test_a_new_file_stops_the_run_if_the_engine_would_read_it():
    write("orders", 1)
    orders = DuckDBParquet("orders/*.parquet")
    adding = node(lambda rows: write("orders", 9, file="b"), inputs=orders)
    with pytest.raises(DeclarationError, match=r"b.parquet changed after the check"):
        run(adding, checks=ForeignKey(orders, csv("products", k=[1]), on="k"))


def test_a_new_csv_file_is_not_read_by_a_checked_polars_frame():
    csv("orders_1", k=[1])
    orders = PolarsLazyCSV(path="orders_*.csv")
    adding = node(lambda rows: csv("orders_2", k=[9]) and rows.collect(), inputs=orders, outputs=csv("total"))
    run(adding, checks=ForeignKey(orders, csv("products", k=[1]), on="k"))
    assert pl.read_csv("total.csv")["k"].to_list() == [1]


def test_the_message_allows_for_a_backup_that_links_to_a_file(key):
    with pytest.raises(DeclarationError, match="or only its links or permissions"):
        run(selling(key, lambda: os.link("orders/a.parquet", "backup")), checks=key)

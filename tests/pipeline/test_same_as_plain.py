"""A passing guard changes nothing, and a check waits for what the table's readers wait for."""

from dataclasses import dataclass
from pathlib import Path

import duckdb
import ordeq
import pandas as pd
import polars as pl
import pytest
from ordeq import IO, Input, InputHook, NodeHook, Output, RunHook, node
from ordeq_common import Match
from ordeq_duckdb import DuckDBTable
from ordeq_files import TextLinesStream
from ordeq_pandas import PandasCSV
from ordeq_polars import PolarsLazyParquet

from ordeq_integrity import DeclarationError, ForeignKey, History, IntegrityError, plan, run
from support.pipelines import Shop, csv, latest_run, passing_on, written


@pytest.mark.parametrize("writes", ["through an IO", "by itself"])
@pytest.mark.parametrize("key", [1, 9])
def test_a_folder_is_checked_and_read_with_the_partition_that_the_run_writes(writes, key):
    for day in (1, 2):
        Path(f"f/day={day}").mkdir(parents=True)
    pl.DataFrame({"k": [1], "amount": [1000]}).write_parquet("f/day=1/p.parquet")
    today, token, folder = pl.LazyFrame({"k": [key], "amount": [15]}), IO(), PolarsLazyParquet(path="f")
    load = node(lambda: (today, "done"), outputs=[PolarsLazyParquet(path="f/day=2/p.parquet"), token])
    if writes == "by itself":
        load = node(lambda: today.sink_parquet("f/day=2/p.parquet"), outputs=token)
    mart = node(lambda _, rows: rows.select("amount").sum().collect(), inputs=[token, folder], outputs=csv("mart"))
    checks = ForeignKey(folder, csv("products", k=[1]), on="k")
    if key == 9:
        with pytest.raises(IntegrityError):
            run(mart, load, checks=checks)
        assert written("mart") == []
    else:
        run(mart, load, checks=checks)
        assert pl.read_csv("mart.csv").item() == 1015


def test_an_edit_in_place_is_seen_by_the_check_and_by_later_nodes():
    orders, products = csv("orders", PandasCSV, k=["a", "B"], amount=[500, 11]), csv("products", PandasCSV)

    def upper_case(frame):
        frame["k"] = frame["k"].str.upper()
        return frame[["k"]]

    total = node(
        lambda a, b: pl.DataFrame([a.merge(b)["amount"].sum()]), inputs=[orders, products], outputs=csv("total")
    )
    run(node(upper_case, inputs=orders, outputs=products), total, checks=ForeignKey(orders, products, on="k"))
    assert pl.read_csv("total.csv").item() == 511


def test_a_stream_is_saved_before_the_next_node_reads_it():
    stream, child = TextLinesStream(path=Path("lines.txt")), csv("child")
    parse = node(lambda lines: pl.DataFrame({"k": [int(line) for line in lines]}), inputs=stream, outputs=child)
    results = run(node(lambda: iter("12"), outputs=stream), parse, checks=ForeignKey(child, csv("p", k=[1, 2]), on="k"))
    assert Path("lines.txt").read_text().split() == ["1", "2"]
    assert results[0].total_child_rows == 2


def test_an_output_is_saved_as_returned_though_a_later_node_edits_it():
    saved, child = [], csv("child")

    class Kept(IO):
        def load(self):
            raise AssertionError

        def save(self, series):
            saved.append(series.tolist())

    def edit(series):
        series[0] = 2
        return pl.DataFrame({"k": [1]})

    first = node(lambda: pd.Series([1]), outputs=(kept := Kept()))
    run(first, node(edit, inputs=kept, outputs=child), checks=ForeignKey(child, csv("p", k=[1]), on="k"))
    assert saved == [[1]]


def test_sql_that_names_a_table_of_this_run_is_checked_on_its_new_rows():
    database = duckdb.connect()
    database.sql("create table raw as select 9 k; create table products as select 1 k; create table staged (k int)")
    raw, products, fact = (DuckDBTable(name, database) for name in ("raw", "products", "fact"))
    staged = DuckDBTable("staged", database).with_save_options(mode="insert")
    build = node(lambda rows: database.sql("from staged"), inputs=staged, outputs=fact)
    with pytest.raises(IntegrityError, match="no parent"):
        run(passing_on(raw, staged), build, checks=ForeignKey(fact, products, on="k"))
    assert ("fact",) not in database.sql("show tables").fetchall()


@pytest.mark.spark
def test_spark_sql_that_names_a_view_of_this_run_is_checked_on_its_new_rows(spark):
    from ordeq_spark import SparkTempView

    spark.sql("select 1 k").createOrReplaceTempView("staged")
    staged, fact = SparkTempView(table="staged").with_save_options(mode="createOrReplace"), IO()
    nodes = [
        node(lambda: spark.sql("select 9 k"), outputs=staged),
        node(lambda _: spark.sql("select * from staged"), inputs=staged, outputs=fact),
    ]
    with pytest.raises(IntegrityError):
        run(*nodes, checks=ForeignKey(fact, Input(spark.sql("select 1 k")), on="k"))


@pytest.mark.parametrize("order", [1, -1])
def test_a_quarantine_reaches_the_total_in_either_order_of_nodes(order):
    orders, stores = csv("orders", k=[1, 9], amount=[10, 999]), csv("stores", k=[1])
    products, revenue = csv("products"), csv("revenue")
    nodes = [
        node(lambda rows: rows.select(k=1, amount=pl.sum("amount")), inputs=orders, outputs=revenue),
        passing_on(stores, products),
    ]
    keys = [ForeignKey(orders, products, on="k", on_orphans="quarantine"), ForeignKey(revenue, stores, on="k")]
    run(*nodes[::order], checks=keys)
    assert pl.read_csv("revenue.csv")["amount"].item() == 10


def test_a_parent_that_is_appended_to_keeps_its_old_keys():
    database = duckdb.connect()
    database.sql("create table products as select 1 k")
    products, shop = DuckDBTable("products", database).with_save_options(mode="insert"), Shop(keys=[1, 2])
    add = node(lambda: database.sql("select 2 k"), outputs=products)
    assert shop.run(add, checks=ForeignKey(shop.orders, products, on="k"))[0].status == "pass"


def test_a_node_that_reads_the_child_through_match_is_gated():
    shop = Shop()
    with pytest.raises(IntegrityError):
        run(passing_on(Match(Input("a")).Case("a", shop.orders), IO()), checks=shop.key)


@pytest.mark.parametrize("declared", ["f", "f/**/*.parquet"])
def test_a_node_that_reads_one_partition_of_a_checked_folder_is_gated(declared):
    Path("f/day=1").mkdir(parents=True)
    pl.DataFrame({"k": [9]}).write_parquet("f/day=1/p.parquet")
    key = ForeignKey(PolarsLazyParquet(path=declared), csv("products", k=[1]), on="k")
    with pytest.raises(IntegrityError):
        run(passing_on(PolarsLazyParquet(path="f/day=1/p.parquet"), IO()), checks=key)


def test_hooks_see_what_they_would_under_plain_ordeq():
    seen = []

    class Nodes(NodeHook):
        def before_node_run(self, node):
            seen.append(f"before {node.attributes['owner']}")

        def after_node_run(self, node):
            seen.append(f"after {node.attributes['owner']}, with {written('clean', 'total')}")

    class Runs(RunHook):
        def before_run(self, graph):
            seen.append(sorted(each.attributes["owner"] for each in graph.nodes))

    class Loads(InputHook):
        def before_input_load(self, io):
            seen.append("load")

    shop, clean = Shop(keys=[1]), csv("clean")
    orders = shop.orders.with_input_hooks(Loads())
    nodes = [
        passing_on(orders, clean, owner="a"),
        node(lambda a, b: a, inputs=[clean, orders], outputs=shop.total, owner="b"),
    ]
    ordeq.run(*nodes, hooks=[Nodes(), Runs()])
    plain, seen[:] = list(seen), []
    for name in ("clean.csv", "total.csv"):
        Path(name).unlink()
    run(*nodes, hooks=[Nodes(), Runs()], checks=[ForeignKey(each, shop.products, on="k") for each in (orders, clean)])
    assert [each for each in seen if each != "load"] == [each for each in plain if each != "load"]
    assert seen.count("load") == plain.count("load")


def test_a_node_that_returns_too_few_values_saves_no_more_than_it_would():
    shop, second = Shop(keys=[1]), csv("second")
    with pytest.raises(ValueError, match="shorter"):
        run(node(lambda rows: [rows], inputs=shop.orders, outputs=[shop.total, second]), checks=shop.key)
    assert written("total", "second") == ["total"]


def test_a_repaired_child_that_a_node_makes_is_saved_repaired():
    shop, clean = Shop(), csv("clean")
    run(passing_on(shop.orders, clean), checks=ForeignKey(clean, shop.products, on="k", on_orphans="quarantine"))
    assert pl.read_csv("clean.csv")["k"].to_list() == [1]


def test_a_table_that_is_read_back_through_another_io_is_checked_both_ways():
    @dataclass(frozen=True)
    class Appended(Output):
        path: str

        def save(self, frame):
            pl.concat([pl.read_csv(self.path), frame]).write_csv(self.path)

    shop, fact = Shop(keys=[1]), csv("fact", k=[8])
    with pytest.raises(IntegrityError, match=r"(?s)as copy loads it.*8 \(1 row"):
        run(
            passing_on(shop.orders, Appended("fact.csv")),
            passing_on(fact, shop.total),
            checks=ForeignKey(fact, shop.products, on="k", on_delete="ignore"),
        )
    assert written("total") == []


def test_a_circle_is_refused_and_spelled_out():
    source, left, right = csv("source", k=[1]), csv("left"), csv("right")

    @node(inputs=source, outputs=left)
    def make_left(rows):
        return rows

    @node(inputs=source, outputs=right)
    def make_right(rows):
        return rows

    with pytest.raises(DeclarationError, match=r"make_\w+ \(with the check \w+\), which waits for make_"):
        run(make_left, make_right, checks=[ForeignKey(left, right, on="k"), ForeignKey(right, left, on="k")])
    assert written("left", "right") == []


def test_a_repair_whose_parent_needs_a_node_that_feeds_a_total_is_refused():
    shop, top = Shop(), csv("top")
    sales = passing_on(shop.orders, None)
    nodes = [node(lambda rows: rows.head(1), inputs=sales, outputs=top), passing_on(sales, shop.total)]
    with pytest.raises(DeclarationError, match="unrepaired"):
        run(*nodes, checks=ForeignKey(shop.orders, top, on="k", on_orphans="quarantine"))


@pytest.mark.parametrize("planned", [False, True])
def test_a_crash_between_two_gates_is_recorded(planned):
    shop, later = Shop(keys=[1]), csv("later")

    @node(inputs=shop.orders, outputs=later)
    def divide(rows):
        return 1 / 0

    checks = [shop.key, ForeignKey(later, shop.products, on="k")]
    with pytest.raises(ZeroDivisionError):
        ordeq.run(*plan(divide, checks=checks)) if planned else run(divide, checks=checks)
    assert [result.status for result in latest_run().results] == ["pass", "skipped"]
    assert (latest_run().ending, latest_run().ended_by) == ("crashed", ["divide"])
    assert History().count() == 1


def test_ctrl_c_in_a_duckdb_scan_stops_the_run(project):
    program = """
        import os, signal, threading, duckdb, polars as pl
        from ordeq import Input, node
        from ordeq_integrity import ForeignKey, run
        database = duckdb.connect()
        # In parts, because DuckDB may finish the part that it is reading before it stops.
        part = "select range % 5 a, (range % 5)::double b from range(30000000)"
        child = Input(database.sql(" union all ".join([part] * 20)))
        parent = Input(database.sql("select range k from range(5)"))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        keys = [ForeignKey(child, parent, on=on, parent_on="k") for on in KEYS]
        run(node(lambda rows: print("published"), inputs=child), checks=keys)
    """
    for keys in ('"ab"', '"a"'):
        done = project.write({"job.py": program.replace("KEYS", keys)}).python("job.py", timeout=30)
        assert "published" not in done.stdout
        assert done.stderr.strip().endswith("KeyboardInterrupt")
        assert latest_run().ending == "crashed"


def test_a_loop_variable_names_no_check(project):
    checks = """
        import polars as pl
        from ordeq import Input, node
        from ordeq_integrity import ForeignKey
        child, parent, keys = Input(pl.DataFrame({"a": [1], "b": [1]})), Input(pl.DataFrame({"a": [1], "b": [1]})), []
        read = node(lambda rows: None, inputs=child)
        for column in "ab":
            fk = ForeignKey(child, parent, on=column)
            keys.append(fk)
    """
    project.write({"looped.py": checks})
    assert [result.name for result in run("looped")] == ["child_a_parent", "child_b_parent"]

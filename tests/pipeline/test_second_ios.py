"""A table is guarded through whichever IO a node uses, and different tables are not taken for one."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import duckdb
import ibis
import ordeq
import ordeq_ibis
import ordeq_polars
import ordeq_spark
import polars as pl
import pytest
from ordeq import IO, Input, Output, node
from ordeq_duckdb import DuckDBConnection, DuckDBCSV, DuckDBParquet, DuckDBTable, DuckDBView
from ordeq_files import CSV, JSON
from ordeq_ibis import IbisParquet, IbisSQL, IbisTable, IbisView
from ordeq_pandas import PandasCSV, PandasExcel, PandasParquet
from ordeq_polars import PolarsEagerCSV, PolarsEagerExcel, PolarsEagerParquet, PolarsLazyCSV, PolarsLazyParquet
from ordeq_spark.io.tables.table import SparkTable

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, Table, plan, run
from ordeq_integrity.identity import locations
from support.own_ios import own_io
from support.pipelines import csv, passing_on

ORDERS = pl.DataFrame({"k": [1, 9]})


def key_on(child, **options):
    return ForeignKey(child, Input(pl.DataFrame({"k": [1]})), on="k", name="fk", **options)


def sqlite_file():
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("create table orders (k int); insert into orders values (1), (9)")


def duckdb_file():
    database = duckdb.connect("shop.duckdb")
    database.sql("create table orders as select unnest([1, 9]) k")
    return database


def test_a_key_is_checked_when_a_node_reads_its_table_through_another_io():
    ORDERS.write_parquet("x1.parquet"), ORDERS.write_excel("book.xlsx", worksheet="Orders"), sqlite_file()
    database, parquet, book = duckdb_file(), PolarsEagerParquet(path="x1.parquet"), PolarsEagerExcel(path="book.xlsx")
    in_duckdb, in_sqlite = DuckDBTable("orders", database), IbisTable(name="orders", resource="sqlite://shop.db")
    pairs = [
        (in_duckdb, DuckDBTable("orders", duckdb.connect("shop.duckdb"))),
        (in_duckdb, DuckDBTable("main.orders", database)),
        (in_sqlite, IbisTable(name="orders", resource=f"sqlite:///{Path.cwd()}/shop.db")),
        (in_sqlite, Table(path="shop.db/orders")),
        tuple(IbisParquet(path=Path("x1.parquet"), resource=each) for each in ("duckdb://", "duckdb://:memory:")),
        (book, book.with_load_options(sheet_name="Orders")),
        (book, book.with_load_options(sheet_id=1)),
        (parquet, PolarsEagerParquet(path=Path("x1.parquet").absolute().as_uri())),
        (parquet, PolarsEagerParquet(path="x[0-9].parquet")),
        (parquet, PolarsEagerParquet(path=("x1.parquet",))),
    ]
    query = IbisSQL(query="select count(*) n from main.orders o", resource="sqlite://shop.db")
    for declared, read in [*pairs, *(pair[::-1] for pair in pairs), (in_sqlite, query)]:
        ran = []
        with pytest.raises(IntegrityError):
            run(passing_on(read, IO(), ran), checks=key_on(declared), history=False)
        assert ran == []


def file_ios():
    """Each writer of a file, with the frame that it takes."""
    frames = {"Eager": ORDERS, "Lazy": ORDERS.lazy()}
    for name in ("EagerCSV", "EagerParquet", "EagerJSON", "EagerNdJSON", "EagerExcel", "LazyCSV", "LazyParquet"):
        suffix = name.removeprefix("Eager").removeprefix("Lazy").lower().replace("excel", "xlsx")
        yield getattr(ordeq_polars, f"Polars{name}")(path=f"{name}.{suffix}"), frames.get(name[:5], frames["Lazy"])
    yield PandasCSV(path="pandas.csv"), ORDERS.to_pandas()
    yield PandasParquet(path="pandas.parquet"), ORDERS.to_pandas()
    yield PandasExcel(path="pandas.xlsx"), ORDERS.to_pandas()
    yield DuckDBCSV("duck.csv"), duckdb.sql("select unnest([1, 9]) k")
    yield DuckDBParquet("duck.parquet"), duckdb.sql("select unnest([1, 9]) k")
    for name in ("CSV", "Parquet", "JSON"):
        io = getattr(ordeq_ibis, f"Ibis{name}")(path=Path(f"ibis.{name.lower()}"), resource="duckdb://")
        yield io, ibis.literal([1, 9]).unnest().name("k").as_table()


def assert_guarded(writer, frame, reader):
    """The key is on the reader's IO, and only a token links the two nodes."""
    token, ran = IO(), []
    nodes = [
        node(lambda: (frame, "done"), outputs=[writer, token]),
        node(lambda *got: ran.append(got), inputs=[reader, token]),
    ]
    with pytest.raises(IntegrityError) as caught:
        run(*nodes, checks=key_on(reader), history=False)
    assert (caught.value.results[0].orphan_count, ran) == (1, [])
    return nodes, ran


def test_each_writer_of_a_file_against_another_reader():
    for writer, frame in file_ios():
        path = Path(writer.path).absolute()
        is_lines = path.suffix == ".ndjson" or path.name == "ibis.json"
        reader = ordeq_polars.PolarsLazyNdJSON(path=path) if is_lines else Table(path=path)
        if path.suffix == ".csv":
            reader = PolarsLazyCSV(path=path)
        if path.suffix == ".xlsx" or path.name == "EagerJSON.json":
            reader = PolarsEagerExcel(path=path) if path.suffix == ".xlsx" else ordeq_polars.PolarsEagerJSON(path=path)
        nodes, ran = assert_guarded(writer, frame, reader)
        assert not path.exists()
        run(*nodes, checks=key_on(reader, max_orphan_count=1), history=False)
        assert len(ran) == 1


def test_each_writer_of_a_database_table_against_another_reader():
    database, rows = duckdb.connect("shop.duckdb"), ibis.memtable({"k": [1, 9]})
    other = duckdb.connect("./shop.duckdb")
    assert_guarded(DuckDBTable("a", database), database.sql("select unnest([1, 9]) k"), DuckDBTable("main.a", other))
    assert_guarded(DuckDBView("b", database), database.sql("select unnest([1, 9]) k"), DuckDBTable("shop.b", other))
    assert_guarded(IbisTable(name="c", resource="sqlite://a.db"), rows, IbisTable(name="c", resource=Path("a.db")))
    assert_guarded(IbisView(name="d", resource="duckdb://a.duckdb"), rows, IbisTable(name="d", resource="a.duckdb"))


@pytest.mark.spark
def test_each_spark_writer_against_another_reader(spark):
    rows = spark.sql("select explode(array(1, 9)) k")
    assert_guarded(ordeq_spark.SparkHiveTable(table="second_a"), rows, SparkTable(table="default.second_a"))
    assert_guarded(ordeq_spark.SparkTempView(table="second_b"), rows, SparkTable(table="SECOND_B"))
    assert_guarded(ordeq_spark.SparkGlobalTempView(table="second_c"), rows, SparkTable(table="global_temp.second_c"))
    for kind in (ordeq_spark.SparkCSV, ordeq_spark.SparkJSON, ordeq_spark.SparkParquet):
        assert_guarded(kind(path=f"{Path.cwd()}/rows"), rows, kind(path=f"{Path.cwd().as_uri()}/rows/"))
    assert not is_taken_for_one(SparkTable(table="orders"), SparkTable(table="staging.orders"))


def is_taken_for_one(declared, read):
    """Plan a quarantine on one IO while a node reads another. Nothing is loaded, so nothing connects."""
    try:
        plan(passing_on(declared, IO()), passing_on(read, IO()), checks=key_on(declared, on_orphans="quarantine"))
    except DeclarationError as error:
        assert "cannot protect it" in str(error)  # noqa: PT017
        return True
    return False


def jdbc(url, **what):
    return (ordeq_spark.SparkJDBCQuery if "query" in what else ordeq_spark.SparkJDBCTable)(
        url=url, driver="none", **what
    )


def lazy(path):
    return PolarsLazyParquet(path=path)


def test_ios_that_may_hold_the_same_rows():
    iceberg = SimpleNamespace(metadata_location="s3://lake/t/metadata/2.metadata.json")
    bigquery = SimpleNamespace(project="p", dataset_id="d", table_id="orders")
    pairs = [
        (ordeq_spark.SparkIcebergTable(table="db.t"), SparkTable(table="db.t")),
        (ordeq_spark.SparkHiveTable(table="db.t"), own_io(table="db.t")),
        (ordeq_spark.SparkParquet(path="s3a://lake/t/"), lazy("s3://lake/t")),
        (
            jdbc("jdbc:postgresql://localhost/shop", table="t"),
            IbisTable(name="t", resource="postgres://localhost/shop"),
        ),
        (jdbc("jdbc:h2:shop", table="t"), jdbc("jdbc:h2:shop", query='select * from a x, "T" y')),
        (
            ordeq_polars.PolarsLazyIceberg(path=iceberg),
            ordeq_polars.PolarsLazyIceberg(path="s3://lake/t/metadata/1.metadata.json"),
        ),
        (own_io(table_id=bigquery), own_io(table_id="p:d.orders")),
        (own_io("key", bucket="lake", key="t/a.csv"), lazy("s3://lake/t")),
        (ordeq_ibis.IbisDelta(path=Path("t"), resource="duckdb://"), own_io(path="t", merge_on="id")),
        (
            ordeq_ibis.IbisXlsx(path=Path("a.xlsx"), resource="duckdb://"),
            PandasExcel(path="a.xlsx").with_load_options(sheet_name="b"),
        ),
        (CSV(path=Path("a.csv")), lazy("{a,b}.csv")),
        (JSON(path=Path("a.json")), IbisSQL(query="select * from read_json('a.json')", resource="duckdb://")),
        (lazy("abfss://box@test.dfs.core.windows.net/t"), lazy("az://box/t")),
        (own_io(path="t", note="a"), own_io(path="t", note="b")),
        (own_io(root="data", name="orders"), lazy("data/orders.parquet")),
        (lazy("data/orders_*.parquet"), lazy("data/*_2026.parquet")),
        (lazy("data/**/*.parquet"), lazy("data/day=1")),
        (lazy("data/t.parquet"), lazy("data/t.parquet/*.parquet")),
    ]
    assert [pair for pair in pairs if not is_taken_for_one(*pair)] == []


def test_different_tables_are_not_taken_for_one():
    database, book = duckdb_file(), PandasExcel(path="a.xlsx")
    pairs = [
        (lazy("orders_2026-12-01.parquet"), lazy("orders_2026-12-02.parquet")),
        (lazy("orders/day=1"), lazy("orders/day=10")),
        (lazy("orders/day=1/*.parquet"), lazy("orders/day=2/*.parquet")),
        (lazy("data/orders_*.parquet"), lazy("data/products_*.parquet")),
        (lazy("data/*/orders.parquet"), lazy("data/products.parquet")),
        (lazy("data/**/orders.parquet"), lazy("data/*/products.parquet")),
        (lazy("s3://a/orders"), lazy("s3://b/orders")),
        (lazy("https://localhost/export?site=a"), lazy("https://localhost/export?site=b")),
        (own_io(path="data", day="2026-12-01"), own_io(path="data", day="2026-12-02")),
        (own_io(path="data", day="2026-12-01"), lazy("data/products.parquet")),
        (own_io(root="data", name="orders"), lazy("data/products.parquet")),
        (own_io("entity", path="shop.db", entity="orders"), own_io("entity", path="shop.db", entity="products")),
        (book.with_load_options(sheet_name="a"), book.with_load_options(sheet_name="b")),
        (DuckDBTable("orders", database), DuckDBTable("staging.orders", database)),
        (DuckDBTable("orders", database), DuckDBTable("orders", duckdb.connect("other.duckdb"))),
        (DuckDBTable("orders", database), DuckDBConnection("shop.duckdb")),
        (jdbc("jdbc:mysql://localhost/a", table="t"), jdbc("jdbc:mysql://localhost/b", table="t")),
        (jdbc("jdbc:h2:shop", table="t"), jdbc("jdbc:h2:shop", query="select a, t from other")),
    ]
    assert [pair for pair in pairs if is_taken_for_one(*pair) or is_taken_for_one(*pair[::-1])] == []


def test_a_copy_to_a_table_of_the_same_name_can_be_quarantined():
    source, target = own_io(name="orders"), DuckDBTable("orders")

    class Warehouse(IO):
        table = "orders"
        load = lambda self: None  # noqa: E731
        save = lambda self, rows: None  # noqa: E731

    for copy in (target, Warehouse()):
        nodes = plan(passing_on(source, copy), passing_on(copy, IO()), checks=key_on(source, on_orphans="quarantine"))
        assert "check_fk" in [each.name for each in nodes]


@dataclass(frozen=True, eq=False)
class Merging(IO):
    path: str
    merge_on: str = ""

    def load(self):
        return pl.read_csv(self.path)

    def save(self, rows):
        pl.concat([self.load(), rows]).unique(self.merge_on, keep="last").write_csv(self.path)


class Unnamed(Output):
    def save(self, rows):
        Merging("fact.csv", "id").save(rows)


@pytest.mark.parametrize("writer", [Merging("fact.csv", merge_on="id"), Unnamed()], ids=["named", "unnamed"])
@pytest.mark.parametrize("role", ["child", "parent", "view", "upstream"])
@pytest.mark.parametrize("linked", [True, False])
def test_a_table_is_not_loaded_before_the_node_that_merges_into_it(writer, role, linked):
    fact, batch, token, totals, made = Merging("fact.csv"), csv("batch", id=[2], k=[1], amount=[5]), IO(), [], IO()
    merge = node(lambda rows: (rows, "done"), inputs=batch, outputs=[writer, token])
    total = node(
        lambda rows, _: totals.append(rows["amount"].sum()) or rows,
        inputs=[fact, token if linked else batch],
        outputs=made,
    )
    keys = {
        "child": key_on(fact),
        "parent": ForeignKey(batch, fact, on="k", duplicate_parents="allow"),
        "view": key_on(node(lambda rows: rows, inputs=fact)),
        "upstream": key_on(made),
    }
    for nodes in ([merge, total], [total, merge]):
        for running in (ordeq.run, lambda *nodes: run(*nodes, checks=keys[role], history=False)):
            csv("fact", id=[1], k=[1], amount=[100])
            running(*nodes)
    # Without an edge, plain Ordeq runs the reader first for one order of the nodes, and so reads the old table.
    plain, guarded = totals[::2], totals[1::2]
    assert sorted(plain) == [105 if linked else 100, 105]
    assert guarded[plain.index(105)] == 105
    assert guarded == plain


@pytest.mark.parametrize("linked", [True, False])
def test_a_run_is_refused_if_a_check_would_move_a_write_before_a_read(linked):
    orders, products, seen, refusals = csv("orders", k=[1]), csv("products"), [], []
    rebuild = node(lambda rows: (rows, rows), inputs=csv("raw", k=[1, 2]), outputs=[products, csv("stock")])
    read = node(
        lambda a, rows, b: seen.append(rows.height), inputs=[orders, csv("stock"), products if linked else orders]
    )
    for nodes in ([read, rebuild], [rebuild, read]):
        csv("stock", k=[1])
        ordeq.run(*nodes)
        csv("stock", k=[1])
        try:
            run(*nodes, checks=ForeignKey(orders, products, on="k"))
        except DeclarationError as error:
            refusals.append((seen[-1], "but a check needs" in str(error), pl.read_csv("stock.csv").height))
        else:
            assert seen[-2:] == [2, 2]
    assert refusals == ([] if linked else [(1, True, 1)])


def test_readers_before_and_after_a_write_get_their_own_versions():
    before, token, seen = csv("fact", k=[1]), IO(), []
    update = node(
        lambda old, new: (pl.concat([old, new]), "done"),
        inputs=[before, csv("new", k=[1])],
        outputs=[csv("fact"), token],
    )
    after = node(lambda rows, _: seen.append(rows.height), inputs=[PolarsEagerCSV(path="./fact.csv"), token])
    run(update, after, checks=key_on(before))
    assert seen == [2]
    csv("new", k=[9])
    with pytest.raises(IntegrityError):
        run(update, after, checks=key_on(before))
    assert seen == [2]


@pytest.mark.parametrize("has_sqlglot", [True, False])
@pytest.mark.parametrize(
    "query",
    [
        "select * from /* c */ orders",
        "select * from (select 1) a, orders",
        "with a as (select * from -- c\n main.orders) select * from a",
        "select * from query_table('orders')",
        "exec (select top 1 from [orders]",
    ],
)
def test_a_node_waits_however_its_query_names_the_table(query, has_sqlglot, monkeypatch):
    monkeypatch.setattr(locations, "find_spec", lambda name: has_sqlglot)
    locations.tables_in_query.cache_clear()
    orders = own_io(url="sqlite:///shop.db", table="orders")
    key = ForeignKey(orders, Input(ORDERS), on="k", name="fk")
    names = [
        each.name
        for each in plan(node(lambda rows: None, inputs=own_io(url="sqlite:///shop.db", query=query)), checks=key)
    ]
    locations.tables_in_query.cache_clear()
    assert names == ["start", "evaluate_1", "check_fk", "gate_1", None, "finish"]

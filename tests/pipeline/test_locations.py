"""Each table has one stable location, however its IO spells it. Nothing here connects to a server."""

import sqlite3
from pathlib import Path

import duckdb
import pytest
import xlsxwriter
from ordeq import IO, Input
from ordeq_common import Match, StringBuffer
from ordeq_duckdb import DuckDBParquet, DuckDBTable, DuckDBView
from ordeq_ibis import IbisParquet, IbisSQL, IbisTable, IbisView
from ordeq_pandas import PandasExcel
from ordeq_polars import PolarsEagerExcel, PolarsEagerParquet, PolarsLazyIceberg, PolarsLazyParquet
from ordeq_spark import SparkGlobalTempView, SparkHiveTable, SparkIcebergTable, SparkJDBCTable, SparkParquet
from ordeq_spark.io.tables.table import SparkTable
from pyspark.sql.types import StructType

from ordeq_integrity import Table
from ordeq_integrity.identity.stored_table import StoredTable
from support.own_ios import own_io


def jdbc(url, table="orders"):
    return SparkJDBCTable(url=url, driver="none", table=table)


def spellings():
    """For each stable location, IOs that must have it."""
    here = Path.cwd()
    Path("link").symlink_to(here)
    with xlsxwriter.Workbook("book.xlsx") as book:
        book.add_worksheet("Orders"), book.add_worksheet("Products")
    attaching = duckdb.connect()
    attaching.sql("attach 'other.duckdb' as far")
    pandas, polars = PandasExcel(path="book.xlsx"), PolarsEagerExcel(path="book.xlsx")
    return {
        f"{here}/a b.parquet": [
            PolarsEagerParquet(path="a b.parquet"),
            PolarsLazyParquet(path=(here / "a b.parquet").as_uri()),
            DuckDBParquet("link/a b.parquet"),
            IbisParquet(path=Path("a b.parquet"), resource="duckdb://").with_load_options(table_name="t"),
            SparkParquet(path=f"file:{here}/a b.parquet/"),
            Match(Input("a")).Case("a", Table(path="./a b.parquet")),
            own_io(folder=".", filename="a b.parquet"),
            own_io(source=Path("a b.parquet")),
        ],
        f"{here}/lake": [
            own_io(path="lake/", merge_on="id"),
            own_io(uri="lake"),
            PolarsLazyIceberg(path="lake/metadata/00007-ab.metadata.json"),
        ],
        f"{here}/a + {here}/b": [PolarsLazyParquet(path=("a", "b")), own_io(paths=["./b", "a"])],
        "s3://bucket/orders": [
            SparkParquet(path="s3a://bucket/orders/"),
            PolarsLazyParquet(path="s3://id:se/cret@bucket/orders"),
            own_io("key", bucket="bucket", key="orders"),
        ],
        "az://box/orders": [
            SparkParquet(path="abfss://box@account.dfs.core.windows.net/orders"),
            PolarsLazyParquet(path="az://box/orders?sv=1&sig=secret"),
        ],
        "https://localhost/orders.csv": [own_io(url="https://me:secret@127.0.0.1:443/orders.csv?X-Amz-Date=1&token=a")],
        f"{here}/book.xlsx": [
            pandas,
            pandas.with_load_options(sheet_name="Orders"),
            polars.with_load_options(sheet_id=1),
            Table(path="book.xlsx", sheet="Orders"),
        ],
        f"{here}/book.xlsx#products": [
            pandas.with_load_options(sheet_name=1),
            polars.with_load_options(sheet_id=2),
            polars.with_load_options(sheet_name="Products"),
        ],
        f"{here}/shop.duckdb#orders": [
            *(DuckDBTable(name, duckdb.connect("shop.duckdb")) for name in ("orders", 'main."Orders"', "shop.orders")),
            DuckDBView("shop.main.orders", duckdb.connect(here / "shop.duckdb")),
            IbisTable(name="orders", resource="duckdb://shop.duckdb"),
        ],
        f"{here}/other.duckdb#orders": [DuckDBTable("far.orders", attaching)],
        f"{here}/shop.db#orders": [
            IbisTable(name="orders", resource="sqlite://shop.db"),
            IbisView(name="orders", resource=f"sqlite:///{here}/shop.db"),
            IbisTable(name="orders", resource=f"sqlite://{here}/shop.db"),
            IbisTable(name="orders", resource=Path("shop.db")),
            Table(path="shop.db/orders"),
            jdbc("jdbc:sqlite:shop.db"),
            own_io(path="shop.db", name="orders"),
            own_io(url="sqlite:///shop.db", table="orders"),
            own_io(connection=sqlite3.connect("shop.db"), table="orders"),
        ],
        "postgres://localhost/shop#orders": [
            IbisTable(name="orders", resource="postgres://me:se@c/ret@127.0.0.1:5432/shop"),
            jdbc("jdbc:postgresql://localhost/shop?user=me&password=se@cret", "public.orders"),
            own_io(url="postgresql+psycopg://you:secret@LOCALHOST/shop?sslmode=require", table="orders"),
        ],
        "mssql://localhost/shop#orders": [
            jdbc("jdbc:sqlserver://localhost;databaseName=shop;password=a", "[dbo].[orders]")
        ],
        "database://localhost/shop#orders": [own_io(dsn="host=localhost password=secret dbname=shop", table="orders")],
        "spark:#sales.orders": [
            SparkTable(table="sales.orders", schema=StructType()),
            SparkHiveTable(table="spark_catalog.sales.orders"),
            SparkIcebergTable(table="`Sales`.`orders`", properties=(("a", "b"),)),
        ],
        "spark:#global_temp.orders": [SparkGlobalTempView(table="orders"), SparkTable(table="global_temp.orders")],
        "#sales.orders": [own_io(table="sales.orders", client=object()), own_io(schema="sales", name="orders")],
        None: [IO(), Input(1), StringBuffer(), DuckDBTable("orders"), IbisTable(name="orders", resource="duckdb://")],
    }


def test_every_spelling_gives_the_same_location():
    for location, ios in spellings().items():
        assert [StoredTable(io).location() for io in ios] == [location] * len(ios)


@pytest.mark.parametrize(
    "make",
    [
        lambda text: own_io("entity", path="shop.db", entity=text),
        lambda text: own_io(root="data", day=text),
        lambda text: own_io(url=f"https://localhost/export?table={text}"),
        lambda text: IbisSQL(query=f"select * from {text}", resource="sqlite://shop.db"),
    ],
)
def test_text_that_chooses_a_table_counts_but_is_not_shown(make):
    assert (
        StoredTable(make("hidden")).location()
        == StoredTable(make("hidden")).location()
        != StoredTable(make("other")).location()
    )
    assert "hidden" not in StoredTable(make("hidden")).location()

"""Tables inside zip and SQLite files, and finding and naming tables."""

import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import duckdb
import pytest

from ordeq_integrity import Table
from ordeq_integrity.files.names import table_name
from ordeq_integrity.files.paths import tables_in

SHOP = """
CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, k, photo BLOB);
INSERT INTO orders VALUES (1, 7, x'00'), (9007199254740993, '007', NULL);
CREATE TABLE "a ""b" (k TEXT);
CREATE VIEW first AS SELECT k FROM orders WHERE id = 1;
"""


@pytest.fixture(autouse=True)
def containers(tmp_path):
    with zipfile.ZipFile(tmp_path / "feed.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("stops.txt", "k\n007\n".encode("utf-16"))
        archive.writestr("more/trips.json", '[{"k": 1}]')
        archive.writestr("__MACOSX/._stops.txt", "x")
        archive.writestr("LICENSE", "x")
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as database:
        database.executescript(SHOP)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("feed.zip/stops.txt", {"k": ["007"]}),
        ("feed.zip/more/trips.json", {"k": [1]}),
        ("shop #1.db/orders", {"id": [1, 9007199254740993], "k": ["7", "007"], "photo": [b"\0", None]}),
        ("shop #1.db/first", {"k": [7]}),
        ('shop #1.db/a "b', {"k": []}),
    ],
)
def test_reads(load, name, expected):
    assert load(name=name).collect().to_dict(as_series=False) == expected


def test_a_zip_of_one_table_is_that_table(load, tmp_path):
    with zipfile.ZipFile(tmp_path / "orders.zip", "w") as archive:
        archive.writestr("orders.csv", "k\n7\n")
    assert load(name="orders.zip").collect().item() == "7"


def test_a_database_in_use_is_read_and_left_unchanged(load, tmp_path):
    path = tmp_path / "shop #1.db"
    with closing(sqlite3.connect(path)) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; INSERT INTO orders (id) VALUES (2);")
        before = path.read_bytes()
        assert load(name="shop #1.db/orders").collect().height == 3
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("feed.zip", "name one table, as feed.zip/NAME; the tables are 'more/trips.json', 'stops.txt'"),
        ("feed.zip/stop.txt", "there is no 'stop.txt'"),
        ("shop #1.db/order", "there is no 'order'; the tables are 'a \"b', 'orders'"),
        ("absent.db/orders", "No such file"),
    ],
)
def test_refuses(refusal, name, message):
    assert message in refusal(name=name)


def test_a_damaged_zip_is_listed_and_refused(refusal, tmp_path):
    assert "cut.zip: cannot be read" in refusal(b"PK\x03\x04", name="cut.zip")
    assert str(tmp_path / "cut.zip") in tables_in(tmp_path)


def test_every_table_in_a_folder_is_found(tmp_path):
    for name in ("a.csv", "sales/day=1/p.csv", ".hidden/b.csv", "code/run.py", "notes.md"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("k\n1\n")
    found = tables_in(tmp_path)
    names = ["a.csv", "feed.zip/more/trips.json", "feed.zip/stops.txt", "sales", 'shop #1.db/a "b', "shop #1.db/orders"]
    assert found == [str(tmp_path / name) for name in names]
    assert all("k" in Table(path=path).load().collect_schema() for path in found)


def test_the_tables_in_one_file(tmp_path):
    assert [table_name(path) for path in tables_in(tmp_path / "feed.zip")] == ["trips", "stops"]


@pytest.mark.parametrize(
    "path",
    [
        "a/orders.csv.gz",
        "orders.csv.zip",
        "orders/",
        "orders_*.csv",
        "orders-[0-9]?.csv",
        "orders/**/*.parquet",
        "orders/day=*/part-*.parquet",
        "orders/day=2",
        "feed.zip/orders.txt",
        "shop.db/orders",
    ],
)
def test_names(path):
    assert table_name(path) == "orders"


def test_a_duckdb_file_holds_tables_and_views_but_cannot_reach_further(load, refusal):
    Path("secret.csv").write_text("k\n1\n")
    with duckdb.connect("it's.duckdb") as database:
        database.execute("""
            CREATE TABLE orders AS SELECT '007' AS k, '' AS note;
            CREATE SCHEMA old; CREATE TABLE old."a""b" AS SELECT 1 AS k;
            CREATE VIEW keys AS SELECT k FROM orders; CREATE VIEW outside AS FROM 'secret.csv'""")
    assert tables_in("it's.duckdb") == ["it's.duckdb/old.a\"b", "it's.duckdb/orders"]
    found = [load(name=f"it's.duckdb/{name}").collect().rows() for name in ("orders", 'old.a"b', "keys")]
    assert found == [[("007", None)], [(1,)], [("007",)]]
    assert "disabled" in refusal(name="it's.duckdb/outside")
    assert "there is no 'order'" in refusal(name="it's.duckdb/order")


def test_a_duckdb_column_of_a_type_that_polars_lacks_is_read_as_text(load):
    with duckdb.connect("shop.duckdb") as database:
        database.execute("""CREATE TABLE orders AS
            SELECT 7 AS k, INTERVAL 1 MONTH AS "lead ""time", [INTERVAL 2 DAY] AS waits, union_value(a := 1) AS u""")
    expected = {"k": 7, 'lead "time': "1 month", "waits": "[2 days]", "u": "1"}
    assert load(name="shop.duckdb/orders").collect().to_dicts() == [expected]

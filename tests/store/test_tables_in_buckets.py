"""Tables in an object store are read like those on a disk, and a later run asks for no old file."""

import gzip
import io
import os
import random
import sqlite3
import time
import traceback
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from deltalake import write_deltalake
from ordeq import Input, node
from ordeq_polars import PolarsLazyCSV, PolarsLazyParquet
from pyiceberg.catalog.sql import SqlCatalog
from werkzeug import Response

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, Table, run
from ordeq_integrity.files import bucket_client, file_set
from ordeq_integrity.store.folder import ResultsFolder
from support.effort import cases

in_both_stores = pytest.mark.parametrize("server", ["s3", "azure"], indirect=True)
KINDS = ["Table.csv", "Table.parquet", "lazy.csv", "lazy.parquet"]
COMPARED = ("status", "error", "total_child_rows", "null_count", "orphan_count", "orphan_sample", "orphan_measure")


class Lake:
    """A folder beside the results folder."""

    def __init__(self, server):
        self.server = server
        self.root = os.environ["ORDEQ_INTEGRITY_OUT"].replace("/prod", "/data") if server else str(Path("data"))
        self.files = ResultsFolder(self.root).files

    def put(self, name, keys):
        rows = pl.DataFrame({"k": list(keys), "cents": range(len(keys))}, {"k": pl.String, "cents": pl.Int64})
        buffer = io.BytesIO()
        (rows.write_parquet if name.endswith(".parquet") else rows.write_csv)(buffer)
        self.files.write(name, buffer.getvalue())

    def io(self, kind):
        reader, _, suffix = kind.partition(".")
        path = f"{self.root}/orders/*.{suffix}"
        if reader == "Table":
            return Table(path=path)
        lazy = (PolarsLazyCSV if suffix == "csv" else PolarsLazyParquet)(path=path)
        options = bucket_client.polars_options(self.root) if self.server else {}
        return lazy.with_load_options(**options, **({"schema_overrides": {"k": pl.String}} if suffix == "csv" else {}))

    def requested(self):
        names = {each.path.rpartition("/")[2] for each in self.server.requests if each.method != "LIST"}
        self.server.requests.clear()
        return {name for name in names if name.endswith((".csv", ".parquet")) and name[0].isdigit()}


@pytest.fixture
def lake(server):
    return Lake(server)


def checked(child, parent="abc", meanwhile=list, output_dir="results", history=True, **options):
    key = ForeignKey(child, Input(pl.DataFrame({"k": list(parent)})), on="k", name="fk", **options)
    reader = node(lambda rows: meanwhile(), inputs=child)
    try:
        return run(reader, checks=key, output_dir=output_dir, history=history)[0]
    except (IntegrityError, DeclarationError) as error:
        return error.results[0]


@in_both_stores
def test_files_folders_patterns_and_containers_are_read(lake):
    for name in ("sales/shop=a b%25/1.parquet", "sales/shop=é/2.parquet", "days/1 #%.csv", "days/2.csv"):
        lake.put(name, ["007", ""])
    lake.files.write("days/_SUCCESS", b"")
    lake.files.write("old.csv.gz", gzip.compress("k;x\nZürich;1\n".encode("utf-16")))
    lake.files.write("athena/20261203_0001", lake.files.read("sales/shop=é/2.parquet"))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE orders AS SELECT '007' AS k")
        lake.files.write("shop.db", database.serialize())

    def keys(path):
        return Table(path=f"{lake.root}/{path}").load().collect()["k"].to_list()

    assert keys("days") == keys("days/*.csv") == keys("sales/") == keys("sales/**/*.parquet") == ["007", None] * 2
    assert keys("days/2.csv") == keys("athena") == ["007", None]
    assert (keys("old.csv.gz"), keys("shop.db/orders")) == (["Zürich"], ["007"])
    assert Table(path=f"{lake.root}/sales").load().collect()["shop"].unique().sort().to_list() == ["a b%", "é"]


def test_the_commands_take_urls(lake, project):
    lake.files.write("orders/1.csv", b"id,product_id\n1,P1\n2,P2\n")
    lake.files.write("products.csv", b"product_id\nP1\nP2\n")
    result = project.json("check", f"{lake.root}/orders", f"{lake.root}/products.csv", "--on", "product_id")
    assert (result["status"], result["name"]) == ("pass", "orders_product_id_products")
    code = project.cli("discover", lake.root).stdout
    assert (f'Table(path="{lake.root}/orders")' in code, 'on="product_id"' in code) == (True, True)


@in_both_stores
@pytest.mark.parametrize("kind", KINDS)
def test_a_later_run_asks_for_no_old_file(lake, kind):
    if kind == "lazy.csv" and pl.__version__ < "2":
        pytest.skip("Polars 1 reads the header of every file")
    suffix = kind.partition(".")[2]
    for day in range(11):
        lake.put(f"orders/{day:02}.{suffix}", "ab")
    assert checked(lake.io(kind)).rows_scanned == 22
    lake.put(f"orders/11.{suffix}", "cx")
    lake.requested()
    result = checked(lake.io(kind))
    assert (result.total_child_rows, result.rows_scanned, result.orphan_sample) == (24, 2, [{"k": "x"}])
    assert lake.requested() == {f"11.{suffix}"}


@pytest.mark.parametrize("server", ["disk", "s3"], indirect=True)
@pytest.mark.parametrize("kind", KINDS)
def test_every_result_equals_that_of_a_full_scan(lake, kind, monkeypatch):
    monkeypatch.setattr(file_set, "_FINE_TICK_NS", 15_000_000)
    draw, parent, names = random.Random(kind), list("abcd"), []
    options = [{}, {"nulls": "allow"}, {"where": "k != 'b'", "measure": "cents"}]

    def write(name):
        lake.put(name, draw.choices([*"abcd", "e", None], [8, 8, 8, 8, 1, 1], k=draw.randrange(4)))

    def add():
        names.append(f"orders/{draw.randrange(10**6):06}.{kind.partition('.')[2]}")
        write(names[-1])

    changes = [add, add, add, lambda: write(draw.choice(names)), lambda: lake.files.delete_files([names.pop(0)])]
    changes += [lambda: parent.append(f"new {len(parent)}"), lambda: parent.pop(0), lambda: draw.shuffle(options)]
    for _ in range(12):
        add()
    skipped = 0
    for _ in range(cases(5, 25)):
        time.sleep(0.02)
        result = checked(lake.io(kind), parent, **options[0])
        full = checked(lake.io(kind), parent, output_dir="full", history=False, **options[0])
        assert [getattr(result, name) for name in COMPARED] == [getattr(full, name) for name in COMPARED]
        assert Path(result.orphans_path).read_text() == Path(full.orphans_path).read_text()
        skipped += result.total_child_rows - result.rows_scanned
        draw.choice(changes)()
    assert skipped


@pytest.mark.parametrize("kind", KINDS)
def test_an_object_that_is_replaced_after_its_check_stops_the_run(lake, kind):
    lake.put(name := f"orders/1.{kind.partition('.')[2]}", "ab")
    result = checked(lake.io(kind), meanwhile=lambda: lake.put(name, "ax"))
    assert (result.status, f"{name} changed after the check" in result.error) == ("error", True)


def test_a_listing_of_several_pages_is_read_to_its_end(lake, monkeypatch):
    def in_small_pages(request):
        if "list-type" in request.args:
            request.environ["QUERY_STRING"] += "&max-keys=2"

    for day in range(5):
        lake.put(f"orders/{day}.csv", "ax" if day == 4 else "ab")
    lake.server.meddle = in_small_pages
    assert checked(lake.io("Table.csv")).orphan_count == 1
    lake.server.meddle = lambda request: (
        Response(status=403) if "continuation-token" in request.args else in_small_pages(request)
    )
    assert checked(lake.io("Table.csv")).status == "error"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("denied", ["/data/orders/1", ""], ids=["one file", "everything"])
def test_a_denied_request_is_an_error_without_credentials(lake, kind, denied):
    def deny(request):
        quoted = f"<Error><Code>AccessDenied</Code><Token-0>{request.headers}</Token-0></Error>"
        return Response(quoted, 403) if denied in request.path else None

    for day in range(2):
        lake.put(f"orders/{day}.{kind.partition('.')[2]}", "ab")
    lake.server.meddle = deny
    result = checked(lake.io(kind))
    saved = b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())
    assert (result.status, "403" in result.error, b"dummy-credential" in saved) == ("error", True, False)


@pytest.mark.parametrize("server", ["s3"], indirect=True)
@pytest.mark.parametrize("kind", KINDS)
def test_no_traceback_has_a_token_that_the_store_quotes(lake, kind):
    lake.put(f"orders/1.{kind.partition('.')[2]}", "ab")
    quoted = "<Error><Code>ExpiredToken</Code><Token-0>hunter2</Token-0></Error>"
    lake.server.meddle = lambda request: Response(quoted, 400)
    child = lake.io(kind)
    with pytest.raises(DeclarationError) as raised:
        run(node(lambda rows: None, inputs=child), checks=ForeignKey(child, child, on="k"), output_dir="results")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@in_both_stores
def test_a_missing_bucket_or_file_is_named(lake):
    assert "no such bucket" in checked(Table(path=f"{lake.root.replace('lake-', 'pond-')}/orders")).error
    assert "No such file" in checked(Table(path=f"{lake.root}/orders.csv")).error


def test_a_url_with_credentials_is_refused_without_quoting_it():
    for url in ("s3://me:secret@lake/orders", "az://lake/orders?sig=secret", "https://lake/orders?secret"):
        with pytest.raises(DeclarationError) as caught:
            Table(path=url)
        assert "secret" not in str(caught.value)


def delta_table(lake):
    def append(keys):
        rows = pl.DataFrame({"k": list(keys), "shop": "a b"}).to_arrow()
        write_deltalake("local", rows, mode="append", partition_by="shop")
        for path in filter(Path.is_file, Path("local").rglob("*")):
            lake.files.write(f"table/{path.relative_to('local').as_posix()}", path.read_bytes())
        return f"{lake.root}/table"

    return append


def iceberg_table(lake):
    properties = {
        "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "s3.access-key-id": "dummy",
        "s3.secret-access-key": "dummy",
        "s3.region": "us-east-1",
    }
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=lake.root, **properties)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.table", pl.DataFrame({"k": [""]}).to_arrow().schema, f"{lake.root}/table")

    def append(keys):
        table.append(pl.DataFrame({"k": list(keys)}).to_arrow())
        return table.metadata_location

    return append


@pytest.mark.parametrize(
    ("server", "make"), [("s3", delta_table), ("azure", delta_table), ("s3", iceberg_table)], indirect=["server"]
)
def test_a_lake_table_is_read_and_then_only_its_new_files(lake, make):
    append = make(lake)
    assert checked(Table(path=append("ab"))).status == "pass"
    old = {each.path for each in lake.server.requests if each.path.endswith(".parquet")}
    path = append("cx")
    lake.server.requests.clear()
    result = checked(Table(path=path))
    assert (result.total_child_rows, result.rows_scanned, result.orphan_sample) == (4, 2, [{"k": "x"}])
    assert old.isdisjoint(each.path for each in lake.server.requests)
    assert "may hold deleted" in checked(Table(path=f"{lake.root}/table/**/*.parquet")).error


def test_a_file_that_is_too_large_for_one_copy_is_streamed(server, files, monkeypatch):
    monkeypatch.setattr("ordeq_integrity.store.bucket._LARGEST_COPY", 3)
    server.meddle = lambda request: Response(status=400) if "x-amz-copy-source" in request.headers else None
    files.write("large", b"four")
    files.copy("large", "copy")
    assert files.read("copy") == b"four"

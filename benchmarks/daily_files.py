"""A year of daily files with one text key, through each IO: the first run, and a later one (ms)"""

import os
import shutil
import time
from functools import partial
from pathlib import Path

import polars as pl
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from ordeq import IO, node
from ordeq_polars import PolarsLazyCSV, PolarsLazyParquet

from benchmarks.later_runs import FILES, SCALE, SETTLING_SECONDS, best
from benchmarks.timing import DATA, header, made, milliseconds, orphan_counts, quiet_duckdb, row
from ordeq_integrity import ForeignKey, Table
from tests.support.buckets import S3

ROWS_PER_FILE, PRODUCTS = int(60_000 * SCALE), 50_000
KINDS = [("parquet", PolarsLazyParquet), ("parquet", Table), ("csv", PolarsLazyCSV), ("csv", Table)]


def product(number: pl.Expr) -> pl.Expr:
    return pl.format("SKU-{}", number).alias("product")


def write_day(path: Path, day: int) -> None:
    number = pl.int_range(ROWS_PER_FILE) + day * ROWS_PER_FILE
    rows = pl.select(
        product(number.hash(1) % PRODUCTS),
        order_id=number,
        quantity=number.hash(2) % 9 + 1,
        amount=number.hash(9) % 10_000 / 100,
    ).select("order_id", "product", "quantity", "amount")
    (rows.write_csv if path.suffix == ".csv" else rows.write_parquet)(path)


def write_days(suffix: str, folder: Path) -> None:
    folder.mkdir()
    for day in range(FILES):
        write_day(folder / f"{day:05}.{suffix}", day)


class Days:
    """A copy of the generated files, to which days are added."""

    def __init__(self, suffix: str) -> None:
        self.root, self.suffix, self.days = Path("daily-files").absolute(), suffix, FILES
        self.pattern, self.products = f"{self.root}/orders/*.{suffix}", self.root / "products.parquet"
        shutil.rmtree(self.root, ignore_errors=True)
        generated = made(f"one-key-{FILES}-{suffix}-at-{SCALE}", partial(write_days, suffix))
        shutil.copytree(generated, self.root / "orders", copy_function=os.link)
        self.add_day()

    def add_day(self) -> None:
        write_day(self.root / f"orders/{self.days:05}.{self.suffix}", self.days)
        self.days += 1
        pl.select(product(pl.int_range(PRODUCTS + self.days))).write_parquet(self.products)
        time.sleep(SETTLING_SECONDS)

    def forget(self) -> None:
        shutil.rmtree(self.root / "results", ignore_errors=True)

    def ours(self, kind: type) -> list[int]:
        orders = kind(path=self.pattern)
        key = ForeignKey(orders, PolarsLazyParquet(path=self.products), on="product", name="product")
        reader = node(lambda rows: None, inputs=orders, outputs=IO())
        return orphan_counts([reader], [key], output_dir=self.root / "results")

    def polars(self) -> list[int]:
        orders = (pl.scan_csv if self.suffix == "csv" else pl.scan_parquet)(self.pattern)
        return [orders.join(pl.scan_parquet(self.products), on="product", how="anti").select(pl.len()).collect().item()]

    def duckdb(self) -> list[int]:
        query = f"select count(*) from read_{self.suffix}(?) anti join read_parquet(?) using (product)"
        with quiet_duckdb() as database:
            return [database.execute(query, [self.pattern, str(self.products)]).fetchall()[0][0]]


def in_a_bucket(suffix: str, kind: type, server: S3) -> None:
    """Count what a later run moves. The results folder is local, so all requests are for the table."""
    days, root = Days(suffix), os.environ["ORDEQ_INTEGRITY_OUT"]
    backend, (bucket, prefix) = s3_backends[DEFAULT_ACCOUNT_ID]["aws"], root.split("/")[2:]
    *old, new = files = sorted((days.root / "orders").iterdir())
    days.pattern = f"{root}/*.{suffix}"
    for batch in (old, [new]):
        for file in batch:
            backend.put_object(bucket, f"{prefix}/{file.name}", file.read_bytes())
        server.requests, server.bytes_moved = [], 0
        assert days.ours(kind) == [0]
    for_old_files = sum(each.path.rpartition("/")[2] in {file.name for file in old} for each in server.requests)
    share = server.bytes_moved / sum(file.stat().st_size for file in files)
    row(label_of(suffix, kind), len(server.requests), for_old_files, f"{share:.1%}")


def label_of(suffix: str, kind: type) -> str:
    return f"`Table` on `*.{suffix}`" if kind is Table else f"`{kind.__name__}`"


def main() -> None:
    title = f"{FILES:,} files, {FILES * ROWS_PER_FILE:,} rows"
    header(title, "Polars", "DuckDB", "First run", "Faster by", "A later run", "Faster by")
    for suffix, kind in KINDS:
        days = Days(suffix)
        peers = [best(peer, list)[0] for peer in (days.polars, days.duckdb)]
        ours = partial(days.ours, kind)
        times = best(ours, days.forget)[0], best(ours, days.add_day, rounds=5)[0]
        cells = (cell for each in times for cell in (milliseconds(each), f"{min(peers) / each:.2f}x"))
        row(label_of(suffix, kind), *map(milliseconds, peers), *cells)
    print()
    header("A later run in a bucket (moto's S3)", "Requests", "For old files", "Share of the bytes")
    with S3().listening() as server, pytest.MonkeyPatch.context() as environment:
        for suffix, kind in KINDS:
            server.use_new_bucket(environment, DATA)
            environment.setenv("AWS_ALLOW_HTTP", "true")
            in_a_bucket(suffix, kind, server)
            s3_backends[DEFAULT_ACCOUNT_ID]["aws"].reset()

"""A year of daily files with one text key, through each IO: the first run, and a later one (ms)"""

import os
import shutil
import time
from functools import partial
from pathlib import Path

import polars as pl
from ordeq import IO, node
from ordeq_polars import PolarsLazyCSV, PolarsLazyParquet

from benchmarks.later_runs import FILES, SCALE, SETTLING_SECONDS, best
from benchmarks.timing import header, made, milliseconds, orphan_counts, quiet_duckdb, row
from ordeq_integrity import ForeignKey, Table

ROWS_PER_FILE, PRODUCTS = int(60_000 * SCALE), 50_000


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


def main() -> None:
    title = f"{FILES:,} files, {FILES * ROWS_PER_FILE:,} rows"
    header(title, "Polars", "DuckDB", "First run", "Faster by", "A later run", "Faster by")
    for suffix, lazy in (("parquet", PolarsLazyParquet), ("csv", PolarsLazyCSV)):
        for kind, label in ((lazy, f"`{lazy.__name__}`"), (Table, f"`Table` on `*.{suffix}`")):
            days = Days(suffix)
            peers = [best(peer, list)[0] for peer in (days.polars, days.duckdb)]
            ours = partial(days.ours, kind)
            times = best(ours, days.forget)[0], best(ours, days.add_day, rounds=5)[0]
            cells = (cell for each in times for cell in (milliseconds(each), f"{min(peers) / each:.1f}x"))
            row(label, *map(milliseconds, peers), *cells)

"""A year of daily Parquet files with three keys of text or hashes: the first run, and later ones (ms)"""

import os
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
from deltalake import DeltaTable, convert_to_deltalake
from ordeq import IO, node
from ordeq_polars import PolarsLazyParquet

from benchmarks.timing import header, made, milliseconds, orphan_counts, quiet_duckdb, row
from ordeq_integrity import ForeignKey, Table

# BENCHMARK_SCALE=0.1 gives a tenth of the rows in as many files.
SCALE = float(os.environ.get("BENCHMARK_SCALE") or 1)
FILES = int(os.environ.get("BENCHMARK_FILES") or 365)
ROWS_PER_FILE = int(100_000 * SCALE)
ROUNDS = 3
PARENTS = {"customer": int(200_000 * SCALE), "product": int(50_000 * SCALE), "store": 1_000}
NEW_KEYS = 10
# A file that is newer than this is not remembered.
SETTLING_SECONDS = 0.2


def key(name: str, number: pl.Expr) -> pl.Expr:
    forms = {
        "customer": number.cast(pl.Int64).hash(1).cast(pl.String).str.zfill(20),
        "product": pl.format("SKU-{}", number),
        "store": number.cast(pl.Int64).hash(2).reinterpret(signed=True),
    }
    return forms[name].alias(name)


def write_day(path: Path, day: int, rows: int) -> None:
    number = pl.int_range(rows) + day * rows
    keys = [key(name, number.hash(seed) % count) for seed, (name, count) in enumerate(PARENTS.items())]
    pl.select(*keys, order_id=number, amount=number.hash(9) % 10_000 / 100).write_parquet(path)


def write_days(files: int, rows: int, folder: Path) -> None:
    folder.mkdir()
    for day in range(files):
        write_day(folder / f"{day:05}.parquet", day, rows)


class Warehouse:
    """A copy of the generated files, to which days are added."""

    def __init__(self, files: int, rows: int, *, is_delta: bool = False) -> None:
        self.root, self.days, self.is_delta = Path("later-runs").absolute(), files, is_delta
        self.orders = self.root / "orders"
        shutil.rmtree(self.root, ignore_errors=True)
        generated = made(f"days-{files}-of-{rows}-at-{SCALE}", partial(write_days, files, rows))
        shutil.copytree(generated, self.orders, copy_function=os.link)
        if is_delta:
            convert_to_deltalake(self.orders)
        self.new_keys = 0
        self.add_day()

    def add_orders(self) -> None:
        write_day(path := self.orders / f"{self.days:05}.parquet", self.days, ROWS_PER_FILE)
        if self.is_delta:
            pl.read_parquet(path).write_delta(self.orders, mode="append")
            path.unlink()
        self.days += 1
        time.sleep(SETTLING_SECONDS)

    def add_day(self) -> None:
        self.add_orders()
        self.new_keys += NEW_KEYS
        self.write_parents()

    def lose_key(self) -> None:
        """Each parent loses a key that no order uses, so that every check has to read everything."""
        self.new_keys -= 1
        self.write_parents()

    def forget(self) -> None:
        shutil.rmtree(self.root / "results", ignore_errors=True)

    def write_parents(self) -> None:
        for name, count in PARENTS.items():
            pl.select(key(name, pl.int_range(count + self.new_keys))).write_parquet(self.root / f"{name}.parquet")
        time.sleep(SETTLING_SECONDS)

    def ours(self) -> list[int]:
        orders = Table(path=self.orders) if self.is_delta else PolarsLazyParquet(path=self.orders)
        keys = [
            ForeignKey(orders, PolarsLazyParquet(path=self.root / f"{name}.parquet"), on=name, name=name)
            for name in PARENTS
        ]
        reader = node(lambda rows: None, inputs=orders, outputs=IO())
        return orphan_counts([reader], keys, output_dir=self.root / "results")

    def polars(self) -> list[int]:
        orders = pl.scan_delta(self.orders) if self.is_delta else pl.scan_parquet(self.orders)
        orphans = [orders.join(pl.scan_parquet(self.root / f"{name}.parquet"), on=name, how="anti") for name in PARENTS]
        return [count.item() for count in pl.collect_all(each.select(pl.len()) for each in orphans)]

    def duckdb(self) -> list[int]:
        # DuckDB's own Delta reader is an extension that has to be downloaded.
        files = DeltaTable(self.orders).file_uris() if self.is_delta else f"{self.orders}/*.parquet"
        query = "select count(*) from read_parquet(?) anti join read_parquet(?) using ({})"
        with quiet_duckdb() as database:
            return [
                database.execute(query.format(name), [files, f"{self.root}/{name}.parquet"]).fetchall()[0][0]
                for name in PARENTS
            ]


def best(contender: Callable[[], list[int]], prepare: Callable[[], None], rounds: int = ROUNDS) -> tuple[float, float]:
    """Return the least wall time and the least CPU time."""
    times = []
    for _ in range(rounds):
        prepare()
        wall, cpu = time.perf_counter(), time.process_time()
        if any(orphans := contender()):
            raise AssertionError(f"there are no orphans, but {contender.__name__} found {orphans}")
        times.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(wall for wall, _ in times), min(cpu for _, cpu in times)


def peers_on(warehouse: Warehouse) -> list[float]:
    return [best(peer, lambda: None, rounds=2)[0] for peer in (warehouse.polars, warehouse.duckdb)]


def report(label: str, ours: tuple[float, float], peers: list[float]) -> None:
    row(label, *map(milliseconds, (*ours, *peers)), f"{min(peers) / ours[0]:.1f}x")


def main() -> None:
    header(f"{FILES:,} files, {FILES * ROWS_PER_FILE:,} rows", "Ours", "Our CPU", "Polars", "DuckDB", "Faster by")
    warehouse = Warehouse(FILES, ROWS_PER_FILE)
    peers = peers_on(warehouse)
    report("First run", best(warehouse.ours, warehouse.forget), peers)
    later = best(warehouse.ours, warehouse.add_day, rounds=5)
    report("A later run: one new file, and the parents have gained keys", later, peers)
    report("A later run with unchanged parents", best(warehouse.ours, warehouse.add_orders, rounds=5), peers)
    report("Each parent lost one key", best(warehouse.ours, warehouse.lose_key), peers)
    os.environ["ORDEQ_INTEGRITY_CACHE"] = "off"
    report("With no memory", best(warehouse.ours, lambda: None), peers)
    del os.environ["ORDEQ_INTEGRITY_CACHE"]

    warehouse = Warehouse(FILES, ROWS_PER_FILE, is_delta=True)
    warehouse.ours()
    report("A later run on a Delta table", best(warehouse.ours, warehouse.add_day, rounds=5), peers_on(warehouse))

    # The old files are smaller, as a later run does not open them. The new file is as large as before.
    warehouse = Warehouse(FILES * 10, ROWS_PER_FILE // 100)
    warehouse.ours()
    many = best(warehouse.ours, warehouse.add_day, rounds=5)
    row("A later run with ten times the files", *map(milliseconds, many), "", "", f"{many[0] / later[0]:.1f}x as long")

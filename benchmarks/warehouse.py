"""A fact table of 48M rows in 120 Parquet partitions, with four surrogate keys and a text code, through `run` (ms)"""

import shutil
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import polars as pl
from ordeq import node
from ordeq_polars import PolarsLazyParquet

from benchmarks.keys import N
from benchmarks.timing import compare, header, made, new_folder, orphan_counts, quiet_duckdb
from ordeq_integrity import ForeignKey

DAYS = [date(2026, 1, 1) + timedelta(days=number) for number in range(120)]
TODAY = DAYS[-1]
ROWS_A_DAY = 400_000
PARENTS = {"customer_id": 1_000_000, "product_id": 100_000, "store_id": 500, "promotion_id": 2_000, "code": 2_000}


def _key(name: str, number: pl.Expr) -> pl.Expr:
    return (pl.format("C-{}", number * 7) if name == "code" else number.cast(pl.Int64) + 1).alias(name)


def _sales(folder: Path, day: date) -> Path:
    return folder / "sales" / f"day={day}" / "part.parquet"


def generate(folder: Path) -> None:
    for number, day in enumerate(DAYS):
        rows = pl.LazyFrame().select(n=pl.int_range(ROWS_A_DAY) + number * ROWS_A_DAY)
        keys = (_key(name, N.hash(seed) % count) for seed, (name, count) in enumerate(PARENTS.items()))
        rows.select(*keys, sale_id=N, amount=N.hash(9) % 10_000 / 100).sink_parquet(_sales(folder, day), mkdir=True)
    for name, count in PARENTS.items():
        pl.select(_key(name, pl.int_range(count)), label=pl.lit(name)).write_parquet(folder / f"{name}.parquet")


def damage(folder: Path) -> None:
    """Give 0.1% of the last day's rows an unknown customer, and 0.1% an unknown code."""
    shutil.copytree(made("warehouse", generate), folder)
    rows, sale = pl.read_parquet(_sales(folder, TODAY), hive_partitioning=False), pl.col("sale_id")
    rows.with_columns(
        pl.when(sale.hash(seed) % 1000 == 0).then(_key(name, sale % 50 + PARENTS[name])).otherwise(name).alias(name)
        for seed, name in enumerate(("customer_id", "code"))
    ).write_parquet(_sales(folder, TODAY))


def ours(folder: Path, day: date | None, **options: str) -> list[int]:
    sales, where = PolarsLazyParquet(path=folder / "sales"), day and f"day = '{day}'"
    parents = {name: PolarsLazyParquet(path=folder / f"{name}.parquet") for name in PARENTS}
    keys = [ForeignKey(sales, parent, on=name, where=where) for name, parent in parents.items()]
    return orphan_counts([node(lambda rows: None, inputs=sales)], keys, **options)


def with_polars(folder: Path, day: date | None, *, save: bool) -> list[int]:
    sales = pl.scan_parquet(folder / "sales")
    sales = sales.filter(day=day) if day else sales
    joins = [sales.join(pl.scan_parquet(folder / f"{name}.parquet"), on=name, how="anti") for name in PARENTS]
    counts = [join.select(pl.len()).collect().item() for join in joins]
    for name, join, count in zip(PARENTS, joins, counts, strict=True):
        if save and count:
            join.sink_csv(f"peer_{name}.csv")
    return counts


def with_duckdb(folder: Path, day: date | None, *, save: bool) -> list[int]:
    counts, database = [], quiet_duckdb()
    for name in PARENTS:
        rows = f"from '{folder}/sales/*/*.parquet' anti join '{folder}/{name}.parquet' using ({name})"
        rows += f" where day = '{day}'" if day else ""
        counts.append(database.execute(f"select count(*) {rows}").fetchall()[0][0])
        if save and counts[-1]:
            database.execute(f"copy (select * {rows}) to 'peer_{name}.csv'")
    return counts


def main() -> None:
    clean, damaged = made("warehouse", generate), made("warehouse-damaged", damage)
    header("Data", "ours", "Polars", "DuckDB", "Ratio")
    for label, folder, day, options in (
        ("clean", clean, None, {}),
        ("orphans in one partition; all count first, then save the rows", damaged, None, {}),
        ("clean; `where` names one partition", clean, TODAY, {}),
        ("the same, in a results folder that has earlier runs", clean, TODAY, {"output_dir": new_folder()}),
    ):
        peers = {
            each.__name__: partial(each, folder, day, save=folder is damaged) for each in (with_polars, with_duckdb)
        }
        compare(label, {"ours": partial(ours, folder, day, **options), **peers}, rounds=7 if day else 2)

"""Lazy files, through `run`"""

import shutil
import sys

import duckdb
import polars as pl
from ordeq import node
from ordeq_polars import PolarsLazyCSV

from benchmarks import files
from benchmarks.timing import compare, header, process, row
from ordeq_integrity import ForeignKey, run

MEASURED_RUN = """
import re, sys, time
from ordeq import node
from ordeq_polars import PolarsLazyParquet
from ordeq_integrity import ForeignKey, run

child, parent = (PolarsLazyParquet(path=path) for path in sys.argv[1:])
started = time.perf_counter()
key = ForeignKey(child, parent, on="product_id", max_orphan_percent=100)
(result,) = run(node(lambda rows: None, inputs=child), checks=key, output_dir="large")
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(time.perf_counter() - started, peak, result.orphan_key_count, result.orphans_path)
"""


def clean_csv() -> None:
    orders, products = files.orders(10_000_000, "csv"), files.products("csv")
    child = PolarsLazyCSV(path=orders)
    key = ForeignKey(child, PolarsLazyCSV(path=products), on="product_id")
    query = f"select * from '{orders}' anti join '{products}' using (product_id)"
    contenders = {
        "ours": lambda: run(node(lambda rows: None, inputs=child), checks=key)[0].orphan_count,
        "Polars": lambda: pl.scan_csv(orders).join(pl.scan_csv(products), on="product_id", how="anti").collect().height,
        "DuckDB": lambda: duckdb.sql(query).to_arrow_table().num_rows,
    }
    header("File (ms)", "ours", "Polars", "DuckDB", "Ratio")
    compare("clean CSV, 10M rows", contenders)


def main() -> None:
    clean_csv()
    print()
    header("Parquet child", "Seconds", "Peak MB", "Rows saved")
    for orphans in ("none", "all"):
        for rows in (10_000_000, 100_000_000):
            child = files.orders(rows, "parquet", orphans)
            seconds, peak, keys, path = process(
                sys.executable, "-c", MEASURED_RUN, child, files.products("parquet")
            ).split()
            saved = pl.scan_csv(path).select(pl.len()).collect().item()
            assert saved == int(keys) == (rows if orphans == "all" else 0)
            row(f"{rows:,} rows, {orphans} orphaned", f"{float(seconds):.2f}", int(peak) // 1024, f"{saved:,}")
            shutil.rmtree("large")

"""TPC-H scale 2, Parquet, all ten keys, through `run` (ms)"""

import shutil
import sys
from functools import partial
from pathlib import Path

import polars as pl
from ordeq import node
from ordeq_polars import PolarsLazyParquet

from benchmarks.timing import compare, header, made, orphan_counts, process, quiet_duckdb
from ordeq_integrity import ForeignKey

KEYS = [
    ("nation", ["n_regionkey"], "region", ["r_regionkey"]),
    ("supplier", ["s_nationkey"], "nation", ["n_nationkey"]),
    ("customer", ["c_nationkey"], "nation", ["n_nationkey"]),
    ("partsupp", ["ps_partkey"], "part", ["p_partkey"]),
    ("partsupp", ["ps_suppkey"], "supplier", ["s_suppkey"]),
    ("orders", ["o_custkey"], "customer", ["c_custkey"]),
    ("lineitem", ["l_orderkey"], "orders", ["o_orderkey"]),
    ("lineitem", ["l_partkey"], "part", ["p_partkey"]),
    ("lineitem", ["l_suppkey"], "supplier", ["s_suppkey"]),
    ("lineitem", ["l_partkey", "l_suppkey"], "partsupp", ["ps_partkey", "ps_suppkey"]),
]


def generate(folder: Path) -> None:
    process(Path(sys.executable).with_name("tpchgen-cli"), "parquet", "-s", 2, "--output-dir", folder)


def damage(folder: Path) -> None:
    shutil.copytree(clean := made("tpch", generate), folder)
    row = pl.col("row")
    broken = [
        pl.when(row.hash(seed) % 1000 == 0).then(pl.col(name) + 10**9).otherwise(name).alias(name)
        for seed, name in enumerate(("l_orderkey", "l_partkey"))
    ]
    lineitem = pl.scan_parquet(clean / "lineitem.parquet").with_row_index("row")
    lineitem.with_columns(broken).drop("row").sink_parquet(folder / "lineitem.parquet", compression="snappy")


def ours(folder: Path) -> list[int]:
    ios = {path.stem: PolarsLazyParquet(path=path) for path in folder.iterdir()}
    keys = [ForeignKey(ios[child], ios[parent], on=on, parent_on=to) for child, on, parent, to in KEYS]
    return orphan_counts([node(lambda table: None, inputs=io) for io in ios.values()], keys)


def with_polars(folder: Path, *, save: bool) -> list[int]:
    scans = {path.stem: pl.scan_parquet(path) for path in folder.iterdir()}
    joins = [scans[child].join(scans[parent], left_on=on, right_on=to, how="anti") for child, on, parent, to in KEYS]
    if not save:
        return [join.select(pl.len()).collect().item() for join in joins]
    found = [join.collect() for join in joins]
    for number, rows in enumerate(found):
        rows.write_csv(f"peer_{number}.csv")
    return [rows.height for rows in found]


def with_duckdb(folder: Path, *, save: bool) -> list[int]:
    counts, database = [], quiet_duckdb()
    for number, (child, on, parent, to) in enumerate(KEYS):
        same = " and ".join(f"{ours} = {theirs}" for ours, theirs in zip(on, to, strict=True))
        rows = f"from '{folder}/{child}.parquet' anti join '{folder}/{parent}.parquet' on {same}"
        query = f"copy (select * {rows}) to 'peer_{number}.csv'" if save else f"select count(*) {rows}"
        counts.append(database.execute(query).fetchall()[0][0])
    return counts


def main() -> None:
    header("Data", "ours", "Polars", "DuckDB", "Ratio")
    for label, folder, save in (
        ("clean; the peers only count", made("tpch", generate), False),
        ("0.1% orphans in two lineitem columns; all save the rows", made("tpch-damaged", damage), True),
    ):
        peers = {peer.__name__: partial(peer, folder, save=save) for peer in (with_polars, with_duckdb)}
        compare(label, {"ours": partial(ours, folder), **peers}, rounds=2)

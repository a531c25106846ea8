"""`check` on other engines, beside that engine's own anti-join: 10M rows, 100k parents (ms)"""

import duckdb
import polars as pl

from benchmarks import keys
from benchmarks.timing import compare, header
from ordeq_integrity import check


def on_pandas(kind: str, child: pl.DataFrame, parent: pl.DataFrame) -> None:
    left, right = child.to_pandas(), parent.to_pandas()
    contenders = {
        "ours": lambda: check(left, right, on="k").orphan_count,
        "own": lambda: len(left[~left["k"].isin(right["k"])]),
    }
    compare(f"pandas, {kind}", contenders, rounds=3)


def on_duckdb(kind: str, child: pl.DataFrame, parent: pl.DataFrame) -> None:
    database = duckdb.connect()
    for name, frame in {"child": child, "parent": parent}.items():
        database.from_arrow(frame.to_arrow()).create(name)
    contenders = {
        "ours": lambda: check(database.table("child"), database.table("parent"), on="k").orphan_count,
        "own": keys.in_duckdb(child, parent),
    }
    compare(f"DuckDB, {kind}", contenders, rounds=3)


def main() -> None:
    header("Engine, key", "ours", "its own", "Ratio")
    for engine in (on_pandas, on_duckdb):
        for kind in ("dense integer", "short text"):
            engine(kind, *keys.tables(keys.KINDS[kind], 100_000, keys.references(100_000)))

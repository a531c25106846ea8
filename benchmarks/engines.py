"""pandas and DuckDB, beside their own anti-joins: 10M rows, 100k parents, 0.1% orphans (ms)"""

import polars as pl
from ordeq import Input, node

from benchmarks import keys
from benchmarks.timing import compare, header, orphan_counts
from ordeq_integrity import ForeignKey, check


def on_pandas(kind: str, child: pl.DataFrame, parent: pl.DataFrame) -> None:
    left, right = child.to_pandas(), parent.to_pandas()
    contenders = {
        "ours": lambda: check(left, right, on="k").orphan_count,
        "own": lambda: len(left[~left["k"].isin(right["k"])]),
    }
    compare(f"pandas, {kind}", contenders, rounds=3)


def on_duckdb(kind: str, child: pl.DataFrame, parent: pl.DataFrame) -> None:
    database = keys.loaded(child=child, parent=parent)
    contenders = {
        "ours": lambda: check(database.table("child"), database.table("parent"), on="k").orphan_count,
        "own": lambda: keys.with_duckdb(database, "parent", ["k"]),
    }
    compare(f"DuckDB, {kind}", contenders, rounds=3)


def four_keys_on_duckdb() -> None:
    child, parents = keys.star(0.001)
    database = keys.loaded(child=child, **parents)
    rows = Input(database.table("child"))
    checks = [ForeignKey(rows, Input(database.table(name)), on=name, name=name) for name in parents]
    contenders = {
        "ours": lambda: orphan_counts([node(lambda rows: None, inputs=rows)], checks),
        "own": lambda: [keys.with_duckdb(database, name, [name]) for name in parents],
    }
    compare("DuckDB, four integer keys, through `run`", contenders, rounds=3)


def main() -> None:
    header("Engine, key", "ours", "its own", "Ratio")
    for engine in (on_pandas, on_duckdb):
        for kind in ("dense integer", "short text"):
            engine(kind, *keys.tables(keys.KINDS[kind], 100_000, keys.references(100_000)))
    four_keys_on_duckdb()

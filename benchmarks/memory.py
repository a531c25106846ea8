"""Time and memory where they could run away, each in a process of its own"""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

import polars as pl
from ordeq import Input, node
from ordeq_polars import PolarsLazyParquet

from benchmarks import files, keys
from benchmarks.keys import N
from benchmarks.timing import header, made, orphan_counts, peak_megabytes, process, row
from ordeq_integrity import ForeignKey, check

LARGE_PARENT = 50_000_000


def large_child(rows: int, orphans: str) -> None:
    child = PolarsLazyParquet(path=files.orders(rows, "parquet", orphans))
    key = ForeignKey(child, PolarsLazyParquet(path=files.products("parquet")), on="product_id")
    counts = orphan_counts([node(lambda rows: None, inputs=child)], [key], output_dir="large")
    assert counts == [rows if orphans == "all" else 0]


def many_checks(count: int) -> None:
    child = Input(pl.DataFrame({"k": [1, 2, 3]}))
    checks = [ForeignKey(child, Input(pl.DataFrame({"k": [1, 2, 3]})), on="k", name=f"k{n}") for n in range(count)]
    assert orphan_counts([node(lambda rows: None, inputs=child)], checks, output_dir="large") == [0] * count


def _large_parent() -> Path:
    frame = pl.LazyFrame().select(n=pl.int_range(LARGE_PARENT)).select(**keys.KINDS["sparse integer"])
    return made("large-parent.parquet", frame.sink_parquet)


def large_parent() -> None:
    child = pl.select(n=pl.int_range(1000) + LARGE_PARENT - 990).select(**keys.KINDS["sparse integer"])
    assert check(child, pl.scan_parquet(_large_parent()), on="k").orphan_count == 10


def deep_hierarchy(engine: str, depth: int) -> None:
    """A chain whose top is an orphan, beside 10,000 sound rows, one of which is there twice."""
    chain = pl.select(n=pl.int_range(depth)).select(id=N, boss=N - 1)
    sound = pl.select(n=pl.int_range(10_001)).select(id=N % 10_000 + depth, boss=pl.lit(depth, pl.Int64))
    staff = pl.concat([chain, sound])
    table = keys.loaded(staff=staff).table("staff") if engine == "DuckDB" else staff
    options = {"on_orphans": "quarantine", "duplicate_parents": "allow", "max_orphan_percent": 100}
    assert check(table, table, on="boss", parent_on="id", **options).orphan_count == depth


CASES: dict[str, Callable[[], None]] = {
    "A clean Parquet child of 100M rows": partial(large_child, 100_000_000, "none"),
    "10M rows, each an orphan with a key of its own, all saved": partial(large_child, 10_000_000, "all"),
    "A lazy parent of 50M keys, against 1,000 rows": large_parent,
    "60 checks on one child of three rows": partial(many_checks, 60),
    "600 checks on one child of three rows": partial(many_checks, 600),
    "A quarantine 1,000 deep with a repeated key, on Polars": partial(deep_hierarchy, "Polars", 1000),
    "A quarantine 1,000 deep with a repeated key, on DuckDB": partial(deep_hierarchy, "DuckDB", 1000),
}


def main() -> None:
    # Beforehand, so that making them is not measured.
    _large_parent()
    files.products("parquet")
    files.orders(100_000_000, "parquet")
    files.orders(10_000_000, "parquet", "all")
    header("Work", "Seconds", "Peak MB")
    for label in CASES:
        row(label, *process(sys.executable, "-m", __name__, label).split())
        shutil.rmtree("large", ignore_errors=True)


if __name__ == "__main__":
    started = perf_counter()
    CASES[sys.argv[1]]()
    print(f"{perf_counter() - started:.2f}", peak_megabytes())

"""Ten times the work should take at most ten times as long (ms)"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
from ordeq import IO, Input, node

from benchmarks.timing import header, made, milliseconds, orphan_counts, race, row
from ordeq_integrity import ForeignKey, Table, check

COLUMNS, ROWS = 100, 10_000
ID = pl.col("id")


def quarantines(count: int) -> bool:
    """Each check sets a row of its own aside."""
    keys = {f"k{number}": pl.when(number == ID).then(-1).otherwise(ID % 100) for number in range(COLUMNS)}
    child = Input(pl.select(id=pl.int_range(ROWS)).with_columns(**keys))
    checks = [
        ForeignKey(
            child, Input(pl.select(k=pl.int_range(100))), on=name, parent_on="k", name=name, on_orphans="quarantine"
        )
        for name in list(keys)[:count]
    ]
    return orphan_counts([node(lambda rows: rows, inputs=child, outputs=IO())], checks, partition="day") == [1] * count


def alternating_schemas(count: int) -> bool:
    def write(folder: Path) -> None:
        folder.mkdir()
        for number in range(count):
            rows = pl.select(k=pl.int_range(100), **{f"extra_{number % 2}": pl.lit(1)})
            rows.write_parquet(folder / f"{number:05}.parquet")

    child = Table(path=made(f"alternating-{count}", write)).load()
    return check(child, pl.select(k=pl.int_range(99)), on="k").orphan_count == count


def compare_sizes(label: str, work: Callable[[int], bool], count: int) -> None:
    assert work(count)
    few, many = race({"ours": partial(work, count), "ten times": partial(work, count * 10)}, rounds=3).values()
    row(f"{count:,} {label}", milliseconds(few), milliseconds(many), f"{many / few:.1f}")


def main() -> None:
    header("Work", "ours", "Ten times as many", "Times as long")
    compare_sizes("quarantine checks on one child", quarantines, 10)
    compare_sizes("Parquet files with alternating schemas, through `Table`", alternating_schemas, 300)

"""A daily run with a quarantine and replay: 10,000 rows a day, a few of them late (ms)"""

import shutil
import sys
from functools import partial
from pathlib import Path

import polars as pl
from ordeq import IO, Input, node

from benchmarks.timing import COMMAND, header, made, milliseconds, process, race, row
from ordeq_integrity import ForeignKey, run
from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.backlog.ledger_file import update_ledger
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.records import replace
from ordeq_integrity.store.folder import ResultsFolder

ROWS, PARENTS, DAYS, BACKLOG = 10_000, 1_000, 1_000, 10_000_000
PROGRAM = """
import time
from benchmarks import daily, timing
started = time.perf_counter()
owed = daily.{call}
print(time.perf_counter() - started, timing.peak_megabytes(), owed)
"""


def load(child: pl.LazyFrame | pl.DataFrame, parents: int, partition: str, folder: Path) -> int:
    orders, products = Input(child), Input(pl.select(k=pl.int_range(parents)))
    options = {"on_orphans": "quarantine", "replay": True, "row_key": "id", "max_orphan_percent": 100}
    key = ForeignKey(orders, products, on="k", name="products", **options)
    mart = node(lambda rows: rows.lazy().select(pl.sum("amount")).collect(), inputs=orders, outputs=IO())
    return run(mart, checks=key, partition=partition, output_dir=folder)[0].backlog_count


def day(number: int, folder: Path) -> int:
    """Each day's new product reaches the parent a day late, so every run both owes rows and replays some."""
    keys = pl.when(pl.int_range(ROWS) < 5).then(PARENTS + number).otherwise(pl.int_range(ROWS) % PARENTS)
    return load(
        pl.select(id=pl.int_range(ROWS) + number * ROWS, k=keys, amount=1.5, day=number),
        PARENTS + number,
        f"day {number}",
        folder,
    )


def after(days: int, folder: Path) -> None:
    for number in range(days):
        day(number, folder)


def large_day(partition: str, parents: int) -> int:
    rows = pl.select(id=-pl.int_range(1, 11), k=pl.int_range(10), amount=1.5).lazy()
    if partition == "outage":
        write = pl.select(id=pl.int_range(BACKLOG), k=pl.int_range(BACKLOG) + 10, amount=1.5).write_parquet
        rows = pl.scan_parquet(made("all-orphans-with-ids.parquet", write))
    return load(rows, parents, partition, Path("large-backlog"))


def next_day(copy: Path, numbers: list[int], owed: int = 0) -> int:
    numbers.append(numbers[-1] + 1)
    return day(numbers[-1], copy) - owed


def owing(partitions: int, folder: Path) -> None:
    """Run one day whose rows never get their parent, and copy its entry to that many partitions."""
    load(pl.select(id=pl.int_range(2), k=pl.int_range(2) * 10**9, amount=1.5, day=0), PARENTS, "day 0", folder)

    def multiplied(ledger: Ledger) -> Ledger:
        (table,) = ledger.tables
        entries, slices, row = list(table.entries), list(table.slices), pl.read_parquet(folder / table.entries[0].file)
        for number in range(1, partitions):
            row.with_columns(id=pl.col("id") - 2 - number).write_parquet(
                folder / (file := f"{entries[0].file[:-8]}{number}.parquet")
            )
            entries.append(replace(entries[0], file=file, partition=Partition(f"hour {number}")))
            slices.append(replace(slices[0], partition=Partition(f"hour {number}")))
        return ledger.with_tables([replace(table, entries=entries, slices=slices)])

    update_ledger(ResultsFolder(folder), multiplied)


def many_partitions() -> None:
    contenders = {}
    for name, partitions in {"ours": 3_000, "ten times": 30_000}.items():
        shutil.rmtree(copy := Path(f"owing-{partitions}"), ignore_errors=True)
        owing(partitions, copy)
        contenders[name] = partial(next_day, copy, [0], owed=partitions)
    header("3,000 partitions owe rows", "30,000", "Ratio")
    few, many = race(contenders, rounds=3).values()
    row(milliseconds(few), milliseconds(many), f"{many / few:.1f}")
    print()


def questions() -> None:
    """Whole processes, on a folder in which every day has lost a product of its own."""

    def lose_products(folder: Path) -> None:
        for number in range(DAYS):
            rows = pl.select(id=pl.int_range(2) + 2 * number, k=pl.int_range(2) * (10**9 + number), amount=1.5)
            load(rows, PARENTS, f"day {number}", folder)

    def ask(*words: str) -> bool:
        return process(*COMMAND, *words, "--out", folder, statuses=(0, 1)).count("\n") > DAYS

    folder = made(f"owing-for-{DAYS}-days", lose_products)
    header(f"`status` on {DAYS:,} partitions that owe rows", "`missing`")
    times = race({"ours": partial(ask, "status"), "keys": partial(ask, "missing", "products")})
    row(*map(milliseconds, times.values()))
    print()


def wide_rows() -> None:
    def replay(columns: int, folder: Path) -> int:
        shutil.rmtree(folder, ignore_errors=True)
        for number in range(2):
            cells = {f"column {each}": each for each in range(columns)}
            owed = load(pl.select(id=number, k=PARENTS, amount=1.5, **cells), PARENTS + number, f"day {number}", folder)
        return owed

    header("Two days with one late row of 500 columns", "2,000")
    times = race({"ours": partial(replay, 500, Path("wide")), "wider": partial(replay, 2000, Path("wide"))})
    row(*map(milliseconds, times.values()))
    print()


def main() -> None:
    many_partitions()
    questions()
    wide_rows()
    contenders = {}
    for name, days in {"ours": 1, "late": DAYS}.items():
        shutil.rmtree(copy := Path(f"day-{days}"), ignore_errors=True)
        shutil.copytree(made(f"after-{days}-days", partial(after, days)), copy)
        contenders[name] = partial(next_day, copy, [days - 1])
    header("After 1 day", f"After {DAYS:,} days")
    row(*map(milliseconds, race(contenders).values()))
    print()
    header(f"A backlog of {BACKLOG:,} rows, each with its own key", "Seconds", "Peak MB", "Rows owed")
    shutil.rmtree("large-backlog", ignore_errors=True)
    steps = {
        "The run that fills it": ("outage", 10),
        "A later run": ("next", 10),
        "One that replays a tenth": ("last", BACKLOG // 10),
    }
    for label, arguments in steps.items():
        code = PROGRAM.format(call=f"large_day{arguments}")
        seconds, megabytes, owed = process(sys.executable, "-c", code).split()
        row(label, f"{float(seconds):.1f}", megabytes, f"{int(owed):,}")

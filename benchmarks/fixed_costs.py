"""Fixed costs (ms)"""

import io
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

from ordeq import node
from ordeq_polars import PolarsEagerCSV

from benchmarks.timing import PROJECT, header, made, milliseconds, process, race, row
from ordeq_integrity import ForeignKey, plan

PROGRAM = f"""
import sys
sys.path.insert(0, {str(PROJECT)!r})
import catalog
from pipelines import revenue
catalog.OUTPUT.mkdir(exist_ok=True)
"""
PLAIN = PROGRAM + "import ordeq; ordeq.run(revenue)"
GUARDED = PROGRAM + "import ordeq_integrity; ordeq_integrity.run(revenue)"
ONE_KEY = PROGRAM + (
    "from ordeq_integrity import ForeignKey, run\n"
    "run(revenue, checks=ForeignKey(catalog.orders, catalog.dim_product, on='product_id'))"
)
RELEASED = "e9a96e4"
SMALL_CHECK = """
import sys, timeit
import polars as pl
from ordeq_integrity import check

orphans = int(sys.argv[1])
parent = pl.select(k=pl.int_range(100) * 2)
child = pl.select(n=pl.int_range(1000)).with_columns(k=pl.col("n") % 100 * 2 + (pl.col("n") < orphans))
assert check(child, parent, on="k").orphan_count == orphans
print(min(timeit.repeat(lambda: check(child, parent, on="k"), number=1, repeat=100)))
"""


def unpack_released(folder: Path) -> None:
    archive = subprocess.run(["git", "archive", RELEASED, "src"], cwd=PROJECT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def small_checks() -> None:
    sources = (PROJECT / "src", made("released", unpack_released) / "src")
    header("`check` on 1,000 rows", "ours", "version 0.1", "Ratio")
    for label, orphans in (("clean", 0), ("with orphans", 10)):
        ours, released = (float(process(sys.executable, "-c", SMALL_CHECK, orphans, source=each)) for each in sources)
        row(label, milliseconds(ours), milliseconds(released), f"{released / ours:.2f}x")


def plan_large_graph() -> None:
    """A chain, so that every check is a wave of its own."""
    ios = [PolarsEagerCSV(path=f"table_{number}.csv") for number in range(501)]
    nodes = [node(lambda a, b: a, inputs=[ios[n], ios[n // 2]], outputs=ios[n + 1]) for n in range(500)]
    plan(*nodes, checks=[ForeignKey(ios[n], ios[n - 3], on="k") for n in range(5, 501, 5)])


def main() -> None:
    small_checks()
    print()
    programs = {"plain": PLAIN, "ours": ONE_KEY, "all": GUARDED}
    times = race({name: partial(process, sys.executable, "-c", code) for name, code in programs.items()}, rounds=7)
    header("Work", "ours", "plain Ordeq", "Cost")
    for label, name in (("one key", "ours"), ("all its checks", "all")):
        cost = f"{times[name] / times['plain']:.2f}x"
        row(f"The example as a process, {label}", milliseconds(times[name]), milliseconds(times["plain"]), cost)
    row("Planning 500 nodes with 100 checks", milliseconds(race({"ours": plan_large_graph})["ours"]), "", "")

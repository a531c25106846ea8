"""Fixed costs (ms)"""

import sys
from functools import partial

import polars as pl
from ordeq import node
from ordeq_polars import PolarsEagerCSV

from benchmarks.timing import PROJECT, header, milliseconds, process, race, row
from ordeq_integrity import ForeignKey, check, plan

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


def small_checks() -> None:
    parent = pl.select(k=pl.int_range(100) * 2)
    for label, orphans in (("clean", 0), ("with orphans", 10)):
        child = pl.select(n=pl.int_range(1000)).with_columns(k=pl.col("n") % 100 * 2 + (pl.col("n") < orphans))
        seconds = race({"ours": lambda child=child: check(child, parent, on="k").orphan_count}, rounds=100)["ours"]
        row(f"`check` on 1,000 rows, {label}", milliseconds(seconds), "", "")


def plan_large_graph() -> None:
    """A chain, so that every check is a wave of its own."""
    ios = [PolarsEagerCSV(path=f"table_{number}.csv") for number in range(501)]
    nodes = [node(lambda a, b: a, inputs=[ios[n], ios[n // 2]], outputs=ios[n + 1]) for n in range(500)]
    plan(*nodes, checks=[ForeignKey(ios[n], ios[n - 3], on="k") for n in range(5, 501, 5)])


def main() -> None:
    programs = {"plain": PLAIN, "ours": ONE_KEY, "all": GUARDED}
    times = race({name: partial(process, sys.executable, "-c", code) for name, code in programs.items()}, rounds=7)
    header("Work", "ours", "plain Ordeq", "Added")
    small_checks()
    for label, name in (("one key", "ours"), ("all its checks", "all")):
        cost = milliseconds(times[name] - times["plain"])
        row(f"The example as a process, {label}", milliseconds(times[name]), milliseconds(times["plain"]), cost)
    row("Planning 500 nodes with 100 checks", milliseconds(race({"ours": plan_large_graph})["ours"]), "", "")

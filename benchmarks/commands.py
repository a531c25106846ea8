"""Each command as a whole process (ms)"""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks import files, stored, tpch
from benchmarks.timing import COMMAND, PROJECT, compare, header, made, milliseconds, process, race, row

DUCKDB = """
import sys, duckdb
query = "copy (select * from '{}' anti join '{}' using (product_id)) to 'peer.csv'".format(*sys.argv[1:])
duckdb.execute("set enable_progress_bar = false")
print(duckdb.execute(query).fetchall()[0][0])
"""


def command(*arguments: object) -> str:
    return process(*COMMAND, *arguments, statuses=(0, 1))


def orphans_in(child: Path, parent: Path, out: str = "checked") -> int:
    arguments = ("--on", "product_id", "--name", "orders", "--json", "--out", out)
    return json.loads(command("check", child, parent, *arguments))["orphan_count"]


def compare_check(rows: int, ending: str) -> None:
    child, parent = files.orders(rows, ending, "few"), files.products(ending)
    contenders = {
        "ours": partial(orphans_in, child, parent),
        "DuckDB": lambda: int(process(sys.executable, "-c", DUCKDB, child, parent)),
    }
    compare(f"{rows:,} rows, {ending}", contenders, rounds=3)


def main() -> None:
    header("`check`, 0.1% orphans saved", "ours", "DuckDB", "Ratio")
    for ending in ("csv", "parquet"):
        for rows in (10_000, 10_000_000):
            compare_check(rows, ending)
    for out, rows in (("small", 1_000), ("large", 5_000_000)):
        orphans_in(files.orders(rows, "parquet", "all"), files.products("parquet"), out)
    history, example = made("history", stored.fill), PROJECT / "catalog" / "data"
    cases = {
        "`--help`": (["--help"], None, ""),
        "`inspect NAME`": (
            ["inspect", "orders", "--out", "small"],
            ["inspect", "orders", "--out", "large"],
            "5M saved rows",
        ),
        "`history`": (["history", "--out", "small"], ["history", "--out", history], "100,000 results"),
        "`report`": (["report", "--out", "small"], ["report", "--out", history], "100,000 results of 100 checks"),
        "`discover`": (["discover", example], ["discover", made("tpch", tpch.generate)], "TPC-H scale 2"),
    }
    print()
    header("Command", "Small input", "Large input", "Which is")
    for label, (small, large, meaning) in cases.items():
        times = [race({"ours": partial(command, *each)}, rounds=2)["ours"] if each else None for each in (small, large)]
        row(label, *(milliseconds(seconds) if seconds else "" for seconds in times), meaning)
    shutil.rmtree("large")

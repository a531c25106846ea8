"""`python -m benchmarks [SUITE...]`. Generated data is kept in benchmarks/data, or in BENCHMARK_DATA.

BENCHMARK_QUICK=1 leaves out the slowest peer and the largest cells.
"""

import logging
import os
import platform
import sys
from compileall import compile_dir
from importlib import import_module
from importlib.metadata import version
from time import perf_counter

from benchmarks.timing import DATA, PROJECT

SUITES = (
    "warehouse",
    "later_runs",
    "daily_files",
    "tpch",
    "in_memory",
    "shapes",
    "options",
    "engines",
    "spark",
    "postgres",
    "daily",
    "fixed_costs",
    "growth",
    "memory",
    "check_command",
    "commands",
    "api",
    "bucket",
)


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"no suite named {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    suites = [import_module(f"benchmarks.{name}") for name in sys.argv[1:] or SUITES]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "pyspark", "ordeq"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    logging.getLogger("ordeq_integrity").setLevel(logging.CRITICAL)
    # As pip does on install.
    compile_dir(PROJECT / "src", quiet=1)
    DATA.mkdir(exist_ok=True)
    os.chdir(DATA)
    for suite in suites:
        print(f"\n## {suite.__doc__}\n", flush=True)
        started = perf_counter()
        suite.main()
        print(f"{suite.__name__} took {perf_counter() - started:.0f} s", file=sys.stderr)


main()

"""`python -m benchmarks [SUITE...]`. Generated data is kept in benchmarks/data."""

import os
import platform
import sys
from compileall import compile_dir
from importlib import import_module
from importlib.metadata import version

from benchmarks.timing import DATA

SUITES = ("in_memory", "shapes", "engines", "tpch", "large_files", "small_pipeline", "options", "commands", "api")


def main() -> None:
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"no suite named {', '.join(unknown)}; there are: {', '.join(SUITES)}")
    suites = [import_module(f"benchmarks.{name}") for name in sys.argv[1:] or SUITES]
    libraries = ", ".join(f"{name} {version(name)}" for name in ("polars", "duckdb", "pointblank", "ordeq"))
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, {libraries}")
    # As pip does on install.
    compile_dir(DATA.parents[1] / "src", quiet=1)
    DATA.mkdir(exist_ok=True)
    os.chdir(DATA)
    for suite in suites:
        print(f"\n## {suite.__doc__}\n", flush=True)
        suite.main()


main()

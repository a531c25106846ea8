"""`check` in memory: 10M rows, 0.1% orphans (ms)"""

from functools import partial
from statistics import geometric_mean

from benchmarks import keys
from benchmarks.timing import compare, header


def main() -> None:
    header("Key, parent rows", "ours", "Polars", "DuckDB", "pointblank", "Ratio")
    ratios = []
    for kind, key in keys.KINDS.items():
        for parents in (1_000, 100_000, 2_000_000):
            child, parent = keys.tables(key, parents, keys.references(parents))
            contenders = keys.contenders(child, parent) | {"pointblank": partial(keys.with_pointblank, child, parent)}
            ratios.append(compare(f"{kind}, {parents:,}", contenders))
    print(f"\nGeometric mean {geometric_mean(ratios):.2f}x; worst {min(ratios):.2f}x.")

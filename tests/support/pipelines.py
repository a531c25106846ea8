from pathlib import Path

import polars as pl
from ordeq import node
from ordeq_polars import PolarsEagerCSV

from ordeq_integrity import ForeignKey, run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.run_files import find_run


def csv(name, kind=PolarsEagerCSV, /, **columns):
    """An IO on `name`.csv, which is written if there are columns."""
    if columns:
        pl.DataFrame(columns).write_csv(f"{name}.csv")
    return kind(path=f"{name}.csv")


def saved_orphans(name):
    return pl.read_csv(f"integrity-results/orphans/{name}.csv")


def latest_run():
    return find_run(ResultsFolder())


def written(*names):
    return [name for name in names if Path(f"{name}.csv").exists()]


def passing_on(source, output, ran=None, **options):
    """A node that copies its input, and notes in `ran` what it received."""

    def copy(frame):
        if ran is not None:
            ran.append(frame)
        return frame

    return node(copy, inputs=source, outputs=output, **options)


class Shop:
    """Orders, products, a foreign key between them, and one aggregation."""

    def __init__(self, keys=(1, 9), **options):
        self.orders, self.products, self.total = csv("orders", k=list(keys)), csv("products", k=[1, 2]), csv("total")
        self.key = ForeignKey(self.orders, self.products, on="k", **{"name": "fk"} | options)
        self.ran = []
        self.aggregate = passing_on(self.orders, self.total, self.ran)

    def run(self, *more, **options):
        return run(self.aggregate, *more, **{"checks": [self.key]} | options)

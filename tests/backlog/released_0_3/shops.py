"""The job with which version 0.3 wrote `folder/`. `HISTORY` lists the runs that it made."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
from ordeq import Input, Output, node

from ordeq_integrity import ForeignKey, run

DAYS = {
    "2026-12-01/nl": [(1, "A", 1), (2, "B", 2), (3, "C", 4)],
    "2026-12-02/nl": [(4, "A", 8)],
    "2026-12-01/lu": [(11, "A", 100), (12, "C", 200)],
    "2026-12-02/lu": [(13, "A", 400)],
}
# Each run's partition and products. The last one had none, and was stopped.
HISTORY = [("2026-12-01/nl", "A"), ("2026-12-02/nl", "AB"), ("2026-12-01/lu", "AB"), ("2026-12-02/lu", "")]


@dataclass(frozen=True)
class Appended(Output):
    """Its address is the same on every machine. Its rows are in a local file."""

    path: str
    mode: str = "append"

    def save(self, rows):
        with Path(f"{self.path.split('/')[-2]}.csv").open("a") as file:
            rows.write_csv(file, include_header=False)


def sell(orders):
    return orders


def load(day, products, rows=None, **options):
    global orders, sales
    orders = Input(pl.DataFrame(rows or DAYS[day], schema=["id", "product", "amount"], orient="row"))
    sales = Appended(f"s3://lake/{day[-2:]}/sales")
    parent = Input(pl.DataFrame({"product": list(products)}, schema={"product": pl.String}))
    key = ForeignKey(orders, parent, on="product", name="fk", on_orphans="quarantine", replay=True, row_key="id")
    return run(node(sell, inputs=orders, outputs=sales), checks=key, partition=day, history=False, **options)

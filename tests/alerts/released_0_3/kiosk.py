"""The job with which version 0.3 wrote `folder/`, with alerts on: `load("mon", "AXY")`, then `load("tue", "AX")`."""

import polars as pl
from ordeq import IO, Input, node

from ordeq_integrity import ForeignKey, run


def sell(orders):
    return orders


def load(day, sold, products="A"):
    global orders, sales
    orders, sales = Input(pl.DataFrame({"k": list(sold)})), IO()
    key = ForeignKey(
        orders,
        Input(pl.DataFrame({"k": list(products)})),
        on="k",
        name="fk",
        on_orphans="quarantine",
        max_orphan_count=9,
    )
    return run(node(sell, inputs=orders, outputs=sales), checks=key, partition=day)[0]

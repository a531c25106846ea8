import duckdb
import polars as pl
from ordeq import Input, node

from ordeq_integrity import ForeignKey, run


def test_lazy_parents_on_one_connection_are_each_read_whole():
    database = duckdb.connect()
    child = Input(pl.DataFrame({"k": [0, 2_499_999, -1]}))
    parents = [database.sql("select range as k from range(2500000)").pl(lazy=True) for _ in range(3)]
    keys = [ForeignKey(child, Input(rows), on="k", name=f"k{at}", on_orphans="warn") for at, rows in enumerate(parents)]
    assert [each.orphan_sample for each in run(node(lambda rows: None, inputs=child), checks=keys)] == [[{"k": -1}]] * 3

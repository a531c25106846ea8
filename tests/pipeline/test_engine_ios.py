"""The same declaration over each engine's own Ordeq IOs."""

import polars as pl
import pytest
from ordeq import IO, Input
from ordeq_duckdb import DuckDBCSV
from ordeq_pandas import PandasCSV
from ordeq_polars import PolarsEagerCSV, PolarsLazyCSV, PolarsLazyParquet

from ordeq_integrity import ForeignKey, IntegrityError, Table, run
from support.effort import cases
from support.pipelines import csv, passing_on, saved_orphans


@pytest.mark.parametrize("kind", [PolarsEagerCSV, PolarsLazyCSV, PandasCSV, DuckDBCSV, Table])
def test_orphans_are_saved_by_default_and_to_any_polars_output(kind):
    orders, products = csv("orders", kind, k=[1, 9], note=["a", "b"]), csv("products", kind, k=[1])
    own = ForeignKey(orders, products, on="k", name="own", orphans=PolarsLazyParquet(path="bad.parquet"))
    with pytest.raises(IntegrityError):
        run(passing_on(orders, IO()), checks=[ForeignKey(orders, products, on="k", name="fk"), own])
    assert saved_orphans("fk").rows() == [(9, "b", 2, "no such key")]
    assert pl.read_parquet("bad.parquet")["note"].to_list() == ["b"]


@pytest.mark.spark
def test_spark_joins_and_writes_the_orphans_across_executor_processes(spark_sessions, tmp_path):
    from ordeq_spark import SparkCSV

    defaults = {"adaptive.enabled": "true", "codegen.wholeStage": "true", "codegen.factoryMode": "FALLBACK"}
    options = {f"spark.sql.{name}": value for name, value in defaults.items()}
    options |= {"spark.sql.shuffle.partitions": "2", "spark.driver.maxResultSize": "2m"}
    spark = spark_sessions.on(f"local-cluster[{cases(1, 2)},1,1024]", options)
    orders = Input(spark.range(0, 400_000, 1, 4).selectExpr("id as k", "sha2(string(id), 256) as note"))
    products = Input(spark.range(100_000).selectExpr("id as k"))
    key = ForeignKey(orders, products, on="k", orphans=SparkCSV(path=str(tmp_path / "bad")))
    with pytest.raises(IntegrityError) as stop:
        run(passing_on(orders, IO(), received := []), checks=key)
    result = stop.value.results[0]
    assert (result.orphan_key_count, result.error, received) == (300_000, None, [])
    assert pl.read_csv("bad/*.csv", has_header=False).height == 300_000

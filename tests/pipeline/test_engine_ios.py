"""The same declaration over each engine's own Ordeq IOs."""

import polars as pl
import pytest
from ordeq import IO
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
def test_spark_joins_and_writes_the_orphans_across_executor_processes(java, project):
    program = """
        from ordeq import Input, node
        from ordeq_spark import SparkCSV
        from pyspark.sql import SparkSession
        from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run

        spark = (
            SparkSession.builder.master("local-cluster[EXECUTORS,1,1024]")
            .config(map={"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"})
            .config(map={"spark.sql.shuffle.partitions": "2", "spark.driver.maxResultSize": "2m"})
            .getOrCreate()
        )
        orders = Input(spark.range(0, 400_000, 1, 4).selectExpr("id as k", "sha2(string(id), 256) as note"))
        products = Input(spark.range(100_000).selectExpr("id as k"))
        key = ForeignKey(orders, products, on="k", orphans=SparkCSV(path=OUTPUT))
        try:
            run(node(lambda orders: print("ran"), inputs=orders), checks=key)
        except IntegrityError as error:
            print(error.results[0].orphan_key_count, error.results[0].error)
    """
    program = program.replace("EXECUTORS", str(cases(1, 2)))
    project.write({"cluster.py": program.replace("OUTPUT", repr(str(project.folder / "bad")))})
    done = project.python("cluster.py")
    assert done.stdout.strip() == "300000 None", done.stderr[-3000:]
    assert pl.read_csv("bad/*.csv", has_header=False).height == 300_000

"""How each output saves, and what a rerun or a replay may then do to it."""

import ast
import pkgutil
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import duckdb
import polars as pl
import pytest
from ordeq import Input, Output, node
from ordeq_common import Match
from ordeq_duckdb import DuckDBParquet, DuckDBTable
from ordeq_pandas import PandasParquet
from ordeq_polars import PolarsEagerCSV, PolarsEagerParquet, PolarsLazyParquet
from ordeq_spark import SparkIcebergTable

from ordeq_integrity import DeclarationError, ForeignKey, run
from ordeq_integrity.identity.stored_table import ORDEQ_OUTPUTS, StoredTable
from ordeq_integrity.result.message import describe
from support.backlog import REPLAY, Sales, answer, orders

PACKAGES = sorted(
    {each.name for each in pkgutil.iter_modules() if each.name.startswith("ordeq_")} - {"ordeq_integrity"}
)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_table_has_every_output_of_the_installed_packages(package):
    """The source is read, as importing a package needs its library."""
    (folder,) = find_spec(package).submodule_search_locations
    nodes = [each for file in Path(folder).rglob("*.py") for each in ast.walk(ast.parse(file.read_text()))]
    classes = [each for each in nodes if isinstance(each, ast.ClassDef)]
    outputs = {each.name for each in classes if any(getattr(part, "name", None) == "save" for part in each.body)}
    assert outputs <= ORDEQ_OUTPUTS.get(package, {}).keys()


def in_package(package, name, **options):
    """An IO whose package is not installed, or that Ordeq may add one day."""
    namespace = {"__name__": f"{package}.io", "Output": Output}
    exec(f"class {name}(Output):\n    def save(self, rows, **options): pass", namespace)
    return namespace[name]().with_save_options(**options)


def parquet(**options):
    return PolarsEagerParquet(path="sales").with_save_options(**options)


def pyarrow(**options):
    return parquet(use_pyarrow=True, pyarrow_options={"partition_cols": ["op"], **options})


@pytest.mark.parametrize(
    ("output", "mode", "columns"),
    [
        (PolarsEagerCSV(path="sales.csv"), "overwrite", ()),
        (type("Own", (PolarsEagerCSV,), {})(path="sales.csv"), "overwrite", ()),
        (in_package("ordeq_polars", "PolarsEagerLance"), "unknown", ()),
        (in_package("ordeq_bigquery", "BigQueryJSON"), "append", ()),
        (in_package("ordeq_bigquery", "BigQueryPandas"), "append", ()),
        (
            in_package("ordeq_bigquery", "BigQueryPandas", job_config=SimpleNamespace(write_disposition=None)),
            "append",
            (),
        ),
        (
            in_package(
                "ordeq_bigquery", "BigQueryPandas", job_config=SimpleNamespace(write_disposition="WRITE_TRUNCATE")
            ),
            "overwrite",
            (),
        ),
        (DuckDBTable("sales").with_save_options(mode="insert"), "append", ()),
        (parquet(partition_by="op"), "overwrite parts", ("op",)),
        (pyarrow(), "append", ()),
        (pyarrow(existing_data_behavior="delete_matching"), "overwrite parts", ("op",)),
        (pyarrow(basename_template="part{i}.parquet"), "append", ("op",)),
        (PolarsLazyParquet(path=pl.PartitionBy("sales", key="op")), "overwrite parts", None),
        (SparkIcebergTable(table="sales"), "overwrite parts", None),
        (SparkIcebergTable(table="sales").with_save_options(partition_by=(("day",),)), "overwrite parts", None),
        (SparkIcebergTable(table="sales").with_save_options(partition_by=["day"]), "overwrite parts", ("day",)),
        (SparkIcebergTable(table="sales").with_save_options(mode="createOrReplace"), "overwrite", ()),
        (Match().Case("a", parquet()).Default(Sales("sales", "append")), "append", ()),
    ],
)
def test_the_mode_and_the_columns_of_the_parts(output, mode, columns):
    assert (StoredTable(output).mode, StoredTable(output).shared_parts(None)) == (mode, columns)


@pytest.mark.parametrize(
    ("output", "convert"),
    [
        (pyarrow(), lambda rows: rows),
        (PandasParquet(path="sales").with_save_options(partition_cols=["op"]), pl.DataFrame.to_pandas),
        (
            DuckDBParquet(path="sales").with_save_options(
                partition_by=["op"], overwrite=True, filename_pattern="{uuid}"
            ),
            lambda rows: duckdb.from_arrow(rows.to_arrow()),
        ),
    ],
)
def test_a_rerun_that_would_add_files_is_refused(output, convert):
    selling = node(lambda: convert(orders((1, "A", 10))), outputs=output)
    run(selling, allow_unchecked=True, partition="d1")
    with pytest.raises(DeclarationError, match="may already have been appended"):
        run(selling, allow_unchecked=True, partition="d1")
    assert pl.read_parquet("sales").height == 1
    run(selling, allow_unchecked=True, partition="d1", safe_to_rerun=output)
    assert pl.read_parquet("sales").height == 2


@pytest.mark.parametrize("options", [{}, {"partition_by": (("day",),)}])
def test_no_row_is_replayed_into_parts_whose_columns_are_not_known(options):
    saved, sales = [], SparkIcebergTable(table="sales").with_save_options(**options)
    vars(sales)["save"] = lambda rows: saved.append(rows["id"].to_list())

    def day(name, rows, products):
        source = Input(orders(*rows))
        key = ForeignKey(source, Input(pl.DataFrame({"product": list(products)})), on="product", name="fk", **REPLAY)
        return run(node(lambda rows: rows, inputs=source, outputs=sales), checks=key, partition=name, output_dir="out")[
            0
        ]

    day("d1", [(1, "A", 10), (2, "B", 500)], "A")
    assert "its partition_by does not name their columns" in describe(day("d2", [(3, "A", 1)], "AB"))
    assert (saved, answer("backlog", "--ready", "--out", "out")) == ([[1], [3]], ["d1"])

import json
from textwrap import dedent, indent

import pytest

from support.backlog import command

HEADERS = {
    "orders": "order_id,product_id,store_id,kind,quantity",
    "products": "product_id,supplier_id,active,kind",
    "stores": "store_id,region",
    "suppliers": "supplier_id,name",
    "prices": "product_id,store_id,price",
}
IOS = {
    "polars": "ordeq_polars.PolarsEagerCSV(path='{0}.csv')",
    "pandas": "ordeq_pandas.PandasCSV(path='{0}.csv')",
    "duckdb": "ordeq_duckdb.DuckDBTable(table='{0}', connection=duckdb.default_connection())",
    "spark": "ordeq_spark.SparkTempView(table='{0}')",
}
IMPORTS = """
import contextlib, functools, os, textwrap
import duckdb, pandas as pd, polars as pl
from ordeq import IO, Input, node
import catalog
"""


class Shop:
    """A pipeline over five tables, whose `coverage` is run in this process."""

    def __init__(self, project):
        self.project = project

    def write(self, nodes, checks=(), engine="polars"):
        ios = [f"{name} = {IOS[engine].format(name)}" for name in [*HEADERS, "out"]]
        declared = [f"key_{number} = ForeignKey({check})" for number, check in enumerate(checks)]
        imports = "import narwhals as nw, polars as pl\nfrom catalog import *\nfrom shop import nodes\n"
        self.project.write(
            {f"{name}.csv": f"{header}\n" for name, header in HEADERS.items()}
            | {
                "catalog.py": "\n".join([f"import duckdb, ordeq_{engine}", *ios]),
                "shop/__init__.py": "",
                "shop/nodes.py": IMPORTS + dedent(nodes),
                "shop/checks.py": imports + "from ordeq_integrity import ForeignKey\n" + "\n".join(declared),
            }
        )
        return self

    def node(self, body, checks=(), engine="polars", above=""):
        """One node with this body, which takes every table."""
        head = f"@node(inputs=[{', '.join(f'catalog.{name}' for name in HEADERS)}], outputs=catalog.out)"
        function = f"def sell({', '.join(HEADERS)}):\n{indent(dedent(body), '    ')}"
        return self.write(f"{dedent(above)}\n{head}\n{function}\n", checks, engine)

    def run(self, *arguments):
        return command("coverage", "shop", *arguments)

    def joins(self):
        return json.loads(self.run("--json").stdout)

    def statuses(self):
        return " ".join(join["status"] for join in self.joins())


@pytest.fixture
def shop(project):
    return Shop(project)

from importlib import import_module

import pytest
from click.testing import CliRunner

from ordeq_integrity import IntegrityError, run
from ordeq_integrity.cli import app

CATALOG = """
    from ordeq_polars import PolarsEagerCSV
    sales, prices = PolarsEagerCSV(path="sales.csv"), PolarsEagerCSV(path="prices.csv")
    revenue = PolarsEagerCSV(path="revenue.csv")
"""
NODES = """
    import polars as pl
    from ordeq import node
    from ordeq_polars import PolarsEagerCSV
    import tables

    @node(inputs=[tables.sales, {prices}], outputs=tables.revenue)
    def total(sales, prices):
        return {join}
"""
BY_DAY = 'sales.join(prices, on=["item", "day"])'
KEY = "sales.item+day -> prices.item+day"


def with_join(project, join=BY_DAY, prices="tables.prices"):
    return project.write(
        {
            "sales.csv": "item,day\na,1\na,1\nb,2\n",
            "prices.csv": "item,day\na,1\na,2\nb,2\n",
            "tables.py": CATALOG,
            "shop/__init__.py": "",
            "shop/nodes.py": NODES.format(join=join, prices=prices),
        }
    )


@pytest.mark.parametrize("join", [BY_DAY, 'prices.join(sales, on=["item", "day"])'])
def test_the_data_decides_the_direction_of_a_composite_key(project, discovered, join):
    with_join(project, join)
    assert discovered("shop") == {KEY: {}}


def test_the_module_covers_the_joins_and_guards_the_run(project):
    with_join(project)
    project.write({"shop/checks.py": project.cli("discover", "shop").stdout})
    assert not (project.folder / "revenue.csv").exists()
    assert project.cli("coverage", "shop").returncode == 0
    project.write({"sales.csv": "item,day\nc,1\n", "main.py": "import ordeq, shop\nordeq.run(shop)"})
    assert project.cli("run", "main.py").returncode == 1


def test_bad_data_gets_a_strict_key_and_the_choice_in_a_comment(project):
    with_join(project, 'sales.join(prices, on=["item", "day"], validate="m:1")')
    project.write({"sales.csv": "item,day\na,1\na,1\n,2\n", "prices.csv": "item,day\na,1\na,1\n"})
    (key,) = project.json("discover", "shop")
    assert key["options"] == {}
    assert 'nulls="allow"' in key["evidence"][1]
    assert 'duplicate_parents="warn"' in key["evidence"][2]


def test_without_data_the_direction_is_left_to_review(project):
    (with_join(project).folder / "sales.csv").unlink()
    (key,) = project.json("discover", "shop")
    assert key["status"] == "skipped"
    assert "nothing shows which table is the parent" in key["evidence"][-1]


def test_a_table_that_no_variable_holds_is_listed(project):
    done = with_join(project, prices='PolarsEagerCSV(path="other.csv")').cli("discover", "shop")
    assert "no variable holds one of its tables" in done.stderr


def test_a_package_without_an_init_file(project, discovered):
    (with_join(project).folder / "shop/__init__.py").unlink()
    assert discovered("shop") == {KEY: {}}


def test_an_io_with_load_options_still_gives_all_of_its_rows(project):
    # To tell whose `shop` the second join uses, the files' headers are read first.
    with_join(project, 'sales.join(prices, on="item").join(prices, left_on="shop", right_on="item")')
    catalog = CATALOG.replace('.csv")', '.csv").with_load_options(separator=",")')
    project.write({"tables.py": catalog, "sales.csv": "item,shop\na,a\na,a\nb,b\n", "prices.csv": "item\na\nb\n"})
    assert [key["total_child_rows"] for key in project.json("discover", "shop")] == [3, 3]


HEALTHY = {
    "optional lookup": ('sales.join(prices, on="item", how="left")', "item\na\na\nb\nc\nd\n", "item\nb\n"),
    "optional key": ('sales.join(prices, on="item", how="left")', "item,n\na,1\n,2\n", "item\na\n"),
    "optional detail": ('sales.join(prices, on="sale_id", how="left")', "sale_id\n1\n2\n3\n", "sale_id\n1\n2\n"),
    "optional detail of some rows": (
        'sales.filter(pl.col("sale_id") > 1).join(prices, on="sale_id", how="left")',
        "sale_id\n1\n2\n3\n",
        "sale_id\n1\n2\n",
    ),
    "full join": ('sales.join(prices, on="item", how="full")', "item\na\na\nb\n", "item\nb\nc\n"),
    "filtered child": (
        'sales.filter((pl.col("n") > 1) & pl.col("item").is_in(["a", "b"])).join(prices, on="item")',
        "item,n\na,2\na,2\nb,1\nc,2\n",
        "item\na\n",
    ),
    "dropped nulls": ('sales.drop_nulls("item").join(prices, on="item")', "item,n\na,1\na,1\n,2\n", "item\na\n"),
    "summed parent": ('sales.join(prices.group_by("item").len(), on="item")', "item\na\na\n", "item\na\na\nb\n"),
    "versions": (
        'sales.join(prices, on="item").filter(pl.col("since") <= pl.col("day"), '
        '(pl.col("day") < pl.col("until")) | pl.col("until").is_null())',
        "item,day\na,1\na,5\n",
        "item,since,until\na,1,3\na,3,\n",
    ),
}
WRONG = {
    "one to one": ('sales.join(prices, on="item")', "item\n1\n2\n3\n4\n", "item\n1\n2\n3\n"),
    "one to one, turned": ('prices.join(sales, on="item")', "item\n1\n2\n3\n4\n", "item\n1\n2\n3\n"),
    "one to one, named": ('sales.join(prices, on="sale_id")', "sale_id\n1\n2\n3\n4\n", "sale_id\n1\n2\n3\n"),
    "null key": ('sales.join(prices, on="item")', "item,n\na,1\na,1\n,2\n", "item\na\n"),
    "duplicate parent": ('sales.join(prices, on="item")', "item\na\na\n", "item\na\na\n"),
    "left join": ('sales.join(prices, on="price_id", how="left")', "price_id\n1\n2\n3\n", "price_id\n1\n"),
    "filtered child": (HEALTHY["filtered child"][0], "item,n\na,2\na,2\nb,2\n", "item\na\n"),
    "open version that the filter drops": (
        'sales.join(prices, on="item").filter(pl.col("day").is_between("since", "until", closed="left"))',
        *HEALTHY["versions"][1:],
    ),
}


def discovered_for(project, join, sales, prices):
    """Write what `discover` proposes beside the nodes, and return its text."""
    with_join(project, join).write({"sales.csv": sales, "prices.csv": prices})
    text = CliRunner().invoke(app, ["discover", "shop"], catch_exceptions=False).stdout
    project.write({"shop/checks.py": text})
    return text


@pytest.mark.parametrize("case", HEALTHY.values(), ids=HEALTHY)
def test_the_key_fits_a_healthy_join(project, case):
    discovered_for(project, *case)
    assert run(import_module("shop"))
    assert CliRunner().invoke(app, ["coverage", "shop"]).exit_code == 0


@pytest.mark.parametrize("case", WRONG.values(), ids=WRONG)
def test_the_key_stops_a_wrong_total(project, case):
    discovered_for(project, *case)
    with pytest.raises(IntegrityError):
        run(import_module("shop"))


@pytest.mark.parametrize(
    "join",
    ['sales.join(prices, on="item", how="semi")', 'sales.join(prices.filter(pl.col("item") == "a"), on="item")'],
)
def test_a_join_that_selects_rows_gets_a_mark_to_paste(project, join):
    text = discovered_for(project, join, "item\na\nb\nb\n", "item\na\n")
    assert "ForeignKey" not in text
    assert "ordeq-integrity: unchecked" in text


def test_a_child_that_another_node_cleans_is_checked_after_that(project):
    nodes = """
        import polars as pl
        from ordeq import node
        import tables

        clean = node(lambda sales: sales.filter(pl.col("item").str.len_chars() == 1), inputs=tables.sales)
        total = node(lambda a, b: a.join(b, on="item", validate="m:1"), inputs=[clean, tables.prices])
    """
    with_join(project).write({"shop/nodes.py": nodes, "sales.csv": "item\na\ntest\n", "prices.csv": "item\na\n"})
    assert [key["child"] for key in project.json("discover", "shop")] == ["clean"]

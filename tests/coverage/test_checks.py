"""Which checks cover which joins."""

import pytest

from support.projects import SHOP

SALES = "orders.join(products, on='product_id')"
KEY = "orders, products, on='product_id'"
PRICED = "orders.join(prices, on=['store_id', 'product_id'])"
OF_KIND = "orders.filter(pl.col('kind') == 'a').join(products, on='product_id')"
ACTIVE = "orders.join(products.filter(pl.col('active')), on='product_id')"
LEFT = "on='product_id', how='left'"
OWN_SUMMARY = "orders.join(orders.group_by('product_id').len(), on='product_id')"
IN_TIME = "pl.col('day').is_between('since', 'until', closed='left')"
VERSIONED = f"{KEY}, at='day', valid_between=('since', 'until')"
BOUNDED = "parent_where=~nw.col('since').is_null() & ~nw.col('until').is_null()"
CASES = [
    (SALES, "products, orders, on='product_id'", "uncovered"),
    ("products.join(orders, on='product_id')", "products, orders, on='product_id'", "uncovered"),
    ("orders.join(products, on='product_id', validate='1:1')", "products, orders, on='product_id'", "covered"),
    ("orders.join(prices, on='store_id', validate='m:1')", "prices, orders, on='store_id'", "uncovered"),
    ("orders.join(prices, on='store_id', validate='1:m')", "prices, orders, on='store_id'", "covered"),
    (SALES, "orders, [products, prices], on='product_id'", "uncovered"),
    (SALES, f"{KEY}, parent_on='kind'", "uncovered"),
    (SALES, f"{KEY}, at='day', valid_between=('since', 'until')", "uncovered"),
    (SALES, "orders @ 'copy', type(products)(path='products.csv'), on='product_id'", "covered"),
    (SALES, "orders, products.with_load_options(n_rows=5), on='product_id'", "uncovered"),
    (PRICED, "orders, prices, on=['product_id', 'store_id']", "covered"),
    (PRICED, "orders, prices, on=['product_id', 'store_id'], parent_on=['store_id', 'product_id']", "uncovered"),
    (PRICED, "orders, prices, on='product_id'", "uncovered"),
    ("orders.join(prices, on='product_id')", "orders, prices, on=['product_id', 'store_id']", "uncovered"),
    (SALES, f"{KEY}, where=pl.col('kind') == 'a'", "uncovered"),
    (OF_KIND, f"{KEY}, where=pl.col('kind') == 'a'", "covered"),
    (OF_KIND, f"{KEY}, where=nw.col('kind') == 'a'", "covered"),
    (OF_KIND, f"{KEY}, where=\"kind = 'a'\"", "covered"),
    (OF_KIND, f"{KEY}, where=pl.col('kind') == 'b'", "uncovered"),
    (OF_KIND, f"{KEY}, where=nw.col('kind') == 'b'", "uncovered"),
    (OF_KIND, f"{KEY}, where=nw.col('kind') != 'a'", "uncovered"),
    (f"orders = orders.with_columns(kind=pl.lit('a')); {OF_KIND}", f"{KEY}, where=pl.col('kind') == 'a'", "uncovered"),
    (SALES, f"{KEY}, parent_where=pl.col('active')", "uncovered"),
    (ACTIVE, f"{KEY}, parent_where=pl.col('active')", "covered"),
    (f"products = products.head(); {ACTIVE}", f"{KEY}, parent_where=pl.col('active')", "uncovered"),
    (
        f"orders = orders.filter(~pl.col('quantity').is_null()); {OF_KIND}",
        f"{KEY}, where=nw.col('kind') == 'a'",
        "covered",
    ),
    (
        f"orders = orders.filter(pl.col('quantity').is_not_null()); {SALES}",
        f"{KEY}, where=~nw.col('quantity').is_null()",
        "covered",
    ),
    # A left join must give each of its left rows once.
    ("orders.join(prices, on='product_id', how='left')", "prices, orders, on='product_id'", "uncovered"),
    ("prices.join(orders, on='product_id', how='right')", "prices, orders, on='product_id'", "uncovered"),
    (f"products.join(orders, {LEFT})", KEY, "uncovered"),
    (f"orders.join(products, {LEFT}, validate='1:1')", KEY, "covered"),
    (f"products.join(orders, {LEFT})", f"{KEY}, max_child_count=1", "covered"),
    (f"products.join(pl.concat([orders, orders]), {LEFT})", f"{KEY}, max_child_count=1", "uncovered"),
    (f"products.join(orders.sample(9, with_replacement=True), {LEFT})", f"{KEY}, max_child_count=1", "uncovered"),
    (f"products.join(orders, {LEFT}, validate='1:m')", KEY, "covered"),
    (f"products.join(orders.group_by('product_id').len(), {LEFT})", KEY, "covered"),
    # An inner join to a table's own summary drops null keys.
    (OWN_SUMMARY, KEY, "keyless"),
    (OWN_SUMMARY, f"{KEY}, nulls='allow'", "uncovered"),
    (OWN_SUMMARY, f"{KEY}, where=pl.col('kind') == 'a'", "uncovered"),
    (f"{SALES}.filter({IN_TIME})", f"{VERSIONED}, {BOUNDED}", "covered"),
    (f"{SALES}.filter({IN_TIME})", VERSIONED, "uncovered"),
    (f"{SALES}.filter({IN_TIME})", f"{VERSIONED}, {BOUNDED}, closed='both'", "uncovered"),
]


@pytest.mark.parametrize(("body", "check", "status"), CASES)
def test_a_check_covers_only_its_own_join(shop, body, check, status):
    assert shop.node(body, [check]).statuses() == status


def through(step):
    """Both tables of a join come from other nodes, which apply `step` to them."""
    return f"""
        rows, table = IO(), IO()

        @node(inputs=[catalog.orders, catalog.products], outputs=[rows, table])
        def tidy(orders, products):
            return {step}

        @node(inputs=table)
        def view(products):
            return products.rename({{"product_id": "id"}})

        @node(inputs=[rows, view])
        def sell(rows, table):
            return rows.join(table, left_on="product_id", right_on="id")
    """


@pytest.mark.parametrize(
    ("step", "check", "status"),
    [
        ("orders.head(), products", KEY, "covered"),
        ("orders, products.head()", KEY, "uncovered"),
        ("products, products.head()", KEY, "uncovered"),
        ("orders, products.head()", "orders, nodes.view, on='product_id', parent_on='id'", "covered"),
        ("orders.fill_null(0), products", KEY, "uncovered"),
        ("orders.fill_null(0), products", "nodes.rows, nodes.table, on='product_id'", "covered"),
    ],
)
def test_keys_are_followed_through_views_and_outputs(shop, step, check, status):
    assert shop.write(through(step), [check]).statuses() == status


def test_the_proposed_key_is_as_far_upstream_as_holds(shop):
    (join,) = shop.write(through("orders.head(), products.head()")).joins()
    assert join["declaration"].endswith('ForeignKey(catalog.orders, shop.nodes.table, on="product_id")')


def test_another_nodes_edit_in_place_is_seen(shop):
    above = """
        @node(inputs=catalog.orders)
        def tidy(orders):
            orders["product_id"] = orders["product_id"].str.upper()
    """
    assert shop.node("orders.merge(products, on='product_id')", [KEY], "pandas", above).statuses() == "uncovered"


@pytest.mark.parametrize(
    ("options", "allows"),
    [
        ("", []),
        ("on_orphans='quarantine'", []),
        ("nulls='allow', known='known.csv'", ["known orphans", "null keys"]),
        ("on_orphans='warn', nulls='fail', duplicate_parents='allow'", ["orphans", "duplicate parents"]),
    ],
)
def test_what_a_check_allows_is_listed(shop, options, allows):
    (join,) = shop.node(SALES, [f"{KEY}, {options}"]).joins()
    assert join["allows"] == allows


@pytest.mark.parametrize(
    ("tested", "allows"),
    [("orders.product_id", []), ("orders.quantity.abs()", ["null keys"]), ("prices.product_id", ["null keys"])],
)
def test_only_a_filter_on_the_key_itself_drops_null_keys(shop, tested, allows):
    body = f"orders[{tested}.notna()].merge(products, on='product_id')"
    (join,) = shop.node(body, [f"{KEY}, nulls='allow'"], "pandas").joins()
    assert join["allows"] == allows


def test_what_an_upstream_check_allows_is_listed(shop):
    body = f"products = products.join(suppliers, on='supplier_id')\n{SALES}"
    _, join = shop.node(body, [KEY, "products, suppliers, on='supplier_id', on_orphans='warn'"]).joins()
    assert join["allows"] == ["orphans in key_1"]


def test_a_key_from_right_to_left_allows_unmatched_left_rows_if_nothing_tells_the_child(shop):
    (join,) = shop.node("orders.join(prices, on='store_id')", ["prices, orders, on='store_id'"]).joins()
    assert join["allows"] == ["rows of orders with no match"]


def test_a_left_join_from_a_filtered_parent_allows_the_other_parents_children_to_go(shop):
    (join,) = shop.node(f"products.head().join(orders, {LEFT})", [f"{KEY}, max_child_count=1"]).joins()
    assert join["allows"] == ["rows whose parent is filtered out"]


def test_pandas_keeps_the_nulls_that_a_where_leaves_out(shop):
    body = "orders[orders.kind != 'a'].merge(products, on='product_id')"
    assert shop.node(body, [f"{KEY}, where=nw.col('kind') != 'a'"], "pandas").statuses() == "uncovered"


@pytest.mark.parametrize(
    ("stored", "child", "status"),
    [
        ("DuckDBTable(table='t')", "orders", "covered"),
        ("DuckDBTable(table='t').with_save_options(mode='insert')", "orders", "uncovered"),
        ("DuckDBTable(table='t').with_save_options(mode='insert')", "nodes.stored", "covered"),
        ("PolarsEagerParquet(path='t').with_save_options(partition_by='day')", "orders", "uncovered"),
        ("Merged()", "orders", "uncovered"),
    ],
)
def test_a_key_on_a_batch_does_not_cover_the_table_that_collects_batches(shop, stored, child, status):
    nodes = f"""
        from ordeq_duckdb import DuckDBTable
        from ordeq_polars import PolarsEagerParquet

        class Merged(IO):
            def load(self): ...
            def save(self, rows): ...

        stored = {stored}
        collect = node(lambda rows: rows, inputs=catalog.orders, outputs=stored)
        sell = node(lambda a, b: a.join(b, on="product_id"), inputs=[stored, catalog.products])
    """
    assert shop.write(nodes, [f"{child}, products, on='product_id'"]).statuses() == status


def test_one_paste_covers_a_join_whose_parent_is_a_join(shop):
    joins = shop.node(f"products = products.join(suppliers, on='supplier_id')\n{SALES}").joins()
    shop.project.write({"pasted.py": "\n".join(join["declaration"] for join in joins)})
    assert shop.run("--checks", "pasted").status == 0


def test_a_key_is_followed_through_a_long_pipeline(shop):
    nodes = f"""
        tables = [catalog.orders, *(IO() for _ in range(600))]
        for number, (before, after) in enumerate(zip(tables, tables[1:])):
            globals()[f"step_{{number}}"] = node(lambda rows: rows.head(), inputs=before, outputs=after)

        @node(inputs=[tables[-1], catalog.products])
        def sell(orders, products):
            return {SALES}
    """
    assert shop.write(nodes, [KEY]).statuses() == "covered"


def test_nodes_that_write_the_same_output_are_all_read(shop):
    nodes = """
        from catalog import *

        daily = node(lambda a, b: a.join(b, on="product_id"), inputs=[orders, products], outputs=out)
        full = node(lambda a, b: a.join(b, on="product_id"), inputs=[orders, prices], outputs=out)
    """
    assert shop.write(nodes, [KEY]).statuses() == "covered uncovered"


@pytest.mark.parametrize("command", ["coverage", "discover"])
@pytest.mark.parametrize("place", ["src/shop", "src/shop/nodes.py", "script.py"])
def test_a_script_or_a_package_can_be_given_by_its_path(project, command, place):
    files = {name if ".csv" in name else f"src/{name}": text for name, text in SHOP.items() if "checks" not in name}
    project.write(files | {"script.py": SHOP["shop/nodes.py"], "shop_catalog.py": SHOP["shop_catalog.py"]})
    assert 'on="product_id"' in project.cli(command, place).stdout
    assert "set PYTHONPATH=src" in project.cli(command, "shop").stderr

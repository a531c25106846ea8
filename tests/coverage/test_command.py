import shutil

import pytest

from ordeq_integrity.adopt.coverage import joined_keys
from support.projects import ROOT, SHOP

SALES = "orders.join(products, on='product_id')"
MARK = "# ordeq-integrity: unchecked"


@pytest.fixture
def example(project):
    for name in ("catalog", "pipelines"):
        shutil.copytree(ROOT / name, name)
    return project


def test_the_example_is_covered(example):
    joins = example.json("coverage", "pipelines")
    assert [(join["node"], join["checks"]) for join in joins] == [
        ("sales", ["orders_product"]),
        ("by_store", ["orders_store"]),
        ("by_segment", ["orders_customer"]),
        ("value_restocks", ["restocks_product"]),
    ]


def test_what_is_printed_can_be_pasted(example):
    (example.folder / "pipelines/checks.py").unlink()
    before = example.cli("coverage", "pipelines")
    assert before.returncode == 1
    pasted = before.stdout.partition("Add to your checks.py:\n")[2].partition("To leave a join")[0]
    assert example.write({"pipelines/checks.py": pasted}).cli("coverage", "pipelines").returncode == 0


def test_nothing_is_run_or_saved(shop):
    shop.node(f"open('ran', 'w')\nreturn {SALES}").run()
    assert not {"ran", "out.csv", "integrity-results"} & {path.name for path in shop.project.folder.iterdir()}


@pytest.mark.parametrize("line", ["ordeq.run(join)", "ordeq_integrity.run(join)", "sys.exit(0)"])
def test_a_module_that_runs_on_import_is_stopped(project, line):
    main = f"import sys, ordeq, ordeq_integrity\nfrom shop.nodes import join\n{line}"
    done = project.write(SHOP | {"shop/__main__.py": main}).cli("coverage", "shop")
    assert done.returncode == 2
    assert "when imported" in done.stderr
    assert not {"sales.csv", "integrity-results"} & {path.name for path in project.folder.iterdir()}


def test_checks_replaces_the_search(project):
    other = SHOP["shop/checks.py"].replace('on="product_id"', 'on="order_id", parent_on="product_id"')
    project.write(SHOP | {"other.py": other})
    assert project.cli("coverage", "shop").returncode == 0
    assert project.cli("coverage", "shop", "--checks", "other").returncode == 1


@pytest.mark.parametrize(
    ("module", "message"), [("nowhere", "no module named nowhere"), ("shop_catalog", "no Ordeq nodes")]
)
def test_a_wrong_module_is_an_error(project, module, message):
    done = project.write(SHOP).cli("coverage", module)
    assert done.returncode == 2
    assert message in done.stderr


def test_an_unread_join_fails(shop):
    assert shop.node("orders.join(products, on=os.environ['KEY'])").run().status == 1


@pytest.mark.parametrize(
    ("body", "statuses"),
    [
        (f"{SALES}  {MARK}, a sample", "unchecked"),
        (f"{MARK}, a sample\n# of the orders\n{SALES}", "unchecked"),
        (f"orders.join(\n    products, on=os.environ['KEY']\n)  {MARK}: a sample", "unchecked"),
        (f"{SALES}  {MARK}", "uncovered"),
        (f"{SALES}; '{MARK}, in a string'", "uncovered"),
        (f"{SALES}  {MARK}, a sample\n{SALES}", "unchecked uncovered"),
        (
            f"(orders\n.join(products, on='kind')  {MARK}, a sample\n.join(stores, on='store_id'))",
            "unchecked uncovered",
        ),
    ],
)
def test_a_mark_needs_a_reason_and_holds_for_its_own_line(shop, body, statuses):
    assert shop.node(body).statuses() == statuses


def test_a_marked_join_passes_and_shows_its_reason(shop):
    done = shop.node(f"{SALES}  {MARK}, only a sample").run()
    assert done.status == 0
    assert "only a sample" in done.stdout


def test_column_names_stay_text(shop):
    name = 'a")\n\x1b[31m\U0001f600'
    done = shop.node(f"orders.join(products, on={name!r})").run()
    assert "\x1b" not in done.stdout
    declared = {}
    exec(shop.joins()[0]["declaration"], declared)
    assert declared["orders_a_31m"].keys == (name,)


def test_joined_keys_gives_each_key_once_with_its_child(shop):
    shop.node(f"products.join(orders, on='product_id')\n{SALES}\norders.join(prices, on=['store_id', 'product_id'])")
    named, composite = joined_keys(["shop"])
    import catalog

    assert named.child is catalog.orders
    assert named.direction_is_known
    assert composite.on == ("store_id", "product_id")
    assert not composite.direction_is_known


def test_reading_a_header_leaves_the_io_as_it_was(shop):
    nodes = f"""
        rows = catalog.orders.with_load_options(separator=",")

        @node(inputs=[rows, catalog.products, catalog.prices])
        def sell(orders, products, prices):
            return {SALES}.join(prices, on="kind")
    """
    shop.write(nodes).project.write({"orders.csv": "product_id,kind\nP1,a\n"})
    _, second = joined_keys(["shop"])
    assert second.child.load().height == 1

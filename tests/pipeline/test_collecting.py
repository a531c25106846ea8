"""Which checks a run finds."""

import polars as pl
import pytest
from ordeq import IO, node
from ordeq_files import JSON

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from support.pipelines import Shop, csv, passing_on, written
from support.projects import SHOP


@pytest.mark.parametrize("runnable", ["shop", "shop.nodes", "shop.nodes:join"])
def test_checks_beside_the_pipeline_are_found_and_named(project, runnable):
    project.write(SHOP)
    with pytest.raises(IntegrityError, match=r"orders_product: orders\.product_id -> products\.product_id"):
        run(runnable)
    assert written("sales") == []


def test_a_top_level_checks_package_with_declarations_in_containers(project):
    listed = """
        from ordeq import node
        import shop_catalog as catalog
        from ordeq_integrity import ForeignKey
        keys = {"all": [(ForeignKey(catalog.orders, catalog.products, on="product_id", max_orphan_count=1),)]}
        nodes = [node(lambda orders: 1 / 0, inputs=catalog.orders, checks=catalog.orders)]
    """
    project.write(SHOP | {"pipeline.py": SHOP["shop/nodes.py"], "checks/__init__.py": "", "checks/deep.py": listed})
    with pytest.raises(ZeroDivisionError):
        run("pipeline")
    assert written("sales", "integrity-results/orphans/orders_product_id_products") == [
        "integrity-results/orphans/orders_product_id_products"
    ]


def test_a_swapped_catalog(project):
    project.write(SHOP | {"good.csv": "order_id,product_id\n1,P1\n"})
    project.write({"local.py": SHOP["shop_catalog.py"].replace("orders.csv", "good.csv")})
    assert run("shop.nodes", io={"shop_catalog": "local"})[0].total_child_rows == 1


def test_a_view_made_only_to_be_checked_is_not_skipped(project):
    checks = """
        from ordeq import node
        import shop_catalog as catalog
        from ordeq_integrity import ForeignKey
        @node(inputs=catalog.orders)
        def recent(orders):
            return orders.tail(1)
        key = ForeignKey(recent, catalog.products, on="product_id")
    """
    project.write(SHOP | {"shop/checks.py": checks})
    with pytest.raises(IntegrityError, match=r"recent\.product_id"):
        run("shop.nodes")


def test_a_checks_module_that_does_not_import_is_not_ignored(project):
    project.write(SHOP | {"shop/checks.py": "import absent_library"})
    with pytest.raises(ModuleNotFoundError, match="absent_library"):
        run("shop.nodes")


@pytest.mark.parametrize(
    ("checks", "message"),
    [
        ([], "no checks found"),
        ("json", "no checks found in the module json"),
        ("absent", "no module named"),
        (5, "not 5"),
    ],
)
def test_finding_no_check_is_an_error(checks, message):
    with pytest.raises(DeclarationError, match=message):
        Shop().run(checks=checks)


def test_a_run_to_which_no_check_applies_is_an_error_unless_allowed():
    shop = Shop(keys=[1])
    unused = ForeignKey(csv("absent"), shop.products, on="k", name="unused")
    with pytest.raises(DeclarationError, match=r"no check applies.*unused.*allow_unchecked=True"):
        shop.run(checks=unused)
    assert written("total") == []
    assert shop.run(checks=unused, allow_unchecked=True)[0].status == "skipped"


def test_two_checks_of_one_name():
    shop = Shop()
    with pytest.raises(DeclarationError, match="two checks are named FK"):
        shop.run(checks=[shop.key, ForeignKey(shop.orders, shop.products, on="k", name="FK")])


def test_mistakes_raise_when_declared():
    orders = csv("orders")
    with pytest.raises(DeclarationError, match=r"for frames, use check\(\)"):
        ForeignKey(pl.DataFrame(), orders, on="k")
    with pytest.raises(DeclarationError, match="refers to itself"):
        ForeignKey(orders, orders, on="k")


def test_users_checks_feed_each_other_and_stop_the_run_with_their_evidence_saved(tmp_path):
    shop, extra, schema = Shop(keys=[1]), csv("extra"), JSON(path=tmp_path / "schema.json")
    schema.save({"columns": []})
    find = node(
        lambda orders, schema: pl.DataFrame(
            {"name": [name for name in orders.columns if name not in schema["columns"]]}
        ),
        inputs=[shop.orders, schema],
        outputs=extra,
        checks=shop.orders,
    )

    @node(inputs=extra, checks=extra)
    def no_extra_columns(extra):
        assert extra.is_empty()

    later = ForeignKey(shop.total, shop.products, on="k")
    with pytest.raises(AssertionError):
        shop.run(checks=[no_extra_columns, find, shop.key, later], node_filter=lambda each: not each.checks)
    assert (shop.ran, written("extra", "total")) == ([], ["extra"])


def test_users_checks_follow_swapped_ios_and_come_before_other_readers():
    shop, counts = Shop(), []
    count = node(lambda total: counts.append(total.height) or 1 / 0, inputs=shop.total, checks=shop.total)
    with pytest.raises(ZeroDivisionError):
        shop.run(
            passing_on(shop.total, csv("mart")),
            checks=count,
            io={shop.orders: csv("other", k=[1, 2, 3]), shop.total: csv("elsewhere")},
        )
    assert (counts, written("total", "elsewhere", "mart")) == ([3], ["elsewhere"])


def test_a_users_check_on_an_unused_table_does_not_run():
    shop, absent = Shop(keys=[1]), csv("absent")
    shop.run(passing_on(shop.total, IO()), checks=[shop.key, node(lambda frame: 1 / 0, inputs=absent, checks=absent)])
    assert written("total") == ["total"]

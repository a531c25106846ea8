"""Each recipe in docs/recipes.md does its job. The tests run the page's own code."""

import os
import re
import runpy
from itertools import permutations
from pathlib import Path

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, IntegrityError, status
from support.backlog import command
from support.projects import ROOT

PAGE = (ROOT / "docs/recipes.md").read_text()
ORDERS = "order_id,product_id,cents"
CHANGES = "order_id,version,op,product_id,cents"
MON, TUE, WED, THU = (f"2026-12-0{day}/nl" for day in range(1, 5))
APPEND, MERGE = "A Delta append that is safe to retry", "A Delta merge that compares versions"


def code_of(title):
    return re.search(rf"(?ms)^#+ {title}\n.*?^```python\n(.*?)^```", PAGE)[1]


class Shop:
    """The page's pipeline with one recipe."""

    def __init__(self, project, monkeypatch, title):
        self.monkeypatch = monkeypatch
        pipeline, addition = code_of("Recipes"), code_of(title)
        if "orders_product = " in addition:
            pipeline = re.sub("orders_product = .*", "", pipeline)
        self.code = pipeline + addition
        if "__main__" not in self.code:
            self.code += 'if __name__ == "__main__":\n    results = run(total)\n'
        self.project = project
        self.has_products("P1")

    def has_products(self, *products):
        self.project.write({"products.csv": "product_id,category\n" + "".join(f"{each},drinks\n" for each in products)})

    def receives(self, partition, *rows, header=ORDERS):
        self.project.write({f"orders/{partition}.csv": "\n".join([header, *rows, ""])})

    def run(self, partition=MON):
        """Return each check's status, if the recipe has no `run` of its own."""
        self.monkeypatch.setenv("ORDEQ_INTEGRITY_PARTITION", partition)
        Path("shop.py").write_text(self.code)
        variables = runpy.run_path("shop.py", run_name="__main__")
        return {result.name: result.status for result in variables.get("results", [])}

    def follow_advice(self):
        for _ in range(3):
            for partition in command("backlog", "--ready").stdout.split():
                self.run(partition)
        assert command("backlog", "--ready").stdout == ""
        assert {each.state for each in status()} == {"complete"}


@pytest.fixture
def recipe(project, monkeypatch):
    Path("integrity-results").mkdir()
    return lambda title: Shop(project, monkeypatch, title)


def orders(good, orphans=0, suffix=""):
    products = ["P1"] * good + ["P9"] * orphans
    return [f"{number},{product},10{suffix}" for number, product in enumerate(products)]


def test_every_recipe_is_tested():
    tests = Path(__file__).read_text()
    assert [title for title in re.findall(r"(?m)^## (.*)", PAGE) if f'"{title}"' not in tests] == []


def test_reconciling_finds_a_row_that_a_node_lost(recipe):
    shop = recipe("Reconcile a total with its source")
    shop.receives(MON, "1,P1,10", "2,P1,5")
    assert shop.run() == {"orders_product": "pass"}
    shop.code = shop.code.replace("return orders.join", "return orders.head(1).join")
    with pytest.raises(ValueError, match="add up to 15, but the revenue to 10"):
        shop.run()


def test_reconciling_leaves_out_rows_in_quarantine(recipe):
    shop = recipe("Reconcile a total with its source")
    shop.code = shop.code.replace(
        'products, on="product_id")\n', 'products, on="product_id", on_orphans="quarantine")\n'
    )
    shop.receives(MON, "1,P1,10", "2,P9,5")
    assert shop.run() == {"orders_product": "warn"}


def test_a_small_day_is_refused_however_often_it_is_tried(recipe):
    shop = recipe("Refuse a day that is far smaller than usual")
    for partition, rows in {MON: 20, TUE: 10, "2026-12-02/be": 1}.items():
        shop.receives(partition, *orders(rows))
        shop.run(partition)
    Path("revenue.csv").unlink()
    for rows in (7, 7, 7, 0):
        shop.receives(WED, *orders(rows))
        with pytest.raises(ValueError, match=f"only {rows} orders, where 15 is usual"):
            shop.run(WED)
    assert not Path("revenue.csv").exists()
    shop.receives(WED, *orders(8))
    assert shop.run(WED) == {"orders_product": "pass"}


@pytest.mark.parametrize(
    ("rows", "failed"),
    [
        (orders(99, 1, ",nl") + orders(19, 1, ",be"), []),
        (orders(98, 2, ",nl") + orders(500, 0, ",be"), ["nl"]),
        (orders(500, 0, ",nl") + orders(9, 1, ",be"), ["be"]),
        (orders(500, 0, ",nl") + orders(500, 1, ",lu"), ["lu"]),
        (orders(500, 0, ",nl") + orders(500, 1, ","), [None]),
    ],
)
def test_each_shop_has_its_own_limit(recipe, rows, failed):
    shop = recipe("A limit for each shop")
    shop.receives(MON, *rows, header=f"{ORDERS},shop")
    if not failed:
        assert shop.run() == {"orders_nl": "pass", "orders_be": "pass", "other_shops": "warn"}
        return
    with pytest.raises(IntegrityError) as raised:
        shop.run()
    (result,) = [each for each in raised.value.results if each.status == "fail"]
    assert pl.read_csv(result.orphans_path)["shop"].unique().to_list() == failed


def test_one_level_warns_and_one_fails(recipe):
    shop = recipe("One level that warns, and one that fails")
    for orphans, expected in {0: "pass", 1: "warn", 5: "warn"}.items():
        shop.receives(MON, *orders(100 - orphans, orphans))
        assert shop.run() == {"orders_product": expected}
    shop.receives(MON, *orders(94, 6))
    with pytest.raises(IntegrityError, match="6 of 100 rows"):
        shop.run()


@pytest.mark.parametrize("recalled", ["", "P2\n", "P2\nP2\n"])
def test_a_forbidden_key_stops_the_run(recipe, recalled):
    shop = recipe("Keys that must not exist")
    shop.receives(MON, *orders(20))
    Path("recalled.csv").write_text(f"product_id\n{recalled}")
    assert shop.run() == {"orders_product": "pass", "not_recalled": "pass"}
    Path("revenue.csv").unlink()
    Path("recalled.csv").write_text(f"product_id\n{recalled}P1\n")
    with pytest.raises(IntegrityError) as raised:
        shop.run()
    assert [each.cardinality_sample for each in raised.value.results if each.status == "fail"] == [
        [{"product_id": "P1", "_child_count": 20}]
    ]
    assert not Path("revenue.csv").exists()


def test_no_file_of_results_has_the_personal_column(recipe):
    shop = recipe("Keep personal columns out of the saved orphans")
    shop.receives(MON, "1,P1,10,ann@shop.example", "2,P9,5,bob@shop.example", header=f"{ORDERS},email")
    assert shop.run() == {"orders_product": "warn"}
    command("report")
    files = [path for path in Path("integrity-results").rglob("*") if path.is_file()]
    assert {".csv", ".parquet", ".html", ".db", ".json"} <= {path.suffix for path in files}
    for path in files:
        content = pl.read_parquet(path).write_json().encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"shop.example" not in content, path
    shop.has_products("P1", "P9")
    shop.run()
    assert pl.read_csv("revenue.csv")["cents"].sum() == 15


def test_the_tests_pass_only_while_the_key_is_strict(project):
    def run_pytest(pipeline):
        project.write({"shop.py": pipeline, "test_shop.py": code_of("Test a key and a pipeline")})
        settings = {"ORDEQ_INTEGRITY_PARTITION": "test", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return project.python("-B", "-m", "pytest", "-q", "--basetemp=temporary", env=os.environ | settings).stdout

    pipeline = code_of("Recipes")
    assert "2 passed" in run_pytest(pipeline)
    assert not Path("integrity-results").exists()
    assert not Path("revenue.csv").exists()
    assert "2 failed" in run_pytest(
        pipeline.replace('on="product_id")\n', 'on="product_id", where="cents = \'10\'")\n')
    )


def stored(*columns):
    return sorted(pl.read_delta("lake/sales").select(columns).rows())


def crash_after_saving(shop, partition):
    """Fail at the worst moment for a retry: the rows are committed, but the run has not succeeded."""
    code = shop.code
    shop.code = code.replace("safe_to_rerun=", "hooks=[Crash()], safe_to_rerun=").replace(
        "if __name__",
        "class Crash:\n"
        "    def before_run(self, graph): ...\n"
        "    def after_run(self, graph): raise OSError('the worker went away')\n"
        "if __name__",
    )
    with pytest.raises(OSError, match="the worker went away"):
        shop.run(partition)
    shop.code = code


def test_a_retried_append_counts_each_row_once(recipe):
    shop = recipe(APPEND)
    shop.receives(MON, "1,P1,10", "2,P9,500")
    shop.receives(TUE, "3,P1,20")
    shop.receives("2026-12-01/be", "1,P1,7")
    shop.run("2026-12-01/be")
    crash_after_saving(shop, MON)
    assert stored("cents") == [("10",), ("7",)]
    shop.run(MON)
    shop.has_products("P1", "P9")
    crash_after_saving(shop, TUE)
    expected = [("1", "2026-12-01/be"), ("1", MON), ("2", TUE), ("3", TUE)]
    assert stored("order_id", "loaded_by") == expected
    for partition in (TUE, MON, TUE, MON):
        shop.run(partition)
        assert stored("order_id", "loaded_by") == expected
    assert {each.state for each in status()} == {"complete"}


def test_a_rerun_of_an_append_replaces_its_rows_even_with_none(recipe):
    shop = recipe(APPEND)
    shop.receives(MON, "1,P1,10")
    shop.run(MON)
    for rows, expected in [(["2,P1,5", "3,P1,6"], ["10", "5", "6"]), (["2,P1,7"], ["10", "7"]), ([], ["10"])]:
        shop.receives(TUE, *rows)
        shop.run(TUE)
        assert [cents for (cents,) in stored("cents")] == expected


def test_a_second_append_needs_safe_to_rerun(recipe):
    shop = recipe(APPEND)
    shop.code = shop.code.replace(", safe_to_rerun=[sales]", "")
    shop.receives(MON, "1,P1,10")
    shop.run(MON)
    with pytest.raises(DeclarationError, match="could count twice"):
        shop.run(MON)


FEED = {
    # Order 1 is corrected twice. Order 2 is deleted. Orders 3, 4 and 5 wait for P9.
    MON: ["1,9,upsert,P1,10", "2,1,upsert,P1,20", "3,1,upsert,P9,30", "4,1,upsert,P9,40", "5,1,upsert,P9,50"],
    # One batch has two versions, the newer first. Order 3 is corrected, and order 4 deleted, while they wait.
    TUE: ["1,11,upsert,P1,12", "1,10,upsert,P1,11", "2,2,delete,,", "3,2,upsert,P1,31", "4,2,delete,,"],
    # The feed sends old versions again.
    WED: ["1,9,upsert,P1,10", "2,1,upsert,P1,20", "3,1,upsert,P9,30", "6,1,upsert,P1,60"],
}
NEWEST = [("1", 11, "12"), ("2", 2, None), ("3", 2, "31"), ("4", 2, None), ("5", 1, "50"), ("6", 1, "60")]


@pytest.mark.parametrize("days", list(permutations(FEED)), ids=lambda days: "".join(day[9] for day in days))
def test_the_merge_keeps_the_newest_versions_in_any_order(recipe, days):
    shop = recipe(MERGE)
    for day in days:
        shop.receives(day, *FEED[day], header=CHANGES)
        shop.run(day)
    shop.has_products("P1", "P9")
    shop.receives(THU, header=CHANGES)
    crash_after_saving(shop, THU)
    shop.follow_advice()
    assert stored("order_id", "version", "cents") == NEWEST
    shop.run(days[0])
    assert stored("order_id", "version", "cents") == NEWEST


@pytest.mark.parametrize("row", [",1,upsert,P1,10", "1,,upsert,P1,10"])
def test_the_merge_refuses_a_row_that_it_could_not_match_or_order(recipe, row):
    shop = recipe(MERGE)
    shop.receives(MON, row, header=CHANGES)
    with pytest.raises(Exception, match="every row needs an order_id and a version"):
        shop.run(MON)
    assert not Path("lake").exists()


def test_the_merge_notices_a_deleted_product(recipe):
    shop = recipe(MERGE)
    shop.receives(MON, "1,1,upsert,P1,10", header=CHANGES)
    shop.run(MON)
    shop.has_products("P2")
    shop.receives(TUE, "2,1,upsert,P2,10", header=CHANGES)
    with pytest.raises(IntegrityError, match='"P1"'):
        shop.run(TUE)

"""A foreign key is a check node in plain Ordeq and its tools, and a declared key is never ignored."""

import dataclasses
import importlib
import inspect
import pickle
import re
from datetime import timedelta
from pathlib import Path

import ordeq
import pandas as pd
import polars as pl
import pytest
from ordeq import Input, node
from ordeq_polars import PolarsEagerCSV
from ordeq_viz import viz

from ordeq_integrity import DeclarationError, ForeignKey, History, IntegrityError, run
from support.pipelines import Shop, csv, passing_on, saved_orphans, written
from support.projects import ROOT, SHOP

ORDEQ_COMMAND = "from ordeq_cli_runner import main; main()"
KEY = 'ForeignKey(catalog.orders, catalog.products, on="product_id"{})'
IMPORTS = "import shop_catalog as catalog\nfrom ordeq_integrity import ForeignKey\n"


@pytest.mark.parametrize("is_key_first", [False, True])
def test_plain_ordeq_stops_before_the_readers_and_saves_the_orphans(is_key_first):
    shop = Shop()
    nodes = [shop.key, shop.aggregate] if is_key_first else [shop.aggregate, shop.key]
    with pytest.raises(IntegrityError, match=r"FAIL fk: orders.k -> products.k"):
        ordeq.run(*nodes)
    assert (shop.ran, saved_orphans("fk")["k"].to_list(), History().count()) == ([], [9], 1)
    csv("products", k=[1, 9])
    ordeq.run(*nodes)
    assert len(shop.ran) == 1


def test_swapped_tables_are_checked_before_their_readers():
    shop = Shop([1], orphans=csv("orphans"))
    swaps = {shop.orders: csv("other", k=[7]), shop.key.orphans: csv("elsewhere")}
    for nodes in ([shop.key, shop.aggregate], [shop.aggregate, shop.key]):
        with pytest.raises(IntegrityError):
            ordeq.run(*nodes, io=swaps)
    assert (shop.ran, written("orphans"), pl.read_csv("elsewhere.csv")["k"].to_list()) == ([], [], [7])


def test_a_view_and_a_table_that_refers_to_itself_are_checked(caplog):
    view = node(lambda rows: rows, inputs=csv("staff", id=[1, 2, 3], boss=[None, 1, 9]))
    ran = []
    key = ForeignKey(view, view, on="boss", parent_on="id", name="bosses", on_orphans="warn")
    ordeq.run(passing_on(view, csv("out"), ran), key)
    assert (len(ran), saved_orphans("bosses")["id"].to_list(), "WARN bosses" in caplog.text) == (1, [3], True)


@pytest.mark.parametrize(
    "options",
    [
        {"on_orphans": "quarantine"},
        {"on_orphans": "unknown", "unknown_key": 1},
        {"grace": timedelta(1), "at": "k"},
        {"on_delete": "restrict"},
        {"known": "known.csv"},
    ],
    ids=lambda options: str(next(iter(options.values()))),
)
def test_a_key_that_needs_the_guard_names_it(options, monkeypatch):
    monkeypatch.setenv("ORDEQ_INTEGRITY_PARTITION", "mon")
    shop = Shop([1], **options)
    with pytest.raises(DeclarationError, match=r"^fk: .* ordeq_integrity.run"):
        ordeq.run(shop.aggregate, shop.key)
    assert shop.ran == []


@pytest.mark.parametrize("modules", [["shop.nodes", "shop.checks"], ["shop"]])
def test_the_ordeq_command_stops_at_a_broken_key(project, modules):
    project.write({name: text for name, text in SHOP.items() if "__main__" not in name})
    done = project.python("-c", ORDEQ_COMMAND, "run", *modules)
    assert (done.returncode, written("sales"), "FAIL orders_product: orders.product_id" in done.stderr) == (1, [], True)
    project.write({"products.csv": "product_id\nP1\nP9\n"})
    assert (project.python("-c", ORDEQ_COMMAND, "run", *modules).returncode, written("sales")) == (0, ["sales"])


@pytest.mark.parametrize("runnables", [["shop"], ["shop.nodes", "shop.checks:orders_product"]])
def test_the_guard_evaluates_a_key_among_its_runnables_once(project, runnables, caplog):
    project.write(SHOP | {"products.csv": "product_id\nP1\nP9\n"})
    assert [(each.name, each.status) for each in run(*runnables)] == [("orders_product", "pass")]
    assert (History().count(), "preview" in caplog.text) == (1, False)


def test_the_examples_keys_work_in_plain_ordeq_and_are_drawn_once(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    checks, catalog = importlib.import_module("pipelines.checks"), importlib.import_module("catalog")
    keys = {name: each for name, each in vars(checks).items() if isinstance(each, ForeignKey)}
    diagram = viz("pipelines.revenue", "pipelines.checks", fmt="mermaid", context=catalog)
    assert [len(re.findall(rf'label: "{name}"', diagram)) for name in keys] == [1] * 5
    assert "anonymous" not in diagram
    bad_batch = {catalog.orders: catalog.orders_in(catalog.DATA / "orders_s04.csv")}
    with pytest.raises(IntegrityError, match="product_id"):
        ordeq.run("pipelines.revenue", keys["orders_product"], io=bad_batch, save="none")
    result = keys["orders_customer"].check(pl.DataFrame({"customer_id": [None, 5]}), pl.DataFrame({"customer_id": [1]}))
    assert (result.name, result.status, result.orphan_count) == ("orders_customer", "pass", 1)


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame])
def test_a_key_is_applied_to_frames_in_a_unit_test(frame):
    key = ForeignKey(csv("orders"), csv("products"), on="k", name="fk")
    result = key.check(frame({"k": [1, 9]}), frame({"k": [1]}))
    assert (result.status, result.relationship, type(result.orphans)) == ("fail", "orders.k -> products.k", frame)
    with pytest.raises(IntegrityError):
        key(frame({"k": [9]}), frame({"k": [1]}))
    with pytest.raises(DeclarationError, match="a frame for products"):
        key.check(frame({"k": [1]}), [frame({"k": [1]})] * 2)
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("lines", "line"),
    [
        ([f"kept = {KEY}", KEY], 4),
        ([f"twice = {KEY}", f"twice = {KEY}"], 3),
        ([f"def make(): return {KEY}", "kept = make()", "make()"], 5),
        ([f"kept = {KEY}", f"[{KEY} for each in (1, 2)]"], 4),
    ],
    ids=["no variable", "assigned twice", "from a helper", "in a comprehension"],
)
@pytest.mark.parametrize("start", [run, ordeq.run])
def test_a_key_that_nothing_holds_is_an_error(project, lines, line, start):
    project.write(SHOP | {"shop/checks.py": IMPORTS + "\n".join(lines).replace("{}", "")})
    with pytest.raises(DeclarationError, match=rf"checks.py, line {line}: no variable holds this ForeignKey"):
        start("shop.nodes", "shop.checks")


@pytest.mark.parametrize("variable", ["_", "_1", "Out"])
def test_a_key_in_a_file_is_found_under_a_name_that_ipython_would_use(project, variable):
    lines = [f"""tolerant = {KEY.format(", on_orphans='warn'")}""", f"{variable} = {KEY.format('')}"]
    project.write(SHOP | {"shop/checks.py": IMPORTS + "\n".join(lines)})
    with pytest.raises(IntegrityError, match=f"FAIL {variable}:"):
        run("shop.nodes")


def test_a_key_that_was_used_or_reloaded_may_be_discarded(project):
    tolerant = KEY.format(", on_orphans='warn'")
    script = f"""
        {IMPORTS.replace(chr(10), "; ")}import importlib, ordeq, shop.checks
        from ordeq_integrity import run
        look = ordeq.node(lambda orders: None, inputs=catalog.orders)
        run(look, checks={tolerant})
        ordeq.run(look, {tolerant}, io={{catalog.products: catalog.products}})
        def main():
            unused = {tolerant}
        main()
        kept = {tolerant}
        run(look)
        run(look, checks=importlib.reload(shop.checks))
    """
    done = project.write(SHOP | {"main.py": script, "shop/checks.py": f"{IMPORTS}key = {tolerant}"}).python("main.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("holder", ["class Keys:\n    key = {}", "import types\nkeys = types.SimpleNamespace(key={})"])
def test_a_key_in_a_class_or_a_namespace_is_found(project, holder):
    program = IMPORTS + "import ordeq, ordeq_integrity\n@ordeq.node(inputs=catalog.orders)\ndef look(orders): pass\n"
    done = project.write(
        SHOP | {"job.py": f"{program}{holder.format(KEY.format(''))}\nordeq_integrity.run(look)"}
    ).python("job.py")
    assert "IntegrityError: FAIL" in done.stderr


def test_in_ipython_only_the_current_variables_count(project):
    cells = [
        IMPORTS + "import ordeq, ordeq_integrity",
        "@ordeq.node(inputs=catalog.orders)\ndef look(orders): pass",
        f"key = {KEY.format('')}",
        "key",
        KEY.format(""),
        f"""key = {KEY.format(", on_orphans='warn'")}""",
        "print([(each.name, each.status) for each in ordeq_integrity.run(look)])",
    ]
    code = f"""if True:
        from IPython import InteractiveShell
        shell = InteractiveShell.instance(ipython_dir=".")
        for cell in {cells!r}:
            shell.run_cell(cell, store_history=True).raise_error()
        assert shell.user_ns["_4"].on_orphans == "fail"
    """
    done = project.write(SHOP).python("-c", code)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[('key', 'warn')]"), done.stderr


def test_the_repr_has_only_what_was_given_and_the_docstring_has_every_option():
    parents = [csv("products"), PolarsEagerCSV(path="s3://me:secret@bucket/gifts.csv")]
    key = ForeignKey(csv("orders"), parents, on=["a", "b"], nulls="allow", orphans=csv("lost"))
    assert repr(key) == "ForeignKey(orders, [products, gifts], on=('a', 'b'), nulls='allow', orphans=lost)"
    assert [name for name in inspect.signature(ForeignKey).parameters if f" {name}: " not in ForeignKey.__doc__] == []


def test_a_key_can_be_copied_and_pickled():
    key = ForeignKey(Input(pl.DataFrame({"k": [1]})), csv("products"), on="k")
    assert dataclasses.replace(key, nulls="allow").inputs == key.inputs
    assert pickle.loads(pickle.dumps(Shop().key)).name == "fk"

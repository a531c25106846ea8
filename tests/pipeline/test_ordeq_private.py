"""Pins what is assumed of Ordeq's private names, so that an upgrade that moves one fails here."""

import re

import ordeq
from ordeq import IO, Input, InputHook, NodeHook, node
from ordeq_polars import PolarsEagerCSV

from ordeq_integrity.pipeline import ordeq_private as private
from support.projects import ROOT, SHOP


def test_only_one_file_imports_them():
    files = [
        path.name for path in (ROOT / "src").rglob("*.py") if re.search(r"ordeq\._|import.* _runner", path.read_text())
    ]
    assert files == ["ordeq_private.py"]


def test_selection_names_nodes_and_ios_and_substitutes_them(project):
    project.write(SHOP)
    (join,) = private.select_nodes(["shop.nodes"], "shop_catalog", None)
    assert (join.ref, join.inputs[0].fqn.ref) == ("shop.nodes:join", "shop_catalog:orders")
    assert private.nodes_named(["shop.nodes:join"]) == [join]
    assert "shop.checks" in [module.__name__ for module in private.modules_in(["shop"])]
    other = IO()
    assert private.substituted(join, private.substitutes({"shop_catalog:orders": other})).inputs[0] is other


def test_copies_keep_their_settings_where_we_look():
    io = PolarsEagerCSV(path="a.csv")
    hook = type("Hook", (InputHook,), {})()
    copies = [io.with_load_options(n_rows=1), io.with_save_options(separator=";"), io @ "r", io.with_attributes(a=1)]
    for copy in [*copies, io.with_input_hooks(hook), io.with_output_hooks()]:
        copy.persist(1)
        private.set_name(copy, "catalog", "a")
        assert (private.is_copy(copy), private.own_fields(copy), copy.fqn.ref) == (True, {"path": "a.csv"}, "catalog:a")
    assert (private.is_copy(io), private.resource_of(io), private.resource_of(copies[2])) == (False, io, "r")
    assert private.load_options_of(copies[0]) == {"n_rows": 1}
    assert private.own_fields(Input(5)) == {"value": 5}


def test_running_nodes_with_hooks(capsys):
    seen = []
    hook = type("Hook", (NodeHook,), {"after_node_run": lambda self, node: seen.append("hook")})()
    private.run_nodes([node(lambda: seen.append("node"))], *private.split_hooks([hook]), verbose=True)
    assert (seen, "-->" in capsys.readouterr().out) == (["node", "hook"], True)


def test_every_way_into_the_runner_is_caught():
    calls, held = [], ordeq.run
    with private.replacing_run(lambda *_, **__: calls.append("ours"), lambda *_, **__: calls.append("unguarded")):
        ordeq.run()
        ordeq.pipeline(inputs=[], outputs=[])()
        held()
    assert (calls, ordeq.run) == (["ours", "ours", "unguarded"], held)

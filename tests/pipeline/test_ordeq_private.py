"""Pins what is assumed of Ordeq, so that an upgrade that changes it fails here."""

import re

import ordeq
import pytest
from ordeq import IO, Input, InputHook, node
from ordeq_polars import PolarsEagerCSV

from ordeq_integrity import DeclarationError, ForeignKey, run
from ordeq_integrity.identity import ordeq_private as private
from ordeq_integrity.pipeline.planning.graph import resolve, swaps_for
from support.pipelines import csv, passing_on
from support.projects import ROOT, SHOP


def test_only_one_file_imports_its_private_names():
    files = [path for path in (ROOT / "src").rglob("*.py") if re.search(r"ordeq\._|import.* _runner", path.read_text())]
    assert [path.name for path in files] == ["ordeq_private.py"]


def test_a_run_hook_gets_the_nodes_named_and_swapped(project):
    project.write(SHOP)
    other = IO()
    (join,) = resolve(["shop.nodes"], context="shop_catalog", io={"shop_catalog:products": other}).topological_ordering
    assert join.ref == "shop.nodes:join"
    assert join.inputs[0].fqn.ref == "shop_catalog:orders"
    assert join.inputs[1] is other
    assert swaps_for([join.inputs[0], IO()], {"shop_catalog:orders": other}) == {join.inputs[0]: other}


def test_copies_keep_their_settings_where_we_look(tmp_path):
    (tmp_path / "a.csv").write_text("k\n1\n")
    io = PolarsEagerCSV(path="a.csv")
    hook = type("Hook", (InputHook,), {})()
    copies = [io.with_load_options(n_rows=1), io.with_save_options(separator=";"), io @ "r", io.with_attributes(a=1)]
    for copy in [*copies, io.with_input_hooks(hook), io.with_output_hooks()]:
        ordeq.run(node(lambda frame: None, inputs=copy))
        copy.persist(1)
        private.set_name(copy, "catalog", "a")
        assert private.is_copy(copy)
        assert private.own_fields(copy) == {"path": "a.csv"}
        assert copy.fqn.ref == "catalog:a"
    assert not private.is_copy(io)
    assert [private.resource_of(each) for each in (io, copies[2])] == [io, "r"]
    assert private.load_options_of(copies[0]) == {"n_rows": 1}
    assert private.own_fields(Input(5)) == {"value": 5}


def test_the_plain_run_is_reached_where_the_public_one_was_replaced(monkeypatch):
    ran = []
    monkeypatch.setattr(ordeq, "run", None)
    private.plain_run(node(lambda: ran.append(True)))
    assert ran == [True]


@pytest.mark.skipif(PolarsEagerCSV(path="a") != PolarsEagerCSV(path="a"), reason="this Ordeq compares IOs by identity")
def test_equal_ios_are_refused_where_ordeq_compares_their_fields():
    key = ForeignKey(csv("orders", k=[1]), csv("products", k=[1]), on="k")
    with pytest.raises(DeclarationError, match=r"Upgrade to Ordeq 1\.4\.2"):
        run(passing_on(csv("orders"), IO()), checks=key)
    assert run(passing_on(key.child, IO()), checks=key)[0].status == "pass"

"""`on_delete="restrict"`."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from ordeq import Input, node

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from support.pipelines import csv, passing_on, saved_orphans


@pytest.fixture
def products():
    csv("sales", k=["A", "B", "B", "X", None], amount=[10, 5, 2, 1, 1], at=["2999-01-01"] * 5)
    return csv("products", k=["A", "B", "C"])


def key_on(products, **options):
    return ForeignKey(csv("sales"), products, on="k", name="fk", measure="amount", on_delete="restrict", **options)


def publish(products, keys, save="all", **options):
    rebuild = passing_on(Input(pl.DataFrame({"k": list(keys)})), products)
    return run(rebuild, checks=key_on(products, **options), save=save, allow_unchecked=save != "all")[0]


def stored_keys():
    return "".join(pl.read_csv("products.csv")["k"])


@pytest.mark.parametrize(
    "options",
    [{}, {"on_orphans": "quarantine"}, {"max_orphan_count": 99}, {"grace": timedelta(days=1), "at": "at"}],
    ids=str,
)
def test_a_parent_that_drops_a_key_in_use_is_not_saved(products, options):
    with pytest.raises(IntegrityError, match="products was not saved, as it would drop the keys of 2 stored") as caught:
        publish(products, "ACX", nulls="allow", **options)
    (result,) = caught.value.results
    assert (result.orphan_sample, result.orphan_measure, stored_keys()) == ([{"k": "B"}], 7, "ABC")
    assert saved_orphans("fk")["_reason"].to_list() == ["no such key"] * 2


def test_unused_keys_may_go_whatever_other_orphans_there_are(products):
    assert (publish(products, "AB").status, stored_keys()) == ("pass", "AB")


def test_accepted_keys_may_go(products):
    Path("known.csv").write_text("k,_rows\nB,2\n")
    assert (publish(products, "A", known="known.csv").status, stored_keys()) == ("pass", "A")


def test_the_child_is_read_only_if_keys_are_dropped_and_must_then_be_readable(products):
    Path("sales.csv").write_text("")
    assert publish(products, "ABCD").status == "pass"
    with pytest.raises(DeclarationError, match="products was not saved"):
        publish(products, "ABC")
    assert stored_keys() == "ABCD"


def test_a_first_run_and_a_dry_run_pass(products):
    assert publish(products, "A", save="none").status == "skipped"
    for name in ("sales.csv", "products.csv"):
        Path(name).unlink()
    assert (publish(products, "A").status, stored_keys()) == ("pass", "A")


def test_keys_that_a_quarantine_takes_from_the_parent_count_as_dropped(products):
    rebuild = passing_on(Input(pl.DataFrame({"k": ["A", "B"], "brand": [1, 9]})), products)
    brand = ForeignKey(products, csv("brands", brand=[1]), on="brand", on_orphans="quarantine")
    with pytest.raises(IntegrityError, match="products was not saved"):
        run(rebuild, checks=[brand, key_on(products)])
    assert stored_keys() == "ABC"


def test_one_node_may_replace_the_child_together_with_the_parent(products):
    key = key_on(products)
    both = node(lambda: (pl.DataFrame({"k": ["A"], "amount": [1]}),) * 2, outputs=[key.child, products])
    assert (run(both, checks=key)[0].status, stored_keys()) == ("pass", "A")


def test_what_cannot_be_restricted_is_refused(products):
    with pytest.raises(DeclarationError, match="is merged into"):
        publish(products.with_save_options(mode="merge"), "A")
    with pytest.raises(DeclarationError, match="can be a view"):
        key_on(node(lambda rows: rows, inputs=products))
    with pytest.raises(DeclarationError, match="on_delete must be one of"):
        ForeignKey(csv("sales"), products, on="k", on_delete="cascade")


def test_the_first_save_of_a_parent_drops_no_key(products):
    Path("products.csv").unlink()
    assert (publish(products, "A").status, stored_keys()) == ("pass", "A")


def test_a_key_that_the_save_itself_changes_is_found():
    products = csv("products", k=["007", "x", "y"])
    Path("sales.csv").write_text("k,amount\n007,1\nz,1\n")
    with pytest.raises(IntegrityError, match="was saved, but as it is loaded again it lacks the keys of 1 stored row"):
        publish(products, ["007"])

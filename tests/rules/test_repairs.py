"""Quarantine and the unknown member, on every engine."""

import random

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, check
from support.effort import cases
from support.engines import Engine, to_polars


def test_quarantine_keeps_the_order_and_the_frame_type(engine):
    child = engine(id=[1, 2, 3, 4], k=[2, 9, None, 1])
    result = check(child, engine(k=[1, 2]), on="k", nulls="allow", on_orphans="quarantine")
    assert (result.status, type(result.repaired_child)) == ("warn", type(child))
    assert to_polars(result.repaired_child).columns == ["id", "k"]
    assert engine.column(result.repaired_child, "id") == [1, 3, 4]


def test_quarantine_cascades_down_a_self_reference(engine):
    staff = engine(id=[1, 2, 3, 4, 5], boss=[None, 99, 2, 3, 1])
    result = check(staff, staff, on="boss", parent_on="id", on_orphans="quarantine")
    assert engine.column(result.repaired_child, "id") == [1, 5]
    assert result.reasons == {"no such key": 1, "parent was set aside by quarantine": 2}


@pytest.mark.parametrize(("name", "depth"), [("polars", 20_000), ("duckdb", 1000)])
def test_a_long_chain_falls_without_a_round_for_each_link(name, depth):
    engine = Engine(name)
    chain = engine(id=[*range(depth), -5, -6, -7], up=[*range(-1, depth - 1), -6, -5, None])
    result = check(chain, chain, on="up", parent_on="id", on_orphans="quarantine", max_orphan_percent=100)
    assert (result.orphan_count, engine.column(result.repaired_child, "id")) == (depth, [-5, -6, -7])


@pytest.mark.parametrize("seed", range(cases(6, 25)))
def test_a_self_reference_loses_what_plain_python_loses(seed):
    draw = random.Random(seed)
    ids = [draw.randrange(30) if seed % 3 == 0 and draw.random() < 0.1 else number for number in range(30)]
    rows = [
        (number, draw.choice([number - 1] * 12 + [None, 99, draw.randrange(30)]), draw.random() < 0.95)
        for number in ids
    ]
    kept = rows
    for _ in rows:
        kept = [row for row in kept if row[1] is None or not row[2] or row[1] in {other[0] for other in kept}]
    table = pl.DataFrame(rows, schema=["id", "up", "checked"], orient="row")
    options = {"where": pl.col("checked"), "on_orphans": "quarantine", "max_orphan_percent": 100}
    options |= {"duplicate_parents": "allow"}
    assert check(table, table, on="up", parent_on="id", **options).repaired_child.rows() == kept


@pytest.mark.parametrize("options", [{"on_orphans": "quarantine"}, {"on_orphans": "unknown", "unknown_key": -1}])
def test_an_empty_parent_needs_a_limit_that_allows_it(options):
    child, parent = pl.DataFrame({"k": [8, 9]}), pl.DataFrame({"k": [1]})
    assert check(child, parent, on="k", **options).status == "warn"
    parent = parent.clear()
    refused = check(child, parent, on="k", **options)
    assert (refused.status, refused.takes_every_row, refused.repaired_child) == ("fail", True, None)
    assert check(child, parent, on="k", max_orphan_percent=100, **options).status == "warn"


@pytest.mark.parametrize(("keys", "unknown"), [([1, 9], -1), (["1", "9"], "?")])
def test_an_unknown_member_keeps_every_row_in_an_inner_join(engine, keys, unknown):
    child, parent = engine(k=keys, amount=[10, 5]), engine(size=[2**53 + 1], k=keys[:1])
    result = check(child, parent, on="k", on_orphans="unknown", unknown_key=unknown)
    assert (type(result.repaired_child), type(result.repaired_parent)) == (type(child), type(parent))
    joined = to_polars(result.repaired_child).join(to_polars(result.repaired_parent), on="k").sort("amount")
    assert joined.rows() == [(unknown, 5, None), (keys[0], 10, 2**53 + 1)]
    assert engine.column(result.orphans, "k") == keys[1:]
    assert engine.column(child, "k") == keys


def test_a_parent_that_has_the_member_gets_no_second_one(engine):
    parent = engine(a=[1, 0], b=["x", "?"])
    result = check(engine(a=[1, 2], b=["x", "y"]), parent, on=["a", "b"], on_orphans="unknown", unknown_key=(0, "?"))
    assert result.repaired_parent is parent


@pytest.mark.parametrize("name", ["polars", "pandas"])
def test_a_categorical_key_stays_one(name):
    engine = Engine(name)
    child, parent = (engine(k=pl.Series(keys, dtype=pl.Categorical)) for keys in (["a", "z"], ["a"]))
    result = check(child, parent, on="k", on_orphans="unknown", unknown_key="?")
    for frame in map(to_polars, (result.repaired_child, result.repaired_parent)):
        assert (frame["k"].to_list(), frame["k"].dtype) == (["a", "?"], pl.Categorical)


def test_a_header_only_parent_gets_the_member_in_the_childs_type():
    parent = pl.DataFrame(schema={"k": pl.String, "name": pl.String})
    options = {"on_orphans": "unknown", "unknown_key": -1, "max_orphan_percent": 100}
    result = check(pl.DataFrame({"k": [9]}), parent, on="k", **options)
    assert result.repaired_child.join(result.repaired_parent, on="k").rows() == [(-1, None)]


@pytest.mark.parametrize(
    ("keys", "unknown"),
    [
        ([1], "none"),
        (["a"], -1),
        (pl.Series([1], dtype=pl.UInt8), -1),
        ([1], 1.5),
        (pl.Series(["a"], dtype=pl.Enum(["a"])), "?"),
    ],
)
def test_an_unknown_key_of_the_wrong_type_is_refused_even_without_orphans(keys, unknown):
    with pytest.raises(DeclarationError, match="does not fit child"):
        check(pl.DataFrame({"k": keys}), pl.DataFrame({"k": keys}), on="k", on_orphans="unknown", unknown_key=unknown)

"""What unedited nodes receive after a quarantine, or with an unknown member."""

from pathlib import Path

import duckdb
import polars as pl
import pytest
from ordeq import IO, Input, node
from ordeq_duckdb import DuckDBTable

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from support.engines import to_polars
from support.pipelines import Shop, csv, passing_on, saved_orphans, written

QUARANTINE = {"on_orphans": "quarantine"}


def received(tables, checks):
    frames = []
    results = run(node(lambda *inputs: frames.extend(inputs), inputs=tables), checks=checks)
    return frames, results


def test_a_quarantine_rewrites_no_source_and_reaches_copies():
    shop, ran = Shop(keys=[2, 9, 1], **QUARANTINE), []
    before = Path("orders.csv").read_bytes()
    shop.run(passing_on(shop.orders @ "copy", IO(), ran))
    assert pl.read_csv("total.csv")["k"].to_list() == ran[0]["k"].to_list() == [2, 1]
    assert Path("orders.csv").read_bytes() == before


def test_a_cascade_through_a_diamond(engine):
    products, orders = Input(engine(product=[1])), Input(engine(order=[1, 2], product=[9, 1]))
    items, parcels = Input(engine(item=[1, 2], order=[1, 2])), Input(engine(parcel=[1, 2], order=[1, 2]))
    packed = Input(engine(id=[1, 2, 3], item=[1, 2, 2], parcel=[2, 1, 2]))
    links = [(packed, items, "item"), (packed, parcels, "parcel"), (items, orders, "order"), (parcels, orders, "order")]
    links.append((orders, products, "product"))
    keys = [ForeignKey(*tables, on=on, name=f"k{n}", **QUARANTINE) for n, (*tables, on) in enumerate(links)]
    frames, results = received([orders, items, parcels, packed], keys)
    assert [to_polars(frame).rows() for frame in frames] == [[(2, 1)], [(2, 2)], [(2, 2)], [(3, 2, 2)]]
    assert [each.status for each in results] == ["warn"] * 5
    assert saved_orphans("k2")["_reason"].to_list() == ["parent was set aside by quarantine"]


def test_a_plain_key_fails_when_its_parent_row_is_set_aside():
    shop, items = Shop(**QUARANTINE), csv("items", k=[1, 9])
    with pytest.raises(IntegrityError, match="parent was set aside by quarantine: 1 row"):
        received([shop.orders, items], [shop.key, ForeignKey(items, shop.orders, on="k")])


def test_a_cascade_reaches_a_table_made_later():
    shop, raw, items = Shop(**QUARANTINE), csv("raw", k=[1, 9]), csv("items")
    build = node(lambda raw, orders: raw, inputs=[raw, shop.orders], outputs=items)
    keys = [shop.key, ForeignKey(items, shop.orders, on="k", name="later", **QUARANTINE)]
    run(build, passing_on(items, shop.total), checks=keys)
    assert pl.read_csv("total.csv")["k"].to_list() == [1]
    assert saved_orphans("later").rows() == [(9, 2, "parent was set aside by quarantine")]


def test_two_tables_that_refer_to_each_other():
    left, right = csv("left", a=[1, 2, 3], b=[9, 1, 3]), csv("right", b=[1, 2, 3], a=[1, 2, 3])
    keys = [ForeignKey(left, right, on="b", **QUARANTINE), ForeignKey(right, left, on="a", **QUARANTINE)]
    assert [frame.rows() for frame in received([left, right], keys)[0]] == [[(3, 3)], [(3, 3)]]


def test_two_quarantines_that_together_take_most_rows_stop_the_run():
    child, parent = csv("child", a=[1, 9] * 6, b=[9, 1] * 6), csv("parent", k=[1])
    with pytest.raises(IntegrityError, match="would apply to more than half"):
        received([child], [ForeignKey(child, parent, on=on, parent_on="k", **QUARANTINE) for on in "ab"])


def test_totals_reconcile_with_an_unknown_member():
    shop = Shop(keys=[1, 8, 9], on_orphans="unknown", unknown_key=-1)
    (orders, products), _ = received([shop.orders, shop.products], shop.key)
    assert orders.join(products, on="k")["k"].sort().to_list() == [-1, -1, 1]
    assert saved_orphans("fk")["k"].to_list() == [8, 9]


def test_a_polymorphic_key_with_an_unknown_member_in_each_parent():
    notes = csv("notes", kind=["a", "a", "b", "b"], k=[1, 9, 2, 9])
    parents = {"a": csv("a", k=[1]), "b": csv("b", k=[2])}
    keys = [
        ForeignKey(notes, parent, on="k", where=pl.col("kind") == kind, on_orphans="unknown", unknown_key=0)
        for kind, parent in parents.items()
    ]
    frames, _ = received([notes, *parents.values()], keys)
    assert [frame["k"].to_list() for frame in frames] == [[1, 0, 2, 0], [1, 0], [2, 0]]


def test_an_unknown_key_that_would_break_another_check_is_refused():
    shop = Shop(on_orphans="unknown", unknown_key=-1)
    with pytest.raises(DeclarationError, match=r"would rewrite orders\.k"):
        shop.run(checks=[shop.key, ForeignKey(shop.orders, csv("stock", k=[1, 9]), on="k")])
    assert written("total") == []


def test_a_repair_that_cannot_reach_a_reader_is_refused():
    shop = Shop(**QUARANTINE)
    with pytest.raises(DeclarationError, match="loads orders in another way"):
        shop.run(passing_on(shop.orders.with_load_options(n_rows=5), IO()))


def test_ios_with_equal_options_are_both_repaired():
    shop, ran = Shop(), []
    one, other = (csv("orders").with_load_options(schema_overrides={"k": pl.Int64}) for _ in range(2))
    run(passing_on(other, IO(), ran), checks=ForeignKey(one, shop.products, on="k", **QUARANTINE))
    assert ran[0]["k"].to_list() == [1]


def test_repairing_a_view_that_no_node_reads_is_refused():
    shop = Shop()
    with pytest.raises(DeclarationError, match="would protect nothing"):
        shop.run(checks=ForeignKey(passing_on(shop.orders, None), shop.products, on="k", **QUARANTINE))


def test_later_checks_do_not_judge_the_unknown_member():
    shop, makers = Shop(keys=[1, 2], on_orphans="unknown", unknown_key=-1), csv("makers")
    later = [
        ForeignKey(shop.total, shop.products, on="k", min_child_count=1),
        ForeignKey(shop.products, makers, on="k"),
    ]
    results = shop.run(passing_on(shop.total, makers), passing_on(shop.products, IO()), checks=[shop.key, *later])
    assert [(each.status, each.total_child_rows) for each in results] == [("pass", 2)] * 3


@pytest.mark.parametrize("dropped_by", ["parent_where", "its own key"])
def test_an_added_member_that_would_drop_out_of_a_join_stops_the_run(dropped_by):
    orders, products = csv("orders", k=[1, 9]), csv("products", k=[1], category=["a"])
    options = {"parent_where": "category = 'a'"} if dropped_by == "parent_where" else {}
    keys = [ForeignKey(orders, products, on="k", on_orphans="unknown", unknown_key=-1, **options)]
    keys += [] if options else [ForeignKey(products, csv("categories", category=["a"]), on="category")]
    with pytest.raises(DeclarationError, match="would drop out after all"):
        received([orders, products], keys)
    csv("products", k=[1, -1], category=["a", "a"])
    assert received([orders, products], keys)[0][0]["k"].to_list() == [1, -1]


def test_quarantines_that_come_one_after_the_other_share_the_half():
    child = csv("child", a=[9] * 45 + [1] * 55, b=[1] * 75 + [9] * 25)
    first, second = csv("first", k=[1]), csv("second")
    keys = [
        ForeignKey(child, parent, on=on, parent_on="k", **QUARANTINE)
        for on, parent in {"a": first, "b": second}.items()
    ]
    with pytest.raises(IntegrityError, match="more than half"):
        run(passing_on(first, second), passing_on(child, IO()), checks=keys)


def test_a_node_that_appends_to_both_child_and_parent_is_judged_by_the_whole_parent():
    database = duckdb.connect()
    database.sql("create table customers as select 1 k")
    customers, orders = (
        DuckDBTable(name, database).with_save_options(mode="insert") for name in ("customers", "orders")
    )
    both = node(
        lambda: (database.sql("select unnest([1, 2, 9]) k"), database.sql("select 2 k")), outputs=[orders, customers]
    )
    run(both, checks=ForeignKey(orders, customers, on="k", **QUARANTINE))
    assert database.sql("from orders").fetchall() == [(1,), (2,)]

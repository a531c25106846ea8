"""Rows that a run takes from the totals stay owed until they have been delivered or given up."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest
from ordeq import IO, Input, node

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, run
from ordeq_integrity.result.message import describe
from ordeq_integrity.store.files import Disk
from support.backlog import answer, command
from support.engines import Engine, to_polars
from support.pipelines import csv, passing_on


def load(child, parent, partition=None, *, save="all", **options):
    """The result, and what the node received."""
    child, received = Input(child), []
    options = {"on": "k", "name": "fk", "on_orphans": "quarantine", "max_orphan_percent": 100} | options
    options = {"row_key": "k" if options.get("replay") else None} | options
    key = ForeignKey(child, Input(parent), **options)
    (result,) = run(
        node(lambda rows: received.append(rows), inputs=child, outputs=IO()), checks=key, partition=partition, save=save
    )
    return result, received[0]


def keys(*values):
    return pl.DataFrame({"k": values}, schema={"k": pl.Int64})


@pytest.mark.parametrize("repair", [{}, {"on_orphans": "unknown", "unknown_key": 0}])
def test_a_row_is_kept_then_named_as_ready_then_delivered_by_a_rerun(engine, repair):
    assert load(engine(k=[1, 9]), engine(k=[1]), "d1", **repair)[0].backlog_count == 1
    second, _ = load(engine(k=[1]), engine(k=[1]), "d2", **repair)
    assert second.status == "warn"
    assert second.resolved_keys == 0
    third, _ = load(engine(k=[1]), engine(k=[1, 9]), "d3", **repair)
    assert "1 row of d1 now has a parent: run that partition again" in describe(third)
    assert answer("backlog") == [{"name": "fk", "partition": "d1", "rows": 1, "ready_rows": 1}]
    assert command("backlog", "--ready").stdout == "d1\n"
    rerun, received = load(engine(k=[1, 9]), engine(k=[1, 9]), "d1", **repair)
    assert rerun.status == "pass"
    assert engine.column(received, "k") == [1, 9]
    assert list(Path("integrity-results/backlog").glob("*.parquet")) == []


def test_replayed_rows_move_to_the_partition_that_took_them(engine):
    def day(name, child, parent):
        ids = [f"{name} {number}" for number in range(len(child))]
        result, received = load(engine(id=ids, k=child), engine(k=parent), name, replay=True, row_key="id")
        return result.replayed_count, result.backlog_count, sorted(engine.column(received, "k"))

    assert day("d1", [9, 1, 9, 8], [1]) == (0, 3, [1])
    assert day("d2", [1], [1, 9]) == (2, 1, [1, 9, 9])
    assert day("d3", [1], [1, 9]) == (0, 1, [1])
    assert day("d2", [1], [1, 9]) == (2, 1, [1, 9, 9])
    # One more row like those that moved is this partition's own.
    assert day("d1", [9, 1, 9, 8, 9], [1, 8, 9]) == (0, 0, [1, 8, 9])


def test_with_no_partition_rows_leave_when_a_later_run_has_the_very_same(engine):
    def day(child, amounts, parent):
        return load(engine(k=child, amount=amounts), engine(k=parent))[0].backlog_count

    assert day([9, 9, 8], [1, 1, None], [1]) == 3
    assert day([9, 9, 8], [1, 1, None], [1]) == 3
    assert day([9, 1], [2, 1], [1]) == 4
    assert day([9, 8], [1, None], [8, 9]) == 2


def test_types_come_back_exactly(engine):
    day = pl.DataFrame(
        {
            "k": [9],
            "code": ["007"],
            "big": [2**62 + 1],
            "price": [Decimal("1.10")],
            "day": [date(2026, 1, 1)],
            "at": [datetime(2026, 1, 1, 1, 2, 3, 456789)],
            "tags": [["a", None]],
            "blob": [b"\xff"],
        }
    )
    other = day.with_columns(k=pl.lit(1, pl.Int64))
    load(engine(day), engine(k=[1]), "d1", replay=True)
    _, received = load(engine(other), engine(k=[1, 9]), "d2", replay=True)
    assert to_polars(received).sort("k").equals(to_polars(engine(pl.concat([other, day]))))
    assert to_polars(received).schema == to_polars(engine(day)).schema
    assert to_polars(load(engine(day), engine(k=[1, 9]), "d1", replay=True)[1]).is_empty()


def test_duckdbs_own_types_come_back_exactly():
    database = duckdb.connect()
    odd = (
        f"{2**127 - 1}::hugeint h, interval 14 month i, 'infinity'::date d, uuid '{'0' * 31}1' u, 'b'::enum('a', 'b') e"
    )
    first, second = (database.sql(f"select {k} k, {odd}") for k in (9, 1))
    load(first, keys(1), "d1", replay=True)
    _, received = load(second, keys(1, 9), "d2", replay=True)
    assert received.dtypes == first.dtypes
    assert (
        received.filter("k = 9").project("columns(*)::varchar").fetchall()
        == first.project("columns(*)::varchar").fetchall()
    )


def test_a_pandas_index_and_categories_come_back():
    def day(key):
        return pd.DataFrame({"k": [key], "size": pd.Categorical(["s"], ["s", "m"]), "id": [f"o{key}"]}).set_index("id")

    load(day(9), keys(1), "d1", replay=True)
    pd.testing.assert_frame_equal(load(day(1), keys(1, 9), "d2", replay=True)[1], pd.concat([day(1), day(9)]))


def test_rows_that_cannot_be_kept_stop_the_run_before_any_node():
    with pytest.raises(DeclarationError, match="the column odd holds Python objects"):
        load(pd.DataFrame({"k": [8, 9, 1], "odd": [1, "a", 2]}), keys(1), "d1")


def test_a_day_whose_types_were_inferred_more_narrowly_takes_the_rows():
    load(pl.DataFrame({"k": [9], "amount": [3.5], "note": [7]}), keys(1), "d1", replay=True)
    today = pl.DataFrame({"note": pl.Series([None], dtype=pl.String), "amount": [2], "k": [1]})
    assert load(today, keys(1, 9), "d2", replay=True)[1].rows() == [(None, 2.0, 1), (7, 3.5, 9)]


def test_a_row_is_replayed_with_null_in_a_new_column(engine):
    def day(name, parents, **child):
        return to_polars(load(engine(**child), engine(k=parents), name, replay=True)[1]).sort("k").rows()

    day("d1", [1], k=[1, 9])
    assert day("d2", [1, 9], new=[5], k=[1], note=["x"]) == [(5, 1, "x"), (None, 9, None)]
    assert day("d1", [1, 9], k=[1, 9], new=[6, 7]) == [(1, 6)]


def test_rows_are_not_replayed_if_a_column_is_gone():
    load(keys(9).with_columns(old=1), keys(1), "d1", replay=True)
    result, received = load(keys(1).with_columns(new=1), keys(1, 9), "d2", replay=True)
    assert received.height == 1
    assert "cannot be replayed (the column old is gone, and new is new): run that partition again" in describe(result)


def test_a_corrected_source_stops_until_its_old_rows_have_left_the_other_output():
    def day(name, key, amount):
        return load(
            pl.DataFrame({"k": [key], "amount": [amount]}),
            keys(1) if name == "d0" else keys(1, 9),
            name.replace("d0", "d1"),
            replay=True,
        )[1].rows()

    day("d0", 9, 5)
    assert day("d2", 1, 1) == [(1, 1), (9, 5)]
    for _ in range(2):
        with pytest.raises(DeclarationError, match=r"would count twice\. Run d2 again"):
            day("d1", 9, 6)
    assert day("d2", 1, 1) == [(1, 1)]
    assert day("d1", 9, 6) == [(9, 6)]


def test_moved_rows_stay_moved_when_the_check_no_longer_repairs():
    load(keys(1, 9), keys(1), "d1", replay=True)
    load(keys(1), keys(1, 9), "d2", replay=True)
    assert load(keys(1, 9), keys(1, 9), "d1", on_orphans="fail")[1]["k"].to_list() == [1]


def test_a_pending_row_fails_a_later_run_once_it_has_aged():
    def day(name, key, grace):
        child = keys(key).with_columns(at=datetime.now(UTC) - timedelta(hours=1) * (key == 9))
        return load(child, keys(1), name, on_orphans="fail", max_orphan_percent=None, at="at", grace=grace)[0]

    assert day("d1", 9, timedelta(hours=2)).pending_count == 1
    assert day("d2", 1, timedelta(hours=2)).status == "warn"
    with pytest.raises(
        IntegrityError, match=r'the grace period has ended for 1 pending row of d1. Add "9".*--drop --key 9'
    ):
        day("d3", 1, timedelta(minutes=30))
    assert answer("backlog", "fk", "--drop", "--key", "9") == {"dropped": 1}
    assert day("d3", 1, timedelta(minutes=30)).status == "pass"


def test_a_dry_run_or_a_failed_one_owes_and_settles_nothing():
    load(keys(1, 9), keys(1), "d1", replay=True)
    load(keys(1, 8), keys(1, 9), "d2", save="none", replay=True)
    load(keys(1, 9), keys(1, 9), "d1", save="none")
    with pytest.raises(IntegrityError):
        load(keys(7, 9), keys(1, 9), "d1", max_orphan_percent=0)
    assert answer("backlog") == [{"name": "fk", "partition": "d1", "rows": 1, "ready_rows": 1}]


def test_replay_needs_a_quarantine_and_a_partition():
    with pytest.raises(DeclarationError, match="needs on_orphans='quarantine'"):
        load(keys(1), keys(1), "d1", on_orphans="warn", replay=True)
    with pytest.raises(DeclarationError, match="must name its own"):
        load(keys(1), keys(1), replay=True)


def test_a_key_that_is_an_expression_is_tried_too():
    engine = Engine("duckdb")
    options = {"on": duckdb.SQLExpression("k + 1"), "parent_on": "k", "replay": True}
    load(engine(k=[0, 8]), engine(k=[1]), "d1", **options)
    assert engine.column(load(engine(k=[0]), engine(k=[1, 9]), "d2", **options)[1], "k") == [0, 8]


def test_a_run_of_the_partition_that_ends_just_before_this_one_takes_its_lease(monkeypatch):
    lease = Disk.lease

    def after_another_run(*arguments):
        monkeypatch.setattr(Disk, "lease", lease)
        load(keys(1, 9), keys(1), "d1", replay=True)
        return lease(*arguments)

    monkeypatch.setattr(Disk, "lease", after_another_run)
    assert load(keys(1, 9), keys(1, 9), "d1", replay=True)[1].height == 2
    assert load(keys(1), keys(1, 9), "d2", replay=True)[0].replayed_count == 0


def test_a_run_that_reads_a_saved_child_does_not_get_its_moves_again():
    def day(name, raw_keys, parent, *, staging=True):
        staged, mart = csv(f"staged_{name}"), csv(f"mart_{name}")
        key = ForeignKey(
            staged, Input(keys(*parent)), on="k", name="fk", on_orphans="quarantine", replay=True, row_key="k"
        )
        nodes = [passing_on(staged, mart), *[passing_on(Input(keys(*raw_keys)), staged)] * staging]
        run(*nodes, checks=key, partition=name)
        return pl.read_csv(f"mart_{name}.csv")["k"].to_list()

    day("d1", [1, 9], [1])
    day("d1", [], [1], staging=False)
    assert day("d2", [1], [1, 9]) == day("d2", [], [1, 9], staging=False) == [1, 9]
    assert day("d1", [], [1, 9], staging=False) == [1]


def test_a_row_is_not_replayed_into_a_day_where_another_key_would_stop_the_run():
    def day(name, order, products):
        items = Input(pl.DataFrame({"k": [1, 9][: 2 - (name == "d2")], "order": order}))
        late = ForeignKey(
            items, Input(keys(*products)), on="k", name="fk", on_orphans="quarantine", replay=True, row_key="k"
        )
        same_day = ForeignKey(items, Input(keys(order)), on="order", parent_on="k", name="order")
        return run(passing_on(items, IO()), checks=[late, same_day], partition=name)[0]

    day("d1", 1, [1])
    assert re.search(r"they would break order.*: run that partition again", describe(day("d2", 2, [1, 9])))


def test_a_row_that_where_passes_over_stays_owed():
    whole = pl.DataFrame({"k": [1, 9, 1], "day": [1, 1, 2]})
    load(whole, keys(1), where="day = 1")
    assert load(whole, keys(1), where="day = 2")[0].backlog_count == 1


MARTS = """
    from ordeq import node, run
    from ordeq_polars import PolarsEagerCSV as CSV
    from ordeq_integrity import ForeignKey
    orders = CSV(path="orders.csv")
    fk = ForeignKey(orders, CSV(path="products.csv"), on="k", on_orphans="quarantine", replay=True, row_key="k")
    def mart(name):
        return node(lambda rows: rows, inputs=orders, outputs=CSV(path=f"{name}.csv"))
    one, two = mart("one"), mart("two")
    if __name__ == "__main__":
        run(one, two)
"""


@pytest.fixture
def marts(project):
    return project.write({"marts.py": MARTS, "orders.csv": "k\n1\n9\n", "products.csv": "k\n1\n"})


def test_a_rerun_of_some_of_the_nodes_settles_only_theirs(marts):
    run("marts", partition="d1")
    csv("products", k=[1, 9])
    assert run("marts:one", partition="d1")[0].backlog_count == 1
    assert run("marts:two", partition="d1")[0].backlog_count == 0


def test_a_module_that_is_run_as_a_script_has_the_same_nodes_and_checks(marts):
    run("marts", partition="d1")
    csv("products", k=[1, 9])
    assert marts.cli("run", "marts.py", "--partition", "d1").returncode == 0
    assert marts.json("backlog") == []

"""A newer version of a row replaces the owed one."""

from datetime import UTC, datetime

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError
from ordeq_integrity.backlog import ledger_file
from ordeq_integrity.result.message import describe
from support.backlog import REPLAY, CrashError, Shop, answer, command, crash, orders, owed
from support.engines import load, to_polars

DAY_1 = [(1, "A", 10), (2, "B", 5)]
FEED = {"row_version": "version", "where": "op != 'D'"}


@pytest.mark.parametrize("options", [{}, FEED])
def test_a_replayed_row_does_not_overwrite_its_correction(options):
    shop = Shop("merge", **options)
    shop.run("d1", DAY_1)
    assert "1 owed row replaced by a newer version" in describe(shop.run("d2", [(2, "A", 20, 2)]))
    shop.products("AB")
    assert shop.run("d3", []).backlog_count == 0
    assert shop.total() == 30


@pytest.mark.parametrize("parents_at_retry", ["A", "AB"])
def test_a_retry_of_the_old_day_does_not_bring_the_old_version_back(parents_at_retry):
    shop = Shop("merge")
    shop.run("d1", DAY_1)
    shop.run("d2", [(2, "A", 20)])
    shop.products(parents_at_retry)
    shop.run("d1")
    shop.products("AB")
    shop.run("d3", [(3, "A", 1)])
    assert (shop.total(), owed()) == (31, {})


def test_a_row_that_is_sent_again_counts_once():
    shop = Shop(snapshot=False)
    shop.run("d1", DAY_1)
    shop.products("AB")
    assert shop.run("d2", [(2, "B", 5)]).replayed_count == 0
    for day in ("d1", "d2"):
        shop.run(day)
        assert (shop.total(), owed()) == (15, {})


def test_a_table_that_is_loaded_whole_has_each_row_once_in_every_run():
    shop = Shop(snapshot=True)

    def total_of(day, rows):
        shop.run(day, rows)
        return pl.read_parquet(f"sales_{day}.parquet")["amount"].sum()

    assert total_of("d1", DAY_1) == 10
    assert (total_of("d2", [*DAY_1, (3, "A", 1)]), owed()) == (11, {"d2": 1})
    shop.products("AB")
    for day in ("d3", "d1", "d2"):
        assert (total_of(day, [*DAY_1, (3, "A", 1)]), owed()) == (16, {})


def test_a_delete_that_where_leaves_out_cancels_the_owed_row():
    shop = Shop("merge", **FEED)
    shop.run("d1", DAY_1)
    shop.run("d2", [(2, None, None, 2, "D")])
    shop.products("AB")
    shop.run("d3", [(3, "A", 1)])
    assert (shop.total(), owed()) == (11, {})


def test_an_orphan_is_owed_in_place_of_its_older_version():
    shop = Shop("merge", **FEED)
    shop.run("d1", DAY_1)
    shop.run("d2", [(2, "C", 7, 2)])
    assert owed() == {"d2": 1}
    shop.products("ABC")
    shop.run("d3", [])
    assert shop.total() == 17


@pytest.mark.parametrize("first_to_arrive", ["B", "C"])
def test_an_older_version_that_comes_later_replaces_nothing(first_to_arrive):
    shop = Shop("merge", **FEED)
    shop.run("d1", [(1, "A", 10), (2, "B", 5, 9)])
    shop.run("d2", [(2, "C", 7, 8)])
    assert owed() == {"d1": 1}
    for day, products in (("d3", "A" + first_to_arrive), ("d4", "ABC")):
        shop.products(products)
        shop.run(day, [])
    assert (shop.total(), owed()) == (15, {})


def test_only_the_newest_version_in_a_batch_is_owed():
    shop = Shop("merge", **FEED)
    corrected, twice, resent = [(1, "B", 1, 1), (1, "A", 10, 2)], [(2, "B", 3, 2), (2, "B", 2, 1)], [(3, "B", 100)] * 2
    shop.run("d1", [*corrected, *twice, *resent, (4, "B", 7, 1), (4, None, None, 2, "D")])
    assert owed() == {"d1": 2}
    shop.products("AB")
    for day, rows in (("d2", []), ("d1", None)):
        shop.run(day, rows)
        assert shop.total() == 113


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        ([(1, "B", 1), (1, "A", 2)], {}, r"the row with id 1 is an orphan.*Set row_version="),
        ([(1, "B", 1), (1, "A", 2)], FEED, "different rows for it with the same version"),
        ([(1, "B", 1, None), (1, "A", 2, 1)], FEED, "version is null"),
        ([(None, "B", 1), (1, "A", 2)], {}, "a null in its row_key"),
        (DAY_1, {"row_key": None}, r'replay=True needs row_key.*Add row_key="COLUMN"'),
        (DAY_1, {"row_key": "order_id"}, 'no column "order_id"'),
    ],
)
def test_a_run_stops_where_it_cannot_tell_rows_or_versions_apart(rows, options, said):
    with pytest.raises(DeclarationError, match=said):
        (shop := Shop(**options)).run("d1", rows)
    assert shop.sales().is_empty()


def test_one_key_gives_the_row_key_for_all_and_two_must_agree():
    def two_keys(row_key):
        return lambda *tables: [
            ForeignKey(*tables, on="product", name="one", **REPLAY | {"row_key": row_key}),
            ForeignKey(*tables, on="product", name="two", row_key="id", on_orphans="warn"),
        ]

    assert Shop().run("d1", DAY_1, checks=two_keys(None)).backlog_count == 1
    with pytest.raises(DeclarationError, match="a different row_key"):
        Shop().run("d1", checks=two_keys("amount"))


def test_a_row_that_an_unfinished_run_may_have_replaced_is_not_replayed():
    shop = Shop("merge")
    shop.run("d1", DAY_1)
    with pytest.raises(CrashError):
        shop.run("d2", [(2, "A", 20), (3, "A", 1)], after_save=crash)
    shop.products("AB")
    assert "run d2 again" in describe(shop.run("d3", []))
    assert shop.total() == 31
    assert shop.run("d2").backlog_count == 0


def test_a_row_is_owed_again_if_its_correction_is_withdrawn():
    shop = Shop()
    shop.run("d1", DAY_1)
    shop.run("d2", [(2, "A", 20), (3, "A", 1)])
    shop.run("d2", [(3, "A", 1)])
    assert owed() == {"d1": 1}
    shop.products("AB")
    shop.run("d3", [])
    assert shop.total() == 16


@pytest.mark.parametrize(
    ("older", "newer"),
    [("9", "10"), ("2026-01-01T10:00:00+02:00", "2026-01-01T09:00:00Z"), ("F/FF", "10/A"), ("01HX", "01HY")],
)
def test_versions_in_text_are_ordered_by_their_value(older, newer):
    shop = Shop(row_version="seen")
    shop.run("d1", orders(*DAY_1).with_columns(seen=pl.lit(newer)))
    assert shop.run("d2", orders((2, "A", 1)).with_columns(seen=pl.lit(older))).backlog_count == 1
    assert shop.run("d3", orders((2, "A", 1)).with_columns(seen=pl.lit(newer))).backlog_count == 0


def test_a_row_is_recognised_after_its_key_and_columns_have_changed():
    shop = Shop()
    shop.run("d1", DAY_1)
    assert shop.run("d2", orders((2, "A", 20)).with_columns(pl.col("id").cast(pl.String), new=1)).backlog_count == 0


def test_on_every_engine(engine):
    def day(name, ids, keys, hours, parents):
        times = [datetime(2026, 1, 1, hour, tzinfo=None if engine.name == "dicts" else UTC) for hour in hours]
        child = engine(id=ids, shop=["x"] * len(ids), k=keys, at=times)
        options = {"replay": True, "row_key": ["shop", "id"], "row_version": "at", "where": "k > 0"}
        result, received = load(child, engine(k=parents), name, **options)
        return result.backlog_count, sorted(to_polars(received).select("id", "k").rows()) if name != "d1" else None

    assert day("d1", [1, 2, 3, 4, 4, 5], [1, 9, 9, 8, 9, 9], [1, 1, 1, 1, 2, 5], [1])[0] == 4
    # A correction, a delete, and an older version.
    assert day("d2", [2, 3, 5], [1, 0, 1], [2, 2, 4], [1, 8, 9]) == (0, [(2, 1), (3, 0), (4, 9), (5, 1), (5, 9)])


def test_a_row_whose_correction_is_in_a_stopped_run_is_not_replayed():
    shop = Shop(max_orphan_percent=50)
    shop.run("d1", DAY_1)
    with pytest.raises(IntegrityError):
        shop.run("d2", [(2, "A", 20), (3, "C", 1), (4, "C", 1)])
    shop.products("ABC")
    assert shop.run("d3", [(5, "A", 100)]).replayed_count == 0
    shop.run("d2")
    assert (shop.total(), owed()) == (132, {})


@pytest.mark.parametrize("ids", [(["001", "002"], [2]), ([1, 2], ["002"])])
def test_an_id_is_recognised_whether_or_not_it_has_lost_its_zeros(ids):
    shop = Shop()
    shop.run("d1", orders(*DAY_1).with_columns(id=pl.Series(ids[0])))
    assert shop.run("d2", orders((2, "A", 20)).with_columns(id=pl.Series(ids[1]))).backlog_count == 0


def test_an_owed_row_with_no_version_is_the_oldest():
    shop = Shop(**FEED)
    shop.run("d1", [(1, "A", 10), (2, "B", 5, None)])
    assert shop.run("d2", [(2, "A", 20, 1)]).backlog_count == 0


@pytest.mark.parametrize("options", [{}, FEED])
@pytest.mark.parametrize("is_archived", [False, True])
def test_a_correction_in_a_day_that_runs_late_replaces_the_replayed_row(options, is_archived, monkeypatch):
    if is_archived:
        monkeypatch.setattr(ledger_file, "_MAX_CLOSED_ENTRIES", 0)
    shop = Shop("merge", **options)
    shop.run("d1", DAY_1)
    with pytest.raises(DeclarationError, match="orders_d2"):
        shop.run("d2")
    shop.products("AB")
    assert shop.run("d3", [(3, "A", 1)]).replayed_count == 1
    shop.run("d2", [(2, "A", 20, 2)])
    assert answer("backlog", "--ready") == ["d3"]
    shop.run("d3")
    assert (shop.total(), command("status").status) == (31, 0)


@pytest.mark.parametrize("options", [{}, FEED])
def test_reruns_after_a_backfill_undo_the_replay_of_its_old_version(options):
    shop = Shop("merge", **options)
    shop.run("2026-12-02", [(1, "A", 10), (2, "A", 20, 2)])
    shop.run("2026-12-01", [(2, "B", 5), (4, "A", 100)])
    shop.products("AB")
    shop.run("2026-12-03", [(3, "A", 1)])
    for day in ("2026-12-02", "2026-12-03"):
        shop.run(day)
    assert (shop.total(), command("status").status) == (131, 0)


@pytest.mark.parametrize("kept", [75, 76])
@pytest.mark.parametrize(("snapshot", "expected"), [(True, 100), (False, 95)])
def test_only_the_declaration_decides_whether_a_rerun_gets_replaced_rows(kept, snapshot, expected):
    shop, rows = Shop(), [(number, "B" if number < 5 else "A", 1) for number in range(100)]
    shop.run("d1", rows)
    shop.products("AB")
    shop.run("d2", rows[:kept])
    with pytest.raises(DeclarationError, match=r'replaced by partition "d2".*snapshot=True.*snapshot=False'):
        shop.run("d1")
    shop.options["snapshot"] = snapshot
    shop.run("d1")
    assert pl.read_parquet("sales_d1.parquet").height == expected


def test_a_row_that_a_snapshot_lacks_was_deleted_and_is_not_replayed():
    shop = Shop("merge", snapshot=True)
    shop.run("d1", DAY_1)
    shop.products("AB")
    assert (shop.run("d2", []).replayed_count, owed()) == (0, {"d1": 1})
    assert (shop.run("d3", DAY_1[:1]).replaced_count, shop.total(), owed()) == (1, 10, {})


def test_a_snapshot_does_not_replace_rows_that_its_where_leaves_to_another_day():
    shop = Shop(snapshot=True, where="version = 1")
    shop.run("d1", DAY_1)
    shop.options["where"] = "version = 2"
    shop.run("d2", [(3, "A", 1, 2)])
    assert owed() == {"d1": 1}


def follow_the_advice(shop, **options):
    assert command("status").status == 1
    for day in answer("backlog", "--ready"):
        shop.run(day, **options)
    assert (command("status").status, answer("backlog", "--ready")) == (0, [])


@pytest.mark.parametrize("mode", ["merge", "replace"])
@pytest.mark.parametrize("options", [{}, FEED])
def test_a_correction_in_a_skipped_day_takes_back_the_replayed_row(mode, options):
    shop = Shop(mode, **options)
    shop.run("2026-12-01", DAY_1)
    shop.products("AB")
    assert shop.run("2026-12-03", [(3, "A", 1)]).replayed_count == 1
    shop.run("2026-12-02", [(2, "A", 20, 2)])
    follow_the_advice(shop)
    assert shop.total() == 31


@pytest.mark.parametrize("mode", ["merge", "replace"])
def test_a_late_days_row_is_not_replayed_after_its_correction(mode):
    shop = Shop(mode, **FEED)
    shop.run("2026-12-02", [(2, "A", 20, 2)])
    shop.run("2026-12-01", [*DAY_1, (4, "B", 100)])
    shop.products("AB")
    assert shop.run("2026-12-03", [(3, "A", 1)]).replayed_count == 0
    for day in answer("backlog", "--ready"):
        shop.run(day)
    shop.run("2026-12-04", [])
    assert (shop.total(), owed()) == (131, {})


def test_a_backfilled_row_whose_newer_version_is_merged_already_does_not_stay_owed():
    shop = Shop("merge", **FEED)
    shop.run("2026-12-02", [(2, "A", 20, 3)], safe_to_rerun="sales_all")
    shop.run("2026-12-01", [(1, "A", 10), (2, "B", 5, 2)], safe_to_rerun="sales_all")
    assert "not yet compared with the late rows of 2026-12-01" in command("status").stdout
    follow_the_advice(shop, safe_to_rerun="sales_all")
    assert (shop.total(), owed()) == (30, {})


def test_a_row_that_is_corrected_in_its_source_after_its_replay_is_not_merged_over():
    shop = Shop("merge")
    shop.run("d1", DAY_1)
    shop.products("AB")
    shop.run("d2", [(3, "A", 1)])
    with pytest.raises(DeclarationError, match="Run d2 again"):
        shop.run("d1", [(1, "A", 10), (2, "B", 50)])
    while days := answer("backlog", "--ready"):
        shop.run(days[0])
    assert (shop.total(), command("status").status) == (61, 0)


def test_a_row_from_before_the_table_had_versions_is_the_oldest():
    shop = Shop()
    shop.run("d1", [*DAY_1, (4, "B", 100)])
    shop.products("AB")
    shop.options["row_version"] = "seen"
    result = shop.run("d2", orders((2, "A", 20)).with_columns(seen=1))
    assert (result.replaced_count, result.replayed_count, shop.total()) == (1, 1, 130)


def test_a_backfilled_row_is_replaced_by_a_version_that_has_itself_been_replayed():
    shop = Shop("merge")
    shop.run("2026-12-02", [(2, "B", 20)])
    shop.products("AB")
    shop.run("2026-12-03", [(3, "A", 1)])
    shop.run("2026-12-01", [(1, "A", 10), (2, "C", 5)])
    follow_the_advice(shop)
    assert (shop.total(), owed()) == (31, {})

"""`status` and `missing`, and the limits on what may be owed."""

import csv
import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from io import StringIO
from pathlib import Path

import polars as pl
import pytest
from ordeq import IO, Input

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, missing, run, status
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.store.folder import ResultsFolder
from support.backlog import CrashError, Shop, answer, command, crash, orders
from support.effort import cases
from support.engines import load
from support.pipelines import passing_on

DAY_1 = [(1, "A", 10), (2, "B", 5)]
STRICT = {"on_orphans": "fail", "max_orphan_percent": None, "replay": False, "measure": "amount"}


def states(*options):
    return [tuple(each.values())[:4] for each in answer("status", *options)]


def listed(name="orders_product"):
    return [tuple(row[:-1]) for row in csv.reader(StringIO(command("missing", name).stdout))][1:]


def test_a_month_goes_from_incomplete_to_complete():
    shop = Shop(measure="amount")
    assert command("status").status == 2
    shop.run("11-30", [(9, "A", 1)])
    shop.run("12-01", DAY_1)
    shop.run("12-02", [(3, "B", 7), (4, "C", 100), (5, "A", 1)])
    assert states("--partition", "12-*") == [
        ("12-01", "incomplete", 1, {"amount": 5}),
        ("12-02", "incomplete", 2, {"amount": 107}),
    ]
    assert "2 incomplete, of 3 partitions. Missing: 3 rows, amount 112." in command("status").stdout
    assert [command("status", "--partition", each).status for each in ("11-*", "12-*", "01-*")] == [0, 1, 1]
    assert listed() == [("C", "1", "100"), ("B", "2", "12")]
    command("backlog", "orders_product", "--drop", "--key", "C")
    assert (status()[2].measure, listed()) == ({"amount": 7}, [("B", "2", "12")])
    shop.products("AB")
    shop.run("12-03", [])
    assert (command("status").status, listed(), {each.state for each in status()}) == (0, [], {"complete"})


def test_a_month_stays_incomplete_until_the_run_that_replays_its_rows_succeeds():
    shop = Shop("merge")
    shop.run("11-30", DAY_1)
    shop.products("AB")
    with pytest.raises(CrashError):
        shop.run("12-01", [(3, "A", 1)], before_save=crash)
    shop.run("12-02", [(4, "A", 1)])
    november = command("status", "--partition", "11-*")
    assert november.status == 1
    assert "its late rows wait for 12-01" in november.stdout
    assert "Outside this pattern, the totals of 1 partition are not complete" in november.stdout
    shop.run("12-01")
    assert (shop.total(), command("status", "--partition", "11-*").status) == (17, 0)


def test_a_month_is_complete_only_if_each_of_its_days_has_run():
    shop = Shop()
    shop.run("2026-01-31", DAY_1)
    for day in (*range(2, 9), *range(10, 28)):
        shop.run(f"2026-02-{day:02}T02:00:00+00:00", [(100 + day, "A", 1)])
    said = command("status", "--month", "2026-02")
    assert (said.status, command("status", "--partition", "2026-02-*").status) == (1, 0)
    assert "3 not run, of 28 partitions." in said.stdout
    assert "Outside this month, the totals of 1 partition are not complete" in said.stdout
    absent = [each.partition for each in status(month="2026-02") if each.state != "complete"]
    assert absent == ["2026-02-01", "2026-02-09", "2026-02-28"]
    assert states("--month", "2026-02")[0] == ("2026-02-01", "not run", None, {})
    for day in absent:
        shop.run(day.replace("-", ""), [(9, "A", 1)])
    assert command("status", "--month", "2026-02").status == 0
    assert [each.state for each in status(month="2028-02")] == ["not run"] * 29


def test_each_series_needs_every_day_of_the_month():
    shop = Shop()
    for name in ("2026-02-01_nl", "2026-02-02_be", "2026-02"):
        shop.run(name, [(1, "A", 1)])
    found = {each.partition: each.state for each in status(month="2026-02")}
    assert len(found) == 2 * 28 + 1
    assert [found[f"2026-02-01_{country}"] for country in ("nl", "be")] == ["complete", "not run"]
    assert len(status(month="2026-02", partition="*_nl")) == 28


@pytest.mark.parametrize("month", ["2026-13", "2026-2", "December", "2026-02-*", ""])
def test_a_month_must_be_a_month(month):
    Shop().run("2026-02-01", DAY_1)
    said = command("status", "--month", month)
    assert (said.status, "as in 2026-12" in said.stderr) == (2, True)


def test_a_rerun_that_merges_replayed_rows_over_their_correction_is_marked():
    shop = Shop("merge", row_version="version")
    shop.run("d1", DAY_1)
    shop.products("AB")
    shop.run("d2", [(3, "A", 1)])
    shop.run("d3", [(2, "B", 20, 2)])
    shop.run("d2")
    assert (shop.total(), command("backlog", "--ready").stdout) == (16, "d3\n")
    shop.run("d3")
    assert (shop.total(), command("status").status) == (31, 0)


def test_a_pattern_never_clears_a_failed_run():
    shop = Shop("merge")
    for day in ("d1", "d3"):
        with pytest.raises(CrashError):
            shop.run(day, [(1, "A", 1)], before_save=crash)
        shop.run(f"{day}b", [(2, "A", 1)])
    shop.run("d1")
    cleared = command("status", "--clear", "--partition", "*")
    assert cleared.stderr == "Cleared d1b: overwritten.\nCleared d3b: overwritten.\n"
    assert [each.state for each in status()] == ["complete", "complete", "crashed", "complete"]


def test_an_empty_folder_names_the_option_that_the_caller_has():
    assert "with --out" in command("status").stderr
    with pytest.raises(DeclarationError, match=r"no pipeline has run.*with output_dir=$"):
        status()


def test_failed_days_stay_visible_until_their_own_pipeline_runs_them_well():
    shop = Shop(**STRICT)
    with pytest.raises(IntegrityError):
        shop.run("d1", [*DAY_1, (6, "C", 1)], history=True)
    with pytest.raises(CrashError):
        shop.run("d2", [(3, "A", 7)], before_save=crash, history=True)
    during = []
    assert shop.run("d3", [(4, "A", 1)], after_save=lambda: during.extend(states()), history=True).gone_keys == 0
    assert during == [
        ("d1", "stopped", 3, {"amount": 16}),
        ("d2", "crashed", 1, {"amount": 7}),
        ("d3", "unfinished", 1, {"amount": 1}),
    ]
    load(pl.DataFrame({"k": [1]}), pl.DataFrame({"k": [1]}), "d1")
    assert [each.state for each in status()] == ["stopped", "crashed", "complete"]
    assert listed() == [("B", "1", "5"), ("C", "1", "1")]
    shop.products("AB")
    shop.run("d2", history=True)
    assert listed() == [("C", "1", "1")]
    assert (command("status", "--clear", "--partition", "d1").status, listed()) == (0, [])


def test_a_row_counts_once_and_only_the_key_to_add_is_listed():
    heads = Input(
        pl.DataFrame({"order": [1, 2], "product": ["A", "B"], "shop": ["x", "y"], "net": ["1.50", "2,000.25"]})
    )
    lines, options = Input(pl.DataFrame({"order": [1, 2]})), {"on_orphans": "quarantine", "max_orphan_percent": 100}
    keys = [
        ForeignKey(
            heads, Input(pl.DataFrame({"product": ["A"]})), on="product", name="product", measure="net", **options
        ),
        ForeignKey(heads, Input(pl.DataFrame({"shop": ["x"]})), on="shop", name="shop", **options),
        ForeignKey(lines, heads, on="order", name="order", **options),
    ]
    for _ in range(2):
        run(passing_on(heads, IO()), passing_on(lines, IO()), checks=keys, partition="d1")
        assert [(each.rows, each.measure) for each in status()] == [(2, {"net": Decimal("2000.25")})]
    assert [listed(name) for name in ("product", "shop", "order")] == [[("B", "1", "2000.25")], [("y", "1", "")], []]


def test_rows_under_an_unknown_member_are_in_the_totals():
    Shop(on_orphans="unknown", unknown_key="?", replay=False).run("d1", DAY_1)
    done = command("status")
    assert (done.status, "1 row in the totals, under an unknown member" in done.stdout) == (0, True)
    assert listed() == [("B", "1", "")]


def test_every_key_is_listed_as_text_with_its_first_time(engine):
    keys = ["007", "=1+1", "é", *(f"P{number}" for number in range(57))]
    for day, start in (("d1", 0), ("d2", 2)):
        child = engine(id=[day + key for key in keys[start:]], k=keys[start:], amount=[0.1] * len(keys[start:]))
        load(child, engine(k=["A"]), day, measure="amount", row_key="id")
    found = missing("fk")
    assert (len(found), sum(each.measure for each in found)) == (60, Decimal("11.8"))
    assert len({each.since for each in found}) == 1
    assert {("007", "1", "0.10"), ("'=1+1", "1", "0.10"), ("é", "2", "0.20")} < set(listed("fk"))


def test_the_elements_of_a_list_and_computed_keys_are_listed(monkeypatch):
    load(pl.DataFrame({"k": [[1, 8], [8, 9], [1]]}), pl.DataFrame({"k": [1]}), "d1")
    assert listed("fk") == [("8", "2", ""), ("9", "1", "")]
    child, parent = pl.DataFrame({"code": ["a", "b"]}), pl.DataFrame({"k": ["A"]})
    monkeypatch.setenv("ORDEQ_INTEGRITY_OUT", "other")
    load(child, parent, "d1", on=pl.col("code").str.to_uppercase(), parent_on="k", name="upper")
    assert [list(each.key.values()) for each in missing("upper", "other")] == [["B"]]


def test_max_owed_stops_the_run_that_would_owe_more():
    shop = Shop(measure="amount", max_owed=10)
    shop.run("d1", DAY_1)
    shop.run("d2", [(3, "B", 5)])
    with pytest.raises(IntegrityError, match="would exceed max_owed"):
        shop.run("d3", [(4, "C", 1)])
    assert [each.state for each in status()] == ["incomplete", "incomplete", "stopped"]
    shop.products("AB")
    assert shop.run("d3").backlog_measure == 1


def test_max_wait_counts_from_when_a_row_was_first_owed():
    shop = Shop(max_wait=timedelta(days=1), replay=False)
    shop.run("d1", DAY_1)
    shop.run("d2", [(3, "B", 1)])
    first = shop.run("d1").backlog[0]["since"]
    assert shop.run("d3", [(2, "B", 6), (4, "A", 1)]).backlog[-1]["since"] == first
    shop.options["max_wait"] = timedelta(microseconds=1)
    with pytest.raises(IntegrityError, match="longer than max_wait"):
        shop.run("d4", [(5, "A", 1)])
    shop.products("AB")
    for day in ("d2", "d3", "d4"):
        shop.run(day)
    assert (command("status").status, shop.total()) == (0, 19)


def test_the_limits_need_a_backlog():
    with pytest.raises(DeclarationError, match="limit the backlog"):
        ForeignKey(IO(), IO(), on="k", max_owed=1)


def test_a_small_batch_of_orphans_is_set_aside_unless_the_parent_is_empty():
    shop = Shop(max_orphan_percent=None)
    for hour, products in enumerate(["AC", "C"]):
        shop.products(products)
        assert shop.run(f"h{hour}", [(hour, "B", 1)]).backlog_count == hour + 1
    shop.products("")
    with pytest.raises(IntegrityError, match="every row, as the parent is empty"):
        shop.run("h3", [(4, "A", 1)])


@pytest.mark.parametrize("lines", [1, 30])
def test_a_small_shops_only_order_can_wait_with_all_its_lines(lines):
    heads, items = Input(pl.DataFrame({"order": [1], "customer": [9]})), Input(pl.DataFrame({"order": [1] * lines}))
    keys = [
        ForeignKey(heads, Input(pl.DataFrame({"customer": [1]})), on="customer", on_orphans="quarantine", name="a"),
        ForeignKey(items, heads, on="order", on_orphans="quarantine", name="b"),
    ]
    results = run(passing_on(heads, IO()), passing_on(items, IO()), checks=keys, partition="d1")
    assert [each.backlog_count for each in results] == [1, lines]


def test_a_month_can_be_closed_after_a_series_was_renamed():
    shop = Shop()
    for day in (*range(1, 9), *range(10, 29)):
        shop.run(f"2026-02-{day:02}_{'nl' if day < 20 else 'north'}", [(day, "A", 1)])
    assert "--clear --month 2026-02 --partition PATTERN" in command("status", "--month", "2026-02").stdout
    for pattern in ("*-2?_nl", "*-[01]?_north"):
        command("status", "--clear", "--month", "2026-02", "--partition", pattern)
    assert [each.partition for each in status(month="2026-02") if each.state != "complete"] == ["2026-02-09_nl"]
    shop.run("2026-02-09_nl", [(9, "A", 1)])
    assert command("status", "--month", "2026-02").status == 0


@pytest.mark.parametrize("seed", range(cases(1, 4)))
def test_each_partitions_rows_and_amounts_add_up(seed):
    """What was loaded or replayed into it was delivered, or is owed, moved, replaced, accepted as known or dropped."""
    draw, products, days, dropped = random.Random(seed), {"A"}, {}, {}
    Path("known.csv").write_text("product,_rows\nK,\n")
    shop = Shop(measure="amount", known="known.csv")

    def size(rows):
        return Counter(rows=rows.height, amount=rows["amount"].sum())

    def owed(day):
        found = next(each for each in status() if each.partition == day)
        return Counter(rows=found.rows, amount=found.measure.get("amount", 0))

    for step in range(12):
        action = draw.choice(["day", "day", "rerun", "product", "drop"]) if days else "day"
        if action == "day":
            ids = [10 * step + each for each in range(5)] + draw.sample(
                range(max(10 * step - 10, 0), 10 * step), min(step, 3)
            )
            days[day := f"d{step:02}"] = orders(*((each, draw.choice("ABCDK"), draw.randint(1, 99)) for each in ids))
            shop.run(day, days[day])
        elif action == "rerun":
            shop.run(day := draw.choice(list(days)))
            dropped.pop(day, None)
        elif action == "product":
            shop.products(products := products | {draw.choice("BCD")})
        else:
            before = {day: owed(day) for day in days}
            command("backlog", "orders_product", "--drop", "--key", draw.choice("BCD"))
            dropped = {day: dropped.get(day, Counter()) + before[day] - owed(day) for day in days}
        entries = [each for table in read_ledger(ResultsFolder()).tables for each in table.entries if not each.is_open]
        closed = [(each, size(pl.read_parquet(f"integrity-results/{each.file}"))) for each in entries]
        for day, rows in days.items():
            came = [size(rows), *(its for each, its in closed if each.target == day and each.state == "delivered")]
            went = [
                size(pl.read_parquet(f"sales_{day}.parquet")),
                owed(day),
                *(its for each, its in closed if each.partition == day),
            ]
            went += [size(rows.filter(product="K")), dropped.get(day, Counter())]
            assert sum(came, Counter()) == sum(went, Counter())

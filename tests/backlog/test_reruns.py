"""Retries, reruns and backfills into outputs that append or merge. They give the right total, or say that it is not."""

import random
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import duckdb
import polars as pl
import pytest
from ordeq import IO, Input, node
from ordeq_duckdb import DuckDBParquet

from ordeq_integrity import DeclarationError, ForeignKey, run, status
from support.backlog import CrashError, Sales, Shop, answer, command, crash, orders
from support.effort import cases
from support.pipelines import passing_on
from support.projects import ROOT

DAY_1 = [(1, "A", 10), (2, "A", 5)]
SECOND_APPEND = 'partition "d1" may already have been appended to'


def ready():
    return answer("backlog", "--ready")


def test_a_second_append_is_refused_before_any_node_and_the_day_stays_complete():
    shop = Shop("append")
    shop.run("d1", DAY_1)
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        shop.run("d1", before_save=crash)
    assert (shop.total(), command("status").status, ready()) == (15, 0, [])


def test_a_retry_is_refused_only_if_the_failed_run_got_to_its_save():
    shop = Shop("append")
    for when in ("before_save", "after_save"):
        with pytest.raises(CrashError):
            shop.run("d1", DAY_1, **{when: crash})
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        shop.run("d1")
    assert (shop.total(), status()[0].state) == (15, "crashed")
    Path("sales_all.parquet").unlink()
    shop.run("d1", safe_to_rerun="sales_all")
    assert (shop.total(), status()[0].state) == (15, "complete")


def test_of_two_simultaneous_runs_only_one_appends():
    shop = Shop("append", on_orphans="fail", replay=False)
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        shop.run("d1", DAY_1, before_save=lambda: shop.run("d1"))
    assert shop.total() == 15


def test_dry_runs_and_runs_without_a_partition_are_not_refused():
    shop = Shop("append", replay=False)
    for options in ({"save": "none"}, {}, {"save": "none"}, {"partition": None}, {"partition": None}):
        shop.run("d1", DAY_1, **options)
    assert shop.total() == 45


JOB = """
    import os, signal, sys
    import polars as pl
    from ordeq import Input, node, run
    from ordeq_pandas import PandasCSV
    from ordeq_integrity import ForeignKey

    def die_if(moment):
        if moment in sys.argv:
            os.kill(os.getpid(), signal.SIGKILL)

    orders = Input(pl.DataFrame({"product": ["A"]}))
    key = ForeignKey(orders, Input(pl.DataFrame({"product": ["A"]})), on="product")

    class Killing(PandasCSV):
        def save(self, rows, mode="a"):
            rows.to_csv(self.path, mode=mode, header=False, index=False)
            die_if("after")

    @node(inputs=orders, outputs=Killing(path="sales.csv"))
    def sell(orders):
        die_if("before")
        return orders.to_pandas()

    run(sell)
"""


def test_a_killed_run_can_be_retried_only_if_it_had_not_begun_its_save(project):
    project.write({"job.py": JOB})
    day = ("run", "job.py", "--partition", "d1")
    assert (project.cli(*day, "--", "before").returncode, ready()) == (-signal.SIGKILL, ["d1"])
    assert (project.cli(*day, "--", "after").returncode, ready()) == (-signal.SIGKILL, [])
    retry = project.cli(*day)
    assert (retry.returncode, SECOND_APPEND in retry.stderr) == (2, True)
    Path("sales.csv").write_text("")
    assert project.cli(*day, "--safe-to-rerun", "sales").returncode == 0
    assert (Path("sales.csv").read_text(), command("status").status) == ("A\n", 0)


def load(day, outputs, rows=DAY_1, **options):
    """Pass the rows on to each output, from a node of its own."""
    source = Input(orders(*rows))
    key = ForeignKey(source, Input(pl.DataFrame({"product": ["A"]})), on="product")
    run(*(passing_on(source, output) for output in outputs), checks=key, partition=day, **options)


def total(name):
    return pl.read_parquet(f"{name}.parquet")["amount"].sum()


def test_each_output_needs_its_own_permission():
    one, other = Sales("one.parquet", "append"), Sales("other.parquet", "append")
    load("d1", [one, other])
    with pytest.raises(DeclarationError, match=r"to one and other, .* --safe-to-rerun one --safe-to-rerun other or"):
        load("d1", [one, other])
    with pytest.raises(DeclarationError, match="appended to other, "):
        load("d1", [one, other], safe_to_rerun=one)
    with pytest.raises(DeclarationError, match="takes outputs or their names"):
        load("d1", [one, other], safe_to_rerun=True)
    assert (total("one"), total("other")) == (15, 15)


def test_a_log_that_is_safe_to_rerun_does_not_hide_a_late_merge():
    outputs = [Sales("sales.parquet", "merge"), Sales("log.parquet", "append")]
    for number in (1, 2, 1):
        load(f"d{number}", outputs, [(1, "A", number)], safe_to_rerun="log")
    assert (total("sales"), ready()) == (1, ["d2"])


def test_an_output_that_was_created_cannot_be_appended_to_by_the_same_partition():
    load("d1", [Sales("sales.parquet", "overwrite")])
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        load("d1", [Sales("sales.parquet", "append")])


def test_duckdbs_append_option_counts():
    sales = DuckDBParquet(path="sales").with_save_options(partition_by=["op"], append=True)
    source = Input(duckdb.from_arrow(orders(*DAY_1).to_arrow()))
    run(passing_on(source, sales), allow_unchecked=True, partition="d1")
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        run(passing_on(source, sales), allow_unchecked=True, partition="d1")


def test_one_node_may_append_to_two_outputs_in_one_partition():
    source, sales = Input(orders(*DAY_1)), IO()
    selling = passing_on(source, sales)
    for country in ("nl", "be"):
        run(selling, io={sales: Sales(f"{country}.parquet", "append")}, allow_unchecked=True, partition="d1")
    assert (total("nl"), total("be")) == (15, 15)


SCRIPT = """
    import sys
    from ordeq import Input, run
    from support.backlog import Sales, orders
    from support.pipelines import passing_on

    sales = Sales("sales.parquet", sys.argv[1])
    run(passing_on(Input(orders((1, "A", 1))), sales))
"""


@pytest.mark.parametrize(("mode", "exit_status", "to_rerun"), [("append", 2, []), ("merge", 0, ["d2"])])
def test_two_scripts_that_write_one_table_are_guarded_together(project, mode, exit_status, to_rerun):
    def run_script(script, day):
        return project.cli("run", script, "--allow-unchecked", "--partition", day, "--", mode).returncode

    script = f"\n    import sys; sys.path.append({str(ROOT / 'tests')!r}){SCRIPT}"
    project.write({"daily.py": script, "backfill.py": script})
    assert [run_script("daily.py", day) for day in ("d1", "d2")] == [0, 0]
    assert (run_script("backfill.py", "d1"), ready()) == (exit_status, to_rerun)
    assert ([run_script("daily.py", day) for day in to_rerun], command("status").status) == ([0] * len(to_rerun), 0)


@dataclass(frozen=True)
class SalesOfDay(Sales):
    day: str


def test_an_output_with_a_field_for_the_day_is_one_table():
    for day in ("2026-12-01", "2026-12-02", "2026-12-01"):
        load(day, [SalesOfDay("sales.parquet", "merge", day)])
    assert ready() == ["2026-12-02"]


def test_a_late_merge_marks_later_days_before_it_saves_in_case_it_is_killed():
    shop, during = Shop("merge"), []
    for day in ("d1", "d2"):
        shop.run(day, DAY_1)
    shop.run("d1", after_save=lambda: during.extend(each.state for each in status()))
    assert during == ["unfinished", "incomplete"]


def test_hours_stay_in_order_when_the_clocks_go_back():
    shop = Shop("merge")
    for hour in ("2026-10-25T02:00:00+02:00", "2026-10-25T02:00:00+01:00"):
        shop.run("file", DAY_1, name=hour)
    assert command("status").status == 0


def test_a_cleared_failure_does_not_make_a_second_append_look_safe():
    shop = Shop("append")
    with pytest.raises(CrashError):
        shop.run("d1", [*DAY_1, (3, "B", 1)], after_save=crash)
    assert "use --safe-to-rerun" in command("status").stdout
    command("status", "--clear", "--partition", "d1")
    assert (status()[0].state, ready()) == ("incomplete", [])


def test_no_rerun_is_advised_that_would_be_refused_for_an_unrelated_append():
    def day(name, products, **options):
        source = Input(orders((1, "A", 10), (2, "B", 5)))
        key = ForeignKey(source, Input(pl.DataFrame({"product": products})), on="product", on_orphans="quarantine")
        log = node(lambda: orders((0, "A", 0)), outputs=Sales("log.parquet", "append"))
        run(passing_on(source, Sales(f"sales_{name}.parquet", "replace")), log, checks=key, partition=name, **options)

    day("d1", ["A"])
    day("d2", ["A", "B"])
    assert (ready(), "log appends" in command("backlog").stdout) == ([], True)
    day("d3", ["A", "B"], safe_to_rerun="log")
    assert ready() == ["d1"]


@dataclass(frozen=True)
class WithoutMode(IO):
    path: str
    keeps: object = None

    def load(self):
        return pl.read_parquet(self.path)

    def save(self, rows):
        kept = [self.keeps(self.load(), rows)] if Path(self.path).exists() else []
        pl.concat([*kept, rows]).write_parquet(self.path)


def load_without_mode(day, rows, keeps):
    load(day, [WithoutMode("sales.parquet", keeps)], rows)


def test_a_rerun_fails_if_an_output_without_a_mode_turns_out_to_append():
    for day, rows in [("d1", DAY_1), ("d2", [(3, "A", 1)])]:
        load_without_mode(day, rows, lambda stored, _: stored)
    with pytest.raises(DeclarationError, match='sales has grown by all the rows of partition "d1"'):
        load_without_mode("d1", DAY_1, lambda stored, _: stored)
    assert ([each.state for each in status()], ready()) == (["stopped", "complete"], [])
    with pytest.raises(DeclarationError, match=SECOND_APPEND):
        load_without_mode("d1", DAY_1, lambda stored, _: stored)


STOPPED_JOB = """
    import sys
    import polars as pl
    from ordeq import IO, Input, node, run
    from ordeq_integrity import DeclarationError, ForeignKey

    class Appended(IO):
        def load(self):
            return pl.read_csv("sales.csv", has_header=False)

        def save(self, rows):
            with open("sales.csv", "a") as file:
                rows.write_csv(file, include_header=False)

    orders, sales = Input(pl.DataFrame({"product": ["A"]})), Appended()
    key = ForeignKey(orders, Input(pl.DataFrame({"product": ["A"]})), on="product")
    sell = node(lambda rows: rows, inputs=orders, outputs=sales)
    try:
        run(sell)
    except DeclarationError:
        if "catch" not in sys.argv:
            raise
"""


@pytest.mark.parametrize("handling", ["raise", "catch"])
def test_the_command_fails_when_a_run_is_stopped_though_every_check_passed(project, handling):
    project.write({"job.py": STOPPED_JOB})
    first, second = (
        project.cli("run", "job.py", "--partition", "d1", "--junit", "junit.xml", "--", handling) for _ in range(2)
    )
    assert (first.returncode, second.returncode) == (0, 2)
    for said in (second.stderr, command("inspect").stdout, Path("junit.xml").read_text()):
        assert "sales has grown by all the rows" in said
    assert second.stderr.count("has grown") == 1


@pytest.mark.parametrize(
    "keeps", [lambda stored, _: stored.clear(), lambda stored, new: stored.join(new, on="id", how="anti")]
)
def test_an_output_without_a_mode_that_overwrites_or_merges_can_be_rerun(keeps):
    for rows in (DAY_1[:1], DAY_1, DAY_1):
        load_without_mode("d1", rows, keeps)
    assert pl.read_parquet("sales.parquet")["amount"].sum() == 15


@pytest.mark.parametrize("days", [["01", "02", "03", "01"], ["02", "03", "01"]], ids=["rerun", "backfill"])
def test_later_days_are_incomplete_after_an_earlier_day_has_merged(days, caplog):
    shop = Shop("merge")
    for day in days:
        shop.run(f"2026-12-{day}", [(1, "A", int(day))])
    assert "may have saved older rows over those of 2026-12-02, 2026-12-03" in caplog.text
    assert (shop.total(), ready(), command("status").status) == (1, ["2026-12-02", "2026-12-03"], 1)
    for day in ready():
        shop.run(day)
    assert (shop.total(), command("status").status) == (3, 0)


def test_a_failed_day_is_listed_with_the_days_that_it_will_overwrite():
    shop = Shop("merge")
    with pytest.raises(CrashError):
        shop.run("d1", [(1, "A", 1)], before_save=crash)
    shop.run("d2", [(1, "A", 2)])
    assert ready() == ["d1", "d2"]


def test_a_day_whose_rerun_failed_is_advised_with_the_days_that_it_will_overwrite():
    shop = Shop("merge")
    for day in ("d1", "d2"):
        shop.run(day, DAY_1)
    with pytest.raises(CrashError):
        shop.run("d1", before_save=crash)
    assert (ready(), status()[0].state) == (["d1", "d2"], "crashed")


def test_a_merge_that_is_said_to_be_safe_marks_nothing():
    shop = Shop("merge")
    for day in ("d1", "d2", "d1"):
        shop.run(day, DAY_1, safe_to_rerun="sales_all")
    assert command("status").status == 0


def test_a_later_day_that_merged_first_is_incomplete_even_if_it_ends_last():
    shop = Shop("merge")
    with pytest.raises(CrashError):
        shop.run("d1", [(1, "A", 1)], before_save=crash)
    shop.run("d2", [(1, "A", 2)], after_save=lambda: shop.run("d1"))
    assert (shop.total(), ready()) == (1, ["d2"])


@pytest.mark.parametrize("seed", range(cases(2, 40)))
def test_days_in_any_order_give_the_total_of_days_in_order_whenever_status_says_complete(seed):
    draw, mode = random.Random(seed), ("merge", "append")[seed % 2]
    shop, feed = Shop(mode, where="op != 'D'"), {}
    for number in range(1, 5):
        changed = draw.sample(range(4), 2)
        feed[f"2026-12-0{number}"] = [(row, "A", 10**number, number, draw.choice("UUD")) for row in changed]

    def total_in_order(days):
        rows = [row for day in sorted(days) for row in feed[day]]
        rows = {row[0]: row for row in rows}.values() if mode == "merge" else rows
        return sum(row[2] for row in rows if row[4] != "D")

    for day in draw.choices(list(feed), k=8):
        crashing = draw.choice([{}, {}, {}, {"before_save": crash}, {"after_save": crash}])
        with suppress(CrashError, DeclarationError):
            shop.run(day, feed[day], **crashing)
        if all(each.state == "complete" for each in status()):
            assert shop.total() == total_in_order(each.partition for each in status())
    for day in ready():
        shop.run(day)
    assert (shop.total(), ready()) == (total_in_order(each.partition for each in status()), [])

"""A parent that loses keys, under a child that is appended to or merged into."""

import shutil
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import duckdb
import polars as pl
import pytest
from deltalake import DeltaTable
from hypothesis import given, settings
from hypothesis import strategies as st
from ordeq import IO, Input, Output, node
from ordeq import run as plain_run
from ordeq_duckdb import DuckDBTable

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, Table, missing, plan, run, status
from ordeq_integrity.pipeline import safeguards
from support.backlog import command
from support.effort import cases
from support.pipelines import csv, passing_on, saved_orphans, written

LOADS = []


@dataclass(frozen=True)
class Growing(IO):
    """Keeps its earlier rows, and does not say so. A row replaces the one with its id, or deletes it."""

    path: str = "sales.parquet"

    def load(self):
        LOADS.append(self.path)
        return pl.read_parquet(self.path)

    def save(self, rows):
        if Path(self.path).exists():
            rows = pl.concat([pl.read_parquet(self.path), rows])
        if getattr(self, "mode", None) != "append":
            rows = rows.unique("id", keep="last", maintain_order=True).filter(pl.col("amount") > 0)
        rows.write_parquet(self.path)


@dataclass(frozen=True)
class WithMode(Growing):
    mode: str = "append"


APPEND, MERGE, UNKNOWN = WithMode(), WithMode(mode="merge"), Growing()
every_mode = pytest.mark.parametrize("sales", [APPEND, MERGE, UNKNOWN], ids=["append", "merge", "unknown"])


def day(sales, products, *rows, name=None, history=True, after=(), **options):
    """Save these (id, k, amount) rows, with a product for each letter."""
    batch = pl.DataFrame(rows, {"id": pl.Int64, "k": pl.String, "amount": pl.Int64}, orient="row")
    key = ForeignKey(sales, csv("products", k=list(products)), on="k", name="fk", measure="amount", **options)
    return run(passing_on(Input(batch), sales), *after, checks=key, partition=name, history=history)[0]


def stopped(action, *arguments, kind=IntegrityError, **options):
    with pytest.raises(kind) as caught:
        action(*arguments, **options)
    return caught.value


def stored_ids():
    return pl.read_parquet("sales.parquet")["id"].to_list()


@every_mode
def test_a_lost_key_fails_before_the_readers_until_it_is_back(sales):
    day(sales, "AB", (1, "A", 10), (2, "B", 5), (3, "B", 2))
    for _ in range(2):
        error = stopped(day, sales, "A", (4, "A", 1), after=[passing_on(sales, csv("total"))])
        (result,) = error.results
        assert (result.orphan_sample, result.orphan_count, result.orphan_measure) == ([{"k": "B"}], 2, 7)
        assert '"B" (2 rows' in str(error)
        assert "all the stored rows of" in str(error)
        assert "products lost 1 key" in str(error)
        assert (saved_orphans("fk")["id"].to_list(), written("total")) == ([2, 3], [])
    assert result.checked_stored_rows
    assert day(sales, "AB", (4, "A", 1)).status == "pass"
    # The retries have not appended the batch again.
    assert stored_ids() == [1, 2, 3, 4]


def test_a_stored_orphan_counts_once_however_many_runs_it_stops():
    day(MERGE, "AB", (1, "A", 10), (2, "B", 2794), name="d1")
    for number in range(2, 6):
        stopped(day, MERGE, "A", (number + 1, "A", 1), name=f"d{number}")
    assert [each.rows for each in status()] == [0, 0, 0, 0, 0, 1]
    assert "Missing: at least 1 row, amount 2,794." in command("status").stdout
    assert [(each.key, each.rows, each.measure) for each in missing("fk")] == [({"k": "B"}, 1, 2794)]
    assert [each.state for each in status(partition="d1")] == ["complete", "incomplete"]
    for number in range(2, 6):
        day(MERGE, "AB", (number + 1, "A", 1), name=f"d{number}")
    assert (command("status").stdout, list(missing("fk"))) == ("The totals are complete: 5 partitions.\n", [])


def test_a_batch_that_a_stored_orphan_kept_out_is_missing_too():
    day(APPEND, "AB", (1, "A", 10), (2, "B", 5), name="d1")
    stopped(day, APPEND, "A", (3, "A", 1), (4, "A", 1), name="d2")
    assert [(each.rows, each.measure) for each in status()[1:]] == [(2, {"amount": 2}), (1, {"amount": 5})]


def test_stored_orphans_that_only_warn_count_once():
    day(MERGE, "AB", (1, "A", 10), (2, "B", 5), name="d1", on_orphans="warn")
    for number in (2, 3):
        day(MERGE, "A", (number + 1, "C", 1), name=f"d{number}", on_orphans="warn")
    said = command("status")
    assert (said.status, "may have lost 3 rows, amount 7 (3 let through)" in said.stdout) == (0, True)


@every_mode
def test_stored_rows_are_read_only_when_a_key_is_lost(sales):
    day(sales, "AB", (1, "A", 10))
    loads = []
    for number, products in enumerate(["AB", "ABC", "AC", "AC"], 2):
        LOADS.clear()
        assert day(sales, products, (number, "A", 1)).status == "pass"
        loads.append(len(LOADS))
    assert loads == [0, 0, 1, 0]


@pytest.mark.parametrize("sales", [MERGE, UNKNOWN])
def test_a_merge_may_remove_the_rows_together_with_their_key(sales):
    day(sales, "AB", (1, "A", 10), (2, "B", 5))
    assert day(sales, "A", (2, "A", 0)).status == "pass"


@every_mode
@pytest.mark.parametrize(
    "options",
    [
        {"on_orphans": "quarantine", "max_orphan_percent": 100, "max_wait": timedelta(days=9)},
        {"on_orphans": "quarantine", "replay": True, "row_key": "id"},
        {"on_orphans": "unknown", "unknown_key": "?"},
    ],
)
def test_a_repair_cannot_reach_stored_rows_and_its_backlog_survives(sales, options):
    Path("integrity-results").mkdir()
    assert day(sales, "AB", (1, "A", 10), (2, "B", 5), (3, "C", 1), name="mon", **options).backlog_count == 1
    (result,) = stopped(day, sales, "AC", (4, "A", 1), name="tue", **options).results
    assert result.orphan_sample == [{"k": "B"}]
    result = day(sales, "ABC", (4, "A", 1), name="tue", **options)
    assert result.backlog_count == (0 if "replay" in options else 1)
    assert sorted(stored_ids()) == ([1, 2, 4] if "max_wait" in options else [1, 2, 3, 4])


@every_mode
def test_accepted_rows_pass_and_a_further_one_does_not(sales, project):
    options = {"known": "known.csv"}
    day(sales, "AB", (1, "A", 10), (2, "B", 5), **options)
    stopped(day, sales, "A", (3, "A", 1), **options)
    Path("known.csv").write_text("k,_rows\nB,1\n")
    assert day(sales, "A", (3, "A", 1), **options).status == "pass"
    assert stopped(day, sales, "A", (4, "B", 1), **options).results[0].orphan_count == 2
    stopped(day, sales, "A", (5, "A", 1), **options)


@every_mode
def test_a_key_that_only_warns_keeps_warning_and_one_can_ignore_deletes(sales):
    day(sales, "AB", (1, "B", 5), on_orphans="warn")
    assert [day(sales, "A", (number, "A", 1), on_orphans="warn").status for number in (2, 3)] == ["warn", "warn"]
    assert day(sales, "A", (4, "A", 1), on_delete="ignore").status == "pass"


def test_a_parent_that_is_too_large_to_remember_means_a_whole_check_each_time(monkeypatch):
    monkeypatch.setattr(safeguards, "MOST_KEYS_REMEMBERED", 1)
    assert "are not remembered, since there are over" in day(MERGE, "AB", (1, "B", 5)).hints[-1]
    stopped(day, MERGE, "AC", (2, "A", 1))


def test_no_key_is_kept_without_history_or_for_a_table_that_is_replaced():
    day(MERGE, "AB", (1, "B", 5), history=False)
    day(csv("replaced"), "AB", (1, "B", 5))
    assert not list(Path("integrity-results").rglob("*.parquet"))
    stopped(day, MERGE, "A", (2, "A", 1), history=False)


class Killed(WithMode):
    def save(self, rows):
        WithMode(mode=self.mode).save(rows)
        raise SystemExit


MISHAPS = ["none", "none", "none", "killed", "no history", "damaged", "deleted", "other rule"]


@settings(max_examples=cases(6, 25))
@given(
    st.sampled_from(["append", "merge"]),
    st.lists(st.tuples(st.text("ABC", min_size=1).map(set), st.sampled_from(MISHAPS)), min_size=3, max_size=6),
)
def test_a_run_ends_well_just_if_every_stored_row_has_its_parent(mode, days):
    shutil.rmtree("integrity-results", ignore_errors=True)
    Path("sales.parquet").unlink(missing_ok=True)
    for number, (products, mishap) in enumerate(days):
        for file in Path("integrity-results").rglob("*.parquet"):
            if mishap == "damaged":
                file.write_bytes(file.read_bytes()[:-20])
            elif mishap == "deleted":
                file.unlink()
        sales = (Killed if mishap == "killed" else WithMode)(mode=mode)
        options = {"history": mishap != "no history"} | ({"nulls": "allow"} if mishap == "other rule" else {})
        try:
            ended_well = day(sales, sorted(products), (number, max(products), 1), **options).status == "pass"
        except SystemExit:
            continue
        except IntegrityError:
            ended_well = False
        assert ended_well == (set(pl.read_parquet("sales.parquet")["k"]) <= products)


def test_a_version_that_ends_earlier_counts_as_lost():
    def load(until, sold):
        prices = Input(pl.DataFrame({"k": ["A"], "since": [date(2026, 1, 1)], "until": [until]}))
        batch = Input(pl.DataFrame({"id": [sold.day], "k": ["A"], "amount": [1], "at": [sold]}))
        key = ForeignKey(MERGE, prices, on="k", name="fk", at="at", valid_between=("since", "until"))
        return run(passing_on(batch, MERGE), checks=key)

    load(date(2026, 2, 1), date(2026, 1, 20))
    assert stopped(load, date(2026, 1, 10), date(2026, 1, 5)).results[0].reasons == {"not valid at that time": 1}


def test_a_parent_that_is_merged_into_counts_with_all_its_rows():
    products = WithMode("products.parquet", "merge")

    def load(number, key, amount=1):
        batch = pl.DataFrame({"id": [number], "k": [key], "amount": [amount]})
        nodes = [passing_on(Input(batch), products), node(lambda rows: rows, inputs=products, outputs=APPEND)]
        return run(*nodes, checks=ForeignKey(APPEND, products, on="k", name="fk"))[0]

    assert [load(1, "A").status, load(2, "B").status] == ["pass", "pass"]
    assert stopped(load, 1, "C").results[0].orphan_sample == [{"k": "A"}]


def test_a_database_table_and_a_planned_graph():
    connection = duckdb.connect()
    sales = DuckDBTable(table="sales", connection=connection).with_save_options(mode="insert")
    key = ForeignKey(sales, csv("products", k=["A", "B"]), on="k", name="fk")
    plain_run(*plan(passing_on(Input(connection.sql("select 'B' as k")), sales), checks=key))
    csv("products", k=["A"])
    stopped(plain_run, *plan(passing_on(Input(connection.sql("select 'A' as k")), sales), checks=key))
    assert connection.sql("from sales").fetchall() == [("B",)]


@dataclass(frozen=True)
class WriteOnly(Output):
    path: str
    mode: str = "append"

    def save(self, rows):
        rows.write_delta(self.path, mode="append") if self.path == "delta" else None


def test_an_output_with_no_load_is_read_if_it_is_a_delta_table():
    assert day(WriteOnly("delta"), "AB", (1, "B", 5)).status == "pass"
    assert stopped(day, WriteOnly("delta"), "A", (2, "A", 1)).results[0].orphan_sample == [{"k": "B"}]
    DeltaTable("delta").delete("k = 'B'")
    day(WriteOnly("delta"), "A", (2, "A", 1))
    assert Table(path="delta").load().collect()["id"].to_list() == [2]


def test_any_other_output_with_no_load_is_no_silent_pass():
    sales = WriteOnly("s3://never-opened/sales")
    assert [day(sales, "AB", (1, "B", 5)).status for _ in range(2)] == ["warn", "pass"]
    assert "has no load" in str(stopped(day, sales, "A", (2, "A", 1), kind=DeclarationError))


def test_an_output_with_no_load_and_no_mode_warns_while_keys_are_lost():
    class Sink(Output):
        def save(self, rows):
            pass

    statuses = [day(Sink(), products, (1, "A", 5)).status for products in ("AB", "AB", "A", "A", "AB")]
    assert statuses == ["pass", "pass", "warn", "warn", "pass"]


def staff(table, *rows, **options):
    batch = pl.DataFrame(rows, dict.fromkeys(["id", "boss", "amount"], pl.Int64), orient="row")
    key = ForeignKey(table, table, on="boss", parent_on="id", name="fk", **options)
    return run(passing_on(Input(batch), table), checks=key)[0]


@pytest.mark.parametrize("table", [APPEND, MERGE])
def test_a_row_may_refer_to_an_earlier_row_of_its_own_table(table):
    staff(table, (1, None, 1))
    assert staff(table, (2, 1, 1), (3, 2, 1)).status == "pass"
    assert stopped(staff, table, (4, 9, 1)).results[0].orphan_sample == [{"boss": 9}]
    assert staff(table, (4, 3, 1), (5, 9, 1), (6, 5, 1), on_orphans="quarantine").orphan_count == 2
    assert stored_ids() == [1, 2, 3, 4]


def test_a_merge_that_deletes_a_row_that_others_refer_to_fails():
    staff(MERGE, (1, None, 1), (2, 1, 1))
    assert stopped(staff, MERGE, (1, None, 0)).results[0].orphan_sample == [{"boss": 1}]


def rounded(digits):
    return pl.col("k").round(digits)


def renamed(last):
    return pl.col("k").replace({**{float(number): 1.0 for number in range(10, 60)}, 1.4: last})


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (rounded(0), rounded(1)),
        (renamed(1.0), renamed(2.0)),
        (pl.col("k").map_batches(lambda keys: keys.floor()), pl.col("k").map_batches(lambda keys: keys.ceil())),
    ],
    ids=["round", "replace", "lambda"],
)
def test_stored_rows_are_checked_again_if_the_keys_expression_changes(before, after):
    def load(number, key, on):
        declared = ForeignKey(APPEND, Input(pl.DataFrame({"k": [1.0]})), on=on, parent_on="k", name="fk")
        run(passing_on(Input(pl.DataFrame({"id": [number], "k": [key]})), APPEND), checks=declared)

    load(1, 1.4, before)
    assert stopped(load, 2, 1.0, after).results[0].checked_stored_rows


@pytest.mark.skipif(pl.__version__ < "2", reason="this Polars has no current_date")
def test_stored_rows_are_checked_again_if_where_uses_the_clock():
    for number in (1, 2):
        LOADS.clear()
        day(APPEND, "A", (number, "A", 1), where="date '2000-01-01' < current_date")
    assert LOADS


def test_stored_rows_are_checked_again_if_a_key_leaves_the_known_file():
    Path("known.csv").write_text("k,_rows\nB,\n")
    day(APPEND, "A", (1, "B", 1), known="known.csv")
    day(APPEND, "A", (2, "A", 1), known="known.csv")
    Path("known.csv").write_text("k,_rows\n")
    stopped(day, APPEND, "A", (3, "A", 1), known="known.csv")


def test_stored_rows_are_checked_again_after_deletes_were_ignored():
    day(APPEND, "A", (1, "A", 1))
    day(APPEND, "AB", (2, "B", 1), on_delete="ignore")
    stopped(day, APPEND, "A", (3, "A", 1))


def test_any_flipped_bit_in_the_remembered_keys_means_a_whole_check():
    day(MERGE, "AB", (1, "B", 1))
    (file,) = (each for each in Path("integrity-results/state/parent-keys").iterdir() if not each.suffix)
    for position in range(0, size := file.stat().st_size, size // 8):
        content = bytearray(file.read_bytes())
        content[position] ^= 0x10
        file.write_bytes(content)
        LOADS.clear()
        assert (day(MERGE, "AB", (1, "B", 1)).status, bool(LOADS)) == ("pass", True)


def test_a_check_without_nodes_fails_for_stored_orphans_that_a_run_could_not_set_aside():
    day(MERGE, "AB", (1, "A", 1), (2, "B", 1))
    key = ForeignKey(MERGE, csv("products", k=["A"]), on="k", on_orphans="quarantine")
    assert "cannot be repaired" in stopped(run, checks=key, save="none").results[0].hints[0]

"""`status` says only what is so: what may be lost, what has not run, what is stale, and what will help."""

import shlex
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from ordeq import IO, Input, Output, node
from ordeq_polars import PolarsEagerParquet, PolarsLazyParquet

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, check, missing, run, status
from support.backlog import CrashError, Sales, Shop, answer, command, crash, orders
from support.engines import load
from support.pipelines import passing_on

DAY_1 = [(1, "A", 10), (2, "B", 5)]
STRICT = {"on_orphans": "fail", "max_orphan_percent": None, "replay": False, "measure": "amount"}


@pytest.fixture(autouse=True)
def _lasting_folder():
    Path("integrity-results").mkdir(exist_ok=True)


def headline(*options):
    said = command("status", *options)
    return said.status, said.stdout.splitlines()[0]


def lost(rows):
    return f"No rows are owed in 1 partition, but the totals may lack some. A join may have lost {rows}."


@pytest.mark.parametrize("options", [{"on_orphans": "warn"}, {"max_orphan_count": 5}])
def test_rows_that_a_check_let_through_are_shown_until_a_rerun_has_them(options):
    shop = Shop(**STRICT | options)
    for _ in range(2):
        shop.run("d1", DAY_1)
        assert headline() == (0, lost("1 row, amount 5 (1 let through)"))
    assert answer("status")[0]["lost"] == [
        {"kind": "let through", "check": "orders_product", "rows": 1, "measure": {"amount": 5}}
    ]
    shop.products("AB")
    shop.check_name = "renamed"
    shop.run("d1")
    assert headline() == (0, "The totals are complete: 1 partition.")


def test_appending_runs_without_a_partition_add_up_what_they_let_through():
    shop = Shop("append", **STRICT | {"on_orphans": "warn"})
    for day, product in {"d1": "B", "d2": "B", "d3": "A"}.items():
        shop.run(day, [(1, product, 5)], partition=None)
    assert headline() == (0, lost("2 rows, amount 10 (2 let through)"))


def test_a_pattern_selects_among_the_days_of_a_month():
    shop = Shop()
    for day in ("2026-12-14_nl", "2026-12-16_nl", "2026-12-16_be"):
        shop.run(day, [(1, "A", 1)])
    found = status(month="2026-12", partition="2026-12-1[56]_*")
    assert [each.state for each in found] == ["not run", "not run", "complete", "complete"]


def test_a_day_whose_file_is_missing_says_so():
    with pytest.raises(DeclarationError):
        Shop().run("d1")
    assert "an error such as a missing file" in problems("d1")[0][0]


def test_accepted_and_dropped_rows_are_shown():
    Path("known.csv").write_text("product,_rows\nK,\n")
    shop = Shop(measure="amount", known="known.csv")
    shop.run("d1", [*DAY_1, (3, "K", 100), (4, "C", 5)])
    for key in "BC":
        command("backlog", "orders_product", "--drop", "--key", key)
    assert headline() == (0, lost("3 rows, amount 110 (1 accepted, 2 dropped)"))


def test_days_without_a_run_or_without_rows_are_named_and_listed_by_date():
    shop = Shop()
    for day in ("2026-12-04", "2026-12-01", "2026-12-02"):
        shop.run(day, [] if day.endswith("2") else [(int(day[-1]), "A", 1)])
    start = "No rows are owed in 3 partitions, but the totals may lack some."
    assert headline() == (0, f"{start} Not run: 2026-12-03. No row was checked in: 2026-12-02.")
    assert [each.partition[-1] for each in status()] == ["1", "2", "4"]
    assert headline("--partition", "*-04") == (0, "The totals are complete: 1 partition.")
    command("status", "--clear", "--month", "2026-12", "--partition", "2026-12-03")
    shop.run("2026-12-02", [(2, "A", 1)])
    assert headline() == (0, "The totals are complete: 4 partitions.")


def job(name, day, reads, *, mode="replace"):
    source = PolarsLazyParquet(path=reads)
    copy = node(lambda rows: rows.collect(), inputs=source, outputs=Sales(f"{name}.parquet", mode))
    run(copy, partition=day, allow_unchecked=True)
    return pl.read_parquet(f"{name}.parquet")["amount"].sum()


@pytest.mark.parametrize("reads", ["sales_2026-12-01.parquet", "sales_*.parquet"])
def test_jobs_that_read_an_output_are_listed_after_it_gets_late_rows(reads):
    shop = Shop(replay=False)
    jobs = {
        "2026-12/board": lambda: job("board", "2026-12/board", "gold.parquet"),
        "2026-12-01/gold": lambda: job("gold", "2026-12-01/gold", reads),
    }
    shop.run("2026-12-01", [(1, "A", 10), (2, "B", 500)])
    assert [jobs[name]() for name in reversed(jobs)] == [10, 10]
    job("unrelated", "2026-12-01/other", "orders_2026-12-01.parquet")
    shop.run("2026-12-01")
    assert answer("backlog", "--ready") == []
    shop.products("AB")
    shop.run("2026-12-01")
    assert answer("backlog", "--ready") == ["2026-12-01/gold", "2026-12/board"]
    assert "gold.parquet was made" in command("status").stdout
    # Out of order, the board is stale again.
    assert [jobs[name]() for name in jobs] == [10, 510]
    assert answer("backlog", "--ready") == ["2026-12/board"]
    assert (jobs["2026-12/board"](), command("status").status) == (510, 0)


def test_only_its_own_rerun_clears_a_stale_job_that_shares_the_partition():
    shop = Shop(replay=False)
    shop.run("d1", DAY_1)
    job("gold", "d1", "sales_d1.parquet")
    shop.products("AB")
    for _ in range(2):
        shop.run("d1")
        assert answer("backlog", "--ready") == ["d1"]
    assert (job("gold", "d1", "sales_d1.parquet"), command("status").status) == (15, 0)


def test_a_job_that_ran_while_its_source_had_failed_is_stale_and_one_that_appends_is_not_listed():
    shop = Shop("merge")
    shop.run("2026-12-01", DAY_1[:1])
    with pytest.raises(CrashError):
        shop.run("2026-12-02", [(3, "A", 1)], before_save=crash)
    job("gold", "2026-12-02/gold", "sales_all.parquet", mode="append")
    shop.run("2026-12-02")
    assert answer("backlog", "--ready") == []
    assert status()[-1].problems[0].next_step.startswith("A rerun is not safe")


def test_jobs_that_read_each_other_come_to_an_end():
    shop = Shop(replay=False)
    shop.run("2026-12-01", DAY_1)
    orders().write_parquet("b.parquet")

    def run_job(name):
        inputs = [PolarsEagerParquet(path=f"{each}.parquet") for each in ("sales_2026-12-01", "ab".replace(name, ""))]
        copy = node(lambda rows, _: rows, inputs=inputs, outputs=Sales(f"{name}.parquet", "replace"))
        run(copy, partition=f"2026-12-01/{name}", allow_unchecked=True)

    run_job("a"), run_job("b")
    shop.products("AB")
    shop.run("2026-12-01")
    for _ in range(3):
        for name in answer("backlog", "--ready"):
            run_job(name[-1])
    assert command("status").status == 0


def test_an_old_day_that_overwrites_the_one_table_is_followed_by_the_newest():
    def rebuild(day, *rows):
        if rows:
            orders(*rows).write_parquet(f"{day}.parquet")
        source, products = PolarsEagerParquet(path=f"{day}.parquet"), PolarsEagerParquet(path="products.parquet")
        nodes = [
            passing_on(source, Sales("all.parquet", "replace")),
            passing_on(products, PolarsEagerParquet(path="copy.parquet")),
        ]
        run(*nodes, checks=ForeignKey(source, products, on="product", name="fk"), partition=day)

    shop = Shop()
    with pytest.raises(IntegrityError):
        rebuild("2026-12-01", *DAY_1)
    shop.products("AB")
    rebuild("2026-12-02", *DAY_1, (3, "A", 1))
    rebuild("2026-12-03", *DAY_1, (3, "A", 7))
    assert answer("backlog", "--ready") == ["2026-12-01", "2026-12-03"]
    rebuild("2026-12-01")
    assert [each.state for each in status()] == ["complete", "complete", "incomplete"]
    assert [each.place.rpartition("/")[2] for each in status()[2].failure.outputs] == ["all.parquet"]
    rebuild("2026-12-03")
    assert (pl.read_parquet("all.parquet")["amount"].sum(), command("status").status) == (22, 0)


def test_a_retry_that_appends_to_a_file_without_a_mode_or_a_load_does_not_end_well():
    @dataclass(frozen=True)
    class Log(Output):
        path: str

        def save(self, rows):
            is_new = not Path(self.path).exists()
            with Path(self.path).open("a") as file:
                rows.write_csv(file, include_header=is_new)

    job = passing_on(Input(orders(*DAY_1)), Log("log.csv"))
    run(job, partition="d1", allow_unchecked=True)
    with pytest.raises(DeclarationError, match="may now count twice"):
        run(job, partition="d1", allow_unchecked=True)


def test_a_program_reads_the_folder_that_the_command_names(project):
    program = "import ordeq, ordeq_integrity\nordeq.run(ordeq.node(lambda: None))\nprint(len(ordeq_integrity.status()))"
    done = project.write({"job.py": program}).cli("run", "job.py", "--out", "elsewhere", "--allow-unchecked")
    assert (done.returncode, done.stdout.split()[0]) == (0, "1")


def test_stored_orphans_that_a_command_found_keep_the_totals_incomplete(project):
    project.write(
        {
            "shop.py": """
from dataclasses import dataclass
import polars as pl
from ordeq import IO, node
from ordeq_polars import PolarsEagerCSV
from ordeq_integrity import ForeignKey, run

@dataclass(frozen=True)
class Merged(IO):
    path: str
    mode: str = "merge"

    def load(self):
        return pl.read_csv(self.path)

    def save(self, rows):
        pl.concat([self.load(), rows]).unique("id").write_csv(self.path)

batch, products, sales = PolarsEagerCSV(path="batch.csv"), PolarsEagerCSV(path="products.csv"), Merged("sales.csv")
fk = ForeignKey(sales, products, on="k")

@node(inputs=batch, outputs=sales)
def sell(rows):
    return rows

if __name__ == "__main__":
    run(sell, checks=fk, partition="d1")
""",
            "batch.csv": "id,k\n1,A\n",
            "sales.csv": "id,k\n0,A\n",
            "products.csv": "k\nA\n",
        }
    )
    assert project.python("shop.py").returncode == 0
    Path("sales.csv").write_text("id,k\n1,A\n2,B\n")
    for _ in range(2):
        assert project.cli("check", "--checks", "shop").returncode == 1
    assert headline() == (1, "The totals are not complete: orphans in the stored rows of sales. Missing: 1 row.")
    assert project.python("shop.py").returncode == 1
    Path("sales.csv").write_text("id,k\n1,A\n")
    assert (project.python("shop.py").returncode, headline()[0]) == (0, 0)


def test_two_tables_keep_their_sums_apart():
    options = {"on": "k", "measure": "cents", "on_orphans": "quarantine"}
    pl.DataFrame({"k": [1]}).write_parquet("parent.parquet")
    for name, cents in {"lines": 300, "payments": 40}.items():
        pl.DataFrame({"k": [1, 9], "cents": [1, cents]}).write_parquet(f"{name}.parquet")
    tables = [PolarsEagerParquet(path=f"{name}.parquet") for name in ("lines", "payments")]
    keys = [ForeignKey(table, PolarsEagerParquet(path="parent.parquet"), **options) for table in tables]
    run(*(passing_on(table, IO()) for table in tables), checks=keys, partition="d1")
    assert status()[0].measure == {"lines.cents": 300, "payments.cents": 40}


@pytest.mark.parametrize(
    ("amounts", "total"),
    [
        ([129.95, -124.95], "5.00"),
        ([0.1, 0.2, -0.3], "0.00"),
        ([0.125, 1.0], "1.125"),
        ([10 / 3, 1.0], "4.33"),
        ([1e9 + 0.91, -1e9], "0.91"),
        (pl.Series([129.95, -122.65], dtype=pl.Float32), "7.30"),
        (["0.000000001", "2"], "2.000000001"),
    ],
)
def test_money_has_the_precision_of_the_data_everywhere(amounts, total):
    child, parent = pl.DataFrame({"k": [9] * len(amounts), "net": amounts}), pl.DataFrame({"k": [1]})
    load(child, parent, "d1", measure="net")
    assert f"{status()[0].measure['net']:f}" == f"{missing('fk')[0].measure:f}" == total
    assert headline()[1].endswith(f"net {total}.")
    assert f"net {total} of {total}" in repr(check(child, parent, on="k", measure="net"))


def test_whole_numbers_beside_fractions_get_their_decimals():
    for day, net in {"d1": 50, "d2": Decimal("7.3")}.items():
        load(pl.DataFrame({"k": [day], "net": [net]}), pl.DataFrame({"k": ["A"]}), day, measure="net")
    assert [str(each.measure["net"]) for each in status()] == ["50.00", "7.30"]
    assert [str(each.measure) for each in missing("fk")] == ["50.00", "7.30"]


def problems(partition):
    return [(each.cause, each.keys, each.next_step) for each in status(partition=partition)[0].problems]


def test_each_cause_of_owed_rows_has_a_step_that_helps():
    shop = Shop(replay=False)
    shop.run("d1", DAY_1)
    shop.run("d2", [(3, "A", 1), (4, None, 1)])
    add = "Add the missing keys to products. The next run finds them, and says how to deliver the rows."
    assert problems("d1") == [("1 row without a parent (orders_product)", [{"product": "B"}], add)]
    ((cause, keys, step),) = problems("d2")
    assert (cause, keys, "Add" in step) == ("1 row with a null key (orders_product)", [], False)
    shop.products("AB")
    shop.run("d3", [(5, "A", 1)])
    assert problems("d1") == [("1 row whose parent has arrived (orders_product)", [], "Run the partition again.")]
    shop.run("d1")
    command(*shlex.split(status()[1].problems[0].command)[1:])
    assert command("status").status == 0


def test_a_stopped_day_says_what_it_still_waits_for():
    shop = Shop(**STRICT)
    for day, product in {"d1": "B", "d2": None}.items():
        with pytest.raises(IntegrityError):
            shop.run(day, [(1, "A", 10), (2, product, 5)], history=True)
    cause = "stopped by orders_product (1 orphan in 2 rows, amount 5 of 15)"
    assert problems("d1") == [
        (cause, [{"product": "B"}], "Add the missing keys to products. Then run the partition again.")
    ]
    assert problems("d2") == [(cause, [], "Fill in the null keys in orders_d2. Then run the partition again.")]
    shop.products("AB")
    shop.run("d3", [(3, "A", 1)], history=True)
    assert problems("d1") == [(cause, [], "No key is known to be missing now: run the partition again.")]


def test_a_stale_job_is_listed_in_the_order_of_its_days():
    shop = Shop(replay=False)
    for day, rows in {"2026-12-01": DAY_1, "2026-12-02": [(3, "A", 1)]}.items():
        shop.run(day, rows)
        job("gold", f"{day}/gold", f"sales_{day}.parquet", mode="merge")
    shop.products("AB")
    shop.run("2026-12-01")
    assert answer("backlog", "--ready") == ["2026-12-01/gold", "2026-12-02/gold"]


def test_a_job_is_stale_when_a_rerun_has_the_rows_that_were_let_through():
    shop = Shop(**STRICT | {"on_orphans": "warn"})
    shop.run("2026-12-01", DAY_1)
    job("gold", "2026-12-01/gold", "sales_2026-12-01.parquet")
    shop.run("2026-12-01")
    assert answer("backlog", "--ready") == []
    shop.products("AB")
    shop.run("2026-12-01")
    assert answer("backlog", "--ready") == ["2026-12-01/gold"]


def test_a_downstream_job_without_keys_leaves_the_totals_complete():
    Shop().run("2026-12-01", DAY_1[:1])
    job("gold", "2026-12-01/gold", "sales_2026-12-01.parquet")
    assert headline() == (0, "The totals are complete: 2 partitions.")
    job("raw", "2026-12-01/raw", "orders_2026-12-01.parquet")
    assert headline()[1].endswith("No row was checked in: 2026-12-01/raw.")


def test_an_orphan_in_a_table_that_does_not_change_counts_once():
    shop = Shop(**STRICT | {"on_orphans": "warn"})
    orders(*DAY_1).write_parquet("orders_all.parquet")
    for name in ("d1", "d2", "d3"):
        shop.run("all", name=name)
    assert headline()[1].endswith("A join may have lost 1 row, amount 5 (1 let through).")
    assert headline("--partition", "d2") == (0, lost("1 row, amount 5 (1 let through)"))
    shop.run("d4", DAY_1)
    assert headline()[1].endswith("A join may have lost 2 rows, amount 10 (2 let through).")


def test_each_shop_is_told_the_name_of_its_own_parent():
    for shop in ("nl", "be"):
        pl.DataFrame({"product": ["A"]}).write_parquet(f"products_{shop}.parquet")
        source, products = Input(orders(*DAY_1)), PolarsEagerParquet(path=f"products_{shop}.parquet")
        key = ForeignKey(source, products, on="product", name="fk", on_orphans="quarantine")
        run(passing_on(source, Sales(f"{shop}.parquet", "replace")), checks=key, partition=f"2026-12-01/{shop}")
    for shop in ("nl", "be"):
        assert f"to products_{shop}." in status(partition=f"*/{shop}")[0].problems[0].next_step


@dataclass(frozen=True)
class StoredSales(Sales, IO):
    def load(self):
        return pl.read_parquet(self.path)


def store(day, products, *rows, **keys):
    sales, parent = StoredSales("sales.parquet", "merge"), Input(pl.DataFrame({"product": list(products)}))
    checks = [ForeignKey(sales, parent, on="product", name=name, **options) for name, options in keys.items()]
    run(passing_on(Input(orders(*rows)), sales), checks=checks, partition=day)


def test_a_second_check_of_the_same_columns_does_not_hide_stored_orphans():
    large = pl.col("amount") > 7
    keys = {"small": {"where": ~large, "on_orphans": "warn"}, "large": {"where": large, "on_orphans": "warn"}}
    store("d1", "AB", *DAY_1, **keys)
    store("d2", "A", (3, "A", 1), **keys)
    assert "A join may have lost 1 row (1 let through)." in headline()[1]


def test_stored_orphans_that_no_run_checks_again_can_be_cleared():
    store("d1", "AB", *DAY_1, fk={})
    with pytest.raises(IntegrityError):
        store("d2", "A", (3, "A", 1), fk={})
    store("d2", "A", (3, "A", 1), fk={"on_delete": "ignore"})
    command(*shlex.split(status()[-1].problems[0].next_step.rpartition(": ")[2])[1:])
    assert command("status").status == 0


def test_the_report_omits_columns_that_only_look_like_ours():
    own = {name: ["a private cell"] * 2 for name in ("_reason", "_child_count")}
    child, parent = pl.DataFrame({"k": ["A", "B"]} | own), pl.DataFrame({"k": ["A", "A"]} | own)
    with pytest.raises(IntegrityError):
        run(passing_on(source := Input(child), IO()), checks=ForeignKey(source, Input(parent), on="k"))
    command("report")
    assert "a private cell" not in Path("integrity-results/report.html").read_text()

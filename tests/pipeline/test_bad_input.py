"""Bad input never passes, never leaves half a file, and never hides a failed check."""

from pathlib import Path

import ordeq
import polars as pl
import pytest
from ordeq import IO
from ordeq_polars import PolarsEagerCSV, PolarsLazyCSV

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, plan, run
from support.pipelines import Shop, csv, passing_on, saved_orphans, written


@pytest.mark.parametrize("kind", [PolarsEagerCSV, PolarsLazyCSV])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "orders could not be read: .*No such file"),
        ("k,note\n" + "1,a\n" * 200 + "1,a,b\n", "orders could not be read: a row has more cells"),
        ("k\n" + "1\n" * 200 + "x\n", "orders could not be read: could not parse"),
        ("id\n1\n", 'orders has no column "k"; its columns are "id"'),
        ("k;note\n1;a\n", "loaded as one column: the file is separated by semicolons"),
        ("Orders for May\nk,note\n1,a\n", "title"),
        ("Orders for May,\nk,note\n1,a\n", "seems to be a title"),
        ("k,note\r1,a\r9,b\r", "line ends"),
        ("k\ntrue\n", "orders.k is Boolean but products.k is Int64"),
    ],
)
def test_a_child_that_cannot_be_checked(kind, content, cause):
    shop = Shop()
    with pytest.raises(IntegrityError):
        shop.run()
    Path("orders.csv").unlink() if content is None else Path("orders.csv").write_bytes(content.encode())
    with pytest.raises(DeclarationError, match=f"(?s)ERROR fk: .*{cause}") as caught:
        shop.run(io={shop.orders: csv("orders", kind)})
    assert caught.value.results[0].status == "error"
    assert written("total", "integrity-results/orphans/fk") == []


def test_one_missing_table_does_not_cost_another_check_its_evidence():
    shop = Shop()
    with pytest.raises(IntegrityError, match=r"(?s)ERROR.*absent.*FAIL fk"):
        shop.run(checks=[ForeignKey(shop.orders, csv("absent"), on="k"), shop.key])
    assert saved_orphans("fk").height == 1


def test_a_filter_that_raises_is_its_own_checks_error():
    shop = Shop()
    broken = ForeignKey(shop.orders, shop.products, on="k", where=(pl.col("k") * 1000).cast(pl.Int8) > 0)
    with pytest.raises(IntegrityError) as caught:
        shop.run(checks=[broken, shop.key])
    assert [result.status for result in caught.value.results] == ["error", "fail"]


@pytest.mark.parametrize(("keys", "error"), [([1], DeclarationError), ([9], IntegrityError)])
@pytest.mark.parametrize("own_output", [False, True])
def test_a_place_that_cannot_be_written(keys, error, own_output):
    Path("taken").write_text("a file")
    Path("folder.csv").mkdir()
    shop = Shop(keys, **({"orphans": csv("folder")} if own_output else {}))
    with pytest.raises(error, match=r"(?s)fk: .*could not be written"):
        shop.run(**({} if own_output else {"output_dir": "taken"}))
    assert written("total") == []


def test_a_plan_does_not_hide_a_failure_behind_its_own_output():
    Path("folder.csv").mkdir()
    shop = Shop(orphans=csv("folder"))
    with pytest.raises(IntegrityError, match="could not be written"):
        ordeq.run(*plan(shop.aggregate, checks=shop.key))


def test_a_full_disk_leaves_no_half_file(project):
    resource = pytest.importorskip("resource")
    project.write({"child.csv": "k\n" + "999\n" * 100_000, "parent.csv": "k\n1\n"})
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))  # noqa: E731
    done = project.cli("check", "child.csv", "parent.csv", "--on", "k", preexec_fn=limit)
    assert (done.returncode, "could not be written" in done.stdout) == (1, True)
    assert [path for path in Path("integrity-results").rglob("*") if path.suffix in (".csv", ".partial")] == []


def test_orphans_may_not_overwrite_a_table():
    with pytest.raises(DeclarationError, match="would overwrite"):
        Shop(orphans=csv("products")).run()
    assert pl.read_csv("products.csv").height == 2


def test_a_parent_that_nothing_produces():
    shop = Shop()
    with pytest.raises(DeclarationError, match="no node in this run produces it"):
        run(passing_on(shop.orders, IO()), checks=ForeignKey(shop.orders, IO(), on="k"))

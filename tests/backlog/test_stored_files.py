"""The backlog's files: those of the released version open, damage is noticed, and the folder stays small."""

import importlib
import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, status
from ordeq_integrity.backlog import ledger_file
from support.backlog import Shop, answer, command, open_entries, owed

BACKLOG = Path("integrity-results/backlog")
DAY_1 = [(1, "A", 10), (2, "B", 5)]


@pytest.fixture
def released(project):
    """Row 2 has moved from d1 to d2. Rows 3 and 4 wait for their product, and rows 3 and 6 for their store."""
    fixture = Path(__file__).parent / "released"
    shutil.copytree(fixture / "backlog", BACKLOG)
    project.write(
        {"job.py": (fixture / "job.py").read_text(), "sales_d1.csv": "amount\n1\n", "sales_d2.csv": "amount\n18\n"}
    )
    return importlib.import_module("job")


def total():
    return sum(pl.read_csv(path)["amount"].sum() for path in Path().glob("sales_*.csv"))


def test_a_backlog_of_version_0_2_is_listed_and_delivered(released):
    listed = [("product", "d1", 2), ("store", "d1", 1), ("store", "d2", 1)]
    assert sorted(tuple(each.values())[:3] for each in answer("backlog")) == listed
    assert [(each.partition, each.state) for each in status()] == [("d1", "incomplete"), ("d2", "incomplete")]
    released.load("d3", "AB", "x", row_key="id")
    assert [each.rows for each in status()] == [2, 1, 0]
    assert sorted(tuple(each.values())[:3] for each in answer("backlog")) == listed
    assert sorted(each for _, rows in open_entries() for each in rows["id"]) == [3, 4, 6]
    for day in ("d3", "d1", "d2"):
        released.load(day, "ABC", "xy", row_key="id")
        assert (total(), owed()) == (127, {})


def test_the_moves_and_slices_of_version_0_2_hold_from_the_first_run(released):
    with pytest.raises(DeclarationError, match="none of the rows"):
        released.load("d1", "AB", "x", released.DAYS["d3"], row_key="id")
    for day in ("d1", "d2"):
        released.load(day, "AB", "x", row_key="id")
        assert total() == 19


def test_a_newer_version_replaces_a_row_of_version_0_2(released):
    released.load("d3", "ABC", "xy", [(3, "A", "x", 1000)], row_key="id")
    assert (total(), owed()) == (1059, {})


@pytest.fixture
def shops(project, monkeypatch):
    """In nl, row 2 has moved to day 2, and row 3 waits. In lu, row 12 waits, and day 2 was stopped."""
    monkeypatch.setenv("ORDEQ_INTEGRITY_KEEP", "36500d")
    fixture = Path(__file__).parent / "released_0_3"
    shutil.copytree(fixture / "folder", BACKLOG.parent, dirs_exist_ok=True)
    files = {"nl.csv": "1,A,1\n4,A,8\n2,B,2\n", "lu.csv": "11,A,100\n"}
    project.write({"shops.py": (fixture / "shops.py").read_text(), **files})
    return importlib.import_module("shops")


def ids(shop):
    return sorted(pl.read_csv(f"{shop}.csv", has_header=False).to_series())


@pytest.mark.parametrize("is_index_lost", [False, True])
def test_a_folder_of_version_0_3_opens_with_its_rows_in_their_series(shops, is_index_lost):
    for name in ("state/runs.json", "has-run-index") if is_index_lost else ():
        (BACKLOG.parent / name).unlink()
    assert [(each.state, each.rows) for each in status()] == [
        ("incomplete", 1),
        ("incomplete", 1),
        ("complete", 0),
        ("stopped", 1),
    ]
    assert answer("backlog", "--ready") == ["2026-12-02/lu"]
    with pytest.raises(DeclarationError, match="may already have been appended"):
        shops.load("2026-12-01/nl", "ABC")
    shops.load("2026-12-02/lu", "ABC")
    assert (ids("lu"), owed()) == ([11, 12, 13], {"2026-12-01/nl": 1})
    shops.load("2026-12-03/nl", "ABC", [(12, "A", 16)])
    assert (ids("nl"), command("status").status) == ([1, 2, 3, 4, 12], 0)
    Path("nl.csv").write_text("")
    for day in ("2026-12-01/nl", "2026-12-02/nl"):
        shops.load(day, "ABC", safe_to_rerun="sales")
    assert ids("nl") == [1, 2, 4]


def break_count():
    text = (BACKLOG / "ledger.json").read_text()
    (BACKLOG / "ledger.json").write_text(text.replace('"rows": 1', '"rows": null'))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda: (BACKLOG / "ledger.json").unlink(), "row files but no ledger"),
        (lambda: (BACKLOG / "ledger.json").write_text("{"), "is damaged"),
        (lambda: (BACKLOG / "ledger.json").write_text('{"version": 4}'), "newer"),
        (break_count, r"Expected `int`, got `null` - at .*rows"),
        (lambda: Path("integrity-results", open_entries()[0][0].file).unlink(), r"\.parquet"),
    ],
)
@pytest.mark.parametrize("options", [{}, {"row_key": None, "replay": False}])
def test_damage_stops_runs_and_commands(damage, said, options):
    shop = Shop(**options)
    shop.run("d1", DAY_1)
    damage()
    with pytest.raises(DeclarationError, match=said):
        shop.run("d2", [(3, "A", 1)])
    listing = command("backlog")
    assert (listing.status, len(listing.stderr.splitlines()), shop.total()) == (2, 1, 10)


def test_the_rows_of_a_lost_file_can_be_given_up():
    shop = Shop()
    shop.run("d1", DAY_1)
    Path("integrity-results", open_entries()[0][0].file).unlink()
    assert answer("backlog", "orders_product", "--drop", "--partition", "d1") == {"dropped": 1}
    assert shop.run("d2", [(3, "A", 1)]).status == "pass"


def test_old_moves_leave_the_ledger_and_still_hold(monkeypatch):
    monkeypatch.setattr(ledger_file, "_MAX_CLOSED_ENTRIES", 2)
    shop, products = Shop(), "ABCDEFGHI"
    for number in range(8):
        shop.products(products[: number + 1])
        shop.run(f"d{number}", [(2 * number, "A", 1), (2 * number + 1, products[number + 1], 100)])
    (table,) = json.loads((BACKLOG / "ledger.json").read_text())["tables"]
    assert (len(table["entries"]), len(table["archives"])) == (2, 2)
    for day in ("d0", "d3", "d1", "d4", "d0"):
        shop.run(day)
        assert (shop.total(), owed()) == (708, {"d7": 1})
    with pytest.raises(DeclarationError, match="none of the rows"):
        shop.run("d5", name="d2")


def test_files_that_a_killed_run_left_are_deleted_after_a_week():
    shop = Shop()
    shop.run("d1", DAY_1)
    ledger = json.loads((BACKLOG / "ledger.json").read_text())
    old, listed = (BACKLOG / f"20200101T000000000000Z-abcdef-{name}.parquet" for name in "ab")
    recent = BACKLOG / f"{ledger['swept_by']}-c.parquet"
    entry = ledger["tables"][0]["entries"][0]
    Path("integrity-results", entry["file"]).rename(listed)
    entry["file"], ledger["swept_by"] = f"backlog/{listed.name}", old.name
    (BACKLOG / "ledger.json").write_text(json.dumps(ledger))
    old.touch()
    recent.touch()
    shop.run("d2", [(3, "C", 1)])
    assert [path.exists() for path in (old, listed, recent)] == [False, True, True]


def test_the_sums_of_version_0_3_have_their_tables_precision_and_name(shops):
    ledger = BACKLOG / "ledger.json"
    ledger.write_text(ledger.read_text().replace('"amounts": {}', '"amounts": {"amount": "4.99999999999999"}'))
    said = command("status").stdout
    assert ("amount 10.00." in said, "keys to the parent" in said) == (True, False)

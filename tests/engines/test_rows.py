"""Lists of rows, as ordeq-files loads them."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from ordeq import IO
from ordeq_files import CSV, JSON

from ordeq_integrity import DeclarationError, ForeignKey, check, run, validate_referential_integrity
from ordeq_integrity.backlog.encoding import encoding_of
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from support.engines import load
from support.pipelines import passing_on, saved_orphans

PARENT = [["k"], ["a"]]


def test_a_csv_as_people_save_it_against_json():
    Path("orders.csv").write_text('\ufeff"k",note,,\r\na,x,,\r\n\r\nz\r\n,y,,,\r\n', encoding="utf-8")
    Path("products.json").write_text(json.dumps([{"k": "a"}]))
    orders, received = CSV(path=Path("orders.csv")), []
    key = ForeignKey(orders, JSON(path=Path("products.json")), on="k", name="fk", on_orphans="quarantine")
    run(passing_on(orders, IO(), received), checks=key)
    assert received == [[['\ufeff"k"', "note", "", ""], ["a", "x", "", ""]]]
    assert saved_orphans("fk").select("k", "_row", "_reason").rows() == [("z", 2, "no such key"), (None, 3, "null key")]


@pytest.mark.parametrize("child", [[["k"], ["a"], ["z"]], [("k",), ("a",), ("z",)], [{"k": "a"}, {"k": "z"}]])
def test_a_repair_keeps_the_very_same_rows_and_edits_none(child):
    before = repr(child)
    repaired = check(child, PARENT, on="k", on_orphans="unknown", unknown_key="?").repaired_child
    assert type(repaired) is list
    assert repaired[-2] is child[-2]
    assert repr(repaired) == before.replace("z", "?")
    assert repr(child) == before


def test_the_unknown_member_has_every_column():
    options = {"on": "k", "on_orphans": "unknown", "unknown_key": "?"}
    assert check(PARENT, [["n", "k"], ["1", "a"]], **options).repaired_parent[-1] == ["", "?"]
    assert check(PARENT, [{"n": 1, "k": "a"}], **options).repaired_parent[-1] == {"n": None, "k": "?"}


@pytest.mark.parametrize(
    ("child", "said"), [([["k"], ["a", "b"]], "row 1 has more cells"), ([{"k": "a"}, "a"], "row 2 is a str")]
)
def test_rows_that_do_not_fit_are_named(child, said):
    assert said in check(child, PARENT, on="k").error


def test_a_missing_key_and_empty_text_are_null():
    assert check([{"n": 1}, {"k": ""}, {"k": None}, {"k": "a"}], PARENT, on="k", nulls="allow").null_count == 3


@pytest.mark.parametrize(
    ("child", "parent", "rows"),
    [
        ([1, "a", True, 1.5], ["1", "a"], [3, 4]),
        ([2**53 + 1, 0.5], [2**53], [1, 2]),
        ([2**70, 2**70 + 1], [2**70], [2]),
        ([date(2026, 1, 1), datetime(2026, 1, 1, 12)], [date(2026, 1, 1)], [2]),
    ],
)
def test_mixed_values_are_not_rounded_into_a_match(child, parent, rows):
    result = check([{"k": key} for key in child], [{"k": key} for key in parent], on="k")
    assert [row["_row"] for row in result.orphans] == rows


def test_an_empty_list_is_an_empty_table():
    assert check([], PARENT, on="k", where="n > 1").status == "warn"
    assert check(PARENT, [], on="k").orphan_count == 1


def test_a_list_of_lists_of_rows_is_several_parents():
    assert check([["k"], ["a"], ["b"], ["z"]], [[], PARENT, [{"k": "b"}]], on="k").orphan_sample == [{"k": "z"}]


def test_validate_gives_the_rows_as_they_were():
    assert validate_referential_integrity([["k", "n"], ["z", "1"]], PARENT) == [["k", "n"], ["z", "1"]]


def test_an_iterator_is_refused_unconsumed():
    rows = iter(PARENT)
    with pytest.raises(DeclarationError, match="parent is a list_iterator"):
        check(PARENT, rows, on="k")
    assert list(rows) == PARENT


def test_dicts_come_back_from_the_backlog_exactly():
    owed = [{"n": 1, "k": "y", "odd": {"a": [1, "b"]}}, {"k": "z", "n": 1.0, "odd": Decimal("1.10"), "day": date.max}]
    parent = [*PARENT, ["y"], ["z"], ["b"]]
    load([{"k": "a"}, *owed], PARENT, "d1", replay=True)
    today = [{"k": "a", "n": 2, "odd": None, "new": ""}, {"k": "b"}]
    assert repr(load(today, parent, "d2", replay=True)[1]) == repr([*today, *owed])
    assert load([{"k": "a"}, *owed], parent, "d1", replay=True)[1] == [{"k": "a"}]
    assert repr(encoding_of([]).appended(encoding_of(owed).storable())) == repr(owed)


@pytest.mark.parametrize("fold", [0, 1])
def test_times_in_a_named_zone_come_back_from_the_backlog_exactly(fold):
    # The clocks go back that night, so this time happens twice.
    owed = {"k": "z", "at": datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Amsterdam"), fold=fold)}
    load([{**owed, "k": "a"}, owed], PARENT, "d1", replay=True)
    today = {"k": "a", "at": datetime(2026, 10, 26, tzinfo=ZoneInfo("Europe/Amsterdam"))}
    assert repr(load([today], [*PARENT, ["z"]], "d2", replay=True)[1]) == repr([today, owed])


def test_replayed_cells_go_under_todays_header():
    load([["k", "n", "m"], ["z", "007"]], PARENT, "d1", replay=True)
    assert load([["m", "n", "k"]], [["k"], ["z"]], "d2", replay=True)[1] == [["m", "n", "k"], ["", "007", "z"]]


def test_a_row_that_cannot_be_stored_stops_the_run():
    with pytest.raises(DeclarationError, match="cannot be stored exactly"):
        load([{"k": "z", "odd": {1, 2}}], PARENT, "d1")


def test_the_header_and_blank_lines_are_not_counted_as_rows():
    assert check([["k"], ["a"], [], ["z"]], PARENT, on="k").total_child_rows == 2


def test_dicts_whose_keys_were_renamed_stay_owed():
    owed = encoding_of([{"k": "z", "amount": 5}]).storable()
    with pytest.raises(SchemaMismatchError, match="the column amount is gone, and total is new"):
        encoding_of([{"k": "a", "total": 1}]).appended(owed)


class Row:
    """Behaves as the class of that name in google-cloud-bigquery, which is too large to install for one test."""

    __module__ = "google.cloud.bigquery.table"

    def __init__(self, values, field_to_index):
        self._values, self._places = values, field_to_index

    def keys(self):
        return self._places.keys()

    def items(self):
        return ((key, self[key]) for key in self._places)

    def get(self, key, default=None):
        return self[key] if key in self._places else default

    def __getitem__(self, key):
        return self._values[self._places[key] if isinstance(key, str) else key]


def test_bigquery_rows_are_checked_repaired_and_replayed():
    def rows(*values):
        return [Row(each, {"k": 0, "n": 1}) for each in values]

    child = rows(("a", 1), ("z", 2**63 - 1))
    result = check(child, rows(("a", 0)), on="k", on_orphans="unknown", unknown_key="?")
    assert [tuple(row) for row in result.orphans] == [("z", 2**63 - 1, 2, "no such key")]
    assert [tuple(row) for row in result.repaired_child] == [("a", 1), ("?", 2**63 - 1)]
    assert tuple(result.repaired_parent[-1]) == ("?", None)
    load(child, PARENT, "d1", replay=True)
    _, received = load(rows(("a", 3)), [*PARENT, ["z"]], "d2", replay=True)
    assert [tuple(row) for row in received] == [("a", 3), ("z", 2**63 - 1)]

"""A partition's name is a time and a series, and an output is its location without them."""

import pytest

from ordeq_integrity.identity.partition import Partition


@pytest.mark.parametrize(
    ("name", "series", "month"),
    [
        *(
            (name, "*", "2026-12")
            for name in ("2026-12-03", "2026-12-3", "2026/12/3", "20261203", "2026-12", "2026.12.03")
        ),
        *(
            (name, "*", "2026-12")
            for name in ("2026-12-03T07", "2026-12-03 7:30:00.5", "202612030730", "2026-12-03_0730")
        ),
        ("2026-12-03T02:00:00-05:00", "*", "2026-12"),
        ("2026年12月3日", "*日", "2026-12"),
        ("year=2026/month=12/day=3/hour=7", "year=*", "2026-12"),
        ("2026-12-03/nl", "*/nl", "2026-12"),
        ("nl_2026-1-3", "nl_*", "2026-01"),
        ("2026-12-03/shop12", "*/shop12", "2026-12"),
        *((f"2026-12-03/{tenant}", f"*/{tenant}", "2026-12") for tenant in ("t1", "h2", "1075", "101")),
        ("2026-12/shop1", "*/shop1", "2026-12"),
        ("shop1/2026-12-03", "shop1/*", "2026-12"),
        ("scheduled__2026-12-03T00:00:00+00:00", "scheduled__*", "2026-12"),
        ("2026-W05", "*", None),
        ("2026W5/nl", "*/nl", None),
        ("2026-Q1", "*", None),
        *((name, "", None) for name in ("batch-200104", "20010499", "202612", "2026", "mon", "12-03", "03-12-2026_10")),
        ("2026-02-30", "", None),
    ],
)
def test_a_name_has_a_series_and_perhaps_a_month(name, series, month):
    assert (Partition(name).series, Partition(name).month) == (series, month)


@pytest.mark.parametrize(
    "names",
    [
        ["2026-9-30", "2026-10-2", "2026-10-10", "20261011", "2027-1-1"],
        [
            "2026-12-03",
            "2026-12-03T9",
            "2026-12-03T10",
            "2026-12-03T10:5",
            "2026-12-03T10:10:00.25",
            "2026-12-03T10:10:00.3",
        ],
        ["2026-10-25T02:30:00+02:00", "2026-10-25T02:00:00+01:00", "2026-10-25T01:30:00Z"],
        ["2026-W9", "2026-W10", "2026-W53", "2027-W01"],
        ["2026-Q1", "2026-Q4", "2027-Q1"],
    ],
)
def test_times_are_ordered_by_their_value(names):
    times = [Partition(name).sortable_time for name in names]
    assert times == sorted(set(times))


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (("mon", "/out/sales_mon.csv"), ("tue", "/out/sales_tue.csv"), True),
        (("Mon", "db#sales_mon"), ("Tue", "db#sales_tue"), True),
        (("7", "/day7.csv"), ("8", "/day8.csv"), True),
        (("2026-12-31", "/2026/12/sales_20261231"), ("2027-01-01", "/2027/01/sales_20270101"), True),
        (("2026-12-31", "/year=2026/month=12/shop=nl/day=31"), ("2027-1-1", "/year=2027/month=1/shop=nl/day=1"), True),
        (("2026-12-31", "/sales_2026-12.csv"), ("2027-01-01", "/sales_2027-01.csv"), True),
        (("2026-12-06", "/2026-W49/06-12-2026.csv"), ("2026-12-07", "/2026-W50/07-12-2026.csv"), True),
        (("2026-12-03T23:00", "/2026-12-03/23.csv"), ("2026-12-04T00:00", "/2026-12-04/00.csv"), True),
        (("2026-12-01", "/2026-12-01/out_2026-12-01"), ("2026-12-02", "/2026-12-01/out_2026-12-02"), True),
        (("2026-12-01/nl", "/nl/2026-12-01"), ("2026-12-02/nl", "/nl/2026-12-02"), True),
        (("2026-12-01/nl", "/2026-12-01/nl"), ("2026-12-01/lu", "/2026-12-01/lu"), False),
        (("2026-12-01", "/tenant1/sales"), ("2026-12-02", "/tenant2/sales"), False),
        (("2026-12-01", "/2026-12-01/tenant1"), ("2026-12-02", "/2026-12-02/tenant2"), False),
        (("2026-12-01", "/sales_2026-12-01"), ("2026-12-02", "/sales_2026-12-03"), False),
        (("2026-12-01", "/old/sales_2026-12-01"), ("2026-12-02", "/new/sales_2026-12-02"), False),
        (("1", "/sales_12"), ("2", "/sales_22"), False),
    ],
)
def test_locations_may_differ_only_where_the_partitions_do(one, other, is_same):
    for (name, location), (other_name, other_location) in [(one, other), (other, one)]:
        assert Partition(name).is_same_place(location, Partition(other_name), other_location) == is_same

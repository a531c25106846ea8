"""Filters, several parents, lists, time and cardinality, on every engine."""

import random
from datetime import UTC, date, datetime, timedelta

import narwhals as nw
import polars as pl
import pytest

from ordeq_integrity import DeclarationError, check
from ordeq_integrity.result.message import describe
from support import oracle
from support.effort import cases
from support.engines import to_polars

VERSIONED = {"on": "k", "at": "at", "valid_between": ("start", "end")}


@pytest.mark.parametrize("where", [nw.col("firm") == "a", "firm = 'a'"])
def test_where_filters_the_child_only(engine, where):
    child = engine(k=[8, 1, 9, 7], firm=["b", "a", "a", None])
    result = check(child, engine(k=[1], firm=["b"]), on="k", where=where)
    assert (result.total_child_rows, result.orphan_sample) == (2, [{"k": 9}])
    assert not engine.has_order or engine.column(result.orphans, "_row") == [3]


def test_parent_where_chooses_the_parents_that_count(engine):
    parent = engine(k=[1, 1, 2], live=[True, False, False])
    result = check(engine(k=[1, 2]), parent, on="k", parent_where=nw.col("live"))
    assert (result.orphan_sample, result.duplicate_parent_keys) == ([{"k": 2}], 0)


def test_a_key_may_be_in_either_parent(engine):
    result = check(engine(k=["x", "7", "z"]), [engine(k=[7]), engine(k=["x", "7"])], on="k")
    assert (result.orphan_sample, result.duplicate_parent_keys) == ([{"k": "z"}], 0)


def test_every_element_of_a_list_must_exist(engine):
    result = check(engine(k=[[1, 9, 9], [1], [], None, [1, None]]), engine(k=[1]), on="k", nulls="allow")
    assert (result.orphan_count, result.orphan_sample, result.orphan_sample_rows) == (1, [{"k": 9}], [1])
    assert result.null_count == 2
    assert engine.column(result.orphans, "k") == [[1, 9, 9]]


def test_a_key_must_be_valid_at_the_time(engine):
    days = [date(2026, 1, 15), date(2026, 2, 1), date(2026, 3, 1), date(2026, 2, 1), date(2030, 1, 1)]
    child = engine(id=[1, 2, 3, 4, 5], k=[1, 1, 1, 9, 1], at=days)
    parent = engine(k=[1, 1], start=[datetime(2026, 2, 1), datetime(2026, 4, 1)], end=[datetime(2026, 3, 1), None])
    result = check(child, parent, **VERSIONED)
    reasons = dict(to_polars(result.orphans).select("id", "_reason").rows())
    assert reasons == {1: "not valid at that time", 3: "not valid at that time", 4: "no such key"}
    assert result.duplicate_parent_keys == 0


def test_overlapping_versions_are_duplicates(engine):
    parent = engine(k=[1, 1, 2, 2], start=[0, 5, 0, 10], end=[10, 6, 10, None])
    result = check(engine(k=[1], at=[8]), parent, **VERSIONED)
    assert (result.status, result.orphan_count, result.duplicate_sample) == ("fail", 0, [{"k": 1}])


@pytest.mark.parametrize("unit", ["us", "ns"])
def test_times_in_nanoseconds_meet_an_end_in_the_year_9999(unit):
    child = pl.DataFrame({"k": [1], "at": pl.Series([datetime(2026, 1, 1)], dtype=pl.Datetime("ns"))})
    parent = pl.DataFrame({"k": [1], "start": [datetime(2020, 1, 1)], "end": [datetime(9999, 12, 31)]})
    assert check(child, parent.cast({"start": pl.Datetime(unit)}), **VERSIONED).status == "pass"


def test_times_in_text_must_be_iso():
    parent = pl.DataFrame({"k": [1], "start": ["2026-02-01"], "end": [None]})
    child = pl.DataFrame({"k": [1, 1], "at": ["2026-01-31 23:59:59.5", "2026-02-01T00:00"]})
    assert check(child, parent, **VERSIONED).orphans["_row"].to_list() == [1]
    with pytest.raises(DeclarationError, match=r'child.at holds "01/02/2026"; times in text must be in ISO'):
        check(pl.DataFrame({"k": [1], "at": ["01/02/2026"]}), parent, **VERSIONED)
    with pytest.raises(DeclarationError, match="cannot be compared"):
        check(pl.DataFrame({"k": [1], "at": ["2026-02-01T00:00:00+01:00"]}), parent, **VERSIONED)


@pytest.mark.parametrize("zone", [UTC, None])
def test_only_young_orphans_are_pending(engine, zone):
    now = datetime.now(UTC).replace(tzinfo=zone)
    times = [now - timedelta(minutes=1), now - timedelta(hours=2), None, now + timedelta(days=400)]
    options = {"on": "k", "at": "at", "grace": timedelta(minutes=30)}
    result = check(engine(k=[6, 7, 8, 9], at=times), engine(k=[1]), **options)
    assert (result.status, result.pending_count, result.orphan_count) == ("fail", 1, 3)
    assert result.pending_sample == [{"k": 6}]
    young = check(engine(k=[6], at=times[:1]), engine(k=[1]), **options)
    assert (young.status, young.orphan_count, engine.column(young.orphans, "_reason")) == ("warn", 0, ["pending"])


def test_cardinality_counts_childless_parents_and_no_orphans(engine):
    child = engine(k=[1, 1, 1, 2, 9, 9, 9, None])
    result = check(child, engine(k=[1, 2, 3]), on="k", min_child_count=1, max_child_count=2, max_orphan_count=4)
    assert (result.status, result.parents_below_min, result.parents_above_max) == ("fail", 1, 1)
    assert result.cardinality_sample == [{"k": 1, "_child_count": 3}, {"k": 3, "_child_count": 0}]


def test_a_bound_that_is_not_given_has_no_count():
    result = check(pl.DataFrame({"k": [1]}), pl.DataFrame({"k": [1, 2]}), on="k", max_child_count=1)
    assert (result.status, result.parents_below_min, result.parents_above_max) == ("pass", None, 0)


def random_case(seed):
    draw, now = random.Random(seed), datetime.now(UTC).replace(tzinfo=None)
    on = draw.choice([["k"], ["k"], ["k", "j"]])
    is_list, timed, graced, filtered, parent_filtered, bounded = (draw.random() < 0.4 for _ in range(6))

    def key():
        return draw.choice([None, 1, 1, 2, 2, 3, 4])

    def time():
        return draw.choice([None, *(now - timedelta(hours=hours) for hours in range(1, 7))])

    def table(rows, times, listed=False):
        schema = {"k": pl.List(pl.Int64) if listed else pl.Int64, "j": pl.String, "use": pl.Boolean}
        records = [
            {
                "k": draw.choice([None, *([key() for _ in range(size)] for size in range(4))]) if listed else key(),
                "j": draw.choice([None, "a", "a", "b"]),
                "use": draw.choice([True, True, False, None]),
            }
            | {name: time() for name in times}
            for _ in range(rows)
        ]
        return pl.DataFrame(records, schema=schema | dict.fromkeys(times, pl.Datetime("us"))).with_row_index("id", 1)

    child = table(draw.randrange(12), ["at"], is_list).cast({"id": pl.Int64})
    parents = [table(draw.randrange(8), ["start", "end"]).drop("id") for _ in range(draw.choice([1, 1, 2]))]
    nulls = draw.choice(["allow", "full", "fail"])
    options = {"on": on, "nulls": nulls, "on_orphans": "quarantine", "max_orphan_percent": 100}
    options |= {"duplicate_parents": "warn"}
    options |= {"at": "at", "valid_between": ("start", "end")} if timed else {}
    options |= {"at": "at", "grace": timedelta(hours=2.5)} if graced else {}
    options |= {"where": nw.col("use")} if filtered else {}
    options |= {"parent_where": nw.col("use")} if parent_filtered else {}
    options |= {"min_child_count": 1, "max_child_count": 2} if bounded else {}
    expected = oracle.expected(
        *(child.to_dicts(), [parent.to_dicts() for parent in parents], on),
        nulls=nulls,
        where=filtered and "use",
        parent_where=parent_filtered and "use",
        timed=timed,
        young=graced and (lambda at: at is not None and now - at < timedelta(hours=2.5)),
        bounds=(1, 2) if bounded else None,
    )
    return child, parents, options, expected


def test_combinations_of_options_agree_with_plain_python(engine):
    seeds = {"duckdb": cases(8, 40), "arrow": cases(8, 30), "dicts": cases(12, 60), "ibis-duckdb": cases(2, 4)}
    seeds["spark"] = cases(1, 8)
    for seed in range(seeds.get(engine.name, cases(15, 120) if engine.has_order else cases(3, 8))):
        child, parents, options, (reasons, counts) = random_case(seed)
        if child["k"].dtype == pl.List and not engine.has_nested_types:
            continue
        if engine.name == "dicts" and not all(each["use"].count() for each in (child, *parents)):
            continue  # Dicts have no columns or types but those that their values show.
        result = check(engine(child), [engine(parent) for parent in parents], **options)
        assert result.error is None, (seed, options)
        assert dict(to_polars(result.orphans).select("id", "_reason").rows()) == reasons, (seed, options)
        if engine.name == "pandas" and options["nulls"] != "fail":
            # There, repeated null keys may count too.
            assert result.duplicate_parent_keys >= counts.pop("duplicate_parent_keys"), (seed, options)
        assert {name: getattr(result, name) for name in counts} == counts, (seed, options)
        if result.status != "fail":
            kept = [number for number in child["id"] if number not in reasons]
            assert engine.column(result.repaired_child, "id") == kept, (seed, options)


@pytest.mark.parametrize(
    "times",
    [[1, 5, 6], [date(2026, 1, day) for day in (1, 5, 6)], [datetime(2026, 1, 1, 0, 0, 0, n) for n in (1, 5, 6)]],
)
def test_a_version_can_include_its_end(engine, times):
    child, parent = engine(id=[1, 2, 3], k=[1, 1, 1], at=times), engine(k=[1], start=times[:1], end=times[1:2])
    assert engine.column(check(child, parent, **VERSIONED).orphans, "id") == [2, 3]
    assert engine.column(check(child, parent, closed="both", **VERSIONED).orphans, "id") == [3]


def test_versions_that_include_their_end_overlap_where_they_touch():
    parent = pl.DataFrame({"k": 1, "start": [0, 5], "end": [5, 2**63 - 1]})
    result = check(pl.DataFrame({"k": [1], "at": [7]}), parent, closed="both", **VERSIONED)
    assert (result.orphan_count, result.duplicate_parent_keys) == (0, 1)


def test_text_that_is_a_date_filters_a_date_column(engine):
    child = engine(k=[8, 9], day=[date(2026, 12, 30), date(2026, 12, 31)])
    assert check(child, engine(k=[1]), on="k", where="day = '2026-12-31'").orphan_sample == [{"k": 9}]


def test_a_measure_says_what_is_at_stake(engine):
    result = check(engine(k=[1, 9, 1], amount=[314.3, 4.2, None]), engine(k=[1]), on="k", measure="amount")
    assert (result.orphan_measure, result.total_measure) == pytest.approx((4.2, 318.5))
    assert "has no parent, amount 4.20 of 318.50" in describe(result)
    assert check(engine(k=[1], amount=[3]), engine(k=[1]), on="k", measure="amount").orphan_measure == 0


def test_an_expression_is_a_key_and_saved_rows_stay_as_they_were(engine):
    child, parent = engine(code=[" a", "z "]), engine(k=["A"])
    on, parent_on = nw.col("code").str.replace_all(" ", "", literal=True), nw.col("k").str.to_lowercase()
    result = check(child, parent, on=on, parent_on=parent_on, on_orphans="quarantine")
    assert [list(key.values()) for key in result.orphan_sample] == [["z"]]
    assert engine.column(result.orphans, "code") == ["z "]
    assert to_polars(result.repaired_child).to_dicts() == [{"code": " a"}]


VISIT = pl.DataFrame({"k": [1], "since": [date(2026, 3, 1)], "until": [date(2026, 3, 2)]})
READINGS = pl.DataFrame({"k": 1, "at": [datetime(2026, 3, 2, 9), datetime(2026, 3, 2, 23, 59), datetime(2026, 3, 3)]})


@pytest.mark.parametrize(("closed", "orphans"), [("both", 1), ("left", 3)])
def test_an_included_end_that_is_a_date_lasts_all_day(engine, closed, orphans):
    options = {"on": "k", "at": "at", "valid_between": ("since", "until"), "closed": closed}
    # Polars would give pandas datetimes.
    visit = VISIT.to_pandas(date_as_object=True) if engine.name == "pandas" else engine(VISIT)
    assert check(engine(READINGS), visit, **options).orphan_count == orphans
    assert check(READINGS, VISIT.cast({pl.Date: pl.String}), **options).orphan_count == orphans

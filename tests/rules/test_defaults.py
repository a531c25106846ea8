"""With default options, a key that passes joins to its parent with no row lost or multiplied."""

import random
import re
from datetime import UTC, datetime, timedelta

import duckdb
import narwhals as nw
import polars as pl
import pytest

from ordeq_integrity import DeclarationError, ForeignKey, IntegrityError, check, validate_referential_integrity
from ordeq_integrity.result.message import describe
from support.effort import cases
from support.engines import to_polars


def frame(keys):
    return pl.DataFrame({"k": keys}, schema={"k": pl.String})


def random_tables(seed):
    draw = random.Random(seed)
    on, bad = draw.choice([["k"], ["k", "j"]]), draw.choice([0, 0, 0.1, 0.3])
    keys = draw.sample([(k, j) for k in range(6) for j in ("ab" if len(on) > 1 else "a")], draw.randint(1, 6))
    odd = [(None, "a"), (9, "a"), (0, None), (None, None)]
    parents = keys + [draw.choice([*keys, *odd]) for _ in range(draw.random() < bad * 2)]
    children = [draw.choice(odd if draw.random() < bad else keys) for _ in range(draw.randint(1, 12))]
    child, parent = (pl.DataFrame(rows, {"k": pl.Int64, "j": pl.String}, orient="row") for rows in (children, parents))
    return child.with_columns(id=pl.int_range(pl.len())), parent.select(on), on


def test_a_pass_joins_exactly_and_a_repair_accounts_for_every_row(engine):
    statuses = set()
    for seed in range(cases(8, 60) if engine.has_order else cases(3, 8)):
        child, parent, on = random_tables(seed)
        ids = child["id"].to_list()
        result = check(engine(child), engine(parent), on=on)
        statuses.add(result.status)
        if result.status != "fail":
            assert sorted(child.join(parent, on=on)["id"]) == ids, seed
        for repair in ({"on_orphans": "quarantine"}, {"on_orphans": "unknown", "unknown_key": (-1, "?")[: len(on)]}):
            if (result := check(engine(child), engine(parent), on=on, **repair)).status != "fail":
                kept = to_polars(result.repaired_child)
                # An empty list of rows has no columns.
                joined = kept.join(to_polars(result.repaired_parent), on=on)["id"] if kept.height else []
                set_aside = to_polars(result.orphans)["id"] if "unknown_key" not in repair else []
                assert sorted([*joined, *set_aside]) == ids, seed
    assert statuses == {"pass", "fail"}


@pytest.mark.parametrize(
    ("child", "parent", "options", "said"),
    [
        (["A", "B"], ["A", "A", "B"], {}, r'would multiply rows in a join: "A".*duplicate_parents="warn"'),
        ([None, None], ["A"], {}, r'2 of 2 rows \(100%\) have a null key, and would drop out.*\n.*nulls="allow"'),
        (["A", "B", None], [], {"on_orphans": "quarantine", "nulls": "allow"}, "every row.*max_orphan_percent=100"),
        (["X"] * 99 + ["A"], ["A"], {"on_orphans": "quarantine"}, "more than half.*max_orphan_percent=100"),
    ],
)
def test_a_failure_says_what_would_happen_and_what_allows_it(child, parent, options, said):
    with pytest.raises(IntegrityError, match=said):
        check(frame(child), frame(parent), on="k", **options).raise_for_status()


@pytest.mark.parametrize(
    ("keys", "in_use", "said"),
    [
        ([3, 1], 0, "2 duplicate parent keys that no row uses yet"),
        ([3, 2, 2], 1, "2 duplicate parent keys, of which 1 would multiply rows"),
    ],
)
def test_duplicates_fail_and_say_how_many_are_in_use(engine, keys, in_use, said):
    result = check(engine(k=keys), engine(k=["2", "2", "3", "4", "4", "1"]), on="k")
    assert (result.status, result.duplicate_keys_in_use) == ("fail", in_use)
    assert said in describe(result)


def test_null_keys_and_unknown_keys_are_told_apart():
    message = describe(check(frame(["A", "X", None, None]), frame(["A"]), on="k"))
    assert "1 of 4 rows (25%) has no parent" in message
    assert "2 of 4 rows (50%) have a null key" in message
    assert "exclude them with where=" in message
    assert "null (" not in message


@pytest.mark.parametrize(("orphans", "rows", "status"), [(10, 11, "warn"), (11, 21, "fail"), (11, 22, "warn")])
def test_a_repair_with_no_limit_takes_half_the_rows_or_ten(orphans, rows, status):
    child = frame(["X"] * orphans + ["A"] * (rows - orphans) + [None] * 50)
    assert check(child, frame(["A"]), on="k", nulls="allow", on_orphans="quarantine").status == status


def test_grace_with_no_limit_takes_no_more():
    child = frame(["X"] * 11 + ["A"]).with_columns(at=datetime.now(UTC))
    options = {"on": "k", "at": "at", "grace": timedelta(hours=1)}
    assert check(child, frame(["A"]), **options).takes_most_rows
    assert check(child, frame(["A"]), max_orphan_percent=100, **options).status == "warn"


@pytest.mark.parametrize(("keys", "said"), [([], "the table is empty"), (["A"], "where left none")])
def test_checking_no_row_warns_and_says_why(engine, keys, said):
    result = check(engine(frame(keys)), engine(frame(["A"])), on="k", where="k = 'B'")
    assert result.status == "warn"
    assert said in describe(result)


def test_allowed_duplicates_go_unmentioned():
    assert "multiply" not in describe(check(frame(["A"]), frame(["A", "A"]), on="k", duplicate_parents="allow"))


def test_validate_gives_rows_with_null_keys_and_raises_on_duplicates():
    assert validate_referential_integrity(frame(["A", None]), frame(["A"])).rows() == [(None,)]
    assert validate_referential_integrity(frame(["A", None]), frame(["A"]), nulls="allow").is_empty()
    with pytest.raises(IntegrityError, match="multiply"):
        validate_referential_integrity(frame(["A"]), frame(["A", "A"]))


@pytest.mark.parametrize("declare", [ForeignKey, check])
def test_a_misspelt_option_names_the_nearest(declare):
    with pytest.raises(DeclarationError, match="no option max_orphans; did you mean max_orphan_count"):
        declare(frame([]), frame([]), on="k", max_orphans=1)


@pytest.mark.parametrize("collated", ["child", "parent"])
def test_duckdb_compares_under_its_collation_as_the_users_join_does(collated):
    database = duckdb.connect()
    for name, key in {"child": "AB", "parent": "ab"}.items():
        database.sql(f"create table {name} (k varchar {'collate nocase' * (name == collated)})")
        database.sql(f"insert into {name} values ('{key}')")
    assert check(database.table("child"), database.table("parent"), on="k").status == "pass"
    database.sql("insert into parent values ('Ab')")
    assert check(database.table("child"), database.table("parent"), on="k").duplicate_parent_keys == 1


@pytest.mark.parametrize("mistake", [{"where": "z > 1"}, {"parent_where": "z > 1"}, {"where": "sum(k) > 1"}])
def test_a_mistake_is_told_without_internal_column_names(engine, mistake):
    with pytest.raises(DeclarationError) as caught:
        check(engine(k=[1], n=[2]), engine(k=[1], n=[2]), on="k", **mistake).raise_for_status()
    assert not re.search(r"__integrity|\bc\d\b", str(caught.value))


def test_a_hint_that_cannot_be_computed_changes_no_verdict():
    database = duckdb.connect()
    database.sql("create table parent as select 1 k, 'x' note")
    parent = database.sql("select k, note::int broken from parent")
    assert check(database.sql("select 9 k"), parent, on="k", on_orphans="warn").status == "warn"


@pytest.mark.parametrize("setting", ["enable_external_access", "python_enable_replacements"])
@pytest.mark.parametrize("parent_is_polars", [False, True])
def test_a_locked_down_duckdb_gives_its_orphans(setting, parent_is_polars):
    database = duckdb.connect()
    database.sql(f"set {setting} = false")
    parent = pl.DataFrame({"k": [1]}) if parent_is_polars else database.sql("select 1 k")
    result = check(
        database.sql("select unnest([1, 9]) k, date '2026-01-01' d"), parent, on="k", on_orphans="quarantine"
    )
    assert [row[0] for row in result.orphans.fetchall()] == [9]
    assert [row[0] for row in result.repaired_child.fetchall()] == [1]


@pytest.mark.spark
def test_spark_without_checkpoints_gives_its_orphans(spark, monkeypatch):
    from pyspark.errors import PySparkNotImplementedError

    def refuse(*_, **__):
        raise PySparkNotImplementedError("not on this cluster")

    monkeypatch.setattr(type(spark.range(1)), "localCheckpoint", refuse)
    result = check(spark.range(3), spark.range(2), on="id")
    assert [row.id for row in result.orphans.collect()] == [2]


@pytest.mark.parametrize("where", ["status != 'refunded'", nw.col("status") != "refunded"], ids=type)
def test_rows_for_which_where_is_null_are_counted_and_warn(engine, where):
    lines = pl.DataFrame({"k": ["A", "X", "Y", "Z"], "status": ["paid", None, None, "refunded"]})
    result = check(engine(lines), engine(frame(["A"])), on="k", where=where)
    assert (result.status, result.total_child_rows, result.where_null_count) == ("warn", 1, 2)
    assert "2 rows not checked, because where gives null" in describe(result)


@pytest.mark.parametrize(
    ("countries", "said"), [(["nl", "be", "nl"], 'key 1 differ in "country".'), (["nl", "nl", "be"], "are identical")]
)
def test_the_hint_says_how_duplicate_parents_differ(engine, countries, said):
    parent = pl.DataFrame({"country": countries, "k": [1, 1, 2], "price": 5})
    (hint,) = check(engine(parent.head(1)), engine(parent), on="k").hints
    assert said in hint

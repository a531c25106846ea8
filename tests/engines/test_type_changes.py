"""Stored rows join today's table only with the very values that they had, and today's values never change."""

from datetime import UTC, date, datetime
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID, uuid4

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ordeq_integrity import DeclarationError
from ordeq_integrity.backlog.encoding import encoding_of
from ordeq_integrity.backlog.encoding.type_changes import SchemaMismatchError
from ordeq_integrity.measure import tables
from ordeq_integrity.store.folder import ResultsFolder
from support.engines import Engine, to_polars

BIG = 2**53 + 1
NOON = datetime(2026, 1, 1, 12)


def stored(rows):
    """Write rows as the backlog does, and read them back."""
    table, files = encoding_of(encoding_of(rows).storable()), ResultsFolder("results").files
    name = f"backlog/{uuid4()}.parquet"
    table.write_parquet(files, name)
    return tables.adapter_of(table.read_parquet(files, [name]))


def appended(today, owed):
    return encoding_of(today).appended(stored(owed))


def row(number, values):
    return pl.DataFrame({"id": [number], **values})


def null(dtype):
    return pl.Series([None], dtype=dtype)


# The owed value, and today's.
FITTING = {
    "wider_integer": (pl.Series([1], dtype=pl.Int32), [BIG]),
    "narrower_integer": ([BIG], pl.Series([1], dtype=pl.Int32)),
    "whole_float": ([2.0], [BIG]),
    "now_float": ([2], [1.5]),
    "now_integer": ([1.5], [2]),
    "decimals": (
        pl.Series([Decimal("1.25")], dtype=pl.Decimal(3, 2)),
        pl.Series([Decimal("100.5")], dtype=pl.Decimal(4, 1)),
    ),
    "was_empty": (null(pl.String), [BIG]),
    "was_empty_number": (null(pl.Float64), [date(2026, 1, 1)]),
    "is_empty": ([BIG], null(pl.Float64)),
    "is_empty_boolean": ([1], null(pl.Boolean)),
    "is_empty_time": ([1_767_268_800], null(pl.Datetime("us"))),
    "is_empty_text": ([NOON], null(pl.String)),
}
CHANGED = {
    "epoch seconds to a datetime": ([1_767_268_800], [NOON]),
    "1 to a boolean": ([1], [False]),
    "a naive time to one with a zone": ([NOON], [NOON.replace(tzinfo=UTC)]),
    "a fraction beside a large integer": ([1.5], [BIG]),
    "a large integer beside a fraction": ([BIG], [1.5]),
    "a number to text": ([7], ["7"]),
    "text to a number": (["7"], [7]),
    "a decimal to a float": ([Decimal("0.1")], [0.1]),
}


# So that `make test` stores and reads back rows on each engine.
@pytest.mark.all_engines
def test_a_type_of_the_same_kind_or_an_empty_column_keeps_every_value(engine):
    owed, today = (row(side, {name: pair[side] for name, pair in FITTING.items()}) for side in (0, 1))
    both = appended(engine(today), engine(owed.select(reversed(owed.columns))))
    first, second = sorted(both if isinstance(both, list) else to_polars(both).to_dicts(), key=lambda each: each["id"])
    assert [first, second] == owed.to_dicts() + today.to_dicts()
    assert first["is_empty_boolean"] is not True


@pytest.mark.parametrize("change", CHANGED)
def test_any_other_change_of_type_is_refused_by_name(engine, change):
    owed, today = (engine(row(1, {"odd": values})) for values in CHANGED[change])
    with pytest.raises(SchemaMismatchError, match=r"^the column odd was \w.*, and is now \w"):
        appended(today, owed)
    with pytest.raises(SchemaMismatchError, match="the column odd was"):
        encoding_of(today).comparable(stored(owed))


def test_a_new_column_is_null_and_a_missing_one_is_named(engine):
    narrow, wide = engine(id=[1]), engine(id=[1], amount=[5])
    assert set(to_polars(appended(wide, narrow)).rows()) == {(1, 5), (1, None)}
    with pytest.raises(SchemaMismatchError, match=r"^the column amount is gone$"):
        appended(narrow, wide)


def test_some_columns_are_fetched_exactly(engine):
    table = pl.DataFrame({"id": [2**63 - 1, None, -BIG], "note": "x", "code": ["007", "é ", None]})
    table = table.with_columns(version=pl.Series([NOON.replace(microsecond=1), NOON, None]))
    rows = tables.adapter_of(engine(table)).open([0, 2, 3], {}, None, numbered=False).select("c0", "c2", "c3")
    assert set(tables.fetch(rows).rows()) == set(table.drop("note").rows())


@pytest.mark.parametrize(
    ("owed", "today"),
    [
        ("'abc'", "uuid()"),
        ("upper(uuid '0000000a-0000-0000-0000-000000000000'::text)", "uuid()"),
        ("'24 hours 1 s'", "interval 1 day"),
        ("'007'", "1::hugeint"),
        ("1::hugeint", "'1'"),
        ("timestamp_ms '2026-01-01 00:00:00.5'", "timestamp_s '2026-01-01'"),
        ("'c'::enum('c')", "'a'::enum('a', 'b')"),
        ("date '2026-01-01'", "timestamp '2026-01-01'"),
        ("[1]", "[true]"),
        ("{'at': 1}", "{'at': date '2026-01-01'}"),
    ],
)
def test_duckdbs_own_types_take_no_other_values(owed, today):
    database = duckdb.connect()
    with pytest.raises(SchemaMismatchError, match="the column odd was"):
        appended(*(database.sql(f"select time '12:00' t, {value} odd, interval 1 day i") for value in (today, owed)))


@pytest.mark.parametrize(
    ("owed", "today"),
    [
        ("1", f"{2**127 - 1}::hugeint"),
        (f"{2**100}::hugeint", "1"),
        # As version 0.2 stored it.
        (f"'{2**127 - 1}'", "1::hugeint"),
        (f"[{BIG}]", "[1]"),
        ("timestamp_ns '2026-01-01 00:00:00.000000001'", "timestamp '2026-01-01'"),
    ],
)
def test_duckdbs_own_types_are_widened(owed, today):
    database = duckdb.connect()
    tables = [database.sql(f"select {value} odd") for value in (today, owed)]
    assert appended(*tables).project("odd::text").fetchall() == [t.project("odd::text").fetchall()[0] for t in tables]


def test_pandas_rounds_nothing_when_it_unites_two_types():
    today = pd.DataFrame({"n": [BIG], "at": pd.to_datetime([NOON]).as_unit("ns"), "size": pd.Categorical(["s"])})
    owed = pd.DataFrame({"n": pd.array([None], "Int64"), "at": [datetime(9999, 1, 1)], "size": pd.Categorical(["m"])})
    assert to_polars(appended(today, owed)).rows() == [(BIG, NOON, "s"), (None, datetime(9999, 1, 1), "m")]


def test_text_does_not_become_another_uuid():
    text = str(UUID(int=10)).upper()
    both = appended(pa.table({"id": pa.array([UUID(int=1).bytes], pa.uuid())}), pa.table({"id": [text]}))
    assert both["id"].to_pylist() == [str(UUID(int=1)), text]


@pytest.mark.parametrize("name", ["polars", "lazy", "pandas", "arrow", "dicts", "duckdb"])
def test_the_number_of_queries_does_not_grow_with_the_columns(name, monkeypatch):
    def queries(width):
        engine, calls, collect = Engine(name), [], pl.LazyFrame.collect
        owed, today = (engine(**{f"v{place}": [value] for place in range(width)}) for value in (1.5, 2))
        owed = stored(owed)
        with monkeypatch.context() as patch:
            patch.setattr(pl.LazyFrame, "collect", lambda *args, **kwargs: calls.append(1) or collect(*args, **kwargs))
            encoding_of(today).appended(owed)
        return len(calls)

    assert queries(2) == queries(20)


@pytest.mark.spark
def test_spark_refuses_a_backlog_at_az_and_names_the_form_that_works(spark):
    files = SimpleNamespace(locate=lambda name: f"az://container/results/{name}")
    with pytest.raises(DeclarationError, match=r"abfss://CONTAINER@ACCOUNT\.dfs\.core\.windows\.net/FOLDER"):
        encoding_of(spark.range(1)).write_parquet(files, "backlog/rows.parquet")

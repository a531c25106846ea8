"""Values cross engines exactly: in orphans, samples, sums, saved files and replayed rows."""

import random
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from ordeq_integrity import check
from ordeq_integrity.measure import tables
from ordeq_integrity.store.saved_rows import read_rows, unescaped
from support.engines import Engine, load, to_polars

INTEGERS = [2**63 - 1, 1 - 2**63, 2**53 + 1, 1234567890123456789, -1, 0]
TEXTS = ["007", " a ", "A", "a", "a ", "o'b\\", '"', "%s ? :x", "NULL", "=1+1", "Zürich\n", "\U0001f600", "e\u0301"]
POOLS = {
    "integer": (pl.Int64, INTEGERS),
    "text": (pl.String, TEXTS),
    "float": (pl.Float64, [0.1 + 0.2, 1e-300, -1.7976931348623157e308, 2.0**53, 5e-324]),
    "decimal": (
        pl.Decimal(38, 9),
        [Decimal("12345678901234567890.123456789"), Decimal("-0.000000001"), Decimal("1.1")],
    ),
    "time": (pl.Datetime("us"), [datetime(2026, 3, 29, 2, 30, 0, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]),
    "day": (pl.Date, [date(1000, 1, 1), date(1969, 12, 31), date(9999, 12, 31)]),
    "bytes": (pl.Binary, [b"\xff\x00", b"'", b"\\x41"]),
}
# SQLite holds a decimal as a float.
DECIMALS_IN_SQLITE = [Decimal("123456.123456789"), Decimal("-0.000000001"), Decimal("1.1")]


def drawn(engine, seed, ids):
    """Rows with a null and each extreme value in every column, in a random order."""
    draw, columns = random.Random(seed), {}
    for name, (dtype, pool) in POOLS.items():
        pool = DECIMALS_IN_SQLITE if (name, engine.name) == ("decimal", "ibis-sqlite") else pool
        cells = [None, *pool, *draw.choices(pool, k=len(ids))][: len(ids)]
        columns[name] = pl.Series(draw.sample(cells, len(cells)), dtype=dtype)
    return pl.DataFrame({"id": ids, "k": ids, **columns})


def rows_of(table, names):
    return to_polars(table).sort("id").select(names).rows()


@pytest.mark.parametrize("seed", [1, 2])
def test_extreme_values_come_back_unchanged(engine, seed):
    owed, today = drawn(engine, seed, range(100, 116)), drawn(engine, -seed, range(16))
    names, parent = owed.columns, pl.DataFrame({"k": range(16)})
    # With the parent beside the child, and on another engine.
    place = engine if seed == 1 else Engine("polars")
    child = engine(pl.concat([today, owed]))

    result, received = load(child, place(parent), "d1", replay=True, row_key="id", measure="integer")
    assert rows_of(result.orphans, names) == owed.rows()
    assert rows_of(received, names) == today.rows()
    assert result.orphan_measure == sum(owed["integer"].drop_nulls().to_list())
    saved = read_rows(result.orphans_path).select(unescaped(pl.col("id", "integer", "text")).name.keep())
    assert saved.sort("id").collect().equals(owed.select("id", "integer", "text").cast(pl.String))

    _, received = load(engine(today), place(k=range(200)), "d2", replay=True, row_key="id", measure="decimal")
    assert rows_of(received, names) == today.rows() + owed.rows()
    rerun, received = load(child, place(k=range(200)), "d1", replay=True, row_key="id", measure="decimal")
    assert rows_of(received, names) == today.rows()
    assert rerun.total_measure == today["decimal"].sum()


@pytest.mark.parametrize("name", ["integer", "text"])
@pytest.mark.parametrize("is_beside", [True, False])
def test_extreme_keys_are_told_apart_and_shown_unchanged(engine, name, is_beside):
    keys = POOLS[name][1]
    present, absent = keys[1::2], keys[::2]
    parent = (engine if is_beside else Engine("polars"))(k=[*present, None])
    result = check(
        engine(k=[*keys, None]), parent, on="k", nulls="allow", on_orphans="quarantine", max_orphan_percent=100
    )
    assert sorted(key["k"] for key in result.orphan_sample) == sorted(absent)
    assert (result.orphan_key_count, result.duplicate_parent_keys) == (len(absent), 0)
    assert set(engine.column(result.repaired_child, "k")) == {*present, None}


def test_duckdbs_widest_integers_are_numbers():
    rows = Engine("duckdb").connection.sql(f"select sum(n) n, {2**127 - 1}::hugeint top from (values (3), (5)) t(n)")
    assert tables.adapter_of(rows).fetch().rows() == [(8, 2**127 - 1)]
    assert check(rows, pl.DataFrame({"n": [1]}), on="n", measure="n").orphan_measure == 8

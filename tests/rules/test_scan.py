"""Parquet scans, which skip what their statistics rule out, against the rule in plain Python."""

from pathlib import Path
from tempfile import mkdtemp

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ordeq import Input, node
from ordeq_polars import PolarsLazyParquet

from ordeq_integrity import ForeignKey, Table, check, run
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.measure.polars_unstable import is_cheap_to_repeat
from support.effort import cases
from support.oracle import expected

NAN, INFINITY = float("nan"), float("inf")
# Each list is in order, so that a slice of it is often a parent without gaps.
VALUES = {
    pl.Int8: [-128, -127, -126, -1, 0, 1, 126, 127],
    pl.UInt8: [0, 1, 2, 127, 128, 129, 254, 255],
    pl.UInt32: [0, 1, 2**31 - 1, 2**31, 2**31 + 1, 2**32 - 2, 2**32 - 1],
    pl.Int64: [-(2**63), 1 - 2**63, -1, 0, 1, 2, 2**63 - 2, 2**63 - 1],
    pl.UInt64: [0, 1, 2, 2**63 - 1, 2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1],
    pl.Float64: [-INFINITY, -1.0, -0.0, 0.0, 1.0, 1.5, INFINITY, NAN],
    pl.String: ["0", "1", "2", "A", "a", "a" * 80, "a" * 80 + "b", "é", "\U0010ffff"],
}
WRITERS = st.fixed_dictionaries(
    {"statistics": st.booleans(), "row_group_size": st.sampled_from([1, 3, 100]), "use_pyarrow": st.booleans()}
)


@st.composite
def keys(draw, rows):
    """A child's column and its parent's. The child is often sound but for its last row."""
    dtype = draw(st.sampled_from(list(VALUES)))
    start = draw(st.integers(0, len(VALUES[dtype]) - 1))
    parent = VALUES[dtype][start : start + draw(st.integers(1, 4))]
    anything = st.sampled_from([*VALUES[dtype], None])
    usual = draw(st.sampled_from([st.sampled_from(parent), st.sampled_from(parent), anything]))
    child = [*draw(st.lists(usual, min_size=rows - 1, max_size=rows - 1)), draw(anything | usual)]
    return pl.Series(child, dtype=dtype), pl.Series(parent, dtype=dtype)


def write_days(folder, rows, **options):
    for (day,), part in rows.group_by("day"):
        (folder / f"day={day}").mkdir(parents=True)
        part.drop("day").write_parquet(folder / f"day={day}" / "part.parquet", **options)
    return folder


@settings(max_examples=cases(20, 120))
@given(
    columns=st.lists(keys(rows=12), min_size=1, max_size=3),
    writer=WRITERS,
    nulls=st.sampled_from(["fail", "allow"]),
    day=st.sampled_from([None, None, 0, 1, 2]),
    reader=st.sampled_from([PolarsLazyParquet, Table]),
)
def test_like_the_oracle(columns, writer, nulls, day, reader):
    folder = Path(mkdtemp(dir=".")).absolute()
    rows = pl.DataFrame({f"k{place}": child for place, (child, _) in enumerate(columns)})
    rows = rows.with_columns(day=pl.int_range(12) // 4, number=pl.int_range(1, 13))
    child, parents = reader(path=write_days(folder / "child", rows, **writer)), {}
    for place, (_, parent) in enumerate(columns):
        parents[f"k{place}"] = parent.to_frame(f"k{place}")
        parents[f"k{place}"].write_parquet(folder / f"k{place}.parquet", **writer)
    where = None if day is None else f"day = {day}"
    options = {"nulls": nulls, "where": where, "duplicate_parents": "allow", "max_orphan_percent": 100}
    checks = [ForeignKey(child, reader(path=folder / f"{name}.parquet"), on=name, **options) for name in parents]

    results = run(node(lambda rows: None, inputs=child), checks=checks, output_dir=folder / "results")

    listed = rows.with_columns(selected=pl.lit(True) if day is None else pl.col("day") == day).to_dicts()
    for result, (name, parent) in zip(results, parents.items(), strict=True):
        reasons, counts = expected(listed, [parent.to_dicts()], [name], nulls=nulls, where="selected")
        saved = pl.read_csv(result.orphans_path)
        assert dict(saved.select("_row", "_reason").rows()) == reasons
        assert saved["number"].to_list() == list(reasons)
        for count in ("total_child_rows", "null_count", "orphan_count", "orphan_key_count"):
            assert getattr(result, count) == counts[count], count


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("orphan", [0, 1001, None])
def test_one_orphan_in_the_last_row_group(statistics, orphan):
    rows = pl.DataFrame({"k": [*range(1, 1001)] * 50 + [orphan]})
    rows.write_parquet("child.parquet", statistics=statistics, row_group_size=1000)
    result = check(pl.scan_parquet("child.parquet"), pl.DataFrame({"k": range(1, 1001)}), on="k")
    assert result.orphans.collect().select("k", "_row").rows() == [(orphan, 50_001)]


@pytest.mark.parametrize("where", ["day = 2", pl.col("day") == 2], ids=["SQL", "Polars"])
def test_a_clean_partition_is_checked_without_opening_the_others(tmp_path, where):
    write_days(tmp_path / "sales", pl.DataFrame({"k": [1, 2, 3, 1], "code": list("abca"), "day": range(4)}))
    # The first file gives the table its columns.
    for day in (1, 3):
        (tmp_path / "sales" / f"day={day}" / "part.parquet").write_bytes(b"not Parquet")
    pl.DataFrame({"k": [1, 2, 3], "code": list("abc")}).write_parquet("parent.parquet")
    sales, parent = PolarsLazyParquet(path=tmp_path / "sales"), PolarsLazyParquet(path="parent.parquet")
    checks = [ForeignKey(sales, parent, on=name, where=where) for name in ("k", "code")]

    results = run(node(lambda rows: None, inputs=sales), checks=checks)

    assert [result.status for result in results] == ["pass", "pass"]
    assert [result.total_child_rows for result in results] == [1, 1]


@pytest.mark.parametrize(("where", "scanned_again"), [("day = 2", 1), ("day = 2 and k > 0", 0)])
def test_a_small_partition_is_read_again_and_not_cached(tmp_path, monkeypatch, where, scanned_again):
    monkeypatch.setattr(FileSet, "_is_old_enough", lambda *_: True)
    sales = PolarsLazyParquet(path=write_days(tmp_path / "sales", pl.DataFrame({"k": 1, "day": range(4)})))
    key = ForeignKey(sales, Input(pl.DataFrame({"k": [1]})), on="k", where=where, name="key")

    results = [run(node(lambda rows: None, inputs=sales), checks=key)[0] for _ in range(2)]

    assert [result.rows_scanned for result in results] == [1, scanned_again]


@pytest.mark.parametrize("name", ["sales", "RESORTS", "JOIN csv scan"])
def test_names_do_not_change_how_a_scan_is_read(name):
    """The column `note` is damaged. A clean key is answered without it, unless the file is taken for a CSV file."""
    pl.DataFrame({name: [1, 2], "note": "damage me"}).write_parquet(f"{name}.parquet", compression="uncompressed")
    path = Path(f"{name}.parquet")
    path.write_bytes(path.read_bytes().replace(b"\x09\x00\x00\x00damage me", b"\xff\xff\xff\x7fdamage me"))
    with pytest.raises(pl.exceptions.PolarsError):
        pl.read_parquet(path)
    assert is_cheap_to_repeat(pl.scan_parquet(path))
    assert check(pl.scan_parquet(path), pl.DataFrame({name: [1, 2]}), on=name).status == "pass"

"""The files that an IO is known to read add up to its table."""

import os
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake
from ordeq_polars import PolarsEagerParquet, PolarsLazyCSV, PolarsLazyParquet
from polars.testing import assert_frame_equal

from ordeq_integrity import Table
from ordeq_integrity.identity.stored_table import StoredTable

FILES = {
    "hive/store=7/a.parquet": {"k": ["x", ""]},
    "hive/store=007/a.parquet": {"k": ["y"]},
    "hive/store=7-b/a.parquet": {"k": ["z"]},
    "mixed/n=1/a.parquet": {"k": pl.Series([1], dtype=pl.Int8), "v": ["NA"]},
    "mixed/n=x/b.parquet": {"K": [1000], "_file": ["own"]},
    "mixed/n=y/c.parquet": {"k": pl.Series([2], dtype=pl.Int8), "v": [""]},
    "wider/a.parquet": {"k": [1], "v": [2]},
    "wider/b.parquet": {"k": [3]},
}


@pytest.fixture(autouse=True)
def _tables():
    for name, columns in FILES.items():
        pl.DataFrame(columns).write_parquet(name, mkdir=True)
    for day, text in enumerate(["k,n\na,007\n", 'k,n\n"b",NA\n', "k,n\n\nc,1\n", "k,n\n"]):
        Path(f"days/day={day}").mkdir(parents=True)
        Path(f"days/day={day}/part.csv").write_text(text)
    for more in ({}, {"added": [1, 2]}, {}):
        batch = pl.DataFrame({"day": [date(2026, 1, 2), None], "k": ["x", ""], "shelf": ["a b%", "007"], **more})
        write_deltalake("delta", batch.to_arrow(), mode="append", schema_mode="merge", partition_by=["shelf", "day"])
    DeltaTable("delta").delete("added = 1")


@pytest.mark.parametrize(
    ("io", "options"),
    [
        (PolarsLazyParquet(path="hive"), {}),
        (PolarsLazyParquet(path="hive/*/*.parquet"), {"include_file_paths": "file"}),
        (PolarsLazyParquet(path="hive/*/*.parquet"), {"hive_partitioning": True}),
        (PolarsLazyParquet(path="hive/store=7/a.parquet"), {}),
        (PolarsLazyParquet(path=Path("wider")), {"missing_columns": "insert"}),
        (PolarsLazyCSV(path="days/*/*.csv"), {"schema_overrides": {"n": pl.String}, "include_file_paths": "file"}),
        (Table(path="days", null="NA"), {}),
        (Table(path="hive"), {}),
        (Table(path="hive/store=7/a.parquet", columns=["K"]), {}),
        (Table(path="mixed", null=["NA", "1"]), {}),
        (Table(path="delta", columns=["K"], null="007"), {}),
    ],
    ids=str,
)
def test_the_files_one_by_one_are_the_table(io, options):
    whole, files = io.load(**options).collect(), StoredTable(io.with_load_options(**options)).files()
    assert files.is_loaded_as(io.load(**files.load_options()))
    assert_frame_equal(pl.concat(files.scan([path]).collect() for path in files.versions), whole)
    assert_frame_equal(files.scan(list(files.versions)).collect(), whole)
    assert files.rows_in(list(files.versions)) == [files.scan([path]).collect().height for path in files.versions]


def test_files_cannot_be_scanned_apart_if_their_rows_depend_on_more():
    io = PolarsLazyParquet(path="hive")
    assert not StoredTable(io.with_load_options(n_rows=1)).files().is_loaded_as(io.load(n_rows=1))


def test_other_files_are_not_known():
    for io in [Table(path="absent"), PolarsEagerParquet(path="wider/a.parquet")]:
        assert StoredTable(io).files() is None


def test_a_rewrite_that_keeps_size_and_modification_time_is_noticed():
    files, file = Table(path="wider").files(), Path("wider/b.parquet").absolute()
    assert files.changed() == {}
    before = file.stat()
    pl.DataFrame({"k": [4]}).write_parquet(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (file.stat().st_size, list(files.changed())) == (before.st_size, [str(file)])

"""A folder or a pattern as one table."""

from datetime import date, datetime
from pathlib import Path

import polars as pl
import pytest
from pyarrow import parquet


@pytest.fixture
def save(tmp_path):
    """Save text as it is, and columns as Parquet."""

    def save(files):
        for name, content in files.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content) if isinstance(content, str) else pl.DataFrame(content).write_parquet(path)

    return save


@pytest.mark.parametrize("name", ["f", "f/*", "f/**", "f/**/*.parquet", "f/day=*/*/p.parquet"])
def test_partitions_are_columns(save, load, tmp_path, name):
    first, second = "f/day=2026-12-01/store=007/p.parquet", "f/day=2026-12-02/store=a%2Fb/p.parquet"
    save({first: {"k": [1]}, second: {"k": [2]}, "f/_SUCCESS": "{}", "f/.p.parquet.crc": "x"})
    assert load(name=name).collect().to_dicts() == [
        {"k": 1, "day": date(2026, 12, 1), "store": "007", "_file": str(tmp_path / first)},
        {"k": 2, "day": date(2026, 12, 2), "store": "a/b", "_file": str(tmp_path / second)},
    ]


@pytest.mark.parametrize(("suffix", "content"), [("parquet", {"k": [1]}), ("csv", "k\n1\n")])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["1", "2"], [1, 2]),
        (["01", "2"], ["01", "2"]),
        (["1", "__HIVE_DEFAULT_PARTITION__"], [1, None]),
        (["", "a"], [None, "a"]),
    ],
)
def test_partition_values_stay_as_written(save, load, suffix, content, values, expected):
    save({f"f/n={value}/p.{suffix}": content for value in values})
    assert load(name="f").collect()["n"].to_list() == expected


def test_a_stored_column_is_not_replaced_by_a_folder_name(save, load):
    save({"k=5/f/p.parquet": {"k": [1], "_file": ["mine"]}})
    assert load(name="k=5/f").drop("_file_").collect().to_dicts() == [{"k": 1, "_file": "mine"}]


def test_filters_reach_the_scan(save, load, tmp_path):
    save({f"f/day={day}/p.parquet": {"k": ["a"]} for day in (1, 2)})
    plan = load(name="f").filter(pl.col("day") == 2, pl.col("k") > "b").explain()
    assert "day=1" not in plan
    assert "FILTER" not in plan


@pytest.mark.parametrize(
    "files",
    [
        {"f/a.csv": "k,n\n1,x\n", "f/b.csv": "N;k;late\ny;2;z\n", "f/c.csv": ""},
        {"f/_a.parquet": {"k": ["1"], "n": ["x"]}, "f/b.parquet": {"N": ["y"], "k": [2], "late": ["z"]}},
    ],
)
def test_columns_are_matched_by_name(save, load, files):
    save(files)
    assert load(name="f").drop("_file").collect().rows() == [("1", "x", None), ("2", "y", "z")]


def test_numbers_take_a_common_type(save, load):
    save(
        {"f/a.parquet": {"k": pl.Series([1], dtype=pl.Int8)}, "f/b.parquet": {"k": [2.5]}, "f/c.parquet": {"k": [None]}}
    )
    assert load(name="f").collect()["k"].to_list() == [1, 2.5, None]


def test_signed_and_unsigned_integers_stay_exact(save, load):
    save({"f/a.parquet": {"k": pl.Series([2**63 + 1], dtype=pl.UInt64)}, "f/b.parquet": {"k": [-1]}})
    assert load(name="f").collect()["k"].to_list() == [2**63 + 1, -1]


def test_a_json_part_with_no_values_takes_the_type_of_the_others(save, load):
    save({"f/a.json": '[{"k": null, "n": null}]', "f/b.json": '[{"k": 1.5}]', "f/c.json": "[]"})
    frame = load(name="f", columns=["k"]).collect()
    assert frame["k"].to_list() == [None, 1.5]
    assert frame["n"].dtype == pl.String


def test_a_pattern_below_a_folder_with_brackets(save, load):
    save({"in[1]/orders_1.csv": "k\n1\n", "in[1]/orders_2.csv": "k\n2\n", "in[1]/products.csv": "k\n3\n"})
    assert load(name="in[1]/orders_*.csv").collect()["k"].to_list() == ["1", "2"]


@pytest.mark.parametrize("name", ["f", "f/**/*.csv"])
def test_linked_folders_are_read(save, load, tmp_path, name):
    save({"f/a.csv": "k\n1\n", "elsewhere/b.csv": "k\n2\n"})
    (tmp_path / "f/link").symlink_to(tmp_path / "elsewhere")
    assert [Path(file).name for file in load(name=name).collect()["_file"]] == ["a.csv", "b.csv"]


@pytest.mark.parametrize(
    ("files", "name", "message"),
    [
        ({"f/a.csv": "k\n1\n"}, "f/*.tsv", "*.tsv: the pattern matches no data"),
        ({"f/_SUCCESS": ""}, "f", "the folder holds no data"),
        ({"f/a.parquet": {"k": [1]}, "f/b.orc": "x"}, "f", "b.orc are of different kinds"),
        ({"f/a.parquet": {"k": [1]}, "f/b.parquet": ""}, "f", "b.parquet: cannot be read"),
        ({"f/a.csv": "k\n1\n", "f/b.csv": "k,n\n1,2,3\n"}, "f", "b.csv, line 2: 3 cells"),
        ({"f/a.csv": "k,n\n1,2\n", "f/b.csv": "key,n\n1,2\n"}, "f", "b.csv has no column 'k'"),
        ({"f/a.csv": "k,n\n1,2\n", "f/b.csv": "3,4\n5,6\n"}, "f", "b.csv shares no column with"),
        ({"f/a.parquet": {"k": ["1"]}, "f/b.parquet": {"k": [1.0]}}, "f", "column 'k' is String in"),
        ({"f/a.parquet": {"k": [2**53 + 1]}, "f/b.parquet": {"k": [1.0]}}, "f", "column 'k' is Int64 in"),
        ({"f/a.parquet": {"k": [1]}, "f/_temporary/0/b.parquet": {"k": [1]}}, "f", "_temporary shows that"),
    ],
)
def test_refuses(save, refusal, files, name, message):
    save(files)
    assert message in refusal(name=name, columns=["k"])


@pytest.mark.parametrize(
    ("log", "kind"), [("_delta_log/0.json", "a Delta"), ("metadata/00001-5f3a.metadata.json", "an Iceberg")]
)
@pytest.mark.parametrize(
    "name", ["t/data", "t/data/day=1", "t/data/day=1/a.parquet", "t/**/*.parquet", "*/data", "link"]
)
def test_no_path_leads_to_the_files_of_a_delta_or_iceberg_table(save, refusal, tmp_path, log, kind, name):
    save({"t/data/day=1/a.parquet": {"k": [1]}, f"t/{log}": "{}"})
    (tmp_path / "link").symlink_to(tmp_path / "t/data/day=1")
    assert f"{tmp_path / 't'} is {kind} table" in refusal(name=name)


def test_null_markers_apply_to_each_part_and_to_folder_names(save, load):
    save({"f/n=NA/a.csv": 'k\n"NA"\nNA\n', "f/n=x/b.csv": "k\nNA\n"})
    assert load(name="f", null="NA").drop("_file").collect().rows() == [("NA", None), (None, None), (None, "x")]


def test_only_the_files_that_databricks_has_committed_are_read(load):
    Path("out").mkdir()
    for job, number in [(1, 0), (2, 0), (2, 1), (3, 0), (4, 0)]:
        Path(f"out/part-0000{number}-tid-{job}-ab.csv").write_text(f"job\n{job}.{number}\n")
    markers = {
        "_started_1": "",
        "_started_2": "",
        "_committed_2": '{"added": ["part-00000-tid-2-ab.csv"], "removed": ["part-00000-tid-3-ab.csv"]}',
    }
    for name, text in markers.items():
        Path("out", name).write_text(text)
    assert load(name="out").collect()["job"].to_list() == ["2.0", "4.0"]


@pytest.mark.parametrize("units", [("ms", "us"), ("us", "ms"), ("ms", "ns")], ids="+".join)
def test_times_in_different_units_stay_exact(load, units):
    times = {"ms": datetime(2026, 1, 1), "us": datetime(2026, 1, 1, 0, 0, 0, 5), "ns": datetime(2026, 1, 1, 0, 0, 0, 7)}
    for number, unit in enumerate(units):
        pl.DataFrame({"at": [times[unit]]}, {"at": pl.Datetime(unit)}).write_parquet(f"t/{number}.parquet", mkdir=True)
    assert load(name="t").collect()["at"].to_list() == [times[unit] for unit in units]


def test_int96_times_beyond_the_range_of_nanoseconds_are_exact(load):
    times = [datetime(1, 1, 1), datetime(9999, 12, 31), datetime(2026, 1, 1, 0, 0, 0, 5)]
    Path("spark").mkdir()
    for number, time in enumerate(times):
        rows = pl.DataFrame({"at": [time]}).to_arrow()
        parquet.write_table(rows, f"spark/{number}.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert load(name="spark").collect()["at"].to_list() == times
    assert load(name="spark/1.parquet").collect().item() == times[1]


def test_many_parts_whose_columns_alternate_keep_their_order(load):
    for number in range(70):
        pl.DataFrame({"k": number, **({"odd": 1} if number % 2 else {})}).write_parquet(f"t/{number:02}.pq", mkdir=True)
    table = load(name="t")
    assert table.collect()["k"].to_list() == list(range(70))
    assert table.head(40).filter(odd=1).select(pl.len()).collect().item() == 20

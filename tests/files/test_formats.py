import gzip
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from ordeq_integrity.files import is_table_file


@pytest.fixture
def workbook(tmp_path):
    def workbook(**sheets):
        with xlsxwriter.Workbook(tmp_path / "book.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for number, row in enumerate(rows):
                    sheet.write_row(number, 1, row)
                    if "#N/A" in row:
                        sheet.write_formula(number, 1 + row.index("#N/A"), "=NA()", None, "#N/A")
        return "book.xlsx"

    return workbook


def test_parquet_keeps_types_and_takes_markers(load, tmp_path):
    texts = ["NA", "", "007"]
    frame = pl.DataFrame({"ID ": [1, 2, 3], "text": texts, "kind": pl.Series(texts, dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "t[1].bin")
    loaded = load(name="t[1].bin", null=["NA"], columns=["id"]).collect()
    assert dict(loaded.schema) == {"id": pl.Int64, "text": pl.String, "kind": pl.Categorical}
    assert loaded.rows() == [(1, None, None), (2, None, None), (3, "007", "007")]


def test_json_lines_lose_nothing(load):
    first = '{"id": 9007199254740993, "mixed": 9007199254740993, "huge": 1, "tags": [1]}\r\n\r\n'
    last = '{"mixed": 1.5, "huge": 123456789012345678901234567890, "tags": [], "late": {"é": "NA"}, "text": "NA"}'
    frame = load(gzip.compress((first * 300 + last).encode("utf-16")), name="t.jsonl.gz", null=["NA"]).collect()
    assert frame.height == 301
    assert frame.row(0) == (9007199254740993, "9007199254740993", "1", [1], None, None)
    assert frame.row(-1) == (None, "1.5", "123456789012345678901234567890", [], '{"é": "NA"}', None)


def test_json_text_and_numbers_share_a_column(load):
    frame = load('{"a": 7, "b": [7, "x"], "c": 1}\n{"a": "007", "b": null, "c": 2.5}\n', name="t.ndjson").collect()
    assert frame.rows() == [("7", ["7", "x"], 1.0), ("007", None, 2.5)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"a": 1}\n\n{"a": \n', "t.jsonl, line 3: each line must be one JSON object"),
        ("t.jsonl", "[1]\n", "line 1: each line must be one JSON object"),
        ("t.jsonl", "\n", "the file is empty"),
        ("t.parquet", b"PAR1\x15 cut short", "t.parquet: cannot be read"),
        ("t.xlsx", b"PK\x03\x04 cut short", "t.xlsx: not a readable workbook"),
    ],
)
def test_broken_files_are_refused(refusal, name, content, message):
    assert message in refusal(content, name=name)


@pytest.mark.parametrize("options", [{}, {"columns": ["id"]}, {"skip_lines": 3}])
def test_excel_cells_are_text(load, workbook, options):
    stamp = "2024-01-01 00:00:00"
    rows = [
        [7, date(2024, 1, 2), stamp],
        [],
        ["007"],
        ["NA", "", stamp],
        ["#N/A", "", stamp],
        [123456789012345, "", stamp],
    ]
    frame = load(name=workbook(Data=[[], ["Title"], [], [" id", "day", "text"], *rows], Empty=[]), **options).collect()
    assert frame["id"].to_list() == ["7", "007", "NA", "#N/A", "123456789012345"]
    assert frame.row(0, named=True) == {"id": "7", "day": "2024-01-02", "text": stamp}


def test_excel_without_header_or_rows(load, workbook):
    name = workbook(Data=[["a", "b"]])
    assert load(name=name, header=False, null=["b"]).collect().to_dicts() == [{"1": "a", "2": None}]
    assert load(name=name).collect().to_dict(as_series=False) == {"a": [], "b": []}


def test_the_sheet_is_chosen_only_when_one_fits(load, refusal, workbook):
    name = workbook(Notes=[["Read me"]], Jan=[["id", "a"], [1, 2]], Feb=[["id", "b"], [3, 4]])
    assert load(name=name, columns=["b"]).collect().rows() == [("3", "4")]
    assert load(name=name, sheet="Jan").collect().rows() == [("1", "2")]
    assert "could be on 'Jan' or 'Feb'; choose with --sheet" in refusal(name=name, columns=["id"])
    assert "the sheets are 'Notes', 'Jan', 'Feb'" in refusal(name=name, sheet="Mar")


def test_table_files_are_known_by_name():
    assert all(map(is_table_file, ["a.csv", "b/A.TSV.GZ", "a.txt", "a.parquet", "a.jsonl", "a.xlsx"]))
    assert not any(map(is_table_file, ["LICENSE", "a.py", "a.tar.gz", "._a.csv", "~$a.xlsx"]))

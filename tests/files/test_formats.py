import gzip
import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from ordeq_integrity.files.names import is_table_file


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


def test_markers_apply_to_numbers_and_dates(load, tmp_path):
    days = [date(9999, 12, 31), date(2026, 1, 1)]
    pl.DataFrame({"k": [0, 1], "x": [0.0, 0.5], "day": days, "ks": [[0, 2], []]}).write_parquet(tmp_path / "t.parquet")
    frame = load(name="t.parquet", null=["0", "NA", "1.5", "9999-12-31"]).collect()
    assert frame.rows() == [(None, None, None, [None, 2]), (1, 0.5, days[1], [])]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_empty_text_in_parquet_is_null(load, tmp_path, dtype):
    pl.DataFrame({"*": pl.Series(["a", ""], dtype=dtype), "b": "x"}).write_parquet(
        tmp_path / "t.parquet", row_group_size=1
    )
    assert load(name="t.parquet").collect().rows() == [("a", "x"), (None, "x")]


@pytest.mark.parametrize(
    "content", ['[{"k": 7}, {"n": "", "k": 8}]', '\ufeff\n [\r\n{"k": 7},\n\n{"k": 8, "n": null}\n]\n']
)
def test_a_json_array(load, content):
    assert load(content, name="t.json").collect().to_dicts() == [{"k": 7, "n": None}, {"k": 8, "n": None}]


def test_an_empty_json_array_has_the_expected_columns(load):
    assert load("[]", name="t.json", columns=["k"]).collect().to_dict(as_series=False) == {"k": []}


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
        ("t.json", '{\n  "a": 1\n}\n', "or GeoJSON; a table is an array"),
        ("t.jsonl", "[1]\n", "line 1: each line must be one JSON object"),
        ("t.json", '[\n{"a": 1},\n{"a": }]', "t.json, line 3: the file must be an array of JSON objects"),
        ("t.json", "[[1, 2]]", "an array of JSON objects, not [1, 2]"),
        ("t.json", '[{"a": 1}]\n[{"a": 2}]', "line 2"),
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


@pytest.fixture
def with_cell(tmp_path, workbook):
    """A workbook whose cell C2, in column "k", is this XML."""

    def with_cell(xml):
        source = tmp_path / workbook(Data=[["n", "k"], [1, 77], [2, 5]])
        with zipfile.ZipFile(source) as original, zipfile.ZipFile(tmp_path / "cell.xlsx", "w") as changed:
            for name in original.namelist():
                changed.writestr(name, original.read(name).replace(b'<c r="C2"><v>77</v></c>', xml.encode()))
        return "cell.xlsx"

    return with_cell


@pytest.mark.parametrize("formula", ["<f>B2</f>", "<f>B2</f><v/>", "<f>B2</f><v></v>", '<f t="shared" si="0"/><v />'])
@pytest.mark.parametrize("columns", [[], ["k"]])
def test_a_formula_with_no_stored_value_is_refused(refusal, with_cell, formula, columns):
    message = refusal(name=with_cell(f'<c r="C2">{formula}</c>'), columns=columns)
    assert "sheet 'Data', row 2: the formula in column 'k' has no stored value" in message


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        ('<c r="C2" t="e"><f>B2:B3</f><v>#SPILL!</v></c>', "#SPILL!"),
        ('<c r="C2" t="str"><f>""</f><v></v></c>', None),
        ('<c r="C2"><f>B2+1</f><v>2</v></c>', "2"),
        ('<c r="C2"><f>B2+1</f></c>', "#UNCALCULATED!"),
    ],
)
def test_formulas_outside_the_key(load, with_cell, xml, expected):
    assert load(name=with_cell(xml), columns=["n"]).collect()["k"].to_list() == [expected, "5"]


@pytest.mark.parametrize("is_filled", [True, False])
def test_a_far_cell_is_refused_only_if_it_is_filled(load, refusal, tmp_path, is_filled):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["k", "7"])
        sheet.write("XFD1048576", "x" if is_filled else None, book.add_format({"bold": True}))
    if is_filled:
        assert "a sheet reaches to XFD1048576" in refusal(name="far.xlsx")
    else:
        assert load(name="far.xlsx").collect().item() == "7"


def test_rows_of_a_sheet_are_not_dropped_as_a_title(refusal, workbook):
    name = workbook(Data=[["order", "key"], [1, "P9"], [], ["order", "k"], [3, "P1"]])
    assert "sheet 'Data', row 4: this looks like the header" in refusal(name=name, columns=["k"])


def test_table_files_are_known_by_name():
    assert all(map(is_table_file, ["a.csv", "b/A.TSV.GZ", "a.txt", "a.parquet", "a.jsonl", "a.xlsx"]))
    assert not any(map(is_table_file, ["LICENSE", "a.py", "a.tar.gz", "._a.csv", "~$a.xlsx"]))


def test_merged_text_counts_on_each_row_and_a_merged_number_is_never_copied(load, refusal, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "merged.xlsx") as book:
        book.add_worksheet("Empty")
        sheet = book.add_worksheet("Data")
        sheet.merge_range("C1:E1", "Title")
        sheet.write_row("C3", ["k", "line", "total"])
        sheet.merge_range("C4:C6", "P1")
        sheet.write_column("D4", [1, 2, None, 3])
        sheet.merge_range("E4:E5", 100)
    rows = load(name="merged.xlsx", columns=["k"]).collect().rows()
    assert rows == [("P1", "1", "100"), ("P1", "2", None), (None, "3", None)]
    for columns in ([], ["total"]):
        assert "row 4: column 'total' has a number in merged cells" in refusal(name="merged.xlsx", columns=columns)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("api.json", '{"data": [{"k": "a"}, {"k": "b"}]}', 'nested in the JSON list "data"'),
        ("api.json", '{\n "data": [{"k": "a"}]\n}', "one JSON object"),
        ("map.geojson", '{"type": "FeatureCollection", "features": [{"properties": {"k": "a"}}]}', '"features"'),
        ("mongo.json", '{"k": {"$oid": "a"}}', "is a JSON object"),
    ],
)
def test_json_of_another_shape_is_named(project, name, text, said):
    done = project.write({name: text, "parent.csv": "k\na\n"}).cli("check", name, "parent.csv", "--on", "k")
    assert (done.returncode > 0, said in done.stdout + done.stderr) == (True, True)

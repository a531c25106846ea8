import csv
import gzip
import io
import random

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, Table

CLEAN = "id,name,note\n007,café,x\nNA, b ,\n"
ROWS = [{"id": "007", "name": "café", "note": "x"}, {"id": "NA", "name": " b ", "note": None}]
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=:\r\n" + CLEAN.replace(",", ":"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": "id,name,note\r\n007,café,x\rNA, b ,\n",
    "no last line end": CLEAN[:-1],
    "blank rows": '\n\nid,name,note\n\n007,café,x\n,,\n  \n"","",""\nNA, b ,\n\n',
    "short row": CLEAN[:-2],
    "trailing cells": "id,name,note\n007,café,x,,\nNA, b ,\n",
    "trailing column": CLEAN.replace("\n", ",\n"),
    "title": "Products\n" + CLEAN,
    "padded title": "Products,,\n,,\n" + CLEAN,
    "title with a comma": "Products, March\n\n" + CLEAN.replace(",", ";"),
    "padded header": CLEAN.replace("id,name", " id , name"),
    "quoted": '"id","name","note"\n"007","café","x"\n"NA"," b ",""\n',
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16"), mtime=0),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
}


@pytest.mark.parametrize("columns", [[], ["id"]])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_as_the_clean_file(load, form, columns):
    frame = load(FORMS[form], name="export.dat", columns=columns)
    assert frame.collect().to_dicts() == ROWS
    assert frame.select("id").collect()["id"].to_list() == ["007", "NA"]
    assert frame.select(pl.len()).collect().item() == 2


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("a,b\nNA,NA\n-,1\n", {"null": ["NA", "-"]}, {"a": [None, None], "b": [None, "1"]}),
        ("self,*\nNA,N\n", {"null": "NA"}, {"self": [None], "*": ["N"]}),
        ("\ufeff7;x\n8\n9;y\n", {"header": False}, {"1": ["7", "8", "9"], "2": ["x", None, "y"]}),
        ("7\n8;9\n10\n", {"header": False}, {"1": ["7", "8;9", "10"]}),
        ('1,"a;b"\n', {"header": False}, {"1": ["1"], "2": ["a;b"]}),
        ("1;a;b\n2;c\n", {"header": False}, {"1": ["1", "2"], "2": ["a", "c"], "3": ["b", None]}),
        ("Product\nproduct,b\n1,2\n", {"columns": ["product"]}, {"product": ["1"], "b": ["2"]}),
        ("# Exported today\n# By Ann\nid\n1\n", {"columns": ["id"]}, {"id": ["1"]}),
        ("a,b", {}, {"a": [], "b": []}),
        (" ID ,b\n1,2\n", {"columns": ["id", "absent"]}, {"id": ["1"], "b": ["2"]}),
        ("ID,id\n1,2\n", {"columns": ["id"]}, {"ID": ["1"], "id": ["2"]}),
        ("id,x,x\n1,2,3\n", {"columns": ["id"]}, {"id": ["1"], "x (column 2)": ["2"], "x (column 3)": ["3"]}),
        (",id\n0,7\n", {}, {"1": ["0"], "id": ["7"]}),
        ("By,Ann\nid,b\n1,2\n", {"columns": ["id"]}, {"id": ["1"], "b": ["2"]}),
        ("code,n\nFR,1\nID,2\n", {"columns": ["id"]}, {"code": ["FR", "ID"], "n": ["1", "2"]}),
        ("id\na|b\nc|d\n", {"columns": ["id"]}, {"id": ["a|b", "c|d"]}),
        ('"Title\nx,y\na,b\n1,2\n', {"skip_lines": 2}, {"a": ["1"], "b": ["2"]}),
        ("a§b\n1§2\n", {"separator": "§"}, {"a": ["1"], "b": ["2"]}),
        ("a,b\tc\n1,2\t3\n", {"separator": "\\t"}, {"a,b": ["1,2"], "c": ["3"]}),
        ('a,b\n5" pipe,1\n6" pipe,2\n', {}, {"a": ['5" pipe', '6" pipe'], "b": ["1", "2"]}),
        ('a,b\n"x\r\n\ny ""z""",1\n', {}, {"a": ['x\r\n\ny "z"'], "b": ["1"]}),
        ("x^2,b\n4,2\n", {}, {"x^2": ["4"], "b": ["2"]}),
        ("a\ncafé\ncafè\n5 €\n".encode("cp1252"), {}, {"a": ["café", "cafè", "5 €"]}),
        ("a\nМосква\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Москва"]}),  # noqa: RUF001
    ],
)
def test_reads(load, content, options, expected):
    assert load(content, **options).collect().to_dict(as_series=False) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b\n"x\ny",2\n\n1,2,3\n', {}, "table.csv, line 5: 3 cells in a table of 2 columns"),
        ("a,b\n1,2\n1\n1,2,,3\n", {}, "line 4: 4 cells"),
        ("a,b\n1,2,3\n4,5,6\n", {}, "line 2: 3 cells"),
        ("id\n1,5\n2,5\n", {"columns": ["id"]}, "line 2: 2 cells"),
        ('a,b\n1,2\n3,"x\n4,y\n', {}, "line 3: a cell opens with a quote"),
        ('a,b\n1,"x\n2,"y"\n3,z\n', {}, "line 2: a cell opens with a quote"),
        ("id,b,id\n1,2,3\n", {"columns": ["id"]}, "line 1: columns 1 and 3 are each named 'id'"),
        ("1,5;2,5\n", {"header": False}, "--separator"),
        ("", {}, "the file is empty"),
        ("\ufeff\n \n", {}, "the file is empty"),
        ("a\n1\n", {"skip_lines": 5}, "nothing below line 5"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(32)) * 9, {}, "binary file"),
        (b"a\nb\n\xe9\n", {"encoding": "utf-8"}, "line 3: byte 0xE9 is not utf-8"),
        ("a\n", {"encoding": "klingon"}, "unknown encoding 'klingon'"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "table.csv: cannot be read"),
        (None, {}, "table.csv: cannot be read: No such file"),
    ],
)
def test_refuses(refusal, content, options, message):
    assert message in refusal(content, **options)


@pytest.mark.parametrize("options", [{"separator": "||"}, {"separator": '"'}, {"skip_lines": -1}])
def test_mistaken_options_raise_when_declared(options):
    with pytest.raises(DeclarationError):
        Table(path="table.csv", **options)


def test_glob_characters_are_literal(load):
    load("a\nother\n", name="t1.csv")
    assert load("a\nmine\n", name="t[1].csv").collect().item() == "mine"


def test_a_clean_file_is_scanned_where_it_lies(load):
    plan = load('id,b\r\n1,"é,\n"\r\n\r\n').select("id").explain()
    assert "table.csv" in plan
    assert "PROJECT 1/2" in plan or "PROJECT 2/3" in plan


def test_a_code_page_is_noticed_late_in_the_file(load, caplog):
    frame = load(("id,b\n" + "1,abc\n" * 100_000 + "café,x\n").encode("cp1252")).collect()
    assert (frame.height, frame["id"][-1]) == (100_001, "café")
    assert "--encoding" in caplog.text


def test_a_large_file_is_checked_throughout(load, refusal):
    row = '1,"' + "line\n" * 200 + '"\n'
    content = "id,b\n" + row * 10_000
    frame = load(content + ",\n2,x\n")
    assert frame.group_by("id").len().sort("id").collect().rows() == [("1", 10_000), ("2", 1)]
    assert "line 2010002: 3 cells" in refusal(content + "1,2,3\n")


@pytest.mark.parametrize("seed", range(30))
def test_random_files_read_as_the_csv_module_reads_them(load, seed):
    choose = random.Random(seed)
    cells = ["a", "", "é", " ", '""', '"a,b"', '"a\nb"', '""""', '","', "x" * 70] + ['5" pipe'] * (seed % 3 == 0)
    lines = [",".join(choose.choices(cells, k=choose.randint(0, 3))) + choose.choice(["\n", "\r\n"]) for _ in range(60)]
    rows = [row for row in csv.reader(io.StringIO("".join(lines), newline="")) if "".join(row).strip()]
    expected = [tuple(cell or None for cell in [*row, "", ""][:3]) for row in rows]
    frame = load("a,b,c\n" + "".join(lines), columns=["b"])
    assert frame.collect().rows() == expected
    assert frame.select("b").collect()["b"].to_list() == [row[1] for row in expected]

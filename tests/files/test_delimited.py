import csv
import gzip
import io
import random

import polars as pl
import pytest

from ordeq_integrity import DeclarationError, Table
from support.effort import cases

CLEAN = "id,name,note\n007,café,x\nNA, b ,\n"
ROWS = [{"id": "007", "name": "café", "note": "x"}, {"id": "NA", "name": " b ", "note": None}]
UNQUOTED = 'k\tnote\n1\t"loose\n9\tx\n2\tneedle 2"\n'
TWO_TABLES = "order,key\n1,P9\n\norder,k\n3,P1\n"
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
    "spaces and quotes": 'id, name, note\n007, "café", x\nNA, " b ", \n',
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
        ('"a","b"\n"NA",1\nNA,NA\n"x,NA,",2\n', {"null": "NA"}, {"a": ["NA", None, "x,NA,"], "b": ["1", None, "2"]}),
        ('NA\r\n"NA"\r\n\r\nNA\r\nNAN', {"null": "NA"}, {"NA": ["NA", None, "NAN"]}),
        ('a, b\r"NA", NA\r5" x, "NA"\r', {"null": "NA"}, {"a": ["NA", '5" x'], "b": [None, "NA"]}),
        ('a,b\n"NA","1"\n"x",\n', {"null": "NA"}, {"a": [None, "x"], "b": ["1", None]}),
        ('a,b\n"n,a",1\n"NA",NA\n', {"null": ["NA", "n,a"]}, {"a": [None, "NA"], "b": ["1", None]}),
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
        ('a, b, c\n1, P1, x\n2, "P, 2",\n', {}, {"a": ["1", "2"], "b": ["P1", "P, 2"], "c": ["x", None]}),
        ('a, b\n1,"P,1"\n2, "P,2"\n3, P3\n', {}, {"a": ["1", "2", "3"], "b": ["P,1", "P,2", "P3"]}),
        ("a; b\n1; P1\n", {}, {"a": ["1"], "b": ["P1"]}),
        ("a, b\n1,P1\n2, P2\n", {}, {"a": ["1", "2"], "b": ["P1", " P2"]}),
        ("a,b\n1, P1\n", {}, {"a": ["1"], "b": [" P1"]}),
        (UNQUOTED, {"quotes": False}, {"k": ["1", "9", "2"], "note": ['"loose', "x", 'needle 2"']}),
        (UNQUOTED, {"quotes": True}, {"k": ["1"], "note": ["loose\n9\tx\n2\tneedle 2"]}),
        ('k\tnote\n1\t"a\nb"\n', {}, {"k": ["1"], "note": ["a\nb"]}),
        ('k,to\n1,"Main St\nSalem, OR"\n', {}, {"k": ["1"], "to": ["Main St\nSalem, OR"]}),
        ('"k";"n"\n1;"a\nb;c"\n', {}, {"k": ["1"], "n": ["a\nb;c"]}),
        ('k;n\n1;"a\nb;c"\n2;"d\ne"\n', {}, {"k": ["1", "2"], "n": ["a\nb;c", "d\ne"]}),
        ('\ufeff"7","x"\n', {"header": False}, {"1": ["7"], "2": ["x"]}),
        ("Sales, March\n\nk,n\nA,B\n", {"columns": ["k"]}, {"k": ["A"], "n": ["B"]}),
        ("Report,Sales\nBy,Ann\n\nk,n,m\n1,2,3\n", {"columns": ["k"]}, {"k": ["1"], "n": ["2"], "m": ["3"]}),
        (TWO_TABLES, {"columns": ["k"], "skip_lines": 3}, {"order": ["3"], "k": ["P1"]}),
        ("a\x01b\n1\x012\n", {"separator": "\x01"}, {"a": ["1"], "b": ["2"]}),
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
        (UNQUOTED, {}, "line 2: a quote opens a cell of several lines"),
        (UNQUOTED.replace("\t", ","), {}, "--no-quotes (quotes=False)"),
        (UNQUOTED.replace("\n", "\r"), {}, "--no-quotes (quotes=False)"),
        (UNQUOTED.replace("9\tx", "9"), {}, "--no-quotes (quotes=False)"),
        ('k\n"1\n9\n2"\n', {}, "--no-quotes (quotes=False)"),
        (TWO_TABLES, {"columns": ["k"]}, "line 4: this looks like the header, but the rows above could be data"),
        (TWO_TABLES.replace(",k\n3,P1", ",k,n\n3,P1,x"), {"columns": ["k"]}, "give 3 as --skip-lines"),
        ("1,P9\norder,k\n3,P1\n", {"columns": ["k"]}, "give 1 as --skip-lines"),
        ("1,P9\n\norder,k\n3,P1\n", {"columns": ["k"]}, "give 2 as --skip-lines"),
        ("code,n\nID,2\nFR,3\n", {"columns": ["id"]}, "could be data"),
        ("key\nP9\n\nk\nP1\n", {"columns": ["k"]}, "could be data"),
        ("a,b\n1,2\n3;4\n", {}, "line 3: this row has another separator"),
        ("k\nZürich\n".encode() + b"Z\xffrich\n", {}, "line 3: byte 0xFF is not utf-8"),
        (b"k\nZ\xc3rich\n" + "Zürich\n".encode(), {}, "line 2: byte 0xC3 is not utf-8"),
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
    plan = load('id,b\r\n1,"é,\nx"\r\n').select("id").explain()
    assert "table.csv" in plan
    assert "PROJECT 1/2" in plan


def test_a_code_page_is_noticed_late_in_the_file(load, caplog):
    frame = load(("id,b\n" + "1,abc\n" * 300_000 + "café,x\n").encode("cp1252")).collect()
    assert frame["id"][300_000] == "café"
    assert "--encoding" in caplog.text


def test_two_encodings_far_apart_are_refused(refusal):
    content = "k\ncafé\n".encode("cp1252") + b"plain\n" * 300_000 + "Zürich\n".encode()
    assert "line 2: byte 0xE9 is not utf-8" in refusal(content)


@pytest.mark.parametrize("line_end", ["\n", "\r"])
def test_a_long_cell_is_read_without_changing_the_csv_module(load, line_end):
    frame = load(f"k,shape{line_end}1,{'x' * 200_000}{line_end}").collect()
    assert len(frame["shape"][0]) == 200_000
    assert csv.field_size_limit() == 128 * 1024


def test_thousands_of_columns(load):
    line = ",".join(f"c{number}" for number in range(3000)) + "\n"
    assert load(line * 2).select("c2999").collect().item() == "c2999"


def test_a_large_file_is_checked_throughout(load, refusal):
    row = '1,"' + "line\n" * 200 + '"\n'
    content = "id,b\n" + row * 10_000
    frame = load(content + ",\n2,x\n")
    assert frame.group_by("id").len().sort("id").collect().rows() == [("1", 10_000), ("2", 1)]
    assert "line 2010002: 3 cells" in refusal(content + "1,2,3\n")


@pytest.mark.parametrize("place", [0, 4193, 4194, 4195, 9000])
def test_one_odd_row_is_found_in_any_block_of_a_simple_file(load, refusal, place):
    def with_row(odd):
        row = "1," + "x" * 997 + "\n"  # A block ends with the 4,195th of these.
        return "id,b\n" + row * place + odd + row * (9000 - place)

    assert f"line {place + 2}: 3 cells" in refusal(with_row("1,2,3\n"))
    assert load(with_row(" ,\n")).select(pl.len()).collect().item() == 9000
    long_cell = "a\n\n" * 200
    for odd, cell in {'2,""\n': None, '2,"a,b"\n': "a,b", f'2,"{long_cell}"\n': long_cell, "2,a,,\n": "a"}.items():
        assert load(with_row(odd)).filter(id="2").collect().rows() == [("2", cell)]


@pytest.mark.parametrize("seed", range(cases(12, 30)))
def test_random_files_read_as_the_csv_module_reads_them(load, seed):
    choose = random.Random(seed)
    cells = ["a", "", "é", " ", '""', '"a,b"', '"a\nb"', '""""', '","', "x" * 70] + ['5" pipe'] * (seed % 3 == 0)
    lines = [",".join(choose.choices(cells, k=choose.randint(0, 3))) + choose.choice(["\n", "\r\n"]) for _ in range(60)]
    rows = [row for row in csv.reader(io.StringIO("".join(lines), newline="")) if "".join(row).strip()]
    expected = [tuple(cell or None for cell in [*row, "", ""][:3]) for row in rows]
    frame = load("a,b,c\n" + "".join(lines), columns=["b"], quotes=True)
    assert frame.collect().rows() == expected
    assert frame.select("b").collect()["b"].to_list() == [row[1] for row in expected]

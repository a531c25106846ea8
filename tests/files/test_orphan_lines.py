"""A check parses only the keys of plain CSV, and then the lines of its orphans. A full parse must give the same."""

import random
from pathlib import Path

import polars as pl
import pytest
from ordeq import Input, node
from ordeq_polars import PolarsLazyCSV

from ordeq_integrity import ForeignKey, Table, run
from ordeq_integrity.files import content
from ordeq_integrity.files.file_set import FileSet

FORMS = {
    "plain": lambda lines: "\n".join(lines) + "\n",
    "no last line end": "\n".join,
    "Windows": lambda lines: "\ufeff" + "\r\n".join(lines) + "\r\n",
    "semicolons": lambda lines: "\n".join(lines).replace(",", ";") + "\n",
    "title": lambda lines: "Orders\n\n" + "\n".join(lines) + "\n",
    "quoted": lambda lines: "\n".join(lines).replace("é", '"a, ""b"""') + "\n",
    "spare cells": lambda lines: "\n".join(lines).replace("é", "é,,") + "\n",
    "short rows": lambda lines: "\n".join(lines).replace(",é", "") + "\n",
    "blank rows": lambda lines: "\n".join(lines).replace("é", "é\n,,") + "\n",
    "line breaks": lambda lines: "\n".join(lines).replace("é", '"a\nb"') + "\n",
}
RULES = [{}, {"where": "note is not null"}, {"on": pl.col("k").str.to_lowercase(), "parent_on": "k"}]


@pytest.fixture
def picks(monkeypatch):
    """Records each use of the quick way, and cuts even these small files into several blocks."""
    monkeypatch.setattr(content, "BLOCK", 32)
    calls, real = [], FileSet.rows_at
    monkeypatch.setattr(FileSet, "rows_at", lambda *arguments: calls.append(1) or real(*arguments))
    return calls


def write_days(form):
    draw = random.Random(form)
    for day, rows in enumerate([60, 1, 45]):
        keys = ["x", *draw.choices(["a", "B", "y", ""], [9, 2, 2, 1], k=rows), "z"] if rows > 1 else ["a"]
        lines = [
            f"{day}{number},{key},{draw.choice(['é', 'n', '']) if number else 'n'}" for number, key in enumerate(keys)
        ]
        (folder := Path(f"orders/day={day}")).mkdir(parents=True)
        (folder / "part.csv").write_bytes(FORMS[form](["id,k,note", *lines]).encode())


def orphans(child, rule, *, history):
    """Without the history, a check does not know the child's files, and so parses whole rows."""
    parent = Input(pl.DataFrame({"k": ["a", "b"]}))
    key = ForeignKey(child, parent, **{"on": "k", "name": "key", "on_orphans": "warn"} | rule)
    (result,) = run(node(lambda rows: None, inputs=child), checks=key, output_dir=str(history), history=history)
    assert result.orphan_count > 5
    return result.total_child_rows, result.orphans.collect().to_dicts(), result.orphans_path.read_bytes()


@pytest.mark.parametrize("path", ["orders", "orders/day=2/part.csv"])
@pytest.mark.parametrize("form", FORMS)
def test_table(form, path, picks):
    write_days(form)
    rule = random.Random(form + path).choice(RULES)
    assert orphans(Table(path=path), rule, history=True) == orphans(Table(path=path), rule, history=False)
    assert len(picks) == (form not in ("blank rows", "line breaks"))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("form", ["plain", "no last line end", "Windows", "quoted"])
def test_lazy_csv(form, rule, picks):
    write_days(form)
    child = PolarsLazyCSV(path="orders/*/*.csv")
    assert orphans(child, rule, history=True) == orphans(child, rule, history=False)
    assert len(picks) == (form != "quoted")


@pytest.mark.parametrize("text", ["k,day\na,2020-02-13\n" + "x,21-03-04\n" * 6, "\nk\na\n" + "x\n" * 6])
def test_lazy_csv_whose_lines_would_be_parsed_differently_by_themselves(text):
    Path("orders.csv").write_text(text)
    child = PolarsLazyCSV(path="orders.csv").with_load_options(try_parse_dates=True)
    assert orphans(child, {}, history=True) == orphans(child, {}, history=False)

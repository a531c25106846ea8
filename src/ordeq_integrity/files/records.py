"""Reads JSON and SQLite.

Types are chosen from every value. Polars would infer them from a sample, and round integers in a column with floats.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from ordeq_integrity.files.containers import sqlite_database
from ordeq_integrity.files.content import GIB, Content, UnreadableError, open_text, require_at_most

LARGEST_EXACT_FLOAT = 2**53
_ROWS_AT_ONCE = 500


def read_sqlite(path: Path, table: str) -> pl.LazyFrame:
    with sqlite_database(path) as database:
        rows = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
        names = [column[0] for column in rows.description]
        return _frame((dict(zip(names, row, strict=True)) for row in rows), names)


def read_json(content: Content, may_be_array: bool, skip_lines: int, expected: Sequence[str]) -> pl.LazyFrame:
    require_at_most(content.stat().st_size if isinstance(content, Path) else len(content), 2 * GIB, "JSON")
    with open_text(content) as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if number > skip_lines and not line.isspace())
        return _frame(_objects(lines, may_be_array), expected)


def _objects(lines: Iterator[tuple[int, str]], may_be_array: bool) -> Iterator[dict[str, Any]]:
    is_empty = True
    for number, line in lines:
        is_array = may_be_array and is_empty and line.lstrip().startswith("[")
        if may_be_array and is_empty and line.strip() == "{":
            shape = 'it is one JSON object, such as {"data": [...]} or GeoJSON'
            raise UnreadableError(f"{shape}; a table is an array of objects, or an object on each line")
        rule = "the file must be an array of JSON objects" if is_array else "each line must be one JSON object"
        try:
            values = json.loads(line + "".join(rest for _, rest in lines)) if is_array else [_parsed(line)]
        except json.JSONDecodeError as error:
            cause = f"{rule}: {error.msg} at character {error.colno}"
            raise UnreadableError(cause, f"line {number + error.lineno - 1}") from None
        for value in values:
            if not isinstance(value, dict):
                raise UnreadableError(f"{rule}, not {json.dumps(value)[:40]}", None if is_array else f"line {number}")
            yield value
        is_empty = False
    if is_empty:
        raise UnreadableError("the file is empty")


def _parsed(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        # This parser is slower, but also reads NaN, and says where a mistake is.
        return json.loads(line.rstrip())


def _frame(records: Iterator[dict[str, Any]], names_if_empty: Sequence[str]) -> pl.LazyFrame:
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    rows = 0
    while batch := list(islice(records, _ROWS_AT_ONCE)):
        for name in dict.fromkeys(chain.from_iterable(batch)):
            columns[name] += [None] * (rows - len(columns[name]))
            columns[name] += [record.get(name) for record in batch]
        rows += len(batch)
    names = columns or names_if_empty
    return pl.LazyFrame({name: _series(columns[name] + [None] * (rows - len(columns[name]))) for name in names})


def _series(values: list[Any]) -> pl.Series:
    dtype = _exact_type(values)
    if dtype == pl.String and not set(map(type, values)) <= {str, type(None)}:
        values = [_as_text(value) for value in values]
    elif dtype == pl.List(pl.String):
        values = [items and [_as_text(item) for item in items] for items in values]
    return pl.Series(values, dtype=dtype)


def _exact_type(values: list[Any], *, nested: bool = False) -> pl.DataType:
    """Return the type that holds every value without loss. That is text if no other type does."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds and not nested:
        return pl.Null()  # So that other parts of the table can decide.
    if kinds == {list} and not nested:
        return pl.List(_exact_type([item for items in values for item in items or ()], nested=True))
    if kinds in ({bool}, {bytes}):
        return pl.Boolean() if bool in kinds else pl.Binary()
    if kinds and kinds <= {int, float}:
        integers = filter(None, values) if kinds == {int} else (value for value in values if type(value) is int)
        largest = max(map(abs, integers), default=0)
        if kinds == {int} and largest < 2**63:
            return pl.Int64()
        if largest <= LARGEST_EXACT_FLOAT:
            return pl.Float64()
    return pl.String()


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return f"x'{value.hex()}'"
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)

"""JSON Lines, typed from every value: Polars infers from a sample and rounds integers that share a column."""

import io
import json
from collections import defaultdict
from typing import Any

import polars as pl

from ordeq_integrity.files.source import GIB, Source, UnreadableError, require_at_most, size, stream

_SIZE_LIMIT = 2 * GIB


def read_json_lines(source: Source, skip_lines: int) -> pl.LazyFrame:
    """Raises `UnicodeDecodeError` if the text is not UTF-8."""
    require_at_most(size(source), _SIZE_LIMIT, "JSON Lines")
    columns: defaultdict[str, list[Any]] = defaultdict(list)
    rows = 0
    with io.TextIOWrapper(stream(source), encoding="utf-8-sig") as text:
        for number, line in enumerate(text, 1):
            if number <= skip_lines or line.isspace():
                continue
            for name, value in _record(line, number).items():
                column = columns[name]
                if len(column) < rows:
                    column += [None] * (rows - len(column))
                column.append(value)
            rows += 1
    if not columns:
        raise UnreadableError("the file is empty")
    return pl.LazyFrame({name: _series(values + [None] * (rows - len(values))) for name, values in columns.items()})


def _record(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
        raise UnreadableError(f"each line must be one JSON object: {cause}", f"line {number}") from None
    if not isinstance(record, dict):
        raise UnreadableError(f"each line must be one JSON object, not {line.strip()[:40]!r}", f"line {number}")
    return record


def _series(values: list[Any]) -> pl.Series:
    dtype = _exact_type(values)
    if dtype == pl.String:
        values = [_as_text(value) for value in values]
    elif dtype == pl.List(pl.String):
        values = [items and [_as_text(item) for item in items] for items in values]
    return pl.Series(values, dtype=dtype)


def _exact_type(values: list[Any], *, nested: bool = False) -> pl.DataType:
    """The type that holds every value without loss; text, where no other does."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {list} and not nested:
        return pl.List(_exact_type([item for items in values for item in items or ()], nested=True))
    if kinds == {bool}:
        return pl.Boolean()
    if kinds and kinds <= {int, float}:
        largest = max((abs(value) for value in values if type(value) is int), default=0)
        if kinds == {int} and largest < 2**63:
            return pl.Int64()
        if largest <= 2**53:
            return pl.Float64()
    return pl.String()


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)

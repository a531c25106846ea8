"""The layout of delimited text, from its first lines: separator, columns, and where the rows start."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median_high

from ordeq_integrity.files.header import SAMPLE_ROWS, column_names, count_expected, filled_width, find_header, numbered
from ordeq_integrity.files.source import UnreadableError

SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines_above_rows: int


@dataclass(frozen=True)
class _Reading:
    """The first lines, as one separator splits them."""

    separator: str
    header: Sequence[str]
    header_line: int
    lines_above_rows: int
    expected_found: int
    fit: tuple[float, ...]


def find_layout(
    lines: Sequence[str], *, header: bool, separator: str | None, skip_lines: int | None, expected: Sequence[str]
) -> Layout:
    start = skip_lines or 0
    if hint := _EXCEL_HINT.fullmatch(lines[0] if lines else ""):
        separator, start = separator or hint[1], max(start, 1)
    search = header and skip_lines is None
    readings = [_read(lines, start, candidate, header, search, expected) for candidate in separator or SEPARATORS]
    best, *others = sorted(readings, key=lambda reading: (reading.expected_found, reading.fit), reverse=True)
    where = f"line {best.header_line}"
    if others and best.fit and others[0].fit == best.fit and not best.expected_found:
        both = f"{best.separator!r} and {others[0].separator!r}"
        raise UnreadableError(f"{both} both fit as the separator; choose with --separator (separator=)", where)
    if not best.header:
        raise UnreadableError(f"there is nothing below line {start}" if start else "the file is empty")
    names = column_names(best.header, expected, where) if header else numbered(len(best.header))
    return Layout(best.separator, names, best.lines_above_rows)


def _read(
    lines: Sequence[str], start: int, separator: str, header: bool, search: bool, expected: Sequence[str]
) -> _Reading:
    reader = csv.reader(lines[start:], delimiter=separator)
    rows, ends = [], [start]
    for row in islice(reader, SAMPLE_ROWS):
        rows.append(row)
        ends.append(start + reader.line_num)
    filled = [row for row in rows if filled_width(row)]
    if not filled:
        return _Reading(separator, (), start, start, -1, ())
    index = find_header(rows, expected) if search else rows.index(filled[0])
    if header:
        cells = rows[index][: filled_width(rows[index])]
    else:
        cells = numbered(max(median_high(map(len, filled)), filled_width(rows[index])))
    even = sum(filled_width(row) <= len(cells) <= len(row) for row in filled) / len(filled)
    # The wrong separator cuts through quoted cells and leaves their quotes behind.
    loose_quotes = sum(cell.count('"') for row in filled for cell in row)
    found = count_expected(cells, expected) if header else 0
    splits = len(cells) > 1 and (header or 2 * sum(len(row) > 1 for row in filled) > len(filled))
    fit = (even, -loose_quotes) if splits else ()  # Where none splits the header, the comma stands.
    return _Reading(separator, cells, ends[index] + 1, ends[index + header], found, fit)

"""Finds the header row and the columns of a table, and the separator of delimited text, from its first lines."""

import csv
import importlib.util
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from statistics import median_high, median_low
from typing import TYPE_CHECKING, Any

import polars as pl
from msgspec import Struct

from ordeq_integrity.files.content import UnreadableError

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table


SEPARATORS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)

# Python's CSV parser refuses cells over 128 KiB. Each instance of its module has a limit of its own, so raising it on
# a private one leaves the user's `csv` as it was.
_spec: Any = importlib.util.find_spec("_csv")
parser: Any = importlib.util.module_from_spec(_spec)

Cells = Sequence[str]

SAMPLE_ROWS = 200
_TITLE_ROWS = 12


_spec.loader.exec_module(parser)
parser.field_size_limit(1 << 28)


class Dialect(Struct, frozen=True):
    separator: str
    has_quotes: bool
    is_spaced: bool = False  # A space follows every separator.

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        quoting = csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE
        return parser.reader(
            lines, delimiter=self.separator, quoting=quoting, skipinitialspace=self.is_spaced, strict=strict
        )


class Layout(Struct, frozen=True):
    dialect: Dialect
    names: list[str]
    lines_above_rows: int


class _Reading(Struct, frozen=True):
    """The first lines, as one separator splits them."""

    dialect: Dialect
    rows: list[list[str]]
    lines_above: list[int]
    header_row: int
    header: Sequence[str]
    expected_found: int
    fit: tuple[float, ...]


def find_layout(lines: Sequence[str], table: "Table") -> Layout:
    start, separators = table.skip_lines or 0, table.separator or SEPARATORS
    if hint := _EXCEL_HINT.fullmatch(lines[0] if lines else ""):
        start, separators = max(start, 1), table.separator or hint[1]
    # All separators that the lines lack give the same reading.
    text = "".join(lines)
    absent = [separator for separator in separators if separator not in text]
    dialects = (Dialect(each, table.quotes is not False) for each in separators if each not in absent[1:])
    tried = (_read(lines, start, dialect, table) for dialect in dialects)
    readings = sorted(filter(None, tried), key=lambda reading: (reading.expected_found, reading.fit), reverse=True)
    if not readings:
        raise UnreadableError(f"there is nothing below line {start}" if start else "the file is empty")
    best, *others = readings
    line = best.lines_above[best.header_row] + 1
    if others and best.fit and others[0].fit == best.fit and not best.expected_found:
        both = f"{best.dialect.separator!r} and {others[0].dialect.separator!r}"
        raise UnreadableError(f"{both} both fit as the separator; choose with --separator (separator=)", f"line {line}")
    if not table.header:
        return Layout(best.dialect, numbered(len(best.header)), line - 1)
    require_title(best.rows, best.header_row, line, "line")
    names = column_names(best.header, table.columns, f"line {line}")
    return Layout(best.dialect, names, best.lines_above[best.header_row + 1])


def _read(lines: Sequence[str], start: int, dialect: Dialect, table: "Table") -> _Reading | None:
    reader = dialect.reader(lines[start:])
    rows, lines_above = [], [start]
    for row in islice(reader, SAMPLE_ROWS):
        rows.append(row)
        lines_above.append(start + reader.line_num)
    filled = [row for row in rows if filled_width(row)]
    if not filled:
        return None
    index = find_header(rows, table.columns) if table.header and table.skip_lines is None else rows.index(filled[0])
    cells = rows[index][: filled_width(rows[index])]
    if not table.header:
        cells = numbered(max(median_high(map(len, filled)), len(cells)))
    elif len(cells) > 1 and not dialect.is_spaced and _is_spaced(lines[lines_above[index] :], dialect.separator):
        return _read(lines, start, Dialect(dialect.separator, dialect.has_quotes, is_spaced=True), table)
    even = sum(filled_width(row) <= len(cells) <= len(row) for row in filled) / len(filled)
    # The wrong separator cuts through quoted cells and leaves their quotes behind.
    loose_quotes = sum(cell.count('"') for row in filled for cell in row)
    found = count_expected(cells, table.columns) if table.header else 0
    splits = len(cells) > 1 and (table.header or 2 * sum(len(row) > 1 for row in filled) > len(filled))
    # If no separator splits the header, the comma wins, as it is tried first.
    fit = (even, -loose_quotes) if splits else ()
    return _Reading(dialect, rows, lines_above, index, cells, found, fit)


def _is_spaced(lines: Sequence[str], separator: str) -> bool:
    """Whether the header and the rows have a space before each cell that is neither empty nor quoted."""
    text = re.sub('"[^"]*"', '"', "".join(lines))
    is_tight = re.search(rf'{re.escape(separator)}[^ "\r\n{re.escape(separator)}]', text)
    return f"{separator} " in text.splitlines()[0] and not is_tight


def filled_width(row: Cells) -> int:
    """Count the cells up to the last one that is not blank."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def count_expected(row: Cells, expected: Sequence[str]) -> int:
    return len({_folded(cell) for cell in row} & {_folded(name) for name in expected})


def find_header(rows: Sequence[Cells], expected: Sequence[str]) -> int:
    """Return the index of the row with the most expected names, or else of the first row below any title."""
    filled = [index for index, row in enumerate(rows) if filled_width(row)]
    usual_width = median_low(filled_width(rows[index]) for index in filled[len(filled) // 2 :])
    first_full = next(index for index in filled if filled_width(rows[index]) >= usual_width)
    is_full = (filled_width(row) >= usual_width and not row[0].startswith("#") for row in rows)
    full_rows_above = list(accumulate(is_full, initial=0))

    def is_title(index: int) -> bool:
        # Lines of several cells are a title only if a blank line separates them from the table.
        return index < first_full and (filled_width(rows[index]) == 1 or first_full - 1 not in filled)

    def could_be_header(index: int) -> bool:
        # Else the value "ID", deep in a table that has no column "id", would pass for the header.
        return full_rows_above[index] <= (1 if index - 1 in filled else 5)

    named = max(filter(could_be_header, filled), key=lambda index: count_expected(rows[index], expected))
    below_title = next((index for index in filled[:_TITLE_ROWS] if not is_title(index)), filled[0])
    return max(below_title, named, key=lambda index: count_expected(rows[index], expected))


def require_title(rows: Sequence[Cells], header_row: int, number: int, unit: str) -> None:
    """Refuse to drop rows above the header that could be data. `unit` and `number` locate it, as in "line 3"."""
    header, below = rows[header_row], [row for row in rows[header_row + 1 :] if filled_width(row)]
    suspects: list[Cells] = []
    for row in rows[:header_row]:
        is_related = filled_width(row) > 1 and (suspects or count_expected(row, header))
        if (is_related or filled_width(row) >= filled_width(header)) and not row[0].startswith("#"):
            suspects.append(row)

    def has_code(row: Cells, place: int) -> bool:
        return place < len(row) and " " not in row[place].strip() and any(map(str.isdigit, row[place]))

    # A single line is a title if it has words where the rows have numbers or codes.
    # If the rows have none, it is a title if a blank line follows it.
    coded = [place for place in range(len(header)) if below and all(has_code(row, place) for row in below)]
    has_words = any(not any(has_code(row, place) for row in (*suspects, header)) for place in coded)
    is_title = has_words if coded else not filled_width(rows[header_row - 1])
    if len(suspects) > 1 or (suspects and not is_title):
        cause = f"this looks like the header, but the rows above could be data; to drop them, give {number - 1}"
        raise UnreadableError(f"{cause} as --skip-lines (skip_lines=)", f"{unit} {number}")


def column_names(cells: Cells, expected: Sequence[str], where: str | None = None) -> list[str]:
    """Return unique names, spelled as the caller expects them. A column with no name takes its number."""
    names = [cell if cell in expected else cell.strip() or str(number) for number, cell in enumerate(cells, 1)]
    for wanted in expected:
        places = [place for place, name in enumerate(names) if name == wanted] or [
            place for place, name in enumerate(names) if _folded(name) == _folded(wanted) and name not in expected
        ]
        if len(places) > 1:
            numbers = " and ".join(str(place + 1) for place in places)
            raise UnreadableError(f"columns {numbers} are each named {wanted!r}; rename all but one", where)
        if places:
            names[places[0]] = wanted
    repeats = Counter(names)
    # No copy keeps the bare name, so that nothing later picks one of them by accident.
    for place, name in enumerate(names):
        if repeats[name] > 1:
            names[place] = f"{name} (column {place + 1})"
    return names


def renamed(frame: pl.LazyFrame, expected: Sequence[str]) -> pl.LazyFrame:
    names = frame.collect_schema().names()
    return frame.rename(dict(zip(names, column_names(names, expected), strict=True)))


def numbered(width: int) -> list[str]:
    return [str(number) for number in range(1, width + 1)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()

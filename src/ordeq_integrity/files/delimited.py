"""Scans delimited UTF-8 text.

Polars does not look past the last column that a query needs, so it misses over-long rows, and a stray quote makes it
merge rows. It is therefore given only text that matches the pattern of standard CSV; Python's parser reads the rest.
"""

import codecs
import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from itertools import chain, islice
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from ordeq_integrity.files.content import (
    BLOCK,
    Content,
    UnreadableError,
    as_utf8,
    head,
    in_memory,
    line_blocks,
    open_text,
    read_block,
    stream,
)
from ordeq_integrity.files.even_lines import count_even_lines
from ordeq_integrity.files.layout import (
    SAMPLE_ROWS,
    SEPARATORS,
    Dialect,
    Layout,
    column_names,
    count_expected,
    filled_width,
    find_layout,
    parser,
)
from ordeq_integrity.files.shapes import BLANKS, RESERVED, CsvFormat
from ordeq_integrity.files.streaming import a_few_at_once
from ordeq_integrity.text import counted

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table


_MOST_CELLS_IN_A_PATTERN = 1000

_ZLIB_MAGIC = (b"x^", b"x\x01", b"x\xda")  # Polars would try to unpack a file whose header starts so.
_NO_QUOTES = "--no-quotes (quotes=False)"
_QUOTED_CELL = rb'"[^"]*+(?:""[^"]*+)*+"'


class Trait(Enum):
    """Something in a file's rows that needs more care when it is read."""

    IRREGULAR = auto()  # Not standard CSV, or more cells than the header.
    BLANK_ROWS = auto()
    LINE_BREAKS = auto()  # In quoted cells.
    QUOTES = auto()
    DOUBLED_QUOTES = auto()  # Such as the empty cell `""`.


def _offset_after(content: Content, first_lines: str) -> int:
    """Return the offset in bytes at which the text goes on after its first lines, which lack the byte order mark."""
    return len(first_lines.encode()) + (len(codecs.BOM_UTF8) if head(content, 3) == codecs.BOM_UTF8 else 0)


def _traits_of(content: Content, start: int, layout: Layout) -> set[Trait]:
    """Check the rows, which begin at the offset `start`.

    Most files have one full row on each line. One pattern shows that, for several blocks at once. From the first
    block that is not so simple, the rest is tested for each trait.
    """
    tests = _tests(layout)
    quick_tests = {trait: tests[trait] for trait in (Trait.QUOTES, Trait.DOUBLED_QUOTES)}
    quick_tests[Trait.IRREGULAR] = ~_is_simple(layout)

    def check_lines(bounds: tuple[int, int]) -> set[Trait]:
        return _found_in(read_block(content, bounds), quick_tests)

    found: set[Trait] = set()
    blocks = line_blocks(content, start)
    for (offset, _), traits in zip(blocks, a_few_at_once(check_lines, blocks), strict=True):
        if Trait.IRREGULAR in traits:
            rest = _row_blocks(content, offset, has_quotes=layout.dialect.has_quotes)
            # The line end before the block lets the patterns see where its first row starts.
            return found.union(*(_found_in(b"\n" + block, tests) for block in rest))
        found |= traits
    return found


def _row_blocks(content: Content, start: int, *, has_quotes: bool) -> Iterator[bytes]:
    """Yield blocks of whole rows, from the offset `start`."""
    with stream(content) as file:
        file.seek(start)
        while block := bytearray(file.read(4 * BLOCK) + file.readline()):
            quotes = block.count(b'"') if has_quotes and b'"' in block else 0
            while quotes % 2 and len(block) < 64 * BLOCK and (line := file.readline()):  # On to the end of the cell.
                quotes += line.count(b'"')
                block += line
            yield bytes(block)


def _found_in(block: bytes, tests: Mapping[Trait, pl.Expr]) -> set[Trait]:
    text = pl.Series([block if block.endswith(b"\n") else block + b"\n"]).cast(pl.String).to_frame()
    results = text.select(test.alias(trait.name) for trait, test in tests.items()).row(0)
    return {trait for trait, is_found in zip(tests, results, strict=True) if is_found}


def _is_simple(layout: Layout) -> pl.Expr:
    """Whether each line is a row with all its cells, of which the first does not start with a blank."""
    separator, width = _escaped_separator(layout), len(layout.names)
    if width > _MOST_CELLS_IN_A_PATTERN:
        return pl.lit(False)
    filled = rf'[^\x00-\x20{separator}"]'
    first, cell = rf"{filled}[^{separator}\r\n]*", rf"[^{separator}\r\n]*"
    if layout.dialect.has_quotes:
        bare, quoted = rf'[^{separator}"\r\n]*', r'(?:[^"\r\n]|"")*"'
        first, cell = f'(?:{filled}{bare}|"{filled}{quoted})', f'(?:{bare}|"{quoted})'
    return pl.first().str.contains(rf"\A(?:{first}(?:{separator}{cell}){{{width - 1}}}\r?\n)*\z")


def _tests(layout: Layout) -> dict[Trait, pl.Expr]:
    separator, width = _escaped_separator(layout), min(len(layout.names), _MOST_CELLS_IN_A_PATTERN)
    cell = rf'(?:[^{separator}"\r\n]*|"(?:[^"]|"")*")' if layout.dialect.has_quotes else rf"[^{separator}\r\n]*"
    row = cell if width == 1 else rf'{cell}(?:{separator}{cell}){{1,{width - 1}}}|[^{separator}{SEPARATORS}"\r\n]*'
    text = pl.first().str
    return {
        Trait.IRREGULAR: ~text.contains(rf"\A(?:(?:{row}){separator}*\r?\n)*\z"),
        Trait.BLANK_ROWS: text.contains(rf'\n[\x00-\x20{separator}"]*\n'),
        Trait.LINE_BREAKS: text.contains(rf'[{separator}\r\n]"(?:[^"\r\n]|"")*[\r\n]'),
        Trait.QUOTES: text.contains('"'),
        Trait.DOUBLED_QUOTES: text.contains('""'),
    }


def _escaped_separator(layout: Layout) -> str:
    return rf"\x{ord(layout.dialect.separator):02x}"


class Delimited(NamedTuple):
    # The text itself, or a copy if Polars would misread it.
    content: Content
    format: CsvFormat
    # None if they were not counted.
    rows: int | None = None


def prepare_delimited(content: Content, table: "Table", name: str) -> Delimited:
    """Check the text, and find out how to scan it."""
    return _with_even_lines(content, table) or _with_any_lines(as_utf8(content, table.encoding, name), table)


def _with_even_lines(content: Content, table: "Table") -> Delimited | None:
    """If all lines have the cells of the first, and that has only one kind of separator, it alone gives the layout."""
    if table.encoding or b"\0" in head(content, 4096):
        return None
    with open_text(content, errors="replace") as text:
        header = text.readline(BLOCK)
    separator, *others = [each for each in table.separator or SEPARATORS if each in header] or [""]
    if not table.header or table.skip_lines or not (separator and separator.isascii()) or others:
        return None
    if f"{separator} " in header or '"' in header or header.lower().startswith("sep=") or not header.endswith("\n"):
        return None
    cells = header.rstrip("\r\n").split(separator)
    if filled_width(cells) < len(cells) or count_expected(cells, table.columns) < len(table.columns):
        return None
    if head(content, 2) in _ZLIB_MAGIC or (lines := count_even_lines(content, separator, len(cells))) is None:
        return None
    layout = Layout(Dialect(separator, has_quotes=False), column_names(cells, table.columns, "line 1"), 1)
    return Delimited(content, _format_of(content, layout, set(), table.null), lines - 1)


def _with_any_lines(content: Content, table: "Table") -> Delimited:
    with open_text(content) as text:
        lines = list(islice(text, (table.skip_lines or 0) + 5 * SAMPLE_ROWS))
    layout = find_layout(lines, table)
    above_rows = "".join(lines[: layout.lines_above_rows])
    content, nulls = _with_quoted_markers_as_values(content, above_rows, layout.dialect, table.null)
    can_scan = (
        above_rows.count("\n") == layout.lines_above_rows
        and layout.dialect.separator.isascii()
        and not layout.dialect.is_spaced
        and head(content, 2) not in _ZLIB_MAGIC
    )
    traits = _traits_of(content, _offset_after(content, above_rows), layout) if can_scan else set(Trait)
    # A quoted header shows that the writer quotes.
    if Trait.LINE_BREAKS in traits and table.quotes is None and not above_rows.rstrip().endswith('"'):
        _require_real_quotes(content, layout)
    if Trait.IRREGULAR in traits:
        as_line = csv.writer(SimpleNamespace(write=str.encode)).writerow
        rows = (as_line(row) for _, row in _rows(content, layout))
        copy = in_memory(chain([b"\n"], rows), "text that is not standard CSV")
        rewritten = Layout(Dialect(",", has_quotes=True), layout.names, lines_above_rows=1)
        return Delimited(copy, _format_of(copy, rewritten, set(Trait) - {Trait.BLANK_ROWS}, nulls))
    return Delimited(content, _format_of(content, layout, traits, nulls))


def _with_quoted_markers_as_values(
    content: Content, above_rows: str, dialect: Dialect, markers: Sequence[str]
) -> tuple[Content, Sequence[str]]:
    """Return the text and the null markers to read it with, so that `"NA"` is a value and `NA` is null.

    R and PostgreSQL tell the two apart like this. Where every cell of the rows is quoted, the quotes say nothing.
    """
    bare = [marker for marker in markers if marker and not set(marker) & set(f'{dialect.separator}"\r\n')]
    rows = partial(_row_blocks, content, _offset_after(content, above_rows), has_quotes=True)
    separator, marker = re.escape(dialect.separator.encode()), b"|".join(re.escape(each.encode()) for each in bare)
    if not (bare and dialect.has_quotes and any(re.search(rb'"(?:%b)"' % marker, block) for block in rows())):
        return content, markers
    padding, cell_end = b" *+" if dialect.is_spaced else b"", rb"(?:%b|[\r\n]|\Z)" % separator
    all_quoted = re.compile(rb"(?:%b(?:%b)?+%b)*+" % (padding, _QUOTED_CELL, cell_end))
    if all(map(all_quoted.fullmatch, rows())):
        return content, markers
    # Polars compares markers after it has removed the quotes, so the bare ones get another spelling in a copy.
    cell_start = rb"(?:(?<=%b)|(?<![^\r\n]))%b" % (separator, padding)
    cell = re.compile(rb"%b(?:(%b)|(?:%b)(?=%b))" % (cell_start, _QUOTED_CELL, marker, cell_end))
    text = in_memory(rows(), "text with a null marker in quotes")
    respelled = cell.sub(lambda found: found[0] if found[1] else RESERVED.encode(), text)
    return above_rows.encode() + respelled, [RESERVED, *(each for each in markers if each not in bare)]


def _format_of(content: Content, layout: Layout, traits: set[Trait], nulls: Sequence[str]) -> CsvFormat:
    with open_text(content) as text:
        first_row = next(layout.dialect.reader(islice(text, layout.lines_above_rows, None)), ())
    return CsvFormat(
        separator=layout.dialect.separator,
        names=tuple(layout.names),
        lines_above_rows=layout.lines_above_rows,
        nulls=tuple(nulls),
        spare_cells=max(len(first_row) - len(layout.names), 0),
        has_quotes=layout.dialect.has_quotes and Trait.QUOTES in traits,
        has_doubled_quotes=Trait.DOUBLED_QUOTES in traits,
        has_blank_rows=Trait.BLANK_ROWS in traits,
        has_line_breaks=Trait.LINE_BREAKS in traits,
    )


def _require_real_quotes(content: Content, layout: Layout) -> None:
    """Refuse text whose cells of several lines could all be rows that lie between two stray quotes."""
    separator, first = layout.dialect.separator, None
    for line, row in _rows(content, layout):
        if cells := "".join(cell for cell in row if "\n" in cell or "\r" in cell):
            lines = filter(str.strip, separator.join(row).splitlines())
            is_even = all(text.count(separator) == len(layout.names) - 1 for text in lines)
            is_prose = separator == "," and ", " in cells and not layout.dialect.is_spaced
            if not (separator == "\t" and "\t" in cells) and (is_prose or not is_even):
                return
            first = first or line
    if first:
        cause = "a quote opens a cell of several lines, which could as well be rows"
        raise UnreadableError(f"{cause}; choose with --quotes (quotes=True) or {_NO_QUOTES}", f"line {first}")


def _rows(content: Content, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with its first line's number. Raise an error that names a faulty line."""
    width, separator, line = len(layout.names), layout.dialect.separator, layout.lines_above_rows + 1
    with open_text(content) as text:
        reader = layout.dialect.reader(islice(text, layout.lines_above_rows, None), strict=True)
        try:
            for row in reader:
                if len(row) > width and (filled := filled_width(row)) > width:
                    raise UnreadableError(
                        f"{filled} cells in a table of {counted(width, 'column')}, ending in {row[filled - 1][:40]!r}; "
                        "quote a cell that holds the separator, name the extra column, "
                        "or skip a title with --skip-lines (skip_lines=)",
                        f"line {line}",
                    )
                # Read as a short row, it would have null keys.
                if len(row) == 1 < width and width - 1 in map(row[0].count, SEPARATORS.replace(separator, "")):
                    cause = f"this row has another separator than the header's {separator!r}"
                    raise UnreadableError(cause, f"line {line}")
                if "".join(row).strip(BLANKS):
                    yield line, row[:width]
                line = layout.lines_above_rows + reader.line_num + 1
        except parser.Error:
            cause = 'a cell opens with a quote and does not end with one; close it and write a quote inside it as ""'
            raise UnreadableError(f"{cause}, or read quotes as text with {_NO_QUOTES}", f"line {line}") from None

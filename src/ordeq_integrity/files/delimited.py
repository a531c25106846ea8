"""Delimited UTF-8 text as a streaming scan, rewritten first only if Polars would misread it."""

import codecs
import csv
import io
from collections.abc import Sequence
from itertools import islice

import polars as pl

from ordeq_integrity.files.header import SAMPLE_ROWS, filled_width, too_many_cells
from ordeq_integrity.files.layout import SEPARATORS, Layout, find_layout
from ordeq_integrity.files.source import MEMORY_LIMIT, Source, UnreadableError, head, require_at_most, size, stream
from ordeq_integrity.files.survey import IrregularError, survey

# Not a name that a header can yield, since those are trimmed.
_ROW = " row "
_BLANKS = "".join(map(chr, range(33)))  # As in the survey: the space and all below it.
_ZLIB_MAGIC = b"x^"  # Polars would try to unpack a file whose header starts so.


def read_delimited(
    source: Source, *, header: bool, separator: str | None, skip_lines: int | None, expected: Sequence[str]
) -> pl.LazyFrame:
    """Raises `UnicodeDecodeError` if the text is not UTF-8."""
    csv.field_size_limit(2**31 - 1)  # The default refuses cells over 128 KiB.
    with _text(source) as text:
        lines = list(islice(text, (skip_lines or 0) + 5 * SAMPLE_ROWS))
    layout = find_layout(lines, header=header, separator=separator, skip_lines=skip_lines, expected=expected)
    try:
        return _scan_in_place(source, layout, "".join(lines[: layout.lines_above_rows]))
    except IrregularError:
        return _scan(_rewritten(source, layout), ",", 1, layout.names)


def _text(source: Source) -> io.TextIOWrapper:
    return io.TextIOWrapper(stream(source), encoding="utf-8-sig", newline="")


def _scan(
    source: Source, separator: str, skip_lines: int, names: Sequence[str], has_quotes: bool = True
) -> pl.LazyFrame:
    return pl.scan_csv(
        source,
        has_header=False,
        separator=separator,
        skip_lines=skip_lines,
        schema=dict.fromkeys(names, pl.String),
        # Needed only for "", and it slows the parser.
        null_values="" if has_quotes else None,
        missing_columns="insert",
        glob=False,
    )


def _scan_in_place(source: Source, layout: Layout, above_rows: str) -> pl.LazyFrame:
    if (
        above_rows.count("\n") != layout.lines_above_rows
        or not layout.separator.isascii()
        or head(source, 2) == _ZLIB_MAGIC
    ):
        raise IrregularError
    start = len(above_rows.encode()) + (3 if head(source, 3) == codecs.BOM_UTF8 else 0)
    found = survey(source, start, layout.separator)
    extras = [f" extra {number} " for number in range(len(layout.names), found.widest_row)]
    frame = _scan(source, layout.separator, layout.lines_above_rows, [*layout.names, *extras], found.has_quotes)
    if extras and frame.select(pl.any_horizontal(pl.col(extras).is_not_null()).any()).collect().item():
        raise IrregularError
    has_short_rows = found.separators < (found.rows - len(found.blank_rows)) * (found.widest_row - 1)
    if len(layout.names) > 1 and (has_short_rows or found.widest_row == 1):
        lone_cell = pl.nth(1).is_null()
        splits = (
            pl.first().str.count_matches(other, literal=True) == len(layout.names) - 1 for other in _others(layout)
        )
        if frame.select((lone_cell & pl.any_horizontal(splits)).any()).collect().item():
            raise IrregularError
    if found.blank_rows:
        # By number, because a test of the cells would make every query parse every column.
        blank_rows = pl.Series(found.blank_rows, dtype=pl.get_index_type()).implode()
        frame = frame.with_row_index(_ROW).filter(~pl.col(_ROW).is_in(blank_rows))
    return frame.drop(*extras, _ROW, strict=False)


def _others(layout: Layout) -> str:
    return SEPARATORS.replace(layout.separator, "")


def _rewritten(source: Source, layout: Layout) -> bytes:
    """The rows as standard CSV below one empty line. This is the reading that names a faulty line."""
    require_at_most(size(source), MEMORY_LIMIT, "text with stray quotes, over-long rows or CR line ends")
    width, line = len(layout.names), layout.lines_above_rows + 1
    content = io.BytesIO()
    with _text(source) as text, io.TextIOWrapper(content, encoding="utf-8", newline="") as output:
        reader = csv.reader(islice(text, layout.lines_above_rows, None), delimiter=layout.separator, strict=True)
        write = csv.writer(output).writerow
        write([])
        try:
            for row in reader:
                if len(row) > width:
                    if filled_width(row) > width:
                        raise too_many_cells(row, width, f"line {line}")
                    del row[width:]
                # Read as a short row, it would have null keys, and so pass.
                if len(row) == 1 < width and width - 1 in map(row[0].count, _others(layout)):
                    raise UnreadableError(
                        f"this row has another separator than the header's {layout.separator!r}", f"line {line}"
                    )
                if "".join(row).strip(_BLANKS):
                    write(row)
                line = layout.lines_above_rows + reader.line_num + 1
        except csv.Error:
            cause = 'a cell opens with a quote and does not end with one; close it, and write a quote inside it as ""'
            raise UnreadableError(cause, f"line {line}") from None
        output.flush()
        return content.getvalue()

"""One sheet of a workbook, as text."""

import zipfile
from collections import defaultdict
from collections.abc import Sequence

import fastexcel
import polars as pl

from ordeq_integrity.files.header import (
    SAMPLE_ROWS,
    column_names,
    count_expected,
    filled_width,
    find_header,
    numbered,
)
from ordeq_integrity.files.source import GIB, Source, UnreadableError, require_at_most, stream

_UNPACKED_LIMIT = 2 * GIB
_MIDNIGHT = " 00:00:00"
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?", "Num": "#NUM!", "Ref": "#REF!", "Value": "#VALUE!"}


def read_excel(
    source: Source, *, header: bool, sheet: str | None, skip_lines: int | None, expected: Sequence[str]
) -> pl.LazyFrame:
    with stream(source) as file:
        if zipfile.is_zipfile(file):
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            require_at_most(unpacked, _UNPACKED_LIMIT, "the content of a workbook")
        file.seek(0)
        content = file.read()  # Given a path, the library would go by its extension.
    try:
        book = fastexcel.read_excel(content)
        sheet, cells = _choose_sheet(book, sheet, expected if header else ())
        return _table(book, sheet, cells, header, skip_lines, expected)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise UnreadableError(f"not a readable workbook ({cause}); unpack an archive, remove any password") from None


def _choose_sheet(book: fastexcel.ExcelReader, name: str | None, expected: Sequence[str]) -> tuple[str, pl.DataFrame]:
    if name is not None and name not in book.sheet_names:
        raise UnreadableError(f"there is no sheet {name!r}; the sheets are {', '.join(map(repr, book.sheet_names))}")
    ranked = []
    for candidate in book.sheet_names if name is None else [name]:
        sheet = book.load_sheet(candidate, header_row=None, skip_rows=0, dtypes="string")
        if sheet.width and sheet.height:
            cells = _cells(sheet)
            found = max(count_expected(row, expected) for row in _sample(cells))
            ranked.append(((found, sheet.visible == "visible"), candidate, cells))
    if not ranked:
        raise UnreadableError("the workbook is empty" if name is None else f"sheet {name!r} is empty")
    top = max(rank for rank, _, _ in ranked)
    best = {candidate: cells for rank, candidate, cells in ranked if rank == top}
    if len(best) > 1:
        raise UnreadableError(f"the table could be on {' or '.join(map(repr, best))}; choose with --sheet (sheet=)")
    return best.popitem()


def _cells(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """The cells, with errors such as a failed look-up's #N/A as text: as nulls they would pass a check."""
    batch, failures = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    errors: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        errors[column][row] = next((text for kind, text in _ERRORS.items() if f"({kind})" in failure.detail), "#ERROR")
    for column, texts in errors.items():
        columns[column].scatter(list(texts), list(texts.values()))
    return pl.DataFrame(columns)


def _table(
    book: fastexcel.ExcelReader,
    sheet: str,
    cells: pl.DataFrame,
    header: bool,
    skip_lines: int | None,
    expected: Sequence[str],
) -> pl.LazyFrame:
    start = skip_lines or 0
    rows = _sample(cells[start:])
    first = next((index for index, row in enumerate(rows) if filled_width(row)), None)
    if first is None:
        raise UnreadableError(f"there is nothing below row {start}", f"sheet {sheet!r}")
    start += find_header(rows, expected) if header and skip_lines is None else first
    # Cells cannot shift in a sheet, so a filled column with no name is kept.
    cells = pl.DataFrame([column for column in cells[start:] if column.str.strip_chars().ne("").any() or not header])
    where = f"sheet {sheet!r}, row {start + 1}"
    names = column_names(_sample(cells)[0], expected, where) if header else numbered(cells.width)
    cells = cells[int(header) :]
    # The library writes a date as a time at midnight. A typed reading tells those from text that looks so.
    if days := [column.name for column in cells if column.count() and column.str.ends_with(_MIDNIGHT).all()]:
        typed = book.load_sheet(sheet, header_row=None, skip_rows=start + header, schema_sample_rows=None)
        dates = [column.name for column in typed.selected_columns if column.dtype in ("date", "datetime")]
        cells = cells.with_columns(pl.col(name).str.strip_suffix(_MIDNIGHT) for name in days if name in dates)
    cells = cells.filter(pl.any_horizontal(pl.all().str.strip_chars() != ""))
    return cells.rename(dict(zip(cells.columns, names, strict=True))).lazy()


def _sample(cells: pl.DataFrame) -> list[tuple[str, ...]]:
    return cells.head(SAMPLE_ROWS).fill_null("").rows()

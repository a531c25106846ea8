"""Reads one sheet of a workbook, as text."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from xml.etree.ElementTree import fromstring

import fastexcel
import polars as pl

from ordeq_integrity.files import layout
from ordeq_integrity.files.content import GIB, Content, UnreadableError, require_at_most

if TYPE_CHECKING:
    from ordeq_integrity.files.table import Table


UNCALCULATED = "#UNCALCULATED!"
_MOST_CELLS = 64_000_000
_FILLED_CELL = re.compile(rb'<c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>')
_BARE_FORMULA = re.compile(rb"<c\b([^>]*)>\s*<f\b(?:[^>]*/>|[^<]*</f>)\s*(<v\s*/>|<v></v>)?\s*</c>")
_MERGED_CELLS = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")

_MIDNIGHT = " 00:00:00"
_ERRORS = {"NA": "#N/A", "Div0": "#DIV/0!", "Name": "#NAME?", "Num": "#NUM!", "Ref": "#REF!", "Value": "#VALUE!"}


class Merge(NamedTuple):
    """Cells that are merged downwards. Only the first holds the value. Rows and columns count from 0."""

    column: int
    first_row: int
    last_row: int


def _merged_cells(workbook: bytes, sheet: str) -> list[Merge]:
    """Return the sheet's cells that are merged downwards. Other formats than `.xlsx` and `.xlsm` give none."""
    if not zipfile.is_zipfile(io.BytesIO(workbook)):
        return []
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return []
        sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        entry = next(each for each in sheets if each.get("name") == sheet)
        link = next(value for name, value in entry.items() if name.endswith("}id"))
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target.removeprefix('xl/')}")
    ranges = _MERGED_CELLS.findall(xml)
    return [
        Merge(_column_number(name.decode()) - 1, int(top) - 1, int(end) - 1) for name, top, end in ranges if top != end
    ]


def _column_number(column: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(column)))


def _with_errors_as_text(workbook: bytes) -> bytes:
    """Return a copy in which error cells, and formulas that have no stored value, are text."""
    if not zipfile.is_zipfile(io.BytesIO(workbook)):
        return workbook
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as original, zipfile.ZipFile(copy, "w") as archive:
        require_at_most(sum(part.file_size for part in original.infolist()), 2 * GIB, "the content of a workbook")
        for name in original.namelist():
            content = original.read(name)
            archive.writestr(name, _repaired_sheet(content) if re.search(r"worksheets/[^/]*\.xml$", name) else content)
    return copy.getvalue()


def _repaired_sheet(xml: bytes) -> bytes:
    if b":sheetData" in xml:
        xml = re.sub(rb"(</?)\w+:", rb"\1", xml)
    # The library lays out every cell up to the last filled row and column, empty or not.
    columns, last_row = set(), 0
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    last_column = max(columns, key=lambda name: (len(name), name), default=b"").decode()
    if _column_number(last_column) * last_row > _MOST_CELLS:
        cause = f"a sheet reaches to {last_column}{last_row}, and at most {_MOST_CELLS:,} cells are read"
        raise UnreadableError(f"{cause}; delete stray cells outside the table, or save it as CSV")
    xml = xml.replace(b' t="e"', b' t="str"')  # The library fails on errors that it does not know, such as #SPILL!.
    return _BARE_FORMULA.sub(_marked, xml) if b"<f" in xml else xml


def _marked(cell: re.Match[bytes]) -> bytes:
    attributes, stored = cell.groups()
    if stored and b't="str"' in attributes:  # The formula's value is the empty text.
        return cell[0]
    return b'<c%b t="str"><v>%b</v></c>' % (re.sub(rb' t="\w+"', b"", attributes), UNCALCULATED.encode())


def read_excel(content: Content, table: "Table") -> pl.LazyFrame:
    try:
        workbook = content if isinstance(content, bytes) else content.read_bytes()
        book = fastexcel.read_excel(_with_errors_as_text(workbook))
        sheet, cells = _choose_sheet(book, table.sheet, table.columns if table.header else ())
        return _table(book, sheet, cells, _merged_cells(workbook, sheet), table)
    except fastexcel.FastExcelError as error:
        cause = str(error).splitlines()[0]
        raise UnreadableError(f"not a readable workbook ({cause}); remove any password") from None


def _choose_sheet(book: fastexcel.ExcelReader, name: str | None, expected: Sequence[str]) -> tuple[str, pl.DataFrame]:
    if name is not None and name not in book.sheet_names:
        raise UnreadableError(f"there is no sheet {name!r}; the sheets are {', '.join(map(repr, book.sheet_names))}")
    ranked = []
    for candidate in book.sheet_names if name is None else [name]:
        sheet = book.load_sheet(candidate, header_row=None, skip_rows=0, dtypes="string")
        if sheet.width and sheet.height:
            cells = _cells(sheet)
            found = max(layout.count_expected(row, expected) for row in _sample(cells))
            ranked.append(((found, sheet.visible == "visible"), candidate, cells))
    if not ranked:
        raise UnreadableError("the workbook is empty" if name is None else f"sheet {name!r} is empty")
    top = max(rank for rank, _, _ in ranked)
    best = {candidate: cells for rank, candidate, cells in ranked if rank == top}
    if len(best) > 1:
        raise UnreadableError(f"the table could be on {' or '.join(map(repr, best))}; choose with --sheet (sheet=)")
    return best.popitem()


def _cells(sheet: fastexcel.ExcelSheet) -> pl.DataFrame:
    """Return the cells. Errors such as #N/A become text, because as nulls they could pass a check."""
    batch, failures = sheet.to_arrow_with_errors()
    columns = pl.DataFrame(batch).get_columns()
    errors: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for failure in failures.errors if failures else ():
        row, column = failure.offset_position
        errors[column][row] = next((text for kind, text in _ERRORS.items() if f"({kind})" in failure.detail), "#ERROR")
    for column, texts in errors.items():
        columns[column].scatter(list(texts), list(texts.values()))
    # Named by their place in the sheet, as the library leaves out the empty columns at the left.
    places = [str(column.absolute_index) for column in sheet.selected_columns]
    return pl.DataFrame(dict(zip(places, columns, strict=True)))


def _table(
    book: fastexcel.ExcelReader, sheet: str, cells: pl.DataFrame, merged: Sequence[Merge], table: "Table"
) -> pl.LazyFrame:
    start = table.skip_lines or 0
    rows = _sample(cells[start:])
    first = next((index for index, row in enumerate(rows) if layout.filled_width(row)), None)
    if first is None:
        raise UnreadableError(f"there is nothing below row {start}", f"sheet {sheet!r}")
    if table.header and table.skip_lines is None:
        first = layout.find_header(rows, table.columns)
        layout.require_title(rows, first, first + 1, f"sheet {sheet!r}, row")
    cells, start = cells[start + first :], start + first
    names = layout.numbered(cells.width)
    if table.header:
        # Cells cannot shift in a sheet, so a filled column with no name is kept.
        cells = pl.DataFrame([column for column in cells if column.str.strip_chars().ne("").any()])
        names = layout.column_names(_sample(cells)[0], table.columns, f"sheet {sheet!r}, row {start + 1}")
        cells, start = cells[1:], start + 1
    for name, column in zip(names, cells, strict=True):
        if name in (table.columns or names) and (row := column.index_of(UNCALCULATED)) is not None:
            cause = f"the formula in column {name!r} has no stored value; open the workbook in Excel and save it"
            raise UnreadableError(cause, f"sheet {sheet!r}, row {start + row + 1}")
    # The library writes a date as a time at midnight. A typed reading tells those from text that looks so.
    if days := [column.name for column in cells if column.count() and column.str.ends_with(_MIDNIGHT).all()]:
        typed = book.load_sheet(sheet, header_row=None, skip_rows=start, schema_sample_rows=None)
        dates = [
            str(column.absolute_index) for column in typed.selected_columns if column.dtype in ("date", "datetime")
        ]
        cells = cells.with_columns(pl.col(name).str.strip_suffix(_MIDNIGHT) for name in days if name in dates)
    is_filled = cells.select(pl.any_horizontal(pl.all().str.strip_chars() != "")).to_series()
    columns = {}
    for name, column in zip(names, cells, strict=True):
        ranges = [merge for merge in merged if str(merge.column) == column.name and merge.first_row >= start]
        columns[name], amount_row = _unmerged(column, ranges, start, is_filled)
        if amount_row is not None and name in (table.columns or names):
            cause = (
                f"column {name!r} has a number in merged cells, which could count once or on each row; "
                "unmerge the cells, and write it on each row where it counts"
            )
            raise UnreadableError(cause, f"sheet {sheet!r}, row {amount_row + 1}")
    return pl.DataFrame(columns).filter(is_filled).lazy()


def _unmerged(
    column: pl.Series, merged: Sequence[Merge], start: int, is_filled: pl.Series
) -> tuple[pl.Series, int | None]:
    """Copy merged text to each row that it covers. The column's first cell is in row `start` of the sheet.

    A copied amount would count twice, so a value with no letter is not copied. Also return the first row of one.
    """
    if not merged:
        return column, None
    values, filled, number_rows = column.to_list(), is_filled.fill_null(False).to_list(), []
    for merge in merged:
        rows = range(merge.first_row - start, min(merge.last_row - start + 1, len(values)))
        covered = [row for row in rows[1:] if filled[row] and not values[row]]
        if covered and (value := values[rows[0]]):
            if any(map(str.isalpha, value)):
                for row in covered:
                    values[row] = value
            else:
                number_rows.append(merge.first_row)
    return pl.Series(values, dtype=pl.String), min(number_rows, default=None)


def _sample(cells: pl.DataFrame) -> list[tuple[str, ...]]:
    return cells.head(layout.SAMPLE_ROWS).fill_null("").rows()

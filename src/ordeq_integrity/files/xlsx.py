"""Mends what the workbook library would misread in an `.xlsx` file, or abort the process on."""

import io
import re
import zipfile

from ordeq_integrity.files.source import GIB, UnreadableError, require_at_most

UNCALCULATED = "#UNCALCULATED!"
_MOST_CELLS = 64_000_000
_FILLED_CELL = re.compile(rb'<c [^>]*?r="([A-Z]+)(\d+)"[^>/]*>')
_BARE_FORMULA = re.compile(rb"<c\b([^>]*)>\s*<f\b(?:[^>]*/>|[^<]*</f>)\s*(<v\s*/>|<v></v>)?\s*</c>")


def mended(workbook: bytes) -> bytes:
    """The workbook, with error cells and formulas that have no stored value turned into text."""
    if not zipfile.is_zipfile(io.BytesIO(workbook)):
        return workbook
    copy = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as original, zipfile.ZipFile(copy, "w") as archive:
        require_at_most(sum(part.file_size for part in original.infolist()), 2 * GIB, "the content of a workbook")
        for name in original.namelist():
            content = original.read(name)
            archive.writestr(name, _mended_sheet(content) if re.search(r"worksheets/[^/]*\.xml$", name) else content)
    return copy.getvalue()


def _mended_sheet(xml: bytes) -> bytes:
    if b":sheetData" in xml:
        xml = re.sub(rb"(</?)\w+:", rb"\1", xml)
    # The library lays out every cell up to the last filled row and column, empty or not.
    columns, last_row = set(), 0
    for cell in _FILLED_CELL.finditer(xml):
        columns.add(cell[1])
        last_row = max(last_row, int(cell[2]))
    last_column = max(columns, key=lambda name: (len(name), name), default=b"").decode()
    width = sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(last_column)))
    if width * last_row > _MOST_CELLS:
        cause = f"a sheet reaches to {last_column}{last_row}, and at most {_MOST_CELLS:,} cells are read"
        raise UnreadableError(f"{cause}; delete stray cells outside the table, or save it as CSV")
    xml = xml.replace(b' t="e"', b' t="str"')  # The library fails on errors that it does not know, such as #SPILL!.
    return _BARE_FORMULA.sub(_marked, xml) if b"<f" in xml else xml


def _marked(cell: re.Match[bytes]) -> bytes:
    attributes, stored = cell.groups()
    if stored and b't="str"' in attributes:  # The formula's value is the empty text.
        return cell[0]
    return b'<c%b t="str"><v>%b</v></c>' % (re.sub(rb' t="\w+"', b"", attributes), UNCALCULATED.encode())

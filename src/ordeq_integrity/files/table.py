"""The `Table` input: picks the reader for a file, and names the file in its errors."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from ordeq import Input

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files import JSON_LINES_SUFFIXES
from ordeq_integrity.files.header import column_names
from ordeq_integrity.files.json_lines import read_json_lines
from ordeq_integrity.files.source import Source, UnreadableError, as_utf8, head, unpacked

_PARQUET_MAGIC = b"PAR1\x15"  # With the first byte of the data, as a header may well start with "PAR1".
_WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TAB_SPELLINGS = ("\\t", "tab")


@dataclass(frozen=True, kw_only=True)
class Table(Input[pl.LazyFrame]):
    """Delimited text, Parquet, JSON Lines or Excel, as people save it, with text kept as written.

    Loading checks the file's structure, so any selection of columns from the frame is safe.

    Args:
        path: The file, gzipped or not. Glob characters are literal.
        null: Texts that mean null, besides the empty one.
        header: Without one, the columns are "1", "2", ...
        separator: One character. By default, whichever of comma, semicolon, tab and pipe fits.
        encoding: By default UTF-8, UTF-16, UTF-32 or Windows-1252, as the bytes show.
        skip_lines: The number of lines above the header. By default, the header is searched for.
        sheet: The workbook's sheet. By default, the only one that fits.
        columns: Names to expect. They help to find the header, and set the case and padding of its cells.
    """

    path: Path | str
    null: Sequence[str] = ()
    header: bool = True
    separator: str | None = None
    encoding: str | None = None
    skip_lines: int | None = None
    sheet: str | None = None
    columns: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field in ("null", "columns"):
            value = getattr(self, field)
            object.__setattr__(self, field, (value,) if isinstance(value, str) else tuple(value))
        if self.separator in _TAB_SPELLINGS:
            object.__setattr__(self, "separator", "\t")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            cause = f"the separator must be one character, and no quote or line end, not {self.separator!r}"
            raise DeclarationError(f"{self.path}: {cause}")
        if self.skip_lines is not None and self.skip_lines < 0:
            raise DeclarationError(f"{self.path}: the number of lines to skip cannot be {self.skip_lines}")

    def load(self) -> pl.LazyFrame:
        try:
            return self._read(unpacked(Path(self.path).expanduser()))
        except UnreadableError as error:
            raise DeclarationError(f"{self.path}{f', {error.where}' if error.where else ''}: {error}") from None
        except (OSError, EOFError, UnicodeError, zlib.error, pl.exceptions.PolarsError) as error:
            raise DeclarationError(f"{self.path}: cannot be read: {getattr(error, 'strerror', '') or error}") from error

    @property
    def _suffix(self) -> str:
        return Path(str(self.path).lower().removesuffix(".gz")).suffix

    def _read(self, source: Source) -> pl.LazyFrame:
        start = head(source, 4096)
        if start.startswith(_PARQUET_MAGIC) or self._suffix == ".parquet":
            return self._normalised(pl.scan_parquet(source, glob=False))
        if start.startswith(_WORKBOOK_MAGIC):
            from ordeq_integrity.files.excel import read_excel

            return self._normalised(
                read_excel(
                    source, header=self.header, sheet=self.sheet, skip_lines=self.skip_lines, expected=self.columns
                )
            )
        # UTF-8 is read where it lies. UTF-16 can pass for it, but for its zero bytes.
        if (self.encoding or "utf8").lower() in ("utf8", "utf-8") and b"\0" not in start:
            with suppress(UnicodeDecodeError):
                return self._read_text(source)
        text = as_utf8(source, self.encoding, Path(self.path))
        if text.count(0, 0, 4096) * 10 > len(start):
            raise UnreadableError("this is a binary file, or text in another encoding; see --encoding (encoding=)")
        return self._read_text(text)

    def _read_text(self, source: Source) -> pl.LazyFrame:
        if self._suffix in (*JSON_LINES_SUFFIXES, ".json"):
            return self._normalised(read_json_lines(source, self.skip_lines or 0))
        from ordeq_integrity.files.delimited import read_delimited

        frame = read_delimited(
            source, header=self.header, separator=self.separator, skip_lines=self.skip_lines, expected=self.columns
        )
        return _with_nulls(frame, self.null) if self.null else frame

    def _normalised(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        names = frame.collect_schema().names()
        frame = frame.rename(dict(zip(names, column_names(names, self.columns), strict=True)))
        return _with_nulls(frame, ["", *self.null])


def _with_nulls(frame: pl.LazyFrame, markers: Sequence[str]) -> pl.LazyFrame:
    def blanked(text: pl.Expr) -> pl.Expr:
        return pl.when(pl.all_horizontal(text.cast(pl.String) != marker for marker in markers)).then(text)

    changes = []
    for place, dtype in enumerate(frame.collect_schema().dtypes()):
        if dtype in (pl.String, pl.Categorical, pl.Enum):
            changes.append(blanked(pl.nth(place)))
        elif dtype == pl.List(pl.String):
            changes.append(pl.nth(place).list.eval(blanked(pl.element())))
    return frame.with_columns(changes)

"""Writes a check's rows as CSV that is safe to open in a spreadsheet, and reads them back."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import DeclarationError, StoreError, on_error
from ordeq_integrity.files.names import is_table_file
from ordeq_integrity.measure.frame import safe_name, wrap
from ordeq_integrity.measure.key_counts import ROWS, count_keys
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import Key, Location
from ordeq_integrity.store.folder import KINDS_OF_ROWS, ResultsFolder, in_run
from ordeq_integrity.store.legacy.runs import RUN_OF_0_1

# Text that already starts with apostrophes gets one more, so that removing one always gives the original.
_FORMULA = r"'*(?:[\t\r]|\s*[=+\-@])"
_DIGITS = {"ms": 3, "us": 6, "ns": 9}
_PLAIN_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


class SavedRows(Struct, frozen=True):
    path: Location
    frame: pl.LazyFrame
    # The key's columns. Empty if the key is an expression.
    keys: list[str]
    count: int
    # Only our own CSV escapes formulas.
    is_escaped: bool

    @classmethod
    def of(cls, result: Result, folder: ResultsFolder) -> Self | None:
        """Return a check's orphans, or None if none were saved or they cannot be read."""
        if result.orphans_path is None or not result.reasons:
            return None
        return cls.at(result.orphans_path, result, folder)

    @classmethod
    def at(cls, saved_to: Location, result: Result, folder: ResultsFolder) -> Self | None:
        """Return the rows in one of a result's files, or None if it is missing or cannot be read."""
        with on_error(_raise_if_the_store_failed):
            return cls._read(saved_to, result, folder)
        return None

    @classmethod
    def _read(cls, saved_to: Location, result: Result, folder: ResultsFolder) -> Self | None:
        # Use the path within the results folder. The folder may have moved, for example as a download from CI.
        own = "/".join(str(saved_to).replace("\\", "/").split("/")[-2:])
        names = [in_run(result.run_id or "", own), *([own] if result.run_id == RUN_OF_0_1 else [])]
        if name := next(filter(folder.files.exists, names), None):
            place = folder.files.locate(name)
            frame = read_rows(place if isinstance(place, Path) else folder.files.read(name) or b"")
        elif isinstance(saved_to, Path) and own.partition("/")[0] not in KINDS_OF_ROWS and is_table_file(saved_to):
            from ordeq_integrity.files.table import Table

            place, frame = saved_to, Table(path=saved_to).load()
        else:
            return None
        columns = frame.head(1).collect().columns
        # A spreadsheet that saved the file again may have changed its separator.
        if (not columns[-1].endswith(("_reason", "_row")) and name) or len(columns) < 2:
            return None
        keys = result.on if set(result.on) <= set(columns) else []
        return cls(place, frame, keys, sum(result.reasons.values()), is_escaped=bool(name))

    def with_key(self, values: Sequence[str]) -> Self:
        """Select the rows whose key starts with these parts, or whose list contains this element."""
        if len(values) > len(self.keys):
            raise DeclarationError(f"the key has {len(self.keys)} part(s): {', '.join(self.keys)}")
        frame = self.frame
        for name, value in zip(self.keys, values, strict=False):
            if frame.collect_schema()[name].is_nested():
                frame = frame.filter(self._column(name).cast(pl.List(pl.String)).list.contains(value))
                continue
            text, wanted = (
                self._column(name).cast(pl.String),
                escaped(pl.lit(value)) if self.is_escaped else pl.lit(value),
            )
            element = rf'^\[(?:.*,)?"?{pl.escape_regex(value)}"?(?:,.*)?\]$'
            frame = frame.filter((text.fill_null("") == wanted) | text.str.contains(element))
        return replace(self, frame=frame)

    def first(self, limit: int, offset: int = 0) -> pl.DataFrame:
        return self._unescape(self.frame.slice(offset, limit).collect())

    def by_key(self, limit: int) -> list[tuple[Key, int]]:
        if not self.keys:
            return []
        names = [safe_name(number) for number in range(len(self.keys))]
        keys = self.frame.select(self._column(key).alias(name) for key, name in zip(self.keys, names, strict=True))
        counts = count_keys(wrap(keys), names, self.count).commonest.head(limit)
        rows = self._unescape(counts.drop(ROWS)).rows()
        return [(dict(zip(self.keys, row, strict=True)), count) for row, count in zip(rows, counts[ROWS], strict=True)]

    def _column(self, name: str) -> pl.Expr:
        """Select a column by position, because Polars would read some names as patterns."""
        return pl.nth(self.frame.collect_schema().names().index(name))

    def by_reason(self) -> dict[str, int]:
        reasons = self.frame.select(pl.last().alias("reason")).group_by("reason").len().sort("reason")
        return dict(reasons.collect().rows())

    def _unescape(self, rows: pl.DataFrame) -> pl.DataFrame:
        if not self.is_escaped:
            return rows
        return pl.DataFrame(
            [
                column.to_frame("text").select(unescaped(pl.col("text"))).to_series().alias(column.name)
                for column in rows
            ]
        )


def _raise_if_the_store_failed(error: Exception) -> None:
    if isinstance(error, StoreError):
        raise error


def write_rows(rows: Any, file: Any) -> None:
    frame = adapter_of(rows).stream()
    schema = frame.collect_schema()
    header = [_escaped_name(name) for name in schema]
    cells = (cell(pl.nth(index), dtype).alias(str(index)) for index, dtype in enumerate(schema.dtypes()))
    frame.select(cells).rename({str(index): name for index, name in enumerate(header)}).sink_csv(
        file, check_extension=False
    )


def header_of(rows: Any) -> bytes:
    """Return the file of a table that is known to be empty. That needs no query, on any engine."""
    text = io.StringIO()
    # With another line end than its own, the writer would not quote a carriage return.
    csv.writer(text).writerow(map(_escaped_name, adapter_of(rows).columns))
    return text.getvalue().removesuffix("\r\n").encode() + b"\n"


def _escaped_name(name: str) -> str:
    """Escape a column's name. Plain names skip the query, which takes as long as saving a few rows."""
    return name if name[:1].isalnum() or name[:1] == "_" else str(pl.select(escaped(pl.lit(name))).item())


def read_rows(file: Path | bytes) -> pl.LazyFrame:
    """Read every cell as text. The cells stay escaped, so pass those that you show through `unescaped`."""
    frame = pl.scan_csv(file, infer_schema=False, glob=False)
    names = frame.collect_schema().names()
    # Polars leaves the doubled quotes in a header, but not in a row.
    first_row = pl.scan_csv(file, has_header=False, infer_schema=False, glob=False).head(1).collect().row(0)
    header = pl.DataFrame({"name": first_row}).select(unescaped(pl.col("name").fill_null(""))).to_series()
    return frame.rename(dict(zip(names, header, strict=True)))


def unescaped(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(f"^'{_FORMULA}")).then(text.str.slice(1)).otherwise(text)


def escaped(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype.is_nested():
        encoded = pl.struct(v=_fit_for_json(value, dtype)).struct.json_encode()
        return pl.when(value.is_not_null()).then(encoded.str.strip_prefix('{"v":').str.strip_suffix("}"))
    if isinstance(dtype, pl.Binary):
        return value.bin.encode("hex")
    if isinstance(dtype, pl.Duration):
        return escaped(value.dt.to_string("iso"))
    if isinstance(dtype, pl.Object):
        return escaped(value.map_elements(str, pl.String))
    if isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return escaped(value.cast(pl.String))
    return _time(value, dtype) if isinstance(dtype, pl.Date | pl.Datetime) else value


def _time(value: pl.Expr, dtype: pl.Date | pl.Datetime) -> pl.Expr:
    """Format a date or datetime. Databases return their infinite dates as the largest or smallest number."""
    ticks, form = value.to_physical(), "%F"
    if isinstance(dtype, pl.Datetime):
        form += f"T%T%.{_DIGITS[dtype.time_unit]}f{'%z' if dtype.time_zone else ''}"
    infinity = 2**31 - 1 if dtype == pl.Date else 2**63 - 1
    finite = pl.when(ticks.is_between(1 - infinity, infinity - 1)).then(value).dt.to_string(form)
    return pl.coalesce(finite, pl.when(ticks > 0).then(pl.lit("infinity")).when(ticks < 0).then(pl.lit("'-infinity")))


def _fit_for_json(value: pl.Expr, dtype: Any) -> pl.Expr:
    """Convert bytes to hex and maps to lists of entries, because JSON has no bytes and allows only text keys."""
    if "Binary" not in str(dtype) and "Map" not in str(dtype):
        return value
    if isinstance(dtype, pl.Map):
        return _fit_for_json(value.map.entries(), pl.List(pl.Struct({"key": dtype.key, "value": dtype.value})))
    if isinstance(dtype, pl.Struct):
        fields = (_fit_for_json(value.struct.field(each.name), each.dtype) for each in dtype.fields)
        return pl.when(value.is_not_null()).then(pl.struct(fields))
    if isinstance(dtype, pl.List | pl.Array):
        return value.cast(pl.List(dtype.inner)).list.eval(_fit_for_json(pl.element(), dtype.inner))
    return value.bin.encode("hex") if isinstance(dtype, pl.Binary) else value

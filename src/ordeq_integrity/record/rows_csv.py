"""Saved rows as CSV that is safe to open in a spreadsheet, and reading them back as they were."""

from pathlib import Path
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, pandas_frames
from ordeq_integrity.record.folder import replacing

MOST_SPARK_ROWS_FETCHED = 1_000_000

# Text that already starts with apostrophes gets one more, so that removing one always gives the original.
_FORMULA = r"'*(?:[\t\r]|\s*[=+\-@])"
_PLAIN_NUMBER = r"^[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?$"


def as_polars(rows: Any) -> pl.LazyFrame:
    if isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows.lazy()
    if nw.dependencies.is_pandas_dataframe(rows):
        return pandas_frames.to_polars(rows).lazy()
    if nw.dependencies.is_duckdb_relation(rows):
        streamed: pl.LazyFrame = engines.for_polars(rows).pl(lazy=True)
        return streamed
    fetched = engines.fetch(engines.wrap(rows).head(MOST_SPARK_ROWS_FETCHED + 1))
    if fetched.height > MOST_SPARK_ROWS_FETCHED:
        raise DeclarationError(
            f"more than {MOST_SPARK_ROWS_FETCHED:,} rows would have to pass through the driver; "
            "give orphans= a Spark output, so that Spark writes them"
        )
    return fetched.lazy()


def write_rows(rows: Any, path: Path) -> None:
    frame = as_polars(rows)
    schema = frame.collect_schema()
    header = pl.DataFrame({"name": schema.names()}).select(escaped(pl.col("name"))).to_series()
    cells = (_cell(pl.nth(index), dtype).alias(header[index]) for index, dtype in enumerate(schema.dtypes()))
    with replacing(path) as partial:
        frame.select(cells).sink_csv(partial, check_extension=False)


def read_rows(path: Path) -> pl.LazyFrame:
    """Every cell as text. Cells stay escaped, since few are shown: pass those through `unescaped`."""
    frame = pl.scan_csv(path, infer_schema=False, glob=False)
    names = frame.collect_schema().names()
    header = pl.DataFrame({"name": names}).select(unescaped(pl.col("name"))).to_series()
    return frame.rename(dict(zip(names, header, strict=True)))


def unescaped(text: pl.Expr) -> pl.Expr:
    return pl.when(text.str.contains(f"^'{_FORMULA}")).then(text.str.slice(1)).otherwise(text)


def escaped(text: pl.Expr) -> pl.Expr:
    is_formula = text.str.contains(f"^{_FORMULA}") & ~text.str.contains(_PLAIN_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text)


def _cell(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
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
    return value


def _fit_for_json(value: pl.Expr, dtype: Any) -> pl.Expr:
    """JSON has no bytes, and only text as a map's keys."""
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

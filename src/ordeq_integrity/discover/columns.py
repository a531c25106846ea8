"""What a sample of each column says about whether it could be a key."""

import re
from dataclasses import dataclass

import polars as pl

from ordeq_integrity.discover.tables import Candidate
from ordeq_integrity.measure import engines
from ordeq_integrity.measure.diagnose.evidence import is_text
from ordeq_integrity.measure.source import Source

_SAMPLE_ROWS = 100_000
_SAMPLE_VALUES = 500
# A real key may have a few duplicates, which its check will then report.
_NEARLY_UNIQUE = 0.95
_FEWEST_ROWS_WITH_A_DUPLICATE = 8
_KEY_WORDS = ("id", "key", "code", "no", "nr", "num", "number", "ref", "sk", "uuid")


@dataclass(frozen=True, eq=False)
class Column:
    table: Candidate
    source: Source
    name: str
    # The name's words, without a prefix that all of the table's columns have.
    words: tuple[str, ...]
    distinct: int
    is_unique: bool
    is_first_unique: bool
    is_integer: bool
    # For integers: the share of the range that is used.
    density: float
    # Some of its values, as text, each with its share of their rows.
    values: dict[str, float]

    @property
    def is_named_as_key(self) -> bool:
        return bool(self.words) and self.words[-1].endswith(_KEY_WORDS)

    @property
    def stem(self) -> str:
        """`customer` for `customer_id`, `cust` for `custkey`, and nothing for `id`."""
        return re.sub(f"({'|'.join(_KEY_WORDS)})$", "", "".join(self.words))

    def among(self, values: pl.Series) -> set[str]:
        """Those of `values` that the whole column holds."""
        frame = self.source.frame.select(engines.column(self.name))
        if not engines.is_polars(frame):
            frame = engines.wrap(engines.fetch_to_move(frame.unique(), self.source.name))
        column, dtype = pl.first(), frame.to_native().collect_schema().dtypes()[0]
        column = column.cast(pl.Int64, strict=False) if dtype.is_numeric() else column.cast(pl.String)
        wanted = values.cast(pl.Int64, strict=False) if dtype.is_numeric() else values
        found = frame.to_native().select(column).filter(pl.first().is_in(wanted.implode())).unique().collect()
        return set(found.to_series().cast(pl.String))


def words_of(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).lower()))


def columns_of(table: Candidate, source: Source) -> list[Column]:
    sample = source.head(_SAMPLE_ROWS)
    words = [words_of(name) for name in sample.columns]
    if len(words) > 1 and all(len(each) > 1 and each[0] == words[0][0] for each in words) and len(words[0][0]) <= 3:
        words = [each[1:] for each in words]
    columns: list[Column] = []
    for series, its_words in zip(sample, words, strict=True):
        if (text := _as_key_text(series)) is None:
            continue
        counts = text.alias("value").value_counts(name="rows")
        # By hash, so that the choice is spread over the values and the same each time.
        some = counts.bottom_k(_SAMPLE_VALUES, by=pl.col("value").hash())
        numbers = counts["value"].cast(pl.Int128, strict=False).drop_nulls()
        is_integer = numbers.len() >= 0.9 * counts.height
        span = numbers.to_frame().select(pl.first().max() - pl.first().min() + 1).item() if is_integer else None
        is_unique = counts.height >= min(
            _NEARLY_UNIQUE * sample.height, max(sample.height - 1, _FEWEST_ROWS_WITH_A_DUPLICATE)
        )
        column = Column(
            *(table, source, series.name, its_words, counts.height),
            is_unique=is_unique,
            is_first_unique=is_unique and not any(other.is_unique for other in columns),
            is_integer=is_integer,
            density=numbers.len() / span if span else 0,
            values=dict(zip(some["value"], some["rows"] / some["rows"].sum(), strict=True)),
        )
        columns.append(column)
    return columns


def _as_key_text(series: pl.Series) -> pl.Series | None:
    """None for a column that holds measurements, or nothing."""
    values = series.drop_nulls()
    if values.dtype.is_float() and (values.drop_nans() % 1 == 0).all():
        values = values.cast(pl.Int64, strict=False).drop_nulls()
    if values.is_empty() or not (is_text(values.dtype) or values.dtype.is_integer() or values.dtype == pl.Date):
        return None
    text = values.cast(pl.String)
    fractions = text.head(1000).str.contains(r"^-?\d*\.\d+$")
    return None if fractions.sum() * 2 > fractions.len() else text

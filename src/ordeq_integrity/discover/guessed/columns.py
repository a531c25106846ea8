"""What a table's first rows say about whether each column could be a key."""

from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from ordeq_integrity.discover.guessed.words import (
    ONLY_NAME,
    Words,
    is_named_as_key,
    mention,
    subject_of,
    table_words,
    words_of,
)
from ordeq_integrity.discover.reading import Data
from ordeq_integrity.discover.tables import Candidate

_SAMPLE_VALUES = 500
# A real key may have a few duplicates, which its check will then report.
_NEARLY_UNIQUE = 0.95
_FEWEST_ROWS_WITH_A_DUPLICATE = 8


@dataclass(frozen=True, eq=False)
class Column:
    table: Candidate
    data: Data
    name: str
    # The name's words, without a prefix that all of the table's columns have.
    words: Words
    distinct: int
    is_unique: bool
    # From the least to the greatest, if the values are integers.
    span: range | None
    # Some of its values, as text, each with its share of their rows.
    sample: dict[str, float]
    # Whether it is what identifies the table's rows.
    is_primary: bool = False

    @cached_property
    def is_named_as_key(self) -> bool:
        return is_named_as_key(self.words)

    @cached_property
    def subject(self) -> Words:
        return subject_of(self.words)

    @cached_property
    def starts_here(self) -> bool:
        """Whether the name is of this table's own rows, as `id` and `order_id` are in `orders`."""
        return not self.subject or self.mentions(self.table) > 0

    @cached_property
    def is_first(self) -> bool:
        return self.data.first_rows.to_series().name == self.name

    @property
    def is_integer(self) -> bool:
        return self.span is not None

    @property
    def width(self) -> int:
        """How many integers its span holds, which may be more than `len` can count."""
        return self.span.stop - self.span.start if self.span else 0

    def mentions(self, table: Candidate) -> float:
        """How fully the name speaks of a table."""
        return mention(self.subject, table_words(table.aliases[0].rpartition(".")[2]))

    def among(self, values: set[str]) -> set[str]:
        """Those of `values` that the whole column holds."""
        held, wanted = self.data.values(self.name), pl.Series(list(values), dtype=pl.String)
        if held.dtype.is_numeric():
            held, wanted = held.cast(pl.Int128, strict=False), wanted.cast(pl.Int128, strict=False)
        return set(held.filter(held.cast(wanted.dtype).is_in(wanted.implode())).cast(pl.String))


def columns_of(table: Candidate, data: Data) -> list[Column]:
    """The columns that could hold a key, with the table's own key marked."""
    words = [words_of(name) for name in data.first_rows.columns]
    if len(words) > 1 and all(len(each) > 1 and each[0] == words[0][0] for each in words) and len(words[0][0]) <= 2:
        words = [each[1:] for each in words]
    columns = [
        _column(table, data, series.name, its_words, text)
        for series, its_words in zip(data.first_rows, words, strict=True)
        # Polars would take a name such as `*` for a selector.
        if (text := _as_key_text(series.alias("value"))) is not None
    ]
    primary = max((column for column in columns if column.is_unique), key=_claim_to_be_primary, default=None)
    return [replace(column, is_primary=True) if column is primary else column for column in columns]


def _claim_to_be_primary(column: Column) -> tuple[float, ...]:
    """`id` or `order_id` in `orders`, else the first unique column."""
    is_bare = column.words[-1] in ("id", "key", "uuid", "pk") and not column.subject
    names_table = column.is_named_as_key and column.mentions(column.table) == ONLY_NAME
    return is_bare or names_table, column.is_named_as_key and column.mentions(column.table) > 0


def _column(table: Candidate, data: Data, name: str, words: Words, text: pl.Series) -> Column:
    counts = text.value_counts(name="rows")
    # By hash, so that the choice is spread over the values and the same each time.
    some = counts.bottom_k(_SAMPLE_VALUES, by=pl.col("value").hash())
    numbers = counts["value"].cast(pl.Int128, strict=False).drop_nulls().sort()
    rows = data.first_rows.height
    return Column(
        table,
        data,
        name,
        words,
        distinct=counts.height,
        is_unique=counts.height >= min(_NEARLY_UNIQUE * rows, max(rows - 1, _FEWEST_ROWS_WITH_A_DUPLICATE)),
        span=range(numbers[0], numbers[-1] + 1) if numbers.len() >= 0.9 * counts.height else None,
        sample=dict(zip(some["value"], some["rows"] / some["rows"].sum(), strict=True)),
    )


def _as_key_text(series: pl.Series) -> pl.Series | None:
    """None for a column that holds measurements, or nothing."""
    values = series.drop_nulls()
    if values.dtype.is_float() or values.dtype.is_decimal():
        values = values.drop_nans() if values.dtype.is_float() else values
        values = values.cast(pl.Int128, strict=False).drop_nulls() if (values % 1 == 0).all() else values
    if values.is_empty() or not (
        values.dtype.is_integer() or values.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Date)
    ):
        return None
    text = values.cast(pl.String)
    fractions = text.head(1000).str.contains(r"^-?\d*\.\d+$")
    return None if fractions.sum() * 2 > fractions.len() else text

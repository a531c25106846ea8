"""Marks the orphans whose key has been accepted. Keys are compared as text, as the `known=` file holds them."""

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import Frame, numbered_names, uuid_text
from ordeq_integrity.measure.key_sides import MOST_KEYS_MOVED
from ordeq_integrity.measure.match import REASON, Match
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.result.fields import KNOWN, PENDING

_ROWS, _IDENTITY = "rows", "identity"
_MOST, _IS_LISTED, _IS_AMONG = "most", "is_listed", "is_among"
# Up to this many rows of keys that are not accepted are stored too, because the user may accept them next.
_MOST_NEW_ROWS_REMEMBERED = 1_000_000


class KnownKeys(Struct, frozen=True):
    # The key's columns as text, then the maximum number of rows. A null maximum means no limit.
    limits: pl.DataFrame
    # The orphans of other partitions, as `orphan_rows` gives them.
    other_rows: pl.DataFrame | None = None
    # In a rerun: the orphans of later partitions, and the earlier orphans of this partition.
    later_rows: pl.DataFrame | None = None
    own_rows: pl.DataFrame | None = None


def mark_known(match: Match, orphans: Frame, known: KnownKeys) -> tuple[Frame, pl.DataFrame]:
    """Return the orphans with the reason KNOWN where it applies, and every orphan key in the form of the file."""
    found, texts = _count_keys(match, orphans, known), _text_columns(match)
    if known.other_rows is not None or known.later_rows is not None:
        counted = [todays := orphan_rows(match, orphans, known), known.other_rows]
        if known.later_rows is not None and known.own_rows is not None:
            # Later partitions count against a key's limit only if the rerun has a new row of that key.
            new = todays.join(known.own_rows, on=todays.columns, how="anti")
            counted.append(known.later_rows.join(new, on=texts, how="semi"))
        every_row = pl.concat(each for each in counted if each is not None)
        totals = every_row.group_by(*texts, _IDENTITY).agg(pl.max(_ROWS)).group_by(texts).agg(pl.sum(_ROWS))
        found = found.update(totals, on=texts)
    accepted = found.filter(_IS_LISTED, pl.col(_MOST).is_null() | (pl.col(_ROWS) <= pl.col(_MOST)))
    if accepted.height:
        is_known = nw.col(_IS_AMONG) & (nw.col(REASON) != PENDING)
        reason = nw.when(is_known).then(nw.lit(KNOWN)).otherwise(nw.col(REASON))
        orphans = _flag_keys(match, orphans, accepted).with_columns(reason.alias(REASON)).drop(_IS_AMONG)
    return orphans, found.select(*texts, _ROWS).rename(dict(zip([*texts, _ROWS], known.limits.columns, strict=True)))


def orphan_rows(match: Match, orphans: Frame, known: KnownKeys) -> pl.DataFrame:
    """Return the distinct rows that count against a limit: their key as text, their _IDENTITY, and how many _ROWS."""
    found, texts, child = _count_keys(match, orphans, known), _text_columns(match), match.child
    limited, new = found.filter(pl.col(_MOST).is_not_null()), found.filter(~pl.col(_IS_LISTED))
    if limited[_ROWS].sum() > MOST_KEYS_MOVED:
        raise DeclarationError(f"known= counts up to {MOST_KEYS_MOVED:,} rows; leave _rows blank for the largest keys")
    counted = pl.concat([limited, new]) if new[_ROWS].sum() <= _MOST_NEW_ROWS_REMEMBERED else limited
    if counted.is_empty():
        return pl.DataFrame(schema=dict.fromkeys([*texts, _IDENTITY], pl.String) | {_ROWS: pl.Int64})
    rows = _flag_keys(match, orphans, counted).filter(nw.col(_IS_AMONG), nw.col(REASON) != PENDING)
    columns = match.rule.row_keys or sorted(child.adapter.columns)
    if child.adapter.in_memory:
        # Only the key's columns of such a table are opened.
        keys, whole = tables.fetch(rows), adapter_of(child.hand_back(rows, {})).fetch()
        values = [whole[child.label(name)] for name in columns if child.label(name) in whole]
    else:
        keys = tables.fetch(rows.select(list({*match.key.columns, *map(child.column, columns)})))
        values = [keys[child.column(name)] for name in columns]
    identity = pl.concat_str(*map(as_text, values), separator="\x1f").alias(_IDENTITY)
    keys = pl.select(
        *(as_text(keys[key]).alias(text) for key, text in zip(match.key.columns, texts, strict=True)), identity
    )
    # Several versions of one row are one row.
    return keys.group_by(keys.columns).agg((pl.lit(1) if match.rule.row_keys else pl.len()).cast(pl.Int64).alias(_ROWS))


def as_other_rows(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    """Change the result of `orphan_rows`, so that its rows count apart from equal rows of another source."""
    return rows.with_columns(pl.col(_IDENTITY) + f"\x1e{source}")


def as_text(values: pl.Series) -> pl.Series:
    """Convert values to text. A null becomes empty. 1.0 becomes "1", as integers with nulls often load as floats."""
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
    if values.dtype == pl.Binary:
        values = uuid_text(values).fill_null(values.bin.encode("hex"))
    if values.dtype.is_nested() or values.dtype == pl.Duration:
        values = pl.Series(values.name, [None if each is None else str(each) for each in values.to_list()], pl.String)
    return values.cast(pl.String).fill_null("")


def _text_columns(match: Match) -> list[str]:
    return numbered_names("text", len(match.key.columns))


def _count_keys(match: Match, orphans: Frame, known: KnownKeys) -> pl.DataFrame:
    """Return each orphan key, sorted, with its text, its _ROWS and its limit in the file."""
    columns, texts = match.key.columns, _text_columns(match)
    counts = orphans.filter(nw.col(REASON) != PENDING).group_by(columns).agg(nw.len().cast(nw.Int64).alias(_ROWS))
    found = tables.fetch(counts.head(MOST_KEYS_MOVED + 1)).sort(columns)
    if found.height > MOST_KEYS_MOVED:
        raise DeclarationError(f"there are more than {MOST_KEYS_MOVED:,} orphan keys, the most that known= handles")
    found = found.with_columns(as_text(found[column]).alias(text) for column, text in zip(columns, texts, strict=True))
    limits = known.limits.rename(dict(zip(known.limits.columns, [*texts, _MOST], strict=True)))
    # Where the file lists a key twice, the higher limit holds.
    limits = limits.sort(_MOST, nulls_last=True).unique(texts, keep="last").with_columns(pl.lit(True).alias(_IS_LISTED))
    found = found.join(limits, on=texts, how="left", maintain_order="left")
    return found.with_columns(pl.col(_IS_LISTED).fill_null(False))


def _flag_keys(match: Match, orphans: Frame, keys: pl.DataFrame) -> Frame:
    """Add _IS_AMONG: whether a row's key is in `keys`. A null key matches a null key here."""
    columns = match.key.columns
    wanted = adapter_of(adapter_of(orphans).take_in(keys.select(columns))).identity(columns, _IDENTITY)
    lookup = adapter_of(wanted.select(_IDENTITY)).lookup([_IDENTITY])
    return lookup.flag(adapter_of(orphans).identity(columns, _IDENTITY), [_IDENTITY], _IS_AMONG).drop(_IDENTITY)

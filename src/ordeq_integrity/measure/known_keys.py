"""Tells apart the orphans whose key has been accepted. Keys compare as the text in which the file holds them."""

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import engines
from ordeq_integrity.measure.engines import Frame, engine_of
from ordeq_integrity.measure.match import REASON, Match
from ordeq_integrity.measure.parent import MOST_KEYS_MOVED, names
from ordeq_integrity.measure.uuids import uuid_text
from ordeq_integrity.result import KNOWN, PENDING

_ROWS, _MOST, _IDENTITY, _IS_KNOWN = "rows", "most", "identity", "is_known"


def mark_known(match: Match, orphans: Frame, known: pl.DataFrame) -> tuple[Frame, pl.DataFrame]:
    """The orphans with the reason KNOWN where it applies, and every orphan key in the form of `known`, sorted.

    `known` has the key's parts as text, then the most rows accepted, which is null for any number.
    """
    key, texts = match.key, names("text", len(match.key.columns))
    counts = orphans.filter(nw.col(REASON) != PENDING).group_by(key.columns).agg(nw.len().cast(nw.Int64).alias(_ROWS))
    found = engines.fetch(counts.head(MOST_KEYS_MOVED + 1)).sort(key.columns)
    if found.height > MOST_KEYS_MOVED:
        raise DeclarationError(f"there are more than {MOST_KEYS_MOVED:,} orphan keys, the most that known= handles")
    found = found.with_columns(
        _as_text(found[column]).alias(text) for column, text in zip(key.columns, texts, strict=True)
    )
    limits = known.rename(dict(zip(known.columns, [*texts, _MOST], strict=True)))
    accepted = found.join(limits, on=texts).filter(pl.col(_MOST).is_null() | (pl.col(_ROWS) <= pl.col(_MOST)))
    if accepted.height:
        # As one value, so that a null key matches too.
        keys = engine_of(engine_of(orphans).take_in(accepted.select(key.columns))).identity(key.columns, _IDENTITY)
        orphans = engine_of(orphans).identity(key.columns, _IDENTITY)
        orphans = engine_of(keys.select(_IDENTITY)).as_lookup([_IDENTITY]).flag(orphans, [_IDENTITY], _IS_KNOWN)
        is_known = nw.col(_IS_KNOWN) & (nw.col(REASON) != PENDING)
        orphans = orphans.with_columns(nw.when(is_known).then(nw.lit(KNOWN)).otherwise(nw.col(REASON)).alias(REASON))
        orphans = orphans.drop(_IDENTITY, _IS_KNOWN)
    return orphans, found.select(*texts, _ROWS).rename(dict(zip([*texts, _ROWS], known.columns, strict=True)))


def _as_text(keys: pl.Series) -> pl.Series:
    """A null key is a blank cell. Integers that became floats for the sake of a null read as integers."""
    if keys.dtype.is_float():
        return keys.fill_nan(None).cast(pl.String).str.strip_suffix(".0").fill_null("")
    if keys.dtype == pl.Binary:
        keys = uuid_text(keys).fill_null(keys.bin.encode("hex"))
    return keys.cast(pl.String).fill_null("")

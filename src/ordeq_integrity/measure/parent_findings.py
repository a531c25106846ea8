"""Finds what is wrong with a parent: duplicate keys, and too few or too many children."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import ignoring_errors, reading_table
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import ROW, Frame, wrap
from ordeq_integrity.measure.key_counts import repeated_keys
from ordeq_integrity.measure.key_types import with_converted
from ordeq_integrity.measure.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.parent import Parent
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.measure.uuids import with_uuids_as_text
from ordeq_integrity.result import Key

SAMPLE_SIZE = 10
CHILD_COUNT = "_child_count"


@dataclass(frozen=True)
class ParentFindings:
    """The counts are summed over a check's parents."""

    counts: Mapping[str, int]
    sample: Sequence[Key] = ()
    # The offending rows, by the parent's position in the check's list.
    rows: Mapping[int, Any] = field(default_factory=dict)


def duplicates(match: Match) -> ParentFindings:
    """Count the parent keys that repeat, as `keys`, and those of them that a child row refers to, as `in_use`."""
    total, sample, rows = 0, [], {}
    in_use: list[int | None] = []
    for place, parent in enumerate(match.parents):
        if (paired := _paired_nulls(match, parent)) is not None:
            keys = paired.select(
                nw.col(old).alias(new) for old, new in zip(parent.columns, parent.written, strict=True)
            )
            in_use.append(count := tables.height(keys := keys.unique()))
            total += count
            sample += _sample(keys, parent)
            if match.rule.duplicate_parents != "allow":
                rows[place] = parent.source.hand_back(paired, {ROW: "_row"})
        if parent.known_unique:
            continue
        with reading_table(parent.source.name):
            repeated = _repeated(match, parent)
            if not (count := tables.height(repeated)):
                continue
            total += count
            sample += _sample(repeated, parent)
            if match.rule.duplicate_parents != "allow":
                in_use.append(_try_to_count_in_use(match, parent, repeated))
                repeated = tables.move_to(repeated, parent.rows)
                whole = parent.rows.join(repeated, left_on=list(parent.columns), right_on=parent.written, how="semi")
                whole = whole if paired is None else nw.concat([whole, paired])
                whole = whole.sort(*parent.columns, *({ROW} & set(whole.columns)))
                rows[place] = parent.source.hand_back(whole, {ROW: "_row"})
    # This count is only for the message, so an error in it must not change the verdict.
    counts = [count for count in in_use if count is not None]
    is_counted = counts and len(counts) == len(in_use)
    return ParentFindings({"keys": total} | ({"in_use": sum(counts)} if is_counted else {}), sample, rows)


def _repeated(match: Match, parent: Parent) -> Frame:
    keys = _as_joined(match, parent)
    if match.rule.is_as_of:
        return repeated_keys(keys, [*parent.written, VALID_FROM]).select(parent.written).unique()
    return _overlapping_keys(keys, parent.written) if parent.time else repeated_keys(keys, parent.written)


def _paired_nulls(match: Match, parent: Parent) -> Frame | None:
    """Return the parent's rows with a repeated null key that the child has too. pandas joins null to null."""
    joins_nulls = match.child.adapter.traits.joins_nulls and parent.source.adapter.traits.joins_nulls
    if match.nulls == "fail" or parent.time or not joins_nulls:
        return None
    used, columns = match.in_types_of(parent, match.key.references(match.key.rows), always_copy=True)
    rows = with_converted(
        parent.rows, zip(parent.from_parent, parent.columns, parent.converted, strict=True)
    ).to_native()
    rows = rows.filter(pl.any_horizontal(pl.col(parent.columns).is_null())).filter(pl.len().over(parent.columns) > 1)
    rows = rows.join(used.to_native(), left_on=parent.converted, right_on=columns, how="semi", nulls_equal=True)
    paired = rows.drop(parent.converted).sort(ROW).collect()
    return wrap(paired) if paired.height else None


def _try_to_count_in_use(match: Match, parent: Parent, repeated: Frame) -> int | None:
    with ignoring_errors():
        return _count_in_use(match, parent, repeated)
    return None


def _count_in_use(match: Match, parent: Parent, repeated: Frame) -> int:
    references, columns = match.in_types_of(parent, match.key.references(match.key.rows), always_copy=True)
    keys = with_converted(repeated, zip(parent.from_parent, parent.written, parent.converted, strict=True))
    keys = tables.move_to(keys.select(parent.converted), references)
    used = references.select(columns).join(keys, left_on=columns, right_on=parent.converted, how="semi")
    return tables.height(used.unique())


def _as_joined(match: Match, parent: Parent) -> Frame:
    """Return the parent's keys in the child's collation. A join uses that collation, so more keys may be equal."""
    same_types = all(
        ours.source == theirs.source for ours, theirs in zip(parent.from_child, parent.from_parent, strict=True)
    )
    joinable = adapter_of(match.key.rows).can_join(adapter_of(parent.keys))
    if match.key.compares_exactly or match.key.list_column or parent.time or not (same_types and joinable):
        return parent.keys
    no_rows = match.key.rows.select(
        nw.col(old).alias(new) for old, new in zip(match.key.columns, parent.written, strict=True)
    )
    return nw.concat([no_rows.head(0), parent.keys.select(parent.written)])


def _sample(keys: Frame, parent: Parent) -> list[Key]:
    first = with_uuids_as_text(tables.fetch(keys.sort(parent.written).head(SAMPLE_SIZE)))
    return first.rename(dict(zip(parent.written, parent.labels, strict=True))).to_dicts()


def _overlapping_keys(versions: Frame, keys: Sequence[str]) -> Frame:
    """Return the keys whose versions overlap. After sorting by start, it is enough to compare neighbours."""
    start, end = nw.col(VALID_FROM), nw.col(VALID_TO)
    versions = versions.filter((start < end).fill_null(True)).with_columns(is_version=nw.lit(True))
    versions = versions.with_columns(
        earlier_end=end.shift(1).over(*keys, order_by=[VALID_FROM, VALID_TO]),
        has_earlier=nw.col("is_version").shift(1).over(*keys, order_by=[VALID_FROM, VALID_TO]),
    )
    overlaps = ~nw.col("has_earlier").is_null() & (start < nw.col("earlier_end")).fill_null(True)
    return versions.filter(overlaps).select(*keys).unique()


def cardinality(match: Match, children: Frame) -> ParentFindings:
    """Find the parents with too few or too many `children`: the selected rows that are not orphans or set aside."""
    rule, count = match.rule, nw.col(CHILD_COUNT)
    below = count < (rule.min_child_count or 0)
    above = count < 0 if rule.max_child_count is None else count > rule.max_child_count
    totals, sample, rows = {"below": 0, "above": 0}, [], {}
    for place, parent in enumerate(match.parents):
        offenders = tables.pin(_child_counts(match, parent, children).filter(below | above))
        found = tables.count_true(offenders, {"below": below, "above": above})
        if not found["below"] + found["above"]:
            continue
        totals = {side: before + found[side] for side, before in totals.items()}
        sample += _sample(offenders, parent)
        reason = nw.when(below).then(nw.lit("too few children")).otherwise(nw.lit("too many children"))
        offenders = offenders.sort(parent.written).with_columns(reason.alias("_reason"))
        rows[place] = adapter_of(offenders).renamed([*parent.labels, CHILD_COUNT, "_reason"])
    return ParentFindings(totals, sample, rows)


def _child_counts(match: Match, parent: Parent, children: Frame) -> Frame:
    references, columns = match.in_types_of(parent, match.key.references(children), always_copy=True)
    counts = references.group_by(columns).agg(nw.len().alias(CHILD_COUNT))
    if parent.source.members:
        parent = parent.with_rows(parent.rows.filter(parent.source.is_data(parent.rows)))
    keys = parent.keys.select(*parent.written, *parent.converted)
    keys = keys if parent.time is None and parent.known_unique else keys.unique()
    joined = keys.join(tables.move_to(counts, keys), left_on=parent.converted, right_on=columns, how="left")
    return joined.select(*parent.written, nw.col(CHILD_COUNT).fill_null(0))

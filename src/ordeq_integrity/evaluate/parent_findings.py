"""What can be wrong with a parent: repeated keys, and too few or too many children."""

from dataclasses import dataclass, field
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import INTERNAL, Frame
from ordeq_integrity.evaluate.key_types import has_key
from ordeq_integrity.evaluate.link import Link
from ordeq_integrity.evaluate.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.parent_keys import ParentKeys, counting_rows
from ordeq_integrity.result import Key

SAMPLE_SIZE = 10
CHILD_COUNT = "_child_count"
_COUNT = f"{INTERNAL}count"


@dataclass
class Finding:
    """Summed over a check's parents. `rows` holds one frame for each parent that has any."""

    counts: dict[str, int]
    sample: list[Key] = field(default_factory=list)
    rows: list[Any] = field(default_factory=list)


def duplicates(match: Match) -> Finding:
    finding = Finding({"keys": 0})
    for link in match.links:
        parent = link.parent
        if parent.known_unique:
            continue
        rows, source = parent.rows, parent.rows.source
        repeated = engines.pin_on_polars(_repeated_keys(parent) if link.time is None else _overlapping_keys(parent))
        if not (count := engines.row_count(repeated)):
            continue
        finding.counts["keys"] += count
        named = repeated.rename(dict(zip(rows.written, rows.columns, strict=True)))
        finding.sample += engines.fetch(named.sort(*rows.columns).head(SAMPLE_SIZE)).to_dicts()
        if match.rule.duplicate_parents == "allow":
            continue
        if not engines.can_join(repeated, source.frame):
            repeated = engines.move(engines.fetch(repeated), source.frame)
        whole = counting_rows(source, match.rule, source.frame)
        whole = whole.join(repeated, left_on=list(rows.columns), right_on=rows.written, how="semi")
        finding.rows.append(source.rows(whole.sort(*rows.columns, *_row_order(whole)), {engines.ROW: "_row"}))
    return finding


def _row_order(frame: Frame) -> list[str]:
    return [engines.ROW] if engines.ROW in frame.columns else []


def _repeated_keys(parent: ParentKeys) -> Frame:
    keys = parent.rows.written
    return parent.rows.frame.group_by(*keys).agg(nw.len().alias(_COUNT)).filter(nw.col(_COUNT) > 1).select(*keys)


def _overlapping_keys(parent: ParentKeys) -> Frame:
    """In order of their start, if any two versions overlap then so do two neighbours."""
    keys, start, end = parent.rows.written, nw.col(VALID_FROM), nw.col(VALID_TO)
    versions = parent.frame.filter((start < end).fill_null(True)).with_columns(end.is_null().alias(_COUNT))
    earlier_end, earlier_is_open = f"{INTERNAL}earlier_end", f"{INTERNAL}earlier_is_open"
    versions = versions.with_columns(
        end.shift(1).over(*keys, order_by=[VALID_FROM, VALID_TO]).alias(earlier_end),
        nw.col(_COUNT).shift(1).over(*keys, order_by=[VALID_FROM, VALID_TO]).alias(earlier_is_open),
    )
    overlaps = ~nw.col(earlier_is_open).is_null() & (start < nw.col(earlier_end)).fill_null(True)
    return versions.filter(overlaps).select(*keys).unique()


def cardinality(match: Match, children: Frame) -> Finding:
    """`children` are the rows that count: selected, kept and no orphans."""
    rule, count = match.rule, nw.col(CHILD_COUNT)
    below = count < (rule.min_child_count or 0)
    above = count < 0 if rule.max_child_count is None else count > rule.max_child_count
    finding = Finding({"below": 0, "above": 0})
    for link in match.links:
        offenders = engines.pin_on_polars(_child_counts(link, match.references(children)).filter(below | above))
        found = engines.count_true(offenders, {"below": below, "above": above}, total="offenders")
        if not found["offenders"]:
            continue
        finding.counts = {side: before + found[side] for side, before in finding.counts.items()}
        columns = link.parent.rows.columns
        offenders = offenders.rename(dict(zip(link.parent.rows.written, columns, strict=True))).sort(*columns)
        finding.sample += engines.fetch(offenders.head(SAMPLE_SIZE)).to_dicts()
        reason = nw.when(below).then(nw.lit("too few children")).otherwise(nw.lit("too many children"))
        finding.rows.append(offenders.with_columns(reason.alias("_reason")).to_native())
    return finding


def _child_counts(link: Link, references: Frame) -> Frame:
    parent = link.parent
    references, keys = link.with_keys(references)
    counts = references.group_by(*keys).agg(nw.len().alias(CHILD_COUNT))
    parents = parent.frame.select(*parent.rows.written, *parent.converted)
    written = dict(zip(parent.rows.columns, parent.rows.written, strict=True))
    for member in (member for member in parent.rows.source.members if member.keys() == written.keys()):
        parents = parents.filter(~has_key({written[name]: value for name, value in member.items()}))
    parents = parent.beside_child(parents if link.time is None and parent.known_unique else parents.unique())
    joined = parents.join(counts, left_on=parent.converted, right_on=keys, how="left")
    return joined.select(*parent.rows.written, nw.col(CHILD_COUNT).fill_null(0))

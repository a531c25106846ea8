"""What measuring one check found in the child and its parents: counts and rows, with no verdict."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import ignoring_errors, reading_table
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import ROW, Frame, collect, with_converted, with_uuids_as_text, wrap
from ordeq_integrity.measure.key_counts import NO_KEYS, ROWS, KeyCounts, count_keys, repeated_keys
from ordeq_integrity.measure.key_sides import Parent, type_mismatches
from ordeq_integrity.measure.known_keys import mark_known
from ordeq_integrity.measure.lookup.by_join import VALID_FROM, VALID_TO
from ordeq_integrity.measure.match import REASON, Match, Scan, flag_all
from ordeq_integrity.measure.missing_keys import sum_of_known, sums
from ordeq_integrity.measure.repair import kept_children
from ordeq_integrity.measure.scanning import arrived
from ordeq_integrity.measure.source import Source
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.result.fields import KNOWN, NO_SUCH_KEY, NULL_KEY, PENDING, SAMPLE_SIZE, SET_ASIDE, Key
from ordeq_integrity.text import shown, shown_key, some

CHILD_COUNT = "_child_count"
_MOST_DUPLICATES_COMPARED = 1_000


class ParentFindings(Struct, frozen=True):
    """The counts are summed over a check's parents."""

    counts: Mapping[str, int]
    sample: Sequence[Key] = ()
    # The offending rows, by the parent's position in the check's list.
    rows: Mapping[int, Any] = {}
    hints: Sequence[str] = ()


def duplicates(match: Match) -> ParentFindings:
    """Count the parent keys that repeat, as `keys`, and those of them that a child row refers to, as `in_use`."""
    total, sample, rows = 0, [], {}
    in_use: list[int | None] = []
    first_keys: dict[Parent, Frame] = {}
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
                first_keys[parent] = repeated.sort(parent.written).head(1)
                whole = parent.numbered_rows.join(
                    repeated, left_on=list(parent.columns), right_on=parent.written, how="semi"
                )
                whole = whole if paired is None else nw.concat([whole, paired])
                whole = whole.sort(*parent.columns, *({ROW} & set(whole.columns)))
                rows[place] = parent.source.hand_back(whole, {ROW: "_row"})
    # This count is only for the message, so an error in it must not change the verdict.
    counts = [count for count in in_use if count is not None]
    is_counted = counts and len(counts) == len(in_use)
    hints = []
    for parent, key in first_keys.items():
        with ignoring_errors():
            hints += _how_duplicates_differ(match, parent, key)
    return ParentFindings({"keys": total} | ({"in_use": sum(counts)} if is_counted else {}), sample, rows, hints)


def _how_duplicates_differ(match: Match, parent: Parent, repeated_key: Frame) -> list[str]:
    if parent.time or not all(isinstance(part, str) for part in match.rule.parent_keys):
        return []
    rows = parent.rows.join(repeated_key, left_on=list(parent.columns), right_on=parent.written, how="semi")
    first = Source(parent.source.name, parent.source.hand_back(rows, {})).head(_MOST_DUPLICATES_COMPARED)
    key = first.select(parent.labels).head(1)
    subject = f"the rows of {parent.source.name} with the key {shown_key(with_uuids_as_text(key).row(0, named=True))}"
    if differing := [shown(column.name) for column in first if column.n_unique() > 1]:
        return [f"{subject} differ in {some(differing, len(differing))}. If that is a part of the key, add it to on="]
    return [f"{subject} are identical. Remove the copies where that table is made"]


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


class Share(Struct, frozen=True):
    """How many rows are repaired or pending (`taken`), out of those that need a parent."""

    taken: int
    needing_parent: int


class Findings(Struct, frozen=True, kw_only=True):
    rows: int
    rows_scanned: int
    nulls: int
    where_nulls: int
    # Whether the child has any rows before `where` is applied.
    table_has_rows: bool
    reasons: Mapping[str, int]
    keys: KeyCounts
    pending_keys: KeyCounts
    # The keys that the history tracks: `keys` and the known ones.
    followed_keys: KeyCounts
    # The orphan keys of earlier runs that have a parent now.
    arrived: frozenset[str]
    # Counted only for a repair with no limit, whose verdict depends on it.
    parent_rows: int | None
    duplicates: ParentFindings
    cardinality: ParentFindings | None
    hints: Sequence[str]
    # By the `repr` of a key's tuple, because some keys are not hashable.
    key_hints: Mapping[str, str]
    # As the child's kind of table, with `_row` and `_reason`.
    orphans: Any
    # With `known=`: every orphan key, in the form of that file.
    acceptable: Any
    # The sum of `measure` over the orphans, and over all rows. Both are None if there is no sum.
    sums: tuple[Any, Any]
    known_sum: Any
    # The share of this check alone, and together with the child's other checks that have no limit.
    share: Share | None = None
    joint_share: Share | None = None
    seconds: float = 0.0
    # For repairs: the match, and its orphans with their REASON.
    match: Match
    explained: Frame


def findings_of(match: Match, scan: Scan, scans: Mapping[Match, Scan]) -> Findings:
    """Turn a check's scan into findings. `scans` has the scans of all checks on the same child."""
    orphans, reasons = _explained(match, scan)
    keys = pending_keys = NO_KEYS
    hints = [note for parent in match.parents for note in type_mismatches(match.key, parent)]
    key_hints: dict[str, str] = {}
    known, acceptable = match.check.known, None
    nulls = reasons.get(NULL_KEY, 0) if scan.nulls is None else scan.nulls
    needing_parent = scan.rows - nulls + reasons.get(NULL_KEY, 0)
    if known is not None:
        orphans, acceptable = mark_known(match, orphans, known)
        reasons = _count_reasons(orphans)
    if scan.orphan_count:
        keys = _count_keys(match, scan, orphans, reasons, set(reasons) - {PENDING, KNOWN})
        pending_keys = _count_keys(match, scan, orphans, reasons, {PENDING})
    if NO_SUCH_KEY in reasons:
        from ordeq_integrity.measure.diagnose import diagnose

        only_absent = not set(reasons) - {NO_SUCH_KEY, PENDING, KNOWN}
        absent = keys if only_absent else _count_keys(match, scan, orphans, reasons, {NO_SUCH_KEY})
        causes, key_hints = diagnose(match, absent, nothing_matches=scan.orphan_count >= needing_parent)
        hints += causes
    totals, measure_hints = sums(match, orphans, scan.total_measure) if match.rule.measure else ((None, None), [])
    is_filtered_out = not scan.rows and match.rule.where is not None
    return Findings(
        rows=scan.rows,
        rows_scanned=scan.rows if scan.rows_scanned is None else scan.rows_scanned,
        nulls=nulls,
        where_nulls=scan.where_nulls,
        table_has_rows=not tables.is_empty(match.child.open([])) if is_filtered_out else bool(scan.rows),
        reasons=reasons,
        keys=keys,
        pending_keys=pending_keys,
        followed_keys=_count_keys(match, scan, orphans, reasons, set(reasons) - {PENDING})
        if KNOWN in reasons
        else keys,
        arrived=_arrived(match),
        parent_rows=_parent_rows(match) if match.rule.repairs and not match.rule.has_limit else None,
        duplicates=duplicates(match),
        cardinality=cardinality(match, kept_children(match, scans)) if match.rule.bounds_children else None,
        hints=hints + measure_hints,
        key_hints=key_hints,
        orphans=match.child.hand_back(orphans, {ROW: "_row", REASON: "_reason"}),
        share=_share(match, reasons, needing_parent),
        acceptable=acceptable,
        sums=totals,
        known_sum=sum_of_known(match, orphans) if KNOWN in reasons and totals[1] is not None else None,
        match=match,
        explained=orphans,
    )


def _explained(match: Match, scan: Scan) -> tuple[Frame, dict[str, int]]:
    """Return the orphans with the column REASON, and the number of rows for each reason."""
    if not scan.orphan_count:
        return scan.orphans.with_columns(nw.lit(NO_SUCH_KEY).alias(REASON)), {}
    if match.is_plain and scan.keys is not None:
        null_keys = int(reduce(or_, (scan.keys[name].is_null() for name in match.key.columns)).sum())
        counts = {NO_SUCH_KEY: scan.orphan_count - null_keys, NULL_KEY: null_keys}
        reason = nw.lit(NO_SUCH_KEY).alias(REASON)
        orphans = match.explain(scan.orphans) if null_keys else scan.orphans.with_columns(reason)
        return orphans, {reason: rows for reason, rows in counts.items() if rows}
    orphans = match.explain(scan.orphans)
    if scan.is_held and isinstance(query := orphans.to_native(), pl.LazyFrame):
        held = collect(query, scan.orphan_count)
        return wrap(held), dict(sorted(held[REASON].value_counts().rows()))
    orphans = tables.pin(orphans) if scan.is_held else orphans
    return orphans, _count_reasons(orphans)


def _count_reasons(orphans: Frame) -> dict[str, int]:
    return dict(tables.fetch(orphans.group_by(REASON).agg(nw.len().alias(ROWS))).sort(REASON).rows())


def _parent_rows(match: Match) -> int:
    return sum(tables.height(parent.rows) for parent in match.original_parents)


def _arrived(match: Match) -> frozenset[str]:
    # This is only for the history, so an error must not change the verdict.
    if match.check.earlier_keys:
        with ignoring_errors():
            return arrived(match, match.check.earlier_keys)
    return frozenset()


def _count_keys(match: Match, scan: Scan, orphans: Frame, reasons: Mapping[str, int], wanted: set[str]) -> KeyCounts:
    key = match.key
    if wanted.isdisjoint(reasons):
        return NO_KEYS
    if scan.keys is not None and match.is_plain and set(reasons) - wanted == {NULL_KEY}:
        orphans = wrap(scan.keys.drop_nulls(key.columns))
    elif set(reasons) - wanted:
        orphans = orphans.filter(nw.col(REASON).is_in(sorted(wanted)))
    elif scan.keys is not None and match.is_plain:
        orphans = wrap(scan.keys)
    if key.list_column:
        orphans = match.missing_elements(orphans)
    if floats := [name for name, dtype in zip(key.columns, key.types, strict=True) if dtype.is_float()]:
        orphans = orphans.with_columns(nw.col(*floats).fill_nan(None))
    counts = count_keys(orphans, key.columns, scan.orphan_count, is_held=scan.is_held)
    commonest = with_uuids_as_text(counts.commonest)
    return KeyCounts(counts.distinct, commonest.rename(dict(zip(key.columns, key.labels, strict=True))))


def _share(match: Match, reasons: Mapping[str, int], needing_parent: int) -> Share | None:
    known = reasons.get(KNOWN, 0)
    # A row whose parent was set aside says nothing about that parent: its own check has judged it.
    repaired = sum(reasons.values()) - known - reasons.get(SET_ASIDE, 0)
    if not (taken := repaired if match.rule.repairs else reasons.get(PENDING, 0)):
        return None
    if match.key.list_column:
        rows, needs_parent = match.needs_parent(match.key.rows)
        needing_parent = tables.height(rows.filter(needs_parent))
    return Share(taken, needing_parent - known)


def joint_share(taking: Sequence[Findings]) -> Share:
    """Return the share of several checks on one child. A row that two of them take counts once."""
    matches = [findings.match for findings in taking]
    rows, taken, needing = flag_all(matches[0].child, matches), [], []
    for match in matches:
        rows, needs_parent = match.needs_parent(rows)
        needing.append(needs_parent & nw.col(match.selected_flag))
        if not match.rule.repairs:
            rows = match.explain(rows).with_columns(nw.col(match.orphan_flag) & (nw.col(REASON) == PENDING))
        elif match.lost_parents:
            rows = match.explain(rows).with_columns(nw.col(match.orphan_flag) & (nw.col(REASON) != SET_ASIDE))
        taken.append(nw.col(match.orphan_flag))
    either = {"taken": taken, "needing": needing}
    counts = tables.count_true(
        rows, {name: nw.any_horizontal(*flags, ignore_nulls=True) for name, flags in either.items()}
    )
    known = sum(findings.reasons.get(KNOWN, 0) for findings in taking)
    earlier = matches[0].child.rows_taken
    return Share(max(counts["taken"] - known, 0) + earlier, max(counts["needing"] - known, 1) + earlier)

"""Builds the tables that nodes receive after a quarantine, or with an unknown member."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import ROW, Frame, is_text, is_whole, safe_name, wrap
from ordeq_integrity.measure.match import Match, Scan, flag_all
from ordeq_integrity.measure.source import Source, has_values
from ordeq_integrity.records import replace
from ordeq_integrity.text import shown


def refuse_unfit_unknown_key(match: Match, others: Sequence[Match]) -> None:
    """Raise if the unknown key does not fit both tables, or if writing it would change another check's key."""
    if match.key.list_column:
        raise DeclarationError("on_orphans='unknown' cannot replace the elements of a list; use 'quarantine'")
    _unknown_values(match, match.child, match.key.labels)
    _unknown_values(match, match.parents[0].source, match.parents[0].labels)
    for other in others:
        # Two checks with a `where` each are the halves of a polymorphic key.
        are_halves = all(each.rule.where is not None for each in (match, other))
        used = [*other.key.labels] if other is not match and other.child is match.child and not are_halves else []
        used += [label for parent in other.parents if parent.source is match.child for label in parent.labels]
        if shared := [label for label in match.key.labels if label in used]:
            raise DeclarationError(
                f"on_orphans='unknown' would rewrite {match.child.name}.{shared[0]}, which {other.check.declared.name} "
                "also uses as a key; use 'quarantine'"
            )


def _unknown_values(match: Match, source: Source, labels: Sequence[str]) -> dict[int, Any]:
    """Return the unknown key in the types of these columns, by column position."""
    values = {}
    for label, value in zip(labels, match.rule.unknown_values, strict=True):
        column = source.open([label]).select(source.column(label))
        if (held := _as_value_of(value, column)) is None:
            dtype = column.collect_schema().dtypes()[0]
            raise DeclarationError(f"unknown_key {shown(value)} does not fit {source.name}.{label}, which is {dtype}")
        values[source.position(label)] = held
    return values


def _as_value_of(value: Any, column: Frame) -> Any:
    """Return `value` in the type of a one-column frame, or None if it does not fit."""
    (dtype,), _ = tables.adapter_of(column).key_types(column.columns, column.collect_schema().dtypes())
    if isinstance(value, str) == is_text(dtype) and isinstance(value, bool) == (dtype == nw.Boolean):
        try:
            held = pl.Series([value]).cast(tables.fetch(column.head(0)).dtypes[0]).item()
        except (pl.exceptions.PolarsError, TypeError, OverflowError):
            held = None
        if held == value:
            return held
    # The type of a column that holds only nulls does not matter.
    return value if not is_whole(dtype) and tables.is_empty(column.drop_nulls()) else None


def kept_children(match: Match, scans: Mapping[Match, Scan]) -> Frame:
    """Return the selected rows that are not orphans of `match`, and that no quarantine sets aside."""
    leaving = [
        other
        for other, scan in scans.items()
        if scan.orphan_count and (other is match or other.rule.on_orphans == "quarantine")
    ]
    # A plain orphan's key matches no parent, so it is not counted anyway. With lists or versions, it can match.
    if leaving in ([], [match]) and not (match.key.list_column or match.rule.valid_between):
        return match.key.rows
    rows = flag_all(match.child, list(dict.fromkeys([match, *leaving])))
    return rows.filter(nw.col(match.selected_flag), *(~nw.col(other.orphan_flag) for other in leaving))


def repaired_child(child: Source, orphans: Mapping[Match, Frame]) -> Source:
    """Apply the repairs to the child. `orphans` has the orphans of each repairing check that found any."""
    if not orphans:
        return child
    if child.adapter.in_memory:
        # Rows in memory keep their numbers, so no key is looked up again.
        rows = wrap(child.open([]).to_native().with_columns(_marks(child, orphans)))
    else:
        rows = flag_all(child, list(orphans))
    replacements = {}
    for match in orphans:
        if match.rule.on_orphans == "quarantine":
            rows = rows.filter(~nw.col(match.orphan_flag))
        else:
            replacements[match.orphan_flag] = _unknown_values(match, child, match.key.labels)
    return replace(child, native=child.adapter.repaired(rows, replacements), original=child.original or child)


def _marks(child: Source, orphans: Mapping[Match, Frame]) -> Iterator[pl.Series]:
    """Yield each match's `orphan_flag` column, for a child in memory."""
    for match, its_orphans in orphans.items():
        places = tables.fetch(its_orphans.select(ROW)).to_series() - 1
        yield pl.repeat(False, child.adapter.height(), eager=True).scatter(places, True).alias(match.orphan_flag)


def with_unknown_member(match: Match, parents: Sequence[Source], *, is_used: bool) -> Source:
    """Return the first of the check's repaired `parents`. Add the unknown member to it if no parent has one."""
    for source, parent in zip(parents, match.parents, strict=True):
        rows, positions = source.open(parent.labels), [source.position(label) for label in parent.labels]
        values = {
            position: _as_value_of(value, rows.select(safe_name(position)))
            for position, value in zip(positions, match.rule.unknown_values, strict=True)
        }
        if None in values.values() or tables.is_empty(rows.select(safe_name(positions[0])).drop_nulls()):
            continue
        if not tables.is_empty(rows.filter(has_values(rows, values))):
            return parents[0]
    first = parents[0]
    member = _unknown_values(match, first, match.parents[0].labels)
    added = replace(first, native=first.adapter.with_row(member), members=(*first.members, member))
    if is_used and (why := _why_dropped(match, added)):
        raise DeclarationError(
            f"an unknown member that is added to {first.name} has only a key, so {why}, and the orphans "
            f"would drop out after all. Give {first.name} a row for that key, with its other columns filled in"
        )
    return added


def _why_dropped(match: Match, parent: Source) -> str | None:
    if name := match.check.parents_own_check:
        return f"it has no parent under {name}"
    if match.rule.parent_where is None:
        return None
    rows = parent.open([], match.rule.parent_where)
    return "parent_where leaves it out" if tables.is_empty(rows.filter(has_values(rows, parent.members[-1]))) else None

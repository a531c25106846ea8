"""What downstream nodes receive after a quarantine, or with an unknown member."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate import engines, pandas_frames
from ordeq_integrity.evaluate.engines import Frame
from ordeq_integrity.evaluate.key_types import has_key, is_text, is_whole
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.scan import Scan
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.text import shown


def refuse_unfit_unknown_key(match: Match, others: Sequence[Match]) -> None:
    """Raise unless the unknown key suits both tables, and giving it to orphans breaks no other check's key."""
    if match.key.list_column:
        raise DeclarationError("on_orphans='unknown' cannot replace the elements of a list; use 'quarantine'")
    _values(match, match.child, match.key.columns)
    _values(match, match.task.parents[0], match.links[0].parent.rows.columns)
    for other in others:
        # Two checks with a `where` each are the halves of a polymorphic key.
        apart = (
            other is match
            or other.child is not match.child
            or all(each.rule.where is not None for each in (match, other))
        )
        used = [*(() if apart else other.key.columns), *other.parent_columns.get(match.child, ())]
        if shared := [column for column in match.key.columns if column in used]:
            raise DeclarationError(
                f"on_orphans='unknown' would rewrite {match.child.name}.{shared[0]}, which {other.task.name} "
                "also uses as a key; use 'quarantine'"
            )


def _values(match: Match, source: Source, columns: Sequence[str]) -> dict[str, Any]:
    """The unknown key as values of these columns."""
    values = {}
    for column, value in zip(columns, match.rule.unknown_values, strict=True):
        dtype = source.schema[column]
        values[column] = _as_value_of(value, source.frame, column, dtype)
        if values[column] is None:
            raise DeclarationError(f"unknown_key {shown(value)} does not fit {source.name}.{column}, which is {dtype}")
    return values


def _as_value_of(value: Any, frame: Frame, column: str, dtype: Any) -> Any:
    empty = engines.fetch(frame.select(column).head(0)).to_series()
    if isinstance(value, str) == is_text(dtype) and isinstance(value, bool) == (dtype == nw.Boolean):
        try:
            held = pl.Series([value]).cast(empty.dtype).item()
        except (pl.exceptions.PolarsError, TypeError, OverflowError):
            held = None
        if held == value:
            return held
    # A column without values has no type to conflict with.
    return value if _is_blank(frame, column) and not is_whole(dtype) else None


def _is_blank(frame: Frame, column: str) -> bool:
    return engines.fetch(frame.select(column).drop_nulls().head(1)).is_empty()


def _literal(value: Any, dtype: Any) -> nw.Expr:
    fits = isinstance(value, str) == is_text(dtype) and dtype != nw.Unknown
    return nw.lit(value).cast(dtype) if fits and dtype != nw.Categorical else nw.lit(value)


def kept_rows(scan: Scan) -> Frame:
    frame = scan.frame
    for match, tally in scan.tallies.items():
        if match.rule.on_orphans == "quarantine" and tally.flagged:
            frame = frame.filter(~nw.col(match.orphan))
    return frame


def repaired_child(child: Source, scan: Scan) -> Any:
    repairs = [match for match, tally in scan.tallies.items() if match.rule.repairs and tally.flagged]
    if not repairs:
        return child.native
    frame = kept_rows(scan)
    replacements = {
        match.orphan: _values(match, child, match.key.columns)
        for match in repairs
        if match.rule.unknown_key is not None
    }
    if child.is_pandas:
        repaired = child.rows(frame)
        for flag, values in replacements.items():
            repaired = pandas_frames.replace_values(repaired, engines.fetch(frame.select(flag)).to_series(), values)
        return repaired
    for flag, values in replacements.items():
        frame = frame.with_columns(
            nw.when(nw.col(flag)).then(_literal(value, child.schema[column])).otherwise(nw.col(column)).alias(column)
            for column, value in values.items()
        )
    return child.rows(frame)


def with_unknown_member(match: Match, parents: Sequence[Any]) -> Any:
    """The first of `parents`, which are the check's parents as repaired so far, with the member if none has it."""
    for native, link in zip(parents, match.links, strict=True):
        rows = link.parent.rows
        source = Source(rows.source.name, native, used=set(rows.columns))
        values = {
            column: _as_value_of(value, source.frame, column, source.schema[column])
            for column, value in zip(rows.columns, match.rule.unknown_values, strict=True)
        }
        if None in values.values() or _is_blank(source.frame, rows.columns[0]):
            continue
        is_member = has_key({column: _literal(value, source.schema[column]) for column, value in values.items()})
        if engines.row_count(source.frame.filter(is_member).head(1)):
            return parents[0]
    rows = match.links[0].parent.rows
    rows.source.members.append(member := _values(match, rows.source, rows.columns))
    return _append(parents[0], member)


def _append(native: Any, values: dict[str, Any]) -> Any:
    if nw.dependencies.is_pandas_dataframe(native):
        return pandas_frames.append_row(native, values)
    member = pl.DataFrame([values])
    if isinstance(native, pl.DataFrame | pl.LazyFrame):
        types = native.collect_schema()
        member = member.cast({name: types[name] for name in values if not _is_blank(engines.wrap(native), name)})
        appended = pl.concat([native.lazy().cast(member.schema), member.lazy()], how="diagonal")
        return appended.collect() if isinstance(native, pl.DataFrame) else appended
    frame = engines.wrap(native)
    schema = frame.collect_schema()
    row = engines.move(member, frame).select(
        _literal(value, schema[name]).alias(name) for name, value in values.items()
    )
    return nw.concat([frame, row], how="diagonal").to_native()

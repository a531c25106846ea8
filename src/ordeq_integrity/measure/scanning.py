"""Scans a child for orphans: in Polars against parent keys in memory, or by anti-joins in the child's own engine."""

import json
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial, reduce
from itertools import compress
from operator import or_
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl

from ordeq_integrity.errors import reading_table
from ordeq_integrity.files.file_set import FileSet
from ordeq_integrity.files.streaming import a_few_at_once
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.frame import MOST_CELLS_HELD, ROW, Frame, collect, safe_name, wrap
from ordeq_integrity.measure.key_sides import Parent, bind_parent, child_key
from ordeq_integrity.measure.lookup.by_join import Lookup
from ordeq_integrity.measure.match import Executor, Match, Scan, selected_rows
from ordeq_integrity.measure.polars_unstable import (
    for_each_batch,
    for_each_large_batch,
    is_cheap_to_repeat,
)
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.tables import adapter_of
from ordeq_integrity.records import replace

# If this many rows are out of range, the shared query for several keys stops, and each key gets its own query.
_MOST_SUSPECTS = 2_000
_ALL_ROWS = "all_rows"
# The keys of up to this many orphans are counted and explained in Polars, which saves several queries.
_MOST_KEYS_FETCHED = 100_000
_TEXT = "as_recorded"


def executor_for(child: Source) -> Executor:
    return _IN_POLARS if child.adapter.traits.is_local else _IN_ENGINE


def bind(check: Check, number: int, shared: dict[Any, Parent]) -> Match:
    """Bind a check to its tables and its executor. `shared` caches the parents that several checks use."""
    with reading_table(check.child.name):
        key = child_key(check.rule, check.child)
        parents = [bind_parent(check.rule, key, source, shared) for source in check.parents]
        originals = [
            bind_parent(check.rule, key, parent.source.original, shared) if parent.source.original else parent
            for parent in parents
        ]
    return Match(check, number, executor_for(check.child), key, parents, originals)


# In Polars.


def _scan_in_polars(matches: Sequence[Match]) -> list[Scan]:
    child, rows = matches[0].child.adapter, selected_rows(matches)
    if child.in_memory:
        return _in_memory(rows, matches)
    return _test_then_fetch(rows, matches) if is_cheap_to_repeat(child.stream()) else _in_one_pass(rows, matches)


def _orphans(match: Match, rows: Frame) -> Frame:
    """Like `Match.orphans`, but with one lookup for several parents whose keys have the same types."""
    first, *others = match.parents
    can_unite = all(each.is_held and each.from_child == first.from_child for each in match.parents)
    if not (others and can_unite) or match.key.list_column or match.rule.valid_between:
        return match.orphans(rows)
    rows, columns = match.in_types_of(first, match.needing_parent(rows))
    return first.held_lookup.united([each.held_lookup for each in others]).lacking(rows, columns)


def _count_nulls(match: Match, rows: Frame) -> int | None:
    return None if match.nulls == "fail" else tables.height(match.with_null_keys(rows))


def _in_memory(rows: Frame, matches: Sequence[Match]) -> list[Scan]:
    child, scans = matches[0].child, []
    total = tables.height(rows) if matches[0].rule.where is not None or child.members else child.adapter.height()
    for match in matches:
        found = collect(_orphans(match, rows).to_native(), child.adapter.height())
        keys = pl.DataFrame([found[name] for name in match.key.columns_read])
        scans.append(Scan(total, _count_nulls(match, rows), found.height, wrap(found), is_held=True, keys=keys))
    return scans


def _test_then_fetch(rows: Frame, matches: Sequence[Match]) -> list[Scan]:
    """Test for orphans first, and fetch them only if there are any. File statistics can often answer that test."""
    unnumbered = selected_rows(matches, numbered=False)
    total, in_range = tables.height(unnumbered), _in_range(unnumbered, matches)
    tested = [match for match in matches if match not in in_range]
    # A query on a single file uses only one core, so several run at once.
    may_have_orphans = a_few_at_once(partial(_may_have_orphans, rows=unnumbered), tested)
    queries = {match: _orphans(match, rows) for match in compress(tested, may_have_orphans)}
    held, no_rows, scans = _fetch_by_number(queries) if queries else {}, wrap(rows.to_native().clear()), []
    for match in matches:
        found = held.get(match, no_rows)
        orphans = queries[match] if found is None else found
        count = tables.height(orphans) if match in queries else 0
        nulls = 0 if match in in_range else _count_nulls(match, unnumbered)
        scans.append(Scan(total, nulls, count, orphans, is_held=found is not None))
    return scans


def _may_have_orphans(match: Match, rows: Frame) -> bool:
    # The test would fetch the keys of a large parent once more.
    if not all(parent.is_held for parent in match.parents):
        return True
    return not tables.is_empty(_orphans(match, rows).select(match.key.columns[0]))


def _in_range(rows: Frame, matches: Sequence[Match]) -> Collection[Match]:
    """Return the matches that one shared query proves clean. Separate queries would each read every file's footer."""
    tests = {match: test for match in matches if (test := _out_of_range(match)) is not None}
    if len(tests) < 2:
        return ()
    flags = [test.alias(match.orphan_flag) for match, test in tests.items()]
    suspects = tables.fetch(rows.filter(reduce(or_, tests.values())).select(flags).head(_MOST_SUSPECTS))
    return [match for match in tests if suspects.height < _MOST_SUSPECTS and not suspects[match.orphan_flag].any()]


def _out_of_range(match: Match) -> nw.Expr | None:
    """If the parent's keys have no gaps, return a test that is true for every orphan and null key."""
    parent, dtype = match.parents[0], match.key.types[0]
    fits = not (match.key.list_column or parent.time) and dtype.is_integer() and parent.from_child[0].is_identity
    if not (fits and parent.is_held and (bounds := parent.held_lookup.gapless)):
        return None
    key = nw.col(match.key.columns[0])
    return (key < nw.lit(bounds[0], dtype)) | (key > nw.lit(bounds[1], dtype)) | key.is_null()


def _fetch_by_number(queries: dict[Match, Frame]) -> dict[Match, Frame | None]:
    """Read the orphans' keys and row numbers, then their whole rows for all checks at once. None means too many."""
    parts = [part for match in queries for part in match.rule.child_parts]
    table: pl.LazyFrame = next(iter(queries)).child.open(parts, numbered=False).to_native()
    no_rows = table.clear().with_row_index(ROW).collect()
    room, batches = MOST_CELLS_HELD // no_rows.width, [no_rows]
    suspects = {
        match: _compact(query.to_native().select(ROW, *match.key.columns_read).head(room + 1).collect())
        for match, query in queries.items()
    }
    if numbers := [each[ROW] for each in suspects.values() if 0 < each.height <= room]:
        wanted = pl.concat(numbers).sort()
        # Number the rows after the slice, so that the slice can skip whole files.
        rows = table.slice(wanted[0] - 1, wanted[-1] - wanted[0] + 1).with_row_index(ROW, offset=wanted[0])
        for_each_batch(rows.filter(pl.col(ROW).is_in(wanted.implode())), lambda batch: batches.append(_compact(batch)))
    whole = pl.concat(batches, rechunk=True)

    def rows_of(keys: pl.DataFrame) -> Frame | None:
        found = whole.filter(whole[ROW].is_in(keys[ROW].implode())) if keys.height else no_rows
        # The keys differ if the query gave its rows in another order the second time.
        return wrap(found) if keys.is_empty() or found.select(keys.columns).equals(keys) else None

    return {match: rows_of(keys) for match, keys in suspects.items()}


def _in_one_pass(rows: Frame, matches: Sequence[Match]) -> list[Scan]:
    """Flag the rows for all checks at once."""
    query: pl.LazyFrame = reduce(lambda flagged, match: match.flag(flagged, rows), matches, rows).to_native()
    child, tally = matches[0].child, _Tally(query, matches)
    if child.may_be_malformed:
        for_each_batch(query, tally.count_and_hold, every_column=True)
    elif child.own_files and child.own_files.files.has_rows_on_lines():
        _keys_then_lines(query, matches, tally, child.own_files.files)
    else:
        # Read only keys until an orphan appears, and then start again with whole rows.
        for_each_large_batch(query.select(tally.flags), tally.count)
        if tally.orphans:
            tally.counts.clear()
            for_each_batch(query, tally.count_and_hold)
    held, counts, scans = tally.held(), tally.counts, []
    for match in matches:
        if held is None:
            orphans = _orphans(match, rows) if counts[match.orphan_flag] else rows.head(0)
        else:
            orphans = wrap(held).filter(nw.col(match.orphan_flag)).select(rows.columns)
        nulls = None if match.nulls == "fail" else counts[match.null_flag]
        scans.append(Scan(counts[_ALL_ROWS], nulls, counts[match.orphan_flag], orphans, is_held=held is not None))
    return scans


class _Tally:
    """Counts the flags in batches of rows, and holds the orphans while there is room."""

    def __init__(self, query: pl.LazyFrame, matches: Sequence[Match]) -> None:
        self._orphan_flags = [match.orphan_flag for match in matches]
        self.flags = [*self._orphan_flags, *(match.null_flag for match in matches if match.nulls != "fail")]
        self.counts: Counter[str] = Counter()
        self.batches: list[pl.DataFrame] = []
        self.no_rows = query.clear().collect()

    @property
    def orphans(self) -> int:
        return sum(self.counts[flag] for flag in self._orphan_flags)

    @property
    def _has_room(self) -> bool:
        return self.orphans <= MOST_CELLS_HELD // self.no_rows.width

    def count(self, batch: pl.DataFrame) -> bool:
        """Return whether an orphan has shown. As a callback, this therefore ends the scan at the first one."""
        self.counts.update({_ALL_ROWS: batch.height} | {flag: int(batch[flag].sum()) for flag in self.flags})
        return self.orphans > 0

    def count_and_hold(self, batch: pl.DataFrame) -> None:
        if self.count(batch) and self._has_room:
            self.batches.append(_compact(batch.filter(reduce(or_, (batch[flag] for flag in self._orphan_flags)))))

    def held(self) -> pl.DataFrame | None:
        """Return the orphans of all checks, or None if there are too many."""
        return pl.concat(self.batches or [self.no_rows], rechunk=True) if self._has_room else None


def _keys_then_lines(query: pl.LazyFrame, matches: Sequence[Match], tally: _Tally, files: FileSet) -> None:
    """Parse only the keys of a CSV table, and then the other cells of only its orphans."""
    names = [safe_name(place) for place in range(len(matches[0].child.adapter.columns))]
    keys = list(dict.fromkeys(name for match in matches for name in match.key.columns_read if name in names))
    others = [name for name in names if name not in keys]
    for_each_large_batch(query.drop(others), tally.count_and_hold)
    if tally.orphans and (found := tally.held()) is not None:
        found = found.sort(ROW)
        whole = files.rows_at(found[ROW] - 1)
        whole.columns = names
        if not whole.select(keys).equals(found.select(keys)):
            raise ValueError("its files changed while they were read")
        tally.batches = [found.hstack(whole.select(others).get_columns())]


def _compact(rows: pl.DataFrame) -> pl.DataFrame:
    """Copy the rows. Filtered text still points into its batch's buffers, which would keep every batch in memory."""
    if rows.is_empty() or pl.Object in rows.dtypes:
        return rows
    return pl.DataFrame.deserialize(rows.serialize())


# In the child's own engine: DuckDB, Spark, or the database behind Ibis.


def _lookup_in_engine(parent: Parent, rows: Frame, columns: Sequence[str]) -> Lookup:
    """Return a join with the parent. If the parent is on another engine, send its keys to the child's engine."""
    child = adapter_of(rows)
    if not child.can_join(adapter_of(parent.rows)):
        return adapter_of(child.take_in(parent.lookup_in_memory(rows, columns).rows)).lookup(parent.converted)
    return adapter_of(parent.keys_in_engine.drop(*parent.written)).lookup(parent.converted)


def _scan_in_engine(matches: Sequence[Match]) -> list[Scan]:
    rows, unnumbered = selected_rows(matches), selected_rows(matches, numbered=False)
    searches = [partial(_search, match, rows, unnumbered) for match in matches]
    # The parents' keys are needed afterwards, to find duplicates.
    parents = [partial(getattr, parent, "is_held") for match in matches for parent in match.parents]
    total, *found = adapter_of(rows).run_all([partial(tables.height, unnumbered), *searches, *parents])
    return [replace(each, rows=total) for each in found[: len(matches)]]


def _search(match: Match, rows: Frame, unnumbered: Frame) -> Scan:
    """Return a check's scan, without the number of rows."""
    query, room = tables.as_compared(match.orphans(rows), match.key.columns), MOST_CELLS_HELD // len(rows.columns)
    pinned = adapter_of(query).pin(most_rows=room)
    orphans = query if pinned is None else pinned
    keys = None
    if match.is_plain and match.key.compares_exactly:
        first = tables.fetch(orphans.select(match.key.columns).head(_MOST_KEYS_FETCHED + 1))
        keys = first if first.height <= _MOST_KEYS_FETCHED else None
    count = tables.height(orphans) if keys is None else keys.height
    if pinned is None and count <= room:
        orphans = tables.pin(query) if count else rows.head(0)
    nulls = None if match.nulls == "fail" else tables.height(match.with_null_keys(unnumbered))
    return Scan(0, nulls, count, orphans, is_held=count <= room, keys=keys)


_IN_POLARS = Executor(is_local=True, lookup=Parent.lookup_in_memory, scan=_scan_in_polars)
_IN_ENGINE = Executor(is_local=False, lookup=_lookup_in_engine, scan=_scan_in_engine)


# The keys of earlier runs.


def arrived(match: Match, earlier_keys: Sequence[str]) -> frozenset[str]:
    """Return the `earlier_keys` that are now in a parent. Each key is a JSON list."""
    key, match = match.key, replace(match, executor=_IN_POLARS)
    types = tables.fetch(key.references(key.rows.select(key.columns).head(0))).dtypes
    parts = zip(*map(json.loads, earlier_keys), strict=True)
    columns = [_typed(values, dtype).alias(name) for values, dtype, name in zip(parts, types, key.columns, strict=True)]
    lacking = wrap(pl.DataFrame(columns).with_columns(pl.Series(_TEXT, earlier_keys)))
    for parent in match.original_parents:
        lacking, names = match.in_types_of(parent, lacking)
        lacking = parent.lookup_in_memory(lacking, names).lacking(lacking, names)
    return frozenset(earlier_keys).difference(tables.fetch(lacking.select(_TEXT)).to_series())


def _typed(values: Sequence[object], dtype: pl.DataType) -> pl.Series:
    """Cast stored values to the column's type. A value that no longer fits becomes null, and so matches nothing."""
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if isinstance(dtype, pl.Datetime):
        return text.str.to_datetime(strict=False).cast(dtype)
    if dtype == pl.Binary:
        return text.str.replace_all("-", "").str.decode("hex", strict=False)
    return (
        text.str.strip_suffix(".0").cast(dtype, strict=False) if dtype.is_integer() else text.cast(dtype, strict=False)
    )

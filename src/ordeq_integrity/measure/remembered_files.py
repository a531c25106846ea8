"""Skips the child's files that an earlier run found clean. After any doubt or error, it scans all files.

A clean file stays clean while it is unchanged, the rule is the same and the parents have lost no key. Every run reads a
file that has an orphan, so a result that depends on the time or on accepted keys is never cached.
"""

import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from decimal import MAX_PREC, localcontext
from itertools import accumulate
from typing import Any

import polars as pl
from msgspec import Struct

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure import tables
from ordeq_integrity.measure.clean_files import (
    CleanFile,
    CleanFiles,
    CleanFilesCache,
    LoadedFiles,
    columns_in,
    keys_not_in,
    rule_signature,
)
from ordeq_integrity.measure.frame import ROW, Frame, wrap
from ordeq_integrity.measure.match import Match, Scan, scan_child, with_null_where
from ordeq_integrity.measure.polars_unstable import for_each_batch, pinned_schema
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.records import replace

# Storing more parent keys than this saves time only if a later run can skip more rows than that.
_FEW_KEYS = 100_000
# Checking partitions of up to this many rows again is faster than caching them, which opens every file of the table.
_FEW_ROWS = 1_000_000


class _Recalled(Struct, frozen=True):
    """What one check's cache holds before the scan."""

    cache: CleanFilesCache
    signature: str
    # The files that need not be read, with the parents as they are now.
    clean: CleanFiles
    # The keys of `clean.keys_id`, unless the cache has them already.
    new_keys: list[pl.DataFrame] | None = None
    # The files in the cache, if all else in it is up to date.
    stored_files: Mapping[str, CleanFile] | None = None

    def remember(self, files: Mapping[str, CleanFile]) -> None:
        if files and files != self.stored_files:
            self.cache.write(self.signature, replace(self.clean, files=files), self.new_keys)


def scan(matches: Sequence[Match]) -> list[Scan]:
    """Return the same as `scan_child`, but use and update the cache of each check that has one."""
    if (listed := matches[0].child.own_files) is None:
        return scan_child(matches)
    recalled: dict[Match, _Recalled] = {}
    for match in matches:
        with ignoring_errors():
            if found := _recall(match, listed):
                recalled[match] = found
    scans: dict[Match, Scan] = {}
    if later := {match: each for match, each in recalled.items() if each.clean.files}:
        with ignoring_errors():
            scans |= _scan_changed_files(later, listed)
    if rest := [match for match in matches if match not in scans]:
        scans |= zip(rest, scan_child(rest), strict=True)
        if first := {m: recalled[m] for m in rest if m in recalled and _is_worth_caching(m, scans[m], listed)}:
            with ignoring_errors():
                scans |= _with_other_files(first, listed, list(listed.files.versions), scans)
    return [scans[match] for match in matches]


def _is_worth_caching(match: Match, scan: Scan, listed: LoadedFiles) -> bool:
    if match.rule.where is not None and scan.rows <= _FEW_ROWS:
        path = next(iter(listed.files.versions), "")
        if all(f"/{name}=" in path for name in columns_in(match.rule.where)):
            return False
    keys = sum(tables.height(parent.keys) for parent in match.parents)
    # A single file is read again whenever it gains a row, so its cache rarely saves anything.
    rows_saved = scan.rows if len(listed.files.versions) > 1 else 0
    return scan.is_held and keys <= max(rows_saved, _FEW_KEYS)


def _recall(match: Match, listed: LoadedFiles) -> _Recalled | None:
    """Find the files that are still clean, for parents that are unchanged, have grown at the end, or neither."""
    if (cache := match.check.memory) is None or (signature := _signature(match, listed)) is None:
        return None
    stored, version = cache.read(signature), _settled_version_of_parents(match.check)
    keys = [parent.keys.drop(parent.written).to_native().collect(engine="in-memory") for parent in match.parents]
    anew = CleanFiles({}, os.urandom(12).hex(), [each.clear() for each in keys], version)
    if stored is None:
        return _Recalled(cache, signature, anew, new_keys=keys)
    now = listed.files.versions
    clean = replace(stored, files={path: file for path, file in stored.files.items() if file.version == now.get(path)})
    if version is not None and version == stored.parents_version:
        return _Recalled(cache, signature, clean, stored_files=stored.files)
    if (first := cache.read_keys(stored.keys_id)) is None:
        return _Recalled(cache, signature, anew, new_keys=keys)
    added = _added_at_the_end(first, keys)
    if added and not _any_lost(stored.added_keys, added):
        is_current = version == stored.parents_version and all(map(pl.DataFrame.equals, stored.added_keys, added))
        clean = replace(clean, added_keys=added, parents_version=version)
        return _Recalled(cache, signature, clean, stored_files=stored.files if is_current else None)
    if _any_lost(list(map(pl.DataFrame.vstack, first, stored.added_keys)), keys):
        return _Recalled(cache, signature, anew, new_keys=keys)
    return _Recalled(cache, signature, replace(anew, files=clean.files), new_keys=keys)


def _added_at_the_end(first: list[pl.DataFrame], keys: list[pl.DataFrame]) -> list[pl.DataFrame] | None:
    """Return each parent's other keys, if it still starts with the `first` ones, and has grown by a tenth at most."""
    pairs = list(zip(first, keys, strict=True))
    if all(new.height <= old.height * 1.1 and old.equals(new.head(old.height)) for old, new in pairs):
        return [new[old.height :] for old, new in pairs]
    return None


def _any_lost(earlier: list[pl.DataFrame], keys: list[pl.DataFrame]) -> bool:
    return any(keys_not_in(old, new).height for old, new in zip(earlier, keys, strict=True))


def _settled_version_of_parents(check: Check) -> str | None:
    """Call this after the keys are read. It returns None if they may be those of another version."""
    files = [listed.files for parent in check.parents if (listed := parent.own_files)]
    is_settled = all(each.settled(list(each.versions)) == each.versions.keys() for each in files)
    return check.parents_version() if is_settled else None


def _signature(match: Match, listed: LoadedFiles) -> str | None:
    """Return what a file's result depends on, apart from the file and the parents' keys. Return None if unsure."""
    rule, parents = match.rule, match.parents
    if rule.bounds_children or match.lost_parents or not all(parent.is_held for parent in parents):
        return None
    if rule.measure and (match.child.measure_fault or _amount(match) is None):
        return None
    if (declared := rule_signature(rule, match.check.declared)) is None:
        return None
    types = [(parent.from_child, parent.time, parent.keys.collect_schema()) for parent in parents]
    return repr(
        (
            listed.loaded_by,
            pinned_schema(listed.frame),
            declared,
            match.key.labels,
            match.key.at_type,
            types,
        )
    )


def _scan_changed_files(recalled: Mapping[Match, _Recalled], listed: LoadedFiles) -> dict[Match, Scan]:
    """Scan, once for all the checks, every file that any of them has to read."""
    paths = [path for path in listed.files.versions if any(path not in each.clean.files for each in recalled.values())]
    part = _source_of(next(iter(recalled)), listed, paths)
    on_part = {_on(part, match): match for match in recalled}
    scans = dict(zip(on_part, scan_child(list(on_part)), strict=True))
    whole = _with_other_files({new: recalled[old] for new, old in on_part.items()}, listed, paths, scans)
    return {old: whole[new] for new, old in on_part.items()}


def _source_of(match: Match, listed: LoadedFiles, paths: Sequence[str]) -> Source:
    schema = pinned_schema(listed.frame)
    frame = listed.files.scan(paths) if paths else pl.LazyFrame(schema=schema)
    if pinned_schema(frame) != schema:
        raise ValueError("these files have other columns than the table")
    return Source(match.child.name, frame, from_table=match.child.from_table)


def _on(part: Source, match: Match) -> Match:
    """Return the same check on a part of its child. It keeps the types that were chosen for the whole."""
    key = replace(match.key, source=part, rows=part.open(match.rule.child_parts, match.rule.where))
    return replace(match, check=replace(match.check, child=part), key=key)


def _with_other_files(
    recalled: Mapping[Match, _Recalled], listed: LoadedFiles, paths: Sequence[str], scans: Mapping[Match, Scan]
) -> dict[Match, Scan]:
    """Given scans of the files in `paths`, cache the clean ones, and return scans of the whole table."""
    first, versions = next(iter(recalled)), listed.files.versions
    sizes = listed.files.rows_in(paths)
    # Rows are numbered from 1, so each file's last row has this number.
    ends = list(accumulate(sizes))
    rows = sizes if first.rule.where is None else _by_file(first.key.rows, ends)
    settled = listed.files.settled(paths)
    if scans[first].where_nulls:
        # Every run must count those rows, so their files are not cached.
        where_nulls = _by_file(with_null_where(first, numbered=True), ends)
        settled -= {path for path, count in zip(paths, where_nulls, strict=True) if count}
    whole = {}
    for match, known in recalled.items():
        part, zeros = scans[match], [0] * len(paths)
        if not part.is_held or part.rows != sum(rows):
            raise ValueError("the scan cannot be divided among the files")
        nulls = _by_file(match.with_null_keys(match.key.rows), ends) if part.nulls else zeros
        totals = _by_file(match.key.rows, ends, _amount(match)) if match.rule.measure else zeros
        read = {
            path: CleanFile(versions[path], *values)
            for path, *values in zip(paths, sizes, rows, nulls, totals, strict=True)
        }
        orphans = _by_file(part.orphans, ends) if part.orphan_count else zeros
        if part.orphan_count and match.child.native is listed.frame and not listed.files.confirms_order():
            _require_orphans_in(
                [path for path, count in zip(paths, orphans, strict=True) if count], match, part, listed
            )
        new = {path: read[path] for path, count in zip(paths, orphans, strict=True) if path in settled and not count}
        clean = {path: file for path, file in known.clean.files.items() if path not in read} | new
        known.remember(clean)
        whole[match] = _whole_scan(match, part, {path: read.get(path) or clean[path] for path in versions}, paths)
    return whole


def _require_orphans_in(paths: Sequence[str], match: Match, whole: Scan, listed: LoadedFiles) -> None:
    """Raise unless these files have all the orphans, which shows that the other files are clean."""
    (scan,) = scan_child([_on(_source_of(match, listed, paths), match)])
    if scan.orphan_count != whole.orphan_count:
        raise ValueError("the frame has the files in another order")


def _whole_scan(match: Match, part: Scan, files: Mapping[str, CleanFile], paths: Sequence[str]) -> Scan:
    """Extend `part`, a scan of the files in `paths`, to the whole table. `files` has every file's counts, in order."""
    orphans = part.orphans
    if part.orphan_count and len(paths) < len(files):
        ends_in_table = dict(zip(files, accumulate(file.all_rows for file in files.values()), strict=True))
        ends = list(accumulate(files[path].all_rows for path in paths))
        skipped = [ends_in_table[path] - end for path, end in zip(paths, ends, strict=True)]
        found: pl.DataFrame = orphans.to_native().collect()
        numbers = found[ROW]
        in_file = pl.Series(ends, dtype=numbers.dtype).search_sorted(numbers, "left")
        orphans = wrap(found.with_columns(numbers + pl.Series(skipped, dtype=numbers.dtype).gather(in_file)))
    return replace(
        part,
        rows=sum(file.rows for file in files.values()),
        nulls=None if part.nulls is None else sum(file.nulls for file in files.values()),
        orphans=orphans,
        rows_scanned=part.rows,
        total_measure=_exact_sum([file.measure for file in files.values()]) if match.rule.measure else None,
    )


def _amount(match: Match) -> pl.Expr | None:
    """Return the `measure` column in a type that can be summed. Text gives None: its format depends on all files."""
    name = match.child.column(match.rule.measure or "")
    dtype, amount = match.key.rows.to_native().collect_schema()[name], pl.col(name)
    if dtype.is_float():
        return amount.cast(pl.Float64).fill_nan(None)
    if dtype.is_decimal():
        return amount
    return amount.cast(pl.Int128) if dtype.is_integer() and dtype not in (pl.Int128, pl.UInt128) else None


def _by_file(rows: Frame, ends: Sequence[int], amount: pl.Expr | None = None) -> list[Any]:
    """Count each file's rows, or add up their amounts."""
    parts: list[list[Any]] = [[] for _ in ends]

    def add(batch: pl.DataFrame) -> None:
        numbers: Any = batch[ROW]
        for file in range(bisect_left(ends, numbers.min()), bisect_left(ends, numbers.max()) + 1) if len(batch) else ():
            is_in_file = (numbers > (ends[file - 1] if file else 0)) & (numbers <= ends[file])
            parts[file].append(is_in_file.sum() if amount is None else batch["amount"].filter(is_in_file).sum())

    for_each_batch(rows.to_native().select(ROW, *([] if amount is None else [amount.alias("amount")])), add)
    return list(map(_exact_sum, parts))


def _exact_sum(numbers: Sequence[Any]) -> Any:
    with localcontext(prec=MAX_PREC):
        return sum(numbers)

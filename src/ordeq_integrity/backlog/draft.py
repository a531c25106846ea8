"""One run's working copy of one table's ledger, and its row files. Only the transaction makes its changes last."""

from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from typing import Any, NamedTuple

import polars as pl

from ordeq_integrity.backlog.encoding import FILE, encoding_of
from ordeq_integrity.backlog.ledger import Cause, Entry, Readiness, RowFile, TableLedger, Writer
from ordeq_integrity.backlog.ledger_file import new_file_name
from ordeq_integrity.backlog.matching import TableUse
from ordeq_integrity.backlog.same_rows import RowVersions, SameValues, values_of
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.measure.frame import INTERNAL, Frame
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import grouped_by
from ordeq_integrity.records import replace
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder
from ordeq_integrity.store.partitions import PartitionOrder

_MAX_CACHED_ROWS = 100_000
_MAX_HASHED_ROWS = 10_000


class RowStore:
    def __init__(self, folder: ResultsFolder, run_id: str, before_writing: Callable[[], None]) -> None:
        self.folder, self._files, self._run_id, self._before_writing = folder, folder.files, run_id, before_writing
        self._written: list[str] = []
        self._cache: dict[str, pl.DataFrame] = {}

    def write(self, rows: Any, expected: int | None = None) -> RowFile:
        """Write a table of any engine, and read it back to count its rows."""
        stored, file = encoding_of(encoding_of(rows).storable()), self._new_file()
        stored.write_parquet(self._files, file)
        written = encoding_of(stored.read_parquet(self._files, [file]))
        if expected not in (None, count := written.table.height()):
            raise DeclarationError(f"{count:,} of {expected:,} rows could be read back from {self._files.locate(file)}")
        return RowFile(file=file, rows=count, layout=sha256(written.layout().encode()).hexdigest()[:12])

    def read(self, child: Source, entries: Sequence[RowFile], *, with_paths: bool = False) -> Source:
        """Read entries that have the same layout. With `with_paths`, the column FILE holds each row's path."""
        files = [entry.file for entry in entries]
        if sum(entry.rows for entry in entries) <= _MAX_CACHED_ROWS and self._cache_files(child, files):
            rows = pl.concat([self._cache[file] for file in files], rechunk=True).lazy()
            rows = rows if with_paths else rows.drop(FILE)
        else:
            rows = encoding_of(child.adapter).read_parquet(self._files, files, with_paths=with_paths)
        return Source(f"the backlog of {child.name}", rows, from_table=child.from_table)

    def _cache_files(self, child: Source, files: Sequence[str]) -> bool:
        """Cache the files, as a run reads each several times. Return False if the engine is remote, like Spark."""
        if unread := [file for file in files if file not in self._cache]:
            scan = encoding_of(child.adapter).read_parquet(self._files, unread, with_paths=True)
            if not isinstance(scan, pl.LazyFrame):
                return False
            rows = scan.collect()
            rows = rows.with_columns(entry_files(rows[FILE]).cast(pl.String)).sort(FILE, maintain_order=True)
            self._cache |= dict.fromkeys(unread, rows.clear())
            # For thousands of files, slices are much quicker than `partition_by`.
            start = 0
            for count, file in rows[FILE].rle().struct.unnest().rows():
                self._cache[file], start = rows.slice(start, count), start + count
        return True

    def write_frame(self, frame: pl.DataFrame) -> str:
        """Write a small internal table, such as a sample, and return its file name."""
        frame.write_parquet(content := BytesIO())
        self._files.write(file := self._new_file(), content.getvalue())
        return file

    def read_frame(self, file: str) -> pl.DataFrame:
        if (content := self._files.read(file)) is None:
            raise FileNotFoundError(f"{self._files.locate(file)} is missing")
        return pl.read_parquet(content)

    def delete_all_but(self, kept: set[str]) -> None:
        """Delete the other files that this store has written."""
        for file in set(self._written) - kept:
            self._files.delete(file)

    def _new_file(self) -> str:
        self._before_writing()
        self._written.append(new_file_name(self._run_id, "parquet"))
        return self._written[-1]


def by_layout(entries: Iterable[Entry]) -> list[list[Entry]]:
    return grouped_by(entries, lambda entry: entry.layout)


def entry_files(paths: pl.Series) -> pl.Series:
    """Convert the paths in the column FILE to `Entry.file`. Spark writes an entry as a folder of parts."""
    distinct = paths.unique()
    files = f"{BACKLOG}/" + distinct.str.extract(rf"(?s).*{BACKLOG}[/\\]([^/\\]+\.parquet)")
    return paths.replace_strict(distinct, files, return_dtype=pl.Categorical)


class SplitEntry(NamedTuple):
    taken: Entry | None
    rest: Entry | None


class Draft:
    def __init__(
        self,
        use: TableUse,
        before: TableLedger,
        checks: Sequence[Check],
        run: Writer,
        order: PartitionOrder,
        store: RowStore,
        *,
        later: Collection[Partition],
        other_series: Sequence[TableLedger],
        is_first_stage: bool,
    ) -> None:
        """Start a draft for this stage's checks on the table. The table may have other checks in other stages."""
        self.use, self.before, self.checks, self.run, self.order, self.store = use, before, checks, run, order, store
        # The later partitions of this series that have run, and the same table's backlogs in the other series.
        self.later, self.other_series = later, other_series
        self.is_first_stage = is_first_stage
        self.entries = {entry.file: entry for entry in before.entries}
        self.slices, self.known = before.slices, before.known
        # `loaded` is the child as it was loaded. `child` also reflects the rows that moved into or out of the
        # partition.
        self.loaded = self.child = checks[0].child
        # Both are by file. `readiness` has the entries that were checked against today's parents.
        self.readiness: dict[str, Readiness] = {}
        self.amounts: dict[str, dict[str, Decimal | None]] = {}
        # The number of today's orphans that are not owed, because the batch or the backlog has a newer version.
        self.outdated_orphans = 0
        # The entries' rows that this partition owed, and that its source no longer has.
        self.removed: list[tuple[Entry, int]] = []
        # True if the later partitions must run again, because they have not seen a change that this run makes.
        self.outdates_later_partitions = False
        self._hashes: dict[str, set[int]] = {}

    @property
    def is_dry_run(self) -> bool:
        return not self.run.outputs

    @property
    def is_newest(self) -> bool:
        return self.run.partition is not None and not self.later

    @property
    def snapshot(self) -> bool | None:
        return self.checks[0].rule.snapshot

    @cached_property
    def versions(self) -> RowVersions | None:
        """The table's `row_key` and `row_version`, or None if it has no `row_key`."""
        rule = self.checks[0].rule
        return RowVersions(self.loaded, rule.row_keys, rule.row_version) if rule.row_keys else None

    @property
    def conditions(self) -> dict[str, Any]:
        """The `where` of each check that has one, by `selected_column`."""
        return {self.selected_column(each): each.rule.where for each in self.checks if each.rule.where is not None}

    def selected_column(self, check: Check) -> str:
        return f"{INTERNAL}selected_{self.checks.index(check)}"

    def same_values(self, source: Source, stored: Source | None = None) -> SameValues:
        rule = self.checks[0].rule
        key = next((part for part in (*rule.row_keys, *rule.keys) if isinstance(part, str)), None)
        return SameValues(source, key, stored)

    def select(self, wanted: Callable[[Entry], object]) -> list[Entry]:
        """Return the wanted entries that are owed to this run's outputs. A dry run considers all entries."""
        concerned = (each for each in self.entries.values() if self.is_dry_run or self.run.shares_outputs(each))
        return list(filter(wanted, concerned))

    def is_superseded(self, entry: Entry) -> bool:
        """Return True if an earlier run of this partition made the entry. This run's new entries will replace it."""
        is_earlier = entry.state == "owed" and entry.run_id != self.run.run_id
        return is_earlier and entry.involves(self.run.partition) and not self.is_dry_run

    def is_earlier(self, entry: Entry) -> bool:
        """Return True if the entry's partition comes before this run's."""
        return entry.position < self.order.own.position

    def check_for(self, cause: Cause) -> Check | None:
        return next((check for check in self.checks if check.declared.name == cause.check), None)

    def checks_for(self, entry: Entry) -> list[Check]:
        return list(dict.fromkeys(filter(None, map(self.check_for, entry.causes))))

    def outputs_that_ran(self, partition: str | None) -> set[str]:
        """Return this run's outputs that have loaded the partition since it has had entries."""
        return self._outputs_by_partition.get(partition, set()) & self.run.outputs

    @cached_property
    def _outputs_by_partition(self) -> dict[str | None, set[str]]:
        found: dict[str | None, set[str]] = {}
        for each in self.before.slices:
            found.setdefault(each.partition, set()).update(each.outputs)
        return found

    def read(self, entries: Sequence[Entry], *, with_paths: bool = False) -> Source:
        return self.store.read(self.loaded, entries, with_paths=with_paths)

    def have_no_row_in_common(self, entry: Entry, other: Entry) -> bool:
        """A quick test for small entries, because each pair of them is compared. False may also mean "not known"."""
        if entry.layout != other.layout or max(entry.rows, other.rows) > _MAX_HASHED_ROWS:
            return False
        return self._hashes_of(entry).isdisjoint(self._hashes_of(other))

    def _hashes_of(self, entry: Entry) -> set[int]:
        """Hash each row's `row_key`, or else all its values."""
        if entry.file not in self._hashes:
            source, row_key = self.read([entry]), self.checks[0].rule.row_keys
            rows = values_of(source, row_key) if row_key and source.has(row_key) else source.adapter.fetch()
            self._hashes[entry.file] = set(rows.hash_rows())
        return self._hashes[entry.file]

    def put(self, entry: Entry) -> Entry:
        self.entries[entry.file] = entry
        return entry

    def split(self, entry: Entry, rows: Iterable[Any]) -> SplitEntry:
        """Split an entry in two. `rows` has two tables: the rows to take, and the rest."""
        taken_rows, other_rows = rows
        taken = self.store.write(taken_rows)
        if taken.rows in (0, entry.rows):
            return SplitEntry(entry, None) if taken.rows else SplitEntry(None, entry)
        rest = self.store.write(other_rows, expected=entry.rows - taken.rows)
        del self.entries[entry.file]
        return SplitEntry(self.put(entry.with_file(taken)), self.put(entry.with_file(rest)))

    def split_opened(self, entry: Entry, source: Source, rows: Iterable[Frame]) -> SplitEntry:
        return self.split(entry, (source.hand_back(each, {}) for each in rows))

    def with_counts(self, entry: Entry) -> Entry:
        """Return the entry with this run's readiness and amounts. Return the same object if they have not changed."""
        readiness = self.readiness.get(entry.file, entry.readiness)
        amounts = self.amounts.get(entry.file, entry.amounts)
        is_same = (readiness, amounts) == (entry.readiness, entry.amounts)
        return entry if is_same else replace(entry, readiness=readiness, amounts=amounts)

    @property
    def after(self) -> TableLedger:
        entries = list(map(self.with_counts, self.entries.values()))
        return replace(self.before, entries=entries, slices=self.slices, known=self.known)

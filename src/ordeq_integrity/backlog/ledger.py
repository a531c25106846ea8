"""The ledger records which rows each table owes, and which rows have moved to other partitions.

Rows are stored in files that never change. Each file has one `Entry`, whose methods are the only transitions.
`docs/development.md` shows them as a table. This module reads and writes no files, but its field names are the format
of `ledger.json`.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Literal, Self

from msgspec import Struct

from ordeq_integrity.identity.partition import Partition, position_of
from ordeq_integrity.identity.table_id import SaveMode, TableId
from ordeq_integrity.records import replace
from ordeq_integrity.text import qualified_name

EntryState = Literal["owed", "claimed", "delivered", "recalled", "replacing", "replaced"]
_NO_RUN = ""


@dataclass(frozen=True, kw_only=True)
class RowFile:
    file: str
    rows: int
    # Equal for files with the same columns and types, which can be read together.
    layout: str


class Cause(Struct, frozen=True, kw_only=True):
    """A check that an entry's rows failed."""

    check: str
    module: str | None
    # The key's columns, used to recognise a renamed check. Empty in a ledger of version 1.
    on: tuple[str, ...]
    is_pending: bool = False
    # True if the parent row exists, but was itself set aside.
    follows_parent: bool = False
    # True if the check gave the rows its unknown key, so that the join kept them.
    has_unknown_key: bool = False
    # True if their key is null, so that no parent can arrive.
    has_null_key: bool = False

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.module, self.check)


class Readiness(Struct, frozen=True, kw_only=True):
    """What the last run found when it looked for the parents of an entry's rows."""

    ready_rows: int = 0
    # Pending rows that are past their grace period, and a few of their keys as text.
    overdue_rows: int = 0
    overdue_keys: tuple[tuple[str, ...], ...] = ()
    # Whether a check replays these rows and, if so, why the ready rows could not be replayed.
    has_replay: bool = False
    obstacle: str | None = None


class Writer(Struct, frozen=True):
    """The run that changes a table's entries, and the outputs that it makes from that table."""

    run_id: str
    partition: Partition | None
    outputs: frozenset[str]
    # True if all of these outputs merge.
    merges: bool
    # True if the run appends to an output, so that later partitions should not have to run again. False if one of
    # these outputs merges, because they must then run again in any case.
    appends: bool

    def shares_outputs(self, entry: "Entry | PartitionSample") -> bool:
        return not self.outputs.isdisjoint(entry.outputs)

    def covers(self, entry: "Entry") -> bool:
        """Return True if the run writes every output that lacks the entry's rows."""
        return self.outputs.issuperset(entry.outputs)


@dataclass(frozen=True, kw_only=True)
class Entry(RowFile):
    """Rows that one partition loaded, and that its outputs lack."""

    state: EntryState = "owed"
    partition: Partition | None
    # The id of the partition's first run, or of the run itself if it named no partition. Ids sort by time.
    order: str
    # When the rows were first owed.
    since: datetime
    # The run that set the current state.
    run_id: str
    # The partition that received these rows, or that has newer versions of them.
    target: Partition | None = None
    causes: tuple[Cause, ...]
    # Keys of `TableLedger.outputs`.
    outputs: tuple[str, ...]
    # False for rows that the nodes did receive: as pending, or with the unknown key.
    is_set_aside: bool
    # True only if the partition's last run succeeded, so that its outputs certainly lack these rows.
    is_confirmed: bool = False
    # True if a rerun of the partition must omit these rows after they are replaced.
    is_kept_if_replaced: bool = True
    # True if later partitions had run before these rows were owed. Those may have newer versions of them.
    is_late: bool = False
    # Any run may recompute these two, so a change to them is not a conflict. `amounts` has each `measure` column's sum.
    amounts: dict[str, Decimal | None] = field(default_factory=dict, compare=False)
    readiness: Readiness = field(default=Readiness(), compare=False)

    @property
    def is_open(self) -> bool:
        """True if the totals may still lack these rows."""
        return self.state not in ("delivered", "replaced")

    @property
    def is_in_totals(self) -> bool:
        """True if the totals have these rows, under an unknown member."""
        return all(cause.has_unknown_key for cause in self.causes)

    @property
    def awaited(self) -> tuple[Cause, ...]:
        """The checks whose parent must arrive first. A row that was set aside can be delivered with an unknown key."""
        return tuple(cause for cause in self.causes if not (self.is_set_aside and cause.has_unknown_key))

    @property
    def is_replayed(self) -> bool:
        """True if every run of the target gets these rows."""
        return self.state in ("claimed", "delivered")

    @property
    def owed_by(self) -> Partition | None:
        return self.target if self.state == "claimed" else self.partition

    @property
    def position(self) -> str:
        return position_of(self.partition, self.order)

    def involves(self, partition: str | None) -> bool:
        return partition is not None and partition in (self.partition, self.target)

    def with_file(self, rows: RowFile) -> Self:
        return replace(self, **vars(rows), amounts={})

    # Transitions before the nodes run. Each is safe whether or not the run then saves its outputs.

    def reopen(self) -> Self:
        """Record that the rows' own partition is running again."""
        return replace(self, is_confirmed=False)

    def claim(self, run: Writer) -> Self:
        """Record that the run replays these rows."""
        assert self.is_confirmed
        claimed = self._move(("owed",), "claimed", run.run_id, run.partition)
        return replace(claimed, outputs=tuple(sorted(run.outputs)))

    def recall(self, run: Writer) -> Self:
        """Send replayed rows back. Their own partition cannot run until the target has run without them."""
        return self._move(("claimed", "delivered"), "recalled", run.run_id, self.target)

    def start_replacing(self, run: Writer, *, is_kept: bool) -> Self:
        """Record that the run has newer versions of these rows."""
        before: tuple[EntryState, ...] = ("owed", "claimed", "delivered", "replacing", "replaced")
        return replace(self._move(before, "replacing", run.run_id, run.partition), is_kept_if_replaced=is_kept)

    def replace_by(self, newer: "Entry") -> Self:
        """Record that another entry has newer versions of these rows."""
        return self._move(("owed",), "replaced", newer.run_id, newer.partition)

    def undo_replacing(self) -> Self:
        """Record that the target is running again. The rows become owed again, unless it still has newer versions."""
        return self._move(("replacing", "replaced"), "replacing", _NO_RUN, self.target)

    # Transitions after the run has succeeded.

    def commit(self, run: Writer) -> Self | None:
        """Return the entry's state after the run, or None if the entry is no longer needed."""
        is_own = self.run_id == run.run_id
        if self.state == "owed":
            if is_own:
                return replace(self, is_confirmed=True)
            # A rerun has new entries for the rows that its outputs still lack.
            return self.without_outputs(run.outputs) if self.involves(run.partition) else self
        is_target = is_own or (run.partition is not None and self.target == run.partition)
        return self._commit_in_target(is_own) if is_target and run.covers(self) else self

    def _commit_in_target(self, is_own: bool) -> Self | None:
        match self.state:
            case "claimed":
                return replace(self, state="delivered", readiness=Readiness())
            case "recalled":
                return replace(self, state="owed", target=None, is_confirmed=False)
            case "replacing" if is_own:
                return replace(self, state="replaced", readiness=Readiness()) if self.is_kept_if_replaced else None
            case "replacing":
                # An earlier run of the target had newer versions, but this run does not.
                return replace(self, state="owed", target=None)
            case _:
                return self

    # Transitions by the `backlog --drop` command.

    def drop(self) -> Self | None:
        """Drop the rows. Claimed rows may be in the target's outputs, so their own partition still omits them."""
        return replace(self, state="delivered") if self.state == "claimed" else None

    def without_outputs(self, outputs: Collection[str]) -> Self | None:
        left = tuple(name for name in self.outputs if name not in outputs)
        return replace(self, outputs=left) if left else None

    def _move(self, before: tuple[EntryState, ...], after: EntryState, run_id: str, target: Partition | None) -> Self:
        assert self.state in before, f"{self.state} rows cannot become {after}"
        return replace(self, state=after, run_id=run_id, target=target)


class OutputRecord(Struct, frozen=True, kw_only=True):
    """An output that receives a table's rows."""

    table: TableId
    mode: SaveMode
    # The names of the same run's outputs that a rerun would append to again.
    appending: tuple[str, ...] = ()


class PartitionSample(Struct, frozen=True, kw_only=True):
    """A sample of the rows that a partition last loaded for these outputs. Kept while the partition has entries."""

    partition: Partition
    order: str
    outputs: tuple[str, ...]
    # None if the next run may load any rows: the last run had no rows or no entries, or `--drop` allowed new data.
    file: str | None
    # How many rows it loaded. Version 0.3 did not count them.
    rows: int | None = None


class KnownRows(Struct, frozen=True, kw_only=True):
    """The orphan rows that a partition had under a check with `known=`."""

    partition: Partition | None
    order: str
    on: tuple[str, ...]
    file: str


class Archive(Struct, frozen=True, kw_only=True):
    """A file of closed entries, which only a rerun needs."""

    file: str
    partitions: tuple[Partition, ...]


class TableLedger(Struct, frozen=True, kw_only=True):
    """What one table owes in one series. Series share nothing."""

    table: TableId
    # The checks on it, as `module:name`.
    checks: tuple[str, ...] = ()
    series: str = ""
    outputs: dict[str, OutputRecord] = {}
    entries: list[Entry] = []
    # The samples. The stored name is `slices`.
    slices: list[PartitionSample] = []
    known: list[KnownRows] = []
    archives: list[Archive] = []

    @property
    def files(self) -> set[str]:
        records: list[Entry | PartitionSample | KnownRows | Archive] = [
            *self.entries,
            *self.slices,
            *self.known,
            *self.archives,
        ]
        return {record.file for record in records if record.file}

    @property
    def outputs_with_rows(self) -> dict[str, OutputRecord]:
        """The outputs that lack rows, or whose rows have moved. An archive may hold rows of any output."""
        names = {name for entry in self.entries for name in entry.outputs}
        return {name: output for name, output in self.outputs.items() if name in names or self.archives}

    def appending(self, outputs: Iterable[str]) -> list[str]:
        """Return the outputs that make a rerun unsafe. A ledger of version 1 has no modes, so all its outputs count."""
        found: set[str] = set()
        for name in outputs:
            found.update(self.outputs[name].appending if name in self.outputs else [name])
        return sorted(found)

    def merging(self, outputs: Iterable[str]) -> list[str]:
        return sorted(name for name in outputs if name in self.outputs and self.outputs[name].mode == "merge")

    def with_entries(self, entries: Iterable[Entry | None]) -> Self:
        """Replace the entries, and remove the samples of partitions that no longer have any."""
        kept = [entry for entry in entries if entry]
        partitions = {name for entry in kept for name in (entry.partition, entry.target)}
        partitions.update(name for archive in self.archives for name in archive.partitions)
        return replace(self, entries=kept, slices=[each for each in self.slices if each.partition in partitions])

    def commit(self, run: Writer) -> Self:
        return self.with_entries(entry.commit(run) for entry in self.entries)


class Ledger(Struct, frozen=True, kw_only=True):
    tables: list[TableLedger] = []
    # The id of the last run that deleted abandoned files.
    swept_by: str = ""

    @property
    def files(self) -> set[str]:
        return {file for table in self.tables for file in table.files}

    def with_tables(self, tables: Iterable[TableLedger]) -> Self:
        return replace(self, tables=[table for table in tables if table.files])

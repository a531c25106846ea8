"""The partitions that pipelines have run, their order within each series, and which of them have failed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from msgspec import Struct

from ordeq_integrity.identity.partition import Partition, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.files import Files
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.partition_record import Failure, Loss, PartitionRecord
from ordeq_integrity.store.run_index import PartitionTable, RunIndex, read_index, update_index


class PartitionOrder(Struct, frozen=True, dict=True):
    """A run's partition among the others of its series, as they were when the run began."""

    own: PartitionRecord
    _table: PartitionTable
    _files: Files

    def later(self, outputs: Sequence[TableId]) -> list[Partition]:
        """Return the later partitions that have run for any of these outputs. The newest partition has none."""
        return [each.name for each in self._later if each.name and _has_any(outputs, _tables_of_any_run(each))]

    def last_to_rerun(self, outputs: Sequence[TableId]) -> str:
        """Return the highest position of the other partitions that a run of an earlier one has left to run again."""
        positions = (
            partition.position
            for partition in self._others
            for failure in partition.failures
            if failure.is_from_earlier_partition and _has_any(outputs, failure.outputs)
        )
        return max(positions, default="")

    @cached_property
    def _later(self) -> list[PartitionRecord]:
        return self._table.later_than(self._files, self.own) if self.own.name else []

    @cached_property
    def _others(self) -> list[PartitionRecord]:
        series = series_of(self.own.name)
        every = self._table.in_order(self._files)
        return [each for each in every if series_of(each.name) == series and each.name != self.own.name]


def _tables_of_any_run(partition: PartitionRecord) -> list[TableId]:
    return [*partition.tables, *(table for failure in partition.failures for table in failure.outputs)]


def _has_any(outputs: Sequence[TableId], stored: Iterable[TableId]) -> bool:
    return any(output.may_be(table) for table in stored for output in outputs)


def list_partitions(folder: ResultsFolder) -> list[PartitionRecord]:
    """Return the partitions in the order of their first runs. The one named None stands for all runs without one."""
    return read_index(folder).partitions.in_order(folder.files)


def clear_failures(folder: ResultsFolder, name: str | None, *, keep_own_runs: bool = False) -> list[Failure]:
    """Remove a partition's failures, and return them. The partition keeps its position in the order."""
    found = read_index(folder).partitions.find(folder.files, name)
    if not (found and found.failures):
        return []
    cleared = [each for each in found.failures if not (keep_own_runs and each.is_own_run)]

    def clear(index: RunIndex) -> RunIndex:
        partition = index.partitions.find(folder.files, name) or found
        partition = replace(
            partition, failures=[each for each in partition.failures if each not in cleared], has_run=True
        )
        return replace(index, partitions=index.partitions.with_partitions(folder.files, partition))

    update_index(folder, clear)
    return cleared


def add_losses(folder: ResultsFolder, losses: Sequence[tuple[Partition | None, Loss]]) -> None:
    def add(index: RunIndex) -> RunIndex:
        changed: dict[Partition | None, PartitionRecord] = {}
        for name, loss in losses:
            # The change is made again if the store's answer was lost.
            partition = changed.get(name) or index.partitions.find(folder.files, name)
            if partition and loss not in partition.losses:
                changed[name] = replace(partition, losses=[*partition.losses, loss])
        return replace(index, partitions=index.partitions.with_partitions(folder.files, *changed.values()))

    update_index(folder, add)


def clear_stored_orphans(folder: ResultsFolder) -> None:
    update_index(folder, lambda index: replace(index, stored_orphans=[]))


def skip_days(folder: ResultsFolder, days: Sequence[Partition]) -> None:
    """Record that these partitions need no run."""

    def skip(index: RunIndex) -> RunIndex:
        unknown = (day for day in days if index.partitions.find(folder.files, day) is None)
        skipped = [PartitionRecord(name=day, first_run=Run.new(kind="command").id, has_run=True) for day in unknown]
        return replace(index, partitions=index.partitions.with_partitions(folder.files, *skipped))

    update_index(folder, skip)


def move_outputs(folder: ResultsFolder, series: str, moves: Sequence[tuple[TableId, TableId]]) -> None:
    """Record in the partitions of a series that outputs have moved. Each move is an old and a new identity."""

    def moved(table: TableId) -> TableId:
        return next((new for old, new in moves if old.is_same(table)), table)

    def moved_partition(partition: PartitionRecord) -> PartitionRecord:
        outputs = [replace(each, table=moved(each.table)) for each in partition.outputs]
        failures = [
            replace(each, outputs=list(map(moved, each.outputs)), is_saved_elsewhere=False)
            for each in partition.failures
        ]
        return replace(partition, outputs=outputs, failures=failures)

    def change(index: RunIndex) -> RunIndex:
        own = (each for each in index.partitions.in_order(folder.files) if series_of(each.name) == series)
        return replace(index, partitions=index.partitions.with_partitions(folder.files, *map(moved_partition, own)))

    update_index(folder, change)

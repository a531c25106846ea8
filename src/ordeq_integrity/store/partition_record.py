"""What is known of each partition: its failures, its outputs, and the rows that its checks let through."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ordeq_integrity.identity.partition import Partition, position_of, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result.run import CountedRows, RunOutput

LossKind = Literal["let through", "accepted", "dropped", "not checked"]


@dataclass(frozen=True, kw_only=True)
class Loss(CountedRows):
    """Rows that are not owed, but that the totals may lack."""

    kind: LossKind
    # The check's, so that a rerun replaces this even if the check was renamed.
    fingerprint: str = ""
    # Tells two losses of the same size apart.
    lost_at: datetime | None = None
    # The child's location and the time of its last change, if both are known.
    child_version: str | None = None


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A run that left its partition's totals incomplete."""

    run_id: str
    # The last three are left by another run, whose partition `ended_by` names. "overwritten": an earlier partition has
    # saved its rows after this one did. "outdated": it has changed the backlog in a way that this one has not seen.
    # "stale": it has delivered late rows to a table that this one had already read.
    ending: Literal["stopped", "crashed", "unfinished", "overwritten", "outdated", "stale"]
    ended_by: list[str]
    error: str | None
    # The outputs that no later run has saved yet. A run without outputs lists its checks, as `module:name`.
    outputs: list[TableId]
    checks: list[str]
    # The rows that each check counted in its child, and that the run did not deliver.
    loaded: list[CountedRows] = field(default_factory=list)
    # What the checks that stopped it found, and what to do about that, apart from adding missing keys.
    findings: list[str] = field(default_factory=list)
    remedies: list[str] = field(default_factory=list)
    # True if a foreign key could not be checked.
    has_errors: bool = False
    # If it is stale: the outputs through which the late rows came, so that jobs that read each other come to an end.
    upstream: list[TableId] = field(default_factory=list)
    # True if this run or an earlier one may have appended the partition's rows.
    would_repeat_rows: bool = False
    # True if the same pipeline had run the partition successfully before.
    follows_good_run: bool = False
    # A run whose id is lower does not clear it. That matters if the two runs overlapped.
    cleared_after: str = ""
    # True if a later run has succeeded, but saved these outputs in another place. So would a rerun.
    is_saved_elsewhere: bool = False

    @property
    def is_from_earlier_partition(self) -> bool:
        return self.ending in ("overwritten", "outdated")

    @property
    def is_own_run(self) -> bool:
        return self.ending in ("stopped", "crashed", "unfinished")


@dataclass(frozen=True, kw_only=True)
class PartitionRecord:
    # None stands for all runs that named no partition.
    name: Partition | None
    first_run: str
    # The failures that have not been cleared, oldest first.
    failures: list[Failure] = field(default_factory=list)
    # False until one of its runs has ended without being refused.
    has_run: bool = False
    # A hash of each pipeline that has run it successfully.
    passed: list[str] = field(default_factory=list)
    # The outputs that its runs have begun to save, and those that they merge into or overwrite.
    outputs: list[RunOutput] = field(default_factory=list)
    # As of the last successful run of each check.
    losses: list[Loss] = field(default_factory=list)
    # The children that had rows to check. None until a run has succeeded.
    checked_tables: list[str] | None = None
    # True if a successful run has evaluated a foreign key, even if its child had no rows.
    has_keys: bool = False

    @property
    def position(self) -> str:
        return position_of(self.name, self.first_run)

    @property
    def tables(self) -> list[TableId]:
        """The outputs that may have its rows. A run that is unfinished may have saved without recording that."""
        unfinished = (table for each in self.failures if each.ending == "unfinished" for table in each.outputs)
        return [*(each.table for each in self.outputs if each.saved_by), *unfinished]

    @property
    def merged(self) -> list[TableId]:
        """The outputs in which a rerun may overwrite the rows of later partitions."""
        return [each.table for each in self.outputs if each.may_overwrite_later_partitions]

    @property
    def has_appended(self) -> bool:
        return any(each.mode == "append" for each in self.outputs)

    @property
    def needs_rerun(self) -> bool:
        return any(not each.is_saved_elsewhere for each in self.failures) and not self.would_repeat_rows

    @property
    def would_repeat_rows(self) -> bool:
        return any(failure.would_repeat_rows for failure in self.failures)

    @property
    def is_listed(self) -> bool:
        """False if all of its runs were refused."""
        return self.has_run or bool(self.failures)


def later_in_series(own: PartitionRecord, partitions: Iterable[PartitionRecord]) -> list[PartitionRecord]:
    series, position = series_of(own.name), own.position
    later = (each for each in partitions if each.name and each.name.series == series and each.position > position)
    return sorted(later, key=lambda each: each.position)

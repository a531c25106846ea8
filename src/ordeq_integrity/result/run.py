"""The record of one run: its id and partition, how it ended, and its results."""

import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self

import msgspec
from msgspec import Struct

from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import SaveMode, TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import validated_fields
from ordeq_integrity.text import as_decimal

# A run is `unfinished` while it runs, and stays so if it is killed. A `refused` run ended before any node ran.
Ending = Literal["unfinished", "passed", "stopped", "crashed", "refused"]

RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")
# Results have a JSON form of their own.
_LISTS_OF_RESULTS = ("results", "check_nodes")
_TIME_IN_ID = "%Y%m%dT%H%M%S%fZ"


def run_id_at(time: datetime) -> str:
    """Return a new run id. Ids sort by start time."""
    return f"{time_in_id(time)}-{os.urandom(3).hex()}"


def time_in_id(time: datetime) -> str:
    return time.strftime(_TIME_IN_ID)


def time_of_run(run_id: str) -> datetime:
    return datetime.strptime(run_id.partition("-")[0], _TIME_IN_ID).replace(tzinfo=UTC)


class RunOutput(Struct, frozen=True, kw_only=True):
    """An output of a run, or a node that saves no IO and so must write by itself."""

    table: TableId
    mode: SaveMode = "unknown"
    # True if the user has named it in `safe_to_rerun`.
    is_safe_to_rerun: bool = False
    # The first run that began to save it, if any.
    saved_by: str | None = None
    # True if the run has changed the backlog of this output in a way that later partitions have not seen.
    outdates_later_partitions: bool = False
    # The stored tables that it is made from directly, as `StoredTable.sources` gives them.
    sources: tuple[str, ...] = ()
    # True if the run has delivered owed rows to it.
    has_late_rows: bool = False

    @property
    def may_overwrite_later_partitions(self) -> bool:
        return self.mode == "merge" and not self.is_safe_to_rerun

    def replaces(self, other: "RunOutput") -> bool:
        """Return True if this save overwrites the very table that another partition has made from other data."""
        is_same_table = self.table.location is not None and self.table.location == other.table.location
        return (
            self.mode == "overwrite" and not self.is_safe_to_rerun and is_same_table and self.sources != other.sources
        )


class CountedRows(Struct, frozen=True, kw_only=True):
    """Some rows of a check's child, and the sum of each `measure` column over them."""

    # As `module:name`.
    check: str
    rows: int
    sums: dict[str, Decimal | None] = {}

    @classmethod
    def of(cls, result: Result, rows: int, total: float | Decimal | None, **more: Any) -> Self:
        sums = {result.measure: as_decimal(total)} if result.measure else {}
        return cls(check=result.qualified_name, rows=rows, sums=sums, **more)


class StoredOrphans(CountedRows, frozen=True, kw_only=True):
    """What a check of all the rows in a stored table found. That may be no orphans."""

    relationship: str
    run_id: str
    # False if the check lets them through.
    stops: bool
    # The run's own rows, if they were not saved because of these.
    unsaved: CountedRows | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    # `pipeline` is a run that saves outputs. `command` and `server` only check tables.
    kind: Literal["pipeline", "command", "server"]
    partition: Partition | None = None
    started_at: datetime
    ended_at: datetime | None = None
    ending: Ending = "unfinished"
    # The checks or check node that stopped it, or the node in which it crashed.
    ended_by: list[str] = field(default_factory=list)
    error: str | None = None
    # The outputs that it plans to save. Its failure is cleared when later runs have saved all of them.
    outputs: list[RunOutput] = field(default_factory=list)
    # The later partitions that must run again because it saved over their rows. Known only after the run is recorded.
    overwritten_partitions: list[str] = field(default_factory=list)
    stored_orphans: list[StoredOrphans] = field(default_factory=list)
    # One for each foreign key, and one for each of the user's own check nodes.
    results: list[Result] = field(default_factory=list)
    check_nodes: list[Result] = field(default_factory=list)

    @classmethod
    def new(cls, **known: Any) -> Self:
        now = datetime.now(UTC)
        return cls(id=run_id_at(now), started_at=now, **known)

    @property
    def checks(self) -> list[Result]:
        return [*self.results, *self.check_nodes]

    def to_dict(self) -> dict[str, Any]:
        document: dict[str, Any] = msgspec.to_builtins(replace(self, results=[], check_nodes=[]), enc_hook=str)
        return document | {name: [each.to_dict() for each in getattr(self, name)] for name in _LISTS_OF_RESULTS}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        values = validated_fields(cls, data, left_out=_LISTS_OF_RESULTS)
        for name in _LISTS_OF_RESULTS:
            values[name] = [Result.from_dict(each) for each in data[name]]
        return cls(**values)

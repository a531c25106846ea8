"""The record of one run: its id and partition, how it ended, and its results."""

import os
import re
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal, Self

from ordeq_integrity.result import Result, as_json

# A run is `unfinished` while it runs, and stays so if it is killed. A `refused` run ended before any node ran.
Ending = Literal["unfinished", "passed", "stopped", "crashed", "refused"]

RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]{6}")
_TIME_IN_ID = "%Y%m%dT%H%M%S%fZ"


def run_id_at(time: datetime) -> str:
    """Return a new run id. Ids sort by start time."""
    return f"{time_in_id(time)}-{os.urandom(3).hex()}"


def time_in_id(time: datetime) -> str:
    return time.strftime(_TIME_IN_ID)


def time_of_run(run_id: str) -> datetime:
    return datetime.strptime(run_id.partition("-")[0], _TIME_IN_ID).replace(tzinfo=UTC)


@dataclass(frozen=True, kw_only=True)
class Run:
    id: str
    # `pipeline` is a run that saves outputs. `command` and `server` only check tables.
    kind: Literal["pipeline", "command", "server"]
    partition: str | None = None
    started_at: datetime
    ended_at: datetime | None = None
    ending: Ending = "unfinished"
    # The checks or check node that stopped it, or the node in which it crashed.
    ended_by: list[str] = field(default_factory=list)
    error: str | None = None
    # Labels of the outputs that it plans to save. Its failure is cleared when later runs have saved all of them.
    outputs: list[str] = field(default_factory=list)
    # The next four hold ids of outputs: those that append, those that merge, those that the run has begun to save,
    # and those that the user has called safe to rerun.
    appending_outputs: list[str] = field(default_factory=list)
    merging_outputs: list[str] = field(default_factory=list)
    saved_outputs: list[str] = field(default_factory=list)
    safe_outputs: list[str] = field(default_factory=list)
    # The later partitions that must run again because of its merge. Known only after the run is recorded.
    overwritten_partitions: list[str] = field(default_factory=list)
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
        listed = {name: [each.to_dict() for each in getattr(self, name)] for name in ("results", "check_nodes")}
        return {item.name: listed.get(item.name) or as_json(getattr(self, item.name)) for item in fields(self)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        restored: dict[str, Any] = {
            **{name: data[name] and datetime.fromisoformat(data[name]) for name in ("started_at", "ended_at")},
            **{name: [Result.from_dict(each) for each in data[name]] for name in ("results", "check_nodes")},
        }
        return cls(**{item.name: data[item.name] for item in fields(cls) if item.name in data} | restored)

"""The fields of a result, and their JSON form. `docs/reference.md` describes each field."""

import math
from dataclasses import MISSING, Field, dataclass, field, fields
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict

import msgspec

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.identity.partition import partition_from_text

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    # Only type checkers need the default, which lets a bare `Result` stand for `Result[Any]`.
    Child = TypeVar("Child", default=Any)
else:
    from typing import TypeVar

    Child = TypeVar("Child")

_NO_TABLE: Any = None

Status = Literal["pass", "warn", "fail", "error", "skipped"]
# One value of a key: each of its columns, with that column's value.
Key = dict[str, Any]
# A local file, or a URL.
Location = Path | str

# The most keys in each of a result's samples.
SAMPLE_SIZE = 10

# Values of the `_reason` column.
NO_SUCH_KEY = "no such key"
NULL_KEY = "null key"
NOT_VALID = "not valid at that time"
SET_ASIDE = "parent was set aside by quarantine"
PENDING = "pending"
KNOWN = "known"


class OwedItem(TypedDict):
    """What a check owes for one partition, in its JSON form."""

    partition: str | None
    rows: int
    # The sum of the check's `measure`, if it is known, and the time when the oldest row was first owed.
    measure: str | None
    since: str
    # The rows that had a parent when a run last checked them.
    ready_rows: int
    # Pending rows that are past their grace period, and a few of their keys.
    overdue_rows: int
    overdue_keys: list[list[str]]
    # False if the rows wait for a successful run of the partition `rerun`.
    ended_well: bool
    # The partition to run again, if that is safe and would help.
    rerun: str | None
    # Whether replay will deliver the ready rows. If something prevents that, `obstacle` says what.
    will_replay: bool
    obstacle: str | None
    # True if all of them wait for parent rows that were themselves set aside.
    follows_parent: bool
    # The outputs that lack the rows. Then those that append or merge, and those that a rerun would append to again.
    outputs: list[str]
    accumulating_outputs: list[str]
    appending_outputs: list[str]


# The methods are generated for `Result` only, because generating them twice slows the start of every program.
@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class ResultFields(Declaration, Generic[Child]):
    """The data of a `Result`. It is a separate class so that `Result` can import the modules that format it."""

    # -- The tables
    # One dict for each table, the child first, with `table`, `location` and `modified_at` (None if unknown).
    origins: list[dict[str, Any]] = field(default_factory=list)

    # -- The verdict
    status: Status
    error: str | None = None
    # True if this check, or another of the same stage, stopped the run. No repair was made then.
    was_stopped: bool = False
    takes_every_row: bool = False
    takes_most_rows: bool = False
    no_rows_because: str | None = None
    hints: list[str] = field(default_factory=list)
    run_id: str | None = None
    partition: str | None = None
    checked_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    query_duration_ms: float = 0.0

    # -- Findings in the child
    total_child_rows: int = 0
    # How many rows were read. The others are in files where an earlier run found no orphans.
    rows_scanned: int | None = None
    # True if these are the rows that an output has stored, and not only this run's batch.
    checked_stored_rows: bool = False
    null_count: int = 0
    # The rows that were left out because `where` gave null for them.
    where_null_count: int = 0
    orphan_count: int = 0
    orphan_key_count: int = 0
    orphan_percent: float = 0.0
    orphan_sample: list[Key] = field(default_factory=list)
    orphan_sample_rows: list[int] = field(default_factory=list)
    orphan_sample_hints: list[str | None] = field(default_factory=list)
    reasons: dict[str, int] = field(default_factory=dict)
    pending_count: int = 0
    pending_sample: list[Key] = field(default_factory=list)
    known_count: int = 0
    orphan_measure: float | Decimal | None = None
    known_measure: float | Decimal | None = None
    total_measure: float | Decimal | None = None

    # -- Findings in the parents
    # Counted only for a repair with no limit.
    parent_row_count: int | None = None
    duplicate_parent_keys: int = 0
    # How many of those keys a child row refers to. None if that was not counted.
    duplicate_keys_in_use: int | None = None
    duplicate_sample: list[Key] = field(default_factory=list)
    parents_below_min: int | None = None
    parents_above_max: int | None = None
    cardinality_sample: list[Key] = field(default_factory=list)

    # -- The backlog
    backlog_count: int = 0
    backlog: list[OwedItem] = field(default_factory=list)
    backlog_measure: Decimal | None = None
    exceeds_max_wait: bool = False
    exceeds_max_owed: bool = False
    # How many keys `missing` lists after this run. None if the list was not updated.
    missing_key_count: int | None = None
    overdue_count: int = 0
    replayed_count: int = 0
    # Owed rows that this run replaced with newer versions.
    replaced_count: int = 0
    # Rows that this partition owed, and that its source no longer has.
    removed_count: int = 0

    # -- Orphan keys, compared with the last run
    new_keys: int | None = None
    open_keys: int | None = None
    resolved_keys: int | None = None
    gone_keys: int | None = None
    # One flag for each key in `orphan_sample`.
    orphan_sample_is_new: list[bool] = field(default_factory=list)
    new_sample: list[Key] = field(default_factory=list)
    resolved_sample: list[Key] = field(default_factory=list)
    gone_sample: list[Key] = field(default_factory=list)
    keys_capped: bool = False

    # -- The rows
    orphans_path: Location | None = None
    other_paths: list[Location] = field(default_factory=list)
    # Tables of the same kind as the child. They are None after an error, and in a stored result.
    orphans: Child = field(default=_NO_TABLE, repr=False, compare=False)
    repaired_child: Child = field(default=_NO_TABLE, repr=False, compare=False)
    repaired_parent: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def of(cls, declared: Declaration, status: Status = "skipped", **facts: Any) -> Self:
        values = {item.name: getattr(declared, item.name) for item in fields(Declaration)}
        values.update(facts, status=status)
        return cls(**values)

    @property
    def stops(self) -> bool:
        """Whether a pipeline stops at this result."""
        return self.status in ("fail", "error")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, which has every field except the frames."""
        document = {name: getattr(self, name) for name in _STORED_FIELDS}
        for name, value in document.items():
            # A run writes each result several times, and most fields need no conversion. `backlog` can be long.
            if name == "backlog":
                document[name] = [dict(item) for item in value]
            elif type(value) not in _JSON_TYPES:
                document[name] = as_json(value)
        return document

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Build a result from `to_dict`'s output. Key values stay in their JSON form. Unknown fields are ignored."""
        restored: dict[str, Any] = {
            "orphans_path": data["orphans_path"] and _location(data["orphans_path"]),
            "other_paths": list(map(_location, data["other_paths"])),
            "known_path": data.get("known_path") and Path(data["known_path"]),
            "orphan_measure": _sum(data.get("orphan_measure")),
            "known_measure": _sum(data.get("known_measure")),
            "total_measure": _sum(data.get("total_measure")),
        }
        return cls(**validated_fields(ResultFields, data, left_out=tuple(restored)), **restored)


_STORED_FIELDS = [item.name for item in fields(ResultFields) if item.compare]
_JSON_TYPES = {str, int, bool, type(None)}


def validated_fields(record: type, data: dict[str, Any], left_out: tuple[str, ...]) -> dict[str, Any]:
    """Convert `data` to the fields of a dataclass. The caller converts `left_out`, whose types msgspec cannot read."""
    converted = msgspec.convert(data, _struct_like(record, left_out), dec_hook=partition_from_text)
    return msgspec.structs.asdict(converted)


@cache
def _struct_like(record: type, left_out: tuple[str, ...]) -> type[msgspec.Struct]:
    listed = [
        (each.name, each.type, _default_of(each))
        for each in fields(record)
        if each.compare and each.name not in left_out
    ]
    return msgspec.defstruct(record.__name__, listed, kw_only=True)


def _default_of(item: Field[Any]) -> Any:
    if item.default_factory is not MISSING:
        return msgspec.field(default_factory=item.default_factory)
    return msgspec.NODEFAULT if item.default is MISSING else item.default


def _sum(value: object) -> float | Decimal | None:
    return Decimal(value) if isinstance(value, str) else msgspec.convert(value, int | float | None)


def _location(text: str) -> Location:
    return text if "://" in text else Path(text)


def as_json(value: object) -> Any:
    """Convert `value` to the types of strict JSON. Decimals become text, so that they stay exact."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)

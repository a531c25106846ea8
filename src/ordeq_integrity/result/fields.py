"""The fields of a result, and their JSON form. `docs/reference.md` describes each field."""

import math
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, Self

from ordeq_integrity.text import grouped

Status = Literal["pass", "warn", "fail", "error", "skipped"]
# One value of a key: each of its columns, with that column's value.
Key = dict[str, Any]
# A local file, or a URL.
Location = Path | str

# Values of the `_reason` column.
NO_SUCH_KEY = "no such key"
NULL_KEY = "null key"
NOT_VALID = "not valid at that time"
SET_ASIDE = "parent was set aside by quarantine"
PENDING = "pending"
KNOWN = "known"


# The methods are generated for `Result` only, because generating them twice slows the start of every program.
@dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)
class ResultFields:
    """The data of a `Result`. It is a separate class so that `Result` can import the modules that format it."""

    # -- The declaration
    name: str
    description: str | None = None
    owner: str | None = None
    module: str | None = None
    catalog: str | None = None
    stored: bool = False
    child: str = ""
    parents: list[str] = field(default_factory=list)
    # Empty for a user's own check node.
    on: list[str] = field(default_factory=list)
    parent_on: list[str] = field(default_factory=list)
    rule: str = ""
    fingerprint: str = ""
    # Older stored results lack the next two fields. The defaults are what applied to them.
    nulls: str = "allow"
    duplicate_parents: str = "warn"
    on_orphans: str = "fail"
    max_orphan_count: int | None = None
    max_orphan_percent: float | None = None
    min_child_count: int | None = None
    max_child_count: int | None = None
    measure: str | None = None
    known_path: Location | None = None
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
    # One dict for each partition that is owed rows, with the fields of `backlog.summary.Owed`.
    backlog: list[dict[str, Any]] = field(default_factory=list)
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
    orphans: Any = field(default=None, repr=False, compare=False)
    repaired_child: Any = field(default=None, repr=False, compare=False)
    repaired_parent: Any = field(default=None, repr=False, compare=False)

    @property
    def relationship(self) -> str:
        """Text such as `orders.product_id -> dim_product.product_id`."""
        targets = " or ".join(f"{parent}.{grouped(self.parent_on)}" for parent in self.parents)
        return f"{self.child}.{grouped(self.on)} -> {targets}" if self.on else ""

    @property
    def stops(self) -> bool:
        """Whether a pipeline stops at this result."""
        return self.status in ("fail", "error")

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form, which has every field except the frames."""
        values = {item.name: getattr(self, item.name) for item in fields(self) if item.compare}
        # `backlog` is JSON already, and can be long.
        return {name: [*map(dict, value)] if name == "backlog" else as_json(value) for name, value in values.items()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """Build a result from `to_dict`'s output. Key values stay in their JSON form. Unknown fields are ignored."""
        restored: dict[str, Any] = {
            "checked_at": datetime.fromisoformat(data["checked_at"]),
            "orphans_path": data["orphans_path"] and _location(data["orphans_path"]),
            "known_path": data.get("known_path") and _location(data["known_path"]),
            **{
                name: Decimal(data[name])
                for name in ("orphan_measure", "total_measure", "backlog_measure")
                if isinstance(data.get(name), str)
            },
            "other_paths": [_location(other) for other in data["other_paths"]],
        }
        return cls(**{item.name: data[item.name] for item in fields(cls) if item.name in data} | restored)


def as_decimal(total: float | Decimal | None) -> Decimal | None:
    """Convert a sum to a decimal, or None if it is not finite. A float keeps 15 digits, to hide rounding errors."""
    exact = None if total is None else Decimal(format(total, ".15g") if isinstance(total, float) else total)
    return exact if exact is not None and exact.is_finite() else None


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

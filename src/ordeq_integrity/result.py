"""The result of one check."""

import math
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime, time
from pathlib import Path
from typing import Any, Literal, Self

from ordeq_integrity.text import grouped

Status = Literal["pass", "warn", "fail", "error", "skipped"]
Key = dict[str, Any]

# Values of the `_reason` column.
NO_SUCH_KEY = "no such key"
NULL_KEY = "null key"
NOT_VALID = "not valid at that time"
SET_ASIDE = "parent was set aside by quarantine"
PENDING = "pending"


@dataclass(frozen=True, kw_only=True)
class Result:
    """What one check found. `docs/reference.md` describes every field."""

    name: str
    status: Status
    description: str | None = None
    error: str | None = None
    checked_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    query_duration_ms: float = 0.0

    catalog: str | None = None
    stored: bool = False
    child: str = ""
    parents: list[str] = field(default_factory=list)
    on: list[str] = field(default_factory=list)
    parent_on: list[str] = field(default_factory=list)
    rule: str = ""
    fingerprint: str = ""
    on_orphans: str = "fail"
    max_orphan_count: int | None = None
    max_orphan_percent: float | None = None
    min_child_count: int | None = None
    max_child_count: int | None = None

    total_child_rows: int = 0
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
    takes_every_row: bool = False
    duplicate_parent_keys: int = 0
    duplicate_sample: list[Key] = field(default_factory=list)
    parents_below_min: int | None = None
    parents_above_max: int | None = None
    cardinality_sample: list[Key] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    new_keys: int | None = None
    open_keys: int | None = None
    resolved_keys: int | None = None
    new_sample: list[Key] = field(default_factory=list)
    resolved_sample: list[Key] = field(default_factory=list)
    keys_capped: bool = False

    orphans_path: Path | None = None
    other_paths: list[Path] = field(default_factory=list)
    orphans: Any = field(default=None, repr=False, compare=False)
    repaired_child: Any = field(default=None, repr=False, compare=False)
    repaired_parent: Any = field(default=None, repr=False, compare=False)

    @property
    def relationship(self) -> str:
        """Such as `orders.product_id -> dim_product.product_id`."""
        targets = " or ".join(f"{parent}.{grouped(self.parent_on)}" for parent in self.parents)
        return f"{self.child}.{grouped(self.on)} -> {targets}"

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: every field but the frames."""
        return {item.name: as_json(getattr(self, item.name)) for item in fields(self) if item.compare}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. Key values stay in their JSON form."""
        path = data["orphans_path"]
        restored: dict[str, Any] = {
            "checked_at": datetime.fromisoformat(data["checked_at"]),
            "orphans_path": Path(path) if path else None,
            "other_paths": [Path(other) for other in data["other_paths"]],
        }
        return cls(**data | restored)


def as_json(value: object) -> Any:
    """`value` in the types that strict JSON has. Decimals become text, so that they stay exact."""
    if value is None or isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, date | time):
        return value.isoformat()
    return value.hex() if isinstance(value, bytes) else str(value)

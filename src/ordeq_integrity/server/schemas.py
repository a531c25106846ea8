"""The bodies of requests and responses. The OpenAPI description is generated from them."""

import json
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field

from ordeq_integrity.declare.rule import DuplicateParents, Nulls
from ordeq_integrity.store.stored_checks import Interval

Data = TypeVar("Data")
Name = Annotated[str, Field(min_length=1, max_length=255)]
Count = Annotated[int, Field(ge=0, le=2**53)]


def respond(body: object, status: int = 200) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")


class CheckOptions(BaseModel):
    # A misspelled limit must not be silently ignored.
    model_config = ConfigDict(extra="forbid", strict=True)

    name: Annotated[str, Field(max_length=255)] | None = None
    description: Annotated[str, Field(max_length=2000)] | None = None
    capture_interval: Interval = "daily"
    max_orphan_count: Count | None = None
    max_orphan_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    min_child_count: Count | None = None
    max_child_count: Count | None = None
    nulls: Nulls = "fail"
    duplicate_parents: DuplicateParents = "fail"


class NewCheck(CheckOptions):
    child_table_path: Name
    child_column_name: Name
    parent_table_path: Name
    parent_column_name: Name


class Changes(CheckOptions):
    """Fields left out stay as they are. Null clears one."""

    is_active: bool = True


class Check(BaseModel):
    id: str
    internal_id: int
    asset_id: str
    source: Literal["stored", "code"]
    child_table_path: str
    child_column_name: str
    parent_table_path: str
    parent_column_name: str
    name: str | None
    description: str | None
    capture_interval: Interval | Literal["pipeline"]
    max_orphan_count: int | None
    max_orphan_percent: float | None
    min_child_count: int | None
    max_child_count: int | None
    nulls: Nulls
    duplicate_parents: DuplicateParents
    is_active: bool
    created_at: datetime
    last_checked_at: datetime | None


class CheckResult(BaseModel):
    id: int
    referential_check_id: int
    status: Literal["pass", "fail", "error"]
    orphan_count: int
    orphan_percent: float
    total_child_rows: int
    orphan_sample: list[dict[str, Any]]
    parents_below_min: int | None
    parents_above_max: int | None
    cardinality_sample: list[dict[str, Any]]
    query_duration_ms: int
    error_message: str | None
    created_at: datetime
    checked_at: datetime


class Summary(BaseModel):
    total_checks: int
    active_checks: int
    passing_checks: int
    failing_checks: int
    last_check_at: datetime | None


class Deleted(BaseModel):
    id: str
    deleted: Literal[True]


class KeyUsage(BaseModel):
    current_count: int


class One(BaseModel, Generic[Data]):
    data: Data


class Items(BaseModel, Generic[Data]):
    items: list[Data]


class Pagination(BaseModel):
    total: int
    limit: int
    offset: int
    has_more: bool


class Page(BaseModel, Generic[Data]):
    data: Items[Data]
    pagination: Pagination


class ErrorBody(BaseModel):
    code: str
    message: str
    details: dict[str, Any]


class Error(BaseModel):
    error: ErrorBody

"""What evaluation is asked, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from ordeq_integrity.declare.describe import blank_result
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.result import Result
from ordeq_integrity.text import cause_of


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    rule: Rule
    child: Source
    parents: Sequence[Source]

    def blank_result(self) -> Result:
        return blank_result(self.name, self.rule, self.child.name, [parent.name for parent in self.parents])


@dataclass(frozen=True)
class Outcome:
    result: Result
    # The commonest orphan keys, under the child's column names.
    keys: pl.DataFrame | None = None
    # Rows behind findings about the parents, by kind.
    findings: dict[str, list[Any]] = field(default_factory=dict)
    exception: BaseException | None = None

    @classmethod
    def of_error(cls, blank: Result, error: BaseException) -> "Outcome":
        message = str(error) if isinstance(error, DeclarationError) else cause_of(error)
        return cls(replace(blank, status="error", error=message), exception=error)


class UnreadableError(Exception):
    """A table's data could not be read. Unlike a `DeclarationError`, this is the data's fault."""

    def __init__(self, table: str, error: BaseException) -> None:
        cause = cause_of(error)
        if "more fields than defined" in cause:
            cause = "a row has more cells than the header, or a title row was taken for the header"
        super().__init__(f"{table} could not be read: {cause}")

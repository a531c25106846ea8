"""The two errors: bad data, and a rule that cannot be applied."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ordeq_integrity.result import Result


class CheckError(Exception):
    """Base of both errors. `results` holds every check's result, when a run got far enough to have any."""

    def __init__(self, message: str, results: Sequence[Result] = ()) -> None:
        super().__init__(message)
        self.results = list(results)


class IntegrityError(CheckError):
    """The data broke a rule."""


class DeclarationError(CheckError):
    """A rule cannot be applied: it is mistaken, or its tables cannot be read, compared or saved."""

"""Foreign keys for Ordeq pipelines."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ordeq_integrity.backlog.missing import missing
    from ordeq_integrity.backlog.totals import status
    from ordeq_integrity.declare.foreign_key import ForeignKey
    from ordeq_integrity.errors import DeclarationError, IntegrityError
    from ordeq_integrity.evaluate import check, validate_referential_integrity
    from ordeq_integrity.files.table import Table
    from ordeq_integrity.pipeline.runner import plan, run
    from ordeq_integrity.result import Result
    from ordeq_integrity.store.history import History

__version__ = "0.4.0"

__all__ = [
    "DeclarationError",
    "ForeignKey",
    "History",
    "IntegrityError",
    "Result",
    "Table",
    "check",
    "missing",
    "plan",
    "run",
    "status",
    "validate_referential_integrity",
]

# Each name is imported on first use, so that `--help` and `history` do not wait for Polars.
_HOMES = {
    "DeclarationError": "errors",
    "ForeignKey": "declare.foreign_key",
    "History": "store.history",
    "IntegrityError": "errors",
    "Result": "result",
    "Table": "files.table",
    "check": "evaluate",
    "missing": "backlog.missing",
    "status": "backlog.totals",
    "plan": "pipeline.runner",
    "run": "pipeline.runner",
    "validate_referential_integrity": "evaluate",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

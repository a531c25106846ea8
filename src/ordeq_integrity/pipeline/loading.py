"""Loads tables from IOs and saves orphans to them, with errors that name the table."""

import inspect
from pathlib import Path
from typing import Any

import polars as pl
from ordeq import Input, IOException

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import UnreadableError
from ordeq_integrity.pipeline.ordeq_private import AnyIO, is_in_memory
from ordeq_integrity.record.rows_csv import as_polars


def load_source(name: str, io: AnyIO) -> Source:
    """Caches nothing."""
    if not isinstance(io, Input) or (is_in_memory(io) and not io.is_persisted):
        raise DeclarationError(f"{name} cannot be loaded, and no node in this run produces it")
    try:
        frame = io.load()
    except IOException as error:
        raise UnreadableError(name, root_cause(error)) from error
    return Source(name, frame, from_table=type(io).__module__ == "ordeq_integrity.files.table")


def root_cause(error: BaseException) -> BaseException:
    return root_cause(error.__cause__) if isinstance(error, IOException) and error.__cause__ else error


def ready_to_save(rows: Any, output: AnyIO) -> Any:
    """The rows as the kind of frame that `output` says it saves, with the folder made for a local file."""
    if path := local_path(output):
        path.parent.mkdir(parents=True, exist_ok=True)
    wanted = str(next(iter(inspect.signature(getattr(output, "save")).parameters.values())).annotation)  # noqa: B009
    if "LazyFrame" in wanted:
        return as_polars(rows)
    if "polars" in wanted or "pl.DataFrame" in wanted:
        return as_polars(rows).collect()
    if "pandas" in wanted and isinstance(rows, pl.DataFrame | pl.LazyFrame):
        return rows.lazy().collect().to_pandas()
    return rows


def local_path(output: AnyIO) -> Path | None:
    path = getattr(output, "path", None)
    is_local = isinstance(path, str | Path) and ":/" not in str(path)[2:] and "spark" not in type(output).__module__
    return Path(str(path)).absolute() if is_local else None

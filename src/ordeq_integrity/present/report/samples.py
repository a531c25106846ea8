"""Reads the first rows of each file that a check saved, as a sample for the report."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import polars as pl

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.result import KNOWN, PENDING, Location, Result
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.saved_rows import SavedRows
from ordeq_integrity.text import counted

_SAMPLE_ROWS = 5
_TITLES = {"duplicates": "Parent rows that share a key", "cardinality": "Parents with too few or too many children"}


@dataclass(frozen=True)
class SavedFile:
    title: str
    path: Location
    # A link relative to the report. None if the file is outside the results folder.
    link: str | None = None
    rows: pl.DataFrame | None = None


def files_of(result: Result, run: Run, folder: ResultsFolder) -> list[SavedFile]:
    titles = {path: _TITLES.get(Path(path).parent.name, "Parent rows") for path in result.other_paths}
    if result.orphans_path and result.reasons:
        titles = {result.orphans_path: f"{counted(sum(result.reasons.values()), 'row')} of {result.child}"} | titles
    return [_file(title, path, result, run, folder) for path, title in titles.items()]


def _file(title: str, path: Location, result: Result, run: Run, folder: ResultsFolder) -> SavedFile:
    saved = SavedRows.at(path, result, folder)
    if saved is None or _is_overwritten(saved, run):
        return SavedFile(title, path)
    rows = None
    with ignoring_errors():
        rows = _sample_each_reason(saved, result) if path == result.orphans_path else saved.first(_SAMPLE_ROWS)
    within = str(saved.path).removeprefix(str(folder.location)).replace("\\", "/").lstrip("/")
    link = f"./{quote(within)}" if saved.is_escaped else None
    return SavedFile(title, saved.path, link, rows)


def _is_overwritten(saved: SavedRows, run: Run) -> bool:
    """Return True if the file is a user's own `orphans=` output, and a later run may have overwritten it."""
    if saved.is_escaped or not isinstance(saved.path, Path):
        return False
    return run.ended_at is None or saved.path.stat().st_mtime > run.ended_at.timestamp()


def _sample_each_reason(saved: SavedRows, result: Result) -> pl.DataFrame:
    """Return a few rows for each reason, so that many known or pending rows cannot hide the rows that failed."""
    if len(result.reasons) == 1:
        return saved.first(_SAMPLE_ROWS)
    reasons = sorted(result.reasons, key=lambda reason: reason in (KNOWN, PENDING))
    return pl.concat(replace(saved, frame=saved.frame.filter(pl.last() == why)).first(_SAMPLE_ROWS) for why in reasons)

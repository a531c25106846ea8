"""Reads and writes the file that `known=` names. It has the key's columns, and `_rows`: the limit for that key."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from ordeq_integrity.errors import DeclarationError, reading_table
from ordeq_integrity.result import Result
from ordeq_integrity.store.files import replacing
from ordeq_integrity.store.folder import ACCEPTABLE, ResultsFolder, in_run, rows_file
from ordeq_integrity.store.saved_rows import read_rows, unescaped, write_rows
from ordeq_integrity.text import shown

MOST_ROWS = "_rows"


def read_known(path: Path, labels: Sequence[str], *, with_others: bool = False) -> pl.DataFrame:
    """Return the key's columns as text, with blanks for nulls, and then MOST_ROWS. A missing file has no rows."""
    if not path.exists():
        return pl.DataFrame(schema=dict.fromkeys(labels, pl.String) | {MOST_ROWS: pl.Int64})
    from ordeq_integrity.files.table import Table

    with reading_table("the file of known orphans"):
        cells = Table(path=path, columns=[*labels, MOST_ROWS]).load().collect()
    known = _parse(cells, labels, path)
    others = [_as_written(column) for column in cells if with_others and column.name not in known]
    return known.hstack(others)


def _as_written(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).to_frame("text").select(unescaped(pl.col("text"))).to_series().alias(cells.name)


def _parse(cells: pl.DataFrame, labels: Sequence[str], path: object) -> pl.DataFrame:
    if missing := [name for name in (*labels, MOST_ROWS) if name not in cells.columns]:
        raise DeclarationError(
            f"{path} has no column {shown(missing[0])}; it needs {', '.join(labels)} and {MOST_ROWS}"
        )
    text = cells[MOST_ROWS].cast(pl.String).str.strip_chars().replace("", None)
    most = text.cast(pl.UInt32, strict=False).cast(pl.Int64)
    if len(unread := text.filter(text.is_not_null() & most.is_null())):
        raise DeclarationError(f"{path}: {MOST_ROWS} holds {shown(unread[0])}; give a whole number, or leave it blank")
    return pl.DataFrame([*(_as_written(cells[label]).fill_null("") for label in labels), most])


def accept(folder: ResultsFolder, result: Result) -> pl.DataFrame:
    """Write the orphan keys of a check's run to its file, and return them. The user's own columns are kept."""
    if not isinstance(path := result.known_path, Path):
        raise DeclarationError(
            f'{result.name} has no file of known orphans; give it known="known_orphans.csv" (--known) and rerun it'
        )
    saved = folder.files.read(in_run(result.run_id or "", rows_file(ACCEPTABLE, result.name)))
    if saved is None:
        raise DeclarationError(
            f"{result.name} was not evaluated in the run {result.run_id}, so there is nothing to accept"
        )
    keys, before = _parse(read_rows(saved).collect(), result.on, path), read_known(path, result.on, with_others=True)
    width = len(result.on)
    earlier = {row[:width]: row[width:] for row in before.rows()}
    # One partition does not show whether the other keys are still needed.
    accepted = dict(earlier) if result.partition else {}
    for *key, rows in keys.rows():
        limit, *others = earlier.get(tuple(key), (0, *[None] * (before.width - width - 1)))
        if limit is not None:
            limit = max(limit, rows) if result.partition else rows
        accepted[tuple(key)] = (limit, *others)
    lines = [(*(part or None for part in key), *values) for key, values in accepted.items()]
    with replacing(path) as partial:
        write_rows(pl.DataFrame(lines, schema=before.schema, orient="row"), partial)
    return keys

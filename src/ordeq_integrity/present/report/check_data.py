"""What the report shows of one check: its keys, a sample of its rows, and its trend."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from itertools import count
from pathlib import Path
from unicodedata import category
from urllib.parse import quote

import polars as pl
from markupsafe import Markup

from ordeq_integrity.backlog.missing import MissingKeys
from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.present.report.overview import KeysToAdd
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import KNOWN, PENDING, Key, Location
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.database import HistoryError
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.history import History
from ordeq_integrity.store.saved_rows import SavedRows, escaped
from ordeq_integrity.text import counted, grouped, printable, shown

# The limits for each check: in the page's table, and in the workbook and the text to copy.
MOST_KEYS_SHOWN = 100
MOST_KEYS = 10_000
_LONGEST_SHOWN = 1000
_WORKBOOK = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

_SAMPLE_ROWS = 5
_TITLES = {"duplicates": "Parent rows that share a key", "cardinality": "Parents with too few or too many children"}
_ADDED_COLUMNS = {"duplicates": "row", "cardinality": "child_count|reason"}

_RUNS_SHOWN = 30


def marked(value: object) -> Markup:
    """Return a value as HTML, and highlight invisible characters, unusual spaces and spaces at either end."""
    if value is None or value == "":
        return Markup("<i>{}</i>").format("null" if value is None else "empty")
    text = str(value)
    text = text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}…"
    inner = range(len(text) - len(text.lstrip(" ")), len(text.rstrip(" ")))
    return Markup().join(
        char
        if char.isprintable() and at in inner
        else Markup('<mark title="U+{:04X}">{}</mark>').format(ord(char), _visible(char))
        for at, char in enumerate(text)
    )


def key_in_prose(key: Key) -> str:
    return grouped(f"“{_visible(part)}”" if isinstance(part, str) else shown(part) for part in key.values())


def _visible(text: str) -> str:
    return text if text.isprintable() else "".join(c if category(c) == "Zs" else printable(c) for c in text)


def text_to_copy(keys: MissingKeys) -> str:
    """Return one key on each line, with tabs between its columns. Text that looks like a formula is escaped."""
    listed = keys[:MOST_KEYS]
    parts = pl.DataFrame([[_visible(str(each.key[name])) for each in listed] for name in keys.columns], orient="col")
    rows = parts.select(escaped(pl.col(name)).alias(name) for name in parts.columns).rows()
    return "\n".join("\t".join(map(_quoted_if_needed, row)) for row in rows)


def _quoted_if_needed(cell: str) -> str:
    """Quote a cell that starts with a quote. Otherwise a spreadsheet strips the quotes and runs a formula inside."""
    return '"' + cell.replace('"', '""') + '"' if cell.startswith('"') else cell


def workbook_url(to_add: KeysToAdd) -> Markup:
    """Return a workbook as a `data:` URL, which works in an emailed report. With CSV, 007 would be read as 7."""
    from xlsxwriter import Workbook  # type: ignore[import-untyped]

    keys, width = to_add.keys[:MOST_KEYS], len(to_add.keys.columns)
    sums = [each.measure for each in keys if each.measure is not None]
    headers = [*to_add.keys.columns, f"Rows of {to_add.child}", f"Missing from {to_add.parent} since"]
    headers += [f"Sum of {to_add.measure or 'the measure'}"] if sums else []
    with Workbook(content := BytesIO(), {"in_memory": True, "remove_timezone": True}) as workbook:
        sheet = workbook.add_worksheet("Missing keys")
        decimals = re.sub(r"\d", "0", "".join(f"{sums[0]:f}".partition(".")[1:])) if sums else ""
        for column, form in enumerate([*["@"] * width, "#,##0", "yyyy-mm-dd", f"#,##0{decimals}"]):
            sheet.set_column(column, column, 30, workbook.add_format({"num_format": form}))
        for column, name in enumerate(headers):
            sheet.write_string(0, column, name, workbook.add_format({"bold": True}))
        for row, each in enumerate(keys, start=1):
            for column, part in enumerate(each.key.values()):
                sheet.write_string(row, column, str(part))
            sheet.write_row(row, width, [each.rows, each.since, each.measure])
    return Markup("data:{};base64,{}").format(_WORKBOOK, b64encode(content.getvalue()).decode())


def accepted_keys(result: Result, run: Run, folder: ResultsFolder) -> list[tuple[Key, int]]:
    """Return the most common keys that `known=` let through, each with its number of rows."""
    with ignoring_errors():
        if result.known_count and (saved := SavedRows.of(result, folder)) and not _is_overwritten(saved, run):
            return replace(saved, frame=saved.frame.filter(pl.last() == KNOWN)).by_key(MOST_KEYS_SHOWN)
    return []


@dataclass(frozen=True)
class SavedFile:
    title: str
    path: Location
    # A link relative to the report. None if the file is outside the results folder.
    link: str | None = None
    rows: pl.DataFrame | None = None
    is_of_child: bool = False


def files_of(result: Result, run: Run, folder: ResultsFolder, *, has_all_columns: bool) -> list[SavedFile]:
    titles = {path: _TITLES.get(Path(path).parent.name, "Parent rows") for path in result.other_paths}
    if result.orphans_path and result.reasons:
        titles = {result.orphans_path: f"{counted(sum(result.reasons.values()), 'row')} of {result.child}"} | titles
    files = [_file(title, path, result, run, folder) for path, title in titles.items()]
    return files if has_all_columns else [_with_own_columns(each, result, run) for each in files]


def _with_own_columns(file: SavedFile, result: Result, run: Run) -> SavedFile:
    """Keep only the columns that the check names, and those that we added, because the report gets mailed."""
    if file.rows is None:
        return file
    # Any one of a child's keys may give its `row_key`.
    row_key = [name for each in run.results if each.child == result.child for name in each.row_key]
    named = [*result.on, *row_key, result.measure or ""] if file.is_of_child else result.parent_on
    # `Table` ignores the case of a header.
    shown = {name.strip().casefold() for name in named}
    # Ours come last, with more underscores if the table has the same names.
    added = "row|reason" if file.is_of_child else _ADDED_COLUMNS.get(Path(file.path).parent.name, "row")
    ours = {name.lstrip("_"): name for name in file.rows.columns if re.fullmatch(f"_+({added})", name)}
    columns = [each for each in file.rows if each.name.strip().casefold() in shown or each.name in ours.values()]
    return replace(file, rows=pl.DataFrame(columns))


def _file(title: str, path: Location, result: Result, run: Run, folder: ResultsFolder) -> SavedFile:
    saved = SavedRows.at(path, result, folder)
    if saved is None or _is_overwritten(saved, run):
        return SavedFile(title, path)
    rows = None
    with ignoring_errors():
        rows = _sample_each_reason(saved, result) if path == result.orphans_path else saved.first(_SAMPLE_ROWS)
    within = str(saved.path).removeprefix(str(folder.location)).replace("\\", "/").lstrip("/")
    link = f"./{quote(within)}" if saved.is_escaped else None
    return SavedFile(title, saved.path, link, rows, is_of_child=path == result.orphans_path)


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


@dataclass(frozen=True)
class Point:
    result: Result
    # Both are row counts. Both are None if the check was skipped or had an error.
    orphans: int | None
    limit: int | None


def trend_of(result: Result, history: History) -> list[Point]:
    """Return a point for this run and for earlier ones, newest first. Return no points if this is the first run."""
    runs: dict[object, Result] = {result.run_id: result}
    for earlier in _newest_first(result, history):
        if earlier.checked_at >= result.checked_at:
            continue
        if (earlier.on, earlier.parent_on) != (result.on, result.parent_on):
            break
        runs.setdefault(earlier.run_id or earlier.checked_at, earlier)
        if len(runs) == _RUNS_SHOWN:
            break
    return [_point(each) for each in runs.values()] if len(runs) > 1 else []


def _newest_first(result: Result, history: History) -> Iterator[Result]:
    with suppress(HistoryError):
        for offset in count(step=_RUNS_SHOWN):
            page = history.results(result.qualified_name, limit=_RUNS_SHOWN, offset=offset)
            yield from page
            if len(page) < _RUNS_SHOWN:
                return


def _point(result: Result) -> Point:
    if result.status in ("error", "skipped"):
        return Point(result, None, None)
    limits = [] if result.max_orphan_count is None else [result.max_orphan_count]
    if result.max_orphan_percent is not None:
        limits.append(Fraction(str(result.max_orphan_percent)) * result.total_child_rows // 100)
    return Point(result, result.orphan_count, min(limits, default=None))

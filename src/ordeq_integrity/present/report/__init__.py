"""`report.html`: one file that needs no network and runs no script."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from ordeq_integrity import text
from ordeq_integrity.declare.describe import limit_in_words
from ordeq_integrity.present.message import findings, tally
from ordeq_integrity.present.report.diagram import lay_out
from ordeq_integrity.present.report.trend import RUNS_SHOWN, Trend, trend_of
from ordeq_integrity.result import Result
from ordeq_integrity.runs import Run
from ordeq_integrity.store.database import HistoryError
from ordeq_integrity.store.folder import REPORT, ResultsFolder
from ordeq_integrity.store.history import History
from ordeq_integrity.store.saved_rows import SavedRows

# Worst first. Each status has a sign as well as a colour.
_SIGNS = {"fail": "✕", "error": "?", "warn": "!", "pass": "✓", "skipped": "·"}
_SAMPLE_ROWS = 5
# With more, the checks that need attention are shown by themselves first.
_MOST_CHECKS_AT_A_GLANCE = 12


@dataclass(frozen=True)
class Section:
    result: Result
    findings: list[str]
    trend: Trend | None
    rows: pl.DataFrame | None
    link: str | None


def write_report(folder: ResultsFolder, run: Run) -> None:
    results = sorted(run.results, key=lambda result: (list(_SIGNS).index(result.status), result.name))
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "printable": text.printable,
        "shown": text.shown,
        "shown_key": text.shown_key,
        "percent": text.percent,
        "number": "{:,}".format,
    }
    is_small = len(results) <= _MOST_CHECKS_AT_A_GLANCE
    problems = [result for result in results if result.status not in ("pass", "skipped")]
    page = templates.get_template("report.html.jinja").render(
        sections=[_section(result, folder) for result in results],
        counts=Counter(result.status for result in results),
        last_run=max((result.checked_at for result in results), default=None),
        tally=tally(results),
        is_small=is_small,
        diagram=lay_out(results),
        problems=None if is_small or len(problems) in (0, len(results)) else lay_out(problems),
        signs=_SIGNS,
        limit_in_words=limit_in_words,
    )
    folder.files.write(REPORT, page.encode())


def _section(result: Result, folder: ResultsFolder) -> Section:
    earlier = []
    with suppress(HistoryError):
        earlier = History(folder.location).results(result.name, limit=RUNS_SHOWN)
    rows, link = None, None
    if saved := SavedRows.of(result, folder):
        rows, link = saved.first(_SAMPLE_ROWS), quote(Path(os.path.relpath(saved.path, folder.location)).as_posix())
    return Section(result, list(findings(result)), trend_of(result, earlier), rows, link)

"""Writes `report.html`, a page about one run and the totals. It is one file, with no script or network access."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from ordeq_integrity import text
from ordeq_integrity.present import totals
from ordeq_integrity.present.message import tally
from ordeq_integrity.present.report import check_data
from ordeq_integrity.present.report.check_data import Point, SavedFile, files_of, trend_of
from ordeq_integrity.present.report.diagram import lay_out
from ordeq_integrity.present.report.overview import (
    RECENT_PARTITIONS,
    Action,
    Overview,
    actions,
    bar_heights,
    command,
    headline,
    listed_rows,
    read_overview,
    resolution_of,
    with_days_not_run,
)
from ordeq_integrity.records import replace
from ordeq_integrity.result import SIGNS, Result, printable_prose, summary
from ordeq_integrity.result.fields import Key
from ordeq_integrity.result.message import findings, key_changes, known_rows
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.database import HistoryError
from ordeq_integrity.store.folder import REPORT, ResultsFolder
from ordeq_integrity.store.history import History

# With more checks than this, those that passed or were skipped are collapsed.
_MOST_CHECKS_AT_A_GLANCE = 12


@dataclass(frozen=True)
class Section:
    """The part of the page about one check."""

    index: int
    result: Result
    summary: str
    findings: list[str]
    accepted: list[tuple[Key, int]]
    # If later runs have solved the problem, the sentence that says so.
    resolution: str | None
    actions: list[Action]
    files: list[SavedFile]
    trend: list[Point]


def write_report(folder: ResultsFolder, run: Run, *, has_all_columns: bool = False) -> None:
    history = History(folder.location)
    elsewhere = _only_in_other_runs(run, history)
    overview = read_overview(folder, run, elsewhere)
    results = sorted(run.checks, key=lambda each: (list(SIGNS).index(each.status), -each.orphan_count, each.name))
    sections = [
        _section(index, result, run, overview, folder, history, has_all_columns) for index, result in enumerate(results)
    ]
    is_large = len(results) > _MOST_CHECKS_AT_A_GLANCE
    problems = [each for each in sections if each.result.status not in ("pass", "skipped")]
    keys = {index: result for index, result in enumerate(results) if result.on}
    problem_keys = {index: result for index, result in keys.items() if index < len(problems)}
    page = (
        _templates()
        .get_template("report.html.jinja")
        .render(
            run=run,
            headline=headline(run),
            overview=overview,
            written_at=datetime.now(UTC),
            is_large=is_large,
            has_all_columns=has_all_columns,
            problems=problems,
            others=sections[len(problems) :],
            diagrams=lay_out(keys),
            diagrams_of_problems=lay_out(problem_keys) if is_large and len(problem_keys) < len(keys) else [],
            elsewhere=elsewhere,
            command=partial(command, folder),
        )
    )
    folder.hide_from_git()
    folder.files.write(REPORT, page.encode())


def _section(
    index: int,
    result: Result,
    run: Run,
    overview: Overview,
    folder: ResultsFolder,
    history: History,
    has_all_columns: bool,
) -> Section:
    resolution = resolution_of(result, run, overview)
    owed = "; rows were owed to the totals" if result.backlog_count and not (result.orphan_count or resolution) else ""
    return Section(
        index=index,
        result=result,
        summary=_why_skipped(result, run) if result.status == "skipped" else _summary(result) + owed,
        findings=[
            *findings(result, only_checked=run.kind != "pipeline", key_text=check_data.key_in_prose),
            *known_rows(result),
            *key_changes(result, check_data.key_in_prose),
        ],
        accepted=check_data.accepted_keys(result, run, folder),
        resolution=resolution,
        actions=[] if resolution else list(actions(result, run, folder)),
        files=files_of(result, run, folder, has_all_columns=has_all_columns),
        trend=trend_of(result, history) if result.on else [],
    )


def _summary(result: Result) -> str:
    """Summarise a result without its error, which is shown elsewhere, or its backlog, which may be out of date."""
    if result.error and (result.status == "error" or not result.on):
        return "could not be checked" if result.on else "raised an error"
    return summary(replace(result, backlog_count=0, overdue_count=0))


def _why_skipped(result: Result, run: Run) -> str:
    if run.ending != "passed":
        return "not checked: the run ended before this check, or did not need it"
    return f"not checked: no node of this run loads or saves {result.child or 'its table'}"


def _only_in_other_runs(run: Run, history: History) -> list[Result]:
    """Return the latest result of each check that this run does not have."""
    own = {(module, result.name) for result in run.results for module in (result.module, None)}
    with suppress(HistoryError):
        return [result for result in history.latest() if (result.module, result.name) not in own]
    return []


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__name__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # This applies to every printed value, so no control character reaches the page.
        finalize=lambda value: printable_prose(value) if type(value) is str else value,
    )
    templates.globals |= {
        "signs": SIGNS,
        "summary": _summary,
        "tally": tally,
        "text": text,
        "totals": totals,
        "key_lists": check_data,
        "recent_partitions": RECENT_PARTITIONS,
        "bar_heights": bar_heights,
        "with_days_not_run": with_days_not_run,
        "listed_rows": listed_rows,
    }
    templates.filters |= {"marked": check_data.marked, "number": "{:,}".format, "time": _time, "age": _age}
    return templates


def _utc(time: datetime | str) -> datetime:
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def _time(time: datetime | str, form: str = "%Y-%m-%d %H:%M UTC") -> str:
    return _utc(time).strftime(form)


def _age(changed: str, run: Run) -> str:
    seconds = (run.started_at - _utc(changed)).total_seconds()
    for unit, length in {"day": 86_400, "hour": 3_600, "minute": 60}.items():
        if seconds >= length:
            return f"{text.counted(int(seconds // length), unit)} before this run"
    return "just before this run" if seconds > 0 else "during this run"

"""Describes what a run changed since the last alert."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from ordeq_integrity.backlog.missing import MissingKeyLists, MissingKeys
from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.backlog.totals import PartitionStatus, read_account
from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.identity.partition import masked, series_of
from ordeq_integrity.present.message import describe_overwritten
from ordeq_integrity.present.totals import describe_size, describe_totals
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.key_table import find_keys
from ordeq_integrity.text import MOST_LISTED, as_decimal, counted, printable, shown, shown_key, some

# Characters that can start a mention, a link or markup. Punctuation in a number or name, or before a space, is safe.
_MARKUP = re.compile(
    r"[@#$&~|*`<>\[\]\u3002\uff03\uff0e\uff20\uff61]|\.(?!\s|$|\d+\b(?!\.\w))|(?<!\d)[:/](?!\s)|[:/](?![\d\s])|\b_|_\b"
)
# In a name, only what could notify people, or hide a link behind other text.
_MENTION = re.compile(r"[@\uff20]|<(?!lambda>)|\](?=\()")
# A message puts text from the data in double quotes. Long text is cut off before the closing one.
_QUOTED = re.compile(r'("(?:[^"\\]|\\.)*"?)')
_SPELLED = {"@": "at", "<": "lt", ">": "gt", "*": "star", "`": "backtick"}


@dataclass(frozen=True)
class AlertLine:
    owner: str | None
    text: str
    # For a service that acts on mentions, links and markup. If it is None, `text` is safe there.
    escaped: str | None = None


@dataclass
class ReportedProblems:
    """What has been reported about one pipeline and series since it was last without problems."""

    # The qualified names of failing checks, and the descriptions of crashes and refusals.
    failing: list[str] = field(default_factory=list)
    # The qualified names of the checks that owe rows.
    owing: list[str] = field(default_factory=list)
    owners: list[str | None] = field(default_factory=list)
    refused_partitions: list[str] = field(default_factory=list)
    # False if the only problem was orphans that a check tolerates.
    affected_totals: bool = False


@dataclass
class Reported:
    pipelines: dict[str, ReportedProblems] = field(default_factory=dict)
    # For each check: the highest `listed_at` of the reported keys, and the number of orphan keys that are not listed.
    keys_until: dict[str, int] = field(default_factory=dict)
    unlisted_keys: dict[str, int] = field(default_factory=dict)
    # The check that last reported each relationship to each owner, so that a renamed check does not repeat it.
    checks: dict[str, str] = field(default_factory=dict)


def subject_of(run: Run, pipeline: str) -> str:
    """Return what an alert is about. Each series, such as a shop, has its own problems."""
    is_named = run.partition and run.partition.series and not run.partition.is_only_a_time
    return f"{pipeline} {series_of(run.partition)}" if is_named else pipeline


def describe_changes(reported: Reported, run: Run, pipeline: str, folder: ResultsFolder | None) -> list[AlertLine]:
    """Return the lines of this run's alert, or none if nothing changed. This also updates `reported`."""
    subject, evaluated = subject_of(run, pipeline), [each for each in run.checks if each.status != "skipped"]
    problems = reported.pipelines.pop(subject, None)
    if problems is None and evaluated:
        # A program that failed before it got to its pipeline was reported without a name.
        problems = reported.pipelines.pop(subject_of(run, ""), None)
    problems = problems or ReportedProblems()
    lines = _new_failures(problems, run)
    for result in (each for each in evaluated if each.on):
        lines += _new_orphans(reported, problems, result, run, folder)
    if run.overwritten_partitions:
        lines.append(_line(None, describe_overwritten(run)))
    if not (lines or problems.owners):
        return []
    if run.ending == "refused" and run.partition not in (None, *problems.refused_partitions):
        problems.refused_partitions.append(str(run.partition))
    statuses = _read_statuses(folder)
    is_well = run.ending == "passed" and statuses is not None and _is_complete(statuses, run)
    recovery = []
    if is_well and (problems.affected_totals or not any(each.missing_key_count for each in evaluated)):
        text = _describe_recovery(problems, statuses or [], series_of(run.partition) if subject != pipeline else None)
        recovery, problems = [_line(owner, text) for owner in problems.owners], ReportedProblems()
    problems.affected_totals |= not is_well
    problems.owners = list(dict.fromkeys([*problems.owners, *(line.owner for line in lines)]))
    if problems.owners:
        reported.pipelines[subject] = problems
    lines = recovery + lines
    endings = [describe_totals(statuses)] if statuses and run.ending != "refused" else []
    owners = dict.fromkeys(line.owner for line in lines)
    return lines + [_line(owner, text) for text in (*endings, f"Run {run.id}") for owner in owners]


def _read_statuses(folder: ResultsFolder | None) -> list[PartitionStatus] | None:
    """Return the status of each partition, or None if that cannot be read."""
    if folder:
        with ignoring_errors():
            return read_account(folder).statuses
    return None


def _is_complete(statuses: Sequence[PartitionStatus], run: Run) -> bool:
    own = (each for each in statuses if each.stored_table or series_of(each.partition) == series_of(run.partition))
    return all(each.state == "complete" for each in own)


def _describe_recovery(problems: ReportedProblems, statuses: Sequence[PartitionStatus], series: str | None) -> str:
    # `status` does not list a partition whose runs were all refused.
    if unrun := sorted({*problems.refused_partitions} - {each.partition for each in statuses}, key=str):
        return f"It runs again, but these were refused and have not run since: {some(unrun, len(unrun))}."
    return f"All is well again in the partitions {series}." if series else "All is well again."


def _new_failures(problems: ReportedProblems, run: Run) -> list[AlertLine]:
    failures = {each.qualified_name: _line(each.owner, _describe_failure(each)) for each in run.checks if each.stops}
    if run.ending == "refused":
        failures["The run was refused. Its log says why."] = _line_of_refusal(run)
    elif run.ending == "crashed" or (run.ending == "stopped" and not failures):
        how = "crashed in" if run.ending == "crashed" else "was stopped by"
        text = f"The run {how} {', '.join(run.ended_by)}. Its log says why."
        failures[text] = _line(None, text)
    new = [line for name, line in failures.items() if name not in problems.failing]
    passing = {each.qualified_name for each in run.checks if each.status in ("pass", "warn")}
    problems.failing = [] if run.ending == "passed" else sorted({*problems.failing} - passing | {*failures})
    return new


def _describe_failure(result: Result) -> str:
    if result.exceeds_max_wait or result.exceeds_max_owed:
        return f"{result.name} failed: the owed rows exceed {'max_wait' if result.exceeds_max_wait else 'max_owed'}."
    if result.status == "fail" and result.orphan_count:
        return f"{result.name} failed. Orphans: {_size(result, result.orphan_count, result.orphan_measure)}."
    return f"{result.name} {'failed' if result.status == 'fail' else 'had an error'}. The run's log says why."


def _new_orphans(
    reported: Reported, problems: ReportedProblems, result: Result, run: Run, folder: ResultsFolder | None
) -> list[AlertLine]:
    name, relationship = result.qualified_name, f"{masked(result.relationship, run.partition)} {result.owner}"
    earlier = reported.checks.get(relationship, name)
    is_renamed = earlier not in (each.qualified_name for each in run.results)
    reported.checks[relationship] = name if is_renamed else earlier
    line = _new_keys(reported, result, folder, earlier if is_renamed else None)
    was_owing = name in problems.owing or (is_renamed and earlier in problems.owing)
    problems.owing = [each for each in problems.owing if each != name] + ([name] if result.backlog_count else [])
    if line is None and result.backlog_count and not was_owing:
        # Their key may be null, or may have been reported for another series.
        size = _size(result, result.backlog_count, result.backlog_measure)
        line = _line(result.owner, f"{result.name} has set aside {size}.")
    return [line] if line else []


def _new_keys(
    reported: Reported, result: Result, folder: ResultsFolder | None, old_name: str | None
) -> AlertLine | None:
    name = result.qualified_name
    if result.missing_key_count == 0:
        reported.keys_until.pop(name, None)
        reported.unlisted_keys.pop(name, None)
        return None
    found: MissingKeys | None = None
    new = []
    with ignoring_errors():
        if folder and result.missing_key_count:
            found, until = MissingKeyLists(folder).of(name), reported.keys_until.get(name, -1)
            reported.keys_until[name] = max([until, *(each.listed_at for each in found)])
            old = _keys_listed_for(folder, old_name) if old_name and old_name in reported.keys_until else set()
            new = [each for each in found if each.listed_at > until and tuple(each.key.values()) not in old]
    unlisted_before = reported.unlisted_keys.get(name, reported.unlisted_keys.get(old_name or "", 0))
    if result.status != "error":
        reported.unlisted_keys[name] = 0 if found is not None and found.is_whole else result.orphan_key_count
    lacks = "has no row that is valid at the right time for" if result.has_periods else "lacks"
    start = f"{result.name}: {' or '.join(result.parents)} {lacks}"
    if new:
        size = _size(result, sum(each.rows for each in new), added_up(each.measure for each in new))
        keys = [(shown_key(each.key), f" ({_size(result, each.rows, each.measure)})") for each in new[:MOST_LISTED]]
        return _line_with_keys(result.owner, f"{start} {counted(len(new), 'new key')}, for {size}", keys, len(new))
    if (count := reported.unlisted_keys.get(name, 0)) > unlisted_before:
        size = _size(result, result.orphan_count, result.orphan_measure)
        keys = [(shown_key(key), "") for key in result.orphan_sample]
        return _line_with_keys(result.owner, f"{start} {counted(count, 'key')}, for {size}", keys, count)
    return None


def _keys_listed_for(folder: ResultsFolder, check: str) -> set[tuple[object, ...]]:
    keys = (key for table in find_keys(folder, check) for group in table.missing for key in group.keys)
    return {tuple(json.loads(key)) for key in keys}


def _size(result: Result, rows: int, total: float | Decimal | None) -> str:
    return describe_size(rows, {result.measure: as_decimal(total)} if result.measure else {})


def _line(owner: str | None, words: str) -> AlertLine:
    """`words` are ours, with the user's names for things."""
    return AlertLine(owner, printable(words), escape_name(words))


def _line_of_refusal(run: Run) -> AlertLine:
    """The reason is in our words, but what it quotes may be a key."""
    text, escaped = f"The run was refused: {run.error or ''}", ""
    for part in _QUOTED.split(text):
        may_be_data = part.startswith('"') and part != shown(run.partition)
        escaped += _escape(_MARKUP, part) if may_be_data else escape_name(part)
    return AlertLine(None, printable(text), escaped)


def _line_with_keys(owner: str | None, words: str, keys: Sequence[tuple[str, str]], count: int) -> AlertLine:
    """Each of `keys` is a key, and our words about it."""
    exact = some([key + size for key, size in keys], count)
    escaped = some([_escape(_MARKUP, key) + escape_name(size) for key, size in keys], count)
    return AlertLine(owner, printable(f"{words}: {exact}."), f"{escape_name(words)}: {escaped}.")


def escape_name(text: str) -> str:
    return _escape(_MENTION, text)


def _escape(characters: re.Pattern[str], text: str) -> str:
    """Put characters in parentheses. Backslashes would not help, as clients find links in plain text too."""
    return characters.sub(lambda found: f"({_SPELLED.get(found[0], found[0])})", printable(text))

"""A result as plain text: what is wrong, where, and what to do next."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ordeq_integrity.declare.describe import limit_in_words
from ordeq_integrity.result import NO_SUCH_KEY, PENDING, Key, Result
from ordeq_integrity.text import counted, percent, printable, shown_key

_MOST_KEYS_SHOWN = 5
_STATUSES = {"fail": "failed", "error": "in error", "warn": "warned", "pass": "passed", "skipped": "skipped"}


def describe(result: Result) -> str:
    heading = f"{result.status.upper()} {result.name}{' (stored check)' if result.stored else ''}"
    # A user's own check node has no key.
    heading += f": {result.relationship}" if result.on else ""
    return "\n  ".join(printable(line) for line in [heading, *details(result)])


def describe_stop(results: Sequence[Result]) -> str:
    """Every check that stopped the run."""
    stopping = [describe(result) for result in results if result.status in ("fail", "error")]
    return "\n\n".join([*stopping, tally(results)])


def tally(results: Sequence[Result]) -> str:
    counts: Counter[str] = Counter(result.status for result in results)
    parts = [f"{counts[status]} {word}" for status, word in _STATUSES.items() if counts[status]]
    return f"{counted(len(results), 'check')}: {', '.join(parts)}" if parts else "no foreign keys"


def details(result: Result) -> Iterator[str]:
    if result.description and result.status != "pass":
        yield result.description
    yield from findings(result)
    yield from (f"hint: {hint}" for hint in result.hints)
    if result.orphans_path and (result.orphan_count or result.pending_count):
        yield f"rows saved to {short_path(result.orphans_path)}"
    yield from (f"parent rows saved to {short_path(path)}" for path in result.other_paths)


def findings(result: Result) -> Iterator[str]:
    if result.status in ("pass", "warn", "fail") and result.on:
        yield from _orphans(result)
        yield from _changes(result)
        yield from _parents(result)
    if result.error:
        yield result.error


def short_path(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _orphans(result: Result) -> Iterator[str]:
    nulls = f"; {result.null_count:,} with a null key" if result.null_count else ""
    if not result.orphan_count:
        yield f"{counted(result.total_child_rows, 'row')} checked, no orphans{nulls}"
    else:
        limit = limit_in_words(result.max_orphan_count, result.max_orphan_percent)
        verb = "has" if result.orphan_count == 1 else "have"
        yield (
            f"{result.orphan_count:,} of {counted(result.total_child_rows, 'row')} ({percent(result.orphan_percent)}) "
            f"{verb} no parent{f'; the limit is {limit}' if limit else ''}{nulls}"
        )
        sample = zip(result.orphan_sample, result.orphan_sample_rows, result.orphan_sample_hints, strict=True)
        keys = [f"{shown_key(key)} ({counted(rows, 'row')}{f'; {hint}' if hint else ''})" for key, rows, hint in sample]
        yield _some(keys, result.orphan_key_count)
    if set(reasons := {why: rows for why, rows in result.reasons.items() if why != PENDING}) - {NO_SUCH_KEY}:
        yield ", ".join(f"{why}: {counted(rows, 'row')}" for why, rows in reasons.items())
    if result.pending_count:
        keys = [shown_key(key) for key in result.pending_sample[:_MOST_KEYS_SHOWN]]
        yield f"{counted(result.pending_count, 'row')} pending, within the grace period, such as {', '.join(keys)}"
    if result.takes_every_row:
        yield (
            f"on_orphans={result.on_orphans!r} would take every row, so the parent is probably empty or wrong; "
            "to allow it, set max_orphan_percent=100"
        )
    elif result.status == "warn" and result.reasons and result.on_orphans in ("quarantine", "unknown"):
        done = "set aside" if result.on_orphans == "quarantine" else "given the unknown key"
        yield f"{counted(sum(result.reasons.values()), 'row')} {done}"


def _changes(result: Result) -> Iterator[str]:
    if result.new_keys or result.open_keys or result.resolved_keys:
        parts = [
            f"{count:,} {state}{f' ({_keys(sample, count)})' if sample else ''}"
            for count, state, sample in (
                (result.new_keys, "new", result.new_sample),
                (result.open_keys, "still open", []),
                (result.resolved_keys, "resolved", result.resolved_sample),
            )
            if count is not None
        ]
        yield f"keys since the last run: {', '.join(parts)}"
    if result.keys_capped:
        yield "the history's cap on keys was reached: it follows only the commonest"


def _parents(result: Result) -> Iterator[str]:
    if count := result.duplicate_parent_keys:
        keys = _keys(result.duplicate_sample, count)
        yield f"{counted(count, 'duplicate parent key')} would multiply rows in a join: {keys}"
    if result.parents_below_min:
        yield f"{counted(result.parents_below_min, 'parent')} with fewer children than {result.min_child_count}"
    if result.parents_above_max:
        yield f"{counted(result.parents_above_max, 'parent')} with more children than {result.max_child_count}"
    if result.cardinality_sample:
        parents = [
            f"{shown_key({name: row[name] for name in list(row)[:-1]})} has {row['_child_count']:,}"
            for row in result.cardinality_sample
        ]
        yield _some(parents, (result.parents_below_min or 0) + (result.parents_above_max or 0))


def _keys(sample: Sequence[Key], total: int) -> str:
    return _some([shown_key(key) for key in sample], total)


def _some(items: Sequence[str], total: int) -> str:
    listed = items[:_MOST_KEYS_SHOWN]
    return ", ".join(listed) + (f" and {total - len(listed):,} more" if total > len(listed) else "")

"""A result as plain text: what is wrong, where, and what to do next."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path

from ordeq_integrity.declare.declaration import limit_in_words
from ordeq_integrity.result.backlog import backlog_lines, exceeded_limit, owed_rows, received_rows
from ordeq_integrity.result.fields import NO_SUCH_KEY, NOT_VALID, NULL_KEY, SET_ASIDE, Key, Location, ResultFields
from ordeq_integrity.text import (
    MOST_LISTED,
    amount,
    as_decimal,
    counted,
    in_one_format,
    percent,
    printable,
    shown_key,
    some,
)

KeyFormatter = Callable[[Key], str]


def describe(result: ResultFields, *, only_checked: bool = False) -> str:
    """Return the message that a run prints: what is missing, and what to do.

    `only_checked` is True if no pipeline ran. The message then says what a repair would have done.
    """
    return _under_heading(result, details(result, only_checked=only_checked))


def describe_in_full(result: ResultFields, *, only_checked: bool) -> str:
    """Return the longer message for `inspect`. It has no advice on the backlog, which may have changed since."""
    lines = [
        *_description(result),
        *findings(result, only_checked=only_checked),
        *known_rows(result),
        *received_rows(result),
        *exceeded_limit(result),
        *(f"after this run, {line}; `ordeq-integrity backlog` shows what is owed now" for line in owed_rows(result)),
        *key_changes(result),
        *_error_and_hints(result),
        *_parent_files(result),
        *_saved_files(result),
    ]
    return _under_heading(result, lines)


def _under_heading(result: ResultFields, lines: Iterable[str]) -> str:
    heading = f"{result.status.upper()} {result.name}{' (stored check)' if result.stored else ''}"
    # A user's own check node has no key.
    heading += f": {result.relationship}" if result.on else ""
    return "\n  ".join(printable(line) for line in [heading, *lines])


def details(result: ResultFields, *, only_checked: bool = False) -> Iterator[str]:
    """Yield the lines of `describe` that come after its heading."""
    if result.status != "pass":
        yield from _description(result)
    yield from findings(result, only_checked=only_checked)
    yield from backlog_lines(result)
    yield from _error_and_hints(result)
    if result.status != "pass":
        yield from _saved_files(result)


def findings(result: ResultFields, *, only_checked: bool, key_text: KeyFormatter = shown_key) -> Iterator[str]:
    """Yield the lines about what the check found in its tables."""
    if result.status in ("pass", "warn", "fail") and result.on:
        yield from _orphans(result, key_text)
        yield from _pending(result, key_text)
        yield from _consequences(result, only_checked)
        yield from _parents(result, key_text)


def _description(result: ResultFields) -> list[str]:
    return (result.description or "").replace("\xa0", " ").splitlines()


def _error_and_hints(result: ResultFields) -> Iterator[str]:
    if result.error:
        yield result.error
    yield from (f"hint: {hint}" for hint in result.hints)


def _parent_files(result: ResultFields) -> Iterator[str]:
    for origin in (each for each in result.origins[1:] if each["modified_at"]):
        changed = datetime.fromisoformat(origin["modified_at"]).astimezone()
        yield f"{origin['table']} is {short_path(origin['location'])}, last changed {changed:%Y-%m-%d %H:%M}"


def _saved_files(result: ResultFields) -> Iterator[str]:
    if result.orphans_path and result.reasons:
        yield f"rows saved to {short_path(result.orphans_path)}"
    yield from (f"parent rows saved to {short_path(path)}" for path in result.other_paths)


def short_path(place: Location) -> str:
    """Return the path relative to the current folder, if it is inside that folder."""
    return str(Path(place).relative_to(Path.cwd()) if Path(place).is_relative_to(Path.cwd()) else place)


def _option(name: str, value: object) -> str:
    """Show how to set an option, in Python and on the command line."""
    return f"{name}={json.dumps(value)} (--{name.replace('_', '-')} {value})"


def _orphans(result: ResultFields, key_text: KeyFormatter) -> Iterator[str]:
    """Describe the rows whose key has no parent, and then the rows with a null key."""
    null_keys = result.reasons.get(NULL_KEY, 0)
    unmatched = result.orphan_count - null_keys
    allowed_nulls = f"; {count:,} with a null key" if (count := result.null_count - null_keys) else ""
    limit = limit_in_words(result.max_orphan_count, result.max_orphan_percent)
    if limit:
        limit = f"; the limit{' on all orphans' if null_keys and unmatched else ''} is {limit}"
    if result.no_rows_because:
        yield f"no row was checked: {result.no_rows_because}"
    elif not result.orphan_count:
        orphans = "new orphans" if result.known_count else "orphans"
        yield f"{counted(result.total_child_rows, 'row')} checked, no {orphans}{allowed_nulls}"
    if count := result.where_null_count:
        yield (
            f"{counted(count, 'row')} not checked, because where gives null, not true or false. Fill in the column, or "
            "test it with IS NULL in where"
        )
    if unmatched:
        yield f"{_share(unmatched, result)} no parent{'' if null_keys else orphan_amount(result)}{limit}{allowed_nulls}"
        yield from _orphan_keys(result, key_text)
    if null_keys:
        yield f"{_share(null_keys, result)} a null key, and would drop out of an inner join{'' if unmatched else limit}"
        if result.status == "fail":
            yield f"if the key is optional, set {_option('nulls', 'allow')}"
            yield "if those rows are never joined, like deletes in a change feed, exclude them with where= (--where)"
        if result.total_measure is not None:
            yield f"affected: {counted(result.orphan_count, 'row')}{orphan_amount(result)}"
    if _parent_may_have_keys(result):
        reasons = (why for why in result.reasons if why in (NO_SUCH_KEY, NOT_VALID, SET_ASIDE))
        yield ", ".join(f"{why}: {counted(result.reasons[why], 'row')}" for why in reasons)


def _orphan_keys(result: ResultFields, key_text: KeyFormatter) -> Iterator[str]:
    sample = list(zip(result.orphan_sample, result.orphan_sample_rows, result.orphan_sample_hints, strict=True))
    keys = [
        f"{key_text(key)} ({counted(rows, 'row')}{f'; {hint}' if hint else ''})"
        for key, rows, hint in sample
        if None not in key.values()
    ]
    if keys:
        label = "keys" if _parent_may_have_keys(result) else f"missing from {' and '.join(result.parents)}"
        yield f"{label}: {some(keys, result.orphan_key_count - len(sample) + len(keys))}"


def _parent_may_have_keys(result: ResultFields) -> bool:
    """Return True if some orphans have a parent row that was set aside, or is not valid at their time."""
    return NOT_VALID in result.reasons or SET_ASIDE in result.reasons


def _share(rows: int, result: ResultFields) -> str:
    total = result.total_child_rows
    return f"{rows:,} of {counted(total, 'row')} ({percent(rows * 100 / total)}) {'has' if rows == 1 else 'have'}"


def orphan_amount(result: ResultFields) -> str:
    """Return text such as `, amount 4.20 of 318.50`, or nothing if the check has no `measure`."""
    if result.total_measure is None:
        return ""
    part, whole = in_one_format(map(as_decimal, (result.orphan_measure or 0, result.total_measure)))
    return f", {result.measure} {amount(part)} of {amount(whole)}"


def known_rows(result: ResultFields) -> Iterator[str]:
    if result.known_count and result.known_path:
        worth = "" if result.known_measure is None else f", {result.measure} {amount(result.known_measure)},"
        rows = counted(result.known_count, "row")
        yield f"{rows}{worth} with known keys, accepted in {short_path(result.known_path)}"


def _pending(result: ResultFields, key_text: KeyFormatter) -> Iterator[str]:
    if result.pending_count:
        keys = [key_text(key) for key in result.pending_sample[:MOST_LISTED]]
        yield f"{counted(result.pending_count, 'row')} pending, within the grace period, such as {', '.join(keys)}"


def _consequences(result: ResultFields, only_checked: bool) -> Iterator[str]:
    """Say what happened to the orphans, or what the user can do about them."""
    repairs = result.on_orphans in ("quarantine", "unknown")
    has_unmatched_rows = result.orphan_count > result.reasons.get(NULL_KEY, 0)
    if result.takes_every_row or result.takes_most_rows:
        setting = f"on_orphans={result.on_orphans!r}" if repairs else "grace"
        problem = (
            "every row, as the parent is empty"
            if result.takes_every_row
            else "more than half of the rows that need a parent, so that is probably out of date or the wrong table"
        )
        yield f"{setting} would apply to {problem}. To allow it, set {_option('max_orphan_percent', 100)}"
    elif repairs and result.reasons and not result.stops:
        done = "set aside" if result.on_orphans == "quarantine" else "given the unknown key"
        if only_checked:
            done = f"would be {done}"
        elif result.was_stopped:
            done = f"would have been {done}"
        yield f"{counted(sum(result.reasons.values()), 'row')} {done}"
    elif not repairs and result.status == "fail" and result.max_orphan_count == 0 and has_unmatched_rows:
        remedy = "Fix the check that set their parents aside" if SET_ASIDE in result.reasons else "Add or fix the keys"
        yield f"an inner join would drop those rows. {remedy}, or allow them with max_orphan_count, on_orphans or known"


def key_changes(result: ResultFields, key_text: KeyFormatter = shown_key) -> Iterator[str]:
    if result.new_keys or result.open_keys or result.resolved_keys or result.gone_keys:
        parts = [
            f"{count:,} {state}{f' ({_keys(sample, count, key_text)})' if sample else ''}"
            for count, state, sample in (
                (result.new_keys, "new", result.new_sample),
                (result.open_keys, "still open", []),
                (result.resolved_keys, "resolved", result.resolved_sample),
                (result.gone_keys or None, "gone", result.gone_sample),
            )
            if count is not None
        ]
        yield f"keys since the last run: {', '.join(parts)}"
    if result.keys_capped:
        yield "there are too many keys for the history, so it tracks only the most common ones"


def _parents(result: ResultFields, key_text: KeyFormatter) -> Iterator[str]:
    if (count := result.duplicate_parent_keys) and result.duplicate_parents != "allow":
        keys = _keys(result.duplicate_sample, count, key_text)
        advice = (
            f"; to allow them, set {_option('duplicate_parents', 'warn')}" if result.duplicate_parents == "fail" else ""
        )
        yield f"{_duplicates(count, result.duplicate_keys_in_use)}: {keys}{advice}"
    if result.parents_below_min:
        yield f"{counted(result.parents_below_min, 'parent')} with fewer children than {result.min_child_count}"
    if result.parents_above_max:
        yield f"{counted(result.parents_above_max, 'parent')} with more children than {result.max_child_count}"
    if result.cardinality_sample:
        parents = [
            f"{key_text({name: row[name] for name in list(row)[:-1]})} has {row['_child_count']:,}"
            for row in result.cardinality_sample
        ]
        yield some(parents, (result.parents_below_min or 0) + (result.parents_above_max or 0))


def _duplicates(count: int, in_use: int | None) -> str:
    keys = counted(count, "duplicate parent key")
    if in_use == 0:
        return f"{keys} that no row uses yet, but a join will repeat any row that does"
    if in_use is not None and in_use < count:
        return f"{keys}, of which {in_use:,} would multiply rows in a join; no row uses the others yet"
    return f"{keys} would multiply rows in a join"


def _keys(sample: Sequence[Key], total: int, key_text: KeyFormatter = shown_key) -> str:
    return some([key_text(key) for key in sample], total)

"""The commands that show earlier results: `history` and `inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import click

from ordeq_integrity.cli.options import json_option, out_option, which_partition, which_run
from ordeq_integrity.cli.output import print_answer, print_description, print_json, print_table
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.present.progress import progress
from ordeq_integrity.text import MOST_INSPECTED, counted, duration, grouped, shown, shown_key

if TYPE_CHECKING:
    from ordeq_integrity.result import Result
    from ordeq_integrity.result.run import Run
    from ordeq_integrity.store.folder import ResultsFolder
    from ordeq_integrity.store.history import History


@click.command()
@click.argument("name", required=False)
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, 2**31), default=50, show_default=True, help="How many lines to show."
)
@click.option(
    "--offset", metavar="N", type=click.IntRange(0, 2**31), default=0, show_default=True, help="How many lines to skip."
)
@click.option("--keys", is_flag=True, help="List the check's orphan keys and when each was seen.")
@click.option("--prune", metavar="AGE", type=duration, help="Delete results older than this, such as 90d.")
@out_option
@json_option
def history(
    name: str | None, limit: int, offset: int, keys: bool, prune: timedelta | None, out: str | None, as_json: bool
) -> None:
    """Show earlier results, newest first.

    With NAME, shows only that check's results.

    \b
    Examples:
      ordeq-integrity history
      ordeq-integrity history orders_product --keys
      ordeq-integrity history --prune 90d
    """
    from ordeq_integrity.store.history import History

    stored = History(out)
    if prune is not None:
        if name is not None:
            raise DeclarationError("--prune applies to every check, so it takes no name")
        deleted = stored.prune(prune)
        print_answer(f"Deleted {counted(deleted, 'result')}.", {"deleted": deleted}, as_json)
    elif name is not None and not stored.count(name):
        known = ", ".join(result.name for result in stored.latest()) or "none"
        raise DeclarationError(f"no results of a check named {shown(name)}; there are: {known}")
    elif keys:
        if name is None:
            raise DeclarationError("--keys needs the name of a check")
        _show_keys(stored, name, slice(offset, offset + limit), as_json)
    elif as_json:
        print_json([result.to_dict() for result in stored.results(name, limit=limit, offset=offset)])
    else:
        _show_results(stored, name, limit, offset)


def _show_results(stored: History, name: str | None, limit: int, offset: int) -> None:
    summary, total = stored.summary(), stored.count(name)
    if summary.last_run is None:
        click.echo("No results yet. Run a check first, or name the results folder with --out.")
        return
    click.echo(
        f"{counted(summary.checks, 'check')}: {summary.passing} passing, {summary.failing} failing; "
        f"last run {summary.last_run.astimezone():%Y-%m-%d %H:%M:%S %Z}"
    )
    page = stored.results(name, limit=limit, offset=offset)
    rows = (
        (
            *(each.checked_at, each.partition, each.name, each.status, each.total_child_rows, each.orphan_count),
            *(each.new_keys, each.open_keys, each.resolved_keys, each.gone_keys),
        )
        for each in page
    )
    more = f"; the next page is --offset {offset + limit}" if offset + limit < total else ""
    headers = ("time", "partition", "check", "status", "rows", "orphans", "new keys", "still open", "resolved", "gone")
    print_table(headers, rows, f"{len(page):,} of {counted(total, 'result')}{more}")


def _show_keys(stored: History, name: str, page: slice, as_json: bool) -> None:
    from ordeq_integrity.result.fields import as_json as json_form

    keys = stored.keys(name)
    if as_json:
        print_json([json_form(vars(key)) for key in keys[page]])
        return
    rows = (
        (grouped(map(shown, key.key)), key.first_seen, key.last_seen, key.resolved_at, key.gone_at)
        for key in keys[page]
    )
    print_table(
        ("key", "first seen", "last seen", "resolved", "gone"),
        rows,
        f"{len(keys[page]):,} of {counted(len(keys), 'key')}",
    )


@click.command()
@click.argument("name", required=False)
@click.option("--key", metavar="TEXT", multiple=True, help="Only rows with this key. Repeat it for each column.")
@click.option(
    "--limit",
    metavar="N",
    type=click.IntRange(1, MOST_INSPECTED),
    default=20,
    show_default=True,
    help="How many keys and rows to show.",
)
@click.option(
    "--offset", metavar="N", type=click.IntRange(0, 2**31), default=0, show_default=True, help="How many rows to skip."
)
@which_run
@which_partition
@out_option
@json_option
def inspect(
    name: str | None,
    key: Sequence[str],
    limit: int,
    offset: int,
    run_id: str | None,
    partition: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    """Show a run, or the orphans of one check.

    With NAME, shows the orphans by key, by cause and as rows.

    \b
    Examples:
      ordeq-integrity inspect
      ordeq-integrity inspect orders_product --key P099
    """
    from ordeq_integrity.present.message import describe_run
    from ordeq_integrity.store.folder import ResultsFolder
    from ordeq_integrity.store.run_files import find_run

    folder = ResultsFolder(out)
    run = find_run(folder, run_id, partition)
    if name is not None:
        is_latest = run_id is None and partition is None
        result = _find(name, run, folder if is_latest else None)
        _show_orphans(result, run, folder, list(key), limit, offset, as_json)
    elif key:
        raise DeclarationError("--key needs the name of a check")
    elif as_json:
        print_json([result.to_dict() for result in run.results])
    else:
        rows = (
            (each.status, each.name, each.relationship)
            + ((each.total_child_rows, each.orphan_count, each.pending_count) if each.on else (None,) * 3)
            for each in run.checks
        )
        if run.checks:
            print_table(("status", "check", "key", "rows", "orphans", "pending"), rows)
        click.echo(describe_run(run))


def _find(name: str, run: Run, fallback: ResultsFolder | None) -> Result:
    """Return the check's result in this run, or else its latest result in the history of `fallback`."""
    from ordeq_integrity.store.history import History

    known = {result.name: result for result in run.checks}
    if name not in known and fallback and run.ending != "refused":
        with suppress(OSError):
            if earlier := History(fallback.location).results(name, limit=1):
                when = f"{earlier[0].checked_at.astimezone():%Y-%m-%d %H:%M}"
                click.echo(f"The latest run does not have this check. This is its result of {when}.", err=True)
                return earlier[0]
    if name not in known:
        why = f"; it was refused: {run.error}" if run.ending == "refused" else f"; there are: {', '.join(known)}"
        raise DeclarationError(f"no check named {shown(name)} in the run {run.id}{why}")
    return known[name]


def _show_orphans(
    result: Result, run: Run, folder: ResultsFolder, key: list[str], limit: int, offset: int, as_json: bool
) -> None:
    from ordeq_integrity.result.fields import as_json as json_form
    from ordeq_integrity.result.message import describe_in_full
    from ordeq_integrity.store.saved_rows import SavedRows

    with progress("Reading the saved rows"):
        saved = SavedRows.of(result, folder)
        saved = saved.with_key(key) if saved and key else saved
        sampled = list(zip(result.orphan_sample, result.orphan_sample_rows, strict=True))
        keys = []
        if saved is not None:
            keys = saved.by_key(limit) if saved.keys else sampled
        reasons = saved.by_reason() if saved and key else result.reasons
        rows = saved.first(limit, offset).to_dicts() if saved else []
    sample = zip(result.orphan_sample, result.orphan_sample_hints, strict=True)
    hints = {tuple(map(str, each.values())): hint for each, hint in sample}
    by_key: list[dict[str, Any]] = [
        {"key": each, "rows": count, "hint": hints.get(tuple(map(str, each.values())))} for each, count in keys
    ]
    if as_json:
        print_json(json_form({"result": result.to_dict(), "by_key": by_key, "by_cause": reasons, "rows": rows}))
        return
    print_description(describe_in_full(result, only_checked=run.kind != "pipeline" and result in run.checks))
    if saved is None:
        if result.reasons:
            click.echo("The rows cannot be shown: they were not saved to a file that can be read from here.")
        return
    if key and not reasons:
        click.echo(f"No saved row has the key {grouped(map(shown, key))}.")
        return
    listed = ((shown_key(each["key"]), each["rows"], each["hint"]) for each in by_key)
    print_table((grouped(result.on), "rows", "hint"), listed, "By key")
    print_table(("cause", "rows"), reasons.items(), "By cause")
    # Quote only the keys, where an extra space matters.
    cells = ([shown(value) if name in saved.keys else value for name, value in row.items()] for row in rows)
    title = f"Rows ({len(rows):,} of {sum(reasons.values()):,})"
    print_table(saved.frame.collect_schema().names(), cells, title)

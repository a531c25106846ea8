"""Prints results and tables. Users' text is never interpreted as markup or control codes."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ordeq_integrity.text import printable

if TYPE_CHECKING:
    from ordeq_integrity.result import Result
    from ordeq_integrity.result.run import Run

# Exit statuses.
FAILED, ERROR, INTERRUPTED = 1, 2, 130
_COLOURS = {"pass": "blue", "warn": "yellow", "fail": "red", "error": "magenta"}


def print_error(message: str) -> None:
    click.echo("error: " + "\n".join(map(printable, message.split("\n"))), err=True)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def print_answer(sentence: str, document: object, as_json: bool) -> None:
    """Print the sentence or, with `--json`, the document."""
    click.echo(json.dumps(document, indent=2) if as_json else printable(sentence))


def print_description(description: str, *, err: bool = False) -> None:
    """Print a result's message, with its status in colour. An error always goes to stderr."""
    status, rest = description.split(" ", 1)
    colour = _COLOURS.get(status.lower())
    click.echo(f"{click.style(status, fg=colour, bold=True)} {rest}", err=err or status == "ERROR")


def print_results(
    results: Sequence[Result],
    document: object | None,
    junit: Path | None,
    errors: Sequence[str] = (),
    runs: Sequence[Run] = (),
) -> int:
    """Print a run's results, or `document` as JSON if it is given. Return the exit status.

    `errors` are the errors that belong to no check. The JUnit file also says how each of `runs` ended.
    """
    from ordeq_integrity.present.message import describe_all, tally

    if junit:
        errors = [*errors, *_write_junit(results, errors, runs, junit)]
    try:
        printed = [result for result in results if document is None or result.error]
        for description in describe_all(printed, only_checked=all(run.kind != "pipeline" for run in runs)):
            print_description(description, err=document is not None)
        if document is not None:
            print_json(document)
        elif len(results) > 1:
            click.echo(tally(results))
    except BrokenPipeError:
        # The reader closed the pipe, as `| head` does. That must not change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    for message in errors:
        print_error(message)
    statuses = {result.status for result in results}
    if "fail" in statuses:
        return FAILED
    return ERROR if errors or "error" in statuses else 0


def _write_junit(results: Sequence[Result], errors: Sequence[str], runs: Sequence[Run], path: Path) -> list[str]:
    from ordeq_integrity.present.message import junit_xml
    from ordeq_integrity.store.files import replacing

    try:
        with replacing(path) as partial:
            partial.write_bytes(junit_xml(results, errors, runs))
    except OSError as error:
        return [f"{path} could not be written: {error}"]
    return []


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    listed = list(rows)
    are_numbers = [
        bool(listed) and all(isinstance(row[at], int | None) for row in listed) for at in range(len(headers))
    ]
    if title:
        click.secho(f"\n{printable(title)}", bold=True)
    cells = [list(map(_cell, row)) for row in (headers, *listed)]
    (_print_to_fit if sys.stdout.isatty() else _print_lines)(cells, are_numbers)


def _print_to_fit(cells: Sequence[Sequence[str]], are_numbers: Sequence[bool]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for header, is_number in zip(cells[0], are_numbers, strict=True):
        table.add_column(Text(header), justify="right" if is_number else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*(Text(cell, style=_COLOURS.get(cell, "")) for cell in row))
    Console().print(table)


def _print_lines(cells: Sequence[Sequence[str]], are_numbers: Sequence[bool]) -> None:
    """In a pipe, a row stays on one line. Rich would take most of the command's time to lay that out."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, widths, are_numbers, strict=True)
        padded = (cell.rjust(width) if is_number else cell.ljust(width) for cell, width, is_number in columns)
        click.echo("  ".join(padded).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if value is None:
        return ""
    return f"{value:,}" if isinstance(value, int) else printable(str(value))

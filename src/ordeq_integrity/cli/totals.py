"""The commands that say whether the totals are complete: `status`, `missing` and `report`."""

from __future__ import annotations

import sys
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import click

from ordeq_integrity.cli.options import json_option, out_arguments, out_option, which_partition, which_run
from ordeq_integrity.cli.output import FAILED, print_answer, print_json, print_table
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.present.progress import progress
from ordeq_integrity.text import command_line, counted, printable, shown

if TYPE_CHECKING:
    from ordeq_integrity.backlog.totals import Measure, PartitionStatus
    from ordeq_integrity.store.folder import ResultsFolder


@click.command()
@click.option("--partition", metavar="PATTERN", help="Only these partitions, such as '2026-12-*'.")
@click.option("--month", metavar="YYYY-MM", help="Only this month. Every one of its days must have run.")
@click.option(
    "--clear", is_flag=True, help="Forget this partition's failed runs or, with --month, the days that need no run."
)
@out_option
@json_option
def status(partition: str | None, month: str | None, clear: bool, out: str | None, as_json: bool) -> None:
    """Say whether the totals are complete.

    Exits with 1 if a partition is owed rows or has failed. With --month, every day must also have run.

    \b
    Example:
      ordeq-integrity status --month 2026-12
    """
    from ordeq_integrity.backlog.totals import matching, status_of
    from ordeq_integrity.store.folder import ResultsFolder

    folder = ResultsFolder(out)
    if clear:
        _clear(folder, partition, month)
    everything = status_of(folder)
    partitions = matching(everything, partition, month)
    if as_json:
        print_json([_as_json(each) for each in partitions])
    elif partitions:
        _print_status(partitions, out_arguments(out))
        if others := len(_lacking(everything) - _lacking(partitions)):
            which = "month" if month else "pattern"
            click.echo(f"Outside this {which}, the totals of {counted(others, 'partition')} are not complete.")
    else:
        click.echo(f"The totals are not complete: no partition matches {shown(partition)}.")
    sys.exit(0 if partitions and all(each.state == "complete" for each in partitions) else FAILED)


def _clear(folder: ResultsFolder, pattern: str | None, month: str | None) -> None:
    from ordeq_integrity.backlog.totals import matching, status_of
    from ordeq_integrity.store.partitions import clear_failures, clear_stored_orphans, skip_days

    if pattern is None:
        raise DeclarationError("--clear needs --partition; use --partition '' for runs with no partition")
    if month:
        absent = (each.partition for each in matching(status_of(folder), None, month) if each.state == "not run")
        skip_days(folder, days := [day for day in absent if day and fnmatchcase(day, pattern)])
        for day in days:
            click.echo(printable(f"Cleared {day}: not run."), err=True)
        return
    if pattern == "":
        clear_stored_orphans(folder)
    for name in (each.partition for each in matching(status_of(folder), pattern) if not each.stored_table):
        # A failed run may never have loaded its rows, so only its exact name clears it.
        for failure in clear_failures(folder, name, keep_own_runs=pattern != (name or "")):
            click.echo(printable(f"Cleared {name or '(none)'}: {failure.ending}."), err=True)


def _lacking(partitions: list[PartitionStatus]) -> set[str]:
    return {each.name for each in partitions if each.state != "complete"}


def _as_json(status: PartitionStatus) -> dict[str, object]:
    from ordeq_integrity.result.fields import as_json

    return {
        "partition": status.partition,
        "state": status.state,
        "rows": status.rows,
        "measure": _as_numbers(status.measure),
        "problems": [as_json(vars(each)) for each in status.problems],
        "stored_table": status.stored_table,
        "lost": [
            {"kind": each.kind, "check": each.check, "rows": each.rows, "measure": _as_numbers(each.measure)}
            for each in status.lost
        ],
        "unknown_member_rows": status.unknown_member_rows,
        "days_not_run_before": status.days_not_run_before,
        "no_row_was_checked": status.no_row_was_checked,
    }


def _as_numbers(measure: Measure) -> dict[str, int | float | None]:
    def number(total: Decimal) -> int | float:
        return int(total) if total == int(total) else float(total)

    return {column: None if total is None else number(total) for column, total in measure.items()}


def _print_status(statuses: list[PartitionStatus], out: list[str]) -> None:
    from ordeq_integrity.present.totals import describe_lost, describe_measure, describe_problem, describe_totals

    click.echo(printable(describe_totals(statuses)))
    if rows := [
        (
            each.name,
            each.state,
            each.rows,
            describe_measure(each.measure) or None,
            "; ".join(map(describe_problem, each.problems)),
        )
        for each in statuses
        if each.state != "complete"
    ]:
        print_table(("partition", "state", "missing rows", "measure", "cause"), rows)
    for each in statuses:
        for lost in each.lost:
            click.echo(printable(f"{each.name}: {describe_lost(lost)}"))
        if count := each.unknown_member_rows:
            click.echo(printable(f"{each.name}: {counted(count, 'row')} in the totals, under an unknown member."))
    _print_next_steps(statuses, out)


def _print_next_steps(statuses: list[PartitionStatus], out: list[str]) -> None:
    from ordeq_integrity.present.totals import next_steps

    for step in next_steps(statuses):
        click.echo(printable(f"{step.names}: {step.advice}"))
        if step.command:
            click.echo(printable(f"  {step.command}"))
    if any(each.is_ready for each in statuses):
        click.echo(f"To list the partitions to rerun, in order: {command_line('backlog', '--ready', *out)}")
    if any(each.failure for each in statuses):
        clear = command_line("status", "--clear", "--partition", "PARTITION", *out)
        click.echo(f"To clear a partition that needs no rerun: {clear}")
    absent = [day for each in statuses for day in each.days_not_run_before]
    absent += [each.partition for each in statuses if each.partition and each.state == "not run"]
    if absent:
        clear = command_line("status", "--clear", "--month", absent[0].month or "", "--partition", "PATTERN", *out)
        click.echo(f"Run each day that has not run. Or, if it needs no run: {clear}")


@click.command()
@click.argument("name")
@out_option
def missing(name: str, out: str | None) -> None:
    """Print the keys to add to a check's parent, as CSV.

    NAME is the check's name. The keys with the largest missing amount or the most rows come first.

    \b
    Example:
      ordeq-integrity missing orders_product > products_to_add.csv
    """
    from ordeq_integrity.backlog.missing import missing
    from ordeq_integrity.present.message import missing_keys_csv

    text = missing_keys_csv(keys := missing(name, out))
    # A terminal would act on control characters in a key.
    sys.stdout.write("\n".join(map(printable, text.split("\n"))) if sys.stdout.isatty() else text)
    if not keys.is_whole:
        click.echo(
            "warning: more keys are missing than were recorded; each run's file of orphans has all of its keys",
            err=True,
        )


@click.command()
@which_run
@which_partition
@click.option("--rows", is_flag=True, help="Show every column of the sample rows.")
@out_option
@json_option
def report(run_id: str | None, partition: str | None, rows: bool, out: str | None, as_json: bool) -> None:
    """Write an HTML page about one run and the totals.

    The page is report.html in the results folder. Without --rows, it has only keys, row numbers and measures.

    \b
    Examples:
      ordeq-integrity report
      ordeq-integrity report --partition 2026-12-03
    """
    from ordeq_integrity.present.report import write_report
    from ordeq_integrity.result.message import short_path
    from ordeq_integrity.store.folder import REPORT, ResultsFolder
    from ordeq_integrity.store.run_files import find_run

    folder = ResultsFolder(out)
    with progress("Writing the report"):
        write_report(folder, find_run(folder, run_id, partition), has_all_columns=rows)
    path = folder.files.locate(REPORT)
    print_answer(f"Wrote {short_path(path)}", {"report": str(path)}, as_json)

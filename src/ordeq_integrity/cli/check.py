"""The commands that evaluate checks: `check` and `run`."""

from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from ordeq_integrity.cli.options import (
    ChecksOption,
    JsonOption,
    JunitOption,
    NoHeaderOption,
    NoHistoryOption,
    NullOption,
    OutOption,
    PartitionOption,
    parse_duration,
)
from ordeq_integrity.cli.output import print_results
from ordeq_integrity.declare.rule import Closed, DuplicateParents, Nulls, OnOrphans, Rule, Sql
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.present.progress import progress

# Options for reading a file. Most also have a `--parent-` form.
_READING = ("separator", "quotes", "encoding", "skip_lines", "sheet")
# Options that become options of the `Rule` unchanged.
_AS_GIVEN = (
    *("name", "description", "nulls", "max_orphan_count", "max_orphan_percent", "on_orphans", "min_child_count"),
    *("max_child_count", "duplicate_parents", "at", "grace", "closed", "measure", "known"),
)


def _flag(metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **more)


def check(
    context: typer.Context,
    files: Annotated[
        list[str] | None, typer.Argument(metavar="CHILD PARENT", help="Files, folders, quoted patterns or URLs.")
    ] = None,
    on: Annotated[list[str] | None, _flag("A[,B]", "The child's key columns.")] = None,
    parent_on: Annotated[list[str] | None, _flag("X[,Y]", "The parent's key columns, if their names differ.")] = None,
    on_sql: Annotated[list[str] | None, _flag("SQL", "A computed part of the child's key: 'lower(code)'.")] = None,
    parent_on_sql: Annotated[list[str] | None, _flag("SQL", "A computed part of the parent's key.")] = None,
    or_parent: Annotated[list[str] | None, _flag("PATH", "Another parent that may have the key. Repeatable.")] = None,
    checks: ChecksOption = None,
    name: Annotated[str | None, _flag("TEXT", "The check's name in results and history.")] = None,
    description: Annotated[str | None, _flag("TEXT", "Text to show with a failure.")] = None,
    nulls: Annotated[
        Nulls | None, _flag(None, "allow: a null key is fine. full: only if all its columns are null.  [default: fail]")
    ] = None,
    max_orphan_count: Annotated[int | None, _flag("N", "Allow up to this many orphan rows.")] = None,
    max_orphan_percent: Annotated[float | None, _flag("P", "Allow up to this percentage of orphan rows.")] = None,
    on_orphans: Annotated[OnOrphans, _flag(None, "The other values only warn, up to the limits above.")] = "fail",
    unknown_key: Annotated[str | None, _flag("K[,L]", "The key that --on-orphans unknown gives to orphans.")] = None,
    min_child_count: Annotated[int | None, _flag("N", "The fewest children that a parent may have.")] = None,
    max_child_count: Annotated[int | None, _flag("N", "The most children that a parent may have.")] = None,
    duplicate_parents: Annotated[DuplicateParents, _flag(None, "What to do if the parent has a key twice.")] = "fail",
    where: Annotated[list[str] | None, _flag("SQL", "Check only these child rows: \"kind = 'sale'\".")] = None,
    parent_where: Annotated[list[str] | None, _flag("SQL", "Use only these parent rows.")] = None,
    at: Annotated[str | None, _flag("COLUMN", "The child's time, for --valid-between and --grace.")] = None,
    valid_between: Annotated[str | None, _flag("FROM,TO", "The parent's columns for when a row is valid.")] = None,
    closed: Annotated[Closed, _flag(None, "both: a parent row is still valid at its TO time.")] = "left",
    measure: Annotated[str | None, _flag("COLUMN", "Show this column's sum for the orphans.")] = None,
    known: Annotated[Path | None, _flag("FILE", "Accept the orphan keys in this file; see `accept`.")] = None,
    grace: Annotated[
        timedelta | None,
        _flag("AGE", "Allow orphans that are younger than this, such as 30m or 2d.", parser=parse_duration),
    ] = None,
    null: NullOption = None,
    no_header: NoHeaderOption = False,
    separator: Annotated[str | None, _flag("CHAR", "The separator of both files.")] = None,
    quotes: Annotated[
        bool | None, typer.Option("--quotes/--no-quotes", help="Whether quotes enclose cells, in both files.")
    ] = None,
    encoding: Annotated[str | None, _flag("NAME", "The encoding of both files.")] = None,
    skip_lines: Annotated[int | None, _flag("N", "Lines above the header in both files.")] = None,
    sheet: Annotated[str | None, _flag("NAME", "The sheet in both workbooks.")] = None,
    parent_separator: Annotated[str | None, _flag("CHAR", "The parent's separator, if it differs.")] = None,
    parent_encoding: Annotated[str | None, _flag("NAME", "The parent's encoding, if it differs.")] = None,
    parent_skip_lines: Annotated[int | None, _flag("N", "Lines above the parent's header, if they differ.")] = None,
    parent_sheet: Annotated[str | None, _flag("NAME", "The parent's sheet, if it differs.")] = None,
    partition: PartitionOption = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    junit: JunitOption = None,
    no_history: NoHistoryOption = False,
) -> None:
    """Check two files, or run the checks that a module declares.

    Reads delimited text, Parquet, JSON Lines and Excel. Keys are compared exactly as they are written.

    \b
    Examples:
      ordeq-integrity check orders.csv products.xlsx --on product_id
      ordeq-integrity check flights.csv.gz airports.csv --on dest --parent-on faa --null NA
      ordeq-integrity check --checks pipelines.checks
    """
    given = context.params
    if checks:
        of_any_check = ("checks", "partition", "out", "as_json", "junit", "no_history")
        flags = [each for each in context.command.params if each.name and each.name not in of_any_check]
        if used := [flag.opts[0] for flag in flags if given[str(flag.name)] not in (flag.default, None, (), [])]:
            raise DeclarationError(f"--checks takes its tables and rules from the module; remove {', '.join(used)}")
        from ordeq_integrity.cli.program import run_program
        from ordeq_integrity.pipeline.runner import run

        run_program(lambda: run(save="none"), checks, partition, out, junit, history=not no_history, as_json=as_json)
    if files and len(files) > 2:
        raise DeclarationError(
            f"{len(files)} paths were given, and check takes one child and one parent. If the shell expanded a "
            "pattern, put it in quotes, as in 'orders_*.csv'; name another parent with --or-parent"
        )
    if not (on or on_sql) or not files or len(files) < 2:
        raise DeclarationError(
            "check needs CHILD PARENT --on COLUMN, or --checks MODULE; see ordeq-integrity check --help"
        )
    from ordeq_integrity.cli.check_files import check_files
    from ordeq_integrity.store.folder import ResultsFolder

    rule = _rule_from(given)
    child = {"null": null or (), "header": not no_header} | {option: given[option] for option in _READING}
    parent = child | {
        option: given[f"parent_{option}"] for option in _READING if given.get(f"parent_{option}") is not None
    }
    tables = [(files[0], child), *((path, parent) for path in (files[1], *(or_parent or ())))]
    with progress("Checking the key"):
        result = check_files(rule, tables, ResultsFolder(out), history=not no_history, partition=partition)
    raise typer.Exit(print_results([result], result.to_dict() if as_json else None, junit))


def _rule_from(given: dict[str, Any]) -> Rule:
    """Build the rule from the flags. A repeated flag adds to the earlier ones, so that none is ignored."""
    options = {option: given[option] for option in _AS_GIVEN}
    for option in ("valid_between", "unknown_key"):
        options[option] = _split_at_commas([given[option]]) or None
    for option in ("on", "parent_on"):
        options[option] = [*_split_at_commas(given[option] or ()), *map(Sql, given[f"{option}_sql"] or ())] or None
    for option in ("where", "parent_where"):
        conditions = given[option] or ()
        joined = " and ".join(f"({each})" if len(conditions) > 1 else each for each in conditions)
        options[option] = joined if conditions else None
    return Rule(**options)


def _split_at_commas(values: Iterable[str | None]) -> list[str]:
    return [part.strip() for value in values if value for part in value.split(",")]


def run(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="SCRIPT -- ARGS", help="A script. The program's own arguments go after --."),
    ] = None,
    module: Annotated[str | None, typer.Option("-m", metavar="MODULE", help="Run a module, as python -m does.")] = None,
    checks: ChecksOption = None,
    partition: PartitionOption = None,
    allow_unchecked: Annotated[bool, typer.Option("--allow-unchecked", help="Pass even if no check applies.")] = False,
    safe_to_rerun: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OUTPUT", help="An output that may be appended to again, or merged into late. Repeatable."
        ),
    ] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
    junit: JunitOption = None,
    no_history: NoHistoryOption = False,
) -> None:
    """Run an Ordeq program with its checks.

    The program needs no change. Without --checks, the checks are taken from the pipeline's modules and from a
    checks.py beside them.

    \b
    Examples:
      ordeq-integrity run -m pipelines
      ordeq-integrity run main.py --checks quality.keys -- --day 2026-01-31
      ordeq-integrity run -m ordeq_cli_runner -- run pipelines
    """
    from ordeq_integrity.cli.program import run_module, run_program, run_script

    if module:
        program = partial(run_module, module, arguments or [])
    elif arguments:
        program = partial(run_script, Path(arguments[0]), arguments[1:])
    else:
        raise DeclarationError("run needs a script, or -m MODULE; see ordeq-integrity run --help")
    run_program(
        program,
        checks or [],
        partition,
        out,
        junit,
        history=not no_history,
        as_json=as_json,
        allow_unchecked=allow_unchecked,
        safe_to_rerun=safe_to_rerun or [],
    )

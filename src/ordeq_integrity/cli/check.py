from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from ordeq_integrity.cli.options import Checks, Json, Junit, NoHistory, Null, Out, Partition, duration
from ordeq_integrity.cli.output import finish, progress
from ordeq_integrity.declare.rule import Closed, DuplicateParents, Nulls, OnOrphans, Rule, Sql

_READING = ("separator", "quotes", "encoding", "skip_lines", "sheet")
_AS_GIVEN = (
    *("name", "description", "nulls", "max_orphan_count", "max_orphan_percent", "on_orphans", "min_child_count"),
    *("max_child_count", "duplicate_parents", "at", "grace", "closed", "measure", "known"),
)


def _flag(metavar: str | None, text: str, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **more)


def check(
    context: typer.Context,
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="CHILD PARENT", help="Each a file, a folder or a quoted pattern.")
    ] = None,
    on: Annotated[list[str] | None, _flag("A[,B]", "The child's key columns.")] = None,
    parent_on: Annotated[list[str] | None, _flag("X[,Y]", "The parent's key columns, if named otherwise.")] = None,
    on_sql: Annotated[list[str] | None, _flag("SQL", "A part of the child's key, computed: 'lower(code)'.")] = None,
    parent_on_sql: Annotated[list[str] | None, _flag("SQL", "A part of the parent's key, computed.")] = None,
    or_parent: Annotated[
        list[Path] | None, _flag("PATH", "A further parent that may hold the key. Repeatable.")
    ] = None,
    checks: Checks = None,
    name: Annotated[str | None, _flag("TEXT", "The check's name in results and history.")] = None,
    description: Annotated[str | None, _flag("TEXT", "Shown with a failure.")] = None,
    nulls: Annotated[
        Nulls | None, _flag(None, "allow: a null key needs no parent. full: only if wholly null.  [default: fail]")
    ] = None,
    max_orphan_count: Annotated[int | None, _flag("N", "Tolerate this many orphan rows.")] = None,
    max_orphan_percent: Annotated[float | None, _flag("P", "Tolerate this share of rows, 0 to 100.")] = None,
    on_orphans: Annotated[OnOrphans, _flag(None, "All but fail only warn, within any limits.")] = "fail",
    unknown_key: Annotated[str | None, _flag("K[,L]", "With --on-orphans unknown.")] = None,
    min_child_count: Annotated[int | None, _flag("N", "The fewest children that a parent may have.")] = None,
    max_child_count: Annotated[int | None, _flag("N", "The most children that a parent may have.")] = None,
    duplicate_parents: Annotated[DuplicateParents, _flag(None, "What a repeated parent key gives.")] = "fail",
    where: Annotated[list[str] | None, _flag("SQL", "Check only these child rows: \"kind = 'sale'\".")] = None,
    parent_where: Annotated[list[str] | None, _flag("SQL", "Only these parent rows count.")] = None,
    at: Annotated[str | None, _flag("COLUMN", "The child's time, for the next options.")] = None,
    valid_between: Annotated[str | None, _flag("FROM,TO", "The parent's columns that bound a version.")] = None,
    closed: Annotated[Closed, _flag(None, "both: a version includes its end.")] = "left",
    measure: Annotated[str | None, _flag("COLUMN", "Say how much of this column is at stake.")] = None,
    known: Annotated[Path | None, _flag("FILE", "Accept the orphan keys in this file; see `accept`.")] = None,
    grace: Annotated[timedelta | None, _flag("AGE", "Younger orphans are pending: 30m, 2d.", parser=duration)] = None,
    null: Null = None,
    no_header: Annotated[bool, typer.Option("--no-header", help="The columns are 1, 2, ...")] = False,
    separator: Annotated[str | None, _flag("CHAR", "The separator of both files.")] = None,
    quotes: Annotated[
        bool | None, typer.Option("--quotes/--no-quotes", help="Whether quotes enclose cells, in both files.")
    ] = None,
    encoding: Annotated[str | None, _flag("NAME", "The encoding of both files.")] = None,
    skip_lines: Annotated[int | None, _flag("N", "Lines above the header in both files.")] = None,
    sheet: Annotated[str | None, _flag("NAME", "The sheet in both workbooks.")] = None,
    parent_separator: Annotated[str | None, _flag("CHAR", "For the parent alone.")] = None,
    parent_encoding: Annotated[str | None, _flag("NAME", "For the parent alone.")] = None,
    parent_skip_lines: Annotated[int | None, _flag("N", "For the parent alone.")] = None,
    parent_sheet: Annotated[str | None, _flag("NAME", "For the parent alone.")] = None,
    partition: Partition = None,
    out: Out = None,
    as_json: Json = False,
    junit: Junit = None,
    no_history: NoHistory = False,
) -> None:
    """Check two files, or the checks that a module declares.

    Reads delimited text, Parquet, JSON Lines and Excel. Keys are compared as they are written.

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
            raise typer.BadParameter(f"--checks takes its tables and rules from the module, so not {', '.join(used)}")
        asked = {"checks": checks, "output_dir": out, "history": not no_history, "partition": partition}
        _check_declared(asked, as_json, junit)
    if files and len(files) > 2:
        raise typer.BadParameter(
            f"{len(files)} paths were given, and check takes one child and one parent. If the shell expanded a "
            "pattern, put it in quotes, as in 'orders_*.csv'; name a further parent with --or-parent"
        )
    if not (on or on_sql) or not files or len(files) < 2:
        raise typer.BadParameter("give CHILD PARENT --on COLUMN, or else --checks MODULE")
    from ordeq_integrity.cli.check_files import check_files
    from ordeq_integrity.store.folder import ResultsFolder

    options = {option: given[option] for option in _AS_GIVEN}
    # A repeated flag adds to the earlier ones: dropping one would check less than was asked.
    lists = {"on": on, "parent_on": parent_on, "valid_between": [valid_between], "unknown_key": [unknown_key]}
    for option, values in lists.items():
        options[option] = [part.strip() for value in values or () if value for part in value.split(",")] or None
    for option, texts in {"on": on_sql, "parent_on": parent_on_sql}.items():
        options[option] = [*(options[option] or ()), *map(Sql, texts or ())] or None
    for option, conditions in {"where": where, "parent_where": parent_where}.items():
        options[option] = (
            " and ".join(f"({each})" if conditions[1:] else each for each in conditions) if conditions else None
        )
    rule = Rule(**options)
    child = {"null": null or (), "header": not no_header} | {option: given[option] for option in _READING}
    parent = child | {
        option: given[f"parent_{option}"] for option in _READING if given.get(f"parent_{option}") is not None
    }
    tables = [(files[0], child), *((path, parent) for path in (files[1], *(or_parent or ())))]
    with progress(f"Checking {files[0]}"):
        result = check_files(rule, tables, ResultsFolder(out), history=not no_history, partition=partition)
    raise typer.Exit(finish([result], result.to_dict() if as_json else None, junit))


def _check_declared(asked: dict[str, Any], as_json: bool, junit: Path | None) -> NoReturn:
    from ordeq_integrity.cli.program import run_program
    from ordeq_integrity.pipeline.runner import run

    run_program(lambda: run(save="none"), asked, allow_unchecked=False, as_json=as_json, junit=junit)

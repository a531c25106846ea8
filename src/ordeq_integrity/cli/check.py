"""The commands that evaluate checks: `check` and `run`."""

import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

import click
from click.core import ParameterSource

from ordeq_integrity.cli.options import (
    PATH,
    checks_option,
    json_option,
    junit_option,
    no_header_option,
    no_history_option,
    null_option,
    out_option,
    partition_option,
)
from ordeq_integrity.cli.output import print_results
from ordeq_integrity.declare.rule import Closed, DuplicateParents, Nulls, OnOrphans, Rule, Sql
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.present.progress import progress
from ordeq_integrity.text import duration

# Options for reading a file. Most also have a `--parent-` form.
_READING = ("separator", "quotes", "encoding", "skip_lines", "sheet")
# Options that become options of the `Rule` unchanged.
_AS_GIVEN = (
    *("name", "description", "nulls", "max_orphan_count", "max_orphan_percent", "on_orphans", "min_child_count"),
    *("max_child_count", "duplicate_parents", "at", "grace", "closed", "measure", "known"),
)


@click.command()
@click.argument("files", metavar="[CHILD PARENT]", nargs=-1)
@click.option("--on", metavar="A[,B]", multiple=True, help="The child's key columns.")
@click.option("--parent-on", metavar="X[,Y]", multiple=True, help="The parent's key columns, if their names differ.")
@click.option("--on-sql", metavar="SQL", multiple=True, help="A computed part of the child's key: 'lower(code)'.")
@click.option("--parent-on-sql", metavar="SQL", multiple=True, help="A computed part of the parent's key.")
@click.option("--or-parent", metavar="PATH", multiple=True, help="Another parent that may have the key. Repeatable.")
@checks_option
@click.option("--name", metavar="TEXT", help="The check's name in results and history.")
@click.option("--description", metavar="TEXT", help="Text to show with a failure.")
@click.option(
    "--nulls",
    type=click.Choice(get_args(Nulls)),
    help="allow: a null key is fine. full: only if all its columns are null.  [default: fail]",
)
@click.option("--max-orphan-count", metavar="N", type=int, help="Allow up to this many orphan rows.")
@click.option("--max-orphan-percent", metavar="P", type=float, help="Allow up to this percentage of orphan rows.")
@click.option(
    "--on-orphans",
    type=click.Choice(get_args(OnOrphans)),
    default="fail",
    show_default=True,
    help="The other values only warn, up to the limits above.",
)
@click.option("--unknown-key", metavar="K[,L]", help="The key that --on-orphans unknown gives to orphans.")
@click.option("--min-child-count", metavar="N", type=int, help="The fewest children that a parent may have.")
@click.option("--max-child-count", metavar="N", type=int, help="The most children that a parent may have.")
@click.option(
    "--duplicate-parents",
    type=click.Choice(get_args(DuplicateParents)),
    default="fail",
    show_default=True,
    help="What to do if the parent has a key twice.",
)
@click.option("--where", metavar="SQL", multiple=True, help="Check only these child rows: \"kind = 'sale'\".")
@click.option("--parent-where", metavar="SQL", multiple=True, help="Use only these parent rows.")
@click.option("--at", metavar="COLUMN", help="The child's time, for --valid-between and --grace.")
@click.option("--valid-between", metavar="FROM,TO", help="The parent's columns for when a row is valid.")
@click.option(
    "--closed",
    type=click.Choice(get_args(Closed)),
    default="left",
    show_default=True,
    help="both: a parent row is still valid at its TO time.",
)
@click.option("--measure", metavar="COLUMN", help="Show this column's sum for the orphans.")
@click.option("--known", metavar="FILE", type=PATH, help="Accept the orphan keys in this file; see `accept`.")
@click.option(
    "--grace", metavar="AGE", type=duration, help="Allow orphans that are younger than this, such as 30m or 2d."
)
@null_option
@no_header_option
@click.option("--separator", metavar="CHAR", help="The separator of both files.")
@click.option("--quotes/--no-quotes", default=None, help="Whether quotes enclose cells, in both files.")
@click.option("--encoding", metavar="NAME", help="The encoding of both files.")
@click.option("--skip-lines", metavar="N", type=int, help="Lines above the header in both files.")
@click.option("--sheet", metavar="NAME", help="The sheet in both workbooks.")
@click.option("--parent-separator", metavar="CHAR", help="The parent's separator, if it differs.")
@click.option("--parent-encoding", metavar="NAME", help="The parent's encoding, if it differs.")
@click.option("--parent-skip-lines", metavar="N", type=int, help="Lines above the parent's header, if they differ.")
@click.option("--parent-sheet", metavar="NAME", help="The parent's sheet, if it differs.")
@partition_option
@out_option
@json_option
@junit_option
@no_history_option
@click.pass_context
def check(context: click.Context, /, **given: Any) -> None:
    """Check two files, or run the checks that a module declares.

    CHILD and PARENT are files, folders, quoted patterns or URLs. Reads delimited text, Parquet, JSON Lines and Excel.
    Keys are compared exactly as they are written.

    \b
    Examples:
      ordeq-integrity check orders.csv products.xlsx --on product_id
      ordeq-integrity check flights.csv.gz airports.csv --on dest --parent-on faa --null NA
      ordeq-integrity check --checks pipelines.checks
    """
    files, checks, partition, out = given["files"], given["checks"], given["partition"], given["out"]
    as_json, junit, history = given["as_json"], given["junit"], not given["no_history"]
    if checks:
        _refuse_options_of_a_rule(context)
        from ordeq_integrity.cli.program import run_program
        from ordeq_integrity.pipeline.runner import run

        run_program(lambda: run(save="none"), checks, partition, out, junit, history=history, as_json=as_json)
    if len(files) > 2:
        raise DeclarationError(
            f"{len(files)} paths were given, and check takes one child and one parent. If the shell expanded a "
            "pattern, put it in quotes, as in 'orders_*.csv'; name another parent with --or-parent"
        )
    if not (given["on"] or given["on_sql"]) or len(files) < 2:
        raise DeclarationError(
            "check needs CHILD PARENT --on COLUMN, or --checks MODULE; see ordeq-integrity check --help"
        )
    from ordeq_integrity.cli.check_files import check_files
    from ordeq_integrity.store.folder import ResultsFolder

    rule = _rule_from(given)
    child = {"null": given["null"], "header": not given["no_header"]} | {option: given[option] for option in _READING}
    parent = child | {
        option: given[f"parent_{option}"] for option in _READING if given.get(f"parent_{option}") is not None
    }
    tables = [(files[0], child), *((path, parent) for path in (files[1], *given["or_parent"]))]
    with progress("Checking the key"):
        result = check_files(rule, tables, ResultsFolder(out), history=history, partition=partition)
    sys.exit(print_results([result], result.to_dict() if as_json else None, junit))


def _refuse_options_of_a_rule(context: click.Context) -> None:
    of_any_check = ("checks", "partition", "out", "as_json", "junit", "no_history")
    used = [
        flag.opts[0]
        for flag in context.command.params
        if flag.name
        and flag.name not in of_any_check
        and context.get_parameter_source(flag.name) is ParameterSource.COMMANDLINE
        and context.params[flag.name] not in (flag.default, ())
    ]
    if used:
        raise DeclarationError(f"--checks takes its tables and rules from the module; remove {', '.join(used)}")


def _rule_from(given: dict[str, Any]) -> Rule:
    """Build the rule from the flags. A repeated flag adds to the earlier ones, so that none is ignored."""
    options = {option: given[option] for option in _AS_GIVEN}
    for option in ("valid_between", "unknown_key"):
        options[option] = _split_at_commas([given[option]]) or None
    for option in ("on", "parent_on"):
        options[option] = [*_split_at_commas(given[option]), *map(Sql, given[f"{option}_sql"])] or None
    for option in ("where", "parent_where"):
        conditions = given[option]
        joined = " and ".join(f"({each})" if len(conditions) > 1 else each for each in conditions)
        options[option] = joined if conditions else None
    return Rule(**options)


def _split_at_commas(values: Iterable[str | None]) -> list[str]:
    return [part.strip() for value in values if value for part in value.split(",")]


@click.command()
@click.argument("arguments", metavar="[SCRIPT -- ARGS]", nargs=-1)
@click.option("-m", "module", metavar="MODULE", help="Run a module, as python -m does.")
@checks_option
@partition_option
@click.option("--allow-unchecked", is_flag=True, help="Pass even if no check applies.")
@click.option(
    "--safe-to-rerun",
    metavar="OUTPUT",
    multiple=True,
    help="An output that may be appended to again, or merged into late. Repeatable.",
)
@out_option
@json_option
@junit_option
@no_history_option
def run(
    arguments: Sequence[str],
    module: str | None,
    checks: Sequence[str],
    partition: str | None,
    allow_unchecked: bool,
    safe_to_rerun: Sequence[str],
    out: str | None,
    as_json: bool,
    junit: Path | None,
    no_history: bool,
) -> None:
    """Run an Ordeq program with its checks.

    The program needs no change. Its own arguments go after --. Without --checks, the checks are taken from the
    pipeline's modules and from a checks.py beside them.

    \b
    Examples:
      ordeq-integrity run -m pipelines
      ordeq-integrity run main.py --checks quality.keys -- --day 2026-01-31
      ordeq-integrity run -m ordeq_cli_runner -- run pipelines
    """
    from ordeq_integrity.cli.program import run_module, run_program, run_script

    if module:
        program = partial(run_module, module, arguments)
    elif arguments:
        program = partial(run_script, Path(arguments[0]), arguments[1:])
    else:
        raise DeclarationError("run needs a script, or -m MODULE; see ordeq-integrity run --help")
    run_program(
        program,
        checks,
        partition,
        out,
        junit,
        history=not no_history,
        as_json=as_json,
        allow_unchecked=allow_unchecked,
        safe_to_rerun=safe_to_rerun,
    )

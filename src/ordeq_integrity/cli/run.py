from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ordeq_integrity.cli.options import Checks, Json, Junit, NoHistory, Out, Partition


def run(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[SCRIPT] [-- ARGS]", help="A script, and the program's arguments.")
    ] = None,
    module: Annotated[str | None, typer.Option("-m", metavar="MODULE", help="Run a module, as python -m does.")] = None,
    checks: Checks = None,
    partition: Partition = None,
    allow_unchecked: Annotated[bool, typer.Option("--allow-unchecked", help="Pass even if no check applies.")] = False,
    out: Out = None,
    as_json: Json = False,
    junit: Junit = None,
    no_history: NoHistory = False,
) -> None:
    """Run an unedited Ordeq program with its checks.

    \b
    Examples:
      ordeq-integrity run -m pipelines
      ordeq-integrity run main.py --checks quality.keys -- --day 2026-01-31
      ordeq-integrity run -m ordeq_cli_runner -- run pipelines
    """
    from ordeq_integrity.cli.program import run_program
    from ordeq_integrity.pipeline.launcher import run_module, run_script

    if module:
        program = partial(run_module, module, arguments or [])
    elif arguments:
        program = partial(run_script, Path(arguments[0]), arguments[1:])
    else:
        raise typer.BadParameter("name the program: -m MODULE, or a script")
    asked = {"checks": checks or [], "output_dir": out, "history": not no_history, "partition": partition}
    run_program(program, asked, allow_unchecked=allow_unchecked, as_json=as_json, junit=junit)

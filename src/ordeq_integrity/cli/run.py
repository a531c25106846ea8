from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ordeq_integrity.cli.options import Checks, Json, Junit, NoHistory, Out


def run(
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[SCRIPT] [-- ARGS]", help="A script, and the program's arguments.")
    ] = None,
    module: Annotated[str | None, typer.Option("-m", metavar="MODULE", help="Run a module, as python -m does.")] = None,
    checks: Checks = None,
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
    """
    from ordeq_integrity.cli.program import run_program
    from ordeq_integrity.pipeline.launch import Launch
    from ordeq_integrity.pipeline.launcher import run_module, run_script

    if module:
        program = partial(run_module, module, arguments or [])
    elif arguments:
        program = partial(run_script, Path(arguments[0]), arguments[1:])
    else:
        raise typer.BadParameter("name the program: -m MODULE, or a script")
    # The program may change the current folder.
    launch = Launch(checks or [], out and out.absolute(), history=not no_history)
    run_program(program, launch, as_json=as_json, junit=junit and junit.absolute())

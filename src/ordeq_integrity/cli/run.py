from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ordeq_integrity.cli.options import (
    ChecksOption,
    JsonOption,
    JunitOption,
    NoHistoryOption,
    OutOption,
    PartitionOption,
)
from ordeq_integrity.errors import DeclarationError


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
    from ordeq_integrity.cli.program import run_program
    from ordeq_integrity.pipeline.launcher import run_module, run_script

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

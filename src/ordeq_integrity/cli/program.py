"""Runs users' code under a launch, and works out the exit status from all that happened."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import typer

from ordeq_integrity.cli.output import ERROR, FAILED, finish
from ordeq_integrity.errors import CheckError, DeclarationError
from ordeq_integrity.pipeline.launch import Launch
from ordeq_integrity.result import Result
from ordeq_integrity.text import cause_of


@contextmanager
def importing() -> Iterator[None]:
    """A mistake in a user's module becomes one line that says where it is."""
    try:
        yield
    except (CheckError, typer.Exit):
        raise
    except Exception as error:
        raise DeclarationError(_located(error)) from error


def _located(error: BaseException) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    where = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
    kind = "" if isinstance(error, CheckError) else f"{type(error).__name__}: "
    return f"{where}{kind}{error}"


def _is_users(filename: str) -> bool:
    path = Path(filename)
    libraries = (Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix))
    return path.is_file() and not any(path.is_relative_to(library) for library in libraries)


def run_program(program: Callable[[], object], launch: Launch, *, as_json: bool, junit: Path | None) -> NoReturn:
    from ordeq_integrity.pipeline.launcher import launched

    own_status: object = 0
    with launched(launch), _stdout_to_stderr() if as_json else nullcontext():
        try:
            program()
        except SystemExit as stop:
            own_status = stop.code or 0
        except Exception as error:
            launch.errors.append(error)
    results = _without_replaced_rows(launch.results) + [
        Result(name=name, status="fail", error=f"{type(error).__name__}: {cause_of(error)}")
        for name, error in launch.failed_check_nodes.items()
    ]
    unreported = [
        _located(error)
        for error in dict.fromkeys(launch.errors)
        if not (isinstance(error, CheckError) and error.results) and error not in launch.failed_check_nodes.values()
    ]
    if isinstance(own_status, str) and not any(result.status in ("fail", "error") for result in results):
        unreported.append(own_status)
    if not (launch.guarded_runs or unreported or own_status):
        unreported.append("the program ran no Ordeq graph, so nothing was checked")
    status = finish(results, [result.to_dict() for result in results] if as_json else None, junit, unreported)
    # The program's own status is kept, unless it would pass for a failed check.
    raise typer.Exit(status or (own_status if isinstance(own_status, int) and own_status != FAILED else ERROR))


def _without_replaced_rows(results: list[Result]) -> list[Result]:
    """A program may run the same check several times, and its files hold the last run's rows."""
    last = {result.orphans_path: result for result in results}
    note = "its saved rows were replaced by a later run in this program; give each run its own output_dir to keep them"
    return [
        replace(result, orphans_path=None, other_paths=[], hints=[*result.hints, note])
        if result.orphans_path and result.reasons and last[result.orphans_path] is not result
        else result
        for result in results
    ]


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """By file descriptor, so that it holds for child processes too."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)

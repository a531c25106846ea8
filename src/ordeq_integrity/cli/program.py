"""Runs a user's program with its checks, and decides the exit status."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import typer

from ordeq_integrity.cli.output import ERROR, FAILED, print_results
from ordeq_integrity.errors import CheckError, DeclarationError, on_error
from ordeq_integrity.pipeline.launch import Launch
from ordeq_integrity.present.message import describe_ending
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.recorder import partition_from
from ordeq_integrity.text import cause_of, without_secrets


@contextmanager
def importing() -> Iterator[None]:
    """Turn an error in a user's module into a one-line message with its file and line."""
    try:
        yield
    except (CheckError, typer.Exit):
        raise
    except Exception as error:
        raise DeclarationError(_with_file_and_line(error)) from error


def _with_file_and_line(error: BaseException) -> str:
    own = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_user_code(frame.filename)]
    where = f"{own[-1].filename}, line {own[-1].lineno}: " if own else ""
    kind = "" if isinstance(error, CheckError) else f"{type(error).__name__}: "
    return without_secrets(f"{where}{kind}{error}")


def _is_user_code(filename: str) -> bool:
    path = Path(filename)
    libraries = (Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix))
    return path.is_file() and not any(path.is_relative_to(library) for library in libraries)


def run_program(
    program: Callable[[], object],
    check_modules: list[str],
    partition: str | None,
    out: str | None,
    junit: Path | None,
    *,
    history: bool,
    as_json: bool,
    allow_unchecked: bool = False,
    safe_to_rerun: Sequence[str] = (),
) -> NoReturn:
    """Call `program` so that every Ordeq run in it is checked. Then print the results, and exit."""
    from ordeq_integrity.pipeline.guard import RunSettings
    from ordeq_integrity.pipeline.launch import guard_every_run
    from ordeq_integrity.pipeline.runner import record_refusal, unchecked_message

    # Make the paths absolute now, because the program may change the current folder.
    folder, junit = ResultsFolder(out), junit and junit.absolute()
    with TemporaryDirectory(prefix="ordeq-integrity-") as reports:
        launch = Launch(
            checks=check_modules,
            output_dir=out and str(folder.location),
            default_dir=str(folder.location),
            history=history,
            partition=partition,
            safe_to_rerun=list(safe_to_rerun),
            reports=reports,
        )
        guard_every_run(launch)
        with _stdout_to_stderr() if as_json else nullcontext():
            own_status, raised = _outcome_of(program)
        runs = launch.runs()
    checks = [result for run in runs for result in run.checks]
    errors, was_checked = _errors(runs, own_status, raised), any(result.status != "skipped" for result in checks)
    if not (errors or own_status or allow_unchecked or was_checked):
        no_graph = "the program ran no Ordeq graph, so nothing was checked"
        errors.append(unchecked_message([result.name for result in checks], "--allow-unchecked") if runs else no_graph)
    if errors and not was_checked and all(run.ending == "passed" for run in runs):
        # Record the error as a run, or `inspect` would show an older run as the latest.
        settings = RunSettings(folder, launch.history, partition_from(launch.partition), None)
        record_refusal(settings, raised or (SystemExit() if own_status else DeclarationError(errors[0])), errors[0])
    document = [each.to_dict() for each in checks if each.on or each.stops] if as_json else None
    status = print_results(checks, document, junit, errors, runs)
    # Keep the program's own exit status, except 1, which means a failed check.
    raise typer.Exit(status or (own_status if isinstance(own_status, int) and own_status != FAILED else ERROR))


def _outcome_of(program: Callable[[], object]) -> tuple[object, Exception | None]:
    """Run the program. Return its exit status, and the exception that it raised, if any."""
    raised: list[Exception] = []
    try:
        with on_error(raised.append):
            program()
    except SystemExit as stop:
        return stop.code or 0, None
    return 0, raised[0] if raised else None


def _errors(runs: Sequence[Run], own_status: object, raised: Exception | None) -> list[str]:
    """List the errors that belong to no check.

    A run's own error counts even if the program caught the exception, unless a retry of the partition succeeded.
    """
    errors = []
    for place, run in enumerate(runs):
        was_retried = any(later.ending == "passed" and later.partition == run.partition for later in runs[place + 1 :])
        has_failed = (run.error or run.ending == "unfinished") and not was_retried
        if (has_failed or run.ending == "refused") and not _describes(run.error, raised):
            errors.append(f"the run {describe_ending(run)}")
    stopping = [check for run in runs for check in run.checks if check.stops]
    is_from_key = isinstance(raised, CheckError) and any(result.stops for result in raised.results)
    is_from_check = stopping and (is_from_key or any(_describes(check.error, raised) for check in stopping))
    if raised and not is_from_check:
        errors.append(_with_file_and_line(raised))
    if isinstance(own_status, str) and not stopping:
        errors.append(own_status)
    return errors


def _describes(recorded: str | None, raised: Exception | None) -> bool:
    return raised is not None and cause_of(raised)[:80] in (recorded or "")


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Redirect stdout to stderr. This uses file descriptors, so that it also applies to child processes."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)

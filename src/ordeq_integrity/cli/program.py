"""Runs users' code under a launch, and works out the exit status from all that happened."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NoReturn

import typer

from ordeq_integrity.cli.output import ERROR, FAILED, finish
from ordeq_integrity.errors import CheckError, DeclarationError, attempt
from ordeq_integrity.pipeline.launch import Launch
from ordeq_integrity.present.message import ending
from ordeq_integrity.runs import Run
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.recorder import partition_from
from ordeq_integrity.text import cause_of, without_secrets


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
    return without_secrets(f"{where}{kind}{error}")


def _is_users(filename: str) -> bool:
    path = Path(filename)
    libraries = (Path(__file__).parents[1], Path(sys.prefix), Path(sys.base_prefix))
    return path.is_file() and not any(path.is_relative_to(library) for library in libraries)


def run_program(
    program: Callable[[], object], asked: dict[str, Any], *, allow_unchecked: bool, as_json: bool, junit: Path | None
) -> NoReturn:
    """`asked` are the fields of a `Launch` that the user chose."""
    from ordeq_integrity.pipeline.guard import Settings
    from ordeq_integrity.pipeline.launcher import guard_every_run
    from ordeq_integrity.pipeline.runner import record_refusal, unchecked

    # The program may change the current folder.
    folder, junit = ResultsFolder(asked["output_dir"]), junit and junit.absolute()
    places: dict[str, Any] = {
        "output_dir": asked["output_dir"] and str(folder.location),
        "default_dir": str(folder.location),
    }
    with TemporaryDirectory(prefix="ordeq-integrity-") as reports:
        guard_every_run(launch := Launch(**asked | places, reports=reports))
        with _stdout_to_stderr() if as_json else nullcontext():
            own_status, raised = _outcome_of(program)
        runs = launch.runs()
    checks = [result for run in runs for result in run.checks]
    errors, was_checked = _errors(runs, own_status, raised), any(result.status != "skipped" for result in checks)
    if not (errors or own_status or allow_unchecked or was_checked):
        no_graph = "the program ran no Ordeq graph, so nothing was checked"
        errors.append(unchecked([result.name for result in checks], "--allow-unchecked") if runs else no_graph)
    if errors and not was_checked and all(run.ending == "passed" for run in runs):
        # So that an older run is not taken for the latest.
        record_refusal(Settings(folder, launch.history, partition_from(launch.partition), None), errors[0])
    document = [each.to_dict() for each in checks if each.on or each.stops] if as_json else None
    status = finish(checks, document, junit, errors, runs)
    # The program's own status is kept, unless it would pass for a failed check.
    raise typer.Exit(status or (own_status if isinstance(own_status, int) and own_status != FAILED else ERROR))


def _outcome_of(program: Callable[[], object]) -> tuple[object, Exception | None]:
    """The program's own exit status, and what it raised."""
    try:
        raised = attempt(program)
    except SystemExit as stop:
        return stop.code or 0, None
    return 0, raised if isinstance(raised, Exception) else None


def _errors(runs: Sequence[Run], own_status: object, raised: Exception | None) -> list[str]:
    """Those that belong to no check. A run's own count even if the program caught them, unless it tried again."""
    errors = []
    for place, run in enumerate(runs):
        was_retried = any(later.ending == "passed" and later.partition == run.partition for later in runs[place + 1 :])
        is_raised = raised is not None and cause_of(raised)[:80] in (run.error or "")
        if not is_raised and (run.ending == "refused" or (run.ending in ("crashed", "unfinished") and not was_retried)):
            errors.append(f"the run {ending(run)}")
    was_stopped = any(run.ending == "stopped" for run in runs)
    is_verdict = bool(getattr(raised, "results", None)) or any(
        "stopped the run" in each for each in getattr(raised, "__notes__", ())
    )
    if raised and not (is_verdict and was_stopped):
        errors.append(_located(raised))
    if isinstance(own_status, str) and not was_stopped:
        errors.append(own_status)
    return errors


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

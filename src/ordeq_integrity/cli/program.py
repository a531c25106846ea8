"""Runs a user's program with its checks, and decides the exit status."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

import ordeq
from click.globals import get_current_context, pop_context, push_context

from ordeq_integrity.cli.output import ERROR, FAILED, print_results
from ordeq_integrity.errors import CheckError, DeclarationError, on_error
from ordeq_integrity.pipeline.guard import RunSettings
from ordeq_integrity.pipeline.runner import LAUNCH_SETTING, Launch, record_refusal, unchecked_message
from ordeq_integrity.pipeline.startup import sitecustomize
from ordeq_integrity.present.message import describe_ending
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.folder import OUT_SETTING, ResultsFolder
from ordeq_integrity.store.recorder import PARTITION_SETTING, partition_from
from ordeq_integrity.text import cause_of, without_secrets


@contextmanager
def importing() -> Iterator[None]:
    """Turn an error in a user's module into a one-line message with its file and line."""
    try:
        yield
    except CheckError:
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
    check_modules: Sequence[str],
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
    # Make the paths absolute now, because the program may change the current folder.
    folder, junit = ResultsFolder(out), junit and junit.absolute()
    with TemporaryDirectory(prefix="ordeq-integrity-") as reports:
        launch = Launch(
            checks=list(check_modules),
            output_dir=out and str(folder.location),
            default_dir=str(folder.location),
            history=history,
            partition=partition,
            safe_to_rerun=list(safe_to_rerun),
            reports=reports,
        )
        _guard_every_run(launch)
        with _outside_our_command(), _stdout_to_stderr() if as_json else nullcontext():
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
    sys.exit(status or (own_status if isinstance(own_status, int) and own_status != FAILED else ERROR))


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
def _outside_our_command() -> Iterator[None]:
    """Hide this command from a program that asks Click for its own."""
    with ExitStack() as restore:
        while context := get_current_context(silent=True):
            pop_context()
            restore.callback(push_context, context)
        yield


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


def _guard_every_run(asked: Launch) -> None:
    """Replace `ordeq.run` in this process, and in the processes that it starts from now on."""
    os.environ[LAUNCH_SETTING] = asked.as_setting()
    if asked.partition:
        # The user's catalog may read the partition from this variable.
        os.environ[PARTITION_SETTING] = asked.partition
    if asked.output_dir:
        # So that `History()` and `status()` in the program read the same folder.
        os.environ[OUT_SETTING] = asked.output_dir
    paths = [str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    sitecustomize.guard(ordeq)


def run_module(name: str, arguments: Sequence[str]) -> None:
    """Run a module like `python -m name`. For a package without `__main__`, such as Ordeq's command, call `main`."""
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if not name.startswith(f"{error.name}."):
            raise
        spec = None
    sys.argv = [name, *arguments]
    if spec and (spec.submodule_search_locations is None or find_spec(f"{name}.__main__")):
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    elif spec and callable(main := getattr(import_module(name), "main", None)):
        sys.exit(main())
    else:
        raise DeclarationError(f"there is no module named {name} to run")


def run_script(path: Path, arguments: Sequence[str]) -> None:
    """Run a script like `python path`."""
    if not path.is_file():
        raise DeclarationError(f"there is no script {path}; to run a module, use -m")
    sys.argv = [str(path), *arguments]
    sys.path[0] = str(path.resolve().parent)
    runpy.run_path(str(path), run_name="__main__")

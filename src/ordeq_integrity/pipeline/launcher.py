"""Runs an unedited program with `ordeq.run` replaced by ours."""

import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ordeq

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline import launch, ordeq_private
from ordeq_integrity.pipeline.launch import Launch
from ordeq_integrity.pipeline.nodes import MODULE
from ordeq_integrity.pipeline.runner import run


@contextmanager
def launched(state: Launch) -> Iterator[None]:
    """Within this, every Ordeq graph is guarded or refused, and `state` learns what happened."""
    plain_run = ordeq.run
    planned_runs = 0

    def guarded_run(*runnables: Any, **options: Any) -> None:
        nonlocal planned_runs
        if not any(isinstance(each, ordeq.Node) and each.module == MODULE for each in runnables):
            _make_program_importable()
            run(*runnables, **options)
            return
        planned_runs += 1
        try:
            plain_run(*runnables, **options)
        finally:
            planned_runs -= 1

    def run_graph(*arguments: Any, **options: Any) -> None:
        if not planned_runs:
            state.errors.append(DeclarationError("the program tried to run a graph in a way that cannot be guarded"))
            raise state.errors[-1]
        ordeq_private.run_graph(*arguments, **options)

    launch.current = state
    try:
        with ordeq_private.replacing_run(guarded_run, run_graph):
            yield
    finally:
        launch.current = None


def run_module(name: str, arguments: Sequence[str]) -> None:
    """As `python -m name` does."""
    try:
        spec = find_spec(name)
    except ModuleNotFoundError as error:
        if not name.startswith(f"{error.name}."):
            raise
        spec = None
    if spec is None or (spec.submodule_search_locations is not None and find_spec(f"{name}.__main__") is None):
        raise DeclarationError(f"there is no module named {name} to run")
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)


def run_script(path: Path, arguments: Sequence[str]) -> None:
    """As `python path` does."""
    if not path.is_file():
        raise DeclarationError(f"there is no script {path}; to run a module, use -m")
    sys.argv = [str(path), *arguments]
    sys.path[0] = str(path.resolve().parent)
    runpy.run_path(str(path), run_name="__main__")


def _make_program_importable() -> None:
    """A checks module that imports the program must get the running one's tables, not run it again."""
    main = sys.modules["__main__"]
    if not (name := main.__spec__.name if main.__spec__ else Path(main.__file__ or "").stem).endswith("__main__"):
        sys.modules.setdefault(name, main)

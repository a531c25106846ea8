"""Guards `ordeq.run` in each Python process that a program under `ordeq-integrity run` starts.

Python imports a module of this name at start-up, and finds this one through PYTHONPATH. It costs a process nothing
until that imports Ordeq.
"""

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any


def guard(ordeq: ModuleType) -> None:
    """Replace `ordeq.run`, also in those of Ordeq's own modules that have imported it."""
    plain_run = ordeq.run

    @functools.wraps(plain_run)
    def run(*runnables: Any, **options: Any) -> None:
        from ordeq_integrity.pipeline.runner import guarded_run

        guarded_run(*runnables, **options)

    for name, module in list(sys.modules.items()):
        if name.startswith("ordeq") and vars(module).get("run") is plain_run:
            vars(module)["run"] = run


class _GuardOnImport:
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name != "ordeq":
            return None
        sys.meta_path.remove(self)
        if (spec := importlib.util.find_spec(name)) and (loader := spec.loader):
            execute = loader.exec_module

            def execute_and_guard(module: ModuleType) -> None:
                execute(module)
                guard(module)

            vars(loader)["exec_module"] = execute_and_guard
        return spec


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _GuardOnImport())
    # This module hides any `sitecustomize` that is already installed. That one must still run.
    _others = [place for place in sys.path if Path(place) != Path(__file__).parent]
    if (_hidden := importlib.machinery.PathFinder.find_spec(__name__, _others)) and _hidden.loader:
        _hidden.loader.exec_module(importlib.util.module_from_spec(_hidden))

"""Runs an unedited program with `ordeq.run` replaced by ours. The options go to each run, and the results come back.

Options travel in an environment variable and results in a folder, so this also works for the program's subprocesses.
"""

import json
import os
import runpy
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import ordeq

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline.startup import sitecustomize
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.files import replacing
from ordeq_integrity.store.folder import OUT_SETTING, decode, encode
from ordeq_integrity.store.recorder import PARTITION_SETTING

_SETTING = "ORDEQ_INTEGRITY_LAUNCH"


@dataclass(frozen=True, kw_only=True)
class Launch:
    checks: list[str]
    output_dir: str | None
    # Fixed at the start, as the program may change the current folder.
    default_dir: str
    history: bool
    partition: str | None
    safe_to_rerun: list[str]
    reports: str

    @classmethod
    def current(cls) -> Self | None:
        return cls(**json.loads(setting)) if (setting := os.environ.get(_SETTING)) else None

    def as_setting(self) -> str:
        return json.dumps(asdict(self))

    def report(self, run: Run) -> None:
        with replacing(Path(self.reports, f"{run.id}.json")) as partial:
            partial.write_bytes(encode(run))

    def runs(self) -> list[Run]:
        return [decode(Run, path.read_bytes(), path) for path in sorted(Path(self.reports).glob("*.json"))]


def guard_every_run(asked: Launch) -> None:
    """Replace `ordeq.run` in this process, and in the processes that it starts from now on."""
    os.environ[_SETTING] = asked.as_setting()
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

"""Runs a Python program in a process of its own, which is forked from one that has already imported the libraries.

Importing them takes most of a short command's time.
"""

import atexit
import multiprocessing
import os
import runpy
import subprocess
import sys
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock

import polars as pl
import pytest

# Polars 1 starts its threads on import, and then hangs in a forked process.
_CAN_FORK = not pl.__version__.startswith("1.")
_STARTING = Lock()
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["support.preloaded"])


def run_python(arguments, folder, environment=None):
    """Do what `subprocess.run` does for `python -m MODULE ...` or `python SCRIPT ...`, with its output as text."""
    environment = environment or dict(os.environ)
    if not _CAN_FORK:
        path = _with_support()
        options = {"cwd": folder, "env": environment | {"PYTHONPATH": path}, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], check=False, **options)
    with _STARTING:
        _start_server()
    with TemporaryDirectory() as temporary:
        streams = [Path(temporary, name) for name in ("stdout", "stderr")]
        process = _PROCESSES.Process(target=_main, args=(arguments, folder, environment, _path(), streams))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *(each.read_text() for each in streams))


def _with_support():
    """Return a PYTHONPATH on which this package is found."""
    return os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]))


@cache
def _start_server():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", _with_support())
        forkserver.ensure_running()


@cache
def _path():
    """Return the `sys.path` of a new interpreter, without the first entry, which depends on the program."""
    code = "import sys; print(*sys.path[1:], sep='\\n')"
    return subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()


def _main(arguments, folder, environment, path, streams):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # For programs that start processes of their own.
    multiprocessing.set_start_method(None, force=True)
    multiprocessing.process.ORIGINAL_DIR = str(folder)
    for number, stream in enumerate(streams, 1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    try:
        if arguments[0] == "-m":
            sys.path[:], sys.argv[:] = [str(folder), *path], arguments[1:]
            runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        else:
            sys.path[:], sys.argv[:] = [str(Path(arguments[0]).resolve().parent), *path], arguments
            runpy.run_path(arguments[0], run_name="__main__")
    finally:
        atexit._run_exitfuncs()

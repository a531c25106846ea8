import gc
import os
import shutil
import sys
from collections import defaultdict
from contextlib import closing
from functools import cache
from zlib import crc32

import pytest
from hypothesis import HealthCheck, settings

from support import mariadb as mariadb_server
from support.effort import cases
from support.engines import Engine
from support.postgres import find_programs, running
from support.projects import Project
from support.spark import SparkSessions

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# The default is 700 new objects between two garbage collections.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for setting in (name for name in list(os.environ) if name.startswith("ORDEQ_INTEGRITY_")):
        monkeypatch.delenv(setting)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder of modules that can be imported here, and run in other processes."""
    monkeypatch.syspath_prepend(tmp_path)
    before = dict(sys.modules)
    yield Project(tmp_path)
    for name, module in list(sys.modules.items()):
        if module is before.get(name):
            continue
        places = [vars(module).get("__file__") or "", *vars(module).get("__path__", [])] if module else []
        if any(str(place).startswith(str(tmp_path)) for place in places):
            del sys.modules[name]


@pytest.fixture(scope="session")
def spark_sessions(tmp_path_factory):
    if not shutil.which("java"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Spark's tests need Java, which is not installed")
    with closing(SparkSessions(tmp_path_factory.mktemp("spark"))) as sessions:
        yield sessions


@pytest.fixture
def spark(spark_sessions):
    return spark_sessions.on("local[1]")


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need PostgreSQL, which is not installed")
    with running() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    if not mariadb_server.find_server():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("these tests need MariaDB, which is not installed")
    with mariadb_server.running() as server:
        yield server


IN_PROCESS = ["polars", "lazy", "pandas", "duckdb", "arrow", "dicts", "ibis-duckdb"]
# These run the tests of rules and engines only, as the rest of a run is the same on each database.
FURTHER_DATABASES = ["ibis-sqlite", "ibis-mariadb"]
# Without `--all-engines`, a case runs on only one of its slow engines. This maps a folder to the parameter naming them.
SLOW = ["duckdb", "ibis-duckdb", *FURTHER_DATABASES, "ibis-postgres", "spark", "s3", "azure"]
ENGINE_PARAMETERS = dict.fromkeys(["backlog", "engines", "pipeline", "rules"], "engine") | {"store": "server"}


@pytest.fixture(
    params=[*IN_PROCESS, *FURTHER_DATABASES, "ibis-postgres", pytest.param("spark", marks=pytest.mark.spark)]
)
def engine(request):
    server = {"spark": "spark", "ibis-postgres": "postgres", "ibis-mariadb": "mariadb"}.get(request.param)
    return Engine(request.param, server and request.getfixturevalue(server))


def _parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def _is_needless(item):
    engine = _parameters(item).get("engine")
    return engine in FURTHER_DATABASES and item.path.parent.name not in ("rules", "engines")


def _left_to_all_engines(items):
    """Return the tests that only `--all-engines` runs: for each case, those on all slow engines but one.

    The case's name chooses that one. So the choice is the same in every run, whichever other tests there are.
    """
    repeats = defaultdict(list)
    for item in items:
        engine = _parameters(item).get(ENGINE_PARAMETERS.get(item.path.parent.name))
        if engine in SLOW and not item.get_closest_marker("all_engines"):
            case = item.callspec.id.replace(engine, "", 1)
            repeats[f"{item.path.name} {item.originalname} {case}"].append(item)
    for case, tests in repeats.items():
        del tests[crc32(case.encode()) % len(tests)]
    return {item for tests in repeats.values() for item in tests}


def _program_of(item):
    values = _parameters(item).values()
    names = {*item.fixturenames, *(value.removeprefix("ibis-") for value in values if isinstance(value, str))}
    names |= {mark.name for mark in item.iter_markers("spark")}
    return next((each for each in ("spark", "browser", "mariadb", "postgres", "azure") if each in names), None)


def pytest_addoption(parser):
    parser.addoption(
        "--all-engines", action="store_true", default=cases(False, True), help="run each case on every engine"
    )


def pytest_configure(config):
    """Make the usual run quick on Linux. `THOROUGH=1` uses the disk and every core, as a user's run does."""
    if sys.platform != "linux" or cases(False, True):
        return
    if os.access(memory := "/dev/shm", os.W_OK) and shutil.disk_usage(memory).free > 2e9:
        os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", memory)
    if worker := getattr(config, "workerinput", None):
        # On tables this small, waking a thread on another core takes longer than the query. Polars still gets two.
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker["workerid"].removeprefix("gw")) % len(cores)]})
        os.environ.setdefault("POLARS_MAX_THREADS", "2")


def pytest_terminal_summary(terminalreporter, config):
    if not config.getoption("all_engines"):
        terminalreporter.line("Most cases ran on only one of the slow engines. For all of them, give --all-engines.")


def pytest_runtest_setup():
    _set_libraries_aside(len(sys.modules) // 50)


@cache
def _set_libraries_aside(_fifties_of_modules):
    """Spare later tests the cost of the libraries imported so far. It runs again when there are many more."""
    # They are millions of objects that stay to the end, so the garbage collector need not search them.
    gc.collect()
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if not _is_needless(item)]
    if not config.getoption("all_engines"):
        left = _left_to_all_engines(items)
        config.hook.pytest_deselected(items=[item for item in items if item in left])
        items[:] = [item for item in items if item not in left]
    for item in items:
        if program := _program_of(item):
            # The tests that need a program go to one worker, so that it starts once.
            item.add_marker(pytest.mark.xdist_group(program))

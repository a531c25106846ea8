from importlib.metadata import version

import pytest

from ordeq_integrity.cli import app
from support.backlog import command

COMMANDS = ["", *app.commands, "keys create", "keys list", "keys revoke"]


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(name):
    assert f"    ordeq-integrity {name}" in command(*name.split(), "--help").stdout.partition("Example")[2]


def test_no_help_loads_anything_heavy(project):
    program = f"""
import sys
from ordeq_integrity.cli import app
for name in {COMMANDS}:
    app([*name.split(), "--help"], standalone_mode=False)
assert not {{"polars", "fastapi"}} & set(sys.modules)
"""
    done = project.python("-c", program)
    assert (done.returncode, done.stdout.count("Usage:")) == (0, len(COMMANDS)), done.stderr


@pytest.mark.parametrize("group", ["", "keys"])
def test_no_line_in_the_list_of_commands_is_cut_short(group, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert "..." not in command(*group.split(), "--help").stdout.partition("Commands:")[2]


def test_version():
    assert command("--version").stdout == f"ordeq-integrity {version('ordeq-integrity')}\n"

"""The examples in the documentation run."""

import os
import re
import shutil
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from ordeq_integrity import ForeignKey, Result, status
from ordeq_integrity.declare.declaration import Declaration
from support.projects import ROOT
from support.shell import forking_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These start in an empty folder, and have tests of their own.
GUIDES = ("tutorial.md", "daily-loads.md")


def pages_with(language):
    found = {page.name: re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()) for page in PAGES}
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.fixture
def clone(project):
    for name in ("catalog", "pipelines"):
        shutil.copytree(ROOT / name, name)
    return project


# `make test-schedulers` runs the code in schedulers.md, which needs Airflow and Dagster.
# test_recipes.py runs the recipes.
@pytest.mark.parametrize(
    "blocks", [each for each in pages_with("python") if each.id not in ("schedulers.md", "recipes.md")]
)
def test_python(clone, blocks):
    done = clone.write({"example.py": "\n".join(blocks)}).python("example.py")
    assert done.returncode == 0, done.stderr


def run_shell(blocks):
    """Each command must exit with 0, or with the status that its comment gives."""
    script = "\n".join(block for block in blocks if not re.search(r"\bmake |pip install", block))
    script = re.sub(r"(?m)^(.*?) +# exits with (\d)$", r"status=0; \1 || status=$?; test $status = \2", script)
    strict = "set -eo pipefail; trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n"
    with forking_command() as folder:
        path = os.pathsep.join([folder, str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"}
        done = subprocess.run(["bash", "-xc", strict + script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "Traceback" not in done.stderr
    return done.stdout


@pytest.mark.parametrize("blocks", [each for each in pages_with("sh") if each.id not in GUIDES])
def test_shell(clone, blocks):
    run_shell(blocks)


def follow_guide(name, change=lambda code: code):
    """Run a page's commands, and return the lines that it shows and that they did not print."""
    page = (ROOT / "docs" / name).read_text()
    printed = run_shell([change(block) for block in re.findall(r"(?ms)^```sh\n(.*?)^```", page)])
    shown = [line for block in re.findall(r"(?ms)^```text\n(.*?)^```", page) for line in block.splitlines()]
    return [line for line in shown if line.strip() != "..." and line not in printed]


def test_the_tutorial_ends_with_one_complete_partition_for_each_day():
    assert follow_guide("tutorial.md") == []
    assert {each.partition: each.state for each in status()} == {"2026-12-01": "complete", "2026-12-02": "complete"}


@pytest.mark.parametrize(
    ("options", "totals_of_nl"), [("", ["510", "20"]), (', replay=True, row_key="order_id"', ["10", "520"])]
)
def test_the_nightly_job_completes_both_shops(options, totals_of_nl):
    not_printed = follow_guide("daily-loads.md", lambda code: code.replace('"cents"\n)', f'"cents"{options}\n)'))
    assert not_printed == (["510+20+70+5"] if options else [])
    totals = [path.read_text().split()[1] for path in sorted(Path().glob("*/revenue_*.csv"))]
    assert totals == ["70", "5", *totals_of_nl]
    assert [each.state for each in status("results")] == ["complete"] * 4


def test_the_readme_discovers_only_keys_that_the_example_declares(clone):
    (command,) = re.findall(r"(?m)^ordeq-integrity (discover .*)", (ROOT / "README.md").read_text())
    key = r'ForeignKey\(\s*(catalog\.\w+),\s+(catalog\.\w+),\s+on="(\w+)"'
    proposed = set(re.findall(key, clone.cli(*command.split()).stdout))
    assert len(proposed) == 4
    assert proposed <= set(re.findall(key, Path("pipelines/checks.py").read_text()))


def test_the_manual_is_short():
    words = {page.name: len(page.read_text().split()) for page in PAGES if page.name != "development.md"}
    assert sum(words.values()) <= 17_000, words


def test_the_reference_has_every_option_and_field():
    options = {each.name for each in fields(ForeignKey) if each.init and each.kw_only}
    findings = {each.name for each in fields(Result)} - {each.name for each in fields(Declaration)}
    assert (options | findings) - set(re.findall(r"`(\w+)`", (ROOT / "docs/reference.md").read_text())) == set()


def test_the_readme_links_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, _, anchor in re.findall(r"\]\((?!http)([^)#]*)(#([^)]+))?\)", page.read_text()):
        target = name or page.name
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

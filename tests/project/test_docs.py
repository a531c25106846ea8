"""The examples in the documentation run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import ROOT
from support.shell import forking_command

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    found = {page.name: re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()) for page in PAGES}
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.fixture
def clone(project):
    for name in ("catalog", "pipelines"):
        shutil.copytree(ROOT / name, name)
    return project


# `make test-schedulers` runs the code in schedulers.md, which needs Airflow and Dagster.
@pytest.mark.parametrize("blocks", [each for each in pages_with("python") if each.id != "schedulers.md"])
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


@pytest.mark.parametrize("blocks", [each for each in pages_with("sh") if each.id != "tutorial.md"])
def test_shell(clone, blocks):
    run_shell(blocks)


def test_the_tutorial_prints_what_it_shows():
    page = (ROOT / "docs/tutorial.md").read_text()
    printed = re.sub(r"runs/[^/]+", "runs/RUN_ID", run_shell(re.findall(r"(?ms)^```sh\n(.*?)^```", page)))
    shown = [line for block in re.findall(r"(?ms)^```text\n(.*?)^```", page) for line in block.splitlines()]
    assert [line for line in shown if line.strip() != "..." and line not in printed] == []
    again = subprocess.run([sys.executable, "shop.py"], capture_output=True, text=True, check=False)
    assert ("must name its own" in again.stderr, Path("revenue_mon.csv").read_text()) == (True, "revenue\n18\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]+)(#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

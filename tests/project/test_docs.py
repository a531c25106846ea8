"""The examples in the documentation run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.projects import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def pages_with(language):
    found = {page.name: re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text()) for page in PAGES}
    return [pytest.param(blocks, id=name) for name, blocks in found.items() if blocks]


@pytest.fixture
def clone(project):
    for name in ("catalog", "pipelines"):
        shutil.copytree(ROOT / name, name)
    return project


@pytest.mark.parametrize("blocks", pages_with("python"))
def test_python(clone, blocks):
    done = clone.write({"example.py": "\n".join(blocks)}).python("example.py")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("blocks", pages_with("sh"))
def test_shell(clone, blocks):
    script = "\n".join(block for block in blocks if "ordeq-integrity " in block)
    # Status 1 from our command is a failed check, which several examples show.
    strict = "trap 'status=$?; [ $status = 1 ] || { kill $(jobs -p); exit $status; }' ERR\n"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"}
    done = subprocess.run(["bash", "-c", f"{strict}{script}\nexit 0"], env=environment, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr, bool(done.stdout)) == (0, False, True), done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in re.findall(r"\]\((?!http)([^)#]+)(#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / target).read_text())
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]

"""The wheel holds the plugin and nothing else, and works away from the checkout."""

import os
from pathlib import Path
from zipfile import ZipFile

from ordeq_integrity import __version__
from support.projects import ROOT, SHOP


def test_the_wheel_guards_a_separate_project(project):
    built = project.python("-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation", ROOT)
    assert built.returncode == 0, built.stderr
    with ZipFile(next(Path().glob("*.whl"))) as wheel:
        assert {name.split("/")[0].split("-")[0] for name in wheel.namelist()} == {"ordeq_integrity"}
        assert "ordeq_integrity/py.typed" in wheel.namelist()
        info = f"ordeq_integrity-{__version__}.dist-info"
        assert b"License-Expression: MIT" in wheel.read(f"{info}/METADATA")
        assert b"the ordeq-integrity authors" in wheel.read(f"{info}/licenses/LICENSE")
        wheel.extractall("installed")
    installed = {"env": os.environ | {"PYTHONPATH": str(project.folder / "installed")}}
    home = project.python("-c", "import ordeq_integrity; print(ordeq_integrity.__file__)", **installed).stdout
    assert home.startswith(str(project.folder))
    assert project.write(SHOP).cli("run", "-m", "shop", **installed).returncode == 1
    assert project.cli("report", **installed).returncode == 0


def test_the_changelog_has_this_version():
    assert f"\n## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()


def test_the_plugin_loads_no_optional_extra(project):
    program = """
        import sys, ordeq_integrity
        [getattr(ordeq_integrity, name) for name in ordeq_integrity.__all__]
        try:
            ordeq_integrity.run("shop.nodes")
        except ordeq_integrity.IntegrityError:
            print({"duckdb", "fastapi", "pandas", "pyspark", "uvicorn"} & set(sys.modules))
    """
    assert project.write(SHOP | {"main.py": program}).python("main.py", env=os.environ).stdout == "set()\n"

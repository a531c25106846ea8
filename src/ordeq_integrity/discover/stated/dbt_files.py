"""Finds the YAML files of a dbt project, and the settings that the project gives to their tests."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ordeq_integrity.errors import DeclarationError

SUFFIXES = (".yml", ".yaml")
_PROJECT_FILE = "dbt_project.yml"
_DEFAULT_FOLDERS = {"model-paths": "models", "seed-paths": "seeds", "snapshot-paths": "snapshots"}
_TEST_SETTINGS = ("enabled", "severity", "error_if", "where")


@dataclass(frozen=True)
class PropertiesFile:
    path: Path
    content: dict[str, Any]
    # From `dbt_project.yml`. A test's own settings override these.
    test_settings: dict[str, Any]


def properties_files(source: Path) -> Iterator[PropertiesFile]:
    """The files of a whole project, of one of its folders, or just the one named."""
    source = source.parent if source.name == _PROJECT_FILE else source
    root = next(
        (each for each in [source.resolve(), *source.resolve().parents] if (each / _PROJECT_FILE).is_file()), None
    )
    project = _document(root / _PROJECT_FILE) if root else {}
    folders = [folder for key, default in _DEFAULT_FOLDERS.items() for folder in project.get(key) or [default]]
    places = [source / folder for folder in folders] if source.resolve() == root else [source]
    paths = {path for place in places for path in [place, *place.rglob("*")] if path.suffix.lower() in SUFFIXES}
    if not paths:
        raise DeclarationError(f"{source} holds neither a dbt project's YAML files nor a datapackage.json")
    for path in sorted(paths):
        homes = [root / folder for folder in folders if root and path.resolve().is_relative_to(root / folder)]
        within = path.resolve().relative_to(homes[0]).parent.parts if homes else ()
        yield PropertiesFile(path, _document(path), _test_settings(project, within))


def _test_settings(project: dict[str, Any], folders: tuple[str, ...]) -> dict[str, Any]:
    levels = [project.get("data_tests") or project.get("tests") or {}]
    for name in (project.get("name"), *folders):
        levels.append(levels[-1].get(name) or {})
    settings = {str(name).removeprefix("+"): value for level in levels for name, value in level.items()}
    return {name: settings[name] for name in _TEST_SETTINGS if name in settings}


def _document(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DeclarationError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    return content if isinstance(content, dict) else {}

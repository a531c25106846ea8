"""Finds a run's checks: those given, or those in and beside the runnables' modules."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from ordeq import Node

from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyNode
from ordeq_integrity.planning.resolve import modules_in, nodes_named

CHECKS = "checks"
_DEEPEST_NESTING = 4


@dataclass
class FoundChecks:
    foreign_keys: dict[ForeignKey, None] = field(default_factory=dict)
    # Keyed by `id`, because hashing a node is slow.
    check_nodes: dict[int, AnyNode] = field(default_factory=dict)
    modules: list[ModuleType] = field(default_factory=list)

    def take(self, value: object, depth: int = 0) -> bool:
        """Add the checks in `value`. Return whether it had any."""
        if isinstance(value, ForeignKey):
            self.foreign_keys[value] = None
        elif isinstance(value, Node) and value.checks:
            self.check_nodes[id(value)] = value
        elif isinstance(value, list | tuple | set | frozenset | dict) and depth < _DEEPEST_NESTING:
            items = value.values() if isinstance(value, dict) else value
            return sum(self.take(item, depth + 1) for item in items) > 0
        else:
            return False
        return True

    def take_module(self, module: ModuleType) -> bool:
        self.modules.append(module)
        return sum(self.take(value) for name, value in vars(module).items() if not name.startswith("__")) > 0


def collect(runnables: Sequence[Any], checks: Any) -> FoundChecks:
    collected = FoundChecks()
    modules, nodes = modules_in(runnables), nodes_named(runnables)
    if checks is None:
        homes = [module for node in nodes if (module := sys.modules.get(node.module or node.func.__module__))]
        own = list(dict.fromkeys([*modules, *homes]))
        beside = modules_in(sorted({name for module in own for name in _beside(module)}))
        for module in [*own, *beside]:
            collected.take_module(module)
    else:
        # `checks=` replaces only the foreign keys. The pipeline's own check nodes still run, even under a filter.
        for module in modules:
            collected.take_module(module)
        collected.foreign_keys.clear()
        _take_given(collected, checks)
    collected.take(nodes)
    return collected


def _take_given(collected: FoundChecks, given: Any) -> None:
    if isinstance(given, str):
        _take_given(collected, resolve_name(given) if ":" in given else import_named(given))
    elif isinstance(given, ModuleType):
        if not sum(collected.take_module(module) for module in modules_in([given])):
            raise DeclarationError(f"no checks found in the module {given.__name__}")
    elif isinstance(given, list | tuple | set | frozenset | Mapping):
        for each in given.values() if isinstance(given, Mapping) else given:
            _take_given(collected, each)
    elif not collected.take(given):
        raise DeclarationError(f"checks= takes ForeignKeys, nodes with checks=, modules or module names, not {given}")


def import_named(name: str) -> ModuleType:
    """Import a module that the user named. Errors inside the module are raised unchanged."""
    name = name.lstrip("./") or repr(name)
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        dotted = name.removesuffix(".py").strip("/").replace("/", ".")
        advice = "" if dotted == name else f"; name it as in an import: {dotted}"
        raise DeclarationError(f"there is no module named {name}{advice}") from None


def _beside(module: ModuleType) -> Iterator[str]:
    """Yield the `checks` module of each package above this module, and the one beside the top package."""
    spec = getattr(module, "__spec__", None)
    parts = (spec.name if spec else module.__name__).split(".")
    for depth in range(1, len(parts)):
        package = sys.modules.get(".".join(parts[:depth]))
        if hasattr(package, "__path__") and find_spec(name := ".".join([*parts[:depth], CHECKS])):
            yield name
    top = module if len(parts) == 1 else sys.modules.get(parts[0])
    places = getattr(top, "__path__", None) or [getattr(top, "__file__", None)]
    for folder in [Path(place).resolve().parent for place in places if place]:
        if (folder / f"{CHECKS}.py").exists() or any((folder / CHECKS).glob("*.py")):
            yield _top_level_checks(folder)


def _top_level_checks(folder: Path) -> str:
    module = import_named(CHECKS)
    places = getattr(module, "__path__", None) or [module.__file__ or ""]
    if folder not in [Path(place).resolve().parent for place in places]:
        raise DeclarationError(f"the checks in {folder} are hidden by another module named checks, {places[0]}")
    return CHECKS

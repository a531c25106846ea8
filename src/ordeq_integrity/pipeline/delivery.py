"""Tells the backlog which of the user's nodes a run takes a child's rows to."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ordeq import Node, View

from ordeq_integrity.backlog.account import Delivery, Route
from ordeq_integrity.declare.foreign_key import module_name
from ordeq_integrity.planning.naming import Variables
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.runs import Run


def delivery_of(run: Run, selection: Selection) -> Delivery:
    graph, children = selection.graph, {check.name: check.child for check in selection.checks if not check.variant}

    @cache
    def references() -> dict[Callable[..., Any], str]:
        """By function, as Ordeq copies nodes. Those that one factory makes differ only in their variables."""
        variables = Variables(selection.as_written, [])
        found = {node.func: variables.of(node) for node in selection.as_written}
        return {func: _reference(*variable) for func, variable in found.items() if variable}

    @cache
    def route_of(name: str) -> Route:
        child = children[name]
        steps = graph.made_from([*child.readers, *filter(None, [child.producer])])
        nodes = frozenset(
            references().get(step.node.func) or _reference(step.node.func.__module__, step.name)
            for step in steps
            if not isinstance(step.node, View) and not step.guards
        )
        return Route(nodes, child.producer is not None, child.producer is not None and graph.is_published(child.io))

    declared = frozenset(blank.name for blank in selection.blanks)
    return Delivery(run.id, run.partition, graph.saves, declared, route_of, _exists)


def _reference(module: str, name: str) -> str:
    return f"{module_name(vars(sys.modules[module])) if module in sys.modules else module}:{name}"


def _exists(reference: str) -> bool:
    """A module that this program has not imported is taken to have its nodes still."""
    module, _, name = reference.partition(":")
    main: ModuleType = sys.modules["__main__"]
    if found := sys.modules.get(module, main if module_name(vars(main)) == module else None):
        return isinstance(getattr(found, name, None), Node)
    with suppress(ImportError, ValueError):
        return find_spec(module) is not None
    return False

"""Tells the backlog which of the user's nodes a run takes a child's rows to."""

import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from ordeq import Node, View

from ordeq_integrity.backlog.account import Delivery
from ordeq_integrity.planning.graph import Step
from ordeq_integrity.planning.selection import Selection
from ordeq_integrity.runs import Run


def delivery_of(run: Run, selection: Selection) -> Delivery:
    graph, children = selection.graph, {check.name: check.child for check in selection.checks if not check.variant}

    @cache
    def nodes_of(name: str) -> frozenset[str]:
        steps = graph.made_from([*children[name].readers, *filter(None, [children[name].producer])])
        return frozenset(_reference(step) for step in steps if not isinstance(step.node, View) and not step.guards)

    return Delivery(
        run.id, run.partition, graph.saves, frozenset(blank.name for blank in selection.blanks), nodes_of, _exists
    )


def _reference(step: Step) -> str:
    return f"{step.node.module or step.node.func.__module__}:{step.name}"


def _exists(reference: str) -> bool:
    """A module that this program has not imported is taken to have its nodes still."""
    module, _, name = reference.partition(":")
    if module in sys.modules:
        return isinstance(getattr(sys.modules[module], name, None), Node)
    with suppress(ImportError, ValueError):
        return find_spec(module) is not None
    return False

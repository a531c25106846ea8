"""Asks Ordeq what it would run, by starting a run and stopping it in its first hook."""

import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from graphlib import CycleError
from importlib import import_module
from types import ModuleType
from typing import Any

from ordeq import Node, RunHook

from ordeq_integrity.identity.ordeq_private import AnyIO, AnyNode, plain_run


class _Resolved(Exception):  # noqa: N818 (it is no error)
    pass


class _Capture(RunHook):
    def before_run(self, graph: Any) -> None:
        raise _Resolved(graph)


def resolve(runnables: Sequence[Any], **options: Any) -> Any:
    """Return the graph that `ordeq.run` would pass to its hooks, after naming, filtering and the swaps of `io=`."""
    with _one_parameter_an_input(nodes_in(runnables)):
        try:
            return _captured(runnables, options)
        except CycleError:
            # Ordeq cannot order a check node that needs a reader of its table. `select` adds check nodes back.
            wanted = options.get("node_filter") or (lambda node: True)
            return _captured(runnables, options | {"node_filter": lambda node: not node.checks and wanted(node)})


def _captured(runnables: Sequence[Any], options: Mapping[str, Any]) -> Any:
    try:
        plain_run(*runnables, hooks=[_Capture()], **options)
    except _Resolved as resolved:
        return resolved.args[0]


def swaps_for(ios: Iterable[AnyIO], io: Mapping[Any, Any] | None) -> dict[AnyIO, AnyIO]:
    """Return the replacement that `io=` gives for each of these IOs. They need not be in the user's graph."""
    if not io:
        return {}
    listed: tuple[Any, ...] = tuple(dict.fromkeys(ios))
    probe = Node(func=with_arity(lambda *_: None, "probe", len(listed)), inputs=listed, outputs=())
    (swapped,) = _captured([probe], {"io": io}).nodes
    return {old: new for old, new in zip(listed, swapped.inputs, strict=True) if old is not new}


def modules_in(runnables: Sequence[Any]) -> list[ModuleType]:
    """Return the modules among the runnables, and all modules inside the packages among them."""
    named = [import_module(each) if isinstance(each, str) and ":" not in each else each for each in runnables]
    found: list[ModuleType] = []
    for module in (each for each in named if isinstance(each, ModuleType)):
        inner = [f"{module.__name__}.{each.name}" for each in pkgutil.iter_modules(getattr(module, "__path__", []))]
        found += [module, *modules_in(inner)]
    return found


def nodes_named(runnables: Sequence[Any]) -> list[AnyNode]:
    named = [pkgutil.resolve_name(each) if isinstance(each, str) and ":" in each else each for each in runnables]
    return [each for each in named if isinstance(each, Node)]


def nodes_in(runnables: Sequence[Any]) -> list[AnyNode]:
    """Return the runnables' nodes and their views, as the user wrote them."""
    in_modules = [each for module in modules_in(runnables) for each in vars(module).values() if isinstance(each, Node)]
    return with_views([*nodes_named(runnables), *in_modules])


def with_views(nodes: Iterable[AnyNode]) -> list[AnyNode]:
    # Keyed by `id`, because hashing a node is slow.
    found: dict[int, AnyNode] = {}
    waiting = list(nodes)
    for node in waiting:
        if id(node) not in found:
            found[id(node)] = node
            waiting += node.views
    return list(found.values())


def with_arity(action: Callable[..., Any], name: str, count: int) -> Any:
    """Wrap `action` in a function with `count` parameters. Ordeq needs exactly one parameter for each input."""

    def func(*inputs: Any) -> Any:
        return action(*inputs)

    func.__name__ = name
    vars(func)["__signature__"] = _signature(count)
    return func


def _signature(count: int) -> inspect.Signature:
    kind = inspect.Parameter.POSITIONAL_ONLY
    return inspect.Signature([inspect.Parameter(f"input_{number}", kind) for number in range(count)])


@contextmanager
def _one_parameter_an_input(nodes: Sequence[AnyNode]) -> Iterator[None]:
    """Hide defaults and `*args` for a moment. Ordeq accepts such functions, but fails when it names their inputs."""
    uneven = [node for node in nodes if len(inspect.signature(node.func).parameters) != len(node.inputs)]
    for node in uneven:
        vars(node.func)["__signature__"] = _signature(len(node.inputs))
    try:
        yield
    finally:
        for node in uneven:
            vars(node.func).pop("__signature__", None)

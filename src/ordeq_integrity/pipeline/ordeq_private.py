"""Every private name of Ordeq's that this package needs. `tests/pipeline/test_ordeq_private.py` pins each."""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any, TypeAlias

from ordeq import IO, Input, Node, NodeHook, Output, RunHook, _resolve, _runner
from ordeq._graph import NodeGraph, NodeIOGraph
from ordeq._process_ios import _process_ios
from ordeq._process_nodes import _process_nodes
from ordeq._runner import _run_graph
from ordeq._scan import _scan_fqns
from ordeq._static import _select_canonical_fqn_using_imports
from ordeq._substitute import _resolve_refs_to_subs, _substitutes_modules_to_ios

AnyIO: TypeAlias = Input[Any] | Output[Any]
AnyNode: TypeAlias = Node[..., Any]

run_graph = _run_graph

_SET_BY_COPYING = {"_load_options", "_save_options", "input_hooks", "output_hooks", "_resource_", "_attributes"}
_SET_BY_RUNNING = {"_data", "_unpersist", "_module", "_name", "references", "__orig_class__"}


def modules_in(runnables: Sequence[Any]) -> list[ModuleType]:
    """The modules named, and those inside the packages named."""
    _resolve._validate_runnables(*runnables)
    return list(_resolve._resolve_packages_to_modules(*_resolve._resolve_runnable_refs_to_modules(*runnables)))


def nodes_named(runnables: Sequence[Any]) -> list[AnyNode]:
    return _resolve._resolve_runnable_refs_to_nodes(*runnables)


def select_nodes(
    runnables: Sequence[Any], context: Any, node_filter: Callable[[AnyNode], bool] | None
) -> list[AnyNode]:
    """The nodes that `ordeq.run` would run, with their views, and with the names that it would give them and IOs."""
    modules = modules_in(runnables)
    nodes = nodes_named(runnables)
    nodes += [node for module in modules for node in _resolve._resolve_module_to_nodes(module).values()]
    node_names, io_names = _scan_fqns(*modules_in([context] if context else []), *modules)
    selected = _process_nodes(
        *nodes, node_filter=node_filter, node_fqns=_select_canonical_fqn_using_imports(node_names)
    )
    return list(_process_ios(*selected, io_fqns=_select_canonical_fqn_using_imports(io_names)))


def substitutes(io: Mapping[Any, Any] | None) -> dict[AnyIO, AnyIO]:
    return _substitutes_modules_to_ios(_resolve_refs_to_subs(dict(io or {})))


def substituted(node: AnyNode, swaps: dict[AnyIO, AnyIO]) -> AnyNode:
    return node._patch_io(swaps) if swaps else node


def split_hooks(hooks: Sequence[Any]) -> tuple[list[RunHook], list[NodeHook]]:
    return _resolve._resolve_refs_to_hooks(*hooks)


def run_nodes(
    nodes: Sequence[AnyNode], run_hooks: list[RunHook], node_hooks: Sequence[NodeHook], verbose: bool
) -> None:
    graph = NodeGraph.from_nodes(nodes)
    if verbose:
        print(NodeIOGraph.from_graph(graph))
    _run_graph(graph, node_hooks=node_hooks, run_hooks=run_hooks)


def resource_of(io: AnyIO) -> Hashable:
    """What was given with `@`, or else the IO itself."""
    return io._resource


def load_options_of(io: AnyIO) -> dict[str, Any]:
    return getattr(io, "_load_options", None) or {}


def own_fields(io: AnyIO) -> dict[str, Any]:
    """What the IO was made with, which its copies share."""
    state = object.__getstate__(io)
    in_slots = state[1] if isinstance(state, tuple) else {}
    fields = {
        name: value for name, value in (vars(io) | in_slots).items() if name not in _SET_BY_COPYING | _SET_BY_RUNNING
    }
    # `Input(value)` holds nothing but its value.
    return fields | (
        {"value": vars(io)["_data"]} if vars(io).get("_unpersist") is False and "_data" in vars(io) else {}
    )


def is_copy(io: AnyIO) -> bool:
    return not _SET_BY_COPYING.isdisjoint(vars(io))


def set_name(io: AnyIO, module: str, name: str) -> None:
    vars(io).update(_module=module, _name=name)


def is_in_memory(io: AnyIO) -> bool:
    return type(io) in (IO, Input)


@contextmanager
def replacing_run(run: Callable[..., Any], on_unguarded: Callable[..., None]) -> Iterator[None]:
    """Put `run` in place of `ordeq.run`, also where Ordeq's own modules hold it.

    Any reference that this misses still ends in `_run_graph`, which calls `on_unguarded` instead.
    """
    original = _runner.run
    holders = [
        vars(module)
        for name, module in list(sys.modules.items())
        if name.startswith("ordeq") and vars(module).get("run") is original
    ]
    for names in holders:
        names["run"] = run
    vars(_runner)["_run_graph"] = on_unguarded
    try:
        yield
    finally:
        for names in holders:
            names["run"] = original
        vars(_runner)["_run_graph"] = _run_graph

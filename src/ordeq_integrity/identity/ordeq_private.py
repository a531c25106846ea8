"""Every private name of Ordeq's that this package needs. `tests/pipeline/test_ordeq_private.py` pins each."""

import inspect
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeAlias

from ordeq import IO, Input, Node, Output, _runner

AnyIO: TypeAlias = Input[Any] | Output[Any]
AnyNode: TypeAlias = Node[..., Any]

# Ordeq calls this function for every node, however the run was started.
RUNS_A_NODE = "ordeq._runner._run_node"

_SET_BY_COPYING = {"_load_options", "_save_options", "input_hooks", "output_hooks", "_resource_", "_attributes"}
_SET_BY_RUNNING = {"_data", "_unpersist", "_module", "_name", "__orig_class__"}


def plain_run(*runnables: Any, **options: Any) -> None:
    """Call Ordeq's own `run`, even if `ordeq.run` has been replaced."""
    inspect.unwrap(_runner.run)(*runnables, **options)


def resource_of(io: AnyIO) -> Hashable:
    """Return the resource that was set with `@`, or else the IO itself."""
    return io._resource


def load_options_of(io: AnyIO) -> dict[str, Any]:
    return getattr(io, "_load_options", None) or {}


@contextmanager
def loading_with(io: AnyIO, options: Mapping[str, Any]) -> Iterator[None]:
    """Replace the IO's load options for a moment. With a copy of the IO, its hooks would see another object."""
    earlier = {name: value for name, value in vars(io).items() if name == "_load_options"}
    vars(io)["_load_options"] = dict(options)
    try:
        yield
    finally:
        del vars(io)["_load_options"]
        vars(io).update(earlier)


def own_fields(io: AnyIO) -> dict[str, Any]:
    """Return the fields that the IO was created with. Its copies have the same ones."""
    state = object.__getstate__(io)
    in_slots = state[1] if isinstance(state, tuple) else {}
    fields = {
        name: value
        for name, value in (vars(io) | in_slots).items()
        if name not in _SET_BY_COPYING | _SET_BY_RUNNING
        and not isinstance(getattr(type(io), name, None), cached_property)
    }
    # `Input(value)` keeps its value in its cache.
    if vars(io).get("_unpersist") is False and "_data" in vars(io):
        fields["value"] = vars(io)["_data"]
    return fields


def save_options_of(io: AnyIO) -> dict[str, Any]:
    return getattr(io, "_save_options", None) or {}


def is_copy(io: AnyIO) -> bool:
    return not _SET_BY_COPYING.isdisjoint(vars(io))


def is_in_memory(io: AnyIO) -> bool:
    return type(io) in (IO, Input)


def name_of(io: AnyIO) -> tuple[str | None, str | None]:
    return io._module, io._name


def set_name(io: AnyIO, module: str | None, name: str | None) -> None:
    vars(io).update(_module=module, _name=name)

"""The user's nodes in the order in which Ordeq would run them, and which of them read and write each table."""

import inspect
import logging
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from types import ModuleType
from typing import Any

from msgspec import Struct
from ordeq import Node, RunHook, View

from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.identity.ordeq_private import AnyIO, AnyNode, is_in_memory, plain_run, resource_of
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.same_data import SameData, is_stored


class Step(Struct, frozen=True, eq=False, dict=True):
    """A user's node, with the swaps of `io=` applied."""

    node: AnyNode
    # For a check node, the IOs or resources that it checks.
    guards: tuple[Any, ...] = ()
    # True for a view that runs only because a check needs it.
    is_extra: bool = False

    @property
    def name(self) -> str:
        return self.node.name or self.node.func.__name__

    @property
    def is_for_checks(self) -> bool:
        return self.is_extra or bool(self.guards)

    @cached_property
    def reads(self) -> list[AnyIO]:
        """The node's inputs, and the IOs that they wrap."""
        return _with_wrapped(self.node.inputs)


class Graph:
    def __init__(self, steps: Sequence[Step], save: str = "all") -> None:
        self.steps = steps
        self.position = {step: number for number, step in enumerate(steps)}
        self._save = save
        # The nodes that use each IO, directly or through a wrapper.
        self.readers: dict[AnyIO, list[Step]] = {}
        self.writers: dict[AnyIO, Step] = {}
        for step in steps:
            for read in step.reads:
                self.readers.setdefault(read, []).append(step)
            self.writers |= dict.fromkeys(_with_wrapped(step.node.outputs), step)
        self.same = SameData([*self.readers, *self.writers])

    @cached_property
    def _ordeq_upstream(self) -> dict[Step, set[Step]]:
        writers = {resource_of(io): step for step in self.steps for io in step.node.outputs}
        return {
            step: {writers[resource] for io in step.node.inputs if (resource := resource_of(io)) in writers}
            for step in self.steps
        }

    @cached_property
    def upstream(self) -> dict[Step, set[Step]]:
        """The nodes whose data each node uses: Ordeq's edges, and earlier writers of its inputs through other IOs."""
        upstream = {step: set(earlier) for step, earlier in self._ordeq_upstream.items()}
        for io, readers in self.readers.items():
            for step in (step for step in readers if not step.is_for_checks):
                upstream[step].update(self.writers_before(io, self.position[step]))
        return upstream

    @cached_property
    def unsaved(self) -> set[AnyIO]:
        """The outputs that `save=` leaves unsaved. An output that only checks read is still a sink."""
        not_sinks = {earlier for step in self.steps if not step.is_for_checks for earlier in self._ordeq_upstream[step]}
        steps = {"all": (), "sinks": not_sinks, "none": self.steps}[self._save]
        return {io for step in steps if not isinstance(step.node, View) for io in step.node.outputs}

    @property
    def saves(self) -> bool:
        """Whether the run saves anything. A dry run does not."""
        return self._save != "none"

    def is_published(self, output: AnyIO) -> bool:
        return not is_in_memory(output) and output not in self.unsaved

    def is_input(self, io: AnyIO) -> bool:
        """Return whether a node takes this IO object itself, and not through a wrapper."""
        return any(io in step.node.inputs for step in self.readers.get(io, ()))

    def inputs_with_rows_of(self, target: object) -> list[AnyIO]:
        """Return the IOs through which nodes may get rows of `target`, which is an IO or a resource."""
        same = set(self.same.as_in(target))
        # Readers of an output get the node's return value. So an output that only has the same table name is left out.
        return [
            io for io in self.same.overlapping(target) if io in same or io not in self.writers or self.same.is_files(io)
        ]

    def readers_of(self, target: object) -> set[Step]:
        return {step for io in self.inputs_with_rows_of(target) for step in self.readers.get(io, ())}

    def writers_into(self, target: object) -> set[Step]:
        return {self.writers[io] for io in self.same.overlapping(target) if io in self.writers}

    def first_load(self, io: AnyIO) -> int | None:
        """Return the position of the node for which plain Ordeq first loads this IO, or else another on its table."""
        own = [step for step in self.readers.get(io, ()) if not step.is_for_checks]
        readers = own or [step for step in self.readers_of(io) if not step.is_for_checks]
        return min(map(self.position.__getitem__, readers), default=None)

    def writers_before(self, io: AnyIO, position: int) -> set[Step]:
        """Return the nodes before this position that write into the IO's table."""
        return {step for step in self.writers_into(io) if self.position[step] < position and not step.is_for_checks}

    def possible_writers(self, io: AnyIO) -> int:
        """Return the nodes that may change the IO's table, as a bit set of their positions.

        Only plain files are known to be independent. A table in a database may be a view on other tables or on files.
        """
        found = 0
        for each in filter(is_stored, _with_wrapped([io])):
            if not self.same.is_files(each):
                return self._saving_at_all
            found |= self._saving_without_address | self._saving(self.same.in_same_store(each))
        return found

    def may_write(self, step: Step, io: AnyIO) -> bool:
        return bool(self.possible_writers(io) & self.bits([step]))

    def possible_writers_before(self, io: AnyIO, position: int) -> int:
        return self.possible_writers(io) & ((1 << position) - 1)

    @cached_property
    def _saving_at_all(self) -> int:
        return self._saving(self.writers)

    @cached_property
    def _saving_without_address(self) -> int:
        return self._saving(self.same.without_address)

    def _saving(self, ios: Iterable[AnyIO]) -> int:
        steps = (self.writers[io] for io in ios if io in self.writers and self.is_published(io))
        return self.bits(step for step in steps if not step.is_for_checks)

    def bits(self, steps: Iterable[Step]) -> int:
        """Return a bit set of the steps' positions. Large graphs are planned much faster with these than with sets."""
        return sum(1 << self.position[step] for step in set(steps))

    def made_from(self, steps: Iterable[Step]) -> set[Step]:
        """Return these steps, and all that use their data, directly or not."""
        found = set(steps)
        for step in TopologicalSorter(self.upstream).static_order():
            if not found.isdisjoint(self.upstream[step]):
                found.add(step)
        return found

    def lineage(self, steps: Iterable[Step]) -> set[Step]:
        """Return these steps, and all that must run before them."""
        found = set(steps)
        waiting = list(found)
        while waiting:
            unseen = self.upstream[waiting.pop()] - found
            found |= unseen
            waiting += unseen
        return found


def _with_wrapped(ios: Iterable[AnyIO]) -> list[AnyIO]:
    return [each for io in ios for each in (io, *StoredTable(io).wrapped)]


class _Resolved(Exception):  # noqa: N818 (it is no error)
    pass


class _Capture(RunHook):
    def before_run(self, graph: Any) -> None:
        raise _Resolved(graph)


def resolve(runnables: Sequence[Any], **options: Any) -> Any:
    """Return the graph that `ordeq.run` would pass to its hooks, after naming, filtering and the swaps of `io=`.

    The foreign keys are left out, because the guard evaluates them.
    """
    has_keys = any(isinstance(each, ForeignKey) for each in _objects_in(runnables))
    with _one_parameter_an_input(nodes_in(runnables)):
        try:
            if has_keys:
                return _captured_without(lambda node: isinstance(node, ForeignKey), runnables, options)
            return _captured(runnables, options)
        except CycleError:
            # Ordeq cannot order a check node that needs a reader of its table. `select` adds check nodes back.
            return _captured_without(lambda node: bool(node.checks), runnables, options)


def _captured_without(
    is_left_out: Callable[[AnyNode], bool], runnables: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    given = options.get("node_filter")

    def is_wanted(node: AnyNode) -> bool:
        return not is_left_out(node) and (given is None or given(node))

    def is_logged(record: logging.LogRecord) -> bool:
        """Ordeq warns that filters are a preview, which concerns only a user who gave one."""
        return given is not None or "Node filters" not in record.getMessage()

    previews = logging.getLogger("ordeq.preview")
    previews.addFilter(is_logged)
    try:
        return _captured(runnables, {**options, "node_filter": is_wanted})
    finally:
        previews.removeFilter(is_logged)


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


def _named(runnables: Sequence[Any]) -> list[Any]:
    return [pkgutil.resolve_name(each) if isinstance(each, str) and ":" in each else each for each in runnables]


def _objects_in(runnables: Sequence[Any]) -> list[Any]:
    return [*_named(runnables), *(each for module in modules_in(runnables) for each in vars(module).values())]


def _own_nodes(objects: Iterable[Any]) -> list[AnyNode]:
    return [each for each in objects if isinstance(each, Node) and not isinstance(each, ForeignKey)]


def nodes_named(runnables: Sequence[Any]) -> list[AnyNode]:
    return _own_nodes(_named(runnables))


def keys_named(runnables: Sequence[Any]) -> list[ForeignKey]:
    return [each for each in _named(runnables) if isinstance(each, ForeignKey)]


def nodes_in(runnables: Sequence[Any]) -> list[AnyNode]:
    """Return the runnables' nodes and their views, as the user wrote them. Foreign keys are left out."""
    return with_views(_own_nodes(_objects_in(runnables)))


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

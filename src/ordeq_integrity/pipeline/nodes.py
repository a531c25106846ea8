"""Builds the guarded graph from plain Ordeq nodes.

Each node takes the run's `Guard` from the node before it and returns it, which makes Ordeq keep the planned order.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any, Literal

from msgspec import Struct
from ordeq import IO, Input, Node

from ordeq_integrity.identity.ordeq_private import AnyIO, AnyNode, name_of, set_name
from ordeq_integrity.pipeline.check_ios import OrphansCSV, WithoutHooks
from ordeq_integrity.pipeline.guard import Guard, Plan
from ordeq_integrity.pipeline.planning.graph import Step, with_arity
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck

MODULE = "ordeq_integrity"
# Ordeq makes a node without `checks` wait for the checks on its inputs. The planned order already does that.
_NOT_GATED = (MODULE,)


class NodeRole(Struct, frozen=True):
    """Which of the user's nodes a generated node represents, for hooks and for the record of a crash."""

    name: str
    # The user's node that starts with it, and the user's node whose outputs are saved when it ends.
    begins: Step | None = None
    ends: Step | None = None
    saves_orphans_of: str | None = None

    @property
    def name_in_errors(self) -> str:
        return self.ends.name if self.ends else self.name


class GuardedGraph:
    def __init__(
        self, plan: Plan, start: Callable[[Sequence[AnyIO]], Guard], ending: Literal["node", "caller"]
    ) -> None:
        """`start` gets the IOs that are created here, and begins the run. `ending` says who calls `Guard.finish`."""
        self._plan, self._graph = plan, plan.selection.graph
        self.nodes: list[AnyNode] = []
        self.roles: dict[Callable[..., Any], NodeRole] = {}
        self._stand_ins: list[AnyIO] = []
        self._unsaved = {io: self._stand_in(io, "not saved") for io in self._graph.unsaved}
        # Inputs with hooks that have been loaded, and those that a check loaded before any of the user's nodes.
        self._loaded: set[AnyIO] = set(self._graph.writers)
        self._loaded_early: set[AnyIO] = set()
        self._started = self._token = _named(IO(), "started")
        names = {io: name_of(io) for io in (*self._graph.readers, *self._graph.writers)}
        self.nodes.append(
            _node("start", with_arity(partial(_start, start, self._stand_ins, names), "start", 0), [], [self._token])
        )
        gates = 0
        for stage in plan.selection.stages:
            returned = self._add_step(stage.step, stage) if stage.step else {}
            if stage.checks:
                gates += 1
                self._add_checks(stage, gates, returned)
        if ending == "node":
            self._add(NodeRole("finish"), Guard.finish, [], [])

    def _add(
        self,
        role: NodeRole,
        action: Callable[..., Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        checks: Sequence[Any] = _NOT_GATED,
        like: AnyNode | None = None,
    ) -> None:
        """Add a node. `action` takes the guard and the inputs, and returns the values of the outputs."""

        def run(*values: Any) -> Any:
            *given, guard = values
            try:
                guard.after_save()
                made = action(guard, *given)
            except BaseException as error:
                guard.crashed(role.name_in_errors, error)
                raise
            # The guard comes first. Otherwise, it could be saved to the output of a node that returns too few values.
            return (guard, *made) if outputs else guard

        func = with_arity(run, role.name, len(inputs) + 1)
        if like:
            update_wrapper(func, like.func, updated=())
        taken, self._token = self._token, _named(IO(), f"after_{len(self.nodes)}")
        self.nodes.append(_node(role.name, func, [*inputs, taken], [self._token, *outputs], checks, like))
        self.roles[func] = role

    def _add_step(self, step: Step, stage: Stage) -> dict[AnyIO, AnyIO]:
        """Add a user's node. Return the in-memory IOs that keep its held outputs until its gate saves them."""
        node, held, shown = step.node, stage.held, None if step.is_extra else step
        inputs = [self._unsaved.get(io) or self._input(io, for_check=step.is_extra) for io in node.inputs]
        returned = {io: self._stand_in(io, "returned") for io in held}
        outputs = [returned.get(io) or self._unsaved.get(io, io) for io in node.outputs]
        role = NodeRole(step.name, begins=shown, ends=None if held else shown)
        self._add(role, lambda guard, *values: guard.call(stage, values), inputs, outputs, like=node)
        return returned

    def _input(self, io: AnyIO, *, for_check: bool) -> AnyIO:
        """Return the IO or a wrapper without hooks, so that its hooks are called as often as in plain Ordeq."""
        if not isinstance(io, Input) or not io.input_hooks:
            return io
        if for_check and io not in self._loaded:
            self._loaded_early.add(io)
        self._loaded.add(io)
        if not for_check and io not in self._loaded_early:
            return io
        if not for_check:
            self._loaded_early.remove(io)
        self._stand_ins.append(quiet := _named(WithoutHooks(io), name_of(io)[1] or "input"))
        return quiet  # type: ignore[no-any-return]

    def _add_checks(self, stage: Stage, number: int, returned: Mapping[AnyIO, AnyIO]) -> None:
        def io_of(table: CheckedTable) -> AnyIO:
            return returned.get(table.io) or self._unsaved.get(table.io) or self._input(table.io, for_check=True)

        ios = {table: io_of(table) for check in stage.checks for table in check.tables}
        self._add(NodeRole(f"evaluate_{number}"), lambda guard, *_: guard.evaluate(stage), list(returned.values()), [])
        for check in (check for check in stage.checks if not check.variant):
            self._add_check(check, {table: ios[table] for table in check.tables if isinstance(ios[table], Input)})
        outputs = [self._unsaved.get(io, io) for io in returned]
        self._add(NodeRole(f"gate_{number}", ends=stage.step), lambda guard: guard.gate(stage), [], outputs)

    def _add_check(self, check: PlannedCheck, inputs: Mapping[CheckedTable, AnyIO]) -> None:
        name, own = re.sub(r"\W", "_", check.name), self._plan.own_outputs.get(check.name)

        def is_stored(rows: Any) -> bool:
            return self._started.is_persisted and rows is self._started.load().result_of(check.name).orphans

        default = OrphansCSV(self._plan.settings.folder, check.name, is_stored)
        self._add(
            NodeRole(f"check_{name}", saves_orphans_of=check.name if own else None),
            lambda guard, *frames: [guard.orphans_of(check, dict(zip(inputs, frames, strict=True)))],
            list(inputs.values()),
            [own.io if own else _named(default, f"{name}_orphans")],
            checks=[inputs.get(check.child, check.child.io)],
        )

    def _stand_in(self, io: AnyIO, state: str) -> Any:
        self._stand_ins.append(_named(IO(), f"{name_of(io)[1] or 'output'} ({state})"))
        return self._stand_ins[-1]


def _start(
    start: Callable[[Sequence[AnyIO]], Guard], stand_ins: Sequence[AnyIO], names: Mapping[AnyIO, tuple[Any, Any]]
) -> Guard:
    # Ordeq has just named the user's IOs after the parameters of the generated functions.
    for io, name in names.items():
        set_name(io, *name)
    return start(stand_ins)


def _node(
    name: str,
    func: Callable[..., Any],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    checks: Sequence[Any] = _NOT_GATED,
    like: AnyNode | None = None,
) -> AnyNode:
    module, own_name, attributes = (like.module, like.name, like.attributes) if like else (MODULE, name, {})
    return Node(
        func=func,
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        checks=tuple(checks),
        attributes=attributes,
        module=module,
        name=own_name,
    )


def _named(io: AnyIO, name: str) -> Any:
    set_name(io, MODULE, name)
    return io

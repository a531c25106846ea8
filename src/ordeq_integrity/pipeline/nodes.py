"""Builds the guarded graph from plain Ordeq nodes.

Each gate puts out a token that every later node takes as an input. Nodes that run before the last gate write to
in-memory stand-ins, and one node saves those once every check has passed.
"""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, update_wrapper
from typing import Any

from ordeq import IO, Node, Output, View

from ordeq_integrity.pipeline import launch
from ordeq_integrity.pipeline.graph import Step
from ordeq_integrity.pipeline.guard import Guard
from ordeq_integrity.pipeline.held import HeldOutput, refuse_reading_by_name
from ordeq_integrity.pipeline.ordeq_private import AnyIO, AnyNode, set_name
from ordeq_integrity.pipeline.selection import Selection
from ordeq_integrity.pipeline.tables import Check, refuse_reading_back
from ordeq_integrity.pipeline.waves import schedule

MODULE = "ordeq_integrity"
# Ordeq makes a node without `checks` wait for the checks on its inputs, which is a cycle if they need that node.
_NOT_GATED = (MODULE,)


@dataclass(frozen=True)
class OrphansCSV(Output[Any]):
    """A check's default output. It never raises: the gate reports a failed write."""

    write: Callable[[], None]

    def save(self, orphans: Any) -> None:
        self.write()

    def __repr__(self) -> str:
        return "OrphansCSV()"


class Builder:
    def __init__(self, selection: Selection, guard: Guard) -> None:
        self._selection, self._graph, self._guard = selection, selection.graph, guard
        self.nodes: list[AnyNode] = []
        # The user's node behind each rewritten one, by its function.
        self.originals: dict[Callable[..., Any], AnyNode] = {}
        self._read_instead: dict[AnyIO, AnyIO] = {}
        self._held: dict[AnyIO, HeldOutput] = {}
        self._waves = 0
        self._token = _named(IO(), "started")
        self._add("start", guard.start, [], [self._token])

    def build(self) -> list[AnyNode]:
        stages = schedule(self._graph, self._selection.checks)
        early = {stage for stage in stages if isinstance(stage, Step)}
        for stage in stages:
            if isinstance(stage, Step):
                self._add_step(stage, early)
            else:
                self._add_wave(stage)
        self._save_held_outputs()
        for step in self._graph.steps:
            if step not in early:
                self._add_step(step, early)
        for node in self.nodes:
            self._guard.ios.update(node.inputs, node.outputs)
        self._guard.ios |= {*self._graph.readers, *(t.io for check in self._selection.checks for t in check.tables)}
        return self.nodes

    def _add(
        self,
        name: str,
        action: Callable[..., Any],
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        checks: Sequence[Any] = _NOT_GATED,
    ) -> None:
        func = _with_arity(action, name, len(inputs))
        node = Node(
            func=func, inputs=tuple(inputs), outputs=tuple(outputs), checks=tuple(checks), module=MODULE, name=name
        )
        self.nodes.append(node)

    def _add_step(self, step: Step, early: set[Step]) -> None:
        node = step.node
        inputs = (*(self._read_instead.get(io, io) for io in node.inputs), self._token)
        outputs = tuple(self._output_for(io, step, early) for io in node.outputs)
        if step.guards:
            self._token = _named(IO(), f"{step.name}_passed")
            outputs += (self._token,)
        held = [io for io in self._held if step in early and io not in node.outputs]
        func = _with_arity(partial(self._call, step, held), step.name, len(inputs), like=node.func)
        changes: dict[str, Any] = {"func": func, "inputs": inputs, "outputs": outputs, "views": ()}
        changes["checks"] = step.guards or (_NOT_GATED if step in early else ())
        if step.guards:
            # A view has just one output.
            self.nodes.append(Node(**changes, attributes=node.attributes, module=node.module, name=node.name))
        else:
            self.nodes.append(replace(node, **changes))
        self.originals[func] = node

    def _call(self, step: Step, held: list[AnyIO], *inputs: Any) -> Any:
        """`held` are the outputs of earlier nodes that are not saved yet."""
        if not step.guards:
            values = step.node.func(*inputs[:-1])
            refuse_reading_by_name(step.name, inputs, values if isinstance(values, tuple | list) else [values], held)
            return values
        try:
            values = step.node.func(*inputs[:-1])
        except Exception as error:
            error.add_note(f"The check {step.name} stopped the run.")
            if launch.current:
                launch.current.failed_check_nodes[step.name] = error
            self._guard.interrupted(error)
            self._guard.release()
            raise
        count = len(step.node.outputs)
        return _returned([*([values] if count == 1 else values if count else []), None])

    def _output_for(self, io: AnyIO, step: Step, early: set[Step]) -> AnyIO:
        if isinstance(step.node, View):
            return io
        name = io.fqn.name if io.fqn else f"output of {step.name}"
        if io in self._selection.unsaved:
            self._read_instead[io] = _named(IO(), f"{name} (not saved)")
        elif step in early and not self._is_evidence(io, step):
            refuse_reading_back(self._graph, io, name, early)
            self._read_instead[io] = self._held[io] = HeldOutput()
            _named(self._held[io], f"{name} (held back)")
        return self._read_instead.get(io, io)

    def _is_evidence(self, io: AnyIO, step: Step) -> bool:
        """What a check node passes only to other check nodes is saved at once, so that it is there when they raise."""
        readers = self._graph.readers_of(io)
        checked = any(table.io is io for check in self._selection.checks for table in check.tables)
        return bool(step.guards and readers) and all(reader.guards for reader in readers) and not checked

    def _add_wave(self, wave: list[Check]) -> None:
        self._waves += 1
        guard, number = self._guard, self._waves
        tables = list(dict.fromkeys(table for check in wave for table in check.tables))
        ios = {table: self._read_instead.get(table.io, table.io) for table in tables}
        at_hand = [table for table in tables if table.producer or ios[table] is not table.io]
        evaluated = _named(IO(), f"evaluated_{number}")
        self._add(
            f"evaluate_{number}",
            lambda *frames: guard.evaluate(wave, dict(zip(at_hand, frames[:-1], strict=True))),
            [*(ios[table] for table in at_hand), self._token],
            [evaluated],
        )
        saved = [self._add_check(check, [*(ios[table] for table in check.tables), evaluated]) for check in wave]
        repaired = list(dict.fromkeys(table for check in wave for table in check.repaired_tables))
        stand_ins = [_named(IO(), f"{table.name} (repaired {number})") for table in repaired]
        self._token = _named(IO(), f"passed_{number}")
        self._add(
            f"gate_{number}",
            lambda *_: _returned([*guard.gate(repaired), None]),
            saved,
            [*stand_ins, self._token],
            checks=list(dict.fromkeys(ios[check.child] for check in wave)),
        )
        for table, stand_in in zip(repaired, stand_ins, strict=True):
            self._read_instead |= dict.fromkeys([table.io, *table.copies], stand_in)

    def _add_check(self, check: Check, inputs: list[AnyIO]) -> AnyIO:
        guard, name = self._guard, re.sub(r"\W", "_", check.name)
        orphans = check.orphans or _named(OrphansCSV(partial(guard.save, check)), f"{name}_orphans")
        saved: AnyIO = _named(IO(), f"{name}_saved")
        self._add(
            f"check_{name}",
            lambda *frames: (guard.orphans_of(check, frames[:-1]), None),
            inputs,
            [orphans, saved],
            checks=[inputs[0]],
        )
        return saved

    def _save_held_outputs(self) -> None:
        if not (held := self._held):
            return
        inputs, self._token = [*held.values(), self._token], _named(IO(), "saved")
        self._add(
            "save_held_outputs",
            lambda *_: _returned([*(each.snapshot for each in held.values()), None]),
            inputs,
            [*held, self._token],
        )
        self._read_instead = {io: other for io, other in self._read_instead.items() if other is not held.get(io)}


def _named(io: AnyIO, name: str) -> Any:
    set_name(io, MODULE, name)
    return io


def _returned(values: list[Any]) -> Any:
    """Ordeq wants a tuple only from a node with several outputs."""
    return values[0] if len(values) == 1 else tuple(values)


def _with_arity(action: Callable[..., Any], name: str, count: int, like: Callable[..., Any] | None = None) -> Any:
    """Ordeq pairs a node's inputs with its function's parameters, so there must be exactly as many."""

    def func(*inputs: Any) -> Any:
        return action(*inputs)

    func.__name__ = name
    if like is not None:
        update_wrapper(func, like)
    parameters = [inspect.Parameter(f"input_{number}", inspect.Parameter.POSITIONAL_ONLY) for number in range(count)]
    vars(func)["__signature__"] = inspect.Signature(parameters)
    return func

"""`run` and `plan`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ordeq import NodeHook

from ordeq_integrity.errors import CheckError
from ordeq_integrity.pipeline import launch, ordeq_private
from ordeq_integrity.pipeline.guard import Guard
from ordeq_integrity.pipeline.nodes import Builder
from ordeq_integrity.pipeline.ordeq_private import AnyNode
from ordeq_integrity.pipeline.selection import select
from ordeq_integrity.record.folder import ResultsFolder
from ordeq_integrity.record.recorder import Recorder
from ordeq_integrity.result import Result

OutputDir = str | os.PathLike[str] | None


def run(
    *runnables: Any,
    checks: Any = None,
    output_dir: OutputDir = None,
    history: bool = True,
    hooks: Sequence[Any] = (),
    verbose: bool = False,
    **ordeq_options: Any,
) -> list[Result]:
    """`ordeq.run` with checks injected. Raises `IntegrityError` before any output is saved if one fails.

    Args:
        runnables: Nodes, modules or references to them, as for `ordeq.run`.
        checks: Declarations, modules or module names. By default, those in the runnables' modules and in a `checks`
            module beside them.
        output_dir: The results folder, `integrity-results` by default.
        history: False keeps this run out of `history.db`.
        hooks: As for `ordeq.run`.
        verbose: As for `ordeq.run`.
        ordeq_options: `save`, `io`, `node_filter` and `context`, as for `ordeq.run`.
    """
    run_hooks, node_hooks = ordeq_private.split_hooks(hooks)
    try:
        builder, guard = _prepare(runnables, checks, output_dir, history, ordeq_options)
        nodes = builder.build()
        try:
            hooks = [_WithOwnNodes(hook, builder.originals) for hook in node_hooks]
            ordeq_private.run_nodes(nodes, run_hooks, hooks, verbose)
        except Exception as error:
            guard.interrupted(error)
            raise
        finally:
            guard.release()
            guard.recorder.keep_as_latest(guard.results)
    except CheckError as error:
        if launch.current:
            launch.current.errors.append(error)
        raise
    return guard.results or []


def plan(
    *runnables: Any, checks: Any = None, output_dir: OutputDir = None, history: bool = True, **ordeq_options: Any
) -> list[AnyNode]:
    """The graph that `run` runs, as plain Ordeq nodes for `ordeq.run(*plan(...))`.

    Give `save`, `io`, `node_filter` and `context` here, and `hooks` and `verbose` to `ordeq.run`.
    """
    return _prepare(runnables, checks, output_dir, history, ordeq_options)[0].build()


def _prepare(
    runnables: Sequence[Any], checks: Any, output_dir: OutputDir, history: bool, ordeq_options: dict[str, Any]
) -> tuple[Builder, Guard]:
    if asked := launch.current:
        checks = [*asked.checks, *([] if checks is None else [checks])] if asked.checks else checks
        output_dir, history = asked.output_dir or output_dir or asked.default_dir, history and asked.history
    folder = ResultsFolder(output_dir)
    selection = select(runnables, checks, folder, **ordeq_options)
    guard = Guard(selection, Recorder(folder, history=history))
    return Builder(selection, guard), guard


class _WithOwnNodes(NodeHook):
    """Shows a user's hook their nodes as they wrote them, not as they were rewired."""

    def __init__(self, hook: NodeHook, originals: dict[Callable[..., Any], AnyNode]) -> None:
        self._hook = hook
        self._originals = originals

    def before_node_run(self, node: AnyNode) -> None:
        self._hook.before_node_run(self._originals.get(node.func, node))

    def on_node_call_error(self, node: AnyNode, error: Exception) -> None:
        self._hook.on_node_call_error(self._originals.get(node.func, node), error)

    def after_node_run(self, node: AnyNode) -> None:
        self._hook.after_node_run(self._originals.get(node.func, node))

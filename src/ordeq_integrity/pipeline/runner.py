"""The public functions `run` and `plan`, which validate a run and start it, and our replacement for `ordeq.run`."""

import json
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Self, TypedDict, Unpack

import ordeq
from msgspec import Struct, structs
from ordeq import NodeHook, Output, RunHook

from ordeq_integrity.declare.foreign_key import ForeignKey, module_name
from ordeq_integrity.declare.rule import no_such_option
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO, AnyNode, plain_run, set_name
from ordeq_integrity.pipeline.check_ios import own_output
from ordeq_integrity.pipeline.guard import Guard, Plan, RunSettings
from ordeq_integrity.pipeline.nodes import MODULE, GuardedGraph, NodeRole
from ordeq_integrity.pipeline.planning.selection import select
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck
from ordeq_integrity.pipeline.planning.user_modules import stored_foreign_keys
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run
from ordeq_integrity.store.files import replacing
from ordeq_integrity.store.folder import DEFAULT_FOLDER, OUT_SETTING, OutputDir, ResultsFolder, decode, encode
from ordeq_integrity.store.recorder import Recorder, partition_from
from ordeq_integrity.text import cause_of, some

LAUNCH_SETTING = "ORDEQ_INTEGRITY_LAUNCH"


class OrdeqOptions(TypedDict, total=False):
    save: Literal["all", "sinks", "none"]
    io: Mapping[Any, Any] | None
    node_filter: Callable[[AnyNode], bool] | None
    context: ModuleType | str | None


def run(
    *runnables: Any,
    checks: Any = None,
    partition: object = None,
    output_dir: OutputDir = None,
    history: bool = True,
    allow_unchecked: bool = False,
    safe_to_rerun: Any = (),
    hooks: Sequence[Any] = (),
    verbose: bool = False,
    **ordeq_options: Unpack[OrdeqOptions],
) -> list[Result]:
    """Run nodes like `ordeq.run`, with checks. Raise `IntegrityError` before a failing table is read or saved.

    >>> results = run(revenue, partition="2026-12-03")

    Args:
        runnables: Nodes, modules or references to them, as for `ordeq.run`.
        hooks: As for `ordeq.run`. They see only your own nodes.
        verbose: Print the guarded graph.
        checks: Declarations, modules or module names. By default, those in the runnables' modules and in a `checks`
            module beside them.
        partition: The name of the data that this run loads, usually a date.
        output_dir: The results folder, or its URL; `integrity-results` by default.
        history: False keeps this run out of the history.
        allow_unchecked: Run even if no check applies.
        safe_to_rerun: Outputs, or their names, that this partition may append to again, or merge into late.
        ordeq_options: `save`, `io`, `node_filter` and `context`, as for `ordeq.run`.
    """
    settings = _settings(runnables, output_dir, history, partition, safe_to_rerun)
    planned = _plan(runnables, checks, settings, allow_unchecked, ordeq_options)
    resolved = [pkgutil.resolve_name(hook) if isinstance(hook, str) else hook for hook in hooks]
    if unfit := [hook for hook in resolved if not isinstance(hook, NodeHook | RunHook) or isinstance(hook, type)]:
        raise TypeError(f"{unfit[0]!r} is not a node hook or a run hook")
    run_hooks = [hook for hook in resolved if not isinstance(hook, NodeHook)]
    guarded = GuardedGraph(planned, lambda _: guard, ending="caller")
    relay = _HookRelay([hook for hook in resolved if isinstance(hook, NodeHook)], guarded.roles)
    guard = Guard(planned, [])
    try:
        for hook in run_hooks:
            hook.before_run(planned.selection.ordeq_graph)
        plain_run(*guarded.nodes, hooks=[relay], verbose=verbose)
        guard.after_save()
        relay.role = _RUN_HOOK
        for hook in run_hooks:
            hook.after_run(planned.selection.ordeq_graph)
    except BaseException as error:
        if (name := relay.role.saves_orphans_of) and isinstance(error, Exception) and guard.run.ending == "unfinished":
            guard.not_saved(name, error)
            guard.stop(error)
        guard.crashed(relay.role.name_in_errors, error)
        raise
    return guard.finish()


def plan(
    *runnables: Any,
    checks: Any = None,
    partition: object = None,
    output_dir: OutputDir = None,
    history: bool = True,
    allow_unchecked: bool = False,
    safe_to_rerun: Any = (),
    **ordeq_options: Unpack[OrdeqOptions],
) -> list[AnyNode]:
    """Return the graph that `run` runs, as plain Ordeq nodes. Pass `hooks` and `verbose` to `ordeq.run` instead.

    >>> ordeq.run(*plan(revenue, partition="2026-12-03"))
    """
    settings = _settings(runnables, output_dir, history, partition, safe_to_rerun)
    planned = _plan(runnables, checks, settings, allow_unchecked, ordeq_options)
    graph = planned.selection.graph
    # So that a drawing of the graph has the catalog's names.
    for io in (*graph.readers, *graph.writers):
        if variable := planned.selection.variables.of(io):
            set_name(io, *variable)
    guards: list[Guard] = []

    def start(stand_ins: Sequence[AnyIO]) -> Guard:
        # No node learns of a failed load or save, so the previous run of these nodes may still be open.
        while guards:
            guards.pop().crashed("an input or an output", RuntimeError("Ordeq could not load or save it"))
        guards.append(Guard(planned, stand_ins))
        return guards[0]

    return GuardedGraph(planned, start, ending="node").nodes


class Launch(Struct, frozen=True, kw_only=True):
    """The options of `ordeq-integrity run`, for each run in the program that it starts.

    Options travel in an environment variable and results in a folder, so this also works for subprocesses.
    """

    checks: list[str]
    output_dir: str | None
    # Fixed at the start, as the program may change the current folder.
    default_dir: str
    history: bool
    partition: str | None
    safe_to_rerun: list[str]
    reports: str

    @classmethod
    def current(cls) -> Self | None:
        return cls(**json.loads(setting)) if (setting := os.environ.get(LAUNCH_SETTING)) else None

    def as_setting(self) -> str:
        return json.dumps(structs.asdict(self))

    def report(self, run: Run) -> None:
        with replacing(Path(self.reports, f"{run.id}.json")) as partial:
            partial.write_bytes(encode(run))

    def runs(self) -> list[Run]:
        return [decode(Run, path.read_bytes(), path) for path in sorted(Path(self.reports).glob("*.json"))]


def _settings(
    runnables: Sequence[Any], output_dir: OutputDir, history: bool, partition: object, safe_to_rerun: Any
) -> RunSettings:
    """Combine the arguments with the options of `ordeq-integrity run`, if that command started the program."""
    folder = ResultsFolder(output_dir)
    safe = list(safe_to_rerun) if isinstance(safe_to_rerun, list | tuple | set) else [safe_to_rerun]
    if not all(isinstance(each, str | Output) for each in safe):
        raise DeclarationError('safe_to_rerun takes outputs or their names, as in safe_to_rerun=["sales"]')
    if launch := Launch.current():
        is_default = folder.is_default and not launch.output_dir
        folder = ResultsFolder(launch.output_dir or output_dir or launch.default_dir, is_default=is_default)
        history, partition = history and launch.history, launch.partition if partition is None else partition
        safe += launch.safe_to_rerun
    names = {
        each if isinstance(each, str) else getattr(getattr(each, "func", each), "__name__", "")
        for each in runnables
        if not isinstance(each, ForeignKey)
    }
    report = launch.report if launch else None
    return RunSettings(folder, history, partition_from(partition), report, some(sorted(names), len(names)), safe)


def _plan(
    runnables: Sequence[Any], checks: Any, settings: RunSettings, allow_unchecked: bool, options: OrdeqOptions
) -> Plan:
    """Plan and validate a run. A refused run is recorded too, so that an older run does not look like the latest."""
    if (launch := Launch.current()) and launch.checks:
        checks = [*launch.checks, *([] if checks is None else [checks])]
    try:
        if unknown := options.keys() - OrdeqOptions.__annotations__.keys():
            raise DeclarationError(
                no_such_option(min(unknown), [*(run.__kwdefaults__ or ()), *OrdeqOptions.__annotations__])
            )
        selection = select(runnables, checks, lambda: stored_foreign_keys(settings.folder), **options)
        # Under `ordeq-integrity run`, the command itself requires that at least one run in the program is checked.
        if not (selection.checks or selection.check_nodes or selection.restrictions or allow_unchecked or launch):
            raise DeclarationError(
                unchecked_message([result.name for result in selection.unevaluated], "allow_unchecked=True")
            )
        rows = row_options(selection.checks)
        if selection.graph.saves:
            _refuse_unsafe_backlog(selection.checks, settings.folder, settings.partition)
        outputs = {check.name: own_output(check.name, check.orphans) for check in selection.checks if check.orphans}
    except Exception as error:
        record_refusal(settings, error)
        raise
    return Plan(selection, settings, outputs, rows)


def record_refusal(settings: RunSettings, error: BaseException, message: str | None = None) -> None:
    is_ours = isinstance(error, DeclarationError)
    message = message or (str(error) if is_ours else f"{type(error).__name__}: {cause_of(error)}")
    refused = Run.new(kind="pipeline", partition=settings.partition, ending="refused", error=message)
    folder = None
    with suppress(DeclarationError):
        # Recording would create the default folder, and a retry would then trust it to last.
        if not _lacks_lasting_folder(settings.folder, settings.partition):
            refused = Recorder(settings.folder, refused).end("refused", error=message)
            folder = settings.folder
        if settings.report:
            settings.report(refused)
    # Another library's message may quote the data.
    settings.alert(
        refused if is_ours else replace(refused, error=f"{type(error).__name__}. Its log says more."), folder
    )


def unchecked_message(declared: Sequence[str], option: str) -> str:
    found = (
        f"no check applies, as no node here uses the child of {', '.join(declared[:5])}"
        if declared
        else "no checks found: declare a ForeignKey in a checks.py beside the pipeline's modules, or pass checks="
    )
    return f"{found}. No join would be guarded; to run anyway, give {option}"


_RUN_HOOK = NodeRole("a run hook")


class _HookRelay(NodeHook):
    """Calls the user's hooks for the user's own nodes only, and tracks which node is running."""

    def __init__(self, hooks: Sequence[NodeHook], roles: Mapping[Callable[..., Any], NodeRole]) -> None:
        self._hooks, self._roles = hooks, roles
        self.role = _RUN_HOOK

    def before_node_run(self, node: AnyNode) -> None:
        self.role = self._roles.get(node.func, self.role)
        if step := self.role.begins:
            for hook in self._hooks:
                hook.before_node_run(step.node)

    def on_node_call_error(self, node: AnyNode, error: Exception) -> None:
        if step := self.role.begins:
            for hook in self._hooks:
                hook.on_node_call_error(step.node, error)

    def after_node_run(self, node: AnyNode) -> None:
        if step := self.role.ends:
            for hook in self._hooks:
                hook.after_node_run(step.node)


def row_options(checks: Sequence[PlannedCheck]) -> dict[CheckedTable, dict[str, Any]]:
    """Return each child's `row_key`, `row_version` and `snapshot`. Any one of its keys may give them."""
    options: dict[CheckedTable, dict[str, Any]] = {}
    declared = [check for check in checks if not check.variant]
    for check in declared:
        key = check.key
        given = {
            "row_key": tuple(sorted(key.row_keys)) or None,
            "row_version": key.row_version,
            "snapshot": key.snapshot,
        }
        for option, value in ((option, value) for option, value in given.items() if value is not None):
            if options.setdefault(check.child, {}).setdefault(option, value) != value:
                raise DeclarationError(
                    f"{check.name}: another key on {check.child.name} gives a different {option}; give it only once"
                )
    for check in (check for check in declared if "row_key" not in options.get(check.child, ())):
        if check.key.replay or check.key.row_version:
            raise DeclarationError(
                f"{check.name}: {'replay=True' if check.key.replay else 'row_version'} needs row_key, so that a "
                f'corrected or resent row is recognised. Add row_key="COLUMN" with the column that identifies a row of '
                f"{check.child.name}, such as its id"
            )
    return options


def _refuse_unsafe_backlog(checks: Sequence[PlannedCheck], folder: ResultsFolder, partition: str | None) -> None:
    for check in checks:
        if check.key.replay and not partition:
            raise DeclarationError(
                f"{check.name}: replay=True moves rows between partitions, so the run must name its own: give "
                "partition=, --partition or ORDEQ_INTEGRITY_PARTITION"
            )
        if check.key.can_owe_rows and _lacks_lasting_folder(folder, partition):
            raise DeclarationError(
                f"{check.name} can owe rows to later runs, so it needs a results folder that lasts, and "
                f"{folder.location} does not exist. Name one with {OUT_SETTING}, --out or output_dir=; or, if this "
                f"folder lasts from run to run: mkdir {DEFAULT_FOLDER}"
            )


def _lacks_lasting_folder(folder: ResultsFolder, partition: str | None) -> bool:
    """Return whether the backlog could be lost. A scheduler may start each run in a new temporary folder."""
    return bool(partition) and folder.is_default and not folder.exists()


def guarded_run(*runnables: Any, **options: Any) -> None:
    if any(isinstance(each, ordeq.Node) and each.module == MODULE for each in runnables):
        plain_run(*runnables, **options)
    else:
        _make_program_importable()
        run(*runnables, **options)


def _make_program_importable() -> None:
    """Register the main module under its own name, so that a checks module can import it without running it again."""
    main = sys.modules["__main__"]
    if not (name := module_name(vars(main))).endswith("__main__"):
        sys.modules.setdefault(name, main)

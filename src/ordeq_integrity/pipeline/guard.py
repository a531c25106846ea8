"""The state of one guarded run, and the work of its generated nodes. Each node passes the `Guard` to the next."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from msgspec import Struct
from ordeq import Input

from ordeq_integrity.errors import (
    DeclarationError,
    Faults,
    IntegrityError,
    RefusedError,
    ignoring_errors,
    on_error,
)
from ordeq_integrity.evaluate import Outcome, evaluate
from ordeq_integrity.identity.ordeq_private import AnyIO, is_in_memory
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.check_ios import OwnOutput, load_source, load_with_files, origin_of
from ordeq_integrity.pipeline.planning.schedule import Stage
from ordeq_integrity.pipeline.planning.selection import Selection
from ordeq_integrity.pipeline.planning.tables import CheckedTable, PlannedCheck, is_loaded_again
from ordeq_integrity.pipeline.run_tables import GraphTables
from ordeq_integrity.pipeline.safeguards import Safeguard, for_another_frame
from ordeq_integrity.pipeline.safeguards.changed_tables import ChangedTables
from ordeq_integrity.pipeline.safeguards.repeated_appends import RepeatedAppends
from ordeq_integrity.pipeline.safeguards.stored_children import Restrictions, StoredChildren, earlier_rows
from ordeq_integrity.present.message import describe_all, describe_overwritten, describe_stop
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result, with_error
from ordeq_integrity.result.message import describe
from ordeq_integrity.result.run import Ending, Run
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder
from ordeq_integrity.store.recorder import Recorder
from ordeq_integrity.text import cause_of, without_secrets

if TYPE_CHECKING:
    from ordeq_integrity.backlog.transaction import BacklogTransaction

logger = logging.getLogger("ordeq_integrity")


class RunSettings(Struct, frozen=True):
    folder: ResultsFolder
    history: bool
    partition: Partition | None
    # Under `ordeq-integrity run`, passes the run's record to that command.
    report: Callable[[Run], None] | None
    # The pipeline's name in alerts.
    pipeline: str = ""
    # Outputs, or their names.
    safe_to_rerun: Sequence[object] = ()

    def alert(self, run: Run, folder: ResultsFolder | None) -> None:
        """Send alerts, if the user has asked for them. `folder` is None if it must not be used."""
        if os.environ.get("ORDEQ_INTEGRITY_NOTIFY", "").strip():
            from ordeq_integrity.present.alerts import alert

            alert(run, self.pipeline, folder)


class Plan(Struct, frozen=True):
    """Everything that is decided before a run starts."""

    selection: Selection
    settings: RunSettings
    own_outputs: Mapping[str, OwnOutput]
    # The `row_key`, `row_version` and `snapshot` of each child, from whichever of its keys gave them.
    row_options: Mapping[CheckedTable, Mapping[str, Any]]


class Guard:
    def __init__(self, plan: Plan, stand_ins: Sequence[AnyIO]) -> None:
        self._plan, self._graph = plan, plan.selection.graph
        checked = [table for check in plan.selection.checks for table in check.tables]
        self._producers = {table.producer for table in checked}
        self._ios = [*self._graph.readers, *self._graph.writers, *(table.io for table in checked), *stand_ins]
        # Ordeq leaves inputs cached after an exception, and a check must not judge an earlier run's data.
        self._release(but_in_memory=True)
        settings, selection = plan.settings, plan.selection
        tables = GraphTables(selection, settings.partition, settings.safe_to_rerun)
        run = Run.new(
            kind="pipeline" if selection.graph.saves else "command",
            partition=settings.partition,
            outputs=tables.run_outputs,
            results=selection.unevaluated,
            check_nodes=[
                Result(name=name, status="skipped") for name in dict.fromkeys(s.name for s in selection.check_nodes)
            ],
        )
        try:
            self._recorder = Recorder(settings.folder, run, history=settings.history)
        except DeclarationError as error:
            settings.alert(replace(run, ending="refused", error=str(error)), None)
            raise
        # The return values of the nodes that make checked tables.
        self._returned: dict[AnyIO, Any] = {}
        # Each table after its latest check.
        self._sources: dict[CheckedTable, Source] = {}
        # The repaired frames, which nodes receive instead of these inputs.
        self._repaired: dict[AnyIO, Any] = {}
        # The stage whose outputs Ordeq is saving.
        self._saving: Stage | None = None
        self._backlog: BacklogTransaction | None = None
        self._report()
        with self._stopped_by("the backlog"):
            self._backlog = self._open_backlog(tables)
            self._safeguards = self._list_safeguards(tables)
            for safeguard in self._safeguards:
                safeguard.before_run()
            if self._backlog:
                self._backlog.begin()

    def _open_backlog(self, tables: GraphTables) -> "BacklogTransaction | None":
        """Return None if no rows are owed or have moved, and no check of this run can owe any."""
        folder, can_owe = self._recorder.folder, any(check.key.uses_backlog for check in self._plan.selection.checks)
        if not (can_owe or folder.files.names_in(BACKLOG)):
            return None
        from ordeq_integrity.backlog.ledger_file import read_ledger
        from ordeq_integrity.backlog.transaction import BacklogTransaction

        ledger = read_ledger(folder)
        return BacklogTransaction(self._recorder, tables, ledger) if can_owe or (ledger and ledger.tables) else None

    def _list_safeguards(self, tables: GraphTables) -> list[Safeguard]:
        """Return those that this run needs. The last one records that a save begins, so the others come before it."""
        selection = self._plan.selection
        given = (selection, self._recorder, self._sources)
        safeguards: list[Safeguard] = []
        if any(check.child.producer for check in selection.checks):
            safeguards.append(StoredChildren(*given))
        if selection.restrictions:
            safeguards.append(Restrictions(*given))
        safeguards.append(ChangedTables(*given))
        if self._backlog:
            from ordeq_integrity.pipeline.safeguards.replayed_parts import ReplayedParts

            safeguards.append(ReplayedParts(*given, self._backlog))
        return [*safeguards, RepeatedAppends(*given, tables)]

    @property
    def run(self) -> Run:
        return self._recorder.run

    def call(self, stage: Stage, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """Run a user's node, and return one value for each of its outputs."""
        assert stage.step
        step, node = stage.step, stage.step.node
        self._ask(self._safeguards, lambda each: each.before_node(step))
        try:
            returned = node.func(
                *(self._repaired.get(io, value) for io, value in zip(node.inputs, inputs, strict=True))
            )
            values = _one_for_each(node.outputs, returned)
        except BaseException as error:
            if step.guards and isinstance(error, Exception):
                error.add_note(f"The check {step.name} stopped the run.")
                self._recorder.record(Result(name=step.name, status="fail", error=_in_words(error)))
                self._end()
            self.crashed(step.name, error)
            raise
        if step.guards:
            self._recorder.record(Result(name=step.name, status="pass"))
        for safeguard in self._safeguards:
            safeguard.after_node(step, values)
        made: dict[AnyIO, Any] = dict(zip(node.outputs, values, strict=False))
        if step in self._producers:
            self._returned |= made
        saving = {io: value for io, value in made.items() if io not in stage.held}
        self._before_save(stage, saving, is_checked=False)
        return values

    def _before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> None:
        self._ask(self._safeguards, lambda each: each.before_save(stage, saving, is_checked=is_checked))
        if saving or is_checked or not stage.held:
            self._saving = stage

    def after_save(self) -> None:
        """Run the safeguards that follow a save. Ordeq has no callback for that, so the next node calls this first."""
        if (stage := self._saving) is not None:
            self._saving = None
            self._ask(self._safeguards[::-1], lambda each: each.after_save(stage))

    def _ask(self, safeguards: Sequence[Safeguard], question: Callable[[Safeguard], list[Result]]) -> None:
        for safeguard in safeguards:
            with self._stopped_by("an unsafe save"):
                results = question(safeguard)
            if any(result.stops for result in results):
                self.stop(None)
            self._log(results)

    def _stopped_by(self, name: str) -> AbstractContextManager[None]:
        """End the run if the block raises an error that belongs to no check."""

        def end(error: Exception) -> NoReturn:
            if isinstance(error, RefusedError):
                self._end("refused", error=str(error))
                raise DeclarationError(str(error)) from None
            self._end("stopped", [name], message := cause_of(error))
            raise DeclarationError(message, self.run.results) from error

        return on_error(end)

    def evaluate(self, stage: Stage) -> None:
        """Load the stage's tables and evaluate its checks together, so that each table is scanned once."""
        children = {check.child for check in stage.checks}
        sources, faults = {}, Faults[CheckedTable]()
        for table in dict.fromkeys(table for check in stage.checks for table in check.tables):
            with faults.of(table):
                sources[table] = self._open(table, stage, is_child=table in children)
        checks = self._checks_of(stage, sources, faults)
        for safeguard in self._safeguards:
            safeguard.before_checks(stage, checks, sources)
        evaluation = evaluate(list(checks.values()), self._recorder, None if faults else self._backlog, is_stage=True)
        for result in (result for result in evaluation.results.values() if result.checked_stored_rows):
            self._recorder.record_stored_rows(result)
        for table, source in sources.items():
            self._sources[table] = after = evaluation.tables.get(source, source)
            if after is not source:
                self._repaired |= {table.io: after.native} | {copy: after.adapter.copy() for copy in table.copies}
        for safeguard in self._safeguards:
            safeguard.after_checks(stage, checks, sources)
        # Stop here, not at the gate: Ordeq raises at the first IO that fails, so other orphans would not be saved.
        has_own_output = any(check.name in self._plan.own_outputs for check in stage.checks)
        if any(result.status == "error" or (result.stops and has_own_output) for result in self.run.results):
            self._save_to_own_outputs(stage)
            self.stop(next(iter([*faults.values(), *evaluation.measured.faults.values()]), None))

    def _checks_of(
        self, stage: Stage, sources: Mapping[CheckedTable, Source], faults: Faults[CheckedTable]
    ) -> dict[PlannedCheck, Check]:
        """Give the stage's checks their loaded tables. Record an error for those whose tables could not be loaded."""
        origins = {
            table: origin_of(table.name, table.io, is_current=not table.producer, listed=source.files)
            for table, source in sources.items()
        }
        checks = {}
        for planned in stage.checks:
            if fault := next((faults[table] for table in planned.tables if table in faults), None):
                self._recorder.store([Outcome(with_error(Result.of(planned.declared), fault))])
            elif check := self._with_tables(planned, sources, origins):
                # A row of a batch may refer to an earlier row of its own table.
                if planned.child in planned.parents and planned.child.io in stage.held:
                    check = replace(check, parents=[*check.parents, *earlier_rows(planned.child, self._graph)])
                checks[planned] = check
        return checks

    def _open(self, table: CheckedTable, stage: Stage, *, is_child: bool) -> Source:
        io, earlier = table.io, self._sources.get(table)
        is_saved = table.producer is not None and io not in stage.held
        if is_saved and not is_child and is_loaded_again(table, self._graph):
            assert isinstance(io, Input)
            io.unpersist()
        elif io in self._repaired:
            assert earlier is not None
            return replace(earlier, files=None)
        elif table.producer and not (is_saved and isinstance(io, Input) and io.is_persisted):
            return Source(table.name, self._returned[io])
        source = load_with_files(table.name, io, self._recorder, is_child=is_child)
        # Cache it, so that nodes receive the frame that was checked. Each IO gets its own copy, as nodes may edit it.
        for each in (io, *table.copies):
            if isinstance(each, Input) and not each.is_persisted:
                each.persist(source.native if each is io else source.adapter.copy())
        return replace(source, original=earlier and earlier.original)

    def _with_tables(
        self, planned: PlannedCheck, sources: Mapping[CheckedTable, Source], origins: Mapping[CheckedTable, Any]
    ) -> Check | None:
        """Return the check with its loaded tables, or None if a node loads a table without the key's columns."""
        rule, declared, variant = planned.key, planned.declared, planned.variant
        if variant and not sources[variant].has(rule.keys if variant is planned.child else rule.parent_keys):
            return None
        if not variant and (options := self._plan.row_options.get(planned.child)):
            rule = replace(rule, **options)
        own, mode = self._plan.own_outputs.get(declared.name), StoredTable(planned.child.io).mode
        check = Check(
            rule,
            sources[planned.child],
            [sources[each] for each in planned.parents],
            declared,
            origins=[origins[each] for each in (planned.child, *planned.parents)],
            saves_orphans=not own,
            # With no nodes, as in `check --checks`, the child is all that has been appended or merged.
            is_of_stored_rows=not self._plan.selection.as_written and mode in ("append", "merge"),
            orphans_path=own.location if own else None,
            parents_own_check=self._check_on(planned.parents[0]) if rule.on_orphans == "unknown" else None,
        )
        return for_another_frame(check) if variant else check

    def _check_on(self, table: CheckedTable) -> str | None:
        checks = self._plan.selection.checks
        return next((check.name for check in checks if check.child is table and check.declared.nulls == "fail"), None)

    def result_of(self, name: str) -> Result:
        return self._recorder.result_of(name)

    def orphans_of(self, check: PlannedCheck, inputs: Mapping[CheckedTable, Any]) -> Any:
        """Return the output of the node `check_NAME`, which Ordeq then saves."""
        for table, frame in inputs.items():
            if not table.producer and frame is not load_source(table.name, table.io).native:
                error = DeclarationError(
                    f"{check.name}: its tables were swapped after planning; pass io= to plan() instead"
                )
                self.crashed(f"check_{check.name}", error)
                raise error
        orphans, own = self.result_of(check.name).orphans, self._plan.own_outputs.get(check.name)
        return own.ready(orphans) if own else orphans

    def _save_to_own_outputs(self, stage: Stage) -> None:
        for name in dict.fromkeys(check.name for check in stage.checks):
            own, orphans = self._plan.own_outputs.get(name), self.result_of(name).orphans
            if own and orphans is not None:
                with on_error(partial(self.not_saved, name)):
                    own.save(orphans)

    def not_saved(self, name: str, fault: BaseException) -> None:
        result = replace(self.result_of(name), orphans_path=None)
        output = without_secrets(str(self._plan.own_outputs[name].io))
        self._recorder.record(with_error(result, fault, f"{output} could not be written: "))

    def gate(self, stage: Stage) -> list[Any]:
        """Raise if a check stops the run. Otherwise, return the outputs that the stage's node has not saved yet."""
        if any(result.stops for result in self.run.results):
            self.stop(None)
        self._log([self.result_of(check.name) for check in stage.checks if not check.variant])
        for io in (table.io for check in stage.checks for table in check.tables if not table.producer):
            # An IO that wraps this one may load it with options, which a cached frame would ignore.
            if isinstance(io, Input) and io in self._graph.readers and not self._graph.is_input(io):
                io.unpersist()
        children = {check.child.io for check in stage.checks}
        repaired = children & self._repaired.keys()
        saving = {io: self._repaired[io] if io in repaired else self._returned[io] for io in stage.held}
        self._before_save(stage, saving, is_checked=True)
        for io in stage.reloaded:
            if isinstance(io, Input):
                io.unpersist()
        return list(saving.values())

    def crashed(self, node: str, error: BaseException) -> None:
        self._end("crashed", [node], _in_words(error))

    def finish(self) -> list[Result]:
        self._log([result for result in self.run.results if result.status == "skipped"])
        if self._backlog:
            with on_error(self._crash_in_commit):
                self._backlog.commit()
        self._recorder.begin_saving([each.table for each in self.run.outputs], write_now=False)
        return self._end().results

    def _crash_in_commit(self, error: Exception) -> NoReturn:
        message = f"the outputs are saved, but the backlog was not updated: {cause_of(error)}. Run this again"
        self._end("crashed", ["the backlog"], message)
        raise DeclarationError(message, self.run.results) from error

    def stop(self, cause: BaseException | None) -> NoReturn:
        """End the run, and raise the error that its results call for."""
        run = self._end()
        kind = IntegrityError if any(result.status == "fail" for result in run.results) else DeclarationError
        _blank_secrets(cause)
        raise kind(describe_stop(run.checks), run.results) from cause

    def _end(self, ending: Ending | None = None, ended_by: Sequence[str] = (), error: str | None = None) -> Run:
        """Record how the run ended, unless that is recorded already."""
        if self.run.ending == "unfinished":
            self._recorder.end(ending, ended_by, error)
            if self._backlog:
                with ignoring_errors():
                    self._backlog.close()
            if self.run.overwritten_partitions:
                logger.warning("%s", describe_overwritten(self.run))
            self._report()
            self._release(but_in_memory=False)
            self._plan.settings.alert(self.run, self._plan.settings.folder)
        return self.run

    def _release(self, *, but_in_memory: bool) -> None:
        for io in self._ios:
            if isinstance(io, Input) and not (but_in_memory and is_in_memory(io)):
                io.unpersist()

    def _report(self) -> None:
        if report := self._plan.settings.report:
            report(self.run)

    def _log(self, results: Sequence[Result]) -> None:
        """Log the results, except under `ordeq-integrity run`, which prints them itself."""
        if self._plan.settings.report:
            return
        for result in (result for result in results if result.status == "warn"):
            logger.warning("%s", describe(result))
        if logger.isEnabledFor(logging.INFO):
            for description in describe_all([result for result in results if result.status != "warn"]):
                logger.info("%s", description)


def _blank_secrets(error: BaseException | None) -> None:
    """Remove secrets from an error and its causes. Ordeq's errors print the whole IO, with any connection string."""
    if error is not None:
        error.args = tuple(without_secrets(each) if isinstance(each, str) else each for each in error.args)
        _blank_secrets(error.__cause__ or error.__context__)


def _in_words(error: BaseException) -> str:
    cause = cause_of(error)
    return cause if cause == type(error).__name__ else f"{type(error).__name__}: {cause}"


def _one_for_each(outputs: Sequence[AnyIO], returned: Any) -> tuple[Any, ...]:
    if len(outputs) == 1:
        return (returned,)
    return tuple(returned) if outputs else ()

"""What the generated nodes do while a run is under way."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from ordeq import Input

from ordeq_integrity.errors import CheckError, DeclarationError, IntegrityError
from ordeq_integrity.evaluate.evaluator import evaluate
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import Outcome, Task
from ordeq_integrity.pipeline import launch
from ordeq_integrity.pipeline.loading import load_source, local_path, ready_to_save, root_cause
from ordeq_integrity.pipeline.ordeq_private import AnyIO, is_in_memory
from ordeq_integrity.pipeline.selection import Selection
from ordeq_integrity.pipeline.tables import Check, CheckedTable
from ordeq_integrity.present.message import describe, describe_stop
from ordeq_integrity.record.recorder import Recorder, unsaved
from ordeq_integrity.result import Result

logger = logging.getLogger("ordeq_integrity")

_NOT_REACHED = "not evaluated: the run stopped before its tables were ready"
_NOT_TOUCHED = "not evaluated: no node in this run uses its child"


class Guard:
    def __init__(self, selection: Selection, recorder: Recorder) -> None:
        self._selection = selection
        self.recorder = recorder
        # Every IO of the run, generated ones too.
        self.ios: set[AnyIO] = set()
        self._reset()

    def _reset(self) -> None:
        self.results: list[Result] | None = None
        self.started = False
        self._outcomes: dict[Check, Outcome] = {}
        self._sources: dict[CheckedTable, Source] = {}
        self._originals: dict[CheckedTable, Source] = {}
        self._repaired: dict[CheckedTable, Any] = {}
        self._unsaved: list[Check] = []
        self._being_saved: Check | None = None

    def start(self) -> None:
        """Ordeq leaves inputs cached after an exception, and a check must not judge an earlier run's data."""
        self._reset()
        self.started = True
        self.release(keep_in_memory=True)
        if launch.current:
            launch.current.guarded_runs += 1
        self.recorder.begin(check.name for check in self._selection.checks)
        if not self._selection.checks:
            self.conclude()

    def release(self, *, keep_in_memory: bool = False) -> None:
        for io in self.ios:
            if isinstance(io, Input) and not (keep_in_memory and is_in_memory(io)):
                io.unpersist()

    def evaluate(self, wave: Sequence[Check], at_hand: dict[CheckedTable, Any]) -> None:
        """Load the wave's other tables and evaluate its checks together, so that each table is scanned once."""
        sources: dict[CheckedTable, Source | Exception] = {}
        for table in dict.fromkeys(table for check in wave for table in check.tables):
            try:
                sources[table] = self._sources[table] = self._open(table, at_hand)
            except Exception as error:
                sources[table] = error
        tasks: dict[Check, list[Task]] = {}
        for check in wave:
            try:
                tasks[check] = list(self._tasks(check, sources))
            except Exception as error:
                self._outcomes[check] = Outcome.of_error(check.blank, error)
        evaluation = evaluate([task for each in tasks.values() for task in each])
        for check, each in tasks.items():
            self._outcomes[check] = _worst(check, [evaluation.outcomes[task] for task in each])
        self._repaired = {
            table: evaluation.repaired[source]
            for table, source in self._sources.items()
            if source in evaluation.repaired
        }
        self._unsaved = list(wave)
        statuses = {self._outcomes[check].result.status for check in wave}
        # Ordeq raises as soon as an input or a user's output fails, which would cut the evidence short.
        if "error" in statuses or ("fail" in statuses and any(check.orphans for check in wave)):
            self.conclude()

    def _open(self, table: CheckedTable, at_hand: dict[CheckedTable, Any]) -> Source:
        if table in at_hand:
            source = Source(table.name, at_hand[table])
        else:
            source = _load(table.name, [table.io, *table.copies])
        original = self._originals.setdefault(table, source)
        source.from_table = original.from_table
        source.members = self._sources[table].members if table in self._sources else []
        if original.native is not source.native:
            source.before = Source(table.name, original.native, original.from_table)
        return source

    def _tasks(self, check: Check, sources: dict[CheckedTable, Source | Exception]) -> Iterator[Task]:
        """The check on its declared tables, then on each other way in which nodes load them."""
        declared = {io for table in check.tables for io in (table.io, *table.copies)}
        ways = []
        for table, keys in [(check.child, check.key.keys), *((each, check.key.parent_keys) for each in check.parents)]:
            if isinstance(source := sources[table], Exception):
                raise source
            variants = [
                _load(f"{table.name} (as {step.name} loads it)", [io])
                for io, step in table.variants.items()
                if io not in declared
            ]
            ways.append([source, *(variant for variant in variants if variant.has(keys))])
        for number, (child, *parents) in enumerate(product(*ways)):
            # A node that loads only some of the children leaves no parent childless.
            rule = replace(check.key, min_child_count=None) if number else check.key
            yield Task(check.name, rule, child, parents)

    def orphans_of(self, check: Check, frames: Sequence[Any]) -> Any:
        """What a check node puts out. Ordeq saves it straight away."""
        self._mark_saved()
        if any(frame is not self._sources[table].native for frame, table in zip(frames, check.tables, strict=True)):
            raise DeclarationError(f"{check.name}: its tables were swapped after planning; pass io= to plan() instead")
        orphans = self._outcomes[check].result.orphans
        if check.orphans is None:
            return orphans
        self._being_saved = check
        return ready_to_save(orphans, check.orphans)

    def save(self, check: Check, *, already_saved: bool = False) -> None:
        self._unsaved.remove(check)
        outcome, output = self._outcomes[check], check.orphans
        if output is None:
            outcome = self.recorder.save_orphans(outcome)
        elif outcome.result.orphans is not None:
            try:
                if not already_saved:
                    output.save(ready_to_save(outcome.result.orphans, output))  # type: ignore[union-attr]
                outcome = replace(outcome, result=replace(outcome.result, orphans_path=local_path(output)))
            except Exception as error:
                outcome = unsaved(outcome, output, root_cause(error))
        self._outcomes[check] = self.recorder.save_findings(outcome)

    def _mark_saved(self) -> None:
        if self._being_saved:
            self.save(self._being_saved, already_saved=True)
            self._being_saved = None

    def gate(self, tables: Sequence[CheckedTable]) -> list[Any]:
        """Raise if a check says stop. Otherwise give the frames that later nodes receive for these tables."""
        self._mark_saved()
        self._save_the_rest()
        stops = any(outcome.result.status in ("fail", "error") for outcome in self._outcomes.values())
        if stops or len(self._outcomes) == len(self._selection.checks):
            self.conclude()
        return [self._repaired[table] for table in tables]

    def _save_the_rest(self) -> None:
        for check in list(self._unsaved):
            self.save(check)

    def interrupted(self, error: Exception) -> None:
        """Record what is known when something else stops the run. Raises if that was the saving of orphans."""
        if not self.started or self.results is not None:
            return
        if check := self._being_saved:
            self._unsaved.remove(check)
            self._outcomes[check] = unsaved(self._outcomes[check], check.orphans, root_cause(error))
        self.conclude()

    def conclude(self) -> None:
        self._save_the_rest()
        outcomes = {check.name: outcome for check, outcome in self._outcomes.items()}
        active = {check.name for check in self._selection.checks}
        self.results = self.recorder.finish(
            [
                outcomes.get(blank.name)
                or Outcome(replace(blank, hints=[_NOT_REACHED if blank.name in active else _NOT_TOUCHED]))
                for blank in self._selection.blanks
            ]
        )
        if launch.current:
            launch.current.results += self.results
        else:
            _log(self.results)
        if error := _stopping_error(self.results):
            self.release()
            raise error from next((each.exception for each in outcomes.values() if each.exception), None)


def _load(name: str, ios: Sequence[AnyIO]) -> Source:
    """Cached in each IO, so that nodes receive the very frame that was checked."""
    source = load_source(name, ios[0])
    for io in ios:
        if isinstance(io, Input):
            io.persist(source.native)
    return source


def _worst(check: Check, outcomes: Sequence[Outcome]) -> Outcome:
    order = ("pass", "warn", "error", "fail")
    outcome = max(outcomes, key=lambda each: (order.index(each.result.status), each.result.orphan_count))
    return replace(outcome, result=replace(outcome.result, catalog=check.blank.catalog, stored=check.blank.stored))


def _log(results: Sequence[Result]) -> None:
    for result in results:
        if result.status not in ("fail", "error"):
            logger.log(logging.WARNING if result.status == "warn" else logging.INFO, "%s", describe(result))


def _stopping_error(results: Sequence[Result]) -> CheckError | None:
    statuses = {result.status for result in results}
    kind = IntegrityError if "fail" in statuses else DeclarationError if "error" in statuses else None
    return kind and kind(describe_stop(results), results)

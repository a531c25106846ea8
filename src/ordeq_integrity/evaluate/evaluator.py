"""Evaluates many checks together. A check that cannot be evaluated gets an error, and the others go on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from time import perf_counter
from typing import Any

from ordeq_integrity.evaluate import repair
from ordeq_integrity.evaluate.cascade import cascade
from ordeq_integrity.evaluate.engines import FAULTS
from ordeq_integrity.evaluate.link import Linker
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.outcome import outcome_of
from ordeq_integrity.evaluate.parent_keys import reading
from ordeq_integrity.evaluate.scan import Scan, scan
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import Outcome, Task


@dataclass
class Evaluation:
    outcomes: dict[Task, Outcome] = field(default_factory=dict)
    # What downstream nodes receive in place of a table. Empty if any check stops the run.
    repaired: dict[Source, Any] = field(default_factory=dict)
    _seconds: dict[Task, float] = field(default_factory=dict)

    @contextmanager
    def step(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Work done for these tasks: its time is shared among them, and so is its error."""
        started = perf_counter()
        try:
            yield
        except FAULTS as error:
            self.outcomes |= {task: Outcome.of_error(task.blank_result(), error) for task in tasks}
        for task in tasks:
            self._seconds[task] = self._seconds.get(task, 0) + (perf_counter() - started) / len(tasks)

    def going(self, matches: Sequence[Match]) -> list[Match]:
        return [match for match in matches if match.task not in self.outcomes]

    def finished(self, tasks: Sequence[Task]) -> dict[Task, Outcome]:
        timed = {}
        for task in tasks:
            outcome, duration = self.outcomes[task], round(self._seconds[task] * 1000, 3)
            timed[task] = replace(outcome, result=replace(outcome.result, query_duration_ms=duration))
        return timed


def evaluate(tasks: Sequence[Task]) -> Evaluation:
    evaluation = Evaluation()
    matches = _bind(tasks, evaluation)
    scans = {}
    children: dict[Source, list[Match]] = {}
    for match in matches:
        children.setdefault(match.child, []).append(match)
    for child, group in children.items():
        scans[child] = _judge(child, group, evaluation)
    if all(outcome.result.status in ("pass", "warn") for outcome in evaluation.outcomes.values()):
        _repair([match for match in matches if match.rule.repairs], scans, evaluation)
    evaluation.outcomes = evaluation.finished(tasks)
    return evaluation


def _bind(tasks: Sequence[Task], evaluation: Evaluation) -> list[Match]:
    matches = []
    for number, task in enumerate(tasks):
        with evaluation.step([task]):
            matches.append(Match(task, number))
    linker = Linker()
    for match in matches:
        with evaluation.step([match.task]):
            match.bind(linker)
    matches = evaluation.going(matches)
    for match in matches:
        if match.rule.on_orphans == "unknown":
            with evaluation.step([match.task]):
                repair.refuse_unfit_unknown_key(match, matches)
    matches = evaluation.going(matches)
    quarantines = [match.task for match in matches if match.rule.on_orphans == "quarantine"]
    with evaluation.step(quarantines):
        cascade(matches)
    return evaluation.going(matches)


def _judge(child: Source, matches: Sequence[Match], evaluation: Evaluation) -> Scan | None:
    scanned = None
    with evaluation.step([match.task for match in matches]), reading(child):
        scanned = scan(child, matches)
    if scanned is None:
        # The fault may lie with one check alone, such as a `where` that raises.
        for match in matches if len(matches) > 1 else ():
            _judge(child, [match], evaluation)
        return None
    for match in matches:
        with evaluation.step([match.task]), reading(child):
            evaluation.outcomes[match.task] = outcome_of(match, scanned)
    return scanned


def _repair(matches: Sequence[Match], scans: dict[Source, Scan | None], evaluation: Evaluation) -> None:
    repaired = evaluation.repaired
    for match in matches:
        with evaluation.step([match.task]), reading(match.child):
            if match.child not in repaired:
                scanned = scans[match.child]
                if scanned is None:
                    raise RuntimeError("its checks could not be evaluated together")
                repaired[match.child] = repair.repaired_child(match.child, scanned)
    for match in matches:
        if match.rule.on_orphans == "unknown":
            with evaluation.step([match.task]), reading(match.task.parents[0]):
                parents = [repaired.get(parent, parent.native) for parent in match.parent_columns]
                repaired[match.task.parents[0]] = repair.with_unknown_member(match, parents)

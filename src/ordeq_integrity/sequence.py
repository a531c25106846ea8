"""The one sequence that pipelines, commands, the server and `check` share: measure, judge, store."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ordeq_integrity.errors import DeclarationError, attempt
from ordeq_integrity.judge.verdict import Debt, judge, stopped
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import Measured, measure, repaired
from ordeq_integrity.present.progress import progress
from ordeq_integrity.result import Result, with_error
from ordeq_integrity.text import counted

if TYPE_CHECKING:
    from ordeq_integrity.backlog.keeper import Keeper
    from ordeq_integrity.store.recorder import Recorder

# How often a run starts its checks again because simultaneous runs changed the backlog under it.
_MOST_ROUNDS = 20


@dataclass(frozen=True)
class Evaluation:
    results: Mapping[Check, Result]
    measured: Measured
    # What nodes receive in place of a table. Empty if any check stops the run.
    tables: Mapping[Source, Source] = field(default_factory=dict)

    @property
    def stops(self) -> bool:
        return any(result.stops for result in self.results.values())

    @property
    def faults(self) -> list[Exception]:
        return [each for each in self.measured.values() if isinstance(each, Exception)]

    def with_fault(self, fault: Exception, checks: Sequence[Check], doing: str = "") -> Evaluation:
        results = {check: with_error(self.results[check], fault, doing) for check in checks}
        return Evaluation({**self.results, **results}, self.measured)


def evaluate(checks: Sequence[Check], recorder: Recorder | None = None, keeper: Keeper | None = None) -> Evaluation:
    """With no recorder, nothing is read from a results folder or stored in one. Only pipelines keep a backlog."""
    with progress(f"Checking {checks[0].blank.name if len(checks) == 1 else counted(len(checks), 'key')}"):
        return _evaluate(checks, recorder, keeper)


def _evaluate(checks: Sequence[Check], recorder: Recorder | None, keeper: Keeper | None) -> Evaluation:
    earlier = recorder.earlier_keys([check.blank for check in checks]) if recorder else [()] * len(checks)
    checks = [
        replace(check, earlier_keys=keys, known=_known(check)) for check, keys in zip(checks, earlier, strict=True)
    ]
    evaluation = _with_backlog(checks, keeper) if keeper else _repaired(_judged(measure(checks)))
    if recorder is None:
        return evaluation
    findings = [each if isinstance(each, Findings) else None for each in evaluation.measured.values()]
    stored = recorder.store(list(zip(evaluation.results.values(), findings, strict=True)))
    return replace(evaluation, results=dict(zip(checks, stored, strict=True)))


def evaluate_alone(load: Callable[[], Check], recorder: Recorder) -> Result:
    """A whole run of one check, whose tables `load` loads."""
    if isinstance(check := attempt(load), Exception):
        recorder.store([(with_error(recorder.run.results[0], check), None)])
    else:
        evaluate([check], recorder)
    return recorder.end().results[0]


def _known(check: Check) -> object:
    if not isinstance(path := check.blank.known_path, Path):
        return None
    from ordeq_integrity.store.known_file import read_known

    return attempt(read_known, path, check.blank.on)


def _judged(measured: Measured, debt: Callable[[Check], Debt | None] = lambda check: None) -> Evaluation:
    results = {
        check: with_error(check.blank, found)
        if isinstance(found, Exception)
        else judge(check.rule, check.blank, found, debt(check))
        for check, found in measured.items()
    }
    return Evaluation(results, measured)


def _repaired(evaluation: Evaluation) -> Evaluation:
    if evaluation.stops:
        return evaluation
    tables = attempt(repaired, [found for found in evaluation.measured.values() if isinstance(found, Findings)])
    if isinstance(tables, Exception):
        return evaluation.with_fault(tables, [check for check in evaluation.results if check.rule.repairs])
    return replace(evaluation, tables=tables)


def _with_backlog(checks: Sequence[Check], keeper: Keeper) -> Evaluation:
    from ordeq_integrity.backlog.keeper import OvertakenError

    for _ in range(_MOST_ROUNDS):
        try:
            return _one_round(checks, keeper)
        except OvertakenError:
            continue
    fault = DeclarationError("other runs kept changing the backlog while this one read it; run it again")
    return _judged(dict.fromkeys(checks, fault))


def _one_round(checks: Sequence[Check], keeper: Keeper) -> Evaluation:
    from ordeq_integrity.backlog.keeper import OvertakenError
    from ordeq_integrity.backlog.round import Round

    tried = Round(checks, keeper)
    evaluation = _repaired(_judged(tried.measured, lambda check: tried.debt(check, goes_on=True)))
    if evaluation.stops:
        attempt(tried.give_up)
        results = {check: stopped(each, tried.debt(check, goes_on=False)) for check, each in evaluation.results.items()}
        return replace(evaluation, results=results)
    if isinstance(fault := attempt(tried.commit), OvertakenError):
        raise fault
    if fault:
        owing_checks = [check for check in checks if tried.debt(check, goes_on=True)]
        return evaluation.with_fault(fault, owing_checks, "the rows that it owes could not be kept in the backlog: ")
    moved = {loaded: evaluation.tables.get(child, child) for loaded, child in tried.children.items()}
    return replace(evaluation, tables={**evaluation.tables, **moved})

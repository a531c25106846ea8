"""The one sequence that pipelines, commands, the server and `check` share: measure, judge, store."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ordeq_integrity.errors import attempt
from ordeq_integrity.judge.verdict import judge
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.together import measure, repaired
from ordeq_integrity.result import Result, with_error

if TYPE_CHECKING:
    from ordeq_integrity.store.recorder import Recorder


@dataclass(frozen=True)
class Evaluation:
    # In the order of the checks.
    results: Sequence[Result]
    # What nodes receive in place of a table. Empty if any check stops the run.
    repaired: Mapping[Source, Source]
    # What was raised for the checks in error.
    faults: Sequence[Exception]


def evaluate(checks: Sequence[Check], recorder: Recorder | None) -> Evaluation:
    """With no recorder, nothing is read from a results folder or stored in one."""
    if recorder:
        earlier = recorder.earlier_keys([check.blank for check in checks])
        checks = [replace(check, earlier_keys=keys) for check, keys in zip(checks, earlier, strict=True)]
    measured = measure(checks)
    findings = {check: found for check, found in measured.items() if isinstance(found, Findings)}
    faults = [found for found in measured.values() if isinstance(found, Exception)]
    results = {
        check: with_error(check.blank, found) if isinstance(found, Exception) else judge(check.rule, check.blank, found)
        for check, found in measured.items()
    }
    tables = {} if any(result.stops for result in results.values()) else attempt(repaired, findings.values())
    if isinstance(tables, Exception):
        results |= {check: with_error(results[check], tables) for check in checks if check.rule.repairs}
        faults, tables = [tables], {}
    if recorder:
        return Evaluation(recorder.store([(results[check], findings.get(check)) for check in checks]), tables, faults)
    return Evaluation(list(results.values()), tables, faults)


def evaluate_alone(make: Callable[[], Check], recorder: Recorder) -> Result:
    """A whole run of one check. `make` loads its tables."""
    if isinstance(check := attempt(make), Exception):
        recorder.store([(with_error(recorder.run.results[0], check), None)])
    else:
        evaluate([check], recorder)
    return recorder.end().results[0]

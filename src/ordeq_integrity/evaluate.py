"""Measures, judges and stores checks. Pipelines, commands, the server and `check` all use this sequence."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Protocol, TypeVar

from msgspec import Struct

from ordeq_integrity.declare.declaration import Declaration, declaration_of
from ordeq_integrity.declare.rule import Part, Rule
from ordeq_integrity.errors import DeclarationError, Faults, on_error
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.known_keys import KnownKeys
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.tables import is_list_of_rows
from ordeq_integrity.measure.together import Measured, measure, repaired
from ordeq_integrity.present.progress import progress
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result, with_error
from ordeq_integrity.result.verdict import judge, stopped, with_debt
from ordeq_integrity.text import counted

if TYPE_CHECKING:
    from ordeq_integrity.backlog.transaction import BacklogTransaction
    from ordeq_integrity.store.key_writer import OwedKeys
    from ordeq_integrity.store.recorder import Recorder


Options = ParamSpec("Options")
Child = TypeVar("Child")

# How many times to evaluate the checks, if concurrent runs keep changing the backlog.
_MAX_TRIES = 20


class _TakesOptions(Protocol[Options]):
    def __call__(self, child: Child, parent: Any, *args: Options.args, **options: Options.kwargs) -> Result[Child]: ...


def _with_options_of(rule: Callable[Options, Rule]) -> Callable[[Callable[..., Result]], _TakesOptions[Options]]:
    """Replace `**options` by the parameters of `Rule`, for type checkers, editors and `help`."""

    def decorate(function: Any) -> Any:
        own = inspect.signature(function)
        options = list(inspect.signature(Rule.__init__).parameters.values())[1:]
        function.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:2], *options])
        return function

    return decorate


@_with_options_of(Rule)
def check(child: Any, parent: Any, **options: Any) -> Result:
    """Check that every key in `child` exists in `parent`, or in any of a list of parents.

    Takes the `ForeignKey` options that define the rule, and writes nothing. Bad data does not raise: see the
    result's `status`, or call its `raise_for_status()`. A rule that cannot be applied raises `DeclarationError`.

    >>> check(orders, products, on="product_id").orphan_sample
    [{'product_id': 'P9'}]
    """
    return check_with_findings(child, parent, Rule(**options))[0]


def check_with_findings(
    child: Any, parent: Any, rule: Rule, declared: Declaration | None = None
) -> tuple[Result, Findings | None]:
    """Check frames, and write nothing. `declared` gives the names of the check and its tables."""
    source = Source(declared.child if declared else "child", child)
    frames = parent if isinstance(parent, list | tuple) and not is_list_of_rows(parent) else [parent]
    names = ["parent"] if len(frames) == 1 else [f"parent_{number + 1}" for number in range(len(frames))]
    if declared:
        if len(frames) != len(declared.parents):
            raise DeclarationError(f"{declared.name}: give a list with a frame for {' and '.join(declared.parents)}")
        names = declared.parents
    parents = [source if frame is child else Source(name, frame) for name, frame in zip(names, frames, strict=True)]
    if not declared:
        declared = declaration_of(rule, "child", [each.name for each in parents], refers_to_itself=source in parents)
    evaluation = evaluate([Check(rule, source, parents, declared)])
    ((result, findings),) = evaluation.outcomes
    if any(isinstance(fault, DeclarationError) for fault in evaluation.measured.faults.values()):
        raise DeclarationError(f"{result.name}: {result.error}", [result])
    if source not in evaluation.tables:
        return result, findings
    repaired_child, repaired_parent = (evaluation.tables.get(each, each).native for each in (source, parents[0]))
    return replace(result, repaired_child=repaired_child, repaired_parent=repaired_parent), findings


def validate_referential_integrity(
    child: Any, parent: Any, on: Part | Sequence[Part] | None = None, **options: Any
) -> Any:
    """Return the rows of `child` that a join with `parent` would drop. `on` defaults to their only shared column.

    Takes the options of `check`. The rows cannot show duplicate parent keys, so those raise `IntegrityError`.

    >>> validate_referential_integrity(orders, products).rows()
    [(2, 'P9')]
    """
    if on is None:
        columns = Source("child", child).adapter.columns
        on = [name for name in columns if name in Source("parent", parent).adapter.columns]
        if len(on) != 1:
            raise DeclarationError(f"name the key with on=: the tables share {', '.join(map(str, on)) or 'no column'}")
    result, findings = check_with_findings(child, parent, Rule(on=on, **options))
    if result.error or (result.duplicate_parent_keys and result.duplicate_parents == "fail"):
        result.raise_for_status()
    assert findings
    return findings.match.child.hand_back(findings.explained, {})


class Outcome(NamedTuple):
    result: Result
    # None if the check had an error before it measured anything.
    findings: Findings | None = None


class Evaluation(Struct, frozen=True):
    results: Mapping[Check, Result]
    measured: Measured
    # What nodes receive in place of a table. Empty if any check stops the run.
    tables: Mapping[Source, Source] = {}
    # For each check with a backlog, the keys that its owed rows wait for, by partition.
    owed_keys: Mapping[Check, Mapping[str | None, OwedKeys]] = {}

    @property
    def stops(self) -> bool:
        return any(result.stops for result in self.results.values())

    @property
    def outcomes(self) -> list[Outcome]:
        return [Outcome(result, self.measured.findings.get(check)) for check, result in self.results.items()]

    def with_faults(self, faults: Mapping[Check, Exception]) -> Evaluation:
        results = {check: with_error(self.results[check], fault) for check, fault in faults.items()}
        return Evaluation({**self.results, **results}, self.measured) if faults else self


def evaluate(
    checks: Sequence[Check],
    recorder: Recorder | None = None,
    transaction: BacklogTransaction | None = None,
    *,
    is_stage: bool = False,
) -> Evaluation:
    """Evaluate the checks. Without a recorder, no results folder is used. A stage of a run may have a backlog."""
    with progress(f"Checking {checks[0].declared.name if len(checks) == 1 else counted(len(checks), 'key')}"):
        return _evaluate(checks, recorder, transaction, is_stage)


def _evaluate(
    checks: Sequence[Check], recorder: Recorder | None, transaction: BacklogTransaction | None, is_stage: bool
) -> Evaluation:
    checks = recorder.with_earlier_runs(checks) if recorder else checks
    unreadable = Faults[Check]()
    checks = [_with_known_keys(check, unreadable) for check in checks]
    if transaction and not unreadable and transaction.children_in(checks):
        evaluation = _with_backlog(checks, transaction)
    else:
        measured = measure([check for check in checks if check not in unreadable])
        measured.faults.update(unreadable)
        evaluation = _repaired(_judged(checks, measured))
        evaluation = _as_stopped(evaluation) if is_stage and evaluation.stops else evaluation
    if recorder is None:
        return evaluation
    owed_keys = {check.declared.name: keys for check, keys in evaluation.owed_keys.items()}
    stored = recorder.store(evaluation.outcomes, owed_keys)
    return replace(evaluation, results=dict(zip(checks, stored, strict=True)))


def evaluate_alone(load: Callable[[], Check], recorder: Recorder) -> Result:
    """Run and record a single check. `load` loads its tables."""
    with on_error(lambda error: recorder.store([Outcome(with_error(recorder.run.results[0], error))])):
        evaluate([load()], recorder)
    return recorder.end().results[0]


def _with_known_keys(check: Check, faults: Faults[Check]) -> Check:
    if path := check.declared.known_path:
        from ordeq_integrity.store.known_file import read_known

        with faults.of(check):
            return replace(check, known=KnownKeys(read_known(path, check.declared.on)))
    return check


def _judged(checks: Sequence[Check], measured: Measured) -> Evaluation:
    results = {check: with_error(check.unevaluated(), fault) for check, fault in measured.faults.items()}
    results |= {check: judge(found) for check, found in measured.findings.items()}
    return Evaluation({check: results[check] for check in checks}, measured)


def _as_stopped(evaluation: Evaluation) -> Evaluation:
    return replace(evaluation, results={check: stopped(each, None) for check, each in evaluation.results.items()})


def _repaired(evaluation: Evaluation) -> Evaluation:
    if evaluation.stops:
        return evaluation
    faults = Faults[Check]()
    with faults.of(*(check for check in evaluation.results if check.rule.repairs)):
        return replace(evaluation, tables=repaired(evaluation.measured.findings.values()))
    return evaluation.with_faults(faults)


def _with_backlog(checks: Sequence[Check], transaction: BacklogTransaction) -> Evaluation:
    from ordeq_integrity.backlog.transaction import ConflictError

    for _ in range(_MAX_TRIES):
        with suppress(ConflictError):
            return _evaluate_stage(checks, transaction)
    fault = DeclarationError("other runs kept changing the backlog while this one read it; run it again")
    return _judged(checks, Measured(faults=Faults(dict.fromkeys(checks, fault))))


def _evaluate_stage(checks: Sequence[Check], transaction: BacklogTransaction) -> Evaluation:
    from ordeq_integrity.backlog.stage import BacklogStage

    stage = BacklogStage(checks, transaction)
    evaluation = _repaired(_judged(checks, stage.measured))
    if not evaluation.stops:
        evaluation = evaluation.with_faults(stage.add_owed_rows())
    owing = {check: with_debt(check.rule, each, stage.debt_after(check)) for check, each in evaluation.results.items()}
    if not any(result.stops for result in owing.values()):
        evaluation = evaluation.with_faults(stage.prepare())
        if not evaluation.stops:
            moved = {loaded: evaluation.tables.get(child, child) for loaded, child in stage.children.items()}
            return Evaluation(owing, evaluation.measured, {**evaluation.tables, **moved}, stage.owed_keys(goes_on=True))
    stage.record_stop()
    results = {
        check: stopped(each if each.status == "error" else owing[check], stage.debt_before(check))
        for check, each in evaluation.results.items()
    }
    return Evaluation(results, evaluation.measured, {}, stage.owed_keys(goes_on=False))

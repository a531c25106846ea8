"""How a run changes its partition: a failed run adds a failure, and a successful run clears earlier failures."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from hashlib import sha256

from ordeq_integrity.result import Result, as_decimal
from ordeq_integrity.runs import Run, time_in_id
from ordeq_integrity.store.partition_names import in_load_order
from ordeq_integrity.store.partition_table import Failure, Partition
from ordeq_integrity.store.per_check import qualified_name

_LONGEST_ERROR = 1000


def partitions_after(
    run: Run, own: Partition | None, list_others: Callable[[Partition], Iterable[Partition]]
) -> list[Partition]:
    """Return the partitions that a pipeline's run changes.

    `own` is the run's partition, if it has run before. `list_others` lists the partitions in the order of their first
    runs. It may list none if no partition is later than the given one.
    """
    own = own or Partition(name=run.partition, first_run=run.id)
    merged = set(run.saved_outputs).intersection(run.merging_outputs).difference(run.safe_outputs)
    others = [each for each in list_others(own) if each.name] if merged and own.name else []
    return [_own_partition_after(run, own), *_overwritten_by(run, merged, own, others)]


def _own_partition_after(run: Run, partition: Partition) -> Partition:
    failures = _without_repeats([each for each in partition.failures if each.run_id != run.id])
    checks, saved = _evaluated_checks(run), dict.fromkeys(run.saved_outputs, run.id) | partition.saved
    if run.ending == "passed":
        failures = [left for each in failures if (left := _remaining_failure(each, run, checks))]
        partition = replace(partition, passed=sorted({*partition.passed, _pipeline_id(run)}))
    elif run.ending != "refused":
        rows, measure = _largest_child(run)
        own = Failure(
            run_id=run.id,
            ending=run.ending,
            ended_by=run.ended_by,
            error=run.error and run.error[:_LONGEST_ERROR],
            outputs=run.outputs,
            checks=[] if run.outputs else checks,
            rows=rows,
            measure=measure,
            would_repeat_rows=not saved.keys().isdisjoint(run.appending_outputs),
            follows_good_run=_pipeline_id(run) in partition.passed,
        )
        failures = sorted([*failures, own], key=lambda each: each.run_id)
        # An unfinished run may still be refused, so it does not replace an earlier failure.
        failures = failures if run.ending == "unfinished" else _without_repeats(failures)
    has_run = partition.has_run or run.ending not in ("unfinished", "refused")
    appended = sorted(set(run.appending_outputs).intersection(run.saved_outputs).union(partition.appended))
    merges = sorted({*partition.merges, *run.merging_outputs} - {*run.safe_outputs})
    return replace(partition, failures=failures, saved=saved, appended=appended, merges=merges, has_run=has_run)


def _overwritten_by(run: Run, merged: set[str], own: Partition, others: list[Partition]) -> Iterator[Partition]:
    """Yield the later partitions, each with a new failure: the run may have merged old versions over their rows."""
    by_name = {each.name: each for each in others} | {own.name: own}
    ordered = in_load_order(list(by_name))
    for later in (by_name[name] for name in ordered[ordered.index(own.name) + 1 :]):
        if outputs := sorted(merged.intersection(later.saved)):
            failure = Failure(
                run_id=run.id,
                ending="overwritten",
                ended_by=[own.name or ""],
                error=None,
                outputs=outputs,
                checks=[],
                would_repeat_rows=not later.saved.keys().isdisjoint({*run.appending_outputs} - {*run.safe_outputs}),
                follows_good_run=True,
            )
            # Keep the run that first overwrote it, so that the reruns that follow are not reported as new problems.
            marks = (each for each in later.failures if (each.ending, each.outputs) == (failure.ending, outputs))
            failure = replace(next(marks, failure), cleared_after=time_in_id(run.ended_at or run.started_at))
            yield replace(later, failures=_without_repeats([*later.failures, failure]))


def _pipeline_id(run: Run) -> str:
    return sha256(repr(run.outputs or sorted(map(qualified_name, run.checks))).encode()).hexdigest()[:8]


def _largest_child(run: Run) -> tuple[int | None, dict[str, Decimal]]:
    """Return the largest row count and sums of any child. They are not added up, as one may be made from another."""
    counted = [
        (each.measure, *_missing_from(each)) for each in run.results if each.total_child_rows or each.no_rows_because
    ]
    sums = [(name, exact) for name, _, total in counted if name and (exact := as_decimal(total)) is not None]
    return max((rows for _, rows, _ in counted), default=None), dict(sorted(sums, key=lambda each: abs(each[1])))


def _missing_from(result: Result) -> tuple[int, float | Decimal | None]:
    """Return the rows and the sum that a failed run leaves missing. Of stored rows, those are only the orphans."""
    if result.checked_stored_rows:
        return result.orphan_count, result.orphan_measure
    return result.total_child_rows, result.total_measure


def _evaluated_checks(run: Run) -> list[str]:
    """Return the checks that the run evaluated, or all of its checks if it failed before the first one."""
    evaluated = [each for each in run.checks if each.status != "skipped"]
    checks = evaluated if evaluated or run.ending == "passed" else run.checks
    return [qualified_name(each) for each in checks]


def _remaining_failure(failure: Failure, good_run: Run, its_checks: list[str]) -> Failure | None:
    """Return what is left of a failure after a successful run, or None if that run clears it."""
    if good_run.id < max(failure.run_id, failure.cleared_after):
        return failure
    if failure.outputs:
        saved = {*good_run.outputs, *good_run.saved_outputs}
        unsaved = [each for each in failure.outputs if each not in saved]
        return replace(failure, outputs=unsaved) if unsaved else None
    is_same_pipeline = not set(failure.checks).isdisjoint(its_checks) if failure.checks else not its_checks
    return None if is_same_pipeline else failure


def _without_repeats(failures: list[Failure]) -> list[Failure]:
    """Keep only the latest of the failures that have the same ending, outputs and checks."""
    latest = {(each.ending, frozenset(each.outputs), frozenset(each.checks)): each for each in failures}
    return sorted(latest.values(), key=lambda each: each.run_id)

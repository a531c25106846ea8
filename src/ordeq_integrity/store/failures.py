"""How a run changes its partition: a failed run adds a failure, and a successful run clears earlier failures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal
from hashlib import sha256
from typing import Literal

from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result import Result, as_decimal
from ordeq_integrity.runs import Run, RunOutput, time_in_id
from ordeq_integrity.store.partition_table import Failure, PartitionRecord

_LONGEST_ERROR = 1000


def partitions_after(
    run: Run, own: PartitionRecord | None, list_later: Callable[[PartitionRecord], Iterable[PartitionRecord]]
) -> list[PartitionRecord]:
    """Return the partitions that a pipeline's run changes. `own` is the run's partition, if it has run before."""
    own = own or PartitionRecord(name=run.partition, first_run=run.id)
    merged = [each.table for each in run.outputs if each.saved_by and each.may_overwrite_later_partitions]
    outdated = [each.table for each in run.outputs if each.outdates_later_partitions]
    changed = [_own_partition_after(run, own)]
    for later in list_later(own) if own.name and (merged or outdated) else ():
        if tables := [table for table in merged if any(map(table.may_overwrite, later.tables))]:
            changed.append(_marked(later, run, "overwritten", tables))
        elif tables := [table for table in outdated if any(map(table.may_be, later.tables))]:
            changed.append(_marked(later, run, "outdated", tables))
    return changed


def _own_partition_after(run: Run, partition: PartitionRecord) -> PartitionRecord:
    failures = _without_repeats([each for each in partition.failures if each.run_id != run.id])
    checks, outputs = _evaluated_checks(run), _with_saves(partition.outputs, run)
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
            outputs=[each.table for each in run.outputs],
            checks=[] if run.outputs else checks,
            rows=rows,
            measure=measure,
            would_repeat_rows=_appends_to(run.outputs, outputs),
            follows_good_run=_pipeline_id(run) in partition.passed,
        )
        failures = sorted([*failures, own], key=lambda each: each.run_id)
        # An unfinished run may still be refused, so it does not replace an earlier failure.
        failures = failures if run.ending == "unfinished" else _without_repeats(failures)
    has_run = partition.has_run or run.ending not in ("unfinished", "refused")
    return replace(partition, failures=failures, outputs=outputs, has_run=has_run)


def _with_saves(earlier: list[RunOutput], run: Run) -> list[RunOutput]:
    """Add the outputs that the run has begun to save, and its merges. A run with no partition is never rerun."""
    outputs = earlier
    for output in (each for each in run.outputs if run.partition and (each.saved_by or each.mode == "merge")):
        same = [each for each in outputs if output.table.is_same(each.table)]
        # An output with no mode is known to append once a rerun has seen it grow.
        has_appended = output.mode == "unknown" and any(each.mode == "append" for each in same)
        record = RunOutput(
            table=output.table,
            mode="append" if has_appended else output.mode,
            is_safe_to_rerun=output.is_safe_to_rerun,
            saved_by=next((each.saved_by for each in same if each.saved_by), output.saved_by),
        )
        if same != [record]:
            outputs = [*(each for each in outputs if each not in same), record]
    return outputs


def _appends_to(outputs: Iterable[RunOutput], saved: Sequence[RunOutput]) -> bool:
    tables = [each.table for each in saved if each.saved_by]
    return any(each.table.may_be(table) for each in outputs if each.mode == "append" for table in tables)


def _marked(
    later: PartitionRecord, run: Run, ending: Literal["overwritten", "outdated"], tables: list[TableId]
) -> PartitionRecord:
    """Return a later partition with the failure that makes it run again."""
    failure = Failure(
        run_id=run.id,
        ending=ending,
        ended_by=[run.partition or ""],
        error=None,
        outputs=tables,
        checks=[],
        would_repeat_rows=_appends_to((each for each in run.outputs if not each.is_safe_to_rerun), later.outputs),
        follows_good_run=True,
    )
    # Keep the run that first marked it, so that the reruns that follow are not reported as new problems.
    earlier = (each for each in later.failures if _is_repeat(failure, each))
    failure = replace(next(earlier, failure), cleared_after=time_in_id(run.ended_at or run.started_at))
    return replace(later, failures=_without_repeats([*later.failures, failure]))


def _pipeline_id(run: Run) -> str:
    """Return a hash of the run's nodes. It decides only how many rows a later failure is said to leave missing."""
    names = [str(each.table.node) for each in run.outputs] or [each.qualified_name for each in run.checks]
    return sha256(repr(sorted(names)).encode()).hexdigest()[:8]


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
    return [each.qualified_name for each in checks]


def _remaining_failure(failure: Failure, good_run: Run, its_checks: list[str]) -> Failure | None:
    """Return what is left of a failure after a successful run, or None if that run clears it."""
    if good_run.id < max(failure.run_id, failure.cleared_after):
        return failure
    if failure.outputs:
        saved = [each.table for each in good_run.outputs]
        unsaved = [table for table in failure.outputs if not any(each.is_same(table) for each in saved)]
        has_moved = all(any(each.has_taken_over(table) for each in saved) for table in unsaved)
        return replace(failure, outputs=unsaved, is_saved_elsewhere=has_moved) if unsaved else None
    is_same_pipeline = not set(failure.checks).isdisjoint(its_checks) if failure.checks else not its_checks
    return None if is_same_pipeline else failure


def _without_repeats(failures: list[Failure]) -> list[Failure]:
    """Keep only the last of the failures that have the same ending, outputs and checks."""
    kept: list[Failure] = []
    for failure in failures:
        kept = [*(each for each in kept if not _is_repeat(failure, each)), failure]
    return sorted(kept, key=lambda each: each.run_id)


def _is_repeat(failure: Failure, earlier: Failure) -> bool:
    if (failure.ending, set(failure.checks), len(failure.outputs)) != (
        earlier.ending,
        set(earlier.checks),
        len(earlier.outputs),
    ):
        return False
    return all(any(each.is_same(table) for each in failure.outputs) for table in earlier.outputs)

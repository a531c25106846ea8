"""What is known of each partition, and how a run changes that: for its own partition, and for others."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from ordeq_integrity.identity.partition import Partition, position_of, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result, summary
from ordeq_integrity.result.remedies import remedies
from ordeq_integrity.result.run import CountedRows, Run, RunOutput, time_in_id

LossKind = Literal["let through", "accepted", "dropped", "not checked"]

_LONGEST_ERROR = 1000


class Loss(CountedRows, frozen=True, kw_only=True):
    """Rows that are not owed, but that the totals may lack."""

    kind: LossKind
    # The check's, so that a rerun replaces this even if the check was renamed.
    fingerprint: str = ""
    # Tells two losses of the same size apart.
    lost_at: datetime | None = None
    # The child's location and the time of its last change, if both are known.
    child_version: str | None = None


class Failure(Struct, frozen=True, kw_only=True):
    """A run that left its partition's totals incomplete."""

    run_id: str
    # The last three are left by another run, whose partition `ended_by` names. "overwritten": an earlier partition has
    # saved its rows after this one did. "outdated": it has changed the backlog in a way that this one has not seen.
    # "stale": it has delivered late rows to a table that this one had already read.
    ending: Literal["stopped", "crashed", "unfinished", "overwritten", "outdated", "stale"]
    ended_by: list[str]
    error: str | None
    # The outputs that no later run has saved yet. A run without outputs lists its checks, as `module:name`.
    outputs: list[TableId]
    checks: list[str]
    # The rows that each check counted in its child, and that the run did not deliver.
    loaded: list[CountedRows] = []
    # What the checks that stopped it found, and what to do about that, apart from adding missing keys.
    findings: list[str] = []
    remedies: list[str] = []
    # True if a foreign key could not be checked.
    has_errors: bool = False
    # If it is stale: the outputs through which the late rows came, so that jobs that read each other come to an end.
    upstream: list[TableId] = []
    # True if this run or an earlier one may have appended the partition's rows.
    would_repeat_rows: bool = False
    # True if the same pipeline had run the partition successfully before.
    follows_good_run: bool = False
    # A run whose id is lower does not clear it. That matters if the two runs overlapped.
    cleared_after: str = ""
    # True if a later run has succeeded, but saved these outputs in another place. So would a rerun.
    is_saved_elsewhere: bool = False

    @property
    def is_from_earlier_partition(self) -> bool:
        return self.ending in ("overwritten", "outdated")

    @property
    def is_own_run(self) -> bool:
        return self.ending in ("stopped", "crashed", "unfinished")


class PartitionRecord(Struct, frozen=True, kw_only=True):
    # None stands for all runs that named no partition.
    name: Partition | None
    first_run: str
    # The failures that have not been cleared, oldest first.
    failures: list[Failure] = []
    # False until one of its runs has ended without being refused.
    has_run: bool = False
    # A hash of each pipeline that has run it successfully.
    passed: list[str] = []
    # The outputs that its runs have begun to save, and those that they merge into or overwrite.
    outputs: list[RunOutput] = []
    # As of the last successful run of each check.
    losses: list[Loss] = []
    # The children that had rows to check. None until a run has succeeded.
    checked_tables: list[str] | None = None
    # True if a successful run has evaluated a foreign key, even if its child had no rows.
    has_keys: bool = False

    @property
    def position(self) -> str:
        return position_of(self.name, self.first_run)

    @property
    def tables(self) -> list[TableId]:
        """The outputs that may have its rows. A run that is unfinished may have saved without recording that."""
        unfinished = (table for each in self.failures if each.ending == "unfinished" for table in each.outputs)
        return [*(each.table for each in self.outputs if each.saved_by), *unfinished]

    @property
    def merged(self) -> list[TableId]:
        """The outputs in which a rerun may overwrite the rows of later partitions."""
        return [each.table for each in self.outputs if each.may_overwrite_later_partitions]

    @property
    def has_appended(self) -> bool:
        return any(each.mode == "append" for each in self.outputs)

    @property
    def needs_rerun(self) -> bool:
        return any(not each.is_saved_elsewhere for each in self.failures) and not self.would_repeat_rows

    @property
    def would_repeat_rows(self) -> bool:
        return any(failure.would_repeat_rows for failure in self.failures)

    @property
    def is_listed(self) -> bool:
        """False if all of its runs were refused."""
        return self.has_run or bool(self.failures)


def later_in_series(own: PartitionRecord, partitions: Iterable[PartitionRecord]) -> list[PartitionRecord]:
    series, position = series_of(own.name), own.position
    later = (each for each in partitions if each.name and each.name.series == series and each.position > position)
    return sorted(later, key=lambda each: each.position)


def newest_saves(
    partitions: Iterable[PartitionRecord],
) -> dict[tuple[str, str | None], tuple[PartitionRecord, RunOutput]]:
    """Return the last of these partitions to save each table, with its output, by series and location.

    Of the partitions that overwrite one table, only that one must run again after an earlier one has run.
    """
    return {
        (series_of(each.name), output.table.location): (each, output)
        for each in partitions
        for output in each.outputs
        if output.saved_by
    }


def partitions_after(
    run: Run,
    own: PartitionRecord | None,
    list_later: Callable[[PartitionRecord], Iterable[PartitionRecord]],
    list_all: Callable[[], Iterable[PartitionRecord]],
) -> list[PartitionRecord]:
    """Return the partitions that a pipeline's run changes. `own` is the run's partition, if it has run before."""
    own = own or PartitionRecord(name=run.partition, first_run=run.id)
    changed = [_own_partition_after(run, own)]
    if own.name and any(each.saved_by or each.outdates_later_partitions for each in run.outputs):
        changed += _later_partitions_to_rerun(run, list(list_later(own)))
    if own.name and run.ending == "passed" and (completed := _completed_outputs(run, own)):
        same_time = {each.name: each for each in (*list_all(), *changed) if each.name and each.name.covers(own.name)}
        upstream = [table for failure in own.failures if _is_cleared_by(run, failure) for table in failure.upstream]
        changed += _with_stale_readers(run, completed, upstream, list(same_time.values()))
    return list({each.name: each for each in changed}.values())


def _later_partitions_to_rerun(run: Run, partitions: Sequence[PartitionRecord]) -> Iterator[PartitionRecord]:
    """Mark those whose rows the run has saved over, and those that have not seen its changes to the backlog."""
    saved = [each for each in run.outputs if each.saved_by]
    merged = [each.table for each in saved if each.may_overwrite_later_partitions]
    outdated = [each.table for each in run.outputs if each.outdates_later_partitions]
    newest = (output for _, output in newest_saves(partitions).values())
    replaced = [output for output in newest if any(each.replaces(output) for each in saved)]
    for later in partitions:
        overwritten = [table for table in merged if any(map(table.may_overwrite, later.tables))]
        overwritten += [output.table for output in replaced if output in later.outputs]
        if overwritten:
            yield _marked(later, run, "overwritten", overwritten)
        elif tables := [table for table in outdated if any(map(table.may_be, later.tables))]:
            yield _marked(later, run, "outdated", tables)


def _completed_outputs(run: Run, before: PartitionRecord) -> list[TableId]:
    """Return the outputs that the run has given rows that they were known to lack."""
    failed = [table for failure in before.failures if _is_cleared_by(run, failure) for table in failure.outputs]
    failed += [each.table for each in run.outputs if each.has_late_rows and before.has_run]
    if _has_fewer_lost_rows(run, before):
        failed += [each.table for each in run.outputs]
    return [each.table for each in run.outputs if any(map(each.table.is_same, failed))]


def _has_fewer_lost_rows(run: Run, before: PartitionRecord) -> bool:
    """Return True if rows that the partition's earlier run let through, or that were dropped, now have a parent."""
    for result in (each for each in run.results if each.status != "skipped" and not each.checked_stored_rows):
        lost = sum(each.rows for each in before.losses if each.check == result.qualified_name)
        if result.orphan_count + result.pending_count + result.known_count + result.where_null_count < lost:
            return True
    return False


def _is_cleared_by(run: Run, failure: Failure) -> bool:
    return failure.run_id != run.id and _remaining_failure(failure, run, []) != failure


def _with_stale_readers(
    run: Run, completed: list[TableId], upstream: list[TableId], partitions: Sequence[PartitionRecord]
) -> list[PartitionRecord]:
    """Mark the outputs of other jobs that were made from the `completed` ones, and so on downstream."""
    own = [each.table for each in run.outputs]
    current = {each.name: each for each in partitions}
    waiting = [(partition, output) for partition in partitions for output in partition.outputs if output.saved_by]
    marked, changed = set(), completed
    while changed:
        upstream = [*upstream, *changed]
        waiting = [(partition, output) for partition, output in waiting if output.table not in upstream]
        reached = [(partition, output) for partition, output in waiting if _reads_any(output, changed)]
        changed = [output.table for _, output in reached]
        for partition, output in reached:
            if output.table not in own:
                current[partition.name] = _marked(current[partition.name], run, "stale", [output.table], upstream)
                marked.add(partition.name)
    return [current[name] for name in marked]


def _reads_any(output: RunOutput, tables: Sequence[TableId]) -> bool:
    return any(table.is_read_at(source) for table in tables for source in output.sources)


def _own_partition_after(run: Run, partition: PartitionRecord) -> PartitionRecord:
    failures = _without_repeats([each for each in partition.failures if each.run_id != run.id])
    checks, outputs = _evaluated_checks(run), _with_saves(partition.outputs, run)
    if run.ending == "passed":
        failures = [left for each in failures if (left := _remaining_failure(each, run, checks))]
        partition = _with_findings(replace(partition, passed=sorted({*partition.passed, _pipeline_id(run)})), run)
    elif run.ending != "refused":
        failed = [each for each in run.results if each.status == "fail"]
        own = Failure(
            run_id=run.id,
            ending=run.ending,
            ended_by=run.ended_by,
            error=run.error and run.error[:_LONGEST_ERROR],
            outputs=[each.table for each in run.outputs],
            checks=[] if run.outputs else checks,
            loaded=undelivered_rows(run),
            findings=[summary(replace(each, backlog_count=0)) for each in failed],
            has_errors=any(each.status == "error" for each in run.results),
            remedies=list(dict.fromkeys(text for each in failed for text in remedies(each, run, has_keys_listed=True))),
            would_repeat_rows=_appends_to(run.outputs, outputs),
            follows_good_run=_pipeline_id(run) in partition.passed,
        )
        failures = sorted([*failures, own], key=lambda each: each.run_id)
        # An unfinished run may still be refused, so it does not replace an earlier failure.
        failures = failures if run.ending == "unfinished" else _without_repeats(failures)
    has_run = partition.has_run or run.ending not in ("unfinished", "refused")
    return replace(partition, failures=failures, outputs=outputs, has_run=has_run)


def _with_saves(earlier: list[RunOutput], run: Run) -> list[RunOutput]:
    """Add the outputs that the run has begun to save, and those in which its rerun may overwrite later rows.

    A run with no partition is never rerun.
    """
    outputs = earlier
    for output in (
        each for each in run.outputs if run.partition and (each.saved_by or each.mode in ("merge", "overwrite"))
    ):
        same = [each for each in outputs if output.table.is_same(each.table)]
        # An output with no mode is known to append once a rerun has seen it grow.
        has_appended = output.mode == "unknown" and any(each.mode == "append" for each in same)
        record = RunOutput(
            table=output.table,
            mode="append" if has_appended else output.mode,
            is_safe_to_rerun=output.is_safe_to_rerun,
            sources=output.sources,
            saved_by=next((each.saved_by for each in same if each.saved_by), output.saved_by),
        )
        if same != [record]:
            outputs = [*(each for each in outputs if each not in same), record]
    return outputs


def _appends_to(outputs: Iterable[RunOutput], saved: Sequence[RunOutput]) -> bool:
    tables = [each.table for each in saved if each.saved_by]
    return any(each.table.may_be(table) for each in outputs if each.mode == "append" for table in tables)


def _marked(
    later: PartitionRecord,
    run: Run,
    ending: Literal["overwritten", "outdated", "stale"],
    tables: list[TableId],
    upstream: Sequence[TableId] = (),
) -> PartitionRecord:
    """Return a partition with the failure that makes it run again."""
    outputs = [each for each in later.outputs if each.table in tables] if ending == "stale" else run.outputs
    failure = Failure(
        run_id=run.id,
        ending=ending,
        ended_by=[run.partition or ""],
        error=None,
        outputs=tables,
        checks=[],
        would_repeat_rows=_appends_to((each for each in outputs if not each.is_safe_to_rerun), later.outputs),
        follows_good_run=True,
    )
    # Keep the run that first marked it, so that the reruns that follow are not reported as new problems.
    earlier = (each for each in later.failures if _is_repeat(failure, each))
    cleared_after = time_in_id(run.ended_at or run.started_at)
    failure = replace(next(earlier, failure), cleared_after=cleared_after, upstream=list(upstream))
    return replace(later, failures=_without_repeats([*later.failures, failure]))


def _pipeline_id(run: Run) -> str:
    """Return a hash of the run's nodes. It decides only how many rows a later failure is said to leave missing."""
    names = [str(each.table.node) for each in run.outputs] or [each.qualified_name for each in run.checks]
    return sha256(repr(sorted(names)).encode()).hexdigest()[:8]


def undelivered_rows(run: Run) -> list[CountedRows]:
    """Return the rows that each check counted, which a run that does not succeed leaves missing."""
    if stored := [each for each in run.stored_orphans if each.stops and each.rows]:
        # Stored orphans are counted apart, because every run finds the same ones.
        return [each.unsaved or CountedRows(check=each.check, rows=0) for each in stored]
    return [
        CountedRows.of(each, each.total_child_rows, each.total_measure)
        for each in run.results
        if (each.total_child_rows or each.no_rows_because) and not each.checked_stored_rows
    ]


def _with_findings(partition: PartitionRecord, run: Run) -> PartitionRecord:
    """Replace what earlier runs of the same checks found by what this successful run found."""
    results = [each for each in run.results if each.status != "skipped"]
    same_checks = {name for each in results for name in (each.qualified_name, each.fingerprint)}
    kept = [each for each in partition.losses if same_checks.isdisjoint((each.check, each.fingerprint))]
    if run.partition is None and any(each.mode == "append" for each in run.outputs):
        # This was no rerun, so the earlier rows are still lost.
        kept = [each for each in partition.losses if each.lost_at not in {result.checked_at for result in results}]
    tables = set(partition.checked_tables or ()) - {each.child for each in results}
    tables.update(each.child for each in results if each.total_child_rows)
    losses = [*kept, *(loss for each in results if not each.checked_stored_rows for loss in _losses(each))]
    has_keys = partition.has_keys or bool(results)
    return replace(partition, losses=losses, checked_tables=sorted(tables), has_keys=has_keys)


def _losses(result: Result) -> Iterator[Loss]:
    child = result.origins[0] if result.origins else {}
    version = f"{child['location']} {child['modified_at']}" if child.get("modified_at") else None

    def loss(kind: LossKind, rows: int, total: float | Decimal | None) -> Loss:
        return Loss.of(
            result,
            rows,
            total,
            kind=kind,
            fingerprint=result.fingerprint,
            lost_at=result.checked_at,
            child_version=version,
        )

    if result.orphan_count and result.on_orphans in ("fail", "warn"):
        yield loss("let through", result.orphan_count, result.orphan_measure)
    if result.known_count:
        yield loss("accepted", result.known_count, result.known_measure)
    if result.where_null_count:
        yield replace(loss("not checked", result.where_null_count, None), sums={})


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

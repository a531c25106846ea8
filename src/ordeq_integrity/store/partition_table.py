"""The record of each partition, how a run changes it, and the table that stores all of them.

Recently changed partitions are in the run index. The others are in pages: files that never change, each for one range
of names. An entry in the index overrides the same partition's entry in a page.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from hashlib import sha256
from typing import Literal, Self

from ordeq_integrity.identity.partition import Partition, position_of, series_of
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import as_decimal
from ordeq_integrity.result.run import Run, RunOutput, time_in_id
from ordeq_integrity.store.files import STATE, Files, concurrently
from ordeq_integrity.store.folder import DamagedFileError, decode, encode

_MOST_RECENT = 50
_PAGE_SIZE = 500

_LONGEST_ERROR = 1000


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A run that left its partition's totals incomplete."""

    run_id: str
    # The last two are left by a run of an earlier partition, which `ended_by` names. It has merged its rows after this
    # partition did, or it has changed the backlog in a way that this partition has not seen.
    ending: Literal["stopped", "crashed", "unfinished", "overwritten", "outdated"]
    ended_by: list[str]
    error: str | None
    # The outputs that no later run has saved yet. A run without outputs lists its checks, as `module:name`.
    outputs: list[TableId]
    checks: list[str]
    # The number of rows that the run loaded, if it counted them, and the sum of each `measure` column.
    rows: int | None = None
    measure: dict[str, Decimal] = field(default_factory=dict)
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


@dataclass(frozen=True, kw_only=True)
class PartitionRecord:
    # None stands for all runs that named no partition.
    name: Partition | None
    first_run: str
    # The failures that have not been cleared, oldest first.
    failures: list[Failure] = field(default_factory=list)
    # False until one of its runs has ended without being refused.
    has_run: bool = False
    # A hash of each pipeline that has run it successfully.
    passed: list[str] = field(default_factory=list)
    # The outputs that its runs have begun to save, and those that they merge into.
    outputs: list[RunOutput] = field(default_factory=list)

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


@dataclass(frozen=True)
class _PageContent:
    partitions: list[PartitionRecord]


@dataclass(frozen=True, kw_only=True)
class _Page:
    digest: str
    first_name: str
    last_name: str

    @classmethod
    def write(cls, files: Files, partitions: list[PartitionRecord]) -> Self:
        content = encode(_PageContent(partitions))
        page = cls(
            digest=sha256(content).hexdigest()[:20],
            first_name=partitions[0].name or "",
            last_name=partitions[-1].name or "",
        )
        files.write(page.file, content)
        return page

    @property
    def file(self) -> str:
        return f"{STATE}/partitions/{self.digest}.json"

    def read(self, files: Files) -> list[PartitionRecord]:
        if (content := files.read(self.file)) is None:
            raise DamagedFileError(f"{files.locate(self.file)} is missing; restore it from a backup")
        return decode(_PageContent, content, files.locate(self.file)).partitions


@dataclass(frozen=True)
class PartitionTable:
    recent: list[PartitionRecord] = field(default_factory=list)
    # Sorted by name.
    pages: list[_Page] = field(default_factory=list)
    # The pages that were replaced last. A run may still be reading them, so they are deleted at the next replacement.
    replaced: list[_Page] = field(default_factory=list)
    # For each series, the highest position of its partitions.
    newest: dict[str, str] = field(default_factory=dict)

    def later_than(self, files: Files, partition: PartitionRecord) -> list[PartitionRecord]:
        """Return the later partitions of the same series. For the newest, no page is read."""
        if partition.position >= self.newest.get(series_of(partition.name), ""):
            return []
        return later_in_series(partition, self.in_order(files))

    def find(self, files: Files, name: str | None) -> PartitionRecord | None:
        found = [each for each in self.recent if each.name == name]
        if not found and name is not None:
            pages = [page for page in self.pages if page.first_name <= name <= page.last_name]
            found = [each for page in pages for each in page.read(files) if each.name == name]
        return found[0] if found and found[0].is_listed else None

    def in_order(self, files: Files) -> list[PartitionRecord]:
        paged = [each for page in concurrently(lambda page: page.read(files), self.pages) for each in page]
        by_name = {each.name: each for each in (*paged, *self.recent)}
        return sorted((each for each in by_name.values() if each.is_listed), key=lambda each: each.first_run)

    def with_partitions(self, files: Files, *changed: PartitionRecord) -> Self:
        table = self._with_recent_in_pages(files) if len(self.recent) > _MOST_RECENT else self
        names = {each.name for each in changed}
        recent = [*(each for each in table.recent if each.name not in names), *changed]
        newest = dict(self.newest)
        for each in (each for each in changed if each.name):
            series = series_of(each.name)
            newest[series] = max(newest.get(series, ""), each.position)
        return replace(table, recent=recent, newest=newest)

    def _with_recent_in_pages(self, files: Files) -> Self:
        first_names = [page.first_name for page in self.pages]
        changes: dict[int, list[PartitionRecord]] = defaultdict(list)
        for partition in self.recent:
            if partition.name is not None:
                changes[max(bisect_right(first_names, partition.name) - 1, 0)].append(partition)
        pages = [page for position, page in enumerate(self.pages) if position not in changes]
        for position, changed in changes.items():
            before = self.pages[position].read(files) if self.pages else []
            by_name = {each.name or "": each for each in (*before, *changed)}
            merged = [by_name[name] for name in sorted(by_name) if by_name[name].is_listed]
            pages += [_Page.write(files, merged[at : at + _PAGE_SIZE]) for at in range(0, len(merged), _PAGE_SIZE)]
        for page in set(self.replaced) - {*self.pages, *pages}:
            files.delete(page.file)
        return replace(
            self,
            recent=[each for each in self.recent if each.name is None],
            pages=sorted(pages, key=lambda page: page.first_name),
            replaced=[page for page in self.pages if page not in pages],
        )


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

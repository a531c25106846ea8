"""`state/runs.json`, which has what a run must know about earlier ones, and outlasts their folders.

Recently changed partitions are in the run index. The others are in pages: files that never change, each for one range
of names. An entry in the index overrides the same partition's entry in a page.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from hashlib import sha256
from typing import Self

import msgspec
from msgspec import Struct

from ordeq_integrity.identity.partition import Partition, masked, series_of
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.run import Run, StoredOrphans
from ordeq_integrity.store.files import STATE, Files, concurrently
from ordeq_integrity.store.folder import (
    RUN_INDEX_MARKER,
    STORED_CHECKS_MARKER,
    DamagedFileError,
    ResultsFolder,
    StateFile,
    decode,
    encode,
)
from ordeq_integrity.store.legacy.runs import upgraded_index
from ordeq_integrity.store.partition_record import PartitionRecord, later_in_series, partitions_after

_MOST_RECENT = 50
_PAGE_SIZE = 500

RUN_INDEX = f"{STATE}/runs.json"


class _PageContent(Struct, frozen=True):
    partitions: list[PartitionRecord]


class _Page(Struct, frozen=True, kw_only=True):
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


class PartitionTable(Struct, frozen=True):
    recent: list[PartitionRecord] = []
    # Sorted by name.
    pages: list[_Page] = []
    # The pages that were replaced last. A run may still be reading them, so they are deleted at the next replacement.
    replaced: list[_Page] = []
    # For each series, the highest position of its partitions.
    newest: dict[str, str] = {}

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
        paged = [each for page in concurrently(files, lambda page: page.read(files), self.pages) for each in page]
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


class KnownCheck(Struct, frozen=True, kw_only=True):
    """What `status` must know about a check, after its runs have expired."""

    child: str
    parents: str
    has_periods: bool

    @classmethod
    def of(cls, result: Result, partition: Partition | None) -> Self:
        child, parents = (masked(name, partition) for name in (result.child, " or ".join(result.parents)))
        return cls(child=child, parents=parents, has_periods=result.has_periods)


class RunIndex(Struct, frozen=True, kw_only=True):
    # The run that began or ended last. The server's runs do not count.
    latest_run: str | None = None
    # No run in `runs/` is older, so a bucket need not be listed until this run expires.
    oldest_run: str = ""
    # False while `history.db` is still from version 0.1 or 0.2, because its migration failed.
    is_upgraded: bool = True
    # Saves most runs the request for the stored checks.
    may_have_stored_checks: bool = False
    # The other checks need not read their files of missing keys.
    checks_with_missing_keys: list[str] = []
    # By `module:name`, with a star in place of a partition's name.
    checks: dict[str, KnownCheck] = {}
    # The checks that have found orphans, for each series. Two shops may run one check on different tables.
    checks_in_series: dict[str, KnownCheck] = {}
    # The last finding of each check whose stored table has orphans.
    stored_orphans: list[StoredOrphans] = []
    partitions: PartitionTable = msgspec.field(default_factory=PartitionTable)

    def check_named(self, name: str, partition: Partition | None) -> KnownCheck | None:
        return self.checks.get(name) or self.checks.get(masked(name, partition))

    def check_in_series(self, name: str, partition: Partition | None) -> KnownCheck | None:
        return self.checks_in_series.get(_name_in_series(name, partition)) or self.check_named(name, partition)

    def with_run(self, files: Files, run: Run) -> Self:
        """Record a run as it is now. Recording it twice changes nothing."""
        if run.kind == "server":
            return self
        index, table = replace(self.with_results(run), latest_run=run.id), self.partitions
        if run.kind != "pipeline":
            return index
        own = table.find(files, run.partition)
        changed = partitions_after(run, own, partial(table.later_than, files), partial(table.in_order, files))
        return replace(index, partitions=table.with_partitions(files, *changed))

    def with_results(self, run: Run) -> Self:
        """Record the run's checks, and which of them have missing keys or stored orphans."""
        counts = dict.fromkeys(self.checks_with_missing_keys, 1)
        counts |= {
            each.qualified_name: each.missing_key_count for each in run.results if each.missing_key_count is not None
        }
        with_keys = [name for name, count in counts.items() if count]
        checks = {
            masked(each.qualified_name, run.partition): KnownCheck.of(each, run.partition) for each in run.results
        }
        in_series = {
            _name_in_series(each.qualified_name, run.partition): KnownCheck.of(each, run.partition)
            for each in run.results
            if each.reasons
        }
        return replace(
            self,
            checks_with_missing_keys=with_keys,
            checks=self.checks | checks,
            checks_in_series=self.checks_in_series | in_series,
            stored_orphans=self._stored_orphans_after(run),
        )

    def _stored_orphans_after(self, run: Run) -> list[StoredOrphans]:
        # A check that was renamed has found the same rows. Two checks of one run have not, as `where` may differ.
        names = {each.qualified_name for each in run.results}
        checked = {each.relationship for each in run.stored_orphans}
        kept = [
            each
            for each in self.stored_orphans
            if each.check in names or each.relationship not in checked or each.run_id > run.id
        ]
        found = sorted([*kept, *run.stored_orphans], key=lambda each: each.run_id)
        latest = {each.check: each for each in found}
        return [each for each in latest.values() if each.rows]


def _name_in_series(check: str, partition: Partition | None) -> str:
    return f"{masked(check, partition)} {series_of(partition)}"


def index_file(folder: ResultsFolder) -> StateFile[RunIndex | None]:
    advice = "restore it from a backup, or delete it to have it rebuilt from the runs and the history"
    return StateFile(
        folder, RUN_INDEX, RunIndex, lambda: None, advice, version=2, upgrade=partial(upgraded_index, folder.files)
    )


def may_have_stored_checks(folder: ResultsFolder) -> bool:
    """Return whether a check was ever stored. The run index, which a run reads anyway, usually saves a request."""
    index = index_file(folder).read()
    return (index is None or index.may_have_stored_checks) and folder.files.exists(STORED_CHECKS_MARKER)


def read_index(folder: ResultsFolder) -> RunIndex:
    """Return the run index. For a folder that has not been upgraded, it is worked out, and nothing is written."""
    if (index := index_file(folder).read()) and index.is_upgraded:
        return index
    from ordeq_integrity.store.legacy.upgrade import index_before_upgrade

    return index_before_upgrade(folder, index)


def update_index(folder: ResultsFolder, change: Callable[[RunIndex], RunIndex]) -> RunIndex:
    """Change the run index. The folder is upgraded first, if necessary."""
    index: RunIndex
    is_new = False

    def upgrade_and_change(stored: RunIndex | None) -> RunIndex:
        nonlocal index, is_new
        is_new |= stored is None
        index = change(_upgraded(folder, stored))
        return index

    index_file(folder).update(upgrade_and_change)
    if is_new:
        folder.files.write(RUN_INDEX_MARKER, b"")
    folder.is_upgraded = index.is_upgraded
    return index


def upgrade(folder: ResultsFolder) -> None:
    """Upgrade the folder, or raise an error. Call this before changing data that was once in `history.db`."""
    if not folder.is_upgraded:
        from ordeq_integrity.store.legacy.upgrade import move_state_out_of_history

        folder.hide_from_git()
        move_state_out_of_history(folder)
        update_index(folder, lambda index: index)


def _upgraded(folder: ResultsFolder, index: RunIndex | None) -> RunIndex:
    if index and index.is_upgraded:
        return index
    if index is None and set(folder.files.names_in("")) <= {".gitignore", STATE}:
        return RunIndex()
    from ordeq_integrity.store.legacy.upgrade import upgrade_folder

    return upgrade_folder(folder, index)

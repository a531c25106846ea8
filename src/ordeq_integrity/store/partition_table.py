"""All partitions by name, stored so that a run reads and writes only a few of them.

Recently changed partitions are in the run index. The others are in pages: files that never change, each for one range
of names. An entry in the index overrides the same partition's entry in a page.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from decimal import Decimal
from hashlib import sha256
from typing import Literal, Self

from ordeq_integrity.store.decoding import DamagedFileError, decode, encode
from ordeq_integrity.store.files import STATE, Files, concurrently
from ordeq_integrity.store.partition_names import sortable_time

_MOST_RECENT = 50
_PAGE_SIZE = 500


@dataclass(frozen=True, kw_only=True)
class Failure:
    """A run that left its partition's totals incomplete."""

    run_id: str
    # "overwritten" means that an earlier partition, named in `ended_by`, merged its rows after this partition did.
    ending: Literal["stopped", "crashed", "unfinished", "overwritten"]
    ended_by: list[str]
    error: str | None
    # The run's outputs that no later run has saved yet: their names, or their ids if they were overwritten. A run
    # without outputs lists its checks, as `module:name`.
    outputs: list[str]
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


@dataclass(frozen=True, kw_only=True)
class Partition:
    # None stands for all runs that named no partition.
    name: str | None
    first_run: str
    # The failures that have not been cleared, oldest first.
    failures: list[Failure] = field(default_factory=list)
    # False until one of its runs has ended without being refused.
    has_run: bool = False
    # A hash of each pipeline that has run it successfully.
    passed: list[str] = field(default_factory=list)
    # The ids of its outputs, each with the first run that began to save it, and those that a run has appended to.
    saved: dict[str, str] = field(default_factory=dict)
    appended: list[str] = field(default_factory=list)
    # The ids of the outputs that its runs merge into, apart from those that are safe to rerun.
    merges: list[str] = field(default_factory=list)

    @property
    def needs_rerun(self) -> bool:
        """A failed rerun does not count if the partition merges: its rows are there, and a merge can do harm."""
        is_needed = (
            each.ending == "overwritten" or not (each.follows_good_run and self.merges) for each in self.failures
        )
        return any(is_needed) and not self.would_repeat_rows

    @property
    def would_repeat_rows(self) -> bool:
        return any(failure.would_repeat_rows for failure in self.failures)

    @property
    def is_listed(self) -> bool:
        """False if all of its runs were refused."""
        return self.has_run or bool(self.failures)


@dataclass(frozen=True)
class _PageContent:
    partitions: list[Partition]


@dataclass(frozen=True, kw_only=True)
class _Page:
    digest: str
    first_name: str
    last_name: str
    # The highest `first_run` in it.
    newest: str

    @classmethod
    def write(cls, files: Files, partitions: list[Partition]) -> Self:
        content = encode(_PageContent(partitions))
        page = cls(
            digest=sha256(content).hexdigest()[:20],
            first_name=partitions[0].name or "",
            last_name=partitions[-1].name or "",
            newest=max(each.first_run for each in partitions),
        )
        files.write(page.file, content)
        return page

    @property
    def file(self) -> str:
        return f"{STATE}/partitions/{self.digest}.json"

    def read(self, files: Files) -> list[Partition]:
        if (content := files.read(self.file)) is None:
            raise DamagedFileError(f"{files.locate(self.file)} is missing; restore it from a backup")
        return decode(_PageContent, content, files.locate(self.file)).partitions


@dataclass(frozen=True)
class PartitionTable:
    recent: list[Partition] = field(default_factory=list)
    # Sorted by name.
    pages: list[_Page] = field(default_factory=list)
    # The pages that were replaced last. A run may still be reading them, so they are deleted at the next replacement.
    replaced: list[_Page] = field(default_factory=list)
    # The latest date in any partition's name, as `sortable_time` gives it.
    latest_date: str = ""

    @property
    def newest(self) -> str:
        """The id of the first run of the newest named partition."""
        recent = (each.first_run for each in self.recent if each.name is not None and each.is_listed)
        return max([*recent, *(page.newest for page in self.pages)], default="")

    def may_have_later(self, partition: Partition) -> bool:
        """Return False for the newest partition, without reading any page."""
        return partition.first_run < self.newest or sortable_time(partition.name) < self.latest_date

    def find(self, files: Files, name: str | None) -> Partition | None:
        found = [each for each in self.recent if each.name == name]
        if not found and name is not None:
            pages = [page for page in self.pages if page.first_name <= name <= page.last_name]
            found = [each for page in pages for each in page.read(files) if each.name == name]
        return found[0] if found and found[0].is_listed else None

    def in_order(self, files: Files) -> list[Partition]:
        paged = [each for page in concurrently(lambda page: page.read(files), self.pages) for each in page]
        by_name = {each.name: each for each in (*paged, *self.recent)}
        return sorted((each for each in by_name.values() if each.is_listed), key=lambda each: each.first_run)

    def with_partitions(self, files: Files, *changed: Partition) -> Self:
        table = self._with_recent_in_pages(files) if len(self.recent) > _MOST_RECENT else self
        names = {each.name for each in changed}
        recent = [*(each for each in table.recent if each.name not in names), *changed]
        return replace(table, recent=recent, latest_date=max([self.latest_date, *map(sortable_time, names)]))

    def _with_recent_in_pages(self, files: Files) -> Self:
        first_names = [page.first_name for page in self.pages]
        changes: dict[int, list[Partition]] = defaultdict(list)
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

"""The table that stores the record of each partition.

Recently changed partitions are in the run index. The others are in pages: files that never change, each for one range
of names. An entry in the index overrides the same partition's entry in a page.
"""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Self

from ordeq_integrity.identity.partition import series_of
from ordeq_integrity.store.files import STATE, Files, concurrently
from ordeq_integrity.store.folder import DamagedFileError, decode, encode
from ordeq_integrity.store.partition_record import PartitionRecord, later_in_series

_MOST_RECENT = 50
_PAGE_SIZE = 500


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

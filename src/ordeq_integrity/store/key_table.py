"""One table of keys for each check. The history, `missing` and the alerts all read it."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from ordeq_integrity.records import replace
from ordeq_integrity.store.files import concurrently
from ordeq_integrity.store.folder import KEYS, ResultsFolder, StateFile, check_file
from ordeq_integrity.store.legacy.state_files import upgraded_keys
from ordeq_integrity.store.legacy.upgrade import read_state
from ordeq_integrity.text import as_decimal, qualified_name

# The rows are in the backlog, or they stopped a run, or they are in a stored table, or the latest run let them through.
KeyOrigin = Literal["backlog", "stopped", "stored", "latest"]

_COLUMNS = ("keys", "rows", "amounts", "since", "listed_at")
_ADVICE = "restore it, or delete it to start that check's keys again"
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)


_Times = tuple[datetime, datetime, datetime | None, datetime | None]


class KeyGroup(Struct, frozen=True):
    """Keys that have the same times. Each key is a JSON list."""

    first_seen: datetime
    last_seen: datetime
    resolved_at: datetime | None
    gone_at: datetime | None
    keys: list[str]

    @property
    def times(self) -> _Times:
        return self.first_seen, self.last_seen, self.resolved_at, self.gone_at

    @property
    def closed_at(self) -> datetime | None:
        return self.resolved_at or self.gone_at


class KeyHistory(Struct, frozen=True, kw_only=True):
    """When each orphan key was first and last seen, and when it was resolved or gone."""

    # The check's `on` and `parent_on`. If these change, the history of its keys starts again.
    columns: list[list[str]] | None
    is_capped: bool
    groups: list[KeyGroup]

    def open_keys(self) -> set[str]:
        return set[str]().union(*(group.keys for group in self.groups if not group.closed_at))

    def unresolved_keys(self) -> set[str]:
        """Return the keys whose parent has not arrived: the open keys and the gone ones."""
        return set[str]().union(*(group.keys for group in self.groups if not group.resolved_at))

    def with_seen(self, keys: list[str], now: datetime) -> Self:
        """Record that these keys are orphans now."""
        known = set[str]().union(*(group.keys for group in self.groups))
        record = self.with_times(set(keys), last_seen=now, resolved_at=None, gone_at=None)
        new = KeyGroup(now, now, None, None, [key for key in keys if key not in known])
        return record._with_groups([*record.groups, new])

    def with_times(self, keys: Set[str], **times: Any) -> Self:
        touched = [group for group in self.groups if not keys.isdisjoint(group.keys)]
        changed = [replace(group, keys=[key for key in group.keys if key in keys], **times) for group in touched]
        return self._with_groups([*self.without(keys).groups, *changed]) if touched else self

    def without(self, keys: Set[str]) -> Self:
        if not keys:
            return self
        return self._with_groups(
            [replace(group, keys=[key for key in group.keys if key not in keys]) for group in self.groups]
        )

    def with_closed_limit(self, limit: int) -> Self:
        """Keep only this many resolved or gone keys: those that were closed last."""
        closed = sorted(
            (each for each in self.groups if each.closed_at), key=lambda each: each.closed_at or each.last_seen
        )
        oldest_first = [key for group in closed for key in group.keys]
        return self.without(set(oldest_first[:-limit]))

    def _with_groups(self, groups: list[KeyGroup]) -> Self:
        merged = defaultdict[_Times, list[str]](list)
        for group in groups:
            merged[group.times] += group.keys
        return replace(self, groups=[KeyGroup(*times, keys) for times, keys in merged.items() if keys])


class KeyRows(NamedTuple):
    key: str
    rows: int
    amount: Decimal | None
    since: datetime
    listed_at: int


class PartitionKeys(Struct, frozen=True, kw_only=True):
    """The missing keys of one partition. They are stored as columns, because an object for each key is too slow."""

    partition: str | None
    origin: KeyOrigin
    # False if there were too many rows to list all their keys, or if the history is off or was pruned.
    is_whole: bool
    # Each key is a JSON list.
    keys: list[str]
    rows: list[int]
    # Decimals are stored as text.
    amounts: list[int | float | str | None]
    # Microseconds since 1970.
    since: list[int]
    # The table's `revision` when the key was added. The alerts tell new keys by it.
    listed_at: list[int]

    def __post_init__(self) -> None:
        if not len(self.keys) == len(self.rows) == len(self.amounts) == len(self.since) == len(self.listed_at):
            raise ValueError("its columns differ in length")
        try:
            sum(map(float, filter(None, self.amounts)))
        except ValueError:
            raise ValueError("an amount is not a number") from None

    def key_rows(self) -> Iterator[KeyRows]:
        for key, rows, amount, since, listed_at in zip(*(getattr(self, name) for name in _COLUMNS), strict=True):
            total = as_decimal(Decimal(amount) if isinstance(amount, str) else amount)
            yield KeyRows(key, rows, total, _EPOCH + since * _MICROSECOND, listed_at)

    def filter(self, keep: Iterable[bool]) -> Self:
        if all(mask := list(keep)):
            return self
        columns = {name: list(compress(getattr(self, name), mask)) for name in _COLUMNS}
        return replace(self, **columns)  # type: ignore[arg-type]


class KeyTable(Struct, frozen=True, kw_only=True):
    name: str
    # Empty if the check has no module. None if that is not known: the table then goes to the first module that asks.
    module: str | None
    # None until a run with the history has evaluated the check.
    history: KeyHistory | None = None
    # The keys that the parent lacks, for the columns `on`.
    on: list[str] = []
    missing: list[PartitionKeys] = []
    # It rises whenever missing keys are added. It is a time, so that it also rises if the file is deleted.
    revision: int = 0

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.module, self.name)

    def keys_from(self, *origins: KeyOrigin) -> set[str]:
        return set[str]().union(*(group.keys for group in self.missing if group.origin in origins))

    def after_run(
        self,
        partition: str | None,
        found: Sequence[PartitionKeys],
        owing_partitions: Collection[str | None],
        arrived: Collection[str],
    ) -> Self:
        """Return the table after a run of `partition`, which also listed the backlog of `owing_partitions`."""

        def is_outdated(group: PartitionKeys) -> bool:
            if group.origin == "backlog":
                return group.partition in owing_partitions
            if group.origin == "stored":
                return any(each.origin == "stored" for each in found)
            return group.origin == "latest" or group.partition == partition

        revision = max(self.revision + 1, microseconds(datetime.now(UTC)))
        new = self._with_earlier_times(found, revision)
        has_new_keys = any(revision in group.listed_at for group in new)
        kept = [
            group.filter(key not in arrived for key in group.keys) for group in self.missing if not is_outdated(group)
        ]
        missing = [group for group in (*kept, *new) if group.keys or not group.is_whole]
        return replace(self, missing=missing, revision=revision if has_new_keys else self.revision)

    def _with_earlier_times(self, found: Sequence[PartitionKeys], revision: int) -> list[PartitionKeys]:
        """A key that was already missing keeps its times. The others are listed at `revision`."""
        stored = {(group.partition, group.origin): group for group in self.missing}

        def stored_alike(group: PartitionKeys) -> PartitionKeys | None:
            earlier = stored.get((group.partition, group.origin))
            return earlier if earlier and earlier.keys == group.keys else None

        # Most runs list the same backlog again, and its keys need not be looked up one by one.
        changed = {key for group in found if not stored_alike(group) for key in group.keys}
        since: dict[str, int] = {}
        listed_at: dict[str, int] = {}
        for group in (group for group in self.missing if not changed.isdisjoint(group.keys)):
            since.update(zip(group.keys, group.since, strict=True))
            listed_at.update(zip(group.keys, group.listed_at, strict=True))

        def with_times(group: PartitionKeys) -> PartitionKeys:
            if earlier := stored_alike(group):
                return replace(group, since=list(map(min, group.since, earlier.since)), listed_at=earlier.listed_at)
            return replace(
                group,
                since=list(map(min, group.since, map(since.get, group.keys, group.since))),
                listed_at=[listed_at.get(key, revision) for key in group.keys],
            )

        return list(map(with_times, found))


class _Tables(Struct, frozen=True):
    """The content of one file: the tables of the checks with one name, one for each module."""

    checks: list[KeyTable]

    def of(self, module: str | None) -> KeyTable | None:
        by_module = {table.module: table for table in self.checks}
        return by_module.get(module or "") or by_module.get(None)


def read_keys(folder: ResultsFolder, name: str, module: str | None) -> KeyTable | None:
    return _file(folder, check_file(KEYS, name)).read().of(module)


def find_keys(folder: ResultsFolder, name: str) -> list[KeyTable]:
    """Return the tables that match a name that the user gave: a check's name, or `module:name`."""
    files = {check_file(KEYS, each) for each in (name, name.split(":", 1)[-1])}
    tables = (table for file in files for table in read_state(_file(folder, file)).checks)
    return [table for table in tables if name in (table.name, table.qualified_name)]


def update_keys(
    folder: ResultsFolder, name: str, module: str | None, change: Callable[[KeyTable], KeyTable]
) -> KeyTable:
    """Change one check's table atomically, and return the new table."""

    def change_file(tables: _Tables) -> _Tables:
        before = tables.of(module)
        changed = change(replace(before, module=module or "") if before else KeyTable(name=name, module=module or ""))
        others = [each for each in tables.checks if each is not before]
        return _Tables(sorted([*others, changed], key=lambda each: each.qualified_name))

    table = _file(folder, check_file(KEYS, name)).update(change_file).of(module)
    assert table
    return table


def _file(folder: ResultsFolder, name: str) -> StateFile[_Tables]:
    upgrade = partial(upgraded_keys, folder.files, name)
    return StateFile(folder, name, _Tables, lambda: _Tables([]), _ADVICE, version=2, upgrade=upgrade)


def microseconds(time: datetime) -> int:
    return (time - _EPOCH) // _MICROSECOND


def forget_owed_key(
    folder: ResultsFolder, name: str, module: str | None, partition: str | None, key: Sequence[str]
) -> None:
    """Remove a key, given as text, from the backlog's keys of one partition. None stands for all partitions."""

    def without_key(group: PartitionKeys) -> PartitionKeys:
        if group.origin != "backlog" or partition not in (None, group.partition):
            return group
        return group.filter([*map(str, json.loads(each))] != [*key] for each in group.keys)

    update_keys(folder, name, module, lambda table: replace(table, missing=list(map(without_key, table.missing))))


def prune_keys(folder: ResultsFolder, cutoff: datetime, emptied: Collection[tuple[object, ...]]) -> None:
    """Delete the keys from before `cutoff`, except those that the backlog holds anyway.

    `emptied` has the name and module of each check that has no results left. Its history starts again.
    """
    oldest = microseconds(cutoff)

    def pruned_group(group: PartitionKeys) -> PartitionKeys:
        kept = group.filter(group.origin == "backlog" or since >= oldest for since in group.since)
        return replace(kept, is_whole=group.is_whole and kept.keys == group.keys)

    def pruned(table: KeyTable) -> KeyTable:
        history = None if (table.name, table.module) in emptied else table.history
        if history:
            history = replace(history, groups=[group for group in history.groups if group.last_seen >= cutoff])
        return replace(table, history=history, missing=list(map(pruned_group, table.missing)))

    def prune_file(name: str) -> None:
        _file(folder, name).update(lambda tables: _Tables(list(map(pruned, tables.checks))))

    concurrently(
        folder.files, prune_file, [f"{KEYS}/{name}" for name in folder.files.names_in(KEYS) if name.endswith(".json")]
    )

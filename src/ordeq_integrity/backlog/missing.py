"""Lists the keys that a check's parent lacks."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.backlog.ledger_file import read_ledger
from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result.fields import Key
from ordeq_integrity.store.folder import OutputDir, ResultsFolder
from ordeq_integrity.store.key_table import KeyRows, KeyTable, PartitionKeys, find_keys
from ordeq_integrity.store.run_index import read_index
from ordeq_integrity.text import in_one_format, shown


@dataclass(frozen=True)
class MissingKey:
    key: Key
    rows: int
    measure: Decimal | None
    since: datetime
    # Rises with each key that is added to the list.
    listed_at: int = field(default=0, repr=False, compare=False)


@dataclass(frozen=True)
class MissingKeys(Sequence[MissingKey]):
    """A list of keys, largest first."""

    columns: list[str]
    keys: list[MissingKey]
    # False if more keys are missing than were recorded.
    is_whole: bool

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> Any:
        return self.keys[index]


def missing(name: str, output_dir: OutputDir = None) -> MissingKeys:
    """List the keys that a check's parent lacks: those of owed and stored rows, stopped partitions and the latest run.

    >>> [(each.key, each.rows) for each in missing("orders_product")]
    [({'product_id': 'P9'}, 2)]
    """
    return MissingKeyLists(ResultsFolder(output_dir)).of(name)


class MissingKeyLists:
    """Reads the ledger and the run index once, for any number of checks."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder, self._ledger, index = folder, read_ledger(folder) or Ledger(), read_index(folder)
        self.checks = index.checks_with_missing_keys
        self._failed = {each.name for each in index.partitions.in_order(folder.files) if each.failures}
        self._with_stored_orphans = {each.check for each in index.stored_orphans}
        entries = (entry for table in self._ledger.tables for entry in table.entries if entry.is_open)
        self._owing = {(cause.check, entry.owed_by) for entry in entries for cause in entry.causes}

    def of(self, name: str) -> MissingKeys:
        """List a check's missing keys. `name` is the check's name, or `module:name`."""
        check = _table_of(self._folder, self._ledger, name)
        return _listed(check.on, [group for group in check.missing if self._is_current(check, group)])

    def _is_current(self, check: KeyTable, group: PartitionKeys) -> bool:
        if group.origin == "backlog":
            return (check.name, group.partition) in self._owing
        is_still_stored = group.origin == "stored" and check.qualified_name in self._with_stored_orphans
        return group.origin == "latest" or group.partition in self._failed or is_still_stored


def _listed(columns: list[str], groups: Sequence[PartitionKeys]) -> MissingKeys:
    by_key = list(_by_key(groups))
    sums = in_one_format(added_up(each.amount for each in counts) for counts in by_key)
    keys = [
        MissingKey(
            dict(zip(columns, json.loads(counts[0].key), strict=True)),
            sum(each.rows for each in counts),
            total,
            min(each.since for each in counts),
            min(each.listed_at for each in counts),
        )
        for counts, total in zip(by_key, sums, strict=True)
    ]
    keys.sort(key=lambda each: (-abs(each.measure or Decimal(0)), -each.rows, repr(each.key)))
    return MissingKeys(columns, keys, all(group.is_whole for group in groups))


def _by_key(groups: Iterable[PartitionKeys]) -> Iterator[list[KeyRows]]:
    """Return each key's counts, one for each partition.

    A partition that owes rows, and whose rerun was stopped, lists the same rows twice. The larger count is used.
    """
    # Compare keys as text, because a CSV file's 7 can be a number on one day and text on another.
    found: dict[tuple[str, ...], dict[str | None, KeyRows]] = {}
    for group in sorted(groups, key=lambda group: group.origin == "latest"):
        for each in group.key_rows():
            by_partition = found.setdefault(tuple(map(str, json.loads(each.key))), {})
            # `check --checks` without a partition may see the same rows that a partition loaded.
            is_unnamed = group.origin == "latest" and group.partition is None
            name = next(iter(by_partition), None) if is_unnamed else group.partition
            # Stored rows belong to no partition.
            name = "" if group.origin == "stored" else name
            by_partition[name] = max(each, by_partition.get(name, each), key=lambda key: key.rows)
    return (list(by_partition.values()) for by_partition in found.values())


def _table_of(folder: ResultsFolder, ledger: Ledger, name: str) -> KeyTable:
    found = [table for table in find_keys(folder, name) if table.on]
    if len(found) > 1:
        names = ", ".join(sorted(each.qualified_name for each in found))
        raise DeclarationError(f"several checks are named {shown(name)}; give one of {names}")
    if found:
        return found[0]
    from ordeq_integrity.backlog.unlisted_keys import keys_without_a_list

    return keys_without_a_list(folder, ledger, name)

"""Updates each check's table of keys during a run, and tells which keys are new, still open, resolved or gone."""

from __future__ import annotations

import json
import logging
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import TYPE_CHECKING

import polars as pl
from msgspec import Struct

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.errors import ignoring_errors, on_error
from ordeq_integrity.measure.key_counts import MOST_KEYS_KEPT, ROWS
from ordeq_integrity.measure.missing_keys import encode_keys, keys_as_json, missing_today
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.result.fields import SAMPLE_SIZE, Key
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.key_table import (
    KeyHistory,
    KeyOrigin,
    KeyTable,
    PartitionKeys,
    microseconds,
    read_keys,
    update_keys,
)
from ordeq_integrity.text import cause_of

if TYPE_CHECKING:
    from ordeq_integrity.measure.findings import Findings


logger = logging.getLogger("ordeq_integrity")


class OwedKeys(Struct, frozen=True):
    """The missing keys of one partition's owed rows. They are sorted, so that an unchanged list is not written."""

    keys: pl.DataFrame
    since: datetime
    is_whole: bool

    def to_stored(self, partition: str | None, origin: KeyOrigin) -> PartitionKeys:
        keys, rows, amounts = self.keys.get_columns()
        return PartitionKeys(
            partition=partition,
            origin=origin,
            is_whole=self.is_whole,
            keys=keys.to_list(),
            rows=rows.to_list(),
            amounts=(amounts.cast(pl.String) if amounts.dtype.is_decimal() else amounts).to_list(),
            since=[microseconds(self.since)] * len(keys),
            listed_at=[0] * len(keys),
        )


class KeyWriter:
    """The keys only inform, so an error here never changes a check's status."""

    def __init__(
        self,
        folder: ResultsFolder,
        checks_with_missing_keys: Collection[str],
        *,
        keeps_history: bool,
        lists_missing: bool,
    ) -> None:
        self._folder, self._with_missing_keys = folder, checks_with_missing_keys
        # Without the history, only the backlog's keys are stored.
        self._keeps_history, self._lists_missing = keeps_history, lists_missing
        # By check name, the table as it was before the check was evaluated.
        self._before: dict[str, KeyTable] = {}

    def keys_to_look_for(self, check: Declaration) -> list[str]:
        """Return the earlier orphan keys whose parent had not arrived, so that this run can see whether it has."""
        table = None
        if self._keeps_history or check.qualified_name in self._with_missing_keys:
            with ignoring_errors():
                table = read_keys(self._folder, check.name, check.module)
        if table is None:
            return []
        self._before[check.name] = table
        keys = table.keys_from("stopped", "stored") if table.on == check.on else set()
        if self._keeps_history and table.history and table.history.columns == _columns(check):
            keys |= table.history.unresolved_keys()
        return list(keys)

    def update(
        self, result: Result, findings: Findings, owed: Mapping[str | None, OwedKeys], origin: KeyOrigin
    ) -> Result:
        """Record the check's keys. Return the result with their counts, and their changes since the last run."""

        def warn(error: Exception) -> None:
            logger.warning("The keys of %s were not recorded, and are not compared: %s", result.name, cause_of(error))

        with on_error(warn):
            return self._update(result, findings, owed, origin)
        return result

    def _update(
        self, result: Result, findings: Findings, owed: Mapping[str | None, OwedKeys], origin: KeyOrigin
    ) -> Result:
        has_keys = bool(findings.reasons or owed or result.qualified_name in self._with_missing_keys)
        missing = self._missing(result, findings, owed, origin) if has_keys and self._lists_missing else None
        followed = findings.followed_keys
        orphans = keys_as_json(followed.commonest.drop(ROWS)).to_list() if followed.distinct else []
        counted = result = replace(result, missing_key_count=0) if self._lists_missing else result

        def change(table: KeyTable) -> KeyTable:
            nonlocal counted
            counted, waited_for = result, set[str]()
            if missing is not None:
                table = table if table.on == result.on else replace(table, on=list(result.on), missing=[])
                table = table.after_run(result.partition, missing, owed.keys(), findings.arrived)
                # A partition that is stored without keys has at least one key that could not be listed.
                count = len(table.keys_from("backlog", "stopped", "stored", "latest")) or len(table.missing)
                counted = replace(result, missing_key_count=count)
                waited_for = table.keys_from("backlog", "stopped", "stored")
            if self._keeps_history:
                counted, history = _compare_keys(table.history, counted, orphans, findings, waited_for)
                table = replace(table, history=history)
            return table

        # Most checks find no orphans and change nothing, so they need no further request.
        before = self._before.get(result.name)
        is_unchanged = not has_keys and before is not None and change(before) == before
        if not is_unchanged and (self._keeps_history or missing is not None):
            update_keys(self._folder, result.name, result.module, change)
        return counted

    def _missing(
        self, result: Result, findings: Findings, owed: Mapping[str | None, OwedKeys], origin: KeyOrigin
    ) -> list[PartitionKeys]:
        found = [each.to_stored(partition, "backlog") for partition, each in owed.items()]
        # After a repair, this run's orphans are in the backlog, unless newer versions have replaced them.
        if origin != "latest" or not (findings.match.rule.repairs and result.partition in owed):
            keys, is_whole = missing_today(findings)
            if not self._keeps_history:
                keys, is_whole = keys.clear(), keys.is_empty()
            today = OwedKeys(keys.sort(pl.first()), result.checked_at, is_whole)
            found.append(today.to_stored(result.partition, origin))
        return found


def _columns(result: Declaration) -> list[list[str]]:
    return [list(result.on), list(result.parent_on)]


def _compare_keys(
    before: KeyHistory | None, result: Result, keys: list[str], findings: Findings, waited_for: set[str]
) -> tuple[Result, KeyHistory]:
    """Compare this run's orphan `keys` with the record. Return the result with the changes, and the new record."""
    now, is_capped = result.checked_at, findings.followed_keys.distinct > len(keys)
    result = replace(result, keys_capped=is_capped)
    record = KeyHistory(columns=_columns(result), is_capped=is_capped, groups=[])
    if before is None or before.columns != record.columns:
        return result, record.with_seen(keys, now)

    open_before = before.open_keys()
    new = [key for key in keys if key not in open_before]
    resolved = before.unresolved_keys().intersection(findings.arrived).difference(keys)
    waiting = set() if is_capped else open_before.intersection(waited_for).difference(keys, resolved)
    gone = open_before.difference(keys, resolved, waiting)

    record = replace(record, groups=before.groups).with_seen(keys, now)
    record = record.with_times(resolved, resolved_at=now, gone_at=None)
    result = replace(
        result,
        open_keys=len(keys) - len(new) + len(waiting),
        resolved_keys=len(resolved),
        resolved_sample=_sample(result, sorted(resolved)),
    )
    # A key that is not in a capped list may only be rare, so it cannot be called new or gone.
    if not before.is_capped:
        sampled = encode_keys([tuple(key.values()) for key in result.orphan_sample])
        is_new = [key not in open_before for key in sampled]
        result = replace(result, new_keys=len(new), new_sample=_sample(result, new), orphan_sample_is_new=is_new)
    if is_capped:
        record = record.without(gone)
    else:
        record = record.with_times(gone, gone_at=now)
        result = replace(result, gone_keys=len(gone), gone_sample=_sample(result, sorted(gone)))
    return result, record.with_closed_limit(MOST_KEYS_KEPT)


def _sample(result: Result, keys: list[str]) -> list[Key]:
    return [dict(zip(result.on, json.loads(key), strict=True)) for key in keys[:SAMPLE_SIZE]]

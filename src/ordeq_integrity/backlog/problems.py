"""Says why a partition is not complete, which keys it waits for, and what will help."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from ordeq_integrity.backlog.ledger import Ledger
from ordeq_integrity.backlog.summary import Owed, owed_by_partition, partitions_to_rerun
from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.records import replace
from ordeq_integrity.result.backlog import next_step
from ordeq_integrity.result.fields import Key
from ordeq_integrity.result.run import StoredOrphans
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.key_table import KeyTable, PartitionKeys, find_keys
from ordeq_integrity.store.partition_record import Failure, PartitionRecord
from ordeq_integrity.store.run_index import KnownCheck, RunIndex
from ordeq_integrity.text import MOST_LISTED, as_sentence, command_line, counted, some

_UNKNOWN_CHECK = KnownCheck(child="the child", parents="the parent", has_periods=False)


@dataclass(frozen=True, kw_only=True)
class Problem:
    # It quotes no data, so an alert can have it.
    cause: str
    # The first few of the keys that it waits for, and how many there are.
    keys: list[Key] = field(default_factory=list)
    key_count: int = 0
    # It does not name the partition, so that partitions with the same step can be shown together.
    next_step: str
    command: str | None = None


class _Keys(Struct, frozen=True):
    table: KeyTable
    group: PartitionKeys


class Advisor:
    """Advises from the state of the results folder, because a stored result may be out of date."""

    def __init__(
        self, folder: ResultsFolder, index: RunIndex, ledger: Ledger, records: Sequence[PartitionRecord]
    ) -> None:
        self._folder, self._index = folder, index
        self.owed = [each for table in ledger.tables for each in owed_by_partition(table)]
        self.reruns = partitions_to_rerun(records, self.owed, None)
        self._ready = set(self.reruns)
        self._owed = defaultdict[str | None, list[Owed]](list)
        for each in self.owed:
            self._owed[each.partition].append(each)
        # For each partition, the later ones that have taken its rows for replay, but have not succeeded yet.
        self._targets = defaultdict[str | None, set[str]](set)
        for entry in (entry for table in ledger.tables for entry in table.entries):
            if entry.state == "claimed" and entry.target:
                self._targets[entry.partition].add(entry.target)
        self._keys = defaultdict[str | None, list[_Keys]](list)
        for table in _key_tables(folder, index.checks_with_missing_keys):
            for group in table.missing:
                self._keys[None if group.origin == "stored" else group.partition].append(_Keys(table, group))

    def is_ready(self, partition: str | None) -> bool:
        return partition in self._ready

    def problems_of(self, record: PartitionRecord, failure: Failure | None, *, lacks_rows: bool) -> list[Problem]:
        problems = [self._after_failure(record, failure)] if failure else []
        if targets := self._targets.get(record.name):
            names = ", ".join(sorted(targets))
            problems.append(Problem(cause=f"its late rows wait for {names}", next_step=f"{names} must succeed first."))
        # After a failure, the rerun decides again which rows are owed.
        for owed in self._owed.get(record.name, ()) if lacks_rows and not (failure and failure.is_own_run) else ():
            problems += self._of_owed_rows(owed)
        return problems

    def problem_of_stored_rows(self, orphans: StoredOrphans) -> Problem:
        lists = [
            each
            for each in self._keys[None]
            if (each.table.qualified_name, each.group.origin) == (orphans.check, "stored")
        ]
        check = self._known(orphans.check, None)
        clear = self._command("status", "--clear", "--partition", "")
        problem = Problem(
            cause=f"{counted(orphans.rows, 'stored row')} without a parent ({orphans.check.partition(':')[2]})",
            next_step=(
                f"Bring the keys back to {check.parents}, or change the rows. The next run checks them again. "
                f"If the check is gone, or has on_delete='ignore', use: {clear}"
            ),
        )
        return self._waiting_for(problem, lists)

    def _after_failure(self, record: PartitionRecord, failure: Failure) -> Problem:
        lists = [
            each for each in self._keys[record.name] if each.group.origin == "stopped" and failure.ending == "stopped"
        ]
        problem = Problem(cause=_cause_of(failure), next_step="")
        clear = self._command("status", "--clear", "--partition", record.name or "")
        if record.would_repeat_rows:
            step = (
                "A rerun is not safe: a run may already have appended its rows. Delete the rows that it wrote, and use "
                "--safe-to-rerun. Or correct its outputs yourself, and then clear this failure."
            )
            return replace(self._waiting_for(problem, lists), next_step=step, command=clear)
        if failure.is_saved_elsewhere:
            return replace(problem, next_step="If the outputs have moved for good, clear this failure.", command=clear)
        steps = [*(self._add_keys(each.table.qualified_name, record.name) for each in lists), *failure.remedies]
        first = "; ".join(dict.fromkeys(steps)) or self._first_step(failure)
        again = "run the partition again" if record.name else "run the pipeline again"
        step = f"{first}. Then {again}" if first else f"no key is known to be missing now: {again}"
        return self._waiting_for(replace(problem, next_step=as_sentence(step)), lists)

    def _first_step(self, failure: Failure) -> str | None:
        if failure.has_errors:
            return "fix the error, which `inspect --partition` shows"
        if failure.ending == "stopped" and failure.findings:
            has_stored_orphans = any(
                each.stops and each.check.partition(":")[2] in failure.ended_by for each in self._index.stored_orphans
            )
            return "settle the orphans in the stored rows" if has_stored_orphans else None
        steps = {
            "unfinished": "make sure that it is no longer running",
            "overwritten": "run any earlier partitions first",
            "outdated": "run any earlier partitions first",
            "stale": "run the jobs that it reads from first, if they are listed too",
        }
        return steps.get(failure.ending, "fix the error")

    def _of_owed_rows(self, owed: Owed) -> Iterator[Problem]:
        item, check = owed.item, self._known(owed.qualified_name, owed.partition)
        if nulls := owed.null_key_rows:
            partition = ["--partition", owed.partition] if owed.partition else []
            drop = self._command("backlog", "--drop", *partition, check=owed.name)
            step = f"No parent can arrive for them. Fill in the keys in {check.child}, and load those rows again."
            is_all = nulls == item["rows"]
            yield Problem(
                cause=f"{counted(nulls, 'row')} with a null key ({owed.name})",
                next_step=f"{step} Or drop them." if is_all else step,
                command=drop if is_all else None,
            )
        if not item["ended_well"]:
            step = next_step(owed.name, item, self._folder.as_option) or ""
            yield Problem(
                cause=f"{counted(item['rows'], 'row')} of a run that has not succeeded", next_step=as_sentence(step)
            )
            return
        if ready := item["ready_rows"]:
            yield Problem(
                cause=f"{counted(ready, 'row')} whose parent has arrived ({owed.name})", next_step=self._deliver(owed)
            )
        if waiting := max(item["rows"] - ready - nulls, 0):
            yield self._of_waiting_rows(owed, check, waiting)

    def _deliver(self, owed: Owed) -> str:
        if owed.item["will_replay"]:
            return "The next new partition of its series replays them."
        if self.is_ready(owed.partition) and not owed.item["obstacle"]:
            return "Run the partition again."
        return as_sentence(next_step(owed.name, owed.item | {"overdue_rows": 0}, self._folder.as_option) or "")

    def _of_waiting_rows(self, owed: Owed, check: KnownCheck, rows: int) -> Problem:
        if owed.item["follows_parent"]:
            return Problem(
                cause=f"{counted(rows, 'row')} whose parent was set aside ({owed.name})",
                next_step=f"Settle the rows of {check.parents} first. These follow them.",
            )
        lists = [
            each
            for each in self._keys[owed.partition]
            if (each.table.qualified_name, each.group.origin) == (owed.qualified_name, "backlog")
        ]
        lack = "without a parent that is valid at that time" if check.has_periods else "without a parent"
        add = self._add_keys(owed.qualified_name, owed.partition)
        step = f"{add}. The next run finds them, and says how to deliver the rows"
        problem = Problem(cause=f"{counted(rows, 'row')} {lack} ({owed.name})", next_step=as_sentence(step))
        return self._waiting_for(problem, lists)

    def _add_keys(self, check: str, partition: Partition | None) -> str:
        known = self._known(check, partition)
        return f"add the missing {'periods' if known.has_periods else 'keys'} to {known.parents}"

    def _waiting_for(self, problem: Problem, lists: Sequence[_Keys]) -> Problem:
        if not lists:
            return problem
        keys = [
            dict(zip(each.table.on, json.loads(key), strict=True))
            for each in lists
            for key in each.group.keys[:MOST_LISTED]
        ]
        command = self._command("missing", check=self._name_in_commands(lists[0].table))
        return replace(
            problem, keys=keys[:MOST_LISTED], key_count=sum(len(each.group.keys) for each in lists), command=command
        )

    def _name_in_commands(self, table: KeyTable) -> str:
        namesakes = [name for name in self._index.checks if name.partition(":")[2] == table.name]
        return table.qualified_name if len(namesakes) > 1 else table.name

    def _known(self, check: str, partition: Partition | None) -> KnownCheck:
        return self._index.check_in_series(check, partition) or _UNKNOWN_CHECK

    def _command(self, verb: str, *options: str, check: str | None = None) -> str:
        return command_line(verb, *options, *self._folder.as_option, check=check)


def _key_tables(folder: ResultsFolder, checks: Sequence[str]) -> Iterator[KeyTable]:
    """The keys only inform, so a file that cannot be read must not hide the state of the totals."""
    for name in checks:
        tables = []
        with ignoring_errors():
            tables = find_keys(folder, name)
        yield from tables


def _cause_of(failure: Failure) -> str:
    names = ", ".join(failure.ended_by)
    outputs = [(each.variable or each.place).rpartition(":")[2] for each in failure.outputs]
    cause = {
        "stopped": f"stopped by {names}",
        "crashed": f"crashed in {names}",
        "unfinished": "still running, or killed",
        "overwritten": f"the older {names} was saved over its rows",
        "outdated": f"not yet compared with the late rows of {names}",
        "stale": f"the late rows of {names} came after {some(outputs, len(outputs))} was made",
    }[failure.ending]
    if failure.findings:
        cause += f" ({'; '.join(failure.findings)})"
    if failure.has_errors:
        cause += " (not checked, because of an error such as a missing file)"
    if failure.is_saved_elsewhere:
        cause += ", and since saved only in another place"
    if failure.is_own_run and failure.follows_good_run:
        cause += "; an earlier run succeeded, so the totals are that run's and lack whatever has changed since"
    return cause

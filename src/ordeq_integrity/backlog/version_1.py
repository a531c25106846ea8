"""Reads a ledger of version 1, which identified a table by its checks and an output by its node."""

import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from ordeq_integrity.backlog.ledger import Cause, Entry, Ledger, Readiness, RowFile, TableLedger
from ordeq_integrity.backlog.matching import node_label
from ordeq_integrity.backlog.version_2 import ALL_SERIES
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.result import Location
from ordeq_integrity.runs import RUN_ID, time_of_run
from ordeq_integrity.store.decoding import DamagedFileError, decode
from ordeq_integrity.text import shown


@dataclass(frozen=True, kw_only=True)
class _Record(RowFile):
    name: str
    module: str | None
    table: str
    nodes: list[str]
    is_in_saved_child: bool


@dataclass(frozen=True, kw_only=True)
class _OwedRecord(_Record):
    partition: Partition | None
    run_id: str
    is_set_aside: bool
    is_pending: bool
    ready_rows: int
    is_settled: bool
    is_shared: bool


@dataclass(frozen=True, kw_only=True)
class _MoveRecord(_Record):
    origin: Partition
    target: Partition
    state: Literal["claimed", "delivered", "recalled"]


@dataclass(frozen=True)
class _Version1:
    batches: list[_OwedRecord]
    moves: list[_MoveRecord]


def is_version_1(content: bytes) -> bool:
    return bool(re.search(rb'"version":\s*1\s*[,}]', content)) and b'"batches"' in content


def read_version_1(content: bytes, place: Location, advice: str) -> Ledger:
    """Convert the ledger, with a separate table for each check. The first run that reads the table merges them."""
    stored = decode(_Version1, content, place, advice=advice)
    entries: dict[str, list[Entry]] = {}
    records: list[_OwedRecord | _MoveRecord] = [*stored.batches, *stored.moves]
    for record in records:
        entries.setdefault(f"{record.module}:{record.name}", []).append(_entry(record))
    tables = [
        TableLedger(table=TableId(), checks=(check,), series=ALL_SERIES, entries=entries[check]) for check in entries
    ]
    return Ledger(tables=tables)


def _entry(record: _OwedRecord | _MoveRecord) -> Entry:
    # A file's name starts with the id of the run that wrote it.
    if not (found := RUN_ID.search(record.file)):
        raise DamagedFileError(f"the backlog's ledger is damaged: {shown(record.file)} is not a row file")
    run_id, cause = found[0], Cause(check=record.name, module=record.module, on=())
    entry = partial(
        Entry,
        file=record.file,
        rows=record.rows,
        layout=record.layout,
        # A run that saved nothing still owed its rows.
        outputs=tuple(node_label(node, makes_table=record.is_in_saved_child) for node in record.nodes or [""]),
    )
    if isinstance(record, _MoveRecord):
        return entry(
            state=record.state,
            partition=record.origin,
            target=record.target,
            order=run_id,
            run_id=run_id,
            since=time_of_run(run_id),
            causes=(cause,),
            is_set_aside=True,
            is_confirmed=True,
        )
    has_unknown_key = not (record.is_set_aside or record.is_pending)
    return entry(
        partition=record.partition,
        order=min(record.run_id, run_id),
        run_id=record.run_id,
        since=time_of_run(min(record.run_id, run_id)),
        causes=(replace(cause, is_pending=record.is_pending, has_unknown_key=has_unknown_key),),
        is_set_aside=record.is_set_aside,
        is_confirmed=record.is_settled and not record.is_shared,
        readiness=Readiness(ready_rows=record.ready_rows),
    )

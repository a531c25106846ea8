"""Reads and atomically updates `backlog/ledger.json`, and deletes the files that it no longer lists."""

import os
from collections.abc import Callable, Collection
from datetime import UTC, datetime, timedelta
from functools import partial
from weakref import WeakKeyDictionary

from msgspec import Struct

from ordeq_integrity.backlog.ledger import Archive, Entry, Ledger, PartitionSample, TableLedger
from ordeq_integrity.identity.table_id import TableId
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import RUN_ID, run_id_at
from ordeq_integrity.store.folder import BACKLOG, DamagedFileError, ResultsFolder, decode, encode
from ordeq_integrity.store.legacy.ledger import upgraded_archive, upgraded_ledger

FORMAT_VERSION = 3
_LEDGER = f"{BACKLOG}/ledger.json"
_ADVICE = "it records which rows are owed, so restore it from a backup"
_MAX_CLOSED_ENTRIES = 50
# A run lists its new files in the ledger well within this time.
_AGE_OF_ABANDONED_FILES = timedelta(days=7)
# A run reads the ledger several times, so the content that it last read or wrote is not decoded again.
_last_seen: WeakKeyDictionary[ResultsFolder, tuple[bytes, Ledger]] = WeakKeyDictionary()


class _ArchiveContent(Struct, frozen=True):
    entries: list[Entry]
    slices: list[PartitionSample]


def new_file_name(run_id: str, extension: str) -> str:
    return f"{BACKLOG}/{run_id}-{os.urandom(4).hex()}.{extension}"


def read_ledger(folder: ResultsFolder) -> Ledger | None:
    """Return the ledger, or None if the folder has no backlog yet."""
    content = folder.files.read(_LEDGER)
    # The ledger is created before the first row file. Read it again, as another run may just have created both.
    if content is None and _stored_files(folder) and (content := folder.files.read(_LEDGER)) is None:
        raise DamagedFileError(
            f"{folder.files.locate(BACKLOG)} has row files but no ledger.json; {_ADVICE}. To drop all owed rows "
            "instead, delete that folder"
        )
    return None if content is None else _decode(folder, content)


def update_ledger(folder: ResultsFolder, change: Callable[[Ledger], Ledger]) -> Ledger:
    """Apply `change` atomically, then delete the files that are no longer listed. A conflict calls `change` again."""
    released: set[str] = set()
    after = Ledger()

    def changed(content: bytes | None) -> bytes:
        nonlocal released, after
        before = Ledger() if content is None else _decode(folder, content)
        after = change(before)
        released = before.files - after.files
        # Entries that move into an archive keep their files.
        for archive in _archives(after) - _archives(before):
            released -= _files_in(folder, archive)
        _last_seen[folder] = (content := encode(after, version=FORMAT_VERSION)), after
        return content

    folder.files.update(_LEDGER, changed)
    for file in released:
        folder.files.delete(file)
    return after


def _decode(folder: ResultsFolder, content: bytes) -> Ledger:
    if folder not in _last_seen or _last_seen[folder][0] != content:
        place = folder.files.locate(_LEDGER)
        ledger = decode(Ledger, content, place, version=FORMAT_VERSION, advice=_ADVICE, upgrade=upgraded_ledger)
        _last_seen[folder] = content, ledger
    return _last_seen[folder][1]


def archive_closed_entries(folder: ResultsFolder, ledger: Ledger, run_id: str) -> Ledger:
    """Move closed entries out of the ledger once there are many, so that a run's cost does not grow with them."""

    def archived(table: TableLedger) -> TableLedger:
        if not (closed := _entries_to_archive(ledger, table)):
            return table
        files = {entry.file for entry in closed}
        kept = [entry for entry in table.entries if entry.file not in files]
        partitions = {name for entry in closed for name in (entry.partition, entry.target) if name}
        finished = partitions - {name for entry in kept for name in (entry.partition, entry.target)}
        archive = Archive(file=new_file_name(run_id, "json"), partitions=tuple(sorted(partitions)))
        content = _ArchiveContent(closed, [each for each in table.slices if each.partition in finished])
        folder.files.write(archive.file, encode(content, version=FORMAT_VERSION))
        slices = [each for each in table.slices if each.partition not in finished]
        return replace(table, entries=kept, slices=slices, archives=[*table.archives, archive])

    return ledger.with_tables(map(archived, ledger.tables))


def has_entries_to_archive(ledger: Ledger) -> bool:
    return any(_entries_to_archive(ledger, table) for table in ledger.tables)


def _entries_to_archive(ledger: Ledger, table: TableLedger) -> list[Entry]:
    """Return the closed entries, if there are many. Skip partitions that owe rows, which may refer to those entries."""
    owing = {entry.partition for each in ledger.tables for entry in each.entries if entry.is_open}
    closed = [entry for entry in table.entries if not entry.is_open and entry.partition not in owing]
    return closed if len(closed) > _MAX_CLOSED_ENTRIES else []


def restore_archives(folder: ResultsFolder, ledger: Ledger, partitions: Collection[str | None]) -> Ledger:
    """Return the ledger with the entries of `archives_needed` back in it."""
    wanted = archives_needed(ledger, partitions)

    def restored(table: TableLedger) -> TableLedger:
        needed = [archive for archive in table.archives if archive in wanted]
        contents = [_read_archive(folder, archive) for archive in needed]
        return replace(
            table,
            entries=[*(entry for content in contents for entry in content.entries), *table.entries],
            slices=[*(each for content in contents for each in content.slices), *table.slices],
            archives=[archive for archive in table.archives if archive not in needed],
        )

    return ledger.with_tables(map(restored, ledger.tables))


def archives_needed(ledger: Ledger, partitions: Collection[str | None]) -> set[Archive]:
    """Return the archives that have entries of these partitions."""
    return {archive for archive in _archives(ledger) if any(each in partitions for each in archive.partitions)}


def is_time_to_sweep(ledger: Ledger) -> bool:
    return ledger.swept_by < _oldest_running_id()


def delete_abandoned_files(folder: ResultsFolder, ledger: Ledger) -> None:
    """Delete old files that the ledger does not list. A killed run can leave such files."""
    listed = ledger.files.union(*(_files_in(folder, archive) for archive in _archives(ledger)))
    too_new = f"{BACKLOG}/{_oldest_running_id()}"
    for file in _stored_files(folder) - listed:
        if file < too_new:
            folder.files.delete(file)


def refuse_missing_files(folder: ResultsFolder, ledger: Ledger) -> None:
    if (missing := ledger.files - _stored_files(folder)) and read_ledger(folder) == ledger:
        raise DamagedFileError(
            f"{folder.files.locate(min(missing))} is missing; restore it from a backup, or drop its rows with --drop"
        )


def _oldest_running_id() -> str:
    return run_id_at(datetime.now(UTC) - _AGE_OF_ABANDONED_FILES)


def _stored_files(folder: ResultsFolder) -> set[str]:
    return {f"{BACKLOG}/{name}" for name in folder.files.names_in(BACKLOG) if RUN_ID.match(name)}


def _archives(ledger: Ledger) -> set[Archive]:
    return {archive for table in ledger.tables for archive in table.archives}


def _files_in(folder: ResultsFolder, archive: Archive) -> set[str]:
    content = _read_archive(folder, archive)
    return TableLedger(table=TableId(), entries=content.entries, slices=content.slices).files


def _read_archive(folder: ResultsFolder, archive: Archive) -> _ArchiveContent:
    place = folder.files.locate(archive.file)
    if (content := folder.files.read(archive.file)) is None:
        raise DamagedFileError(f"{place} is missing; {_ADVICE}")
    upgrade = partial(upgraded_archive, archive.partitions[0].series if archive.partitions else "")
    return decode(_ArchiveContent, content, place, version=FORMAT_VERSION, advice=_ADVICE, upgrade=upgrade)

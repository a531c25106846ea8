"""What an Ordeq IO says about its table: where it is stored, and how it is saved."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from ordeq_integrity.files import table_name
from ordeq_integrity.identity import locations, ordeq_private
from ordeq_integrity.identity.addresses import IN_MEMORY
from ordeq_integrity.identity.locations import TableLocation
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.identity.save_modes import Saving, saving_of
from ordeq_integrity.identity.table_id import SaveMode, TableId, short_hash

_TIME_FIELDS = ("year", "month", "day", "hour")


class StoredTable:
    def __init__(self, io: AnyIO) -> None:
        self._io = io

    # Where it is stored.

    @cached_property
    def locations(self) -> list[TableLocation]:
        """One location for each path that the IO names, or one for its table or query."""
        return locations.locations_of(self._io)

    @property
    def queried_locations(self) -> list[TableLocation]:
        """The tables and files that the IO's SQL query names."""
        return locations.locations_queried_by(self._io)

    @property
    def wrapped(self) -> list[AnyIO]:
        """The IOs that this one loads or saves through."""
        return list(locations.wrapped_by(self._io))

    @property
    def other_fields(self) -> dict[str, object]:
        """The simple fields whose meaning is not known. They may choose another table."""
        return locations.other_fields(self._io)

    @property
    def path(self) -> str | None:
        """The IO's `path` as it was given. A URL may hold credentials."""
        path = getattr(self._io, "path", None)
        return str(path) if isinstance(path, str | os.PathLike) else None

    @property
    def local_path(self) -> Path | None:
        """The IO's path, if that is one local file or folder."""
        if self.path is None or any(sign in self.path for sign in (":/", "*", "?", "[")):
            return None
        return Path(self.path).expanduser()

    @property
    def name(self) -> str | None:
        """The name of its file, or of its table in a database."""
        if self.path is not None:
            return table_name(self.path.partition("?")[0])
        names = (getattr(self._io, field, None) for field in ("table", "view", "name"))
        return next((name for name in names if isinstance(name, str)), None)

    def local_data_files(self) -> list[str]:
        """Return the CSV, Parquet and similar files that are now at the IO's local paths."""
        found = set()
        for path in (each.store for each in self.locations if each.is_files and Path(each.store).is_absolute()):
            for pattern in (glob.escape(path), path, f"{path}/**"):
                found.update(glob.glob(pattern, recursive=True))  # noqa: PTH207
        return sorted(path for path in found if locations.ONE_TABLE_FILE.fullmatch(path) and Path(path).is_file())

    def location(self, partition: Partition | None = None) -> str | None:
        """Return text that names where the table is stored, or None if it is in memory or names no place.

        The text is the same in every process and for every spelling of the place, and holds no credentials.
        """
        found = self.locations or [each for inner in self.wrapped for each in StoredTable(inner).locations]
        texts = {_as_text(each, partition) for each in found if each.store != IN_MEMORY}
        return " + ".join(sorted(texts)) or None

    def identify(self, partition: Partition | None) -> TableId:
        """Return what identifies the table in a run of this partition. The caller adds its variable and its node."""
        resource = ordeq_private.resource_of(self._io)
        is_named = isinstance(resource, str | os.PathLike)
        return TableId(
            location=self.location(partition),
            partition=partition,
            resource=short_hash(str(resource)) if is_named else None,
        )

    # How it is saved.

    @cached_property
    def _saving(self) -> Saving:
        return saving_of(self._io)

    @property
    def mode(self) -> SaveMode:
        return self._saving.mode

    def shared_parts(self, partition: Partition | None) -> Sequence[str] | None:
        """Return the columns of the parts that a save may overwrite, unless only this partition saves to the table.

        The result is empty if a save cannot overwrite another partition's part, and None if the columns are not known.
        """
        columns = self._saving.partition_columns
        if columns != () and partition and partition.is_named_in(self.location() or ""):
            return ()
        return columns


def _as_text(location: TableLocation, partition: Partition | None) -> str:
    """Fields that choose a part of the store are hashed, as they may hold a secret. A time and its numbers are not."""
    given = dict(location.selectors)
    fields = {name: partition.masked(value) if partition else value for name, value in given.items()}
    numbers = [name for name in _TIME_FIELDS if re.fullmatch(r"\d{1,4}", given.get(name, ""))]
    times = [name for name, value in fields.items() if Partition(value).is_only_a_time]
    readable = "".join(f"?{name}={given[name]}" for name in (*numbers, *times))
    others = tuple((name, value) for name, value in fields.items() if name not in (*numbers, *times))
    return str(replace(location, selectors=others)) + readable

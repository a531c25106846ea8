"""The backlog's files of rows, written and read by the child's own engine."""

import os
from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Any, TypeVar

from ordeq_integrity.backlog.ledger import Entry
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.engines import engine_of
from ordeq_integrity.measure.source import Source
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder

Listed = TypeVar("Listed", bound=Entry)


class Shelf:
    def __init__(self, folder: ResultsFolder, run_id: str) -> None:
        self._files, self._run_id = folder.files, run_id
        # So that those which never enter the ledger can be deleted.
        self.written: list[str] = []

    def put(self, rows: Any, expected: int | None = None) -> dict[str, Any]:
        """Write any engine's table, and give an entry's `file`, `rows` and `layout`."""
        stored = engine_of(rows).storable()
        self.written.append(file := f"{BACKLOG}/{self._run_id}-{os.urandom(4).hex()}.parquet")
        stored.write_parquet(self._files, file)
        kept = engine_of(stored.read_parquet(self._files, [file]))
        if expected not in (None, count := kept.height()):
            raise DeclarationError(f"{count:,} of {expected:,} rows could be read back from {self._files.locate(file)}")
        return {"file": file, "rows": count, "layout": sha256(kept.layout().encode()).hexdigest()[:12]}

    def get(self, child: Source, entries: Sequence[Entry], *, labelled: bool = False) -> Source:
        """`entries` have one layout. With `labelled`, the column FILE ends in the name of each row's file."""
        files = [entry.file for entry in entries]
        return Source(f"the backlog of {child.name}", child.engine.read_parquet(self._files, files, labelled=labelled))

    def discard(self, but: set[str]) -> None:
        for file in set(self.written) - but:
            self._files.delete(file)


def by_layout(entries: Iterable[Listed]) -> Iterator[list[Listed]]:
    groups: dict[str, list[Listed]] = {}
    for entry in entries:
        groups.setdefault(entry.layout, []).append(entry)
    return iter(groups.values())

"""The one record of a results folder's backlog. Rows lie in files that never change; only the ledger does, at once."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.store.folder import BACKLOG, ResultsFolder

FORMAT_VERSION = 1
_LEDGER = f"{BACKLOG}/ledger.json"


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A file of rows."""

    file: str
    rows: int
    # Equal for files with the same columns and types, which can be read as one.
    layout: str
    # The check that owes them, and its child.
    name: str
    module: str | None
    table: str
    # The nodes whose outputs lack them, as `module:name`.
    nodes: Sequence[str]
    # Whether a node made the child and it was saved as repaired, so that the saved table reflects this entry.
    is_in_saved_child: bool


@dataclass(frozen=True, kw_only=True)
class Batch(Entry):
    """Rows that one check took from one run."""

    partition: str | None
    run_id: str
    is_set_aside: bool
    is_pending: bool
    # How many had a parent when a run last tried them.
    ready_rows: int = 0
    # True from when its run ends well until another run of its partition goes on. Until then, and after, there is no
    # telling whether the partition's outputs have these rows, so they are not replayed.
    is_settled: bool = False
    # True once other nodes have run its partition. They may have delivered these rows, so those are not replayed.
    is_shared: bool = False


@dataclass(frozen=True, kw_only=True)
class Move(Entry):
    """Rows of `origin` that were replayed into `target`: every run of `target` gets them, and none of `origin`."""

    origin: str
    target: str
    # `claimed` until a run of `target` has ended well with them. `recalled` once they must go back, as when the
    # source of `origin` was corrected: until `target` has ended well without them, `origin` cannot run.
    state: Literal["claimed", "delivered", "recalled"] = "claimed"

    @property
    def owed_by(self) -> str | None:
        return {"claimed": self.target, "recalled": self.origin}.get(self.state)


@dataclass(frozen=True)
class Owed:
    """What one check owes one partition."""

    name: str
    module: str | None
    partition: str | None
    rows: int
    ready_rows: int
    ended_well: bool


@dataclass(frozen=True)
class Ledger:
    batches: Sequence[Batch]
    moves: Sequence[Move]

    @property
    def files(self) -> set[str]:
        return {entry.file for entry in (*self.batches, *self.moves)}

    def where(self, wanted: Callable[[Any], bool]) -> Self:
        return replace(self, batches=list(filter(wanted, self.batches)), moves=list(filter(wanted, self.moves)))

    def changed(self, by_file: dict[str, dict[str, Any]]) -> Self:
        """With new values for fields of the entries of these files."""

        def change(entries: Iterable[Any]) -> list[Any]:
            return [replace(each, **by_file[each.file]) if each.file in by_file else each for each in entries]

        return replace(self, batches=change(self.batches), moves=change(self.moves))

    def plus(self, batches: Iterable[Batch] = (), moves: Iterable[Move] = ()) -> Self:
        return replace(self, batches=[*self.batches, *batches], moves=[*self.moves, *moves])

    def owed(self) -> list[Owed]:
        batches: dict[tuple[str, str | None, str | None], list[Batch]] = {}
        for batch in self.batches:
            batches.setdefault((batch.name, batch.module, batch.partition), []).append(batch)
        totals = {key: _total(its_batches) for key, its_batches in batches.items()}
        for move in (move for move in self.moves if move.owed_by):
            rows, ready, _ = totals.get(key := (move.name, move.module, move.owed_by), (0, 0, False))
            totals[key] = (rows + move.rows, ready + move.rows, False)
        return sorted((Owed(*key, *total) for key, total in totals.items()), key=lambda o: (o.name, o.partition or ""))

    def dropped(self, name: str, module: str | None, partition: str | None) -> Self:
        """Without what a check owes, in one partition or in all. Rows that may be in an output stay moved."""

        def is_dropped(entry: Batch | Move) -> bool:
            owed_by = entry.partition if isinstance(entry, Batch) else entry.owed_by or ""
            return (entry.name, entry.module) == (name, module) and owed_by != "" and partition in (None, owed_by)

        claimed = [move.file for move in self.moves if is_dropped(move) and move.state == "claimed"]
        return self.changed({file: {"state": "delivered"} for file in claimed}).where(lambda each: not is_dropped(each))


def _total(batches: Sequence[Batch]) -> tuple[int, int, bool]:
    """Attempts at one partition hold much the same rows, so the largest counts. With no partition, they add up."""
    by_run: dict[str, list[Batch]] = {}
    for batch in batches:
        by_run.setdefault(batch.run_id if batch.partition else "", []).append(batch)
    largest = max(by_run.values(), key=lambda its: sum(batch.rows for batch in its))
    rows, ready = sum(batch.rows for batch in largest), sum(batch.ready_rows for batch in largest)
    return rows, ready, all(batch.is_settled for batch in batches)


def read_ledger(folder: ResultsFolder, partition: str | None = None) -> Ledger:
    """Of the moves that have been delivered, which only grow in number, it has just those of `partition`."""
    return _parsed(folder, folder.files.read(_LEDGER), partition)[0]


def update_ledger(folder: ResultsFolder, change: Callable[[Ledger], Ledger], partition: str | None = None) -> None:
    """In one step, whoever else is at it: `change` may be called again. Files that it lets go of are then deleted."""
    let_go: set[str] = set()

    def changed(content: bytes | None) -> bytes:
        nonlocal let_go
        before, other_moves = _parsed(folder, content, partition)
        after = change(before)
        let_go = before.files - after.files
        listed = {"batches": list(map(vars, after.batches)), "moves": [*other_moves, *map(vars, after.moves)]}
        return json.dumps({"version": FORMAT_VERSION} | listed).encode()

    folder.files.update(_LEDGER, changed)
    for file in let_go:
        folder.files.delete(file)


def _parsed(folder: ResultsFolder, content: bytes | None, partition: str | None) -> tuple[Ledger, list[Any]]:
    """The ledger, and the moves that it leaves out, as they were written."""
    if content is None:
        return Ledger([], []), []
    try:
        document = json.loads(content)
        if document["version"] > FORMAT_VERSION:
            raise ValueError("it is from a newer ordeq-integrity")
        moves: dict[bool, list[Any]] = {True: [], False: []}
        for move in document["moves"]:
            moves[move["state"] != "delivered" or partition in (move["origin"], move["target"])].append(move)
        return Ledger(_entries(Batch, document["batches"]), _entries(Move, moves[True])), moves[False]
    except (ValueError, KeyError, TypeError) as error:
        raise DeclarationError(
            f"the backlog {folder.files.locate(_LEDGER)} cannot be read ({error}), so there is no telling which rows "
            "are owed; restore it, or upgrade"
        ) from error


def _entries(kind: type[Any], listed: Sequence[dict[str, Any]]) -> list[Any]:
    known = [field.name for field in fields(kind)]
    return [kind(**{name: each[name] for name in known}) for each in listed]

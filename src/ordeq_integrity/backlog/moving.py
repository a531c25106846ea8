"""Rows that go from one partition to another: replaying them, and giving each later run the same share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ordeq_integrity.backlog.account import Account
from ordeq_integrity.backlog.ledger import Batch, Ledger, Move
from ordeq_integrity.backlog.shelf import Shelf, by_layout
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure import engines, owed_rows
from ordeq_integrity.measure.engines.base import OtherColumnsError
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.same_rows import SameRows
from ordeq_integrity.measure.source import Source
from ordeq_integrity.text import counted


class RecallError(DeclarationError):
    """Moves that no longer hold. Their rows must go back before their partition can run."""

    def __init__(self, message: str, moves: Sequence[Move]) -> None:
        super().__init__(message)
        self.moves = moves


def same_rows(account: Account, child: Source) -> SameRows:
    return SameRows(child, next((part for part in account.checks[0].rule.keys if isinstance(part, str)), None))


def with_moves(account: Account, child: Source, ledger: Ledger, shelf: Shelf) -> Source:
    """The child with the rows that moved into this partition, and without those that moved out of it."""
    moved_out = account.moves_out(ledger)
    if recalled := [move for move in moved_out if move.state == "recalled"]:
        raise DeclarationError(_advice(recalled, "were recalled from"))
    for moves in by_layout(move for move in account.moves_in(ledger) if move.state != "recalled"):
        try:
            child = with_rows(child, shelf.get(child, moves))
        except OtherColumnsError as error:
            message = f"rows that were replayed into this partition no longer fit {child.name}: {error}"
            raise RecallError(f"{message}. They go back to the backlog; run this partition again", moves) from None
    for moves in by_layout(moved_out):
        child = _without(same_rows(account, child), moves, shelf)
    return child


def with_rows(child: Source, stored: Source) -> Source:
    return replace(child, native=child.engine.appended(stored.engine), has_moves=True)


def _without(rows: SameRows, moves: Sequence[Move], shelf: Shelf) -> Source:
    child, whole = rows.child, rows.of_child()
    try:
        kept = rows.without(whole, rows.of_stored(shelf.get(child, moves)))
    except OtherColumnsError:
        kept = whole
    if engines.height(whole) - engines.height(kept) != sum(move.rows for move in moves):
        # A corrected row cannot be told from a new one, so it might count here and where its old self has gone.
        raise RecallError(f"the source has changed since {_advice(moves, 'were replayed into')}", moves)
    return replace(child, native=child.hand_back(kept, {}), has_moves=True)


def _advice(moves: Sequence[Move], what_happened: str) -> str:
    targets = ", ".join(sorted({move.target for move in moves}))
    return (
        f"{counted(sum(move.rows for move in moves), 'row')} of this partition {what_happened} {targets}, and would "
        f"count twice. Run {targets} again, which now leaves them out, and then this partition"
    )


def replay(
    account: Account, child: Source, matches: Mapping[str, Match], batches: Sequence[Batch], shelf: Shelf
) -> tuple[list[Move], list[Batch]]:
    """Move one partition's ready rows to this one. Gives the moves, and what is left of its batches."""
    left, moves = list(batches), []
    for place in range(len(left)):
        batch, match = left[place], _match_of(account, matches, left[place])
        if not (batch.rows and batch.ready_rows and batch.is_set_aside and match.rule.replay):
            continue
        ready, waiting = owed_rows.split(match, shelf.get(child, [batch]))
        # A row moves only if it would get through today. It then leaves the batches of all the keys that it broke.
        stricter = [other for other in matches.values() if other is not match and _lets_no_orphan_through(other)]
        for other in stricter:
            ready, _ = owed_rows.split(other, Source(child.name, ready), where=other.rule.where)
        others = [other for other, each in enumerate(left) if each.name != batch.name and each.rows]
        if not (stored := shelf.put(ready))["rows"]:
            continue
        origin, target = batch.partition or "", account.delivery.partition or ""
        moves.append(Move(**stored, **account.entry_for(match.check), origin=origin, target=target))
        for each in (place, *others):
            is_whole_split = each == place and not stricter
            rest = (
                waiting
                if is_whole_split
                else _minus(account, shelf.get(child, [left[each]]), shelf.get(child, moves[-1:]))
            )
            left[each] = replace(left[each], **shelf.put(rest))
    return moves, [batch for batch in left if batch.rows]


def _lets_no_orphan_through(match: Match) -> bool:
    return match.rule.on_orphans == "quarantine" or (match.rule.count_limit == 0 and match.rule.known is None)


def _match_of(account: Account, matches: Mapping[str, Match], batch: Batch) -> Match:
    check = account.check_of(batch)
    assert check
    return matches[check.blank.name]


def _minus(account: Account, stored: Source, other: Source) -> object:
    rows = same_rows(account, replace(stored, from_table=account.checks[0].child.from_table))
    return stored.hand_back(rows.without(rows.of_child(), rows.of_stored(other)), {})

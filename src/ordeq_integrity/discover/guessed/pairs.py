"""Pairs each column with its likeliest parent, by the clues in their names and a sample of their values."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from ordeq_integrity.discover.guessed.clues import Clue, clue_for
from ordeq_integrity.discover.guessed.columns import Column
from ordeq_integrity.discover.guessed.words import WHOLE_NAME, table_words
from ordeq_integrity.discover.tables import Candidate


@dataclass(frozen=True)
class Pair:
    child: Column
    parent: Column
    clue: Clue
    matched_share: float

    @property
    def rank(self) -> tuple[float, ...]:
        """Among one child's possible parents, the highest wins."""
        child, parent = self.child, self.parent
        return (
            self.clue.strength,
            child.mentions(parent.table),
            child.words == parent.words,
            parent.starts_here,
            self.matched_share,
            parent.is_primary,
            -parent.distinct,
        )


def likely_pairs(columns: Sequence[Column], tables: Sequence[Candidate], show: Callable[[str], None]) -> list[Pair]:
    """At most one pair for each column as a child."""
    fullest_mentions = {column: max(map(column.mentions, tables)) for column in columns}
    possible: dict[Column, list[Pair]] = defaultdict(list)
    for parent in columns:
        if parent.is_unique and not _is_aggregate(parent.table):
            show(f"Looking for references to {parent.table.name}.{parent.name}")
            for pair in _pairs(parent, fullest_mentions):
                possible[pair.child].append(pair)
    best = {child: winner for child in columns if (winner := _best(possible[child]))}
    return [pair for pair in best.values() if not _is_reversed(pair, best)]


def _is_aggregate(table: Candidate) -> bool:
    """`revenue_by_store` is unique on its store, but is made from the tables that would refer to it."""
    return not {"by", "per"}.isdisjoint(table_words(table.name)[1:-1])


def _pairs(parent: Column, fullest_mentions: dict[Column, float]) -> Iterator[Pair]:
    clues = {
        child: clue
        for child, fullest in fullest_mentions.items()
        if child is not parent
        and (clue := clue_for(child, parent))
        and not _names_another_table(child, parent, clue, fullest)
    }
    held = parent.among({value for child in clues for value in child.sample}) if clues else set()
    for child, clue in clues.items():
        share = round(sum(share for value, share in child.sample.items() if value in held), 6)
        if share >= clue.share_needed:
            yield Pair(child, parent, clue, share)


def _names_another_table(child: Column, parent: Column, clue: Clue, fullest_mention: float) -> bool:
    """If `store_id` does not match `stores`, which may be empty, it still refers to no other table."""
    if clue is Clue.OTHER_ROW or (child.words == parent.words and parent.starts_here):
        return False
    return child.is_named_as_key and fullest_mention >= WHOLE_NAME > child.mentions(parent.table)


def _best(pairs: Sequence[Pair]) -> Pair | None:
    best = max(pairs, key=lambda pair: pair.rank, default=None)
    is_toss_up = best is not None and best.clue is Clue.RANGE and len(pairs) > 1
    return None if is_toss_up else best


def _is_reversed(pair: Pair, best: dict[Column, Pair]) -> bool:
    """Whether the child is where the key starts, or the two would be better the other way round."""
    child = pair.child
    if child.is_primary and child.starts_here and child.mentions(child.table) >= child.mentions(pair.parent.table):
        return True
    back = best.get(pair.parent)
    if back is None or back.parent is not child:
        return False
    return (back.rank, back.child.table.name, back.child.name) > (pair.rank, child.table.name, child.name)

"""One child's part of the backlog, as one run sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ordeq_integrity.backlog.ledger import Batch, Entry, Ledger, Move
from ordeq_integrity.measure.source import Check


@dataclass(frozen=True)
class Delivery:
    """Where a run takes rows."""

    run_id: str
    partition: str | None
    # False for a run that saves no output, and so neither owes rows nor delivers any.
    saves: bool
    # The names of all its checks.
    declared: frozenset[str]
    # For each check by name, the nodes of this run whose outputs are made from its child.
    nodes_of: Callable[[str], frozenset[str]]
    # Whether a node that an earlier run had is still in the code.
    node_exists: Callable[[str], bool]


@dataclass(frozen=True)
class Account:
    delivery: Delivery
    # Those on this child.
    checks: Sequence[Check]

    @property
    def nodes(self) -> frozenset[str]:
        return self.delivery.nodes_of(self.checks[0].blank.name)

    def check_of(self, entry: Entry) -> Check | None:
        """Rows of a check that has been renamed or deleted since go with the first on the same table."""
        for check in self.checks:
            if (check.blank.name, check.blank.module) == (entry.name, entry.module):
                return check
        alike = (c for c in self.checks if (c.blank.child, c.blank.module) == (entry.table, entry.module))
        return None if entry.name in self.delivery.declared else next(alike, None)

    def within(self, ledger: Ledger) -> Ledger:
        return ledger.where(lambda entry: self.check_of(entry) is not None)

    def left_out(self, entry: Entry) -> list[str]:
        """The nodes that lack these rows and that this run, being of a part of the pipeline, does not run."""
        return [node for node in entry.nodes if node not in self.nodes and self.delivery.node_exists(node)]

    def supersedes(self, batch: Batch) -> bool:
        """Whether this run writes again any output that the batch is missing from."""
        is_earlier_attempt = batch.partition == self.delivery.partition and batch.run_id != self.delivery.run_id
        return is_earlier_attempt and batch.partition is not None and self.reaches(batch)

    def reaches(self, entry: Entry) -> bool:
        return not self.nodes.isdisjoint(entry.nodes) or not self.left_out(entry)

    def may_replay(self, ledger: Ledger) -> dict[str, list[Batch]]:
        """The other partitions whose outputs are sure to lack their batches' rows."""
        own = self.within(ledger)
        if any(self.left_out(batch) for batch in {tuple(each.nodes): each for each in own.batches}.values()):
            return {}
        by_partition: dict[str | None, list[Batch]] = {}
        for batch in own.batches:
            by_partition.setdefault(batch.partition, []).append(batch)
        unsure = {None, self.delivery.partition, *(move.owed_by for move in own.moves)}
        return {
            partition: batches
            for partition, batches in by_partition.items()
            if partition
            and partition not in unsure
            and all(b.is_settled and b.run_id == batches[0].run_id for b in batches)
        }

    def moves_in(self, ledger: Ledger) -> list[Move]:
        return [move for move in self.within(ledger).moves if move.target == self.delivery.partition]

    def moves_out(self, ledger: Ledger) -> list[Move]:
        return [move for move in self.within(ledger).moves if move.origin == self.delivery.partition]

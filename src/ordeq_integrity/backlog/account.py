"""One child's part of the backlog, as one run sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ordeq_integrity.backlog.ledger import Batch, Entry, Ledger, Move
from ordeq_integrity.measure.source import Check


@dataclass(frozen=True)
class Route:
    """The way that a child's rows take in one run."""

    # The nodes whose outputs are made from it.
    nodes: frozenset[str]
    # Whether a node makes the child, and whether it is then saved.
    is_made: bool
    is_saved: bool


@dataclass(frozen=True)
class Delivery:
    """Where a run takes rows."""

    run_id: str
    partition: str | None
    # False for a run that saves no output, and so neither owes rows nor delivers any.
    saves: bool
    # The names of all its checks.
    declared: frozenset[str]
    # From a check's name.
    route_of: Callable[[str], Route]
    # Whether a node that an earlier run had is still in the code.
    node_exists: Callable[[str], bool]


@dataclass(frozen=True)
class Account:
    delivery: Delivery
    # Those on this child.
    checks: Sequence[Check]

    @property
    def route(self) -> Route:
        return self.delivery.route_of(self.checks[0].blank.name)

    def entry_for(self, check: Check) -> dict[str, Any]:
        """Whose an entry of this run is."""
        blank, route = check.blank, self.route
        whose = {"name": blank.name, "module": blank.module, "table": blank.child}
        return whose | {"nodes": sorted(route.nodes), "is_in_saved_child": route.is_saved and check.rule.repairs}

    def reads_result_of(self, entry: Entry) -> bool:
        """Whether this run only reads the table that the entry's run saved, and so can change nothing of it."""
        return entry.is_in_saved_child and not self.route.is_made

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
        return [node for node in entry.nodes if node not in self.route.nodes and self.delivery.node_exists(node)]

    def attempts(self, ledger: Ledger) -> list[Batch]:
        """What other runs of this partition have left."""
        partition, run_id = self.delivery.partition, self.delivery.run_id
        batches = self.within(ledger).batches if partition else ()
        return [b for b in batches if b.partition == partition and b.run_id != run_id and not self.reads_result_of(b)]

    def supersedes(self, attempt: Batch) -> bool:
        """Whether this run writes again any output that the batch is missing from."""
        return not self.route.nodes.isdisjoint(attempt.nodes) or not self.left_out(attempt)

    def may_replay(self, ledger: Ledger) -> dict[str, list[Batch]]:
        """The other partitions whose outputs are sure to lack their batches' rows."""
        own = self.within(ledger)
        by_nodes = {(tuple(batch.nodes), batch.is_in_saved_child): batch for batch in own.batches}
        if any(self.left_out(batch) or self.reads_result_of(batch) for batch in by_nodes.values()):
            return {}
        by_partition: dict[str | None, list[Batch]] = {}
        for batch in own.batches:
            by_partition.setdefault(batch.partition, []).append(batch)
        unsure = {self.delivery.partition, *(move.owed_by for move in own.moves)}
        for partition, batches in by_partition.items():
            if any(not each.is_settled or each.is_shared or each.run_id != batches[0].run_id for each in batches):
                unsure.add(partition)
        return {name: batches for name, batches in by_partition.items() if name and name not in unsure}

    def moves_in(self, ledger: Ledger) -> list[Move]:
        return [move for move in self._moves(ledger) if move.target == self.delivery.partition]

    def moves_out(self, ledger: Ledger) -> list[Move]:
        return [move for move in self._moves(ledger) if move.origin == self.delivery.partition]

    def _moves(self, ledger: Ledger) -> list[Move]:
        return [move for move in self.within(ledger).moves if not self.reads_result_of(move)]

"""Finds what must come before each check: the nodes that make its tables, and the repairs of other checks."""

from collections.abc import Iterable, Sequence

from ordeq import View

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.tables import CheckedTable, PlannedCheck


class Needs:
    def __init__(self, graph: Graph, checks: Sequence[PlannedCheck]) -> None:
        """Raise `DeclarationError` if some node would get orphans in spite of a repair."""
        self._graph, self._checks = graph, checks
        repairs = [check for check in checks if check.repairs]
        direct = {check: [repair for repair in repairs if _changes_input(repair, check)] for check in checks}
        # Replayed rows must pass all of their child's checks, so those checks are evaluated together.
        for replaying in (repair for repair in repairs if repair.key.replay):
            for sibling in (check for check in checks if check.child is replaying.child and not check.variant):
                direct[replaying].append(sibling)
                direct[sibling].append(replaying)
        self.repairs_before = {check: _reachable(check, direct) for check in checks}
        self.steps = {
            check: graph.lineage(step for table in self._tables_behind(check) for step in table.made_by)
            for check in checks
        }
        self._of_table: dict[CheckedTable, set[Step]] = {}
        for check in checks:
            self._of_table.setdefault(check.child, set()).update(self.steps[check])
        for repair in repairs:
            self._refuse_leaks(repair)

    def _tables_behind(self, check: PlannedCheck) -> list[CheckedTable]:
        return [table for each in (check, *self.repairs_before[check]) for table in each.tables]

    def of_table(self, child: CheckedTable) -> set[Step]:
        """Return the nodes that any check on this child needs."""
        return self._of_table[child]

    def evaluated_with(self, check: PlannedCheck) -> tuple[PlannedCheck, ...]:
        """Return the check, together with any checks whose repairs depend on each other in a cycle with it."""
        if not (mutual := [other for other in self.repairs_before[check] if check in self.repairs_before[other]]):
            return (check,)
        return tuple(each for each in self._checks if each in mutual)

    def comes_before_save(self, check: PlannedCheck) -> bool:
        """Return whether the check can come between the return of the child's node and the child's save."""
        child, graph = check.child, self._graph
        if child.producer is None or not graph.is_published(child.io):
            return False
        others = self.steps[check] - {child.producer}
        return others.isdisjoint(child.readers) and not any(child.producer in graph.upstream[step] for step in others)

    def _refuse_leaks(self, check: PlannedCheck) -> None:
        """Raise if orphans could reach an output although this check repairs its child."""
        graph, child = self._graph, check.child
        repair = f"{check.name}: on_orphans={check.key.on_orphans!r}"
        if isinstance(check.key.child, View) and not child.readers:
            raise DeclarationError(
                f"{check.name}: no node reads the view {child.name}, so on_orphans={check.key.on_orphans!r} would "
                "protect nothing. Declare the key on the table that nodes read, with where= if need be"
            )
        if child.producer and graph.is_published(child.io) and not self.comes_before_save(check):
            raise DeclarationError(
                f"{repair} cannot repair {child.name} before it is saved, as its parent is built from it. "
                "Declare the key on a later table"
            )
        for table in (table for table in check.repaired_tables if not table.producer):
            ios = {table.io, *table.copies}
            if others := [step for step in table.readers if _reads_otherwise(step, ios, table, graph)]:
                raise unprotected(check.declared, others, table)
        parents = {table.io for table in self._tables_behind(check)} - {child.io}
        unrepaired = list(child.readers & self.steps[check])
        for step in unrepaired:
            for output in set(step.node.outputs) - parents:
                readers = graph.readers_of(output)
                if graph.is_published(output) or not readers <= self.steps[check]:
                    raise DeclarationError(
                        f"{repair} needs {step.name} for its parent, so that node gets {child.name} unrepaired, and "
                        "would pass the orphans on to other tables. Build the parent in nodes of its own"
                    )
                unrepaired += readers - set(unrepaired)


def unprotected(declared: Declaration, readers: Iterable[Step], table: CheckedTable) -> DeclarationError:
    return DeclarationError(
        f"{declared.name}: {min(step.name for step in readers)} loads {table.name} in another way than the declared IO "
        f"does, so on_orphans={declared.on_orphans!r} cannot protect it. Use the same IO object in both. "
        "If they are different tables, write the full path or table name in each IO"
    )


def _reads_otherwise(step: Step, ios: set[AnyIO], table: CheckedTable, graph: Graph) -> bool:
    """Return whether the node gets any of the table's rows through an input that is not in `ios`."""
    overlapping = set(graph.inputs_with_rows_of(table.io))
    return any(
        io not in ios and not overlapping.isdisjoint([io, *StoredTable(io).wrapped]) for io in step.node.inputs
    ) or ios.isdisjoint(step.node.inputs)


def _changes_input(repair: PlannedCheck, check: PlannedCheck) -> bool:
    """Return whether `repair` changes the parent of `check`, or the keys or row counts of its child."""
    rewrites_key = repair.key.on_orphans == "unknown" and not set(repair.declared.on).isdisjoint(check.declared.on)
    counted = [check.child] if check.key.bounds_children or rewrites_key else []
    return repair is not check and any(table in repair.repaired_tables for table in [*check.parents, *counted])


def _reachable(start: PlannedCheck, direct: dict[PlannedCheck, list[PlannedCheck]]) -> list[PlannedCheck]:
    found = list(direct[start])
    for check in found:
        found += [other for other in direct[check] if other not in found]
    return found

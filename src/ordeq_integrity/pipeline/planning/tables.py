"""Finds a checked table in a graph: how nodes read it, and which nodes and repairs must come before its check."""

from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct
from ordeq import Input, View

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.graph import Graph, Step
from ordeq_integrity.pipeline.planning.same_data import load_alike, point_alike


class CheckedTable(Struct, frozen=True, eq=False):
    name: str
    io: AnyIO
    # The node whose return value it is, if any.
    producer: Step | None
    # Other IOs that load the same frame. Their nodes get the frame that was checked.
    copies: Sequence[AnyIO]
    # The nodes that read any of its data, and those that write into it through other IOs.
    readers: set[Step]
    writers: set[Step]
    # The nodes that must run before its check: its producer, or else the writers that Ordeq runs before its load.
    made_by: set[Step]


class PlannedCheck(Struct, frozen=True, eq=False):
    """A foreign key that applies to this run, with its tables as they are in the graph."""

    key: ForeignKey
    declared: Declaration
    child: CheckedTable
    parents: Sequence[CheckedTable]
    orphans: AnyIO | None
    # Set in an extra check of the same key, on a table that a node loads differently from the declared IO.
    variant: CheckedTable | None = None
    # The IO that the key names. `child.io` may be another IO, through which a node saves the same table.
    declared_child: AnyIO | None = None

    @property
    def name(self) -> str:
        return self.declared.name

    @property
    def tables(self) -> list[CheckedTable]:
        return list(dict.fromkeys([self.child, *self.parents]))

    @property
    def repairs(self) -> bool:
        return self.key.repairs and self.variant is None

    @property
    def repaired_tables(self) -> list[CheckedTable]:
        if not self.repairs:
            return []
        return [self.child] if self.key.on_orphans == "quarantine" else [self.child, self.parents[0]]


class TableFinder:
    """Finds the declared tables in a graph. IOs that give the same frame share one `CheckedTable`."""

    def __init__(self, graph: Graph, repaired: Collection[AnyIO]) -> None:
        """`repaired` are the declared IOs of the keys that quarantine or use an unknown member."""
        self._graph, self._repaired = graph, repaired
        self._by_io: dict[AnyIO, CheckedTable] = {}
        # For each table, the other frames that nodes load from it: in another way, or after a write.
        self.variants: dict[CheckedTable, list[CheckedTable]] = {}

    def find(self, ios: Sequence[AnyIO], name: str) -> CheckedTable:
        """Return the table for a declared IO. `ios` holds that IO, then the `io=` replacements of its copies."""
        if ios[0] not in self._by_io:
            table, variants = self._with_variants(ios, name)
            table = next((self._by_io[io] for io in (table.io, *table.copies) if io in self._by_io), table)
            self._by_io |= dict.fromkeys([ios[0], table.io, *table.copies], table)
            self.variants.setdefault(table, variants)
        return self._by_io[ios[0]]

    def _with_variants(self, ios: Sequence[AnyIO], name: str) -> tuple[CheckedTable, list[CheckedTable]]:
        graph, declared = self._graph, ios[0]
        readers = {step for io in ios for step in graph.readers_of(io)}
        writers = {step for io in ios for step in graph.writers_into(io)}
        same = dict.fromkeys(each for io in ios for each in graph.same.as_in(io))
        loaded = [io for io in same if graph.is_input(io) and io not in graph.writers]
        if output := self._output_behind(declared):
            producer = graph.writers[output]
            # Nodes upstream of the producer read the table's old rows.
            readers -= graph.lineage([producer])
            loaded = [io for io in loaded if not readers.isdisjoint(graph.readers[io])]
            table = CheckedTable(name, output, producer, [], readers, writers - {producer}, {producer})
        else:
            alike = [io for io in loaded if load_alike(io, declared)]
            io = declared if declared in alike or not alike else alike[0]
            # A repair cannot reach a second load. So for a repaired table, two loads share one frame unless a node
            # surely writes the table between them.
            written = graph.writers_before if declared in self._repaired else graph.possible_writers_before
            before = {each: written(each, graph.first_load(each) or 0) for each in alike}
            copies = [each for each in alike if each is not io and before[each] == before[io]]
            table = CheckedTable(name, io, None, copies, readers, writers, self._written_by(io))
        variants = [
            CheckedTable(
                f"{name} (as {graph.readers[io][0].name} loads it)",
                io,
                None,
                [],
                set(graph.readers[io]),
                writers,
                self._written_by(io),
            )
            for io in loaded
            if io is not table.io and io not in table.copies
        ]
        return table, variants

    def _written_by(self, io: AnyIO) -> set[Step]:
        return self._graph.writers_before(io, self._graph.first_load(io) or 0)

    def _output_behind(self, declared: AnyIO) -> AnyIO | None:
        """Return the output that is this table, unless nodes read the table in order to overwrite it."""
        graph = self._graph
        for io in (declared, *graph.same.as_in(declared)):
            if io in graph.writers and io in graph.writers[io].node.outputs and point_alike(io, declared):
                read_before = not graph.lineage([graph.writers[io]]).isdisjoint(graph.readers.get(declared, ()))
                if io is declared or not read_before:
                    return io
        return None


def is_loaded_again(table: CheckedTable, graph: Graph) -> bool:
    """Return whether a parent that the run writes is loaded after its save, which may have appended to it."""
    return isinstance(table.io, Input) and graph.is_published(table.io) and table.io not in graph.readers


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

"""Finds a checked table in a graph: the node that makes it, and every way in which nodes read it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ordeq import Input

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.same_data import load_alike, point_alike


@dataclass(frozen=True, eq=False)
class CheckedTable:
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


@dataclass(frozen=True, eq=False)
class PlannedCheck:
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

"""A checked table as it stands in one graph: who makes it, and every way in which nodes read it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ordeq import Input

from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.planning.graph import Graph, Step
from ordeq_integrity.planning.ordeq_private import AnyIO
from ordeq_integrity.planning.same_data import load_alike, point_alike
from ordeq_integrity.result import Result


@dataclass(frozen=True, eq=False)
class CheckedTable:
    name: str
    io: AnyIO
    # The node whose return value it is, if any.
    producer: Step | None
    # Other IOs that load the same frame: they are handed what was checked.
    copies: Sequence[AnyIO]
    # The nodes that read any of its data, and those that write into it through other IOs.
    readers: set[Step]
    writers: set[Step]


@dataclass(frozen=True, eq=False)
class PlannedCheck:
    """A foreign key that applies to this run, on its tables as some node has them."""

    key: ForeignKey
    blank: Result
    child: CheckedTable
    parents: Sequence[CheckedTable]
    orphans: AnyIO | None
    # In a further check of the same key, the table that a node loads in another way than the declared one.
    variant: CheckedTable | None = None

    @property
    def name(self) -> str:
        return self.blank.name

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


class Tables:
    """Finds the declared tables in a graph. IOs that give the same frame come to the same `CheckedTable`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_io: dict[AnyIO, CheckedTable] = {}
        self._variants: dict[CheckedTable, list[CheckedTable]] = {}

    @property
    def variants(self) -> Mapping[CheckedTable, Sequence[CheckedTable]]:
        """For each table, the same data as nodes load it through other IOs."""
        return self._variants

    def find(self, ios: Sequence[AnyIO], name: str) -> CheckedTable:
        """`ios` are the declared IO, then whatever `io=` made of the nodes' copies of it."""
        if ios[0] not in self._by_io:
            table, variants = self._place(ios, name)
            table = next((self._by_io[io] for io in (table.io, *table.copies) if io in self._by_io), table)
            self._by_io |= dict.fromkeys([ios[0], table.io, *table.copies], table)
            self._variants.setdefault(table, variants)
        return self._by_io[ios[0]]

    def _place(self, ios: Sequence[AnyIO], name: str) -> tuple[CheckedTable, list[CheckedTable]]:
        graph, declared = self._graph, ios[0]
        readers = {step for io in ios for step in graph.readers_of(io)}
        writers = {step for io in ios for step in graph.writers_into(io)}
        loaded = [
            each for io in ios for each in graph.same.as_in(io) if graph.is_input(each) and each not in graph.writers
        ]
        if output := self._output_behind(declared):
            producer = graph.writers[output]
            # Those that come before the producer read what the table held before.
            readers -= graph.lineage([producer])
            loaded = [io for io in loaded if not readers.isdisjoint(graph.readers[io])]
            table = CheckedTable(name, output, producer, [], readers, writers - {producer})
        else:
            alike = [io for io in dict.fromkeys(loaded) if load_alike(io, declared)]
            io = declared if declared in alike or not alike else alike[0]
            table = CheckedTable(name, io, None, [each for each in alike if each is not io], readers, writers)
        variants = [
            CheckedTable(
                f"{name} (as {graph.readers[io][0].name} loads it)", io, None, [], set(graph.readers[io]), writers
            )
            for io in dict.fromkeys(loaded)
            if io is not table.io and io not in table.copies
        ]
        return table, variants

    def _output_behind(self, declared: AnyIO) -> AnyIO | None:
        """The node's output that is this table, unless nodes read the table in order to overwrite it."""
        graph = self._graph
        for io in (declared, *graph.same.as_in(declared)):
            if io in graph.writers and io in graph.writers[io].node.outputs and point_alike(io, declared):
                read_before = not graph.lineage([graph.writers[io]]).isdisjoint(graph.readers.get(declared, ()))
                if io is declared or not read_before:
                    return io
        return None


def is_loaded_again(table: CheckedTable, graph: Graph) -> bool:
    """Whether a parent that the run writes is judged by what its IO then holds, as the save may have appended."""
    return isinstance(table.io, Input) and graph.is_published(table.io) and table.io not in graph.readers

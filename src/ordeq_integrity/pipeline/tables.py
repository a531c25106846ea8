"""A checked table as it stands in one graph: who produces it, and every way in which nodes read it."""

from dataclasses import dataclass

from ordeq import View

from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline.graph import Graph, Step
from ordeq_integrity.pipeline.ordeq_private import AnyIO
from ordeq_integrity.pipeline.same_data import load_alike, point_alike, wrapped_by
from ordeq_integrity.result import Result


@dataclass(frozen=True, eq=False)
class CheckedTable:
    name: str
    io: AnyIO
    producer: Step | None
    # Other IOs that load the same frame: they are handed the one that was checked.
    copies: list[AnyIO]
    # IOs that load the same data in another way, each with a node that uses it: these are checked as well.
    variants: dict[AnyIO, Step]
    readers: set[Step]


@dataclass(frozen=True, eq=False)
class Check:
    """A foreign key that applies to this run."""

    key: ForeignKey
    blank: Result
    child: CheckedTable
    parents: list[CheckedTable]
    orphans: AnyIO | None

    @property
    def name(self) -> str:
        return self.blank.name

    @property
    def tables(self) -> list[CheckedTable]:
        return list(dict.fromkeys([self.child, *self.parents]))

    @property
    def repaired_tables(self) -> list[CheckedTable]:
        return {"quarantine": [self.child], "unknown": [self.child, self.parents[0]]}.get(self.key.on_orphans, [])


class Tables:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._by_io: dict[AnyIO, CheckedTable] = {}

    def find(self, ways: list[AnyIO], name: str) -> CheckedTable:
        """`ways` are the declared IO, then whatever `io=` made of the nodes' copies of it."""
        declared = ways[0]
        if declared not in self._by_io:
            table = self._place(declared, ways[1:], name)
            table = next((self._by_io[io] for io in (table.io, *table.copies) if io in self._by_io), table)
            self._by_io |= dict.fromkeys([declared, table.io, *table.copies], table)
        return self._by_io[declared]

    def _place(self, declared: AnyIO, swapped: list[AnyIO], name: str) -> CheckedTable:
        graph = self._graph
        written = [declared] if declared in graph.writers else graph.written_as(declared)
        for io in written:
            earlier = graph.lineage([graph.writers[io]])
            # A node that reads the table in order to overwrite it reads the old one, which is then what is checked.
            if io is declared or earlier.isdisjoint(graph.readers.get(declared, ())):
                if io not in graph.writers[io].node.outputs or not point_alike(io, declared):
                    raise DeclarationError(
                        f"{graph.writers[io].name} seems to write {name} through another IO, so what it will hold "
                        "cannot be checked before it is saved. Declare the key on that node's own output"
                    )
                refuse_reading_back(graph, io, name, set(graph.steps))
                return CheckedTable(name, io, graph.writers[io], [], {}, graph.readers_of(io) - earlier)
        read = dict.fromkeys(io for way in (declared, *swapped) for io in graph.read_as(way))
        others = [io for io in read if io is not declared and io not in graph.writers]
        copies = [io for io in others if load_alike(io, declared)]
        variants = {io: graph.readers[io][0] for io in others if io not in copies}
        return CheckedTable(name, declared, None, copies, variants, {step for io in read for step in graph.readers[io]})


def refuse_reading_back(graph: Graph, written: AnyIO, name: str, steps: set[Step]) -> None:
    """Held-back data is not on disk yet, so only the IO that it was written to can hand it on."""
    writer = graph.writers[written]
    readers = {
        step
        for io in graph.read_as(written)
        for step in graph.readers[io]
        if io is not written or io not in step.node.inputs or io not in writer.node.outputs
    }
    if late := (readers & steps) - graph.lineage([writer]):
        raise DeclarationError(
            f"{writer.name} writes {name}, and {min(step.name for step in late)} reads it back through another IO "
            "object. It is saved only once the checks have passed, so use the same IO object in both nodes, or run "
            "the first node by itself beforehand"
        )


def refuse_unreachable_readers(check: Check) -> None:
    """A repair replaces a node's input, which it cannot do where the node loads the table in its own way."""
    if check.key.repairs and isinstance(check.key.child, View) and not check.child.readers:
        raise DeclarationError(
            f"{check.name}: no node reads the view {check.child.name}, so on_orphans={check.key.on_orphans!r} would "
            "protect nothing. Declare the key on the table that nodes read, with where= if need be"
        )
    for table in check.tables if check.key.repairs else ():
        ways = {table.io, *table.copies}
        wrapping = [
            step
            for step in table.readers
            if table in check.repaired_tables and any(not ways.isdisjoint(wrapped_by(io)) for io in step.node.inputs)
        ]
        if others := [*table.variants.values(), *wrapping]:
            raise DeclarationError(
                f"{check.name}: {others[0].name} loads {table.name} in another way than the declared IO does, so "
                f"on_orphans={check.key.on_orphans!r} cannot protect it. Use the same IO object in both"
            )

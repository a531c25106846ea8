"""Finds the outputs that keys with `on_delete="restrict"` protect. Such a key applies even if its child is not used."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ordeq_integrity.declare.declaration import Declaration
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.planning.graph import Graph
from ordeq_integrity.planning.same_data import point_alike


@dataclass(frozen=True, eq=False)
class Restriction:
    key: ForeignKey
    declared: Declaration
    # The key's tables, with the swaps of `io=` applied.
    child: AnyIO
    parents: Sequence[AnyIO]
    # The output through which the run saves a parent, and that parent's index in `parents`.
    output: AnyIO
    place: int


def restrictions_of(
    key: ForeignKey, declared: Declaration, tables: Sequence[AnyIO], graph: Graph
) -> Iterator[Restriction]:
    """Yield a restriction for each parent that the run saves. `tables` are the child, then the parents."""
    child, *parents = tables
    for place, parent in enumerate(parents):
        for output in (io for io in graph.same.overlapping(parent) if io in graph.writers and graph.is_published(io)):
            step = graph.writers[output]
            if output not in step.node.outputs or not point_alike(output, parent):
                raise DeclarationError(
                    f"{declared.name}: {step.name} may write into {declared.parents[place]} through another IO, so "
                    "on_delete='restrict' cannot tell which keys it drops. Use the same IO in both"
                )
            if StoredTable(output).mode == "merge":
                raise DeclarationError(
                    f"{declared.name}: {declared.parents[place]} is merged into, so on_delete='restrict' cannot tell "
                    "before the save which keys it drops. Leave the option out; the child's next check finds them"
                )
            yield Restriction(key, declared, child, parents, output, place)

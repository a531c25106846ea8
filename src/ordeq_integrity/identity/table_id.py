"""The stored identity of a table or an output. It needs no Ordeq, so commands can read it quickly."""

from fnmatch import fnmatchcase
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from ordeq_integrity.identity.partition import Partition

# "overwrite parts" replaces only some of the stored rows, such as the days that it has rows for.
SaveMode = Literal["overwrite", "overwrite parts", "append", "merge", "unknown"]


def short_hash(text: str) -> str:
    """Return a hash of text that identifies a table but may hold a secret."""
    return sha256(text.encode(errors="replace")).hexdigest()[:12]


class NodeId(Struct, frozen=True):
    """The node that saves an output, or that first reads a table."""

    # Its variable as `module:name`, or else its function.
    name: str
    # The place among its outputs. None for a node that saves no IO, and so must write by itself.
    position: int | None = None
    # If it has no variable: a hash of the text that its function was built with, as by `mart("north")`.
    built_with: str | None = None

    def __str__(self) -> str:
        position = "" if self.position is None else f" {self.position}"
        return f"function {self.name}{position} {self.built_with}" if self.built_with else f"node {self.name}{position}"


class TableId(Struct, frozen=True, kw_only=True):
    """A table is the place where it is stored. Its variable and node identify it only if it has no location."""

    location: str | None = None
    # The partition whose run saw this location, which may have that partition's name or time in it.
    partition: Partition | None = None
    # A hash of its Ordeq resource, which names a table whose location changes in another way.
    resource: str | None = None
    # As `module:name`.
    variable: str | None = None
    node: NodeId | None = None
    # True if `io=` put it in the place of the node's own IO.
    is_swapped: bool = False
    # Version 0.3 often stored no certain location, but only hashes of a variable, a node or a location.
    hashes: tuple[str, ...] = ()

    @property
    def place(self) -> str:
        """Where it is, for a message."""
        return self.location or f"no location ({self.variable or self.node})"

    def is_same(self, stored: "TableId") -> bool:
        """Return True if this table of the current run is the one that an earlier run stored."""
        if self.resource and self.resource == stored.resource:
            return True
        if stored.hashes and self._has_hash_of(stored):
            return True
        if self.location or stored.location:
            return self._has_location_of(stored)
        return self._has_variable_of(stored) or (self.node, self.is_swapped) == (stored.node, stored.is_swapped)

    def has_taken_over(self, stored: "TableId") -> bool:
        """Return True if the variable or the node that saved `stored` now saves this other table."""
        return not self.is_same(stored) and (self._has_variable_of(stored) or self._has_node_of(stored))

    def may_be(self, stored: "TableId") -> bool:
        """Return True for the same table, and for one that its variable may have moved with. This is the safe side."""
        return self.is_same(stored) or self._has_variable_of(stored)

    def is_stored_with(self, other: "TableId") -> bool:
        """Return True if the two are in the very same table. Daily files are one output, but not one table."""
        if self.location and other.location:
            # The fields after the question mark choose rows within a table.
            return self.location.partition("?")[0] == other.location.partition("?")[0]
        return self.is_same(other)

    def may_overwrite(self, stored: "TableId") -> bool:
        """Return True if a merge into this table may change the rows that an earlier run saved in `stored`."""
        return self.is_stored_with(stored) if self.is_same(stored) else self.may_be(stored)

    def is_read_at(self, source: str) -> bool:
        """Return True if a job that reads this place, or this resource, may get rows of this table."""
        if source == self.resource:
            return True
        # The fields after the question mark choose rows within a table.
        places = [each.partition("?")[0] for each in self.location.split(" + ")] if self.location else []
        source = source.partition("?")[0]
        return any(
            fnmatchcase(place, source) or _is_within(place, source) or _is_within(source, place) for place in places
        )

    def _has_hash_of(self, stored: "TableId") -> bool:
        if self.is_swapped and stored.location:
            return False
        masked = self.location and self.partition and self.partition.masked(self.location)
        names = (self.variable, self.location, masked, self.node)
        return any(short_hash(str(each)) in stored.hashes for each in names if each)

    def _has_location_of(self, stored: "TableId") -> bool:
        if self.location == stored.location:
            return True
        if not (self.location and stored.location and self.partition and stored.partition):
            return False
        return self.partition.is_same_place(self.location, stored.partition, stored.location)

    def _has_variable_of(self, stored: "TableId") -> bool:
        return self.variable is not None and self.variable == stored.variable

    def _has_node_of(self, stored: "TableId") -> bool:
        ours, theirs = self.node, stored.node
        if not (ours and theirs and ours.name == theirs.name):
            return False
        # Nodes that one function builds are different jobs, if their outputs' variables or their own text say so.
        if ours.built_with and self.variable and stored.variable and self.is_swapped == stored.is_swapped:
            return False
        if self.location and stored.location:
            return ours == theirs
        return ours.position == theirs.position or None in (ours.position, theirs.position)


def _is_within(place: str, folder: str) -> bool:
    return place == folder or place.startswith((f"{folder}/", f"{folder}#"))

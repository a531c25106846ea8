"""What is known of a join once it has been read."""

from dataclasses import dataclass

from ordeq_integrity.declare.foreign_key import Declared


@dataclass(frozen=True)
class JoinedKey:
    """A key that a join relies on: `ForeignKey(child, parent, on=on, parent_on=parent_on)` would guard it.

    Both tables are the user's own IOs or views, as far upstream as the key's columns come unchanged. Where neither the
    code nor the names tell which is the child, `direction_is_known` is false and `child` is the join's left table.
    """

    child: Declared
    on: tuple[str, ...]
    parent: Declared
    parent_on: tuple[str, ...]
    direction_is_known: bool

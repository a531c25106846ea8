"""What waits for what, among nodes and checks, kept free of circles."""

from collections.abc import Hashable, Iterable, Mapping
from graphlib import TopologicalSorter
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)


class Waits(Generic[Item]):
    def __init__(self, required: Mapping[Item, Iterable[Item]]) -> None:
        """Raises `CycleError` if the waits that are required go round in a circle."""
        self._bit = {item: 1 << number for number, item in enumerate(required)}
        # As bits: everything that an item waits for, directly or not.
        self._before: dict[Item, int] = {}
        for item in TopologicalSorter(required).static_order():
            self._before[item] = self.bits(required[item])
            for earlier in required[item]:
                self._before[item] |= self._before[earlier]

    def bits(self, items: Iterable[Item]) -> int:
        return sum(self._bit[item] for item in set(items))

    def before(self, item: Item) -> int:
        return self._before[item]

    def waits_for(self, item: Item, other: Item) -> bool:
        return bool(self._before[item] & self._bit[other])

    def prefer(self, item: Item, after: Item) -> None:
        """Have `item` wait for `after`, unless that would close a circle."""
        if item is after or self.waits_for(item, after) or self.waits_for(after, item):
            return
        added, bit = self._before[after] | self._bit[after], self._bit[item]
        for each, before in self._before.items():
            if each is item or before & bit:
                self._before[each] = before | added

"""Looks integer keys up on PostgreSQL in a map with a byte for each, which is quicker than its hash join."""

from collections.abc import Sequence
from typing import Any

import ibis
import narwhals.stable.v2 as nw

from ordeq_integrity.measure.lookup.by_join import Frame, JoinLookup

_MOST_BYTES = 16_000_000
# Building the map takes a sort, which for more keys costs more than the map saves.
_MOST_KEYS = 1_000_000
_PRESENT, _ABSENT = "1", "0"

_to_bytes = ibis.udf.scalar.builtin(lambda text: None, name="textsend", signature=(("string",), "binary"))
_byte_at = ibis.udf.scalar.builtin(lambda data, place: None, name="get_byte", signature=(("binary", "int32"), "int32"))


class KeyMapLookup(JoinLookup):
    """For a single integer key. The map is made in the query, so no key leaves the database."""

    def lacking(self, child: Frame, columns: Sequence[str]) -> Frame:
        parent, rows = self._parent.to_native(), child.to_native()
        keys = parent.select(key=parent[self._keys[0]].cast("int64"))
        sizes = (
            keys.drop_null()
            .limit(_MOST_KEYS + 1)
            .aggregate(low=ibis._.key.min(), high=ibis._.key.max(), n=ibis._.key.count())
        )
        low, high, count = sizes.to_pyarrow().to_pylist()[0].values()
        if not 0 < count <= _MOST_KEYS or high - low >= _MOST_BYTES:
            return super().lacking(child, columns)
        key = rows[columns[0]].cast("int64")
        is_absent = _byte_at(_map_of(keys, low, high), (key - low).cast("int32")) != ord(_PRESENT)
        lacking: Frame = nw.from_native(rows.filter(key.between(low, high).ifelse(is_absent, True)))
        return lacking


def _map_of(keys: Any, low: int, high: int) -> Any:
    places = keys.filter(keys.key.between(low, high)).select(place=ibis._.key - low).distinct()
    gaps = places.mutate(gap=places.place - places.place.lag().over(order_by="place").fill_null(-1) - 1)
    pieces = ibis.literal(_ABSENT).repeat(gaps.gap.cast("int32")) + _PRESENT
    text = pieces.group_concat("", order_by=gaps.place)
    return gaps.aggregate(map=_to_bytes(text)).map.as_scalar()

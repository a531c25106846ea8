"""PyArrow tables."""

from uuid import UUID

import pyarrow as pa

from ordeq_integrity import check
from support.engines import load


def day(*keys):
    columns = {
        "size": pa.array(["s"]).dictionary_encode(),
        "id": pa.array([UUID(int=1).bytes], pa.uuid()),
        "at": pa.array([1], pa.timestamp("s")),
        "ratio": pa.array([float("nan")], pa.float32()),
        "tags": pa.array([["a"]]),
    }
    table = pa.table(columns, metadata={"from": "shop"}).take([0] * len(keys))
    return table.append_column(pa.field("k", pa.string(), nullable=False), [list(keys)])


def test_a_repair_keeps_the_schema():
    repaired = check(day("a", "z"), day("a"), on="k", on_orphans="unknown", unknown_key="?").repaired_child
    assert repaired.schema.equals(day("a").schema, check_metadata=True)
    assert repaired["k"].to_pylist() == ["a", "?"]


def test_replayed_rows_come_back_in_their_types():
    load(day("z"), day("a"), "d1", replay=True)
    _, received = load(day("a"), day("a", "z"), "d2", replay=True)
    assert received.schema.equals(day("a").schema, check_metadata=True)
    assert repr(received.to_pylist()) == repr(day("a", "z").to_pylist())


def test_text_views_are_repaired_too():
    child = pa.table({"k": pa.array(["a", "z"], pa.string_view())})
    assert check(child, day("a"), on="k", on_orphans="quarantine").repaired_child == child.slice(0, 1)

"""What a daily run moves to and from a bucket (moto's S3, on loopback)"""

import gc
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from time import perf_counter

import polars as pl
import pytest
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from ordeq import Input, node

from benchmarks.timing import DATA, header, milliseconds, row
from ordeq_integrity import ForeignKey, History, run, status
from ordeq_integrity.identity.partition import Partition
from ordeq_integrity.records import replace
from ordeq_integrity.result.run import Run, run_id_at
from ordeq_integrity.store.files import NEW_RESULTS
from ordeq_integrity.store.folder import ResultsFolder
from ordeq_integrity.store.key_table import KeyGroup, KeyTable, update_keys
from ordeq_integrity.store.run_index import RunIndex, update_index
from tests.support.buckets import S3

KEPT_DAYS, NEW_KEYS = 30, 5


def daily_run(server: S3, day: int, checks: int, dirty: int) -> tuple[int, int]:
    """Return the requests and bytes. The first `dirty` checks find new orphan keys each day."""
    columns = {
        f"k{n}": range(day * NEW_KEYS, (day + 1) * NEW_KEYS) if n < dirty else [0] * NEW_KEYS for n in range(checks)
    }
    child, parent = Input(pl.DataFrame(columns)), Input(pl.DataFrame({"id": [0]}))
    keys = [ForeignKey(child, parent, on=name, parent_on="id", name=name, on_orphans="warn") for name in columns]
    server.requests, server.bytes_moved = [], 0
    run(node(lambda rows: None, inputs=child), checks=keys, partition=f"day {day:04}")
    return len(server.requests), server.bytes_moved


def add_earlier_runs(days: range, dirty: int) -> None:
    """Store the latest run again for each of these days. One of the copies is due to expire."""
    folder, now = ResultsFolder(), datetime.now(UTC)
    files, backend = folder.files, s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    bucket, prefix = str(folder.location).split("/")[2:]
    times = {day: now - timedelta(days=days.stop - day, hours=-12) for day in days}
    ids = {day: run_id_at(time) for day, time in times.items()}
    results = files.read(f"{NEW_RESULTS}/{files.names_in(NEW_RESULTS)[-1]}")
    latest = f"runs/{files.names_in('runs')[-1]}"
    names = ["run.json", *(f"orphans/{name}" for name in files.names_in(f"{latest}/orphans"))]
    contents = {name: files.read(f"{latest}/{name}") for name in names}
    for day in days:
        backend.put_object(bucket, f"{prefix}/{NEW_RESULTS}/{ids[day]}.json", results)
    for day in days[-KEPT_DAYS - 1 :]:
        for name, content in contents.items():
            backend.put_object(bucket, f"{prefix}/runs/{ids[day]}/{name}", content)

    def with_runs(index: RunIndex) -> RunIndex:
        for day in days:
            earlier = Run(
                id=ids[day],
                kind="pipeline",
                partition=Partition(f"day {day:04}"),
                started_at=times[day],
                ending="passed",
            )
            index = index.with_run(files, earlier)
        return replace(index, oldest_run=ids[days[-KEPT_DAYS - 1]])

    update_index(folder, with_runs)
    gone = [
        KeyGroup(time, time, None, time, [f"[{day * NEW_KEYS + n}]" for n in range(NEW_KEYS)])
        for day, time in times.items()
    ]

    def with_gone_keys(table: KeyTable) -> KeyTable:
        return replace(table, history=replace(table.history, groups=table.history.groups + gone))

    for number in range(dirty):
        update_keys(folder, f"k{number}", __name__, with_gone_keys)


def main() -> None:
    with S3().listening() as server, pytest.MonkeyPatch.context() as environment:
        environment.setenv("ORDEQ_INTEGRITY_KEEP", f"{KEPT_DAYS}d")
        header("Checks", "Run 3: requests", "kB", "Run 365: requests", "kB", "Bytes, 365 to 3")
        cases = {"1, clean": (1, 0), "200, of which 20 find 5 new keys each day": (200, 20), "200, clean": (200, 0)}
        for label, (checks, dirty) in cases.items():
            server.use_new_bucket(environment, DATA)
            third = [daily_run(server, day, checks, dirty) for day in (1, 2, 3)][-1]
            add_earlier_runs(range(4, 365), dirty)
            last = daily_run(server, 365, checks, dirty)
            row(
                label,
                third[0],
                f"{third[1] / 1000:,.0f}",
                last[0],
                f"{last[1] / 1000:,.0f}",
                f"{last[1] / third[1]:.2f}",
            )
        print()
        header("Read", "Requests", "ms")
        measure(server, "The first look at a year of 200 checks", lambda: History().summary())
        server.use_new_bucket(environment, DATA)
        daily_run(server, 1, 1, 0)
        add_earlier_runs(range(2, 1001), 0)
        measure(server, "`status` on 1,000 partitions", status)


def measure(server: S3, label: str, read: Callable[[], object]) -> None:
    # Each read is timed only once, so the garbage of the runs before it would count.
    gc.collect()
    server.requests, started = [], perf_counter()
    read()
    row(label, len(server.requests), milliseconds(perf_counter() - started))

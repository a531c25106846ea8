"""Streams frames that are made only when a query runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

import polars as pl
from polars.io.plugins import register_io_source

Item = TypeVar("Item")
Made = TypeVar("Made")

_FILES_AT_ONCE = 8
_MOST_SCANS_AT_ONCE = 32


def one_after_another(
    frames: Callable[[], Iterable[pl.LazyFrame]],
    schema: pl.Schema,
    around: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> pl.LazyFrame:
    """Return one frame with the rows of all the frames. Each query calls `frames` again, inside `around`."""

    def batches(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        with around():
            for rows in frames():
                if limit is not None:
                    first = rows.head(limit).collect()
                    rows, limit = first.lazy(), limit - first.height
                if predicate is not None:
                    rows = rows.filter(predicate)
                if columns is not None:
                    rows = rows.select(pl.nth(schema.names().index(name)) for name in columns)
                yield from rows.collect_batches()
                if limit == 0:
                    return

    return register_io_source(batches, schema=schema)


def concatenated(frames: Iterable[pl.LazyFrame]) -> pl.LazyFrame:
    """Join frames of one schema. Polars would start all their scans at once, which for thousands takes minutes."""
    listed = list(frames)
    if len(listed) <= _MOST_SCANS_AT_ONCE:
        return pl.concat(listed)
    groups = [pl.concat(listed[at : at + _MOST_SCANS_AT_ONCE]) for at in range(0, len(listed), _MOST_SCANS_AT_ONCE)]
    return one_after_another(lambda: groups, listed[0].collect_schema())


def a_few_at_once(make: Callable[[Item], Made], items: Sequence[Item]) -> Iterator[Made]:
    """Like `map`, in threads. It works only a little ahead, because each result may hold a whole file."""
    if len(items) == 1:
        yield make(items[0])
        return
    with ThreadPoolExecutor(min(pl.thread_pool_size() + 1, _FILES_AT_ONCE)) as pool:
        started: deque[Future[Made]] = deque()
        for item in items:
            started.append(pool.submit(make, item))
            if len(started) > _FILES_AT_ONCE:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()

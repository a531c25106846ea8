"""The calls to parts of Polars that are unstable or private. Look here first when Polars is upgraded."""

from collections.abc import Callable

import polars as pl

# Polars 1 does not show the format of a partitioned folder, which can only be Parquet or IPC.
_BINARY_SOURCES = {"parquet", "ipc scan", "scan with hive partitioning", "DataFrameScan"}
# These handle each row alone, or add few rows, and keep the order of rows.
_CHEAP_STEPS = {"Select", "SimpleProjection", "HStack", "Filter", "Slice", "MapFunction", "Union", "HConcat", "Cache"}


def is_cheap_to_repeat(query: pl.LazyFrame) -> bool:
    """Return whether a query only filters and maps rows of Parquet files, IPC files or memory."""
    sources, steps = _plan(query)
    return sources <= _BINARY_SOURCES and steps <= _CHEAP_STEPS


def may_read_csv(query: pl.LazyFrame) -> bool:
    """Return whether a query may read CSV. Polars notices a row with too many cells only if it parses every column."""
    return not _plan(query)[0] <= {*_BINARY_SOURCES, "ndjson", "PythonScan"}


def _plan(query: pl.LazyFrame) -> tuple[set[str], set[str]]:
    """Return the kinds of a query's sources and of its other steps, from the nodes that Polars gives to engines."""
    query = query.clone()
    # On a Delta or Iceberg table, `visit` deadlocks: it holds the GIL while another thread asks Python for the files.
    if "PythonDataset" in (text := query.explain(optimized=False)):
        return {"csv" if "csv scan" in text.lower() else "PythonScan"}, set()
    visitor = query._ldf.visit()
    sources: set[str] = set()
    steps: set[str] = set()
    waiting = [visitor.get_node()]
    while waiting:
        visitor.set_node(waiting.pop())
        waiting += (inputs := visitor.get_inputs())
        try:
            node = visitor.view_current_node()
            kind = node.scan_type[0] if type(node).__name__ == "Scan" else type(node).__name__
        except NotImplementedError as error:
            # For some kinds of node, Polars raises an error that holds the kind's name.
            kind = str(error)
        (steps if inputs else sources).add(kind)
    return sources, steps


def pinned_schema(query: pl.LazyFrame) -> pl.Schema:
    """Return a query's schema. Its scans keep the list of files that they have now, unless given a row index later."""
    # Ask a clone. If the scan itself is asked, a later row index on it stops all filters from being pushed down.
    return query.clone().collect_schema()


def collect_every_column(query: pl.LazyFrame) -> pl.DataFrame:
    """Run a query, and parse even the columns that it does not use."""
    return query.collect(optimizations=pl.QueryOptFlags(projection_pushdown=False))


def for_each_batch(query: pl.LazyFrame, take: Callable[[pl.DataFrame], object], *, every_column: bool = False) -> None:
    """Call `take` with each batch of a query's rows, in order, until it returns True."""
    flags = pl.QueryOptFlags(projection_pushdown=not every_column)
    query.sink_batches(lambda batch: take(batch) is True, optimizations=flags)


def for_each_large_batch(query: pl.LazyFrame, take: Callable[[pl.DataFrame], object]) -> None:
    """Like `for_each_batch`, but in any order. For a few narrow columns, that saves a tenth of the time."""
    query.sink_batches(lambda batch: take(batch) is True, chunk_size=1_000_000, maintain_order=False)


def write_partitions(query: pl.LazyFrame, folder: str, key: pl.Expr) -> None:
    """Write IPC files in one subfolder for each value of `key`."""
    query.sink_ipc(pl.PartitionBy(folder, key=key, include_key=False), maintain_order=False)

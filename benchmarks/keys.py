"""Generated keys, and the ways to find their orphans."""

from collections.abc import Callable
from functools import partial

import duckdb
import numpy as np
import polars as pl

from ordeq_integrity import check

ROWS = 10_000_000
N = pl.col("n")


def _hex(seed: int) -> pl.Expr:
    return N.hash(seed).cast(pl.String).str.zfill(18).str.tail(18)


KINDS = {
    # With gaps, as a real table has after deletions.
    "dense integer": {"k": N + N // 10},
    "sparse integer": {"k": (N.hash(1) // 2).cast(pl.Int64)},
    "short text": {"k": "P" + (N * 7919 % 9_999_991).cast(pl.String).str.zfill(7)},
    "long text": {"k": _hex(1) + _hex(2)},
    "two integers": {"a": N // 4, "b": N % 4 * 25 + N // 4 % 25},
}


def references(parents: int, rows: int = ROWS, orphaned: float = 0.001) -> np.ndarray:
    random = np.random.default_rng(0)
    numbers = random.integers(0, parents, rows)
    lost = random.random(rows) < orphaned
    numbers[lost] = random.integers(parents, parents * 2, lost.sum())
    return numbers


def tables(key: dict[str, pl.Expr], parents: int, numbers: np.ndarray) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A child with its own copy of each key, as if read from a file, and a parent in no order."""
    parent = pl.DataFrame({"n": np.random.default_rng(1).permutation(parents)}).select(**key)
    return pl.DataFrame({"n": numbers}).select(**key, amount=N * 0.5).rechunk(), parent.rechunk()


def with_polars(child: pl.DataFrame, parent: pl.DataFrame) -> int:
    on = parent.columns
    return child.lazy().drop_nulls(on).join(parent.lazy(), on=on, how="anti").collect().height


def in_duckdb(child: pl.DataFrame, parent: pl.DataFrame) -> Callable[[], int]:
    """Loaded into DuckDB's own tables beforehand, which is not timed."""
    database = duckdb.connect()
    for name, frame in {"child": child, "parent": parent}.items():
        database.from_arrow(frame.to_arrow()).create(name)
    present = " and ".join(f"{name} is not null" for name in parent.columns)
    query = f"select * from child anti join parent using ({', '.join(parent.columns)}) where {present}"
    return lambda: database.sql(query).to_arrow_table().num_rows


def with_pointblank(child: pl.DataFrame, parent: pl.DataFrame) -> int:
    import pointblank

    on = parent.columns if parent.width > 1 else parent.columns[0]
    validation = pointblank.Validate(child).col_vals_in_table(columns=on, ref_table=parent, ref_column=on)
    return validation.interrogate().n_failed(1, scalar=True)


def contenders(child: pl.DataFrame, parent: pl.DataFrame) -> dict[str, Callable[[], int]]:
    return {
        "ours": lambda: check(child, parent, on=parent.columns).orphan_count,
        "Polars": partial(with_polars, child, parent),
        "DuckDB": in_duckdb(child, parent),
    }

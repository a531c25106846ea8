"""Tells when a node's filter is the same as a check's `where`."""

from dataclasses import dataclass

import narwhals as nw
import polars as pl


@dataclass(frozen=True)
class Condition:
    """A filter, by the fingerprint of each way in which a check could spell it."""

    columns: tuple[str, ...]
    fingerprints: frozenset[bytes | str]


def condition_of(*spellings: object) -> Condition | None:
    """The first spelling is a Polars expression or SQL text."""
    expression = _as_polars(spellings[0])
    if expression is None:
        return None
    return Condition(tuple(expression.meta.root_names()), frozenset(filter(None, map(fingerprint, spellings))))


def fingerprint(where: object) -> bytes | str | None:
    if isinstance(where, nw.Expr):
        return repr(where)
    try:
        return None if (expression := _as_polars(where)) is None else expression.meta.serialize()
    except pl.exceptions.PolarsError:
        # It holds a Python function.
        return None


def _as_polars(where: object) -> pl.Expr | None:
    try:
        return pl.sql_expr(where) if isinstance(where, str) else where if isinstance(where, pl.Expr) else None
    except pl.exceptions.PolarsError:
        return None

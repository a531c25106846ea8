"""Outputs that are held back until the checks have passed."""

import copy
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import polars as pl
from ordeq import IO

from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.pipeline.ordeq_private import AnyIO


class HeldOutput(IO[Any]):
    """Stands in for an output until the checks have passed."""

    snapshot: Any = None

    def load(self) -> Any:
        raise NotImplementedError("the node that produces this has not run")

    def save(self, data: Any) -> None:
        # A later node may change the value in place before the real output saves it.
        self.snapshot = data
        if nw.dependencies.is_pandas_dataframe(data):
            self.snapshot = copy.copy(data)
        elif isinstance(data, pl.DataFrame | dict | list | set) or nw.dependencies.is_numpy_array(data):
            # What holds a connection cannot be copied.
            with suppress(Exception):
                self.snapshot = copy.deepcopy(data)


def refuse_reading_by_name(node: str, inputs: Iterable[Any], outputs: Iterable[Any], held: Iterable[AnyIO]) -> None:
    """A DuckDB query that names a held table would be checked on its old rows, and then saved with its new ones."""
    names = {str(getattr(io, "table", None) or getattr(io, "view", "")).lower().rpartition(".")[2] for io in held} - {
        ""
    }
    if names and (named := (_tables_in(outputs) - _tables_in(inputs)) & names):
        raise DeclarationError(
            f"{node} reads the table {min(named)} by name, but that is saved only once the checks have passed. "
            "Build on the relation that the node is given instead"
        )


def _tables_in(values: Iterable[Any]) -> set[str]:
    tables = set()
    for relation in filter(nw.dependencies.is_duckdb_relation, values):
        import duckdb

        # A query that cannot be analysed is no reason to stop a run.
        with suppress(duckdb.Error):
            tables |= {name.lower() for name in duckdb.get_table_names(relation.sql_query())}
    return tables

"""Loads a pipeline's nodes and checks, and looks up the columns of its tables."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, NoReturn
from unittest.mock import patch

import narwhals as nw
from ordeq import Node, View

from ordeq_integrity.adopt.coverage.lineage import Ref
from ordeq_integrity.declare.foreign_key import Declared, ForeignKey
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.identity import ordeq_private
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.pipeline.planning.graph import modules_in, nodes_in
from ordeq_integrity.pipeline.planning.same_data import SameData, load_alike
from ordeq_integrity.pipeline.planning.user_modules import Variables, find_checks, import_named

_ROW_LIMITS = {"PolarsEagerCSV": "n_rows", "PolarsEagerParquet": "n_rows", "PandasCSV": "nrows", "PandasExcel": "nrows"}


class Pipeline:
    def __init__(self, modules: Sequence[str], checks: Sequence[str] | None = None) -> None:
        with patch(ordeq_private.RUNS_A_NODE, _refuse_to_run), patch("ordeq_integrity.run", _refuse_to_run):
            try:
                named = [import_named(name) for name in modules]
                # Each comes after the nodes that make its inputs.
                self.nodes = _in_order(nodes_in(named))
                self.foreign_keys = list(find_checks(named, checks).foreign_keys)
                found = modules_in(named)
            except SystemExit:
                _refuse_to_run()
        self.files = [file for module in found if (file := getattr(module, "__file__", None))]
        self.packages = frozenset(module.__name__.partition(".")[0] for module in found)
        self.ios = list(dict.fromkeys(io for node in self.nodes for io in (*node.inputs, *node.outputs)))
        views = [view for node in self.nodes for view in (*node.views, node) if isinstance(view, View)]
        declared = [table for key in self.foreign_keys for table in (key.child, *key.parents)]
        # Maps the `id()` of each IO and view to one table. IOs that load the same frame map to the same one.
        self.tables = _tables(self.ios, [*views, *declared])
        self._variables = Variables([*self.tables.values(), *self.foreign_keys], found)
        self._columns_of, self._declared = cache(_columns_of), dict[int, list[Any]]()
        for key in self.foreign_keys:
            for table, parts in [(key.child, key.child_parts), *((each, key.parent_parts) for each in key.parents)]:
                self._declared.setdefault(id(self.table(table)), []).extend(parts)

    def declared_as(self, io: object, ref: Ref) -> str | None:
        """Return the column's name in a check on this table, if any. Such a column must exist, or the run fails."""
        names = [each for each in self._declared.get(id(self.table(io)), ()) if isinstance(each, str)]
        return ref.name if ref.name in names else next(filter(ref.is_called, names), None)

    def has_column(self, io: object, ref: Ref) -> bool | None:
        """Return whether a table has this column, or None if it cannot be loaded locally."""
        return None if (columns := self._columns_of(self.table(io))) is None else any(map(ref.is_called, columns))

    def table(self, declared: object) -> Declared:
        """Return the one IO or view that represents this data."""
        return self.tables[id(declared)]

    def name_of(self, table: object) -> str:
        return self._variables.table_name(table)

    def check_name(self, key: ForeignKey) -> str:
        variable = self._variables.of(key)
        return key.name or (variable[1] if variable else f"the key of {self.name_of(self.table(key.child))}")


def may_accumulate(io: Any) -> bool:
    """Return True if saving may keep the rows of earlier runs."""
    return not ordeq_private.is_in_memory(io) and StoredTable(io).mode != "overwrite"


def _keeps_rows(io: Any) -> bool:
    return StoredTable(io).mode in ("append", "merge", "overwrite parts")


def _columns_of(io: Any) -> list[str] | None:
    # Never contact a database server or a bucket, and never start a Spark session.
    path, package, limit = StoredTable(io).path, type(io).__module__, _ROW_LIMITS.get(type(io).__name__)
    is_file = path is not None and Path(path).exists() and "spark" not in package
    if is_file or (path is None and package.startswith("ordeq_duckdb")):
        with suppress(Exception):
            # Load a copy of the IO, because Ordeq would keep options passed to `load` for every later load.
            loaded = io.with_load_options(**ordeq_private.load_options_of(io) | ({limit: 0} if limit else {})).load()
            index = getattr(getattr(loaded, "index", None), "names", ())
            return [str(name) for name in (*nw.from_native(loaded).collect_schema().names(), *index)]
    return None


def _refuse_to_run(*_: object, **__: object) -> NoReturn:
    raise DeclarationError(
        "a module runs its pipeline, or exits, when imported; "
        'put that under if __name__ == "__main__", or name only the modules of nodes'
    )


def _in_order(nodes: list[Node[..., Any]]) -> list[Node[..., Any]]:
    # Ordeq copies a view when it names it, so remove duplicates. Sort by position, as nodes are slow to hash.
    distinct = list({(id(node.func), node.inputs, node.outputs): node for node in nodes}.values())
    sorter: TopologicalSorter[Any] = TopologicalSorter()
    for place, node in enumerate(distinct):
        sorter.add(place, *node.inputs)
        for io in node.outputs:
            sorter.add(io, place)
    try:
        return [distinct[each] for each in sorter.static_order() if isinstance(each, int)]
    except CycleError as error:
        circle = " -> ".join(distinct[each].func.__name__ for each in error.args[1] if isinstance(each, int))
        raise DeclarationError(f"the nodes depend on each other in a circle: {circle}") from None


def _tables(ios: list[Any], declared: list[Any]) -> dict[int, Declared]:
    tables: dict[int, Declared] = {}
    for view in declared:
        if isinstance(view, View):
            tables[id(view)] = tables.setdefault(id(view.outputs[0]), view)
    every = [*ios, *(each for each in declared if not isinstance(each, View))]
    # No two IOs in memory are the same table, and comparing each with each is slow.
    for io in filter(ordeq_private.is_in_memory, every):
        tables.setdefault(id(io), io)
    same = SameData(every)
    for io in every:
        if id(io) not in tables:
            alike = [each for each in same.as_in(io) if id(each) in tables and load_alike(each, io)]
            # A node that appends returns only its batch, which is all that a check on its output sees.
            alike = [each for each in alike if _keeps_rows(each) == _keeps_rows(io)]
            tables[id(io)] = tables[id(alike[0])] if alike else io
    return tables

"""Tells which columns a table has, which decides whose column a join of joins uses."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import narwhals as nw

from ordeq_integrity.coverage.pipeline import Pipeline, load_options_of

_NO_ROWS: dict[str, dict[str, int]] = {
    "PolarsEagerCSV": {"n_rows": 0},
    "PolarsEagerParquet": {"n_rows": 0},
    "PandasCSV": {"nrows": 0},
    "PandasExcel": {"nrows": 0},
}


class Headers:
    """The columns that checks name, and failing that those of a local file, which is loaded at most once."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._declared: dict[int, list[str]] = {}
        self._loaded: dict[int, list[str] | None] = {}
        for key in pipeline.foreign_keys:
            for table, columns in [(key.child, key.keys), *((parent, key.parent_keys) for parent in key.parents)]:
                names = self._declared.setdefault(id(pipeline.table(table)), [])
                names += [name for name in columns if isinstance(name, str)]

    def declared_as(self, table: object, name: str, any_case: bool) -> str | None:
        """The column as a check spells it. A run fails if the table lacks it."""
        return _find(self._declared.get(id(table), []), name, any_case)

    def has(self, table: object, name: str, any_case: bool) -> bool | None:
        if id(table) not in self._loaded:
            self._loaded[id(table)] = _columns_of(table)
        columns = self._loaded[id(table)]
        return None if columns is None else _find(columns, name, any_case) is not None


def _find(columns: list[str], name: str, any_case: bool) -> str | None:
    if name in columns:
        return name
    return next((each for each in columns if any_case and each.casefold() == name.casefold()), None)


def _columns_of(io: Any) -> list[str] | None:
    # A database or a bucket is never contacted, and a Spark session never started.
    path = getattr(io, "path", None)
    if isinstance(path, str | Path) and Path(path).exists() and "spark" not in type(io).__module__:
        with suppress(Exception):
            # On a copy: Ordeq would keep options given to `load` for every later load.
            loaded = io.with_load_options(**load_options_of(io) | _NO_ROWS.get(type(io).__name__, {})).load()
            index = getattr(getattr(loaded, "index", None), "names", ())
            return [str(name) for name in (*nw.from_native(loaded).collect_schema().names(), *index)]
    return None

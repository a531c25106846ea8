"""Work that every forked process would repeat. The process that they are forked from does it once, on import."""

import gc
from contextlib import suppress
from functools import cache
from importlib import import_module

import typer.main

from ordeq_integrity.cli import app

_LIBRARIES = ["filelock", "jinja2", "narwhals._polars.namespace", "ordeq_polars", "rich.console", "rich.table", "yaml"]
_LIBRARIES += ["sqlglot.dialects.duckdb", "sqlglot.dialects.postgres", "support.forked", "xlsxwriter"]
_OWN = ["cli.check_files", "cli.program", "discover", "pipeline.runner", "present.report", "store.history", "totals"]

for name in [*_LIBRARIES, *(f"ordeq_integrity.{name}" for name in _OWN)]:
    with suppress(ImportError):
        import_module(name)

typer.main.get_command = cache(typer.main.get_command)
typer.main.get_command(app)
# A garbage collection would write to every inherited object, and so copy the memory that holds it.
gc.freeze()

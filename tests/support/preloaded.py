"""Work that every forked process would repeat. The process that they are forked from does it once, on import."""

import gc
from contextlib import suppress
from importlib import import_module

_LIBRARIES = ["filelock", "jinja2", "narwhals._polars.namespace", "ordeq_polars", "rich.console", "rich.table", "yaml"]
_LIBRARIES += ["sqlglot.dialects.duckdb", "sqlglot.dialects.postgres", "support.forked", "xlsxwriter"]
_OWN = ["cli.check_files", "cli.program", "discover", "pipeline.runner", "present.report", "store.history", "totals"]

for name in [*_LIBRARIES, *(f"ordeq_integrity.{name}" for name in _OWN)]:
    with suppress(ImportError):
        import_module(name)

# A garbage collection would write to every inherited object, and so copy the memory that holds it.
gc.freeze()

"""Finds SQL among a call's arguments, and reads it if sqlglot is installed."""

import re
from functools import partial
from importlib.util import find_spec
from typing import Any

from ordeq_integrity.adopt.coverage.lineage import Either, Lineage, Opaque
from ordeq_integrity.adopt.coverage.values import PLACEHOLDER, Call, FrameValue, Reading, as_frame, is_name
from ordeq_integrity.text import needs_extra

RUNS_SQL = {"sql", "execute", "raw_sql", "read_sql", "read_sql_query", "read_database", "read_database_uri"}
REGISTERS = {"createOrReplaceTempView", "createTempView", "create_view", "to_view", "register", "SQLContext"}
_QUERY = re.compile(r"^\W*(select|with|from|insert|create|copy|update|delete|merge)\s", re.I | re.M)
_JOIN_SIGNS = r"\b(from|into)\b.*\b(join|using)\b|\(\s*select\b|\bfrom\s+[\w.\"`]+(\s+(as\s+)?\w+)?\s*,"
_MAY_JOIN = re.compile(rf"{_JOIN_SIGNS}|\)\s*(as\s+)?\w*\s*,.*=", re.IGNORECASE | re.DOTALL)


def has_join(value: object) -> bool:
    """Return True if the value looks like an SQL query with a join."""
    return isinstance(value, str) and bool(_QUERY.search(value) and _MAY_JOIN.search(value))


def register(reading: Reading, receiver: Any, call: Call) -> None:
    """Record the frames that a call registers as SQL tables or views."""
    named = {name: each for name, each in call.options.items() if isinstance(each, FrameValue)}
    if isinstance(first := call.argument(0, "name", "frames"), dict):
        named |= first
    elif is_name(first):
        named = {first: call.args[1] if len(call.args) > 1 else next(iter(named.values()), receiver)}
    for name, frame in named.items():
        reading.name_table(str(name), as_frame(frame).lineage)


def read_query(reading: Reading, text: Any, receiver: Any, call: Call) -> FrameValue:
    """Add a query's joins to the reading, and return its result."""
    nearby = (receiver, *call.variables.values()) if call.name else ()
    engine = next((each.engine for each in nearby if isinstance(each, FrameValue) and each.engine), None)
    # For `execute` and `read_sql`, the call alone does not show the engine of the result.
    result = FrameValue(Opaque("comes from SQL that is unread"), engine if call.name == "sql" else None)
    text = text if isinstance(text, str) else PLACEHOLDER
    if PLACEHOLDER in text and not re.search(r"[a-z]", text.replace(PLACEHOLDER, ""), re.IGNORECASE):
        reading.add_unread(call.site, "its SQL is only known at run time, and may hold joins")
        return result
    why = needs_extra("reading SQL", "discover")
    if find_spec("sqlglot"):
        from ordeq_integrity.adopt.coverage.engines.sql import read_statements

        # Spark takes frames as `{name}`.
        text = re.sub(r"\{(\w+)\}", lambda found: found[1] if found[1] in call.options else found[0], text)
        find = partial(_find_table, reading, receiver, call, engine)
        if lineage := read_statements(reading, text, call.site, find, engine):
            return result.then(lineage)
        why = "its SQL cannot be parsed"
    if _MAY_JOIN.search(text) or PLACEHOLDER in text:
        reading.add_unread(call.site, why)
    return result


def _find_table(reading: Reading, receiver: Any, call: Call, engine: str | None, name: str) -> Lineage:
    given = {option: each for option, each in call.options.items() if isinstance(each, FrameValue)}
    if isinstance(receiver, FrameValue):
        given[str(call.args[0] if call.name == "query" else call.options.get("table_name", "self"))] = receiver
    if name in given:
        return given[name].lineage
    if registered := reading.registered.get(name.lower()):
        return registered
    stored = reading.stored.get(name.lower())
    # DuckDB and Polars look among the caller's variables. A database on another connection does not.
    sees_variables = engine in ("duckdb", "polars", "pandas", None) and call.name in ("sql", "execute", "query")
    variable = call.variables.get(name) if sees_variables else None
    if not isinstance(variable, FrameValue):
        return stored or Opaque(f"is called {name} in SQL, but the pipeline has no table of that name")
    is_same = getattr(variable.lineage, "io", variable) is getattr(stored, "io", None)
    return Either((variable.lineage, stored)) if stored and not is_same else variable.lineage

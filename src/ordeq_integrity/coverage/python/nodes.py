"""Reads each node of a pipeline, and passes its result to the nodes that use it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from ordeq import Node, View

from ordeq_integrity.coverage.engines import sql_text
from ordeq_integrity.coverage.lineage import Either, Lineage, Loaded, Named, Opaque
from ordeq_integrity.coverage.pipeline import Pipeline, may_accumulate
from ordeq_integrity.coverage.python import calls, functions
from ordeq_integrity.coverage.python.statements import follow
from ordeq_integrity.coverage.reading import MOST_VISITS, Call, Reading
from ordeq_integrity.coverage.source import FunctionAst, Site, site_at
from ordeq_integrity.coverage.values import INCOMPLETE, UNKNOWN, FrameValue, copied, either, items_of, names_in
from ordeq_integrity.identity import ordeq_private
from ordeq_integrity.identity.stored_table import StoredTable

_ENGINE_NAMES = re.compile(r"\b(?:ordeq_|py)?(polars|pandas|spark|ibis|duckdb|pl|pd)\b")
_SHORT_NAMES = {"pl": "polars", "pd": "pandas"}


def read_nodes(pipeline: Pipeline) -> list[Reading]:
    """Return a reading for each of the pipeline's nodes, in their order."""
    readings = list(_read_in_order(pipeline, []))
    edits = [(node, each.edited) for node, each in zip(pipeline.nodes, readings, strict=True) if each.edited]
    # Ordeq passes the same object to every node that reads a table, so each may see the others' in-place changes.
    return list(_read_in_order(pipeline, edits)) if edits else readings


def _read_in_order(pipeline: Pipeline, edits: Sequence[tuple[object, dict[object, Lineage]]]) -> Iterator[Reading]:
    made: dict[object, Any] = {}
    stored = _by_sql_name([Loaded(io) for io in pipeline.ios])
    for node in pipeline.nodes:
        parameters = list(signature(node.func).parameters.values())
        annotations = [each.annotation for each in parameters] + [None] * len(node.inputs)
        args = [_received(io, annotation, made) for io, annotation in zip(node.inputs, annotations, strict=False)]
        frames = {io: arg for io, arg in zip(node.inputs, args, strict=True) if isinstance(arg, FrameValue)}
        own = _by_sql_name([frame.lineage for frame in frames.values() if isinstance(frame.lineage, Loaded)])
        for io, frame in frames.items():
            if others := [edited[io] for editor, edited in edits if editor is not node and io in edited]:
                frame.lineage = Either((frame.lineage, *others))
        before = {io: frame.lineage for io, frame in frames.items()}
        reading = Reading(follow, pipeline.packages, stored | own)
        function = functions.unwrapped(reading, node)
        code = getattr(getattr(function, "func", function), "__code__", None)
        call = Call(site_at(code.co_filename, code.co_firstlineno) if code else Site("", 0), "", args, {}, {})
        try:
            result = _read_node(reading, node, call)
        except RecursionError:
            result, reading.joins = UNKNOWN, []
            reading.add_unread(call.site, f"its loops and helpers repeat some code more than {MOST_VISITS:,} times")
        results = [result] if len(node.outputs) == 1 else items_of(result) or []
        for output, value in zip(node.outputs, results + [UNKNOWN] * len(node.outputs), strict=False):
            # Nodes that run at different times may write the same output.
            made[output] = either(made.get(output, value), value)
        reading.edited = {io: each.lineage for io, each in frames.items() if each.lineage is not before[io]}
        yield reading


def _read_node(reading: Reading, node: Node[..., Any], call: Call) -> Any:
    for io in node.inputs:
        if sql_text.has_join(query := getattr(io, "query", None)):
            sql_text.read_query(reading, query, None, call)
    result = calls.call_function(reading, node, call)
    if sql_text.has_join(result) and not isinstance(node, View):
        sql_text.read_query(reading, result, None, call)
    # A function that the code only refers to may still be called, so read it with unknown arguments.
    done: set[FunctionAst] = set()
    while waiting := [
        function
        for definition, (function, escapes) in reading.referenced.items()
        if definition not in done and (escapes or definition not in reading.entered)
    ]:
        done.add(waiting[0].definition)
        follow(reading, waiting[0], Call(call.site, "", [INCOMPLETE], {}, {}))
    return result


def _received(io: Any, annotation: object, made: Mapping[object, Any]) -> Any:
    """Return the value that a node gets for this input."""
    value = made.get(io, UNKNOWN)
    constant = ordeq_private.own_fields(io).get("value") if ordeq_private.is_in_memory(io) else None
    if isinstance(constant, str | list | tuple | dict):
        return copied(constant)
    if isinstance(value, str | list | tuple | dict) and StoredTable(io).path is None:
        return copied(value)
    if io not in made and (path := Path(StoredTable(io).path or "")).suffix == ".sql" and path.is_file():
        return path.read_text(encoding="utf-8")
    made_from = value.lineage if isinstance(value, FrameValue) else Opaque("is made by code that cannot be read")
    hints = [*(kind.__module__ for kind in type(io).__mro__), getattr(value, "engine", None), annotation]
    hints += [getattr(type(io).load, "__annotations__", {}).get("return"), type(constant).__module__]
    found = _ENGINE_NAMES.search(" ".join(map(str, hints)))
    lineage: Lineage = Loaded(io, made_from, may_accumulate(io)) if io in made else Loaded(io)
    if index := names_in(ordeq_private.load_options_of(io).get("index_col")):
        lineage = Named(lineage, index=index)
    engine = found and _SHORT_NAMES.get(found[1], found[1])
    return FrameValue(lineage, engine, may_be_none=not _ENGINE_NAMES.search(type(io).__module__))


def _by_sql_name(tables: list[Loaded]) -> dict[str, Lineage]:
    found: dict[str, Lineage] = {}
    for table in tables:
        for field in ("table", "view", "name") if not hasattr(table.io, "path") else ():
            if isinstance(name := vars(table.io).get(field), str):
                ambiguous = Opaque(f"is called {name} in SQL, but several tables have that name")
                found[name.lower()] = ambiguous if name.lower() in found else table
    return found

"""Reads each node of a pipeline, branch by branch, and passes its result to the nodes that use it."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from inspect import signature
from pathlib import Path
from typing import Any

from ordeq import Node, View

from ordeq_integrity.adopt.coverage.engines import sql_text
from ordeq_integrity.adopt.coverage.lineage import Either, Lineage, Loaded, Named, Opaque
from ordeq_integrity.adopt.coverage.pipeline import Pipeline, may_accumulate
from ordeq_integrity.adopt.coverage.python import calls, functions
from ordeq_integrity.adopt.coverage.python.builtin_calls import mark_incomplete
from ordeq_integrity.adopt.coverage.python.expressions import Evaluator, operated
from ordeq_integrity.adopt.coverage.source import FunctionAst, Site, site_at
from ordeq_integrity.adopt.coverage.values import (
    INCOMPLETE,
    MOST_VISITS,
    PLACEHOLDER,
    UNKNOWN,
    Call,
    FrameValue,
    Function,
    Reading,
    copied,
    either,
    items_of,
    names_in,
)
from ordeq_integrity.identity import ordeq_private
from ordeq_integrity.identity.stored_table import StoredTable

_ENGINE_NAMES = re.compile(r"\b(?:ordeq_|py)?(polars|pandas|spark|ibis|duckdb|pl|pd)\b")
_SHORT_NAMES = {"pl": "polars", "pd": "pandas"}

# A function's local variables at some line. None if that line cannot be reached.
Locals = dict[str, Any] | None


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
            reading.add_unread(call.site, f"its code is nested too deeply, or repeats more than {MOST_VISITS:,} times")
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
        for attribute in ("table", "view", "name") if not hasattr(table.io, "path") else ():
            if isinstance(name := vars(table.io).get(attribute), str):
                ambiguous = Opaque(f"is called {name} in SQL, but several tables have that name")
                found[name.lower()] = ambiguous if name.lower() in found else table
    return found


def follow(reading: Reading, function: Function, call: Call) -> Any:
    """Read a function with these arguments, and return its possible result."""
    definition = function.definition
    if definition in reading.stack:
        functions.record(reading, function, escapes=True)
        return UNKNOWN
    reading.entered.add(definition)
    reading.stack.append(definition)
    conditional = reading.conditional
    evaluator = Evaluator(reading, function.file, function.variables.new_child(_bound(function, call)))
    if isinstance(definition, ast.Lambda):
        result = evaluator.value_of(definition.body)
    else:
        body = _Body(evaluator)
        results = [*body.returned, None] if body.read(definition.body) else body.returned
        result = reduce(either, results) if results else UNKNOWN
    reading.stack.pop()
    reading.conditional = conditional
    return result


def _bound(function: Function, call: Call) -> dict[str, Any]:
    signature = function.definition.args
    positional = [*signature.posonlyargs, *signature.args]
    named = [*positional, *signature.kwonlyargs]
    given = copied(dict(function.defaults)) | dict(call.options)
    given |= {each.arg: value for each, value in zip(positional, call.args, strict=False)}
    bound = {each.arg: given.get(each.arg, UNKNOWN) if call.is_complete else UNKNOWN for each in named}
    # Remember that an unknown argument is a string, so that its `join` is not taken for a join of tables.
    texts = [each.arg for each in named if each.annotation and ast.unparse(each.annotation) == "str"]
    bound |= {name: PLACEHOLDER for name in texts if bound[name] is UNKNOWN}
    rest = {name: value for name, value in call.options.items() if name not in bound}
    for extra, value in ((signature.vararg, tuple(call.args[len(positional) :])), (signature.kwarg, rest)):
        if extra:
            bound[extra.arg] = value if call.is_complete else UNKNOWN
    return bound


@dataclass(frozen=True)
class _Body:
    evaluator: Evaluator
    returned: list[Any] = field(default_factory=list)
    # For each loop that is being read, the states at its `break`s and at its `continue`s.
    jumps: list[dict[type[ast.stmt], list[Locals]]] = field(default_factory=list)

    def read(self, statements: Iterable[ast.stmt]) -> bool:
        """Read the statements. Return True if the line after them can be reached."""
        return all(self._statement(each) for each in statements)

    def _statement(self, statement: ast.stmt) -> bool:  # noqa: C901
        evaluator = self.evaluator
        match statement:
            case ast.Assign() | ast.AnnAssign() if statement.value:
                result = evaluator.value_of(statement.value)
                for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                    evaluator.assign(target, result)
            case ast.AugAssign(target, operation, value):
                result = operated(operation, before := evaluator.value_of(target), evaluator.value_of(value))
                mark_incomplete(before)
                evaluator.assign(target, result)
            case ast.Delete(targets):
                for target in targets:
                    evaluator.assign(target, UNKNOWN)
            case ast.Return(value):
                self.returned.append(evaluator.value_of(value))
                # The rest of a helper may not run, so the caller cannot rely on its in-place changes.
                evaluator.reading.conditional += len(evaluator.reading.stack) > 1
                return False
            case ast.Break() | ast.Continue():
                self.jumps[-1][type(statement)].append(self._state())
                evaluator.reading.conditional += 1
                return False
            case ast.If(test, body, otherwise):
                if (outcome := evaluator.outcome_of(test)) is not None:
                    return self.read(body if outcome else otherwise)
                return self._one_of([body, otherwise])
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(statement)
            case ast.Try() | ast.TryStar():
                return self._try(statement)
            case ast.Match(subject, cases):
                evaluator.value_of(subject)
                for each in (part for case in cases for part in ast.walk(case.pattern)):
                    evaluator.variables[getattr(each, "name", None) or "_"] = UNKNOWN
                return self._one_of([*([ast.Expr(case.guard or subject), *case.body] for case in cases), []])
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    evaluator.value_of(item.context_expr)
                    if item.optional_vars:
                        evaluator.assign(item.optional_vars, UNKNOWN)
                if any("suppress" in ast.unparse(item.context_expr) for item in items):
                    return self._try(ast.Try(body, [ast.ExceptHandler(body=[])], [], []))
                return self.read(body)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                function = evaluator.function(statement)
                evaluator.variables[name] = UNKNOWN if statement.decorator_list else function
            case ast.ClassDef(name, body=body):
                self.read(body)
                evaluator.variables[name] = UNKNOWN
            case ast.Import() | ast.ImportFrom():
                self._import(statement)
            case ast.Nonlocal(names) | ast.Global(names):
                evaluator.reading.reassigned.update(names)
                for own in evaluator.own_variables:
                    own.update(dict.fromkeys(own.keys() & names, UNKNOWN))
            case _:
                evaluator.value_of(statement.value if isinstance(statement, ast.Expr) else statement)
        return not isinstance(statement, ast.Raise)

    def _state(self) -> dict[str, Any]:
        return dict(self.evaluator.variables.maps[0])

    def _resume(self, states: Sequence[Locals]) -> bool:
        """Merge these states, and continue from the result. Return False if none can be reached."""
        merged: dict[str, Any] = {}
        reached = [state for state in states if state is not None]
        for state in reached:
            merged |= {name: either(merged.get(name, value), value) for name, value in state.items()}
        self.evaluator.variables.maps[0].clear()
        self.evaluator.variables.maps[0].update(merged)
        return bool(reached)

    def _branch(self, start: Sequence[Locals], statements: Iterable[ast.stmt]) -> Locals:
        with self.evaluator.reading.conditionally():
            return self._state() if self._resume(start) and self.read(statements) else None

    def _one_of(self, branches: Sequence[Sequence[ast.stmt]]) -> bool:
        start = self._state()
        return self._resume([self._branch([start], branch) for branch in branches])

    def _try(self, statement: ast.Try | ast.TryStar) -> bool:
        passed: list[Locals] = [self._state()]
        for each in statement.body:
            passed.append(self._branch(passed[-1:], [each]))
        ends = [self._branch(passed[-1:], statement.orelse)]
        ends += [self._branch(passed, handler.body) for handler in statement.handlers]
        is_reached = self._resume(ends)
        return (is_reached or self._resume(passed)) and self.read(statement.finalbody) and is_reached

    def _loop(self, loop: ast.For | ast.AsyncFor | ast.While) -> bool:
        """Unroll a loop over known items. Read any other loop twice, so that one pass can affect the next."""
        items = None if isinstance(loop, ast.While) else items_of(self.evaluator.value_of(loop.iter))
        exits: list[Locals] = []
        self.evaluator.reading.conditional += items is None
        for item in [UNKNOWN, UNKNOWN] if items is None else items:
            skipped = self._state() if items is None else None
            if isinstance(loop, ast.While):
                self.evaluator.value_of(loop.test)
            else:
                self.evaluator.assign(loop.target, item)
            self.jumps.append({ast.Break: exits, ast.Continue: []})
            end = self._state() if self.read(loop.body) else None
            if not self._resume([skipped, end, *self.jumps.pop()[ast.Continue]]):
                return self._resume(exits)
        self.evaluator.reading.conditional -= items is None
        return self._resume([self._state() if self.read(loop.orelse) else None, *exits])

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Run an import inside a function, because the imported helpers may contain joins."""
        found = {name: self.evaluator.variables.get(name) for name in ("__package__", "__name__")}
        names = [each.asname or each.name.partition(".")[0] for each in statement.names]
        try:
            exec(compile(ast.Module([statement], []), self.evaluator.file, "exec"), found)
        except ImportError as error:
            why = f"it imports a module that is missing here, and that may hold joins: {error}"
            self.evaluator.reading.add_unread(site_at(self.evaluator.file, statement.lineno), why)
        self.evaluator.variables.update({name: found.get(name, UNKNOWN) for name in names})

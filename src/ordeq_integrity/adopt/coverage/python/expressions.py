"""Evaluates an expression without running it, and visits every call in it."""

import ast
from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ordeq_integrity.adopt.coverage import values
from ordeq_integrity.adopt.coverage.engines import columns, frames
from ordeq_integrity.adopt.coverage.python import calls, functions
from ordeq_integrity.adopt.coverage.python.builtin_calls import mark_incomplete
from ordeq_integrity.adopt.coverage.source import FunctionAst, site_of
from ordeq_integrity.adopt.coverage.values import (
    INCOMPLETE,
    MOST_VISITS,
    UNKNOWN,
    Call,
    Column,
    FrameValue,
    Reading,
    is_constant,
    items_of,
)
from ordeq_integrity.records import replace

_METHODS: dict[type, str] = {ast.Eq: "__eq__", ast.NotEq: "__ne__", ast.Lt: "__lt__", ast.LtE: "__le__"}
_METHODS |= {ast.Gt: "__gt__", ast.GtE: "__ge__", ast.BitAnd: "__and__", ast.BitOr: "__or__", ast.Invert: "__invert__"}
_SEQUENCES = {ast.List: list, ast.Tuple: tuple, ast.Set: list}
_LONGEST = 10_000_000


@dataclass(frozen=True)
class Evaluator:
    """Evaluates the expressions of one function call. The first map in `variables` holds its local variables."""

    reading: Reading
    file: str
    variables: ChainMap[str, Any]

    @property
    def own_variables(self) -> list[MutableMapping[str, Any]]:
        """Return the variables of the functions being read, without the real closure, globals and builtins."""
        return self.variables.maps[:-3]

    def value_of(self, node: ast.AST | None) -> Any:
        value = self._value_of(node)
        self.reading.visits[node] += isinstance(node, ast.expr)
        if self.reading.visits[node] > MOST_VISITS or (isinstance(value, str | list | tuple) and len(value) > _LONGEST):
            raise RecursionError
        return value

    def _value_of(self, node: ast.AST | None) -> Any:  # noqa: C901
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._variable(name)
            case ast.Attribute(owner, name):
                functions.record(self.reading, value := calls.attribute(self.reading, self.value_of(owner), name))
                return value
            case ast.Call():
                return self._call(node)
            case ast.Subscript(owner, key):
                return self._subscript(self.value_of(owner), self.value_of(key))
            case ast.Slice(lower, upper, step):
                return slice(*map(self.value_of, (lower, upper, step)))
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                return _SEQUENCES[type(node)](self._spread(items))
            case ast.Dict(keys, items):
                return self._entries(zip(keys, items, strict=True))
            case ast.JoinedStr(parts):
                return "".join(map(_as_text, map(self.value_of, parts)))
            case ast.FormattedValue(value, -1, None):
                return self.value_of(value)
            case ast.BinOp(left, operation, right) | ast.Compare(left, [operation], [right]):
                return operated(operation, self.value_of(left), self.value_of(right))
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.UnaryOp(operation, operand):
                return operated(operation, self.value_of(operand))
            case ast.BoolOp(ast.Or(), [first, second]) if (is_none := self._is_none(first)) is not None:
                return self.value_of(second if is_none else first)
            case ast.IfExp(test, yes, no):
                if (outcome := self.outcome_of(test)) is not None:
                    return self.value_of(yes if outcome else no)
                with self.reading.conditionally():
                    return values.either(self.value_of(yes), self.value_of(no))
            case ast.NamedExpr(target, value):
                self.assign(target, self.value_of(value))
                return self._variable(target.id)
            case ast.Lambda():
                return self.function(node)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
        with self.reading.conditionally():
            functions.record(self.reading, [self.value_of(child) for child in ast.iter_child_nodes(node)], escapes=True)
        return UNKNOWN

    def outcome_of(self, test: ast.expr) -> bool | None:
        """Return the result of `variable is None`, if known. Any other test may go either way in production."""
        self.value_of(test)
        match test:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as operation], [ast.Constant(None)]):
                return None if (is_none := self._is_none(left)) is None else is_none == isinstance(operation, ast.Is)
        return None

    def _is_none(self, node: ast.expr) -> bool | None:
        value = self.variables.maps[0].get(node.id, UNKNOWN) if isinstance(node, ast.Name) else UNKNOWN
        is_set = not value.may_be_none if isinstance(value, FrameValue) else value and is_constant(value)
        return value is None if value is None or is_set else None

    def function(self, definition: FunctionAst) -> values.Function:
        signature = definition.args
        positional = reversed([*signature.posonlyargs, *signature.args])
        given = [*zip(positional, reversed(signature.defaults), strict=False)]
        given += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)  # type: ignore[arg-type]
        defaults = {each.arg: self.value_of(default) for each, default in given if default}
        functions.record(self.reading, function := values.Function(definition, self.file, self.variables, defaults))
        return function

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.variables[name] = value
            case ast.Starred(inner):
                self.assign(inner, UNKNOWN)
            case ast.Tuple(targets) | ast.List(targets):
                items = items_of(value) or []
                for place, each in enumerate(targets):
                    self.assign(each, items[place] if len(items) == len(targets) else UNKNOWN)
            case ast.Subscript(owner, key):
                self._store(self.value_of(owner), self.value_of(key), value)
            case ast.Attribute(owner, name):
                self._store(self.value_of(owner), UNKNOWN if name in ("columns", "index") else name, value)

    def _store(self, owner: Any, key: Any, value: Any) -> None:
        if isinstance(owner, Column) and owner.frame:
            if owner.names in (("loc",), ("at",)) and isinstance(key, tuple):
                key = key[-1]
            elif owner.names in (("loc",), ("at",), ("iloc",), ("iat",), ("values",)):
                key = UNKNOWN
            else:
                key = owner.names
            owner, value = owner.frame, UNKNOWN
        if isinstance(owner, FrameValue):
            self.reading.edit(owner, frames.assigned(owner, key, value))
        elif isinstance(owner, dict) and isinstance(key, str) and is_constant(key) and not self.reading.conditional:
            owner[key] = value
        else:
            functions.record(self.reading, value, escapes=True)
            mark_incomplete(owner)

    def _variable(self, name: str) -> Any:
        value = self.variables.get(name, UNKNOWN)
        functions.record(self.reading, value)
        if any(name in own for own in self.own_variables):
            return value
        return UNKNOWN if name in self.reading.reassigned else self.reading.copy_of(value)

    def _spread(self, nodes: list[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            items = items_of(self.value_of(node.value)) if isinstance(node, ast.Starred) else [self.value_of(node)]
            yield from [INCOMPLETE] if items is None else items

    def _entries(self, entries: Iterable[tuple[ast.expr | None, ast.expr]]) -> dict[Any, Any]:
        """Make a dict from its keys and values. An entry with no key is a `**`."""
        found: dict[Any, Any] = {}
        for key, node in entries:
            value = self.value_of(node)
            spread = value if isinstance(value, dict) else {INCOMPLETE: INCOMPLETE}
            found.update([_entry(self.value_of(key), value)] if key else spread)
        return found

    def _call(self, node: ast.Call) -> Any:
        method = node.func if isinstance(node.func, ast.Attribute) else None
        subject = self.value_of(method.value if method else node.func)
        name = method.attr if method else getattr(node.func, "id", "a function")
        args = list(self._spread(node.args))
        options = self._entries((ast.Constant(each.arg) if each.arg else None, each.value) for each in node.keywords)
        options = {str(key): value for key, value in options.items()}
        call = Call(site_of(self.file, node), name, args, options, self.variables.maps[0])
        return (calls.call_method if method else calls.call_function)(self.reading, subject, call)

    def _subscript(self, owner: Any, key: Any) -> Any:
        if isinstance(owner, Column) and owner.frame and owner.names == ("loc",):
            rows, names = key if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
            mask = rows if columns.is_column(rows) else Column()
            frame = owner.frame if _is_everything(rows) else frames.subscript(owner.frame, mask)
            return frame if _is_everything(names) else frames.subscript(frame, names)
        if isinstance(owner, FrameValue):
            return frames.subscript(owner, key)
        if isinstance(owner, values.Groups):
            return owner
        is_known = is_constant([key.start, key.stop, key.step] if isinstance(key, slice) else key)
        if is_known and items_of(owner) is not None:
            with suppress(LookupError, TypeError):
                return owner[key]
        functions.record(self.reading, owner, escapes=True)
        return UNKNOWN

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Any:
        inner = replace(self, variables=self.variables.new_child())
        element = ast.Tuple([node.key, node.value]) if isinstance(node, ast.DictComp) else node.elt
        items = list(inner._generated(node.generators, element))
        if isinstance(node, ast.DictComp):
            return dict(_entry(*((item, item) if item is INCOMPLETE else item)) for item in items)
        return items

    def _generated(self, loops: list[ast.comprehension], element: ast.expr) -> Iterator[Any]:
        if not loops:
            yield self.value_of(element)
            return
        items = items_of(self.value_of(loops[0].iter))
        if items is None or loops[0].ifs:
            yield INCOMPLETE
        for item in [UNKNOWN] if items is None else items:
            self.assign(loops[0].target, item)
            for test in loops[0].ifs:
                self.value_of(test)
            yield from self._generated(loops[1:], element)


def operated(operation: ast.AST, *operands: Any) -> Any:
    if any(map(columns.is_column, operands)):
        return columns.combined(_METHODS.get(type(operation), ""), *operands)
    left, right = operands[0], operands[-1]
    if isinstance(operation, ast.Add) and (isinstance(left, str) or isinstance(right, str)):
        return _as_text(left) + _as_text(right)
    with suppress(TypeError, ValueError, KeyError):
        if isinstance(operation, ast.Add) and isinstance(left, list | tuple):
            return left + right
        if isinstance(operation, ast.Mod) and isinstance(left, str):
            return left % right
        if isinstance(operation, ast.Div) and isinstance(left, Path) and is_constant(right):
            return left / right
    return UNKNOWN


def _is_everything(key: object) -> bool:
    return isinstance(key, slice) and key.start is key.stop is key.step is None


def _as_text(value: object) -> str:
    return str(value) if isinstance(value, str | int | float | Path) else values.PLACEHOLDER


def _entry(key: Any, value: Any) -> tuple[Any, Any]:
    return key if is_constant(key) and not isinstance(key, list) else INCOMPLETE, value

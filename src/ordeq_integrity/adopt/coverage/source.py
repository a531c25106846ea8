"""The user's source files: their functions' syntax trees, and the comments that mark a join as unchecked."""

import ast
import linecache
import re
import site
import sysconfig
import tokenize
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import NamedTuple, TypeAlias

FunctionAst: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

MARK = "ordeq-integrity: unchecked"
_MARK_WITH_REASON = re.compile(rf"{MARK}\b[\s,:;-]*(\w.*)")
_LIBRARY_FOLDERS = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")


@dataclass(frozen=True)
class Site:
    """Where a join is written, and the reason in its `unchecked` comment, if it has one."""

    file: str
    line: int
    column: int = 0
    mark: str | None = None
    # Distinguishes the joins of one SQL query.
    part: int = 0


def site_of(file: str, call: ast.Call) -> Site:
    """Return the position of a call's method name, which is different for each call in a chain."""
    start = site_at(file, call.func.end_lineno or call.lineno)
    mark = start.mark or _parsed(file).marks_after_code.get(call.end_lineno or start.line)
    return Site(file, start.line, call.func.end_col_offset or 0, mark)


def site_at(file: str, line: int) -> Site:
    source = _parsed(file)
    return Site(file, line, mark=source.marks_after_code.get(line) or source.marks_above.get(line))


def mark_in(comment: str) -> str | None:
    return found[1].strip() if (found := _MARK_WITH_REASON.search(comment)) else None


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS)


def definition_of(code: CodeType) -> FunctionAst | None:
    found = _parsed(code.co_filename).definitions.get((code.co_name, code.co_firstlineno), [])
    if len(found) > 1:
        # With several lambdas on one line, pick the one that ends where the code object ends.
        ends = {(line, column) for _, line, _, column in code.co_positions()}
        found = [each for each in found if (each.end_lineno, each.end_col_offset) in ends]
    return found[0] if len(found) == 1 else None


def definitions_in(file: str) -> list[FunctionAst]:
    return [each for found in _parsed(file).definitions.values() for each in found]


class _ParsedFile(NamedTuple):
    definitions: dict[tuple[str, int], list[FunctionAst]]
    marks_after_code: dict[int, str]
    # By the line of code that follows the comment.
    marks_above: dict[int, str]


@lru_cache(maxsize=1024)
def _parsed(file: str) -> _ParsedFile:
    lines = linecache.getlines(file)
    source = _ParsedFile({}, {}, {})
    for each in ast.walk(ast.parse("".join(lines))):
        if isinstance(each, ast.Lambda):
            source.definitions.setdefault(("<lambda>", each.lineno), []).append(each)
        elif isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = each.decorator_list[0].lineno if each.decorator_list else each.lineno
            source.definitions[each.name, first_line] = [each]
    for token in tokenize.generate_tokens(iter(lines).__next__) if MARK in "".join(lines) else ():
        if token.type == tokenize.COMMENT and (mark := mark_in(token.string)):
            line = token.start[0]
            while line <= len(lines) and lines[line - 1].lstrip().startswith("#"):
                line += 1
            (source.marks_after_code if line == token.start[0] else source.marks_above)[line] = mark
    return source

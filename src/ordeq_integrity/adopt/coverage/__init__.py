"""Finds the joins in a pipeline's source code, and the checks that guard them. No node is run.

`pipeline` finds the nodes. `python` and `engines` read their code, and record how each frame is made (`lineage`).
`judging` compares each join with the checks.
"""

import ast
from collections.abc import Iterator, Sequence

from ordeq_integrity.adopt.coverage.engines.frames import JOIN_METHODS
from ordeq_integrity.adopt.coverage.engines.sql_text import has_join
from ordeq_integrity.adopt.coverage.findings import FoundJoin, JoinedKey, Verdict, distinct_keys
from ordeq_integrity.adopt.coverage.judging.judge import JoinJudge
from ordeq_integrity.adopt.coverage.pipeline import Pipeline
from ordeq_integrity.adopt.coverage.python.nodes import read_nodes
from ordeq_integrity.adopt.coverage.source import FunctionAst, Site, definitions_in, site_of


def joined_keys(modules: Sequence[str]) -> list[JoinedKey]:
    """Return the keys that the modules' joins rely on, whether or not a check declares them."""
    return distinct_keys(key for finding in survey(Pipeline(modules)) for key in finding.verdict.keys)


def survey(pipeline: Pipeline) -> list[FoundJoin]:
    judge = JoinJudge(pipeline)
    findings = {}
    read = read_nodes(pipeline)
    for node, reading in zip(pipeline.nodes, read, strict=True):
        for join in reading.joins:
            verdict = _with_mark(judge.verdict(join), join.site)
            # List a join once, even if a loop or a helper repeats it.
            findings[id(node), join.site, verdict] = FoundJoin(node.name or node.func.__name__, join.site, verdict)
    entered = {definition for each in read for definition in each.entered}
    unresolved = {name for each in read for name in each.unresolved}
    unused = [finding for file in pipeline.files for finding in _unused(file, entered, unresolved)]
    return sorted([*findings.values(), *unused], key=lambda each: (each.site.file, each.site.line, each.site.column))


def _with_mark(verdict: Verdict, site: Site) -> Verdict:
    return Verdict("unchecked", verdict.description, site.mark) if site.mark and verdict.fails else verdict


def _unused(file: str, entered: set[FunctionAst], unresolved: set[str]) -> Iterator[FoundJoin]:
    """Yield the obvious joins in functions that no node seems to call."""
    seen = {part for definition in definitions_in(file) if definition in entered for part in ast.walk(definition)}
    for definition in definitions_in(file):
        for call in ast.walk(definition) if definition not in entered else ():
            if isinstance(call, ast.Call) and call not in seen and _is_obvious_join(call):
                seen.add(call)
                name, site = getattr(definition, "name", "lambda"), site_of(file, call)
                verdict = Verdict("unused", reason="no node calls this function")
                if name in unresolved:
                    verdict = Verdict("unread", reason="a node calls a method of this name on an unknown object")
                yield FoundJoin(name, site, _with_mark(verdict, site))


def _is_obvious_join(call: ast.Call) -> bool:
    if any(isinstance(each, ast.Constant) and has_join(each.value) for each in call.args):
        return True
    name = call.func.attr if isinstance(call.func, ast.Attribute) else None
    return name in JOIN_METHODS and (name != "join" or bool(call.keywords))

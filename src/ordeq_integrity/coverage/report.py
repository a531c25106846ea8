"""Findings as text and as JSON, with the declarations that would cover what is not."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ordeq_integrity.coverage.findings import Finding, JoinedKey, distinct_keys
from ordeq_integrity.coverage.judging.matching import leniencies
from ordeq_integrity.coverage.pipeline import Pipeline
from ordeq_integrity.coverage.source import MARK
from ordeq_integrity.text import counted, printable


def as_json(findings: Sequence[Finding], pipeline: Pipeline) -> list[dict[str, Any]]:
    return [
        {
            "status": each.verdict.status,
            "node": each.function,
            "file": _relative(each.site.file),
            "line": each.site.line,
            "join": each.verdict.description or None,
            "checks": [pipeline.check_name(key) for key in each.verdict.checks],
            "allows": list(dict.fromkeys(what for key in each.verdict.checks for what in leniencies(key))),
            "reason": each.verdict.reason or None,
            "declaration": "\n".join(declarations(each.verdict.missing, pipeline)) or None,
        }
        for each in findings
    ]


def as_lines(findings: Sequence[Finding], pipeline: Pipeline) -> Iterator[str]:
    for each in as_json(findings, pipeline):
        allows = f", which allows {', '.join(each['allows'])}" if each["allows"] else ""
        detail = each["reason"] or f"by {', '.join(each['checks'])}{allows}"
        yield printable(f"{each['status'].upper():<9} {each['file']}:{each['line']} in {each['node']}")
        yield printable(f"{'':<9} {': '.join(filter(None, [each['join'], detail]))}")
    counts = Counter(each.verdict.status for each in findings)
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
    summary = f"{counted(len(findings), 'join')}: {tally}" if findings else "no joins"
    yield f"{counted(len(pipeline.nodes), 'node')}, {summary}"
    if lines := declarations([key for each in findings for key in each.verdict.missing], pipeline):
        yield from ["", "Add to your checks.py:", "", *lines]
    if any(each.verdict.fails for each in findings):
        yield from ["", "To leave a join unchecked, write on its line or the line above:", f"# {MARK}, YOUR REASON"]


def declarations(keys: Sequence[JoinedKey], pipeline: Pipeline) -> list[str]:
    """Lines of Python that declare these keys, after their imports."""
    keys = distinct_keys(keys)
    tables = [table for key in keys for table in (key.child, key.parent)]
    modules = sorted({variable[0] for table in tables if (variable := pipeline.variable_of(table))})
    # A module is imported by its last name, unless another has that too.
    last_names = Counter(module.rpartition(".")[2] for module in modules)
    prefixes = {module: last if last_names[last := module.rpartition(".")[2]] == 1 else module for module in modules}
    imports = [
        f"import {module}" if prefix == module else f"from {module.rpartition('.')[0]} import {prefix}"
        for module, prefix in prefixes.items()
    ]
    taken = {pipeline.check_name(key) for key in pipeline.foreign_keys} | set(prefixes.values())
    lines = [line for key in keys for line in _declaration(key, pipeline, prefixes, taken)]
    return [*imports, "from ordeq_integrity import ForeignKey", "", *lines] if lines else []


def _declaration(key: JoinedKey, pipeline: Pipeline, prefixes: dict[str, str], taken: set[str]) -> Iterator[str]:
    tables = []
    for table in (key.child, key.parent):
        if not (variable := pipeline.variable_of(table)):
            yield printable(f"# Give {pipeline.name_of(table)} a variable in a module, so that a check can name it.")
            return
        tables.append(f"{prefixes[variable[0]]}.{variable[1]}")
    name = re.sub(r"[^0-9A-Za-z]+", "_", "_".join([pipeline.name_of(key.child), *key.on])).strip("_") or "key"
    while name in taken or not name.isidentifier():
        name = f"fk_{name}"
    taken.add(name)
    options = f"on={_literal(key.on)}" + ("" if key.on == key.parent_on else f", parent_on={_literal(key.parent_on)}")
    doubt = "" if key.direction_is_known else "  # The child comes first: swap them if need be."
    yield f"{name} = ForeignKey({', '.join(tables)}, {options}){doubt}"


def _literal(columns: tuple[str, ...]) -> str:
    return printable(json.dumps(columns[0] if len(columns) == 1 else columns, ensure_ascii=False))


def _relative(file: str) -> str:
    return os.path.relpath(file) if Path(file).is_relative_to(Path.cwd()) else file

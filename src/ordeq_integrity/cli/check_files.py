"""One rule on files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ordeq_integrity.declare.describe import blank_result, default_name
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.evaluate.evaluator import evaluate
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import Outcome, Task
from ordeq_integrity.files import table_name
from ordeq_integrity.files.table import Table
from ordeq_integrity.pipeline.loading import load_source


def check_files(
    rule: Rule, child: Path, parents: Sequence[Path], child_options: dict[str, Any], parent_options: dict[str, Any]
) -> Outcome:
    names = [table_name(path) for path in (child, *parents)]
    name = rule.name or default_name(rule, names[0], names[1:])
    try:
        source = load_source(names[0], Table(path=child, columns=rule.child_columns, **child_options))
        is_child = [
            path.resolve() == child.resolve()
            and parent_options == child_options
            and source.has(rule.parent_columns)
            and rule.keys != rule.parent_keys
            for path in parents
        ]
        sources = [
            source if same else load_source(table, Table(path=path, columns=rule.parent_columns, **parent_options))
            for path, table, same in zip(parents, names[1:], is_child, strict=True)
        ]
        task = Task(name, _with_typed_unknown_key(rule, source), source, sources)
    except Exception as error:
        return Outcome.of_error(blank_result(name, rule, names[0], names[1:]), error)
    return evaluate([task]).outcomes[task]


def _with_typed_unknown_key(rule: Rule, child: Source) -> Rule:
    """A flag's value is text, but a Parquet key may be an integer."""
    if rule.unknown_key is None:
        return rule
    integers = {name for name, dtype in child.schema.items() if dtype.is_integer()}
    parts = zip(rule.keys, rule.unknown_values, strict=True)
    typed = [int(text) if key in integers and text.removeprefix("-").isdecimal() else text for key, text in parts]
    return replace(rule, unknown_key=typed)

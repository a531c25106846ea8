"""The rule on plain frames, without Ordeq."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw

from ordeq_integrity.declare.describe import default_name
from ordeq_integrity.declare.rule import Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.evaluate.evaluator import evaluate
from ordeq_integrity.evaluate.source import Source
from ordeq_integrity.evaluate.task import Task
from ordeq_integrity.result import Result


def check(child: Any, parent: Any, *, on: str | Sequence[str], **options: Any) -> Result:
    """Check that every key in `child` exists in `parent`, or in any of a list of parents.

    Takes the options of `ForeignKey`, apart from `orphans`, and writes nothing. Bad data does not raise: see the
    result's `status`. A rule that cannot be applied raises `DeclarationError`.
    """
    rule = Rule(on=on, **options)
    frames = parent if isinstance(parent, list | tuple) else [parent]
    if not frames:
        raise DeclarationError("the list of parents is empty")
    source = Source("child", child)
    parents = [
        source if frame is child else Source("parent" if len(frames) == 1 else f"parent_{number}", frame)
        for number, frame in enumerate(frames, start=1)
    ]
    task = Task(rule.name or default_name(rule, "child", [each.name for each in parents]), rule, source, parents)
    evaluation = evaluate([task])
    outcome = evaluation.outcomes[task]
    if isinstance(outcome.exception, DeclarationError):
        raise DeclarationError(f"{task.name}: {outcome.exception}", [outcome.result]) from None
    if source not in evaluation.repaired:
        return outcome.result
    repaired_parent = evaluation.repaired.get(parents[0], parents[0].native)
    return replace(outcome.result, repaired_child=evaluation.repaired[source], repaired_parent=repaired_parent)


def validate_referential_integrity(child: Any, parent: Any, on: str | Sequence[str] | None = None) -> Any:
    """The rows of `child` whose key is not in `parent`. `on` defaults to the one column that they share."""
    columns = Source("child", child).columns
    if on is None:
        on = [name for name in columns if name in Source("parent", parent).columns]
        if len(on) != 1:
            raise DeclarationError(f"name the key with on=: the tables share {', '.join(on) or 'no column'}")
    result = check(child, parent, on=on)
    if result.error:
        raise DeclarationError(f"{result.name}: {result.error}", [result])
    orphans = nw.from_native(result.orphans)
    return orphans.drop(orphans.columns[len(columns) :]).to_native()

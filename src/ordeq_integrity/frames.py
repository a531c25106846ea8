"""Checks a foreign key on plain data frames, without Ordeq."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec

from ordeq_integrity.declare.declaration import declaration_of
from ordeq_integrity.declare.rule import Part, Rule
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.measure.tables import is_list_of_rows
from ordeq_integrity.result import Result
from ordeq_integrity.sequence import evaluate

Options = ParamSpec("Options")


def _with_options_of(
    rule: Callable[Options, Rule],
) -> Callable[[Callable[..., Result]], Callable[Concatenate[Any, Any, Options], Result]]:
    """Replace `**options` by the parameters of `Rule`, for type checkers, editors and `help`."""

    def decorate(function: Any) -> Any:
        own = inspect.signature(function)
        options = list(inspect.signature(Rule.__init__).parameters.values())[1:]
        function.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:2], *options])
        return function

    return decorate


@_with_options_of(Rule)
def check(child: Any, parent: Any, **options: Any) -> Result:
    """Check that every key in `child` exists in `parent`, or in any of a list of parents.

    Takes the `ForeignKey` options that define the rule, and writes nothing. Bad data does not raise: see the
    result's `status`, or call its `raise_for_status()`. A rule that cannot be applied raises `DeclarationError`.

    >>> check(orders, products, on="product_id").orphan_sample
    [{'product_id': 'P9'}]
    """
    return _check(child, parent, Rule(**options))[0]


def _check(child: Any, parent: Any, rule: Rule) -> tuple[Result, Findings | None]:
    source = Source("child", child)
    frames = parent if isinstance(parent, list | tuple) and not is_list_of_rows(parent) else [parent]
    parents = [
        source if frame is child else Source("parent" if len(frames) == 1 else f"parent_{number}", frame)
        for number, frame in enumerate(frames, start=1)
    ]
    declared = declaration_of(rule, "child", [each.name for each in parents], refers_to_itself=source in parents)
    evaluation = evaluate([Check(rule, source, parents, declared)])
    ((result, findings),) = evaluation.outcomes
    if any(isinstance(fault, DeclarationError) for fault in evaluation.measured.faults.values()):
        raise DeclarationError(f"{result.name}: {result.error}", [result])
    if source not in evaluation.tables:
        return result, findings
    repaired_child, repaired_parent = (evaluation.tables.get(each, each).native for each in (source, parents[0]))
    return replace(result, repaired_child=repaired_child, repaired_parent=repaired_parent), findings


def validate_referential_integrity(
    child: Any, parent: Any, on: Part | Sequence[Part] | None = None, **options: Any
) -> Any:
    """Return the rows of `child` that a join with `parent` would drop. `on` defaults to their only shared column.

    Takes the options of `check`. The rows cannot show duplicate parent keys, so those raise `IntegrityError`.

    >>> validate_referential_integrity(orders, products).rows()
    [(2, 'P9')]
    """
    if on is None:
        columns = Source("child", child).adapter.columns
        on = [name for name in columns if name in Source("parent", parent).adapter.columns]
        if len(on) != 1:
            raise DeclarationError(f"name the key with on=: the tables share {', '.join(map(str, on)) or 'no column'}")
    result, findings = _check(child, parent, Rule(on=on, **options))
    if result.error or (result.duplicate_parent_keys and result.duplicate_parents == "fail"):
        result.raise_for_status()
    assert findings
    return findings.match.child.hand_back(findings.explained, {})

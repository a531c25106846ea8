"""Tries a key on the data with the check itself, for its evidence and the options that it needs."""

from dataclasses import replace

from ordeq_integrity import check
from ordeq_integrity.discover.keys import Key, LeftOut, Proposal
from ordeq_integrity.discover.reading import Data
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.result import Result
from ordeq_integrity.text import counted, percent


def confirm(key: Key) -> Proposal | LeftOut:
    """The key with its evidence. It is left out only if its check cannot be made, as it would stop every run."""
    child, parent = key.child.data, key.parent.data
    if not isinstance(child, Data):
        return untried(key, f"{key.child.name} cannot be loaded")
    if not isinstance(parent, Data):
        return untried(key, f"{key.parent.name} cannot be loaded")
    try:
        result = check(
            child.frame,
            parent.frame,
            on=key.on,
            parent_on=key.parent_on,
            name=_name(key),
            nulls="allow",
            duplicate_parents="warn",
            where=key.options.get("where"),
            parent_where=key.options.get("parent_where"),
        )
    except DeclarationError as error:
        return LeftOut(str(key), str(error).removeprefix(f"{_name(key)}: "))
    if result.error:
        return LeftOut(str(key), result.error)
    options = dict(key.options)
    if result.null_count:
        # A source's NOT NULL stands: null keys are then bad data, like orphans.
        options.setdefault("nulls", "allow")
    if result.duplicate_parent_keys:
        options["duplicate_parents"] = "warn"
    result = replace(result, child=key.child.name, parents=[key.parent.name], orphans=None)
    return Proposal(replace(key, options=options), result, (*_evidence(result), key.reason))


def untried(key: Key, why: str) -> Proposal:
    """The key without evidence from the data."""
    result = Result(
        name=_name(key),
        status="skipped",
        child=key.child.name,
        parents=[key.parent.name],
        on=list(key.on),
        parent_on=list(key.parent_on),
    )
    return Proposal(key, result, (f"not tried on the data, as {why}", key.reason))


def matched_share(result: Result) -> float:
    """The share of the rows with a key that have a parent."""
    keyed = result.total_child_rows - result.null_count
    return 1 - result.orphan_count / keyed if keyed else 0


def _name(key: Key) -> str:
    return "_".join([key.child.name, *key.on])


def _evidence(result: Result) -> list[str]:
    keyed, repeats = result.total_child_rows - result.null_count, result.duplicate_parent_keys
    matches = f"{percent(matched_share(result) * 100)} of {counted(keyed, 'row')} match"
    return [
        f"{matches}, with {counted(result.orphan_count, 'orphan')}" if keyed else "no row has a key",
        *([f"the key is null in {counted(result.null_count, 'row')}"] if result.null_count else []),
        f"the parent has {counted(repeats, 'duplicate key')}" if repeats else "the parent key is unique",
    ]

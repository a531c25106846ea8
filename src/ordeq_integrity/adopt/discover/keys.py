"""A proposed key: its test on the data, and its source code in a checks module."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ordeq_integrity import check
from ordeq_integrity.adopt.discover.tables import Candidate, LoadedTable, identifier, literal
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.records import replace
from ordeq_integrity.result import Result
from ordeq_integrity.text import counted, grouped, percent, printable

_TRIED_OPTIONS = {"where", "parent_where", "at", "valid_between", "closed", "max_child_count"}

_WIDTH = 120


@dataclass(frozen=True)
class DraftKey:
    """A foreign key between two tables, and the reason for proposing it."""

    child: Candidate
    parent: Candidate
    on: tuple[str, ...]
    parent_on: tuple[str, ...]
    reason: str
    # Further arguments of `ForeignKey`.
    options: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return relationship(self.child.name, self.on, self.parent.name, self.parent_on)


@dataclass(frozen=True)
class Proposal:
    """A key, with the result of testing it on the data."""

    key: DraftKey
    # Its status is `skipped` if the key could not be tested.
    result: Result
    evidence: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return self.result.to_dict() | {"options": dict(self.key.options), "evidence": list(self.evidence)}


@dataclass(frozen=True)
class LeftOut:
    """A key or a table that the user might expect in the module, and why it is not there."""

    what: str
    why: str

    def __str__(self) -> str:
        return f"{self.what}: {self.why}"


def relationship(child: str, on: Sequence[str], parent: str, parent_on: Sequence[str]) -> str:
    return f"{child}.{grouped(on)} -> {parent}" + (f".{grouped(parent_on)}" if parent_on else "")


def confirm(key: DraftKey) -> Proposal | LeftOut:
    """Return the key with its evidence. Leave it out only if its check ends in an error, which would stop every run."""
    child, parent = key.child.data, key.parent.data
    if not isinstance(child, LoadedTable) or not isinstance(parent, LoadedTable):
        return untried(key, f"{(key.parent if isinstance(child, LoadedTable) else key.child).name} cannot be loaded")
    options = {name: value for name, value in key.options.items() if name in _TRIED_OPTIONS}
    options |= {"nulls": "allow", "duplicate_parents": "warn"}
    try:
        result = check(child.frame, parent.frame, on=key.on, parent_on=key.parent_on, name=_name(key), **options)
    except DeclarationError as error:
        return LeftOut(str(key), str(error).removeprefix(f"{_name(key)}: "))
    if result.error:
        return LeftOut(str(key), result.error)
    if result.null_count and key.child is key.parent:
        # The top of a hierarchy has no parent.
        key = replace(key, options={"nulls": "allow", **key.options})
    result = replace(result, child=key.child.name, parents=[key.parent.name], orphans=None)
    return Proposal(key, result, (*_evidence(key, result), key.reason))


def untried(key: DraftKey, why: str) -> Proposal:
    """Return the key without evidence from the data."""
    result = Result(name=_name(key), status="skipped", child=key.child.name, parents=[key.parent.name])
    result = replace(result, on=list(key.on), parent_on=list(key.parent_on))
    return Proposal(key, result, (f"not tried on the data, as {why}", key.reason))


def matched_share(result: Result) -> float:
    """Return the fraction of rows with a non-null key that have a parent."""
    keyed = result.total_child_rows - result.null_count
    return 1 - result.orphan_count / keyed if keyed else 0


def _name(key: DraftKey) -> str:
    return "_".join([key.child.name, *key.on])


def _evidence(key: DraftKey, result: Result) -> Iterator[str]:
    """Describe what the data shows, and name the option that would accept it. The user decides whether to set it."""
    keyed, orphans = result.total_child_rows - result.null_count, counted(result.orphan_count, "orphan")
    share = percent(matched_share(result) * 100)
    yield f"{share} of {counted(keyed, 'row')} match, with {orphans}" if keyed else "no row has a key"
    if result.null_count:
        choice = "" if key.options.get("nulls") == "allow" else ' (to accept that, set nulls="allow")'
        yield f"the key is null in {counted(result.null_count, 'row')}, which an inner join drops{choice}"
    if not result.duplicate_parent_keys:
        yield "the parent key is unique"
    elif "duplicate_parents" not in key.options:
        duplicates = counted(result.duplicate_parent_keys, "duplicate key")
        yield f'the parent has {duplicates}, so a join multiplies rows (to accept that, set duplicate_parents="warn")'


def checks_file(proposals: Sequence[Proposal], left_out: Sequence[LeftOut]) -> str:
    """Return a module that declares the proposed keys, and lists in comments what was left out."""
    found = "Foreign keys proposed by ordeq-integrity discover. Review them before relying on them."
    summary = found if proposals else "ordeq-integrity discover found no foreign keys."
    return "\n\n".join(filter(None, [f'"""{summary}"""', checks_code(proposals, left_out)])) + "\n"


def checks_code(proposals: Sequence[Proposal], left_out: Sequence[LeftOut], taken: Iterable[str] = ()) -> str:
    """Return the imports and declarations of a checks module. Do not use the variable names in `taken`."""
    tables = {table for proposal in proposals for table in (proposal.key.child, proposal.key.parent)}
    imports = sorted({f"import {table.module}" for table in tables if table.module})
    definitions = sorted(table.definition for table in tables if table.definition)
    imports += [f"from ordeq_integrity import ForeignKey{', Table' if definitions else ''}"] if proposals else []
    names = {*taken, *(table.expression.partition(".")[0] for table in tables)}
    declarations = [_declaration(proposal, identifier(proposal.result.name, names)) for proposal in proposals]
    notes = [_comment(f"Left out {each}") for each in left_out]
    return "\n\n".join(filter(None, ["\n".join(imports), "\n".join(definitions), *declarations, "\n".join(notes)]))


def _declaration(proposal: Proposal, name: str) -> str:
    key = proposal.key
    columns = {"on": key.on} | ({} if key.parent_on == key.on else {"parent_on": key.parent_on})
    options = {option: names if len(names) > 1 else names[0] for option, names in columns.items()} | dict(key.options)
    arguments = [key.child.expression, key.parent.expression]
    arguments += [f"{option}={literal(value)}" for option, value in options.items()]
    code = f"{name} = ForeignKey({', '.join(arguments)})"
    if len(code) > _WIDTH:
        code = "\n".join([f"{name} = ForeignKey(", *(f"    {argument}," for argument in arguments), ")"])
    return f"{_comment('; '.join(proposal.evidence))}\n{code}".lstrip()


def _comment(text: str) -> str:
    # User text is safe here: Python reads a `coding:` comment only in the first two lines, where the docstring is.
    # Code in backticks starts a line, so that it can be copied.
    wrap = textwrap.TextWrapper(_WIDTH - 2, break_long_words=False, break_on_hyphens=False).wrap
    return "\n".join(f"# {line}" for part in re.split(" (?=`)", printable(text)) for line in wrap(part))

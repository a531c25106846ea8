"""The keys that a pipeline's joins rely on, with the data deciding what the code leaves open."""

from collections.abc import Mapping
from dataclasses import replace

from ordeq_integrity.coverage import JoinedKey, joined_keys
from ordeq_integrity.declare.foreign_key import Declared
from ordeq_integrity.discover.confirm import confirm, matched_share
from ordeq_integrity.discover.keys import Key, LeftOut, Proposal, relationship
from ordeq_integrity.discover.tables import Candidate, tables_in_variables

_REASON = "the pipeline joins on it"


def keys_of_joins(module: str) -> list[Proposal | LeftOut]:
    """One proposal for each key that the module's joins rely on, or why it cannot be written."""
    joins = joined_keys([module])
    tables = tables_in_variables([table for join in joins for table in (join.child, join.parent)])
    return [_proposal(join, tables) for join in joins]


def _proposal(join: JoinedKey, tables: Mapping[Declared, Candidate]) -> Proposal | LeftOut:
    if join.child not in tables or join.parent not in tables:
        child, parent = (tables[io].name if io in tables else type(io).__name__ for io in (join.child, join.parent))
        why = "no variable holds one of its tables; move that IO to the catalog"
        return LeftOut(relationship(child, join.on, parent, join.parent_on), why)
    key = Key(tables[join.child], tables[join.parent], join.on, join.parent_on, _REASON)
    forward = confirm(key)
    if join.direction_is_known or isinstance(forward, LeftOut):
        return forward
    backward = confirm(Key(key.parent, key.child, key.parent_on, key.on, _REASON))
    if isinstance(backward, LeftOut) or _fit(forward) == _fit(backward):
        return replace(forward, evidence=(*forward.evidence, "nothing shows which table is the parent, so check that"))
    return max(forward, backward, key=_fit)


def _fit(proposal: Proposal) -> tuple[float, ...]:
    """A parent repeats fewer keys than its child, and then lacks fewer of the other's."""
    return -proposal.result.duplicate_parent_keys, matched_share(proposal.result)

"""Proposes foreign keys: from a source that states them, from a pipeline's joins, or from the data alone.

Bad data never makes the key of an inner join less strict. A key is loosened only for rows that its join keeps anyway: a
left join allows null keys, a full join only warns about orphans, and a parent that is grouped first may have
duplicates. Filters become `where` and `parent_where`. A semi-join gets no key, because it is meant to drop rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from ordeq_integrity.adopt.coverage import joined_keys
from ordeq_integrity.adopt.coverage.findings import JoinedKey, distinct_keys
from ordeq_integrity.adopt.coverage.source import MARK
from ordeq_integrity.adopt.discover.guessed import guessed_keys
from ordeq_integrity.adopt.discover.keys import (
    DraftKey,
    LeftOut,
    Proposal,
    checks_code,
    confirm,
    matched_share,
    relationship,
    untried,
)
from ordeq_integrity.adopt.discover.tables import Candidate, tables_at, tables_in_catalog, tables_in_variables
from ordeq_integrity.declare.foreign_key import Declared
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.files.names import is_url
from ordeq_integrity.files.paths import tables_in
from ordeq_integrity.records import replace
from ordeq_integrity.text import needs_extra

_REASON = "the pipeline joins on it"
_MARK_IT = f"mark the join with `# {MARK}, YOUR REASON`"
_NO_DIRECTION = "nothing shows which table is the parent, so check that"

Candidates = Mapping[Declared, Candidate]


def find_keys(
    place: str, source: Path | None, null: Sequence[str], show: Callable[[str], None], *, header: bool = True
) -> list[Proposal | LeftOut]:
    """Return the keys proposed for `place`, which is a path or a module, and everything that was left out."""
    path = Path(place)
    if is_url(place) or (path.exists() and not is_code(place)):
        tables = tables_at(place, null, header)
    elif path.suffix == ".py" or not all(part.isidentifier() for part in place.split(".")):
        raise DeclarationError(f"{place} is neither a folder, a zip or SQLite file, nor a module name")
    elif not source and (joined := _keys_of_joins(place)):
        return joined
    else:
        tables = tables_in_catalog(place)
    if not source:
        return list(guessed_keys(tables, show))
    if not (find_spec("sqlglot") and find_spec("yaml")):
        raise DeclarationError(needs_extra("--from", "discover"))
    from ordeq_integrity.adopt.discover import stated

    show(f"Checking the keys in {source}")
    return list(stated.resolve_keys(stated.keys_in(source), tables, f"stated in {source}"))


def is_code(place: str) -> bool:
    """Return True if the path means Python code. For a package's folder, `data` means code and `data/` means files."""
    path = Path(place)
    if not place.endswith(("/", ".")) and any(path.glob("*.py")):
        return (path / "__init__.py").exists() or not tables_in(path)
    return path.suffix == ".py"


def _keys_of_joins(module: str) -> list[Proposal | LeftOut]:
    """Return the proposals for a module's joins, and why some joins get none."""
    joins = joined_keys([module])
    tables = _tables(joins)
    found = [each for join in joins for each in _proposals(join, tables)]
    # Different joins can end up with the same key.
    return list({repr(each.key if isinstance(each, Proposal) else each): each for each in found}.values())


def declarations(joins: Sequence[JoinedKey], taken: Iterable[str]) -> str:
    """Return the Python code that declares these keys, without testing them on the data. `coverage` prints it."""
    tables, proposals, left_out = _tables(joins), [], []
    for join in distinct_keys(joins):
        if isinstance(key := _key(join, tables), LeftOut):
            left_out.append(key)
        else:
            proposals.append(replace(untried(key, ""), evidence=() if join.direction_is_known else (_NO_DIRECTION,)))
    return checks_code(proposals, left_out, taken)


def _tables(joins: Sequence[JoinedKey]) -> Candidates:
    every = [each for join in joins for each in (join, join.reverse, join.after_filter) if each]
    return tables_in_variables([table for join in every for table in (join.child, join.parent)]) if joins else {}


def _key(join: JoinedKey, tables: Candidates) -> DraftKey | LeftOut:
    child, parent = (tables[io].name if io in tables else type(io).__name__ for io in (join.child, join.parent))
    what = relationship(child, join.on, parent, join.parent_on)
    if join.how == "semi":
        return LeftOut(what, f"a semi-join is meant to drop rows: {_MARK_IT}, or else declare the key")
    if join.child not in tables or join.parent not in tables:
        return LeftOut(what, "no variable holds one of its tables; move that IO to the catalog")
    return DraftKey(tables[join.child], tables[join.parent], join.on, join.parent_on, _REASON, join.options)


def _proposals(join: JoinedKey, tables: Candidates) -> Iterator[Proposal | LeftOut]:
    forward = _tried(join, tables)
    backward = _tried(join.reverse, tables) if join.reverse and "at" not in join.options else None
    if isinstance(forward, LeftOut) or not isinstance(backward, Proposal) or _has_duplicates(backward):
        yield forward
    elif _has_duplicates(forward) and not join.direction_is_known:
        yield _noted(backward, "the table with unique keys is taken as the parent")
    else:
        yield forward if join.direction_is_known else _noted(forward, _NO_DIRECTION)
        # In a one-to-one join, either side can be the child, so check for lost rows on both.
        is_one_to_one = not (forward.result.duplicate_parent_keys or backward.result.duplicate_parent_keys)
        if join.how == "inner" and is_one_to_one and backward.result.orphan_count:
            yield _noted(backward, "the join is one to one, and drops these rows too")


def _tried(join: JoinedKey, tables: Candidates) -> Proposal | LeftOut:
    """Test a key on the data. Make it less strict only for rows that the join keeps anyway."""
    key = _key(join, tables)
    if isinstance(proposal := confirm(key) if isinstance(key, DraftKey) else key, LeftOut):
        # The node's filter may not work on the stored table, so try again without it.
        options = {name: value for name, value in join.options.items() if name != "where"}
        unfiltered = replace(join, options=options, child_is_filtered=True)
        return _tried(unfiltered, tables) if "where" in join.options else proposal
    result, options, notes = proposal.result, dict(join.options), []
    if join.after_filter and join.after_filter.child in tables and (result.orphan_count or result.null_count):
        return _tried(join.after_filter, tables)
    if result.orphan_count and "parent_where" in options and "at" not in options:
        return LeftOut(str(key), f"the filter on its parent drops rows; if it is meant to, {_MARK_IT}")
    if join.how == "left" and result.null_count:
        options["nulls"] = "allow"
    if join.how == "left" and result.orphan_count and not join.direction_is_known and matched_share(result) < 0.5:
        options["on_orphans"] = "warn"
    elif (result.orphan_count and join.how != "full") or _has_duplicates(proposal):
        notes.append(f"if that is intended, delete this key and {_MARK_IT}")
    if result.parents_above_max and options.pop("max_child_count"):
        notes.append(f'the join repeats the rows that it keeps: if it is meant to, add validate="1:m" or {_MARK_IT}')
    if join.child_is_filtered:
        notes.append("rows are left out before the join, but all are checked: add where= if needed")
    return _noted(replace(proposal, key=replace(proposal.key, options=options)), *notes)


def _has_duplicates(proposal: Proposal) -> bool:
    return bool(proposal.result.duplicate_parent_keys) and "duplicate_parents" not in proposal.key.options


def _noted(proposal: Proposal, *notes: str) -> Proposal:
    return replace(proposal, evidence=(*proposal.evidence, *notes))

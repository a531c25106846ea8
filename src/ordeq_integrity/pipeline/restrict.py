"""`on_delete="restrict"`: a parent is not saved if it drops keys that the stored child refers to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ordeq_integrity.errors import attempt
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.findings import Findings
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.stored_rows import check_stored_rows, is_absent, load_stored
from ordeq_integrity.planning.restrictions import Restriction
from ordeq_integrity.planning.same_data import point_alike
from ordeq_integrity.result import SET_ASIDE, Result, with_error
from ordeq_integrity.store.parent_keys import keys_of, without
from ordeq_integrity.text import counted


def check_restriction(restriction: Restriction, saving: Mapping[AnyIO, Any]) -> tuple[Result, Findings | None] | None:
    """Return the result that stops a node's outputs from being saved, if there is one."""
    if StoredTable(restriction.output).mode == "append":
        return None
    found = attempt(_look_for_dropped_keys, restriction, saving)
    if isinstance(found, Exception):
        parent = restriction.declared.parents[restriction.place]
        return with_error(restriction.declared, found, f"{parent} was not saved, as it may drop keys in use: "), None
    return found


def _look_for_dropped_keys(
    restriction: Restriction, saving: Mapping[AnyIO, Any]
) -> tuple[Result, Findings | None] | None:
    declared, place = restriction.declared, restriction.place
    # A pending row needs its key as much as an older one.
    at = restriction.key.at if restriction.key.valid_between else None
    rule = replace(restriction.key, grace=None, at=at, max_wait=None, max_owed=None)

    def after_save(name: str, io: AnyIO) -> Source:
        replaced = (output for output in saving if point_alike(output, io) and StoredTable(output).mode == "overwrite")
        return Source(name, saving[output]) if (output := next(replaced, None)) else load_stored(name, io)

    new = Source(declared.parents[place], saving[restriction.output])
    old = attempt(load_stored, new.name, restriction.parents[place])
    old_keys = old if isinstance(old, Exception) else attempt(keys_of, rule, [old])
    if not isinstance(old_keys, Exception | None):
        new_keys = keys_of(rule, [new])
        if new_keys is not None and without(old_keys, new_keys).is_empty():
            return None
    if is_absent(restriction.child) and not any(point_alike(output, restriction.child) for output in saving):
        return None
    child = after_save(declared.child, restriction.child)
    named = enumerate(zip(declared.parents, restriction.parents, strict=True))
    parents = [new if number == place else after_save(name, io) for number, (name, io) in named]
    result, findings = check_stored_rows(Check(rule, child, parents, declared), is_strict=True)
    if not result.stops:
        return None
    rows = result.orphan_count
    if findings and isinstance(old, Source) and not isinstance(old_keys, Exception):
        # Rows that were orphans already do not stop the save. With `original`, new orphans get the reason SET_ASIDE.
        parents[place] = replace(new, original=old)
        compared, _ = check_stored_rows(Check(rule, child, parents, declared), is_strict=True)
        if compared.status != "error" and not (rows := compared.reasons.get(SET_ASIDE, 0)):
            return None
    hint = (
        f"{new.name} was not saved, as it would drop the keys of {counted(rows, 'stored row')} (on_delete='restrict'). "
        "Keep those keys, change those rows first, or accept them with known="
    )
    return replace(result, hints=[hint, *result.hints]) if findings else result, findings

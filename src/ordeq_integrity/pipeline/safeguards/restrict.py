"""`on_delete="restrict"`: a parent is not saved if it drops keys that the stored child refers to."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ordeq_integrity.errors import ignoring_errors, on_error
from ordeq_integrity.identity.ordeq_private import AnyIO
from ordeq_integrity.identity.stored_table import StoredTable
from ordeq_integrity.measure.clean_files import without
from ordeq_integrity.measure.source import Check, Source
from ordeq_integrity.pipeline.safeguards import Safeguard
from ordeq_integrity.pipeline.safeguards.stored_rows import check_stored_rows, is_absent, keys_of, load_stored
from ordeq_integrity.planning.order import Stage
from ordeq_integrity.planning.restrictions import Restriction
from ordeq_integrity.planning.same_data import point_alike
from ordeq_integrity.result import SET_ASIDE, Result, with_error
from ordeq_integrity.sequence import Outcome
from ordeq_integrity.text import counted


class Restrictions(Safeguard):
    def before_save(self, stage: Stage, saving: Mapping[AnyIO, Any], *, is_checked: bool) -> list[Result]:
        passed = []
        for restriction in (each for each in self.selection.restrictions if each.output in saving):
            declared = restriction.declared
            if failure := _check_restriction(restriction, saving):
                return self.recorder.store([failure])
            if not any(check.name == declared.name for check in self.selection.checks):
                hint = f"{declared.parents[restriction.place]} drops no key that stored rows refer to"
                passed.append(Result.of(declared, "pass", hints=[hint]))
                self.recorder.record(passed[-1])
        return passed


def _check_restriction(restriction: Restriction, saving: Mapping[AnyIO, Any]) -> Outcome | None:
    """Return the result that stops a node's outputs from being saved, if there is one."""
    if StoredTable(restriction.output).mode == "append":
        return None
    errors: list[Exception] = []
    with on_error(errors.append):
        return _look_for_dropped_keys(restriction, saving)
    doing = f"{restriction.declared.parents[restriction.place]} was not saved, as it may drop keys in use: "
    return Outcome(with_error(Result.of(restriction.declared), errors[0], doing))


def _look_for_dropped_keys(restriction: Restriction, saving: Mapping[AnyIO, Any]) -> Outcome | None:
    declared, place = restriction.declared, restriction.place
    # A pending row needs its key as much as an older one.
    at = restriction.key.at if restriction.key.valid_between else None
    rule = replace(restriction.key, grace=None, at=at, max_wait=None, max_owed=None)

    def after_save(name: str, io: AnyIO) -> Source:
        replaced = (output for output in saving if point_alike(output, io) and StoredTable(output).mode == "overwrite")
        return Source(name, saving[output]) if (output := next(replaced, None)) else load_stored(name, io)

    new = Source(declared.parents[place], saving[restriction.output])
    old = old_keys = None
    with ignoring_errors():
        stored = load_stored(new.name, restriction.parents[place])
        old, old_keys = stored, keys_of(rule, [stored])
    if old_keys is not None:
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
    if findings and old:
        # Rows that were orphans already do not stop the save. With `original`, new orphans get the reason SET_ASIDE.
        parents[place] = replace(new, original=old)
        compared, _ = check_stored_rows(Check(rule, child, parents, declared), is_strict=True)
        if compared.status != "error" and not (rows := compared.reasons.get(SET_ASIDE, 0)):
            return None
    hint = (
        f"{new.name} was not saved, as it would drop the keys of {counted(rows, 'stored row')} (on_delete='restrict'). "
        "Keep those keys, change those rows first, or accept them with known="
    )
    return Outcome(replace(result, hints=[hint, *result.hints]) if findings else result, findings)

"""Follows quarantines from table to table: a row that is set aside is no longer a parent."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

import narwhals.stable.v2 as nw

from ordeq_integrity.evaluate import engines
from ordeq_integrity.evaluate.engines import INTERNAL, Frame
from ordeq_integrity.evaluate.link import Linker
from ordeq_integrity.evaluate.lookup import lookup_in
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.evaluate.parent_keys import counting_rows, names, reading
from ordeq_integrity.evaluate.source import Source

# A self-reference loses one generation a round. Past this many, its depth is worth a shortcut.
_ROUNDS_BEFORE_SHORTCUT = 3
_LOST = f"{INTERNAL}lost"


def cascade(matches: Sequence[Match]) -> None:
    """Relink every check to the parent rows that are left, until no more rows are lost."""
    quarantines: dict[Source, list[Match]] = {}
    for match in matches:
        if match.rule.on_orphans == "quarantine" and any(match.child in other.task.parents for other in matches):
            quarantines.setdefault(match.child, []).append(match)
    waiting = _parents_first(quarantines)
    lost = dict.fromkeys(waiting, 0)
    rounds = dict.fromkeys(waiting, 0)
    while waiting:
        table = waiting.pop(0)
        with reading(table):
            frame = table.frame
            for match in quarantines[table]:
                frame = match.flag(frame)
            flags = [match.orphan for match in quarantines[table]]
            frame = frame.with_columns(nw.any_horizontal(*flags, ignore_nulls=True).alias(_LOST))
            frame = engines.pin(frame) if table.in_memory else frame
            if (now_lost := engines.row_count(frame.filter(nw.col(_LOST)))) == lost[table]:
                continue
            lost[table], rounds[table] = now_lost, rounds[table] + 1
            if rounds[table] > _ROUNDS_BEFORE_SHORTCUT:
                for match in quarantines[table]:
                    frame = _with_descendants(match, frame)
            dependents = _relink(matches, table, frame.filter(~nw.col(_LOST)))
        waiting += [child for child in dependents if child in quarantines and child not in waiting]


def _parents_first(quarantines: dict[Source, list[Match]]) -> list[Source]:
    graph = {
        table: [parent for match in matches for parent in match.task.parents if parent is not table]
        for table, matches in quarantines.items()
    }
    try:
        return [table for table in TopologicalSorter(graph).static_order() if table in quarantines]
    except CycleError:
        return list(quarantines)


def _relink(matches: Sequence[Match], table: Source, kept: Frame) -> list[Source]:
    """Returns the children that may lose rows in turn."""
    children: dict[Source, None] = {}
    for match in matches:
        for index, link in enumerate(match.links):
            if link.parent.rows.source is table:
                match.links[index] = Linker.relink(match.rule, link, match.parent_columns[table], kept)
                if match.rule.on_orphans == "quarantine":
                    children[match.child] = None
    return list(children)


def _with_descendants(match: Match, frame: Frame) -> Frame:
    """Mark every descendant of a lost row as lost, by doubling: depth n takes log n steps, not n rounds.

    This is only a shortcut. It applies where each row has one parent row; elsewhere the rounds do the work.
    """
    link = match.links[0]
    if list(match.task.parents) != [match.child] or link.time is not None or match.key.list_column:
        return frame
    own, above, further = (names(kind, len(link.conversions)) for kind in ("own", "above", "further"))
    rows, references = link.with_keys(counting_rows(match.child, match.rule, frame))
    rows = rows.with_columns(
        convert(engines.column(key)).alias(alias)
        for convert, key, alias in zip(link.parent.conversions, link.parent.rows.columns, own, strict=True)
    ).drop_nulls(own)
    if engines.row_count(rows.select(*own).unique()) != engines.row_count(rows):
        return frame
    lost = engines.pin(rows.filter(nw.col(_LOST)).select(*own))
    edges = rows.filter(~nw.col(_LOST) & nw.col(match.selected)) if match.selected else rows.filter(~nw.col(_LOST))
    edges = engines.pin(edges.select(*own, *references).rename(dict(zip(references, above, strict=True))))
    while True:
        found = engines.pin(edges.join(lost, left_on=above, right_on=own, how="semi").select(*own))
        if not engines.row_count(found):
            break
        lost = engines.pin(nw.concat([lost, found]))
        edges = edges.join(found, on=own, how="anti")
        ancestors = edges.rename(dict(zip([*own, *above], [*references, *further], strict=True)))
        edges = edges.join(ancestors, left_on=above, right_on=references).select(*own, *further)
        edges = engines.pin(edges.rename(dict(zip(further, above, strict=True))))
    frame, references = link.with_keys(frame)
    frame = lookup_in(lost, own).flag(frame, references, flag := f"{_LOST}_above")
    descends = nw.col(flag) & nw.col(match.selected) if match.selected else nw.col(flag)
    return frame.with_columns(nw.col(_LOST) | descends).drop(flag, *references)

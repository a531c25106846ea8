"""Places a source's keys among the user's tables and columns."""

from collections.abc import Iterator, Mapping, Sequence

from ordeq_integrity.discover.confirm import confirm, untried
from ordeq_integrity.discover.keys import Key, LeftOut, Proposal
from ordeq_integrity.discover.spelling import NoPlaceError, closest, column_in
from ordeq_integrity.discover.stated.conditions import calls_function, condition_on
from ordeq_integrity.discover.stated.model import StatedKey, StatedTable
from ordeq_integrity.discover.tables import Candidate

_USUAL_SCHEMAS = ("", "public", "main", "dbo")


def placed(stated: Sequence[StatedKey], tables: Sequence[Candidate], reason: str) -> Iterator[Proposal | LeftOut]:
    """One proposal for each different key, or why it has no place."""
    places = _places(list(dict.fromkeys(table for key in stated for table in (key.child, key.parent))), tables)
    seen: list[Key] = []
    for each in stated:
        try:
            key = _key(each, places, reason)
        except NoPlaceError as error:
            yield LeftOut(str(each), str(error))
            continue
        if key not in seen:
            seen.append(key)
            conditions = [key.options[option] for option in ("where", "parent_where") if option in key.options]
            yield (
                untried(key, "its condition calls a function") if any(map(calls_function, conditions)) else confirm(key)
            )


def _key(stated: StatedKey, places: Mapping[StatedTable, Candidate | NoPlaceError], reason: str) -> Key:
    child, parent = places[stated.child], places[stated.parent]
    if isinstance(child, NoPlaceError):
        raise child
    if isinstance(parent, NoPlaceError):
        raise parent
    if not stated.on or len(stated.on) != len(stated.parent_on):
        raise NoPlaceError("the source does not give a column of the parent for each column of the key")
    on = tuple(column_in(child, name) for name in stated.on)
    parent_on = tuple(column_in(parent, name) for name in stated.parent_on)
    if child is parent and on == parent_on:
        raise NoPlaceError("a column that refers to itself always passes")
    filtered = {"where": child, "parent_where": parent}
    options = {
        option: condition_on(filtered[option], value) if option in filtered else value
        for option, value in stated.options.items()
    }
    return Key(child, parent, on, parent_on, reason, options)


def _places(stated: list[StatedTable], tables: Sequence[Candidate]) -> dict[StatedTable, Candidate | NoPlaceError]:
    """The user's table for each of the source's, or why there is none."""
    with_schema = {each: _named_with_schema(each, tables) for each in stated}
    claimed = {table for found in with_schema.values() for table in found}
    unclaimed = [table for table in tables if table not in claimed]
    matches = {each: with_schema[each] or _named(each, unclaimed) for each in stated}
    places: dict[StatedTable, Candidate | NoPlaceError] = {}
    for each, found in matches.items():
        # Of `public.orders` and `archive.orders`, only the first is taken for plain `orders`.
        rivals = [other for other in stated if other != each and matches[other] == found]
        if not found:
            places[each] = NoPlaceError(f"no table is named {each}")
        elif len(found) > 1:
            places[each] = NoPlaceError(f"{each} could be {' or '.join(table.expression for table in found)}")
        elif rival := next((other for other in rivals if _claim(other, found[0]) >= _claim(each, found[0])), None):
            places[each] = NoPlaceError(f"{found[0].name} may be {rival}, rather than {each}")
        else:
            places[each] = found[0].with_null(each.null) if each.null else found[0]
    return places


def _claim(stated: StatedTable, table: Candidate) -> tuple[bool, bool]:
    return stated.schema.lower() in _USUAL_SCHEMAS, stated.name in (table.name, *table.aliases)


def _named_with_schema(stated: StatedTable, tables: Sequence[Candidate]) -> list[Candidate]:
    """Those such as `sales.orders` or `sales_orders`."""
    names = (("_".join(name.split(".")[-2:]), table) for table in tables for name in (table.name, *table.aliases))
    return closest(f"{stated.schema}_{stated.name}", names) if stated.schema else []


def _named(stated: StatedTable, tables: Sequence[Candidate]) -> list[Candidate]:
    own = [(table.name, table) for table in tables if table.module]
    aliases = [(name, table) for table in tables for alias in table.aliases for name in {alias, alias.split(".")[-1]}]
    searches = (closest(name, names) for name in (stated.name, stated.alias) if name for names in (own, aliases))
    return next(filter(None, searches), [])

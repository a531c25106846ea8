"""Turns SQL into lineage, with sqlglot."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import sqlglot
from sqlglot import exp

from ordeq_integrity.coverage.conditions import condition_of
from ordeq_integrity.coverage.engines.sql_text import name_table
from ordeq_integrity.coverage.lineage import (
    Aliased,
    Distinct,
    Filtered,
    Joined,
    Lineage,
    Opaque,
    Projected,
    Ref,
    Repeated,
    aliased_as,
)
from ordeq_integrity.coverage.reading import Reading
from ordeq_integrity.coverage.source import Site, excuse_in
from ordeq_integrity.coverage.values import HOLE

_DIALECTS = ("duckdb", "spark", "postgres", "tsql")
# A query with any other clause, such as a pivot, is opaque.
_CLAUSES = {"expressions", "from_", "joins", "where", "group", "with_", "order", "distinct", "hint", "windows"}
_FILTERS = {"having", "qualify", "limit", "offset", "sample"}

Scope = Mapping[str, Lineage]


def read_statements(
    reading: Reading, text: str, site: Site, find: Callable[[str], Lineage], engine: str | None
) -> Lineage | None:
    """Add the joins to the reading, and give the last statement's result, or nothing if the text does not parse."""
    # It warns of each statement that it does not know.
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    for dialect in sorted(_DIALECTS, key=lambda dialect: dialect != engine):
        try:
            statements = [each for each in sqlglot.parse(text, read=dialect) if each]
        except sqlglot.errors.SqlglotError:
            continue
        if statements and not any(isinstance(each, exp.Command) for each in statements):
            return [_Statement(reading, site, find).read(each) for each in statements][-1]
    return None


def read_condition(text: str, left: Lineage, right: Lineage) -> tuple[tuple[Ref, Ref], ...]:
    try:
        terms = _terms(sqlglot.parse_one(text, read="duckdb"))
    except sqlglot.errors.SqlglotError:
        return ()
    aliases = {
        each.table.lower(): aliased_as(each.table, left, right) for term in terms for each in term.find_all(exp.Column)
    }
    return _pairs(terms, {alias: step for alias, step in aliases.items() if step})


@dataclass(frozen=True)
class _Statement:
    reading: Reading
    site: Site
    find: Callable[[str], Lineage]
    # The `id` of each join that has been added to the reading.
    added: set[int] = field(default_factory=set)

    def read(self, statement: Any) -> Lineage:
        if any(HOLE in each.name for each in statement.find_all(exp.TableAlias, exp.Table) if _stands_alone(each)):
            self.reading.add_unread(self.site, "a part of its FROM is only known at run time, and may hold joins")
        is_query = isinstance(statement, exp.Query)
        ctes = {} if is_query else self._ctes(statement, {})
        result = self._query(statement if is_query else statement.args.get("expression"), ctes)
        for each in statement.find_all(exp.Join, exp.Merge, exp.Update, exp.Delete):
            is_join = isinstance(each, exp.Join) or each.args.get("from_") or each.args.get("using")
            if is_join and id(each) not in self.added:
                self.reading.add_unread(self._site(each), "it is in a part of the SQL that is not followed")
        if not is_query and isinstance(statement.this, exp.Expression) and (table := statement.this.find(exp.Table)):
            is_new = isinstance(statement, exp.Create) and statement.this is table and not statement.args.get("exists")
            name_table(self.reading, _name(table), result if is_new else Opaque("is changed by an SQL statement"))
        return result

    def _site(self, join: Any) -> Site:
        """Each join is a site of its own, which a comment in the SQL can mark."""
        excuses = (excuse_in(comment) for each in join.walk() for comment in each.comments or ())
        return replace(self.site, excuse=next(filter(None, excuses), self.site.excuse), part=len(self.reading.joins))

    def _ctes(self, query: Any, outer: Scope) -> Scope:
        ctes = dict(outer)
        for cte in query.args["with_"].expressions if query.args.get("with_") else ():
            if query.args["with_"].recursive:
                ctes[cte.alias.lower()] = Opaque("is a recursive query")
            result = self._query(cte.this, ctes)
            ctes[cte.alias.lower()] = (
                Opaque("has its columns renamed by position") if cte.alias_column_names else result
            )
        return ctes

    def _query(self, query: Any, outer: Scope) -> Lineage:
        if not isinstance(query, exp.Query):
            return Opaque("comes from SQL that is not a query")
        ctes = self._ctes(query, outer)
        if isinstance(query, exp.Subquery):
            result = self._query(query.this, ctes)
            return Filtered(result) if any(map(query.args.get, _FILTERS)) else result
        if not isinstance(query, exp.Select) or not query.args.get("from_"):
            for part in (query.args.get("this"), query.args.get("expression")):
                self._query(part, ctes)
            return Opaque("comes from a union, or from a query of no table")
        rows, scope = self._from(query, ctes)
        if unknown := [name for name, value in query.args.items() if value and name not in _CLAUSES | _FILTERS]:
            return Opaque(f"comes from a query with {unknown[0]}")
        if where := query.args.get("where"):
            plain = where.this.transform(lambda each: exp.column(each.this) if isinstance(each, exp.Column) else each)
            rows = Filtered(rows, condition_of(plain.sql()) if len(scope) == 1 else None)
        if any(each.find(exp.Explode, exp.Unnest, exp.Inline) for each in query.expressions):
            rows = Repeated(Filtered(rows))
        result = _summarised(query, _projected(query, rows, scope))
        return Filtered(result) if any(map(query.args.get, _FILTERS)) else result

    def _from(self, query: exp.Select, ctes: Scope) -> tuple[Lineage, Scope]:
        first = query.args["from_"].this
        rows: Lineage = self._table(first, ctes)
        scope = {first.alias_or_name.lower(): rows}
        for join in [*(first.args.get("joins") or ()), *(query.args.get("joins") or ())]:
            self.added.add(id(join))
            if isinstance(join.this, exp.Unnest):
                rows = Opaque("is unnested in SQL")
                continue
            scope[join.this.alias_or_name.lower()] = right = self._table(join.this, ctes)
            rows = self.reading.add(self._join(join, Aliased(rows), Aliased(right), scope))
        return rows, scope

    def _table(self, table: Any, ctes: Scope) -> Aliased:
        if isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier):
            found = ctes.get(_name(table).lower()) or self.find(_name(table))
        else:
            found = self._query(table, ctes)
        if (
            table.alias_column_names
            or table.args.get("pivots")
            or table.args.get("sample")
            or table.args.get("version")
        ):
            found = Opaque("is reshaped, sampled or renamed by position in SQL")
        return Aliased(found)

    def _join(self, join: exp.Join, left: Aliased, right: Aliased, scope: Scope) -> Joined:
        how = (join.kind if join.kind in ("SEMI", "ANTI") else join.side or "inner").lower()
        joined = Joined(self._site(join), left, right, how)
        if using := join.args.get("using"):
            pairs = tuple((Ref(each.name, left, True), Ref(each.name, right, True)) for each in using)
        elif on := join.args.get("on"):
            pairs = _pairs(_terms(on), scope)
        else:
            terms = _linking_terms(join, scope)
            if not terms and join.kind == "CROSS":
                return replace(joined, how="cross")
            pairs = _pairs(terms, scope)
        if how == "anti" or (pairs and not join.method):
            return replace(joined, pairs=pairs)
        return replace(joined, unread="its condition is not just pairs of equal columns")


def _stands_alone(table: Any) -> bool:
    """Whether a table, or its alias, is in a query with no join that would be listed as unread for it."""
    query = table.parent_select
    return query is not None and (isinstance(table, exp.TableAlias) or not query.find(exp.Join))


def _name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def _terms(condition: Any) -> list[Any]:
    condition = condition.unnest()
    return [*_terms(condition.left), *_terms(condition.right)] if isinstance(condition, exp.And) else [condition]


def _linking_terms(join: exp.Join, scope: Scope) -> list[Any]:
    """The terms of `WHERE` that may tie this table to those before it, as in `FROM a, b WHERE a.x = b.y`."""
    where = join.parent_select and join.parent_select.args.get("where")
    found = []
    for term in _terms(where.this) if where else ():
        tables = [each.table.lower() for each in term.find_all(exp.Column)]
        ties = len(set(tables)) > 1 and join.this.alias_or_name.lower() in tables and set(tables) <= scope.keys()
        if ties or (len(tables) > 1 and "" in tables):
            found.append(term)
    return found


def _ref(column: Any, scope: Scope) -> Ref | None:
    if not isinstance(column, exp.Column) or column.db or HOLE in column.name:
        return None
    if column.table and column.table.lower() not in scope:
        return None
    return Ref(column.name, scope[column.table.lower()] if column.table else None, any_case=True)


def _pairs(terms: list[Any], scope: Scope) -> tuple[tuple[Ref, Ref], ...]:
    pairs = []
    for term in terms:
        if not (isinstance(term, exp.EQ) and (one := _ref(term.left, scope)) and (two := _ref(term.right, scope))):
            return ()
        pairs.append((one, two))
    return tuple(pairs)


def _projected(query: exp.Select, rows: Lineage, scope: Scope) -> Projected:
    stars = [each for each in query.expressions if each.is_star]
    listed = [each for each in query.expressions if not each.is_star]
    made: dict[str, Ref | None] = {}
    for each in listed:
        # Of two columns with one name, which is meant depends on the engine.
        made[each.alias_or_name] = None if each.alias_or_name in made else _ref(each.unalias(), scope)
    is_plain = not any(any(star.find(exp.Star).args.values()) for star in stars)
    if len(stars) > 1 or not is_plain or any(each.find(exp.Columns) or each.name == HOLE for each in listed):
        return Projected(rows, {} if stars else made, "unknown")
    if not stars:
        return Projected(rows, made, "dropped")
    owner = scope.get(stars[0].table.lower()) if isinstance(stars[0], exp.Column) else None
    return Projected(rows, made, "kept", rest_owner=owner, may_clash=True)


def _summarised(query: exp.Select, rows: Projected) -> Lineage:
    copies = {name: ref for name, ref in rows.columns.items() if ref}
    if (distinct := query.args.get("distinct")) and distinct.args.get("on"):
        return Filtered(rows)
    if not (group := query.args.get("group")):
        return Distinct(rows, tuple(map(Ref, rows.columns))) if distinct and rows.rest == "dropped" else rows
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return Opaque("is grouped in several ways at once")
    if group.args.get("all"):
        keys = [each.alias_or_name for each in query.expressions if not each.find(exp.AggFunc)]
    else:
        by_text = {each.unalias().sql(): each.alias_or_name for each in query.expressions}
        by_text |= {str(place): each.alias_or_name for place, each in enumerate(query.expressions, 1)}
        keys = [by_text.get(each.sql(), HOLE) for each in group.expressions]
    return Distinct(rows, tuple(map(Ref, [*keys, *(copies.keys() - keys)])))

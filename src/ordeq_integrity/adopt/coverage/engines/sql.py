"""Turns SQL into lineage, with sqlglot."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlglot
from sqlglot import exp

from ordeq_integrity.adopt.coverage.lineage import (
    Condition,
    Filtered,
    Joined,
    Lineage,
    Named,
    Opaque,
    Projected,
    Ref,
    filtered,
)
from ordeq_integrity.adopt.coverage.source import Site, mark_in
from ordeq_integrity.adopt.coverage.values import PLACEHOLDER, Reading
from ordeq_integrity.records import replace

_DIALECTS = ("duckdb", "spark", "postgres", "tsql")
# A query with any other clause, such as a pivot, is opaque.
_CLAUSES = {"expressions", "from_", "joins", "where", "group", "with_", "order", "distinct", "hint", "windows"}
_FILTERS = {"having", "qualify", "limit", "offset", "sample"}
_METHODS: dict[type, str] = {exp.EQ: "__eq__", exp.LT: "__lt__", exp.LTE: "__le__", exp.GT: "__gt__"}
_METHODS |= {exp.GTE: "__ge__", exp.Is: "is_null"}

TablesByName = Mapping[str, Lineage]
# Returns the table that a name in SQL refers to.
Finder = Callable[[str], Lineage]


def read_statements(reading: Reading, text: str, site: Site, find: Finder, engine: str | None) -> Lineage | None:
    """Add the joins to the reading. Return the last statement's result, or None if the SQL cannot be parsed."""
    # sqlglot logs a warning for each statement that it does not know.
    logging.getLogger("sqlglot").setLevel(logging.ERROR)
    for dialect in sorted(_DIALECTS, key=lambda dialect: dialect != engine):
        try:
            statements = [each for each in sqlglot.parse(text, read=dialect) if each]
        except sqlglot.errors.SqlglotError:
            continue
        if statements and not any(isinstance(each, exp.Command) for each in statements):
            return [_SqlReader(reading, site, find).read(each) for each in statements][-1]
    return None


@dataclass(frozen=True)
class _SqlReader:
    reading: Reading
    site: Site
    find: Finder
    # The `id` of each join and query that has been read.
    done: set[int] = field(default_factory=set)

    def read(self, statement: Any) -> Lineage:
        # An unknown table name could hide a join. If the statement has a join, that is already reported as unread.
        names = statement.find_all(exp.TableAlias, *([] if statement.find(exp.Join) else [exp.Table]))
        if any(PLACEHOLDER in each.name and each.parent_select for each in names):
            self.reading.add_unread(self.site, "a part of its FROM is only known at run time, and may hold joins")
        statement = statement.this if isinstance(statement, exp.Copy) and statement.find(exp.Select) else statement
        is_query = isinstance(statement, exp.Query)
        ctes = {} if is_query else self._ctes(statement, {})
        result = self._query(statement if is_query else statement.args.get("expression"), ctes)
        for each in statement.find_all(exp.Join, exp.Merge, exp.Update, exp.Delete, exp.Select):
            is_join = isinstance(each, exp.Join) or each.args.get("from_") or each.args.get("using")
            if is_join and id(each) not in self.done:
                self.reading.add_unread(self._site(each), "it is in a part of the SQL that coverage cannot read")
        if not is_query and isinstance(statement.this, exp.Expression) and (table := statement.this.find(exp.Table)):
            is_new = isinstance(statement, exp.Create) and statement.this is table and not statement.args.get("exists")
            self.reading.name_table(_name(table), result if is_new else Opaque("is changed by an SQL statement"))
        return result

    def _site(self, join: Any) -> Site:
        """Return a separate site for each join, so that an SQL comment can mark just that one."""
        marks = (mark_in(comment) for each in join.walk() for comment in each.comments or ())
        return replace(self.site, mark=next(filter(None, marks), self.site.mark), part=len(self.reading.joins))

    def _ctes(self, query: Any, outer: TablesByName) -> TablesByName:
        ctes = dict(outer)
        for cte in query.args["with_"].expressions if query.args.get("with_") else ():
            if query.args["with_"].recursive:
                ctes[cte.alias.lower()] = Opaque("is a recursive query")
            result = self._query(cte.this, ctes)
            ctes[cte.alias.lower()] = Opaque("is renamed by position in SQL") if cte.alias_column_names else result
        return ctes

    def _query(self, query: Any, outer: TablesByName) -> Lineage:
        if not isinstance(query, exp.Query):
            return Opaque("comes from SQL that is not a query")
        ctes = self._ctes(query, outer)
        if isinstance(query, exp.Subquery):
            result = self._query(query.this, ctes)
            return Filtered(result) if any(map(query.args.get, _FILTERS)) else result
        if not isinstance(query, exp.Select):
            self._query(query.this, ctes)
            return Opaque("comes from a union", self._query(query.expression, ctes))
        rows, scope = self._rows(query, ctes, {})
        if unknown := [name for name, value in query.args.items() if value and name not in _CLAUSES | _FILTERS]:
            return Opaque(f"comes from a query with {unknown[0]}", rows)
        if any(each.find(exp.Explode, exp.Unnest, exp.Inline) for each in query.expressions):
            rows = Filtered(rows, repeats=True)
        result = _summarised(query, _projected(query, rows, scope))
        return Filtered(result) if any(map(query.args.get, _FILTERS)) else result

    def _rows(self, query: exp.Select, ctes: TablesByName, outer: TablesByName) -> tuple[Filtered, TablesByName]:
        """Read a query's `FROM`, joins, `WHERE` and subqueries. Return its rows, and its tables by their aliases."""
        self.done.add(id(query))
        first = query.args["from_"].this if query.args.get("from_") else exp.Table()
        rows: Lineage = self._table(first, ctes)
        scope = {**outer, first.alias_or_name.lower(): rows}
        for join in [*(first.args.get("joins") or ()), *(query.args.get("joins") or ())]:
            self.done.add(id(join))
            if isinstance(join.this, exp.Unnest):
                rows = Opaque("is unnested in SQL", rows)
                continue
            scope[join.this.alias_or_name.lower()] = right = self._table(join.this, ctes)
            rows = self.reading.add(self._join(join, Named(rows), Named(right), scope))
        for inner in query.find_all(exp.Select):
            if inner.parent_select is query and id(inner) not in self.done:
                self._subquery(inner, Named(rows), ctes, scope)
        return filtered(rows, _conditions(query.args["where"].this, scope) if query.args.get("where") else ()), scope

    def _subquery(self, query: exp.Select, rows: Named, ctes: TablesByName, outer: TablesByName) -> None:
        """Add the join that is equivalent to `IN`, `EXISTS` or a correlated subquery."""
        test: Any = query.find_ancestor(exp.In, exp.Exists, exp.Any, exp.All, exp.Select)
        if _may_be_correlated(query):
            inner, scope = self._rows(query, self._ctes(query, ctes), outer)
            right, conditions, first = Named(inner.source), inner.conditions, _ref(query.selects[0].unalias(), scope)
        else:
            right, conditions = Named(self._query(query, ctes)), ()
            first = Ref(query.selects[0].alias_or_name, any_case=True)
        if isinstance(test, exp.In) and (tested := _ref(test.this, outer)) and first:
            pair = replace(tested, owner=tested.owner or rows), replace(first, owner=first.owner or right)
            conditions = (*conditions, Condition("__eq__", pair))
        elif not isinstance(test, exp.Select | exp.Exists):
            conditions = (Condition(),)
        if isinstance(test, exp.Select):
            how = "left"
        elif isinstance(test.parent, exp.Not):
            how = "anti"
        else:
            how = "semi"
        # An aggregate expects several matching rows, so the subquery is the child.
        child: Any = "right" if how == "left" and query.selects[0].find(exp.AggFunc) else None
        if conditions:
            # The subquery's columns hide outer ones of the same name.
            self.reading.add(Joined(self._site(query), rows, right, how, conditions, (PLACEHOLDER, ""), child))

    def _table(self, table: Any, ctes: TablesByName) -> Named:
        if isinstance(table, exp.Table) and isinstance(table.this, exp.Identifier):
            found = ctes.get(_name(table).lower()) or self.find(_name(table))
        else:
            found = self._query(table, ctes)
        if table.alias_column_names or any(map(table.args.get, ("pivots", "sample", "version"))):
            found = Opaque("is reshaped, sampled or renamed by position in SQL")
        return Named(found)

    def _join(self, join: exp.Join, left: Named, right: Named, scope: TablesByName) -> Joined:
        how = (join.kind if join.kind in ("SEMI", "ANTI") else join.side or "inner").lower()
        joined = Joined(self._site(join), left, right, how)
        if join.method:
            return replace(joined, unread=f"{join.method.lower()} joins are not read")
        if on := join.args.get("on"):
            return replace(joined, conditions=_conditions(on, scope))
        if using := join.args.get("using"):
            pairs = [(Ref(each.name, left, True), Ref(each.name, right, True)) for each in using]
            return replace(joined, conditions=tuple(Condition("__eq__", pair) for pair in pairs))
        # `FROM a, b` has its condition in `WHERE`. With no `WHERE` it is unread, as that may be a mistake.
        is_cross = join.kind == "CROSS" or (join.parent_select and join.parent_select.args.get("where"))
        return replace(joined, how="cross") if is_cross else joined


def _name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts)


def _may_be_correlated(query: exp.Select) -> bool:
    """Return True if a subquery's `WHERE` uses an outer table, or compares two columns of which one may be outer."""
    own = {"", *(each.alias_or_name.lower() for each in query.find_all(exp.Table, exp.Subquery))}
    return any(
        each.table.lower() not in own
        or (not each.table and isinstance(each.parent, exp.EQ) and len([*each.parent.find_all(exp.Column)]) > 1)
        for each in query.args.get("where", exp.Where()).find_all(exp.Column)
    )


def _conditions(test: Any, scope: TablesByName) -> tuple[Condition, ...]:
    """Split a test at each `AND`."""
    if isinstance(test := test.unnest(), exp.Between):
        test = exp.and_(test.this >= test.args["low"], test.this <= test.args["high"])
    if isinstance(test, exp.And):
        return *_conditions(test.left, scope), *_conditions(test.right, scope)
    columns = [each for each in test.find_all(exp.Column) if each.parent_select is test.parent_select]
    refs = tuple(_ref(each, scope) or Condition() for each in columns)
    bare = test.transform(lambda each: exp.column(each.this) if isinstance(each, exp.Column) else each).sql()
    # A check's `where` cannot contain a subquery, or a value that is only known at run time.
    given = None if PLACEHOLDER in bare or test.find(exp.Placeholder, exp.Parameter, exp.Select) else bare
    parts = [each.unnest() for each in test.iter_expressions()]
    if isinstance(test, exp.Or) and not test.find(exp.And, exp.Between):
        return (Condition("__or__", tuple(_conditions(each, scope)[0] for each in parts), given),)
    is_plain = [type(each) for each in parts] == [exp.Column, exp.Null if isinstance(test, exp.Is) else exp.Column]
    return (Condition(_METHODS.get(type(test), "given") if is_plain else "given", refs, given),)


def _ref(column: Any, scope: TablesByName) -> Ref | None:
    if not isinstance(column, exp.Column) or column.db or PLACEHOLDER in column.name:
        return None
    owner = scope.get(column.table.lower()) if column.table else None
    return Ref(column.name, owner, any_case=True) if owner or not column.table else None


def _projected(query: exp.Select, rows: Lineage, scope: TablesByName) -> Projected:
    stars = [each for each in query.expressions if each.is_star]
    listed = [each for each in query.expressions if not each.is_star]
    made: dict[str, Ref | None] = {}
    for each in listed:
        # If two columns have the same name, the engine decides which one is used later.
        made[each.alias_or_name] = None if each.alias_or_name in made else _ref(each.unalias(), scope)
    is_plain = not any(any(star.find(exp.Star).args.values()) for star in stars)
    if len(stars) > 1 or not is_plain or any(each.find(exp.Columns) or each.name == PLACEHOLDER for each in listed):
        return Projected(rows, {} if stars else made, "unknown")
    if not stars:
        return Projected(rows, made, "dropped")
    owner = scope.get(stars[0].table.lower()) if isinstance(stars[0], exp.Column) else None
    return Projected(rows, made, "starred", rest_owner=owner)


def _summarised(query: exp.Select, rows: Projected) -> Lineage:
    if (distinct := query.args.get("distinct")) and distinct.args.get("on"):
        return Filtered(rows)
    if not (group := query.args.get("group")):
        return Filtered(rows, distinct_on=frozenset(rows.columns)) if distinct and rows.rest == "dropped" else rows
    if group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return Opaque("is grouped in several ways at once")
    if group.args.get("all"):
        keys = [each.alias_or_name for each in query.expressions if not each.find(exp.AggFunc)]
    else:
        by_text = {each.unalias().sql(): each.alias_or_name for each in query.expressions}
        by_text |= {str(place): each.alias_or_name for place, each in enumerate(query.expressions, 1)}
        keys = [by_text.get(each.sql(), PLACEHOLDER) for each in group.expressions]
    return Filtered(rows, distinct_on=frozenset([*keys, *(name for name, ref in rows.columns.items() if ref)]))

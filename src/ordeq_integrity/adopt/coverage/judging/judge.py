"""Decides whether the declared checks guard a join, and builds the key that would."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Any

from ordeq_integrity.adopt.coverage.findings import JoinedKey, Verdict
from ordeq_integrity.adopt.coverage.judging import DeepCache
from ordeq_integrity.adopt.coverage.judging.origins import KeyOrigin, Route, Tracer
from ordeq_integrity.adopt.coverage.lineage import (
    OTHER,
    SIDES,
    Condition,
    Filtered,
    Joined,
    Side,
    as_where,
    equals_where,
)
from ordeq_integrity.adopt.coverage.pipeline import Pipeline
from ordeq_integrity.adopt.plurals import singulars, split_words
from ordeq_integrity.declare.foreign_key import ForeignKey
from ordeq_integrity.records import replace
from ordeq_integrity.text import grouped

_WORST_FIRST = ("unread", "uncovered", "covered", "keyless")
_MAKE_A_VIEW = "make that frame a view, and declare the key on the view"
_REVERSED = 'points the other way (if it is right, tell the join which side is unique with validate="m:1" or "1:m")'

Routes = dict[Side, Route]


@dataclass(frozen=True)
class DirectedJoin:
    """A join, with one of its tables chosen as the child and the other as the parent."""

    child: KeyOrigin
    parent: KeyOrigin
    # The kind of join, with the child on the left: "right" keeps the parent's rows, and repeats each for every child.
    how: str
    # The options `at`, `valid_between` and `closed`, if the join picks a version of the parent by time.
    validity: Mapping[str, Any] = field(default_factory=dict)
    # Whether `validate=` says which side is unique.
    is_validated: bool = False

    @property
    def can_be_guarded(self) -> bool:
        is_whole = not self.parent.is_partial and (not self.parent.filters or as_where(self.parent.conditions))
        is_other = self.child.place != self.parent.place
        return bool(is_whole or self.how == "right") and not self.parent.is_repeated and is_other

    @property
    def _repeats_kept_rows(self) -> bool:
        return self.how == "right" and not (self.child.is_unique or self.is_validated)

    @property
    def _ignores_duplicates(self) -> bool:
        return self.parent.is_unique or self.how == "semi"

    def _drops_parents(self, key: ForeignKey) -> bool:
        is_filtered = bool(self.parent.filters) and not equals_where(self.parent.conditions, key.parent_where)
        return is_filtered or self.parent.is_partial

    def mismatches(self, key: ForeignKey) -> Iterator[str]:  # noqa: C901
        """Yield each reason why a key between these two tables does not guard the join."""
        child, parent, how = self.child, self.parent, self.how
        if not all(isinstance(name, str) for name in (*key.keys, *key.parent_keys)):
            yield "is on an expression"
        elif set(zip(key.keys, key.parent_keys, strict=True)) != set(zip(child.columns, parent.columns, strict=True)):
            yield f"is on {grouped(map(str, key.keys))} = {grouped(map(str, key.parent_keys))}"
        if len(key.parents) > 1:
            yield "also accepts keys of other parents"
        if self._repeats_kept_rows and (key.max_child_count != 1 or child.is_repeated):
            yield 'lets this join repeat the rows that it keeps (set max_child_count=1, or tell it validate="1:m")'
        if key.valid_between and not (self.validity or self._ignores_duplicates):
            yield "allows several versions of a parent, which this join would multiply"
        if any(getattr(key, option) != value for option, value in self.validity.items()):
            yield "does not pick the parent's version by time as the join does"
        runs = (child.conditions[start:end] for start, end in combinations(range(len(child.filters) + 1), 2))
        if key.where is not None and not any(equals_where(run, key.where) for run in runs):
            yield "checks only the rows of its where, but the join may also get other rows"
        if child.nulls == "added" and how not in ("left", "full"):
            yield "does not see the null keys that an earlier outer join adds, and this join drops those rows"
        if key.parent_where is not None and not (parent.filters or self._ignores_duplicates):
            yield "counts only the parents of its parent_where, but the join uses all parents"
        if self._drops_parents(key) and (how != "right" or key.parent_where is not None):
            yield "accepts parent rows that the join leaves out"
        if parent.needs_key or (parent.is_repeated and how != "semi") or (child.needs_key and how == "right"):
            yield "checks a table whose rows a concatenation or an unguarded join can change before this join"

    def allowed_by(self, key: ForeignKey, pipeline: Pipeline) -> list[str]:
        """List the bad data that a key allows, and that can still change the join's result."""
        nulls = key.null_policy(refers_to_itself=self.child.table in [id(pipeline.table(each)) for each in key.parents])
        allowed = {
            "orphans": key.on_orphans == "warn",
            "some orphans": key.on_orphans == "fail" and (key.max_orphan_count or key.max_orphan_percent),
            "orphans within grace": key.grace and key.on_orphans != "quarantine",
            "known orphans": key.known,
            "rows whose parent is filtered out": self.how == "right" and self._drops_parents(key),
            "null keys": nulls != "fail" and self.child.nulls != "dropped",
            "duplicate parents": key.duplicate_parents != "fail" and not self._ignores_duplicates,
            "several versions of a parent": key.valid_between and not self._ignores_duplicates,
        }
        return [what for what, is_allowed in allowed.items() if is_allowed]

    def key(self, pipeline: Pipeline, direction_is_known: bool) -> JoinedKey:
        """Return the key that would cover the join, based on the code alone."""
        nulls = None
        if self.child.nulls == "dropped" or self.how == "full":
            nulls = "allow"
        elif self.child.table == self.parent.table and self.how == "inner":
            # A key from a table to itself allows nulls by default.
            nulls = "fail"
        options = {
            "where": as_where(self.child.conditions),
            "parent_where": as_where(self.parent.conditions) if self.how != "right" else None,
            **self.validity,
            "nulls": nulls,
            "on_orphans": "warn" if self.how == "full" else None,
            "duplicate_parents": "allow" if self._ignores_duplicates else None,
            "max_child_count": 1 if self._repeats_kept_rows else None,
        }
        options = {name: value for name, value in options.items() if value and value != getattr(ForeignKey, name)}
        is_filtered = self.child.is_partial or bool(self.child.filters and "where" not in options)
        child, parent = ((pipeline.tables[each.table], each.columns) for each in (self.child, self.parent))
        return JoinedKey(*child, *parent, options, direction_is_known, self.how, is_filtered)


def _is_named_as_parent(table: str, columns: tuple[str, ...], other_columns: tuple[str, ...]) -> bool:
    """Return True if the names show that the key identifies this table's rows: `id`, or `product_id` in `products`."""
    if [name.lower() for name in columns] == ["id"]:
        return [name.lower() for name in other_columns] != ["id"]
    words = [word for word in split_words(table) if word not in ("df", "raw", "clean")]
    stem = [word for word in split_words(columns[0]) if word not in ("id", "key", "code", "no", "number", "sk")]
    # `revenue_by_store` is about stores, but does not list them.
    if len(columns) > 1 or not words or not stem or {"by", "per"} & set(words):
        return False
    return stem[-1] in singulars(words[-1]) and words[-len(stem) : -1] == stem[:-1]


class JoinJudge:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        results = DeepCache()
        self.verdict = results.cached(self._judge)
        self._tracer = Tracer(pipeline, self.verdict, results)
        self._predicate = self._tracer.sides.predicate
        self._keys_between: dict[tuple[int, ...], list[ForeignKey]] = {}
        for key, parent in [(each, table) for each in pipeline.foreign_keys for table in each.parents]:
            self._keys_between.setdefault((id(pipeline.table(key.child)), id(pipeline.table(parent))), []).append(key)

    def _judge(self, join: Joined) -> Verdict:
        predicate = self._predicate(join)
        unread = join.unread or predicate.unread
        if join.how == "anti" or (join.how == "cross" and not (predicate.pairs or predicate.comparisons or unread)):
            return Verdict("keyless", f"{join.how} join", "it does not expect each row to find one match")
        if unread or not predicate.pairs:
            return Verdict("unread", reason=unread or "its condition has no pair of equal columns")
        rows = {side: Filtered(join.side(side), tuple(predicate.filters[side])) for side in SIDES}
        routes = [self._tracer.routes(rows[side], predicate.key(side)) for side in SIDES]
        cases = [self._case(join, {"left": one, "right": two}) for one, two in product(*routes)]
        worst = min(cases, key=lambda each: (_WORST_FIRST.index(each.status), bool(each.keys)))
        whole = {side for side in SIDES if not predicate.filters[side]}
        return replace(
            worst,
            checks=tuple(dict.fromkeys(check for each in cases for check in each.checks)),
            allows=tuple(dict.fromkeys(what for each in cases for what in each.allows)),
            keys=tuple(key for each in cases for key in each.keys if worst.keys),
            missing=tuple(key for each in cases for key in each.missing if worst.keys),
            child=worst.child if all(each.child == worst.child in whole for each in cases) else None,
            kept=worst.kept.intersection(whole, *(each.kept for each in cases)),
        )

    def _case(self, join: Joined, routes: Routes) -> Verdict:
        """Judge the join for one route of each side."""
        plain = " = ".join(grouped(ref.name for ref in self._predicate(join).key(side)) for side in SIDES)
        if verdict := next(self._own_summaries(join, routes, plain), None):
            return verdict
        if lost := sorted((each for each in routes.values() if each.why), key=lambda each: not each.is_unread):
            return Verdict("unread" if lost[0].is_unread else "uncovered", plain, f"{lost[0].why}; {_MAKE_A_VIEW}")
        known, is_outer, covered, reasons = self._known_child(join, routes), join.how in SIDES, [], []
        for side in SIDES:
            # In an outer join, the kept side can be the child whatever the names say. The other side needs evidence.
            may_be_child = known == side or (join.how == side and join.child != OTHER[side]) or not (known or is_outer)
            for pair in self._directed(join, routes, side):
                for key in self._keys_between.get((pair.child.table, pair.parent.table), ()):
                    if mismatch := next(pair.mismatches(key), None) if may_be_child else _REVERSED:
                        reasons.append(f"{self._pipeline.check_name(key)} {mismatch}")
                    else:
                        covered.append(self._covered(pair, key, side, is_certain=bool(known) or side == "left"))
        return min(covered, key=lambda each: len(each.allows), default=None) or self._uncovered(join, routes, reasons)

    def _own_summaries(self, join: Joined, routes: Routes, plain: str) -> Iterator[Verdict]:
        """Judge a join of a table to its own `group_by`. Such a join can only lose rows with a null key."""
        for side in SIDES if not self._predicate(join).comparisons else ():
            for rows, summary in product(routes[side].origins, routes[OTHER[side]].origins):
                is_whole = not (summary.is_partial or summary.needs_key or {*summary.conditions} - {*rows.conditions})
                if rows.place == summary.place and summary.is_unique and is_whole:
                    description = plain if routes[side].why else self._described(rows, rows)
                    finds_nulls = join.matches_nulls and summary.nulls == rows.nulls
                    if join.how in (side, "full") or finds_nulls or any(map(self._has_no_nulls, routes[side].origins)):
                        reason = "it joins a table to its own summary"
                        yield Verdict("keyless", description, reason, allows=summary.allows, kept=frozenset([side]))
                    reason = 'it drops rows whose key is null; use how="left", or declare a key on these columns'
                    yield Verdict("uncovered", description, reason, child=side)

    def _has_no_nulls(self, rows: KeyOrigin) -> bool:
        """Return True if null keys were dropped, or if a check on these columns fails on them."""
        keys = [key for (child, _), keys in self._keys_between.items() if child == rows.table for key in keys]
        strict = [key for key in keys if not DirectedJoin(rows, rows, "semi").allowed_by(key, self._pipeline)]
        is_refused = any(key.where is None and {*rows.columns} <= {*map(str, key.keys)} for key in strict)
        return rows.nulls == "dropped" or (rows.nulls == "kept" and is_refused)

    def _known_child(self, join: Joined, routes: Routes) -> Side | None:
        """Return the child side, if the kind of join, `validate=` or the names show it."""
        if join.how == "semi" or join.child:
            if join.how == "semi":
                return "left"
            return None if join.child == "either" else join.child
        children = {
            OTHER[side]
            for side in SIDES
            for each in routes[side].origins
            if _is_named_as_parent(self._name(each), each.columns, routes[OTHER[side]].origins[0].columns)
        }
        return children.pop() if len(children) == 1 else None

    def _directed(self, join: Joined, routes: Routes, side: Side) -> Iterator[DirectedJoin]:
        """Yield each pair of tables on which a key could be declared, if `side` is the child."""
        how = {"cross": "inner", side: "left", OTHER[side]: "right"}.get(join.how, join.how)
        tracer, predicate = self._tracer, self._predicate(join)
        children, parents = ((join.side(each), predicate.key(each)) for each in (side, OTHER[side]))
        time = predicate.validity(side)
        for child, parent in product(routes[side].origins, routes[OTHER[side]].origins):
            options, not_null = {}, []
            if time and tracer.holds(child, [time.at], *children) and tracer.holds(parent, time.bounds, *parents):
                options = time.options
                not_null = [(Condition("is_not_null", (ref,)), *parents) for ref in time.not_null]
            elif predicate.comparisons:
                parent = replace(parent, is_partial=True)
            origins = tracer.verified(child), tracer.verified(parent, *not_null)
            yield DirectedJoin(*origins, how, options, bool(join.child))

    def _covered(self, pair: DirectedJoin, key: ForeignKey, side: Side, *, is_certain: bool) -> Verdict:
        allowed = pair.allowed_by(key, self._pipeline)
        if pair.how == "inner" and not is_certain and not key.min_child_count:
            allowed.append(f"rows of {self._name(pair.parent)} with no match")
        allows = (*((what, key) for what in allowed), *pair.child.allows, *pair.parent.allows)
        description, keys = self._described(pair.child, pair.parent), (pair.key(self._pipeline, True),)
        return Verdict("covered", description, "", (key,), allows, keys, child=side, kept=frozenset([side]))

    def _uncovered(self, join: Joined, routes: Routes, reasons: list[str]) -> Verdict:
        known = self._known_child(join, routes)
        side = known or ("right" if join.how == "right" else "left")
        description = self._described(routes[side].origins[0], routes[OTHER[side]].origins[0])
        looked_up, reason = routes[OTHER.get(join.how, side)].origins[0], "; ".join(dict.fromkeys(reasons))
        kept = frozenset(one for one in SIDES if join.how == one and looked_up.is_unique and not looked_up.needs_key)
        if not (key := self._fitting_key(join, routes, side, bool(known))):
            reason = reason or "its parent is filtered, has repeated rows, or is the child itself"
            return Verdict("uncovered", description, f"{reason}; {_MAKE_A_VIEW}", kept=kept)
        if key.how in ("inner", "full") and (not known or (side == "right" and not join.child)):
            key = replace(key, reverse=self._fitting_key(join, routes, OTHER[side], bool(known)))
        reason = reason or "no check has this key"
        return Verdict("uncovered", description, reason, keys=(key,), missing=(key,), child=side, kept=kept)

    def _fitting_key(self, join: Joined, routes: Routes, side: Side, is_known: bool) -> JoinedKey | None:
        """Return the key that would cover the join, assuming that the earlier joins are covered."""
        guardable = [each for each in self._directed(join, routes, side) if each.can_be_guarded]
        keys = [each.key(self._pipeline, is_known) for each in guardable]
        exact = next((key for key in keys if keys[0].child_is_filtered and not key.child_is_filtered), None)
        return replace(keys[0], after_filter=exact) if keys else None

    def _name(self, origin: KeyOrigin) -> str:
        return self._pipeline.name_of(self._pipeline.tables[origin.table])

    def _described(self, *origins: KeyOrigin) -> str:
        return " = ".join(f"{self._name(origin)}.{grouped(origin.columns)}" for origin in origins)

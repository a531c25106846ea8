"""Decides whether the declared checks guard a join."""

from dataclasses import dataclass, replace
from itertools import product

from ordeq_integrity.coverage.findings import JoinedKey, Status, Verdict
from ordeq_integrity.coverage.judging.direction import is_named_as_parent
from ordeq_integrity.coverage.judging.matching import Match, Matcher
from ordeq_integrity.coverage.judging.origins import Origin, Route, Tracer
from ordeq_integrity.coverage.lineage import SIDES, Joined, Side, other
from ordeq_integrity.coverage.pipeline import Pipeline
from ordeq_integrity.text import grouped

_WORST_FIRST: tuple[Status, ...] = ("unread", "uncovered", "covered", "keyless")
_MAKE_A_VIEW = "make that frame a view, and declare the key on the view"


@dataclass(frozen=True)
class _Judged:
    verdict: Verdict
    # The sides whose rows each come through the join exactly once.
    kept: frozenset[Side] = frozenset()


class Judge:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._matcher = Matcher(pipeline)
        self._tracer = Tracer(pipeline, lambda join, side: side in self._judged(join).kept)
        self._by_join: dict[Joined, _Judged] = {}

    def verdict(self, join: Joined) -> Verdict:
        return self._judged(join).verdict

    def _judged(self, join: Joined) -> _Judged:
        if join not in self._by_join:
            self._by_join[join] = self._judge(join)
        return self._by_join[join]

    def _judge(self, join: Joined) -> _Judged:
        if join.unread:
            return _Judged(Verdict("unread", reason=join.unread))
        if join.how in ("cross", "anti"):
            return _Judged(Verdict("keyless", f"{join.how} join", "it does not expect each row to find one match"))
        if not (keys := self._tracer.sides.keys(join)):
            return _Judged(Verdict("unread", reason="which table each column of its condition is from cannot be told"))
        routes = [self._tracer.routes(join.side(side), keys[side]) for side in SIDES]
        plain = " = ".join(grouped(ref.name for ref in keys[side]) for side in SIDES)
        cases = [self._case(join, dict(zip(SIDES, pair, strict=True)), plain) for pair in product(*routes)]
        verdicts = [case.verdict for case in cases]
        verdict = replace(
            min(verdicts, key=lambda each: _WORST_FIRST.index(each.status)),
            checks=tuple(dict.fromkeys(check for each in verdicts for check in each.checks)),
            keys=tuple(key for each in verdicts for key in each.keys),
            missing=tuple(key for each in verdicts for key in each.missing),
        )
        return _Judged(verdict, frozenset(side for side in SIDES if all(side in case.kept for case in cases)))

    def _case(self, join: Joined, routes: dict[Side, Route], plain: str) -> _Judged:
        """Judge one of the ways in which the two sides can come about."""
        if lost := sorted(
            (route for route in routes.values() if not route.origins), key=lambda each: not each.is_unread
        ):
            status: Status = "unread" if lost[0].is_unread else "uncovered"
            return _Judged(Verdict(status, plain, f"{lost[0].why}; {_MAKE_A_VIEW}"))
        for side in SIDES:
            if own := _own_summary(routes[side], routes[other(side)]):
                verdict = Verdict("keyless", self._described(own, own), "it joins a table to its own summary")
                return _Judged(verdict, frozenset([side]))
        told = self._told_child(join, routes)
        near_misses = []
        for side in SIDES:
            for match in self._matcher.matches(routes[side], routes[other(side)], parent_may_repeat=join.how == "semi"):
                if match.flaw is None and told in (side, None):
                    key = self._key(match.child, match.parent, True)
                    description = self._described(match.child, match.parent)
                    return _Judged(Verdict("covered", description, checks=(match.key,), keys=(key,)), frozenset([side]))
                near_misses.append(match if told in (side, None) or match.flaw else replace(match, flaw=_REVERSED))
        is_lookup = join.how in SIDES and all(each.is_unique for each in routes[other(join.how)].origins[:1])
        verdict = self._uncovered(routes, told or ("right" if join.how == "right" else "left"), bool(told), near_misses)
        return _Judged(verdict, frozenset(side for side in SIDES if is_lookup and side == join.how))

    def _told_child(self, join: Joined, routes: dict[Side, Route]) -> Side | None:
        if join.how == "semi" or join.child:
            return "left" if join.how == "semi" else None if join.child == "either" else join.child
        first = {side: routes[side].origins[0] for side in SIDES}
        parents = [
            side
            for side in SIDES
            if any(
                is_named_as_parent(self._name(each), each.columns, first[other(side)].columns)
                for each in routes[side].origins
            )
        ]
        return other(parents[0]) if len(parents) == 1 else None

    def _uncovered(self, routes: dict[Side, Route], side: Side, is_told: bool, near_misses: list[Match]) -> Verdict:
        child, parents = routes[side].origins[0], routes[other(side)].origins
        whole = [
            each for each in parents if each.is_whole and (each.table, each.columns) != (child.table, child.columns)
        ]
        reasons = [f"{self._pipeline.check_name(match.key)} {match.flaw}" for match in near_misses]
        description = self._described(child, (whole or parents)[0])
        if not whole:
            reasons = [*(reasons or ["its parent is filtered, repeated or the child itself"]), _MAKE_A_VIEW]
            return Verdict("uncovered", description, "; ".join(reasons))
        keys = (self._key(child, whole[0], is_told),)
        return Verdict("uncovered", description, "; ".join(reasons) or "no check has this key", keys=keys, missing=keys)

    def _key(self, child: Origin, parent: Origin, is_told: bool) -> JoinedKey:
        tables = self._pipeline.tables
        return JoinedKey(tables[child.table], child.columns, tables[parent.table], parent.columns, is_told)

    def _name(self, origin: Origin) -> str:
        return self._pipeline.name_of(self._pipeline.tables[origin.table])

    def _described(self, *origins: Origin) -> str:
        return " = ".join(f"{self._name(origin)}.{grouped(origin.columns)}" for origin in origins)


_REVERSED = 'points the other way (if it is right, tell the join which side is unique with validate="m:1" or "1:m")'


def _own_summary(rows: Route, summary: Route) -> Origin | None:
    """The table of a join to one row for each of its own keys, which nothing can be missing from."""
    for one, two in product(rows.origins, [each for each in summary.origins if each.is_unique and not each.is_partial]):
        if (one.table, one.columns) == (two.table, two.columns) and two.filters <= one.filters:
            return one
    return None

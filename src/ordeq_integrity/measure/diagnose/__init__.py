"""Explains why keys are missing, from a bounded sample. It gives no hint where it would have to guess."""

from ordeq_integrity.errors import ignoring_errors
from ordeq_integrity.measure.diagnose import of_keys, of_tables
from ordeq_integrity.measure.diagnose.evidence import Evidence
from ordeq_integrity.measure.key_counts import ROWS, KeyCounts
from ordeq_integrity.measure.match import Match
from ordeq_integrity.measure.parent import Parent
from ordeq_integrity.text import counted, grouped, shown


def diagnose(match: Match, absent: KeyCounts, *, nothing_matches: bool) -> tuple[list[str], dict[str, str]]:
    """Return hints for the check, and for single keys by the `repr` of their tuple. No parent has the `absent` keys."""
    hints: list[str] = []
    by_key: dict[str, str] = {}

    def explain(parent: Parent) -> None:
        unfiltered = None
        if match.rule.parent_where is not None:
            unfiltered = Evidence(absent, parent.with_rows(parent.source.open(match.rule.parent_parts)))
        evidence = Evidence(absent, parent, unfiltered)
        if evidence.parent.is_empty():
            filtered = " after parent_where" if match.rule.parent_where is not None else ""
            hints.append(f"the parent {evidence.table} is empty{filtered}: it has no keys to match")
            return
        by_advice: dict[str, list[of_keys.KeyCause]] = {}
        for explained in of_keys.causes(evidence):
            by_advice.setdefault(explained.advice, []).append(explained)
            by_key.setdefault(repr(evidence.keys.row(explained.index)), explained.detail)
        hints.extend(_in_words(evidence, advice, found) for advice, found in by_advice.items())
        places = {each.index for found in by_advice.values() for each in found}
        hints.extend(of_tables.causes(unfiltered or evidence, places, nothing_matches=nothing_matches))

    for parent in match.parents:
        # A hint must never change a verdict, so an error here only loses hints.
        with ignoring_errors():
            explain(parent)
    return hints, by_key


def _in_words(evidence: Evidence, advice: str, found: list[of_keys.KeyCause]) -> str:
    rows = evidence.rows_in_words(sum(evidence.sample[ROWS][each.index] for each in found))
    example = f"{grouped(map(shown, evidence.keys.row(found[0].index)))} {found[0].detail}"
    others = f" (and {counted(len(found) - 1, 'more key')} like it)" if len(found) > 1 else ""
    return f"{rows}: {example}{others}; {advice}"

"""Says why keys are missing, from a bounded sample, and stays silent where it would be guessing."""

from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from ordeq_integrity.evaluate.diagnose import of_keys, of_tables
from ordeq_integrity.evaluate.diagnose.evidence import Evidence
from ordeq_integrity.evaluate.key_counts import ROWS, KeyCounts
from ordeq_integrity.evaluate.match import Match
from ordeq_integrity.text import counted, grouped, shown


@dataclass(frozen=True)
class Diagnosis:
    hints: list[str] = field(default_factory=list)
    # By the `repr` of a key's tuple, as some keys do not hash.
    by_key: dict[str, str] = field(default_factory=dict)


def diagnose(match: Match, absent: KeyCounts, *, nothing_matches: bool) -> Diagnosis:
    """`absent` counts the keys that the parents never had."""
    diagnosis = Diagnosis()
    for link in match.links if absent.distinct else ():
        # A hint must never change a verdict, so a key type that diagnosis cannot handle just gets none.
        with suppress(pl.exceptions.PolarsError):
            evidence = Evidence(absent, link.parent.rows)
            if evidence.parent.is_empty():
                filtered = " after parent_where" if match.rule.parent_where is not None else ""
                diagnosis.hints.append(f"the parent {evidence.table} is empty{filtered}: it has no keys to match")
                continue
            explained = _explain_keys(evidence, diagnosis)
            diagnosis.hints.extend(of_tables.causes(evidence, explained, nothing_matches=nothing_matches))
    return diagnosis


def _explain_keys(evidence: Evidence, diagnosis: Diagnosis) -> set[int]:
    by_cause: dict[str, list[of_keys.Explained]] = {}
    for explained in of_keys.causes(evidence):
        by_cause.setdefault(explained.advice, []).append(explained)
    keys, counts = evidence.keys, evidence.sample[ROWS]
    for advice, found in by_cause.items():
        for each in found:
            diagnosis.by_key.setdefault(repr(keys.row(each.index)), each.detail)
        rows = evidence.rows_in_words(sum(counts[each.index] for each in found))
        example = f"{grouped(map(shown, keys.row(found[0].index)))} {found[0].detail}"
        others = f" (and {counted(len(found) - 1, 'more key')} like it)" if len(found) > 1 else ""
        diagnosis.hints.append(f"{rows}: {example}{others}; {advice}")
    return {each.index for found in by_cause.values() for each in found}

"""Finds the joins in a pipeline's source, and the checks that guard them. No node is run.

`pipeline` finds the nodes, `python` and `engines` turn their code into `lineage`, `judging` gives each join its
verdict, and `report` prints it. `joined_keys(["shop"])` gives the keys that the joins rely on, for `discover`.
"""

from collections.abc import Sequence

from ordeq_integrity.coverage.findings import JoinedKey, distinct_keys
from ordeq_integrity.coverage.pipeline import load_pipeline
from ordeq_integrity.coverage.survey import survey

__all__ = ["JoinedKey", "joined_keys"]


def joined_keys(modules: Sequence[str]) -> list[JoinedKey]:
    """The key that each readable join relies on, once each, whether or not a check declares it already.

    Modules with no nodes give an empty list. A join that is unread, marked as unchecked, or on a key that no table
    holds gives none. Mistakes in the user's modules raise as they are.
    """
    findings = survey(load_pipeline(modules, None))
    return distinct_keys(key for finding in findings for key in finding.verdict.keys)

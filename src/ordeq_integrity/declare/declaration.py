"""A check's identity and meaning, apart from its data: its name, its rule in words and its fingerprint."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

from ordeq_integrity.declare.rule import Nulls, Rule, labels
from ordeq_integrity.text import counted, grouped, percent, qualified_name, shown

_NOT_IN_FINGERPRINT = ("on", "parent_on", "name", "description", "owner", "row_key", "row_version", "snapshot")
_NULLS = {"allow": "Null keys are allowed.", "full": "Partly null keys are orphans.", "fail": "Null keys are orphans."}


@dataclass(frozen=True, kw_only=True)
class Declaration:
    name: str
    description: str | None = None
    owner: str | None = None
    module: str | None = None
    catalog: str | None = None
    stored: bool = False
    child: str = ""
    parents: list[str] = field(default_factory=list)
    # Empty for a user's own check node.
    on: list[str] = field(default_factory=list)
    parent_on: list[str] = field(default_factory=list)
    rule: str = ""
    fingerprint: str = ""
    # A stored result may lack the next two fields. The defaults are what applied to it.
    nulls: str = "allow"
    duplicate_parents: str = "warn"
    on_orphans: str = "fail"
    max_orphan_count: int | None = None
    max_orphan_percent: float | None = None
    min_child_count: int | None = None
    max_child_count: int | None = None
    measure: str | None = None
    known_path: Path | None = None
    row_key: list[str] = field(default_factory=list)
    # True if a parent row counts only within its period.
    has_periods: bool = False

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.module, self.name)

    @property
    def relationship(self) -> str:
        """Text such as `orders.product_id -> dim_product.product_id`."""
        targets = " or ".join(f"{parent}.{grouped(self.parent_on)}" for parent in self.parents)
        return f"{self.child}.{grouped(self.on)} -> {targets}" if self.on else ""


def limit_in_words(max_count: int | None, max_percent: float | None) -> str:
    limits = [] if max_count is None else [counted(max_count, "row")]
    if max_percent is not None:
        limits.append(percent(float(max_percent)))
    return " and ".join(limits)


def default_name(rule: Rule, child: str, parents: Sequence[str]) -> str:
    return re.sub(r"\W+", "_", "_".join([child, *labels(rule.keys), *parents])).strip("_")


def declaration_of(rule: Rule, child: str, parents: Sequence[str], *, refers_to_itself: bool) -> Declaration:
    nulls = rule.null_policy(refers_to_itself=refers_to_itself)
    return Declaration(
        name=rule.name or default_name(rule, child, parents),
        description=rule.description,
        owner=rule.owner,
        child=child,
        parents=list(parents),
        on=labels(rule.keys),
        parent_on=labels(rule.parent_keys),
        rule=_in_words(rule, nulls, child, parents),
        fingerprint=_fingerprint(rule, child, parents),
        nulls=nulls,
        duplicate_parents=rule.duplicate_parents,
        measure=rule.measure,
        known_path=None if rule.known is None else Path(rule.known).expanduser().absolute(),
        row_key=list(rule.row_keys),
        has_periods=bool(rule.valid_between),
        on_orphans=rule.on_orphans,
        max_orphan_count=_plain(rule.count_limit),
        max_orphan_percent=None if rule.max_orphan_percent is None else float(rule.max_orphan_percent),
        min_child_count=_plain(rule.min_child_count),
        max_child_count=_plain(rule.max_child_count),
    )


def _plain(count: int | None) -> int | None:
    return None if count is None else int(count)


def _in_words(rule: Rule, nulls: Nulls, child: str, parents: Sequence[str]) -> str:
    where = "" if rule.where is None else f" where {labels([rule.where])[0]}"
    parent_where = "" if rule.parent_where is None else f" where {labels([rule.parent_where])[0]}"
    span = " to " if rule.closed == "left" else " up to and including "
    period = span.join(rule.bound_columns) + (" to the next version" if rule.is_as_of else "")
    if rule.version_lifetime:
        period += f", for {'less than' if rule.closed == 'left' else 'at most'} {rule.version_lifetime}"
    valid = f", valid at its {rule.at} ({period})" if rule.valid_between else ""
    sentences = [
        f"Every {grouped(labels(rule.keys))} in {child}{where} must exist as {grouped(labels(rule.parent_keys))} "
        f"in {' or '.join(parents)}{parent_where}{valid}.",
        _NULLS[nulls],
    ]
    if rule.grace is not None:
        sentences.append(f"Orphans whose {rule.at} is younger than {rule.grace} are pending.")
    if rule.on_orphans == "quarantine":
        sentences.append(f"Orphans are set aside{', and replayed once their parent arrives' if rule.replay else ''}.")
    if rule.on_orphans == "unknown":
        sentences.append(f"Orphans get the key {grouped(map(shown, rule.unknown_values))}.")
    limit = limit_in_words(rule.count_limit, rule.max_orphan_percent)
    sentences.append(f"The limit on orphans is {limit}." if limit else "Orphans give a warning.")
    if rule.max_wait is not None:
        sentences.append(f"No row may be owed for longer than {rule.max_wait}.")
    if rule.max_owed is not None:
        sentences.append(f"At most {rule.max_owed:,} may be owed, in {rule.measure or 'rows'}.")
    if rule.bounds_children:
        most = "or more" if rule.max_child_count is None else f"to {rule.max_child_count}"
        sentences.append(f"Each parent must have {rule.min_child_count or 0} {most} children.")
    return " ".join(sentences)


def _fingerprint(rule: Rule, child: str, parents: Sequence[str]) -> str:
    """Return a hash of the declaration's meaning. Options that have their default value are left out."""
    parts: list[object] = [child, *parents, labels(rule.keys), labels(rule.parent_keys)]
    for option in fields(Rule):
        value = getattr(rule, option.name)
        if option.name in _NOT_IN_FINGERPRINT or str(value) == str(option.default):
            continue
        parts += [option.name, str(float(value) if option.name == "max_orphan_percent" else value)]
        # Printing a Polars expression shortens long lists. Serializing it fails if it holds a Python function.
        with suppress(Exception):
            parts.append(value.meta.serialize())
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]

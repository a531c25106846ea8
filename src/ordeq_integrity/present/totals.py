"""The account of the totals in words, for the terminal, the report and the alerts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from ordeq_integrity.backlog.problems import Problem
from ordeq_integrity.backlog.summary import added_up
from ordeq_integrity.backlog.totals import LostRows, Measure, PartitionStatus
from ordeq_integrity.result.fields import Key
from ordeq_integrity.text import amount, counted, shown_key, some


@dataclass(frozen=True)
class NextStep:
    """One step, with all the partitions that need it."""

    statuses: list[PartitionStatus]
    advice: str
    command: str | None

    @property
    def names(self) -> str:
        return some([each.name for each in self.statuses], len(self.statuses))


def describe_totals(statuses: Sequence[PartitionStatus]) -> str:
    """Return the headline. It says "complete" only if nothing at all is known against that."""
    partitions = counted(sum(not each.stored_table for each in statuses), "partition")
    lacking, doubts = [each for each in statuses if each.state != "complete"], list(describe_doubts(statuses))
    if not lacking:
        verdict = (
            f"No rows are owed in {partitions}, but the totals may lack some."
            if doubts
            else f"The totals are complete: {partitions}."
        )
        return " ".join([verdict, *doubts])
    states = Counter(each.state for each in lacking if not each.stored_table)
    causes = (
        [f"{', '.join(f'{count:,} {state}' for state, count in states.items())}, of {partitions}"] if states else []
    )
    causes += [f"orphans in the {each.name}" for each in lacking if each.stored_table]
    sentences = [f"The totals are not complete: {'; '.join(causes)}."]
    if rows := sum(each.rows or 0 for each in lacking):
        at_least = "at least " if any(each.rows is None or each.failure for each in lacking) else ""
        sentences.append(f"Missing: {at_least}{describe_size(rows, total_measure(lacking))}.")
    return " ".join([*sentences, *doubts])


def describe_doubts(statuses: Sequence[PartitionStatus]) -> Iterator[str]:
    """Yield a sentence for each thing that may spoil the totals, although nothing is owed for it."""
    if lost := _without_repeats(lost for each in statuses for lost in each.lost):
        kinds = Counter[str]()
        for each in lost:
            kinds[each.kind] += each.rows
        parts = ", ".join(f"{rows:,} {kind}" for kind, rows in kinds.items())
        verb = "They lack" if set(kinds) == {"dropped"} else "A join may have lost"
        yield f"{verb} {describe_size(kinds.total(), total_measure(lost))} ({parts})."
    if days := [day for each in statuses for day in each.days_not_run_before]:
        yield f"Not run: {some(days, len(days))}."
    if unchecked := [each.name for each in statuses if each.no_row_was_checked]:
        yield f"No row was checked in: {some(unchecked, len(unchecked))}."


def _without_repeats(lost: Iterable[LostRows]) -> list[LostRows]:
    """Count the rows of an unchanged table once, although each day's run has checked them."""
    by_version = defaultdict[str | None, list[LostRows]](list)
    for each in lost:
        if each.child_version is None or each not in by_version[each.child_version]:
            by_version[each.child_version].append(each)
    return [each for found in by_version.values() for each in found]


def describe_lost(lost: LostRows) -> str:
    verb = "the totals lack" if lost.kind == "dropped" else "a join may have lost"
    return f"{verb} {describe_size(lost.rows, lost.measure)} ({lost.check}: {lost.kind})"


def describe_problem(problem: Problem, key_text: Callable[[Key], str] = shown_key) -> str:
    keys = some(list(map(key_text, problem.keys)), problem.key_count)
    return f"{problem.cause}, waiting for {keys}" if problem.keys else problem.cause


def next_steps(statuses: Iterable[PartitionStatus]) -> list[NextStep]:
    steps: dict[tuple[str, str | None], NextStep] = {}
    for status in statuses:
        for advice, command in dict.fromkeys((each.next_step, each.command) for each in status.problems):
            steps.setdefault((advice, command), NextStep([], advice, command)).statuses.append(status)
    return list(steps.values())


def total_measure(parts: Sequence[PartitionStatus | LostRows]) -> Measure:
    columns = dict.fromkeys(column for each in parts for column in each.measure)
    return {name: added_up(each.measure[name] for each in parts if name in each.measure) for name in columns}


def describe_size(rows: int, measure: Measure) -> str:
    return ", ".join(filter(None, [counted(rows, "row"), describe_measure(measure)]))


def describe_measure(measure: Measure) -> str:
    return ", ".join(f"{column} {amount(total)}" for column, total in measure.items())

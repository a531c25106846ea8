"""The lines of a message about the rows that a check owes, and what to do about them."""

import shlex
from collections.abc import Iterator, Sequence

from ordeq_integrity.result.fields import OwedItem, ResultFields
from ordeq_integrity.text import MOST_LISTED, amount, command_line, counted, grouped, shown, some


def backlog_lines(result: ResultFields) -> Iterator[str]:
    yield from owed_rows(result)
    yield from exceeded_limit(result)
    steps = [step for each in result.backlog if (step := next_step(result.name, each))]
    yield from steps[:MOST_LISTED]
    if len(steps) > MOST_LISTED:
        yield f"`ordeq-integrity backlog` says what to do about {counted(len(steps) - MOST_LISTED, 'more partition')}"
    yield from received_rows(result)


def owed_rows(result: ResultFields) -> Iterator[str]:
    if result.backlog_count:
        partitions = [f"{_partition(each)}: {each['rows']:,}" for each in result.backlog[:MOST_LISTED]]
        is_named = any(each["partition"] for each in result.backlog)
        where = f" ({some(partitions, len(result.backlog))})" if is_named else ""
        worth = "" if result.backlog_measure is None else f", {result.measure} {amount(result.backlog_measure)},"
        yield f"{counted(result.backlog_count, 'row')}{worth} owed to the totals{where}"


def exceeded_limit(result: ResultFields) -> Iterator[str]:
    if result.exceeds_max_wait or result.exceeds_max_owed:
        limit = (
            "rows have waited longer than max_wait"
            if result.exceeds_max_wait
            else "the owed rows would exceed max_owed"
        )
        listing = command_line("missing", check=result.name)
        yield f"{limit}. Add the keys that `{listing}` lists, or drop their rows"


def received_rows(result: ResultFields) -> Iterator[str]:
    if result.replayed_count:
        yield f"{counted(result.replayed_count, 'row')} of other partitions replayed into this one"
    if result.replaced_count:
        yield f"{counted(result.replaced_count, 'owed row')} replaced by a newer version"
    if result.removed_count:
        yield f"{counted(result.removed_count, 'owed row')} no longer in {result.child}, and so no longer owed"


def next_step(check: str, owed: OwedItem, out: Sequence[str] = ()) -> str | None:
    """Say how one partition's owed rows can be delivered. Return None if they only wait for their parents.

    `owed` is an item of `Result.backlog`. `out` is the `--out` option to add to the commands in the advice.
    """
    partition = ["--partition", owed["partition"]] if owed["partition"] else []
    drop = command_line("backlog", "--drop", *partition, *out, check=check)
    if owed["overdue_rows"]:
        found = f"the grace period has ended for {counted(owed['overdue_rows'], 'pending row')} of {_partition(owed)}"
        keys = [key for key in owed["overdue_keys"] if key]
        if not keys:
            return f"{found}. Add the parents, or drop the rows: {drop}"
        listed = ", ".join(grouped(map(shown, key)) for key in keys)
        first_key = [word for part in keys[0] for word in ("--key", part)]
        drop = command_line("backlog", "--drop", *first_key, *out, check=check)
        return f"{found}. Add {listed} to the parent, or drop a key's rows: {drop}"
    if not owed["ended_well"]:
        return _after_failed_run(owed, out)
    return _for_ready_rows(owed) if owed["ready_rows"] else None


def _after_failed_run(owed: OwedItem, out: Sequence[str]) -> str:
    again = f"run {owed['rerun']} again" if owed["rerun"] else "load those rows again"
    if outputs := owed["appending_outputs"]:
        listing = command_line("backlog", "--ready", *out)
        again = f"{outputs[0]} appends, so {again} only if `{listing}` lists it, or with --safe-to-rerun"
    return f"the rows of {_partition(owed)} wait for a run that has not succeeded: {again}"


def _for_ready_rows(owed: OwedItem) -> str:
    ready = owed["ready_rows"]
    found = f"{counted(ready, 'row')} of {_partition(owed)} now {'has' if ready == 1 else 'have'} a parent"
    if owed["will_replay"]:
        return f"{found}; replay into {', '.join(owed['outputs'])} waits for the next new partition of its series"
    if obstacle := owed["obstacle"]:
        found += f", but cannot be replayed ({obstacle})"
    if not owed["partition"]:
        return f"{found}: load those rows again"
    if outputs := owed["appending_outputs"]:
        options = shlex.join(word for name in outputs for word in ("--safe-to-rerun", name))
        return (
            f"{found}. A plain rerun is not safe, because {outputs[0]} appends. Delete the rows that this partition "
            f"wrote there, and run it again with {options}"
        )
    return f"{found}: run that partition again"


def _partition(owed: OwedItem) -> str:
    return str(owed["partition"] or "runs with no partition")

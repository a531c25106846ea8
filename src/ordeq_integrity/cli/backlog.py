"""The commands that settle orphans: `backlog` and `accept`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from ordeq_integrity.cli.options import json_option, out_arguments, out_option, which_partition, which_run
from ordeq_integrity.cli.output import print_answer, print_json, print_table
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import counted, printable, qualified_name, shown

if TYPE_CHECKING:
    from ordeq_integrity.backlog.ledger import Ledger
    from ordeq_integrity.backlog.summary import Owed
    from ordeq_integrity.store.folder import ResultsFolder


@click.command()
@click.argument("name", required=False)
@click.option("--partition", metavar="TEXT", help="Only this partition.")
@click.option("--ready", is_flag=True, help="Print only the partitions to run again, in order.")
@click.option("--drop", is_flag=True, help="Delete the owed rows. They will never be delivered.")
@click.option("--key", metavar="VALUE", multiple=True, help="With --drop: only this key. Repeat it for each column.")
@click.option("--output", metavar="NAME", help="With --drop: only for this output, if you have removed it.")
@click.option("--confirm-move", metavar="RUN_ID", help="Confirm that outputs have moved, as this refused run found.")
@out_option
@json_option
def backlog(
    name: str | None,
    partition: str | None,
    ready: bool,
    drop: bool,
    key: Sequence[str],
    output: str | None,
    confirm_move: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    """List the rows that are still owed to the totals.

    These rows were set aside, given the unknown key or let through as pending. A row is ready if its parent existed
    when a run last checked. With NAME, lists only that check's rows.

    \b
    Examples:
      ordeq-integrity backlog
      ordeq-integrity backlog --ready | xargs -r -d '\\n' -n 1 ordeq-integrity run -m pipelines --partition
      ordeq-integrity backlog orders_product --drop --key P099
    """
    from ordeq_integrity.backlog import ledger_file
    from ordeq_integrity.backlog.ledger import Ledger
    from ordeq_integrity.backlog.summary import owed_by_partition, partitions_to_rerun
    from ordeq_integrity.store.folder import ResultsFolder
    from ordeq_integrity.store.partitions import list_partitions

    if (key or output) and not drop:
        raise DeclarationError("--key and --output work only with --drop")
    folder = ResultsFolder(out)
    ledger = ledger_file.read_ledger(folder) or Ledger()
    # A typing mistake must not look like an empty backlog.
    if not (ledger.tables or folder.exists()):
        raise DeclarationError(f"there is no results folder at {folder.location}; name the right one with --out")
    if confirm_move:
        _confirm_move(folder, confirm_move, as_json)
        return
    if drop:
        rows = _drop(folder, ledger, name, partition, list(key), output)
        done = (
            f"Nothing is owed to {shown(output)} now."
            if output
            else f"Dropped {counted(rows, 'row')} of {shown(name)}."
        )
        print_answer(done, {"dropped": rows}, as_json)
        return
    ledger_file.refuse_missing_files(folder, ledger)
    every = (each for table in ledger.tables for each in owed_by_partition(table))
    of_check = [each for each in every if _is_named(name, each.name, each.module)]
    if name is not None and not of_check and not _has_run(folder, name):
        raise DeclarationError(f"no run in {folder.location} has a check named {shown(name)}")
    owed = [each for each in of_check if partition in (None, each.partition)]
    if ready:
        names = partitions_to_rerun(list_partitions(folder), owed, partition)
        print_json(names) if as_json else click.echo("".join(f"{printable(each)}\n" for each in names), nl=False)
    elif as_json:
        print_json(
            [
                {"name": each.name} | {field: dict(each.item)[field] for field in ("partition", "rows", "ready_rows")}
                for each in owed
            ]
        )
    elif owed:
        _print_owed(sorted(owed, key=lambda each: each.name), out)
    else:
        which = (f" by {name}" if name else "") + (f" to the partition {shown(partition)}" if partition else "")
        click.echo(printable(f"No rows are owed{which} in {folder.location}."))


def _confirm_move(folder: ResultsFolder, run_id: str, as_json: bool) -> None:
    from ordeq_integrity.backlog.matching import confirm_moves
    from ordeq_integrity.store.run_files import find_run

    run = find_run(folder, run_id)
    if not (moves := confirm_moves(folder, run)):
        raise DeclarationError(f"the run {run.id} saves no output in another place than the backlog has")
    places = " ".join(f"Moved {old.place} to {new.place}." for old, new in moves)
    document = [{"from": old.place, "to": new.place} for old, new in moves]
    print_answer(f"{places} Now run {run.partition or 'the pipeline'} again.", document, as_json)


def _is_named(given: str | None, check: str, module: str | None) -> bool:
    return given in (None, check, qualified_name(module, check))


def _has_run(folder: ResultsFolder, name: str) -> bool:
    from ordeq_integrity.store.run_files import runs_in

    return any(_is_named(name, each.name, each.module) for run in runs_in(folder) for each in run.results)


def _print_owed(owed: list[Owed], out: str | None) -> None:
    from ordeq_integrity.result.backlog import next_step

    has_namesakes = len({(each.name, each.module) for each in owed}) > len({each.name for each in owed})
    named = [(each.qualified_name if has_namesakes else each.name, each) for each in owed]
    print_table(
        ("check", "partition", "rows", "ready", "owed to"),
        (
            (name, each.partition, each.item["rows"], each.item["ready_rows"], ", ".join(each.item["outputs"]))
            for name, each in named
        ),
    )
    for name, each in named:
        if step := next_step(name, each.item, out_arguments(out)):
            click.echo(printable(f"{name}: {step}"))
    for name in dict.fromkeys(name for name, each in named if each.item["follows_parent"]):
        click.echo(
            printable(f"{name}: some rows wait for parent rows that were set aside. If you drop those, drop these too")
        )


def _drop(
    folder: ResultsFolder, ledger: Ledger, name: str | None, partition: str | None, key: list[str], output: str | None
) -> int:
    from ordeq_integrity.backlog.dropping import Drop, drop_rows
    from ordeq_integrity.backlog.ledger_file import restore_archives
    from ordeq_integrity.identity.partition import Partition

    entries = [entry for table in restore_archives(folder, ledger, [partition]).tables for entry in table.entries]
    # Include a partition that only received replayed rows: dropping lets it run again with different input.
    selected = [each for each in entries if (each.involves(partition) if partition else each.is_open)]
    checks = {(cause.check, cause.module) for each in selected for cause in each.causes}
    if name is None or len(named := {check for check in checks if _is_named(name, *check)}) != 1:
        known = ", ".join(sorted(qualified_name(module, check) for check, module in checks)) or "none"
        raise DeclarationError(f"--drop needs the name of one check that owes rows; these do: {known}")
    outputs = {each for entry in selected for each in entry.outputs}
    if output and output not in outputs:
        raise DeclarationError(f"no rows are owed to {shown(output)}, only to {', '.join(map(shown, sorted(outputs)))}")
    check, module = min(named)
    rows = drop_rows(
        folder,
        Drop(check=check, module=module, partition=Partition(partition) if partition else None, key=key, output=output),
    )
    if key and not (rows or output):
        raise DeclarationError(f"{name} owes no row with the key {', '.join(map(shown, key))}")
    return rows


@click.command()
@click.argument("name")
@which_run
@which_partition
@out_option
@json_option
def accept(name: str, run_id: str | None, partition: str | None, out: str | None, as_json: bool) -> None:
    """Accept a run's orphans, so that only new ones fail.

    NAME is a check that has the option known=. Writes their keys to its file of known orphans.

    \b
    Example:
      ordeq-integrity accept flights_plane
    """
    from ordeq_integrity.result.message import short_path
    from ordeq_integrity.store import known_file
    from ordeq_integrity.store.folder import ResultsFolder
    from ordeq_integrity.store.run_files import find_run

    folder = ResultsFolder(out)
    run = find_run(folder, run_id, partition)
    results = {result.name: result for result in run.results}
    if name not in results:
        raise DeclarationError(f"no check named {shown(name)} in the run {run.id}; there are: {', '.join(results)}")
    keys, path = known_file.accept(folder, results[name]), results[name].known_path or ""
    rows = int(keys[known_file.MOST_ROWS].sum())
    done = f"Accepted {counted(keys.height, 'key')} with {counted(rows, 'row')} in {short_path(path)}."
    print_answer(done, {"file": str(path), "keys": keys.height, "rows": rows}, as_json)

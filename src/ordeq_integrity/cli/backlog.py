from typing import Annotated

import typer

from ordeq_integrity.cli.options import Json, Out
from ordeq_integrity.cli.output import print_json, print_table
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import counted, printable, shown


def backlog(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A check. Left out: every check.")] = None,
    partition: Annotated[str | None, typer.Option(metavar="TEXT", help="Only this partition.")] = None,
    ready: Annotated[bool, typer.Option("--ready", help="Print just the partitions worth running again.")] = False,
    drop: Annotated[bool, typer.Option("--drop", help="Give the rows up: no total will ever have them.")] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """List the rows that are owed to the totals, as the last run that tried them found them.

    \b
    Examples:
      ordeq-integrity backlog
      ordeq-integrity backlog --ready | xargs -r -d '\\n' -n 1 ordeq-integrity run -m pipelines --partition
      ordeq-integrity backlog orders_product --drop --partition 2026-12-03
    """
    from ordeq_integrity.backlog.ledger import read_ledger, update_ledger
    from ordeq_integrity.store.folder import ResultsFolder

    folder = ResultsFolder(out)
    every = read_ledger(folder).owed()
    owed = [
        each
        for each in every
        if name in (None, each.name, f"{each.module}:{each.name}") and partition in (None, each.partition)
    ]
    if drop:
        checks = {(each.name, each.module) for each in owed}
        if name is None or len(checks) != 1:
            known = ", ".join(sorted({f"{each.module}:{each.name}" for each in owed or every})) or "none"
            raise DeclarationError(
                f"--drop needs the name of one check that owes rows there; those that owe any: {known}"
            )
        update_ledger(folder, lambda ledger: ledger.dropped(*min(checks), partition))
        rows = sum(each.rows for each in owed)
        print_json({"dropped": rows}) if as_json else typer.echo(f"Dropped {counted(rows, 'row')} of {shown(name)}.")
    elif ready:
        worth_running = sorted(
            {each.partition for each in owed if each.partition and (each.ready_rows or not each.ended_well)}
        )
        print_json(worth_running) if as_json else typer.echo(
            "".join(f"{printable(each)}\n" for each in worth_running), nl=False
        )
    elif as_json:
        print_json(
            [{field: getattr(each, field) for field in ("name", "partition", "rows", "ready_rows")} for each in owed]
        )
    elif owed:
        is_shared = len({(each.name, each.module) for each in owed}) > len({each.name for each in owed})
        rows_shown = (
            (
                f"{each.module}:{each.name}" if is_shared else each.name,
                each.partition,
                each.rows,
                each.ready_rows,
                None if each.ended_well else "its last run did not end well",
            )
            for each in owed
        )
        print_table(("check", "partition", "rows", "ready", ""), rows_shown)
    else:
        typer.echo(f"No rows are owed in {printable(str(folder.location))}.")

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from ordeq_integrity.cli.options import Json, Out
from ordeq_integrity.cli.output import print_json, print_result, print_table, progress
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import grouped, shown, shown_key

if TYPE_CHECKING:
    from ordeq_integrity.record.folder import ResultsFolder
    from ordeq_integrity.result import Result


def inspect(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A check. Left out: the latest run.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Only rows with this key. Repeat it for each part.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=10_000, metavar="N", help="How many keys and rows to show.")] = 20,
    offset: Annotated[int, typer.Option(min=0, max=2**31, metavar="N", help="Rows to skip.")] = 0,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Show the latest run, or one check's orphans: by key, by cause, and the rows.

    \b
    Examples:
      ordeq-integrity inspect
      ordeq-integrity inspect orders_product --key P099
    """
    from ordeq_integrity.record.folder import ResultsFolder

    folder = ResultsFolder(out)
    if name is not None:
        _show_orphans(_find(name, folder), folder, key or [], limit, offset, as_json)
    elif key:
        raise typer.BadParameter("--key needs the name of a check")
    elif as_json:
        print_json([result.to_dict() for result in folder.read_latest()])
    else:
        headers = ("status", "check", "key", "rows", "orphans", "pending")
        print_table(
            headers,
            (
                (
                    each.status,
                    each.name,
                    each.relationship,
                    each.total_child_rows,
                    each.orphan_count,
                    each.pending_count,
                )
                for each in folder.read_latest()
            ),
        )


def _find(name: str, folder: ResultsFolder) -> Result:
    """The check's latest result: of the latest run if that evaluated it, else of an earlier one."""
    from ordeq_integrity.record.latest import latest_results

    known = {result.name: result for result in latest_results(folder)}
    if name not in known:
        raise DeclarationError(f"no check named {shown(name)} in {folder.path}; there are: {', '.join(known)}")
    return known[name]


def _show_orphans(
    result: Result, folder: ResultsFolder, key: list[str], limit: int, offset: int, as_json: bool
) -> None:
    from ordeq_integrity.record.saved_rows import SavedRows
    from ordeq_integrity.result import as_json as json_form

    with progress("Reading the saved rows"):
        saved = SavedRows.of(result, folder)
        saved = saved.with_key(key) if saved and key else saved
        keys = saved.by_key(limit) if saved else []
        reasons = saved.by_reason() if saved and key else result.reasons
        rows = saved.first(limit, offset).to_dicts() if saved else []
    sample = zip(result.orphan_sample, result.orphan_sample_hints, strict=True)
    hints = {tuple(map(str, each.values())): hint for each, hint in sample}
    by_key: list[dict[str, Any]] = [
        {"key": each, "rows": count, "hint": hints.get(tuple(map(str, each.values())))} for each, count in keys
    ]
    if as_json:
        print_json(json_form({"result": result.to_dict(), "by_key": by_key, "by_cause": reasons, "rows": rows}))
        return
    print_result(result)
    if saved is None:
        if result.reasons:
            typer.echo("Its rows are not in a file that can be read from here.")
        return
    listed = ((shown_key(each["key"]), each["rows"], each["hint"]) for each in by_key)
    print_table((grouped(saved.keys), "rows", "hint"), listed, "By key")
    print_table(("cause", "rows"), reasons.items(), "By cause")
    # Only keys are quoted: that is where a stray space matters.
    cells = ([shown(value) if name in saved.keys else value for name, value in row.items()] for row in rows)
    title = f"Rows ({len(rows):,} of {sum(reasons.values()):,})"
    print_table(saved.frame.collect_schema().names(), cells, title)

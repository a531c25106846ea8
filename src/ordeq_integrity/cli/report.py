import typer

from ordeq_integrity.cli.options import Json, Out
from ordeq_integrity.cli.output import print_json, progress


def report(out: Out = None, as_json: Json = False) -> None:
    """Write report.html in the results folder.

    \b
    Example:
      ordeq-integrity report --out integrity-results
    """
    from ordeq_integrity.present.message import short_path
    from ordeq_integrity.present.report import write_report
    from ordeq_integrity.record.folder import ResultsFolder

    folder = ResultsFolder(out)
    with progress("Writing the report"):
        write_report(folder)
    if as_json:
        print_json({"report": str(folder.report)})
    else:
        typer.echo(f"Wrote {short_path(folder.report)}")

"""The commands that propose keys: `coverage` and `discover`."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from ordeq_integrity.cli.options import PATH, checks_option, json_option, no_header_option, null_option
from ordeq_integrity.cli.output import FAILED, print_json
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.present.progress import progress
from ordeq_integrity.text import counted, printable


@click.command()
@click.argument("modules", metavar="MODULE...", nargs=-1, required=True)
@checks_option
@json_option
def coverage(modules: Sequence[str], checks: Sequence[str], as_json: bool) -> None:
    """List each join with the check that guards it.

    MODULE is a module or a package of nodes, or its path. Reads the nodes' source code, and runs no node. Exits with 1
    if a join has no check, or cannot be understood.

    \b
    Examples:
      ordeq-integrity coverage pipelines
      ordeq-integrity coverage shop.sales shop.stock --checks quality.keys
    """
    from ordeq_integrity.adopt.coverage import survey
    from ordeq_integrity.adopt.coverage.pipeline import Pipeline
    from ordeq_integrity.adopt.coverage.source import MARK
    from ordeq_integrity.adopt.discover import declarations
    from ordeq_integrity.cli.program import importing

    with redirect_stdout(sys.stderr), importing():
        pipeline = Pipeline([_as_module(each) for each in modules], list(checks) or None)
        if not pipeline.nodes:
            raise DeclarationError(f"there are no Ordeq nodes in {', '.join(modules)}")
        findings = survey(pipeline)
    names = {key: pipeline.check_name(key) for key in pipeline.foreign_keys}
    joins = [
        {
            "status": verdict.status,
            "node": function,
            "file": os.path.relpath(site.file) if Path(site.file).is_relative_to(Path.cwd()) else site.file,
            "line": site.line,
            "join": verdict.description or None,
            "checks": [names[key] for key in verdict.checks],
            "allows": [what + ("" if key in verdict.checks else f" in {names[key]}") for what, key in verdict.allows],
            "reason": verdict.reason or None,
            "declaration": declarations(verdict.missing, names.values()) or None,
        }
        for function, site, verdict in findings
    ]
    fails = any(finding.verdict.fails for finding in findings)
    if as_json:
        print_json(joins)
    else:
        click.echo("\n".join(_lines(joins, len(pipeline.nodes))))
        if code := declarations([key for each in findings for key in each.verdict.missing], names.values()):
            click.echo(f"\nAdd to your checks.py:\n\n{code}")
        if fails:
            click.echo(f"\nTo leave a join unchecked, write on its line or the line above:\n# {MARK}, YOUR REASON")
    sys.exit(FAILED if fails else 0)


def _as_module(place: str) -> str:
    """Return the module name for the path of a script or a package, and make it importable as `run` does a script."""
    path = Path(place)
    if place.isidentifier() or not (path.is_dir() or (path.is_file() and path.suffix == ".py")):
        return place
    path = path.resolve()
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    return ".".join(path.with_suffix("").relative_to(root).parts)


def _lines(joins: list[dict[str, Any]], nodes: int) -> Iterator[str]:
    for each in joins:
        allows = f", which allows {', '.join(each['allows'])}" if each["allows"] else ""
        detail = (each["reason"] or f"by {', '.join(each['checks'])}") + allows
        yield printable(f"{each['status'].upper():<9} {each['file']}:{each['line']} in {each['node']}")
        yield printable(f"{'':<9} {': '.join(filter(None, [each['join'], detail]))}")
    tally = ", ".join(f"{count:,} {status}" for status, count in Counter(each["status"] for each in joins).items())
    yield f"{counted(nodes, 'node')}, " + (f"{counted(len(joins), 'join')}: {tally}" if joins else "no joins")


@click.command()
@click.argument("place", metavar="TABLES")
@click.option(
    "--from", "source", metavar="SOURCE", type=PATH, help="Take the keys from SQL, SQLite, dbt, ODCS or a data package."
)
@null_option
@no_header_option
@json_option
def discover(place: str, source: Path | None, null: Sequence[str], no_header: bool, as_json: bool) -> None:
    """Propose foreign keys, and print them as a checks.py.

    TABLES is a folder or URL, a zip or database file, a catalog or a pipeline module.

    \b
    Examples:
      ordeq-integrity discover data/ > checks.py
      ordeq-integrity discover catalog --from schema.sql > checks.py
      ordeq-integrity discover pipelines > pipelines/checks.py
    """
    from ordeq_integrity.adopt.discover import find_keys, is_code
    from ordeq_integrity.adopt.discover.keys import LeftOut, Proposal, checks_file
    from ordeq_integrity.cli.program import importing

    with progress("Reading the tables") as show, redirect_stdout(sys.stderr), importing():
        found = find_keys(_as_module(place) if is_code(place) else place, source, null, show, header=not no_header)
    proposals = [each for each in found if isinstance(each, Proposal)]
    left_out = [each for each in found if isinstance(each, LeftOut)]
    for each in left_out:
        click.echo(printable(f"Left out {each}"), err=True)
    if as_json:
        print_json([proposal.to_dict() for proposal in proposals])
    else:
        click.echo(checks_file(proposals, left_out).encode(), nl=False)

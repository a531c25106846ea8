import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from ordeq_integrity.cli.options import Json, Null
from ordeq_integrity.cli.output import print_json, progress


def discover(
    place: Annotated[
        str, typer.Argument(metavar="FOLDER_OR_CATALOG", help="A folder of files, or a module of Ordeq IOs.")
    ],
    null: Null = None,
    as_json: Json = False,
) -> None:
    """Propose foreign keys, printed as a checks.py.

    \b
    Examples:
      ordeq-integrity discover data/ > checks.py
      ordeq-integrity discover catalog > pipelines/checks.py
    """
    from ordeq_integrity.cli.program import importing
    from ordeq_integrity.discover import find_keys, tables_in_catalog, tables_in_folder
    from ordeq_integrity.discover.checks_file import checks_file

    folder = Path(place)
    # A package is a catalog, unless a separator shows that its folder is meant.
    is_package = (folder / "__init__.py").exists() and place.isidentifier()
    with progress("Reading the tables") as show, redirect_stdout(sys.stderr), importing():
        tables = (
            tables_in_folder(folder, null or []) if folder.is_dir() and not is_package else tables_in_catalog(place)
        )
        proposals = find_keys(tables, show)
    if as_json:
        print_json([proposal.result.to_dict() | {"evidence": proposal.evidence} for proposal in proposals])
    else:
        typer.echo(checks_file(proposals).encode(), nl=False)

"""Options that several commands share."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The results folder.  [default: integrity-results]")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results as JUnit XML.")]
NoHistory = Annotated[bool, typer.Option("--no-history", help="Keep this run out of history.db.")]
Checks = Annotated[list[str] | None, typer.Option(metavar="MODULE", help="A module that declares checks. Repeatable.")]
Null = Annotated[list[str] | None, typer.Option(metavar="TEXT", help="Text that means null, such as NA. Repeatable.")]

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def duration(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,4}(?:\.\d+)?) ?([smhdw])", text)):
        raise typer.BadParameter("give a number and one of s, m, h, d or w, such as 30m")
    return timedelta(**{_UNITS[found[2]]: float(found[1])})

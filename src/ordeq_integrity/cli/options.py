"""Options that several commands share."""

from pathlib import Path

import click

PATH = click.Path(path_type=Path)

out_option = click.option(
    "--out", metavar="DIR", help="The results folder: a path or a bucket's URL.  [default: integrity-results]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only JSON on stdout.")
junit_option = click.option("--junit", metavar="FILE", type=PATH, help="Also write the results as JUnit XML.")
no_history_option = click.option("--no-history", is_flag=True, help="Do not record this run in the history.")
checks_option = click.option(
    "--checks", metavar="MODULE", multiple=True, help="A module that declares checks. Repeatable."
)
null_option = click.option(
    "--null", metavar="TEXT", multiple=True, help="Text that means null, such as NA. Repeatable."
)
no_header_option = click.option("--no-header", is_flag=True, help="No header: the columns are named 1, 2, ...")
partition_option = click.option(
    "--partition", metavar="TEXT", help="A name for the data that this run loads, such as a date."
)
which_run = click.option("--run", "run_id", metavar="ID", help="Use this run. Default: the latest.")
which_partition = click.option("--partition", metavar="TEXT", help="Use the latest run of this partition.")


def out_arguments(out: str | None) -> list[str]:
    """Return the user's `--out`, to repeat in a command that a message advises."""
    return ["--out", out] if out else []

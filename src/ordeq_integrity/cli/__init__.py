"""The `ordeq-integrity` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

from ordeq_integrity.cli import adopt, backlog, check, history, server, totals
from ordeq_integrity.cli.output import ERROR, print_error
from ordeq_integrity.errors import CheckError

app = typer.Typer(
    help="""Foreign keys for Ordeq pipelines.

    Exit status: 0 for pass or warn, 1 for a failed check, 2 for an error.

    \b
    Examples:
      ordeq-integrity run -m pipelines
      ordeq-integrity check orders.csv products.csv --on product_id
    """,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    check.run,
    check.check,
    totals.status,
    totals.missing,
    history.inspect,
    backlog.backlog,
    backlog.accept,
    history.history,
    totals.report,
    adopt.coverage,
    adopt.discover,
    server.serve,
):
    app.command()(command)
app.add_typer(server.app, name="keys")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"ordeq-integrity {version('ordeq-integrity')}")
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    # Garbage collection during imports and at exit takes a fifth of a short command's time.
    if context.invoked_subcommand not in ("run", "serve"):
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # As with `python -m`, the user's modules are found in the current folder.
    sys.path[0] = str(Path.cwd())
    try:
        app(prog_name="ordeq-integrity")
    except (CheckError, OSError) as error:
        print_error(str(error))
        sys.exit(ERROR)
    except Exception:
        # Python would exit with 1, which means that a check has failed.
        traceback.print_exc()
        sys.exit(ERROR)

"""The `ordeq-integrity` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import sys
import traceback
from pathlib import Path
from typing import Any

import click

from ordeq_integrity import __version__
from ordeq_integrity.cli import adopt, backlog, check, history, server, totals
from ordeq_integrity.cli.output import ERROR, INTERRUPTED, print_error
from ordeq_integrity.errors import CheckError

_COMMANDS = [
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
    server.key_commands,
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        """List the commands in the order in which a user meets them, and not by name."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # Click would exit with 1, which means that a check has failed.
            sys.exit(INTERRUPTED)


@click.group(cls=_Commands, commands=_COMMANDS)
@click.version_option(__version__, message="ordeq-integrity %(version)s", help="Show the version.")
@click.pass_context
def app(context: click.Context) -> None:
    """Foreign keys for Ordeq pipelines.

    Exit status: 0 for pass or warn, 1 for a failed check, 2 for an error.

    \b
    Examples:
      ordeq-integrity run -m pipelines
      ordeq-integrity check orders.csv products.csv --on product_id
    """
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

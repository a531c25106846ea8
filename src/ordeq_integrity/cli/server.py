"""The commands of the HTTP API: `serve` and `keys`."""

import os
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Literal

import click

from ordeq_integrity.cli.options import json_option, out_arguments, out_option
from ordeq_integrity.cli.output import print_json, print_table
from ordeq_integrity.errors import DeclarationError
from ordeq_integrity.text import command_line, needs_extra


@click.command()
@click.argument("catalogs", metavar="CATALOG_MODULE...", nargs=-1, required=True)
@click.option(
    "--port",
    metavar="N",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port. 0 means any free port.",
)
@click.option(
    "--host",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. If other machines can reach it, use a TLS proxy.",
)
@out_option
def serve(catalogs: Sequence[str], port: int, host: str, out: str | None) -> None:
    """Serve the HTTP API, and run stored checks on schedule.

    Each CATALOG_MODULE is a module of Ordeq IOs, and becomes an asset in the API.

    \b
    Example:
      ordeq-integrity serve catalog --port 8000
    """
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise DeclarationError(needs_extra("serve", "server"))
    import socket

    import uvicorn

    from ordeq_integrity.cli.program import importing
    from ordeq_integrity.pipeline.planning.user_modules import Catalog, import_named
    from ordeq_integrity.server.app import create_app
    from ordeq_integrity.store.api_keys import ADMIN_KEY_SETTING, list_keys
    from ordeq_integrity.store.folder import ResultsFolder

    folder, admin_key = ResultsFolder(out), os.environ.get(ADMIN_KEY_SETTING, "").strip()
    with importing():
        app = create_app([Catalog(import_named(name)) for name in catalogs], folder, admin_key)
    if all(key["revoked_at"] for key in list_keys(folder)) and not admin_key:
        command = command_line("keys", "create", "--scope", "admin", *out_arguments(out))
        click.echo(f"There is no API key, so every request is refused. Run `{command}`, or set {ADMIN_KEY_SETTING}.")
    with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        # Connections inherit this. Without it, each response waits for the client's delayed acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        address = f"[{host}]" if ":" in host else host
        click.echo(f"Serving {', '.join(catalogs)} at http://{address}:{listener.getsockname()[1]}/api/v1")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


@click.group("keys")
def key_commands() -> None:
    """Create, list and revoke keys for the HTTP API.

    \b
    Example:
      ordeq-integrity keys create --scope read-write --name scheduler
    """


@key_commands.command()
@click.option(
    "--scope",
    type=click.Choice(["read-only", "read-write", "admin"]),
    default="read-only",
    show_default=True,
    help="What the key may do.",
)
@click.option("--name", metavar="TEXT", default="", help="Who or what the key is for.")
@out_option
@json_option
def create(scope: Literal["read-only", "read-write", "admin"], name: str, out: str | None, as_json: bool) -> None:
    """Create a key and print it.

    Only its hash is stored, so it cannot be shown again.

    \b
    Example:
      ordeq-integrity keys create --scope read-write --name scheduler
    """
    from ordeq_integrity.store.api_keys import create_key
    from ordeq_integrity.store.folder import ResultsFolder

    key_id, key = create_key(ResultsFolder(out), name, scope)
    if as_json:
        print_json({"id": key_id, "name": name, "scope": scope, "key": key})
    else:
        click.echo(f"Created the {scope} key {key_id}. It is shown only once:", err=True)
        click.echo(key)


@key_commands.command("list")
@out_option
@json_option
def list_(out: str | None, as_json: bool) -> None:
    """List the keys' ids and scopes.

    \b
    Example:
      ordeq-integrity keys list
    """
    from ordeq_integrity.store.api_keys import list_keys
    from ordeq_integrity.store.folder import ResultsFolder

    keys = list_keys(ResultsFolder(out))
    if as_json:
        print_json(keys)
    else:
        print_table(("id", "name", "scope", "created", "revoked"), (list(key.values()) for key in keys))


@key_commands.command()
@click.argument("key_id", metavar="ID")
@out_option
def revoke(key_id: str, out: str | None) -> None:
    """Revoke a key. A running server rejects it at once.

    \b
    Example:
      ordeq-integrity keys revoke k_1a2b3c4d
    """
    from ordeq_integrity.store.api_keys import revoke_key
    from ordeq_integrity.store.folder import ResultsFolder

    revoke_key(ResultsFolder(out), key_id)
    click.echo(f"Revoked {key_id}.")

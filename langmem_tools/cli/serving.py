"""The commands that run a server until it is stopped, and those that manage its tokens."""

import logging
import signal
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from langmem_tools.cli import options
from langmem_tools.cli.options import CommandTarget, pass_target
from langmem_tools.cli.terminal import say, say_json, say_table
from langmem_tools.errors import ConfigurationError

if TYPE_CHECKING:
    from langmem_tools.server.tokens import Grant, Tokens

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_DAY_SECONDS = 86_400


def _split_commas(
    context: click.Context, option: click.Parameter, values: Sequence[str]
) -> list[str] | None:
    """A list given as `a,b`, or by repeating its option. None if it was not given."""
    items = [item for value in values for item in value.replace(",", " ").split()]
    if values and not items:
        raise click.BadParameter("Name at least one.")
    return [item for item in items if item != "none"] if values else None


_tools_option = click.option(
    "--tools",
    multiple=True,
    metavar="NAMES",
    callback=_split_commas,
    help="The MCP tools to offer, such as search,save. By default, all.",
)


_writable_scopes_option = click.option(
    "--writable-scopes",
    multiple=True,
    metavar="SCOPES",
    callback=_split_commas,
    help="Such as user,team, or none to only read. By default, session,workspace,user.",
)
_token_folder_option = click.option(
    "--token-folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="PATH",
    envvar="LANGMEM_TOOLS_TOKEN_FOLDER",
    help="Where tokens are kept. By default, in the store, or for http:// in your data folder.",
)


@click.command()
@_tools_option
@_writable_scopes_option
@pass_target
def mcp(target: CommandTarget, tools: list[str] | None, writable_scopes: list[str] | None) -> None:
    """Serve one user's memory to an MCP client, over stdio."""
    import asyncio

    from langmem_tools.mcp.server import create_server, serve_stdio

    options = target.tool_options(create_server, tools=tools, writable_scopes=writable_scopes)
    # With `auto`, the server finds the workspace at each call, from the client's roots.
    is_auto = target.has_auto_workspace
    engine = target.open(**_identity_of(target) | ({"workspace_id": None} if is_auto else {}))
    server = create_server(engine, **options, auto_workspace=is_auto)

    def stop(number: int, frame: object) -> None:
        # Raising would hang, since the SDK waits for a thread that is blocked on standard input.
        # So close the store, and let the signal end the process.
        signal.signal(number, signal.SIG_DFL)
        try:
            engine.close()
        finally:
            signal.raise_signal(number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    _log_to_stderr()
    asyncio.run(serve_stdio(server))


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8765,
    show_default=True,
    metavar="PORT",
    help="0 takes any free port.",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="A name to answer to, beyond localhost and the server's address. Repeatable.",
)
@click.option("--no-link", is_flag=True, help="Print no link, and accept only stored tokens.")
@_writable_scopes_option
@_tools_option
@_token_folder_option
@pass_target
def serve(
    target: CommandTarget,
    host: str,
    port: int,
    allow_host: Sequence[str],
    no_link: bool,
    writable_scopes: list[str] | None,
    tools: list[str] | None,
    token_folder: Path | None,
) -> None:
    """Serve the HTTP API, MCP, and a page to inspect memory.

    Prints a link with a fresh token, which lasts until the server stops. The identity options
    and --writable-scopes are for that token; `token create` makes lasting ones.
    """
    from langmem_tools.server import app
    from langmem_tools.server.tokens import Tokens
    from langmem_tools.storage import token_folder as default_folder

    if not host.strip():
        raise click.BadParameter("Name an address, such as 127.0.0.1.", param_hint="--host")
    ids, options = _identity_of(target), target.tool_options(app.create_app, tools=tools)
    open_engine = cache(lambda: target.open(**dict.fromkeys(ids)))
    if _keeps_tokens_in_store(target, token_folder):
        tokens = Tokens.in_store(open_engine())
    else:
        tokens = Tokens(token_folder or default_folder(target.settings.location))
    token = (
        None if no_link else tokens.create(temporary=True, writable_scopes=writable_scopes, **ids)
    )
    with app.listen(host, port) as listener:
        engine = open_engine()
        name = _ANY_ADDRESS.get(host, host)
        asgi_app = app.create_app(engine, tokens, allowed_hosts=[name, *allow_host], **options)
        url = f"http://{f'[{name}]' if ':' in name else name}:{listener.getsockname()[1]}/"
        click.echo(f"Open {url}#token={token}" if token else f"Serving on {url}")
        _log_to_stderr()
        app.serve(asgi_app, listener)


@click.group()
def token() -> None:
    """Make, list and revoke tokens for `serve`."""


@token.command()
@click.option("--name", help="What the token is for, shown by `token list`.")
@_writable_scopes_option
@click.option(
    "--days",
    type=click.FloatRange(0.01, 36_500),
    metavar="DAYS",
    help="How long it lasts. By default, until it is revoked.",
)
@options.as_json
@_token_folder_option
@pass_target
def create(
    target: CommandTarget,
    name: str | None,
    writable_scopes: list[str] | None,
    days: float | None,
    as_json: bool,
    token_folder: Path | None,
) -> None:
    """Print a new token for --user and any other ids, such as --team."""
    from langmem_tools.storage import MARKER, resolve_location

    tokens, store = _tokens(target, token_folder), resolve_location(target.settings.location)
    if isinstance(store, Path) and not token_folder and not (store / MARKER).exists():
        # The engine refuses a new folder that already holds files, so it must come first.
        target.open()
    ttl = days and days * _DAY_SECONDS
    secret = tokens.create(
        name=name, writable_scopes=writable_scopes, ttl=ttl, **_identity_of(target)
    )
    grant = cast("Grant", tokens.find(secret))
    if as_json:
        say_json({"token": secret, **grant.model_dump()})
    else:
        say(secret)
        say(f"Made token {grant.id}. Copy it now: only its hash is kept.", err=True)


@token.command("list")
@options.as_json
@_token_folder_option
@pass_target
def list_tokens(target: CommandTarget, as_json: bool, token_folder: Path | None) -> None:
    """Show every token's id, and what it grants."""
    tokens = _tokens(target, token_folder)
    grants = tokens.grants()
    if as_json:
        say_json(grants)
    elif grants:
        say_table(list(map(_row, grants)), ["Id", "Name", "Identity", "Writes to", "Expires"])
    else:
        say(f"There are no tokens in {tokens.folder or 'the store'}.")


@token.command()
@click.argument("id")
@_token_folder_option
@pass_target
def revoke(target: CommandTarget, id: str, token_folder: Path | None) -> None:
    """End a token, given it or its ID. Running servers refuse it at once."""
    say(f"Revoked token {_tokens(target, token_folder).revoke(id)}.")


def _keeps_tokens_in_store(target: CommandTarget, folder: Path | None) -> bool:
    from langmem_tools.storage import is_postgres

    return folder is None and is_postgres(target.settings.location)


def _tokens(target: CommandTarget, folder: Path | None) -> "Tokens":
    from langmem_tools.server.tokens import Tokens
    from langmem_tools.storage import token_folder as default_folder

    if _keeps_tokens_in_store(target, folder):
        return Tokens.in_store(target.open())
    folder = folder or default_folder(target.settings.location)
    if folder is None:
        raise ConfigurationError("A store in memory cannot keep tokens. Pass --token-folder.")
    return Tokens(folder)


def _row(grant: "Grant") -> list[str]:
    ids = [f"{name.removesuffix('_id')}={id}" for name, id in vars(grant.identity).items() if id]
    expiry = f"{grant.expires_at:%Y-%m-%d}" if grant.expires_at else "never"
    return [
        grant.id,
        grant.name or "",
        " ".join(ids),
        ", ".join(grant.writable_scopes) or "nothing",
        "expired" if grant.has_expired else expiry,
    ]


def _identity_of(target: CommandTarget) -> dict[str, Any]:
    """The target's ids by their names in Python, with the user named."""
    from langmem_tools.domain.identity import DEFAULT_ID, ID_NAMES

    ids = {name: getattr(target.settings, name) for name in ID_NAMES}
    return ids | {"user_id": DEFAULT_ID if ids["user_id"] is None else ids["user_id"]}


class _DiscreetFormatter(logging.Formatter):
    """Shows where an exception came from, but not its message, which may quote a memory."""

    def formatException(self, ei: Any) -> str:
        kind, _, frames = ei
        return "".join([*traceback.format_tb(frames), getattr(kind, "__name__", "")])


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_DiscreetFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("langmem_tools").setLevel(logging.INFO)

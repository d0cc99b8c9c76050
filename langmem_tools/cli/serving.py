"""`mcp` and `serve`: the commands that run until they are stopped."""

import logging
import signal
import traceback
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import click

from langmem_tools.cli.target import Target, pass_target
from langmem_tools.cli.tokens import (
    identity_of,
    keeps_tokens_in_store,
    split_commas,
    token_folder_option,
    writable_scopes_option,
)

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_tools_option = click.option(
    "--tools",
    multiple=True,
    metavar="NAMES",
    callback=split_commas,
    help="The MCP tools to offer, such as search,save. By default, all.",
)


@click.command()
@_tools_option
@writable_scopes_option
@pass_target
def mcp(target: Target, tools: list[str] | None, writable_scopes: list[str] | None) -> None:
    """Serve one user's memory to an MCP client, over stdio."""
    import asyncio

    from langmem_tools.mcp.server import create_server, serve_stdio

    options = target.tool_options(create_server, tools=tools, writable_scopes=writable_scopes)
    # The client may name a project, which then goes before the folder that we run in.
    is_auto = target.has_auto_workspace
    engine = target.open(**identity_of(target) | ({"workspace_id": None} if is_auto else {}))
    server = create_server(engine, **options, auto_workspace=is_auto)

    def stop(number: int, frame: object) -> None:
        # An exception would not do: the SDK waits for a thread that is blocked on standard input.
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
@writable_scopes_option
@_tools_option
@token_folder_option
@pass_target
def serve(
    target: Target,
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
    from langmem_tools.server import access, app

    if not host.strip():
        raise click.BadParameter("Name an address, such as 127.0.0.1.", param_hint="--host")
    ids, options = identity_of(target), target.tool_options(app.create_app, tools=tools)
    open_engine = cache(lambda: target.open(**dict.fromkeys(ids)))
    if keeps_tokens_in_store(target, token_folder):
        tokens = access.Tokens.in_store(open_engine())
    else:
        tokens = access.Tokens(token_folder or access.default_folder(target.settings.location))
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

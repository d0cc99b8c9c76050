"""Puts the middleware, the routes, MCP and the page together, and serves them."""

import functools
import signal
import socket
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from datetime import tzinfo
from importlib.metadata import version
from pathlib import Path
from typing import cast

import uvicorn
from fastapi import FastAPI
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.responses import FileResponse
from starlette.types import Receive, Scope, Send

from langmem_tools.domain.identity import Identity
from langmem_tools.domain.validation import check_strings
from langmem_tools.engine import MemoryEngine, caller_of, check_engine, restricted
from langmem_tools.errors import ConfigurationError, NotFoundError
from langmem_tools.mcp.server import build_server
from langmem_tools.server.errors import HANDLERS
from langmem_tools.server.middleware import Fairness, Guard
from langmem_tools.server.routes import open_routes, routes
from langmem_tools.server.tokens import Grant, Tokens
from langmem_tools.tools import TOOL_NAMES, Toolbox

_PAGE = Path(__file__).parent / "page"
# Spelt out, because some systems' own tables call a script plain text, which browsers refuse.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_SHUTDOWN_SECONDS = 5

_CACHED_CALLERS = 256


def create_app(
    engine: MemoryEngine,
    tokens: Tokens,
    *,
    allowed_hosts: Iterable[str] = (),
    tools: Iterable[str] | None = None,
) -> FastAPI:
    """The ASGI app for an engine with no ids of its own: each request's token supplies them.

    Args:
        allowed_hosts: Names that the server answers to, beyond localhost and its own address.
        tools: The tools offered over MCP. By default, all.
    """
    if caller_of(check_engine(engine)).identity != Identity():
        raise ConfigurationError("Tokens decide who is calling, so create the engine with no ids.")
    mcp = McpRoute(engine, tools)
    app = FastAPI(
        title="langmem-tools",
        summary="Long-term memory for LLM agents. MCP clients connect to /mcp.",
        description="A `Time-Zone` header, such as Europe/Oslo, says what *yesterday* means.",
        version=version("langmem-tools"),
        # FastAPI's own documentation pages load from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lambda app: mcp.sessions.run(),
    )
    app.include_router(open_routes)
    app.include_router(routes)
    app.router.add_route("/mcp", mcp)  # type: ignore[arg-type]
    app.add_api_route("/", _index, include_in_schema=False)
    app.add_api_route("/page/{name}", _asset, include_in_schema=False)
    app.add_middleware(Fairness)
    app.add_middleware(Guard, engine, tokens, check_strings("allowed_hosts", allowed_hosts))
    return app


class McpRoute:
    """An ASGI app for requests that have passed the guard. `sessions.run()` must be entered."""

    def __init__(self, engine: MemoryEngine, tools: Iterable[str] | None) -> None:
        offered = Toolbox(engine, tools=TOOL_NAMES if tools is None else tools).tools
        names = [tool.name for tool in offered]

        # Building the tools' schemas takes longer than most calls do.
        @functools.lru_cache(_CACHED_CALLERS)
        def toolbox_of(grant: Grant, zone: tzinfo | None) -> Toolbox:
            view = restricted(engine, ids=asdict(grant.identity) | {"timezone": zone})
            return Toolbox(view, tools=names, writable_scopes=grant.writable_scopes)

        def toolbox_for(request: Request) -> Toolbox:
            return toolbox_of(request.state.grant, request.state.zone)

        server = build_server(names, lambda context: toolbox_for(cast(Request, context.request)))
        # Before protocol 2026-07-28 a client gives its name only once, so it needs a session.
        self.sessions = StreamableHTTPSessionManager(server, json_response=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # With a `user`, the SDK lets only the token that opened a session go on with it.
        bearer = AccessToken(token="", client_id=scope["state"]["grant"].id, scopes=[])
        scope["user"] = AuthenticatedUser(bearer)
        await self.sessions.handle_request(scope, receive, send)


def listen(host: str, port: int) -> socket.socket:
    """A socket that already takes connections, so that its address can be announced."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OSError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Choose another --port or --host."
        ) from error
    # asyncio sets this only on sockets of its own making. Without it, replies wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_runner(app: FastAPI) -> uvicorn.Server:
    # uvicorn's access log would hold query strings. The guard keeps one that does not.
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Serve until interrupted or terminated, then return, so that the engine can be closed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        create_runner(app).run([listener])


async def _index() -> FileResponse:
    return FileResponse(_PAGE / "index.html", media_type="text/html")


def _asset(name: str) -> FileResponse:
    for path in _PAGE.iterdir():
        if path.name == name and path.suffix in _MEDIA_TYPES:
            return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])
    raise NotFoundError("The page has no such file.")

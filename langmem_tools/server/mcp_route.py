"""MCP over streamable HTTP, acting for each request's token."""

import functools
from collections.abc import Iterable
from dataclasses import asdict
from datetime import tzinfo
from typing import cast

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from langmem_tools.engine import MemoryEngine
from langmem_tools.mcp.server import build_server
from langmem_tools.server.access import Grant
from langmem_tools.tools import TOOL_NAMES, Toolbox

_CACHED_CALLERS = 256


class McpRoute:
    """An ASGI app for requests that have passed the guard. `sessions.run()` must be entered."""

    def __init__(self, engine: MemoryEngine, tools: Iterable[str] | None) -> None:
        offered = Toolbox(engine, tools=TOOL_NAMES if tools is None else tools).tools
        names = [tool.name for tool in offered]

        # Building the tools' schemas takes longer than most calls do.
        @functools.lru_cache(_CACHED_CALLERS)
        def toolbox_of(grant: Grant, zone: tzinfo | None) -> Toolbox:
            view = engine.restricted(ids=asdict(grant.identity) | {"timezone": zone})
            return Toolbox(view, tools=names, writable_scopes=grant.writable_scopes)

        def toolbox_for(request: Request) -> Toolbox:
            return toolbox_of(request.state.grant, request.state.zone)

        server = build_server(names, lambda context: toolbox_for(cast(Request, context.request)))
        # Before protocol 2026-07-28 a client gives its name only once, so it needs a session.
        self.sessions = StreamableHTTPSessionManager(server, json_response=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Told who is calling, the SDK keeps each session to the token that opened it.
        bearer = AccessToken(token="", client_id=scope["state"]["grant"].id, scopes=[])
        scope["user"] = AuthenticatedUser(bearer)
        await self.sessions.handle_request(scope, receive, send)

"""What every request passes before it is read: its host, its origin, its token and its size."""

import logging
import time
from collections.abc import Iterable
from dataclasses import asdict
from datetime import tzinfo

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from langmem_tools.domain.times import check_zone
from langmem_tools.engine import MemoryEngine
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.server.access import Grant, Tokens
from langmem_tools.server.problems import MAX_BODY_BYTES, explain

logger = logging.getLogger("langmem_tools.server")

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_OPEN_PATHS = ("/", "/health", "/openapi.json")
_METHODS = ("GET", "HEAD", "POST", "PUT", "DELETE", "PATCH", "OPTIONS")
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "object-src 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    """Refuses a request, or passes it on with `grant`, `engine` and `zone` in its state."""

    def __init__(
        self, app: ASGIApp, engine: MemoryEngine, tokens: Tokens, hosts: Iterable[str]
    ) -> None:
        self._app = app
        self._limited_app = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)
        self._engine = engine
        self._tokens = tokens
        self._hosts = {*_LOOPBACK, *map(_host_name, hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.perf_counter(), 500

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        try:
            # Finding a token may wait for the database.
            await run_in_threadpool(self._admit, scope)
            app: ASGIApp = self._limited_app
        except (HTTPException, StoreError) as error:
            app = explain(error)
        try:
            await app(scope, receive, send_with_headers)
        finally:
            _log(scope, status, time.perf_counter() - started)

    def _admit(self, scope: Scope) -> None:
        headers = Headers(scope=scope)
        self._check_host_and_origin(headers, scope)
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path not in _OPEN_PATHS and not path.startswith("/page/"):
            grant = self._authenticate(headers)
            zone = _time_zone(headers)
            ids = asdict(grant.identity) | {"timezone": zone}
            engine = self._engine.restricted(ids=ids, writable_scopes=grant.writable_scopes)
            scope.setdefault("state", {}).update(grant=grant, engine=engine, zone=zone)
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY_BYTES:
            raise HTTPException(413)

    def _check_host_and_origin(self, headers: Headers, scope: Scope) -> None:
        host = headers.get("host", "").lower()
        # The address that was dialled is safe to answer to: only a name can be rebound.
        own_address, _ = scope.get("server") or (None, None)
        if _host_name(host) not in (*self._hosts, own_address):
            raise HTTPException(403, "Host: Not this server's name. Add it with --allow-host.")
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "Origin: Other sites cannot use this server.")

    def _authenticate(self, headers: Headers) -> Grant:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            detail = "Send a token, as `Authorization: Bearer <token>`."
        elif grant := self._tokens.find(token.strip()):
            return grant
        else:
            detail = "This token is unknown, revoked or expired."
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _time_zone(headers: Headers) -> tzinfo | None:
    try:
        return check_zone(headers.get("time-zone"))
    except ConfigurationError:
        raise HTTPException(422, "Time-Zone: Send an IANA name, such as Europe/Oslo.") from None


def _host_name(host: str) -> str:
    """A host without its port, or the brackets of an IPv6 address."""
    name, _, port = host.rpartition(":")
    has_port = port.isdecimal() and (name.endswith("]") or ":" not in name)
    return (name if has_port else host).strip("[]").lower()


def _log(scope: Scope, status: int, seconds: float) -> None:
    # Nothing that the client chose is logged: a path or a query string can hold anything.
    method = scope["method"] if scope["method"] in _METHODS else "-"
    route = getattr(scope.get("route"), "path", "/mcp" if scope["path"] == "/mcp" else "-")
    grant = scope.get("state", {}).get("grant")
    logger.info(
        "%s %s %s %.0f ms %s", method, route, status, seconds * 1e3, grant.id if grant else "-"
    )

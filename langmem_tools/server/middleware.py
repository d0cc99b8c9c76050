"""What every request passes before it reaches a route.

`Guard` checks its host, origin, token and size. `Fairness` then shares the server between users.
Python runs one thread at a time, so a costly request slows whatever runs beside it, and a limit on
threads is not enough. While others are being served, that request's user waits afterwards.
"""

import asyncio
import logging
import time
from collections.abc import Hashable, Iterable
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field
from datetime import tzinfo

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from langmem_tools.domain.validation import check_zone
from langmem_tools.engine import MemoryEngine, restricted
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.server.errors import MAX_BODY_BYTES, explain
from langmem_tools.server.tokens import Grant, Tokens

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

# How many of one user's requests run at once. The others queue, unread.
AT_ONCE = 2
# Seconds of processor time that a request may take, when sent alone, with no wait after it.
_FREE_SECONDS = 0.025
# The wait, for each second of processor time.
_WAIT_FACTOR = 3
# How long after a request its user still counts as being served.
_PRESENT_SECONDS = 2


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
            engine = restricted(self._engine, ids=ids, writable_scopes=grant.writable_scopes)
            scope.setdefault("state", {}).update(grant=grant, engine=engine, zone=zone)
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > MAX_BODY_BYTES:
            raise HTTPException(413)

    def _check_host_and_origin(self, headers: Headers, scope: Scope) -> None:
        host = headers.get("host", "").lower()
        # Our own IP address is always allowed, since DNS rebinding needs a name.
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


@dataclass
class _UserQueue:
    running: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))
    # Requests that are running or queued.
    pending: int = 0
    last_seen: float = 0
    waits_until: float = 0

    def leave(self) -> None:
        self.pending -= 1
        self.last_seen = time.monotonic()


class _CpuMeter:
    """Divides the process's processor time evenly between the requests that are running."""

    def __init__(self) -> None:
        # The seconds that a request which had always been running would have been charged.
        self._share = 0.0
        self._read_at = 0.0
        # The meter's reading when each running request started, oldest first.
        self._starts: list[float] = []

    def start(self) -> float:
        self._starts.append(self._read())
        return self._share

    def stop(self, started: float) -> tuple[float, bool]:
        """A request's cost, and whether it had run for longer than any other."""
        cost, was_oldest = self._read() - started, started == self._starts[0]
        self._starts.remove(started)
        return cost, was_oldest

    def _read(self) -> float:
        now = time.process_time()
        if self._starts:
            self._share += (now - self._read_at) / len(self._starts)
        self._read_at = now
        return self._share


class Fairness:
    """ASGI middleware for requests that have passed the guard."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._meter = _CpuMeter()
        # Those being served, the longest unseen first.
        self._users: dict[Hashable, _UserQueue] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        grant = scope.get("state", {}).get("grant")
        if grant is None:
            await self._app(scope, receive, send)
            return
        # By user, since one person can hold many tokens.
        key = grant.identity.tenant, grant.identity.user
        user = self._users[key] = self._users.pop(key, _UserQueue())
        user.pending += 1
        # The turn ends when the reply starts, not when it ends: an MCP stream stays open.
        async with AsyncExitStack() as turn:
            turn.callback(user.leave)
            await turn.enter_async_context(user.running)
            while (wait := user.waits_until - time.monotonic()) > 0 and self._are_others_served(
                user
            ):
                await asyncio.sleep(min(wait, _PRESENT_SECONDS))
            turn.callback(self._charge, user, self._meter.start())

            async def end_turn_and_send(message: Message) -> None:
                await turn.aclose()
                await send(message)

            await self._app(scope, receive, end_turn_and_send)

    def _charge(self, user: _UserQueue, started: float) -> None:
        """Make a user wait after a costly request, or after several at once."""
        cost, was_oldest = self._meter.stop(started)
        # A request that ran beside a longer one may only have been slowed by it.
        is_heavy = (cost > _FREE_SECONDS and was_oldest) or user.pending > 1
        if self._are_others_served(user) and is_heavy:
            user.waits_until = max(user.waits_until, time.monotonic()) + _WAIT_FACTOR * cost

    def _are_others_served(self, user: _UserQueue) -> bool:
        """Whether anyone else has a request now, or had one just now."""
        since = time.monotonic() - _PRESENT_SECONDS
        while key := next((key for key, other in self._users.items() if other is not user), None):
            if self._users[key].pending or self._users[key].last_seen > since:
                return True
            # This user has left.
            del self._users[key]
        return False

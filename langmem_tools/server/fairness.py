"""Shares the server between users, so that one user's requests cannot stall another's.

Python runs one thread at a time, so a limit on threads is not enough: a costly request slows
whatever runs beside it. While others are being served, its user therefore waits afterwards.
"""

import asyncio
import time
from collections.abc import Hashable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

from starlette.types import ASGIApp, Message, Receive, Scope, Send

# How many of one user's requests run at once. The others queue, unread.
AT_ONCE = 2
# Seconds of processor time that a request may take, when sent alone, with no wait after it.
_FREE_SECONDS = 0.025
# The wait, for each second of processor time.
_WAIT_FACTOR = 3
# How long after a request its user still counts as being served.
_PRESENT_SECONDS = 2


@dataclass
class _User:
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(AT_ONCE))
    # Requests that are running or queued.
    pending: int = 0
    last_seen: float = 0
    waits_until: float = 0

    def leave(self) -> None:
        self.pending -= 1
        self.last_seen = time.monotonic()


class _Meter:
    """Divides the process's processor time evenly between the requests that are running."""

    def __init__(self) -> None:
        self._share, self._read_at = 0.0, 0.0
        # The share at which each running request started, oldest first.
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
        self._meter = _Meter()
        # Those being served, the longest unseen first.
        self._users: dict[Hashable, _User] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        grant = scope.get("state", {}).get("grant")
        if grant is None:
            await self._app(scope, receive, send)
            return
        # By user, since one person can hold many tokens.
        key = grant.identity.tenant, grant.identity.user
        user = self._users[key] = self._users.pop(key, _User())
        user.pending += 1
        # Unwound when the reply starts, since the work is then done: an MCP stream stays open.
        async with AsyncExitStack() as turn:
            turn.callback(user.leave)
            await turn.enter_async_context(user.slots)
            while (wait := user.waits_until - time.monotonic()) > 0 and self._has_company(user):
                await asyncio.sleep(min(wait, _PRESENT_SECONDS))
            turn.callback(self._charge, user, self._meter.start())

            async def end_turn_and_send(message: Message) -> None:
                await turn.aclose()
                await send(message)

            await self._app(scope, receive, end_turn_and_send)

    def _charge(self, user: _User, started: float) -> None:
        cost, was_oldest = self._meter.stop(started)
        # A request that ran beside a longer one may only have been slowed by it.
        is_heavy = (cost > _FREE_SECONDS and was_oldest) or user.pending > 1
        if self._has_company(user) and is_heavy:
            user.waits_until = max(user.waits_until, time.monotonic()) + _WAIT_FACTOR * cost

    def _has_company(self, user: _User) -> bool:
        """Whether anyone else is being served. Drops those who have left, on the way."""
        since = time.monotonic() - _PRESENT_SECONDS
        while other := next((pair for pair in self._users.items() if pair[1] is not user), None):
            if other[1].pending or other[1].last_seen > since:
                return True
            del self._users[other[0]]
        return False

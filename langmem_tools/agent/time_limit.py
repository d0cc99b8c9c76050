"""Stops waiting for a store or an embedder that has hung."""

import contextvars
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from langmem_tools.errors import StoreError

T = TypeVar("T")

_MAX_HUNG = 3


class CircuitBreaker:
    """Holds back one kind of call while several like it hang, since a thread cannot be stopped.

    It then lets a trial through at intervals that double, and one success lets all through again.
    """

    def __init__(self) -> None:
        self._hung: list[threading.Thread] = []
        self._last_trial = 0.0
        self._lock = threading.Lock()

    def allows(self, interval: float) -> bool:
        with self._lock:
            self._hung = [thread for thread in self._hung if thread.is_alive()]
            excess, now = len(self._hung) - _MAX_HUNG, time.monotonic()
            if excess >= 0 and now - self._last_trial < interval * 2 ** min(excess + 1, 10):
                return False
            self._last_trial = now
            return True

    def note(self, thread: threading.Thread, *, answered: bool) -> None:
        with self._lock:
            self._hung = [] if answered else [*self._hung, thread]


class Breakers(defaultdict[str, CircuitBreaker]):
    """By kind of call, so that a hung embedder holds back nothing that does without it."""

    def __init__(self) -> None:
        super().__init__(CircuitBreaker)


class Deadline:
    """Runs calls that must all answer within `seconds` of now. None waits without limit."""

    def __init__(self, seconds: float | None, breakers: Breakers) -> None:
        self._seconds, self._breakers = seconds, breakers
        self._start = time.monotonic()

    def run(self, kind: str, call: Callable[[], T]) -> T:
        """The call's result, or `StoreError` if time runs out."""
        if self._seconds is None:
            return call()
        breaker = self._breakers[kind]
        if not breaker.allows(self._seconds):
            raise StoreError("Earlier calls to the store or the embedder still hang.")
        result: Future[T] = Future()
        # Not a pool's thread: Python would wait for that at exit.
        thread = threading.Thread(
            target=contextvars.copy_context().run,
            args=(_fulfil, result, call),
            name="langmem-turn",
            daemon=True,
        )
        thread.start()
        answered = bool(wait([result], self._start + self._seconds - time.monotonic()).done)
        breaker.note(thread, answered=answered)
        if not answered:
            raise StoreError(
                f"The store or the embedder took longer than time_limit ({self._seconds:g} s). "
                "The call may still finish."
            )
        return result.result()


def _fulfil(result: Future[T], call: Callable[[], T]) -> None:
    try:
        result.set_result(call())
    except BaseException as error:  # noqa: BLE001 - it is raised in the thread that waits
        result.set_exception(error)

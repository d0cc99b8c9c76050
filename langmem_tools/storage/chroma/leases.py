"""Lets the clients of a server take turns, which Chroma has no lock for.

A lease is a row in a collection of its own. `add` ignores an id that exists, so of all who add one
and read it back, exactly one finds their own name in it.
"""

import itertools
import random
import secrets
import threading
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from chromadb.api.models.Collection import Collection as ChromaCollection

from langmem_tools.errors import StoreError
from langmem_tools.storage.chroma.collection import placeholders
from langmem_tools.storage.chroma.failures import BusyError, NoAnswerError, call

# After this long, the holder is taken to have died.
SECONDS = 15
# Keys share this many leases, so that any write takes all that it needs in one request.
_LEASES = 256
_LONGEST_PAUSE = 0.1


@dataclass
class _Held:
    ids: list[str]
    name: str
    renewed_at: float


class Leases:
    def __init__(self, rows: ChromaCollection, timeout: float) -> None:
        self._rows, self._timeout = rows, timeout
        # The names under which this process holds leases that it could not give back.
        self._abandoned: set[str] = set()
        self._thread = threading.local()

    @contextmanager
    def held(self, keys: Iterable[str], timeout: float) -> Iterator[None]:
        ids = sorted({str(zlib.crc32(key.encode()) % _LEASES) for key in keys})
        name, deadline = secrets.token_hex(8), time.monotonic() + timeout
        try:
            for attempt in itertools.count():
                self._thread.held = _Held(ids, name, time.monotonic())
                if not ids or self._take(ids, name):
                    break
                if time.monotonic() >= deadline:
                    raise BusyError(
                        f"Other clients have been writing to the same memories for {timeout:g} s. "
                        "Try again, or raise `timeout`."
                    )
                time.sleep(random.uniform(0, min(0.01 * (attempt + 1), _LONGEST_PAUSE)))
            yield
        except NoAnswerError:
            self._abandoned.add(name)
            raise
        finally:
            self._thread.held = None
            try:
                if ids and name not in self._abandoned:
                    self._release(ids, name)
            except StoreError:
                # The write itself has its own outcome, and the lease will run out.
                self._abandoned.add(name)

    def renew(self) -> None:
        """Before each request of a write: keep this thread's leases, or raise if they are lost."""
        held, now = getattr(self._thread, "held", None), time.monotonic()
        if not (held and held.ids) or now - held.renewed_at < SECONDS / 5:
            return
        until: Any = [{"until": int(time.time()) + SECONDS}] * len(held.ids)
        call(lambda: self._rows.update(held.ids, metadatas=until), self._timeout)
        own = call(lambda: self._rows.get(held.ids, where={"holder": held.name}), self._timeout)
        if len(own["ids"]) < len(held.ids):
            raise StoreError(
                f"This write stalled for over {SECONDS} s, and another client has taken its turn. "
                "It was stopped, and it is safe to repeat the call."
            )
        held.renewed_at = now

    def _take(self, ids: list[str], name: str) -> bool:
        """All of these leases, or none: so nobody waits while holding one."""
        lease: Any = {"holder": name, "until": int(time.time()) + SECONDS}
        vectors = placeholders(len(ids))
        call(lambda: self._rows.add(ids, vectors, [lease] * len(ids)), self._timeout)
        found: Any = call(lambda: self._rows.get(ids, include=["metadatas"]), self._timeout)
        holders = {row["holder"]: row["until"] for row in found["metadatas"]}
        if holders.keys() == {name} and len(found["ids"]) == len(ids):
            return True
        dead = {one for one in holders if holders[one] < time.time() or one in self._abandoned}
        for holder in dead | (holders.keys() & {name}):
            self._release(ids, holder)
        return bool(dead) and self._take(ids, name)

    def _release(self, ids: list[str], holder: str) -> None:
        call(lambda: self._rows.delete(ids, where={"holder": holder}), self._timeout)

"""Lets the clients of a server take turns, which Chroma has no lock for.

A lease is a row in a collection of its own. `add` ignores an id that exists, so of all who add one
and read it back, exactly one finds their own name in it.
"""

import itertools
import random
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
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


class Leases:
    def __init__(self, rows: ChromaCollection, timeout: float) -> None:
        self._rows, self._timeout = rows, timeout
        # The names under which this process holds leases that it could not give back.
        self._abandoned: set[str] = set()

    @contextmanager
    def held(self, keys: Iterable[str], timeout: float) -> Iterator[None]:
        ids = sorted({str(zlib.crc32(key.encode()) % _LEASES) for key in keys})
        name, deadline = secrets.token_hex(8), time.monotonic() + timeout
        try:
            for attempt in itertools.count():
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
            try:
                if ids and name not in self._abandoned:
                    self._release(ids, name)
            except StoreError:
                # The write itself has its own outcome, and the lease will run out.
                self._abandoned.add(name)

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

"""A shelf's head, which tells a cache exactly what it has missed.

Each writer counts its writes to the shelf in a row of its own, stamps the rows of each write
with that count, and changes both in one atomic batch. Comparing two readings of the head
therefore gives the stamps to fetch, with no clock and no lock.
"""

import secrets
from collections.abc import Sequence
from typing import Literal, NamedTuple

from langmem_tools.storage.backend import Backend, Row
from langmem_tools.storage.manifest import MANIFEST_ID

# Every engine on a server is a new writer, so the rows of earlier ones are cleared out in time.
MAX_WRITERS = 32
# Past this many missed writes, reading the whole shelf again is no slower.
_MAX_STAMPS = 2000
# Under a lock, all processes share one count.
_LOCKED_WRITER = "local"

Change = Literal["write", "removal", "reset"]


class Counts(NamedTuple):
    """A writer's latest write, its latest that removed rows, and its latest that voids caches."""

    write: int = 0
    removal: int = 0
    reset: int = 0

    def after(self, change: Change) -> "Counts":
        return self._replace(**{"write": self.write + 1, change: self.write + 1})


# By writer.
Head = dict[str, Counts]


class Missed(NamedTuple):
    stamps: list[str]
    removals: bool


def new_writer(backend: Backend) -> str:
    return _LOCKED_WRITER if backend.has_lock else secrets.token_hex(6)


def read(backend: Backend, shelves: Sequence[str]) -> tuple[Row, dict[str, Head]]:
    """The manifest's row and the shelves' heads, in one call."""
    if backend.has_lock:
        found = backend.get([MANIFEST_ID, *(row_id(shelf, _LOCKED_WRITER) for shelf in shelves)])
    else:
        found = dict(backend.find("head", [MANIFEST_ID, *shelves]))
    manifest = found.pop(MANIFEST_ID, {})
    heads: dict[str, Head] = {shelf: {} for shelf in shelves}
    for id, row in found.items():
        heads[row["head"]][id.rpartition("-")[2]] = Counts(*map(int, row["counts"].split()))
    return manifest, heads


def row_id(shelf: str, writer: str) -> str:
    return f"head-{shelf}-{writer}"


def rows(writer: str, counts: dict[str, Counts]) -> dict[str, Row]:
    """A writer's rows in the heads of these shelves."""
    return {
        row_id(shelf, writer): {"head": shelf, "counts": " ".join(map(str, own))}
        for shelf, own in counts.items()
    }


def stamp(shelf: str, writer: str, write: int) -> str:
    return f"{shelf}.{writer}.{write}"


def missed(shelf: str, seen: Head, head: Head) -> Missed | None:
    """What was written between two readings of a head; None if that cannot be told."""
    if seen.keys() - head.keys():
        return None
    stamps: list[str] = []
    removals = False
    for writer, now in head.items():
        known = seen.get(writer, Counts()).write
        if now.reset > known or not 0 <= now.write - known <= _MAX_STAMPS - len(stamps):
            return None
        stamps += [stamp(shelf, writer, write) for write in range(known + 1, now.write + 1)]
        removals |= now.removal > known
    return Missed(stamps, removals)

"""An owner's write counters, which tell a cache exactly what it has missed.

Each writer counts its writes to an owner in a row of its own, stamps the rows of each write with
that count, and changes both in one atomic batch. Comparing two readings of the counters therefore
gives the stamps to fetch, with no clock and no lock.
"""

import secrets
from collections.abc import Sequence
from typing import Literal, NamedTuple

from langmem_tools.storage.chroma.collection import Collection, Row
from langmem_tools.storage.manifest import MANIFEST_ID

# Every engine on a server is a new writer, so the rows of earlier ones are cleared out in time.
MAX_WRITERS = 32
# Past this many missed writes, reading the whole owner again is no slower.
_MAX_STAMPS = 2000
# Under a lock, all processes share one count.
_LOCKED_WRITER = "local"
# The stored name of the field that says whose counter a row is.
_FIELD = "head"

Change = Literal["write", "removal", "reset"]


class Counts(NamedTuple):
    """A writer's latest write, its latest that removed rows, and its latest that voids caches."""

    write: int = 0
    removal: int = 0
    reset: int = 0

    def after(self, change: Change) -> "Counts":
        return self._replace(**{"write": self.write + 1, change: self.write + 1})


# By writer.
Counters = dict[str, Counts]


class Missed(NamedTuple):
    stamps: list[str]
    removals: bool


def new_writer(collection: Collection) -> str:
    return secrets.token_hex(6) if collection.is_remote else _LOCKED_WRITER


def read(collection: Collection, owners: Sequence[str]) -> tuple[Row, dict[str, Counters]]:
    """The manifest's row and the owners' counters, in one call."""
    if not collection.is_remote:
        found = collection.get([MANIFEST_ID, *(row_id(owner, _LOCKED_WRITER) for owner in owners)])
    else:
        found = dict(collection.find(_FIELD, [MANIFEST_ID, *owners]))
    manifest = found.pop(MANIFEST_ID, {})
    latest: dict[str, Counters] = {owner: {} for owner in owners}
    for id, row in found.items():
        latest[row[_FIELD]][id.rpartition("-")[2]] = Counts(*map(int, row["counts"].split()))
    return manifest, latest


def row_id(owner: str, writer: str) -> str:
    return f"{_FIELD}-{owner}-{writer}"


def rows(writer: str, counts: dict[str, Counts]) -> dict[str, Row]:
    """A writer's rows among these owners' counters."""
    return {
        row_id(owner, writer): {_FIELD: owner, "counts": " ".join(map(str, own))}
        for owner, own in counts.items()
    }


def stamp(owner: str, writer: str, write: int) -> str:
    return f"{owner}.{writer}.{write}"


def missed(owner: str, seen: Counters, latest: Counters) -> Missed | None:
    """What was written between two readings; None if that cannot be told."""
    if seen.keys() - latest.keys():
        return None
    stamps: list[str] = []
    removals = False
    for writer, now in latest.items():
        known = seen.get(writer, Counts()).write
        if now.reset > known or not 0 <= now.write - known <= _MAX_STAMPS - len(stamps):
            return None
        stamps += [stamp(owner, writer, write) for write in range(known + 1, now.write + 1)]
        removals |= now.removal > known
    return Missed(stamps, removals)

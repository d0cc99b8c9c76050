"""A shelf's head row, which tells a cache exactly what it has missed.

Each writer counts its writes to the shelf in a field of its own, stamps the rows of each write
with that count, and changes both in one atomic batch. Comparing two readings of the head
therefore gives the stamps to fetch, with no clock and no lock.
"""

import secrets
from typing import NamedTuple

from langmem_tools.storage.backend import Row

# A new epoch sends every cache back to the start, as clearing out old writers' fields must.
_EPOCH = "epoch"
_MAX_WRITERS = 24
# Past this many missed writes, reading the whole shelf again is no slower.
_MAX_STAMPS = 2000


class Missed(NamedTuple):
    stamps: list[str]
    removals: bool


class Advance(NamedTuple):
    stamp: str
    changes: Row


def head_id(shelf: str) -> str:
    return f"head-{shelf}"


def missed(shelf: str, seen: Row, head: Row) -> Missed | None:
    """What was written between two readings of a head; None if that cannot be told."""
    if head.get(_EPOCH) != seen.get(_EPOCH) or seen.keys() - head.keys():
        return None
    stamps: list[str] = []
    removals = False
    for writer in head.keys() - {_EPOCH}:
        known, _ = _counts(seen, writer)
        count, last_removal = _counts(head, writer)
        if not 0 <= count - known <= _MAX_STAMPS - len(stamps):
            return None
        stamps += [_stamp(shelf, writer, number) for number in range(known + 1, count + 1)]
        removals |= last_removal > known
    return Missed(stamps, removals)


def advance(shelf: str, head: Row, writer: str, *, removal: bool) -> Advance:
    """The stamp for a writer's next write, and the changes to the head that go with it."""
    count, last_removal = _counts(head, writer)
    count += 1
    changes: Row = {writer: f"{count} {count if removal else last_removal}"}
    if writer not in head and len(head) >= _MAX_WRITERS:
        changes = dict.fromkeys(head) | changes | new_epoch()
    return Advance(_stamp(shelf, writer, count), changes)


def new_epoch() -> Row:
    return {_EPOCH: secrets.token_hex(8)}


def _counts(head: Row, writer: str) -> tuple[int, int]:
    count, last_removal = head.get(writer, "0 0").split()
    return int(count), int(last_removal)


def _stamp(shelf: str, writer: str, count: int) -> str:
    return f"{shelf}.{writer}.{count}"

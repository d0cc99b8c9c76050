"""The shelves that this process has read, kept in step with the database."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from langmem_tools.ranking.table import MemoryTable, collector_paused
from langmem_tools.storage import heads
from langmem_tools.storage.backend import Backend, Row
from langmem_tools.storage.codec import Codec, memory_id_of, shelf_of
from langmem_tools.storage.heads import Counts, Head

# The least recently used shelves go once either bound is passed.
MAX_ENTRIES = 150_000
MAX_SHELVES = 5_000


class Use(NamedTuple):
    """Accesses to a memory that are not yet written."""

    times: int
    last: datetime


@dataclass
class _Cached:
    shelf: MemoryTable
    head: Head


class Cache:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._cached: OrderedDict[str, _Cached] = OrderedDict()
        # The shelves known to match the database as it is now.
        self._current: set[str] = set()
        self._changed: set[str] = set()
        self.uses: dict[str, Use] = {}

    def doubt(self) -> None:
        """Someone else may have written: check each shelf before it is next used."""
        self._current.clear()

    def clear(self) -> None:
        self._current.clear()
        self._cached.clear()

    def is_current(self, key: str) -> bool:
        return key in self._current

    def shelf(self, key: str) -> MemoryTable:
        self._cached.move_to_end(key)
        return self._cached[key].shelf

    def heads(self, keys: set[str]) -> dict[str, Head]:
        """The shelves' heads, read from the database where the cache cannot vouch for them."""
        known = {key: self._cached[key].head for key in keys & self._current}
        if unknown := list(keys - self._current):
            known |= heads.read(self._backend, unknown)[1]
        return known

    def note_use(self, row_id: str, now: datetime) -> None:
        earlier = self.uses.get(row_id)
        self.uses[row_id] = Use(1 + (earlier.times if earlier else 0), now)
        if cached := self._cached.get(shelf_of(row_id)):
            cached.shelf.note_use(memory_id_of(row_id), 1, now)

    def note_own_write(self, key: str, writer: str, counts: Counts) -> None:
        """Move a head past a write whose effect is already on the shelf."""
        self._changed.add(key)
        if key in self._current and counts.reset != counts.write:
            self._cached[key].head[writer] = counts
        else:
            self._current.discard(key)

    def refresh(self, latest: dict[str, Head], codec: Codec) -> None:
        """Bring shelves up to these heads."""
        for key, head in latest.items():
            # Without a lock a row can be restamped while we look for it, so look again.
            for _ in range(3):
                if not self._catch_up(key, head, codec) or self._backend.has_lock:
                    break
                head = self.heads({key})[key]
            self._current.add(key)

    def tidy(self) -> None:
        """Keep within the bounds. Only between sessions, since it moves and drops shelves."""
        if not self._changed:
            return
        for key in self._changed & self._cached.keys():
            self._cached[key].shelf.compact()
        self._changed.clear()
        held = sum(len(cached.shelf.entries) for cached in self._cached.values())
        # One caller's seven shelves always stay, however large.
        while len(self._cached) > 7 and (held > MAX_ENTRIES or len(self._cached) > MAX_SHELVES):
            key, cached = self._cached.popitem(last=False)
            self._current.discard(key)
            held -= len(cached.shelf.entries)

    def _catch_up(self, key: str, head: Head, codec: Codec) -> bool:
        cached = self._cached.get(key)
        if cached and cached.head == head:
            return False
        missed = heads.missed(key, cached.head, head) if cached else None
        if cached is None or missed is None:
            shelf = MemoryTable()
            if head:
                with collector_paused():
                    self._load(shelf, self._backend.find("shelf", [key]), codec)
        else:
            shelf = cached.shelf
            self._load(shelf, self._backend.find("stamp", missed.stamps), codec)
            if missed.removals:
                self._reconcile(key, shelf, codec)
        self._cached[key] = _Cached(shelf, head)
        self._changed.add(key)
        return bool(head)

    def _reconcile(self, key: str, shelf: MemoryTable, codec: Codec) -> None:
        stored = {memory_id_of(row_id): row_id for row_id in self._backend.find_ids("shelf", key)}
        for id in shelf.slots.keys() - stored.keys():
            shelf.remove(id)
        # On a server, a delete between two pages of an earlier read shifts a row out of sight.
        skipped = [stored[id] for id in stored.keys() - shelf.slots.keys()]
        self._load(shelf, self._backend.get(skipped).items(), codec)

    def _load(self, shelf: MemoryTable, rows: Iterable[tuple[str, Row]], codec: Codec) -> None:
        entries = {row_id: codec.entry(row_id, row) for row_id, row in rows if "shelf" in row}
        shelf.put(entries.values())
        for row_id in entries.keys() & self.uses.keys():
            shelf.note_use(memory_id_of(row_id), *self.uses[row_id])

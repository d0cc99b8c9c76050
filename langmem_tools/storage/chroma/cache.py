"""The owners that this process has read, kept in step with the collection."""

import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import Entry
from langmem_tools.ranking.table import collector_paused
from langmem_tools.storage.chroma import counters
from langmem_tools.storage.chroma.collection import Collection, Row
from langmem_tools.storage.chroma.counters import Counters, Counts
from langmem_tools.storage.chroma.rows import OWNER, Codec, memory_id_of, owner_key_of
from langmem_tools.storage.owner_index import OwnerIndex

# The least recently used owners go once either bound is passed.
MAX_ENTRIES = 150_000
MAX_OWNERS = 5_000


class Use(NamedTuple):
    """Accesses to a memory that are not yet written."""

    times: int
    last: datetime


@dataclass
class _Cached:
    index: OwnerIndex
    counters: Counters


class Cache:
    """`current` and `note_use` may be called at any time; the rest under the database's lock."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._cached: OrderedDict[str, _Cached] = OrderedDict()
        # The owners known to match the collection as it is now.
        self._current: set[str] = set()
        self._changed: set[str] = set()
        self._lock = threading.RLock()
        self.uses: dict[str, Use] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._cached

    def doubt(self) -> None:
        """Someone else may have written: check each owner before it is next used."""
        self._current.clear()

    def clear(self) -> None:
        with self._lock:
            self._current.clear()
            self._cached.clear()

    def is_current(self, key: str) -> bool:
        return key in self._current

    def current(self, keys: Sequence[str]) -> list[OwnerIndex] | None:
        """These owners' indexes, if the cache can vouch for all of them."""
        with self._lock:
            return [self.index(key) for key in keys] if self._current.issuperset(keys) else None

    def index(self, key: str) -> OwnerIndex:
        with self._lock:
            self._cached.move_to_end(key)
            return self._cached[key].index

    def counters(self, keys: set[str]) -> dict[str, Counters]:
        """The owners' counters, read from the collection where the cache cannot vouch for them."""
        known = {key: self._cached[key].counters for key in keys & self._current}
        if unknown := list(keys - self._current):
            known |= counters.read(self._collection, unknown)[1]
        return known

    def note_use(self, row_id: str, times: int, last: datetime) -> None:
        with self._lock:
            self.owe_use(row_id, times, last)
            if cached := self._cached.get(owner_key_of(row_id)):
                cached.index.note_use(memory_id_of(row_id), times, last)

    def owe_use(self, row_id: str, times: int, last: datetime) -> None:
        """Change how many accesses are still to be written, by a negative number once they are."""
        with self._lock:
            earlier = self.uses.pop(row_id, Use(0, last))
            if earlier.times + times > 0:
                self.uses[row_id] = Use(earlier.times + times, last if times > 0 else earlier.last)

    def note_own_write(self, key: str, writer: str, counts: Counts) -> None:
        """Move an owner's counter past a write whose effect this process puts in its index."""
        self._changed.add(key)
        if key in self._current and counts.reset != counts.write:
            self._cached[key].counters[writer] = counts
        else:
            self._current.discard(key)

    def refresh(self, latest: dict[str, Counters], codec: Codec) -> None:
        """Bring owners up to these counters."""
        for key, counted in latest.items():
            # Without a lock a row can be restamped while we look for it, so look again.
            for _ in range(3):
                if not self._catch_up(key, counted, codec) or self._collection.has_lock:
                    break
                counted = self.counters({key})[key]
            self._current.add(key)

    def decode(self, rows: Iterable[tuple[str, Row]], codec: Codec) -> list[Entry]:
        """The entries among these rows, with the accesses that are not yet written."""
        entries = {row_id: codec.entry(row_id, row) for row_id, row in rows if OWNER in row}
        with self._lock:
            for row_id in entries.keys() & self.uses.keys():
                entries[row_id] = entries[row_id].used(*self.uses[row_id])
        return list(entries.values())

    def tidy(self) -> None:
        """Keep within the bounds."""
        if not self._changed:
            return
        for key in self._changed:
            if cached := self._cached.get(key):
                cached.index = cached.index.compacted()
        self._changed.clear()
        with self._lock:
            held = sum(len(cached.index.entries) for cached in self._cached.values())
            # One caller's seven owners always stay, however large.
            while len(self._cached) > 7 and (held > MAX_ENTRIES or len(self._cached) > MAX_OWNERS):
                key, cached = self._cached.popitem(last=False)
                self._current.discard(key)
                held -= len(cached.index.entries)

    def _catch_up(self, key: str, latest: Counters, codec: Codec) -> bool:
        cached = self._cached.get(key)
        if cached and cached.counters == latest:
            return False
        missed = counters.missed(key, cached.counters, latest) if cached else None
        if cached is None or missed is None:
            with collector_paused():
                rows = self._collection.find(OWNER, [key]) if latest else ()
                index = OwnerIndex(self.decode(rows, codec))
        else:
            index = cached.index
            index.put(self.decode(self._collection.find("stamp", missed.stamps), codec))
            if missed.removals:
                self._reconcile(key, index, codec)
        with self._lock:
            self._cached[key] = _Cached(index, latest)
        self._changed.add(key)
        return bool(latest)

    def _reconcile(self, key: str, index: OwnerIndex, codec: Codec) -> None:
        stored = {memory_id_of(id): id for id in self._collection.find_ids(OWNER, key)}
        for id in index.slots.keys() - stored.keys():
            index.remove(id)
        # On a server, a delete between two pages of an earlier read shifts a row out of sight.
        skipped = [stored[id] for id in stored.keys() - index.slots.keys()]
        index.put(self.decode(self._collection.get(skipped).items(), codec))

"""The owners that this process has read, kept in step with the collection."""

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import Entry
from langmem_tools.ranking.table import collector_paused
from langmem_tools.storage.chroma import counters
from langmem_tools.storage.chroma.collection import Collection, Row
from langmem_tools.storage.chroma.counters import Counters
from langmem_tools.storage.chroma.rows import OWNER, Codec, memory_id_of, owner_key_of
from langmem_tools.storage.owner_cache import Cached, OwnerCache
from langmem_tools.storage.owner_index import OwnerIndex


class Use(NamedTuple):
    """Accesses to a memory that are not yet written."""

    times: int
    last: datetime


@dataclass
class _Owner(Cached):
    # The writes that the index has taken in. None until it is loaded.
    counters: Counters | None = None
    # How many of this process's writes have passed it by.
    missed: int = 0
    # The collection's revision and `missed`, from just before the counters were last read.
    checked: tuple[str | None, int] | None = None

    def is_current(self, revision: str | None) -> bool:
        return revision is not None and self.checked == (revision, self.missed)


class Cache:
    """Safe to use from any thread. Loading an owner holds up only those who want that owner."""

    def __init__(self, collection: Collection) -> None:
        self._collection = collection
        self._owners = OwnerCache(_Owner)
        self._uses_lock = threading.RLock()
        self.uses: dict[str, Use] = {}
        self.clear = self._owners.clear

    def __contains__(self, key: str) -> bool:
        owner = self._owners.peek(key)
        return owner is not None and owner.counters is not None

    def indexes(
        self, keys: Sequence[str], read: Callable[[list[str]], tuple[dict[str, Counters], Codec]]
    ) -> list[OwnerIndex]:
        """These owners as they are now. `read` gives counters, and the codec for them."""
        revision, owners = self._collection.revision(), {key: self._owners.use(key) for key in keys}
        stale = {key: owner for key, owner in owners.items() if not owner.is_current(revision)}
        before = {key: (owner.counters, owner.missed) for key, owner in stale.items()}
        latest, codec = read(list(stale)) if stale else ({}, None)
        for key, owner in stale.items():
            with owner.lock:
                counted, (known, missed) = latest[key], before[key]
                if owner.counters not in (known, counted):
                    # Another thread has been here, and may have got further than we have read.
                    counted = self._read(key)
                # A row can be stamped again while we look for it, so look again.
                for _ in range(3):
                    if not (codec and self._catch_up(key, owner, counted, codec)):
                        break
                    counted = self._read(key)
                owner.checked = (revision, missed)
        return [owners[key].index for key in keys]

    def counters(self, keys: set[str]) -> dict[str, Counters]:
        """The owners' counters, for a writer that keeps others out."""
        revision, known = self._collection.revision(), {}
        for key in keys:
            if (owner := self._owners.peek(key)) and owner.is_current(revision):
                known[key] = owner.counters or {}
        if unknown := list(keys - known.keys()):
            known |= counters.read(self._collection, unknown)[1]
        return known

    def note_write(
        self, key: str, before: Counters, after: Counters | None, rows: dict[str, Entry | None]
    ) -> None:
        """Put this process's write in an owner's index, or else leave it for the next read."""
        if (owner := self._owners.peek(key)) is None:
            return
        if after is not None and owner.lock.acquire(blocking=False):
            try:
                if owner.counters == before:
                    owner.index.put(filter(None, rows.values()))
                    for row_id in (row_id for row_id, entry in rows.items() if entry is None):
                        owner.index.remove(memory_id_of(row_id))
                    owner.counters = after
                    self._owners.tidy(key, owner)
                    return
            finally:
                owner.lock.release()
        owner.missed += 1

    def note_use(self, row_id: str, times: int, last: datetime) -> None:
        with self._uses_lock:
            self.owe_use(row_id, times, last)
            if owner := self._owners.peek(owner_key_of(row_id)):
                owner.index.note_use(memory_id_of(row_id), times, last)

    def owe_use(self, row_id: str, times: int, last: datetime) -> None:
        """Change how many accesses are still to be written, by a negative number once they are."""
        with self._uses_lock:
            earlier = self.uses.pop(row_id, Use(0, last))
            if earlier.times + times > 0:
                self.uses[row_id] = Use(earlier.times + times, last if times > 0 else earlier.last)

    def decode(self, rows: Iterable[tuple[str, Row]], codec: Codec) -> list[Entry]:
        """The entries among these rows, with the accesses that are not yet written."""
        entries = {row_id: codec.entry(row_id, row) for row_id, row in rows if OWNER in row}
        for row_id, use in self.uses.copy().items():
            if row_id in entries:
                entries[row_id] = entries[row_id].used(*use)
        return list(entries.values())

    def _read(self, key: str) -> Counters:
        return counters.read(self._collection, [key])[1][key]

    def _catch_up(self, key: str, owner: _Owner, latest: Counters, codec: Codec) -> bool:
        if owner.counters == latest:
            return False
        missed = counters.missed(key, owner.counters, latest) if owner.counters else None
        if missed is None:
            with collector_paused():
                rows = self._collection.find(OWNER, [key]) if latest else ()
                owner.index = OwnerIndex(self.decode(rows, codec))
        else:
            owner.index.put(self.decode(self._collection.find("stamp", missed.stamps), codec))
            if missed.removals:
                self._reconcile(key, owner.index, codec)
        owner.counters = latest
        self._owners.tidy(key, owner)
        return bool(latest)

    def _reconcile(self, key: str, index: OwnerIndex, codec: Codec) -> None:
        stored = {memory_id_of(id): id for id in self._collection.find_ids(OWNER, key)}
        for id in index.slots.keys() - stored.keys():
            index.remove(id)
        # On a server, a delete between two pages of an earlier read shifts a row out of sight.
        skipped = [stored[id] for id in stored.keys() - index.slots.keys()]
        index.put(self.decode(self._collection.get(skipped).items(), codec))

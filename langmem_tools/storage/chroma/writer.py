"""Writes rows together with the counters that tell every cache about them."""

from collections.abc import Iterator, Mapping, Sequence

from langmem_tools.domain.entry import Entry
from langmem_tools.storage.chroma import counters
from langmem_tools.storage.chroma.cache import Cache
from langmem_tools.storage.chroma.collection import Collection, Rows, batches
from langmem_tools.storage.chroma.counters import Change, Counts
from langmem_tools.storage.chroma.rows import ROW_FIELDS, memory_id_of, microseconds, owner_key_of


class Writer:
    """Every method is called under the database's lock."""

    def __init__(self, collection: Collection, cache: Cache) -> None:
        self._collection = collection
        self._cache = cache
        self._name = counters.new_writer(collection)
        self._crowded: set[str] = set()

    def put(self, rows: Rows, entries: Mapping[str, Entry]) -> None:
        """Write rows in order, up to 100 all or nothing. Some hold `entries`, by row id."""
        for batch in self._batches(list(rows)):
            written = [row_id for row_id in batch if row_id in entries]
            self._publish({row_id: rows[row_id] for row_id in batch}, written)
            by_owner: dict[str, list[Entry]] = {}
            for row_id in written:
                self._cache.uses.pop(row_id, None)
                by_owner.setdefault(owner_key_of(row_id), []).append(entries[row_id])
            for key in filter(self._cache.is_current, by_owner):
                self._cache.index(key).put(by_owner[key])

    def erase(self, row_ids: Sequence[str]) -> None:
        """Delete rows of entries, with their history, and rows of single versions."""
        collection = self._collection
        # History goes first: after a crash, a memory that remains can still be erased again.
        collection.delete([row_id for row_id, _ in collection.find("parent", row_ids)])
        for batch in self._batches(row_ids):
            # Other caches learn of the removal from the counters. Without a lock they could look
            # between the two steps, so there the first also empties the rows; `expires` lets
            # the next purge finish the job if this client dies.
            blank = dict.fromkeys(ROW_FIELDS) | {"expires": 0}
            rows = {} if collection.has_lock else dict.fromkeys(batch, blank)
            self._publish(rows, batch, "removal")
            collection.delete(batch)
            for row_id in batch:
                self._cache.uses.pop(row_id, None)
                if self._cache.is_current(key := owner_key_of(row_id)):
                    self._cache.index(key).remove(memory_id_of(row_id))

    def write_uses(self) -> None:
        uses = self._cache.uses.copy()
        for batch in self._batches(list(uses)):
            rows = {
                id: {
                    "uses": row.get("uses", 0) + uses[id].times,
                    "used": microseconds(uses[id].last),
                }
                for id, row in self._collection.get(batch).items()
            }
            # An update, so that it cannot bring back a row that has just been erased.
            self._publish(rows, list(rows), create=False)
            for id in batch:
                self._cache.owe_use(id, -uses[id].times, uses[id].last)

    def reset(self, owner_keys: Sequence[str]) -> None:
        """Make every cache, here and in other processes, read these owners again."""
        for batch in self._batches(owner_keys):
            self._publish({}, batch, "reset")

    def thin_counters(self) -> None:
        """Clear earlier writers out of the crowded counters that were just written to."""
        for key, writers in self._cache.counters(self._crowded.copy()).items():
            others = [counters.row_id(key, other) for other in writers if other != self._name]
            # Before, for caches that never saw those writers; after, for writes made meanwhile.
            self.reset([key])
            self._collection.delete(others)
            self.reset([key])
        self._crowded.clear()

    def _batches(self, row_ids: Sequence[str]) -> Iterator[list[str]]:
        # Each row may bring its owner's counter into the batch.
        return batches(row_ids, self._collection.batch_size // 2)

    def _publish(
        self, rows: Rows, touched: Sequence[str], change: Change = "write", *, create: bool = True
    ) -> None:
        """Write rows in one batch with the counters of the owners of the `touched` rows."""
        name = self._name
        before = self._cache.counters(set(map(owner_key_of, touched)))
        counts = {key: old.get(name, Counts()).after(change) for key, old in before.items()}
        batch = {**rows, **counters.rows(name, counts)}
        for id in touched if change == "write" else ():
            key = owner_key_of(id)
            batch[id] = rows[id] | {"stamp": counters.stamp(key, name, counts[key].write)}
        if not batch:
            return
        if create:
            self._collection.put(batch)
        else:
            if missing := {key: Counts() for key, old in before.items() if name not in old}:
                self._collection.put(counters.rows(name, missing))
            self._collection.update(batch)
        for key, own in counts.items():
            self._cache.note_own_write(key, name, own)
        self._crowded |= {key for key, old in before.items() if len(old) > counters.MAX_WRITERS}

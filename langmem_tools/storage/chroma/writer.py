"""Writes rows together with the counters that tell every cache about them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from langmem_tools.domain.entry import Entry
from langmem_tools.storage.chroma import counters
from langmem_tools.storage.chroma.cache import Cache
from langmem_tools.storage.chroma.collection import DOCUMENT, Collection, Rows, batches
from langmem_tools.storage.chroma.counters import Change, Counters, Counts
from langmem_tools.storage.chroma.rows import INDEX_FIELDS, ROW_FIELDS, microseconds, owner_key_of


class Writer:
    """Every method is called while other writers are kept from the owners of its rows."""

    def __init__(self, collection: Collection, cache: Cache) -> None:
        self._collection = collection
        self._cache = cache
        self._name = counters.new_writer(collection)

    def put(self, rows: Rows, entries: Mapping[str, Entry]) -> None:
        """Write rows in order, up to 100 all or nothing. Some hold `entries`, by row id."""
        for batch in self._batches(list(rows)):
            written = {row_id: entries[row_id] for row_id in batch if row_id in entries}
            self._publish(
                {row_id: rows[row_id] for row_id in batch}, list(written), "write", written
            )

    def erase(self, row_ids: Sequence[str]) -> None:
        """Delete rows of entries, with their history, and rows of single versions."""
        collection = self._collection
        # History goes first: after a crash, a memory that remains can still be erased again.
        collection.delete([row_id for row_id, _ in collection.find("parent", row_ids)])
        # Other caches learn of the removal from the counters, and may look before the rows have
        # gone, so these are emptied in the same step. After a crash, `expires` has them purged.
        blank = {**dict.fromkeys(ROW_FIELDS), "expires": 0}
        indexed = {**dict.fromkeys(INDEX_FIELDS), DOCUMENT: ""} if collection.is_remote else {}
        for batch in self._batches(row_ids):
            rows = dict.fromkeys(batch, blank | indexed)
            self._publish(rows, batch, "removal", dict.fromkeys(batch))
            collection.delete(batch)

    def write_uses(self, row_ids: Sequence[str]) -> None:
        uses = self._cache.uses.copy()
        for batch in self._batches([row_id for row_id in row_ids if row_id in uses]):
            rows = {
                id: {
                    "uses": row.get("uses", 0) + uses[id].times,
                    "used": microseconds(uses[id].last),
                }
                for id, row in self._collection.get(batch).items()
            }
            # An update, so that it cannot bring back a row that has just been erased.
            self._publish(rows, list(rows), "write", {}, create=False)
            for id in batch:
                self._cache.owe_use(id, -uses[id].times, uses[id].last)

    def reset(self, owner_keys: Sequence[str]) -> None:
        """Make every cache, here and in other processes, read these owners again."""
        for batch in self._batches(owner_keys):
            self._publish({}, batch, "reset", {})

    def _batches(self, row_ids: Sequence[str]) -> Iterator[list[str]]:
        # Each row may bring its owner's counter into the batch.
        return batches(row_ids, self._collection.batch_size // 2)

    def _publish(
        self,
        rows: Rows,
        touched: Sequence[str],
        change: Change,
        entries: Mapping[str, Entry | None],
        *,
        create: bool = True,
    ) -> None:
        """Write rows in one batch with the counters of the owners of the `touched` rows.

        `entries` is what the rows then hold, for this process's cache.
        """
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
        by_owner: defaultdict[str, dict[str, Entry | None]] = defaultdict(dict)
        for row_id, entry in entries.items():
            self._cache.uses.pop(row_id, None)
            by_owner[owner_key_of(row_id)][row_id] = entry
        for key, old in before.items():
            after = None if change == "reset" else old | {name: counts[key]}
            self._cache.note_write(key, old, after, by_owner[key])
            if after and len(old) > counters.MAX_WRITERS:
                self._thin(key, old)

    def _thin(self, key: str, writers: Counters) -> None:
        """Clear earlier writers out of an owner's counters."""
        # Before, for caches that never saw those writers; after, for writes made meanwhile.
        self.reset([key])
        self._collection.delete([counters.row_id(key, w) for w in writers if w != self._name])
        self.reset([key])

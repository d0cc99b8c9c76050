"""Reading and changing memories, within one turn at the store."""

import json
import secrets
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from langmem_tools.domain.entry import Entry, Owner
from langmem_tools.errors import StoreError
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import heads
from langmem_tools.storage.backend import Row, Rows, batches
from langmem_tools.storage.codec import ROW_FIELDS, Payload, memory_id_of, microseconds, shelf_of
from langmem_tools.storage.heads import Change, Counts

if TYPE_CHECKING:
    from langmem_tools.storage.store import Store


class Version(NamedTuple):
    """An earlier version of a memory."""

    row_id: str
    number: int
    record: MemoryRecord


class Session:
    """Changes are staged, which shows them on the shelves at once, and then committed."""

    def __init__(
        self, store: "Store", lock: Callable[[], None], on_refresh: Callable[[], None]
    ) -> None:
        self._store = store
        self._backend = store.backend
        self._cache = store.cache
        self._take_lock = lock
        self._on_refresh = on_refresh
        self._staged: dict[str, Row] = {}
        self._new_ids: dict[str, str] = {}
        self._crowded: set[str] = set()
        self.is_locked = False

    @property
    def has_unwritten_changes(self) -> bool:
        return bool(self._staged)

    def lock(self) -> None:
        if not self.is_locked:
            self._take_lock()
            self.is_locked = True

    def digest(self, *parts: object) -> str:
        """A stable key for JSON values, from which they cannot be read."""
        return self._store.codec.cipher.digest(*parts)

    def shelves(self, owners: Sequence[Owner]) -> list[MemoryTable]:
        """The owners' memories as they are now, expired ones included."""
        keys = [self._store.codec.shelf_key(owner) for owner in owners]
        self._store.refresh(keys, self.lock)
        self._on_refresh()
        return [self._cache.shelf(key) for key in keys]

    def versions(self, owner: Owner, ids: Sequence[str]) -> list[Version]:
        """The earlier versions of these memories, oldest first."""
        self.lock()
        codec = self._store.codec
        rows = self._backend.find("parent", [codec.row_id(owner, id) for id in ids])
        payloads = ((row_id, codec.payload(row_id, row)) for row_id, row in rows)
        found = [Version(row_id, payload.version, payload.record) for row_id, payload in payloads]
        return sorted(found, key=lambda version: (version.number, version.record.updated_at))

    def written_by(self, tenant: str, user: str) -> Iterator[tuple[str, Payload | None]]:
        """Each row that holds the user's text; the payload only if it is a readable memory."""
        self.lock()
        codec = self._store.codec
        for row_id, row in self._backend.find("author", [codec.author_key(tenant, user)]):
            try:
                yield row_id, None if "parent" in row else codec.payload(row_id, row)
            except StoreError:
                # Damage must not keep a row from being erased.
                yield row_id, None

    def expired(self, now: datetime) -> list[str]:
        self.lock()
        return self._backend.find_ids_up_to("expires", microseconds(now))

    def ledger(self, key: str) -> list[Any]:
        """The JSON values that were appended to a ledger, in order."""
        self.lock()
        cipher = self._store.codec.cipher
        rows = sorted(self._backend.find("ledger", [key]), key=lambda item: item[1]["position"])
        return [
            value for id, row in rows for value in json.loads(cipher.open_text(row["text"], id))
        ]

    def permit(self, tenant: str, user: str, *, issue: bool = False) -> str | None:
        """A random token that work which will write for a user later must still find here."""
        self.lock()
        row_id = self._permit_id(tenant, user)
        if issue and not self._backend.get([row_id]):
            self._backend.create(row_id, {"permit": secrets.token_hex(8)})
        return self._backend.get([row_id]).get(row_id, {}).get("permit")

    def revoke_permit(self, tenant: str, user: str) -> None:
        """Keep all that is pending for a user, in any process, from being written."""
        if self.permit(tenant, user):
            self._backend.delete([self._permit_id(tenant, user)])

    def row_id(self, owner: Owner, id: str) -> str:
        return self._store.codec.row_id(owner, id)

    def id_for_new(self, owner: Owner, id: str, *contents: object) -> str:
        """`id`, unless a failed write of the same contents may still arrive under another."""
        if self._backend.has_lock:
            return id
        key = self.digest(owner, contents)
        self._new_ids[key] = self._store.unconfirmed_ids.get(key, id)
        return self._new_ids[key]

    def stage(self, entry: Entry) -> None:
        """Add or overwrite a memory. Its owner's shelf must have been read in this session."""
        row_id, row = self._store.codec.memory_row(entry)
        self._stage(row_id, row)
        self._cache.uses.pop(row_id, None)
        self._cache.shelf(shelf_of(row_id)).put([entry])

    def stage_version(self, owner: Owner, record: MemoryRecord, number: int) -> None:
        """Keep an earlier version. Stage it before the memory that takes its place."""
        self._stage(*self._store.codec.version_row(owner, record, number))

    def stage_ledger(self, key: str, position: int, values: list[Any]) -> None:
        """Append values to a ledger that so far has `position` of them."""
        row_id = f"ledger-{key}-{self.digest(position, values)[:8]}"
        text = self._store.codec.cipher.seal_text(json.dumps(values), row_id)
        self._stage(row_id, {"ledger": key, "position": position, "text": text})

    def commit(self) -> None:
        """Write what is staged, in order. Up to 100 rows are written all or nothing."""
        unconfirmed = self._store.unconfirmed_ids
        unconfirmed.update(self._new_ids)
        for batch in self._batches(list(self._staged)):
            rows = {row_id: self._staged[row_id] for row_id in batch}
            self._publish(rows, [id for id in batch if "shelf" in rows[id]])
        self._staged.clear()
        while self._new_ids:
            del unconfirmed[self._new_ids.popitem()[0]]

    def owe_scrub(self, *, deferred: bool) -> None:
        """Call before overwriting or erasing what must not stay in the files."""
        self._backend.owe_scrub(deferred=deferred)

    def scrub(self) -> None:
        self.lock()
        self._backend.scrub()

    def erase(self, row_ids: Sequence[str]) -> None:
        """Delete rows of memories, with their history, and rows of single versions."""
        # History goes first: after a crash, a memory that remains can still be erased again.
        self._backend.delete([row_id for row_id, _ in self._backend.find("parent", row_ids)])
        for batch in self._batches(row_ids):
            # Other caches learn of the removal from the heads. Without a lock they could look
            # between the two steps, so there the first also empties the rows; `expires` lets
            # the next sweep finish the job if this client dies.
            blank = dict.fromkeys(ROW_FIELDS) | {"expires": 0}
            rows = {} if self._backend.has_lock else dict.fromkeys(batch, blank)
            self._publish(rows, batch, "removal")
            self._backend.delete(batch)
            for row_id in batch:
                self._cache.uses.pop(row_id, None)
                if self._cache.is_current(key := shelf_of(row_id)):
                    self._cache.shelf(key).remove(memory_id_of(row_id))

    def write_uses(self) -> None:
        uses = self._cache.uses
        for batch in self._batches(list(uses)):
            rows = {
                id: {
                    "uses": row.get("uses", 0) + uses[id].times,
                    "used": microseconds(uses[id].last),
                }
                for id, row in self._backend.get(batch).items()
            }
            # An update, so that it cannot bring back a row that has just been erased.
            self._publish(rows, list(rows), create=False)
            for row_id in batch:
                del uses[row_id]

    def _permit_id(self, tenant: str, user: str) -> str:
        return f"permit-{self.digest('permit', tenant, user)}"

    def reset(self, shelves: Sequence[str]) -> None:
        """Make every cache, here and in other processes, read these shelves again."""
        for batch in self._batches(shelves):
            self._publish({}, batch, "reset")

    def thin_heads(self) -> None:
        """Clear earlier writers out of the crowded heads that this session wrote to."""
        crowded, writer = self._crowded.copy(), self._store.writer
        for key, head in self._cache.heads(crowded).items():
            # Before, for caches that never saw those writers; after, for writes made meanwhile.
            self.reset([key])
            self._backend.delete([heads.row_id(key, other) for other in head if other != writer])
            self.reset([key])

    def _stage(self, row_id: str, row: Row) -> None:
        self._backend.check(row)
        # Moved to the end, so that a memory is never written before its earlier versions.
        self._staged.pop(row_id, None)
        self._staged[row_id] = row

    def _batches(self, row_ids: Sequence[str]) -> Iterator[list[str]]:
        # Each row may bring its shelf's head into the batch.
        return batches(row_ids, self._backend.batch_size // 2)

    def _publish(
        self, rows: Rows, touched: Sequence[str], change: Change = "write", *, create: bool = True
    ) -> None:
        """Write rows in one batch with the heads of the shelves that `touched` rows are on."""
        writer = self._store.writer
        before = self._cache.heads(set(map(shelf_of, touched)))
        counts = {key: head.get(writer, Counts()).after(change) for key, head in before.items()}
        batch = {**rows, **heads.rows(writer, counts)}
        for id in touched if change == "write" else ():
            key = shelf_of(id)
            batch[id] = rows[id] | {"stamp": heads.stamp(key, writer, counts[key].write)}
        if not batch:
            return
        if create:
            self._backend.put(batch)
        else:
            if missing := {key: Counts() for key, head in before.items() if writer not in head}:
                self._backend.put(heads.rows(writer, missing))
            self._backend.update(batch)
        for key, own in counts.items():
            self._cache.note_own_write(key, writer, own)
        self._crowded |= {key for key, head in before.items() if len(head) > heads.MAX_WRITERS}

"""The owners that this process has read, and the writes that keep every process's copy in step.

Each writer counts its writes to an owner, in a counter row of its own. It stamps the rows of a
write with the new count, and changes rows and counter in one atomic batch. A cache that compares
an owner's counters with those that it saw last therefore knows which stamps to fetch, with no clock
and no lock.
"""

import logging
import math
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from langmem_tools.domain.entry import Entry
from langmem_tools.errors import ConfigurationError, InvalidInputError, StoreError
from langmem_tools.storage.chroma.backend import DOCUMENT, Backend, Row, Rows, batches
from langmem_tools.storage.chroma.rows import (
    INDEX_FIELDS,
    OWNER,
    PARENT,
    ROW_FIELDS,
    ChromaCodec,
    microseconds,
)
from langmem_tools.storage.codec import Cipher, DamagedError, memory_id_of, owner_key_of
from langmem_tools.storage.index import CachedOwner, OwnerCache, OwnerIndex
from langmem_tools.storage.manifest import MANIFEST_ID, Manifest
from langmem_tools.storage.protocol import StaleReadError

logger = logging.getLogger("langmem_tools")

# Every engine on a server is a new writer. Past this many, an owner's earlier counters are removed.
MAX_WRITERS = 32
# Past this many missed writes, reading the whole owner again is no slower.
_MAX_STAMPS = 2000
# The processes on a folder write under one lock, so they all count as this writer.
_LOCAL_WRITER = "local"
# The field that says which owner a counter belongs to.
_COUNTED_OWNER = "head"
# Access counts are written by the first search this many seconds later, or on closing.
_USES_DELAY = 10.0

# A "reset" tells every cache to read the whole owner again.
_WriteKind = Literal["write", "removal", "reset"]


class WriteCounter(NamedTuple):
    """The numbers of a writer's latest write, and of its latest that was a removal or a reset."""

    write: int = 0
    removal: int = 0
    reset: int = 0

    def after(self, kind: _WriteKind) -> "WriteCounter":
        return self._replace(**{"write": self.write + 1, kind: self.write + 1})


# One owner's counters, by writer.
Counters = dict[str, WriteCounter]


class _PendingUse(NamedTuple):
    """Accesses to a memory that are not yet written."""

    times: int
    last: datetime


@dataclass
class _ChromaOwner(CachedOwner):
    # The writes that the index has taken in. None until it is loaded.
    counters: Counters | None = None
    # How many of this process's own writes could not be put into the index.
    skipped_writes: int = 0
    # The backend's revision and `skipped_writes`, from just before the counters were last read.
    checked_at: tuple[str | None, int] | None = None

    def is_current(self, revision: str | None) -> bool:
        return revision is not None and self.checked_at == (revision, self.skipped_writes)


class ChromaCache:
    """Safe to use from any thread. Loading an owner holds up only those who want that owner."""

    # Both are set by the first engine to open the collection, and replaced when it is re-embedded.
    manifest: Manifest
    codec: ChromaCodec

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._owners = OwnerCache(_ChromaOwner)
        self._manifest_read_at: str | None = None
        self._uses_lock = threading.RLock()
        # By row id.
        self.pending_uses: dict[str, _PendingUse] = {}

    def start(self, manifest: Manifest, cipher: Cipher) -> None:
        if not hasattr(self, "manifest"):
            self.codec = ChromaCodec(cipher, manifest.embedding_field, is_indexed=False)
            self.manifest = manifest

    def follow_manifest(self, row: Row) -> None:
        """Take in the manifest's row as it was just read. Any process may have re-embedded."""
        manifest, is_indexed = Manifest.from_row(row), bool(row.get("indexed"))
        if manifest.salt != self.manifest.salt:
            raise StoreError("The store was replaced while it was open. Create a new MemoryEngine.")
        self._backend.dimension = row.get("dimension", 1)
        if manifest != self.manifest or is_indexed != self.codec.is_indexed:
            cipher = self.codec.cipher
            self.codec = ChromaCodec(cipher, manifest.embedding_field, is_indexed=is_indexed)
            self.manifest = manifest
            self.clear()

    def refresh_manifest(self) -> None:
        """Read the manifest again, if another process may have written since the last time."""
        revision = self._backend.revision()
        if revision is None or revision != self._manifest_read_at:
            self.follow_manifest(self._backend.get([MANIFEST_ID]).get(MANIFEST_ID, {}))
            self._manifest_read_at = revision

    def holds(self, key: str) -> bool:
        owner = self._owners.peek(key)
        return owner is not None and owner.counters is not None

    def indexes(self, keys: Sequence[str]) -> list[OwnerIndex]:
        """These owners as they are now."""
        # If the codec changes meanwhile, the store was re-embedded, and the read starts again.
        while True:
            codec = self.codec
            try:
                indexes = self._current_indexes(keys)
            except DamagedError:
                self.refresh_manifest()
                if codec is self.codec:
                    raise
            if codec is self.codec:
                return indexes

    def fetch(self, row_ids: Iterable[str]) -> list[Entry]:
        """Entries by their row ids, without loading their owners."""
        # The manifest comes in the same call, so that the codec is the one for these rows.
        rows = self._backend.get([*row_ids, MANIFEST_ID])
        self.follow_manifest(rows.pop(MANIFEST_ID, {}))
        return self.decode(rows.items())

    def decode(self, rows: Iterable[tuple[str, Row]]) -> list[Entry]:
        """The entries among these rows, with the accesses that are not yet written."""
        codec = self.codec
        entries = {row_id: codec.entry(row_id, row) for row_id, row in rows if OWNER in row}
        for row_id, use in self.pending_uses.copy().items():
            if row_id in entries:
                entries[row_id] = entries[row_id].used(use.times, use.last)
        return list(entries.values())

    def counters(self, keys: set[str]) -> dict[str, Counters]:
        """The owners' counters, for a writer that keeps others out."""
        revision, known = self._backend.revision(), {}
        for key in keys:
            if (owner := self._owners.peek(key)) and owner.is_current(revision):
                known[key] = owner.counters or {}
        if unknown := list(keys - known.keys()):
            known |= self._read_counters(unknown)
        return known

    def note_write(
        self, key: str, before: Counters, after: Counters | None, rows: dict[str, Entry | None]
    ) -> None:
        """Put this process's write in an owner's index, or else leave it for the next read.

        `rows` has None for a row that was removed, and `after` is None for a reset.
        """
        if (owner := self._owners.peek(key)) is None:
            return
        # A writer must not wait for a thread that is loading the owner.
        if after is not None and owner.lock.acquire(blocking=False):
            try:
                if owner.counters == before:
                    owner.index.put(entry for entry in rows.values() if entry)
                    for row_id, entry in rows.items():
                        if entry is None:
                            owner.index.remove(memory_id_of(row_id))
                    owner.counters = after
                    self._owners.trim(key, owner)
                    return
            finally:
                owner.lock.release()
        owner.skipped_writes += 1

    def note_use(self, row_id: str, now: datetime) -> None:
        with self._uses_lock:
            earlier = self.pending_uses.get(row_id)
            self.pending_uses[row_id] = _PendingUse(1 + (earlier.times if earlier else 0), now)
            if owner := self._owners.peek(owner_key_of(row_id)):
                owner.index.note_use(memory_id_of(row_id), 1, now)

    def note_uses_written(self, row_id: str, times: int) -> None:
        with self._uses_lock:
            pending = self.pending_uses.pop(row_id, None)
            if pending and pending.times > times:
                self.pending_uses[row_id] = pending._replace(times=pending.times - times)

    def clear(self) -> None:
        self._owners.clear()
        self._manifest_read_at = None

    def _current_indexes(self, keys: Sequence[str]) -> list[OwnerIndex]:
        revision = self._backend.revision()
        owners = {key: self._owners.use(key) for key in keys}
        stale = {key: owner for key, owner in owners.items() if not owner.is_current(revision)}
        before = {key: (owner.counters, owner.skipped_writes) for key, owner in stale.items()}
        latest = self._read_counters(list(stale)) if stale else {}
        for key, owner in stale.items():
            counters_before, skipped_before = before[key]
            with owner.lock:
                counters = latest[key]
                if owner.counters not in (counters_before, counters):
                    # Another thread has been here, and may have got further than we have read.
                    counters = self._read_counters([key])[key]
                self._catch_up(key, owner, counters)
                owner.checked_at = (revision, skipped_before)
        return [owners[key].index for key in keys]

    def _catch_up(self, key: str, owner: _ChromaOwner, latest: Counters) -> None:
        # A row can get a new stamp while we look for its old one, so we look again.
        for _ in range(3):
            if owner.counters == latest:
                return
            self._read_changes(key, owner, latest)
            owner.counters = latest
            self._owners.trim(key, owner)
            if latest:
                latest = self._read_counters([key])[key]

    def _read_changes(self, key: str, owner: _ChromaOwner, latest: Counters) -> None:
        missed = _missed_writes(key, owner.counters, latest) if owner.counters else None
        if missed is None:
            # An owner without counters has never been written to.
            rows = self._backend.find(OWNER, [key]) if latest else ()
            owner.index = OwnerIndex(self.decode(rows))
            return
        owner.index.put(self.decode(self._backend.find("stamp", missed.stamps)))
        if missed.has_removals:
            self._drop_removed(key, owner.index)

    def _drop_removed(self, key: str, index: OwnerIndex) -> None:
        stored = {memory_id_of(id): id for id in self._backend.find_ids(OWNER, key)}
        for id in index.slots.keys() - stored.keys():
            index.remove(id)
        # On a server, a delete between two pages of an earlier read shifts a row out of sight.
        overlooked = [stored[id] for id in stored.keys() - index.slots.keys()]
        index.put(self.decode(self._backend.get(overlooked).items()))

    def _read_counters(self, keys: Sequence[str]) -> dict[str, Counters]:
        """The owners' counters. The manifest comes in the same call."""
        if self._backend.is_remote:
            rows = dict(self._backend.find(_COUNTED_OWNER, [MANIFEST_ID, *keys]))
        else:
            ids = [_counter_id(key, _LOCAL_WRITER) for key in keys]
            rows = self._backend.get([MANIFEST_ID, *ids])
        self.follow_manifest(rows.pop(MANIFEST_ID, {}))
        counters: dict[str, Counters] = {key: {} for key in keys}
        for id, row in rows.items():
            writer = id.rpartition("-")[2]
            counters[row[_COUNTED_OWNER]][writer] = WriteCounter(*map(int, row["counts"].split()))
        return counters


class ChromaWriter:
    """Writes rows together with their owners' counters, and tells this process's cache.

    `put`, `erase` and `reset` are called within `locked`.
    """

    def __init__(self, backend: Backend, cache: ChromaCache) -> None:
        self._backend, self._cache = backend, cache
        self._name = self._new_name()
        self._uses_due_at = math.inf

    @contextmanager
    def locked(self, timeout: float | None, keys: Iterable[str] | None = None) -> Iterator[None]:
        """Keep other writers out; on a server, only from any owners and ledgers named."""
        with self._backend.exclusive(self._backend.timeout if timeout is None else timeout, keys):
            try:
                yield
            except (StaleReadError, InvalidInputError, ConfigurationError):
                raise
            except BaseException:
                # The cache may have missed a write. One that timed out may even still arrive, so
                # its count must never be used again.
                self._cache.clear()
                self._name = self._new_name()
                raise

    def put(self, rows: Rows, entries: Mapping[str, Entry]) -> None:
        """Write rows in order, at least 100 at a time. `entries` has those that are entries."""
        for batch in self._batches(list(rows)):
            written = {row_id: entries[row_id] for row_id in batch if row_id in entries}
            self._write("write", {row_id: rows[row_id] for row_id in batch}, list(written), written)

    def erase(self, row_ids: Sequence[str]) -> None:
        """Delete rows of entries, with their history, and rows of single versions."""
        backend = self._backend
        # History goes first: after a crash, a memory that remains can still be erased again.
        backend.delete([row_id for row_id, _ in backend.find(PARENT, row_ids)])
        # A delete cannot share a batch with the counters, so the rows are first emptied in one
        # that does. If a crash leaves an empty row, `expires` has it purged.
        empty: Row = {**dict.fromkeys(ROW_FIELDS), "expires": 0}
        if backend.is_remote:
            empty |= {**dict.fromkeys(INDEX_FIELDS), DOCUMENT: ""}
        for batch in self._batches(row_ids):
            self._write("removal", dict.fromkeys(batch, empty), batch, dict.fromkeys(batch))
            backend.delete(batch)

    def reset(self, owner_keys: Sequence[str]) -> None:
        """Make every cache, here and in other processes, read these owners again."""
        for batch in self._batches(owner_keys):
            self._write("reset", {}, batch, {})

    def note_uses(self, row_ids: Sequence[str], now: datetime) -> None:
        for row_id in row_ids:
            self._cache.note_use(row_id, now)
        self._uses_due_at = min(self._uses_due_at, time.monotonic() + _USES_DELAY)

    def write_uses_if_due(self) -> None:
        if time.monotonic() >= self._uses_due_at:
            self.write_uses(timeout=0)

    def write_uses(self, timeout: float | None) -> None:
        """Write the access counts gathered so far. They are not worth failing a call for."""
        self._uses_due_at = math.inf
        row_ids = list(self._cache.pending_uses.copy())
        if not row_ids or self._backend.is_inherited:
            return
        try:
            with self.locked(timeout, map(owner_key_of, row_ids)):
                for batch in self._batches(row_ids):
                    self._add_uses(batch)
        except StoreError as error:
            self._uses_due_at = time.monotonic() + _USES_DELAY
            logger.info("Access counts were not written: %s", error)

    def _add_uses(self, row_ids: Sequence[str]) -> None:
        pending = self._cache.pending_uses.copy()
        uses = {id: pending[id] for id in row_ids if id in pending}
        rows = {
            id: {"uses": row.get("uses", 0) + uses[id].times, "used": microseconds(uses[id].last)}
            for id, row in self._backend.get(list(uses)).items()
        }
        self._write("write", rows, list(rows), {}, only_counts=True)
        for id, use in uses.items():
            self._cache.note_uses_written(id, use.times)

    def _write(
        self,
        kind: _WriteKind,
        rows: Rows,
        counted: Sequence[str],
        entries: Mapping[str, Entry | None],
        *,
        only_counts: bool = False,
    ) -> None:
        """Write rows in one batch with the counters of the owners of the `counted` row ids.

        `entries` is what the rows then hold, for this process's cache.
        """
        name = self._name
        before = self._cache.counters(set(map(owner_key_of, counted)))
        own = {key: old.get(name, WriteCounter()).after(kind) for key, old in before.items()}
        batch = {**rows, **_counter_rows(name, own)}
        if kind == "write":
            for id in counted:
                key = owner_key_of(id)
                batch[id] = rows[id] | {"stamp": _stamp(key, name, own[key].write)}
        if not batch:
            return

        if only_counts:
            # An update cannot bring back a row that has just been erased, but neither can it
            # create a counter.
            if new := {key: WriteCounter() for key, old in before.items() if name not in old}:
                self._backend.put(_counter_rows(name, new))
            self._backend.update_counts(batch)
        else:
            self._backend.put(batch)

        by_owner: defaultdict[str, dict[str, Entry | None]] = defaultdict(dict)
        for row_id, entry in entries.items():
            # An entry is written with its access count.
            self._cache.pending_uses.pop(row_id, None)
            by_owner[owner_key_of(row_id)][row_id] = entry
        for key, old in before.items():
            after = None if kind == "reset" else old | {name: own[key]}
            self._cache.note_write(key, old, after, by_owner[key])
            if after and len(old) > MAX_WRITERS:
                self._remove_counters(key, old.keys() - {name})

    def _remove_counters(self, key: str, writers: Iterable[str]) -> None:
        # A cache that never saw these writers could no longer learn of their writes, hence the
        # first reset. The second covers what they write meanwhile.
        self.reset([key])
        self._backend.delete([_counter_id(key, writer) for writer in writers])
        self.reset([key])

    def _batches(self, row_ids: Sequence[str]) -> Iterator[list[str]]:
        # Each row may bring its owner's counter into the batch.
        return batches(row_ids, self._backend.batch_size // 2)

    def _new_name(self) -> str:
        return secrets.token_hex(6) if self._backend.is_remote else _LOCAL_WRITER


class _MissedWrites(NamedTuple):
    stamps: list[str]
    has_removals: bool


def _missed_writes(key: str, seen: Counters, latest: Counters) -> _MissedWrites | None:
    """What was written to an owner between two readings; None if it must be read whole."""
    if seen.keys() - latest.keys():
        return None
    stamps: list[str] = []
    has_removals = False
    for writer, counter in latest.items():
        known = seen.get(writer, WriteCounter()).write
        if counter.reset > known or not 0 <= counter.write - known <= _MAX_STAMPS - len(stamps):
            return None
        stamps += [_stamp(key, writer, write) for write in range(known + 1, counter.write + 1)]
        has_removals |= counter.removal > known
    return _MissedWrites(stamps, has_removals)


def _stamp(key: str, writer: str, write: int) -> str:
    return f"{key}.{writer}.{write}"


def _counter_id(key: str, writer: str) -> str:
    return f"{_COUNTED_OWNER}-{key}-{writer}"


def _counter_rows(writer: str, counters: Mapping[str, WriteCounter]) -> dict[str, Row]:
    """A writer's counters as rows, given by owner."""
    return {
        _counter_id(key, writer): {_COUNTED_OWNER: key, "counts": " ".join(map(str, counter))}
        for key, counter in counters.items()
    }

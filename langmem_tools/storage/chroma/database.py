"""What the engines on one collection share in a process: its manifest, cache and writer."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from langmem_tools.errors import ConfigurationError, InvalidInputError, StoreError
from langmem_tools.storage.changes import StaleReadError
from langmem_tools.storage.chroma import counters, forks
from langmem_tools.storage.chroma.cache import Cache
from langmem_tools.storage.chroma.collection import Collection, Row
from langmem_tools.storage.chroma.rows import Codec, owner_key_of
from langmem_tools.storage.chroma.writer import Writer
from langmem_tools.storage.manifest import MANIFEST_ID, Manifest
from langmem_tools.storage.owner_index import OwnerIndex
from langmem_tools.storage.payload import DamagedError
from langmem_tools.storage.protocol import StoreOptions

logger = logging.getLogger("langmem_tools")

# Access counts are written behind: by the first call this many seconds later, or on closing.
_USES_DELAY = 10.0
# A scrub waits for a pause this long between erasures, but only so many times.
_GATHER_SECONDS, _GATHER_ROUNDS = 0.01, 50

_open_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database:
    manifest: Manifest
    codec: Codec

    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        self.cache = Cache(collection)
        self.writer = Writer(collection, self.cache)
        self._pid = os.getpid()
        self._holders, self._holders_lock = 1, threading.RLock()
        self._uses_due = math.inf
        _open_databases.add(self)

    def unlock(self, options: StoreOptions) -> None:
        """Check the key against the manifest, first writing one if the store is new."""
        row = self.collection.get([MANIFEST_ID]).get(MANIFEST_ID)
        if row is None and (new := Manifest.first(options)):
            if self.collection.is_remote and new.key_check is None:
                self.collection.dimension = len(new.signature.probe)
            with self.locked(options.timeout):
                self.collection.create(MANIFEST_ID, self.manifest_row(new))
            # Read back, because another process may have been first.
            row = self.collection.get([MANIFEST_ID]).get(MANIFEST_ID)
        manifest = Manifest.from_row(row or {})
        cipher = manifest.unlock(options.key)
        if not hasattr(self, "manifest"):
            self.codec, self.manifest = Codec(cipher, manifest.embedding_field), manifest
        self.adopt(row or {})

    def refuse_if_forked(self) -> None:
        forks.refuse_if_inherited(self._pid)

    def manifest_row(self, manifest: Manifest) -> Row:
        """The row for a collection whose entries, if it has any, are ready for this manifest."""
        dimension = self.collection.dimension
        if dimension == 1:
            return manifest.to_row()
        fits = manifest.key_check is None and len(manifest.signature.probe) == dimension
        return manifest.to_row() | {"dimension": dimension, "indexed": int(fits)}

    def adopt(self, row: Row) -> None:
        """Follow the manifest's row, which `reembed` changes in any process."""
        manifest, is_indexed = Manifest.from_row(row), bool(row.get("indexed"))
        if manifest.salt != self.manifest.salt:
            raise StoreError("The store was replaced while it was open. Create a new MemoryEngine.")
        self.collection.dimension = row.get("dimension", 1)
        if manifest != self.manifest or is_indexed != self.codec.is_indexed:
            self.codec = Codec(self.codec.cipher, manifest.embedding_field, is_indexed=is_indexed)
            self.manifest = manifest
            self.cache.clear()

    def get(self, row_ids: Sequence[str] = ()) -> dict[str, Row]:
        """Rows by id, and with them the manifest, so that the codec is the one for them."""
        self.refuse_if_forked()
        rows = self.collection.get([*row_ids, MANIFEST_ID])
        self.adopt(rows.pop(MANIFEST_ID, {}))
        return rows

    def indexes(self, keys: Sequence[str]) -> list[OwnerIndex]:
        self.refuse_if_forked()
        while True:
            codec = self.codec
            try:
                indexes = self.cache.indexes(keys, self._read_counters)
            except DamagedError:
                # It may only be that the store has switched embedders in mid-read.
                self.get()
                if codec is self.codec:
                    raise
            if codec is self.codec:
                return indexes

    @contextmanager
    def locked(self, timeout: float | None, keys: Iterable[str] = ()) -> Iterator[None]:
        """Keep other writers out; on a server, only from these owners and ledgers."""
        self.refuse_if_forked()
        with self.collection.exclusive(
            self.collection.timeout if timeout is None else timeout, keys
        ):
            try:
                yield
            except (StaleReadError, InvalidInputError, ConfigurationError):
                raise
            except BaseException:
                # The cache may have missed a write. One that timed out may even still arrive, so
                # its count must never be used again.
                self.cache.clear()
                self.writer = Writer(self.collection, self.cache)
                raise

    def scrub(self, timeout: float | None) -> None:
        """Scrub what is owed. Erasures that are waiting for the lock go first, and share it."""
        seen = self.collection.unscrubbed()
        for rounds_left in reversed(range(_GATHER_ROUNDS) if seen else ()):
            time.sleep(_GATHER_SECONDS)
            with self.locked(timeout):
                if (owed := self.collection.unscrubbed()) and (owed <= seen or not rounds_left):
                    self.collection.scrub()
                if owed <= seen:
                    return
                seen = owed

    def note_uses(self, row_ids: Sequence[str], now: datetime) -> None:
        for row_id in row_ids:
            self.cache.note_use(row_id, 1, now)
        self._uses_due = min(self._uses_due, time.monotonic() + _USES_DELAY)

    def write_due_uses(self) -> None:
        if time.monotonic() >= self._uses_due:
            self.write_uses(timeout=0)

    def write_uses(self, timeout: float | None) -> None:
        """Write the access counts gathered so far. They are not worth failing a call for."""
        self._uses_due, row_ids = math.inf, list(self.cache.uses.copy())
        if row_ids and self._pid == os.getpid():
            try:
                with self.locked(timeout, map(owner_key_of, row_ids)):
                    self.writer.write_uses(row_ids)
            except StoreError as error:
                self._uses_due = time.monotonic() + _USES_DELAY
                logger.info("Access counts were not written: %s", error)

    def retain(self) -> bool:
        """Count one more holder, unless the last has already let go."""
        with self._holders_lock:
            if self._holders:
                self._holders += 1
            return bool(self._holders)

    def release(self, timeout: float | None) -> None:
        if self._pid != os.getpid():
            return
        self.write_uses(timeout)
        with self._holders_lock:
            self._holders -= 1
            if not self._holders:
                self.cache.clear()
                self.cache.uses.clear()
                self.collection.close()

    def __del__(self) -> None:
        # No waiting: garbage collection can strike in a thread that holds the folder's lock.
        if not self.collection.is_remote:
            self.write_uses(timeout=0)

    def _read_counters(self, keys: list[str]) -> tuple[dict[str, counters.Counters], Codec]:
        manifest, latest = counters.read(self.collection, keys)
        self.adopt(manifest)
        return latest, self.codec


@atexit.register
def _write_all_uses() -> None:
    for database in list(_open_databases):
        database.write_uses(timeout=5)

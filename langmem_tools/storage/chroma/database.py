"""What the engines on one collection share in a process: its lock, manifest and cache."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from langmem_tools.errors import ConfigurationError, InvalidInputError, StoreError
from langmem_tools.storage.changes import StaleReadError
from langmem_tools.storage.chroma import counters, forks
from langmem_tools.storage.chroma.cache import Cache
from langmem_tools.storage.chroma.collection import BusyError, Collection
from langmem_tools.storage.chroma.rows import Codec
from langmem_tools.storage.chroma.writer import Writer
from langmem_tools.storage.manifest import MANIFEST_ID, Manifest
from langmem_tools.storage.owner_index import OwnerIndex
from langmem_tools.storage.protocol import StoreOptions

logger = logging.getLogger("langmem_tools")

# Access counts are written behind: by the first call this many seconds later, or on closing.
_USES_DELAY = 10.0

_open_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()


class Database:
    manifest: Manifest
    codec: Codec

    def __init__(self, collection: Collection) -> None:
        self.collection = collection
        self.cache = Cache(collection)
        self.writer = Writer(collection, self.cache)
        self._pid = os.getpid()
        self._mutex = threading.RLock()
        self._holders = 1
        # The collection's revision when this process last let go of it.
        self._revision: bytes | None = None
        # While one of our threads keeps all other writers out, the cache stays true.
        self._is_held = False
        self._manifest_is_current = False
        self._was_interrupted = False
        self._uses_due = math.inf
        _open_databases.add(self)

    def unlock(self, options: StoreOptions) -> None:
        """Check the key against the manifest, first writing one if the store is new."""
        with self.locked(options.timeout):
            row = self.collection.get([MANIFEST_ID]).get(MANIFEST_ID)
            if row is None and (new := Manifest.first(options)):
                self.collection.create(MANIFEST_ID, new.to_row())
                # Read back, because another client of a server may have been first.
                row = self.collection.get([MANIFEST_ID]).get(MANIFEST_ID)
            manifest = Manifest.from_row(row or {})
            cipher = manifest.unlock(options.key)
            if not hasattr(self, "manifest"):
                self.manifest, self.codec = manifest, Codec(cipher, manifest.embedding_field)
            self.adopt(manifest)

    @contextmanager
    def locked(self, timeout: float | None) -> Iterator[None]:
        """Keep out this process's other threads and, where the collection can, other processes."""
        forks.refuse_if_inherited(self._pid)
        timeout = self.collection.default_timeout if timeout is None else timeout
        if not self._mutex.acquire(timeout=timeout):
            raise BusyError(
                f"Another thread has held the store's lock for {timeout:g} s. "
                "Try again, or raise `timeout`."
            )
        try:
            with self.collection.exclusive(timeout):
                self._begin()
                try:
                    yield
                except (StaleReadError, InvalidInputError, ConfigurationError):
                    self._end()
                    raise
                else:
                    self.writer.thin_counters()
                    self._end()
                finally:
                    self._is_held = False
        finally:
            self._mutex.release()

    def cached(self, keys: Sequence[str]) -> list[OwnerIndex] | None:
        """These owners' indexes, if they are known to be current. It waits for no lock."""
        forks.refuse_if_inherited(self._pid)
        if time.monotonic() >= self._uses_due:
            self.write_uses(timeout=0)
        is_unchanged = self._revision is not None and self._revision == self.collection.revision()
        return self.cache.current(keys) if is_unchanged or self._is_held else None

    def refresh(self, keys: Sequence[str]) -> list[OwnerIndex]:
        """Bring the manifest and these owners up to date. The caller holds the lock."""
        stale = [key for key in keys if not self.cache.is_current(key)]
        if stale or not self._manifest_is_current:
            manifest, latest = counters.read(self.collection, stale)
            self.adopt(Manifest.from_row(manifest))
            self.cache.refresh(latest, self.codec)
        return [self.cache.index(key) for key in keys]

    def adopt(self, manifest: Manifest) -> None:
        if manifest.salt != self.manifest.salt:
            raise StoreError("The store was replaced while it was open. Create a new MemoryEngine.")
        if manifest != self.manifest:
            self.cache.clear()
            self.codec = Codec(self.codec.cipher, manifest.embedding_field)
            self.manifest = manifest
        self._manifest_is_current = True

    def note_uses(self, row_ids: Sequence[str], now: datetime) -> None:
        for row_id in row_ids:
            self.cache.note_use(row_id, 1, now)
        self._uses_due = min(self._uses_due, time.monotonic() + _USES_DELAY)

    def write_uses(self, timeout: float | None) -> None:
        """Write the access counts gathered so far. They are not worth failing a call for."""
        self._uses_due = math.inf
        if self.cache.uses and self._pid == os.getpid():
            try:
                with self.locked(timeout):
                    self.writer.write_uses()
            except StoreError as error:
                self._uses_due = time.monotonic() + _USES_DELAY
                logger.info("Access counts were not written: %s", error)

    def retain(self) -> bool:
        """Count one more holder, unless the last has already let go."""
        with self._mutex:
            if self._holders:
                self._holders += 1
            return bool(self._holders)

    def release(self, timeout: float | None) -> None:
        if self._pid != os.getpid():
            return
        self.write_uses(timeout)
        with self._mutex:
            self._holders -= 1
            if not self._holders:
                self.cache.clear()
                self.cache.uses.clear()
                self.collection.close()

    def __del__(self) -> None:
        # No waiting: garbage collection can strike in a thread that holds the folder's lock.
        if self.collection.has_lock:
            self.write_uses(timeout=0)

    def _begin(self) -> None:
        if self._was_interrupted:
            # The cache may have missed a write. One that timed out may even still arrive, so
            # its count must never be used again.
            self.cache.clear()
            self.writer = Writer(self.collection, self.cache)
        self.cache.tidy()
        if self._revision is None or self._revision != self.collection.revision():
            self.cache.doubt()
            self._manifest_is_current = False
        self._is_held = self.collection.has_lock
        self._was_interrupted, self._revision = True, None

    def _end(self) -> None:
        self._was_interrupted, self._revision = False, self.collection.revision()


@atexit.register
def _write_all_uses() -> None:
    for database in list(_open_databases):
        database.write_uses(timeout=5)

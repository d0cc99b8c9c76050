"""An open store: its locks, its cache, and the sessions in which it is used."""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime

from langmem_tools.domain.entry import Owner, Signature
from langmem_tools.errors import ConfigurationError, InvalidInputError, NotFoundError, StoreError
from langmem_tools.storage import forks, heads
from langmem_tools.storage.backend import Backend
from langmem_tools.storage.cache import Cache
from langmem_tools.storage.cipher import Key
from langmem_tools.storage.codec import Codec
from langmem_tools.storage.manifest import MANIFEST_ID, Manifest
from langmem_tools.storage.session import Session

logger = logging.getLogger("langmem_tools")

# Access counts are written behind: by the first call this many seconds later, or on closing.
_USES_DELAY = 10.0

_open_stores: "weakref.WeakSet[Store]" = weakref.WeakSet()


class Store:
    """Safe to share between threads, which take turns through `session`."""

    manifest: Manifest
    codec: Codec

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.cache = Cache(backend)
        self.writer = heads.new_writer(backend)
        # The ids of new memories in writes that failed, by a digest of their contents.
        self.unconfirmed_ids: dict[str, str] = {}
        self._pid = os.getpid()
        self._mutex = threading.RLock()
        self._holders = 1
        self._revision: bytes | None = None
        self._manifest_is_current = False
        self._uses_due = math.inf
        self._in_session = False
        _open_stores.add(self)

    def unlock(
        self, key: Key | None, signature: Callable[[], Signature] | None, timeout: float | None
    ) -> None:
        """Check the key against the manifest, first writing one if the store is new."""
        with self.session(timeout, write=True):
            row = self.backend.get([MANIFEST_ID]).get(MANIFEST_ID)
            if row is None and signature is not None:
                self.backend.create(MANIFEST_ID, Manifest.new(key, signature()).to_row())
                # Read back, because another client of a server may have been first.
                row = self.backend.get([MANIFEST_ID]).get(MANIFEST_ID)
            manifest = Manifest.from_row(row or {})
            cipher = manifest.unlock(key)
            if not hasattr(self, "manifest"):
                self.manifest, self.codec = manifest, Codec(cipher, manifest.embedding_field)
            self.adopt(manifest)

    @contextmanager
    def session(
        self,
        timeout: float | None,
        *,
        write: bool = False,
        on_refresh: Callable[[], None] = lambda: None,
    ) -> Iterator[Session]:
        """Use the store. A reading session takes the database's lock only if it has to.

        `on_refresh` can check the manifest each time that shelves are about to be handed out.
        """
        self.check_process()
        with self._turn(timeout) as seconds, ExitStack() as locks:
            if self._in_session:
                # The last session never reached its end, so the cache may be ahead of the disk.
                self._start_afresh()
            self._in_session = True
            self.cache.tidy()
            self._notice_other_writers()

            def lock() -> None:
                locks.enter_context(self.backend.exclusive(seconds))
                self._notice_other_writers()

            session = Session(self, lock, on_refresh)
            if write:
                session.lock()
            try:
                yield session
            except (InvalidInputError, NotFoundError, ConfigurationError):
                self._end(session)
                raise
            session.thin_heads()
            self._end(session)

    def refresh(self, keys: Sequence[str], lock: Callable[[], None]) -> None:
        """Bring the manifest and these shelves up to date, calling `lock` only if need be."""
        if self._manifest_is_current and all(map(self.cache.is_current, keys)):
            return
        lock()
        stale = [key for key in keys if not self.cache.is_current(key)]
        manifest, latest = heads.read(self.backend, stale)
        self.adopt(Manifest.from_row(manifest))
        self.cache.refresh(latest, self.codec)

    def adopt(self, manifest: Manifest) -> None:
        if manifest.salt != self.manifest.salt:
            raise StoreError("The store was replaced while it was open. Create a new MemoryEngine.")
        if manifest != self.manifest:
            self.cache.clear()
            self.codec = Codec(self.codec.cipher, manifest.embedding_field)
            self.manifest = manifest
        self._manifest_is_current = True

    def check_process(self) -> None:
        forks.refuse_if_inherited(self._pid)

    def note_uses(
        self, used: Sequence[tuple[Owner, str]], now: datetime, timeout: float | None
    ) -> None:
        """Count an access to each of these memories, at once here and later in the database."""
        with self._turn(timeout):
            for owner, id in used:
                self.cache.note_use(self.codec.row_id(owner, id), now)
            self._uses_due = min(self._uses_due, time.monotonic() + _USES_DELAY)

    def write_uses_if_due(self, timeout: float | None) -> None:
        if time.monotonic() >= self._uses_due:
            self.write_uses(timeout)

    def write_uses(self, timeout: float | None) -> None:
        """Write the access counts gathered so far. They are not worth failing a call for."""
        self._uses_due = math.inf
        if self.cache.uses and self._pid == os.getpid():
            try:
                with self.session(timeout, write=True) as session:
                    session.write_uses()
            except StoreError as error:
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
                self.backend.close()

    def __del__(self) -> None:
        # No waiting: garbage collection can strike in a thread that holds the folder's lock.
        if self.backend.has_lock:
            self.write_uses(timeout=0)

    @contextmanager
    def _turn(self, timeout: float | None) -> Iterator[float]:
        timeout = self.backend.default_timeout if timeout is None else timeout
        if not self._mutex.acquire(timeout=timeout):
            raise StoreError(
                f"Another thread has held the store's lock for {timeout:g} s. "
                "Try again, or raise `timeout`."
            )
        try:
            yield timeout
        finally:
            self._mutex.release()

    def _notice_other_writers(self) -> None:
        revision = self.backend.revision()
        if revision is None or revision != self._revision:
            self.cache.doubt()
            self._manifest_is_current = False

    def _end(self, session: Session) -> None:
        if session.is_locked:
            self._revision = self.backend.revision()
        self._in_session = session.has_unwritten_changes

    def _start_afresh(self) -> None:
        self.cache.clear()
        self._manifest_is_current = False
        # A write that timed out may still arrive, so its count must never be used again.
        self.writer = heads.new_writer(self.backend)


@atexit.register
def _write_all_uses() -> None:
    for store in list(_open_stores):
        store.write_uses(timeout=5)

"""The `Store` protocol on Chroma.

Reads come from the cache, or for a large owner on a server from its indexes, and take no lock.
Writes take the backend's lock. Chroma has no transaction across calls, so they go in an order in
which a crash loses nothing.
"""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.chroma.backend import (
    Backend,
    BusyError,
    Row,
    refuse_embedded_after_fork,
)
from langmem_tools.storage.chroma.cache import ChromaCache, ChromaWriter
from langmem_tools.storage.chroma.folder import FolderBackend, check_folder
from langmem_tools.storage.chroma.rows import PARENT, manifest_row, microseconds
from langmem_tools.storage.chroma.shortlist import ServerIndexes
from langmem_tools.storage.chroma.upkeep import ChromaUpkeep
from langmem_tools.storage.codec import Cipher, DamagedError, RepairReport, owner_key_of
from langmem_tools.storage.index import OwnerIndex, newest_first
from langmem_tools.storage.locations import IN_MEMORY, MARKER, ResolvedLocation
from langmem_tools.storage.manifest import FORMAT, MANIFEST_ID, Manifest, StoreInfo
from langmem_tools.storage.protocol import (
    By,
    Changes,
    Expected,
    StoreOptions,
    locked_by,
    oldest_first,
)

logger = logging.getLogger("langmem_tools")

# A scrub waits until no erasure has come for this long, but only so many times.
_GATHER_SECONDS, _GATHER_ROUNDS = 0.01, 50
# How long a purge waits for the lock. If it gives up, the next one does its work.
_PURGE_PATIENCE_SECONDS = 1.0


class ChromaStore:
    """One engine's use of a collection."""

    def __init__(self, place: ResolvedLocation, options: StoreOptions) -> None:
        self._options = options
        self._shared = shared = _open_collection(place, options)
        self._backend, self._cache, self._writer = shared.backend, shared.cache, shared.writer
        self._server_indexes = ServerIndexes(shared.backend, shared.cache)
        self._upkeep = ChromaUpkeep(shared.backend, shared.cache, shared.writer)
        self._checked_manifest: Manifest | None = None
        try:
            self._unlock()
            self._check_embedder()
            if self.manifest.format < FORMAT:
                with self._locked():
                    self._upkeep.upgrade()
        except BaseException:
            self.close()
            raise

    @property
    def manifest(self) -> Manifest:
        return self._cache.manifest

    @property
    def cipher(self) -> Cipher:
        return self._cache.codec.cipher

    def replace_manifest(self, manifest: Manifest) -> None:
        # Fields are merged into the row, so the old key's check must be removed by name.
        row = {"key_check": None} | manifest_row(manifest, self._backend.dimension)
        with self._locked():
            self._backend.put({MANIFEST_ID: row})
            self._cache.clear()

    def info(self) -> StoreInfo:
        return self.manifest.info

    def digest(self, *parts: object) -> str:
        return self.cipher.digest(*parts)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        found: list[Entry] = []
        row_ids, to_load = [], []
        for owner_key in self._keys(owners):
            if by == "id" and not self._cache.holds(owner_key):
                # No stored id has a surrogate, which Chroma would refuse to look for.
                row_ids += [f"{owner_key}.{id}" for id in set(keys) if id.isprintable()]
            elif (entries := self._server_indexes.lookup(owner_key, by, keys)) is not None:
                found += entries
            else:
                to_load.append(owner_key)
        if row_ids:
            found += self._cache.fetch(row_ids)
        for index in self._indexes(to_load):
            found += index.lookup(by, keys)
        return sorted(found, key=lambda entry: owners.index(entry.owner))

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        return newest_first(self._matching(owners, filter), limit, offset)

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        return sum(some.size for some in self._matching(owners, filter))

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        keys = self._keys(owners)
        found = [self._server_indexes.candidates(key, query, filter, limit) for key in keys]
        return self._fill_from_cache(found, keys, filter)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        codec = self._cache.codec
        rows = self._backend.find(PARENT, [codec.row_id(Address(owner, id)) for id in ids])
        return oldest_first(codec.version(row_id, row) for row_id, row in rows)

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        self._cache.refresh_manifest()
        author = self._cache.codec.author_key(tenant, user)
        return list(self._readable(self._backend.find("author", [author])))

    def owners(self, tenant: str | None = None) -> list[Owner]:
        self._cache.refresh_manifest()
        # An entry's row id has one dot, and a version's two.
        unread = [id for id in self._backend.all_ids() if id.count(".") == 1]
        found: dict[str, Owner] = {}
        # A key does not show its owner, so we read one row of each. If it is damaged, another.
        while samples := {owner_key_of(id): id for id in unread}:
            for entry in self._readable(self._backend.get(list(samples.values())).items()):
                found[self._cache.codec.owner_key(entry.owner)] = entry.owner
            tried = set(samples.values())
            unread = [id for id in unread if owner_key_of(id) not in found and id not in tried]
        return sorted(owner for owner in found.values() if tenant in (None, owner.tenant))

    def ledger(self, key: str) -> list[Any]:
        rows = sorted(self._backend.find("ledger", [key]), key=lambda row: row[1]["position"])
        return [value for id, row in rows for value in self._cache.codec.ledger_values(id, row)]

    def ledger_keys(self, prefix: str = "") -> list[str]:
        ids = [id for id in self._backend.all_ids() if id.startswith(f"ledger-{prefix}")]
        return sorted({id.removeprefix("ledger-").rpartition("-")[0] for id in ids})

    def apply(self, changes: Changes, expected: Expected) -> None:
        with self._locked(self._keys_to_lock(changes, expected)):
            self._cache.refresh_manifest()
            self._check_embedder()
            expected.check(self.lookup, self.ledger)

            codec = self._cache.codec
            entries = {codec.row_id(address): entry for address, entry in changes.puts.items()}
            # In this order no crash leaves a memory without its history, or a ledger that lists a
            # turn which was not written.
            rows = dict(map(codec.version_row, changes.versions))
            rows.update(map(codec.entry_row, entries.values()))
            rows.update(map(codec.ledger_row, changes.appends))
            for row in rows.values():
                self._backend.check_size(row)
            to_erase = [id for id in self._rows_to_erase(changes) if id not in entries]

            if needs_scrub := bool(to_erase) or changes.scrub_overwritten:
                self._backend.owe_scrub(deferred=self._options.defer_scrub)
            ledgers = self._backend.find("ledger", changes.erased_ledgers)
            self._backend.delete([row_id for row_id, _ in ledgers])
            self._writer.put(rows, entries)
            self._writer.erase(to_erase)
        if needs_scrub and not self._options.defer_scrub:
            self.scrub()

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        self._writer.note_uses([self._cache.codec.row_id(address) for address in used], now)

    def purge(self, now: datetime) -> None:
        if not isinstance(self._backend, FolderBackend):
            self._purge(now, timeout=0)
        # A crash, or an engine that defers, may have left a scrub to do as well.
        elif self._expired_rows(now) or self._owes_scrub():
            # A scrub takes seconds, and the caller may be somebody else's search.
            self._shared.start_purge(partial(self._purge_in_background, now))

    def scrub(self) -> None:
        self._shared.wait_for_purge(self._options.timeout)
        self._scrub(self._options.timeout)

    def reembed(self, embedder: Embedder) -> int:
        with self._locked():
            self._backend.owe_scrub(deferred=self._options.defer_scrub)
            count = self._upkeep.reembed(embedder)
        if not self._options.defer_scrub:
            self.scrub()
        return count

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        with self._locked():
            report = self._upkeep.repair(embedder, dry_run=dry_run)
        if not dry_run:
            self.scrub()
        return report

    def close(self) -> None:
        self._shared.release(self._options.timeout)

    def _unlock(self) -> None:
        """Check the key against the manifest, first writing one if the store is new."""
        backend = self._backend
        row = backend.get([MANIFEST_ID]).get(MANIFEST_ID, {})
        if not row and (new := self._options.first_manifest()):
            if backend.is_remote and new.key_check is None:
                backend.dimension = len(new.signature.probe)
            with self._locked(keys=()):
                backend.create(MANIFEST_ID, manifest_row(new, backend.dimension))
            # Read back, because another process may have been first.
            row = backend.get([MANIFEST_ID]).get(MANIFEST_ID, {})
        manifest = Manifest.from_row(row)
        self._cache.start(manifest, manifest.unlock(self._options.key))
        self._cache.follow_manifest(row)

    def _check_embedder(self) -> None:
        # Another process can re-embed the store while this one has it open.
        manifest, embedder = self.manifest, self._options.embedder
        if manifest is not self._checked_manifest and embedder:
            manifest.check_embedder(embedder)
            self._checked_manifest = manifest

    def _keys(self, owners: Iterable[Owner]) -> list[str]:
        return list(map(self._cache.codec.owner_key, owners))

    def _indexes(self, keys: Sequence[str]) -> list[OwnerIndex]:
        indexes = self._cache.indexes(keys)
        self._check_embedder()
        return indexes

    def _matching(self, owners: Sequence[Owner], filter: Filter) -> list[Candidates]:
        keys = self._keys(owners)
        found = [self._server_indexes.matching(key, filter) for key in keys]
        return self._fill_from_cache(found, keys, filter)

    def _fill_from_cache(
        self, found: Sequence[Candidates | None], keys: Sequence[str], filter: Filter
    ) -> list[Candidates]:
        """Wherever the server's indexes gave None, all that the owner has within the filter."""
        self._writer.write_uses_if_due()
        unanswered = [key for key, some in zip(keys, found, strict=True) if some is None]
        indexes = iter(self._indexes(unanswered))
        return [next(indexes).matching(filter) if some is None else some for some in found]

    def _readable(self, rows: Iterable[tuple[str, Row]]) -> Iterator[Entry]:
        for row in rows:
            with suppress(DamagedError):
                yield from self._cache.decode([row])

    def _locked(self, keys: Iterable[str] | None = None) -> AbstractContextManager[None]:
        # A write comes after a purge that has begun, and so cannot inherit an expired history.
        self._shared.wait_for_purge(self._options.timeout)
        return self._writer.locked(self._options.timeout, keys)

    def _keys_to_lock(self, changes: Changes, expected: Expected) -> Iterator[str]:
        """A generator, because a folder has one lock for all and never asks for these."""
        owners, ledgers = locked_by(changes, expected)
        yield from self._keys(owners)
        yield from ledgers
        yield from map(owner_key_of, self._rows_by(changes.erased_authors))

    def _rows_to_erase(self, changes: Changes) -> list[str]:
        codec = self._cache.codec
        ids = {*map(codec.row_id, changes.erased), *map(codec.version_id, changes.erased_versions)}
        return sorted(ids.union(self._rows_by(changes.erased_authors)))

    def _rows_by(self, authors: Iterable[tuple[str, str]]) -> Iterator[str]:
        for tenant, user in authors:
            yield from self._backend.find_ids("author", self._cache.codec.author_key(tenant, user))

    def _purge(self, now: datetime, timeout: float) -> None:
        with suppress(BusyError):
            if owner_keys := set(map(owner_key_of, self._expired_rows(now))):
                with self._writer.locked(timeout, owner_keys):
                    # Read again, now that nobody can write a new memory under one of these ids.
                    rows = [id for id in self._expired_rows(now) if owner_key_of(id) in owner_keys]
                    if rows:
                        self._backend.owe_scrub(deferred=self._options.defer_scrub)
                        self._writer.erase(rows)
            if self._owes_scrub():
                self._scrub(timeout)

    def _purge_in_background(self, now: datetime) -> None:
        try:
            self._purge(now, _PURGE_PATIENCE_SECONDS)
        except Exception as error:  # noqa: BLE001 - no caller is there to raise it to
            logger.warning("Expired or erased memories stay on disk for now: %s", error)

    def _owes_scrub(self) -> bool:
        return not self._options.defer_scrub and self._backend.unscrubbed() > 0

    def _expired_rows(self, now: datetime) -> list[str]:
        return self._backend.find_ids_up_to("expires", microseconds(now))

    def _scrub(self, timeout: float | None) -> None:
        """Scrub if one is owed. Erasures that are waiting for the lock go first, and share it."""
        if not (owed := self._backend.unscrubbed()):
            return
        for rounds_left in reversed(range(_GATHER_ROUNDS)):
            time.sleep(_GATHER_SECONDS)
            with self._writer.locked(timeout):
                owed_before, owed = owed, self._backend.unscrubbed()
                if owed > owed_before and rounds_left:
                    continue
                if owed:
                    self._backend.scrub()
                return


class _OpenCollection:
    """A backend with its cache and writer. All engines on one folder in a process share one."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.cache = ChromaCache(backend)
        self.writer = ChromaWriter(backend, self.cache)
        self._users, self._users_lock = 1, threading.RLock()
        self._purge: Future[None] | None = None
        _open_collections.add(self)

    def start_purge(self, work: Callable[[], None]) -> None:
        """Run a purge in a thread, unless one is running. The process waits for it at exit."""
        with self._users_lock:
            if self._purge is None or self._purge.done():
                thread = ThreadPoolExecutor(1, "langmem-tools-purge")
                # No work is taken once the main thread has ended. The next process will purge.
                with suppress(RuntimeError):
                    self._purge = thread.submit(work)
                thread.shutdown(wait=False)

    def wait_for_purge(self, timeout: float | None) -> None:
        if self._purge:
            wait([self._purge], self.backend.timeout if timeout is None else timeout)

    def retain(self) -> bool:
        """Count one more user, unless the last one has already closed it."""
        with self._users_lock:
            if self._users:
                self._users += 1
            return bool(self._users)

    def release(self, timeout: float | None) -> None:
        if self.backend.is_inherited:
            return
        if self._purge:
            wait([self._purge])
        self.writer.write_uses(timeout)
        with self._users_lock:
            self._users -= 1
            if not self._users:
                self.cache.clear()
                self.cache.pending_uses.clear()
                self.backend.close()

    def __del__(self) -> None:
        # No waiting: garbage collection can strike in a thread that holds the folder's lock.
        if not self.backend.is_remote:
            self.writer.write_uses(timeout=0)


_open_collections: weakref.WeakSet[_OpenCollection] = weakref.WeakSet()
_folders: weakref.WeakValueDictionary[Path, _OpenCollection] = weakref.WeakValueDictionary()
_folders_lock = threading.Lock()


def _open_collection(place: ResolvedLocation, options: StoreOptions) -> _OpenCollection:
    if isinstance(place, Path):
        return _open_folder(place, options)
    # Imported here, because these import Chroma, which a folder does without until it writes.
    from langmem_tools.storage.chroma import client, server

    if place == IN_MEMORY:
        refuse_embedded_after_fork()
        return _OpenCollection(Backend(client.embedded(None)))
    return _OpenCollection(server.connect(place, options))


def _open_folder(folder: Path, options: StoreOptions) -> _OpenCollection:
    if not options.may_create and not (folder / MARKER).exists():
        raise StoreError(f"There is no store at {folder}. Check the path.")
    refuse_embedded_after_fork()
    with _folders_lock:
        check_folder(folder)
        shared = _folders.get(folder)
        if not (shared and _is_usable(shared.backend) and shared.retain()):
            shared = _folders[folder] = _OpenCollection(FolderBackend(folder))
    # The backend cannot tell which engine a read is for, so the latest engine's timeout holds.
    shared.backend.timeout = Backend.timeout if options.timeout is None else options.timeout
    return shared


def _is_usable(backend: Backend) -> bool:
    return isinstance(backend, FolderBackend) and not (
        backend.is_inherited or backend.was_replaced()
    )


@atexit.register
def _write_all_uses() -> None:
    for collection in list(_open_collections):
        collection.writer.write_uses(timeout=5)

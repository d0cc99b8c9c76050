"""The `Store` protocol on Chroma."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from typing import Any

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.storage.changes import Changes, Expected
from langmem_tools.storage.chroma import migration, upkeep
from langmem_tools.storage.chroma.collection import BusyError, Row
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.disk import NoSpaceError
from langmem_tools.storage.chroma.rows import OWNER, microseconds, owner_key_of
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.lookups import By
from langmem_tools.storage.manifest import FORMAT, MANIFEST_ID, Manifest
from langmem_tools.storage.owner_index import IndexedReads, OwnerIndex
from langmem_tools.storage.protocol import RepairReport, StoreInfo, StoreOptions

logger = logging.getLogger("langmem_tools")


class ChromaStore(IndexedReads):
    """One engine's use of a database. The lock covers calls to Chroma, and never a scan."""

    def __init__(self, database: Database, options: StoreOptions) -> None:
        self._database = database
        self._collection = database.collection
        self._options = options
        self._checked: Manifest | None = None
        database.unlock(options)
        self._check_embedder()
        if database.manifest.format < FORMAT:
            with self._locked():
                database.refresh([])
                migration.migrate(database)

    @property
    def manifest(self) -> Manifest:
        return self._database.manifest

    @property
    def cipher(self) -> Cipher:
        return self._database.codec.cipher

    def replace_manifest(self, manifest: Manifest) -> None:
        with self._locked():
            self._collection.put({MANIFEST_ID: {"key_check": None} | manifest.to_row()})

    def info(self) -> StoreInfo:
        return self._database.manifest.info

    def digest(self, *parts: object) -> str:
        return self._database.codec.cipher.digest(*parts)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        if by != "id" or self._database.cached(self._keys(owners)) is not None:
            return super().lookup(owners, by, keys)
        with self._locked():
            return self._lookup(owners, by, keys)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        codec = self._database.codec
        rows = self._find("parent", [codec.row_id(Address(owner, id)) for id in ids])
        versions = (codec.version(row_id, row) for row_id, row in rows)
        return sorted(versions, key=lambda version: (version.number, version.record.updated_at))

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        rows = self._find("author", [self._database.codec.author_key(tenant, user)])
        return list(self._readable(rows))

    def owners(self, tenant: str | None = None) -> list[Owner]:
        with self._locked():
            self._database.refresh([])
            # An entry's row id has one dot, and a version's two.
            ids = [id for id in self._collection.all_ids() if id.count(".") == 1]
            found: dict[str, Owner] = {}
            # One readable row tells an owner, and the first nearly always is.
            while sample := {owner_key_of(id): id for id in ids}:
                rows = self._collection.get(list(sample.values())).items()
                found |= {self._keys([e.owner])[0]: e.owner for e in self._readable(rows)}
                ids = [id for id in ids if (k := owner_key_of(id)) not in found and sample[k] != id]
        return sorted(owner for owner in found.values() if tenant in (None, owner.tenant))

    def ledger(self, key: str) -> list[Any]:
        with self._locked():
            return self._ledger(key)

    def ledger_keys(self, prefix: str = "") -> list[str]:
        with self._locked():
            ids = [id for id in self._collection.all_ids() if id.startswith(f"ledger-{prefix}")]
        return sorted({id.removeprefix("ledger-").rpartition("-")[0] for id in ids})

    def apply(self, changes: Changes, expected: Expected) -> None:
        database, collection = self._database, self._collection
        with self._locked():
            owners = [address.owner for address in (*changes.puts, *changes.erased)]
            self._refresh_cached([*owners, *(lookup.owner for lookup in expected.lookups)])
            expected.check(self._lookup, self._ledger)
            codec = database.codec
            entries = {codec.row_id(address): entry for address, entry in changes.puts.items()}
            # In this order no crash leaves a memory without history, or a mark without its turn.
            rows = dict(map(codec.version_row, changes.versions))
            rows.update(map(codec.entry_row, entries.values()))
            rows.update(map(codec.ledger_row, changes.appends))
            for row in rows.values():
                collection.check(row)
            doomed = [row_id for row_id in self._doomed(changes) if row_id not in entries]
            with self._scrubbing(bool(doomed) or changes.scrub_overwritten):
                ledgers = collection.find("ledger", changes.erased_ledgers)
                collection.delete([row_id for row_id, _ in ledgers])
                database.writer.put(rows, entries)
                database.writer.erase(doomed)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        self._database.note_uses([self._database.codec.row_id(address) for address in used], now)

    def purge(self, now: datetime) -> None:
        try:
            with suppress(BusyError), self._database.locked(timeout=0):
                expired = self._collection.find_ids_up_to("expires", microseconds(now))
                with self._scrubbing(bool(expired)):
                    self._database.writer.erase(expired)
                # A crash, or an engine that defers, may have left a scrub to do.
                if not self._options.defer_scrub:
                    self._collection.scrub()
        except NoSpaceError as error:
            # The call that happened to trigger this may well need no space.
            logger.warning("Expired or erased memories stay on disk for now: %s", error)

    def scrub(self) -> None:
        with self._locked():
            self._collection.scrub()

    def reembed(self, embedder: Embedder) -> int:
        with self._locked(), self._scrubbing(True):
            self._database.refresh([])
            return upkeep.reembed(self._database, embedder)

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        with self._locked():
            self._database.refresh([])
            report = upkeep.repair(self._database, embedder, dry_run=dry_run)
            if not dry_run:
                self._collection.scrub()
        return report

    def close(self) -> None:
        self._database.release(self._options.timeout)

    def _indexes(self, owners: Sequence[Owner]) -> list[OwnerIndex]:
        keys = self._keys(owners)
        if (indexes := self._database.cached(keys)) is None:
            with self._locked():
                indexes = self._database.refresh(keys)
        self._check_embedder()
        return indexes

    def _lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        """`lookup` under the lock. An id is fetched from Chroma, unless its owner is at hand."""
        database, found = self._database, []
        if by == "id":
            self._refresh_cached(owners)
        for _owner, key in zip(owners, self._keys(owners), strict=True):
            if by != "id" or key in database.cache:
                found += database.refresh([key])[0].lookup(by, keys)
            else:
                # No stored id has a surrogate, which Chroma would refuse to look for.
                ids = [f"{key}.{id}" for id in keys if id.isprintable()]
                found += database.cache.decode(self._collection.get(ids).items(), database.codec)
        return found

    def _refresh_cached(self, owners: Iterable[Owner]) -> None:
        keys = self._keys(list(set(owners)))
        self._database.refresh([key for key in keys if key in self._database.cache])
        self._check_embedder()

    def _ledger(self, key: str) -> list[Any]:
        rows = sorted(self._collection.find("ledger", [key]), key=lambda row: row[1]["position"])
        return [value for row in rows for value in self._database.codec.ledger_values(*row)]

    def _doomed(self, changes: Changes) -> list[str]:
        codec = self._database.codec
        ids = {*map(codec.row_id, changes.erased), *map(codec.version_id, changes.erased_versions)}
        for author in changes.erased_authors:
            ids.update(self._collection.find_ids("author", codec.author_key(*author)))
        return sorted(ids)

    def _find(self, field: str, values: Sequence[str]) -> list[tuple[str, Row]]:
        with self._locked():
            self._database.refresh([])
            return list(self._collection.find(field, values))

    def _readable(self, rows: Iterable[tuple[str, Row]]) -> Iterator[Entry]:
        for row_id, row in rows:
            if OWNER in row:
                with suppress(StoreError):
                    yield from self._database.cache.decode([(row_id, row)], self._database.codec)

    def _keys(self, owners: Sequence[Owner]) -> list[str]:
        return [self._database.codec.owner_key(owner) for owner in owners]

    def _locked(self) -> AbstractContextManager[None]:
        return self._database.locked(self._options.timeout)

    @contextmanager
    def _scrubbing(self, is_needed: bool) -> Iterator[None]:
        """Whatever is deleted or overwritten inside leaves the files too."""
        if is_needed:
            self._collection.owe_scrub(deferred=self._options.defer_scrub)
        yield
        if is_needed and not self._options.defer_scrub:
            self._collection.scrub()

    def _check_embedder(self) -> None:
        # Another process can re-embed the store while this one has it open.
        manifest, embedder = self._database.manifest, self._options.embedder
        if manifest is not self._checked and embedder:
            manifest.check_embedder(embedder)
            self._checked = manifest

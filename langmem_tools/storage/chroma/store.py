"""The `Store` protocol on Chroma."""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.changes import Changes, Expected
from langmem_tools.storage.chroma import migration, upkeep
from langmem_tools.storage.chroma.collection import Row
from langmem_tools.storage.chroma.database import Database
from langmem_tools.storage.chroma.disk import NoSpaceError
from langmem_tools.storage.chroma.failures import BusyError
from langmem_tools.storage.chroma.rows import OWNER, microseconds, owner_key_of
from langmem_tools.storage.chroma.shortlist import Shortlists
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.lookups import By
from langmem_tools.storage.manifest import FORMAT, MANIFEST_ID, Manifest
from langmem_tools.storage.owner_index import IndexedReads, OwnerIndex
from langmem_tools.storage.protocol import RepairReport, StoreInfo, StoreOptions

logger = logging.getLogger("langmem_tools")


class ChromaStore(IndexedReads):
    """One engine's use of a database. Only writes take a lock."""

    def __init__(self, database: Database, options: StoreOptions) -> None:
        self._database = database
        self._collection = database.collection
        self._options = options
        self._shortlists = Shortlists(database)
        self._checked: Manifest | None = None
        database.unlock(options)
        self._check_embedder()
        if database.manifest.format < FORMAT:
            with self._locked():
                database.get()
                migration.migrate(database)

    @property
    def manifest(self) -> Manifest:
        return self._database.manifest

    @property
    def cipher(self) -> Cipher:
        return self._database.codec.cipher

    def replace_manifest(self, manifest: Manifest) -> None:
        with self._locked():
            self._collection.put(
                {MANIFEST_ID: {"key_check": None} | self._database.manifest_row(manifest)}
            )

    def info(self) -> StoreInfo:
        return self._database.manifest.info

    def digest(self, *parts: object) -> str:
        return self._database.codec.cipher.digest(*parts)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        database, found, row_ids, loaded = self._database, [], [], []
        for owner, key in zip(owners, self._keys(owners), strict=True):
            if by == "id" and key not in database.cache:
                # No stored id has a surrogate, which Chroma would refuse to look for.
                row_ids += [f"{key}.{id}" for id in set(keys) if id.isprintable()]
            elif (some := self._shortlists.lookup(key, by, keys)) is not None:
                found += some
            else:
                loaded.append(owner)
        if row_ids:
            found += database.cache.decode(database.get(row_ids).items(), database.codec)
        found += super().lookup(loaded, by, keys)
        return sorted(found, key=lambda entry: owners.index(entry.owner))

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        found = [self._shortlists.candidates(k, query, filter, limit) for k in self._keys(owners)]
        return self._or_loaded(found, owners, filter)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        codec = self._database.codec
        rows = self._find("parent", [codec.row_id(Address(owner, id)) for id in ids])
        versions = (codec.version(row_id, row) for row_id, row in rows)
        return sorted(versions, key=lambda version: (version.number, version.record.updated_at))

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        self._database.get()
        rows = self._find("author", [self._database.codec.author_key(tenant, user)])
        return list(self._readable(rows))

    def owners(self, tenant: str | None = None) -> list[Owner]:
        self._database.get()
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
        rows = sorted(self._find("ledger", [key]), key=lambda row: row[1]["position"])
        return [value for row in rows for value in self._database.codec.ledger_values(*row)]

    def ledger_keys(self, prefix: str = "") -> list[str]:
        ids = [id for id in self._collection.all_ids() if id.startswith(f"ledger-{prefix}")]
        return sorted({id.removeprefix("ledger-").rpartition("-")[0] for id in ids})

    def apply(self, changes: Changes, expected: Expected) -> None:
        database, collection = self._database, self._collection
        with self._locked(self._touched(changes, expected)):
            database.get()
            self._check_embedder()
            expected.check(self.lookup, self.ledger)
            codec = database.codec
            entries = {codec.row_id(address): entry for address, entry in changes.puts.items()}
            # In this order no crash leaves a memory without history, or a mark without its turn.
            rows = dict(map(codec.version_row, changes.versions))
            rows.update(map(codec.entry_row, entries.values()))
            rows.update(map(codec.ledger_row, changes.appends))
            for row in rows.values():
                collection.check(row)
            doomed = [row_id for row_id in self._doomed(changes) if row_id not in entries]
            if needs_scrub := bool(doomed) or changes.scrub_overwritten:
                collection.owe_scrub(deferred=self._options.defer_scrub)
            ledgers = collection.find("ledger", changes.erased_ledgers)
            collection.delete([row_id for row_id, _ in ledgers])
            database.writer.put(rows, entries)
            database.writer.erase(doomed)
        if needs_scrub:
            self._scrub_unless_deferred(self._options.timeout)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        self._database.note_uses([self._database.codec.row_id(address) for address in used], now)

    def purge(self, now: datetime) -> None:
        database = self._database
        database.refuse_if_forked()
        find = partial(self._collection.find_ids_up_to, "expires", microseconds(now))
        try:
            if owners := set(map(owner_key_of, find())):
                with database.locked(0, owners):
                    if expired := [row_id for row_id in find() if owner_key_of(row_id) in owners]:
                        self._collection.owe_scrub(deferred=self._options.defer_scrub)
                        database.writer.erase(expired)
            # A crash, or an engine that defers, may have left a scrub to do as well.
            self._scrub_unless_deferred(timeout=0)
        except BusyError:
            return
        except NoSpaceError as error:
            # The call that happened to trigger this may well need no space.
            logger.warning("Expired or erased memories stay on disk for now: %s", error)

    def scrub(self) -> None:
        self._database.scrub(self._options.timeout)

    def reembed(self, embedder: Embedder) -> int:
        with self._locked():
            self._database.get()
            self._collection.owe_scrub(deferred=self._options.defer_scrub)
            count = upkeep.reembed(self._database, embedder)
        self._scrub_unless_deferred(self._options.timeout)
        return count

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        with self._locked():
            self._database.get()
            report = upkeep.repair(self._database, embedder, dry_run=dry_run)
        if not dry_run:
            self.scrub()
        return report

    def close(self) -> None:
        self._database.release(self._options.timeout)

    def _indexes(self, owners: Sequence[Owner]) -> list[OwnerIndex]:
        indexes = self._database.indexes(self._keys(owners))
        self._check_embedder()
        return indexes

    def _matching(self, owners: Sequence[Owner], filter: Filter) -> list[Candidates]:
        found = [self._shortlists.matching(key, filter) for key in self._keys(owners)]
        return self._or_loaded(found, owners, filter)

    def _or_loaded(
        self, found: Sequence[Candidates | None], owners: Sequence[Owner], filter: Filter
    ) -> list[Candidates]:
        self._database.write_due_uses()
        rest = [owner for owner, some in zip(owners, found, strict=True) if some is None]
        loaded = iter(super()._matching(rest, filter))
        return [some or next(loaded) for some in found]

    def _touched(self, changes: Changes, expected: Expected) -> Iterator[str]:
        """The keys of the owners and ledgers that a write changes or depends on."""
        addresses = (*changes.puts, *changes.erased, *(v.address for v in changes.erased_versions))
        yield from self._keys(
            [a.owner for a in addresses] + [one.owner for one in expected.lookups]
        )
        yield from (
            *expected.ledgers,
            *changes.erased_ledgers,
            *(one.key for one in changes.appends),
        )
        yield from map(owner_key_of, self._doomed(Changes(erased_authors=changes.erased_authors)))

    def _doomed(self, changes: Changes) -> list[str]:
        codec = self._database.codec
        ids = {*map(codec.row_id, changes.erased), *map(codec.version_id, changes.erased_versions)}
        for author in changes.erased_authors:
            ids.update(self._collection.find_ids("author", codec.author_key(*author)))
        return sorted(ids)

    def _find(self, field: str, values: Sequence[str]) -> list[tuple[str, Row]]:
        self._database.refuse_if_forked()
        return list(self._collection.find(field, values))

    def _readable(self, rows: Iterable[tuple[str, Row]]) -> Iterator[Entry]:
        for row_id, row in rows:
            if OWNER in row:
                with suppress(StoreError):
                    yield from self._database.cache.decode([(row_id, row)], self._database.codec)

    def _keys(self, owners: Sequence[Owner]) -> list[str]:
        return [self._database.codec.owner_key(owner) for owner in owners]

    def _locked(self, keys: Iterable[str] = ()) -> AbstractContextManager[None]:
        return self._database.locked(self._options.timeout, keys)

    def _scrub_unless_deferred(self, timeout: float | None) -> None:
        if not self._options.defer_scrub:
            self._database.scrub(timeout)

    def _check_embedder(self) -> None:
        # Another process can re-embed the store while this one has it open.
        manifest, embedder = self._database.manifest, self._options.embedder
        if manifest is not self._checked and embedder:
            manifest.check_embedder(embedder)
            self._checked = manifest

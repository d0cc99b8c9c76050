"""The part of the `Store` protocol that concerns entries. The main store has all the rest."""

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.embedding import Embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.storage.changes import Changes, Expected
from langmem_tools.storage.owner_cache import Cached, OwnerCache
from langmem_tools.storage.owner_index import IndexedReads, OwnerIndex
from langmem_tools.storage.protocol import RepairReport, Store, StoreOptions
from langmem_tools.storage.redis.connection import Connection
from langmem_tools.storage.redis.rows import Codec, Fields, owner_key_of

_BATCH = 5000


@dataclass
class _Cached(Cached):
    # The owner's sorted set as it was read, and the highest stamp in it.
    stamps: dict[str, float] = field(default_factory=dict)
    latest: float = 0


class RedisStore(IndexedReads):
    """It keeps no manifest of its own, so a Redis that restarts empty needs no setting up."""

    def __init__(
        self, url: str, main: Store, options: StoreOptions, clock: Callable[[], datetime]
    ) -> None:
        self._main, self._embedder, self._clock = main, options.embedder, clock
        self._codec = Codec(main.cipher)
        self._model = self._main_model()
        prefix = f"langmem_tools:{main.digest('redis', main.manifest.salt)[:12]}:"
        self._redis = Connection(url, prefix, options.timeout)
        self._cache = OwnerCache(_Cached)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        rows = self._fetch(self._codec.row(Address(owner, id)) for id in ids)
        versions = (version for row in rows.items() for version in self._codec.versions(*row))
        return sorted(versions, key=lambda version: (version.number, version.record.updated_at))

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        # Only items have no user, and those are never in Redis.
        rows = self._rows_of(self._codec.author_key(tenant, user)) if user else []
        stamps = self._redis.read(*(("ZSCORE", f"owner:{owner_key_of(row)}", row) for row in rows))
        listed = (row for row, stamp in zip(rows, stamps, strict=True) if stamp is not None)
        return [entry for entry in self._readable(listed) if entry.record.created_by == user]

    def owners(self, tenant: str | None = None) -> list[Owner]:
        by_owner: dict[str, list[str]] = {}
        for row in self._redis.names("memory:"):
            by_owner.setdefault(owner_key_of(row), []).append(row)
        samples = (self._readable(rows[:1]) or self._readable(rows) for rows in by_owner.values())
        return sorted(e.owner for s in samples for e in s[:1] if tenant in (None, e.owner.tenant))

    def apply(self, changes: Changes, expected: Expected) -> None:
        codec, now = self._codec, self._clock()
        authors = [codec.author_key(*author) for author in changes.erased_authors]
        job = {
            "puts": [codec.put(entry, self._model, now) for entry in changes.puts.values()],
            "versions": [codec.version_field(version) for version in changes.versions],
            "erased": [codec.row(address) for address in changes.erased - changes.puts.keys()],
            "erased_versions": [codec.version_field(old)[:2] for old in changes.erased_versions],
            "erased_authors": {author: self._rows_of(author) for author in authors},
            "halves": self._halves(changes),
            "is_erasure": changes.erases,
        }
        keys = {codec.owner_key(lookup.owner) for lookup in expected.lookups}
        while True:
            seen = {key: self._refresh(key)[1] for key in keys}
            expected.check(self.lookup, self._main.ledger)
            if self._redis.write(seen=seen, **job):
                return

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        # An access count is not worth failing a search for.
        with suppress(StoreError):
            self._redis.write(used=list(map(self._codec.row, used)), now=now.isoformat())

    def purge(self, now: datetime) -> None:
        self._redis.write(purge=repr(now.timestamp()))

    def reembed(self, embedder: Embedder) -> int:
        self._embedder, self._model = embedder, self._main_model()
        return sum(len(self._indexes([owner])[0]) for owner in self.owners())

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        found = self._fetch(self._redis.names("memory:"))
        rows = {row: fields for row, fields in found.items() if "order" in fields}
        damaged = sorted(row for row in rows if not self._codec.is_readable(row, rows[row]))
        if not dry_run:
            self._redis.write(set_aside=damaged)
        versions = sum(name.startswith("version:") for row in rows.values() for name in row)
        return RepairReport(len(rows) - len(damaged), versions, [], damaged)

    def close(self) -> None:
        self._redis.close()

    def _rows_of(self, author: str) -> list[str]:
        """The rows that hold an author's text. All are looked at: Redis could evict an index."""
        rows, found = list(self._redis.names("memory:")), []
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            authors = self._redis.read(*(("HGET", f"memory:{row}", "author") for row in batch))
            fields = self._redis.read(*(("HKEYS", f"memory:{row}") for row in batch))
            for row, own, names in zip(batch, authors, fields, strict=True):
                if own == author or any(name.startswith(f"version:{author}:") for name in names):
                    found.append(row)
        return found

    def _halves(self, changes: Changes) -> list[str]:
        """What eviction has left of the owners that an erasure concerns.

        A row without its place in its owner's set is out of every other call's reach, and a place
        without its row keeps the memory alive in the caches.
        """
        if changes.erased_authors:
            keys, rows = self._redis.names("owner:"), self._redis.names("memory:")
        elif changes.cleared and self._redis.may_have_evicted():
            keys = set(map(self._codec.owner_key, changes.cleared))
            rows = {row for row in self._redis.names("memory:") if owner_key_of(row) in keys}
        else:
            return []
        sets = self._redis.read(*(("ZRANGE", f"owner:{key}", 0, -1) for key in keys))
        return list(rows.symmetric_difference(chain.from_iterable(sets)))

    def _indexes(self, owners: Sequence[Owner]) -> list[OwnerIndex]:
        return [self._refresh(self._codec.owner_key(owner))[0] for owner in owners]

    def _refresh(self, key: str) -> tuple[OwnerIndex, tuple[str, int]]:
        """An owner's index as it is now, with the highest stamp and the number of its rows."""
        cached, name = self._cache.use(key), f"owner:{key}"
        with cached.lock:
            # The latest row that was seen comes too. If it has gone, Redis may have been restored.
            since, size = self._redis.changes(name, cached.latest)
            self._take_in(cached, since)
            if len(cached.stamps) != size or (size and not since):
                (whole,) = self._redis.read(("ZRANGE", name, 0, -1, "WITHSCORES"))
                for row in cached.stamps.keys() - set(whole[::2]):
                    cached.index.remove(row.partition(".")[2])
                    del cached.stamps[row]
                self._take_in(cached, whole)
            self._cache.tidy(key, cached)
            return cached.index, (f"{cached.latest:.0f}", len(cached.stamps))

    def _take_in(self, cached: _Cached, pairs: list[str]) -> None:
        stamps = dict(zip(pairs[::2], map(float, pairs[1::2]), strict=True))
        changed = [row for row, stamp in stamps.items() if cached.stamps.get(row) != stamp]
        index, rows = cached.index, self._fetch(changed)
        for row in set(changed) - rows.keys():
            index.remove(row.partition(".")[2])
        written = []
        for entry in self._decode(rows):
            record, old = entry.record, next(iter(index.lookup("id", [entry.record.id])), None)
            if not old or old.revision != entry.revision:
                written.append(entry)
            elif record.last_accessed_at:
                uses = record.access_count - old.record.access_count
                index.note_use(record.id, uses, record.last_accessed_at)
        index.put(written)
        cached.stamps |= stamps
        cached.latest = max(stamps.values(), default=0)

    def _decode(self, rows: dict[str, Fields]) -> list[Entry]:
        """In the order written. Vectors from before the main store's `reembed` are made again."""
        ordered = sorted(rows, key=lambda row: int(rows[row].get("order", 0)))
        entries = {row: self._codec.entry(row, rows[row]) for row in ordered}
        if stale := [row for row in ordered if rows[row].get("embedder") != self._model]:
            if self._embedder is None:
                raise ConfigurationError(
                    "Redis holds vectors of another embedder. Run reembed with scope_stores set."
                )
            embeddings = self._embedder.embed_stored([entries[row].record for row in stale])
            vectors = []
            for row, embedding in zip(stale, embeddings, strict=True):
                entries[row] = replace(entries[row], embedding=embedding)
                fields = self._codec.vectors(row, embedding, self._model)
                vectors.append({"row": row, "revision": entries[row].revision, "fields": fields})
            self._redis.write(vectors=vectors)
        return list(entries.values())

    def _fetch(self, rows: Iterable[str]) -> dict[str, Fields]:
        rows = list(rows)
        found = self._redis.read(*(("HGETALL", f"memory:{row}") for row in rows))
        return {row: fields for row, fields in zip(rows, found, strict=True) if fields}

    def _readable(self, rows: Iterable[str]) -> list[Entry]:
        found = self._fetch(rows).items()
        return [self._codec.entry(*row) for row in found if self._codec.is_readable(*row)]

    def _main_model(self) -> str:
        return self._main.digest("embedder", self._main.manifest.probe)[:8]

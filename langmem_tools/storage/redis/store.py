"""Entries and their versions in Redis: see docs/storage-format.md. The main store has all the rest.

Each memory is a hash, with its versions as further fields, so that one TTL expires them all. Each
owner has a sorted set of its rows, scored by a stamp that rises with every change. A cache asks the
set for the stamps above the last that it saw. Every write is one run of write.lua.

Redis may evict any key, so an erasure trusts no index and looks at every row.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from itertools import chain

import numpy as np

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.codec import (
    Codec,
    DamagedError,
    RepairReport,
    RowToCheck,
    damaged,
    find_damage,
    memory_id_of,
    owner_key_of,
)
from langmem_tools.storage.index import CachedOwner, OwnerCache, OwnerIndex, newest_first
from langmem_tools.storage.protocol import By, Changes, Expected, Store, StoreOptions, oldest_first
from langmem_tools.storage.redis.connection import RedisConnection

# A memory's hash.
Fields = Mapping[str, str]

_BATCH = 5000
# Lets a repair read the rest of an entry whose vectors are damaged.
_NO_VECTORS = Embedding(np.zeros((0, 0), np.float16))


@dataclass
class _RedisOwner(CachedOwner):
    # The owner's sorted set as it was read, and the highest stamp in it.
    stamps: dict[str, float] = field(default_factory=dict)
    latest: float = 0


class RedisStore:
    """The part of the `Store` protocol that concerns entries. A `row` is a row's id.

    It keeps no manifest of its own, so a Redis that restarts empty needs no setting up.
    """

    def __init__(
        self, url: str, main: Store, options: StoreOptions, clock: Callable[[], datetime]
    ) -> None:
        self._main, self._embedder, self._clock = main, options.embedder, clock
        self._codec = _RedisCodec(main.cipher)
        self._embedder_key = self._key_of_main_embedder()
        prefix = f"langmem_tools:{main.digest('redis', main.manifest.salt)[:12]}:"
        self._redis = RedisConnection(url, prefix, options.timeout)
        self._cache = OwnerCache(_RedisOwner)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        return [entry for owner in owners for entry in self._index(owner).lookup(by, keys)]

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        return newest_first(self._matching(owners, filter), limit, offset)

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        return sum(some.size for some in self._matching(owners, filter))

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        return self._matching(owners, filter)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        rows = self._fetch(self._codec.row_id(Address(owner, id)) for id in ids)
        return oldest_first(
            self._codec.version(row, name, fields)
            for row, fields in rows.items()
            for name in _version_fields(fields)
        )

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        # Only items have no user, and those are never in Redis.
        rows = self._rows_by(self._codec.author_key(tenant, user)) if user else []
        stamps = self._redis.read(*(("ZSCORE", f"owner:{owner_key_of(row)}", row) for row in rows))
        listed = (row for row, stamp in zip(rows, stamps, strict=True) if stamp is not None)
        return [entry for entry in self._readable(listed) if entry.record.created_by == user]

    def owners(self, tenant: str | None = None) -> list[Owner]:
        rows_by_owner: defaultdict[str, list[str]] = defaultdict(list)
        for row in self._redis.names("memory:"):
            rows_by_owner[owner_key_of(row)].append(row)
        owners = []
        for rows in rows_by_owner.values():
            # A key does not show its owner, so we read one row. If it is damaged, the others.
            if entries := self._readable(rows[:1]) or self._readable(rows):
                owners.append(entries[0].owner)
        return sorted(owner for owner in owners if tenant in (None, owner.tenant))

    def apply(self, changes: Changes, expected: Expected) -> None:
        codec, now = self._codec, self._clock()
        authors = [codec.author_key(*author) for author in changes.erased_authors]
        job = {
            "puts": [codec.put(entry, self._embedder_key, now) for entry in changes.puts.values()],
            "versions": [codec.version_field(version) for version in changes.versions],
            "erased": [codec.row_id(address) for address in changes.erased - changes.puts.keys()],
            "erased_versions": [codec.version_field(old)[:2] for old in changes.erased_versions],
            "erased_authors": {author: self._rows_by(author) for author in authors},
            "remnants": self._remnants_of_eviction(changes),
            "is_erasure": changes.erases,
        }
        keys = {codec.owner_key(lookup.owner) for lookup in expected.lookups}
        # The reads are checked against the cache, and the script writes only if the owners are
        # still as the cache saw them.
        while True:
            seen = {key: self._refresh(key)[1] for key in keys}
            expected.check(self.lookup, self._main.ledger)
            if self._redis.write(seen=seen, **job):
                return

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        # An access count is not worth failing a search for.
        with suppress(StoreError):
            self._redis.write(used=list(map(self._codec.row_id, used)), now=now.isoformat())

    def purge(self, now: datetime) -> None:
        self._redis.write(purge=repr(now.timestamp()))

    def reembed(self, embedder: Embedder) -> int:
        """Follows the main store's `reembed`. Reading an owner is what makes its new vectors."""
        self._embedder, self._embedder_key = embedder, self._key_of_main_embedder()
        return sum(len(self._index(owner)) for owner in self.owners())

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        found = self._fetch(self._redis.names("memory:"))
        # A row without an order was set aside earlier.
        rows = {row: found[row] for row in sorted(found) if "order" in found[row]}
        report = find_damage(self._codec.rows_to_check(rows))
        if dry_run:
            return report
        if report.reembedded:
            self._main.manifest.check_embedder(embedder)
            entries = {
                row: self._codec.entry(row, rows[row], _NO_VECTORS) for row in report.reembedded
            }
            self._embed_again(entries, embedder)
        self._redis.write(set_aside=[id.split(" ") for id in report.set_aside])
        return report

    def close(self) -> None:
        self._redis.close()

    def _matching(self, owners: Sequence[Owner], filter: Filter) -> list[Candidates]:
        return [self._index(owner).matching(filter) for owner in owners]

    def _index(self, owner: Owner) -> OwnerIndex:
        return self._refresh(self._codec.owner_key(owner))[0]

    def _refresh(self, key: str) -> tuple[OwnerIndex, tuple[str, int]]:
        """An owner's index as it is now, with the highest stamp and the number of its rows."""
        owner, name = self._cache.use(key), f"owner:{key}"
        with owner.lock:
            # The latest row that was seen comes too. If it has gone, Redis may have been restored.
            recent, size = self._redis.scored_from(name, owner.latest)
            self._take_in(owner, recent)
            if len(owner.stamps) != size or (size and not recent):
                (whole,) = self._redis.read(("ZRANGE", name, 0, -1, "WITHSCORES"))
                for row in owner.stamps.keys() - set(whole[::2]):
                    owner.index.remove(memory_id_of(row))
                    del owner.stamps[row]
                self._take_in(owner, whole)
            self._cache.trim(key, owner)
            return owner.index, (f"{owner.latest:.0f}", len(owner.stamps))

    def _take_in(self, owner: _RedisOwner, rows_and_stamps: list[str]) -> None:
        """Read the rows whose stamps are new. In the list, each row is followed by its stamp."""
        stamps = dict(zip(rows_and_stamps[::2], map(float, rows_and_stamps[1::2]), strict=True))
        changed = [row for row, stamp in stamps.items() if owner.stamps.get(row) != stamp]
        index, rows = owner.index, self._fetch(changed)
        for row in set(changed) - rows.keys():
            index.remove(memory_id_of(row))
        rewritten = []
        for entry in self._decode(rows):
            record, old = entry.record, next(iter(index.lookup("id", [entry.record.id])), None)
            if not old or old.revision != entry.revision:
                rewritten.append(entry)
            elif record.last_accessed_at:
                # It was only used, and keeps its place in the order of writes.
                uses = record.access_count - old.record.access_count
                index.note_use(record.id, uses, record.last_accessed_at)
        index.put(rewritten)
        owner.stamps |= stamps
        owner.latest = max(stamps.values(), default=0)

    def _decode(self, rows: dict[str, Fields]) -> list[Entry]:
        """In the order written. Vectors from before the main store's `reembed` are made again."""
        ordered = sorted(rows, key=lambda row: int(rows[row].get("order", 0)))
        entries = {row: self._codec.entry(row, rows[row]) for row in ordered}
        if stale := [row for row in ordered if rows[row].get("embedder") != self._embedder_key]:
            if self._embedder is None:
                raise ConfigurationError(
                    "Redis holds vectors of another embedder. Run reembed with scope_stores set."
                )
            entries |= self._embed_again({row: entries[row] for row in stale}, self._embedder)
        return list(entries.values())

    def _embed_again(self, entries: dict[str, Entry], embedder: Embedder) -> dict[str, Entry]:
        """Store new vectors for these rows, and return the entries with them."""
        embeddings = embedder.embed_stored([entry.record for entry in entries.values()])
        new = {
            row: replace(entry, embedding=embedding)
            for (row, entry), embedding in zip(entries.items(), embeddings, strict=True)
        }
        vectors = [
            {
                "row": row,
                "revision": entry.revision,
                "fields": self._codec.vector_fields(row, entry.embedding, self._embedder_key),
            }
            for row, entry in new.items()
        ]
        self._redis.write(vectors=vectors)
        return new

    def _fetch(self, rows: Iterable[str]) -> dict[str, Fields]:
        rows = list(rows)
        found = self._redis.read(*(("HGETALL", f"memory:{row}") for row in rows))
        return {row: fields for row, fields in zip(rows, found, strict=True) if fields}

    def _readable(self, rows: Iterable[str]) -> list[Entry]:
        entries = []
        for row, fields in self._fetch(rows).items():
            with suppress(DamagedError):
                entries.append(self._codec.entry(row, fields))
        return entries

    def _rows_by(self, author: str) -> list[str]:
        """The rows that hold an author's text, as the memory or as an earlier version."""
        rows, found = list(self._redis.names("memory:")), []
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            authors = self._redis.read(*(("HGET", f"memory:{row}", "author") for row in batch))
            fields = self._redis.read(*(("HKEYS", f"memory:{row}") for row in batch))
            for row, own, names in zip(batch, authors, fields, strict=True):
                if own == author or any(name.startswith(f"version:{author}:") for name in names):
                    found.append(row)
        return found

    def _remnants_of_eviction(self, changes: Changes) -> list[str]:
        """The rows that have a hash or a place in their owner's set, but not both.

        No other call finds a hash that is in no set, and a place without a hash keeps the memory
        alive in the caches. So an erasure removes both kinds.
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

    def _key_of_main_embedder(self) -> str:
        return self._main.digest("embedder", self._main.manifest.probe)[:8]


class _RedisCodec(Codec):
    """Entries and versions as the fields of a hash, and as write.lua takes them."""

    def put(self, entry: Entry, embedder_key: str, now: datetime) -> dict[str, object]:
        record, row = entry.record, self.row_id(entry.address)
        fields = {
            "record": self.seal_entry(row, entry),
            "revision": entry.revision,
            "author": self.author_of(entry),
            "uses": str(record.access_count),
            "used": record.last_accessed_at.isoformat() if record.last_accessed_at else "",
        }
        vectors = self.vector_fields(row, entry.embedding, embedder_key)
        put: dict[str, object] = {"row": row, "fields": [*chain(*fields.items()), *vectors]}
        if record.expires_at:
            # A span and not a moment, since the engine's clock need not be Redis's.
            ttl = max(math.ceil((record.expires_at - now).total_seconds() * 1000), 1)
            put |= {"ttl": str(ttl), "expires": repr(record.expires_at.timestamp())}
        return put

    def vector_fields(self, row: str, embedding: Embedding, embedder_key: str) -> list[str]:
        return ["embedding", self.seal_embedding(row, embedding), "embedder", embedder_key]

    def version_field(self, version: Version) -> tuple[str, str, str]:
        """The row, the field's name and its value."""
        row, name = self.row_id(version.address), f"version:{self.author_of(version)}:{version.id}"
        return row, name, self.seal_version(f"{row} {name}", version)

    def entry(self, row: str, fields: Fields, embedding: Embedding | None = None) -> Entry:
        embedding = embedding or self.open_embedding(row, fields.get("embedding"))
        entry = self.open_payload(row, fields.get("record")).to_entry(embedding)
        try:
            used = datetime.fromisoformat(fields["used"]) if fields["used"] else None
            return entry.used(int(fields["uses"]), used)
        except (KeyError, ValueError):
            raise damaged(row) from None

    def version(self, row: str, name: str, fields: Fields) -> Version:
        return self.open_payload(f"{row} {name}", fields[name]).to_version(name.rpartition(":")[2])

    def rows_to_check(self, rows: Mapping[str, Fields]) -> Iterator[RowToCheck]:
        for row, fields in rows.items():
            read_text = partial(self.entry, row, fields, _NO_VECTORS)
            read_vectors = partial(self.open_embedding, row, fields.get("embedding"))
            yield RowToCheck(row, read_text, read_vectors)
            for name in _version_fields(fields):
                yield RowToCheck(f"{row} {name}", partial(self.version, row, name, fields))


def _version_fields(fields: Fields) -> list[str]:
    """The names of the fields that hold versions, but for those that a repair has set aside."""
    return [name for name in fields if name.startswith("version:") and not name.endswith(":aside")]

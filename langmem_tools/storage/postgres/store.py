"""One engine's use of a database. Each call is one transaction at most."""

import os
import weakref
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from psycopg.errors import LockNotAvailable

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import StoreError
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.changes import Changes, Expected, StaleReadError
from langmem_tools.storage.cipher import Cipher
from langmem_tools.storage.lookups import By
from langmem_tools.storage.manifest import Manifest
from langmem_tools.storage.owner_index import IndexedReads, OwnerIndex
from langmem_tools.storage.postgres import schema
from langmem_tools.storage.postgres.cache import Cache, State
from langmem_tools.storage.postgres.filters import Parameters, where
from langmem_tools.storage.postgres.pool import SNAPSHOT, Connection, Pool, Row
from langmem_tools.storage.postgres.rows import ENTRIES, ENTRY, Codec, hashed, storable
from langmem_tools.storage.postgres.shortlist import Shortlist
from langmem_tools.storage.postgres.upkeep import Upkeep
from langmem_tools.storage.postgres.url import Url
from langmem_tools.storage.postgres.uses import UseCounter
from langmem_tools.storage.postgres.writer import Writer
from langmem_tools.storage.protocol import RepairReport, StoreInfo, StoreOptions

T = TypeVar("T")
States = dict[str, State]

# A shortlist for one passage costs about as much as loading this many rows.
_ROWS_PER_SHORTLIST = 200
_MAX_BIGINT = 2**63 - 1

_open_stores: "weakref.WeakSet[PostgresStore]" = weakref.WeakSet()


class PostgresStore(IndexedReads):
    def __init__(self, url: str, options: StoreOptions) -> None:
        self._options, self._url = options, Url.parse(url)
        self._pool = Pool(self._url, options.timeout)
        self._start_afresh()
        try:
            self._pool.run(self._open)
        except BaseException:
            self._pool.close()
            raise
        _open_stores.add(self)

    @property
    def manifest(self) -> Manifest:
        return self._manifest

    @property
    def cipher(self) -> Cipher:
        return self._codec.cipher

    def replace_manifest(self, manifest: Manifest) -> None:
        def work(connection: Connection) -> None:
            schema.write_manifest(connection, manifest)
            connection.commit()

        self._alone(work)

    def info(self) -> StoreInfo:
        return self._manifest.info

    def digest(self, *parts: object) -> str:
        return self._codec.cipher.digest(*parts)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        return self._read(owners, partial(self._lookup, owners=owners, by=by, keys=keys))

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        if self._codec.is_sealed:
            return super().select(owners, filter, limit, offset)
        order = "ORDER BY created_at DESC, m.sequence DESC"
        limit = _MAX_BIGINT if limit is None else min(limit, _MAX_BIGINT)
        page = f"LIMIT {limit} OFFSET {min(offset, _MAX_BIGINT)}"
        rows = self._filtered(f"SELECT {ENTRY} FROM {ENTRIES}", owners, filter, f"{order} {page}")
        return list(map(self._codec.entry, rows))

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        if self._codec.is_sealed:
            return super().count(owners, filter)
        rows = self._filtered("SELECT count(*) FROM {schema}.memories m", owners, filter)
        return sum(count for (count,) in rows)

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        def of(connection: Connection, states: States, owner: str) -> Candidates:
            if (state := states.get(owner)) is None:
                return Candidates.of([])
            if self._is_worth_holding(owner, state.size, len(query.passages)):
                return self._cache.index(connection, self._codec, owner, state).matching(filter)
            connection.rows(SNAPSHOT)
            chosen = Shortlist(connection, owner, state.size, query, filter, self._url.large_owner)
            candidates = chosen.candidates(self._codec, limit)
            connection.rollback()
            return candidates

        return self._read(
            owners, lambda on, states: [of(on, states, k) for k in self._keys(owners)]
        )

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        rows = self._rows(
            "SELECT owner, id, version_id, payload FROM {schema}.versions "
            "WHERE owner = %s AND id = ANY(%s)",
            [self._codec.owner_key(owner), storable(list(ids))],
        )
        versions = map(self._codec.version, rows)
        return sorted(versions, key=lambda version: (version.number, version.record.updated_at))

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        self._uses.wait()
        select = f"SELECT {ENTRY} FROM {ENTRIES} WHERE author = %s ORDER BY m.sequence"
        entries = []
        for row in self._rows(select, [self._codec.author_key(tenant, user)]):
            with suppress(StoreError):
                entries.append(self._codec.entry(row))
        return entries

    def owners(self, tenant: str | None = None) -> list[Owner]:
        owners = (
            self._codec.owner(*row)
            for row in self._rows("SELECT owner, name FROM {schema}.owners", [])
        )
        return sorted(owner for owner in owners if tenant in (None, owner.tenant))

    def ledger(self, key: str) -> list[Any]:
        return self._pool.run(lambda connection: self._ledger(connection, key))

    def ledger_keys(self, prefix: str = "") -> list[str]:
        select = "SELECT DISTINCT key FROM {schema}.ledgers WHERE starts_with(key, %s) ORDER BY key"
        return [key for (key,) in self._rows(select, [prefix])]

    def apply(self, changes: Changes, expected: Expected) -> None:
        versions = (old.address for old in changes.versions + changes.erased_versions)
        owners = set(self._keys(one.owner for one in (*changes.puts, *changes.erased, *versions)))
        owners.update(self._keys(read.owner for read in expected.lookups))
        ledgers = {
            *(one.key for one in changes.appends),
            *changes.erased_ledgers,
            *expected.ledgers,
        }

        def work(connection: Connection) -> None:
            authored = self._authored(connection, changes)
            states = self._lock(connection, owners | authored, ledgers, self._pool.timeout)
            if not self._authored(connection, changes) <= owners | authored:
                raise StaleReadError
            expected.check(
                partial(self._lookup, connection, states), partial(self._ledger, connection)
            )
            writer = self._writer(connection, states)
            writer.apply(changes)
            writer.commit()
            for owner, id in changes.erased:
                if state := states.get(key := self._codec.owner_key(owner)):
                    self._cache.note_erased(key, state, id)

        self._pool.run(work)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        self._uses.note([(self._codec.owner_key(owner), storable(id)) for owner, id in used], now)

    def purge(self, now: datetime) -> None:
        def work(connection: Connection) -> None:
            expired = "FROM {schema}.memories WHERE expires_at <= %s"
            if owners := [
                key for (key,) in connection.rows(f"SELECT DISTINCT owner {expired}", [now])
            ]:
                with suppress(LockNotAvailable):
                    states = self._lock(connection, owners, (), 0)
                    writer = self._writer(connection, states)
                    writer.erase(
                        connection.rows(
                            f"SELECT owner, id {expired} AND owner = ANY(%s)", [now, owners]
                        )
                    )
                    writer.commit()

        self._pool.run(work)

    def scrub(self) -> None:
        def work(connection: Connection) -> None:
            connection.patience = None
            tables = ("memories", "windows", "versions", "set_aside", "ledgers", "owners")
            connection.rows("VACUUM " + ", ".join(f"{{schema}}.{table}" for table in tables))

        self._pool.run(work)

    def reembed(self, embedder: Embedder) -> int:
        return self._alone(lambda on: self._upkeep(on).reembed(embedder))

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        return self._alone(lambda on: self._upkeep(on).repair(embedder, dry_run=dry_run))

    def close(self) -> None:
        self._uses.wait()
        self._pool.close()
        self._cache.clear()

    def _start_afresh(self) -> None:
        self._pool.reset()
        self._cache = Cache()
        self._uses: UseCounter = UseCounter(self._pool)
        self._generation = ""

    def _open(self, connection: Connection) -> None:
        schema.prepare(connection, self._options, self._pool.timeout)
        self._manifest = _read_manifest(connection)
        self._codec = Codec(self._manifest, self._manifest.unlock(self._options.key))
        self._states(connection, [])

    def _states(self, connection: Connection, owners: Sequence[str]) -> States:
        generation, states = self._cache.states(connection, owners)
        if generation != self._generation:
            # Re-embedded, repaired, restored, or restarted and so perhaps at an earlier time.
            manifest = _read_manifest(connection)
            if manifest.salt != self._manifest.salt:
                raise StoreError("Another store has taken this one's place. Create a new engine.")
            if self._options.embedder:
                manifest.check_embedder(self._options.embedder)
            self._cache, self._manifest, self._generation = Cache(), manifest, generation
        return states

    def _lock(
        self,
        connection: Connection,
        owners: Collection[str],
        ledgers: Iterable[str],
        timeout: float,
    ) -> States:
        schema.lock(connection, [*owners, *ledgers], timeout)
        return self._states(connection, list(owners))

    def _writer(self, connection: Connection, states: States) -> Writer:
        sizes = {owner: state.size for owner, state in states.items()}
        return Writer(connection, self._codec, sizes, self._url.large_owner)

    def _upkeep(self, connection: Connection) -> Upkeep:
        return Upkeep(connection, self._codec, self._manifest, self._url.large_owner)

    def _alone(self, work: Callable[[Connection], T]) -> T:
        def locked(connection: Connection) -> T:
            schema.lock(connection, None, self._pool.timeout)
            self._states(connection, [])
            return work(connection)

        return self._pool.run(locked)

    def _read(self, owners: Sequence[Owner], work: Callable[[Connection, States], T]) -> T:
        self._uses.wait(keys := self._keys(owners))
        return self._pool.run(lambda connection: work(connection, self._states(connection, keys)))

    def _rows(self, statement: str, parameters: list[Any]) -> list[Row]:
        return self._pool.run(lambda connection: connection.rows(statement, parameters))

    def _filtered(
        self, select: str, owners: Sequence[Owner], filter: Filter, rest: str = ""
    ) -> list[Row]:
        def work(connection: Connection, states: States) -> list[Row]:
            parameters = Parameters()
            passes = where(list(states), filter, parameters)
            return connection.rows(f"{select} WHERE {passes} {rest}", parameters) if states else []

        return self._read(owners, work)

    def _indexes(self, owners: Sequence[Owner]) -> list[OwnerIndex]:
        def work(connection: Connection, states: States) -> list[OwnerIndex]:
            keys = [key for key in self._keys(owners) if key in states]
            return [self._cache.index(connection, self._codec, key, states[key]) for key in keys]

        return self._read(owners, work)

    def _is_worth_holding(self, owner: str, size: int, passages: int) -> bool:
        """Whether loading costs less than this call's shortlists, or a small owner's so far."""
        if self._codec.is_sealed or self._cache.holds(owner):
            return True
        cost = passages * min(_ROWS_PER_SHORTLIST, self._url.large_owner)
        return size <= (cost if size > self._url.large_owner else self._cache.spend(owner, cost))

    def _lookup(
        self,
        connection: Connection,
        states: States,
        owners: Sequence[Owner],
        by: By,
        keys: Collection[str],
    ) -> list[Entry]:
        found: list[Entry] = []
        for owner in filter(states.__contains__, self._keys(owners)):
            if self._cache.holds(owner) or (self._codec.is_sealed and by != "id"):
                index = self._cache.index(connection, self._codec, owner, states[owner])
                found += index.lookup(by, keys)
                continue
            # With OFFSET, the planner goes by the key and not through all of the owner's rows.
            if by == "id":
                test, values = "owner = %(owner)s AND id = ANY(%(keys)s)", storable(list(keys))
            else:
                test, values = "keys && %(keys)s::bigint[]", hashed(owner, by, keys)
            rows = connection.rows(
                f"SELECT {ENTRY} FROM (SELECT * FROM {{schema}}.memories WHERE {test} OFFSET 0) m "
                "LEFT JOIN {schema}.uses USING (owner, id) "
                "WHERE owner = %(owner)s ORDER BY m.sequence",
                {"owner": owner, "keys": values},
            )
            found += map(self._codec.entry, rows)
        return found

    def _ledger(self, connection: Connection, key: str) -> list[Any]:
        select = "SELECT position, payload FROM {schema}.ledgers WHERE key = %s ORDER BY position"
        rows = connection.rows(select, [key])
        return [value for at, text in rows for value in self._codec.open_json(text, f"{key}.{at}")]

    def _authored(self, connection: Connection, changes: Changes) -> set[str]:
        """The owners under which the erased authors have memories."""
        authors = [self._codec.author_key(*author) for author in changes.erased_authors]
        select = "SELECT DISTINCT owner FROM {schema}.memories WHERE author = ANY(%s)"
        return {owner for (owner,) in connection.rows(select, [authors])} if authors else set()

    def _keys(self, owners: Iterable[Owner]) -> list[str]:
        return list(map(self._codec.owner_key, owners))


def _read_manifest(connection: Connection) -> Manifest:
    return Manifest.from_row(connection.rows("SELECT manifest FROM {schema}.store")[0][0])


def _after_fork() -> None:
    for store in _open_stores:
        store._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

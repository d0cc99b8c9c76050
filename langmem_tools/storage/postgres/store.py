"""The `Store` protocol on PostgreSQL. Each call is one transaction at most.

Every read starts by asking for its owners' states, in one round trip. An owner that the process
holds is then answered from the cache, and any other by the database. In a store with a key the
database can test nothing but ids, so owners are always loaded.
"""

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
from langmem_tools.storage.codec import Cipher, DamagedError, RepairReport
from langmem_tools.storage.index import newest_first
from langmem_tools.storage.manifest import Manifest, StoreInfo
from langmem_tools.storage.postgres import schema
from langmem_tools.storage.postgres.cache import PostgresCache, States, UseCounter
from langmem_tools.storage.postgres.connection import (
    ConnectionPool,
    PostgresConnection,
    PostgresUrl,
    Row,
)
from langmem_tools.storage.postgres.rows import (
    ENTRIES,
    ENTRY,
    PostgresCodec,
    SqlParameters,
    hashed,
    storable,
    where,
)
from langmem_tools.storage.postgres.shortlist import PostgresShortlist
from langmem_tools.storage.postgres.writer import PostgresUpkeep, PostgresWriter
from langmem_tools.storage.protocol import (
    By,
    Changes,
    Expected,
    StaleReadError,
    StoreOptions,
    locked_by,
    oldest_first,
)

T = TypeVar("T")

# A shortlist for one passage costs about as much as loading this many rows.
_ROWS_PER_SHORTLIST = 200
_MAX_BIGINT = 2**63 - 1

_open_stores: "weakref.WeakSet[PostgresStore]" = weakref.WeakSet()


class PostgresStore:
    """One engine's use of a database."""

    def __init__(self, url: str, options: StoreOptions) -> None:
        self._options, self._url = options, PostgresUrl.parse(url)
        self._pool = ConnectionPool(self._url, options.timeout)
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
        def work(connection: PostgresConnection) -> None:
            schema.write_manifest(connection, manifest)
            connection.commit()

        self._with_whole_store(work)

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
            return newest_first(self._matching(owners, filter), limit, offset)
        order = "ORDER BY created_at DESC, m.sequence DESC"
        limit = _MAX_BIGINT if limit is None else min(limit, _MAX_BIGINT)
        page = f"LIMIT {limit} OFFSET {min(offset, _MAX_BIGINT)}"
        rows = self._filtered(f"SELECT {ENTRY} FROM {ENTRIES}", owners, filter, f"{order} {page}")
        return list(map(self._codec.entry, rows))

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        if self._codec.is_sealed:
            return sum(some.size for some in self._matching(owners, filter))
        rows = self._filtered("SELECT count(*) FROM {schema}.memories m", owners, filter)
        return sum(count for (count,) in rows)

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        def of_one(connection: PostgresConnection, states: States, key: str) -> Candidates:
            if (state := states.get(key)) is None:
                return Candidates.of([])
            if self._is_worth_holding(key, state.size, len(query.passages)):
                return self._cache.index(connection, self._codec, key, state).matching(filter)
            shortlist = PostgresShortlist(connection, self._url, key, state.size, query, filter)
            return shortlist.read(self._codec, limit)

        def work(connection: PostgresConnection, states: States) -> list[Candidates]:
            return [of_one(connection, states, key) for key in self._keys(owners)]

        return self._read(owners, work)

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        rows = self._rows(
            "SELECT owner, id, version_id, payload FROM {schema}.versions "
            "WHERE owner = %s AND id = ANY(%s)",
            [self._codec.owner_key(owner), storable(list(ids))],
        )
        return oldest_first(map(self._codec.version, rows))

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        self._uses.wait()
        select = f"SELECT {ENTRY} FROM {ENTRIES} WHERE author = %s ORDER BY m.sequence"
        entries = []
        for row in self._rows(select, [self._codec.author_key(tenant, user)]):
            with suppress(DamagedError):
                entries.append(self._codec.entry(row))
        return entries

    def owners(self, tenant: str | None = None) -> list[Owner]:
        rows = self._rows("SELECT owner, name FROM {schema}.owners", [])
        owners = (self._codec.owner(key, name) for key, name in rows)
        return sorted(owner for owner in owners if tenant in (None, owner.tenant))

    def ledger(self, key: str) -> list[Any]:
        return self._pool.run(lambda connection: self._ledger(connection, key))

    def ledger_keys(self, prefix: str = "") -> list[str]:
        select = "SELECT DISTINCT key FROM {schema}.ledgers WHERE starts_with(key, %s) ORDER BY key"
        return [key for (key,) in self._rows(select, [prefix])]

    def apply(self, changes: Changes, expected: Expected) -> None:
        owners, ledgers = locked_by(changes, expected)

        def work(connection: PostgresConnection) -> None:
            locked = {*self._keys(owners), *self._owners_of_erased_authors(connection, changes)}
            states = self._lock(connection, locked, ledgers, self._pool.timeout)
            # An author may have written under another owner while we waited for the locks.
            if not self._owners_of_erased_authors(connection, changes) <= locked:
                raise StaleReadError
            expected.check(
                partial(self._lookup, connection, states), partial(self._ledger, connection)
            )
            writer = self._writer(connection, states)
            writer.apply(changes, expected.absent)
            writer.commit()
            for owner, id in changes.erased:
                if state := states.get(key := self._codec.owner_key(owner)):
                    self._cache.note_erased(key, state, id)

        self._pool.run(work)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        self._uses.note(map(self._codec.primary_key, used), now)

    def purge(self, now: datetime) -> None:
        expired = "FROM {schema}.memories WHERE expires_at <= %s"

        def work(connection: PostgresConnection) -> None:
            owners = [key for (key,) in connection.rows(f"SELECT DISTINCT owner {expired}", [now])]
            if not owners:
                return
            with suppress(LockNotAvailable):
                writer = self._writer(connection, self._lock(connection, owners, (), timeout=0))
                select = f"SELECT owner, id {expired} AND owner = ANY(%s)"
                writer.erase(connection.rows(select, [now, owners]))
                writer.commit()

        self._pool.run(work)

    def scrub(self) -> None:
        def work(connection: PostgresConnection) -> None:
            connection.patience = None
            tables = ("memories", "windows", "versions", "set_aside", "ledgers", "owners")
            connection.rows("VACUUM " + ", ".join(f"{{schema}}.{table}" for table in tables))

        self._pool.run(work)

    def reembed(self, embedder: Embedder) -> int:
        return self._with_whole_store(lambda connection: self._upkeep(connection).reembed(embedder))

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        return self._with_whole_store(
            lambda connection: self._upkeep(connection).repair(embedder, dry_run=dry_run)
        )

    def close(self) -> None:
        self._uses.wait()
        self._pool.close()
        self._cache.clear()

    def _start_afresh(self) -> None:
        """Also called in a forked child, which must share no connection, lock or thread."""
        self._pool.reset()
        self._cache = PostgresCache()
        self._uses: UseCounter = UseCounter(self._pool)
        self._generation = ""

    def _open(self, connection: PostgresConnection) -> None:
        is_upgraded = schema.prepare(connection, self._options, self._pool.timeout)
        self._manifest = schema.read_manifest(connection)
        self._codec = PostgresCodec(self._manifest, self._manifest.unlock(self._options.key))
        if is_upgraded and not self._codec.is_sealed:
            self._upkeep(connection).derive_columns_again()
        connection.commit()
        self._states(connection, [])

    def _keys(self, owners: Iterable[Owner]) -> list[str]:
        return list(map(self._codec.owner_key, owners))

    def _states(self, connection: PostgresConnection, keys: Sequence[str]) -> States:
        generation, states = self._cache.states(connection, keys)
        if generation != self._generation:
            # The store was re-embedded, repaired or restored, or the server has restarted and may
            # have lost writes. Nothing in the cache can be trusted.
            manifest = schema.read_manifest(connection)
            if manifest.salt != self._manifest.salt:
                raise StoreError("Another store has taken this one's place. Create a new engine.")
            if self._options.embedder:
                manifest.check_embedder(self._options.embedder)
            self._cache, self._manifest, self._generation = PostgresCache(), manifest, generation
        return states

    def _read(self, owners: Sequence[Owner], work: Callable[[PostgresConnection, States], T]) -> T:
        keys = self._keys(owners)
        self._uses.wait(keys)
        return self._pool.run(lambda connection: work(connection, self._states(connection, keys)))

    def _rows(self, statement: str, parameters: list[Any]) -> list[Row]:
        return self._pool.run(lambda connection: connection.rows(statement, parameters))

    def _filtered(
        self, select: str, owners: Sequence[Owner], filter: Filter, rest: str = ""
    ) -> list[Row]:
        """The rows of `select WHERE <the filter> rest`."""

        def work(connection: PostgresConnection, states: States) -> list[Row]:
            if not states:
                return []
            parameters = SqlParameters()
            passes = where(list(states), filter, parameters)
            return connection.rows(f"{select} WHERE {passes} {rest}", parameters)

        return self._read(owners, work)

    def _matching(self, owners: Sequence[Owner], filter: Filter) -> list[Candidates]:
        """Load the owners, and filter them in the process."""

        def work(connection: PostgresConnection, states: States) -> list[Candidates]:
            return [
                self._cache.index(connection, self._codec, key, states[key]).matching(filter)
                for key in self._keys(owners)
                if key in states
            ]

        return self._read(owners, work)

    def _is_worth_holding(self, key: str, size: int, passages: int) -> bool:
        """Whether to load an owner, and not ask the database for a shortlist.

        A small owner is loaded once its shortlists have cost as much as loading it would. A large
        one is loaded only if the shortlists of this one call would.
        """
        if self._codec.is_sealed or self._cache.holds(key):
            return True
        cost = passages * min(_ROWS_PER_SHORTLIST, self._url.large_owner)
        if size <= self._url.large_owner:
            cost = self._cache.add_shortlist_cost(key, cost)
        return cost >= size

    def _lookup(
        self,
        connection: PostgresConnection,
        states: States,
        owners: Sequence[Owner],
        by: By,
        keys: Collection[str],
    ) -> list[Entry]:
        found: list[Entry] = []
        for owner in self._keys(owners):
            if owner not in states:
                continue
            if self._cache.holds(owner) or (self._codec.is_sealed and by != "id"):
                index = self._cache.index(connection, self._codec, owner, states[owner])
                found += index.lookup(by, keys)
            else:
                found += map(self._codec.entry, _rows_with_keys(connection, owner, by, keys))
        return found

    def _ledger(self, connection: PostgresConnection, key: str) -> list[Any]:
        select = "SELECT position, payload FROM {schema}.ledgers WHERE key = %s ORDER BY position"
        rows = connection.rows(select, [key])
        return [value for at, text in rows for value in self._codec.open_json(f"{key}.{at}", text)]

    def _owners_of_erased_authors(
        self, connection: PostgresConnection, changes: Changes
    ) -> set[str]:
        authors = [self._codec.author_key(*author) for author in changes.erased_authors]
        select = "SELECT DISTINCT owner FROM {schema}.memories WHERE author = ANY(%s)"
        return {owner for (owner,) in connection.rows(select, [authors])} if authors else set()

    def _lock(
        self,
        connection: PostgresConnection,
        owners: Collection[str],
        ledgers: Iterable[str],
        timeout: float,
    ) -> States:
        """Begin a write to these owners and ledgers."""
        schema.lock(connection, [*owners, *ledgers], timeout)
        return self._states(connection, list(owners))

    def _with_whole_store(self, work: Callable[[PostgresConnection], T]) -> T:
        def locked(connection: PostgresConnection) -> T:
            schema.lock(connection, None, self._pool.timeout)
            self._states(connection, [])
            return work(connection)

        return self._pool.run(locked)

    def _writer(self, connection: PostgresConnection, states: States) -> PostgresWriter:
        sizes = {owner: state.size for owner, state in states.items()}
        return PostgresWriter(connection, self._codec, sizes, self._url.indexed_owner)

    def _upkeep(self, connection: PostgresConnection) -> PostgresUpkeep:
        return PostgresUpkeep(connection, self._codec, self._manifest, self._url.indexed_owner)


def _rows_with_keys(
    connection: PostgresConnection, owner: str, by: By, keys: Collection[str]
) -> list[Row]:
    # With OFFSET, the planner goes by each key and not through all of the owner's rows.
    if by == "id":
        values = storable(list(set(keys)))
        source = """unnest(%(keys)s::text[]) wanted, LATERAL (
            SELECT * FROM {schema}.memories WHERE owner = %(owner)s AND id = wanted OFFSET 0
        ) m"""
    else:
        values = hashed(owner, by, keys)
        source = "(SELECT * FROM {schema}.memories WHERE keys && %(keys)s::bigint[] OFFSET 0) m"
    return connection.rows(
        f"SELECT {ENTRY} FROM {source} "
        "LEFT JOIN {schema}.uses USING (owner, id) WHERE owner = %(owner)s ORDER BY m.sequence",
        {"owner": owner, "keys": values},
    )


def _after_fork() -> None:
    for store in _open_stores:
        store._start_afresh()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

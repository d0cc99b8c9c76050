"""Opens a store, which may be made of several: some scopes in Redis, and all else in the main one.

The main store notes which scopes are in Redis. So an engine that was not told of Redis refuses
to work on those scopes, and cannot report an erasure that left them out.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import Scope
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.codec import Cipher, RepairReport, check_key
from langmem_tools.storage.locations import Location, is_postgres, resolve_location
from langmem_tools.storage.manifest import Manifest, StoreInfo
from langmem_tools.storage.protocol import (
    Append,
    By,
    Changes,
    Expected,
    Lookup,
    StaleReadError,
    Store,
    StoreOptions,
)

if TYPE_CHECKING:
    from langmem_tools.storage.redis import RedisStore

# One of the stores that a `RoutedStore` is made of.
Part: TypeAlias = "Store | RedisStore"

# The ledger whose last value lists the scopes that are kept in Redis.
ROUTES_LEDGER = "scope-stores"
# A copy has this ledger until it has been verified for the first time.
UNFINISHED_LEDGER = "unfinished-copy"
# In `scope_stores`: the scope is back in the main store, and what Redis held is given up.
_MAIN = "main"


def open_store(location: Location, options: StoreOptions) -> Store:
    """The store at a location, without any scopes that it keeps in Redis. To be closed once."""
    check_key(options.key)
    place = resolve_location(location)
    # Imported here, so that a process loads only the database that it uses.
    if is_postgres(place):
        from langmem_tools.storage.postgres import PostgresStore

        return PostgresStore(place, options)
    from langmem_tools.storage.chroma import ChromaStore

    return ChromaStore(place, options)


def open_stores(
    location: Location,
    scope_stores: Mapping[Scope, Any] | None,
    options: StoreOptions,
    clock: Callable[[], datetime],
) -> Store:
    """The store at a location, with the scopes that are kept in Redis. To be closed once."""
    given: dict[str, Any] = {str(scope): url for scope, url in (scope_stores or {}).items()}
    urls = {scope: url for scope, url in given.items() if url != _MAIN}
    for scope, url in urls.items():
        if not (isinstance(url, str) and url.startswith(("redis://", "rediss://", "unix://"))):
            raise ConfigurationError(
                f"scope_stores[{scope!r}] must be a redis:// or rediss:// URL, or {_MAIN!r}."
            )
    with ExitStack() as opened:
        main = opened.enter_context(closing(open_store(location, options)))
        if options.embedder and main.ledger(UNFINISHED_LEDGER):
            raise StoreError(
                "This store is a copy that was interrupted, so memories are missing from it. "
                "Run the copy again. If its source is lost, copy this to a new location."
            )
        routes: dict[str, Part] = {}
        for url in set(urls.values()):
            from langmem_tools.storage.redis import RedisStore

            part = opened.enter_context(closing(RedisStore(url, main, options, clock)))
            routes |= {scope: part for scope in urls if urls[scope] == url}
        in_redis = _note_routes(main, added=urls.keys(), removed=given.keys() - urls.keys())
        close = opened.pop_all().close
        return RoutedStore(main, routes, close) if in_redis else main


def check_reaches_all(store: Store) -> None:
    """For work that must be whole: refuse a store that was opened without some scope's Redis."""
    routed = store.routed_scopes if isinstance(store, RoutedStore) else ()
    if missing := _scopes_in(store.ledger(ROUTES_LEDGER)).difference(routed):
        raise _out_of_reach(min(missing))


def _note_routes(main: Store, added: Collection[str], removed: Collection[str]) -> set[str]:
    """Keep in the main store which scopes are in Redis, and return them."""
    while True:
        ledger = main.ledger(ROUTES_LEDGER)
        scopes = _scopes_in(ledger).union(added).difference(removed)
        if scopes == _scopes_in(ledger):
            return scopes
        with suppress(StaleReadError):
            append = Append(ROUTES_LEDGER, len(ledger), [sorted(scopes)])
            main.apply(Changes(appends=[append]), Expected(ledgers={ROUTES_LEDGER: ledger}))


def _scopes_in(ledger: list[Any]) -> set[str]:
    return set(ledger[-1]) if ledger else set()


def _out_of_reach(scope: str) -> ConfigurationError:
    return ConfigurationError(
        f"This store keeps its {scope} memories in Redis, and this call needs them. Pass the "
        f'store\'s scope_stores. If that Redis is gone for good, pass {{"{scope}": "{_MAIN}"}}.'
    )


class RoutedStore:
    """Sends each owner's entries to the store of its scope. The main store has all the rest."""

    def __init__(self, main: Store, routes: Mapping[str, Part], close: Callable[[], None]) -> None:
        self._main, self._routes, self._close = main, routes, close
        self._parts = [main, *dict.fromkeys(routes.values())]
        self.routed_scopes = frozenset(routes)
        self._unreachable_scopes = _scopes_in(main.ledger(ROUTES_LEDGER)) - self.routed_scopes
        # The owners in Redis of which the main store is known to hold nothing.
        self._moved: set[Owner] = set()

    @property
    def manifest(self) -> Manifest:
        return self._main.manifest

    @property
    def cipher(self) -> Cipher:
        return self._main.cipher

    def replace_manifest(self, manifest: Manifest) -> None:
        self._main.replace_manifest(manifest)

    def info(self) -> StoreInfo:
        return self._main.info()

    def digest(self, *parts: object) -> str:
        return self._main.digest(*parts)

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        return [e for part, some in self._route(owners) for e in part.lookup(some, by, keys)]

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        end = None if limit is None else offset + limit
        found = [e for part, some in self._route(owners) for e in part.select(some, filter, end)]
        return sorted(found, key=lambda entry: entry.record.created_at, reverse=True)[offset:end]

    def count(self, owners: Sequence[Owner], filter: Filter) -> int:
        return sum(part.count(some, filter) for part, some in self._route(owners))

    def candidates(
        self, owners: Sequence[Owner], query: Query, filter: Filter, limit: int
    ) -> list[Candidates]:
        found: dict[Owner, Candidates] = {}
        for part, some in self._route(owners):
            found.update(zip(some, part.candidates(some, query, filter, limit), strict=True))
        return [found[owner] for owner in owners]

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        return self._part_for(owner).history(owner, ids)

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        found = (entry for part in self._parts for entry in part.written_by(tenant, user))
        return list({entry.address: entry for entry in found}.values())

    def owners(self, tenant: str | None = None) -> list[Owner]:
        return sorted({owner for part in self._parts for owner in part.owners(tenant)})

    def ledger(self, key: str) -> list[Any]:
        return self._main.ledger(key)

    def ledger_keys(self, prefix: str = "") -> list[str]:
        return self._main.ledger_keys(prefix)

    def apply(self, changes: Changes, expected: Expected) -> None:
        shares = self._split(changes, expected)
        for share in shares:
            if not share.changes:
                share.expected.check(share.part.lookup, self.ledger)
        _apply_across(shares)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        for part, owners in self._route({address.owner for address in used}):
            part.touch([address for address in used if address.owner in owners], now)

    def purge(self, now: datetime) -> None:
        # An engine that was opened before the scopes moved may still write to the main store.
        self._moved.clear()
        for part in self._parts:
            part.purge(now)

    def scrub(self) -> None:
        self._main.scrub()

    def reembed(self, embedder: Embedder) -> int:
        return sum(part.reembed(embedder) for part in self._parts)

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        reports = [part.repair(embedder, dry_run=dry_run) for part in self._parts]
        return RepairReport(
            memories=sum(report.memories for report in reports),
            versions=sum(report.versions for report in reports),
            reembedded=[id for report in reports for id in report.reembedded],
            set_aside=[id for report in reports for id in report.set_aside],
        )

    def close(self) -> None:
        self._close()

    def _route(self, owners: Iterable[Owner]) -> Iterable[tuple[Part, list[Owner]]]:
        groups: defaultdict[Part, list[Owner]] = defaultdict(list)
        for owner in owners:
            groups[self._part_for(owner)].append(owner)
        return groups.items()

    def _part_for(self, owner: Owner) -> Part:
        if owner.scope in self._unreachable_scopes:
            raise _out_of_reach(owner.scope)
        part = self._routes.get(owner.scope, self._main)
        while part is not self._main and owner not in self._moved:
            with suppress(StaleReadError):
                self._move_from_main(owner, part)
                self._moved.add(owner)
        return part

    def _move_from_main(self, owner: Owner, part: Part) -> None:
        """Hand Redis the entries that an owner had before its scope was put there."""
        if entries := self._main.select([owner], Filter())[::-1]:
            moved = {e.address: replace(e, revision=secrets.token_hex(4)) for e in entries}
            versions = self._main.history(owner, [address.id for address in moved])
            arrive = _Share(part, Changes(puts=moved, versions=versions))
            leave = _Share(self._main, Changes(erased=set(moved)), _expecting(moved, entries))
            _apply_across([arrive, leave])

    def _split(self, changes: Changes, expected: Expected) -> "list[_Share]":
        shares = {part: _Share(part) for part in self._parts}

        def share_of(owner: Owner) -> _Share:
            return shares[self._part_for(owner)]

        for share in shares.values():
            share.changes.erased_authors = changes.erased_authors
        for address, entry in changes.puts.items():
            share_of(address.owner).changes.puts[address] = entry
        for address in changes.erased:
            share_of(address.owner).changes.erased.add(address)
        for version in changes.versions:
            share_of(version.owner).changes.versions.append(version)
        for version in changes.erased_versions:
            share_of(version.owner).changes.erased_versions.append(version)
        for owner in changes.cleared:
            share_of(owner).changes.cleared.append(owner)
        for lookup, revisions in expected.lookups.items():
            share_of(lookup.owner).expected.lookups[lookup] = revisions

        main = shares[self._main]
        main.changes.appends = changes.appends
        main.changes.erased_ledgers = changes.erased_ledgers
        main.changes.scrub_overwritten = changes.scrub_overwritten and bool(main.changes.puts)
        main.expected.ledgers = expected.ledgers
        return list(shares.values())


@dataclass
class _Share:
    """One store's share of a write."""

    part: Part
    changes: Changes = field(default_factory=Changes)
    expected: Expected = field(default_factory=Expected)

    def apply(self) -> None:
        self.part.apply(self.changes, self.expected)


def _apply_across(shares: Sequence[_Share]) -> None:
    """One write to stores that have no common transaction, in an order that never loses text.

    1. All stores but one make their puts, which can be undone.
    2. That one applies its whole share, and so decides whether the write happens.
    3. The others make their erasures or, if a read was stale, undo their puts.
    """
    involved = [share for share in shares if share.changes or share.expected.ledgers]
    if not involved:
        return
    *others, decider = sorted(involved, key=_claim_to_decide)
    undos: list[_Share] = []
    try:
        for share in others:
            undos.append(_make_puts(share))
        decider.apply()
    except StaleReadError:
        for undo in undos:
            # If someone has written over these rows since, their write stands.
            with suppress(StaleReadError):
                if undo.changes:
                    undo.apply()
        raise
    for share in others:
        _make_erasures(share)


def _claim_to_decide(share: _Share) -> tuple[bool, bool, bool]:
    """The share that cannot be undone decides: one that appends to a ledger, or else erases.

    Failing that, one that has read a ledger does. An erasure cancels pending writes by changing
    a ledger, so that must be checked after the puts are made.
    """
    return bool(share.changes.appends), bool(share.changes.erased), bool(share.expected.ledgers)


def _make_puts(share: _Share) -> _Share:
    """Apply a share's puts and new versions, and return the write that undoes them."""
    part, changes, puts = share.part, share.changes, share.changes.puts
    ids: defaultdict[Owner, list[str]] = defaultdict(list)
    for owner, id in puts:
        ids[owner].append(id)
    before = {e.address: e for owner in ids for e in part.lookup([owner], "id", ids[owner])}

    writes = Changes(puts=puts, versions=changes.versions, erased_ledgers=changes.erased_ledgers)
    if writes:
        lookups = _expecting(puts, before.values()).lookups | share.expected.lookups
        part.apply(writes, Expected(lookups, share.expected.ledgers))

    # Two writers may move the same memory here at once. A version that is older than the entry
    # which we found is then the other's copy as well, and the undo must leave it.
    added = [
        version
        for version in changes.versions
        if version.address in before and version.number >= before[version.address].version
    ]
    undo = Changes(puts=before, erased=puts.keys() - before.keys(), erased_versions=added)
    return _Share(part, undo, _expecting(puts, puts.values()))


def _make_erasures(share: _Share) -> None:
    changes = share.changes
    erasures = Changes(
        erased=changes.erased - changes.puts.keys(),
        erased_versions=changes.erased_versions,
        erased_authors=changes.erased_authors,
        cleared=changes.cleared,
        scrub_overwritten=changes.scrub_overwritten,
    )
    if erasures:
        share.part.apply(erasures, Expected())


def _expecting(addresses: Iterable[Address], entries: Iterable[Entry]) -> Expected:
    """Expect each address to hold its entry among `entries`, or nothing if it has none there."""
    found = {entry.address: {entry.record.id: entry.revision} for entry in entries}
    return Expected({Lookup(at.owner, "id", at.id): found.get(at, {}) for at in addresses})

"""One store made of several: some scopes are in Redis, and all else is in the main store."""

import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import datetime
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from langmem_tools.domain.entry import Address, Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import Embedder
from langmem_tools.errors import ConfigurationError, StoreError
from langmem_tools.models import Scope
from langmem_tools.ranking.query import Query
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage.changes import Append, Changes, Expected, StaleReadError
from langmem_tools.storage.locations import Location, open_store
from langmem_tools.storage.lookups import By, Lookup
from langmem_tools.storage.protocol import RepairReport, Store, StoreOptions

if TYPE_CHECKING:
    from langmem_tools.storage.redis import RedisStore

Part: TypeAlias = "Store | RedisStore"

# The ledger of the scopes that are kept in Redis. Its last value lists them.
ROUTES_LEDGER = "scope-stores"
# A copy has this ledger until it has been verified for the first time.
UNFINISHED_LEDGER = "unfinished-copy"
# In `scope_stores`: the scope is back in the main store, and what Redis held is given up.
_MAIN = "main"


def open_stores(
    location: Location,
    scope_stores: Mapping[Scope, Any] | None,
    options: StoreOptions,
    clock: Callable[[], datetime],
) -> Store:
    """The store at a location, with the scopes that are kept elsewhere. To be closed once."""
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
        in_redis = _note_routes(main, urls.keys(), given.keys() - urls.keys())
        close = opened.pop_all().close
        return RoutedStore(main, routes, close) if in_redis else main


def check_reaches_all(store: Store) -> None:
    """For work that must be whole: refuse a store that was opened without some scope's Redis."""
    routed = store.routed if isinstance(store, RoutedStore) else ()
    if missing := _recorded(store.ledger(ROUTES_LEDGER)).difference(routed):
        raise _out_of_reach(min(missing))


def _note_routes(main: Store, added: Collection[str], removed: Collection[str]) -> set[str]:
    """Keep in the main store which scopes are in Redis, and return them."""
    while True:
        known = main.ledger(ROUTES_LEDGER)
        scopes = _recorded(known).union(added).difference(removed)
        if scopes == _recorded(known):
            return scopes
        with suppress(StaleReadError):
            append = Append(ROUTES_LEDGER, len(known), [sorted(scopes)])
            main.apply(Changes(appends=[append]), Expected(ledgers={ROUTES_LEDGER: known}))


def _recorded(ledger: list[Any]) -> set[str]:
    return set(ledger[-1]) if ledger else set()


def _out_of_reach(scope: str) -> ConfigurationError:
    return ConfigurationError(
        f"This store keeps its {scope} memories in Redis, and this call needs them. Pass the "
        f'store\'s scope_stores. If that Redis is gone for good, pass {{"{scope}": "{_MAIN}"}}.'
    )


class RoutedStore:
    def __init__(self, main: Store, routes: Mapping[str, Part], close: Callable[[], None]) -> None:
        self._main, self._routes, self._close = main, routes, close
        self.routed = frozenset(routes)
        self._missing = _recorded(main.ledger(ROUTES_LEDGER)) - self.routed
        self._parts = [main, *dict.fromkeys(routes.values())]
        # The routed owners of which the main store is known to hold nothing.
        self._moved: set[Owner] = set()
        self.info, self.digest, self.scrub = main.info, main.digest, main.scrub
        self.ledger, self.ledger_keys = main.ledger, main.ledger_keys
        self.replace_manifest = main.replace_manifest

    manifest = property(attrgetter("_main.manifest"))
    cipher = property(attrgetter("_main.cipher"))

    def lookup(self, owners: Sequence[Owner], by: By, keys: Collection[str]) -> list[Entry]:
        return [e for part, some in self._route(owners) for e in part.lookup(some, by, keys)]

    def select(
        self, owners: Sequence[Owner], filter: Filter, limit: int | None = None, offset: int = 0
    ) -> list[Entry]:
        end = None if limit is None else offset + limit
        found = [e for part, some in self._route(owners) for e in part.select(some, filter, end)]
        return sorted(found, key=attrgetter("record.created_at"), reverse=True)[offset:end]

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
        return self._part(owner).history(owner, ids)

    def written_by(self, tenant: str, user: str) -> list[Entry]:
        found = (entry for part in self._parts for entry in part.written_by(tenant, user))
        return list({entry.address: entry for entry in found}.values())

    def owners(self, tenant: str | None = None) -> list[Owner]:
        return sorted({owner for part in self._parts for owner in part.owners(tenant)})

    def apply(self, changes: Changes, expected: Expected) -> None:
        plan = {
            part: (Changes(erased_authors=changes.erased_authors), Expected())
            for part in self._parts
        }
        own, read = plan[self._main]
        own.appends, own.erased_ledgers = changes.appends, changes.erased_ledgers
        read.ledgers = expected.ledgers
        for address, entry in changes.puts.items():
            plan[self._part(address.owner)][0].puts[address] = entry
        for address in changes.erased:
            plan[self._part(address.owner)][0].erased.add(address)
        for version in changes.versions:
            plan[self._part(version.owner)][0].versions.append(version)
        for version in changes.erased_versions:
            plan[self._part(version.owner)][0].erased_versions.append(version)
        for owner in changes.cleared:
            plan[self._part(owner)][0].cleared.append(owner)
        for lookup, revisions in expected.lookups.items():
            plan[self._part(lookup.owner)][1].lookups[lookup] = revisions
        own.scrub_overwritten = changes.scrub_overwritten and bool(own.puts)
        for part, (own, read) in plan.items():
            if not own:
                read.check(part.lookup, self.ledger)
        _apply_across(plan)

    def touch(self, used: Sequence[Address], now: datetime) -> None:
        for part, owners in self._route({address.owner for address in used}):
            part.touch([address for address in used if address.owner in owners], now)

    def purge(self, now: datetime) -> None:
        # An engine without `scope_stores` may have written to the main store since.
        self._moved.clear()
        for part in self._parts:
            part.purge(now)

    def reembed(self, embedder: Embedder) -> int:
        return sum(part.reembed(embedder) for part in self._parts)

    def repair(self, embedder: Embedder, *, dry_run: bool) -> RepairReport:
        reports = [vars(part.repair(embedder, dry_run=dry_run)).values() for part in self._parts]
        return RepairReport(*(sum(rest, first) for first, *rest in zip(*reports, strict=True)))

    def close(self) -> None:
        self._close()

    def _route(self, owners: Iterable[Owner]) -> Iterable[tuple[Part, list[Owner]]]:
        groups: dict[Part, list[Owner]] = {}
        for owner in owners:
            groups.setdefault(self._part(owner), []).append(owner)
        return groups.items()

    def _part(self, owner: Owner) -> Part:
        """An owner's store, which first takes over what the main one holds from earlier days."""
        if owner.scope in self._missing:
            raise _out_of_reach(owner.scope)
        part = self._routes.get(owner.scope, self._main)
        while part is not self._main and owner not in self._moved:
            with suppress(StaleReadError):
                if entries := self._main.select([owner], Filter())[::-1]:
                    moved = {e.address: replace(e, revision=secrets.token_hex(4)) for e in entries}
                    versions = self._main.history(owner, [address.id for address in moved])
                    arrive = (Changes(puts=moved, versions=versions), Expected())
                    leave = (Changes(erased=set(moved)), _as_found(moved, entries))
                    _apply_across({part: arrive, self._main: leave})
                self._moved.add(owner)
        return part


def _apply_across(plan: Mapping[Part, tuple[Changes, Expected]]) -> None:
    """One write to stores that share no transaction, in an order in which no failure loses text.

    One store decides, with its whole part. The others are written before it, and erased after it.
    """
    # What cannot be taken back decides: an append to a ledger, or else an erasure. Or else a ledger
    # that was read, so that a write is taken back if an erasure has revoked it meanwhile.
    steps = [(part, *step) for part, step in plan.items() if step[0] or step[1].ledgers]
    steps.sort(
        key=lambda step: (bool(step[1].appends), bool(step[1].erased), bool(step[2].ledgers))
    )
    undo: list[tuple[Part, Changes, Expected]] = []
    try:
        for part, changes, expected in steps[:-1]:
            undo.append((part, *_write_first(part, changes, expected)))
        for part, changes, expected in steps[-1:]:
            part.apply(changes, expected)
    except StaleReadError:
        for part, changes, expected in filter(itemgetter(1), undo):
            # Whoever has written over these rows since has made them their own.
            with suppress(StaleReadError):
                part.apply(changes, expected)
        raise
    for part, changes, _ in steps[:-1]:
        erasures = Changes(
            erased=changes.erased - changes.puts.keys(),
            erased_versions=changes.erased_versions,
            erased_authors=changes.erased_authors,
            cleared=changes.cleared,
            scrub_overwritten=changes.scrub_overwritten,
        )
        if erasures:
            part.apply(erasures, Expected())


def _write_first(part: Part, changes: Changes, expected: Expected) -> tuple[Changes, Expected]:
    """Make a store's puts, and return the write that takes them back."""
    puts, ids = changes.puts, dict[Owner, list[str]]()
    for owner, id in puts:
        ids.setdefault(owner, []).append(id)
    before = {e.address: e for owner in ids for e in part.lookup([owner], "id", ids[owner])}
    lookups = _as_found(puts, before.values()).lookups | expected.lookups
    writes = Changes(puts=puts, versions=changes.versions, erased_ledgers=changes.erased_ledgers)
    if writes:
        part.apply(writes, Expected(lookups, expected.ledgers))
    # A version whose text was not current before was already there, from a rival's same move.
    added = [
        v for v in changes.versions if (old := before.get(v.address)) and v.number >= old.version
    ]
    back = Changes(puts=before, erased=puts.keys() - before.keys(), erased_versions=added)
    return back, _as_found(puts, puts.values())


def _as_found(addresses: Iterable[Address], entries: Iterable[Entry]) -> Expected:
    """That these addresses hold these entries, and the others nothing."""
    found = {entry.address: {entry.record.id: entry.revision} for entry in entries}
    return Expected({Lookup(at.owner, "id", at.id): found.get(at, {}) for at in addresses})

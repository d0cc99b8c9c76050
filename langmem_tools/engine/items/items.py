"""Reads and writes one tenant's items."""

import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Any, NamedTuple

from langmem_tools.domain.entry import ITEMS_SCOPE, Embedding, Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.secrets import find_secrets
from langmem_tools.domain.validation import MAX_QUERY_CHARS, check_text, fold
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.items import catalogue, values
from langmem_tools.engine.items.catalogue import Catalogue, Listing, outlasts
from langmem_tools.engine.items.layout import FILLER, NOBODY, Item, Namespace, Path, Put, owner_of
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError, InvalidInputError
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import rank

MAX_PATH_CHARS = 2000
MAX_LABELS = 32

# The share of its TTL by which an item that is read again and again may outlive it.
_REFRESH_SLACK = 0.01


class Hit(NamedTuple):
    item: Item
    score: float | None = None


class Items:
    def __init__(self, actor: Actor) -> None:
        self._actor = actor
        self._tenant = actor.identity.tenant

    def get(self, path: Path) -> Item | None:
        store, now = self._actor.store, self._actor.now()
        owner, id = path.address(store, self._tenant)
        live = (entry for entry in store.lookup([owner], "id", [id]) if not entry.has_expired(now))
        return next(map(Item, live), None)

    def namespaces(self, prefix: Namespace) -> list[Namespace]:
        return catalogue.namespaces(self._actor.store, self._tenant, prefix, self._actor.now())

    def search(self, prefix: Namespace, query: str | None, where: object, page: slice) -> list[Hit]:
        """The best matches and then the unindexed items; with no query, all as they arrived."""
        test, namespaces = values.parse_filter(where), self.namespaces(prefix)
        hits = [] if query is None else self._ranked(namespaces, query, test, page.stop)
        for namespace in namespaces:
            if len(hits) >= page.stop:
                break
            items = self._select([namespace], test, indexed=None if query is None else False)
            hits += map(Hit, sorted(items, key=lambda item: (item.position, item.path.key)))
        return hits[page]

    def check_put(
        self,
        path: Path,
        value: object,
        *,
        text_of: Callable[[dict[str, Any]], str],
        user: str | None,
        ttl: timedelta | None,
    ) -> Put:
        """`text_of` picks what is searched from the value, once its secrets are dealt with."""
        checker = self._actor.services.checker
        if len(path.namespace) > MAX_LABELS:
            raise InvalidInputError(f"A namespace has {MAX_LABELS} labels at most. Use fewer.")
        name = " ".join([*path.namespace, path.key])
        check_text("The namespace with its key", name, MAX_PATH_CHARS)
        # Redacting would merge different keys, so that policy refuses them too.
        if checker.secrets != "allow" and (secret := next(find_secrets(name), None)):
            raise InvalidInputError(
                f"The namespace or key holds what looks like {secret.kind}, and secrets are not "
                "stored. Use an id or a hash in its place."
            )
        checked = values.check_value(checker, value)
        text = text_of(checked)[: checker.max_chars]
        return Put(path, user, values.to_json(checked), text, ttl)

    def write(self, puts: Sequence[Put], deletes: Collection[Path], read: Collection[Item]) -> None:
        """Put and delete, and start again the TTL of the items that were `read`."""
        actor, now = self._actor, self._actor.now()
        if (puts or deletes) and not actor.writable:
            raise InvalidInputError("This store is read-only: its engine has no writable_scopes.")
        due = {item.path for item in read if actor.writable and item.needs_refresh(now)}
        due -= {*deletes, *(put.path for put in puts)}
        if not (puts or deletes or due):
            return
        texts = [put.text for put in puts if put.text]
        embeddings = dict(zip(texts, actor.services.embedder.embed_memories(texts), strict=True))
        addresses = {
            path: path.address(actor.store, self._tenant)
            for path in (*deletes, *due, *(put.path for put in puts))
        }

        def decide(transaction: Transaction) -> None:
            transaction.prefetch("id", addresses.values())
            listings = Catalogue(transaction, self._tenant, self._filler)
            entries = [_refreshed(transaction, transaction.get(addresses[path])) for path in due]
            unsettled = set()
            for position, put in enumerate(puts, time.time_ns() // 1000):
                address, now = addresses[put.path], transaction.now
                old = transaction.get(address)
                record = put.record(address.id, old.record.created_at if old else now, now)
                extra = put.extra(Item(old).position if old else position)
                embedding = embeddings.get(put.text, self._filler)
                entries.append(Entry(address.owner, record, embedding, extra=extra))
                if old and (
                    old.record.created_by != record.created_by
                    or outlasts(old.record.expires_at, record.expires_at)
                ):
                    unsettled.add(Listing.of(old))
            for entry in filter(None, entries):
                # The listing goes first, so that no crash leaves an item that cannot be found.
                listings.cover(entry)
                transaction.put(entry)
            for owner, id in map(addresses.__getitem__, deletes):
                # From the store itself, since an item that has expired may still be on disk.
                for entry in transaction.store.lookup([owner], "id", [id]):
                    transaction.erase([entry])
                    unsettled.add(Listing.of(entry))
            for listing in unsettled:
                listings.settle(listing)

        transact(actor, decide)

    def assign(self, author_of: Callable[[Namespace], str]) -> int:
        """Give each unassigned item its author, and return how many there were."""
        if not self._actor.writable:
            raise InvalidInputError("This store is read-only: its engine has no writable_scopes.")

        def decide(transaction: Transaction) -> int:
            listings = Catalogue(transaction, self._tenant, self._filler)
            items = _unassigned(self._actor)
            for item in items:
                transaction.depend_on(item.entry)
                listings.cover(entry := item.assigned_to(author_of(item.path.namespace)))
                transaction.put(entry)
            for listing in {Listing.of(item.entry) for item in items}:
                listings.settle(listing)
            return len(items)

        return transact(self._actor, decide)

    def _select(
        self, namespaces: Sequence[Namespace], test: values.Test | None, indexed: bool | None
    ) -> list[Item]:
        owners = [owner_of(self._tenant, namespace) for namespace in namespaces]
        entries = self._actor.store.select(owners, Filter(now=self._actor.now(), indexed=indexed))
        return [item for item in map(Item, entries) if test is None or test(item.value)]

    def _ranked(
        self, namespaces: Sequence[Namespace], text: str, test: values.Test | None, wanted: int
    ) -> list[Hit]:
        services, now = self._actor.services, self._actor.now()
        query = parse_query(check_text("query", text, MAX_QUERY_CHARS), services.embedder, now)
        passing = Filter(now=now, indexed=True)
        if test:
            items = self._select(namespaces, test, indexed=True)
            passing = replace(passing, ids=frozenset(item.entry.record.id for item in items))
        owners = [owner_of(self._tenant, namespace) for namespace in namespaces]
        candidates = services.store.candidates(owners, query, passing, wanted + 1)
        # LangGraph's stores have no threshold: they fill the limit.
        ranked = partial(
            rank,
            query,
            candidates,
            weights=services.weights,
            now=now,
            min_similarity=0.0,
            min_confidence=0.0,
        )
        found = ranked(limit=wanted + 1) if wanted else []
        if len(found) > wanted and found[-1].confidence == found[-2].confidence:
            # The cut falls among equals. Pages fit together only if all of those are put in order.
            found = ranked(limit=sum(some.size for some in candidates))
        hits = [Hit(Item(scored.entry), scored.confidence) for scored in found]
        return sorted(hits, key=lambda hit: (-(hit.score or 0), hit.item.path))[:wanted]

    @cached_property
    def _filler(self) -> Embedding:
        return self._actor.services.embedder.embed_memories([FILLER])[0]


def check_none_unassigned(actor: Actor, names: Collection[str]) -> None:
    """Refuse to speak for all of a user's data while an unassigned item bears their name.

    Erasing it would be a guess: the user "1" does not own the namespace ("projects", "1").
    """
    wanted = [_words(name) for name in names if _words(name).strip()]
    for item in _unassigned(actor):
        labels = [*item.path.namespace, item.path.key]
        if any(name in _words(label) for label in labels for name in wanted):
            raise ConfigurationError(
                f"LangGraph items under {item.path.namespace} may be this user's, but were put "
                "without namespace_to_user, so nothing was done. Say whose they are with "
                "MemoryStore(engine, namespace_to_user=...).assign_users(), and try again."
            )


def _words(label: str) -> str:
    # A label cannot hold a period, so applications put something else for an address's.
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", fold(label))))


def _unassigned(actor: Actor) -> list[Item]:
    now, found = actor.now(), actor.store.written_by(actor.identity.tenant, NOBODY)
    items = (Item(e) for e in found if e.owner.scope == ITEMS_SCOPE and not e.has_expired(now))
    return [item for item in items if item.is_unassigned]


def _refreshed(transaction: Transaction, entry: Entry | None) -> Entry | None:
    """An item with its TTL started again, if it is still there and still needs that."""
    now = transaction.now
    if entry is None or (ttl := Item(entry).ttl) is None or not Item(entry).needs_refresh(now):
        return None
    expiry, slack = now + ttl, ttl * _REFRESH_SLACK
    if entry.record.expires_at and expiry - entry.record.expires_at < slack:
        # Reads are coming fast: this spares the next ones a write each.
        expiry += slack
    return replace(entry, record=entry.record.model_copy(update={"expires_at": expiry}))

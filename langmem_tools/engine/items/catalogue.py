"""The list of a tenant's namespaces, so that a prefix leads to just those under it.

It has one listing for each namespace and author. A listing has the author and the last expiry of
its items, so whatever erases them (`erase_user`, a purge) erases the namespace's name as well.
"""

from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Address, Embedding, Entry, Owner
from langmem_tools.engine.items.layout import FILLER, Namespace, owner_of
from langmem_tools.engine.transaction import Transaction
from langmem_tools.models import MemoryRecord
from langmem_tools.storage import Store
from langmem_tools.storage.lookups import prefix_key


class Listing(NamedTuple):
    namespace: Namespace
    author: str

    @classmethod
    def of(cls, item: Entry) -> "Listing":
        return cls(item.owner.ids, item.record.created_by)


def namespaces(store: Store, tenant: str, prefix: Namespace, now: datetime) -> list[Namespace]:
    """Those that begin with the prefix and hold an item, oldest first."""
    listings = store.lookup([Owner(tenant, CATALOGUE_SCOPE, ())], "prefix", [prefix_key(prefix)])
    found = [
        (entry.record.created_at, tuple(entry.record.metadata["namespace"]))
        for entry in listings
        if not entry.has_expired(now)
    ]
    return list(dict.fromkeys(namespace for _, namespace in sorted(found)))


class Catalogue:
    """Keeps the listings in step with one transaction's items."""

    def __init__(self, transaction: Transaction, tenant: str, filler: Embedding) -> None:
        self._transaction = transaction
        self._owner = Owner(tenant, CATALOGUE_SCOPE, ())
        self._filler = filler

    def cover(self, item: Entry) -> None:
        """List an item's namespace for at least as long as the item lasts."""
        listing, expiry = Listing.of(item), item.record.expires_at
        old = self._transaction.get(self._address(listing))
        if old is None or outlasts(expiry, old.record.expires_at):
            self._put(listing, old, expiry)

    def settle(self, listing: Listing) -> None:
        """Make a listing last just as long as its items, once one has gone or been cut short."""
        transaction, address = self._transaction, self._address(listing)
        owner = owner_of(self._owner.tenant, listing.namespace)
        expiries = [
            e.record.expires_at for e in transaction.lookup(owner, "author", listing.author)
        ]
        old = transaction.get(address)
        if not expiries:
            transaction.changes.erased.add(address)
            return
        last = max(filter(None, expiries)) if all(expiries) else None
        if old is None or old.record.expires_at != last:
            self._put(listing, old, last)

    def _put(self, listing: Listing, old: Entry | None, expiry: datetime | None) -> None:
        now = self._transaction.now
        record = MemoryRecord(
            id=self._address(listing).id,
            content=FILLER,
            metadata={"namespace": list(listing.namespace)},
            created_by=listing.author,
            created_at=old.record.created_at if old else now,
            updated_at=now,
            expires_at=expiry,
        )
        self._transaction.put(Entry(self._owner, record, self._filler))

    def _address(self, listing: Listing) -> Address:
        id = self._transaction.store.digest("listing", self._owner.tenant, *listing)
        return Address(self._owner, id)


def outlasts(first: datetime | None, second: datetime | None) -> bool:
    """Compares two expiries, of which None is never."""
    return second is not None and (first is None or first > second)

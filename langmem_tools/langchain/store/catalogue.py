"""The shelf that lists a tenant's namespaces, so that a prefix leads to just those under it.

It has one listing for each namespace and author. A listing has the author and the last expiry of
its items, so whatever erases them (`erase_user`, the sweep) erases the namespace's name as well.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Embedding, Entry, Owner
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import Session

Namespace = tuple[str, ...]

# The content of rows that are not searched. Every row has vectors, and some embedders refuse "".
FILLER = "-"


class Listing(NamedTuple):
    namespace: Namespace
    author: str


class _Prefixes:
    """The ids of the listings under each prefix, removed ones included."""

    def __init__(self) -> None:
        self.under: defaultdict[Namespace, dict[str, Namespace]] = defaultdict(dict)

    def extend(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            namespace = tuple(entry.record.metadata["namespace"])
            for length in range(len(namespace) + 1):
                self.under[namespace[:length]][entry.record.id] = namespace


class Catalogue:
    """One tenant's catalogue, for the length of one session."""

    def __init__(self, session: Session, tenant: str, now: datetime) -> None:
        self._session = session
        self._owner = Owner(tenant, CATALOGUE_SCOPE, ())
        self._now = now

    def namespaces(self, prefix: Namespace) -> list[Namespace]:
        """Those that begin with the prefix and hold an item, oldest first."""
        shelf = self._shelf()
        found = [
            (shelf.entries[slot].record.created_at, namespace)
            for id, namespace in shelf.index(_Prefixes).under.get(prefix, {}).items()
            if (slot := shelf.slots.get(id)) is not None and shelf.is_live(slot, self._now)
        ]
        return list(dict.fromkeys(namespace for _, namespace in sorted(found)))

    def stage_at_least(self, listing: Listing, expiry: datetime | None, filler: Embedding) -> None:
        """List a namespace until `expiry`, unless it is already listed for longer."""
        old = self._live_record(listing)
        if old is None or (old.expires_at and (expiry is None or expiry > old.expires_at)):
            self.stage(listing, expiry, filler)

    def stage(self, listing: Listing, expiry: datetime | None, filler: Embedding) -> None:
        """List a namespace until `expiry`; None is for ever."""
        old = self._live_record(listing)
        if old is None or old.expires_at != expiry:
            record = MemoryRecord(
                id=self._id(listing),
                content=FILLER,
                metadata={"namespace": list(listing.namespace)},
                created_by=listing.author,
                created_at=old.created_at if old else self._now,
                updated_at=self._now,
                expires_at=expiry,
            )
            self._session.stage(Entry(self._owner, record, filler))

    def rows(self, listings: Sequence[Listing]) -> list[str]:
        """The rows of those of these listings that are stored."""
        stored = self._shelf().slots
        ids = (id for id in map(self._id, listings) if id in stored)
        return [self._session.row_id(self._owner, id) for id in ids]

    def _live_record(self, listing: Listing) -> MemoryRecord | None:
        shelf = self._shelf()
        slot = shelf.slots.get(self._id(listing))
        if slot is None or not shelf.is_live(slot, self._now):
            return None
        return shelf.entries[slot].record

    def _id(self, listing: Listing) -> str:
        return self._session.digest("listing", self._owner.tenant, *listing)

    def _shelf(self) -> MemoryTable:
        return self._session.shelves([self._owner])[0]

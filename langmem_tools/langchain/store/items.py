"""Items as entries on shelves, one shelf a namespace: the layout in docs/langgraph.md."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import numpy as np

from langmem_tools.domain.entry import Embedding, Entry, Owner
from langmem_tools.langchain.store.catalogue import FILLER, Catalogue, Listing, Namespace
from langmem_tools.models import MemoryRecord
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import Session

ITEMS_SCOPE = "namespace"
# The author of items that belong to no user. A user id cannot be empty.
NOBODY = ""

# The share of its TTL by which an item that is read again and again may outlive it.
_REFRESH_SLACK = 0.01


class Address(NamedTuple):
    namespace: Namespace
    key: str


class Draft(NamedTuple):
    """A checked put."""

    address: Address
    author: str
    json: str
    # What is searched; empty if nothing is.
    text: str
    ttl: timedelta | None


class Stored(NamedTuple):
    """An item, with what its entry keeps as JSON read out. `value` is shared: never hand it out."""

    entry: Entry
    address: Address
    json: str
    value: dict[str, Any]
    position: int
    indexed: bool
    ttl: timedelta | None

    @classmethod
    def of(cls, entry: Entry) -> "Stored":
        extra = entry.extra or {}
        return cls(
            entry,
            address_of(entry.record),
            extra["value"],
            json.loads(extra["value"]),
            extra["position"],
            extra["indexed"],
            timedelta(seconds=extra["ttl"]) if extra["ttl"] else None,
        )

    @property
    def listing(self) -> Listing:
        return Listing(self.address.namespace, self.entry.record.created_by)


class Contents:
    """A shelf's items by slot, dead ones included."""

    def __init__(self) -> None:
        self.items: list[Stored] = []
        self.by_author: defaultdict[str, list[int]] = defaultdict(list)
        self.unindexed: list[int] = []
        self.next_position = 0

    def extend(self, entries: Sequence[Entry]) -> None:
        for slot, item in enumerate(map(Stored.of, entries), len(self.items)):
            self.items.append(item)
            self.by_author[item.entry.record.created_by].append(slot)
            if not item.indexed:
                self.unindexed.append(slot)
            self.next_position = max(self.next_position, item.position + 1)


def address_of(record: MemoryRecord) -> Address:
    return Address(tuple(record.metadata["namespace"]), record.metadata["key"])


def record_of(draft: Draft, now: datetime) -> MemoryRecord:
    """A draft's record, as yet without its id, which only a session can make."""
    return MemoryRecord(
        id="",
        content=draft.text or FILLER,
        metadata={"namespace": list(draft.address.namespace), "key": draft.address.key},
        created_by=draft.author,
        created_at=now,
        updated_at=now,
        expires_at=now + draft.ttl if draft.ttl else None,
    )


def needs_refresh(item: Stored, now: datetime) -> bool:
    expiry = item.entry.record.expires_at
    return bool(item.ttl and expiry and expiry - now < item.ttl)


class Items:
    """One tenant's items, for the length of one session."""

    def __init__(self, session: Session, tenant: str, now: datetime) -> None:
        self.now = now
        self.catalogue = Catalogue(session, tenant, now)
        self._session = session
        self._tenant = tenant

    def shelves(self, namespaces: Iterable[Namespace]) -> list[MemoryTable]:
        return self._session.shelves([self._owner(namespace) for namespace in namespaces])

    def find(self, address: Address, *, even_expired: bool = False) -> Stored | None:
        (shelf,) = self.shelves([address.namespace])
        slot = shelf.slots.get(self._id(address))
        if slot is None or not (even_expired or shelf.is_live(slot, self.now)):
            return None
        return shelf.index(Contents).items[slot]

    def row_id(self, item: Stored) -> str:
        return self._session.row_id(item.entry.owner, item.entry.record.id)

    def stage_put(self, draft: Draft, embedding: Embedding, filler: Embedding) -> None:
        namespace = draft.address.namespace
        old = self.find(draft.address)
        (shelf,) = self.shelves([namespace])
        created_at = old.entry.record.created_at if old else self.now
        record = record_of(draft, self.now).model_copy(
            update={"id": self._id(draft.address), "created_at": created_at}
        )
        extra = {
            # As text, so that no parser between here and the disk can change a number.
            "value": draft.json,
            "position": old.position if old else shelf.index(Contents).next_position,
            "indexed": bool(draft.text),
            "ttl": draft.ttl.total_seconds() if draft.ttl else None,
        }
        self._stage(Entry(self._owner(namespace), record, embedding, extra=extra), filler)

    def stage_refresh(self, address: Address, filler: Embedding) -> None:
        """Start an item's TTL again, if it is still there and still needs it."""
        item = self.find(address)
        if item is None or item.ttl is None or not needs_refresh(item, self.now):
            return
        record = item.entry.record
        expiry, slack = self.now + item.ttl, item.ttl * _REFRESH_SLACK
        if record.expires_at and expiry - record.expires_at < slack:
            # Reads are coming fast: this spares the next ones a write each.
            expiry += slack
        refreshed = record.model_copy(update={"expires_at": expiry})
        self._stage(replace(item.entry, record=refreshed), filler)

    def stage_listings(self, listings: Iterable[Listing], filler: Embedding) -> list[str]:
        """Make listings last just as long as their items. Returns the rows of those with none."""
        empty = []
        for listing in listings:
            (shelf,) = self.shelves([listing.namespace])
            slots = np.array(shelf.index(Contents).by_author.get(listing.author, []), np.intp)
            slots = slots[shelf.live(self.now)[slots]]
            if len(slots):
                last = slots[shelf.column("expires")[slots].argmax()]
                self.catalogue.stage(listing, shelf.entries[last].record.expires_at, filler)
            else:
                empty.append(listing)
        return self.catalogue.rows(empty)

    def _stage(self, entry: Entry, filler: Embedding) -> None:
        # The listing goes first, so that no crash can leave an item that searches do not find.
        listing = Listing(entry.owner.ids, entry.record.created_by)
        self.catalogue.stage_at_least(listing, entry.record.expires_at, filler)
        self._session.stage(entry)

    def _owner(self, namespace: Namespace) -> Owner:
        return Owner(self._tenant, ITEMS_SCOPE, namespace)

    def _id(self, address: Address) -> str:
        return self._session.digest("item", self._tenant, *address)

"""Items as entries, with an owner for each namespace: see docs/langgraph.md."""

import json
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from langmem_tools.domain.entry import ITEMS_SCOPE, Address, Entry, Owner
from langmem_tools.models import MemoryRecord
from langmem_tools.storage import Store

Namespace = tuple[str, ...]

# The author of items that belong to no user. A user id cannot be empty.
NOBODY = ""
# The content of entries that are not searched. Each has vectors, and some embedders refuse "".
FILLER = "-"


class Path(NamedTuple):
    namespace: Namespace
    key: str

    def address(self, store: Store, tenant: str) -> Address:
        return Address(owner_of(tenant, self.namespace), store.digest("item", tenant, *self))


class Put(NamedTuple):
    """A checked put."""

    path: Path
    # None if the application has not said whose its items are.
    author: str | None
    json: str
    # What is searched; empty if nothing is.
    text: str
    ttl: timedelta | None

    def record(self, id: str, created_at: datetime, now: datetime) -> MemoryRecord:
        return MemoryRecord(
            id=id,
            content=self.text or FILLER,
            metadata={"namespace": list(self.path.namespace), "key": self.path.key},
            created_by=self.author or NOBODY,
            created_at=created_at,
            updated_at=now,
            expires_at=now + self.ttl if self.ttl else None,
        )

    def extra(self, position: int) -> dict[str, Any]:
        return {
            # As text, so that no parser between here and the disk can change a number.
            "value": self.json,
            "position": position,
            "indexed": bool(self.text),
            "ttl": self.ttl.total_seconds() if self.ttl else None,
            **({"nobodys": True} if self.author == NOBODY else {}),
        }


class Item:
    """A stored item."""

    def __init__(self, entry: Entry) -> None:
        self.entry = entry
        self._extra = entry.extra or {}

    @property
    def path(self) -> Path:
        return Path(self.entry.owner.ids, self.entry.record.metadata["key"])

    @property
    def value(self) -> dict[str, Any]:
        value: dict[str, Any] = json.loads(self._extra["value"])
        return value

    @property
    def position(self) -> int:
        """Rises with the order of arrival."""
        return int(self._extra["position"])

    @property
    def ttl(self) -> timedelta | None:
        return timedelta(seconds=self._extra["ttl"]) if self._extra["ttl"] else None

    @property
    def is_unassigned(self) -> bool:
        """Whether it was never said whose this is, not even that it is nobody's."""
        return self.entry.record.created_by == NOBODY and not self._extra.get("nobodys")

    def assigned_to(self, author: str) -> Entry:
        extra = self._extra | ({"nobodys": True} if author == NOBODY else {})
        return replace(self.entry.changed(created_by=author), extra=extra)

    def to_json(self) -> dict[str, Any]:
        times = {"created_at", "updated_at", "expires_at"}
        fields = self.entry.record.model_dump(mode="json", include=times)
        return {**self.path._asdict(), "value": self.value, **fields}

    def needs_refresh(self, now: datetime) -> bool:
        expiry = self.entry.record.expires_at
        return bool(self.ttl and expiry and expiry - now < self.ttl)


def owner_of(tenant: str, namespace: Namespace) -> Owner:
    return Owner(tenant, ITEMS_SCOPE, namespace)

"""Whom a verb acts for: what they see, and where they may write."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from typing import Any, cast

from langmem_tools.domain.entry import Entry, Owner, Version
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import Identity, parse_writable
from langmem_tools.domain.sharing import may_read
from langmem_tools.engine.services import Services
from langmem_tools.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from langmem_tools.models import MemoryRecord, Scope
from langmem_tools.storage import Store


@dataclass(frozen=True)
class Actor:
    services: Services
    identity: Identity
    writable: frozenset[Scope]
    # Set when a model is acting: what a person has pinned is not a model's to change.
    spare_pinned: bool = False
    # Scopes whose store is down, which a read goes on without.
    skipped_scopes: frozenset[Scope] = frozenset()
    # Set when a model names a subject: only memories about that person or thing count.
    about: str | None = None
    # Set when a save was planned earlier: it goes ahead only if nothing was erased meanwhile.
    permit: str | None = None
    timezone: tzinfo | None = None
    # Set for a token or a tool. Others' memories outside its own scopes are then out of its reach.
    is_restricted: bool = False

    @property
    def store(self) -> Store:
        """The store, whose histories hold only the versions that this actor may read."""
        return cast(Store, _Screened(self.services.store, self.identity))

    def now(self) -> datetime:
        return self.services.now()

    @property
    def zone(self) -> tzinfo:
        """The zone in which the user's days begin."""
        return self.timezone or self.services.clock_zone()

    def narrowed(self, scopes: Iterable[str] | None) -> "Actor":
        """This actor, writing only to those of its scopes that are among `scopes`."""
        return replace(self, writable=self.writable & parse_writable(scopes))

    def owners(self, filter: Filter | None = None) -> list[Owner]:
        """Those whose memories this actor sees, narrowest scope first."""
        scopes = filter.scopes if filter else ()
        return [
            owner
            for scope, owner in self.identity.owners.items()
            if (not scopes or scope in scopes) and scope not in self.skipped_scopes
        ]

    def find(self, id: object, now: datetime) -> Entry:
        return self.find_all([id], now)[0]

    def find_all(self, ids: Iterable[object], now: datetime) -> list[Entry]:
        """The memories with these ids, each once."""
        wanted = list(dict.fromkeys(map(_check_id, ids)))
        found = self.lookup(wanted, now)
        if len(found) < len(wanted):
            # The id is not repeated: a model may have put a memory's text in its place.
            raise NotFoundError(
                "No memory has that id. Search or list memories to get a current id."
            )
        return [found[id] for id in wanted]

    def lookup(self, ids: Collection[str], now: datetime) -> dict[str, Entry]:
        """Those of these ids that name a memory. Where two scopes hold an id, the narrower's."""
        owners = self.owners()
        live = [e for e in self.store.lookup(owners, "id", ids) if not e.has_expired(now)]
        live.sort(key=lambda entry: -owners.index(entry.owner))
        return {entry.record.id: entry for entry in live}

    def writable_owner(self, scope: Scope) -> Owner:
        self.check_writable(scope)
        return self.identity.owner(scope)

    def check_writable(self, scope: Scope) -> None:
        if scope not in self.writable:
            usable = [name for name in self.identity.owners if name in self.writable]
            raise ForbiddenError(
                f"Scope {scope!r} is not among this caller's writable_scopes. "
                f"It can write to: {', '.join(usable) or 'none'}."
            )

    def check_changeable(self, record: MemoryRecord, seen_at: datetime | None = None) -> None:
        """`seen_at` is the `updated_at` that the record had when it was shown to the actor."""
        self.check_writable(record.scope)
        if self.spare_pinned and record.pinned:
            raise InvalidInputError(
                f"Memory {record.id} is pinned, so only a person can change or delete it. "
                "Tell the user, or save the new fact as a memory of its own."
            )
        if seen_at is not None and seen_at != record.updated_at:
            raise ConflictError(
                f"Memory {record.id} has changed since it was shown, so nothing was erased or "
                "changed. Read it again."
            )


class _Screened:
    """Screening here, and not in each verb, means that no verb can forget to."""

    def __init__(self, store: Store, identity: Identity) -> None:
        self._store, self._identity = store, identity

    def history(self, owner: Owner, ids: Collection[str]) -> list[Version]:
        return [old for old in self._store.history(owner, ids) if may_read(self._identity, old)]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def _check_id(id: object) -> str:
    if not isinstance(id, str):
        raise InvalidInputError(f"A memory's id is a string, not {type(id).__name__}.")
    return id

"""One caller of a store: what they see, and where they may write."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from langmem_tools.domain.entry import Entry, Owner
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.identity import Identity
from langmem_tools.domain.validation import check_scope, check_strings
from langmem_tools.engine.runtime import Runtime
from langmem_tools.errors import ConfigurationError, InvalidInputError, NotFoundError
from langmem_tools.models import SCOPES, MemoryRecord, Scope
from langmem_tools.ranking.candidates import Candidates
from langmem_tools.ranking.table import MemoryTable
from langmem_tools.storage import Session


class RevokedError(InvalidInputError):
    """A caller's permit no longer holds."""


class Found(NamedTuple):
    """A memory that a caller can see. `record` has its current use and is safe to hand out."""

    shelf: MemoryTable
    entry: Entry
    record: MemoryRecord

    @classmethod
    def at(cls, shelf: MemoryTable, slot: int) -> "Found":
        return cls(shelf, shelf.entries[slot], shelf.record(slot))


@dataclass(frozen=True)
class Caller:
    runtime: Runtime
    identity: Identity
    writable: frozenset[Scope]
    # Set when a model is acting: what a person has pinned is not a model's to change.
    spare_pinned: bool = False
    # Set when a save was planned earlier: it goes ahead only if nothing was erased meanwhile.
    permit: str | None = None

    def narrowed(self, scopes: Iterable[str] | None) -> "Caller":
        """This caller, writing only to those of its scopes that are among `scopes`."""
        return replace(self, writable=self.writable & parse_writable(scopes))

    def writable_owner(self, scope: Scope) -> Owner:
        self.check_writable(scope)
        return self.identity.owner(scope)

    def check_writable(self, scope: Scope) -> None:
        if scope not in self.writable:
            usable = [name for name in self.identity.owners if name in self.writable]
            raise InvalidInputError(
                f"Scope {scope!r} is not among this caller's writable_scopes. "
                f"It can write to: {', '.join(usable) or 'none'}."
            )

    def check_changeable(self, record: MemoryRecord) -> None:
        self.check_writable(record.scope)
        if self.spare_pinned and record.pinned:
            raise InvalidInputError(
                f"Memory {record.id} is pinned, so only a person can change or delete it. "
                "Tell the user, or save the new fact as a memory of its own."
            )

    def is_revoked(self, session: Session) -> bool:
        tenant, user = self.identity.tenant, self.identity.user
        return self.permit is not None and self.permit != session.permit(tenant, user)

    def check_permit(self, session: Session) -> None:
        if self.is_revoked(session):
            raise RevokedError("The user has erased memories since this save was planned.")

    def revoke_permit(self, session: Session) -> None:
        """What is still being learned may be the very thing that this caller wants gone."""
        session.revoke_permit(self.identity.tenant, self.identity.user)

    def select(self, session: Session, filter: Filter, now: datetime) -> list[Candidates]:
        """What this caller sees through a filter, narrowest scope first."""
        owners = [
            owner
            for scope, owner in self.identity.owners.items()
            if not filter.scopes or scope in filter.scopes
        ]
        shelves = session.shelves(owners)
        return [Candidates(shelf, filter.mask(shelf, now)) for shelf in shelves if len(shelf)]

    def find(self, session: Session, id: object, now: datetime) -> Found:
        if not isinstance(id, str):
            raise InvalidInputError(f"A memory's id is a string, not {type(id).__name__}.")
        for shelf in session.shelves(list(self.identity.owners.values())):
            slot = shelf.slots.get(id)
            if slot is not None and shelf.is_live(slot, now):
                return Found.at(shelf, slot)
        # The id is not repeated: a model may have put a memory's text in its place.
        raise NotFoundError("No memory has that id. Search or list memories to get a current id.")


def parse_writable(scopes: Iterable[str] | None) -> frozenset[Scope]:
    if scopes is None:
        return frozenset(SCOPES)
    try:
        return frozenset(check_scope(scope) for scope in check_strings("writable_scopes", scopes))
    except InvalidInputError as error:
        raise ConfigurationError(f"writable_scopes: {error}") from None

"""Erases memories: by id, or by scope."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.engine import past, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.models import MemoryRecord, Scope


def delete(
    actor: Actor, ids: Iterable[str], seen_at: Mapping[str, datetime], *, revoke: bool = True
) -> list[MemoryRecord]:
    """Erase all of these memories, or none. `revoke=False` lets pending learning go on.

    An id may be that of one earlier version, as `forget` reports it.
    """
    ids = list(ids)

    def decide(transaction: Transaction) -> list[MemoryRecord]:
        now = transaction.now
        entries = actor.find_all([id for id in ids if not past.names_a_version(id)], now)
        versions = [past.find_version(actor, id, now) for id in ids if past.names_a_version(id)]
        for entry in entries:
            actor.check_changeable(entry.record, seen_at.get(entry.record.id))
        for version in versions:
            actor.check_changeable(actor.find(version.record.id, now).record)
        if revoke:
            permits.revoke(actor, transaction)
        validity.erase(transaction, entries)
        transaction.changes.erased_versions += versions
        earlier = [old.record.model_copy(update={"id": old.full_id}) for old in versions]
        return [entry.record_at(now) for entry in entries] + earlier

    return transact(actor, decide)


def clear(actor: Actor, scope: Scope) -> int:
    owner = actor.writable_owner(scope)

    def decide(transaction: Transaction) -> int:
        # A session often ends while its last turn is still being learned.
        if scope != "session":
            permits.revoke(actor, transaction)
        entries = transaction.store.select([owner], Filter())
        transaction.erase(entries)
        transaction.changes.cleared.append(owner)
        return sum(not entry.has_expired(transaction.now) for entry in entries)

    return transact(actor, decide)


def written_by(actor: Actor) -> list[Entry]:
    """The memories and items whose text is the user's, in any scope, newest first."""
    now, written = actor.now(), actor.store.written_by(actor.identity.tenant, actor.identity.user)
    live = (e for e in written if e.owner.scope != CATALOGUE_SCOPE and not e.has_expired(now))
    return sorted(live, key=lambda entry: entry.record.created_at, reverse=True)

"""Erases memories: by id, by scope, or all that a user wrote."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Entry
from langmem_tools.domain.filters import Filter
from langmem_tools.engine import past, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConfigurationError
from langmem_tools.models import PRIVATE_SCOPES, MemoryRecord, Scope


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
        return [entry.record_at(now) for entry in entries] + [old.record for old in versions]

    return transact(actor, decide)


def clear(actor: Actor, scope: Scope) -> int:
    owner = actor.writable_owner(scope)

    def decide(transaction: Transaction) -> int:
        # A session often ends while its last turn is still being learned.
        if scope != "session":
            permits.revoke(actor, transaction)
        entries = transaction.store.select([owner], Filter())
        transaction.erase(entries)
        return sum(not entry.has_expired(transaction.now) for entry in entries)

    return transact(actor, decide)


def erase_user(actor: Actor) -> int:
    identity = actor.identity
    if identity.user_id is None:
        raise ConfigurationError("erase_user needs a named user. Bind a user_id first.")
    actor.check_writable("user")

    def decide(transaction: Transaction) -> int:
        permits.revoke(actor, transaction)
        transaction.changes.erased_authors.append((identity.tenant, identity.user))
        written = written_by(actor)
        for entry in written:
            if entry.version and entry.owner.scope not in PRIVATE_SCOPES:
                _hand_back(actor, transaction, entry)
        return len(written)

    return transact(actor, decide)


def written_by(actor: Actor) -> list[Entry]:
    """The memories and items whose text is the user's, in any scope, newest first."""
    now, written = actor.now(), actor.store.written_by(actor.identity.tenant, actor.identity.user)
    live = (e for e in written if e.owner.scope != CATALOGUE_SCOPE and not e.has_expired(now))
    return sorted(live, key=lambda entry: entry.record.created_at, reverse=True)


def _hand_back(actor: Actor, transaction: Transaction, entry: Entry) -> None:
    """Restore another user's version of a shared memory that this user had rewritten."""
    versions = transaction.store.history(entry.owner, [entry.record.id])
    if others := [old for old in versions if old.record.created_by != actor.identity.user]:
        latest = others[-1]
        record = latest.record.model_copy(update={"scope": entry.owner.scope})
        (embedding,) = actor.services.embed([record])
        transaction.depend_on(entry)
        transaction.put(Entry(entry.owner, record, embedding, version=latest.number))
        transaction.changes.erased_versions.append(latest)

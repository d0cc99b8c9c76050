"""Changes a memory in place, keeping its id and its history."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_tools.domain.entry import Address, Embedding, Entry, Owner, searchable_text, topic_key
from langmem_tools.domain.sharing import credited
from langmem_tools.engine import validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.new_memory import check_fields, check_order, given_due, with_lifetime
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord

# Embeddings at hand, by the text that they are of.
Embeddings = dict[str, Embedding]


def update(
    actor: Actor,
    id: str,
    fields: Mapping[str, Any],
    *,
    keep_history: bool,
    seen_at: datetime | None,
) -> MemoryRecord:
    changes = check_fields(actor, fields, actor.now())
    embeddings: Embeddings = {}

    def decide(transaction: Transaction) -> Entry:
        old = transaction.depend_on(actor.find(id, transaction.now))
        actor.check_changeable(old.record, seen_at)
        if not changes and keep_history:
            return old
        record = _changed(actor, old.record, changes, transaction.now)
        owner = actor.writable_owner(record.scope)
        if owner != old.owner:
            _move(transaction, old, owner, keep_history=keep_history)
        elif not keep_history:
            transaction.changes.erased_versions += transaction.whole_history(old)
            transaction.changes.scrub_overwritten = True
        keep_old = keep_history and record.content != old.record.content
        new = _retimed(actor, transaction, old, replace(old, record=record), fields)
        return revise(actor, transaction, old, new, embeddings, keep_old=keep_old)

    return transact(actor, decide).record_at(actor.now())


def revise(
    actor: Actor,
    transaction: Transaction,
    old: Entry,
    new: Entry,
    embeddings: Embeddings,
    *,
    keep_old: bool,
    retyped: Collection[str] = (),
) -> Entry:
    """Put `new` in place of a memory. With `keep_old`, the old text goes into its history.

    The labels that change become the actor's words, and so do the `retyped` ones.
    """
    record = credited(old.record, new.record, actor.identity.user, retyped)
    new, owner = replace(new, record=record), actor.identity.owner(record.scope)
    holder = topic_holder(transaction, owner, record)
    if holder and holder.record.id != record.id:
        raise InvalidInputError(
            f"Memory {holder.record.id} already has that topic. Replace that memory, "
            "or choose another topic."
        )
    embeddings[searchable_text(old.record)] = old.embedding
    if (text := searchable_text(record)) not in embeddings:
        (embeddings[text],) = actor.services.embed([record])
    if keep_old:
        transaction.keep_version(old, owner)
    version = old.version + keep_old
    return transaction.put(replace(new, owner=owner, embedding=embeddings[text], version=version))


def topic_holder(transaction: Transaction, owner: Owner, record: MemoryRecord) -> Entry | None:
    """The memory that fills this record's topic for its subject, if any."""
    key = topic_key(record)
    holders = transaction.lookup(owner, "topic", key) if key else []
    # A store of format 1 may hold two, such as "home city" and "home_city".
    return max(holders, key=lambda e: (e.record.id == record.id, e.record.updated_at), default=None)


def _move(transaction: Transaction, entry: Entry, owner: Owner, *, keep_history: bool) -> None:
    id = entry.record.id
    # Imports keep ids, so two users can each hold a copy of one memory.
    if transaction.get(Address(owner, id)):
        raise InvalidInputError(
            f"Scope {owner.scope!r} already has a memory with this id. Save the text there instead."
        )
    if keep_history:
        transaction.move_history(entry, owner)
    transaction.erase([entry])


def _retimed(
    actor: Actor, transaction: Transaction, old: Entry, new: Entry, fields: Mapping[str, Any]
) -> Entry:
    """An updated memory, with what its changes mean for when it holds and what it is tied to."""
    record = new.record
    is_reworded = restatement_key(record.content) != restatement_key(old.record.content)
    if is_reworded or record.scope != old.record.scope:
        new = validity.untied(transaction, new)
    if "due_at" in fields:
        new = validity.with_due(new, given_due(actor, fields["due_at"]))
    elif is_reworded and not old.turn:
        new = validity.with_due(new, validity.due_in(record, actor.zone))
    elif new.is_protected:
        new = replace(new, lapses_at=None)
    if "valid_until" in fields and record.valid_until:
        new = validity.told_to_end(transaction, new, record.valid_until)
        if "valid_from" not in fields:
            new = new.changed(valid_from=min(record.valid_from, record.valid_until))
    elif "valid_until" in fields:
        new = validity.brought_back(transaction, new)
    check_order(new.record)
    return new


def _changed(
    actor: Actor, old: MemoryRecord, changes: dict[str, Any], now: datetime
) -> MemoryRecord:
    implied: dict[str, Any] = {"updated_at": now}
    if changes.get("content", old.content) != old.content:
        implied |= {"created_by": actor.identity.user, "confirmations": 0}
        # Correcting a memory that has ended does not move it in time.
        implied |= {} if old.valid_until else {"valid_from": now}
    if old.scope == "session" and changes.get("scope", "session") != "session":
        implied["expires_at"] = implied["paused_expiry"] = None
    return with_lifetime(old.model_copy(update=implied | changes), now)

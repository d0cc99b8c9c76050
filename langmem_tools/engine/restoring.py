"""Puts erased memories back from the caller's copy. The store has kept nothing of them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from pydantic import BaseModel, ValidationError

from langmem_tools.domain.entry import Address, Embedding, Entry, Turn, Version
from langmem_tools.domain.sharing import person
from langmem_tools.engine import past, permits, validity
from langmem_tools.engine.actor import Actor
from langmem_tools.engine.editing import topic_holder
from langmem_tools.engine.ledgers import ledger_key, read_ledger, words_mark
from langmem_tools.engine.new_memory import check_fields, check_order, given_due, with_lifetime
from langmem_tools.engine.superseding import relate
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConflictError, InvalidInputError
from langmem_tools.models import PRIVATE_SCOPES, TURN_TYPE, ForgetMatch, Forgotten, MemoryRecord

Erased = Forgotten | ForgetMatch | MemoryRecord | Iterable[ForgetMatch | MemoryRecord]

_ID = re.compile(r"[\w-]{1,64}(?:\.[\w-]{1,64})?", re.ASCII)
_TEXTS = {"content", "type", "topic", "description", "subject", "source", "tags", "metadata"}
_TIMES = {"created_at", "valid_from", "valid_until", "due_at"}


def restore(actor: Actor, erased: Erased) -> list[MemoryRecord]:
    """Put all of these back, or none. One that is there already is left as it is."""
    records = [_checked(actor, record) for record in _records(erased)]
    memories = [record for record in records if not past.names_a_version(record.id)]
    embeddings = actor.services.embed(memories)

    def decide(transaction: Transaction) -> list[MemoryRecord]:
        permits.check(actor, transaction)
        put = [
            _put_back(actor, transaction, record, embedding)
            for record, embedding in zip(memories, embeddings, strict=True)
            if not _is_there(actor, transaction, record)
        ]
        _tie_again(actor, transaction, put)
        for record in records:
            if past.names_a_version(record.id):
                _put_back_version(actor, transaction, record)
        restored = {(e.record.scope, e.record.id): transaction.latest(e).record for e in put}
        return [restored.get((record.scope, record.id), record) for record in records]

    return [record.model_copy(deep=True) for record in transact(actor, decide)]


def _records(erased: object) -> list[MemoryRecord]:
    if isinstance(erased, Forgotten):
        erased = erased.deleted
    is_one = isinstance(erased, BaseModel | Mapping | str | bytes)
    items = erased if isinstance(erased, Iterable) and not is_one else [erased]
    try:
        return [
            MemoryRecord.model_validate(item.memory if isinstance(item, ForgetMatch) else item)
            for item in items
        ]
    except ValidationError:
        raise InvalidInputError(
            "restore takes what forget or delete returned, or a list of those memories. "
            "An id is not enough, since the store keeps nothing of what is erased."
        ) from None


def _checked(actor: Actor, record: MemoryRecord) -> MemoryRecord:
    """The copy comes from the caller, so it is held to all that a save is."""
    now, user = actor.now(), actor.identity.user
    if not _ID.fullmatch(record.id):
        raise InvalidInputError("That is no memory's id. Pass the memory as it was returned.")
    actor.writable_owner(record.scope)
    times = (value for value in vars(record).values() if hasattr(value, "tzinfo"))
    if not all(time.tzinfo for time in times):
        raise InvalidInputError(f"Memory {record.id} has a time without a zone. Pass it unchanged.")
    if record.expires_at and record.expires_at <= now:
        raise InvalidInputError(f"Memory {record.id} has expired since. Save its text anew.")
    if record.created_by != user and record.scope in PRIVATE_SCOPES:
        raise InvalidInputError(
            f"Memory {record.id} was another user's. Restore it as the user who erased it."
        )
    fields = check_fields(actor, record.model_dump(include=_TEXTS | _TIMES), now)
    if actor.is_restricted:
        # Nothing proves who wrote it, and a token must not put words in another's mouth.
        fields |= {"created_by": user, "labelled_by": {}}
    record = with_lifetime(record.model_copy(update=fields), now)
    check_order(record)
    return record


def _is_there(actor: Actor, transaction: Transaction, record: MemoryRecord) -> bool:
    there = transaction.get(Address(actor.identity.owner(record.scope), record.id))
    if there and there.record.content != record.content:
        raise ConflictError(
            f"Memory {record.id} exists and has another text, so nothing was restored. "
            "Save this text as a new memory."
        )
    return there is not None


def _put_back(
    actor: Actor, transaction: Transaction, record: MemoryRecord, embedding: Embedding
) -> Entry:
    entry = Entry(actor.identity.owner(record.scope), record, embedding)
    if holder := topic_holder(transaction, entry.owner, record):
        raise ConflictError(
            f"Memory {holder.record.id} has taken the topic of {record.id}, so nothing was "
            "restored. Delete that memory or change its topic, and restore again."
        )
    if record.type == TURN_TYPE:
        entry = replace(entry, turn=_place_in_conversation(transaction, entry))
    if record.due_at:
        named = validity.due_in(record, actor.zone)
        due = named if named and named.at == record.due_at else given_due(actor, record.due_at)
        entry = validity.with_due(entry, due)
    return transaction.put(entry)


def _place_in_conversation(transaction: Transaction, entry: Entry) -> Turn | None:
    """A conversation's ledger outlives its turns, and still has this one's mark."""
    store, record = transaction.store, entry.record
    name = (record.source or "").removeprefix("conversation ")
    key = ledger_key(store, entry.owner, record.created_by, name)
    own = {words_mark(store, key, record, is_dated=is_dated) for is_dated in (True, False)}
    marks = read_ledger(transaction, key)
    return next((Turn(key, at) for at, mark in enumerate(marks) if mark.words in own), None)


def _tie_again(actor: Actor, transaction: Transaction, put: list[Entry]) -> None:
    """Find their twins and links as a save does, and what they had ended. Nothing is ended anew."""
    for entry in put:
        successor = entry.record.superseded_by
        if successor and not transaction.get(Address(entry.owner, successor)):
            transaction.put(entry.ended(entry.record.valid_until, None, guessed=True))
    facts = [entry for entry in put if entry.turn is None]
    effects = relate(actor, transaction, facts, may_link={e.address for e in facts}, may_end=())
    for entry in facts:
        since, id = entry.record.valid_from, entry.record.id
        for old in effects[entry.address].related:
            if old.record.valid_until == since and not old.record.superseded_by:
                old = transaction.depend_on(old)
                transaction.put(old.ended(since, id, guessed=old.is_ended_by_guess))


def _put_back_version(actor: Actor, transaction: Transaction, record: MemoryRecord) -> None:
    owner, (id, _, version_id) = actor.identity.owner(record.scope), record.id.partition(".")
    current = transaction.get(Address(owner, id))
    if current is None:
        raise InvalidInputError(
            f"{record.id} is an earlier version of a memory that is gone. Restore that one too."
        )
    actor.check_changeable(current.record)
    if all(known.id != version_id for known in transaction.store.history(owner, [id])):
        earlier = record.model_copy(update={"id": id})
        # It may date from before the memory was shared, so it comes back for this user alone.
        readers = (person(owner.tenant, actor.identity.user),)
        version = Version(owner, earlier, current.version, version_id, readers)
        transaction.changes.versions.append(version)
        transaction.put(replace(current, version=current.version + 1))

"""Erases memories by their id or scope, and puts them back from the caller's copy."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime

from pydantic import BaseModel, ValidationError

from langmem_tools.domain.entry import (
    Address,
    Embedding,
    Entry,
    Version,
    VersionEntry,
    VersionId,
    check_order,
    topic_key,
    with_lifetime,
)
from langmem_tools.domain.filters import Filter
from langmem_tools.domain.sharing import person
from langmem_tools.engine import endings, history
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.conversations import place_in_conversation
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import ConflictError, InvalidInputError
from langmem_tools.models import (
    PRIVATE_SCOPES,
    TURN_TYPE,
    ForgetMatch,
    Forgotten,
    MemoryRecord,
    Scope,
)

Erased = Forgotten | ForgetMatch | MemoryRecord | Iterable[ForgetMatch | MemoryRecord]

_ID = re.compile(r"[\w-]{1,64}(?:\.[\w-]{1,64})?", re.ASCII)
_TEXTS = {"content", "type", "topic", "description", "subject", "source", "tags", "metadata"}
_TIMES = {"created_at", "valid_from", "valid_until", "due_at"}


# By id and by scope


def delete_many(
    caller: Caller,
    ids: Iterable[str],
    *,
    if_unchanged_since: Mapping[str, datetime] | None = None,
    cancel_learning: bool = True,
) -> list[MemoryRecord]:
    """Erase all of these memories, or none. `if_unchanged_since` is by id.

    An id may be that of one earlier version, as `forget` reports it.
    """
    parsed = [(id, VersionId.parse(id)) for id in ids]
    seen_at = if_unchanged_since or {}

    def decide(transaction: Transaction) -> list[MemoryRecord]:
        now = transaction.now
        entries = caller.find_all([id for id, version_id in parsed if not version_id], now)
        versions = [history.find_version(caller, one, now) for _, one in parsed if one]
        for entry in entries:
            caller.check_changeable(entry.record, seen_at.get(entry.record.id))
        for version in versions:
            caller.check_changeable(caller.find(version.record.id, now).record)
        if cancel_learning:
            transaction.remove_erasure_stamp()
        erase_entries(transaction, entries)
        transaction.changes.erased_versions += versions
        return [entry.record_at(now) for entry in entries] + [old.public_record for old in versions]

    return transact(caller, decide)


def clear(caller: Caller, scope: Scope) -> int:
    owner = caller.writable_owner(scope)

    def decide(transaction: Transaction) -> int:
        # A session often ends while its last turn is still being learned.
        if scope != "session":
            transaction.remove_erasure_stamp()
        entries = transaction.store.select([owner], Filter())
        transaction.erase(entries)
        transaction.changes.cleared.append(owner)
        return sum(not entry.has_expired(transaction.now) for entry in entries)

    return transact(caller, decide)


def erase_entries(transaction: Transaction, entries: Iterable[Entry]) -> None:
    """Erase memories and versions. What they had ended passes to their own successors."""
    erased = {}
    for entry in entries:
        if isinstance(entry, VersionEntry):
            transaction.changes.erased_versions.append(entry.stored)
        else:
            erased[entry.address] = transaction.depend_on(entry)
    transaction.prefetch("link", erased)
    transaction.erase(erased.values())
    for owner, id in erased:
        successor = _surviving_successor(Address(owner, id), erased)
        for earlier in transaction.lookup(owner, "link", id):
            if earlier.record.superseded_by == id:
                until = earlier.record.valid_until
                transaction.put(earlier.ended(until, successor, guessed=earlier.is_ended_by_guess))


def _surviving_successor(address: Address, erased: Mapping[Address, Entry]) -> str | None:
    id: str | None = address.id
    # Bounded, since an import can make successors form a circle.
    for _ in erased:
        if not id or not (entry := erased.get(Address(address.owner, id))):
            break
        id = entry.record.superseded_by
    return id


# Putting back


def restore(caller: Caller, erased: Erased) -> list[MemoryRecord]:
    """Put all of these back, or none. One that is there already is left as it is."""
    records = [_checked(caller, record) for record in _records_in(erased)]
    memories = [record for record in records if not VersionId.parse(record.id)]
    embeddings = caller.embed(memories)

    def decide(transaction: Transaction) -> list[MemoryRecord]:
        transaction.check_erasure_stamp()
        put = [
            _put_back(transaction, record, embedding)
            for record, embedding in zip(memories, embeddings, strict=True)
            if not _is_there(transaction, record)
        ]
        _link_again(transaction, put)
        for record in records:
            if version_id := VersionId.parse(record.id):
                _put_back_version(transaction, record, version_id)
        restored = {(e.record.scope, e.record.id): transaction.latest(e).record for e in put}
        return [restored.get((record.scope, record.id), record) for record in records]

    return [record.model_copy(deep=True) for record in transact(caller, decide)]


def _records_in(erased: object) -> list[MemoryRecord]:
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


def _checked(caller: Caller, record: MemoryRecord) -> MemoryRecord:
    """The copy comes from the caller, so it is held to all that a save is."""
    now, user = caller.now(), caller.identity.user
    if not _ID.fullmatch(record.id):
        raise InvalidInputError("That is no memory's id. Pass the memory as it was returned.")
    caller.writable_owner(record.scope)
    times = (value for value in vars(record).values() if isinstance(value, datetime))
    if not all(time.tzinfo for time in times):
        raise InvalidInputError(f"Memory {record.id} has a time without a zone. Pass it unchanged.")
    if record.expires_at and record.expires_at <= now:
        raise InvalidInputError(f"Memory {record.id} has expired since. Save its text anew.")
    if record.created_by != user and record.scope in PRIVATE_SCOPES:
        raise InvalidInputError(
            f"Memory {record.id} was another user's. Restore it as the user who erased it."
        )
    fields = caller.checker.fields(record.model_dump(include=_TEXTS | _TIMES), now, caller.zone)
    if caller.is_restricted:
        # Nothing proves who wrote it, and a token must not put words in another's mouth.
        fields |= {"created_by": user, "labelled_by": {}}
    record = with_lifetime(record.model_copy(update=fields), now)
    check_order(record)
    return record


def _is_there(transaction: Transaction, record: MemoryRecord) -> bool:
    there = transaction.get(Address(transaction.caller.identity.owner(record.scope), record.id))
    if there and there.record.content != record.content:
        raise ConflictError(
            f"Memory {record.id} exists and has another text, so nothing was restored. "
            "Save this text as a new memory."
        )
    return there is not None


def _put_back(transaction: Transaction, record: MemoryRecord, embedding: Embedding) -> Entry:
    caller = transaction.caller
    entry = Entry(caller.identity.owner(record.scope), record, embedding)
    if holder := transaction.topic_holder(entry.owner, topic_key(record)):
        raise ConflictError(
            f"Memory {holder.record.id} has taken the topic of {record.id}, so nothing was "
            "restored. Delete that memory or change its topic, and restore again."
        )
    if record.type == TURN_TYPE:
        entry = replace(entry, turn=place_in_conversation(transaction, entry))
    if record.due_at:
        # Only the text says how long a plan lasts.
        due = endings.due_in(record, caller)
        if due is None or due.at != record.due_at:
            due = endings.given_due(record.due_at, caller.zone)
        entry = endings.with_due(entry, due)
    return transaction.put(entry)


def _link_again(transaction: Transaction, put: list[Entry]) -> None:
    """Find their twins and links as a save does, and what they had ended. Nothing is ended anew."""
    for entry in put:
        successor = entry.record.superseded_by
        if successor and not transaction.get(Address(entry.owner, successor)):
            transaction.put(entry.ended(entry.record.valid_until, None, guessed=True))
    facts = [entry for entry in put if entry.turn is None]
    effects = endings.relate(transaction, facts, may_link={e.address for e in facts}, may_end=())
    for entry in facts:
        since, id = entry.record.valid_from, entry.record.id
        for old in effects[entry.address].related:
            if old.record.valid_until == since and not old.record.superseded_by:
                old = transaction.depend_on(old)
                transaction.put(old.ended(since, id, guessed=old.is_ended_by_guess))


def _put_back_version(transaction: Transaction, record: MemoryRecord, id: VersionId) -> None:
    caller = transaction.caller
    owner = caller.identity.owner(record.scope)
    current = transaction.get(Address(owner, id.memory))
    if current is None:
        raise InvalidInputError(
            f"{record.id} is an earlier version of a memory that is gone. Restore that one too."
        )
    caller.check_changeable(current.record)
    if all(known.id != id.version for known in caller.history(current)):
        earlier = record.model_copy(update={"id": id.memory})
        # It may date from before the memory was shared, so it comes back for this user alone.
        readers = (person(owner.tenant, caller.identity.user),)
        version = Version(owner, earlier, current.version, id.version, readers)
        transaction.changes.versions.append(version)
        transaction.put(replace(current, version=current.version + 1))

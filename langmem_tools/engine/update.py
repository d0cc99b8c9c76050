"""Changes a memory in place, keeping its id and its history."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from langmem_tools.domain.entry import (
    Address,
    Embedding,
    Entry,
    Owner,
    check_order,
    searchable_text,
    topic_key,
    with_lifetime,
)
from langmem_tools.domain.sharing import credited
from langmem_tools.domain.validation import When, check_flag, check_time
from langmem_tools.engine import endings
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord

# The embeddings that one call has made, by their text, so that a retry need not make them again.
Embeddings = dict[str, Embedding]


def update(
    caller: Caller,
    id: str,
    arguments: Mapping[str, Any],
    keep_history: bool,
    if_unchanged_since: When | None,
) -> MemoryRecord:
    """`arguments` holds only those of `MemoryEngine.update` that were given."""
    keep_history = check_flag("keep_history", keep_history)
    seen_at = None
    if if_unchanged_since is not None:
        seen_at = check_time("if_unchanged_since", if_unchanged_since)
    changes = caller.checker.fields(arguments, caller.now(), caller.zone)
    embeddings: Embeddings = {}

    def decide(transaction: Transaction) -> Entry:
        old = transaction.depend_on(caller.find(id, transaction.now))
        caller.check_changeable(old.record, seen_at)
        if not changes and keep_history:
            return old
        record = _changed(caller, old.record, changes, transaction.now)
        owner = caller.writable_owner(record.scope)
        if owner != old.owner:
            _move(transaction, old, owner, keep_history=keep_history)
        elif not keep_history:
            transaction.changes.erased_versions += caller.history(old, unreadable_too=True)
            transaction.changes.scrub_overwritten = True
        new = _with_dates_and_links(transaction, old, replace(old, record=record), arguments)
        keep_old = keep_history and record.content != old.record.content
        return revise(transaction, old, new, embeddings, keep_old=keep_old)

    return transact(caller, decide).record_at(caller.now())


def _changed(
    caller: Caller, old: MemoryRecord, changes: dict[str, Any], now: datetime
) -> MemoryRecord:
    """The record with the changes that were asked for, and those that follow from them."""
    implied: dict[str, Any] = {"updated_at": now}
    if changes.get("content", old.content) != old.content:
        implied |= {"created_by": caller.identity.user, "confirmations": 0}
        # Correcting a memory that has ended does not move it in time.
        if not old.valid_until:
            implied["valid_from"] = now
    if old.scope == "session" and changes.get("scope", "session") != "session":
        implied["expires_at"] = implied["paused_expiry"] = None
    return with_lifetime(old.model_copy(update=implied | changes), now)


def _move(transaction: Transaction, entry: Entry, owner: Owner, *, keep_history: bool) -> None:
    # Imports keep ids, so two users can each hold a copy of one memory.
    if transaction.get(Address(owner, entry.record.id)):
        raise InvalidInputError(
            f"Scope {owner.scope!r} already has a memory with this id. Save the text there instead."
        )
    if keep_history:
        transaction.move_history(entry, owner)
    transaction.erase([entry])


def _with_dates_and_links(
    transaction: Transaction, old: Entry, new: Entry, arguments: Mapping[str, Any]
) -> Entry:
    """What the changes mean for when the memory holds, and for its links to others."""
    record, zone = new.record, transaction.caller.zone
    is_reworded = restatement_key(record.content) != restatement_key(old.record.content)
    if is_reworded or record.scope != old.record.scope:
        new = endings.unlinked(transaction, new)
    if "due_at" in arguments:
        new = endings.with_due(new, endings.given_due(arguments["due_at"], zone))
    elif is_reworded and not old.turn:
        new = endings.with_due(new, endings.due_in(record, zone))
    elif new.is_protected:
        new = replace(new, lapses_at=None)
    if "valid_until" in arguments and record.valid_until:
        new = endings.told_to_end(transaction, new, record.valid_until)
        if "valid_from" not in arguments:
            new = new.changed(valid_from=min(record.valid_from, record.valid_until))
    elif "valid_until" in arguments:
        new = endings.brought_back(transaction, new)
    check_order(new.record)
    return new


def revise(
    transaction: Transaction,
    old: Entry,
    new: Entry,
    embeddings: Embeddings,
    *,
    keep_old: bool,
    retyped: Collection[str] = (),
) -> Entry:
    """Put `new` in place of a memory. With `keep_old`, the old text goes into its history.

    The labels that change count as the caller's words from now on, and so do the `retyped` ones.
    """
    caller = transaction.caller
    record = credited(old.record, new.record, caller.identity.user, retyped)
    owner = caller.identity.owner(record.scope)
    holder = transaction.topic_holder(owner, topic_key(record), record.id)
    if holder and holder.record.id != record.id:
        raise InvalidInputError(
            f"Memory {holder.record.id} already has that topic. Replace that memory, "
            "or choose another topic."
        )
    embeddings[searchable_text(old.record)] = old.embedding
    new = replace(
        new, owner=owner, record=record, embedding=embedding_of(caller, record, embeddings)
    )
    if keep_old:
        transaction.keep_version(old, owner)
        new = replace(new, version=old.version + 1)
    return transaction.put(new)


def embedding_of(caller: Caller, record: MemoryRecord, known: Embeddings) -> Embedding:
    if (text := searchable_text(record)) not in known:
        (known[text],) = caller.embed([record])
    return known[text]

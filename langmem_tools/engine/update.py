"""Changes a memory in place, keeping its id and its history."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from difflib import SequenceMatcher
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
from langmem_tools.domain.obligations import is_overdue
from langmem_tools.domain.sharing import credited
from langmem_tools.domain.validation import When, check_flag, check_time
from langmem_tools.engine import endings
from langmem_tools.engine.caller import Caller
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import InvalidInputError
from langmem_tools.language.due import Due
from langmem_tools.language.spelling import restatement_key
from langmem_tools.models import MemoryRecord

# The embeddings that one call has made, by their text, so that a retry need not make them again.
Embeddings = dict[str, Embedding]

# The share of their letters that two spellings of one word have in common.
_SAME_WORD = 0.8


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
        record = _changed(caller, old, changes, transaction.now)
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


def _changed(caller: Caller, entry: Entry, changes: dict[str, Any], now: datetime) -> MemoryRecord:
    """The record with the changes that were asked for, and those that follow from them."""
    old = entry.record
    implied: dict[str, Any] = {"updated_at": now}
    if (content := changes.get("content", old.content)) != old.content:
        implied |= {"created_by": caller.identity.user, "confirmations": 0}
        # A new statement holds from when it is made. A correction does not move a memory in time.
        if not (
            old.valid_until or _has_chosen_start(entry) or differs_by_typos(old.content, content)
        ):
            implied["valid_from"] = now
    if old.scope == "session" and changes.get("scope", "session") != "session":
        implied["expires_at"] = implied["paused_expiry"] = None
    return with_lifetime(old.model_copy(update=implied | changes), now)


def _has_chosen_start(entry: Entry) -> bool:
    """Whether someone gave `valid_from`, which otherwise is when the text was written."""
    record = entry.record
    if entry.version:
        return not record.created_at <= record.valid_from <= record.updated_at
    return record.valid_from not in (record.created_at, record.updated_at)


def differs_by_typos(old: str, new: str) -> bool:
    """Whether two texts have the same words and numbers, but for their spelling."""
    before, after = (re.findall(r"\w+|[^\w\s.,;:!?'’\"-]", text.casefold()) for text in (old, new))
    if "".join(before) == "".join(after):
        # Only spaces or punctuation differ, which matters in a number.
        return re.findall(r"-?\d+", old) == re.findall(r"-?\d+", new)
    return len(before) == len(after) and all(map(_is_same_word, before, after))


def _is_same_word(old: str, new: str) -> bool:
    if old == new or not (old.isalpha() and new.isalpha()):
        return old == new
    # The first letter tells "likes" from "dislikes" and "able" from "unable".
    is_close = old[0] == new[0] and SequenceMatcher(None, old, new).ratio() >= _SAME_WORD
    return is_close or sorted(old) == sorted(new)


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
    says_otherwise = is_reworded and not differs_by_typos(old.record.content, record.content)
    if says_otherwise or record.scope != old.record.scope:
        new = endings.unlinked(transaction, new)
    if says_otherwise and record.valid_from == old.record.valid_from:
        endings.drop_links_to(transaction, new)
    if "due_at" in arguments:
        new = endings.with_due(new, endings.given_due(arguments["due_at"], zone))
    elif is_reworded and not old.turn:
        caller = transaction.caller
        new = due_after_edit(old.record, new, caller, is_typo_fix=not says_otherwise)
    if new.is_protected:
        new = replace(new, lapses_at=None)
    if "valid_until" in arguments and record.valid_until:
        new = endings.told_to_end(transaction, new, record.valid_until)
        if "valid_from" not in arguments:
            new = new.changed(valid_from=min(record.valid_from, record.valid_until))
    elif "valid_until" in arguments:
        new = endings.brought_back(transaction, new)
        if is_overdue(old.record, transaction.now.astimezone(zone)):
            new = endings.still_owed(transaction, new)
    check_order(new.record)
    return new


def due_after_edit(old: MemoryRecord, new: Entry, caller: Caller, *, is_typo_fix: bool) -> Entry:
    """A due time stays unless the words that named it have changed."""

    def named(text: str, said_at: datetime) -> Due | None:
        record = new.record.model_copy(update={"content": text, "updated_at": said_at})
        return endings.due_in(record, caller)

    # The same words name the same time on any day. Both days are tried, since "tomorrow" and
    # "on Friday" can agree on one, and two dates that have passed name nothing on the other.
    text, now = new.record.content, new.record.updated_at
    readings = [(named(old.content, day), named(text, day)) for day in (old.created_at, now)]
    for before, after in readings:
        if is_typo_fix and not (before and after):
            # A typo can hide a date from the reader. It is read as of when it was written.
            if after and not old.due_at:
                return endings.with_due(new, named(text, old.updated_at))
        elif (before and before.at) != (after and after.at):
            return endings.with_due(new, named(text, now))
    # The edit may have added something that outlasts the plan.
    if any(before and before.over and after and not after.over for before, after in readings):
        return replace(new, lapses_at=None)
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
    if record.due_at != old.record.due_at:
        new = new.with_links(still_owed=False)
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
